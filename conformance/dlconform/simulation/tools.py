"""Running the tools that the set-up needs, and saying clearly when one fails."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

LINES_SHOWN = 12


class SimulationError(Exception):
    """The simulation cannot be set up. The message gives the cause."""


def run(
    purpose: str,
    command: Sequence[str | Path],
    *,
    folder: Path | None = None,
    variables: Mapping[str, str] | None = None,
) -> str:
    """Return what a command prints. `purpose` completes the sentence "could not ..."."""
    try:
        done = subprocess.run(
            command,
            cwd=folder,
            env={**os.environ, **(variables or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            check=False,
        )
    except OSError as error:
        raise SimulationError(f"could not {purpose}: {command[0]}: {error.strerror}") from error
    if done.returncode:
        said = "\n".join((done.stderr or done.stdout).strip().splitlines()[-LINES_SHOWN:])
        status = f"{command[0]} exited with status {done.returncode}"
        raise SimulationError(f"could not {purpose}: {status}\n{said}".rstrip())
    return done.stdout


def compiler(language: str, variable: str, default: str) -> list[str]:
    """Return the command of the compiler that a variable names, or of the usual one."""
    try:
        command = shlex.split(os.environ.get(variable, "")) or [default]
    except ValueError as error:
        raise SimulationError(f"{variable} is not a command: {error}") from error
    if not shutil.which(command[0]):
        raise SimulationError(
            f"this needs a {language} compiler, and {command[0]} was not found: "
            f"install one, or name it in {variable}"
        )
    return command
