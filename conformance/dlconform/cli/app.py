"""The `dlconform` command."""

from __future__ import annotations

import sys
import traceback
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import click

from dlconform.plugins import PluginError
from dlconform_reports.controls import printable
from dlconform_reports.errors import BadInput

#: Where each command is in this package, and its line in the help.
COMMANDS = {
    "run": ("run:run", "Test frameworks, alone and in pairs."),
    "explore": ("explore:explore", "Search for faults for a given time."),
    "check": ("check:check", "Test a function that takes arrays."),
    "watch": ("watch:watch", "Run a program, and report where its arrays cross."),
    "list": ("listing:list_", "List the frameworks or the rules."),
    "explain": ("lookup:explain", "Show what a rule requires."),
    "doctor": ("doctor:doctor", "Check that an adapter works."),
    "include-dir": ("lookup:include_dir", "Print the folder of dlconform.h, for a C library."),
    "show": ("show:show", "Print a report's findings in full."),
    "replay": ("replay:replay", "Run the case of one finding again, or print its script."),
    "expect": ("expect:expect", "Write or update a file of known findings."),
    "diff": ("diff:diff", "List what changed between two reports."),
    "merge": ("merge:merge", "Join shards, or runs from several environments."),
    "site": ("site:site", "Build the HTML matrix from reports."),
    "simulate": ("simulate:simulate", "Run a script on the simulated CUDA library."),
}


def load(name: str) -> click.Command:
    """Import one command, so that none pays for the imports of the others."""
    module, _, attribute = COMMANDS[name][0].partition(":")
    command: click.Command = getattr(import_module(f"dlconform.cli.{module}"), attribute)
    return command


class Commands(click.Group):
    """Holds stand-ins, and imports only the command that is called."""

    def resolve_command(
        self, context: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Import the command that the arguments name, in place of its stand-in."""
        name, _, rest = super().resolve_command(context, args)
        return name, load(name) if name else None, rest

    def main(self, *args: Any, **options: Any) -> Any:
        """Run a command. Status 1 means findings, so no exception may end it with that."""
        try:
            _check_working_folder()
            return super().main(*args, **options)
        except (BadInput, PluginError) as error:
            _end(str(error), 2)
        except OSError as error:
            _end(f"the machine failed: {error}", 3)
        except MemoryError:
            _end("the machine is out of memory", 3)
        except Exception:
            traceback.print_exc()
            _end("this is a bug in dlconform", 3)


def _check_working_folder() -> None:
    try:
        Path.cwd()
    except FileNotFoundError:
        raise BadInput("the working folder has been deleted") from None


def _end(message: str, status: int) -> NoReturn:
    click.echo(f"Error: {printable(message)}", err=True)
    sys.exit(status)


@click.group(
    cls=Commands,
    commands=[click.Command(name, short_help=line) for name, (_, line) in COMMANDS.items()],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="dlconform")
def app() -> None:
    """Test zero-copy tensor exchange between array libraries."""
