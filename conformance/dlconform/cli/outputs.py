"""Prints the commands' output, and writes their files."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from dlconform.cli.options import together
from dlconform.paths import check_outputs, check_site
from dlconform.simulation import cache
from dlconform_reports import disk, files, junit, markdown, terminal, terminal_report, wording
from dlconform_reports.controls import printable
from dlconform_reports.errors import BadInput
from dlconform_reports.judgement import Judgement
from dlconform_reports.model import Report

#: Left unchecked by click, so that `files` can name what is wrong with it.
PATH = click.Path(path_type=Path, readable=False)


def _file_option(flag: str, help: str) -> Callable[[Any], Any]:
    """Declare an option that names a file to write."""
    return click.option(flag, f"{flag[2:]}_path", type=PATH, metavar="FILE", help=help)


junit_option = _file_option("--junit", "Write JUnit XML.")
markdown_option = _file_option("--markdown", "Write a summary for a job or a pull request.")
#: Every output that `Outputs.taken_from` takes.
output_options = together(
    _file_option("--json", "Write the report."),
    junit_option,
    markdown_option,
    click.option(
        "--html", "html_path", type=PATH, metavar="DIR", help="Write the report as a site."
    ),
)


def echo(text: str) -> None:
    """Print text in any encoding, unwrapped so that a command or a script can be copied."""
    print(printable(text), file=terminal.console().file, flush=True)


@dataclass(frozen=True)
class Outputs:
    """The files and the folder that a command is asked to write."""

    report: Path | None
    junit: Path | None
    markdown: Path | None
    html: Path | None = None
    #: Whether a long report that is written to no file may be kept in the cache, as the last run.
    is_a_run: bool = True

    @classmethod
    def taken_from(cls, parameters: dict[str, Any]) -> Outputs:
        """Take the values of `output_options` out of a command's parameters."""
        return cls(*(parameters.pop(f"{f}_path") for f in ("json", "junit", "markdown", "html")))

    def check(self, inputs: Sequence[str | Path]) -> None:
        """Refuse now what could not be written later, or would replace one of the inputs."""
        written = self.report, self.junit, self.markdown
        check_outputs(written, inputs)
        if self.html:
            check_site(self.html, [*inputs, *filter(None, written)])

    def deliver(self, judgement: Judgement) -> None:
        """Write every output, even if a full disk or a closed pipe makes one of them fail."""
        with ExitStack() as stack:  # It runs these from last to first, whatever they raise.
            stack.callback(self._print, judgement)
            if self.html:
                from dlconform_reports import site

                stack.callback(site.build, [judgement.report], self.html)
            if self.markdown:
                summary = markdown.render(judgement, str(self.report or "REPORT"))
                stack.callback(disk.write_atomically, self.markdown, summary)
            if self.junit:
                stack.callback(disk.write_atomically, self.junit, junit.render(judgement))
            if self.report:
                stack.callback(files.save, judgement.report, self.report)

    def _print(self, judgement: Judgement) -> None:
        screen = terminal.console()
        kept = self._kept(judgement.report) if terminal_report.is_long(judgement.report) else None
        terminal.show(
            screen, terminal_report.render(judgement.report, screen.width, brief=bool(kept))
        )
        if kept:
            echo(f"For a bug in full: dlconform show {shlex.quote(str(kept))} ID")
        if self.html and (self.html / "index.html").is_file():
            click.echo(wording.one_line(f"The site is in {self.html / 'index.html'}"), err=True)
        for paragraph in self._departures(judgement):
            echo(f"\n{paragraph}")
        for trouble in judgement.troubles:
            click.echo(wording.one_line(trouble), err=True)

    def _kept(self, report: Report) -> Path | None:
        """Return a file that has the details of the report, or None if none can be written."""
        if self.report and self.report.is_file():
            return self.report
        if not self.is_a_run:
            return None
        try:
            cache.root().mkdir(parents=True, exist_ok=True)
            files.save(report, path := cache.root() / "last-run.json.gz")
        except (OSError, BadInput):
            return None
        return path

    def _departures(self, judgement: Judgement) -> Iterator[str]:
        changes, expectations = judgement.changes, judgement.policy.expectations
        if expectations is None:
            return
        if worst := wording.worst_new(changes):
            yield wording.script(worst[1])
        yield from wording.listing(changes)
        yield f"Against {expectations.path}: {wording.tally(changes)}."
        notes = judgement.notes
        yield from map(wording.one_line, notes)
        if changes or notes:
            first = "" if self.report else "run again with --json report.json, then "
            command = wording.update_command(self.report or "report.json", expectations.path)
            yield f"To accept this, {first}update the file:\n  {command}"
