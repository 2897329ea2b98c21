"""Renders a report for a terminal. Every verdict is a word, so colour is never needed."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from dlconform_reports import caveats
from dlconform_reports.causes import Cause, causes
from dlconform_reports.model import REFERENCE, SIMULATED, Finding, Report, Result, Verdict
from dlconform_reports.outcomes import plain_words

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

_CONTROLS = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Spell out the control characters in text from a framework or a file."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def plain(text: str, style: str = "") -> Text:
    """Wrap text so that it is never read as markup."""
    return Text(printable(text), style)


def console(*, stderr: bool = False) -> Console:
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
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", min_width=8, no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in rows:
        if text:
            grid.add_row(plain(label), plain(text))
    return Padding(grid, (0, 0, 0, 2), expand=False)


def render(report: Report, width: int = WIDTH) -> Iterator[RenderableType]:
    targets = {name: info for run in report.runs for name, info in run.targets.items()}
    tested = (f"{n} {t.version}" for r in report.runs for n, t in r.targets.items() if not t.error)
    yield plain(", ".join(dict.fromkeys(tested)), "bold")
    yield from _setting(report)
    for way in dict.fromkeys(map(_way, report.results)):
        results = [result for result in report.results if _way(result) == way]
        yield from _matrices(way, results, [REFERENCE, *targets], width)
    if report.results:
        yield Text(
            "\nRows produce and columns consume. A cell counts its rules by their worst verdict, "
            "under what became of a plain array. The reference is dlconform's own peer.",
            "dim",
        )
    for cause in causes(report):
        yield from _cause(cause)
    yield from _unconfirmed(report)
    yield from _errors(report)
    for name, info in targets.items():
        if info.error:
            yield Text.assemble("\n", ("NOT TESTED", STYLES[Verdict.ERROR]), " ", plain(name))
            yield fields([("error", info.error)])
    yield from _left_out(report)
    yield Text()
    yield from _skipped_for_want_of_a_device(report)
    yield _totals(report)


def _setting(report: Report) -> Iterator[RenderableType]:
    if any(run.device == SIMULATED for run in report.runs):
        yield Text(SIMULATION_NOTICE, "bold")
    rows = [("hardware", run.hardware) for run in report.runs]
    rows += [(name, info.note) for run in report.runs for name, info in run.targets.items()]
    if any(text for _, text in rows):
        yield fields(dict.fromkeys(rows))


def _way(result: Result) -> str:
    device = "simulated" if result.simulated else result.device
    return result.protocol if device == "cpu" else f"{result.protocol} ({device})"


def _skipped_for_want_of_a_device(report: Report) -> Iterator[RenderableType]:
    areas: dict[str, dict[str, str]] = defaultdict(dict)
    for result in report.results:
        rule = report.rules[result.rule]
        if rule.memory == "device" and result.device == "cpu":
            areas[rule.area][result.rule] = result.reason
    for area, reasons in areas.items():
        yield plain(f"Skipped: {area}.* ({len(reasons)} rules): {min(reasons.values())}.", "dim")


def _matrices(
    protocol: str, results: list[Result], names: list[str], width: int
) -> Iterator[RenderableType]:
    cells: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results:
        if result.route and not result.via:
            cells[result.producer, result.consumer].append(result)
    rows = [name for name in names if any(producer == name for producer, _ in cells)]
    columns = [name for name in names if any(consumer == name for _, consumer in cells)]
    if not cells:
        return
    label = min(max(map(len, [*protocol.split(), *rows])), 28)
    column = min(max(11, *map(len, columns)), 28)
    fit = max(1, (width - label - 2) // (column + 3))
    for start in range(0, len(columns), fit):
        table = Table(box=box.HORIZONTALS, show_edge=False, show_lines=True, pad_edge=False)
        table.add_column(plain(protocol), style="bold", width=label, overflow="fold")
        shown = columns[start : start + fit]
        for name in shown:
            table.add_column(plain(name), width=column, overflow="fold")
        for producer in rows:
            table.add_row(plain(producer), *(_cell(cells[producer, name]) for name in shown))
        yield Text()
        yield table


def _cell(results: list[Result]) -> Text:
    worst: dict[str, Verdict] = {}
    for result in sorted(results, key=lambda result: result.verdict.rank):
        worst.setdefault(result.rule, result.verdict)
    counts = Counter(worst.values())
    ran = [verdict for verdict in Verdict if counts[verdict] and verdict.rank <= Verdict.PASS.rank]
    lines = [Text(f"{counts[verdict]} {verdict}", STYLES[verdict]) for verdict in ran]
    lines = lines or [Text(verdict, STYLES[verdict]) for verdict in list(counts)[:1]]
    compact = next(filter(None, (result.outcomes.get("compact") for result in results)), None)
    headline = [plain(" or ".join(plain_words(compact)), "bold")] if compact else []
    return Text("\n").join([*headline, *lines])


def _place(result: Result) -> str:
    place = f"{result.producer} > {result.consumer} by {result.protocol} ({result.route})"
    return place + {"cpu": "", SIMULATED: ", SIMULATED"}.get(result.device, f" on {result.device}")


def describe(result: Result, finding: Finding) -> list[tuple[str, str]]:
    return [
        ("problem", finding.summary),
        ("occurs", caveats.frequency(finding)),
        ("where", _place(result)),
        ("input", finding.input),
        ("expected", finding.expected),
        ("actual", finding.actual),
        ("stderr", _telling_lines(finding.stderr)),
        ("trace", "\n".join(f"{e.stream:<18} {e.action:<6} {e.text}" for e in finding.trace)),
        ("source", finding.source),
        ("disputed", finding.dispute),
    ]


def heading(verdict: Verdict, *words: str) -> Text:
    return Text.assemble(
        "\n", (verdict.upper(), STYLES[verdict]), " ", plain("  ".join(words), "bold")
    )


def _cause(cause: Cause) -> Iterator[RenderableType]:
    (result, finding), *others = cause.findings
    routes = [
        f"{r.protocol} ({r.route})" for r, f in others if not f.cause and r.rule == result.rule
    ]
    pairs = [f"{r.producer} > {r.consumer}" for r, f in others if not r.one_sided]
    also = routes + pairs if result.one_sided else pairs
    yield heading(finding.verdict, cause.owner, cause.rule)
    yield fields(
        [*describe(result, finding), ("also", ", ".join(dict.fromkeys(also))), ("id", finding.id)]
    )


def _unconfirmed(report: Report) -> Iterator[RenderableType]:
    for result, finding in caveats.unconfirmed(report):
        yield Text.assemble("\n", ("UNCONFIRMED", "yellow"), " ", plain(result.rule, "bold"))
        rows = [("note", caveats.UNCONFIRMED), ("id", finding.id)]
        yield fields([*describe(result, finding), *rows])


def _left_out(report: Report) -> Iterator[RenderableType]:
    if rows := caveats.left_out(report):
        yield Text("\nLEFT OUT", "bold")
        yield from (Padding(plain(f"{name}: {text}"), (0, 0, 0, 2)) for name, text in rows)


def _telling_lines(log: str) -> str:
    """Return the last lines of a worker's output, without any native stack trace."""
    lines = [
        line
        for line in log.splitlines()
        if not re.match(r"\s*(frame #|@|\*\*\*|<omitting|$)", line)
    ]
    return "\n".join(line.strip()[:300] for line in lines[-3:])


