"""`dlconform watch`."""

from __future__ import annotations

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

import click

from dlconform.paths import check_outputs
from dlconform_reports.errors import BadInput

#: Nothing in the working folder may stand in for a module that the watcher imports.
_START = (
    "import sys; sys.flags.safe_path or sys.path.pop(0); "
    "from dlconform.watching.program import main; main()"
)


@click.command(context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
@click.option(
    "--json",
    "json_file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Write the crossings and the hazards to FILE.",
)
@click.argument(
    "program", nargs=-1, type=click.UNPROCESSED, metavar="SCRIPT|-m MODULE [ARGUMENT]..."
)
def watch(json_file: Path | None, program: tuple[str, ...]) -> None:
    """Run a Python program, and report each line at which memory crosses between libraries.

    The report goes to standard error. The status is the program's if that is not 0, and else 1 if a
    hazard came true.
    """
    match program:
        case () | ("-m",):
            raise click.UsageError("name a SCRIPT, or a module as -m MODULE")
        case "-m", module, *_:
            _check_module(module)
        case script, *_:
            _check_script(script)
    check_outputs([json_file], program)
    # A new interpreter has none of this command's modules, and streams that nobody has replaced.
    output = str(json_file.absolute()) if json_file else ""
    os.execv(sys.executable, [sys.executable, "-c", _START, output, *program])


def _check_script(script: str) -> None:
    if script.startswith("-"):
        raise click.NoSuchOption(script)
    if not Path(script).exists():
        advice = " Leave out the name of the interpreter." if script.startswith("python") else ""
        raise BadInput(f"there is no script {script}.{advice}")
    if not os.access(script, os.R_OK):
        raise BadInput(f"cannot read the script {script}")


def _check_module(module: str) -> None:
    """Look for its top-level package only, since to look inside that would import it."""
    package = module.partition(".")[0]
    if not (package and (PathFinder.find_spec(package, [str(Path.cwd())]) or find_spec(package))):
        raise BadInput(f"there is no module {module}")
