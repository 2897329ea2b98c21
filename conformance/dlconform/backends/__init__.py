"""The values of `--device`: how each is made ready for workers."""
