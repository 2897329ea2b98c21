"""The ways in which a check compares what it found with what it expected."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Relation:
    """One comparison, as a message words it, as a function, and as a script spells it."""

    words: str
    holds: Callable[[Any, Any], bool]
    code: str
    #: Whether it compares a number of wrong things, which says nothing of their values.
    counts: bool = False


EQUAL = Relation("", lambda actual, expected: actual == expected, "actual == expected")
COUNT = replace(EQUAL, counts=True)
ONE_OF = Relation("one of ", lambda actual, expected: actual in expected, "actual in expected")
NONE_OF = Relation("none of ", lambda a, expected: a not in expected, "actual not in expected")
AT_MOST = Relation("at most ", lambda actual, expected: actual <= expected, "actual <= expected")
AT_LEAST = Relation("at least ", lambda actual, expected: actual >= expected, "actual >= expected")
INSTANCE_OF = Relation("", isinstance, "isinstance(actual, expected)")
