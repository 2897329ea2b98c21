"""Renders a whole report for a terminal: its findings, its matrix and its totals."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

from rich import box
from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from dlconform_reports import caveats
from dlconform_reports.bugs import Bug, bug_with, bugs
from dlconform_reports.grouping import group_by
from dlconform_reports.model import REFERENCE, SIMULATED, Finding, Report, Result, Tier, Verdict
from dlconform_reports.outcomes import plain_words
from dlconform_reports.terminal import STYLES, WIDTH, fields, heading, plain
from dlconform_reports.wording import (
    SIMULATION_NOTICE,
    counted,
    describe,
    one_line,
    other_places,
    place,
)

FEW_BUGS = 5


def is_long(report: Report) -> bool:
    """Say whether a report has too many bugs to show each in full unasked."""
    return len(bugs(report)) > FEW_BUGS


def render(report: Report, width: int = WIDTH, *, brief: bool = False) -> Iterator[RenderableType]:
    """Render a report. With `brief`, a bug takes one line, and all protocols share one matrix."""
    targets = {name: info for run in report.runs for name, info in run.targets.items()}
    tested = (f"{n} {t.version}" for r in report.runs for n, t in r.targets.items() if not t.error)
    yield plain(", ".join(dict.fromkeys(tested)), "bold")
    yield from _setting(report)
    found = bugs(report)
    if brief:
        yield from _lines(found)
    for bug in () if brief else found:
        yield from _in_full(bug)
    for result, finding in caveats.unconfirmed(report):
        yield from _unconfirmed(result, finding)
    yield from _errors(report)
    for name, info in targets.items():
        if info.error:
            yield Text.assemble("\n", ("NOT TESTED", STYLES[Verdict.ERROR]), " ", plain(name))
            yield fields([("error", info.error)])
    yield from _left_out(report)
    yield from _matrices(report, width, brief)
    yield Text()
    yield from _skipped_for_want_of_a_device(report)
    yield from _tiers(report)
    for name, text in caveats.warnings(report):
        yield Text.assemble(("WARNING", STYLES[Verdict.WARN]), " ", plain(f"{name}: {text}"))
    yield _totals(report, found)


def _setting(report: Report) -> Iterator[RenderableType]:
    if any(run.device == SIMULATED for run in report.runs):
        yield Text(SIMULATION_NOTICE, "bold")
    rows = [("hardware", run.hardware) for run in report.runs]
    rows += [(name, info.note) for run in report.runs for name, info in run.targets.items()]
    if any(text for _, text in rows):
        yield fields(dict.fromkeys(rows))


def _matrices(report: Report, width: int, brief: bool) -> Iterator[RenderableType]:
    names = [REFERENCE, *dict.fromkeys(name for run in report.runs for name in run.targets)]
    cells: dict[str, dict[tuple[str, str], list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in report.results:
        if result.route and not result.via:
            device = {"cpu": "", SIMULATED: " (simulated)"}.get(
                result.device, f" ({result.device})"
            )
            title = ("all protocols" if brief else result.protocol) + device
            cells[title][result.producer, result.consumer].append(result)
    for title, found in cells.items():
        texts = {pair: _cell(results, brief) for pair, results in found.items()}
        yield from _tables(title, texts, names, width, lines=not brief)
    if cells:
        counted = "gives its worst verdict" if brief else "counts its rules by their worst verdict"
        route = " on the usual route" if brief else ""
        yield Text(
            f"\nRows produce and columns consume. A cell {counted}, under what became of a plain "
            f"array{route}. The reference is dlconform's own peer.",
            "dim",
        )


def _tables(
    title: str, cells: dict[tuple[str, str], Text], names: list[str], width: int, lines: bool
) -> Iterator[RenderableType]:
    """Lay out one matrix, in as many tables as the width calls for."""
    columns = [name for name in names if any(consumer == name for _, consumer in cells)]
    label = min(max(map(len, [*title.split(), *(producer for producer, _ in cells)])), 28)
    texts = (line for cell in cells.values() for line in cell.plain.splitlines())
    narrowest = min(max(11, *map(len, columns)), 28)
    # A longer text wraps, unless there is room for it.
    column = max(narrowest, min(max(map(len, texts)), (width - label - 2) // len(columns) - 3))
    fit = max(1, (width - label - 2) // (column + 3))
    for start in range(0, len(columns), fit):
        table = Table(box=box.HORIZONTALS, show_edge=False, show_lines=lines, pad_edge=False)
        table.add_column(plain(title), style="bold", width=label, overflow="fold")
        shown = columns[start : start + fit]
        for name in shown:
            table.add_column(plain(name), width=column, overflow="fold")
        for producer in names:
            if any((producer, name) in cells for name in shown):
                table.add_row(plain(producer), *(cells.get((producer, name)) for name in shown))
        yield Text()
        yield table


def _cell(results: list[Result], brief: bool) -> Text:
    worst: dict[str, Verdict] = {}
    for result in sorted(results, key=lambda result: result.verdict.rank):
        worst.setdefault(result.rule, result.verdict)
    counts = Counter(worst.values())
    ran = [verdict for verdict in Verdict if counts[verdict] and verdict.rank <= Verdict.PASS.rank]
    lines = [Text(f"{counts[verdict]} {verdict}", STYLES[verdict]) for verdict in ran]
    if brief or not lines:
        lines = [Text(verdict, STYLES[verdict]) for verdict in list(counts)[:1]]
    compact = next(filter(None, (result.outcomes.get("compact") for result in results)), None)
    headline = [plain(" or ".join(plain_words(compact)), "bold")] if compact else []
    return Text("\n").join([*headline, *lines])


def _lines(found: list[Bug]) -> Iterator[RenderableType]:
    """Give one row to each bug."""
    grid = Table.grid(padding=(0, 2))
    for wraps in (False, False, False, True):
        grid.add_column(no_wrap=not wraps, overflow="fold", max_width=None if wraps else 28)
    for bug in found:
        title = plain(one_line(bug.title))
        if bug.marks:
            title.append(f" ({', '.join(bug.marks)})", "dim")
        verdict = Text(bug.verdict.upper(), STYLES[bug.verdict])
        grid.add_row(verdict, plain(bug.id, "dim"), plain(one_line(bug.owner)), title)
    yield from (Text(), grid)


def _skipped_for_want_of_a_device(report: Report) -> Iterator[RenderableType]:
    areas: dict[str, dict[str, str]] = defaultdict(dict)
    for result in report.results:
        rule = report.rules[result.rule]
        if rule.memory == "device" and result.device == "cpu":
            areas[rule.area][result.rule] = result.reason
    for area, reasons in areas.items():
        yield plain(f"Skipped: {area}.* ({len(reasons)} rules): {min(reasons.values())}.", "dim")


def _tiers(report: Report) -> Iterator[RenderableType]:
    tiers = Counter(result.tier for result in report.results if result.cases)
    if corners := tiers[Tier.CORNERS]:
        full = counted(tiers[Tier.FULL], "result")
        yield plain(f"Tiers: {full} got all cases, and {corners:,} the corner cases.", "dim")


def _in_full(bug: Bug) -> Iterator[RenderableType]:
    result, finding = bug.first
    yield heading(finding.verdict, bug.owner, bug.rule)
    rows = [("title", bug.title), *describe(result, finding), ("also", other_places(bug))]
    yield fields([*rows, ("bug", bug.id), ("id", finding.id)])


def _unconfirmed(result: Result, finding: Finding) -> Iterator[RenderableType]:
    yield Text.assemble("\n", ("UNCONFIRMED", "yellow"), " ", plain(result.rule, "bold"))
    yield fields([*describe(result, finding), ("note", caveats.UNCONFIRMED), ("id", finding.id)])


def in_full(report: Report, result: Result, finding: Finding) -> Iterator[RenderableType]:
    """Render one finding, with the other places in which its bug shows."""
    bug = bug_with(report, result, finding)
    return _in_full(bug) if bug else _unconfirmed(result, finding)


def _left_out(report: Report) -> Iterator[RenderableType]:
    if rows := caveats.left_out(report):
        yield Text("\nLEFT OUT", "bold")
        yield from (Padding(plain(f"{name}: {text}"), (0, 0, 0, 2)) for name, text in rows)


def _errors(report: Report) -> Iterator[RenderableType]:
    errors = (result for result in report.results if result.verdict is Verdict.ERROR)
    for reason, (first, *others) in group_by(errors, lambda result: result.reason).items():
        yield heading(Verdict.ERROR, "dlconform or an adapter, not the framework", first.rule)
        also = f"{len(others)} more results" if others else ""
        yield fields([("where", place(first)), ("error", reason), ("also", also)])


def _totals(report: Report, found: list[Bug]) -> Text:
    counts = Counter(result.verdict for result in report.results)
    parts = (
        Text(f"{counts[verdict]} {verdict}", STYLES[verdict])
        for verdict in Verdict
        if counts[verdict]
    )
    cases = sum(result.cases for result in report.results)
    tested = f"{counted(len(report.results), 'result')} from {counted(cases, 'case')}"
    totals = Text(f"{tested}: " if counts else tested)
    totals += Text(", ").join(parts)
    if found:
        totals += Text(f"; {counted(len(found), 'bug')}")
    if count := len(caveats.unconfirmed(report)):
        totals += Text(f"; {count} unconfirmed", "yellow")
    if any(result.simulated for result in report.results):
        totals += Text(" (SIMULATED)", "bold")
    if not report.complete:
        totals += Text("\nINCOMPLETE: the run was stopped before its end.", STYLES[Verdict.ERROR])
    return totals
