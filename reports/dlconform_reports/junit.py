"""Renders a report as JUnit XML, in which a test fails exactly where the run does."""

from __future__ import annotations

import re
from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from dlconform_reports import wording
from dlconform_reports.judgement import Judgement, Policy
from dlconform_reports.model import Result, Run, Verdict
from dlconform_reports.terminal import printable


def render(judgement: Judgement) -> bytes:
    """Return a suite for each run, with a test for each result, and a suite for other failures."""
    report, policy = judgement.report, judgement.policy
    root = Element("testsuites", name="dlconform")
    suites = [_add(root, "testsuite", name=wording.environment(run)) for run in report.runs]
    for result in report.results:
        _add_result(suites[result.run], result, report.runs[result.run], policy)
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
    for element in (root, *root):
        _count(element)
    indent(root)
    document: bytes = tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"


def _add_result(suite: Element, result: Result, run: Run, policy: Policy) -> None:
    test, change = _add_test(suite, result.rule, result.key.where), policy.change(result, run)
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
    element = SubElement(parent, tag, {name: _legal(value) for name, value in attributes.items()})
    element.text = _legal(text)
    return element


def _legal(text: str) -> str:
    """Replace the characters that XML cannot hold, even escaped."""
    return re.sub("[\ufffe\uffff]", "\ufffd", printable(text))


def _count(element: Element) -> None:
    found = Counter(each.tag for each in element.iter())
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    element.attrib |= {name: str(found[tag]) for name, tag in tags.items()}
