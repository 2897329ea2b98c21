"""Reads and writes the generated tables of an expectations file.

A line for each rule on each route would be too much to review. So `[suite]` says once what each
rule tries, and `[[coverage]]` says once what a route accepts. A test is expected to accept what is
in both lists, and a table names only the exceptions.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
import tomlkit

from dlconform_reports.baseline import Baseline, FrameworkRecord, RouteRecord
from dlconform_reports.changes import EVERY_RULE
from dlconform_reports.coverage import Coverage, KindOutcome
from dlconform_reports.errors import BadInput
from dlconform_reports.model import Key
from dlconform_reports.outcomes import rank

TABLES = ("suite", "framework", "coverage")

_NOTICE = """\
# `dlconform expect` writes the rest of this file anew. It records what works, so that a run fails
# when a dtype, a layout or a route is lost, or when an outcome gets worse.
"""


class _SuiteTable(msgspec.Struct, forbid_unknown_fields=True):
    version: str
    rules: dict[str, list[str]]
    hypothesis: tuple[str, ...] = ()


class _FrameworkTable(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    device: str
    version: str
    left_out: dict[str, str] = {}


class _OutcomeRow(msgspec.Struct, forbid_unknown_fields=True):
    rule: str
    outcome: str
    of: list[str]
    condition: str = ""


class _CoverageTable(msgspec.Struct, forbid_unknown_fields=True):
    producer: str
    consumer: str
    protocol: str
    route: str
    device: str
    versions: dict[str, str]
    via: str = ""
    accepts: list[str] = []
    rules: dict[str, list[str]] = {}
    lacks: dict[str, list[str]] = {}
    cases: str = ""
    outcomes: list[_OutcomeRow] = []


class _GeneratedTables(msgspec.Struct):
    suite: _SuiteTable
    framework: list[_FrameworkTable] = []
    coverage: list[_CoverageTable] = []


def parse(data: dict[str, Any]) -> Baseline:
    """Return the baseline in a parsed file, which has none of these tables if 0.1.0 wrote it."""
    if not data.keys() & set(TABLES):
        return Baseline()
    try:
        tables = msgspec.convert(data, _GeneratedTables)
    except msgspec.ValidationError as error:
        advice = "Restore the generated tables, or delete them all and run `dlconform expect`."
        raise BadInput(f"{error}. {advice}") from None
    tried = {rule: frozenset(features) for rule, features in tables.suite.rules.items()}
    routes, frameworks = defaultdict(list), defaultdict(list)
    for table in tables.coverage:
        key = Key(EVERY_RULE, *(getattr(table, name) for name in Key._fields[1:]))
        routes[key].append(RouteRecord(table.versions, dict(_by_rule(table, tried))))
    for each in tables.framework:
        key = Key(EVERY_RULE, each.name, each.name, "", "", each.device)
        frameworks[key].append(FrameworkRecord({each.name: each.version}, each.left_out))
    suite = tables.suite
    return Baseline(suite.version, tried, dict(routes), dict(frameworks), suite.hypothesis)


def _by_rule(
    table: _CoverageTable, tried: Mapping[str, frozenset[str]]
) -> Iterator[tuple[str, Coverage]]:
    for prefix, names in table.rules.items():
        for rule in (f"{prefix}.{name}".removeprefix(".") for name in names):
            if rule not in tried:
                raise BadInput(f"a [[coverage]] table has the rule {rule!r}, which [suite] lacks")
            accepted = tried[rule].intersection(table.accepts).difference(table.lacks.get(rule, ()))
            rows = (row for row in table.outcomes if row.rule == rule)
            outcomes = (KindOutcome(k, row.condition, row.outcome) for row in rows for k in row.of)
            yield rule, Coverage(accepted, frozenset(outcomes), table.cases)


def render(baseline: Baseline) -> str:
    """Return the tables. Each rule in `baseline.rules` must list all that any route accepts."""
    tables = [_table("[suite]", _suite_lines(baseline))]
    for key, found in sorted(baseline.frameworks.items()):
        tables += (_table("[[framework]]", _framework_lines(key, each)) for each in found)
    for key, records in sorted(baseline.routes.items()):
        tables += (_table("[[coverage]]", _route_lines(key, r, baseline.rules)) for r in records)
    return _NOTICE + "\n".join(tables)


Lines = Iterator[tuple[list[str], object]]


def _table(header: str, lines: Lines) -> str:
    rows = (f"{tomlkit.key(path).as_string()} = {_value(value)}\n" for path, value in lines)
    return f"{header}\n{''.join(rows)}"


def _value(value: object) -> str:
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update(value)
        return table.as_string()
    if isinstance(value, tuple):
        return "[\n" + "".join(f"    {_value(row)},\n" for row in value) + "]"
    return tomlkit.item(value).as_string()


def _suite_lines(baseline: Baseline) -> Lines:
    yield ["version"], baseline.suite
    if baseline.hypothesis:
        yield ["hypothesis"], list(baseline.hypothesis)
    for rule, features in sorted(baseline.rules.items()):
        yield ["rules", rule], sorted(features)


def _framework_lines(key: Key, record: FrameworkRecord) -> Lines:
    yield ["name"], key.producer
    yield ["device"], key.device
    yield ["version"], record.versions[key.producer]
    for piece, why in sorted(record.left_out.items()):
        yield ["left_out", piece], why


def _route_lines(key: Key, record: RouteRecord, tried: Mapping[str, frozenset[str]]) -> Lines:
    for name in Key._fields[1:]:
        if getattr(key, name) or name != "via":
            yield [name], getattr(key, name)
    yield ["versions"], dict(record.versions)
    by_rule = dict(sorted(record.by_rule.items()))
    accepts = {feature for coverage in by_rule.values() for feature in coverage.accepted}
    yield ["accepts"], sorted(accepts)
    for prefix, names in _grouped(rule.rpartition(".")[::2] for rule in by_rule).items():
        yield ["rules", prefix], names
    for rule, coverage in by_rule.items():
        if lacking := (tried[rule] & accepts) - coverage.accepted:
            yield ["lacks", rule], sorted(lacking)
    if cases := {coverage.cases for coverage in by_rule.values() if coverage.outcomes}:
        yield ["cases"], min(cases) if len(cases) == 1 else ""
        yield ["outcomes"], tuple(row for each in by_rule.items() for row in _outcome_rows(*each))


def _outcome_rows(rule: str, coverage: Coverage) -> Iterator[dict[str, object]]:
    ordered = sorted(coverage.outcomes, key=lambda o: (rank(o.outcome), o.condition, o.kind))
    alike = _grouped(((each.outcome, each.condition), each.kind) for each in ordered)
    for (outcome, condition), kinds in alike.items():
        conditions = {"condition": condition} if condition else {}
        yield {"rule": rule, "outcome": outcome, **conditions, "of": kinds}


def _grouped(pairs: Iterable[tuple[Any, str]]) -> dict[Any, list[str]]:
    groups = defaultdict(list)
    for group, member in pairs:
        groups[group].append(member)
    return groups
