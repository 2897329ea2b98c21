"""`dlconform replay`."""

from __future__ import annotations

import sys
from pathlib import Path

import click

from dlconform.backends.registry import BACKENDS
from dlconform.cli.options import OneOf, python_option
from dlconform.cli.outputs import PATH
from dlconform.cli.shared import timeout_option
from dlconform.cli.signals import stopping_on_signals
from dlconform.engine import discovery
from dlconform.engine import replay as engine
from dlconform.engine.environment import Environment
from dlconform.engine.session import Options, Session
from dlconform.scenario.exits import Status
from dlconform.workers.pool import ImportFailed
from dlconform.workers.process import Stopped
from dlconform_reports import files
from dlconform_reports.bugs import find
from dlconform_reports.controls import printable
from dlconform_reports.judgement import FINDINGS, TROUBLE
from dlconform_reports.terminal import console, fields, heading, plain, show
from dlconform_reports.wording import SIMULATION_NOTICE, describe

_ENDINGS = {
    Status.OK: "the case now passes",
    Status.REFUSED: "the case is now refused, which the rule allows",
    Status.UNSUPPORTED: "the framework no longer has the feature",
    Status.INAPPLICABLE: "the case no longer applies",
}


@click.command()
@click.argument("report_path", metavar="REPORT", type=PATH)
@click.argument("finding_id", metavar="FINDING")
@click.option(
    "--script", is_flag=True, help="Print the finding's standalone script, and run nothing."
)
@click.option(
    "--target",
    "named",
    multiple=True,
    metavar="TARGET",
    help="An adapter file, array-api:MODULE or c:PATH that the finding involves.",
)
@python_option
@timeout_option
def replay(
    report_path: Path,
    finding_id: str,
    script: bool,
    named: tuple[str, ...],
    python: str | None,
    timeout: float,
) -> None:
    """Run the case of one FINDING again. The exit status is 1 while it shows a fault."""
    result, finding = find(files.load(report_path), finding_id)
    if script:
        click.echo(printable(finding.repro), nl=False)
        return
    environment = Environment.of(python, OneOf(BACKENDS).convert(result.device, None, None))
    targets = engine.targets_for(result, discovery.resolve(named, environment), environment)
    session = Session(Options(targets, timeout=timeout, environment=environment))
    try:
        with stopping_on_signals(session.stop), session.loaded():
            if session.broken:
                raise ImportFailed("; ".join(session.broken.values()))
            ran, again = engine.replay(session, result, finding)
    except (ImportFailed, Stopped) as error:
        click.echo(f"Error: {printable(str(error)) or 'stopped'}", err=True)
        sys.exit(TROUBLE)

    screen = console()
    show(
        screen,
        [plain(", ".join(f"{n} {s.version}" for n, s in session.capabilities.items()), "bold")],
    )
    if result.simulated:
        show(screen, [plain(SIMULATION_NOTICE, "bold")])
    if again is not None:
        same = again.id == finding.id
        state = "still there" if same else f"another fault than {finding.kind}"
        verdict = finding.verdict if same else again.verdict
        show(screen, [heading(verdict, result.rule, state), fields(describe(result, again))])
        sys.exit(FINDINGS)
    ending = _ENDINGS.get(ran.status, "dlconform or the adapter went wrong")
    show(
        screen,
        [
            plain(f"{result.rule}: {ending}"),
            fields([("input", str(ran.case)), ("detail", ran.detail)]),
        ],
    )
    sys.exit(0 if ran.status in _ENDINGS else TROUBLE)
