"""Turns a failure in a batch into a proof: the smallest case, seen again in a fresh worker."""

from __future__ import annotations

import time
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace

from dlconform.cases.codec import identity
from dlconform.cases.families import FAMILIES
from dlconform.cases.model import Case
from dlconform.cases.shrink import complexity, shrink, with_distinct_extents
from dlconform.engine.conditions import Conditions, conditions_of
from dlconform.engine.findings import finding_id
from dlconform.engine.proof import Proof
from dlconform.engine.recurrence import FlakyFailureSearch
from dlconform.engine.runner import CaseResult, CaseRunner
from dlconform.rules.catalogue import RULES
from dlconform.scenario.context import FULL_SETUP, Setup
from dlconform.scenario.exits import Status
from dlconform.scenario.faults import Symptom
from dlconform.workers.specs import TestSpec

#: A failure is steady if it comes this many times in a row. The least number will do once that
#: has taken so many seconds, as it does where each crash costs a heavy framework a new worker.
_LEAST_REPEATS, _MOST_REPEATS, _REPEATING_SECONDS = 2, 8, 0.25
#: A rule that repeats its case tells other rules which faults come and go, so it looks for longer.
_DECIDING_REPEATS = 16
#: How many other failures are tried when the smallest does not come again.
_OTHER_CASES = 3


class FailsOnlyInFork(Exception):
    """A failure shows in forked workers and not in a spawned one, so it is of our own making."""


@dataclass(frozen=True)
class ConfirmedFault:
    """What the confirmation of a steady fault has found out, which other tests take over."""

    #: The smallest case, and the plainest setup in which it shows the fault.
    case: Case
    setup: Setup
    conditions: Conditions


@dataclass(frozen=True)
class ConfirmedCauses:
    """The findings that an expectations file knows, and those that this run has confirmed."""

    ids: Collection[str] = ()
    #: Each steady fault that is confirmed, by all that was seen of it before that.
    faults: dict[Hashable, ConfirmedFault] = field(default_factory=dict)


