"""The processes in which frameworks run, and the supervisor's handles on them."""
