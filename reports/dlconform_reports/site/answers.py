"""Looks up what became of each array in each pair. Nothing here infers one outcome from another."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

from dlconform_reports.grouping import group_by
from dlconform_reports.model import Answer, Outcome
from dlconform_reports.outcomes import plain_words
from dlconform_reports.site import words
from dlconform_reports.site.archive import Archive
from dlconform_reports.site.outcomes import Outcomes
from dlconform_reports.site.pairs import Pair, RouteResults
from dlconform_reports.site.runs import RecordedRun

#: A rule tries a layout with many dtypes, and records them together under this name.
SEVERAL = "several"
ORDINARY = "compact"


class ArrayRecord(NamedTuple):
    """What was recorded for one array. Only an answer of `run --fixes` has code."""

    #: One of `words.GISTS`.
    gist: str
    #: The first is the one that the site names.
    outcomes: tuple[Outcome, ...]
    answer: Answer | None = None


@dataclass(frozen=True)
class Way:
    """Holds what one call did with each array, by form and dtype."""

    entries: dict[tuple[str, str], ArrayRecord]
    #: Neither is given for the usual call, which depends on the array.
    pair: Pair | None = None
    route: RouteResults | None = None

    def dtype_for(self, form: str) -> str | None:
        """Choose the dtype that stands for a form when none is asked for."""
        known = [dtype for each, dtype in self.entries if each == form]
        return min(known, key=lambda dtype: words.place(dtype, (SEVERAL, "float32")), default=None)

    def entry(self, form: str = ORDINARY, dtype: str = "") -> ArrayRecord | None:
        """Return what was recorded for a form, in the given dtype or the form's usual one."""
        return self.entries.get((form, dtype or self.dtype_for(form) or ""))


@dataclass(eq=False)
class Exchange:
    """Holds all that one release of a producer and one of a consumer did on one device."""

    producer: str
    consumer: str
    device: str
    releases: tuple[str, str]
    answers: list[Answer] = field(default_factory=list)
    #: The run that the answers are from.
    recording: RecordedRun | None = None
    #: One for each protocol, showing these releases.
    pairs: list[Pair] = field(default_factory=list)

    @cached_property
    def ways(self) -> list[Way]:
        """Return the usual call if its answers were recorded, and then the routes of the rules."""
        usual = Way({(each.form, each.dtype): _answered(each) for each in self.answers})
        routes = (Way(_by_rules(r), pair, r) for pair in self.pairs for r in pair.shown.routes)
        return [way for way in (usual, *routes) if way.entries]

    @property
    def weight(self) -> int:
        """Say how much it has to show: code, only outcomes, or nothing."""
        planned = (route.plain for pair in self.pairs for route in pair.shown.routes)
        return 2 if self.answers else int(any(planned))

    @property
    def routeless(self) -> bool:
        """Say whether the two have no protocol in common."""
        return not self.ways and all(pair.shown.word == "no route" for pair in self.pairs)


@lru_cache(maxsize=1024)
def _gist(*outcomes: str) -> str:
    found = {words.GIST_OF.get(outcome, "unsafe") for outcome in outcomes}
    if found == {"shared", "copied"}:
        return "shared or copied"
    return min(found, key=list(words.GISTS).index, default="not tried")


def _answered(answer: Answer) -> ArrayRecord:
    outcomes = sorted(answer.outcomes, key=lambda each: words.place(each.outcome, words.OUTCOMES))
    return ArrayRecord(_gist(*(each.outcome for each in outcomes)), tuple(outcomes), answer)


def _by_rules(route: RouteResults) -> dict[tuple[str, str], ArrayRecord]:
    def entry(kind: str, ended: Outcomes) -> ArrayRecord:
        # The compact cases span many dtypes, and one that fares worse has an entry of its own.
        named = plain_words(ended.all) if kind == ORDINARY else [o.outcome for o in ended.all]
        return ArrayRecord(_gist(*named), ended.all)

    return {
        (ORDINARY, kind) if group == "dtype" else (kind, SEVERAL): entry(kind, ended)
        for group, by_kind in route.outcomes.items()
        for kind, ended in by_kind.items()
    }


def exchanges(archive: Archive, pairs: Iterable[Pair]) -> dict[tuple[str, str], list[Exchange]]:
    """List the exchanges of each producer and consumer, by device and then from the newest."""
    found: dict[object, Exchange] = {}

    def exchange(producer: str, consumer: str, device: str, releases: tuple[str, str]) -> Exchange:
        key = producer, consumer, device, releases
        return found.setdefault(key, Exchange(*key))

    for pair in sorted(pairs, key=lambda pair: pair.view.order):
        for releases in (each.releases for each in pair.version_pairs):
            if shown := pair.showing(releases):
                exchange(pair.producer, pair.consumer, pair.view.device, releases).pairs += [shown]
    for copy in archive.copies:
        for result in (each for each in copy.report.results if each.answers):
            run, names = copy.recordings[result.run], (result.producer, result.consumer)
            each = exchange(*names, result.device, (run.release(names[0]), run.release(names[1])))
            if each.recording is None or each.recording.when <= run.when:
                each.answers, each.recording = result.answers, run

    def order(each: Exchange) -> tuple[object, ...]:
        ranks = map(archive.rank, (each.producer, each.consumer), each.releases)
        return words.place(each.device, words.DEVICES), *(-rank for rank in ranks)

    together = group_by(sorted(found.values(), key=order), lambda e: (e.producer, e.consumer))
    # A checked function is paired with producers, but its rules record no outcomes.
    return together if any(each.weight for each in found.values()) else {}
