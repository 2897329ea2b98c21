"""Words what a check leaves open, and what it found."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from dlconform.cases.calls import LAYOUT_TRAITS
from dlconform.cases.model import Case
from dlconform.functions.survey import Acceptance
from dlconform.scenario.exits import Status
from dlconform.scenario.reference import REFERENCE
from dlconform.scenario.text import tidy
from dlconform.workers.specs import TestSpec
from dlconform_reports import wording
from dlconform_reports.bugs import Bug, bugs
from dlconform_reports.model import Finding, Report, Result, Verdict

_LAYOUTS = {trait: name for name, trait in LAYOUT_TRAITS.items()}


def refusals(surveys: Mapping[TestSpec, Acceptance]) -> dict[str, str]:
    """List each form, dtype, rank and layout that is refused, with one of the messages."""
    listed: dict[str, str] = {}
    refusing: dict[str, list[str]] = defaultdict(list)
    messages: dict[tuple[str, ...], str] = {}
    first: dict[str, str] = {}
    accepted = [_source(test) for test, survey in surveys.items() if survey.domain]
    for test, survey in surveys.items():
        for result in (each for each in survey.results if each.status is Status.REFUSED):
            if survey.domain is None:
                listed.setdefault(f"every {_source(test)}", _refused(result.detail))
            else:
                feature = _feature(result.case, survey.domain.dtypes[0])
                refusing[feature].append(_source(test))
                first.setdefault(feature, result.detail)
    for feature, sources in refusing.items():
        where = tuple(dict.fromkeys(sources))
        why = _refused(messages.setdefault(where, first[feature]))
        listed[feature] = why if len(where) == len(accepted) else f"as {' or '.join(where)}, {why}"
    return listed


def _refused(message: str) -> str:
    return f"refused (for example: {tidy(message, 160)})"


def _source(test: TestSpec) -> str:
    form = test.route if test.route[:2] != "__" else f"object with {test.route} alone"
    return form if test.producer == REFERENCE else f"{form} of {test.producer}"


def _feature(case: Case, accepted_dtype: str) -> str:
    if case.dtype != accepted_dtype:
        return case.dtype
    plain = case.layout in ("compact", "zero-dim")
    return f"rank {len(case.shape)}" if plain else _LAYOUTS.get(case.layout, case.layout)


def size_limit(surveys: Mapping[TestSpec, Acceptance]) -> Iterator[str]:
    """Yield a remark if the function was too slow for the largest arrays."""
    if sizes := [survey.too_large for survey in surveys.values() if survey.too_large]:
        yield f"some arrays of {min(sizes):,} elements or more would cost it too much to be tried"


def untested(results: Sequence[Result]) -> str:
    """Say why these results show nothing about the function, if they do not."""
    if any(result.findings or result.verdict is Verdict.ERROR for result in results):
        return ""
    if not any(result.verdict is Verdict.PASS for result in results):
        reasons = dict.fromkeys(f"{r.route}: {r.reason}" for r in results if r.reason)
        returns = any(result.consumer == REFERENCE for result in results)
        what = "it gave no array that can be exported" if returns else "it refused every input"
        return "\n".join([f"{what}, so nothing was checked.", *[*reasons][:3]])
    return ""


def serious_bugs(report: Report) -> list[Bug]:
    """List the function's own faults of level `hazard` or worse, the worst first."""
    partners = report.runs[0].partners
    return [bug for bug in bugs(report) if bug.is_serious and bug.owner not in partners]


def failure(found: Sequence[Bug]) -> str:
    """Describe each fault by its smallest input, and give the shortest script."""
    parts = [
        f"{found[0].owner} has {wording.counted(len(found), 'fault')}: "
        + "; ".join(dict.fromkeys(bug.first[1].summary for bug in found))
    ]
    for result, finding in (bug.first for bug in found):
        parts.append(f"{finding.verdict.upper()} {result.rule}\n{wording.facts(result, finding)}")
    return "\n\n".join([*parts, shortest_script(found)])


def shortest_script(found: Sequence[Bug]) -> str:
    """Give one script. One that prints a wrong value tells more than one that crashes."""
    findings = (finding for bug in found for _, finding in (bug.first, bug.plainest))
    return wording.script(min(findings, key=_script_merit))


def _script_merit(finding: Finding) -> tuple[bool, bool, int]:
    return not finding.has_script, finding.verdict is Verdict.CRASH, len(finding.repro)
