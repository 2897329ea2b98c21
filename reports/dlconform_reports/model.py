"""Defines the report.

scripts/report_schema.py generates schema.json from these classes. It takes the description of each
field from the `#:` comment above it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple
from zlib import crc32

from dlconform_reports.errors import one_of

FORMAT = 1
REFERENCE = "reference"
#: The owner of a finding in a pair, when nothing shows which side is at fault.
BOTH = "both"
#: The device whose results come from the simulated CUDA library, and not from hardware.
SIMULATED = "cuda-sim"
#: What can become of an array that one framework passes to another, from best to worst.
OUTCOMES = ("shared", "accepted", "copied", "narrowed", "refused", "wrong", "crashed")


class SchemaKeywords:
    """Holds JSON Schema keywords that a field's type does not imply. Loading ignores them."""

    def __init__(self, **keywords: object) -> None:
        self.keywords = keywords


Count = Annotated[int, SchemaKeywords(minimum=0)]


class Verdict(StrEnum):
    """A verdict says how a test ended. They are listed from worst to best."""

    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    FAIL = "fail"
    HAZARD = "hazard"
    WARN = "warn"
    PASS = "pass"
    UNSUPPORTED = "unsupported"
    SKIP = "skip"

    @cached_property
    def rank(self) -> int:
        """The place in the order from worst to best, in which the worst has 0."""
        return list(Verdict).index(self)

    @property
    def accuses(self) -> bool:
        """Tell whether a finding can have this verdict."""
        return Verdict.ERROR.rank < self.rank < Verdict.PASS.rank


def shard_of(rule: str, producer: str, consumer: str, protocol: str, route: str, count: int) -> int:
    """Return which of `count` shards has this result, from 1, whatever else is selected."""
    identity = "\n".join((rule, producer, consumer, protocol, route))
    return crc32(identity.encode(errors="replace")) % count + 1


class Key(NamedTuple):
    """A key identifies a result. A run has at most one result for each key."""

    rule: str
    producer: str
    consumer: str
    protocol: str
    route: str
    device: str
    via: str = ""

    @property
    def frameworks(self) -> list[str]:
        """The targets that take part, each once and without the reference."""
        names = dict.fromkeys((self.producer, self.via, self.consumer))
        return [name for name in names if name and name != REFERENCE]

    @property
    def where(self) -> str:
        """The pair, the protocol, the route and any device, as one phrase."""
        route = f"{self.protocol} ({self.route or 'no route'})"
        device = "" if self.device == "cpu" else f" on {self.device}"
        label = " (simulated)" if self.device == SIMULATED else ""
        return f"{self.producer} > {self.consumer} by {route}{device}{label}"


@dataclass(frozen=True)
class TargetInfo:
    """Describes one framework that a run was asked to test."""

    #: The framework's version.
    version: str
    #: A partner's faults never fail the run.
    role: Annotated[str, SchemaKeywords(enum=["target", "partner"])] = "target"
    #: Why it could not be tested. Empty if it was.
    error: str = ""
    #: What sets it apart from the release that users install, such as being relinked.
    note: str = ""
    #: The adapter's operations and routes that the release lacks or that failed their check-up,
    #: by name, with why.
    left_out: dict[str, str] = field(default_factory=dict)
    #: For a function, the ways in which its check has tested too little for a pass to be trusted.
    #: For a framework, the errors of the suite's own that have left `--fixes` without an answer.
    warnings: list[str] = field(default_factory=list)
    #: One word for a special build, such as `relinked`, which counts as a release of its own.
    build: str = ""
    #: The package that it exercises. Targets with the same one share their bugs.
    library: str = ""
    #: The library's own call behind each route, under a key such as `import from_dlpack`.
    calls: dict[str, str] = field(default_factory=dict)

    def is_base(self, name: str) -> bool:
        """Tell whether the target of this name is its library itself, and no further mode of it."""
        return self.library.rpartition(".")[2] == name.replace("-", "_")


