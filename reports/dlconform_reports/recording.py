"""Decides how an expectations file must change to match a report, and writes it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from packaging.specifiers import SpecifierSet

from dlconform_reports import baseline_update, disk, expectations, toml
from dlconform_reports.baseline import versions_in
from dlconform_reports.editing import Edits, ObservedState, apply
from dlconform_reports.entries import Entry, Vocabulary, entry_key
from dlconform_reports.errors import BadInput, located
from dlconform_reports.expectations import Expectations
from dlconform_reports.model import Key, Report, Result, Run, Verdict
from dlconform_reports.states import ResultState, own_findings
from dlconform_reports.versions import release

PREAMBLE = f"""\
# The known departures from passing. `dlconform expect REPORT -o FILE` updates this file, and keeps
# your comments and each entry's `reason`, `issue` and `versions`.
format = {expectations.FORMAT}
"""


def record(report: Report, path: Path, vocabulary: Vocabulary) -> Edits:
    """Write or update an expectations file, and return what changed in it."""
    with disk.reading(path):
        saved = toml.read(path) if path.is_file() else ""
        text = saved.replace("\r\n", "\n") if saved.strip() else PREAMBLE
        known = expectations.parse(text, vocabulary)
    done = Edits()
    with located(f"cannot update {path}"):
        # Removing an entry for some versions may uncover one for all, so one round is not enough.
        while edits := _edits(report, known):
            text, before = apply(edits, text, known.entries, known.baseline), text
            known = expectations.parse(text, vocabulary)
            if text == before:
                raise BadInput("the runs in the report contradict each other")
            done.added += edits.added
            done.changed |= edits.changed
            done.removed += edits.removed
        baseline = baseline_update.updated(known, report, vocabulary.rules, new=not saved.strip())
        if baseline != known.baseline:
            text, done.baseline = apply(Edits(), text, known.entries, baseline), True
        if done or not saved.strip():
            expectations.parse(text, vocabulary)  # Nothing is written that could not be read.
            data = toml.encoded(text.replace("\n", "\r\n") if "\r\n" in saved else text)
    if done or not saved.strip():
        disk.write_atomically(path, data)
    done.notes += known.other_generators(report)
    return done


def _edits(report: Report, known: Expectations) -> Edits:
    edits = Edits(removed=[entry for entry in known.entries if entry.obsolete])
    for (key, entry), observations in _observations(report, known).items():
        state, *others = dict.fromkeys(observed.state for observed in observations)
        if others:
            edits.added += _by_version(key, entry, observations)
        elif entry is None and state != ResultState():
            edits.added.append((Entry(key, state), observations[0]))
        if entry and (others or state == ResultState()):
            edits.removed.append(entry)
        elif entry and state != entry.state:
            edits.changed[entry] = observations[0]
    edits.added.sort(key=lambda each: each[0].state.verdict.rank)
    return edits


def _observations(
    report: Report, known: Expectations
) -> dict[tuple[Key, Entry | None], list[ObservedState]]:
    """Group the results of all runs by the entry that applies to them, or that they would need."""
    groups: dict[tuple[Key, Entry | None], list[tuple[Result, Run]]] = defaultdict(list)
    for result in report.results:
        run = report.runs[result.run]
        if _is_telling(result, run, known):
            groups[entry_key(result.key), known.entry_for(result.key, run)].append((result, run))
    observations = {
        (key, entry): _with_states(entry, found) for (key, entry), found in groups.items()
    }
    for at, run in enumerate(report.runs):
        for entry in known.unmatched(run, report.keys_of(at)):
            absent = Result(**entry.key._asdict(), run=at, verdict=Verdict.SKIP, cases=0, refused=0)
            observed = ObservedState(absent, run, ResultState())
            observations.setdefault((entry.key, entry), []).append(observed)
    return observations


def _is_telling(result: Result, run: Run, known: Expectations) -> bool:
    """Tell whether a result may change its entry. It may not if a partner's bug may mask one."""
    if result.verdict is Verdict.ERROR or (result.verdict is Verdict.SKIP and not result.route):
        return False
    entry = known.entry_for(result.key, run)
    if entry is None or own_findings(result, run) == result.findings:
        return True
    now = ResultState.of(result, run, entry.state)
    if entry.state.findings and entry.state.findings <= {each.id for each in result.findings}:
        return True  # Each is still there, though it may have become the partner's.
    if now.findings >= entry.state.findings:  # Nothing is masked.
        return bool(now.findings)
    return bool(now.findings - entry.state.findings) or _has_spread(entry.state, now)


def _has_spread(before: ResultState, now: ResultState) -> bool:
    was = dict(before.affects)
    return any(features - was[id] for id, features in now.affects if id in was)


def _with_states(entry: Entry | None, found: list[tuple[Result, Run]]) -> list[ObservedState]:
    """Work out the state that each result calls for.

    A finding that is intermittent in one run is so in all, including those where it stayed away.
    """
    earlier = entry.state if entry else ResultState()
    intermittent, affects = dict(earlier.intermittent), dict(earlier.affects)
    for state in (ResultState.of(result, run) for result, run in found):
        intermittent |= dict(state.intermittent)
        affects = dict(state.affects) | affects
    earlier = replace(
        earlier, intermittent=frozenset(intermittent.items()), affects=frozenset(affects.items())
    )
    states = (ResultState.of(result, run, earlier) for result, run in found)
    return [
        ObservedState(result, run, ResultState() if state.verdict is Verdict.SKIP else state)
        for (result, run), state in zip(found, states, strict=True)
    ]


def _by_version(
    key: Key, entry: Entry | None, observations: list[ObservedState]
) -> Iterator[tuple[Entry, ObservedState]]:
    """Yield an entry for each release, for runs that disagree."""
    found = [versions_in(observed.run, key.frameworks) for observed in observations]
    releases = {name: [release(each[name]) for each in found] for name in key.frameworks}
    telling = {name: each for name, each in releases.items() if len(set(each)) > 1 and all(each)}
    seen: dict[object, ResultState] = {}
    for at, observed in enumerate(observations):
        pins = {name: SpecifierSet(f"=={each[at]}") for name, each in telling.items()}
        versions = tuple(sorted((dict(entry.versions if entry else ()) | pins).items()))
        state = observed.state
        if versions not in seen and state != ResultState():
            yield replace(entry or Entry(key, state), state=state, versions=versions), observed
        if seen.setdefault(versions, state) != state:
            raise BadInput(
                f"runs of the same releases disagree on {key.rule}, {key.where}. "
                "Keep one expectations file for each of these environments."
            )
