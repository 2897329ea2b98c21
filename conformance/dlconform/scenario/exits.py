"""The ways in which a case can end."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum, auto

from dlconform.scenario.faults import Fault


class Status(StrEnum):
    """How one case ended."""

    OK = auto()
    REFUSED = auto()
    UNSUPPORTED = auto()
    INAPPLICABLE = auto()
    FAULT = auto()
    CRASH = auto()
    TIMEOUT = auto()
    #: The suite or the adapter went wrong.
    ERROR = auto()


class Gap(StrEnum):
    """Why the answer of a function was not compared."""

    #: There is nothing in it, or nothing to hold it to.
    NO_VALUES = auto()
    #: The user's model of the function gives no answer.
    NO_MODEL = auto()
    #: The same call gives different answers.
    UNSTEADY = auto()
    #: It differs by too much to pass, and rounding may still be the cause.
    FAR_OFF = auto()
    #: It describes how the arrays lie in memory, and so is meant to differ.
    ABOUT_LAYOUT = auto()


class CaseExit(Exception):
    """Ends a case before its last step."""

    status: Status


@dataclass(frozen=True)
class Mismatch:
    """What a check has compared, and found to differ."""

    label: str
    wanted: str
    found: str
    #: Whether these two are numbers of wrong things, and not values.
    counts: bool = False
    #: The elements that were wanted and those that were found, if a small array was compared.
    elements: list[list[str]] = field(default_factory=list)


class Violation(CaseExit):
    """The framework broke the rule."""

    status = Status.FAULT

    def __init__(
        self, fault: Fault, expected: str, actual: str, mismatch: Mismatch | None = None
    ) -> None:
        super().__init__(fault.summary)
        self.fault, self.expected, self.actual, self.mismatch = fault, expected, actual, mismatch
        #: The places of the wrong elements, if the rule tells losses apart by them.
        self.places: set[int] = set()


class Refused(CaseExit):
    """The call under test raised an exception."""

    status = Status.REFUSED


class AdapterSlip(CaseExit):
    """The adapter's own code has raised an exception, which says nothing about its library."""

    status = Status.ERROR


class Unsupported(CaseExit):
    """The framework does not have the feature that the rule is about."""

    status = Status.UNSUPPORTED


class Inapplicable(CaseExit):
    """The case cannot be put to this framework. It does not count as having run."""

    status = Status.INAPPLICABLE


class NotCompared(Inapplicable):
    """A function has answered, and nothing shows whether the answer is right."""

    def __init__(self, message: str, gap: Gap = Gap.NO_VALUES) -> None:
        super().__init__(message)
        self.gap = gap
