"""What is recorded about a case while it runs."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any

from dlconform.expressions import Expr


class StepKind(StrEnum):
    """What a step does. Most are named after the method of `CaseContext` that takes them."""

    #: Nothing is under test yet, so a crash here accuses nobody.
    SETUP = auto()
    DO = auto()
    OBSERVE = auto()
    DROP = auto()
    ATTEMPT = auto()
    #: The step before this one raised an exception.
    REFUSED = auto()
    TOLERATE = auto()
    CHECK = auto()
    ASSUME = auto()
    #: The interpreter exits.
    EXIT = auto()


class Purpose(StrEnum):
    """Why a rule takes a step that a script may be able to do without."""

    #: It makes sure that the fault is this rule's to report, or serves only one of its checks.
    CONTROL = auto()
    #: These two make it likelier that a read of freed memory shows.
    POISON = auto()
    REUSE = auto()
    COLLECT = auto()
    WAIT = auto()


@dataclass(frozen=True)
class Step:
    """One step of a case, as source code."""

    kind: StepKind
    code: str = ""
    #: The variables that it binds or deletes.
    targets: tuple[str, ...] = ()
    #: The name of the thread on which it runs. The main thread has none.
    thread: str = ""
    #: What a check looks at, or why a case ends if an assumption does not hold.
    label: str = ""
    #: The code of the expected value, the words that go before it, and the comparison's code.
    expected: str = ""
    words: str = ""
    comparison: str = ""
    #: The imports and definitions that its code needs.
    needs: tuple[str, ...] = ()
    #: Why it has no code, if the adapter's source cannot be quoted.
    unquotable: str = ""
    purpose: Purpose | None = None
    #: The code of each call of an adapter's `read`, with the variable that it reads if that has a
    #: `tolist` of its own.
    reads: tuple[tuple[str, str], ...] = ()
    #: Whether it raised an exception. A worker says so by the next step, which is `REFUSED`.
    raised: bool = False


@dataclass(frozen=True)
class CandidateCause:
    """A one-sided rule whose findings on a framework may explain a failure."""

    framework: str
    rule: str
    #: The protocol, if it is not that of the test.
    protocol: str = ""


@dataclass(frozen=True)
class Responsibility:
    """Who is at fault if a pair fails."""

    #: The framework at fault, or None if the case cannot tell.
    owner: str | None = None
    candidates: tuple[CandidateCause, ...] = ()
    #: Whether a framework is only making an argument, so that a death accuses nobody.
    preparing: bool = False
    #: The framework and the method of its adapter, while one that is no route is running.
    operation: tuple[str, str] | None = None


class Recorder:
    """Hears of each step before it runs. This base class keeps nothing."""

    def step(
        self, kind: StepKind, expr: Expr | None = None, expected: Any = None, **fields: Any
    ) -> None:
        """Record a step. `fields` are those of `Step`."""

    def responsibility(self, responsibility: Responsibility) -> None:
        """Record who is at fault from here on."""


@dataclass
class Unscripted(Recorder):
    """Keeps steps out of another recorder's script, and still tells it who is at fault."""

    outer: Recorder

    def responsibility(self, responsibility: Responsibility) -> None:
        self.outer.responsibility(responsibility)
