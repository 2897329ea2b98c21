"""Checks a function of the user's own, with no adapter."""
