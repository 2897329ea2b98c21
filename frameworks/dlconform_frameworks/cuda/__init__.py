"""The adapters for CUDA, by the entry points in the group `dlconform.frameworks.cuda`."""
