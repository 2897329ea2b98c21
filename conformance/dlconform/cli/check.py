"""`dlconform check`."""

from __future__ import annotations

import sys
from typing import Any

import click

from dlconform.cli.options import OneOf, python_option
from dlconform.cli.outputs import Outputs, echo, output_options
from dlconform.cli.progress import progress
from dlconform.cli.shared import expect_option, fail_on_option, inputs_of
from dlconform.cli.signals import stopping_on_signals
from dlconform.functions import wording
from dlconform.functions.check import FORMS
from dlconform.functions.request import TIMEOUT, check_of_name, contract_of, policy_of_check
from dlconform.settings import Settings
from dlconform_reports.judgement import judge


@click.command()
@click.argument("location", metavar="MODULE:FUNCTION")
@click.option("--like", default="", metavar="MODULE:FUNCTION", help="Gives the right answer.")
@click.option("--dtype", "dtypes", multiple=True, metavar="NAME", help="Offer only this dtype.")
@click.option("--rank", "ranks", multiple=True, type=int, metavar="N", help="Offer only this rank.")
@click.option("--mutates", is_flag=True, help="The function changes its input in place.")
@click.option("--arguments", default=1, metavar="N", help="How many arrays it takes.")
@click.option("--takes", type=OneOf(FORMS), default="object", help="How each array is passed.")
@click.option(
    "--with",
    "producers",
    multiple=True,
    metavar="TARGET",
    help="Take arrays from this framework, and not from every installed one.",
)
@python_option
@click.option("--jobs", default=Settings.jobs, metavar="N", help="How many cases run at once.")
@click.option("--timeout", default=TIMEOUT, metavar="SECONDS", help="How long one case may take.")
@expect_option
@fail_on_option
@output_options
def check(
    location: str,
    like: str,
    dtypes: tuple[str, ...],
    ranks: tuple[int, ...],
    mutates: bool,
    arguments: int,
    takes: str,
    producers: tuple[str, ...],
    **parameters: Any,
) -> None:
    """Call a function with arrays of every layout, size, alignment and dtype.

    MODULE is looked for in the working folder first. Without --like, the right answer is the
    function's own on a fresh compact copy.
    """
    outputs = Outputs.taken_from(parameters)
    contract = contract_of(dtypes or None, ranks or None, None, mutates, arguments, takes)
    settings = Settings().updated(**{k: v for k, v in parameters.items() if v is not None})
    prepared = check_of_name(location, like, contract, settings, producers or None)
    names = [location, *(each.name for each in prepared.options.partners)]
    policy = policy_of_check(settings, names, "--json report.json")
    outputs.check(inputs_of(settings, prepared.options))
    with stopping_on_signals(prepared.session.stop):
        with progress() as prepared.session.listen:
            report = prepared.run()
        judgement = judge(report, policy)
        outputs.deliver(judgement)
    if not settings.expect and (found := wording.serious_bugs(report)):
        echo(f"\n{wording.shortest_script(found)}")
    sys.exit(judgement.status)
