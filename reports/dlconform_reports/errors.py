"""Defines the error for bad usage or input, and helps to word its messages."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class BadInput(Exception):
    """Reports bad usage or input. The user sees only its message, which names the cause."""


def nearest(word: str, names: Iterable[str]) -> str:
    """Return a sentence that offers the names most like `word`, or all if they are few."""
    word = word[:200]  # Matching is quadratic, and the word may come from a file.
    spelled = {name.lower(): name for name in names}
    close = get_close_matches(word.lower(), spelled, 3, 0.6)
    if not close and len(spelled) <= 12:
        return f"Choose from {', '.join(spelled.values())}." if spelled else ""
    close = close or get_close_matches(word.lower(), spelled, 3, 0)
    return f"Did you mean {' or '.join(spelled[name] for name in close)}?"


def one_of(word: str, names: Iterable[str], what: str) -> str:
    """Return the name that matches `word` in any letter case, or raise BadInput."""
    spelled = {name.lower(): name for name in names}
    if word.strip().lower() not in spelled:
        raise BadInput(f"unknown {what} {word!r}. {nearest(word, spelled.values())}")
    return spelled[word.strip().lower()]


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put `place` before the message of any BadInput that is raised inside."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{place}: {error}") from None
