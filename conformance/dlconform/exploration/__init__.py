"""The open search for faults, in which Hypothesis drives the workers for a given time."""
