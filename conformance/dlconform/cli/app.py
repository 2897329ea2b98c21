"""The `dlconform` command."""

from __future__ import annotations

from typing import Any

import click

from dlconform.cli.doctor import doctor
from dlconform.cli.lookup import explain, list_
from dlconform.cli.replay import replay
from dlconform.cli.run import run
from dlconform_reports.errors import BadInput
from dlconform_reports.terminal import printable


class Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except BadInput as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
            context.exit(2)


@click.group(
    cls=Commands,
    commands=[run, list_, explain, doctor, replay],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="dlconform")
def app() -> None:
    """Test zero-copy tensor exchange between array libraries."""
