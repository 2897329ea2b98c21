"""Turns ids and globs into rules."""

from __future__ import annotations

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from dlconform.rules.catalogue import FUNCTION_RULES, RULES
from dlconform.rules.definition import Rule
from dlconform_reports.errors import BadInput, nearest


def select_rules(globs: Sequence[str]) -> list[Rule]:
    """Return the rules that match any of these globs.

    `layout` and `layout.import` select all that lies under them, as `layout.*` does.
    """
    chosen: set[str] = set()
    for glob in globs or ["*"]:
        patterns = glob.strip().lower(), f"{glob.strip().lower()}.*"
        matches = {id for id in RULES if any(fnmatchcase(id, pattern) for pattern in patterns)}
        if not matches:
            raise BadInput(f"no rule matches {glob!r}. {_nearest_rules(glob)}")
        chosen |= matches
    return [rule for id, rule in RULES.items() if id in chosen]


def find_rule(id: str) -> Rule:
    """Return the rule with this id in any letter case, or raise BadInput with the nearest."""
    if id.lower() not in RULES and id.lower() not in FUNCTION_RULES:
        raise BadInput(f"unknown rule {id!r}. {_nearest_rules(id)}")
    return RULES[id.lower()]


def _nearest_rules(word: str) -> str:
    bare = re.sub(r"[*?]", "", word).strip(".").lower()
    containing = [id for id in RULES if bare and bare in id]
    if containing:
        return f"Did you mean {' or '.join(containing[:3])}?"
    prefixes = {f"{id.rsplit('.', cut)[0]}.*" for id in RULES for cut in (1, 2)}
    return nearest(word, [*RULES, *sorted(prefixes)])
