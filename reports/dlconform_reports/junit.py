"""Renders a report as JUnit XML, in which a test fails exactly where the run does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from dlconform_reports import wording
from dlconform_reports.baseline import versions_in
from dlconform_reports.bugs import Bug, bugs
from dlconform_reports.changes import Kind
from dlconform_reports.controls import printable
from dlconform_reports.grouping import group_by
from dlconform_reports.judgement import Judgement, Policy
from dlconform_reports.model import Key, Report, Result, Run, Verdict

_WORSE = (Kind.REGRESSION, Kind.SUITE)


def render(judgement: Judgement) -> bytes:
    """Return a suite of the bugs, one of the results of each run, and one of other failures."""
    report, policy = judgement.report, judgement.policy
    root = Element("testsuites", name="dlconform")
    if found := bugs(report):
        _add_bugs(_add(root, "testsuite", name="bugs"), found, judgement)
    titles = _numbered(map(wording.environment, report.runs))
    suites = [_add(root, "testsuite", name=title) for title in titles]
    for result, name in zip(report.results, _names(report), strict=True):
        test = _add_test(suites[result.run], result.rule, name)
        _add_result(test, result, report.runs[result.run], policy)
    for suite, run in zip(suites, report.runs, strict=True):
        for name, info in run.targets.items():
            if info.warnings:  # To show only passes would be false.
                test = _add_test(suite, "dlconform", f"enough of {name} was tested")
                _add(test, "skipped", message=" ".join(info.warnings))
    leftovers = [c for c in judgement.changes if c.result is None and policy.fails(c)]
    if leftovers or judgement.troubles:
        suite = _add(root, "testsuite", name="dlconform")
        for change in wording.distinct(leftovers):
            _add(
                _add_test(suite, change.key.rule, change.where),
                "failure",
                type=change.kind,
                message=wording.remark(change),
            )
        if judgement.troubles:
            test = _add(suite, "testcase", classname="dlconform", name="the run is whole")
            _add(test, "error", "\n".join(judgement.troubles), message=judgement.troubles[0])
    _number_repeats(list(root.iter("testcase")))
    for element in (root, *root):
        _count(element)
    indent(root)
    document: bytes = tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"


def _add_bugs(suite: Element, found: list[Bug], judgement: Judgement) -> None:
    """Add a test for each bug, which fails if the bug is a reason why the run does."""
    grave = (change for change in judgement.changes if judgement.policy.fails(change))
    failing = {bug.id for change in grave if change.kind in _WORSE for bug in change.bugs}
    for bug in found:
        test = _add_test(suite, f"bugs.{bug.owner}", f"{wording.headline(bug)} [{bug.id}]")
        result, finding = bug.plainest
        text = wording.facts(result, finding)
        if bug.id in failing:
            text += f"\n\n{wording.script(finding)}"
            _add(test, "failure", text, type=bug.verdict, message=wording.one_line(bug.title))
        else:
            why = judgement.policy.tolerance(result, judgement.report.runs[result.run])
            _add(test, "skipped", text, message=why)


def _names(report: Report) -> Iterator[str]:
    """Name each result. One that several runs have is told apart by how those runs differ."""
    by_key = group_by(report.results, lambda result: result.key)
    for result in report.results:
        others = [_facts(report.runs[each.run], each.key) for each in by_key[result.key]]
        facts = _facts(report.runs[result.run], result.key)
        telling = [fact for fact in facts if any(fact not in each for each in others)]
        yield f"{result.key.where} [{', '.join(telling)}]" if telling else result.key.where


def _facts(run: Run, key: Key) -> list[str]:
    versions = (f"{name} {version}" for name, version in versions_in(run, key.frameworks).items())
    machine = filter(None, (f"Python {run.python}", run.platform, run.hardware))
    return [*versions, *machine, f"{run.profile} profile", f"seed {run.seed}"]


def _number_repeats(tests: list[Element]) -> None:
    """Number the names that are still alike, since a reader keeps one test of each name."""
    for alike in group_by(tests, lambda test: test.attrib["classname"]).values():
        for test, name in zip(alike, _numbered(each.attrib["name"] for each in alike), strict=True):
            test.set("name", name)


def _numbered(names: Iterable[str]) -> list[str]:
    seen, numbered = Counter[str](), []
    for name in names:
        seen[name] += 1
        numbered.append(f"{name} #{seen[name]}" if seen[name] > 1 else name)
    return numbered


def _add_result(test: Element, result: Result, run: Run, policy: Policy) -> None:
    change = policy.change(result, run)
    if result.verdict is Verdict.ERROR:
        _add(test, "error", result.reason, message="a fault of dlconform or of the adapter")
    elif change and policy.fails(change):
        message = wording.remark(change)
        _add(test, "failure", wording.failure([change]), type=result.verdict, message=message)
    elif result.findings:
        # JUnit has no expected failure, and to show a pass would be false.
        details = "\n\n".join(wording.facts(result, finding) for finding in result.findings)
        _add(test, "skipped", details, message=policy.tolerance(result, run))
    elif result.unconfirmed:
        _add(test, "skipped", message=f"UNCONFIRMED: {result.unconfirmed[0].summary}")
    elif result.verdict is not Verdict.PASS:
        _add(test, "skipped", message=f"{result.verdict}: {result.reason}")
    if result.unconfirmed:
        texts = (wording.unconfirmed(result, finding) for finding in result.unconfirmed)
        _add(test, "system-out", "\n\n".join(texts))


def _add_test(suite: Element, rule: str, where: str) -> Element:
    return _add(suite, "testcase", classname=rule, name=where)


def _add(parent: Element, tag: str, text: str = "", **attributes: str) -> Element:
    """Add an element, spelling out the characters that XML cannot hold even escaped."""
    element = SubElement(parent, tag, {name: printable(each) for name, each in attributes.items()})
    element.text = printable(text)
    return element


def _count(element: Element) -> None:
    found = Counter(each.tag for each in element.iter())
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    element.attrib |= {name: str(found[tag]) for name, tag in tags.items()}
