"""The messages between the supervisor and a worker.

Requests are pickled, which a worker can read with the standard library alone. Replies are lines of
JSON that the supervisor validates, since a framework that is going wrong may write anything.
"""

from __future__ import annotations

import json
import pickle
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from dlconform.adapter import Adapter
from dlconform.cases.model import Case
from dlconform.scenario.capabilities import Capabilities
from dlconform.scenario.checkup import Problem
from dlconform.scenario.context import FULL_SETUP, Setup, StreamEvent
from dlconform.scenario.exits import Gap, Mismatch, Status
from dlconform.scenario.faults import Fault
from dlconform.scenario.steps import Responsibility, Step
from dlconform.workers.specs import TestSpec
from dlconform.workers.target import Target

#: The length that goes before each request.
HEADER = struct.Struct("!Q")


@dataclass(frozen=True)
class LoadTarget:
    """Asks a worker to import an adapter. The reply is `Loaded` or `Failed`."""

    target: Target


@dataclass(frozen=True)
class DescribeTarget:
    """Asks what a loaded adapter offers. The last reply is `Capabilities` or `Failed`."""

    target: Target
    #: The methods that have killed a worker before, and how.
    fatal: dict[str, str]


@dataclass(frozen=True)
class Fork:
    """Asks for a child, on the socket and the pipe that are sent along. The reply is `Forked`."""

    #: Earlier children that were killed. Unreaped, they would fill a container's quota.
    killed: list[int]


@dataclass(frozen=True)
class Poll:
    """Asks whether a child has ended. The reply is `Polled`."""

    pid: int


@dataclass(frozen=True)
class RunCases:
    """Asks a worker to run cases in order. Each is answered with a `CaseOutcome`.

    With `record`, each `Step` and `Responsibility` is sent first, so that a crash loses none.
    """

    test: TestSpec
    capabilities: dict[str, Capabilities]
    cases: list[Case]
    record: bool = False
    confirming: bool = False
    setup: Setup = FULL_SETUP


@dataclass(frozen=True)
class RunFunction:
    """Asks a worker to call a function with its adapters. The last reply is `Returned`.

    The function's second argument sends a `Trying`, so that a death can be placed.
    """

    function: Callable[[Mapping[str, Adapter], Callable[[str], None]], object]


@dataclass(frozen=True)
class RunScript:
    """Asks a worker to run a script that it is about to give out. The last reply is `Returned`.

    A `Trying` says that the script has come to its last step.
    """

    text: str
    #: The target that gives it the names which it does not define.
    target: str


@dataclass(frozen=True)
class Exit:
    """Asks a worker to exit as any program would. There is no reply."""


@dataclass(frozen=True)
class Started:
    """Gives the id of a spawned worker, unasked. The process that was spawned is its keeper."""

    pid: int


@dataclass(frozen=True)
class Loaded:
    """Says that the adapter was imported."""


@dataclass(frozen=True)
class Trying:
    """Names the adapter's method or the experiment that is tried next, or none after the last."""

    method: str


@dataclass(frozen=True)
class Returned:
    """Carries what a request has returned."""

    value: Any


@dataclass(frozen=True)
class Failed:
    """Says why an adapter cannot be imported or used."""

    error: str
    #: What its check-up found, if it got so far.
    problems: list[Problem] = field(default_factory=list)
    #: The call that it made and that the simulation lacks, if there was one.
    missing_call: str = ""
    #: Whether the user has named something that is not there.
    misnamed: bool = False


@dataclass(frozen=True)
class Forked:
    """Names the worker that a template has forked."""

    pid: int


@dataclass(frozen=True)
class Polled:
    """Says whether a template's child has ended."""

    #: The exit status, which is negative for a signal, or None if the child is still running.
    status: int | None


@dataclass(frozen=True)
class Progress:
    """Says that a case of thousands of exchanges has finished some more of them."""


@dataclass(frozen=True)
class CaseOutcome:
    """Says how one case ended."""

    status: Status
    #: The refusal, the error, or the reason why the case does not apply.
    detail: str = ""
    fault: Fault | None = None
    expected: str = ""
    actual: str = ""
    #: What the check compared, if the fault is a check's and no exception or death.
    mismatch: Mismatch | None = None
    #: Why the answer of a function was not compared, if it gave one.
    gap: Gap | None = None
    #: These six are copied from the case's context.
    outcome: str = ""
    by_chance: bool = False
    measures: dict[str, int] = field(default_factory=dict)
    unread: list[str] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)
    timeline: list[StreamEvent] = field(default_factory=list)
    #: The call that the case needs and that the simulation lacks, if there is one.
    missing_call: str = ""
    #: Whether the adapter asked the library for a function that it does not have.
    missing_name: bool = False
    #: Whether the process is unfit to run another case.
    must_restart: bool = False

    @property
    def label(self) -> str:
        """The label of the check that failed, if one did."""
        return self.mismatch.label if self.mismatch else ""

    @property
    def found(self) -> str:
        """The value that the check found, or else the exception."""
        return self.mismatch.found if self.mismatch else self.actual


Request = LoadTarget | DescribeTarget | Fork | Poll | RunCases | RunFunction | RunScript | Exit
_CaseReply = Step | Responsibility | Progress | CaseOutcome
_ProcessReply = Started | Forked | Polled
Reply = Loaded | Trying | Returned | Failed | Capabilities | _ProcessReply | _CaseReply


def encode_request(request: Request) -> bytes:
    """Pickle a request, with its length in front."""
    body = pickle.dumps(request, protocol=5)
    return HEADER.pack(len(body)) + body


_to_json = json.JSONEncoder(default=vars).encode


def encode_reply(reply: Reply) -> bytes:
    """Write a reply as a line of JSON, since the supervisor unpickles nothing from a worker."""
    fields = vars(reply)
    if isinstance(reply, CaseOutcome):  # Its defaults are all empty, and most cases keep them.
        fields = {name: value for name, value in fields.items() if value}
    return _to_json([type(reply).__name__, fields]).encode() + b"\n"
