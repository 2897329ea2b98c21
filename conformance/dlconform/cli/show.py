"""`dlconform show`."""

from __future__ import annotations

from pathlib import Path

import click

from dlconform.cli.outputs import PATH, echo
from dlconform_reports import files, markdown, terminal, terminal_report
from dlconform_reports.bugs import bug_with, bugs, find
from dlconform_reports.errors import BadInput
from dlconform_reports.model import Report


@click.command()
@click.argument("report_path", metavar="REPORT", type=PATH)
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--issue", is_flag=True, help="Print Markdown that can be pasted into a tracker.")
def show(report_path: Path, ids: tuple[str, ...], issue: bool) -> None:
    """Print each bug or finding of a report that an ID names, or else the whole report.

    Nothing is run.
    """
    report, screen = files.load(report_path), terminal.console()
    if issue:
        texts = [_issue(report, id) for id in ids or [bug.id for bug in bugs(report)]]
        return echo("\n---\n\n".join(texts).rstrip() or "The report has no bug.")
    chosen = [find(report, id) for id in ids]
    parts = [part for found in chosen for part in terminal_report.in_full(report, *found)]
    return terminal.show(screen, parts or terminal_report.render(report, screen.width))


def _issue(report: Report, id: str) -> str:
    result, finding = find(report, id)
    if (bug := bug_with(report, result, finding)) is None:
        raise BadInput(f"{finding.id} was seen once and not again, so it is no bug to report")
    return markdown.bug_report(bug, report.runs[result.run], report.rules[result.rule])
