"""The ways in which a case can end."""

from __future__ import annotations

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


class CaseExit(Exception):
    """Ends a case before its last step."""

    status: Status


class Violation(CaseExit):
    """The framework broke the rule."""

    status = Status.FAULT

    def __init__(self, fault: Fault, expected: str, actual: str, label: str = "") -> None:
        super().__init__(fault.summary)
        self.fault, self.expected, self.actual, self.label = fault, expected, actual, label


class Refused(CaseExit):
    """The call under test raised an exception."""

    status = Status.REFUSED


class Unsupported(CaseExit):
    """The framework does not have the feature that the rule is about."""

    status = Status.UNSUPPORTED


class Inapplicable(CaseExit):
    """The case cannot be put to this framework. It does not count as having run."""

    status = Status.INAPPLICABLE
