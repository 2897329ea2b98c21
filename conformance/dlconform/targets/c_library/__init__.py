"""C libraries that define the hooks of `include/dlconform.h`."""
