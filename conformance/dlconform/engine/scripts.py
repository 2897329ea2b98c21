"""Writes the Python script of a finding, and says how often a script must run its case."""

from __future__ import annotations

import math
import threading
from dataclasses import dataclass
from typing import Literal

from dlconform.engine.proof import Proof, Recurrence
from dlconform.engine.runner import CaseResult, CaseRunner
from dlconform.repro.assemble import assemble
from dlconform.repro.definitions import Unquotable
from dlconform.rules.catalogue import RULES
from dlconform.scenario.exits import Status
from dlconform.workers.specs import TestSpec

#: In Python 3.11, `ast.parse` raises SystemError if another thread enters it meanwhile.
_PARSING = threading.Lock()


@dataclass(frozen=True)
class Script:
    """A program that shows a finding."""

    text: str
    language: Literal["python", "c"] = "python"
    #: Whether it shows the fault. Otherwise it only says why it cannot.
    works: bool = True
    #: Whether its statements are the steps that the worker ran.
    has_the_steps: bool = True


def tries_for(seen: int, tried: int, runs_before: int) -> int:
    """Return how often to run a case to all but surely see a fault that needs luck or repeats."""
    return 1 + 4 * runs_before + (20 * tried // seen if seen else 0)


def tries_of(test: TestSpec, proof: Proof) -> int:
    """Return how often the script of this proof runs its case."""
    repeats = proof.history[0].times if proof.recurrence is Recurrence.AFTER_REPEATS else 0
    return 1 if RULES[test.rule].execution.exits else tries_for(proof.seen, proof.tried, repeats)


def alarm_for(result: CaseResult, timeout: float) -> int:
    """Return the seconds after which the script of a hang ends itself, and 0 for any other."""
    return math.ceil(timeout) if result.status is Status.TIMEOUT else 0


def python_script(runner: CaseRunner, test: TestSpec, proof: Proof, title: str) -> Script:
    """Assemble the steps that the worker has recorded."""
    result = proof.result
    try:
        with _PARSING:
            text = assemble(
                result.steps,
                title,
                died=result.death is not None,
                alarm=alarm_for(result, runner.timeout_of(test)),
                debug_allocator=RULES[test.rule].execution.debug_allocator,
                variables=runner.script_variables,
                history=[each.steps for each in proof.history if each.steps],
                tries=tries_of(test, proof),
            )
    except Unquotable as error:
        why = f"the adapter cannot be quoted: {error}"
        return Script(f"raise NotImplementedError({why!r})\n", works=False)
    return Script(text)
