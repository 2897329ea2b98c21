"""`dlconform doctor`."""

from __future__ import annotations

import platform
import sys
from collections.abc import Iterator
from importlib import metadata
from itertools import product
from typing import Any

import click
from rich.console import RenderableType

from dlconform.cli.shared import (
    TROUBLE,
    device_option,
    python_option,
    settings_from,
    timeout_option,
)
from dlconform.cli.signals import stopping_on_signals
from dlconform.engine.plan import one_sided_tests, skip_reason
from dlconform.engine.session import Session
from dlconform.protocols.registry import PROTOCOLS
from dlconform.rules.catalogue import BASELINES
from dlconform.scenario.exits import Status
from dlconform.workers.process import Stopped
from dlconform_reports.terminal import console, fields, plain, show


@click.command()
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@device_option
@python_option
@timeout_option
def doctor(**parameters: Any) -> None:
    """Check that each TARGET loads and that its adapter works, and show what it offers."""
    session = Session(settings_from(parameters).updated(partners=()).options())
    environment, screen = session.options.environment, console()
    system = f"Python {environment.python_version}, {platform.system()} {platform.machine()}"
    show(screen, [plain(f"dlconform {metadata.version('dlconform')}, {system}")])
    try:
        with stopping_on_signals(session), session.loaded():
            for target in session.options.targets:
                show(screen, _describe(session, target.name))
    except Stopped:
        sys.exit(TROUBLE)
    incomplete = any(has.left_out for has in session.capabilities.values())
    sys.exit(TROUBLE if session.broken or incomplete else 0)


def _describe(session: Session, name: str) -> Iterator[RenderableType]:
    if name in session.broken:
        yield plain(f"\n{name}: broken", "bold red")
        yield fields([("error", session.broken[name])])
        return
    has, rows = session.capabilities[name], []
    for side, protocol in product(("import", "export"), PROTOCOLS):
        rule = BASELINES[side]
        assert rule.baseline is not None
        for test in one_sided_tests(rule, protocol, name, session.capabilities):
            if test.route and not skip_reason(test, session.capabilities):
                [ran] = session.runner.run_batch(test, [rule.baseline])
                problem = f"{ran.status}: {ran.detail or ran.actual}"
                state = "works" if ran.status is Status.OK else problem
                rows.append((side, f"{protocol} by {test.route}: {state}"))
                if ran.status is Status.ERROR:
                    session.broken[name] = ran.detail
    rows.append(("dtypes", ", ".join(has.dtypes)))
    rows += [(mark, ", ".join(names)) for mark, names in has.operations.items()]
    rows += [("left out", f"{method}: {why}") for method, why in has.left_out.items()]
    state = "broken" if name in session.broken else "incomplete" if has.left_out else "ok"
    yield plain(f"\n{name} {has.version}: {state}", "bold")
    yield fields(rows)
