"""The report. schema.json describes the same structure as JSON."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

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


@dataclass(frozen=True)
class Report:
    format: int
    complete: bool
    runs: list[Run]
    rules: dict[str, RuleInfo]
    results: list[Result]

    def findings(self) -> list[tuple[Result, Finding]]:
        return [(result, finding) for result in self.results for finding in result.findings]

    def is_partner(self, result: Result, name: str) -> bool:
        target = self.runs[result.run].targets.get(name)
        return target is not None and target.role == "partner"
