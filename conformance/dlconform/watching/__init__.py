"""`dlconform watch`: observes the crossings of a running program, in its own process."""
