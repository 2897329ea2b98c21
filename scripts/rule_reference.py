"""Prints docs/rules.md from the rules themselves: `python scripts/rule_reference.py`."""

from __future__ import annotations

from collections.abc import Iterator

from dlconform.cases.families import FAMILIES
from dlconform.rules.catalogue import AREAS, RULES
from dlconform.rules.definition import Rule

INTRODUCTION = """\
# Rules

This page is generated from the rules by `python scripts/rule_reference.py > docs/rules.md`.
`dlconform explain RULE` shows the same for one rule.

An id is `area.side.name`. Under `export` the framework produces and the reference peer consumes.
Under `import` the reference produces. A `pair` rule runs between real frameworks. A rule runs once
for each protocol and route to which it applies.

| Level | Breaking it is | Basis |
|---|---|---|
| `must` | `fail` | The cited source requires it. |
| `should` | `warn` | The cited source recommends it, or dlconform does and says so. |
| `hazard` | `hazard` | No specification forbids it, but a user can lose or corrupt data. |

- A clean refusal breaks no rule unless the rule says so.
- Wrong values are `fail` and a dead process is `crash` at any level. Under a `hazard` rule both
  are `hazard`.
- On a protocol or route that none of its sources covers, a `must` rule counts as `should`.
- The array API standard only recommends its semantics to a library that does not claim the
  standard. Such a library's findings say so.
- Where a route takes a bare capsule, dlconform makes the `__dlpack__` call, so the rules about that
  call are `unsupported`.
"""


def section(rule: Rule) -> Iterator[str]:
    yield f"\n### `{rule.id}`\n"
    yield from (f"{text}\n" for text in (rule.summary, rule.details) if text)
    varying = f", varying {' and '.join(rule.vary)}" if rule.vary else ""
    yield f"- **Level:** {rule.level}"
    yield f"- **Protocols:** {', '.join(rule.protocols)}"
    yield f"- **Cases:** {FAMILIES[rule.cases].description}{varying}"
    for source in rule.citations:
        yield f"- **Source:** [{source}]({source.url})" if source.url else f"- **Source:** {source}"


def page() -> Iterator[str]:
    yield INTRODUCTION
    yield " · ".join(f"[{area}](#{area})" for area in AREAS)
    for area in AREAS:
        yield f"\n## {area}"
        for rule in RULES.values():
            if rule.area == area:
                yield from section(rule)


if __name__ == "__main__":
    print("\n".join(page()))
