"""`dlconform.check` and `dlconform.check_result`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from dlconform.cases.calls import NUMERIC
from dlconform.functions import wording
from dlconform.functions.check import FunctionCheck
from dlconform.functions.examples import ExampleCheck
from dlconform.functions.request import TIMEOUT, check_of_example, check_of_function, contract_of
from dlconform.scenario.function import Contract
from dlconform.settings import Settings
from dlconform.system.undisturbed import undisturbed
from dlconform_reports.bugs import bugs
from dlconform_reports.controls import printable
from dlconform_reports.errors import BadInput
from dlconform_reports.judgement import troubles
from dlconform_reports.model import Report, Verdict


class Nonconforming(AssertionError):
    """Says that a function has a fault of level `hazard` or worse."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message, report)
        self.report = report

    def __str__(self) -> str:
        return str(self.args[0])

    def __repr__(self) -> str:
        return f"Nonconforming({str(self).splitlines()[0]!r})"


class IncompleteCheckWarning(UserWarning):
    """Says that a check has found no fault, and has compared too little for that to be trusted."""


def check(
    function: Callable[..., Any],
    *,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    like: Callable[..., Any] | None = None,
    dtypes: Sequence[Any] | None = None,
    ranks: Sequence[int] | None = None,
    mutates: bool = False,
    arguments: int = 1,
    takes: str = "object",
    producers: Sequence[str | Path] | None = None,
    shapes: Sequence[Sequence[int]] | None = None,
    jobs: int = Settings.jobs,
    timeout: float = TIMEOUT,
) -> Report:
    """Call a function in worker processes with arrays of every layout, size, alignment and dtype.

    With `args` or `kwargs`, it is called on their values instead. Each array among them, alone or
    in tuples, lists and dicts, is laid out in many ways, and the right result is that for the
    example.

    `like` takes NumPy arrays and gives the right result, or under `mutates` the new values. Without
    it, the right result is the function's own on a fresh compact copy. `dtypes`, `ranks` and
    `shapes` limit what is offered. The function takes so many `arguments`, each an array object
    or, with `takes="DLTensor*"`, a pointer. They come from the reference, and from the frameworks
    in `producers`, by default every installed one.

    A fault raises Nonconforming. A wrong argument raises BadInput, as does a function that refuses
    every input. If little could be compared, an IncompleteCheckWarning says how little.
    """
    __tracebackhide__ = True
    contract = contract_of(dtypes, ranks, shapes, mutates, arguments, takes)
    settings = Settings().updated(jobs=jobs, timeout=timeout)
    if args is None and kwargs is None:
        return _judged(check_of_function(function, contract, settings, producers, like=like))
    example = () if args is None else args, {} if kwargs is None else kwargs
    return _judged(check_of_example(function, *example, contract, settings, producers, like))


def check_result(
    function: Callable[[], Any], *, equals: Any, jobs: int = Settings.jobs, timeout: float = TIMEOUT
) -> Report:
    """Put the array that `function()` returns under the export rules.

    It must have the shape and the values of `equals`. This raises what `check` does.
    """
    __tracebackhide__ = True
    values = undisturbed(partial(_numbers_in, equals))
    settings = Settings().updated(jobs=jobs, timeout=timeout)
    dtypes = (values.dtype.name,) if values.dtype.name in NUMERIC else ()
    contract = Contract(dtypes, shapes=(values.shape,), arguments=0)
    return _judged(check_of_function(function, contract, settings, [], equals=values))


def _numbers_in(equals: Any) -> np.ndarray:
    try:
        values = np.array(equals)
    except Exception as error:
        raise BadInput(f"equals must be an array of numbers: {error}") from None
    if values.dtype.kind not in "biufc":
        raise BadInput(f"equals must be an array of numbers, and is a {type(equals).__name__}")
    return values


def _judged(prepared: FunctionCheck | ExampleCheck) -> Report:
    __tracebackhide__ = True
    report = prepared.run()
    if found := wording.serious_bugs(report):
        raise Nonconforming(wording.failure(found), report)
    for trouble in troubles(report):
        raise (RuntimeError if report.select(verdict=Verdict.ERROR) else BadInput)(
            printable(trouble)
        )
    for name, info in report.runs[0].targets.items():
        for gap in info.warnings:
            warnings.warn(printable(f"{name}: {gap}"), IncompleteCheckWarning, stacklevel=3)
    for bug in bugs(report):
        if bug.owner not in report.runs[0].partners:
            finding = bug.first[1]
            text = f"{bug.owner}: {finding.summary}. Input: {finding.input}"
            warnings.warn(printable(text), stacklevel=3)
    return report
