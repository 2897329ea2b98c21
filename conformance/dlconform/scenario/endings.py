"""The ways in which a case ends early."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Level = Literal["must", "should", "hazard"]


@dataclass(frozen=True)
class Fault:
    """A kind of wrong behaviour. `kind` goes into finding ids, so it never changes."""

    kind: str
    summary: str
    #: Where the fault is worse or milder than its rule.
    level: Level | None = None

    def through(self, operation: str) -> Fault:
        """The same fault, told apart by the operation that shows it."""
        return Fault(f"{self.kind}:{operation}", f"{self.summary} ({operation})", self.level)


WRONG_VALUES = Fault("wrong-values", "the values are wrong", "must")
WRONG_SHAPE = Fault("wrong-shape", "the shape is wrong", "must")
WRONG_DTYPE = Fault("wrong-dtype", "the dtype is wrong", "must")


class Ending(Exception):
    status: str


class Violation(Ending):
    """The framework broke the rule."""

    status = "fault"

    def __init__(self, fault: Fault, expected: str, actual: str) -> None:
        super().__init__(fault.summary)
        self.fault, self.expected, self.actual = fault, expected, actual


class Refused(Ending):
    """The call under test raised an exception."""

    status = "refused"


class Unsupported(Ending):
    """The framework does not have the feature that the rule is about."""

    status = "unsupported"


class Inapplicable(Ending):
    """The case cannot be put to this framework. It does not count as having run."""

    status = "inapplicable"