@dataclass(frozen=True)
class Run:
    """Describes one run of the suite: what it selected, and where it ran."""

    #: The frameworks, by name.
    targets: dict[str, TargetInfo]
    #: The operating system and the machine type.
    platform: str
    #: The workers' Python version.
    python: str
    #: The seed of the generated cases.
    seed: Count
    #: When the run ended, in UTC.
    date: Annotated[str, SchemaKeywords(format="date-time")]
    #: quick, default or thorough.
    profile: str = "default"
    #: The suite's version.
    dlconform: str = ""
    #: cpu, cuda or cuda-sim.
    device: str = "cpu"
    #: The GPU and its driver's version, under the device cuda.
    hardware: str = ""
    #: I/N if this run is one part of N.
    shard: str = ""
    #: In a shard, the position of each of its results in the whole run.
    positions: list[int] = field(default_factory=list)
    #: The ids of the selected rules. Some may have no result.
    rules: list[str] = field(default_factory=list)
    #: The selected protocols.
    protocols: list[str] = field(default_factory=list)
    #: The suite's rules and protocols that were not selected. Empty in a report written by 0.1.0.
    unselected: list[str] = field(default_factory=list)
    #: The suite's commit, in a published recording.
    commit: str = ""
    #: The release of Hypothesis that drew the generated cases. Another draws others from one seed.
    hypothesis: str = ""

    @property
    def part(self) -> tuple[int, int]:
        """Return the number of this shard, and the number of shards."""
        index, _, count = (self.shard or "1/1").partition("/")
        return int(index), int(count)

    @property
    def partners(self) -> set[str]:
        """The targets that took part only as the other side of pairs."""
        return {name for name, info in self.targets.items() if info.role == "partner"}

    def covers(self, key: Key) -> bool:
        """Tell whether this run selected `key`. If so, it has a result unless the route is gone."""
        tested = {name for name, info in self.targets.items() if not info.error}
        index, count = self.part
        return (
            key.rule in self.rules
            and key.protocol in self.protocols
            and key.device == self.device
            and set(key.frameworks) <= tested
            and not set(key.frameworks) <= self.partners
            # Among more than three frameworks, only some get to stand in the middle.
            and not (key.via and len(tested) > 3)
            and shard_of(*key[:5], count) == index
        )


@dataclass(frozen=True)
class Citation:
    """Names one place in a document that a rule rests on."""

    #: The document and its section.
    text: str
    #: Empty if the source is dlconform's own recommendation.
    url: str = ""


@dataclass(frozen=True)
class RuleInfo:
    """States one rule, so that the report can be read without the suite."""

    #: The first part of the id.
    area: str
    #: Breaking the rule gives the verdict fail, warn or hazard.
    level: Annotated[str, SchemaKeywords(enum=["must", "should", "hazard"])]
    #: What the rule requires.
    summary: str
    #: The documents and sections that it rests on.
    source: str
    #: More about the rule.
    details: str = ""
    #: The URLs of those documents.
    links: list[str] = field(default_factory=list)
    #: The only kind of memory to which it applies. Empty if it applies to both.
    memory: Annotated[str, SchemaKeywords(enum=["host", "device", ""])] = ""
    #: Each part of `source`, with its link.
    citations: list[Citation] = field(default_factory=list)


@dataclass(frozen=True)
class Event:
    """An event is one call on a stream of the simulated device."""

    #: The stream's name.
    stream: str
    #: write, read, copy, record, wait or sync.
    action: str
    #: What the call was for.
    text: str


@dataclass(frozen=True)
class Finding:
    """A finding is one kind of fault in one result, with the smallest input that shows it."""

    #: A hash of the rule, frameworks, protocol, route and kind. It is the same under every seed.
    id: str
    #: The framework at fault, or `both` if nothing shows which.
    owner: str
    #: What is wrong.
    summary: str
    #: The smallest input, as data.
    case: Annotated[dict[str, Any], SchemaKeywords(required=["kind", "dtype", "shape"])]
    #: A standalone script that shows the fault, in `language`.
    repro: str
    #: How serious the fault is.
    verdict: Verdict
    #: The kind of fault.
    kind: str
    #: The case in words.
    input: str
    #: What should have happened.
    expected: str
    #: What happened.
    actual: str
    #: What the rule rests on for this protocol.
    source: str = ""
    #: The end of a dead worker's output.
    stderr: str = ""
    #: For a pair, the rule of the one-sided finding that explains this one.
    cause: str = ""
    #: The kind of that finding.
    cause_kind: str = ""
    #: On the simulated device, the copies, events and waits that led to a race, in order.
    trace: list[Event] = field(default_factory=list)
    #: The sorted dtypes and layout features of the fixed cases that show the fault, so the same
    #: under every seed and profile. Empty if unknown, or if only generated cases show it.
    affects: list[str] = field(default_factory=list)
    #: True if the same input shows the fault only some of the time.
    intermittent: bool = False
    #: For a fault that comes and goes, how many times it was seen.
    seen: Count = 0
    #: For a fault that comes and goes, how many times it was tried.
    tried: Count = 0
    #: Earlier cases that must run first in the same process. `input` describes them in words.
    history: list[dict[str, Any]] = field(default_factory=list)
    #: The URL of a discussion in which maintainers dispute the rule.
    dispute: str = ""
    #: The language of `repro`. It is C where a C library is tested alone.
    language: Literal["python", "c"] = "python"
    #: Whether `repro` shows the fault. Otherwise it only says why no script could be written.
    has_script: bool = True
    #: The id of its bug, which all findings with the same cause and owner share. It is the same
    #: under every seed, selection and release.
    bug: str = ""
    #: The call, the input and the result, in one line. Code stands between backticks.
    title: str = ""
    #: The URL of a report of this bug in the library's tracker.
    upstream: str = ""
    #: The URL of a page of the library's docs that describes this behaviour.
    documented: str = ""
    #: If the elements of a small array are wrong, what each should be, in row-major order. Each is
    #: a number as Python writes it, since JSON has neither NaN nor complex numbers.
    elements_wanted: list[str] = field(default_factory=list)
    #: What each of those elements was.
    elements_found: list[str] = field(default_factory=list)
    #: The URL of the text that `source` cites, if it cites one.
    source_url: str = ""


