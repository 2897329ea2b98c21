"""`dlconform run`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click

from dlconform.cli.outputs import Outputs, output_options
from dlconform.cli.progress import progress
from dlconform.cli.shared import (
    OneOf,
    expect_option,
    fail_on_option,
    selection_options,
    settings_from,
)
from dlconform.cli.signals import stopping_on_signals
from dlconform.engine.corpus import PROFILES
from dlconform.engine.session import Session
from dlconform_reports.judgement import judge


@click.command()
@selection_options
@click.option(
    "--profile",
    type=OneOf(PROFILES),
    help="How many cases are generated after the fixed ones.",
)
@click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    show_default=True,
    help="The seed of the generated cases.",
)
@click.option("--shard", metavar="I/N", help="Run part I of N. `dlconform merge` joins the parts.")
@expect_option
@fail_on_option
@output_options
def run(
    json_path: Path | None,
    junit_path: Path | None,
    markdown_path: Path | None,
    html_path: Path | None,
    **parameters: Any,
) -> None:
    """Test each TARGET alone and in pairs, by default every installed framework.

    A TARGET is an adapter's name, array-api:MODULE, c:PATH for a shared library, or the path of an
    adapter file. Defaults come from [tool.dlconform] in the nearest pyproject.toml.
    """
    settings = settings_from(parameters)
    options, policy = settings.prepared()
    outputs = Outputs(json_path, junit_path, markdown_path, html_path)
    outputs.check([settings.expect])
    session = Session(options)
    with stopping_on_signals(session):
        with progress() as session.listen:
            report = session.run()
        judgement = judge(report, policy, named=bool(settings.targets))
        outputs.deliver(judgement)
    sys.exit(judgement.status)
