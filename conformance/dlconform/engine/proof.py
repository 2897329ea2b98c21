"""The evidence for one finding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from dlconform.cases.model import Case
from dlconform.engine.runner import CaseResult
from dlconform.scenario.steps import Step
from dlconform.workers.specs import TestSpec


class Recurrence(Enum):
    """What it takes to see a failure again."""

    #: Its case shows it every time.
    ALWAYS = auto()
    #: Its case shows it once the same case has run a certain number of times.
    AFTER_REPEATS = auto()
    #: Its case shows it after certain other cases.
    AFTER_HISTORY = auto()
    INTERMITTENT = auto()
    #: It was seen once, and never again.
    UNCONFIRMED = auto()


@dataclass(frozen=True)
class EarlierCase:
    """A case that must run first, in the same process."""

    test: TestSpec
    case: Case
    times: int = 1
    steps: Sequence[Step] = ()


@dataclass(frozen=True)
class Proof:
    """A recorded run that shows a fault, with all else that the fault needs."""

    result: CaseResult
    recurrence: Recurrence = Recurrence.ALWAYS
    #: How often it was seen and tried, if it does not show every time.
    seen: int = 0
    tried: int = 0
    history: tuple[EarlierCase, ...] = ()
    #: What the fault needs, and the case does not state, in words.
    conditions: tuple[str, ...] = ()
    #: Whether the finding is a known one, and not worth any fresh process.
    known: bool = False

    def seen_again(self, seen: int, tried: int) -> Proof:
        """Count further runs that show an unconfirmed failure, which make it intermittent."""
        seen, tried = self.seen + seen, self.tried + tried
        return replace(self, recurrence=Recurrence.INTERMITTENT, seen=seen, tried=tried)

    @property
    def input(self) -> str:
        """The case, its conditions and its history, in words."""
        parts = [str(self.result.case), *self.conditions]
        if self.recurrence is Recurrence.AFTER_REPEATS:
            parts.append(f"after {self.history[0].times:,} runs of the same case in one process")
        elif self.history:
            some = "; ".join(f"{each.case} under {each.test.rule}" for each in self.history[:3])
            more = f"; and {len(self.history) - 3:,} more" if len(self.history) > 3 else ""
            parts.append(f"after a history in the same process: {some}{more}")
        return ", ".join(parts)
