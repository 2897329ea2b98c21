"""A library that gets worse turns both its expectations and a diff red."""

import pytest

from support import cli

SWITCHED = """
import os
FAULTS = os.environ["TOY_VARIANT"].split()
if "import" in FAULTS:
    raise ImportError("a broken build")

def asarray(values, dtype=None, copy=None):
    if "make" in FAULTS and copy is None and dtype != np.float32:
        raise TypeError("only float32")
    return np.asarray(values, dtype, copy=copy)

def from_dlpack(x, **keywords):
    y = np.from_dlpack(x, **keywords)
    if "crash" in FAULTS and y.dtype.name in FAULTS:
        os.abort()
    if "copies" in FAULTS and not y.flags.c_contiguous:
        return y.copy()
    return np.zeros_like(y) if y.dtype.name in FAULTS else y
"""
OPTIONS = "--rule=dtype.*.values", "--rule=layout.pair", "--protocol=dlpack", "--profile=quick"


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ("float16", "float16 int64 float64", "float64, int64"),
        ("crash int8 int16", "crash int8 int16 uint64", "uint64"),
        ("", "make", "lost coverage"),
        ("", "copies", "now copied"),
    ],
)
def test_a_regression_is_red(library, tmp_path, before, after, words):
    run = "run", library(SWITCHED), *OPTIONS
    old, new, known = (tmp_path / name for name in ("old.json", "new.json", "known.toml"))
    cli(*run, "--json", old, variant=before)
    assert cli("expect", old, "-o", known).returncode == 0
    assert cli(*run, "--expect", known, variant=before).returncode == 0
    for ran in cli(*run, "--expect", known, "--json", new, variant=after), cli("diff", old, new):
        assert ran.returncode == 1
        assert "REGRESSION" in ran.stdout and words in ran.stdout


def test_a_named_partner_that_does_not_load_is_not_a_pass(library, tmp_path):
    summary, partner = tmp_path / "summary.md", library(SWITCHED)
    ran = cli("run", "numpy", "--with", partner, *OPTIONS, "--markdown", summary, variant="import")
    assert (ran.returncode, "a broken build" in ran.stderr) == (3, True)
    assert "passed" not in summary.read_text().partition("\n")[0]
