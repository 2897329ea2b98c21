"""Turns each step of a case into source code as it runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dlconform.expressions import Expr
from dlconform.repro.definitions import Unquotable
from dlconform.repro.printer import Printer
from dlconform.scenario.steps import Recorder, Responsibility, Step, StepKind

_STATEMENTS = (StepKind.DO, StepKind.ATTEMPT, StepKind.TOLERATE)


class ScriptRecorder(Recorder):
    """Sends each step before it runs, so that the supervisor has it even after a crash."""

    def __init__(self, send: Callable[[Step | Responsibility], None]) -> None:
        self._send = send

    def step(
        self, kind: StepKind, expr: Expr | None = None, expected: Any = None, **fields: Any
    ) -> None:
        printer = Printer()
        try:
            if expr is not None:
                unused = kind in _STATEMENTS and not fields.get("targets")
                fields["code"] = printer.code(expr, statement=unused)
            if kind in (StepKind.CHECK, StepKind.ASSUME):
                fields["expected"] = printer.code(expected)
        except Unquotable as error:
            fields = {"unquotable": str(error)}
        except Exception as error:  # A finding without a script is still a finding.
            fields = {"unquotable": f"{type(error).__name__}: {error}"}
        needs, reads = tuple(printer.definitions.texts), tuple(printer.reads)
        self._send(Step(kind, needs=needs, reads=reads, **fields))

    def responsibility(self, responsibility: Responsibility) -> None:
        self._send(responsibility)
