"""Shares a budget of time among the searches of all tests."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from itertools import count

from hypothesis.database import ExampleDatabase

from dlconform.engine.attribution import Attribution
from dlconform.engine.corpus import EXPLORED, QUICK, option_choices
from dlconform.engine.plan import skip_reason, subject
from dlconform.engine.results import TestResult, unrun_result
from dlconform.engine.session import Options, Session
from dlconform.exploration.database import ExamplesOfTest
from dlconform.exploration.search import Search, is_searchable
from dlconform.protocols.registry import PROTOCOLS
from dlconform.rules.catalogue import RULES
from dlconform.workers.pool import ImportFailed
from dlconform.workers.process import Stopped
from dlconform.workers.specs import TestSpec
from dlconform_reports.model import Report, Result, Verdict

#: How many examples a test gets in the first round, and in any. Each round doubles them.
_FIRST_EXAMPLES, _MOST_EXAMPLES = 12, 400
#: A family that varies everything at once gets this many times as many.
_BROAD = 3


class Exploration:
    """Searches for as long as it is told to, counted from when the targets have loaded."""

    def __init__(self, options: Options, seconds: float, database: ExampleDatabase) -> None:
        self.session = Session(replace(options, profile=QUICK))  # Hypothesis draws further cases.
        self._results: dict[TestSpec, Result] = {}
        self._seconds, self._database, self._deadline = seconds, database, math.inf
        self._searches: dict[TestSpec, Search] = {}

    @property
    def unreached(self) -> int:
        """How many tests have had no turn."""
        return sum(not search.rounds for search in self._searches.values())

    def interrupt(self) -> None:
        """End the search, but let its findings be confirmed. The second time, stop at once."""
        if self._searches and not self._is_over():
            self._deadline = time.monotonic()
        else:
            self.session.stop()

    def _is_over(self) -> bool:
        return time.monotonic() >= self._deadline

    def run(self) -> Report:
        """Search until the time is up or the user interrupts, and report what was found."""
        complete, tests = False, list[TestSpec]()
        with suppress(Stopped), self.session.planned() as planned:
            tests = [test for test in planned if is_searchable(test)]
            self._deadline = time.monotonic() + self._seconds
            try:
                self._search(tests)
                self._results |= zip(
                    tests, self.session.executor.map(self._result_of, tests), strict=True
                )
                complete = True
            finally:
                for test, search in self._searches.items():
                    if test not in self._results and search.confirmed:
                        self._results[test] = search.confirmed.result
        return self._report([self._results[t] for t in tests if t in self._results], complete)

    def _report(self, results: list[Result], complete: bool) -> Report:
        report = self.session.report(complete, results)
        rules = list(dict.fromkeys(result.rule for result in results))
        run = replace(
            report.runs[0], profile=EXPLORED, rules=rules, hypothesis=metadata.version("hypothesis")
        )
        return replace(report, runs=[run])

    def _search(self, tests: Sequence[TestSpec]) -> None:
        capabilities = self.session.capabilities
        runnable = (t for t in tests if not skip_reason(t, capabilities))
        self._searches = {
            test: Search(
                test,
                self.session.runner,
                self.session.evaluator,
                ExamplesOfTest(self._database, test),
                self._is_over,
            )
            for test in runnable
            if option_choices(test, capabilities)
        }
        searches = sorted(self._searches.values(), key=self._precedence)
        for done in count():
            searches = [search for search in searches if not search.is_fruitless]
            if self._is_over() or not searches:
                return
            queue, examples = iter(searches), min(_FIRST_EXAMPLES * 2**done, _MOST_EXAMPLES)
            work = [
                self.session.executor.submit(self._work, queue, examples)
                for _ in range(self.session.options.jobs)
            ]
            for thread in work:
                thread.result()
            # A flaky failure is searched for through its worker's history, so that is kept short.
            self.session.runner.pool.retire(lambda spec: True, templates=False)

    def _precedence(self, search: Search) -> tuple[object, ...]:
        """Put first the tests that have failed before, then those that tell the most."""
        test = search.test
        capabilities, route = subject(test, self.session.capabilities)
        assert route is not None
        usual = route == capabilities.route(route.side, test.protocol)
        loads = sorted(set(test.frameworks))
        return (
            search.examples.is_empty,
            len(loads) > 1,
            loads if len(loads) > 1 else [],
            not usual,
            len(test.frameworks),
            PROTOCOLS[test.protocol].position,
            not _is_broad(search),
            RULES[test.rule].area != "layout",
        )

    def _work(self, queue: Iterator[Search], examples: int) -> None:
        for search in queue:  # Every thread takes from the same iterator.
            if not self._is_over():
                self._turn(search, examples)

    def _turn(self, search: Search, examples: int) -> None:
        if self.session.runner.pool.stop.is_set():
            raise Stopped
        searches = self._searches.values()
        cases, faults = sum(s.cases for s in searches), sum(len(s.failures) for s in searches)
        spent = self._seconds - (self._deadline - time.monotonic())
        test = search.test
        doing = f"{cases:,} cases, {faults} failing  {' > '.join(test.frameworks)}  {test.rule}"
        self.session.listen(doing, int(spent), math.ceil(self._seconds))
        with suppress(ImportFailed):  # The result will meet that again, and report it.
            if not self.session.evaluator.probes.hanging(test):
                search.run_round(
                    examples * (_BROAD if _is_broad(search) else 1), self.session.options.seed
                )

    def _found(self, test: TestSpec) -> TestResult:
        """Return what the search has confirmed, or else what the fixed cases show."""
        search = self._searches.get(test)
        if search is not None and search.confirmed and search.confirmed.findings:
            return search.result() or search.confirmed
        return self.session.evaluator.evaluate(test)

    def _result_of(self, test: TestSpec) -> Result:
        search, fixed = self._searches.get(test), self.session.evaluator.results.known.get(test)
        found = search.result() if search else None
        # A test that has nothing to run gets a result that says why.
        is_idle = found is None and (search is None or search.rounds > 1)
        if is_idle or any(each and each.findings for each in (found, fixed)):
            return Attribution(self.session.runner, self._found).result_of(test)
        if found is not None:
            return found.result
        return unrun_result(test, Verdict.SKIP, "the time ran out before its turn")


def _is_broad(search: Search) -> bool:
    return bool(search.family.verbs or (search.family.space and search.family.strategy))
