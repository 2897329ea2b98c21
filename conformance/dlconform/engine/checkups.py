"""Tries a plain exchange on each route of a target, before any test depends on the route.

That shows which routes the installed release lacks, and whether forking damages the library.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from dlconform.cases.limits import Limits
from dlconform.cases.model import PLAIN_DTYPE, Case
from dlconform.dtypes import NUMERIC
from dlconform.engine.plan import one_sided_tests
from dlconform.engine.runner import CaseResult, CaseRunner
from dlconform.hooks.fitting import RANKS, accepted_among, trials
from dlconform.hooks.routes import routes_of
from dlconform.protocols.registry import protocols_on
from dlconform.rules.catalogue import BASELINES, RULES
from dlconform.scenario.capabilities import Accepted, Capabilities
from dlconform.scenario.exits import Status
from dlconform.scenario.faults import Manner
from dlconform.system.death import Died
from dlconform.workers.specs import TestSpec, WorkerSpec

_Results = Mapping[TestSpec, CaseResult]
#: A fork that takes longer to exit is taken to hang. A mistake only costs spawned workers.
_EXIT_SECONDS = 8


def check_up(runner: CaseRunner, name: str, *, exits: bool) -> Capabilities:
    """Return a target's capabilities, corrected. `exits` says that some worker is going to exit."""
    has = runner.capabilities[name]
    if not (tests := list(_plain_tests(runner, name))):
        return has
    results = _run(runner, tests)
    forked = results
    if has.fork_safe and exits and not any(result.death for result in results.values()):
        has = replace(has, fork_exits=_exits_in_a_fork(runner, tests))
        # As a fork exits, it may clear away what its siblings need, such as a temporary folder.
        forked = _run(runner, tests)
    if has.fork_safe and _fork_does_harm(runner, forked):
        runner.pool.retire(WorkerSpec((runner.targets[name],)).__eq__, templates=True)
        has, results = replace(has, fork_safe=False), _run(runner, tests, spawn=True)
    for test, result in results.items():
        if result.missing_name:
            has = has.without(RULES[test.rule].side, test.protocol, test.route, result.detail)
    return _with_accepted(runner, has, results) if has.hooks else has


def _with_accepted(runner: CaseRunner, has: Capabilities, plain: _Results) -> Capabilities:
    """Find out which dtypes and shapes each route of a C library accepts, since no hook says."""
    tests = (test for test, result in plain.items() if not _hung(result))
    accepted = {test.route: _accepted(runner, test, has) for test in tests}
    known = {dtype for each in accepted.values() for dtype in each.dtypes}
    dtypes = [each for each in has.dtypes if each in known] if accepted else has.dtypes
    ranks = sorted({rank for each in accepted.values() for rank in each.ranks})
    limited = any(ranks) and ranks != list(RANKS)
    limits = Limits(tuple(ranks) * limited, next((d for d in NUMERIC if d in known), PLAIN_DTYPE))
    return replace(has, accepted=accepted, dtypes=dtypes, limits=limits)


def _accepted(runner: CaseRunner, test: TestSpec, has: Capabilities) -> Accepted:
    reads = bool(test.import_route and routes_of(has.hooks)[test.route].reader)

    def taken(cases: list[Case]) -> list[Case]:
        refused = [each.case for each in runner.run_batch(test, cases) if _refused(each, reads)]
        return [case for case in cases if case not in refused]

    return accepted_among(taken(trials(_baseline(test))), lambda case: bool(taken([case])))


def _refused(result: CaseResult, reads: bool) -> bool:
    """Say whether a case was refused. A library that `reads` may refuse only at that point."""
    loud = result.fault is not None and result.fault.manner is Manner.LOUD
    return loud or result.status in (Status.REFUSED, *[Status.INAPPLICABLE] * reads)


def _plain_tests(runner: CaseRunner, name: str) -> Iterator[TestSpec]:
    for protocol in protocols_on(runner.capabilities[name].device):
        for rule in BASELINES.values():
            tests = one_sided_tests(rule, protocol, name, runner.capabilities)
            yield from (test for test in tests if test.route)


def _run(runner: CaseRunner, tests: list[TestSpec], *, spawn: bool = False) -> _Results:
    """Run each test's plainest case in a fresh worker. Only a hang ends the series."""
    results: dict[TestSpec, CaseResult] = {}
    while len(results) < len(tests) and not any(_hung(result) for result in results.values()):
        with runner.fresh_worker(tests[0], spawn=spawn) as worker, suppress(Died):
            for test in tests[len(results) :]:
                [results[test]] = runner.run_on(worker, test, [_baseline(test)])
    return results


def _exits_in_a_fork(runner: CaseRunner, tests: list[TestSpec]) -> bool:
    with runner.fresh_worker(tests[0]) as worker, suppress(Died):
        for test in tests:
            list(runner.run_on(worker, test, [_baseline(test)]))
        worker.exit(min(runner.timeout, _EXIT_SECONDS))
        return True
    return False


def _baseline(test: TestSpec) -> Case:
    case = RULES[test.rule].baseline
    assert case is not None
    return case


def _hung(result: CaseResult) -> bool:
    return result.status is Status.TIMEOUT


def _fork_does_harm(runner: CaseRunner, forked: _Results) -> bool:
    """Say whether a fork, which has lost the library's threads, fails where a spawn does not."""
    tests = list(forked)
    if not (failing := _failing(forked)):
        return False
    # A second fork tells a steady failure from one that comes and goes.
    failing -= _failing(_run(runner, tests, spawn=True))
    return bool(failing and failing & _failing(_run(runner, tests)))


def _failing(results: _Results) -> set[TestSpec]:
    fine = (Status.OK, Status.INAPPLICABLE)
    return {t for t, result in results.items() if result.status not in fine and not result.killed}
