"""Covering sets: few points, among which every two values of any two dimensions meet."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import combinations, product

#: For each dimension, the position of one of its values. Position 0 is the plainest and cheapest.
Point = tuple[int, ...]
#: A dimension, and the position of one of its values.
Choice = tuple[int, int]


def alone(sizes: Sequence[int]) -> dict[Choice, Point]:
    """Give each value that is not the plainest a point at which all other dimensions are plain."""
    return {
        (axis, value): tuple(value if other == axis else 0 for other in range(len(sizes)))
        for axis, size in enumerate(sizes)
        for value in range(1, size)
    }


@lru_cache(256)
def pairwise(
    sizes: tuple[int, ...],
    masking: frozenset[Choice] = frozenset(),
    dropped: frozenset[Choice] = frozenset(),
) -> list[Point]:
    """Cover every pair of values, greedily. Earlier dimensions stay plain where they can.

    A `masking` value, such as one that is refused, hides whatever else a point has. So no pair of
    other values counts as covered beside it, and no point has two of them.
    """
    values = [[(a, v) for v in range(n) if (a, v) not in dropped] for a, n in enumerate(sizes)]
    clear = [[each for each in choices if each not in masking] for choices in values]
    points = list(_cover(clear))
    for choice in sorted(masking - dropped):
        beside = [[choice] if axis == choice[0] else each for axis, each in enumerate(clear)]
        points += _cover(beside, only=choice)
    return points


def _cover(values: Sequence[Sequence[Choice]], only: Choice | None = None) -> Iterator[Point]:
    """Yield points until every pair of these values has met, or every pair that has `only`."""
    # The costly values go first, so that few points have them and those cover the most.
    missing: dict[Choice, set[Choice]] = {c: set() for each in values for c in reversed(each)}
    for first, second in (pair for two in combinations(values, 2) for pair in product(*two)):
        if only in (None, first, second):
            missing[first].add(second)
            missing[second].add(first)
    for choice, partners in missing.items():
        while partners:
            chosen = {choice, min(partners)}
            taken = {axis for axis, _ in chosen}
            for choices in (each for axis, each in enumerate(values) if axis not in taken):
                gains = [len(missing[each] & chosen) for each in choices]
                chosen.add(choices[gains.index(max(gains))])
            for each in chosen:
                missing[each] -= chosen
            yield tuple(value for _, value in sorted(chosen))
