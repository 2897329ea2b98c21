"""Defines the report, and renders it. A report describes itself, so this needs no suite."""
