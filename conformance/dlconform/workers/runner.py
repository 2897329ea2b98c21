"""Runs cases inside a worker."""

from __future__ import annotations

import gc
import traceback
import warnings
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from dlconform.adapter import CPU, CUDA_SIM, Adapter, CannotExpress
from dlconform.cases.model import Case
from dlconform.reference import simulated
from dlconform.reference.cuda import status_of
from dlconform.reference.loans import reclaim
from dlconform.reference.memory import poison_freed_memory
from dlconform.rules.definition import Rule
from dlconform.scenario import steps
from dlconform.scenario.endings import Ending, Violation
from dlconform.scenario.expressions import Expr
from dlconform.scenario.messages import tidy
from dlconform.scenario.party import Party
from dlconform.scenario.survey import Survey
from dlconform.scenario.taken import release_all
from dlconform.scripts.definitions import Unquotable
from dlconform.scripts.printer import Printer
from dlconform.workers.cell import Cell

LACKS = "the simulation lacks"

Send = Callable[[dict[str, Any]], None]

#: What is still alive when the interpreter exits, under a rule about that.
_survivors: list[object] = []


class Tracer:
    """Sends each step before it runs, so that the supervisor has it even after a crash."""

    def __init__(self, send: Send) -> None:
        self._send = send

    def step(self, mode: str, expr: Expr | None = None, **details: Any) -> None:
        printer = Printer()
        try:
            if expr is not None:
                alone = mode in ("do", "attempt", "tolerate") and not details.get("target")
                details["code"] = printer.code(expr, statement=alone)
            if "expected" in details:
                details["expected"] = printer.code(details["expected"])
        except Unquotable as error:
            details = {"unquotable": str(error)}
        self._send({"step": {"mode": mode, "needs": list(printer.definitions.texts), **details}})


def parties_of(cell: Cell, adapters: dict[str, Adapter], surveys: dict[str, Survey]) -> list[Party]:
    """Each has the cell's route where the cell names one, and otherwise its first."""
    parties = [
        Party(name, adapters[name], surveys[name], "", None, None).using(cell.protocol)
        for name in cell.frameworks
    ]
    for at, side, name in ((0, "export", cell.export_route), (-1, "import", cell.import_route)):
        for route in parties[at].survey.routes_for(side, cell.protocol):
            if route.name == name:
                parties[at] = parties[at].through(route)
    return parties


def run_case(rule: Rule, parties: list[Party], case: Case, tracer: Tracer | None) -> dict[str, Any]:
    """An outcome that is "spent" says that this process must run nothing more."""
    device = parties[0].survey.device
    if device == CUDA_SIM:
        simulated.reset()
    outcome = _run_case(rule, parties, case, tracer)
    if device == CUDA_SIM and (call := simulated.missing()):
        simulated.reset()  # It keeps a missing call that the process cannot get over.
        detail, spent = f"{LACKS} {call}", bool(simulated.missing())
        return {"status": "inapplicable", "detail": detail, "spent": spent}
    if device != CPU and status_of("cuCtxSynchronize"):
        return {**outcome, "spent": True}  # After a fault on the device, every call fails.
    return outcome


def _run_case(
    rule: Rule, parties: list[Party], case: Case, tracer: Tracer | None
) -> dict[str, Any]:
    with warnings.catch_warnings(action="ignore"), steps.scene(tracer) as scene:
        outcome = _outcome_of(lambda: rule.body(*parties, case=case))
        if rule.exits:
            _survivors.extend(item for var in scene.variables.values() for item in var._slot)
        elif outcome["status"] != "fault":
            # A crash in the clearing up must be this case's, and part of its script.
            ending = _outcome_of(_clear_up)
            outcome = outcome if ending["status"] == "ok" else ending
    gc.collect()
    reclaim()
    poison_freed_memory(0)
    return {**outcome, "notes": scene.notes, "timeline": scene.timeline}


def _clear_up() -> None:
    release_all()
    if live := [var for var in reversed(steps.current().variables.values()) if var._slot]:
        steps.drop(*live)


def _outcome_of(action: Callable[[], None]) -> dict[str, Any]:
    try:
        action()
    except Violation as violation:
        found = {"expected": violation.expected, "actual": violation.actual}
        return {"status": "fault", "fault": asdict(violation.fault), **found}
    except Ending as ending:
        return {"status": ending.status, "detail": str(ending)}
    except CannotExpress as limit:
        return {"status": "inapplicable", "detail": tidy(str(limit))}
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        where = f"{place.filename.rpartition('/')[2]}:{place.lineno}, in {place.name}"
        return {
            "status": "error",
            "detail": tidy(f"{type(error).__name__}: {error} ({where})"),
        }
    return {"status": "ok"}
