"""Turns the steps of a case into a script that stands without dlconform."""
