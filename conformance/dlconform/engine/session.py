"""Carries out a whole run, from targets to report."""

from __future__ import annotations

import math
import platform
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from importlib import metadata
from itertools import count

from dlconform.backends.registry import BACKENDS, prepare
from dlconform.engine.attribution import Attribution
from dlconform.engine.checkups import check_up
from dlconform.engine.corpus import PROFILES, QUICK, Corpus
from dlconform.engine.durations import Durations
from dlconform.engine.environment import Environment
from dlconform.engine.evaluator import TestEvaluator
from dlconform.engine.loading import Untestable, load_capabilities
from dlconform.engine.plan import first_recorders, plan, shard, wrong_memory
from dlconform.engine.runner import CaseResult, CaseRunner
from dlconform.engine.schedule import Schedule
from dlconform.protocols.registry import PROTOCOLS
from dlconform.rules.catalogue import RULES
from dlconform.rules.definition import Rule
from dlconform.scenario.capabilities import Capabilities
from dlconform.workers.pool import ImportFailed, Pool
from dlconform.workers.process import Stopped
from dlconform.workers.specs import TestSpec
from dlconform.workers.target import Target, WorkerSpec
from dlconform_reports.model import (
    FORMAT,
    Answer,
    Citation,
    Report,
    Result,
    RuleInfo,
    Run,
    TargetInfo,
)
from dlconform_reports.outcomes import fixes_for

#: A CUDA context takes several hundred MiB of the device before any array is made.
MAX_CONTEXTS = 24

#: A function that is told what the run is doing, how many tests are done, and how many there are.
Listener = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Options:
    """What to run, with every name resolved."""

    targets: Sequence[Target]
    partners: Sequence[Target] = ()
    rules: Sequence[Rule] = tuple(RULES.values())
    protocols: Sequence[str] = tuple(PROTOCOLS)
    profile: str = "default"
    seed: int = 0
    jobs: int = 2
    timeout: float = 60
    #: The targets must have been resolved in this same environment.
    environment: Environment = field(default_factory=Environment)
    #: Which part to run, from 1, and of how many.
    shard: tuple[int, int] = (1, 1)
    #: The ids of findings that need no shrinking.
    known: Collection[str] = ()
    #: What the workers have in their environment, besides ours and the device's.
    variables: Mapping[str, str] = field(default_factory=dict)
    #: How many workers may live at once on a device, unless `jobs` is more. Each has a context.
    contexts: int = MAX_CONTEXTS


