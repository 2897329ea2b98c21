"""Bad usage and bad input."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class BadInput(Exception):
    """Its message names the cause, and is all that the user sees."""


def nearest(word: str, names: Iterable[str]) -> str:
    """A sentence that offers the names most like `word`, or all of them if they are few."""
    word = word[:200]  # Matching is quadratic, and the word may come from a file.
    spelled = {name.lower(): name for name in names}
    close = get_close_matches(word.lower(), spelled, 3, 0.6)
    if not close and len(spelled) <= 12:
        return f"Choose from {', '.join(spelled.values())}." if spelled else ""
    close = close or get_close_matches(word.lower(), spelled, 3, 0)
    return f"Did you mean {' or '.join(spelled[name] for name in close)}?"


def one_of(word: str, names: Iterable[str], what: str) -> str:
    """The name that `word` is, in any letter case."""
    spelled = {name.lower(): name for name in names}
    if word.strip().lower() not in spelled:
        raise BadInput(f"unknown {what} {word!r}. {nearest(word, spelled.values())}")
    return spelled[word.strip().lower()]


@contextmanager
def located(place: str) -> Iterator[None]:
    """Bad input inside is said to be at this place."""
    try:
        yield
    except BadInput as error:
        raise BadInput(f"{place}: {error}") from None
