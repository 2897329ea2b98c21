"""Works out which cells of memory a layout addresses, and which were read instead.

The memory of a layout case counts 1, 2, 3 from its start, so a value tells where it was read.
"""

from __future__ import annotations

import itertools
import math
import re
from dataclasses import dataclass
from typing import Any

from dlconform_reports.model import Finding

#: Beyond this a picture is no quicker to read than the numbers.
MAX_ELEMENTS = 16
#: In a longer memory the count starts again, and a value no longer tells its cell.
MAX_CELLS = 126


@dataclass(frozen=True)
class Misread:
    """Which cells of memory a tensor addresses, and which a consumer has read."""

    cells: int
    #: For each element in row-major order, the cell that holds it, counted from 1.
    addressed: list[int]
    #: The cell whose value it came with, or None if none has that value.
    read: list[int | None]
    #: The cell that the data pointer points to, where `byte_offset` is what sets it apart.
    pointer: int | None

    @property
    def drawn(self) -> list[int | None]:
        """Return the cells from left to right, with None for a long stretch that plays no part."""
        parts = {1, self.cells, self.pointer, *self.addressed, *self.read}
        drawn: list[int | None] = []
        for matters, run in itertools.groupby(range(1, self.cells + 1), parts.__contains__):
            cells = list(run)
            drawn += cells if matters or len(cells) <= 3 else [cells[0], None, cells[-1]]
        return drawn


def misread(area: str, finding: Finding) -> Misread | None:
    """Describe a misread, or return None unless every value identifies its cell."""
    case = finding.case
    if area != "layout" or finding.kind != "wrong-values":
        return None
    if (
        any(map(case.get, ("elements", "options", "source", "padding")))
        or case.get("dtype") == "bool"
    ):
        return None
    try:
        elements = finding.elements_wanted, finding.elements_found
        return _misread(case, *([*map(complex, each)] for each in elements))
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return None  # The report holds something other than a case or numbers.


def _misread(
    case: dict[str, Any], expected: list[complex], actual: list[complex]
) -> Misread | None:
    if not 0 < len(expected) == len(actual) <= MAX_ELEMENTS:
        return None
    if not all(type(extent) is int and 0 < extent <= MAX_CELLS for extent in case["shape"]):
        return None
    cells, model, pointer = math.prod(case["shape"]), None, None
    if case["kind"] == "tensor":
        if cells != len(expected):
            return None
        model, pointer = _lent(case)
        cells = max(model)
    if type(cells) is not int or cells > MAX_CELLS:
        return None
    unit = 1 + 2j if str(case["dtype"]).startswith("complex") else 1
    cell_of = {cell * unit: cell for cell in range(1, cells + 1)}
    addressed, read = [cell_of[value] for value in expected], list(map(cell_of.get, actual))
    if model not in (None, addressed) or not any(read) or read == addressed:
        return None
    return Misread(cells, addressed, read, pointer)


def _lent(case: dict[str, Any]) -> tuple[list[int], int | None]:
    """Return the cells of the reference's tensor, and the cell at its data pointer."""
    shape = case["shape"]
    strides = case.get("strides") or [math.prod(shape[at + 1 :]) for at in range(len(shape))]
    offsets = [
        sum(at * stride for at, stride in zip(index, strides, strict=True))
        for index in itertools.product(*map(range, shape))
    ]
    bits = int(re.findall("[0-9]+", case["dtype"])[0])
    skipped = case.get("byte_offset", 0) * 8 // bits
    first = 1 + max(-min(offsets), skipped)
    return [first + offset for offset in offsets], first - skipped if skipped else None
