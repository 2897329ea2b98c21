"""Builds an environment for some releases, runs the suite there and records the report.

    python scripts/record.py                  all that are in requirements/recordings.toml
    python scripts/record.py NAME...          some of them
    python scripts/record.py jax-0.8 --install jax==0.8.0 --run "jax --with numpy"

Run it again to go on where it was stopped. It needs git and uv, and micromamba for a recording that
takes packages from conda-forge.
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
from functools import cache
from itertools import product
from pathlib import Path

import click

from dlconform_reports import disk, files
from dlconform_reports.errors import BadInput, nearest
from dlconform_reports.merge import merge
from dlconform_reports.model import Finding, Report

ROOT = Path(__file__).resolve().parent.parent
REQUIREMENTS = ROOT / "requirements"
PUBLISHED = ROOT / "reports" / "published"
#: All that decides a verdict.
SOURCES = ("conformance", "frameworks", "reports/dlconform_reports", "requirements")
#: All recordings have the same cases, so that their results can be compared.
PROFILE = "quick"


@dataclass(frozen=True)
class RecordingSpec:
    install: Sequence[str]
    runs: Sequence[str] = ("",)
    each: Sequence[str] = ("",)
    python: str = "3.11"
    conda: Sequence[str] = ()
    shards: int = 1
    #: The variables that the person who records must have set.
    needs: Sequence[str] = ()
    targets: Sequence[str] = ()
    partners: Sequence[str] = ()

    @property
    def commands(self) -> list[list[str]]:
        parts = [f"--shard {at}/{self.shards}" for at in range(1, self.shards + 1)]
        words = product(self.each, self.runs, parts if self.shards > 1 else [""])
        who = [*self.targets, *(f"--with={partner}" for partner in self.partners)]
        return [[f"--profile={PROFILE}", *who, *shlex.split(" ".join(each))] for each in words]


def recordings() -> dict[str, RecordingSpec]:
    tables = tomllib.loads((REQUIREMENTS / "recordings.toml").read_text(encoding="utf-8-sig"))
    found: dict[str, RecordingSpec] = {}
    for name, table in tables.items():
        if earlier := table.pop("joins", None):
            table["partners"] = [*found[earlier].partners, *found[earlier].targets]
        found[name] = RecordingSpec(**table)
    return found


def call(program: str, *arguments: str | Path) -> None:
    beside_python = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    if (found := shutil.which(program, path=beside_python)) is None:
        raise BadInput(f"{program} is not installed. docs/environments.md says what is needed.")
    if subprocess.run([found, *arguments]).returncode:
        raise BadInput(f"this failed: {shlex.join([program, *map(str, arguments)])}")


def digest(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:10]


def environment(recording: RecordingSpec, folder: Path) -> Path:
    """Build the environment of a recording. Recordings that install the same share one."""
    place = folder / digest(recording.python, *recording.install, *recording.conda)
    if not recording.conda:
        call("uv", "venv", "--quiet", "--allow-existing", "--python", recording.python, place)
    elif not (place / "bin" / "python").exists():
        packages = f"python={recording.python}", *recording.conda
        call("micromamba", "create", "-qy", "-p", place, "-c", "conda-forge", *packages)
    wanted = (
        f"--requirements={REQUIREMENTS / each}" if each.endswith(".txt") else each
        for each in recording.install
    )
    call("uv", "pip", "install", "--quiet", "--python", place, *wanted, "numpy")
    return place


def current_commit() -> str:
    """Name the commit that is checked out, unless the code differs from it."""

    def git(*arguments: str) -> str:
        ran = subprocess.run(["git", *arguments], cwd=ROOT, capture_output=True, text=True)
        if ran.returncode:
            raise BadInput(f"a recording names its commit, and git says: {ran.stderr.strip()}")
        return ran.stdout.strip()

    if changed := git("status", "--porcelain", "--", *SOURCES):
        raise BadInput(f"a recording names its commit, so commit these first:\n{changed}")
    return git("rev-parse", "HEAD")


@dataclass(frozen=True)
class Publisher:
    """Takes recordings, and keeps each finished run until its recording is whole."""

    folder: Path
    #: An environment to use in place of those that the recordings describe.
    interpreter: Path | None
    extra: Sequence[str]

    def record(self, recording: RecordingSpec, path: Path) -> None:
        if unset := [name for name in recording.needs if not os.environ.get(name)]:
            raise BadInput(f"{path.name} needs {unset[0]}. See docs/environments.md.")
        commit, parts = current_commit(), dict[str, Path]()
        python = cache(lambda: self.interpreter or environment(recording, self.folder))
        for arguments in recording.commands:
            key = digest(commit, repr(recording), str(self.interpreter), *arguments)
            part = parts[shlex.join(arguments)] = self.folder / f"{key}.json.gz"
            if not part.exists():
                self._run(arguments, python(), part)
        report = merge([(command, files.load(part)) for command, part in parts.items()])
        report = replace(report, runs=[replace(run, commit=commit) for run in report.runs])
        files.save(without_folders(report), path)
        for part in parts.values():
            part.unlink()
        click.echo(f"Recorded {path}")

    def _run(self, arguments: list[str], python: Path, part: Path) -> None:
        """Write the report to `part`, if it is whole and free of errors."""
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = part.with_name(f"inconclusive-{part.name}")
        command = [sys.executable, "-m", "dlconform", "run", "--python", str(python), *arguments]
        command += [*self.extra, "--fail-on", "never", "--durations", "5", "--json", str(draft)]
        with tempfile.TemporaryDirectory() as scratch:  # Where no project's settings apply.
            status = subprocess.run(command, cwd=scratch).returncode
        if status:
            kept = f" Its report is {draft}." if draft.exists() else ""
            raise BadInput(f"`dlconform run {shlex.join(arguments)}` was not conclusive.{kept}")
        draft.rename(part)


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


def is_current(path: Path) -> bool:
    """Say whether this commit has made the report already."""
    return path.exists() and {run.commit for run in files.load(path).runs} == {current_commit()}


def choose(names: Sequence[str], given: RecordingSpec) -> dict[str, RecordingSpec]:
    if given.install or given.runs:
        if len(names) != 1 or not (given.install and given.runs):
            raise BadInput("--install and --run go together, with one NAME")
        return {names[0]: given}
    known = recordings()
    if unknown := [name for name in names if name not in known]:
        raise BadInput(f"there is no recording {unknown[0]!r}. {nearest(unknown[0], known)}")
    return {name: known[name] for name in names} or known


@click.command(help=__doc__.replace("\n\n    ", "\n\n\b\n    "))
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--install", multiple=True, metavar="REQUIREMENT", help="For a new recording.")
@click.option("--run", "runs", multiple=True, metavar="ARGUMENTS", help="Those of `dlconform run`.")
@click.option("--python", default="3.11", metavar="VERSION", help="The new recording's Python.")
@click.option("--interpreter", type=Path, metavar="PATH", help="Use this one, and build none.")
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
    interpreter: Path | None,
    jobs: int | None,
    output: Path,
    environments: Path,
) -> None:
    extra = ["--jobs", str(jobs)] if jobs else []
    publisher = Publisher(environments.absolute(), interpreter and interpreter.absolute(), extra)
    try:
        for name, recording in choose(names, RecordingSpec(install, runs, python=python)).items():
            disk.check_writable(path := output / f"{name}.json.gz")
            if names or not is_current(path):
                publisher.record(recording, path)
    except BadInput as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2)


if __name__ == "__main__":
    main()
