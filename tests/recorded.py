"""The recorded runs, and the causes that the plain tests in tests/confirmed show."""

import ast
import tomllib
from functools import cache
from typing import NamedTuple

from dlconform_reports import files
from dlconform_reports.bugs import bugs, owners_of
from dlconform_reports.model import Verdict
from support import ROOT

RECORDINGS = tomllib.loads((ROOT / "requirements" / "recordings.toml").read_text())
CONFIRMED = ROOT / "tests" / "confirmed"


class PlainTest(NamedTuple):
    file: str
    name: str
    #: Each is (owner, rule, kind).
    shows: set[tuple[str, str, str]]
    releases: set[str]
    #: Those of `shows` that the suite reports, but that no published report has yet.
    unpublished: set[tuple[str, str, str]]


def path_of(name):
    return ROOT / "reports" / "published" / f"{name}.json.gz"


@cache
def recorded(name):
    return files.load(path_of(name))


def causes_at(report, *verdicts):
    """The (owner, rule, kind) of each cause that has one of these verdicts."""
    found = {}
    for result, finding in (each for bug in bugs(report) for each in bug.findings):
        owner = " and ".join(owners_of(result, finding))
        cause = owner, finding.cause or result.rule, finding.cause_kind or finding.kind
        found.setdefault(cause, finding.verdict)
    return {cause for cause, verdict in found.items() if verdict in verdicts}


def faults(report):
    return causes_at(report, Verdict.FAIL, Verdict.CRASH)


def hazards(report):
    """The causes of hazards and timeouts, which need no plain test, as "owner rule kind"."""
    return {" ".join(cause) for cause in causes_at(report, Verdict.HAZARD, Verdict.TIMEOUT)}


def _arguments(function, mark, start=0):
    calls = (each for each in function.decorator_list if isinstance(each, ast.Call))
    marks = (call for call in calls if ast.unparse(call.func) == mark)
    return [tuple(map(ast.literal_eval, call.args[start:])) for call in marks]


@cache
def plain_tests():
    """They are read from the source, so that no framework is imported."""
    return [
        PlainTest(
            path.name,
            node.name,
            {*_arguments(node, "shows"), *_arguments(node, "unpublished")},
            set().union(*_arguments(node, "seen_in", start=1)),
            set(_arguments(node, "unpublished")),
        )
        for path in sorted(CONFIRMED.glob("test_*.py"))
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.FunctionDef) and node.name.startswith("test_")
    ]


def confirmed():
    """The (owner, rule, kind) of each cause that a plain test is marked with."""
    return {cause for test in plain_tests() for cause in test.shows}


def unpublished():
    """Those of the confirmed causes that are marked as not yet published."""
    return {cause for test in plain_tests() for cause in test.unpublished}


def unconfirmed(report):
    """The causes of a `fail` or `crash` that no plain test shows. Withdrawn ones count."""
    return faults(report) - confirmed()
