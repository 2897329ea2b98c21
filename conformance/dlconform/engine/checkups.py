"""Tries a plain exchange on each route of a target, before any test depends on the route.

That shows which routes the installed release lacks, and whether forking damages the library.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from dlconform.cases.model import Case
from dlconform.engine.kinds import all_kinds
from dlconform.engine.plan import one_sided_tests
from dlconform.engine.runner import CaseResult, CaseRunner
from dlconform.protocols.registry import protocols_on
from dlconform.rules.catalogue import PLAINEST_RULES, RULES
from dlconform.scenario.capabilities import Capabilities
from dlconform.scenario.exits import Status
from dlconform.system.death import Died
from dlconform.workers.specs import TestSpec
from dlconform.workers.target import WorkerSpec

_Results = Mapping[TestSpec, CaseResult]
#: A fork that takes longer to exit is taken to hang. A mistake only costs spawned workers.
_EXIT_SECONDS = 8


def check_up(runner: CaseRunner, name: str, *, exits: bool) -> Capabilities:
    """Return a target's capabilities, corrected. `exits` says that some worker is going to exit."""
    capabilities = runner.capabilities[name]
    if not (tests := list(_plain_tests(runner, name))):
        return capabilities
    results = _run(runner, tests, first=capabilities.fork_safe)
    forked = results
    if capabilities.fork_safe and exits and not any(result.death for result in results.values()):
        capabilities = replace(capabilities, fork_exits=_exits_in_a_fork(runner, tests))
        # As a fork exits, it may clear away what its siblings need, such as a temporary folder.
        forked = _run(runner, tests)
    if capabilities.fork_safe and _fork_does_harm(runner, forked):
        runner.pool.retire(WorkerSpec((runner.targets[name],)).__eq__, templates=True)
        capabilities, results = (
            replace(capabilities, fork_safe=False),
            _run(runner, tests, spawn=True),
        )
    for test, result in results.items():
        if result.missing_name:
            capabilities = capabilities.without(
                RULES[test.rule].side, test.protocol, test.route, result.detail
            )
    return all_kinds()[capabilities.kind].studied(runner, capabilities, results)


def _plain_tests(runner: CaseRunner, name: str) -> Iterator[TestSpec]:
    for protocol in protocols_on(runner.capabilities[name].device):
        for rule in PLAINEST_RULES.values():
            tests = one_sided_tests(rule, protocol, name, runner.capabilities)
            yield from (test for test in tests if test.route)


def _run(
    runner: CaseRunner, tests: list[TestSpec], *, spawn: bool = False, first: bool = False
) -> _Results:
    """Run each test's plainest case in a fresh worker. Only a hang ends the series.

    What the `first` series has had to import, later workers need not.
    """
    results: dict[TestSpec, CaseResult] = {}
    while len(results) < len(tests) and not any(_hung(result) for result in results.values()):
        with runner.fresh_worker(tests[0], spawn=spawn) as worker, suppress(Died):
            for test in tests[len(results) :]:
                [results[test]] = runner.run_on(worker, test, [_plainest_case(test)])
            target = runner.targets[tests[0].frameworks[0]]
            if first and worker.alive and runner.pool.import_ahead(target, worker):
                results, first = {}, False  # It is forks of the new template that must be sound.
    return results


def _exits_in_a_fork(runner: CaseRunner, tests: list[TestSpec]) -> bool:
    with runner.fresh_worker(tests[0]) as worker, suppress(Died):
        for test in tests:
            list(runner.run_on(worker, test, [_plainest_case(test)]))
        worker.exit(min(runner.timeout, _EXIT_SECONDS))
        return True
    return False


def _plainest_case(test: TestSpec) -> Case:
    case = RULES[test.rule].role.plainest
    assert case is not None
    return case


def _hung(result: CaseResult) -> bool:
    return result.status is Status.TIMEOUT


def _fork_does_harm(runner: CaseRunner, forked: _Results) -> bool:
    """Say whether a fork, which has lost the library's threads, fails where a spawn does not."""
    if not (failing := _failing(forked)):
        return False
    tests = [test for test in forked if test in failing]
    if any(forked[test].death for test in tests):
        failing -= _failing(_run(runner, tests, spawn=True))
    else:  # This worker is kept, and saves another import when findings are confirmed.
        failing -= _failing({t: runner.run_unforked(t, _plainest_case(t)) for t in tests})
    # A second fork tells a steady failure from one that comes and goes.
    return bool(failing and failing & _failing(_run(runner, tests)))


def _failing(results: _Results) -> set[TestSpec]:
    fine = (Status.OK, Status.INAPPLICABLE)
    return {t for t, result in results.items() if result.status not in fine and not result.killed}