@dataclass(frozen=True)
class Outcome:
    """An outcome says what became of the cases of one dtype, one layout, or read-only data."""

    #: How these cases ended.
    outcome: Annotated[str, SchemaKeywords(enum=list(OUTCOMES))]
    #: How many cases ended so.
    cases: Count
    #: The framework's message, or what went wrong, in the first of them.
    message: str = ""
    #: What this outcome depends on, if one kind of array ends in several ways.
    condition: str = ""


@dataclass(frozen=True)
class Fix:
    """A fix is code that takes one kind of array from a producer to a consumer."""

    #: The arrays on which the code was run and checked, in words.
    inputs: list[str]
    #: Source that defines `convert(x)`. Empty if nothing was found that works for them all.
    code: str = ""
    #: What the code did with the array that fared worst: shared, accepted or copied.
    outcome: str = ""
    #: What its user must know, such as that it widens the dtype.
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Answer:
    """An answer says what became of one array that was passed as a user would pass it."""

    #: A layout, `read-only`, `two-dim`, or the name of one of the adapter's everyday arrays.
    form: str
    #: The dtype of the values from which the array was made.
    dtype: str
    #: The name of the array's class.
    type: str
    #: Source that defines `make()`, which returns the array.
    make: str
    #: Source that defines `convert(x)`, which makes the usual call.
    code: str
    #: What that code did. There are two if it depends on where the allocator puts the array.
    outcomes: list[Outcome]
    #: What its user must know, such as that a write gets past a read-only flag.
    notes: list[str] = field(default_factory=list)
    #: Code that does better than the usual call. Null if none was found, or none is needed.
    fix: Fix | None = None


class OmissionKind(StrEnum):
    """Lists the reasons for which cases are left out of a test."""

    #: The consumer gets these dtypes or layout features wrong by themselves.
    FAILS_ALONE = "fails-alone"
    #: The cases are like those that killed a worker.
    REPEATS_CRASH = "repeats-crash"
    #: A route hangs on a plain array, so no case was run.
    ROUTE_HANGS = "route-hangs"
    #: The process dies on the framework's own array, with no exchange.
    DIES_UNEXCHANGED = "dies-unexchanged"
    #: The cases need a CUDA call that the simulation lacks.
    NOT_SIMULATED = "not-simulated"


@dataclass(frozen=True)
class Omission:
    """An omission says which cases were left out of a test, and why."""

    #: Why they were left out.
    why: OmissionKind
    #: How many were left out, or 0 if they were not counted.
    cases: Count = 0
    #: Under fails-alone, the dtypes and layout features that were left out.
    features: list[str] = field(default_factory=list)
    #: Under fails-alone and route-hangs, the rule whose finding accounts for it.
    rule: str = ""
    #: Under route-hangs, the framework. Under not-simulated, the CUDA call. Under
    #: dies-unexchanged, the array.
    detail: str = ""

    def __str__(self) -> str:
        match self.why:
            case OmissionKind.FAILS_ALONE:
                reporter = self.rule and f", which {self.rule} reports"
                return f"left out what fails alone: {', '.join(self.features)}{reporter}"
            case OmissionKind.REPEATS_CRASH:
                return f"{self.cases} cases like those that killed a worker were not run"
            case OmissionKind.ROUTE_HANGS:
                return f"{self.detail} hangs on a plain array, which {self.rule} reports"
            case OmissionKind.DIES_UNEXCHANGED:
                return f"left out what kills the process with no exchange: {self.detail}"
            case OmissionKind.NOT_SIMULATED:
                lacks = f"the simulation lacks {self.detail}"
                return f"left out {self.cases} of the cases, since {lacks}"


class Tier(StrEnum):
    """Lists how many of its cases a test can get."""

    #: Every case that the profile has.
    FULL = "full"
    #: Only the corner cases, since they have shown nothing new or the route is a minor one.
    CORNERS = "corners"


