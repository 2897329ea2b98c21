"""Reads the expectations file, which lists the failures that a project knows of."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from dlconform_reports import disk, files, toml
from dlconform_reports.changes import Change, Kind, ResultState, compare
from dlconform_reports.errors import BadInput, located, one_of
from dlconform_reports.model import REFERENCE, Key, Result, Run, Verdict

FORMAT = 1
#: The rule of the one entry which says that there is no route, and so stands for every rule.
EVERY_RULE = "*"
HEADER = re.compile(r"""^[ \t]*\[\[[ \t]*["']?expect["']?[ \t]*\]\]""", re.MULTILINE)

_REQUIRED = ("rule", "producer", "consumer", "protocol", "route", "device", "verdict")
_OPTIONAL = ("via", "findings", "reason", "issue", "versions")
_VERDICTS = [verdict for verdict in Verdict if verdict.accuses or verdict is Verdict.UNSUPPORTED]


@dataclass(frozen=True)
class Vocabulary:
    """Holds the names that an expectations file may use, in any letter case."""

    rules: Collection[str]
    protocols: Collection[str]
    devices: Collection[str]
    #: Those at hand. Any other name may be that of a framework which is not installed here.
    frameworks: Collection[str]

    def respell(self, key: Key) -> Key:
        if (key.rule == EVERY_RULE) == bool(key.route):
            raise BadInput(f'rule = "{EVERY_RULE}" and route = "" go together, and only so')
        names = {name.lower(): name for name in (REFERENCE, *self.frameworks)}
        return key._replace(
            rule=one_of(key.rule, self.rules, "rule") if key.route else EVERY_RULE,
            producer=names.get(key.producer.lower(), key.producer),
            consumer=names.get(key.consumer.lower(), key.consumer),
            via=names.get(key.via.lower(), key.via),
            protocol=one_of(key.protocol, self.protocols, "protocol"),
            device=one_of(key.device, self.devices, "device"),
        )


@dataclass(frozen=True)
class Entry:
    key: Key
    state: ResultState
    reason: str = ""
    issue: str = ""
    #: Frameworks, each with the range of its versions in which the entry holds.
    versions: tuple[tuple[str, SpecifierSet], ...] = ()

    def holds_in(self, run: Run) -> bool:
        return all(
            name in run.targets and _is_within(run.targets[name].version, specifiers)
            for name, specifiers in self.versions
        )


def _is_within(version: str, specifiers: SpecifierSet) -> bool:
    """Tell whether a version is in a range.

    A development build of 2.14 counts as 2.14. By PEP 440 it is neither <2.14 nor >=2.14.
    """
    try:
        parsed = Version(version)
    except InvalidVersion:
        return False
    exact = any(re.search(r"[a-z+]", each.version, re.IGNORECASE) for each in specifiers)
    return specifiers.contains(parsed if exact else parsed.base_version, prereleases=True)


def entry_key(key: Key) -> Key:
    """Return the key of the entry that would apply to a result."""
    return key if key.route else key._replace(rule=EVERY_RULE)


class Expectations:
    def __init__(self, path: Path, entries: Iterable[Entry]) -> None:
        self.path, self.entries = path, list(entries)
        self._by_key: dict[Key, list[Entry]] = defaultdict(list)
        for entry in sorted(self.entries, key=lambda entry: not entry.versions):
            self._by_key[entry.key].append(entry)

    @property
    def finding_ids(self) -> set[str]:
        return {id for entry in self.entries for id in entry.state.findings}

    def entry_for(self, key: Key, run: Run) -> Entry | None:
        """Return the first entry whose versions fit the run, or else the one that names none."""
        return next((e for e in self._by_key.get(entry_key(key), ()) if e.holds_in(run)), None)

    def departure(self, result: Result, run: Run) -> Change | None:
        entry = self.entry_for(result.key, run)
        # A skip needs no entry. An error is never expected, and has its own exit status.
        needs_none = result.verdict is Verdict.SKIP and not (entry and result.route)
        if needs_none or result.verdict is Verdict.ERROR:
            return None
        change = compare(entry.state if entry else ResultState(), result, run, "expected")
        return change and replace(change, key=entry_key(change.key))

    def unmatched(self, run: Run, keys: Iterable[Key]) -> Iterator[Entry]:
        """Yield the entries that the run selected, but that match none of its result `keys`."""
        met = {key for key in keys if key.route}
        routed = {entry_key(key._replace(route="")) for key in met}
        for entry in self.entries:
            due = run.covers(entry.key) if entry.key.route else entry.key in routed
            if due and entry.key not in met and entry.holds_in(run):
                yield entry

    def leftovers(self, run: Run, keys: Iterable[Key]) -> Iterator[Change]:
        for entry in self.unmatched(run, keys):
            now = "there is no such result" if entry.key.route else "now there is a route"
            excused = not entry.key.route and bool(run.partners & set(entry.key.frameworks))
            text = f"expected {entry.state.verdict}, but {now}"
            yield Change(Kind.UNMATCHED, entry.key, text, excused=excused)


def load(path: Path, vocabulary: Vocabulary) -> Expectations:
    with disk.reading(path):
        return Expectations(path, parse(toml.read(path), vocabulary))


def parse(text: str, vocabulary: Vocabulary) -> list[Entry]:
    tables = _tables(toml.parse(text))
    lines = [at for at, line in enumerate(text.split("\n"), 1) if HEADER.match(line)]
    entries: dict[tuple[object, ...], tuple[Entry, str]] = {}
    for at, table in enumerate(tables):
        place = f"the entry at line {lines[at]}" if len(lines) == len(tables) else f"entry {at + 1}"
        with located(place):
            entry = _entry(table, vocabulary)
            if twin := entries.get((entry.key, entry.versions)):
                raise BadInput(f"it repeats {twin[1]}")
        entries[entry.key, entry.versions] = entry, place
    return [entry for entry, _ in entries.values()]


def _tables(data: dict[str, Any]) -> list[dict[str, Any]]:
    files.check_format(data, FORMAT)
    _check_keys(data, ["format"], ["expect"])
    tables = data.get("expect", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise BadInput("each entry must start with [[expect]]")
    return tables


def _check_keys(table: dict[str, Any], required: Iterable[str], optional: Iterable[str]) -> None:
    for key in table:
        if (meant := one_of(key, [*required, *optional], "key")) != key:
            raise BadInput(f"unknown key {key!r}. Did you mean {meant}?")
    if missing := [key for key in required if key not in table]:
        raise BadInput(f"it has no {missing[0]!r}")


def _entry(table: dict[str, Any], vocabulary: Vocabulary) -> Entry:
    _check_keys(table, _REQUIRED, _OPTIONAL)
    parts = (toml.string(table.get(name, ""), name).strip() for name in Key._fields)
    key = vocabulary.respell(Key(*parts))
    reason, issue = (toml.string(table.get(name, ""), name) for name in ("reason", "issue"))
    return Entry(key, _state(table), reason, issue, _versions(table.get("versions", {}), key))


def _state(table: dict[str, Any]) -> ResultState:
    verdict = Verdict(one_of(toml.string(table["verdict"], "verdict"), _VERDICTS, "verdict"))
    ids = frozenset(
        id.strip().lower() for id in toml.strings(table.get("findings", []), "findings")
    )
    if verdict.accuses != bool(ids):
        raise BadInput(
            f"the verdict {verdict} {'takes no' if ids else 'needs the ids of its'} findings"
        )
    return ResultState(verdict, ids)


def _versions(table: object, key: Key) -> tuple[tuple[str, SpecifierSet], ...]:
    if not isinstance(table, dict):
        raise BadInput('versions must be a table, such as { torch = ">=2.5,<2.9" }')
    ranges = {}
    for name, text in table.items():
        try:
            specifiers = SpecifierSet(toml.string(text, f"versions.{name}"))
        except InvalidSpecifier:
            raise BadInput(f'versions.{name} is {text!r}, not a range like ">=2.5,<2.9"') from None
        ranges[one_of(name, key.frameworks, "framework")] = specifiers
    return tuple(sorted(ranges.items()))
