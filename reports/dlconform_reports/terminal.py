"""Prints text in a terminal. Every verdict is a word, so colour is never needed."""

from __future__ import annotations

import re
from collections.abc import Iterable

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from dlconform_reports.controls import printable
from dlconform_reports.model import Verdict

WIDTH = 100
STYLES = {
    Verdict.ERROR: "bold magenta",
    Verdict.CRASH: "bold red",
    Verdict.TIMEOUT: "bold red",
    Verdict.FAIL: "red",
    Verdict.HAZARD: "yellow",
    Verdict.WARN: "cyan",
    Verdict.PASS: "green",
    Verdict.UNSUPPORTED: "dim",
    Verdict.SKIP: "dim",
}


def plain(text: str, style: str = "") -> Text:
    """Wrap text so that it is never read as markup."""
    return Text(printable(text), style)


def console(*, stderr: bool = False) -> Console:
    """Open a console that prints text as it is, with no markup."""
    screen = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
    if hasattr(screen.file, "reconfigure"):
        screen.file.reconfigure(errors="backslashreplace")
    screen.width = min(screen.width, WIDTH) if screen.is_terminal else WIDTH
    return screen


def show(screen: Console, parts: Iterable[RenderableType]) -> None:
    """Print without the spaces that pad a table's rows."""
    with screen.capture() as captured:
        for part in parts:
            screen.print(part)
    screen.file.write(re.sub(r" +$", "", captured.get(), flags=re.MULTILINE))
    screen.file.flush()


def fields(rows: Iterable[tuple[str, str]]) -> RenderableType:
    """Lay out labels beside their texts, leaving out the empty ones."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in rows:
        if text:
            grid.add_row(plain(label.ljust(8)), plain(text))
    return Padding(grid, (0, 0, 0, 2), expand=False)


def heading(verdict: Verdict, *words: str) -> Text:
    """Make a line that starts with a verdict in its colour."""
    return Text.assemble(
        "\n", (verdict.upper(), STYLES[verdict]), " ", plain("  ".join(words), "bold")
    )
