"""Prints text and findings in a terminal. Every verdict is a word, so colour is never needed."""

from __future__ import annotations

import re
from collections.abc import Iterable

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from dlconform_reports import caveats
from dlconform_reports.controls import printable as printable
from dlconform_reports.model import SIMULATED, Finding, Result, Tier, Verdict

WIDTH = 100
SIMULATION_NOTICE = "SIMULATED: these results come from a simulated CUDA library, not a GPU."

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


def place(result: Result) -> str:
    """Say between whom, by which route and on which device a test ran."""
    place = f"{result.producer} > {result.consumer} by {result.protocol} ({result.route})"
    return place + {"cpu": "", SIMULATED: ", SIMULATED"}.get(result.device, f" on {result.device}")


def describe(result: Result, finding: Finding) -> list[tuple[str, str]]:
    """List the facts of a finding, each with its label."""
    return [
        ("problem", finding.summary),
        ("occurs", caveats.frequency(finding)),
        ("where", place(result)),
        ("input", finding.input),
        ("tried", "only the corner cases" if result.tier is Tier.CORNERS else ""),
        ("expected", finding.expected),
        ("actual", finding.actual),
        ("stderr", _telling_lines(finding.stderr)),
        ("trace", "\n".join(f"{e.stream:<18} {e.action:<6} {e.text}" for e in finding.trace)),
        ("source", finding.source),
        ("disputed", finding.dispute),
        ("upstream", finding.upstream),
        ("docs", finding.documented),
    ]


def heading(verdict: Verdict, *words: str) -> Text:
    """Make a line that starts with a verdict in its colour."""
    return Text.assemble(
        "\n", (verdict.upper(), STYLES[verdict]), " ", plain("  ".join(words), "bold")
    )


def _telling_lines(log: str) -> str:
    """Return the last lines of a worker's output, without any native stack trace."""
    lines = [
        line
        for line in log.splitlines()
        if not re.match(r"\s*(frame #|@|\*\*\*|<omitting|$)", line)
    ]
    return "\n".join(line.strip()[:300] for line in lines[-3:])
