"""A whole run, from targets to report."""

from __future__ import annotations

import platform
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from importlib import metadata

from dlconform.adapter import PROTOCOLS
from dlconform.engine.attribution import attribute, suspect_cells
from dlconform.engine.bench import Bench
from dlconform.engine.corpus import PROFILES, Corpus
from dlconform.engine.devices import prepare
from dlconform.engine.discovery import Place
from dlconform.engine.examiner import Examined, Examiner
from dlconform.engine.plan import plan, shard, wrong_memory
from dlconform.engine.schedule import Schedule
from dlconform.engine.surveying import survey_of
from dlconform.rules.catalogue import RULES
from dlconform.rules.definition import Rule
from dlconform.scenario.survey import Survey
from dlconform.targets import Target
from dlconform.workers.cell import Cell
from dlconform.workers.pool import Kit, Pool
from dlconform.workers.process import Stopped
from dlconform_reports.model import FORMAT, Report, Result, RuleInfo, Run, TargetInfo

#: Hears what the run is doing, how many cells are done and how many there are.
Listener = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Options:
    targets: Sequence[Target]
    partners: Sequence[Target] = ()
    rules: Sequence[Rule] = tuple(RULES.values())
    protocols: Sequence[str] = PROTOCOLS
    profile: str = "default"
    seed: int = 0
    jobs: int = 2
    timeout: float = 60
    #: The targets must have been resolved for the same place.
    place: Place = field(default_factory=Place)
    #: Which part to run, from 1, and of how many.
    shard: tuple[int, int] = (1, 1)
    #: The ids of findings that need no shrinking.
    known: Collection[str] = ()


