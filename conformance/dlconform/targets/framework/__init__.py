"""Libraries that are driven by an adapter in Python."""
