"""`dlconform explore`."""

from __future__ import annotations

import secrets
import sys
from pathlib import Path
from typing import Any

import click

from dlconform.cli.outputs import PATH, Outputs, output_options
from dlconform.cli.progress import progress
from dlconform.cli.shared import (
    fail_on_option,
    inputs_of,
    seconds_option,
    selection_options,
    settings_from,
)
from dlconform.cli.signals import stopping_on_signals
from dlconform.exploration.database import open_database
from dlconform.exploration.session import Exploration
from dlconform.simulation import cache
from dlconform_reports.judgement import Policy, judge


@click.command()
@selection_options
@seconds_option("--time", 60, "How long to search, once the targets have loaded.")
@click.option(
    "--database",
    type=PATH,
    metavar="DIR",
    help="Keep failing inputs here, and try them first. By default they go to the user's cache.",
)
@click.option(
    "--seed", type=click.IntRange(0), metavar="N", help="Start from this seed, and not a new one."
)
@fail_on_option
@output_options
def explore(time: float, database: Path | None, seed: int | None, **parameters: Any) -> None:
    """Search each TARGET for faults with Hypothesis, until the time is up or Ctrl-C is pressed.

    Every failure is shrunk, confirmed and reported as `dlconform run` would report it.
    """
    outputs = Outputs.taken_from(parameters)
    settings = settings_from(parameters)
    settings = settings.updated(seed=secrets.randbits(32) if seed is None else seed)
    options = settings.options()
    outputs.check(inputs_of(settings, options))
    search = Exploration(options, time, open_database(database or cache.root() / "examples"))
    with stopping_on_signals(search.interrupt):
        with progress() as search.session.listen:
            report = search.run()
        judgement = judge(report, Policy(settings.fail_on), named=bool(settings.targets))
        outputs.deliver(judgement)
    click.echo(f"Explored from seed {options.seed}.", err=True)
    if search.unreached:
        click.echo(f"{search.unreached} tests had no turn. A longer --time reaches them.", err=True)
    sys.exit(judgement.status)
