"""Finds the conditions that a fault needs and that its case leaves unsaid."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from dlconform.arrays.layouts import ALIGNMENT, MALLOC_ALIGNMENT
from dlconform.cases.model import Case, Native, Tensor
from dlconform.engine.corpus import chooses_capsule
from dlconform.engine.runner import CaseResult, CaseRunner
from dlconform.rules.catalogue import RULES
from dlconform.scenario.capabilities import Ability
from dlconform.scenario.exits import Status
from dlconform.workers.specs import TestSpec


@dataclass(frozen=True)
class Conditions:
    """What a fault was seen to depend on."""

    words: tuple[str, ...]
    #: Whether it matters where the data starts.
    alignment: bool
    #: Whether the fault went when the case was varied.
    from_varying: bool


def conditions_of(
    runner: CaseRunner, test: TestSpec, failure: CaseResult, *, varies: bool = True
) -> Conditions:
    """Vary what a case has by default, and name each default without which the fault goes.

    Without `varies`, only the conditions of the rule and of the frameworks are named.
    """

    def vanishes(other: Case) -> bool:
        [result] = runner.run_batch(test, [other])
        if result.status is Status.INAPPLICABLE:
            # The reference can put a tensor anywhere. If it does not apply there, it was copied.
            return isinstance(other, Tensor) and "misaligned" in other.traits - case.traits
        ran = result.status not in (Status.UNSUPPORTED, Status.ERROR)
        return ran and result.kind != failure.kind

    rule, case = RULES[test.rule], failure.case
    words, alignment = [], "misaligned" in case.traits
    slow = rule.execution.exits or (
        rule.execution.long and rule.side == "pair" and not failure.death
    )
    if failure.status is Status.TIMEOUT or slow:  # Each try would take too long.
        alignment = True
    elif varies:
        places = isinstance(case, Tensor) or rule.side == "pair"
        if places and not alignment and (needed := _alignment_needed(case, vanishes)):
            words.append(f"aligned to {needed} bytes")
            alignment = True
        may_be_legacy = chooses_capsule(test, runner.capabilities) and not case.legacy
        if may_be_legacy and vanishes(replace(case, legacy=True)):
            words.append("versioned capsule")
    from_varying, first = bool(words), runner.capabilities[test.frameworks[0]]
    if rule.execution.debug_allocator and not first.lacking(Ability.PYTHON):
        words.append("under PYTHONMALLOC=debug")
    if rule.execution.condition:
        words.append(rule.execution.condition)
    for name in dict.fromkeys(test.frameworks):
        words += runner.capabilities[name].settings_for(failure.kind or "")
    return Conditions(tuple(words), alignment, from_varying)


def _alignment_needed(case: Case, vanishes: Callable[[Case], bool]) -> int | None:
    """Return the least alignment at which the fault shows, if an ordinary one is too little."""
    if not isinstance(case, Tensor | Native) or not case.size:
        return None
    if not vanishes(replace(case, misalignment=MALLOC_ALIGNMENT)):
        return None
    return ALIGNMENT if vanishes(replace(case, misalignment=ALIGNMENT // 2)) else ALIGNMENT // 2