class Confirmation:
    """Confirms one kind of failure of one test."""

    def __init__(
        self,
        runner: CaseRunner,
        test: TestSpec,
        failures: Sequence[CaseResult],
        spawned: bool,
        confirmed: ConfirmedCauses,
    ) -> None:
        """Begin with the smallest failure. `spawned` says that they came from spawned workers."""
        self._forked = not spawned and runner.worker_spec(test).forks
        self._runner, self._test, self._rule = runner, test, RULES[test.rule]
        self._first, *rest = sorted(failures, key=lambda each: complexity(each.case))
        #: Failures that cannot be put down to what is special about the first.
        self._unlike = [each for each in rest if not each.case.includes(self._first.case)]
        self._is_known = finding_id(test, self._kind) in confirmed.ids
        self._confirmed, self._signature = confirmed.faults, self._signature_of(failures)
        self._steady_fault: ConfirmedFault | None = None

    def _signature_of(self, failures: Sequence[CaseResult]) -> Hashable:
        """Give what is equal for one bug on two routes, or with two partners."""
        test, first = self._test, self._first
        framework = () if self._rule.side == "pair" else test.frameworks
        # Which cases die besides the first depends on which were left out as being like it.
        fixed = (each.case for each in failures if each.case.is_listed and not first.death)
        failing = frozenset(identity(case) for case in fixed if not case.legacy)
        end = first.death.how if first.death else first.label
        return test.rule, self._kind, end, framework, self._is_known, identity(first.case), failing

    def proof(self) -> Proof:
        """Gather the evidence. A bug is shrunk once, and a known finding not at all."""
        hangs, family = self._first.status is Status.TIMEOUT, FAMILIES[self._rule.cases]
        case = self._first.case
        if found := self._as_in_another_test():
            return found
        # Each step of shrinking a hang would cost a whole timeout.
        if family.shrinks and not hangs and not self._is_known:
            case = shrink(case, self._fails, family.trait)
            if self._first.fault and self._first.fault.symptom is Symptom.WRONG_SHAPE:
                case = with_distinct_extents(case, self._fails)
        # A fork has lost its parent's threads, which can cause a hang or spoil the exit.
        found = (
            self._in_spawned_worker(case)
            if hangs or self._rule.execution.exits
            else self._steady(case)
        )
        if found is None and case != self._first.case:  # Shrinking may have leant on a history.
            found = self._steady(self._first.case)
        if found is None and not (hangs or self._rule.execution.exits):
            found = self._steady_in_another_case()
        if found is not None and not self._is_known and self._may_come_from_forking(found.result):
            found = self._in_spawned_worker(found.result.case) or found
        if found is not None and self._steady_fault is not None:
            self._confirmed.setdefault(self._signature, self._steady_fault)
        found = found or self._as_lost_memory()
        return found or FlakyFailureSearch(self._runner, self._test, self._first).proof()

    def _as_lost_memory(self) -> Proof | None:
        """Prove another fault in its place, if the case alone shows memory to be freed in use.

        What freed memory reads as depends on all that the allocator has done before. A pool's block
        may keep its values for long, and so pass for an original that a write has left alone.
        """
        seen = self._first.fault
        if seen is None or self._first.death or seen.symptom is Symptom.FREED:
            return None
        alone = self._runner.run_alone(self._test, self._first.case)
        if not (
            alone.fault and alone.fault.symptom is Symptom.FREED and alone.fault.can_cause(seen)
        ):
            return None
        spawned = not self._forked
        return Confirmation(self._runner, self._test, [alone], spawned, ConfirmedCauses()).proof()

    @property
    def _kind(self) -> str:
        assert self._first.kind is not None
        return self._first.kind

    def _fails(self, case: Case, setup: Setup = FULL_SETUP) -> bool:
        return self._runner.run_batch(self._test, [case], setup=setup)[0].kind == self._kind

    def _fails_alone(self, case: Case, setup: Setup = FULL_SETUP) -> CaseResult | None:
        result = self._runner.run_alone(self._test, case, setup=setup)
        return result if result.kind == self._kind else None

    def _steady_in_another_case(self) -> Proof | None:
        """Look for a steady fault of the same kind, which one that comes and goes would hide."""
        family = FAMILIES[self._rule.cases]
        for case in (each.case for each in self._unlike[:_OTHER_CASES]):
            if self._recurs(case):
                shrunk = shrink(case, self._recurs, family.trait) if family.shrinks else case
                return self._steady(shrunk)
        return None

    def _as_in_another_test(self) -> Proof | None:
        """Record the fault with the case that another test has shrunk and confirmed.

        A used worker will do, unless the case kills it. The finding's script still runs in a fresh
        one, if the finding is new.
        """
        if (twin := self._confirmed.get(self._signature)) is None:
            return None
        runner, test, case, dies = self._runner, self._test, twin.case, bool(self._first.death)
        if not (dies or self._rule.execution.long or self._recurs(case)):
            return None
        # Each try that dies costs a worker, so one that has shown nothing is not made again.
        varies = not dies or twin.conditions.from_varying
        conditions = conditions_of(runner, test, replace(self._first, case=case), varies=varies)
        setups = self._setups(conditions.alignment)
        first = setups.index(twin.setup) if dies and twin.setup in setups else 0
        for setup in setups[first:]:
            [result] = (
                [runner.run_alone(test, case, setup=setup)]
                if dies
                else runner.run_batch(test, [case], confirming=True, record=True, setup=setup)
            )
            if result.kind == self._kind:
                return Proof(result, conditions=conditions.words, known=self._is_known)
        return None

    def _may_come_from_forking(self, result: CaseResult) -> bool:
        """Say whether a framework's own fault stays away in a worker that was not forked.

        One such worker serves all of a framework's findings. A crash would cost it an import each,
        and so would each of many targets that share a parent.
        """
        if self._runner.targets[self._test.frameworks[0]].parent is not None:
            return False
        alone = len(self._test.frameworks) == 1 and not self._rule.execution.debug_allocator
        if not (self._forked and alone) or result.death or self._rule.execution.exits:
            return False
        return self._runner.run_unforked(self._test, result.case).kind != self._kind

    def _in_spawned_worker(self, case: Case) -> Proof | None:
        result = self._runner.run_alone(self._test, case, spawn=True)
        if result.kind == self._kind:
            return Proof(result, conditions=conditions_of(self._runner, self._test, result).words)
        if self._forked and self._fails_alone(case):
            raise FailsOnlyInFork
        return None

    def _steady(self, case: Case) -> Proof | None:
        """Prove a fault that the case shows every time, with the plainest setup that shows it."""
        # Some faults show only at a process's first exchange.
        alone = (self._fails_alone(case) for _ in range(_MOST_REPEATS))
        # A long case that has killed its worker is seen again in a fresh one, and as a script.
        is_costly = self._rule.execution.long and self._first.death is not None
        if not is_costly and not self._recurs(case) and not all(alone):
            return None
        conditions = conditions_of(self._runner, self._test, replace(self._first, case=case))
        for setup in self._setups(conditions.alignment):
            # Trying a setup in a used worker is cheap, unless the case is long or kills it.
            untried = setup == FULL_SETUP or self._first.death or self._rule.execution.long
            if (untried or self._fails(case, setup)) and (result := self._fails_alone(case, setup)):
                self._steady_fault = ConfirmedFault(case, setup, conditions)
                return Proof(result, conditions=conditions.words, known=self._is_known)
        return None

    def _recurs(self, case: Case) -> bool:
        if self._rule.execution.repeats > 1:
            return all(self._fails(case) for _ in range(_DECIDING_REPEATS))
        is_costly = self._is_known and self._first.death is not None
        deadline = time.monotonic() + (0 if is_costly else _REPEATING_SECONDS)
        for count in range(1, _MOST_REPEATS + 1):
            if not self._fails(case):
                return False
            if count >= _LEAST_REPEATS and time.monotonic() > deadline:
                break
        return True

    def _setups(self, aligned: bool) -> list[Setup]:
        """List the setups to try, from the one with the shortest script to the full one."""
        if not self._test.device.is_host or self._rule.execution.guard_pages:
            return [FULL_SETUP]
        symptom = self._first.fault and self._first.fault.symptom
        if self._rule.side == "export" and symptom is Symptom.NOT_SHARED:
            # A mended export may be read-only, and NumPy would then refuse the script's write.
            return [FULL_SETUP]
        plainer = [Setup(structs, aligned, guard_pages=False) for structs in (False, True)]
        # Only under an import rule does the reference have memory to do without guard pages.
        return [*(plainer if self._rule.side == "import" else plainer[:1]), FULL_SETUP]
