"""nanobind, pybind11 and Cython, each by a small extension that takes and returns arrays."""
