"""`dlconform run`."""

from __future__ import annotations

import sys
from typing import Any

import click

from dlconform.cli.options import OneOf
from dlconform.cli.outputs import Outputs, output_options
from dlconform.cli.progress import progress
from dlconform.cli.shared import (
    expect_option,
    fail_on_option,
    inputs_of,
    selection_options,
    settings_from,
)
from dlconform.cli.signals import stopping_on_signals
from dlconform.diagnosis.pairs import answers_for
from dlconform.engine.corpus import PROFILES
from dlconform.engine.session import Session
from dlconform_reports.controls import printable
from dlconform_reports.judgement import Policy, judge
from dlconform_reports.model import Result
from dlconform_reports.wording import one_line


@click.command()
@selection_options
@click.option(
    "--profile",
    type=OneOf(PROFILES),
    help="How many cases to run. quick suits a pull request, and thorough skips nothing.",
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
@click.option(
    "--maxfail", type=click.IntRange(1), metavar="N", help="Stop once N results fail the run."
)
@click.option(
    "--durations",
    type=click.IntRange(1),
    metavar="N",
    help="List the N stages, frameworks and rules that took longest.",
)
@click.option(
    "--fixes", is_flag=True, help="Try each kind of array in each pair, and record code that works."
)
@expect_option
@fail_on_option
@output_options
def run(maxfail: int | None, durations: int | None, fixes: bool, **parameters: Any) -> None:
    """Test each TARGET alone and in pairs, by default every installed framework.

    A TARGET is an adapter's name, array-api:MODULE, c:PATH for a shared library, or the path of an
    adapter file. Defaults come from [tool.dlconform] in the nearest pyproject.toml.
    """
    outputs = Outputs.taken_from(parameters)
    settings = settings_from(parameters)
    options, policy = settings.prepared()
    outputs.check(inputs_of(settings, options))
    session = Session(options, find_answers=answers_for if fixes else None)
    failures = _stop_at(maxfail, session, policy) if maxfail else []
    with stopping_on_signals(session.stop):
        with progress() as session.listen:
            report = session.run()
        enough = maxfail is not None and len(failures) >= maxfail
        judgement = judge(report, policy, named=bool(settings.targets), cut_short=enough)
        outputs.deliver(judgement)
    for name, capabilities in session.capabilities.items():
        if capabilities.file:
            click.echo(one_line(f"{name} was loaded from {capabilities.file}"), err=True)
    for line in session.durations.lines(durations) if durations else ():
        click.echo(printable(line), err=True)
    sys.exit(judgement.status)


def _stop_at(count: int, session: Session, policy: Policy) -> list[Result]:
    """Have the session stop after so many failures, and return the list in which they gather."""
    failures = []

    def watch(result: Result) -> None:
        if (change := policy.change(result, session.description())) and policy.fails(change):
            failures.append(result)
        if len(failures) >= count:
            session.stop()

    session.watch = watch
    return failures
