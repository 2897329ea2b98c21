"""Defines `dlconform merge`."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from dlconform.cli.options import OneOf
from dlconform.cli.outputs import PATH, Outputs, junit_option, markdown_option
from dlconform.cli.shared import expect_option
from dlconform.paths import is_same_file
from dlconform.settings import Settings, vocabulary_of
from dlconform_reports import files
from dlconform_reports import merge as merging
from dlconform_reports.judgement import LEVELS, judge


@click.command()
@click.argument("reports", nargs=-1, required=True, metavar="REPORT...", type=PATH)
@click.option("-o", "--output", required=True, type=PATH, metavar="FILE", help="The merged report.")
@expect_option
@click.option(
    "--fail-on",
    type=OneOf(LEVELS),
    help="The mildest finding that gives exit status 1. By default none does.",
)
@junit_option
@markdown_option
def merge(
    reports: tuple[Path, ...],
    output: Path,
    expect: str | None,
    fail_on: str | None,
    junit_path: Path | None,
    markdown_path: Path | None,
) -> None:
    """Join the shards of a run, and runs from several environments or devices.

    With --expect or --fail-on, the merged report is judged as `run` would judge it.
    """
    outputs = Outputs(output, junit_path, markdown_path, is_a_run=False)
    # The merged report may replace one of its parts, since it holds all that the part did.
    outputs.check([expect or "", *(path for path in reports if not is_same_file(path, output))])
    report = merging.merge([(str(path), files.load(path)) for path in reports])
    settings = Settings(expect=expect or "", fail_on=fail_on or ("fail" if expect else "never"))
    judgement = judge(report, settings.policy(vocabulary_of(report)))
    outputs.deliver(judgement)
    sys.exit(judgement.status)
