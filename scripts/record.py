"""Builds an environment for some releases, runs the suite there and records the report.

    python scripts/record.py NAME...          the recordings in requirements/recordings.toml
    python scripts/record.py jax-0.8 --install jax==0.8.0 --run "jax --with numpy"

It needs uv, and for .NET either DOTNET_ROOT or micromamba.
"""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import click

from dlconform_reports import disk, files
from dlconform_reports.errors import BadInput, nearest
from dlconform_reports.merge import merge
from dlconform_reports.model import Finding, Report

ROOT = Path(__file__).resolve().parent.parent
REQUIREMENTS = ROOT / "requirements"
PUBLISHED = ROOT / "reports" / "published"


@dataclass(frozen=True)
class RecordingSpec:
    install: Sequence[str]
    runs: Sequence[str]
    each: Sequence[str] = ("",)
    python: str = "3.11"
    dotnet: bool = False

    @property
    def commands(self) -> list[list[str]]:
        return [shlex.split(f"{target} {run}") for target in self.each for run in self.runs]


def recordings() -> dict[str, RecordingSpec]:
    tables = tomllib.loads((REQUIREMENTS / "recordings.toml").read_text(encoding="utf-8-sig"))
    return {name: RecordingSpec(**table) for name, table in tables.items()}


def call(program: str, *arguments: str | Path) -> None:
    beside_python = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    if (found := shutil.which(program, path=beside_python)) is None:
        raise BadInput(f"{program} is not installed. docs/environments.md says what is needed.")
    if subprocess.run([found, *arguments]).returncode:
        raise BadInput(f"this failed: {shlex.join([program, *map(str, arguments)])}")


def environment(recording: RecordingSpec, folder: Path) -> Path:
    """Build the environment of a recording. Recordings that install the same share one."""
    identity = "\n".join([recording.python, *recording.install])
    place = folder / hashlib.sha256(identity.encode()).hexdigest()[:10]
    call("uv", "venv", "--quiet", "--allow-existing", "--python", recording.python, place)
    wanted = (
        f"--requirements={REQUIREMENTS / each}" if each.endswith(".txt") else each
        for each in recording.install
    )
    call("uv", "pip", "install", "--quiet", "--python", place, *wanted, "numpy")
    return place


def dotnet_root(folder: Path) -> str:
    if given := os.environ.get("DOTNET_ROOT"):
        return given
    sdk = folder / "dotnet"
    if not (sdk / "lib" / "dotnet").is_dir():
        call("micromamba", "create", "-qy", "-p", sdk, "-c", "conda-forge", "dotnet-sdk=10")
    return str(sdk / "lib" / "dotnet")


def run(arguments: list[str], python: Path, variables: dict[str, str]) -> tuple[Report, bool]:
    """Return the report, and whether it is whole and free of errors."""
    with tempfile.TemporaryDirectory() as scratch:  # Where no project's settings apply.
        command = [sys.executable, "-m", "dlconform", "run", "--python", str(python), *arguments]
        command += ["--fail-on", "never", "--json", "report.json"]
        status = subprocess.run(command, cwd=scratch, env=os.environ | variables).returncode
        if not Path(scratch, "report.json").exists():
            raise BadInput(f"`dlconform run {shlex.join(arguments)}` wrote no report")
        return files.load(Path(scratch, "report.json")), status == 0


def without_folders(report: Report) -> Report:
    """Remove the names of this checkout and the home folder from what a dead worker printed."""

    def scrubbed(finding: Finding) -> Finding:
        log = re.sub(r"/[^\s'\"]*/(conformance|frameworks)/(?=dlconform)", "", finding.stderr)
        return replace(finding, stderr=log.replace(f"{Path.home()}/", "~/"))

    results = [
        replace(
            each,
            findings=[*map(scrubbed, each.findings)],
            unconfirmed=[*map(scrubbed, each.unconfirmed)],
        )
        for each in report.results
    ]
    return replace(report, results=results)


def record(recording: RecordingSpec, path: Path, folder: Path, extra: list[str]) -> None:
    disk.check_writable(path)
    python = environment(recording, folder)
    variables = {"DOTNET_ROOT": dotnet_root(folder)} if recording.dotnet else {}
    ran = {shlex.join(c): run([*c, *extra], python, variables) for c in recording.commands}
    report = merge([(command, part) for command, (part, _) in ran.items()])
    if troubled := [command for command, (_, sound) in ran.items() if not sound]:
        files.save(report, folder / path.name)
        raise BadInput(
            f"`dlconform run {troubled[0]}` was not conclusive, so {path} is left as it was. "
            f"The report is in {folder / path.name}."
        )
    files.save(without_folders(report), path)
    click.echo(f"Recorded {path}")


def choose(names: Sequence[str], given: RecordingSpec) -> dict[str, RecordingSpec]:
    if given.install or given.runs:
        if len(names) != 1 or not (given.install and given.runs):
            raise BadInput("--install and --run go together, with one NAME")
        return {names[0]: given}
    known = recordings()
    if unknown := [name for name in names if name not in known]:
        raise BadInput(f"there is no recording {unknown[0]!r}. {nearest(unknown[0], known)}")
    return {name: known[name] for name in names}


@click.command(help=__doc__.replace("\n\n    ", "\n\n\b\n    "))
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
@click.option("--install", multiple=True, metavar="REQUIREMENT", help="For a new recording.")
@click.option("--run", "runs", multiple=True, metavar="ARGUMENTS", help="Those of `dlconform run`.")
@click.option("--python", default="3.11", metavar="VERSION", help="The new recording's Python.")
@click.option("--jobs", type=click.IntRange(1), help="How many cases run at once.")
@click.option("--output", type=Path, default=PUBLISHED, metavar="DIR", help="For the reports.")
@click.option(
    "--environments",
    type=Path,
    default=ROOT / ".tox" / "recordings",
    metavar="DIR",
    help="Where they are built and kept.",
)
def main(
    names: tuple[str, ...],
    install: tuple[str, ...],
    runs: tuple[str, ...],
    python: str,
    jobs: int | None,
    output: Path,
    environments: Path,
) -> None:
    extra = ["--jobs", str(jobs)] if jobs else []
    try:
        for name, recording in choose(names, RecordingSpec(install, runs, python=python)).items():
            record(recording, output / f"{name}.json.gz", environments.absolute(), extra)
    except BadInput as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2)


if __name__ == "__main__":
    main()