@dataclass
class Session:
    """One run. Call `stop` from anywhere, even a signal handler, and `run` returns what it has."""

    options: Options
    listen: Listener = lambda doing, done, total: None
    capabilities: dict[str, Capabilities] = field(default_factory=dict)
    #: For each target that cannot be tested, the reason.
    broken: dict[str, str] = field(default_factory=dict)
    durations: Durations = field(default_factory=Durations)
    #: A function that is shown each result as soon as it is known. It may call `stop`.
    watch: Callable[[Result], None] | None = None
    #: What gives each test its cases, if that is not the corpus of the profile.
    corpus: Corpus | None = None
    #: Where to keep how each case has ended. A whole matrix has too many to keep.
    ran: dict[TestSpec, Sequence[CaseResult]] | None = None
    #: A function that passes each kind of array from a test's producer to its consumer. It also
    #: returns the errors of its own that it has met.
    find_answers: Callable[[CaseRunner, TestSpec], tuple[list[Answer], list[str]]] | None = None

    def __post_init__(self) -> None:
        options = self.options
        self._targets = {target.name: target for target in (*options.targets, *options.partners)}
        self._partners = set(self._targets) - {target.name for target in options.targets}
        self._setup = prepare(options.environment.device, options.environment.python)
        variables = {**self._setup.variables, **options.variables}
        on_host = options.environment.device.is_host
        most = math.inf if on_host else max(options.contexts, options.jobs)
        self._pool = Pool(options.timeout, options.environment.python, variables, most)
        self.runner = CaseRunner(self._pool, self._targets, self.capabilities, options.timeout)
        if BACKENDS[options.environment.device.name].shows_in_scripts:
            self.runner = replace(self.runner, script_variables=self._setup.variables)
        count = PROFILES[options.profile]
        self._corpus = self.corpus or Corpus(options.seed, count, self._pool.stop, options.jobs)
        self.evaluator = TestEvaluator(
            self.runner, self._corpus, options.profile, options.known, self.ran
        )
        self._attribution = Attribution(self.runner, self.evaluator.evaluate)
        self._positions: dict[TestSpec, int] = {}
        self._results: dict[TestSpec, Result] = {}
        self._to_fix: set[TestSpec] = set()
        self._answers: dict[TestSpec, list[Answer]] = {}
        self._errors: dict[TestSpec, list[str]] = {}

    def stop(self) -> None:
        """Have the run end soon. Any thread may call this."""
        self._pool.stop.set()

    def run(self) -> Report:
        """Run every test, and report on those that have finished if the run is stopped."""
        complete = False
        with suppress(Stopped), self.planned() as tests:
            self.evaluate(tests, last=True)
            complete = True
        return self.report(complete)

    @contextmanager
    def loaded(self) -> Iterator[None]:
        """Load the targets, for a caller that runs cases on `runner` itself."""
        with self._threads():
            self._load_all(())
            yield

    @contextmanager
    def planned(self) -> Iterator[list[TestSpec]]:
        """Load the targets and list the tests, for a caller that has them evaluated one by one."""
        options, device = self.options, self.options.environment.device
        with self._threads():
            self.listen(f"importing {', '.join(self._targets)}", 0, 0)
            rules = [rule for rule in options.rules if not wrong_memory(rule, device)]
            self._corpus.generate(rules)
            self._load_all(rules)
            tests = plan(options.rules, options.protocols, self.capabilities, self._partners)
            self._positions = shard(tests, *options.shard)
            self.evaluator.probes.planned = self._positions
            if self.find_answers:
                self._to_fix = first_recorders(tests)
            yield list(self._positions)

    def evaluate(self, tests: Sequence[TestSpec], *, last: bool = False) -> list[Result]:
        """Run these tests. With `last`, unload their frameworks afterwards."""
        alone = [t for t in tests if RULES[t.rule].execution.alone_on_device and t.device.is_gpu]
        self._evaluate(alone, retire=False, jobs=1)
        self._evaluate([t for t in tests if t not in alone], retire=last, jobs=self.options.jobs)
        self._results |= zip(tests, self.executor.map(self._attributed, tests), strict=True)
        return [self._results[test] for test in tests]

    def evaluate_stage(self, tests: Sequence[TestSpec]) -> None:
        """Add tests to the run and run them, for a caller whose plan depends on earlier results."""
        self._positions |= {test: at for at, test in enumerate(tests, len(self._positions))}
        self.evaluate(tests)

    @property
    def finished(self) -> list[TestSpec]:
        """The tests that have run, in the order of the report's results."""
        return [test for test in self._positions if test in self.evaluator.results.known]

    def add_partner(self, target: Target) -> None:
        """Load a further partner, unless it is there already. That may raise `Untestable`."""
        self._partners.add(target.name)
        self.add_target(target)

    def add_target(self, target: Target) -> None:
        """Load a further target, unless it is there already. That may raise `Untestable`."""
        self._targets.setdefault(target.name, target)
        if target.name not in self.capabilities:
            self.capabilities[target.name] = self._load(target.name, exits=False)

    def unload(self, targets: Sequence[Target]) -> None:
        """End the workers that have any of these targets loaded."""
        self._pool.retire(
            lambda spec: any(each in targets for each in spec.targets), templates=True
        )

    def _attributed(self, test: TestSpec) -> Result:
        with self.durations.of(stage="tracing findings to their causes"):
            return self._results.get(test) or self._attribution.result_of(test)

    @contextmanager
    def _threads(self) -> Iterator[None]:
        # One executor serves the whole session, since a worker dies with the thread that made it.
        with ThreadPoolExecutor(self.options.jobs) as self.executor:
            try:
                yield
            finally:
                self.stop()
                self.executor.shutdown(cancel_futures=True)
                self._pool.close()
                self._corpus.close()

    def _load_all(self, rules: Sequence[Rule]) -> None:
        """Load the targets side by side, and make sure that they can bear what the rules need."""
        exits = any(rule.execution.exits for rule in rules)
        is_alone = len(self.options.targets) == 1
        loading = {name: self.executor.submit(self._load, name, exits) for name in self._targets}
        if any(rule.execution.debug_allocator for rule in rules) and is_alone:
            # A core would idle meanwhile. With more targets this would only take memory.
            spec = WorkerSpec(tuple(self.options.targets))
            self.executor.submit(self._pool.preload, replace(spec, debug_allocator=True))
            self.executor.submit(self.runner.preload_unforked, spec)
        for name, future in loading.items():
            try:
                self.capabilities[name] = future.result()
            except (Untestable, ImportFailed) as reason:
                self.broken[name] = str(reason)
        if not is_alone:  # A spawned worker would idle until its target's turn.
            self._pool.retire(lambda spec: not spec.forks, templates=False)

    def _load(self, name: str, exits: bool) -> Capabilities:
        with self.durations.of(stage=f"importing and checking {name}"):
            capabilities = load_capabilities(self._pool, self.options.timeout, self._targets[name])
            return check_up(
                replace(self.runner, capabilities={name: capabilities}), name, exits=exits
            )

    def _evaluate(self, tests: Iterable[TestSpec], retire: bool, jobs: int) -> None:
        """Run tests in parallel. With `retire`, end each worker once no test needs it."""
        specs = {test: self.runner.worker_spec(test) for test in tests if test not in self._results}
        schedule, lock, done = Schedule(specs), threading.Lock(), count(len(self._results) + 1)
        total = len(self._results) + len(specs)

        def work() -> None:
            for turn in schedule.turns():
                route = " > ".join(turn[0].frameworks)
                with self.durations.of(stage="testing", frameworks=route, rule=turn[0].rule):
                    if len(turn) > 1:
                        self.evaluator.evaluate_with_one_exit(turn)
                    for test in turn:
                        self.evaluator.evaluate(test)
                for test in turn:
                    self._follow_up(test)
                    with lock:
                        self.listen(f"{route}  {test.rule}", next(done), total)
                        if schedule.finish(test) and retire:
                            self._retire(schedule.needed)

        for thread in as_completed(self.executor.submit(work) for _ in range(jobs)):
            thread.result()

    def _follow_up(self, test: TestSpec) -> None:
        """Search for the fixes of a test that has run, and show its result, if either is wanted."""
        if self.find_answers and test in self._to_fix:
            with self.durations.of(stage="searching for fixes"), suppress(ImportFailed):
                self._answers[test], self._errors[test] = self.find_answers(self.runner, test)
        if self.watch is not None:
            self._results[test] = self._attributed(test)
            self.watch(self._results[test])

    def _retire(self, needed: list[WorkerSpec]) -> None:
        def is_idle_for_good(spec: WorkerSpec) -> bool:
            # The spawned worker that checks a fork's findings would cost an import to replace.
            return spec not in needed and replace(spec, forks=True) not in needed

        def unneeded(spec: WorkerSpec) -> bool:
            # A single framework's template stays, since a pair's finding may yet call on it.
            stays = len(spec.targets) == 1 and not spec.variables
            return not stays and not any(other.descends_from(spec) for other in needed)

        self._pool.retire(is_idle_for_good, templates=False)
        self._pool.retire(unneeded, templates=True)

    def results(self) -> list[Result]:
        """List the results of the tests that have run so far."""
        ran, results = self.evaluator.results.known, []
        answers, told = {test.frameworks: each for test, each in self._answers.items()}, set()
        for test in self.finished:
            # A run that was stopped may not have traced its findings to their causes yet.
            result = self._results.get(test) or ran[test].result
            if result.outcomes and (test.rule, test.frameworks) not in told:
                told.add((test.rule, test.frameworks))
                fixes = fixes_for(result.outcomes, answers.get(test.frameworks, ()))
                result = replace(result, fixes=fixes)
            results.append(replace(result, answers=self._answers.get(test, [])))
        return results

    def report(self, complete: bool = True, results: list[Result] | None = None) -> Report:
        """Build a report of these results, by default those of the tests that have run so far."""
        options, done = self.options, self.finished
        results = self.results() if results is None else results
        cited = {rule.id for rule in options.rules}
        cited |= {each.rule for result in results for each in result.left_out}
        cited |= {finding.cause for result in results for finding in result.findings}
        rules = {id: rule_info(rule) for id, rule in RULES.items() if id in cited}
        return Report(FORMAT, complete, [self.description(done)], rules, results)

    def description(self, done: Sequence[TestSpec] = ()) -> Run:
        """Describe the run as a report does, once these tests are done."""
        options = self.options
        selected = {*(rule.id for rule in options.rules), *options.protocols}
        return Run(
            targets={name: self._info(name) for name in self._targets},
            platform=f"{platform.system()} {platform.machine()}",
            python=options.environment.python_version,
            seed=options.seed,
            date=datetime.now(UTC).isoformat(timespec="seconds"),
            profile=options.profile,
            dlconform=metadata.version("dlconform"),
            device=options.environment.device.name,
            hardware=self._setup.hardware,
            shard="{}/{}".format(*options.shard) if options.shard[1] > 1 else "",
            positions=[self._positions[test] for test in done if options.shard[1] > 1],
            rules=[rule.id for rule in options.rules],
            protocols=list(options.protocols),
            unselected=[each for each in (*RULES, *PROTOCOLS) if each not in selected],
            hypothesis="" if options.profile == QUICK else metadata.version("hypothesis"),
        )

    def _info(self, name: str) -> TargetInfo:
        capabilities = self.capabilities.get(name)
        role = "partner" if name in self._partners else "target"
        notes = [self._setup.notes.get(name, "")]
        if capabilities and capabilities.needs_kernels:
            methods = ", ".join(capabilities.needs_kernels)
            notes.append(f"left out, since the simulation lacks cuLaunchKernel: {methods}")
        note = "; ".join(filter(None, notes))
        return TargetInfo(
            capabilities.version if capabilities else "unknown",
            role,
            self.broken.get(name, ""),
            note,
            capabilities.left_out if capabilities else {},
            sorted(e for test, met in self._errors.items() if test.consumer == name for e in met),
            build=self._setup.builds.get(name, ""),
            library=capabilities.names.library if capabilities else "",
            calls=capabilities.names.calls if capabilities else {},
        )


def rule_info(rule: Rule) -> RuleInfo:
    """Describe a rule as a report holds it."""
    cited = [Citation(str(each), each.url) for each in rule.citations]
    source, links = "; ".join(each.text for each in cited), [c.url for c in cited if c.url]
    memory = rule.memory or ""
    return RuleInfo(rule.area, rule.level, rule.summary, source, rule.details, links, memory, cited)
