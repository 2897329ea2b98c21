"""Runs the cases of a test in workers, and carries on when a worker dies."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from dlconform.cases.model import Case
from dlconform.engine.plan import CapabilitiesByName
from dlconform.rules.catalogue import RULES
from dlconform.scenario.exits import Status
from dlconform.scenario.faults import CRASHED, HUNG
from dlconform.scenario.steps import Responsibility, Step, StepKind
from dlconform.targets import Target
from dlconform.workers.messages import CaseOutcome, RunCases
from dlconform.workers.pool import Pool
from dlconform.workers.process import RETRIES, Died, Worker
from dlconform.workers.specs import TestSpec, WorkerSpec

#: After this many deaths a test stops, so that a library that always crashes ends in time.
MAX_DEATHS = 12


@dataclass(frozen=True, kw_only=True)
class CaseResult(CaseOutcome):
    """One case, and how it ended."""

    case: Case
    #: How the worker ended, if the case killed it.
    death: Died | None = None
    #: These two are known only if the case was recorded.
    steps: list[Step] = field(default_factory=list)
    responsibility: Responsibility = field(default_factory=Responsibility)

    @property
    def kind(self) -> str | None:
        """The kind of fault, if there was one."""
        return self.fault.kind if self.fault else None

    @property
    def killed(self) -> bool:
        """Whether the worker died of a signal that tends to come from outside."""
        return self.death is not None and self.death.killed


@dataclass(frozen=True)
class CaseRunner:
    """Chooses a worker for each batch of cases, and turns its replies into results."""

    pool: Pool
    targets: Mapping[str, Target]
    capabilities: CapabilitiesByName
    timeout: float

    def worker_spec(self, test: TestSpec) -> WorkerSpec:
        """Describe the test's worker. The costlier import goes first, so that pairs share it."""
        has = self.capabilities
        names = sorted(set(test.frameworks), key=lambda name: (-has[name].modules_loaded, name))
        targets = tuple(self.targets[name] for name in names)
        forks = all(has[name].fork_safe for name in names)
        return WorkerSpec(targets, RULES[test.rule].debug_allocator, forks)

    def run_batch(
        self, test: TestSpec, cases: Sequence[Case], *, spawn: bool = False
    ) -> list[CaseResult]:
        """Run the cases in order. After a crash, a new worker continues with the next one.

        Cases that would only repeat a crash are left out.
        """
        rule, spec = RULES[test.rule], self.worker_spec(test)
        results, deaths, pending, kills = list[CaseResult](), list[CaseResult](), list(cases), 0
        while pending and len(deaths) < MAX_DEATHS:
            fresh = spawn or rule.own_process
            with self.pool.fresh(spec, spawn=spawn) if fresh else self.pool.used(spec) as worker:
                share = pending[:1] if rule.exits or rule.own_process else pending
                ran = list(self._run(worker, test, share))
            kills = (0 if len(ran) > 1 else kills) + 1 if ran[-1].killed else 0
            if 0 < kills < RETRIES:
                ran.pop()  # That case is run again.
            results += ran
            deaths += (result for result in ran if result.death)
            pending = [case for case in pending[len(ran) :] if not _repeats_crash(case, deaths)]
        return results

    def run_with_one_exit(
        self, work: Mapping[TestSpec, Sequence[Case]]
    ) -> dict[TestSpec, list[CaseResult]]:
        """Run several tests of a rule about exit in one worker, which then exits once.

        If it dies, nobody can tell which case is at fault, and the answer is empty.
        """
        with self.pool.used(self.worker_spec(next(iter(work)))) as worker, suppress(Died):
            results = {test: [*self._run(worker, test, work[test], stay=True)] for test in work}
            worker.exit(self.timeout)
            return results
        return {}

    def run_alone(self, test: TestSpec, case: Case, *, spawn: bool = False) -> CaseResult:
        """Run one case in a fresh worker, as a confirming run, and record its steps."""
        for _ in range(RETRIES):
            with self.pool.fresh(self.worker_spec(test), spawn=spawn) as worker:
                result = next(self._run(worker, test, [case], confirming=True))
            if not result.killed:
                break
        return result

    def _run(
        self,
        worker: Worker,
        test: TestSpec,
        cases: Sequence[Case],
        *,
        confirming: bool = False,
        stay: bool = False,
    ) -> Iterator[CaseResult]:
        """Yield results until the worker ends. With `stay`, a rule about exit does not end it."""
        capabilities = {name: self.capabilities[name] for name in test.frameworks}
        request = RunCases(
            test, capabilities, list(cases), record=confirming, confirming=confirming
        )
        worker.send(request, self.timeout)
        exits = RULES[test.rule].exits and not stay
        for done, case in enumerate(cases):
            yield (result := self._result(worker, case, exits, pending=len(cases) - done))
            if not worker.alive or result.death:
                return

    def _result(self, worker: Worker, case: Case, exits: bool, pending: int) -> CaseResult:
        steps, responsibility, death = list[Step](), Responsibility(), None
        try:
            while not isinstance(reply := worker.receive(self.timeout, pending), CaseOutcome):
                if isinstance(reply, Step):
                    steps.append(reply)
                elif isinstance(reply, Responsibility):
                    responsibility = reply
            if reply.must_restart:
                worker.kill()
            elif exits:
                steps.append(Step(StepKind.EXIT))
                worker.exit(self.timeout)
        except Died as died:
            death = died.with_traceback(None)
            status, fault = (Status.TIMEOUT, HUNG) if died.hung else (Status.CRASH, CRASHED)
            reply = CaseOutcome(status, died.how, fault)
        return CaseResult(
            **vars(reply), case=case, death=death, steps=steps, responsibility=responsibility
        )


def _repeats_crash(case: Case, deaths: list[CaseResult]) -> bool:
    """Say whether two crashes or one hang came from cases with nothing that this one lacks."""

    def covers(dead: Case) -> bool:
        alike = dead.options == case.options and (dead.dtype == case.dtype or not case.elements)
        return alike and dead.traits <= case.traits

    return sum(1 + (each.status is Status.TIMEOUT) for each in deaths if covers(each.case)) >= 2
