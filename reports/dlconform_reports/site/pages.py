"""Lists the site's files, and fills each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from importlib import resources
from typing import Any

from dlconform_reports.controls import printable
from dlconform_reports.grouping import group_by
from dlconform_reports.model import Report
from dlconform_reports.site import (
    answers,
    data,
    findings,
    frameworks,
    pairs,
    paths,
    pictures,
    words,
)
from dlconform_reports.site.archive import Archive
from dlconform_reports.site.badges import badge
from dlconform_reports.site.folder import Maker
from dlconform_reports.site.front import front_tables
from dlconform_reports.site.libraries import Libraries
from dlconform_reports.site.matrix import OutcomeMatrix, rule_grids
from dlconform_reports.site.questions import Questions
from dlconform_reports.site.rendering import Renderer

Files = Iterator[tuple[str, Maker]]


class Site:
    """Lists the site's files, each with the function that makes it."""

    def __init__(self, reports: Sequence[Report]) -> None:
        self.archive = Archive(reports)
        self.pairs = pairs.pairs(self.archive)
        every = self.pairs.values()
        self.matrices = [OutcomeMatrix(self.archive, view, every) for view in self.archive.views]
        self.exchanges = answers.exchanges(self.archive, every)
        self.front = front_tables(self.archive, self.exchanges)
        shown = (exchange for table in self.front for exchange in table.cells.values())
        cells = [pair for each in self.matrices for pair in each.cells.values()]
        cells += (pair for exchange in shown for pair in exchange.pairs)
        #: A pair has a page for its newest releases, and for any others that a matrix shows.
        self._pair_pages = {pair.path: pair for pair in (*every, *cells)}
        self.scorecards = frameworks.scorecards(self.archive)
        self.faults = findings.FindingIndex(self.archive)
        self.libraries = Libraries(self.archive, self.faults, self.scorecards)
        self.badges = {n: badge(n, each, self.libraries) for n, each in self.scorecards.items()}
        self._render = Renderer(site=self, archive=self.archive).render

    def path_of(self, pair: pairs.Pair, releases: tuple[str, str]) -> str:
        """Return the page of a pair with these releases, or else with its newest."""
        own = pair.showing(releases)
        return own.path if own and own.path in self._pair_pages else pair.path

    def files(self) -> Files:
        """Yield each file's path, with a function that returns its content."""
        for asset in resources.files(__package__).joinpath("static").iterdir():
            if paths.is_site_path(path := f"static/{asset.name}"):
                yield path, asset.read_bytes
        for copy in self.archive.copies:
            yield copy.path, partial(bytes, copy.content)
        parts = self.archive, self.pairs.values(), self.scorecards, self.faults.histories
        yield "data/matrix.json", partial(data.summary, *parts)
        yield from self._pair_files()
        yield from self._framework_files()
        yield from self._rule_files()
        yield from self._finding_files()
        yield self._page("about.html", "about.html")
        for matrix in self.matrices:
            yield self._page(paths.matrix(*matrix.view), "matrix.html", matrix=matrix)
        yield self._page("index.html", "index.html", tables=self.front)

    def _pair_files(self) -> Files:
        every = (pair for matrix in self.matrices for pair in matrix.pairs.values())
        together = group_by(every, lambda pair: (pair.producer, pair.consumer))
        for path, pair in self._pair_pages.items():
            yield path, partial(self._pair_page, pair, together[pair.producer, pair.consumer])
        for names, found in self.exchanges.items():
            yield paths.answers(*names), partial(_answers, found, self.path_of)
        example = min(self.exchanges, key=_as_example, default=None)
        yield self._page("can-i-pass.html", "picker.html", example=example)

    def _pair_page(self, pair: pairs.Pair, siblings: list[pairs.Pair]) -> str:
        return self._render(
            "pair.html",
            pair.path,
            pair=pair,
            siblings=siblings,
            answers=Questions(self.archive, pair).answers() if pair.shown.routes else [],
            alone=self.faults.latent_in(pair),
        )

    def _framework_files(self) -> Files:
        for name, scorecards in self.scorecards.items():
            matrix = next((m for m in self.matrices if m.partners(name)), None)
            yield self._page(
                paths.framework(name),
                "framework.html",
                name=name,
                scorecards=scorecards,
                matrix=matrix,
            )
            yield self._page(paths.badge(name), "badge.svg", badge=self.badges[name])

    def _rule_files(self) -> Files:
        by_rule = group_by(self.archive.records, lambda record: record.key.rule)
        for id, rule in self.archive.rules.items():
            yield self._page(
                paths.rule(id),
                "rule.html",
                id=id,
                rule=rule,
                faults=[fault for fault in self.faults.all if id in fault.rules],
                grids=rule_grids(by_rule.get(id, [])),
            )
        yield self._page("rules.html", "rules.html")

    def _finding_files(self) -> Files:
        for history in self.faults.histories:
            area = self.archive.rules[history.record.key.rule].area
            misread = pictures.misread(area, history.finding)
            yield self._page(history.path, "finding.html", history=history, misread=misread)
            yield history.script_path, partial(printable, history.finding.repro)
        yield self._page("findings.html", "findings.html")

    def _page(self, path: str, template: str, /, **context: Any) -> tuple[str, Maker]:
        return path, partial(self._render, template, path, **context)


def _answers(found: list[answers.Exchange], path_of: data.PathOf) -> str:
    return data.PickerScript(found, path_of).text()


def _as_example(names: tuple[str, str]) -> tuple[bool, list[tuple[int, str]]]:
    """Rank a pair as the picker's first question: two libraries, and the best known ones."""
    return names[0] == names[1], [words.place(name, words.FEATURED) for name in names]
