"""Runs the code that a report offers, in a worker, and judges it with none of the search's code."""

import warnings
from contextlib import nullcontext

import numpy as np

from dlconform.diagnosis.kinds import array_of


def values(adapter, x, dtype):
    if dtype.exotic and adapter.dtype(x) == dtype.name:
        found = x.view(dtype.storage) if isinstance(x, np.ndarray) else adapter.read_bits(x)
        return np.ascontiguousarray(found).view(dtype.storage).reshape(adapter.shape(x))
    return np.asarray(adapter.read(x))


def faults(offers, capabilities, adapters, announce):
    """Each offer is a producer, a consumer, the code, and a case."""
    warnings.simplefilter("ignore")
    found = []
    for producer, consumer, code, case in offers:
        source, target, names = adapters[producer], adapters[consumer], {}
        exec(code, names)
        x = array_of(producer, source, capabilities[producer], case)
        wanted = values(source, x, case.type).copy()
        with names["jax"].enable_x64(True) if "enable_x64" in code else nullcontext():
            arrived = values(target, y := names["convert"](x), case.type)
            if case.dtype == "float32" and "compute" in capabilities[consumer].methods:
                target.read(target.compute(y))  # Some libraries die only now.
        if case.dtype == "bfloat16" and arrived.dtype == "float32":
            wanted = (wanted.astype("uint32") << 16).view("float32")
        forms = arrived, arrived.astype(wanted.dtype)  # One shows narrowing, and one rounding.
        if not all(np.array_equal(each, wanted, equal_nan=True) for each in forms):
            found.append(f"{producer} > {consumer}, {case}:\n{code}")
    return found
