"""Takes a test from its cases to its verdict."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from dlconform.cases.families import FAMILIES
from dlconform.cases.model import Case
from dlconform.cases.shrink import complexity, shrink
from dlconform.engine.corpus import Corpus
from dlconform.engine.findings import UnattributedFinding, finding_id, finding_of
from dlconform.engine.plan import skip_reason, subject
from dlconform.engine.probes import Probes
from dlconform.engine.results import summarise, unrun_result
from dlconform.engine.runner import CaseResult, CaseRunner
from dlconform.rules.catalogue import RULES
from dlconform.rules.definition import Marked, Rule
from dlconform.scenario.exits import Status
from dlconform.scenario.faults import HUNG
from dlconform.scenario.steps import StepKind
from dlconform.workers.pool import ImportFailed
from dlconform.workers.specs import TestSpec
from dlconform_reports.model import Omission, OmissionKind, Result, Verdict

#: How many failing cases of one kind are tried alone before the failure counts as unconfirmed.
CONFIRMATIONS = 3


@dataclass(frozen=True)
class TestResult:
    """The result of a test, before the findings of a pair are traced to their causes."""

    __test__ = False  # This tells pytest not to collect the class.

    result: Result
    findings: Sequence[UnattributedFinding] = ()


@dataclass(frozen=True)
class _Selection:
    """The cases of a test that are to be run, and what was left out."""

    cases: list[Case]
    left_out: list[Omission] = field(default_factory=list)


class TestEvaluator:
    """Runs the cases of a test, then shrinks and confirms each kind of failure."""

    __test__ = False

    def __init__(self, runner: CaseRunner, corpus: Corpus, known: Collection[str] = ()) -> None:
        """Set it up. The findings whose ids are `known` will be confirmed, but not shrunk."""
        self._runner, self._corpus, self._known = runner, corpus, known
        self._probes = Probes(runner)

    def evaluate(self, tests: Sequence[TestSpec]) -> dict[TestSpec, TestResult]:
        """Evaluate one test, or several that need the same worker and can share its exit."""
        selected = {test: self._select(test) for test in tests}
        work = {test: each.cases for test, each in selected.items() if isinstance(each, _Selection)}
        ran: dict[TestSpec, list[CaseResult]] = {}
        if RULES[tests[0].rule].exits and sum(map(len, work.values())) > 1:
            with suppress(ImportFailed):  # Each test will meet that again, and report it.
                ran = self._runner.run_with_one_exit(work)
        return {
            test: self._conclude(test, each, ran.get(test))
            if isinstance(each, _Selection)
            else TestResult(each)
            for test, each in selected.items()
        }

    def _select(self, test: TestSpec) -> _Selection | Result:
        """Choose the cases to run, or return the result if there are none."""
        capabilities = self._runner.capabilities
        if reason := skip_reason(test, capabilities):
            return unrun_result(test, Verdict(reason.verdict), reason.text)
        if not (cases := self._corpus.cases(test, capabilities)):
            return unrun_result(test, Verdict.SKIP, self._no_operation(test))
        try:
            if hang := self._probes.hanging(test):
                return unrun_result(test, Verdict.SKIP, left_out=[hang])
            failing = self._probes.to_leave_out(test)
        except ImportFailed as failure:
            return unrun_result(test, Verdict.ERROR, str(failure))
        kept = [case for case in cases if not case.features & failing]
        if len(kept) == len(cases):
            return _Selection(cases)
        features = sorted({each for case in cases for each in case.features & failing})
        omission = Omission(OmissionKind.FAILS_ALONE, len(cases) - len(kept), features)
        return _Selection(kept, [omission])

    def _no_operation(self, test: TestSpec) -> str:
        choices = (RULES[test.rule].vary or {}).get("operation")
        kind = (
            f"operation marked {choices.mark}" if isinstance(choices, Marked) else "such operation"
        )
        if subject(test, self._runner.capabilities)[0].needs_kernels:
            return f"the adapter lists no {kind} but those that the simulation cannot launch"
        return f"the adapter lists no {kind}"

    def _conclude(
        self, test: TestSpec, selection: _Selection, ran: list[CaseResult] | None
    ) -> TestResult:
        try:
            return self._judge(test, selection, ran)
        except ImportFailed as failure:
            return TestResult(unrun_result(test, Verdict.ERROR, str(failure)))

    def _judge(
        self, test: TestSpec, selection: _Selection, ran: list[CaseResult] | None
    ) -> TestResult:
        """Reach the verdict. `ran` holds the results of the first batch, if it has been run."""
        # A failure that will not show alone came from outside, from forking, or from an earlier
        # case's damage. The test then gets a second batch, in new workers.
        runner, spawn = self._runner, False
        for _ in range(2):
            results, ran = ran or runner.run_batch(test, selection.cases, spawn=spawn), None
            kinds = dict.fromkeys(result.kind for result in results if result.kind)
            confirmed = {kind: self._confirm(test, kind, results) for kind in kinds}
            if all(confirmed.values()):
                break
            runner.pool.retire(runner.worker_spec(test).__eq__, templates=False)
            spawn = any(_may_come_of_forking(RULES[test.rule], kind) for kind in kinds)
        errors = [result.detail for result in results if result.status is Status.ERROR]
        found = []
        for kind, proof in confirmed.items():
            if proof is None:
                errors.append(f"two batches ended in {kind}, but no case does so on its own")
            elif _died_in_setup(proof):
                errors.append(f"the process {proof.detail} before any exchange, on {proof.case}")
            else:
                found.append(finding_of(runner, test, proof))
        unrun = len(selection.cases) - len(results)
        left_out = [Omission(OmissionKind.REPEATS_CRASH, unrun)] * bool(unrun) + selection.left_out
        findings = [each.finding for each in found]
        return TestResult(summarise(test, results, findings, errors, left_out), found)

    def _confirm(self, test: TestSpec, kind: str, results: list[CaseResult]) -> CaseResult | None:
        """Find the smallest case with this fault, and see it again in a fresh worker."""
        rule = RULES[test.rule]
        family = FAMILIES[rule.cases]
        failing = sorted((each.case for each in results if each.kind == kind), key=complexity)
        candidates = failing[:CONFIRMATIONS]

        def fails(case: Case) -> bool:
            return self._runner.run_batch(test, [case])[0].kind == kind

        # Each step of shrinking a hang would cost a whole timeout.
        if family.shrinks and kind != HUNG.kind and finding_id(test, kind) not in self._known:
            smallest = shrink(failing[0], fails, family.trait)
            candidates = [smallest, *(case for case in candidates if case != smallest)]
        spawn = _may_come_of_forking(rule, kind)
        alone = (self._runner.run_alone(test, case, spawn=spawn) for case in candidates)
        return next((result for result in alone if result.kind == kind), None)


def _may_come_of_forking(rule: Rule, kind: str) -> bool:
    """Say whether the threads that a fork has lost could be the cause: of a hang, or at exit."""
    return kind == HUNG.kind or rule.exits


def _died_in_setup(result: CaseResult) -> bool:
    return result.death is not None and all(step.kind is StepKind.SETUP for step in result.steps)
