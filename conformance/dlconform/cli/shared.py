"""The options and settings that several commands have in common."""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from dlconform.cli.options import OneOf, device_option, python_option, together
from dlconform.engine.session import Options
from dlconform.protocols.registry import PROTOCOLS
from dlconform.settings import Settings, configured, nearest_project
from dlconform_reports.judgement import LEVELS
from dlconform_reports.wording import one_line


def _finite(context: click.Context, parameter: click.Parameter, value: float) -> float:
    if math.isnan(value):
        raise click.BadParameter("it must be a number of seconds")
    return value


def seconds_option(flag: str, default: float, help: str) -> Callable[[Any], Any]:
    """Declare an option that takes a time of up to a day."""
    return click.option(
        flag,
        type=click.FloatRange(0, 86400, min_open=True),
        default=default,
        show_default=True,
        metavar="SECONDS",
        callback=_finite,
        help=help,
    )


timeout_option = seconds_option("--timeout", Settings.timeout, "How long one case may take.")

#: What to test and where, for the commands that take targets.
selection_options = together(
    click.argument("targets", nargs=-1, metavar="[TARGET]..."),
    click.option(
        "--with",
        "partners",
        multiple=True,
        metavar="TARGET",
        help="Pair the targets with this partner, whose own faults never fail the run.",
    ),
    click.option("--rule", "rules", multiple=True, metavar="GLOB", help="Run only these rules."),
    click.option(
        "--protocol",
        "protocols",
        multiple=True,
        type=OneOf(PROTOCOLS),
        help="Test only this protocol.",
    ),
    device_option,
    python_option,
    click.option(
        "--jobs", type=click.IntRange(1, 256), metavar="N", help="How many cases run at once."
    ),
    timeout_option,
)

expect_option = click.option(
    "--expect", metavar="FILE", help="Fail on any departure from this expectations file."
)

fail_on_option = click.option(
    "--fail-on",
    type=OneOf(LEVELS),
    default=Settings.fail_on,
    show_default=True,
    help="The mildest finding that gives exit status 1.",
)


def settings_from(parameters: dict[str, Any]) -> Settings:
    """Return the project's settings, overridden by what the user typed."""
    source = click.get_current_context().get_parameter_source
    typed = {
        name: value
        for name, value in parameters.items()
        if source(name) is ParameterSource.COMMANDLINE and value != ()
    }
    settings = configured(Path.cwd())
    if settings.source:
        click.echo(one_line(f"settings from {settings.source}"), err=True)
    return settings.updated(**typed)


def inputs_of(settings: Settings, options: Options) -> list[str | Path]:
    """List the files that a run is known to read."""
    named = [path for target in (*options.targets, *options.partners) for path in target.files]
    return [settings.expect, nearest_project(Path.cwd()) or "", options.environment.python, *named]
