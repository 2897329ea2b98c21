"""Has Hypothesis search for the faults of one test."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import hypothesis
from hypothesis import Phase
from hypothesis import strategies as st
from hypothesis.errors import Flaky
from hypothesis.stateful import run_state_machine_as_test

from dlconform.cases import strategies
from dlconform.cases.codec import identity
from dlconform.cases.families import FAMILIES
from dlconform.cases.model import Case, Program
from dlconform.cases.shrink import complexity
from dlconform.engine.batches import Selection
from dlconform.engine.combinations import Combinations
from dlconform.engine.corpus import completed, distinct, fixed_cases, option_choices, sources_for
from dlconform.engine.evaluator import TestEvaluator
from dlconform.engine.results import NOT_RUN, TestResult, merged
from dlconform.engine.runner import CaseResult, CaseRunner
from dlconform.exploration.database import ExamplesOfTest
from dlconform.exploration.machine import ProgramMachine
from dlconform.rules.catalogue import RULES
from dlconform.scenario.exits import Status
from dlconform.workers.process import Stopped
from dlconform.workers.specs import TestSpec
from dlconform_reports.model import Omission

#: How many results of each status are kept for the report. The rest are only counted.
_KEPT = 100
_MOST_STEPS = 20


class _Broken(Exception):
    """Tells Hypothesis that a case has shown a fault."""


@cache
def _broken(kind: str) -> type[_Broken]:
    """Give each kind of fault a class, since that is how Hypothesis tells failures apart."""
    return type(kind, (_Broken,), {})


class _Over(BaseException):
    """Ends a round at once. Hypothesis would take an `Exception` for a failure, and shrink it."""


def is_searchable(test: TestSpec) -> bool:
    """Say whether new cases can be drawn for a test."""
    family = FAMILIES[RULES[test.rule].cases]
    return bool(family.strategy or family.space)


class Search:
    """The search of one test, which goes on in rounds."""

    def __init__(
        self,
        test: TestSpec,
        runner: CaseRunner,
        evaluator: TestEvaluator,
        examples: ExamplesOfTest,
        is_over: Callable[[], bool],
    ) -> None:
        self.test, self.examples, self.family = test, examples, FAMILIES[RULES[test.rule].cases]
        self._runner, self._evaluator, self._is_over = runner, evaluator, is_over
        self.rounds = self._tried = 0
        self.statuses = Counter[Status]()
        self._seen: set[int] = set()
        self._kept: list[CaseResult] = []
        self._left_out: list[Omission] = []
        #: The smallest failure of each kind, and the kinds that earlier rounds have shrunk.
        self.failures: dict[str, CaseResult] = {}
        self._shrunk: set[str] = set()
        #: The result as it stood when the last new kind of failure had been confirmed.
        self.confirmed: TestResult | None = None

    @property
    def cases(self) -> int:
        """How many distinct inputs have run."""
        return sum(count for status, count in self.statuses.items() if status not in NOT_RUN)

    @property
    def is_fruitless(self) -> bool:
        """Whether many cases have been tried, and the framework has taken none."""
        taken = self.statuses[Status.OK] or self.failures
        return not taken and self._tried > _KEPT

    def run_round(self, examples: int, seed: int) -> None:
        """Draw so many examples, shrink what fails, and confirm it."""
        # A later round would delete the examples of this run, since their kinds fail no more.
        phases = [Phase.generate, Phase.shrink, *([Phase.reuse] if not self.rounds else [])]
        settings = hypothesis.settings(
            max_examples=examples,
            stateful_step_count=_MOST_STEPS,
            database=self.examples,
            derandomize=False,
            deadline=None,
            phases=phases,
            print_blob=False,
            suppress_health_check=list(hypothesis.HealthCheck),
            verbosity=hypothesis.Verbosity.quiet,
        )
        seeded = hypothesis.seed(f"{seed} {self.rounds} {self.test}")
        self.rounds += 1
        try:
            if self.family.verbs:
                factory: Any = seeded(lambda: self._machine())
                run_state_machine_as_test(factory, settings=settings)
            else:
                settings(seeded(hypothesis.given(self._cases())(lambda case: self._try(case))))()
        except* (_Broken, _Over, Flaky):
            pass  # `_try` has noted what failed. A failure that comes and goes is confirmed below.
        if self.failures.keys() - self._shrunk:
            self.confirmed, self._shrunk = self._conclude(), set(self.failures)

    def _machine(self) -> ProgramMachine:
        starts = {repr(c.options): c for c in fixed_cases(RULES[self.test.rule].cases)}.values()
        programs = [case for case in starts if isinstance(case, Program)]
        return ProgramMachine(programs, self.family.verbs, len(self.test.frameworks), self._try)

    def _cases(self) -> st.SearchStrategy[Case]:
        """Draw from the family's strategy, and from every point of its space."""
        test, capabilities = self.test, self._runner.capabilities
        combinations, choices = Combinations(test, capabilities), option_choices(test, capabilities)
        points = st.tuples(*(st.integers(0, size - 1) for size in combinations.sizes))
        among = [points.map(combinations.at)] if self.family.space else []
        if self.family.strategy:
            sources = st.sampled_from(["", *sources_for(test, capabilities)])
            drawn = self.family.strategy(strategies), st.sampled_from(choices), sources
            among.append(st.builds(partial(completed, test), *drawn))
        return st.one_of(among)

    def _try(self, case: Case) -> None:
        """Run one case, and raise if it shows a kind of fault that is new in this round."""
        if self._is_over():
            raise _Over
        self._tried += 1
        case = replace(case, generated=True)
        try:
            result = self._run(distinct([case], self.test, self._runner.capabilities)[0])
        except Stopped:
            raise _Over from None
        if result is not None and result.kind is not None:
            known = self.failures.setdefault(result.kind, result)
            self.failures[result.kind] = min(known, result, key=lambda r: complexity(r.case))
            if result.kind not in self._shrunk:
                raise _broken(result.kind)

    def _run(self, case: Case) -> CaseResult | None:
        """Run the case, unless a known fault accounts for it."""
        deaths = [
            each for kind, each in self.failures.items() if each.death and kind in self._shrunk
        ]
        kept, left_out = self._evaluator.probes.without_known_failures(self.test, [case])
        self._left_out = merged([*self._left_out, *left_out])
        if not kept or any(case.includes(each.case) for each in deaths):
            return None
        [result] = self._runner.run_batch(self.test, [case])
        if (key := hash(identity(case))) not in self._seen:
            self._seen.add(key)
            self.statuses[result.status] += 1
            if result.fault is None and self.statuses[result.status] <= _KEPT:
                self._kept.append(result)
        return result

    def _conclude(self) -> TestResult:
        ran = [*self._kept, *self.failures.values()]
        selection = Selection([each.case for each in ran], self._left_out)
        return self._evaluator.conclude(self.test, selection, ran)

    def result(self) -> TestResult | None:
        """Return what the search has found, or None if it has run nothing."""
        if not self._kept and not self.confirmed:
            return None
        found = self.confirmed or self._conclude()
        refused = self.statuses[Status.REFUSED]
        # Only some of the results were kept, so the counts of outcomes would mislead.
        result = replace(found.result, outcomes={}, cases=self.cases, refused=refused)
        return replace(found, result=result)
