"""The step of action.yml that runs the suite. Its inputs come as environment variables."""

import os
import secrets
import shlex
import sys
import tempfile
from pathlib import Path

from dlconform.cli import main


def words(name: str) -> list[str]:
    try:
        return shlex.split(os.environ[f"INPUT_{name.upper()}"])
    except ValueError as error:
        print(f"Error: cannot read the input {name}: {error}", file=sys.stderr)
        sys.exit(2)


def append(variable: str, text: str) -> None:
    with Path(os.environ[variable]).open("a", encoding="utf-8") as file:
        file.write(text)


def run() -> None:
    results = Path(tempfile.mkdtemp(prefix="dlconform-", dir=os.environ["RUNNER_TEMP"]))
    report, summary = results / "report.json", results / "summary.md"
    arguments = [*words("targets"), *words("args"), "--python", os.environ["INPUT_PYTHON"]]
    arguments += [f"--json={report}", f"--junit={results / 'junit.xml'}", f"--markdown={summary}"]
    append("GITHUB_OUTPUT", f"results={results}\n")
    # The runner obeys lines such as ::error::, and the log quotes what frameworks print.
    token = secrets.token_hex(16)
    print(f"::stop-commands::{token}", flush=True)
    try:
        main(args=["run", *arguments], prog_name="dlconform")
    finally:
        print(f"::{token}::", flush=True)
        if summary.exists():
            # The summary's reader has the artifact, and not the runner's disk.
            text = summary.read_text(encoding="utf-8").replace(str(report), report.name)
            append("GITHUB_STEP_SUMMARY", text)


if __name__ == "__main__":
    run()