def _errors(report: Report) -> Iterator[RenderableType]:
    by_reason: dict[str, list[Result]] = defaultdict(list)
    for result in report.results:
        if result.verdict is Verdict.ERROR:
            by_reason[result.reason].append(result)
    for reason, (first, *others) in by_reason.items():
        yield heading(Verdict.ERROR, "dlconform or an adapter, not the framework", first.rule)
        also = f"{len(others)} more results" if others else ""
        yield fields([("where", _place(first)), ("error", reason), ("also", also)])


def _totals(report: Report) -> Text:
    counts = Counter(result.verdict for result in report.results)
    parts = (
        Text(f"{counts[verdict]} {verdict}", STYLES[verdict])
        for verdict in Verdict
        if counts[verdict]
    )
    cases = sum(result.cases for result in report.results)
    results = f"{len(report.results):,} result" + "s" * (len(report.results) != 1)
    totals = Text(f"{results} from {cases:,} case" + "s" * (cases != 1) + ": " * bool(counts))
    totals += Text(", ").join(parts)
    if count := len(caveats.unconfirmed(report)):
        totals += Text(f"; {count} unconfirmed", "yellow")
    if any(result.simulated for result in report.results):
        totals += Text(" (SIMULATED)", "bold")
    if not report.complete:
        totals += Text("\nINCOMPLETE: the run was stopped before its end.", STYLES[Verdict.ERROR])
    return totals
