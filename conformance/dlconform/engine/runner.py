"""Runs the cases of a test in workers, and carries on when a worker dies."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

from dlconform.cases.families import FAMILIES
from dlconform.cases.model import Case
from dlconform.rules.catalogue import RULES
from dlconform.scenario.capabilities import Capabilities
from dlconform.scenario.context import FULL_SETUP, Setup
from dlconform.scenario.exits import Status
from dlconform.scenario.faults import CRASHED, HUNG
from dlconform.scenario.steps import Responsibility, Step, StepKind
from dlconform.system.death import RETRIES, Died
from dlconform.workers.messages import CaseOutcome, Progress, RunCases
from dlconform.workers.pool import ImportFailed, Pool
from dlconform.workers.process import Worker
from dlconform.workers.specs import TestSpec
from dlconform.workers.target import Target, WorkerSpec

#: After this many deaths a test stops, so that a library that always crashes ends in time. One more
#: is allowed for each kind of array whose outcome is recorded.
MAX_DEATHS = 12
#: Each hang costs a whole timeout, so a test stops sooner.
MAX_HANGS = 2
#: How many timeouts a long or a vast case may take, so that slow work is not called a hang.
LONG_TIMEOUTS = 5
#: After so many timeouts a case is given up, though it is still getting on.
SLOW_TIMEOUTS = 25
#: A worker is replaced after the batch that takes it past this many cases, since each is kept.
MAX_HISTORY = 8000


class PastCase(NamedTuple):
    """A case that a worker has run."""

    test: TestSpec
    case: Case


@dataclass(frozen=True, kw_only=True)
class CaseResult(CaseOutcome):
    """One case, and how it ended."""

    case: Case
    #: How the worker ended, if the case killed it.
    death: Died | None = None
    #: These two are known only if the case was recorded.
    steps: list[Step] = field(default_factory=list)
    responsibility: Responsibility = field(default_factory=Responsibility)
    #: Its worker's growing list of the cases that showed no fault, and the length of it then.
    past: tuple[Sequence[PastCase], int] = ((), 0)

    @property
    def kind(self) -> str | None:
        """The kind of fault, if there was one."""
        return self.fault.kind if self.fault else None

    @property
    def killed(self) -> bool:
        """Whether the worker died of a signal that tends to come from outside."""
        return self.death is not None and self.death.killed

    @property
    def history(self) -> Sequence[PastCase]:
        """What its worker had run before. The harm of a case with a fault is reported already."""
        cases, count = self.past
        return cases[:count]


@dataclass(frozen=True)
class CaseRunner:
    """Chooses a worker for each batch of cases, and turns its replies into results."""

    pool: Pool
    targets: Mapping[str, Target]
    capabilities: dict[str, Capabilities]
    timeout: float
    #: The variables of the workers' environment that a script must set too.
    script_variables: Mapping[str, str] = field(default_factory=dict)
    #: Says whether a hang in this test would belong to a bug that has been confirmed.
    has_known_hang: Callable[[TestSpec], bool] | None = None
    _pasts: WeakKeyDictionary[Worker, list[PastCase]] = field(default_factory=WeakKeyDictionary)
    _unforked: dict[WorkerSpec, threading.Lock] = field(default_factory=dict)

    def worker_spec(self, test: TestSpec) -> WorkerSpec:
        """Describe the test's worker. The costlier import goes first, so that pairs share it."""
        capabilities = self.capabilities
        names = sorted(
            set(test.frameworks), key=lambda name: (-capabilities[name].modules_loaded, name)
        )
        targets = tuple(self.targets[name] for name in names)
        rule = RULES[test.rule]
        forks = all(
            capabilities[n].fork_safe and (capabilities[n].fork_exits or not rule.execution.exits)
            for n in names
        )
        eager_loading = rule.execution.races and test.device.is_gpu
        return WorkerSpec(targets, rule.execution.debug_allocator, forks, eager_loading)

    def timeout_of(self, test: TestSpec) -> float:
        """Return how many seconds one case of the test may take."""
        rule = RULES[test.rule]
        return self.timeout * (
            LONG_TIMEOUTS if rule.execution.long or FAMILIES[rule.cases].vast else 1
        )

    def stop_forking(self, test: TestSpec) -> None:
        """Spawn every later worker that loads one of this test's frameworks."""
        for name in test.frameworks:
            self.capabilities[name] = replace(self.capabilities[name], fork_safe=False)

    def fresh_worker(
        self, test: TestSpec, *, spawn: bool = False
    ) -> AbstractContextManager[Worker]:
        """Provide a worker for the test that has run nothing, for use with `run_on`."""
        return self.pool.fresh(self.worker_spec(test), spawn=spawn)

    def run_batch(
        self,
        test: TestSpec,
        cases: Sequence[Case],
        *,
        spawn: bool = False,
        confirming: bool = False,
        record: bool = False,
        setup: Setup = FULL_SETUP,
        after: Sequence[CaseResult] = (),
        until_death: bool = False,
    ) -> list[CaseResult]:
        """Run the cases in order. After a crash, a new worker continues with the next one.

        Cases that would only repeat a crash, of this batch or of the results `after`, are left out.
        """
        rule, spec = RULES[test.rule], self.worker_spec(test)
        results, deaths, kills = list[CaseResult](), [each for each in after if each.death], 0
        pending = [case for case in cases if not _repeats_crash(case, deaths)]
        rows = {rule.role.records(case) for case in cases} if rule.role.records else ()
        until_death = until_death or rule.execution.long  # Each further death would take as long.
        while pending and not _too_many(deaths, spare=len(rows)) and not (until_death and deaths):
            with self.pool.fresh(spec, spawn=True) if spawn else self.pool.used(spec) as worker:
                share = pending[:1] if rule.execution.exits else pending
                ran = list(
                    self.run_on(
                        worker, test, share, record=record, confirming=confirming, setup=setup
                    )
                )
                if len(self._pasts[worker]) > MAX_HISTORY:
                    worker.kill()
            kills = (0 if len(ran) > 1 else kills) + 1 if ran[-1].killed else 0
            if 0 < kills < RETRIES:
                ran.pop()  # That case is run again.
            results += ran
            deaths += (result for result in ran if result.death)
            pending = [case for case in pending[len(ran) :] if not _repeats_crash(case, deaths)]
        return results

    def run_unforked(self, test: TestSpec, case: Case) -> CaseResult:
        """Run one case in a worker that was spawned, and that is kept for the next such call."""
        with self._unforked_worker(self.worker_spec(test)) as worker:
            [result] = self.run_on(worker, test, [case], confirming=True)
        return result

    def preload_unforked(self, spec: WorkerSpec) -> None:
        """Start that worker ahead of time. Whatever goes wrong is met again when it is needed."""
        with suppress(ImportFailed), self._unforked_worker(spec):
            pass

    @contextmanager
    def _unforked_worker(self, spec: WorkerSpec) -> Iterator[Worker]:
        spec = replace(spec, forks=False)
        # To wait for that worker is cheaper than to import the framework in another.
        with self._unforked.setdefault(spec, threading.Lock()), self.pool.used(spec) as worker:
            yield worker

    def run_with_one_exit(
        self, work: Mapping[TestSpec, Sequence[Case]]
    ) -> dict[TestSpec, list[CaseResult]]:
        """Run several tests of a rule about exit in one worker, which then exits once.

        If it dies, nobody can tell which case is at fault, and the answer is empty.
        """
        with self.pool.used(self.worker_spec(next(iter(work)))) as worker, suppress(Died):
            results = {test: [*self.run_on(worker, test, work[test], stay=True)] for test in work}
            worker.exit(self.timeout)
            return results
        return {}

    def run_alone(
        self, test: TestSpec, case: Case, *, spawn: bool = False, setup: Setup = FULL_SETUP
    ) -> CaseResult:
        """Run one case in a fresh worker, as a confirming run, and record its steps."""
        for _ in range(RETRIES):
            with self.fresh_worker(test, spawn=spawn) as worker:
                [result] = self.run_on(
                    worker, test, [case], record=True, confirming=True, setup=setup
                )
            if not result.killed:
                break
        return result

    def run_on(
        self,
        worker: Worker,
        test: TestSpec,
        cases: Sequence[Case],
        *,
        record: bool = False,
        confirming: bool = False,
        setup: Setup = FULL_SETUP,
        stay: bool = False,
    ) -> Iterator[CaseResult]:
        """Yield results until the worker ends. With `stay`, a rule about exit does not end it."""
        capabilities = {name: self.capabilities[name] for name in test.frameworks}
        request = RunCases(test, capabilities, list(cases), record, confirming, setup)
        worker.send(request, self.timeout)
        exits, past = (
            RULES[test.rule].execution.exits and not stay,
            self._pasts.setdefault(worker, []),
        )
        family = FAMILIES[RULES[test.rule].cases]
        for done, case in enumerate(cases):
            result = self._result(worker, test, case, exits, len(cases) - done, past)
            if result.death and result.death.out_of_memory and family.vast:
                why = "a copy of so large a span exceeds the limit on memory"
                result = CaseResult(Status.INAPPLICABLE, why, case=case)
            if result.fault is None:
                past.append(PastCase(test, case))
            yield result
            if not worker.alive or result.death:
                return

    def _result(
        self,
        worker: Worker,
        test: TestSpec,
        case: Case,
        exits: bool,
        pending: int,
        past: list[PastCase],
    ) -> CaseResult:
        steps, responsibility, death = list[Step](), Responsibility(), None
        timeout, deadline = self.timeout_of(test), time.monotonic() + SLOW_TIMEOUTS * self.timeout
        hangs = partial(self.has_known_hang, test) if self.has_known_hang else None
        try:
            while not isinstance(reply := worker.receive(timeout, pending, hangs), CaseOutcome):
                if isinstance(reply, Step):
                    steps.append(reply)
                elif isinstance(reply, Responsibility):
                    responsibility = reply
                elif isinstance(reply, Progress) and time.monotonic() > deadline:
                    why = "the case does not hang, but is too slow to finish. Raise --timeout."
                    reply = CaseOutcome(Status.ERROR, why, must_restart=True)
                    break
            # A rule may go on looking after its check has failed, to find who is at fault.
            while reply.fault and steps and steps[-1].kind is StepKind.OBSERVE:
                steps.pop()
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
            **vars(reply),
            case=case,
            death=death,
            steps=steps,
            responsibility=responsibility,
            past=(past, len(past)),
        )


def _too_many(deaths: list[CaseResult], spare: int) -> bool:
    hangs = sum(each.status is Status.TIMEOUT for each in deaths)
    return len(deaths) >= MAX_DEATHS + spare or hangs >= MAX_HANGS + spare


def _repeats_crash(case: Case, deaths: list[CaseResult]) -> bool:
    """Say whether two crashes or one hang came from cases with nothing that this one lacks."""
    weights = (1 + (each.status is Status.TIMEOUT) for each in deaths if case.includes(each.case))
    return sum(weights) >= 2
