"""Writes the Python script of a finding, and says how often a script must run its case."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Literal

from dlconform.engine.proof import Proof, Recurrence
from dlconform.engine.runner import CaseResult, CaseRunner
from dlconform.engine.script_trials import ScriptTrials
from dlconform.repro.assemble import assemble, relevant
from dlconform.repro.definitions import Unquotable
from dlconform.repro.producers import with_exact_strides
from dlconform.repro.pruning import has_control, without_controls, without_last_name
from dlconform.repro.rewrites import Rewrite, rewrites
from dlconform.rules.catalogue import RULES
from dlconform.scenario.exits import Status
from dlconform.scenario.steps import Step, StepKind
from dlconform.workers.specs import TestSpec

#: In Python 3.11, `ast.parse` raises SystemError if another thread enters it meanwhile.
_PARSING = threading.Lock()
_UNPROVED = "This script did not show the fault when it was tried, although the case did."


@dataclass(frozen=True)
class Script:
    """A program that shows a finding."""

    text: str
    language: Literal["python", "c"] = "python"
    #: Whether it shows the fault. Otherwise it only says why it cannot.
    works: bool = True
    #: Whether its statements are the steps that the worker ran.
    has_the_steps: bool = True
    #: Whether the fault shows only after the call that the rule made as a control.
    needs_control: bool = False
    #: What it finds, if that is worded otherwise than in the case.
    actual: str = ""

    @property
    def code(self) -> str:
        """The text without its heading and other comments."""
        return "\n".join(line for line in self.text.splitlines() if not line.startswith("#"))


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
    """Assemble the steps that the worker has recorded, in the plainest form that still fails."""
    result, rule = proof.result, RULES[test.rule]
    write = partial(
        assemble,
        title=title,
        died=result.death is not None,
        alarm=alarm_for(result, runner.timeout_of(test)),
        debug_allocator=rule.execution.debug_allocator,
        variables=runner.script_variables,
        history=[each.steps for each in proof.history if each.steps],
        tries=tries_of(test, proof),
    )
    try:
        with _PARSING:
            text = write(result.steps)
    except Unquotable as error:
        why = f"the adapter cannot be quoted: {error}"
        return Script(f"raise NotImplementedError({why!r})\n", works=False)
    if not _can_be_proved(proof):
        return Script(text)
    trials, steps = ScriptTrials(runner, test, result), relevant(result.steps)
    every, held = _rewrites(test, result), list[Rewrite]()
    plainest = _plainest(trials, write, steps, every, held)
    if plainest is None:
        with _PARSING:
            steps = with_exact_strides(steps)
        plainest = _plainest(trials, write, steps, every, held)
    with _PARSING:
        if plainest is None:
            return Script(write(result.steps, title=f"{title}\n{_UNPROVED}"))
        # Only the recorded steps show which arrays are related, since a rewrite may hide that.
        was_kept = without_controls in every and without_controls not in held
        text, needs_control = write(plainest), was_kept and has_control(steps)
    return Script(text, needs_control=needs_control, actual=trials.reworded(text))


def _can_be_proved(proof: Proof) -> bool:
    """Say whether one run tells if a script shows the fault, and costs no timeout or gigabytes."""
    death = proof.result.death
    costly = death is not None and (death.hung or death.out_of_memory)
    steady = proof.recurrence is Recurrence.ALWAYS and bool(relevant(proof.result.steps))
    return steady and not costly and not proof.known


def _rewrites(test: TestSpec, result: CaseResult) -> list[Rewrite]:
    assert result.fault is not None
    died, raised = result.death is not None, relevant(result.steps)[-1].raised
    found = rewrites(
        result.fault,
        result.case,
        died=died,
        raised=raised,
        on_host=test.device.is_host,
        exports=RULES[test.rule].side == "export",
    )
    at_exit = result.steps[-1].kind is StepKind.EXIT
    return [*found, *([without_last_name] if died and not at_exit else [])]


def _plainest(
    trials: ScriptTrials,
    write: Callable[[list[Step]], str],
    steps: list[Step],
    every: list[Rewrite],
    held: list[Rewrite],
) -> list[Step] | None:
    """Return the steps with each rewrite that a run bears out, or None if even none will do.

    Mostly all of them are right, so one run is enough. Otherwise each half is tried in turn.
    Those that a run has borne out are added to `held`.
    """

    def rewritten(steps: list[Step], chosen: Sequence[Rewrite]) -> tuple[list[Step], str]:
        with _PARSING:
            try:
                new = reduce(lambda done, rewrite: rewrite(done), chosen, steps)
                return new, write(new)
            except Unquotable:  # A name that it brings in is taken.
                return steps, write(steps)

    def with_those_that_hold(steps: list[Step], chosen: Sequence[Rewrite]) -> list[Step]:
        new, text = rewritten(steps, chosen)
        if trials.shows_the_fault(text):
            held.extend(chosen)
            return new
        if len(chosen) == 1:
            return steps
        half = len(chosen) // 2
        return with_those_that_hold(with_those_that_hold(steps, chosen[:half]), chosen[half:])

    hopeful, text = rewritten(steps, every)
    if trials.shows_the_fault(text):
        held.extend(every)
        return hopeful
    if not trials.take_as_standard(rewritten(steps, [])[1]):
        return None
    return with_those_that_hold(steps, every)
