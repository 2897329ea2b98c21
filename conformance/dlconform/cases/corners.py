"""Chooses, among the cases of a test, a few in which every value of every dimension occurs."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from itertools import combinations

from dlconform.cases.model import LARGE, Case

#: The fields whose every value is a corner, where a case was written by hand.
_DETAILS = ("elements", "null", "byte_offset", "misalignment", "padding", "steps", "before")
_STREAMS = ("writer", "reader")


def corners(cases: Sequence[Case]) -> list[Case]:
    """Keep the plainest case for each value of each dimension, and for each two layout features.

    Each choice of options also meets each layout feature.
    The order stays, and a generated case is kept only for a rank that no other has.
    """
    plainest: dict[Hashable, int] = {}
    for at in sorted(range(len(cases)), key=lambda at: _unusualness(cases[at])):
        for value in _values_of(cases[at]):
            plainest.setdefault(value, at)
    return [cases[at] for at in sorted(set(plainest.values()))]


def _unusualness(case: Case) -> tuple[int, ...]:
    """Count what could get a case refused, which would hide the value that it stands for."""
    oddities = len(case.circumstances) + len(case.traits) + len(case.options) + case.legacy
    return case.generated, oddities


def _values_of(case: Case) -> Iterator[Hashable]:
    yield "rank", len(case.shape)
    if case.generated:
        return
    yield from ((name, each) for name, values in case.coordinates().items() for each in values)
    yield from map(frozenset, combinations(case.traits, 2))
    yield repr(case.options), case.shape == Case().shape  # Some checks need the usual shape.
    yield case.circumstances, len(case.shape)  # A source may make arrays of one rank only.
    if case.combined:
        return
    yield from ((repr(case.options), trait) for trait in case.traits)
    if case.size >= LARGE:
        yield "large", case.dtype, case.traits
    fields = vars(case)
    yield from ((name, fields[name]) for name in (*_DETAILS, *_STREAMS) if name in fields)
