"""A function of the user's, which takes arrays or returns one."""
