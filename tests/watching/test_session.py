"""`with dlconform.watch()`, and the judgement of narrowed values."""

import array
import inspect
import tracemalloc

import numpy as np
import pytest
from numpy import asarray

import dlconform
from dlconform.watching.narrowing import damage

IDS = array.array("q", [1, 2**40])


def test_a_block_has_its_crossings_and_hazards_and_leaves_nothing_behind(capsys):
    kind, line = type(asarray), inspect.currentframe().f_lineno
    with dlconform.watch() as watched:
        asarray(IDS)
        with dlconform.watch(quiet=True) as inner:
            np.array(IDS)
        asarray(IDS, "int32")
        asarray(np.arange(3), "int8")
    asarray(IDS)
    assert [(e.line - line, e.outcome, e.count, e.bytes, e.cause) for e in watched.crossings] == [
        (2, "shared", 1, 16, ""),
        (4, "copied", 1, 16, "this call copies by default"),
        (5, "narrowed", 1, 16, "int64 is converted to int32, as the call asks"),
    ]
    [hazard] = watched.hazards
    assert hazard.location == f"{__file__}:{line + 5}"
    assert "1 of 2 values changed, such as 1099511627776 to 0" in hazard.message
    assert (len(inner.crossings), inner.hazards) == (1, [])
    assert type(asarray) is kind
    assert capsys.readouterr() == ("", f"{watched}\n")


def test_a_block_that_raises_has_its_report(capsys):
    with pytest.raises(KeyError), dlconform.watch():
        raise KeyError(asarray(IDS))
    assert "1 crossing on 1 line" in capsys.readouterr().err


def test_nothing_is_kept_for_each_crossing():
    def cross(count):
        for size in range(count):
            np.frombuffer(bytes(1 + size), "uint8", count=1 + size)
        return tracemalloc.get_traced_memory()[0]

    with dlconform.watch(quiet=True) as watched:
        tracemalloc.start()
        try:
            few, many = cross(100), cross(3000)
        finally:
            tracemalloc.stop()
    assert [each.count for each in watched.crossings] == [3100]
    assert many - few < 20_000


@pytest.mark.parametrize(
    ("values", "dtype", "unasked", "asked"),
    [
        ([1, 2**31 - 1], "int32", False, False),
        ([1, 2**31], "int32", True, True),
        ([-1], "uint64", True, False),
        ([2**24 + 1], "float32", True, False),
        ([2**40], "float32", False, False),
        ([0.1, 0.2, np.nan, np.inf], "float32", False, False),
        ([1e-60, 1.0], "float32", False, False),
        ([1e-60, 2e-60], "float32", True, False),
        ([0.0, 1.7e9 + 1], "float32", True, False),
        ([1.0, 1 + 1e-10], "float32", True, False),
        ([1e300], "float32", True, True),
        ([1e300j], "complex64", True, True),
    ],
)
def test_only_more_than_ordinary_rounding_is_damage(values, dtype, unasked, asked):
    found = (bool(damage(np.array(values), dtype, asked=each)) for each in (False, True))
    assert tuple(found) == (unasked, asked)
