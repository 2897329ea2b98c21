"""Runs the cases of a test in batches, for as long as its tier calls for more."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from dlconform.cases.codec import identity
from dlconform.cases.model import Case
from dlconform.engine.combinations import Combinations
from dlconform.engine.corpus import distinct
from dlconform.engine.probes import Probes
from dlconform.engine.recurrence import repeat
from dlconform.engine.results import TestResult, merged
from dlconform.engine.runner import CaseResult, CaseRunner
from dlconform.engine.tiers import (
    TierPlan,
    are_steady,
    fails_alike,
    hide_each_other,
    suspects,
    went_wrong,
    with_other_options,
)
from dlconform.rules.catalogue import RULES
from dlconform.scenario.exits import Status
from dlconform.workers.specs import TestSpec
from dlconform_reports.model import Omission, Tier

#: How long a rule that repeats its case may take over it.
_REPEATING_SECONDS = 3
#: The part of those repeats and that time which each tier gets. The corners still pass 256 repeats.
_SHARES = {Tier.FULL: 1, Tier.CORNERS: 1 / 4}


@dataclass(frozen=True)
class Selection:
    """The cases of a test that are to be run, and what was left out."""

    cases: list[Case]
    left_out: list[Omission] = field(default_factory=list)
    plan: TierPlan = field(default_factory=TierPlan)
    #: Those of the cases that a test with stand-ins starts with. Other tests have none.
    corners: list[Case] = field(default_factory=list)
    tier: Tier = Tier.FULL


def repeated(runner: CaseRunner, test: TestSpec, cases: list[Case], tier: Tier) -> list[CaseResult]:
    """Repeat each case for as long as it passes and its rule asks, and return its last result."""

    def stops(result: CaseResult) -> bool:
        return result.status is not Status.OK

    limit = int(_SHARES[tier] * RULES[test.rule].execution.repeats)
    seconds = _SHARES[tier] * _REPEATING_SECONDS
    return [repeat(runner, test, c, stops, limit=limit, seconds=seconds).last for c in cases]


class Batches:
    """The first run of one test's cases. `selection` follows what that turns out to need."""

    def __init__(
        self,
        runner: CaseRunner,
        evaluate: Callable[[TestSpec], TestResult],
        probes: Probes,
        test: TestSpec,
        selection: Selection,
    ) -> None:
        self._runner, self._evaluate, self._probes, self._test = runner, evaluate, probes, test
        self.selection, self._ran = selection, list[CaseResult]()
        self._repeats = RULES[test.rule].execution.repeats > 1
        #: Whether the results so far are those of the first cases, and not of the corners alone.
        self._is_in_order = False

    def run(self) -> list[CaseResult] | None:
        """Run the cases of the tier that the test needs. None says that they are yet to be run."""
        if self.selection.plan.must_stop:
            self._stop_at(Tier.CORNERS, self.selection.cases)
            return None
        if self.selection.corners and (enough := self._try_corners()):
            return self._stop_at(Tier.CORNERS, enough)
        if self._repeats:
            return self._ran if any(each.fault for each in self._ran) else None
        self._run_the_rest(self.selection.cases)
        combinations = Combinations(self._test, self._runner.capabilities)
        if combinations.rebase(self._ran):
            self._run_also(combinations.singles())
        self._run_also(combinations.pairs(self._ran))
        return self._ran

    def _stop_at(self, tier: Tier, cases: list[Case]) -> list[CaseResult]:
        self.selection = replace(self.selection, cases=cases, tier=tier)
        return self._ran

    def _try_corners(self) -> list[Case]:
        """Run the corner cases, and return the cases that are enough for the test, if any are."""
        runner, test, corners = self._runner, self._test, self.selection.corners
        if self._repeats:
            self._ran = repeated(runner, test, corners, Tier.CORNERS)
        else:
            self._ran = runner.run_batch(test, corners, until_death=True)
        self._try_other_options()
        if hide_each_other(self._ran):
            self.selection = replace(self.selection, corners=[])
            return []
        if not (plan := self.selection.plan).may_stop:
            return []
        if not (others := [each for each in map(self._evaluate, plan.stand_ins) if each.findings]):
            return [] if went_wrong(self._ran) else self.selection.corners
        return self._try_known_faults(others) if are_steady(others) and not self._repeats else []

    def _try_other_options(self) -> None:
        """Run a dtype that one option refuses again with the others, as a further corner."""
        if not self._ran[-1].death and (again := self._selected(with_other_options(self._ran))):
            self._ran += self._runner.run_batch(self._test, again, until_death=True)
            self.selection = replace(self.selection, corners=self.selection.corners + again)

    def _try_known_faults(self, others: list[TestResult]) -> list[Case]:
        """Look for the faults of the stand-ins, and return the cases if nothing else is wrong."""
        corners = set(map(id, self.selection.corners))
        cases = [case for case in self.selection.cases if case.is_listed or id(case) in corners]
        self._run_the_rest(cases)
        further = suspects(others, {result.kind for result in self._ran})
        further = distinct(further, self._test, self._runner.capabilities)
        further = self._selected(self._probes.without_known_failures(self._test, further)[0])
        cases = [*{id(case): case for case in (*cases, *further)}.values()]
        self._run_the_rest(cases)
        return cases if fails_alike(self._ran, others) else []

    def _selected(self, cases: list[Case]) -> list[Case]:
        """Return these cases as the selection has them, after adding those that it lacks."""
        if not cases:
            return []
        known = {identity(case): case for case in self.selection.cases}
        found = [known.setdefault(identity(case), case) for case in cases]
        self.selection = replace(self.selection, cases=[*known.values()])
        return found

    def _run_the_rest(self, cases: list[Case]) -> None:
        """Get the results of all these cases, of which some may have run already."""
        runner, test, ran = self._runner, self._test, self._ran
        if ran and ran[-1].death and not self._is_in_order:
            # Which cases repeat a crash depends on their order, so it must be the usual one.
            again = runner.run_batch(test, cases)
            self._ran = again if any(each.death for each in again) else [*again, ran[-1]]
        else:
            done = {id(result.case) for result in ran}
            ran += runner.run_batch(test, [c for c in cases if id(c) not in done], after=ran)
        self._is_in_order = True

    def _run_also(self, cases: list[Case]) -> None:
        """Run those of the cases that are new and not left out, and add them to the selection."""
        if not cases:
            return
        test, known = self._test, self.selection.cases
        new = distinct([*known, *cases], test, self._runner.capabilities)[len(known) :]
        new, left_out = self._probes.without_known_failures(test, new)
        self._ran += self._runner.run_batch(test, new, after=self._ran)
        left_out = merged([*self.selection.left_out, *left_out])
        self.selection = replace(self.selection, cases=[*known, *new], left_out=left_out)
