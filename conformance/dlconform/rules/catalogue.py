"""Every rule, by id."""

from __future__ import annotations

from functools import cache

from dlconform.dtypes import DTYPES
from dlconform.rules import (
    aliasing,
    aliasing_pairs,
    concurrency,
    device_memory,
    dtype,
    function_calls,
    function_ownership,
    function_results,
    layout_export,
    layout_import,
    ownership_export,
    ownership_import,
    ownership_pairs,
    pairs,
    protocol_export,
    protocol_forms,
    protocol_import,
    stream_pairs,
    stream_settings,
    streams,
    writability,
)
from dlconform.rules.definition import AREAS, DECLARED, DECLARED_FOR_FUNCTIONS, SIDES, Rule

__all__ = [
    "AREAS",
    "BASELINES",
    "FUNCTION_RULES",
    "GENERAL",
    "REPEATING",
    "RULES",
    "SIDES",
    "rules_reporting",
]

#: Within an area and a side, rules stand in the order of their modules here.
_MODULES = (
    ownership_export,
    ownership_import,
    concurrency,
    aliasing,
    writability,
    layout_export,
    layout_import,
    dtype,
    protocol_export,
    protocol_forms,
    protocol_import,
    ownership_pairs,
    aliasing_pairs,
    pairs,
    streams,
    stream_settings,
    device_memory,
    stream_pairs,
    function_calls,
    function_ownership,
    function_results,
)


def _place(rule: Rule) -> tuple[int, int, int]:
    module = [each.__name__ for each in _MODULES].index(rule.body.__module__)
    return AREAS.index(rule.area), SIDES.index(rule.side), module


#: The rules of `check` and `check_result`.
FUNCTION_RULES = {rule.id: rule for rule in sorted(DECLARED_FOR_FUNCTIONS.values(), key=_place)}


class _Catalogue(dict[str, Rule]):
    """Lists the rules about frameworks, and looks up those about functions too."""

    def __missing__(self, id: str) -> Rule:
        return FUNCTION_RULES[id]


RULES = _Catalogue((rule.id, rule) for rule in sorted(DECLARED.values(), key=_place))

#: For each side, the rule that has the plainest case.
BASELINES = {rule.side: rule for rule in RULES.values() if rule.baseline is not None}
#: For each side, the rule that only reads, and gets every combination.
GENERAL = {rule.side: rule for rule in RULES.values() if rule.general}
#: For each side, the rule that repeats a plain exchange many times.
REPEATING = {rule.side: rule for rule in RULES.values() if rule.repeats > 1}


@cache
def rules_reporting(feature: str) -> list[Rule]:
    """List the import rules that report a dtype or a layout feature which fails by itself."""
    imports = [rule for rule in RULES.values() if rule.side == "import"]
    if feature in DTYPES:
        return [*(rule for rule in imports if rule.reports_dtypes), BASELINES["import"]]
    return [rule for rule in imports if rule.cases == feature] or [BASELINES["import"]]
