"""The report. schema.json describes the same structure as JSON."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Any, NamedTuple
from zlib import crc32

from dlconform_reports.errors import one_of

FORMAT = 1
REFERENCE = "reference"
#: The owner of a finding in a pair, when nothing shows which side is at fault.
BOTH = "both"
#: The device whose results come from the simulated CUDA library, and not from hardware.
SIMULATED = "cuda-sim"


class Verdict(StrEnum):
    """From worst to best."""

    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    FAIL = "fail"
    HAZARD = "hazard"
    WARN = "warn"
    PASS = "pass"
    UNSUPPORTED = "unsupported"
    SKIP = "skip"

    @property
    def rank(self) -> int:
        return list(Verdict).index(self)

    @property
    def accuses(self) -> bool:
        """Whether this is the verdict of a finding."""
        return Verdict.ERROR.rank < self.rank < Verdict.PASS.rank


def shard_of(rule: str, producer: str, consumer: str, protocol: str, route: str, count: int) -> int:
    """Which of `count` shards has this result, from 1. It does not depend on what else is run."""
    identity = "\n".join((rule, producer, consumer, protocol, route))
    return crc32(identity.encode(errors="replace")) % count + 1


class Key(NamedTuple):
    """What a result is about. A run has at most one result for each."""

    rule: str
    producer: str
    consumer: str
    protocol: str
    route: str
    device: str
    via: str = ""

    @property
    def frameworks(self) -> list[str]:
        names = dict.fromkeys((self.producer, self.via, self.consumer))
        return [name for name in names if name and name != REFERENCE]

    @property
    def where(self) -> str:
        route = f"{self.protocol} ({self.route or 'no route'})"
        device = "" if self.device == "cpu" else f" on {self.device}"
        label = " (simulated)" if self.device == SIMULATED else ""
        return f"{self.producer} > {self.consumer} by {route}{device}{label}"


@dataclass(frozen=True)
class TargetInfo:
    version: str
    #: "target", or "partner" for one whose faults never fail the run.
    role: str = "target"
    #: Why it could not be tested.
    error: str = ""
    #: What sets it apart from the release that users install, such as "relinked".
    note: str = ""


@dataclass(frozen=True)
class Run:
    targets: dict[str, TargetInfo]
    platform: str
    python: str
    seed: int
    date: str
    profile: str = "default"
    dlconform: str = ""
    device: str = "cpu"
    #: The name of the GPU and its driver's version, under the device "cuda".
    hardware: str = ""
    #: "I/N" if this run is one part of N.
    shard: str = ""
    #: In a shard: where each of its results stands in the whole run.
    positions: list[int] = field(default_factory=list)
    #: What was selected, which may be more than has results.
    rules: list[str] = field(default_factory=list)
    protocols: list[str] = field(default_factory=list)

    @property
    def part(self) -> tuple[int, int]:
        """Which shard this is, and of how many."""
        index, _, count = (self.shard or "1/1").partition("/")
        return int(index), int(count)

    @property
    def partners(self) -> set[str]:
        return {name for name, info in self.targets.items() if info.role == "partner"}

    def covers(self, key: Key) -> bool:
        """Whether this run, if complete, has a result for `key` wherever there is such a route."""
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
class RuleInfo:
    area: str
    level: str
    summary: str
    source: str
    details: str = ""
    links: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Event:
    """One call on a stream, in the order of the calls."""

    stream: str
    #: "write", "read", "copy", "record", "wait" or "sync".
    action: str
    text: str


@dataclass(frozen=True)
class Finding:
    id: str
    owner: str
    summary: str
    case: dict[str, Any]
    repro: str
    verdict: Verdict
    kind: str
    #: The case in words.
    input: str
    expected: str
    actual: str
    #: What the rule rests on for this protocol.
    source: str = ""
    #: The end of a dead worker's output.
    stderr: str = ""
    #: For a pair: the rule of the one-sided finding that explains this one, and its kind.
    cause: str = ""
    cause_kind: str = ""
    #: On the simulated device: the copies, events and waits that led to a race.
    trace: list[Event] = field(default_factory=list)


@dataclass(frozen=True)
class Outcome:
    """What became of the cases of one dtype, one kind of layout, or read-only data."""

    #: "shared", "copied", "accepted", "narrowed", "refused", "wrong" or "crashed".
    outcome: str
    cases: int
    message: str = ""


@dataclass(frozen=True)
class Result:
    rule: str
    producer: str
    consumer: str
    run: int
    protocol: str
    route: str
    device: str
    verdict: Verdict
    cases: int
    refused: int
    findings: list[Finding] = field(default_factory=list)
    via: str = ""
    #: Why it is skipped, unsupported or an error; the first refusal; what was left out.
    reason: str = ""
    outcomes: dict[str, list[Outcome]] = field(default_factory=dict)
    measures: dict[str, int] = field(default_factory=dict)

    @property
    def simulated(self) -> bool:
        return self.device == SIMULATED

    @property
    def key(self) -> Key:
        return Key(*(getattr(self, name) for name in Key._fields))


@dataclass(frozen=True)
class Report:
    format: int
    complete: bool
    runs: list[Run]
    rules: dict[str, RuleInfo]
    results: list[Result]

    def findings(self) -> list[tuple[Result, Finding]]:
        return [(result, finding) for result in self.results for finding in result.findings]

    def keys_of(self, run: int) -> list[Key]:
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
        """The results that fit all that is given. `rule` is a glob or a prefix."""
        wanted = {"producer": producer, "consumer": consumer, "protocol": protocol}
        wanted |= {"device": device, "verdict": verdict and one_of(verdict, Verdict, "verdict")}
        return [
            result
            for result in self.results
            if any(fnmatchcase(result.rule, glob.lower()) for glob in (rule, f"{rule}.*"))
            and all(value in (None, getattr(result, name)) for name, value in wanted.items())
        ]

    def is_partner(self, result: Result, name: str) -> bool:
        return name in self.runs[result.run].partners
