"""The vocabulary in which rules are written.

A rule acts only through steps, and a step is an expression that can be both run and printed.
That is why a repro script is the very case that ran.
"""
