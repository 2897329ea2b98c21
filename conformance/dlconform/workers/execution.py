"""Runs one case inside a worker."""

from __future__ import annotations

import gc
import warnings
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial

from dlconform.adapter import Adapter, CannotExpress
from dlconform.cases.model import Case, Native
from dlconform.expressions import evaluate, lift
from dlconform.reference import simulated
from dlconform.reference.consumers import ImpossibleTensor, NotHostMemory
from dlconform.reference.cuda import device_fault, status_of
from dlconform.reference.memory import poison_freed_memory
from dlconform.reference.releases import reclaim
from dlconform.rules.catalogue import RULES
from dlconform.scenario.context import CaseContext
from dlconform.scenario.exits import CaseExit, NotCompared, Status, Violation
from dlconform.scenario.faults import DEVICE_FAULT, WRONG_SHAPE
from dlconform.scenario.refusals import names_what_is_missing
from dlconform.scenario.steps import Recorder
from dlconform.scenario.text import show, show_with_place, tidy
from dlconform.workers.messages import CaseOutcome, RunCases
from dlconform.workers.target import Target

#: The values that must still be alive when the interpreter exits, under a rule about that.
_survivors: list[object] = []
#: What a case's outcome takes over from its context.
_NOTED = "outcome", "by_chance", "measures", "unread", "packages", "timeline"


def run_case(
    request: RunCases,
    case: Case,
    last: Target,
    adapters: Mapping[str, Adapter],
    recorder: Recorder,
    progress: Callable[[], None] = lambda: None,
) -> CaseOutcome:
    """Run the rule's body on one case, and leave the process ready for the next if possible.

    `last` is the last target of the test, which says what the body is given.
    """
    device = request.test.device
    for name, capabilities in request.capabilities.items():
        if case.dtype in capabilities.left_out:
            return CaseOutcome(Status.INAPPLICABLE, f"{name} cannot read its own {case.dtype}")
    if device.simulated:
        simulated.reset()
    ctx = CaseContext(
        device, recorder, request.confirming, request.setup, case.traits, case.other_thread
    )
    ctx.shape = case.final_shape if isinstance(case, Native) else case.shape
    ctx.progress = progress
    outcome = _run_rule(ctx, request, case, last, adapters)
    if device.simulated and (call := simulated.missing()):
        simulated.reset()  # It keeps only a missing call that the process cannot get over.
        detail, stuck = f"the simulation lacks {call}", bool(simulated.missing())
        return CaseOutcome(Status.INAPPLICABLE, detail, missing_call=call, must_restart=stuck)
    if not device.is_host and status_of("cuCtxSynchronize"):
        return replace(outcome, must_restart=True)  # After a fault on the device, all calls fail.
    return outcome


def _run_rule(
    ctx: CaseContext, request: RunCases, case: Case, last: Target, adapters: Mapping[str, Adapter]
) -> CaseOutcome:
    test, rule = request.test, RULES[request.test.rule]
    participants = last.participants(ctx, test, case, request.capabilities, adapters)
    with warnings.catch_warnings(action="ignore"), closing(ctx):
        outcome = _outcome_of(lambda: rule.body(ctx, *participants, case=case))
        while ctx.undo:
            _outcome_of(partial(evaluate, ctx.undo.pop()))
        if rule.execution.exits:
            _survivors.extend(map(evaluate, ctx.live_variables()))
        elif outcome.status is not Status.FAULT:
            ending = _outcome_of(ctx.clean_up)
            outcome = outcome if ending.status is Status.OK else ending
        if not ctx.device.is_host and device_fault():  # However the case ended, this is why.
            check = "error on the device", lift(device_fault)(), 0, DEVICE_FAULT
            outcome = _outcome_of(lambda: ctx.check(*check))
    gc.collect()
    reclaim()
    poison_freed_memory(0)
    noted = {name: value for name in _NOTED if (value := getattr(ctx, name))}
    return replace(outcome, **noted) if noted else outcome


def _outcome_of(action: Callable[[], None]) -> CaseOutcome:
    try:
        action()
    except Violation as found:
        told = found.expected, found.actual, found.mismatch
        return CaseOutcome(Status.FAULT, "", found.fault, *told)
    except NotCompared as ending:
        return CaseOutcome(ending.status, str(ending), gap=ending.gap)
    except CaseExit as ending:
        return CaseOutcome(ending.status, str(ending))
    except ImpossibleTensor as error:
        return CaseOutcome(Status.FAULT, "", WRONG_SHAPE, "the shape of the array", str(error))
    except (CannotExpress, NotHostMemory) as limit:
        return CaseOutcome(Status.INAPPLICABLE, tidy(str(limit)))
    except Exception as error:
        if names_what_is_missing(error):
            return CaseOutcome(Status.ERROR, show(error), missing_name=True)
        return CaseOutcome(Status.ERROR, show_with_place(error))
    return CaseOutcome(Status.OK)
