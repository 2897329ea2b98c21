"""`dlconform check`."""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from dlconform.cli.outputs import PATH, Outputs, echo, file_option, junit_option, markdown_option
from dlconform.cli.progress import progress
from dlconform.cli.shared import OneOf, expect_option, fail_on_option, inputs_of, python_option
from dlconform.cli.signals import stopping_on_signals
from dlconform.functions import wording
from dlconform.functions.check import FORMS
from dlconform.functions.request import TIMEOUT, check_of_name, contract_of
from dlconform.rules.catalogue import FUNCTION_RULES
from dlconform.settings import Settings, vocabulary
from dlconform_reports.errors import BadInput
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
@file_option("--json", "Write the report.")
@junit_option
@markdown_option
@click.option("--html", "html_path", type=PATH, metavar="DIR", help="Write the report as a site.")
def check(
    location: str,
    like: str,
    dtypes: tuple[str, ...],
    ranks: tuple[int, ...],
    mutates: bool,
    arguments: int,
    takes: str,
    producers: tuple[str, ...],
    json_path: Path | None,
    junit_path: Path | None,
    markdown_path: Path | None,
    html_path: Path | None,
    **parameters: Any,
) -> None:
    """Call a function with arrays of every layout, size, alignment and dtype.

    MODULE is looked for in the working folder first. Without --like, the right answer is the
    function's own on a fresh compact copy.
    """
    contract = contract_of(dtypes or None, ranks or None, None, mutates, arguments, takes)
    settings = Settings().updated(**{k: v for k, v in parameters.items() if v is not None})
    prepared = check_of_name(location, like, contract, settings, producers or None)
    words = vocabulary([location, *(each.name for each in prepared.options.partners)])
    if settings.expect and not Path(settings.expect).exists():
        raise BadInput(
            f"there is no expectations file {settings.expect}. To start one, run this with "
            f"--json report.json, then: dlconform expect report.json -o {settings.expect}"
        )
    policy = settings.policy(replace(words, rules=[*words.rules, *FUNCTION_RULES]))
    outputs = Outputs(json_path, junit_path, markdown_path, html_path)
    outputs.check(inputs_of(settings, prepared.options))
    with stopping_on_signals(prepared.session.stop):
        with progress() as prepared.session.listen:
            report = prepared.run()
        judgement = judge(report, policy)
        outputs.deliver(judgement)
    if not settings.expect and (found := wording.serious_bugs(report)):
        echo(f"\n{wording.shortest_script(found)}")
    sys.exit(judgement.status)
