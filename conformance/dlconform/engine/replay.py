"""Runs the stored case of a finding again. Nothing in a report is ever run as code."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from dlconform.arrays.layouts import reach
from dlconform.cases.codec import decode
from dlconform.cases.model import PRELUDES, STREAM_KINDS, Case, Native, Program, Streams, Tensor
from dlconform.dtypes import DTYPES
from dlconform.engine import discovery, selection
from dlconform.engine.corpus import fixed_cases, option_choices, with_fitted
from dlconform.engine.environment import GENERIC, Environment
from dlconform.engine.findings import finding_of
from dlconform.engine.plan import plan, skip_reason
from dlconform.engine.proof import Proof
from dlconform.engine.recurrence import repeat, run_after
from dlconform.engine.runner import CaseResult, PastCase
from dlconform.engine.scripts import tries_for
from dlconform.engine.session import Session
from dlconform.rules.catalogue import RULES
from dlconform.scenario.programs import VERBS
from dlconform.workers.specs import TestSpec
from dlconform.workers.target import Target
from dlconform_reports.errors import BadInput, nearest
from dlconform_reports.model import REFERENCE, Finding, Result

#: Far above any generated case, and far below what would exhaust a machine.
MAX_ELEMENTS = 2**24
MAX_HISTORY = 10**6
#: How often a history is run at the most, for a fault that does not always follow it.
_MOST_ROUNDS = 20


def targets_for(result: Result, named: Sequence[Target], environment: Environment) -> list[Target]:
    """Choose the targets for a replay.

    A report may choose among installed adapters. Only the user may name a file or module.
    """
    given = {target.name: target for target in named}
    names = dict.fromkeys(name for name in (result.producer, result.via, result.consumer) if name)
    names.pop(REFERENCE, None)
    for name in names:
        if name not in given and name not in set(environment.adapters) - {GENERIC}:
            forms = "an adapter file, array-api:MODULE or c:PATH"
            raise BadInput(f"{name!r} is not an installed adapter. Name it with --target: {forms}.")
    return [given.get(name) or discovery.resolve([name], environment)[0] for name in names]


def replay(session: Session, result: Result, finding: Finding) -> tuple[CaseResult, Finding | None]:
    """Run the case again, after its history and as often as the finding needs.

    Return how it ended, and the finding if it still shows a fault.
    """
    runner, test = session.runner, _test_for(session, vars(result))
    case = _checked_case(finding.id, finding.case, test, session)
    history = list(_history(session, finding))
    tries = min(tries_for(finding.seen, finding.tried, 0), MAX_HISTORY)
    if history:
        rounds = (run_after(runner, history, test, case, record=True) for _ in range(tries))
        lasts = (results[-1] for results in islice(rounds, _MOST_ROUNDS))
        ran = next((each for each in lasts if each.fault), None)
    elif tries > 1:
        series = repeat(runner, test, case, lambda each: bool(each.fault), limit=tries, record=True)
        ran = series.failure
    else:
        ran = None
    ran = ran or runner.run_alone(test, case, spawn=True)
    if ran.fault is None:
        return ran, None
    again = finding_of(runner, test, Proof(ran)).finding
    # The stored input also has the conditions, which a replay does not look for.
    same = again.id == finding.id and finding.input.startswith(again.input)
    return ran, replace(again, input=finding.input) if same else again


def _test_for(session: Session, names: Mapping[str, Any]) -> TestSpec:
    """Find the test that a result, or an entry of a history, names."""
    rule, protocol = selection.find_rule(str(names.get("rule"))), str(names.get("protocol"))
    wanted = tuple(names.get(key) for key in ("producer", "via", "consumer", "route"))
    tests = plan([rule], [protocol], session.capabilities, ())
    test = next((t for t in tests if (t.producer, t.via, t.consumer, t.route) == wanted), None)
    if test is None or skip_reason(test, session.capabilities):
        raise BadInput(f"the installed frameworks have no route {wanted[-1]!r} by {protocol}")
    return test


def _history(session: Session, finding: Finding) -> Iterator[PastCase]:
    times = [entry.get("times") for entry in finding.history]
    counts = [each for each in times if isinstance(each, int) and each > 0]
    if counts != times or sum(counts) > MAX_HISTORY:
        raise BadInput(f"the history of finding {finding.id} must have 1 to {MAX_HISTORY} cases")
    for entry, count in zip(finding.history, counts, strict=True):
        test = _test_for(session, entry)
        case = _checked_case(finding.id, entry.get("case", {}), test, session)
        yield from [PastCase(test, case)] * count


def _checked_case(id: str, data: dict[str, Any], test: TestSpec, session: Session) -> Case:
    """Decode and validate a stored case.

    Options and verbs name methods, so a case may have only those that a run would give it.
    """
    rule = RULES[test.rule]
    fixed = fixed_cases(rule.cases)
    choices = option_choices(test, session.capabilities)
    optioned = [replace(c, options={**c.options, **extra}) for c in fixed for extra in choices]
    allowed = [each.options for each in optioned]
    try:
        case = decode(data)
        if case in with_fitted(optioned, test, session.capabilities):
            return case  # It may have been fitted to the dtypes and ranks of a library.
        if type(case) is not type(fixed[0]):
            raise ValueError(f"{rule.id} takes no {data['kind']}")
        if case.options not in allowed:
            raise ValueError(f"{rule.id} has no options {case.options} here")
        if replace(case, options=fixed[0].options) not in fixed:
            _check_contents(case)
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise BadInput(f"the case of finding {id} is not valid: {error}") from None
    return case


def _check_contents(case: Case) -> None:
    if case.dtype not in DTYPES:
        raise ValueError(f"unknown dtype {case.dtype!r}. {nearest(case.dtype, DTYPES)}")
    counts = [*case.shape, case.size]
    if isinstance(case, Native):
        counts.append(case.misalignment)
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
    if case.elements and case.type.decode(case.elements).size != case.size:
        raise ValueError("the elements do not fit the shape")
    case.traits  # noqa: B018  Raises if the views or strides do not fit the shape.
    if isinstance(case, Tensor) and not case.legal:
        raise ValueError(f"no producer may lend such a tensor: {case}")
