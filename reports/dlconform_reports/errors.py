"""Bad usage and bad input."""

from __future__ import annotations

from collections.abc import Iterable
from difflib import get_close_matches


class BadInput(Exception):
    """Its message names the cause, and is all that the user sees."""


def nearest(word: str, names: Iterable[str]) -> str:
    """A sentence that offers the names most like `word`, or all of them if they are few."""
    spelled = {name.lower(): name for name in names}
    close = get_close_matches(word.lower(), spelled, 3, 0.6)
    if not close and len(spelled) <= 12:
        return f"Choose from {', '.join(spelled.values())}." if spelled else ""
    close = close or get_close_matches(word.lower(), spelled, 3, 0)
    return f"Did you mean {' or '.join(spelled[name] for name in close)}?"
