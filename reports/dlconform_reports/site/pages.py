"""Which files the site has, and what goes into each."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup, escape

from dlconform_reports.model import SIMULATED, Report, RuleInfo
from dlconform_reports.site import data, faults, frameworks, outcomes, pairs, paths, pictures, words
from dlconform_reports.site.archive import Archive, View, recordings_of, worst
from dlconform_reports.site.badges import badge
from dlconform_reports.site.folder import Maker
from dlconform_reports.site.matrix import Matrix, rule_grids
from dlconform_reports.site.questions import Questions
from dlconform_reports.terminal import printable

Files = Iterator[tuple[str, Maker]]


class Site:
    def __init__(self, reports: Sequence[Report]) -> None:
        self.archive = Archive(reports)
        self.pairs = pairs.pairs(self.archive)
        self.matrices = [Matrix(view, self.pairs.values()) for view in self.archive.views]
        self.standings = frameworks.standings(self.archive)
        self.trails = faults.trails(self.archive)
        self.faults = faults.faults(self.trails.values())
        self.fault_of = {trail: fault for fault in self.faults for trail in fault.trails}
        self._templates = _templates(self)

    def files(self) -> Files:
        for asset in resources.files(__package__).joinpath("static").iterdir():
            if paths.is_site_path(path := f"static/{asset.name}"):
                yield path, asset.read_bytes
        for copy in self.archive.copies:
            yield copy.path, partial(bytes, copy.content)
        parts = self.archive, self.pairs.values(), self.standings, self.trails.values()
        yield "data/matrix.json", partial(data.summary, *parts)
        yield from self._pair_files()
        yield from self._framework_files()
        yield from self._rule_files()
        yield from self._finding_files()
        yield self._page("about.html", "about.html")
        for matrix in self.matrices:
            yield self._page(paths.matrix(*matrix.view), "matrix.html", matrix=matrix)
        front = next((matrix for matrix in self.matrices if matrix.cells), None)
        yield self._page("index.html", "matrix.html", matrix=front)

    def _pair_files(self) -> Files:
        together: dict[tuple[str, str], list[pairs.Pair]] = defaultdict(list)
        for matrix in self.matrices:
            for names, pair in matrix.cells.items():
                together[names].append(pair)
        for names, found in together.items():
            yield paths.answers(*names), partial(_answers, found)
            for pair in found:
                answers = Questions(self.archive, pair).answers() if pair.shown.routes else []
                yield self._page(pair.path, "pair.html", pair=pair, siblings=found, answers=answers)
        kinds = [kind for matrix in self.matrices for kind in matrix.kinds]
        dtypes = ["float32", *(kind for group, kind in kinds if group == "dtype")]
        yield self._page(
            "can-i-pass.html",
            "picker.html",
            together=together,
            example=next(
                (names for names in together if len(set(names)) > 1), next(iter(together), None)
            ),
            dtypes=outcomes.in_order("dtype", dtypes),
        )

    def _framework_files(self) -> Files:
        for name, standings in self.standings.items():
            matrix = next((m for m in self.matrices if m.partners(name)), None)
            yield self._page(
                paths.framework(name),
                "framework.html",
                name=name,
                standings=standings,
                faults=[fault for fault in self.faults if name in fault.owners],
                matrix=matrix,
            )
            yield self._page(paths.badge(name), "badge.svg", badge=badge(standings))

    def _rule_files(self) -> Files:
        by_rule = frameworks.grouped(self.archive.records, lambda record: record.slot.rule)
        for id, rule in self.archive.rules.items():
            yield self._page(
                paths.rule(id),
                "rule.html",
                id=id,
                rule=rule,
                citations=_citations(rule),
                faults=[fault for fault in self.faults if fault.rule == id],
                grids=rule_grids(by_rule.get(id, [])),
            )
        yield self._page("rules.html", "rules.html")

    def _finding_files(self) -> Files:
        for trail in self.trails.values():
            misread = pictures.misread(trail.record.slot.rule, trail.finding)
            yield self._page(trail.path, "finding.html", trail=trail, misread=misread)
            yield trail.script_path, partial(printable, trail.finding.repro)
        yield self._page("findings.html", "findings.html")

    def _page(self, path: str, template: str, /, **context: Any) -> tuple[str, Maker]:
        render = partial(self._templates.get_template(template).render, path=path, **context)
        # Links are relative, so that the site works from a file and under any prefix.
        return path, lambda: printable(render(root="../" * path.count("/")))


def _answers(found: list[pairs.Pair]) -> str:
    return data.Answers(found).script()


def _citations(rule: RuleInfo) -> list[tuple[str, str]]:
    """Each source with its link. A source that is no document has none, and breaks the pairing."""
    texts = rule.source.split("; ")
    documents = [text for text in texts if ", " in text]
    links = [link if re.match("https?://", link) else "" for link in rule.links]
    if len(documents) != len(links):
        return [*((text, "") for text in texts), *((link, link) for link in links if link)]
    link_of = dict(zip(documents, links, strict=True))
    return [(text, link_of.get(text, "")) for text in texts]


def _templates(site: Site) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(
        site=site,
        archive=site.archive,
        paths=paths,
        words=words,
        worst=worst,
        owners=faults.owners,
        provenance=data.provenance,
        recordings_of=recordings_of,
        View=View,
        SIMULATED=SIMULATED,
    )
    environment.filters.update(prose=_prose, tone=_tone, count=_count)
    return environment


def _prose(text: str) -> Markup:
    """Text whose only markup is `code`."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


_TONES = {
    word: word.replace(" ", "-")
    for known in (words.OUTCOMES, words.GAPS, words.FLAGS, words.VERDICTS)
    for word in known
}


def _tone(word: str) -> str:
    """The class that gives a word its colour and its mark."""
    return _TONES.get(word, "other")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
