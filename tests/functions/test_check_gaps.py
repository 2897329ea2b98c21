"""A check that has compared little says so, and one that has compared enough is silent."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest

import dlconform
from dlconform import IncompleteCheckWarning
from support import cli

SMALL = {"dtypes": ["float64"], "shapes": [(5,)], "producers": [], "jobs": 1}
VECTORS = SMALL | {"shapes": None, "ranks": [1]}


def ndarray(x):
    """Refuse all other forms, which keeps a check short."""
    if type(x) is not np.ndarray:
        raise TypeError("only NumPy's arrays")
    return x


def at_most(size):
    def function(x):
        if ndarray(x).size > size:
            raise ValueError("too long")
        return x + 1

    return function


def counts_its_calls(x, calls=[]):  # noqa: B006
    ndarray(x)[...] *= 2
    calls.append(None)
    return len(calls)


@pytest.mark.parametrize(
    ("function", "options", "words"),
    [
        (lambda x: ndarray(x) is None or None, SMALL, "no result was compared, in [0-9]+ cases"),
        (lambda x: [ndarray(x)][:0], SMALL, "no result was compared"),
        (lambda x: ndarray(x) is None or object(), SMALL, "result is of the type object"),
        (
            lambda x: {"a": ndarray(x), "b": len},
            SMALL,
            r"only part .* result\['b'\] is of the type",
        ),
        (lambda x: np.arcsin(ndarray(x)).sum(), SMALL, "only [0-9]+ of [0-9]+ cases .* all NaN"),
        (
            counts_its_calls,
            SMALL | {"mutates": True, "like": lambda x: x * 2},
            "`like` does not give what the function returns",
        ),
        (
            lambda x: np.linalg.cholesky(ndarray(x)),
            SMALL | {"shapes": None, "ranks": [2]},
            "only [0-9]+ of [0-9]+ cases were compared, and [0-9]+ were refused",
        ),
        (
            lambda x, at: np.take(ndarray(x), at),
            SMALL | {"dtypes": None, "arguments": 2},
            "only bool was tested, since it refuses 13 of the 14 dtypes",
        ),
        (at_most(20_000), VECTORS, "no array of more than 16,387 elements .*too long"),
        (at_most(5), SMALL | {"shapes": [(5,), (6,)]}, r"asked to be tested: the shape \(6,\)"),
        (lambda x: ndarray(x) << 1, SMALL | {"dtypes": ["int8", "float32"]}, "tested: float32"),
        (lambda x: ndarray(x) + 1, VECTORS | {"like": at_most(300)}, "`like` gives no answer"),
        (
            lambda x: ndarray(x) + 1,
            SMALL | {"dtypes": ["float64", "int32"], "like": lambda x: np.add(x, 1.0, out=x)},
            "no array of int32 was compared, since `like` gives no answer",
        ),
        (
            lambda x: ndarray(x) + 1 if x.ndim == 1 else at_most(40)(x),
            VECTORS | {"ranks": [1, 2]},
            "no array of rank 2 with more than [0-9]+ elements .*too long",
        ),
        (
            lambda x: ndarray(x) + 1 if x.dtype != "int16" else at_most(40)(x),
            VECTORS | {"dtypes": ["float32", "int16"]},
            "no array of int16 with more than 6 elements .*too long",
        ),
        (
            lambda x: ndarray(x).mean() * (1 if x.size < 4000 else 0.9),
            SMALL | {"dtypes": ["float16"], "shapes": [(5,), (5000,)], "like": np.mean},
            r"float16 of the shape \(5000,\), the result is off by 1% or more",
        ),
    ],
)
def test_a_warning_says_how_little_was_tested(function, options, words):
    with pytest.warns(IncompleteCheckWarning) as warned:
        report = dlconform.check(function, **options)
    [(name, info)] = report.runs[0].targets.items()
    assert [str(each.message) for each in warned] == [f"{name}: {text}" for text in info.warnings]
    assert re.search(words, "\n".join(info.warnings))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("function", "options"),
    [
        (lambda x: ndarray(x).max(), VECTORS | {"like": np.max}),
        (
            lambda x: np.sort(ndarray(x)),
            SMALL | {"like": lambda x: np.sort(np.asarray_chkfinite(x))},
        ),
        (lambda x: ndarray(x).astype("f4", casting="no").sum(), SMALL | {"dtypes": None}),
        (lambda x: np.cross(ndarray(x)[:, :3], x), SMALL | {"dtypes": None, "shapes": None}),
        (lambda x: ndarray(x).sort(), SMALL | {"mutates": True, "like": np.sort}),
    ],
)
def test_a_few_refusals_are_no_cause_for_a_warning(function, options):
    assert dlconform.check(function, **options).select("layout.function.values", verdict="pass")


def test_a_model_that_never_answers_is_an_error():
    with pytest.raises(dlconform.BadInput, match="`like` gives no answer: ZeroDivisionError"):
        dlconform.check(ndarray, like=lambda x: 1 / 0, **SMALL)


def test_every_output_of_the_command_has_the_warning(tmp_path):
    (tmp_path / "mine.py").write_text("def nothing(x):\n    assert x.size < 9\n")
    outputs = "--junit=junit.xml", "--markdown=summary.md", "--html=site"
    options = "--dtype=float32", "--rank=1", "--with=reference"
    ran = cli("check", "mine:nothing", *options, *outputs, cwd=tmp_path)
    [page] = (tmp_path / "site" / "frameworks").iterdir()
    skipped = ElementTree.parse(tmp_path / "junit.xml").iter("skipped")
    texts = ran.stdout, (tmp_path / "summary.md").read_text(), page.read_text()
    for text in (*texts, " ".join(each.get("message") for each in skipped)):
        assert "no result was compared" in text
