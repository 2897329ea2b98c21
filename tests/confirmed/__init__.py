"""Each published `fail` and `crash`, shown in plain code that does not use the suite.

    pytest tests/confirmed/test_torch.py

That needs only pytest, NumPy and the framework. A test passes when the fault is there, and skips
on a release in which it was not seen. Tests marked `simulated` also need `dlconform simulate`,
or else a GPU and CONFIRMED_ON_GPU=1.
"""
