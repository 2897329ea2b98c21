"""`dlconform doctor`."""

from __future__ import annotations

import platform
import sys
from collections.abc import Iterator
from importlib import metadata
from typing import Any

import click
from rich.console import RenderableType

from dlconform.adapter import PROTOCOLS
from dlconform.cases.model import Native, Tensor
from dlconform.cli.shared import (
    TROUBLE,
    device_option,
    python_option,
    settings_from,
    timeout_option,
)
from dlconform.cli.signals import stopping_on_signals
from dlconform.engine.plan import solo_cells
from dlconform.engine.session import Session
from dlconform.rules.catalogue import RULES
from dlconform.workers.process import Stopped
from dlconform_reports.terminal import console, fields, plain, show

_TRIALS = (("layout.import.mixed", Tensor()), ("layout.export.values", Native()))


@click.command()
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@device_option
@python_option
@timeout_option
def doctor(**parameters: Any) -> None:
    """Check that each TARGET loads and that its adapter works, and show what it offers."""
    session = Session(settings_from(parameters).updated(partners=()).options())
    place, screen = session.options.place, console()
    system = f"Python {place.python_version}, {platform.system()} {platform.machine()}"
    show(screen, [plain(f"dlconform {metadata.version('dlconform')}, {system}")])
    try:
        with stopping_on_signals(session), session.surveyed():
            for target in session.options.targets:
                show(screen, _examine(session, target.name))
    except Stopped:
        sys.exit(TROUBLE)
    sys.exit(TROUBLE if session.broken else 0)


def _examine(session: Session, name: str) -> Iterator[RenderableType]:
    if name in session.broken:
        yield plain(f"\n{name}: broken", "bold red")
        yield fields([("error", session.broken[name])])
        return
    survey, rows = session.surveys[name], []
    for rule, case in _TRIALS:
        for protocol in PROTOCOLS:
            cells = solo_cells(RULES[rule], protocol, name, session.surveys)
            for cell in (cell for cell in cells if cell.route):
                trial = session.bench.batch(cell, [case])[0]
                state = (
                    "works"
                    if trial.status == "ok"
                    else f"{trial.status}: {trial.detail or trial.actual}"
                )
                rows.append((RULES[rule].side, f"{protocol} by {cell.route}: {state}"))
                if trial.status == "error":
                    session.broken[name] = trial.detail
    rows.append(("dtypes", ", ".join(survey.dtypes)))
    rows += [(mark, ", ".join(names)) for mark, names in survey.operations.items()]
    broken = name in session.broken
    yield plain(f"\n{name} {survey.version}: {'broken' if broken else 'ok'}", "bold")
    yield fields(rows)
