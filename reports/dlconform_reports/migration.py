"""Supplies what the reports and expectations files of earlier releases lack.

Those put some facts only into texts, so this is the one module that parses them.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib import resources

from dlconform_reports.bugs import bug_id, owners_of
from dlconform_reports.model import (
    REFERENCE,
    Citation,
    Finding,
    Omission,
    OmissionKind,
    Report,
    Result,
    RuleInfo,
    Run,
    Verdict,
)
from dlconform_reports.versions import order

OLD_VERSION = "0.1.0"
OLD_PROTOCOLS = ("dlpack", "dlpack-c", "array-interface", "buffer", "cuda-array-interface")
#: The fields that 0.1.0 did not write.
ADDED_FIELDS = frozenset(
    {"export_route", "import_route", "left_out", "memory", "covered", "unconfirmed", "condition"}
    | {"affects", "intermittent", "seen", "tried", "history", "dispute", "dimensions", "language"}
    | {"unselected", "commit", "fixes", "answers", "calls", "tier", "warnings", "hypothesis"}
    | {"has_script", "citations", "build", "library", "bug", "title", "upstream", "documented"}
    | {"elements_wanted", "elements_found", "source_url"}
)

_NO_SCRIPT = "raise NotImplementedError"
_HOST_RULES = (
    "dtype.export.sub-byte",
    "layout.export.large",
    "layout.import.in-bounds",
    "layout.import.large",
    "protocol.export.c-allocator",
    "protocol.export.cpu-stream",
    "writability.import.protected-pages",
)


def is_old(run: Run) -> bool:
    """Tell whether dlconform 0.1.0 made a run."""
    return run.dlconform == OLD_VERSION


@cache
def old_rules() -> frozenset[str]:
    """Return the ids of the rules of 0.1.0, whose expectations files do not list them."""
    return frozenset(json.loads((resources.files(__package__) / "rules-0.1.0.json").read_bytes()))


def upgrade(report: Report) -> Report:
    """Return the report with the empty fields of its old runs filled."""
    old = {at for at, run in enumerate(report.runs) if is_old(run)}
    # These runs are from before `build`, `has_script` and the lists of elements.
    early = {at for at, run in enumerate(report.runs) if order(run.dlconform) < order("0.3.0")}
    runs = [_with_builds(run) if at in early else run for at, run in enumerate(report.runs)]
    results = [_result(r) if r.run in old else r for r in report.results]
    results = [r.with_each_finding(_with_facts) if r.run in early else r for r in results]
    results = [with_bugs(result) for result in results]
    rules = {id: _cited(_rule(id, rule) if old else rule) for id, rule in report.rules.items()}
    results = [_with_source_urls(result, rules) for result in results]
    return replace(report, runs=runs, rules=rules, results=results)


def with_bugs(result: Result) -> Result:
    """Give a bug and a title to each finding that has none, from its cause and its input."""

    def filled(finding: Finding) -> Finding:
        if finding.bug and finding.title:
            return finding
        cause = finding.cause or result.rule, finding.cause_kind or finding.kind
        call = f"{result.consumer} {result.import_route}"
        if result.consumer == REFERENCE:
            call = f"{result.producer} {result.export_route}"
        end = (
            finding.actual if finding.kind in (Verdict.CRASH, Verdict.TIMEOUT) else finding.summary
        )
        return replace(
            finding,
            bug=finding.bug or bug_id(owners_of(result, finding), result.device, *cause),
            title=finding.title or f"`{call.strip()}` of {finding.input}: {end}",
        )

    return result.with_each_finding(filled)


def _with_source_urls(result: Result, rules: dict[str, RuleInfo]) -> Result:
    """Give each finding that has none the link of the citation with which its source begins."""

    def linked(finding: Finding) -> Finding:
        if finding.source_url:
            return finding
        rule = rules.get(finding.cause) or rules[result.rule]
        urls = (each.url for each in rule.citations if finding.source.startswith(each.text))
        return replace(finding, source_url=next(urls, ""))

    return result.with_each_finding(linked)


def _with_builds(run: Run) -> Run:
    """Name the special builds, which before 0.3.0 only the first word of a note did."""
    targets = dict(run.targets)
    for name, target in run.targets.items():
        if not target.build and (label := re.match(r"\w+(?=:|$)", target.note)):
            targets[name] = replace(target, build=label[0])
    return replace(run, targets=targets)


def _cited(rule: RuleInfo) -> RuleInfo:
    """Pair each source with its link. One that names no section has none."""
    if rule.citations:
        return rule
    texts = rule.source.split("; ")
    documents = [text for text in texts if ", " in text]
    if len(documents) == len(rule.links):
        link_of = dict(zip(documents, rule.links, strict=True))
        return replace(rule, citations=[Citation(text, link_of.get(text, "")) for text in texts])
    links = (Citation(link, link) for link in rule.links)
    return replace(rule, citations=[*map(Citation, texts), *links])


def _with_facts(finding: Finding) -> Finding:
    """Fill the fields for which a report before 0.3.0 has only text."""
    wanted, found = map(_elements_in, (finding.expected, finding.actual))
    if wanted and found:
        finding = replace(finding, elements_wanted=wanted, elements_found=found)
    return replace(finding, has_script=not finding.repro.startswith(_NO_SCRIPT))


def _elements_in(text: str) -> list[str]:
    """List the numbers in "values: [[1, 2], [3, 4]]", unless that was cut short."""
    label, _, nest = text.partition(": ")
    elements = nest.replace("[", "").replace("]", "").split(", ")
    with suppress(ValueError):
        if label == "values" and len([*map(complex, elements)]) <= 16:
            return elements
    return []


def _rule(id: str, rule: RuleInfo) -> RuleInfo:
    memory = "device" if rule.area == "streams" else "host" if id in _HOST_RULES else ""
    return replace(rule, memory=rule.memory or memory)


def _result(result: Result) -> Result:
    out, into = _legs(result)
    return replace(
        result,
        export_route=result.export_route or out,
        import_route=result.import_route or into,
        left_out=result.left_out or list(_omissions(result.reason)),
    )


def _legs(result: Result) -> tuple[str, str]:
    if result.producer == REFERENCE:
        return "", result.route
    if result.consumer == REFERENCE:
        return result.route, ""
    out, _, rest = result.route.partition(" > ")
    return out, rest.partition(" > ")[2] if result.via else rest


def _omissions(reason: str) -> Iterator[Omission]:
    for remark in reason.split("; "):
        if found := re.fullmatch(r"left out what fails alone: (.+)", remark):
            yield Omission(OmissionKind.FAILS_ALONE, features=found[1].split(", "))
        elif found := re.fullmatch(r"([0-9]{1,9}) cases like those that killed a .+", remark):
            yield Omission(OmissionKind.REPEATS_CRASH, int(found[1]))
        elif found := re.fullmatch(r"(\S+) hangs on a plain array, which (\S+) reports", remark):
            yield Omission(OmissionKind.ROUTE_HANGS, rule=found[2], detail=found[1])
        elif found := re.fullmatch(
            r"left out ([0-9]{1,9}) of the cases, since the simulation lacks (.+)", remark
        ):
            yield Omission(OmissionKind.NOT_SIMULATED, int(found[1]), detail=found[2])
