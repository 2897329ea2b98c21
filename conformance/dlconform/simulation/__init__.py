"""A simulated CUDA library, on which real frameworks run without a GPU.

`library/` holds its C source, and `build.environment` makes it ready for a worker.
"""
