"""Takes a test from its cases to its verdict."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from dlconform.cases.model import Case, Native
from dlconform.engine.batches import Batches, Selection, repeated
from dlconform.engine.combinations import Combinations
from dlconform.engine.confirmation import Confirmation, ConfirmedCauses, FailsOnlyInFork
from dlconform.engine.corpus import Corpus, distinct
from dlconform.engine.findings import finding_of
from dlconform.engine.hangs import has_known_hang
from dlconform.engine.once import Once
from dlconform.engine.plan import skip_reason, subject
from dlconform.engine.probes import Probes
from dlconform.engine.proof import Proof, Recurrence
from dlconform.engine.results import TestResult, summarise, unrun_result
from dlconform.engine.runner import CaseResult, CaseRunner
from dlconform.engine.tiers import Tiers
from dlconform.engine.unexchanged import death_in_an_operation
from dlconform.rules.catalogue import RULES
from dlconform.rules.definition import Marked
from dlconform.scenario.exits import Status
from dlconform.scenario.faults import Symptom
from dlconform.scenario.steps import StepKind
from dlconform.workers.pool import ImportFailed
from dlconform.workers.specs import TestSpec
from dlconform_reports.model import Omission, OmissionKind, Result, Tier, Verdict

#: How often the cases that a passing failure has cost are run again.
_ROUNDS = 4


class TestEvaluator:
    """Runs the cases of a test, and confirms each kind of failure. No test is evaluated twice."""

    __test__ = False  # This tells pytest not to collect the class.

    def __init__(
        self,
        runner: CaseRunner,
        corpus: Corpus,
        profile: str,
        known: Collection[str] = (),
        ran: dict[TestSpec, Sequence[CaseResult]] | None = None,
    ) -> None:
        """Set it up. The findings whose ids are `known` will be confirmed, but not shrunk.

        How each case has ended is put in `ran`, if that is given.
        """
        runner = replace(runner, has_known_hang=partial(has_known_hang, runner, self.evaluate))
        self._runner, self._corpus, self._confirmed = runner, corpus, ConfirmedCauses(known)
        self._ran, self._tiers = ran, Tiers(runner.capabilities, profile)
        self.results = Once[TestSpec, TestResult]()
        self.probes = Probes(runner, self.evaluate, self.results.known)

    def evaluate(self, test: TestSpec) -> TestResult:
        """Return the result of a test, running it if need be."""
        return self.results.get(test, lambda: self.conclude(test, self._select(test)))

    def evaluate_with_one_exit(self, tests: Sequence[TestSpec]) -> None:
        """Evaluate several tests of a rule about exit, in one worker if all goes well."""
        selected = {test: self._select(test) for test in tests}
        work = {test: each.cases for test, each in selected.items() if isinstance(each, Selection)}
        ran: dict[TestSpec, list[CaseResult]] = {}
        if sum(map(len, work.values())) > 1:
            with suppress(ImportFailed):  # Each test will meet that again, and report it.
                ran = self._runner.run_with_one_exit(work)
        for test, selection in selected.items():
            self.results.get(test, partial(self.conclude, test, selection, ran.get(test)))

    def _select(self, test: TestSpec) -> Selection | Result:
        """Choose the cases to run, or return the result if there are none."""
        capabilities = self._runner.capabilities
        if reason := skip_reason(test, capabilities):
            return unrun_result(test, Verdict(reason.verdict), reason.text)
        if not (cases := self._corpus.cases(test, capabilities)):
            return unrun_result(test, Verdict.SKIP, self._no_operation(test))
        plan = self._tiers.plan_for(test)
        if not plan.must_stop:
            combinations = Combinations(test, capabilities)
            pairs = combinations.layout_pairs() if plan.stand_ins else []
            cases = distinct([*cases, *combinations.singles(), *pairs], test, capabilities)
        try:
            if hang := self.probes.hanging(test):
                return unrun_result(test, Verdict.SKIP, left_out=[hang])
            cases, left_out = self.probes.without_known_failures(test, cases)
        except ImportFailed as failure:
            return unrun_result(test, Verdict.ERROR, str(failure))
        return Selection(cases, left_out, plan, plan.first_of(cases))

    def _no_operation(self, test: TestSpec) -> str:
        choices = (RULES[test.rule].vary or {}).values()
        mark = next((each.mark for each in choices if isinstance(each, Marked)), None)
        kind = f"operation marked {mark}" if mark else "such operation"
        capabilities = subject(test, self._runner.capabilities)[0]
        if capabilities.needs_kernels:
            return f"the adapter lists no {kind} but those that the simulation cannot launch"
        return f"the adapter lists no {kind}" + (" that works" if capabilities.left_out else "")

    def conclude(
        self, test: TestSpec, selection: Selection | Result, ran: list[CaseResult] | None = None
    ) -> TestResult:
        """Reach the verdict. `ran` holds the results of the first batch, if it has been run."""
        if isinstance(selection, Result):
            return TestResult(selection)
        try:
            if ran is None:
                batches = Batches(self._runner, self.evaluate, self.probes, test, selection)
                ran, selection = batches.run(), batches.selection
            results, proofs = self._run_unharmed(test, selection, ran)
        except ImportFailed as failure:
            return TestResult(unrun_result(test, Verdict.ERROR, str(failure)))
        if self._ran is not None:
            self._ran[test] = results
        errors = [result.detail for result in results if result.status is Status.ERROR]
        left_out = [*selection.left_out]
        for result in (proof.result for proof in proofs if _died_in_setup(proof.result)):
            is_from_source = isinstance(result.case, Native) and result.case.source
            if is_from_source or result.responsibility.preparing:
                left_out.append(Omission(OmissionKind.DIES_UNEXCHANGED, detail=str(result.case)))
            else:
                errors.append(f"the process {result.detail} before any exchange, on {result.case}")
        found = []
        for proof in (proof for proof in proofs if not _died_in_setup(proof.result)):
            if error := death_in_an_operation(self._runner, test, proof.result):
                errors.append(error)
            else:
                found.append(finding_of(self._runner, test, proof, results))
        if unrun := len(selection.cases) - len(results):
            left_out.insert(0, Omission(OmissionKind.REPEATS_CRASH, unrun))
        capabilities = self._runner.capabilities
        return summarise(
            test, results, found, errors, left_out, capabilities, selection.tier, selection.corners
        )

    def _run_unharmed(
        self, test: TestSpec, selection: Selection, ran: list[CaseResult] | None
    ) -> tuple[list[CaseResult], list[Proof]]:
        """Run the cases, and again in spawned workers if any test sees a fork do harm."""
        spec = self._runner.worker_spec(test)
        try:
            outcome = self._run(test, selection, ran, spawn=False)
            if self._runner.worker_spec(test) == spec:
                return outcome
        except FailsOnlyInFork:
            # The harm could meet any test, or any confirmation.
            if not RULES[test.rule].execution.exits:
                self._runner.stop_forking(test)
        return self._run(test, selection, None, spawn=True)

    def _run(
        self, test: TestSpec, selection: Selection, ran: list[CaseResult] | None, spawn: bool
    ) -> tuple[list[CaseResult], list[Proof]]:
        """Run the cases and prove each kind of failure.

        A failure that is not its case's alone says nothing of that case, nor of those that were
        left out as being like it. They are run again, with the waits of a confirming run.
        """
        proofs: dict[str, Proof] = {}
        results: dict[int, CaseResult] = {}
        cases = pending = selection.cases
        for again in range(_ROUNDS):
            batch = ran or self._batch(test, pending, selection.tier, spawn, first=not again)
            batch = self._prove(test, batch, proofs, spawn)
            results |= {id(result.case): result for result in batch}
            passing = {kind for kind in proofs if proofs[kind].recurrence is not Recurrence.ALWAYS}
            if not any(result.kind in passing for result in batch):
                break
            settled = {key for key, result in results.items() if result.kind not in passing}
            pending, ran = [case for case in cases if id(case) not in settled], None
        ordered = [results[id(case)] for case in cases if id(case) in results]
        return ordered, [proof for proof in proofs.values() if not _is_superseded(proof)]

    def _batch(
        self, test: TestSpec, cases: list[Case], tier: Tier, spawn: bool, first: bool
    ) -> list[CaseResult]:
        if RULES[test.rule].execution.repeats == 1 or spawn or not first:
            return self._runner.run_batch(test, cases, spawn=spawn, confirming=not first)
        return repeated(self._runner, test, cases, tier)

    def _prove(
        self, test: TestSpec, batch: list[CaseResult], proofs: dict[str, Proof], spawn: bool
    ) -> list[CaseResult]:
        """Prove each kind, and return the batch with each fault as what it has proved to be."""
        for kind in dict.fromkeys([result.kind for result in batch if result.kind]):
            failures = [result for result in batch if result.kind == kind]
            if kind not in proofs:
                confirmation = Confirmation(self._runner, test, failures, spawn, self._confirmed)
                proof = confirmation.proof()
                proofs.setdefault(proof.result.kind or kind, proof)
                if kind not in proofs:
                    cause = proof.result.fault
                    batch = [replace(r, fault=cause) if r.kind == kind else r for r in batch]
            elif proofs[kind].recurrence is Recurrence.UNCONFIRMED:
                proofs[kind] = proofs[kind].seen_again(len(failures), len(batch))
        return batch


def _is_superseded(proof: Proof) -> bool:
    """Say whether a failure was only the mistake of a quick look.

    A batch takes a late release, or the growth of a cache, for a leak. A longer look decides.
    """
    fault, unconfirmed = proof.result.fault, proof.recurrence is Recurrence.UNCONFIRMED
    return unconfirmed and fault is not None and fault.symptom is Symptom.LEAK


def _died_in_setup(result: CaseResult) -> bool:
    only_setup = all(step.kind is StepKind.SETUP for step in result.steps)
    return result.death is not None and (only_setup or result.responsibility.preparing)
