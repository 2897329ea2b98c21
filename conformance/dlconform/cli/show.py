"""`dlconform show`."""

from __future__ import annotations

from pathlib import Path

import click

from dlconform.cli.outputs import PATH
from dlconform_reports import files, terminal, terminal_report
from dlconform_reports.causes import find


@click.command()
@click.argument("report_path", metavar="REPORT", type=PATH)
@click.argument("finding_ids", metavar="[FINDING]...", nargs=-1)
def show(report_path: Path, finding_ids: tuple[str, ...]) -> None:
    """Print each FINDING of a report in full, or else the whole report. Nothing is run."""
    report, screen = files.load(report_path), terminal.console()
    chosen = [find(report, id) for id in finding_ids]
    parts = [part for found in chosen for part in terminal_report.in_full(report, *found)]
    terminal.show(screen, parts or terminal_report.render(report, screen.width))
