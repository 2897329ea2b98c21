"""The `dlconform` command."""

from __future__ import annotations

from importlib import import_module
from typing import Any

import click

from dlconform_reports.errors import BadInput

#: Where each command is in this package, and its line in the help.
COMMANDS = {
    "run": ("run:run", "Test frameworks, alone and in pairs."),
    "explore": ("explore:explore", "Search for faults for a given time."),
    "check": ("check:check", "Test a function that takes arrays."),
    "list": ("lookup:list_", "List the frameworks or the rules."),
    "explain": ("lookup:explain", "Show what a rule requires."),
    "doctor": ("doctor:doctor", "Check that an adapter works."),
    "include-dir": ("lookup:include_dir", "Print the folder of dlconform.h, for a C library."),
    "replay": ("replay:replay", "Run the case of one finding again, or print its script."),
    "expect": ("expect:expect", "Write or update a file of known findings."),
    "diff": ("diff:diff", "List what changed between two reports."),
    "merge": ("merge:merge", "Join shards, or runs from several environments."),
    "site": ("site:site", "Build the HTML matrix from reports."),
    "simulate": ("simulate:simulate", "Run a script on the simulated CUDA library."),
}


def load(name: str) -> click.Command:
    module, _, attribute = COMMANDS[name][0].partition(":")
    command: click.Command = getattr(import_module(f"dlconform.cli.{module}"), attribute)
    return command


class Commands(click.Group):
    """Holds stand-ins, and imports only the command that is called."""

    def resolve_command(
        self, context: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, _, rest = super().resolve_command(context, args)
        return name, load(name) if name else None, rest

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except BadInput as error:
            from dlconform_reports.terminal import printable

            click.echo(f"Error: {printable(str(error))}", err=True)
            context.exit(2)


@click.group(
    cls=Commands,
    commands=[click.Command(name, short_help=line) for name, (_, line) in COMMANDS.items()],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="dlconform")
def app() -> None:
    """Test zero-copy tensor exchange between array libraries."""
