"""Edits the text of an expectations file, and keeps what people wrote in it."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import tomlkit

from dlconform_reports import baseline_toml, toml
from dlconform_reports.baseline import Baseline
from dlconform_reports.entries import Entry
from dlconform_reports.errors import BadInput
from dlconform_reports.expectations import FORMAT, Expectations
from dlconform_reports.known_bugs import KnownBug, row_of
from dlconform_reports.model import SIMULATED, Verdict
from dlconform_reports.regrouping import Observed, Regrouping
from dlconform_reports.wording import one_line

#: Starts a comment that format 1 has from us.
_WHY = "# as reported: "
_SIMULATED = "simulated"
_WRITTEN = ("bug", "expect")
_NAMES = "|".join((*_WRITTEN, *baseline_toml.TABLES))
_HEADER = re.compile(rf"""^[ \t]*\[\[?[ \t]*["']?({_NAMES})["']?[ \t]*\]""", re.MULTILINE)
_STRING_OR_COMMENT = re.compile(
    r'''"""(?:\\.|.)*?"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"])*"|'[^']*'|(#[^\n]*)''', re.DOTALL
)


class _TableText(NamedTuple):
    """Holds the name of a table, and its text with the comments right above it."""

    name: str
    text: str


@dataclass
class Edits:
    """Lists the changes to what an expectations file says of results."""

    added: list[Observed] = field(default_factory=list)
    #: The [[expect]] tables that are edited where they stand.
    changed: list[Observed] = field(default_factory=list)
    removed: list[Entry] = field(default_factory=list)
    #: The title of each bug in the report, by its id.
    titles: Mapping[str, str] = field(default_factory=dict)
    #: The comments that we wrote ourselves, which need not outlive their table.
    generated: Collection[str] = ()

    def __bool__(self) -> bool:
        return bool(self.added or self.changed or self.removed)


def apply(edits: Edits, text: str, known: Expectations, baseline: Baseline) -> str:
    """Return the text of `known` with these edits, and with `baseline` in its generated table."""
    head, *blocks = _split(text)
    tables, old_bugs = ([each.text for each in blocks if each.name == n] for n in ("expect", "bug"))
    written = toml.parse(head.text).keys() - {"format"}
    if written or (len(tables), len(old_bugs)) != (len(known.tables), len(known.bugs)):
        raise BadInput("each entry must start with [[bug]], and each other table with its name")
    gone = {part for entry in edits.removed for part in entry.parts or [entry]}
    unsupported = [each for each in known.unsupported if each not in gone]
    groups = Regrouping(known.bugs)
    groups.drop(gone)
    for each in edits.added:
        groups.add(each, edits.titles)
        if each.state.verdict is Verdict.UNSUPPORTED:
            unsupported.append(Entry(each.entry.key, each.state, versions=each.entry.versions))

    # The comments of a table that goes follow its findings.
    pairs = list(zip(known.tables, tables, strict=True))
    leaving: dict[object, str] = {table.key: block for table, block in pairs if table in gone}
    for old, now, block in zip(known.bugs, groups.bugs, old_bugs, strict=False):
        leaving |= {} if now.findings else {(each.key, each.bug): block for each in old.findings}
    bugs = []
    for at, bug in enumerate(groups.bugs):
        places = ((each.key, each.bug) if each.bug else each.key for each in groups.origins[at])
        comments = (c for place in places for c in comments_in(leaving.get(place, ""), edits))
        was, block = (known.bugs[at], old_bugs[at]) if at < len(old_bugs) else (None, "")
        bugs.append(_bug_block(block, was, bug, [*dict.fromkeys(comments)]))
    changed = {each.entry: each for each in edits.changed}
    new = dict(list(enumerate(bugs))[len(old_bugs) :])

    def replaced(table: Entry, block: str) -> str:
        """Put a new bug where its first table stood, so that titles of sections stay true."""
        heirs = [at for at in new if any(each.key == table.key for each in groups.origins[at])]
        return "".join(f"{new.pop(at)}\n" for at in heirs) + _without(block)

    edited = {
        "bug": iter(bugs),
        "expect": (
            replaced(table, block) if table in gone else _edited(block, changed.get(table))
            for table, block in pairs
        ),
    }
    body = (next(edited[n]) if n in edited else _cut(block)[1].lstrip("\n") for n, block in blocks)
    text = (_with_format(head.text) + "".join(body)).rstrip("\n") + "\n"
    text += "".join(f"\n{block}" for block in new.values())
    if baseline == Baseline() and not unsupported:
        return text
    return f"{text}\n{baseline_toml.render(baseline, unsupported)}"


def comments_in(block: str, edits: Edits) -> list[str]:
    """List the comments that people wrote in a table and right around it."""
    found = (each.strip() for each in _STRING_OR_COMMENT.findall(_cut(block)[0]))
    ours = {"", f"# {_SIMULATED}", *(f"# {one_line(text)}" for text in edits.generated)}
    return [each for each in found if each not in ours and not each.startswith(_WHY)]


def commented(text: str, known: Expectations, edits: Edits) -> set[Entry]:
    """Return the [[expect]] tables in which people have written a comment."""
    blocks = (each.text for each in _split(text) if each.name == "expect")
    pairs = zip(known.tables, blocks, strict=False)
    return {table for table, block in pairs if comments_in(block, edits)}


def _with_format(head: str) -> str:
    document = tomlkit.parse(head)
    document["format"] = FORMAT
    return tomlkit.dumps(document)


def _split(text: str) -> list[_TableText]:
    """Split the file into its head and its tables, each with the comments right above it.

    tomlkit cannot do this. It gives those comments to the table before, and gathers all entries in
    one place, after which nothing shows which entry a comment stood above.
    """
    blocks: list[_TableText] = []
    name, start = "", 0
    for header in _HEADER.finditer(text):
        lines = text[start : header.start()].split("\n")[:-1]
        while lines and lines[-1].lstrip().startswith("#") and _is_whole(lines[:-1]):
            lines.pop()
        if _is_whole(lines):  # Or else what looks like a header is inside a string.
            blocks.append(_TableText(name, "".join(f"{line}\n" for line in lines)))
            name, start = header[1], start + len(blocks[-1].text)
    return [*blocks, _TableText(name, text[start:])]


def _is_whole(lines: list[str]) -> bool:
    try:
        toml.parse("\n".join(lines))
    except BadInput:
        return False
    return True


def _cut(block: str) -> tuple[str, str]:
    """Split off the comments after an empty line, which may be the title of the next section."""
    tail = re.search(r"\n[ \t]*\n((?:[ \t]*(?:#.*)?\n)*+[ \t]*(?:#.*)?)\Z", block)
    end = tail.start() + 1 if tail and _is_whole([block[: tail.start()]]) else len(block)
    return block[:end], block[end:]


def _without(block: str) -> str:
    return _cut(block)[1].partition("\n")[2]


def _bug_block(block: str, old: KnownBug | None, bug: KnownBug, comments: Sequence[str]) -> str:
    """Write a bug's table, or bring the one in `block` up to date."""
    if not bug.findings:
        return _without(block)
    if bug == old:
        return block
    text, tail = _cut(block or "[[bug]]\n")
    document: Any = tomlkit.parse(text.rstrip("\n") + "\n")
    table = document["bug"][0]
    values = {"id": bug.id, "title": one_line(bug.title), "verdict": str(bug.verdict)}
    for name, value in {**values, "reason": bug.reason, "issue": bug.issue}.items():
        if value and (old is None or getattr(old, name) != getattr(bug, name)):
            table[name] = value
    if old is None:
        if any(each.key.device == SIMULATED for each in bug.findings):
            table.value.item("verdict").comment(_SIMULATED)
        if bug.versions:
            table["versions"] = toml.inline({name: str(each) for name, each in bug.versions})
        table["findings"] = tomlkit.array()
    _set_rows(table["findings"], old.findings if old else (), bug)
    return "".join(f"{each}\n" for each in comments) + tomlkit.dumps(document) + tail


def _set_rows(rows: Any, before: Sequence[Entry], bug: KnownBug) -> None:
    """Edit the list of findings line by line, so that a comment stays with its own."""
    wanted = {(each.key, each.state.findings): row_of(each, bug.verdict) for each in bug.findings}
    for at, entry in reversed(list(enumerate(before))):
        if (row := wanted.pop((entry.key, entry.state.findings), None)) is None:
            del rows[at]
        elif rows[at] != row:
            rows[at] = toml.inline(row)
    rows.extend(map(toml.inline, wanted.values()))
    if len(rows) > 1:
        rows.multiline(True)


def _edited(block: str, observed: Observed | None) -> str:
    """Edit an [[expect]] table that cannot become part of a bug's."""
    if observed is None:
        return block
    text, tail = _cut(block)
    document: Any = tomlkit.parse(text.rstrip("\n") + "\n")
    table, state = document["expect"][0], observed.state
    table["verdict"] = str(state.verdict)
    values = {
        "findings": sorted(state.findings),
        "affects": {id: sorted(features) for id, features in sorted(state.affects)},
        "intermittent": {id: str(verdict) for id, verdict in sorted(state.intermittent)},
    }
    for name, value in values.items():
        if not value:
            table.pop(name, None)
        elif table.get(name) != value:
            table[name] = toml.inline(value)
    return tomlkit.dumps(document) + tail
