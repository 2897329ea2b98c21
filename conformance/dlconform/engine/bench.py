"""Runs the cases of one cell in workers, and survives their deaths."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from dlconform.cases.codec import encode
from dlconform.cases.model import Case
from dlconform.engine.plan import Surveys
from dlconform.rules.catalogue import RULES
from dlconform.scenario.endings import Fault
from dlconform.targets import Target
from dlconform.workers.cell import Cell
from dlconform.workers.pool import Kit, Pool
from dlconform.workers.process import RETRIES, Died, Worker

#: After this many deaths a cell stops, so that a library that always crashes ends in time.
MAX_DEATHS = 12


@dataclass(frozen=True)
class Trial:
    """One case, and what became of it."""

    case: Case
    #: "ok", "refused", "unsupported", "inapplicable", "fault", "crash", "timeout" or "error".
    status: str
    detail: str = ""
    fault: Fault | None = None
    expected: str = ""
    actual: str = ""
    notes: dict[str, Any] = field(default_factory=dict)
    log: str = ""
    #: Only in a traced run.
    steps: list[dict[str, Any]] = field(default_factory=list)
    timeline: list[dict[str, str]] = field(default_factory=list)
    #: Whether the death may well have come from outside.
    killed: bool = False

    @property
    def died(self) -> bool:
        return self.status in ("crash", "timeout")

    @property
    def kind(self) -> str | None:
        """The kind of wrong behaviour, if there was any."""
        if self.died:
            return self.status
        return self.fault.kind if self.fault else None

    def last(self, *, blame: bool = False) -> dict[str, Any]:
        """The last step that did something, or else the last that laid the blame."""
        return next((s for s in reversed(self.steps) if (s["mode"] == "blame") == blame), {})


@dataclass(frozen=True)
class Bench:
    pool: Pool
    targets: Mapping[str, Target]
    surveys: Surveys
    timeout: float

    def kit(self, cell: Cell) -> Kit:
        """Heaviest first, so that a pair's template is forked from the costlier import."""
        names = sorted(set(cell.frameworks), key=lambda name: (-self.surveys[name].weight, name))
        forks = all(self.surveys[name].fork_safe for name in names)
        targets = tuple(self.targets[name] for name in names)
        return Kit(targets, RULES[cell.rule].debug_allocator, forks)

    def batch(self, cell: Cell, cases: Sequence[Case], *, spawn: bool = False) -> list[Trial]:
        """Run the cases in order. A death costs one case, and those that would only repeat it."""
        trials, kills = list[Trial](), 0
        kit, pending, deaths = self.kit(cell), list(cases), list[Trial]()
        while pending and len(deaths) < MAX_DEATHS:
            with self.pool.fresh(kit, spawn=True) if spawn else self.pool.used(kit) as worker:
                ran = list(
                    self._run(worker, cell, pending[:1] if RULES[cell.rule].exits else pending)
                )
            kills = (0 if len(ran) > 1 else kills) + 1 if ran[-1].killed else 0
            if 0 < kills < RETRIES:
                ran.pop()  # That case is run again.
            trials += ran
            deaths += (trial for trial in ran if trial.died)
            pending = [case for case in pending[len(ran) :] if not _foregone(case, deaths)]
        return trials

    def together(self, work: Mapping[Cell, Sequence[Case]]) -> dict[Cell, list[Trial]]:
        """Run cells of one kit, under a rule about exit, in a worker that then exits only once.

        If it dies nobody can tell of which case, and the answer is empty.
        """
        with self.pool.used(self.kit(next(iter(work)))) as worker, suppress(Died):
            trials = {cell: [*self._run(worker, cell, work[cell], stay=True)] for cell in work}
            worker.exit(self.timeout)
            return trials
        return {}

    def alone(self, cell: Cell, case: Case, *, spawn: bool = False) -> Trial:
        """Run one case in a fresh worker, and trace it."""
        for _ in range(RETRIES):
            with self.pool.fresh(self.kit(cell), spawn=spawn) as worker:
                trial = next(self._run(worker, cell, [case], trace=True))
            if not trial.killed:
                break
        return trial

    def fails_as(self, cell: Cell, kind: str) -> Callable[[Case], bool]:
        return lambda case: self.batch(cell, [case])[0].kind == kind

    def _run(
        self,
        worker: Worker,
        cell: Cell,
        cases: Sequence[Case],
        trace: bool = False,
        stay: bool = False,
    ) -> Iterator[Trial]:
        surveys = {name: self.surveys[name].to_json() for name in cell.frameworks}
        request: dict[str, Any] = {"cell": vars(cell), "surveys": surveys, "trace": trace}
        worker.send(self.timeout, op="run", cases=[*map(encode, cases)], **request)
        exits = RULES[cell.rule].exits and not stay
        for done, case in enumerate(cases):
            steps: list[dict[str, Any]] = []
            try:
                while "outcome" not in (message := worker.receive(self.timeout, len(cases) - done)):
                    steps.append(message["step"])
                if exits and not message["outcome"].get("spent"):
                    steps.append({"mode": "exit"})
                    worker.exit(self.timeout)
            except Died as death:
                status = "timeout" if death.hung else "crash"
                yield Trial(
                    case, status, death.how, log=death.log, steps=steps, killed=death.killed
                )
                return
            outcome = message["outcome"]
            fault, spent = outcome.pop("fault", None), outcome.pop("spent", False)
            if spent:
                worker.kill()
            yield Trial(case, **outcome, fault=fault and Fault(**fault), steps=steps)
            if spent:
                return


def _foregone(case: Case, deaths: list[Trial]) -> bool:
    """Whether two crashes or one hang came from cases with nothing that this one lacks."""

    def covers(dead: Case) -> bool:
        alike = dead.options == case.options and (dead.dtype == case.dtype or not case.elements)
        return alike and dead.traits <= case.traits

    return sum(1 + (trial.status == "timeout") for trial in deaths if covers(trial.case)) >= 2
