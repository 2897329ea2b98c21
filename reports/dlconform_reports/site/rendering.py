"""Fills the templates. Text from a report is escaped, with control characters spelled out."""

from __future__ import annotations

import re
from functools import cache, lru_cache
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup, escape

from dlconform_reports.bugs import owners_of
from dlconform_reports.caveats import frequency
from dlconform_reports.controls import printable
from dlconform_reports.migration import is_old
from dlconform_reports.model import SIMULATED
from dlconform_reports.site import data, front, matrix, paths, words
from dlconform_reports.site.archive import View, runs_of, worst
from dlconform_reports.site.runs import is_numbered
from dlconform_reports.wording import counted


class Renderer:
    """Renders the pages of one site. Each can call the macros of parts.html as `show`."""

    def __init__(self, **shared: Any) -> None:
        self._shared = shared
        self._context_at = cache(self._context)

    def render(self, template: str, path: str, /, **context: Any) -> str:
        """Render the file at `path`. Its links are relative, so it works under any prefix."""
        context |= self._context_at(path.count("/"))
        return printable(_templates().get_template(template).render(context, path=path))

    def _context(self, depth: int) -> dict[str, Any]:
        context = {**self._shared, "root": "../" * depth}
        return {**context, "show": _templates().get_template("parts.html").make_module(context)}


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(
        paths=paths,
        words=words,
        worst=worst,
        frequency=frequency,
        owners=lambda record, finding: owners_of(record.result, finding),
        provenance=data.provenance,
        by_provenance=data.by_provenance,
        runs_of=runs_of,
        View=View,
        kinds_in=matrix.kinds_in,
        codes=matrix.codes,
        variant_of=matrix.variant_of,
        kinds_on=front.kinds_on,
        gists=front.gists,
        SIMULATED=SIMULATED,
    )
    environment.filters.update(prose=_prose, tone=_tone, count=counted, urlencode=_urlencode)
    # By type too, since markup equals the text that would have to be escaped.
    environment.filters.update(remembered=lru_cache(maxsize=None, typed=True))
    environment.tests.update(web_address=_is_web_address, old=is_old, numbered=is_numbered)
    return environment


def _is_web_address(text: str) -> bool:
    """Tell whether text from a report is safe as a link."""
    return re.match("https?://", text) is not None


def _prose(text: str) -> Markup:
    """Escape text, and set what is between backticks as code."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(text))))


_TONES = {
    word: word.replace(" ", "-")
    for known in (words.OUTCOMES, words.GISTS, words.GAPS, words.FLAGS, words.VERDICTS)
    for word in known
}


def _tone(word: str) -> str:
    """Return the CSS class that gives a word its colour and its mark."""
    return _TONES.get(word, "other")


def _urlencode(value: str | dict[str, str]) -> str:
    """Encode text for a URL. Jinja's own filter fails on the lone surrogates that JSON allows."""
    if isinstance(value, dict):
        return urlencode(value, errors="replace")
    return quote(value, safe="", errors="replace")
