"""Updates an expectations file from a report, and keeps what people wrote in it."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import tomlkit
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from dlconform_reports import disk, expectations, toml
from dlconform_reports.changes import ResultState, own_findings
from dlconform_reports.errors import BadInput, located
from dlconform_reports.expectations import HEADER, Entry, Expectations, Vocabulary, entry_key
from dlconform_reports.model import SIMULATED, Key, Report, Result, Run, Verdict
from dlconform_reports.wording import one_line

PREAMBLE = f"""\
# The known departures from passing. `dlconform expect REPORT -o FILE` updates this file, and keeps
# your comments and each entry's `reason`, `issue` and `versions`.
format = {expectations.FORMAT}
"""

#: Starts the one comment that is ours to replace.
_WHY = "# as reported: "

Sighting = tuple[Result, Run]


@dataclass
class Edits:
    added: list[tuple[Entry, Sighting]] = field(default_factory=list)
    changed: dict[Entry, Sighting] = field(default_factory=dict)
    removed: list[Entry] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.added or self.changed or self.removed)


def record(report: Report, path: Path, vocabulary: Vocabulary) -> Edits:
    with disk.reading(path):
        saved = toml.read(path) if path.is_file() else ""
        text = saved.replace("\r\n", "\n") if saved.strip() else PREAMBLE
        known = Expectations(path, expectations.parse(text, vocabulary))
    done = Edits()
    # Removing an entry for some versions may uncover one for all, so one round is not enough.
    while edits := _edits(report, known):
        with located(f"cannot update {path}"):
            text, before = _apply(edits, text, known.entries), text
            known = Expectations(path, expectations.parse(text, vocabulary))
            if text == before:
                raise BadInput("the runs in the report contradict each other")
        done = Edits(
            done.added + edits.added, done.changed | edits.changed, done.removed + edits.removed
        )
    if done or not saved.strip():
        disk.write_atomically(path, text.replace("\n", "\r\n") if "\r\n" in saved else text)
    return done


def _apply(edits: Edits, text: str, entries: list[Entry]) -> str:
    head, *blocks = _split(text)
    if len(blocks) != len(entries) or "expect" in toml.parse(head):
        raise BadInput("each entry must start with [[expect]]")
    edited = (_edit(block, entry, edits) for block, entry in zip(blocks, entries, strict=True))
    added = (f"\n{_block(entry, sighting)}" for entry, sighting in edits.added)
    return (head + "".join(edited)).rstrip("\n") + "\n" + "".join(added)


def _edits(report: Report, known: Expectations) -> Edits:
    groups: dict[tuple[Key, Entry | None], list[Sighting]] = defaultdict(list)
    for result in report.results:
        run = report.runs[result.run]
        entry = known.entry_for(result.key, run)
        if _is_telling(result, run, entry):
            groups[entry_key(result.key), entry].append((result, run))
    for at, run in enumerate(report.runs):
        for entry in known.unmatched(run, report.keys_of(at)):
            groups[entry.key, entry].append((_absence(entry.key), run))
    edits = Edits()
    for (key, entry), sightings in groups.items():
        state, *others = dict.fromkeys(map(_state, sightings))
        if others:
            edits.added += _by_version(key, entry, sightings)
        elif entry is None and state != ResultState():
            edits.added.append((Entry(key, state), sightings[0]))
        if entry and (others or state == ResultState()):
            edits.removed.append(entry)
        elif entry and state != entry.state:
            edits.changed[entry] = sightings[0]
    edits.added.sort(key=lambda each: each[0].state.verdict.rank)
    return edits


def _absence(key: Key) -> Result:
    """Make a skipped result for a missing one, since neither needs an entry."""
    return Result(**key._asdict(), run=0, verdict=Verdict.SKIP, cases=0, refused=0)


def _is_telling(result: Result, run: Run, entry: Entry | None) -> bool:
    """Tell whether a result may change its entry. It may not if a partner's bug may mask one."""
    if result.verdict is Verdict.ERROR or (result.verdict is Verdict.SKIP and not result.route):
        return False
    own = own_findings(result, run)
    if entry is None or own == result.findings:
        return True
    return any(finding.id not in entry.state.findings for finding in own)


def _state(sighting: Sighting) -> ResultState:
    return ResultState() if sighting[0].verdict is Verdict.SKIP else ResultState.of(*sighting)


