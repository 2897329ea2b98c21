"""Processes, descriptors and pages: the parts that depend on the operating system."""
