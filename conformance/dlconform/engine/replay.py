"""Runs the stored case of a finding again. Nothing in a report is ever run as code."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

from dlconform.cases.codec import decode
from dlconform.cases.layouts import reach
from dlconform.cases.model import PRELUDES, STREAM_KINDS, Case, Native, Program, Streams, Tensor
from dlconform.dtypes import DTYPES
from dlconform.engine import discovery, selection
from dlconform.engine.corpus import fixed_cases, option_choices
from dlconform.engine.discovery import Environment
from dlconform.engine.findings import finding_of
from dlconform.engine.plan import plan, skip_reason
from dlconform.engine.runner import CaseResult
from dlconform.engine.session import Session
from dlconform.rules.catalogue import RULES
from dlconform.scenario.programs import VERBS
from dlconform.targets import Target
from dlconform.workers.specs import TestSpec
from dlconform_reports.errors import BadInput, nearest
from dlconform_reports.model import REFERENCE, Finding, Report, Result

#: Far above any generated case, and far below what would exhaust a machine.
MAX_ELEMENTS = 2**24


def find(report: Report, id: str) -> tuple[Result, Finding]:
    """Return the finding with this id, or the only one whose id starts so."""
    found = {finding.id: (result, finding) for result, finding in report.findings()}
    matches = [known for known in found if id and known.lower().startswith(id.lower())]
    if len(matches) > 1:
        raise BadInput(f"{id!r} could be {' or '.join(matches[:5])}")
    if not matches:
        raise BadInput(f"the report has no finding {id!r}. {nearest(id, found)}".strip())
    return found[matches[0]]


def targets_for(result: Result, named: Sequence[Target], environment: Environment) -> list[Target]:
    """Choose the targets for a replay.

    A report may choose among installed adapters. Only the user may name a file or module.
    """
    given = {target.name: target for target in named}
    names = dict.fromkeys(name for name in (result.producer, result.via, result.consumer) if name)
    names.pop(REFERENCE, None)
    for name in names:
        if name not in given and name not in set(environment.adapters) - {discovery.GENERIC}:
            raise BadInput(f"{name!r} is not an installed adapter. Name it with --target.")
    return [given.get(name) or discovery.resolve([name], environment)[0] for name in names]


def replay(session: Session, result: Result, finding: Finding) -> tuple[CaseResult, Finding | None]:
    """Run the case again. Return how it ended, and the finding if it still shows a fault."""
    rule = selection.find_rule(result.rule)
    wanted = result.producer, result.via, result.consumer, result.route
    tests = plan([rule], [result.protocol], session.capabilities, ())
    test = next((c for c in tests if (c.producer, c.via, c.consumer, c.route) == wanted), None)
    if test is None or skip_reason(test, session.capabilities):
        raise BadInput(
            f"the installed frameworks have no route {result.route!r} by {result.protocol}"
        )
    case = _checked_case(finding, test, session)
    ran = session.runner.run_alone(test, case, spawn=True)
    return ran, finding_of(session.runner, test, ran).finding if ran.kind else None


def _checked_case(finding: Finding, test: TestSpec, session: Session) -> Case:
    """Decode and validate a stored case.

    Options and verbs name methods, so a case may have only those that a run would give it.
    """
    rule = RULES[test.rule]
    fixed = fixed_cases(rule.cases)
    allowed = [
        {**c.options, **extra}
        for c in fixed
        for extra in option_choices(test, session.capabilities)
    ]
    try:
        case = decode(finding.case)
        if type(case) is not type(fixed[0]):
            raise ValueError(f"{rule.id} takes no {finding.case['kind']}")
        if case.options not in allowed:
            raise ValueError(f"{rule.id} has no options {case.options} here")
        if dataclasses.replace(case, options=fixed[0].options) not in fixed:
            _check_contents(case)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise BadInput(f"the case of finding {finding.id} is not valid: {error}") from None
    return case


def _check_contents(case: Case) -> None:
    if case.dtype not in DTYPES:
        raise ValueError(f"unknown dtype {case.dtype!r}. {nearest(case.dtype, DTYPES)}")
    counts = [*case.shape, case.size]
    if isinstance(case, Tensor):
        counts += [*reach(case.shape, case.steps), case.byte_offset, case.misalignment]
        if not set(case.null) <= {"data", "shape", "strides"}:
            raise ValueError(f"{case.null} are not pointers of a DLTensor")
    if not all(isinstance(count, int) and 0 <= count <= MAX_ELEMENTS for count in counts):
        raise ValueError(f"a size is not an integer from 0 to {MAX_ELEMENTS}")
    if isinstance(case, Native) and {kind for kind, _ in case.views} - {
        "index",
        "permute",
        "broadcast",
    }:
        raise ValueError("a view is of an unknown kind")
    if isinstance(case, Program) and {verb for verb, _, _ in case.steps} - set(VERBS):
        raise ValueError("a step has an unknown verb")
    if isinstance(case, Streams) and (
        {case.writer, case.reader} - set(STREAM_KINDS) or set(case.before) - set(PRELUDES)
    ):
        raise ValueError("a stream or a step is of an unknown kind")
    if case.elements and case.type.decode(case.elements).shape != case.shape:
        raise ValueError("the elements do not fit the shape")
    case.traits  # noqa: B018  Raises if the views or strides do not fit the shape.
    if isinstance(case, Tensor) and not case.legal:
        raise ValueError(f"no producer may lend such a tensor: {case}")