@dataclass(frozen=True)
class Result:
    """A result holds the verdict of one rule for one producer, consumer, protocol and route."""

    #: A key of the report's `rules`.
    rule: str
    #: A target, or `reference`.
    producer: str
    #: A target, or `reference`.
    consumer: str
    #: An index into the report's `runs`.
    run: Count
    #: dlpack, dlpack-c, array-interface, buffer, array-method or cuda-array-interface.
    protocol: str
    #: The name made of `export_route`, `via` and `import_route`. Empty if there is no route.
    route: str
    #: Where the memory was.
    device: str
    #: How the test ended.
    verdict: Verdict
    #: How many distinct inputs ran.
    cases: Count
    #: How many of them were cleanly refused.
    refused: Count
    #: One finding for each kind of fault, the worst first.
    findings: list[Finding] = field(default_factory=list)
    #: The framework in the middle, under a rule that takes three.
    via: str = ""
    #: For people: why it is skipped, unsupported or an error; the first refusal; what was left out.
    reason: str = ""
    #: For a pair, what became of each dtype, of each kind of layout, or of `read-only` data.
    outcomes: dict[str, list[Outcome]] = field(default_factory=dict)
    #: What the rule measured, by name.
    measures: dict[str, int] = field(default_factory=dict)
    #: The producer's entry point. Empty for the reference.
    export_route: str = ""
    #: The consumer's entry point. Empty for the reference.
    import_route: str = ""
    #: The cases that were not run, and why.
    left_out: list[Omission] = field(default_factory=list)
    #: The sorted dtypes, layout features, sizes, sources and so on of the fixed cases that the
    #: framework accepted, whether or not they then behaved. Empty in a report written by 0.1.0.
    covered: list[str] = field(default_factory=list)
    #: For each dimension in which the accepted cases differ, such as size or thread, their values.
    dimensions: dict[str, list[str]] = field(default_factory=dict)
    #: Failures that were seen once and never again. They change no verdict and fail no run.
    unconfirmed: list[Finding] = field(default_factory=list)
    #: With `--fixes`, the best code for each key of `outcomes`, on a pair's first route.
    fixes: dict[str, Fix] = field(default_factory=dict)
    #: With `--fixes`, what became of each array that was passed. One result of each pair has them.
    answers: list[Answer] = field(default_factory=list)
    #: Whether it got every case of the profile, or only the corner cases.
    tier: Tier = Tier.FULL

    @property
    def simulated(self) -> bool:
        """Whether it comes from the simulated CUDA library, and from no real device."""
        return self.device == SIMULATED

    @property
    def one_sided(self) -> bool:
        """Tell whether this tests one framework against the reference."""
        return REFERENCE in (self.producer, self.consumer)

    @property
    def key(self) -> Key:
        """The fields that tell it from the run's other results."""
        return Key(*(getattr(self, name) for name in Key._fields))

    def with_each_finding(self, change: Callable[[Finding], Finding]) -> Result:
        """Return the result with a change applied to each finding, confirmed or not."""
        if not (self.findings or self.unconfirmed):
            return self
        findings, unconfirmed = ([*map(change, f)] for f in (self.findings, self.unconfirmed))
        return replace(self, findings=findings, unconfirmed=unconfirmed)


@dataclass(frozen=True)
class Report:
    """A report holds the results of one or more runs of dlconform."""

    #: A later release may add keys without changing this number.
    format: Annotated[int, SchemaKeywords(const=FORMAT)]
    #: False if a run was stopped.
    complete: bool
    #: The runs that gave the results.
    runs: list[Run]
    #: The rules that the results name, by id.
    rules: dict[str, RuleInfo]
    #: One result for each run, rule, producer, consumer, protocol and route.
    results: list[Result]

    def findings(self) -> list[tuple[Result, Finding]]:
        """List every finding, each after its result."""
        return [(result, finding) for result in self.results for finding in result.findings]

    def keys_of(self, run: int) -> list[Key]:
        """List the keys of the results of the run with this index."""
        return [result.key for result in self.results if result.run == run]

    def select(
        self,
        rule: str = "*",
        *,
        producer: str | None = None,
        consumer: str | None = None,
        protocol: str | None = None,
        device: str | None = None,
        verdict: Verdict | str | None = None,
    ) -> list[Result]:
        """Return the results that match every argument. `rule` is a glob or a prefix."""
        wanted = {"producer": producer, "consumer": consumer, "protocol": protocol}
        wanted |= {"device": device, "verdict": verdict and one_of(verdict, Verdict, "verdict")}
        return [
            result
            for result in self.results
            if any(fnmatchcase(result.rule, glob.lower()) for glob in (rule, f"{rule}.*"))
            and all(value in (None, getattr(result, name)) for name, value in wanted.items())
        ]
