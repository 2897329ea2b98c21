"""Turns what a framework says into text that a report can keep."""

from __future__ import annotations

import re
from types import NoneType
from typing import Any


def tidy(text: str, limit: int = 400) -> str:
    """Give one line that is the same in every run, with no native stack and no addresses."""
    text = re.split(r"\nException raised from |\nStacktrace", text)[0]
    text = " ".join(re.sub(r"0x[0-9a-fA-F]{7,}", "0x...", text).split())
    return text if len(text) <= limit else text[: limit - 3] + "..."


def show(value: Any) -> str:
    """Word a value that a check found or expected."""
    classes = value if isinstance(value, tuple) else (value,)
    if classes and all(isinstance(each, type) for each in classes):
        return " or ".join("None" if each is NoneType else each.__name__ for each in classes)
    if isinstance(value, Exception):
        return tidy(f"{type(value).__name__}: {value}")
    return tidy(value if isinstance(value, str) else repr(value))
