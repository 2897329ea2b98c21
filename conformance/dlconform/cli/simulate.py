"""`dlconform simulate`."""

from __future__ import annotations

import os

import click

from dlconform.backends.registry import BACKENDS
from dlconform.cli.options import python_option
from dlconform.devices import CUDA_SIM
from dlconform.engine.environment import Environment


@click.command(context_settings={"allow_interspersed_args": False})
@python_option
@click.argument("script", type=click.Path(exists=True, dir_okay=False))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def simulate(python: str | None, script: str, arguments: tuple[str, ...]) -> None:
    """Run a Python SCRIPT, such as a finding's, on the simulated CUDA library."""
    environment = Environment.of(python, CUDA_SIM)
    variables = os.environ | BACKENDS[CUDA_SIM].prepare(environment.python).variables
    click.echo("Running on a simulated CUDA library, not on a GPU.", err=True)
    os.execve(environment.python, [environment.python, script, *arguments], variables)
