"""Lays out the front page's tables, which say what becomes of an ordinary array."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from dlconform_reports.site import words
from dlconform_reports.site.answers import ORDINARY, SEVERAL, ArrayRecord, Exchange
from dlconform_reports.site.archive import Archive
from dlconform_reports.site.matrix import headings, most_paired
from dlconform_reports.site.outcomes import in_order

Exchanges = Mapping[tuple[str, str], list[Exchange]]


class FrontTable:
    """Holds some exchanges of one device, each with the releases that the headings name."""

    def __init__(self, archive: Archive, title: str, exchanges: Collection[Exchange]) -> None:
        self.title, self.device = title, next(iter(exchanges)).device
        cells = [((each.producer, each.consumer), each.releases, each.weight) for each in exchanges]
        release = most_paired(archive, cells)
        self.pairs = {pair for pair, _, _ in cells}
        self.producers, self.consumers = headings(release, self.pairs, words.TITLES)
        self.cells = {
            (each.producer, each.consumer): each
            for each in exchanges
            if each.releases == (release[each.producer], release[each.consumer])
        }


def front_tables(archive: Archive, exchanges: Exchanges) -> list[FrontTable]:
    """Make each device's table. Among many libraries, only the best known ones are shown."""
    every = [each for found in exchanges.values() for each in found]
    known = [each for each in every if {each.producer, each.consumer} <= words.FEATURED.keys()]
    selects = known and len(archive.names) > len(words.FEATURED)
    data = [e for e in every if e.producer in words.DATA_LIBRARIES and e.consumer in words.FEATURED]
    parts = [("", known), ("From data libraries", data)] if selects else [("", every)]

    devices = sorted({each.device for each in every}, key=lambda d: words.place(d, words.DEVICES))
    return [
        FrontTable(archive, title or f"On {words.DEVICES.get(device, device)}", found)
        for device in devices
        for title, part in parts
        if (found := [each for each in part if each.device == device])
    ]


def kinds_on(tables: Collection[FrontTable]) -> list[tuple[str, str]]:
    """List the layouts and dtypes for which some cell has an entry, each with its group."""
    ways = (way for table in tables for each in table.cells.values() for way in each.ways[:1])
    known = {key for way in ways for key in way.entries}
    forms = in_order("layout", (form for form, _ in known if form in words.LAYOUTS))
    dtypes = in_order("dtype", (dtype for form, dtype in known if form == ORDINARY))
    return [
        *(("layout", form) for form in forms if form != ORDINARY),
        *(("dtype", dtype) for dtype in dtypes if dtype != SEVERAL),
    ]


def gists(exchange: Exchange, kinds: list[tuple[str, str]]) -> str:
    """Encode a cell's word for each of `kinds` as one letter, to keep the page small."""
    return "".join(
        _letter(way.entry(ORDINARY, kind) if group == "dtype" else way.entry(kind))
        for way in exchange.ways[:1]
        for group, kind in kinds
    )


def _letter(entry: ArrayRecord | None) -> str:
    return chr(ord("a") + list(words.GISTS).index(entry.gist)) if entry else "-"
