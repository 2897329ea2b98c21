"""The vocabulary in which rules are written: a case's context, its participants and its steps.

A rule acts only through steps, and a step holds an expression that can be both run and printed.
That is why a repro script is the very case that ran.
"""
