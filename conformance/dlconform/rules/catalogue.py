"""Every rule, by id."""

from __future__ import annotations

from dlconform.rules import (
    aliasing,
    dtype,
    layout_export,
    layout_import,
    ownership_export,
    ownership_import,
    pairs,
    protocol_export,
    protocol_import,
    stream_pairs,
    streams,
    writability,
)
from dlconform.rules.definition import Rule

AREAS = ("ownership", "aliasing", "writability", "layout", "dtype", "protocol", "streams")
SIDES = ("export", "import", "pair")

_MODULES = (
    ownership_export,
    ownership_import,
    aliasing,
    writability,
    layout_export,
    layout_import,
    dtype,
    protocol_export,
    protocol_import,
    pairs,
    streams,
    stream_pairs,
)
_FOUND = [
    value for module in _MODULES for value in vars(module).values() if isinstance(value, Rule)
]

RULES = {
    rule.id: rule
    for rule in sorted(_FOUND, key=lambda rule: (AREAS.index(rule.area), SIDES.index(rule.side)))
}
