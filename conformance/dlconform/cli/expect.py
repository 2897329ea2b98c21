"""Defines `dlconform expect`."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from dlconform.cli.outputs import PATH, echo
from dlconform.engine.corpus import EXPLORED
from dlconform.paths import check_outputs
from dlconform.settings import configured, nearest_project, vocabulary_of
from dlconform_reports import files
from dlconform_reports.errors import BadInput
from dlconform_reports.judgement import TROUBLE, troubles
from dlconform_reports.known_bugs import KnownBug
from dlconform_reports.recording import record
from dlconform_reports.wording import one_line


@click.command()
@click.argument("report_path", metavar="REPORT", type=PATH)
@click.option(
    "-o",
    "--output",
    type=PATH,
    metavar="FILE",
    help="The file to write or update. By default, `expect` in [tool.dlconform].",
)
def expect(report_path: Path, output: Path | None) -> None:
    """Write the bugs and the coverage of REPORT to an expectations file.

    In a file that exists, comments and reasons stay, as do entries for what the report did not run.
    """
    if not (name := output or configured(Path.cwd()).expect):
        raise click.UsageError("Name the expectations file with -o FILE.")
    report, path = files.load(report_path), Path(name)
    if not report.complete:
        raise BadInput(f"{report_path} is of a run that was stopped before its end. Run it again.")
    if any(run.profile == EXPLORED for run in report.runs):
        raise BadInput(f"{report_path} is of an exploration, which no run repeats. Use `run`.")
    check_outputs([path], [report_path, nearest_project(Path.cwd()) or ""], are_toml=True)
    edits = record(report, path, vocabulary_of(report))
    for entry in edits.removed:
        remarks = "".join(f", {text}" for text in (entry.reason, entry.issue) if text)
        if isinstance(entry, KnownBug):
            what, obsolete = f"bug {entry.id}, {entry.title}", entry.findings[0].obsolete
        else:
            what, obsolete = f"{entry.key.rule}, {entry.key.where}", entry.obsolete
        why = " (the suite changed: there is no such rule now)" if obsolete else ""
        echo(one_line(f"removed {what}{remarks}{why}"))
    for note in edits.notes:
        echo(one_line(note))
    counts = f"{len(edits.added)} added, {len(edits.changed)} changed, {len(edits.removed)} removed"
    echo(one_line(f"{path}: {counts}" + (", coverage recorded" if edits.is_recorded_anew else "")))
    problems = list(troubles(report))
    for problem in problems:
        click.echo(one_line(f"Not recorded: {problem}"), err=True)
    sys.exit(TROUBLE if problems else 0)
