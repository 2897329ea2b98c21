"""The reference peer: a producer and a consumer for each protocol, on the raw structs.

Repro scripts quote these definitions, so each is short and stands on the standard library and
NumPy alone. Only `releases` needs compiled code, and scripts get a stand-in for it.
"""