@dataclass
class Session:
    """Call `stop` from anywhere, a signal handler included, and `run` returns what it has."""

    options: Options
    listen: Listener = lambda doing, done, total: None
    surveys: dict[str, Survey] = field(default_factory=dict)
    #: Why each target that cannot be tested cannot.
    broken: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        options = self.options
        self._targets = {target.name: target for target in (*options.targets, *options.partners)}
        self._partners = set(self._targets) - {target.name for target in options.targets}
        self._device = prepare(options.place)
        self._pool = Pool(options.timeout, options.place.python, self._device.variables)
        self.bench = Bench(self._pool, self._targets, self.surveys, options.timeout)
        self._corpus = Corpus(
            options.seed, PROFILES[options.profile], self._pool.stop, options.jobs
        )
        self._examiner = Examiner(self.bench, self._corpus, options.known)
        self._cells: dict[Cell, int] = {}
        self._examined: dict[Cell, Examined] = {}

    def stop(self) -> None:
        self._pool.stop.set()

    @contextmanager
    def _threads(self) -> Iterator[None]:
        # One executor for the whole session: a worker dies with the thread that started it.
        with ThreadPoolExecutor(self.options.jobs) as self._executor:
            try:
                yield
            finally:
                self.stop()
                self._executor.shutdown(cancel_futures=True)
                self._pool.close()
                self._corpus.close()

    @contextmanager
    def surveyed(self) -> Iterator[None]:
        """Load and survey the targets, for a caller that runs cases on `bench` itself."""
        with self._threads():
            self._survey_all()
            yield

    @contextmanager
    def planned(self) -> Iterator[list[Cell]]:
        """The cells of the run, for a caller that has them examined as it goes."""
        options = self.options
        with self._threads():
            self.listen(f"importing {', '.join(self._targets)}", 0, 0)
            rules = [rule for rule in options.rules if not wrong_memory(rule, options.place.device)]
            self._corpus.generate(rules)
            self._survey_all(import_twice=any(rule.debug_allocator for rule in rules))
            cells = plan(options.rules, options.protocols, self.surveys, self._partners)
            self._cells = shard(cells, *options.shard)
            yield list(self._cells)

    def examine(self, cells: Sequence[Cell], *, last: bool = False) -> list[Result]:
        """Unless these are the `last`, their frameworks stay loaded."""
        self._examine(cells, retire=last)
        suspects = self._suspects(cells)
        self._corpus.generate(RULES[cell.rule] for cell in suspects)
        self._examine(suspects, retire=last)
        return [attribute(cell, self._examined, self.surveys) for cell in cells]

    def run(self) -> Report:
        complete = False
        with suppress(Stopped), self.planned() as cells:
            self.examine(cells, last=True)
            complete = True
        return self.report(complete)

    def _survey_all(self, *, import_twice: bool = False) -> None:
        surveying = partial(survey_of, self._pool, self.options.timeout)
        found = self._executor.map(surveying, self._targets.values())
        if import_twice and len(self.options.targets) == 1:
            # A core would idle meanwhile. With more targets this would only take memory.
            kit = Kit(tuple(self.options.targets), debug_allocator=True)
            self._executor.submit(self._pool.preload, kit)
        for name, survey in zip(self._targets, found, strict=True):
            if isinstance(survey, str):
                self.broken[name] = survey
            else:
                self.surveys[name] = survey

    def _suspects(self, among: Sequence[Cell]) -> list[Cell]:
        charges = [(cell, each) for cell in among for each in self._examined[cell].charges]
        cells = (
            found for cell, each in charges for found in suspect_cells(cell, each, self.surveys)
        )
        return [cell for cell in dict.fromkeys(cells) if cell not in self._examined]

    def _examine(self, cells: Iterable[Cell], retire: bool) -> None:
        """Kit by kit, so that each one's processes can be let go as soon as it is done."""
        kits = {cell: self.bench.kit(cell) for cell in cells if cell not in self._examined}
        schedule, lock = Schedule(kits), threading.Lock()
        total = len(self._examined) + len(kits)

        def work() -> None:
            for turn in schedule.turns():
                for cell, examined in self._examiner.examine(turn).items():
                    with lock:
                        self._examined[cell] = examined
                        doing = f"{' > '.join(cell.frameworks)}  {cell.rule}"
                        self.listen(doing, len(self._examined), total)
                        if schedule.finish(cell) and retire:
                            self._retire(schedule.needed)

        for thread in as_completed(self._executor.submit(work) for _ in range(self.options.jobs)):
            thread.result()

    def _retire(self, needed: list[Kit]) -> None:
        def unneeded(kit: Kit) -> bool:
            # A single framework's template stays, since a pair's finding may yet call on it.
            stays = len(kit.targets) == 1 and not kit.debug_allocator
            return not stays and not any(other.includes(kit) for other in needed)

        self._pool.retire(lambda kit: kit not in needed, templates=False)
        self._pool.retire(unneeded, templates=True)

    def report(self, complete: bool = True) -> Report:
        """Of the cells that have been examined."""
        done = [cell for cell in self._cells if cell in self._examined]
        results = [attribute(cell, self._examined, self.surveys) for cell in done]
        cited = {rule.id for rule in self.options.rules}
        cited |= {finding.cause for result in results for finding in result.findings}
        run = Run(
            targets={name: self._info(name) for name in self._targets},
            platform=f"{platform.system()} {platform.machine()}",
            python=self.options.place.python_version,
            seed=self.options.seed,
            date=datetime.now(UTC).isoformat(timespec="seconds"),
            profile=self.options.profile,
            dlconform=metadata.version("dlconform"),
            device=self.options.place.device,
            hardware=self._device.hardware,
            shard="{}/{}".format(*self.options.shard) if self.options.shard[1] > 1 else "",
            positions=[self._cells[cell] for cell in done if self.options.shard[1] > 1],
            rules=[rule.id for rule in self.options.rules],
            protocols=list(self.options.protocols),
        )
        rules = {id: rule_info(rule) for id, rule in RULES.items() if id in cited}
        return Report(FORMAT, complete, [run], rules, results)

    def _info(self, name: str) -> TargetInfo:
        version = self.surveys[name].version if name in self.surveys else "unknown"
        role = "partner" if name in self._partners else "target"
        notes = [self._device.notes.get(name, "")]
        if name in self.surveys and (left_out := self.surveys[name].left_out):
            notes.append(
                f"left out, since the simulation lacks cuLaunchKernel: {', '.join(left_out)}"
            )
        return TargetInfo(version, role, self.broken.get(name, ""), "; ".join(filter(None, notes)))


def rule_info(rule: Rule) -> RuleInfo:
    sources = rule.citations
    links = [source.url for source in sources if source.url]
    return RuleInfo(
        rule.area, rule.level, rule.summary, "; ".join(map(str, sources)), rule.details, links
    )
