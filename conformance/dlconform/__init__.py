"""The conformance suite for zero-copy tensor exchange.

Package initialisers import nothing, so that a worker loads only the standard library and NumPy.
"""
