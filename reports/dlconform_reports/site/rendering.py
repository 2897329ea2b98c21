"""Fills the templates. Whatever comes from a report is escaped, and its controls spelled out."""

from __future__ import annotations

import re
from functools import cache
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup, escape

from dlconform_reports.model import SIMULATED
from dlconform_reports.site import data, faults, paths, words
from dlconform_reports.site.archive import View, recordings_of, worst
from dlconform_reports.terminal import printable


def render(template: str, path: str, /, **context: Any) -> str:
    """The file at `path`. Its links are relative, so it works from a file and under any prefix."""
    context |= {"path": path, "root": "../" * path.count("/")}
    return printable(_templates().get_template(template).render(context))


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
        owners=faults.owners,
        provenance=data.provenance,
        recordings_of=recordings_of,
        View=View,
        SIMULATED=SIMULATED,
    )
    environment.filters.update(prose=_prose, tone=_tone, count=_count, urlencode=_urlencode)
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


def _urlencode(value: str | dict[str, str]) -> str:
    """As Jinja's, which stops at the lone surrogates that JSON can hold."""
    if isinstance(value, dict):
        return urlencode(value, errors="replace")
    return quote(value, safe="", errors="replace")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
