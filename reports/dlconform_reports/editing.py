"""Edits the text of an expectations file, and keeps what people wrote in it."""

from __future__ import annotations

from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import AoT, Array, Comment, InlineTable, Null, SingleKey, Table, Whitespace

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


class _Block(NamedTuple):
    """One table of the file, or what stands before the first."""

    name: str = ""
    #: Its text, with the comments right above and below it.
    text: str = ""
    #: What follows from the next empty line on, which may be the title of the next section.
    tail: str = ""

    @property
    def whole(self) -> str:
        return self.text + self.tail

    @property
    def remains(self) -> str:
        """What stays in the file if the table goes."""
        return self.tail.partition("\n")[2]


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
    tables, old_bugs = ([each for each in blocks if each.name == n] for n in ("expect", "bug"))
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
    leaving: dict[object, _Block] = {table.key: block for table, block in pairs if table in gone}
    for old, now, block in zip(known.bugs, groups.bugs, old_bugs, strict=False):
        leaving |= {} if now.findings else {(each.key, each.bug): block for each in old.findings}
    bugs = []
    for at, bug in enumerate(groups.bugs):
        places = ((each.key, each.bug) if each.bug else each.key for each in groups.origins[at])
        comments = (c for p in places if p in leaving for c in _comments_in(leaving[p], edits))
        was, block = (known.bugs[at], old_bugs[at]) if at < len(old_bugs) else (None, _Block())
        bugs.append(_bug_block(block, was, bug, [*dict.fromkeys(comments)]))
    changed = {each.entry: each for each in edits.changed}
    new = dict(list(enumerate(bugs))[len(old_bugs) :])

    def replaced(table: Entry, block: _Block) -> str:
        """Put a new bug where its first table stood, so that titles of sections stay true."""
        heirs = [at for at in new if any(each.key == table.key for each in groups.origins[at])]
        return "".join(f"{new.pop(at)}\n" for at in heirs) + block.remains

    edited = {
        "bug": iter(bugs),
        "expect": (
            replaced(table, block) if table in gone else _edited(block, changed.get(table))
            for table, block in pairs
        ),
    }
    body = (next(edited[n]) if n in edited else tail.lstrip("\n") for n, _, tail in blocks)
    text = (_with_format(head.whole) + "".join(body)).rstrip("\n") + "\n"
    text += "".join(f"\n{block}" for block in new.values())
    if baseline == Baseline() and not unsupported:
        return text
    return f"{text}\n{baseline_toml.render(baseline, unsupported)}"


def _comments_in(block: _Block, edits: Edits) -> list[str]:
    """List the comments that people wrote in a table and right around it."""
    items = (
        each
        for each in _items(tomlkit.parse(block.text))
        if not isinstance(each, Null | Whitespace)
    )
    found = (each.trivia.comment.strip() for each in items)
    ours = {"", f"# {_SIMULATED}", *(f"# {one_line(text)}" for text in edits.generated)}
    return [each for each in found if each not in ours and not each.startswith(_WHY)]


def commented(text: str, known: Expectations, edits: Edits) -> set[Entry]:
    """Return the [[expect]] tables in which people have written a comment."""
    blocks = (each for each in _split(text) if each.name == "expect")
    pairs = zip(known.tables, blocks, strict=False)
    return {table for table, block in pairs if _comments_in(block, edits)}


def _with_format(head: str) -> str:
    document = tomlkit.parse(head)
    document["format"] = FORMAT
    return tomlkit.dumps(document)


def _split(text: str) -> list[_Block]:
    """Split the file into its head and its tables.

    tomlkit gives the comments above a table to the one before, so they are handed on here.
    """
    pieces, blocks, above = _in_file_order(text), [], ""
    for piece in pieces:
        lines, own = deque(piece.tail.split("\n")), above
        end, above = lines.pop(), ""
        while piece is not pieces[-1] and lines and lines[-1].strip():
            above = f"{lines.pop()}\n{above}"
        below = "".join(f"{line}\n" for line in takewhile(str.strip, lines))
        rest = "\n".join([*lines, end]).removeprefix(below)
        below, rest = (below, rest) if "\n" in rest else (below + rest, "")
        blocks.append(_Block(piece.name, own + piece.text + below, rest))
    return blocks


def _in_file_order(text: str) -> list[_Block]:
    """List the head and the tables, each with all the comments and empty lines that end it.

    tomlkit gathers the tables of one name in one place, so the text must show which comes next.
    """
    head, queues = [], []
    try:
        for key, item in tomlkit.parse(text).body:
            if key is not None and isinstance(item, AoT):
                queues.append(deque(_entry(key.key, each) for each in item.body))
            elif key is not None and isinstance(item, Table) and not key.is_dotted():
                queues.append(deque([_piece(key.key, [(key, item)])]))
            else:
                head.append((key, item))
    except TOMLKitError as error:
        raise BadInput(f"it cannot be edited: {error}") from None
    pieces = [_piece("", head)]
    at = len(pieces[0].whole)
    while queue := next((q for q in queues if q and text.startswith(q[0].whole, at)), None):
        pieces.append(queue.popleft())
        at += len(pieces[-1].whole)
    if at != len(text):
        line = text.count("\n", 0, at) + 1
        raise BadInput(f"the table at line {line} must have its parts together, spelled alike")
    return pieces


def _entry(name: str, table: Table) -> _Block:
    key = SingleKey(name, original=table.display_name)
    return _piece(name, [(key, AoT([table], parsed=True))])


def _piece(name: str, body: list[Any]) -> _Block:
    document = tomlkit.TOMLDocument()
    document.body.extend(body)
    ending = takewhile(lambda e: isinstance(e, Comment | Whitespace), [*_items(document)][::-1])
    text, tail = document.as_string(), "".join([each.as_string() for each in ending][::-1])
    return _Block(name, text.removesuffix(tail), tail)


def _items(item: Any) -> Iterator[Any]:
    """Yield tomlkit's items in the order in which their comments would stand."""
    if isinstance(item, Table):
        yield item
    if isinstance(item, AoT | Array):
        parts = item.body if isinstance(item, AoT) else [*item._iter_items()]
    else:
        container = item.value if isinstance(item, Table | InlineTable) else item
        parts = [each for _, each in getattr(container, "body", ())]
    for part in parts:
        yield from _items(part)
    if not isinstance(item, AoT | Table | tomlkit.TOMLDocument):
        yield item


def _bug_block(block: _Block, old: KnownBug | None, bug: KnownBug, comments: Sequence[str]) -> str:
    """Write a bug's table, or bring the one in `block` up to date."""
    if not bug.findings:
        return block.remains
    if bug == old:
        return block.whole
    document: Any = tomlkit.parse((block.text.rstrip("\n") or "[[bug]]") + "\n")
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
    return "".join(f"{each}\n" for each in comments) + tomlkit.dumps(document) + block.tail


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


def _edited(block: _Block, observed: Observed | None) -> str:
    """Edit an [[expect]] table that cannot become part of a bug's."""
    if observed is None:
        return block.whole
    document: Any = tomlkit.parse(block.text.rstrip("\n") + "\n")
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
    return tomlkit.dumps(document) + block.tail