def _by_version(
    key: Key, entry: Entry | None, sightings: list[Sighting]
) -> Iterator[tuple[Entry, Sighting]]:
    """Yield an entry for each release, for runs that disagree."""
    releases = {name: [_release(run, name) for _, run in sightings] for name in key.frameworks}
    telling = {name: each for name, each in releases.items() if len(set(each)) > 1 and all(each)}
    seen: dict[object, ResultState] = {}
    for at, sighting in enumerate(sightings):
        pins = {name: SpecifierSet(f"=={each[at]}") for name, each in telling.items()}
        versions = tuple(sorted((dict(entry.versions if entry else ()) | pins).items()))
        state = _state(sighting)
        if versions not in seen and state != ResultState():
            new = replace(entry or Entry(key, state), state=state, versions=versions)
            yield new, sighting
        if seen.setdefault(versions, state) != state:
            raise BadInput(
                f"runs of the same releases disagree on {key.rule}, {key.where}. "
                "Keep one expectations file for each of these environments."
            )


def _release(run: Run, name: str) -> str:
    try:
        return Version(run.targets[name].version).base_version
    except (KeyError, InvalidVersion):
        return ""


def _split(text: str) -> list[str]:
    """Split the file into its head and its entries, each with the comments right above it.

    tomlkit would give those comments to the entry before, and remove them with that one.
    """
    blocks: list[str] = []
    start = 0
    for header in HEADER.finditer(text):
        lines = text[start : header.start()].split("\n")[:-1]
        while lines and lines[-1].lstrip().startswith("#") and _is_whole(lines[:-1]):
            lines.pop()
        if _is_whole(lines):  # Or else what looks like a header is inside a string.
            blocks.append("".join(f"{line}\n" for line in lines))
            start += len(blocks[-1])
    return [*blocks, text[start:]]


def _is_whole(lines: list[str]) -> bool:
    try:
        toml.parse("\n".join(lines))
    except BadInput:
        return False
    return True


def _edit(block: str, entry: Entry, edits: Edits) -> str:
    # What follows an empty line is not about this entry. It may be the title of a section.
    tail = re.search(r"\n[ \t]*\n((?:[ \t]*(?:#.*)?\n)*+[ \t]*(?:#.*)?)\Z", block)
    if tail and not _is_whole([block[: tail.start()]]):
        tail = None
    if entry in edits.removed:
        return tail[1] if tail else ""
    if entry not in edits.changed:
        return block
    end = tail.start() + 1 if tail else len(block)
    document: Any = tomlkit.parse(block[:end].rstrip("\n") + "\n")
    _set_state(document["expect"][0], edits.changed[entry])
    return tomlkit.dumps(document) + block[end:]


def _set_state(table: Any, sighting: Sighting) -> None:
    table["verdict"] = str(_state(sighting).verdict)
    trivia = table.value.item("verdict").trivia
    if trivia.comment.startswith(_WHY):
        trivia.comment = trivia.comment_ws = ""
    wanted = {finding.id: finding.summary for finding in own_findings(*sighting)}
    if not wanted:
        if not trivia.comment:
            trivia.comment_ws, trivia.comment = " ", _WHY + one_line(sighting[0].reason)[:200]
        table.pop("findings", None)
        return
    if not isinstance(table.get("findings"), list):
        table["findings"] = tomlkit.array()
    ids = table["findings"]
    for at in reversed(range(len(ids))):
        if wanted.pop(ids[at].strip().lower(), None) is None:
            del ids[at]
    for id, summary in wanted.items():
        ids.add_line(id, comment=one_line(summary))
    ids.multiline(True)


def _block(entry: Entry, sighting: Sighting) -> str:
    run = sighting[1]
    notes = {SIMULATED: "simulated"} | {name: info.note for name, info in run.targets.items()}
    table: Any = tomlkit.table()
    for name, value in entry.key._asdict().items():
        if value or name != "via":
            table[name] = value
        if name != "route" and notes.get(value):
            table.value.item(name).comment(one_line(notes[value]))
    _set_state(table, sighting)
    table.update({name: text for name in ("reason", "issue") if (text := getattr(entry, name))})
    if entry.versions:
        versions = tomlkit.inline_table()
        versions.update({name: str(specifiers) for name, specifiers in entry.versions})
        table["versions"] = versions
    return f"[[expect]]\n{table.as_string()}"
