"""`dlconform run`."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import click

from dlconform.adapter import PROTOCOLS
from dlconform.cli.progress import progress
from dlconform.cli.shared import (
    FINDINGS,
    TROUBLE,
    OneOf,
    device_option,
    python_option,
    stopping_on_signals,
    targets_or_all,
    timeout_option,
)
from dlconform.engine import discovery
from dlconform.engine.corpus import PROFILES
from dlconform.engine.session import Options, Session
from dlconform_reports import files, terminal
from dlconform_reports.model import Report, Verdict

#: More than this rarely helps, since each worker holds a whole framework in memory.
DEFAULT_JOBS = min(os.cpu_count() or 1, 8)


@click.command()
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@click.option(
    "--with",
    "partners",
    multiple=True,
    metavar="TARGET",
    help="Pair the targets with this partner, whose own faults never fail the run.",
)
@click.option("--rule", "globs", multiple=True, metavar="GLOB", help="Run only these rules.")
@click.option(
    "--protocol", "protocols", multiple=True, type=OneOf(PROTOCOLS), help="Test only this protocol."
)
@device_option
@python_option
@click.option(
    "--profile",
    type=OneOf(PROFILES),
    default="default",
    help="How many cases are generated after the fixed ones.",
)
@click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    show_default=True,
    help="The seed of the generated cases.",
)
@click.option(
    "--jobs",
    type=click.IntRange(1, 256),
    default=DEFAULT_JOBS,
    metavar="N",
    help="How many cases run at once.",
)
@timeout_option
@click.option(
    "--fail-on",
    type=OneOf(["fail", "hazard", "warn", "never"]),
    default="fail",
    show_default=True,
    help="The mildest finding that gives exit status 1.",
)
@click.option(
    "--json",
    "json_path",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="Write the report.",
)
def run(
    targets: tuple[str, ...],
    partners: tuple[str, ...],
    globs: tuple[str, ...],
    protocols: tuple[str, ...],
    device: str,
    python: str | None,
    profile: str,
    seed: int,
    jobs: int,
    timeout: float,
    fail_on: str,
    json_path: Path | None,
) -> None:
    """Test each TARGET alone and in pairs, by default every installed framework.

    A TARGET is an adapter's name, array-api:MODULE, or the path of an adapter file.
    """
    place = discovery.Place.of(python, device)
    discovery.resolve([*targets, *partners], place)  # Refuses two adapters of one name.
    guests = discovery.resolve(partners, place)
    chosen = [each for each in targets_or_all(targets, place) if targets or each not in guests]
    rules = discovery.select_rules(globs)
    selected = [protocol for protocol in PROTOCOLS if protocol in protocols or not protocols]
    if json_path is not None:
        files.check_writable(json_path)

    session = Session(Options(chosen, guests, rules, selected, profile, seed, jobs, timeout, place))
    with stopping_on_signals(session):
        with progress() as session.listen:
            report = session.run()
        screen = terminal.console()
        try:
            if json_path is not None:
                files.save(report, json_path)
        finally:  # Neither a full disk nor a closed pipe may cost the other output.
            terminal.show(screen, terminal.render(report, screen.width))
    if not any(result.cases for result in report.results):
        click.echo(
            "Nothing ran: no selected rule applies to these targets and protocols.", err=True
        )
    sys.exit(exit_status(report, fail_on, named=bool(targets)))


def exit_status(report: Report, fail_on: str, *, named: bool) -> int:
    """`named` says that the user named the targets, and so counts on each being tested."""
    broken = any(
        t.error and t.role == "target" for run in report.runs for t in run.targets.values()
    )
    errors = any(result.verdict is Verdict.ERROR for result in report.results)
    ran = any(result.cases for result in report.results)
    if errors or not report.complete or not ran or (broken and named):
        return TROUBLE
    counted = (f for result, f in report.findings() if not report.is_partner(result, f.owner))
    failing = fail_on != "never" and any(f.verdict.rank <= Verdict(fail_on).rank for f in counted)
    return FINDINGS if failing else 0
