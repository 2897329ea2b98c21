"""`diagnose` on what a data loader gives, with a function as `to`, and what it says of a fix."""

import os
from collections import UserDict, namedtuple

import numpy as np
import pytest

from dlconform import BadInput, diagnose

Pair = namedtuple("Pair", "left right")


def plain():
    return np.arange(6, dtype="float32")


def fragile(x):
    if min(x.strides) < 0:
        os.abort()
    return x[...]


def converted(source, x, **names):
    exec(source, names)
    return names["convert"](x)


def test_a_nest_leads_with_the_leaves_that_need_attention():
    batch = UserDict(fine=plain(), pair=Pair("<b>", [plain().astype(">f4")]), bad=plain()[::-1])
    batch["self"] = batch
    found = diagnose(batch, to=lambda x: np.from_dlpack(fragile(x)))
    assert [(path, leaf.outcome) for path, leaf in found.leaves.items()] == [
        ("x['bad']", "crashed"),
        ("x['pair'].right[0]", "refused"),
        ("x['fine']", "shared"),
    ]
    assert (found.outcome, found.others) == ("crashed", ("x['pair'].left",))
    title, _, first, *_ = repr(found).splitlines()
    assert title == "UserDict of 3 arrays to the function: 2 need attention"
    assert "crashed   axis 0 is reversed" in first


def test_a_nest_without_a_destination_shows_each_table_and_keeps_its_keys_as_text():
    found = diagnose({"<b>\x1b": plain(), "other": object()})
    assert repr(found).startswith("dict of 1 array: none needs attention")
    assert "strides (elements)" in repr(found)
    assert "\x1b" not in repr(found)
    assert "<b>\\" not in found._repr_html_()


def test_a_function_gets_a_cause_and_a_fix_that_calls_it():
    found = diagnose(x := plain()[::-1], to=fragile)
    assert found.outcome == "crashed"
    assert found.cause.startswith("axis 0 is reversed")
    assert converted(found.fix, x).tolist() == x.tolist()
    assert "fragile(x)" in found.fix


@pytest.mark.parametrize(
    ("function", "outcome"),
    [
        (np.asarray, "shared"),
        (lambda x: x.astype("complex128"), "copied"),
        (lambda x: x.astype("float16"), "narrowed"),
        (lambda x: x[::-1], "wrong"),
        (lambda x: x.absent, "refused"),
        (lambda x: None, "accepted"),
    ],
)
def test_the_outcome_of_a_function(function, outcome):
    found = diagnose(plain(), to=function)
    assert found.outcome == outcome
    assert ("none is needed" in repr(found)) == (outcome == "shared")


def test_a_function_has_no_routes():
    with pytest.raises(BadInput, match="route must be"):
        diagnose(plain(), to=np.asarray, route="asarray")


def test_a_result_that_dies_of_a_write_is_not_said_to_need_no_fix(tmp_path):
    def unlock(x):
        interface = x.__array_interface__ | {"data": (x.ctypes.data, False)}
        return np.asarray(type("Alias", (), {"__array_interface__": interface, "owner": x})())

    plain().tofile(tmp_path / "data")
    found = diagnose(x := np.memmap(tmp_path / "data", "float32", "r"), to=unlock)
    assert (found.outcome, found.needs_attention) == ("shared", True)
    assert found.write_hazard.endswith("kills the process")
    assert "none is needed" not in repr(found)
    assert "never write to the result" in repr(found)
    converted(found.fix_for_writing, x, unlock=unlock)[0] = 9
    assert x[0] == 0


def test_a_fix_by_another_call_says_why_and_one_by_the_same_call_does_not():
    [note] = diagnose(plain().astype(">f4"), to="numpy").notes
    assert note.startswith("the fix calls asarray, which shares the memory, because from_dlpack re")
    assert diagnose(plain()[::-1], to=fragile).notes == ()
