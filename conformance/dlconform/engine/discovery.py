"""Turns words into targets, without importing any framework."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from dlconform.engine.environment import Environment
from dlconform.engine.kinds import all_kinds
from dlconform.workers.target import Target
from dlconform_reports.errors import BadInput
from dlconform_reports.model import BOTH, REFERENCE


def installed(environment: Environment | None = None) -> list[Target]:
    """List the targets that are tested when none is named."""
    environment = environment or Environment()
    return [each for kind in all_kinds().values() for each in kind.installed(environment)]


def resolve(words: Sequence[str], environment: Environment | None = None) -> list[Target]:
    """List the targets that these words name, each once."""
    environment = environment or Environment()
    targets: dict[str, Target] = {}
    for word in words:
        target = next(
            filter(None, (kind.parse(word, environment) for kind in all_kinds().values()))
        )
        if targets.setdefault(target.name, target) != target or target.name in (REFERENCE, BOTH):
            raise BadInput(f"the name {target.name!r} is taken. Rename the file of {word!r}.")
    return list(targets.values())


def anchored(word: str, anchor: Callable[[str], str]) -> str:
    """Apply `anchor` to the path in a word, if it has one."""
    return next(filter(None, (kind.anchored(word, anchor) for kind in all_kinds().values())), word)
