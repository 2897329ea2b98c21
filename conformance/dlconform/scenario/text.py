"""Turns what a framework says into text that a report can keep."""

from __future__ import annotations

import re
import traceback
from types import NoneType
from typing import Any

#: The label of a check of an array's own elements, as opposed to those of a computation on it.
VALUES = "values"
#: A finding lists the elements of an array that has at most this many.
_MOST_LISTED = 16


def tidy(text: str, limit: int = 400) -> str:
    """Give one line that is the same in every run, with no native stack and no addresses."""
    text = re.split(r"\nException raised from |\nStacktrace", text)[0]
    text = " ".join(re.sub(r"0x[0-9a-fA-F]{7,}", "0x...", text).split())
    return text if len(text) <= limit else text[: limit - 3] + "..."


def show_with_place(error: Exception) -> str:
    """Word an exception that nothing has expected, with where it was raised."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{show(error)} ({place.filename.rpartition('/')[2]}:{place.lineno}, in {place.name})"


def numbers_in(nest: Any) -> list[str]:
    """Write each number in nested lists, unless they are many or there is anything else."""
    items = [nest]
    while items and all(isinstance(each, list) for each in items):
        items = [each for row in items for each in row]
    are_few = len(items) <= _MOST_LISTED
    return [*map(repr, items)] if are_few and {*map(type, items)} <= {int, float, complex} else []


def show(value: Any) -> str:
    """Word a value that a check found or expected."""
    classes = value if isinstance(value, tuple) else (value,)
    if classes and all(isinstance(each, type) for each in classes):
        return " or ".join("None" if each is NoneType else each.__name__ for each in classes)
    if isinstance(value, BaseException):
        return tidy(f"{type(value).__name__}: {value}")
    return tidy(value if isinstance(value, str) else repr(value))
