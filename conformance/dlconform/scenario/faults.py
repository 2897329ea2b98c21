"""The kinds of wrong behaviour that rules report, and what each can explain."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import Literal

Level = Literal["must", "should", "hazard"]


class Symptom(StrEnum):
    """What a user sees when an exchange between two frameworks goes wrong."""

    CRASH = auto()
    HANG = auto()
    LEAK = auto()
    WRONG_VALUES = auto()
    WRONG_SHAPE = auto()
    WRONG_DTYPE = auto()
    #: The dtype changes, and every value is kept.
    OTHER_DTYPE = auto()
    #: The dtype and every value are kept, in other bits.
    OTHER_BITS = auto()
    #: An import that was accepted raises an exception when it is used.
    UNUSABLE = auto()
    #: `copy=True` gives shared memory or an unfinished copy, or `copy=False` gives a copy.
    NOT_COPIED = auto()
    COPIED_LATE = auto()
    NOT_SHARED = auto()
    #: Memory is freed while it is in use, or is released twice.
    FREED = auto()
    #: A write does not reach an array that shared the memory.
    MISSED_WRITE = auto()
    #: A write reaches memory that must not change.
    FORBIDDEN_WRITE = auto()
    #: Work on one stream overtakes work on another.
    RACE = auto()


#: A bad pointer can lead to anything but a leak.
CORRUPTION = tuple(symptom for symptom in Symptom if symptom is not Symptom.LEAK)


class Manner(StrEnum):
    """How a fault meets the user, where that decides its level or the text that it breaks."""

    #: An exception: a refusal, a missing keyword, or an error of the wrong class.
    LOUD = auto()
    #: The array differs from what was described, and nothing says so.
    WRONG_DATA = auto()
    #: The `copy` keyword is accepted, and the opposite is done.
    IGNORES_COPY = auto()
    #: Memory is freed in use, or written by one who does not own it. That is at least a hazard.
    CORRUPTS = auto()
    #: The process lives on, but can do nothing more. That counts as a crash.
    FATAL = auto()


@dataclass(frozen=True)
class Fault:
    """One kind of wrong behaviour. `kind` goes into finding ids, so it never changes."""

    kind: str
    summary: str
    #: Its level, where that differs from the level of its rule.
    level: Level | None = None
    #: The symptom that it is, when a pair shows it.
    symptom: Symptom | None = None
    #: The other symptoms that it can cause in a pair, when one framework shows it alone.
    explains: tuple[Symptom, ...] = ()
    manner: Manner | None = None
    #: The address of a public discussion in which maintainers dispute that it is a fault.
    dispute: str = ""
    #: The mistake that gives exactly the wrong values that were seen, if one is known.
    mechanism: str = ""
    #: The result in a title, where the summary would repeat the call, the input or the operation.
    plain: str = ""

    def because(self, cause: str) -> Fault:
        """Give the same fault with its cause in the summary, if that is known."""
        if not cause:
            return self
        plain = f"{self.plain or self.summary}: {cause}"
        return replace(self, summary=f"{self.summary}: {cause}", plain=plain)

    def through(self, operation: str) -> Fault:
        """Give the same fault, told apart by the operation that shows it."""
        kind, summary = f"{self.kind}:{operation}", f"{self.summary} ({operation})"
        return replace(self, kind=kind, summary=summary, plain=self.plain or self.summary)

    def titled(self, result: str) -> Fault:
        """Give the same fault with other words for a title, which has named the input already."""
        return replace(self, plain=result)

    @property
    def operation(self) -> str:
        """The operation that shows it, if it is told apart by one."""
        return self.kind.partition(":")[2]

    @property
    def keeps_values(self) -> bool:
        """Whether only the way in which the values are stored has changed."""
        return self.symptom in (Symptom.OTHER_DTYPE, Symptom.OTHER_BITS)

    @property
    def is_about_lifetime(self) -> bool:
        """Whether memory is kept or freed wrongly, so that what shows depends on the heap."""
        return self.symptom in (Symptom.LEAK, Symptom.FREED)

    def can_cause(self, effect: Fault) -> bool:
        """Say whether a framework that has this fault can account for `effect` in a pair."""
        return effect.symptom is not None and effect.symptom in (self.symptom, *self.explains)


IGNORES_STRIDES = "the strides are ignored"

CRASHED = Fault("crash", "the process dies", symptom=Symptom.CRASH)
HUNG = Fault("timeout", "the process hangs", symptom=Symptom.HANG)
DEVICE_FAULT = Fault(
    "device-fault",
    "work on the device faults, after which every CUDA call in the process fails",
    symptom=Symptom.CRASH,
    manner=Manner.FATAL,
)


def _wrong_data(kind: str, summary: str, symptom: Symptom, *explains: Symptom) -> Fault:
    return Fault(kind, summary, "must", symptom, explains, Manner.WRONG_DATA)


WRONG_VALUES = _wrong_data("wrong-values", "the values are wrong", Symptom.WRONG_VALUES)
WRONG_SHAPE = _wrong_data("wrong-shape", "the shape is wrong", Symptom.WRONG_SHAPE)
WRONG_DTYPE = _wrong_data(
    "wrong-dtype",
    "the dtype is wrong",
    Symptom.WRONG_DTYPE,
    Symptom.WRONG_VALUES,
    Symptom.WRONG_SHAPE,
)
SOURCE_CHANGED = _wrong_data(
    "source-changed", "the exchange changes its source", Symptom.FORBIDDEN_WRITE
)


def loud(kind: str, summary: str, level: Level | None = None) -> Fault:
    """Declare a fault that the caller meets as an exception, so that no data is harmed."""
    return Fault(kind, summary, level, manner=Manner.LOUD)


def ignores_copy(kind: str, summary: str, symptom: Symptom | None = None) -> Fault:
    """Declare a fault by which `copy` is accepted and the opposite is done."""
    return Fault(kind, summary, "must", symptom, manner=Manner.IGNORES_COPY)


def leak(summary: str) -> Fault:
    """Declare a fault by which memory is never freed."""
    return Fault("leak", summary, symptom=Symptom.LEAK)


def lost_memory(kind: str, summary: str) -> Fault:
    """Declare a fault by which memory is freed too early or too often."""
    return Fault(kind, summary, None, Symptom.FREED, CORRUPTION, Manner.CORRUPTS)


def use_after_free(kind: str, summary: str) -> Fault:
    """Declare a fault by which a live array is left on memory that has been given up."""
    return lost_memory(kind, f"use after free: {summary}")
