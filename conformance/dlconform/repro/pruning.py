"""Leaves out the steps that a fault may not need.

A run shows whether a script still fails. It cannot show that a mended library would still pass:
without its `del`, the script of a leak fails for ever. So a step goes only if its purpose says that
no sound library depends on it.
"""

from __future__ import annotations

import ast
from collections.abc import Collection
from dataclasses import replace

from dlconform.repro.syntax import mentions, names_in, value_of
from dlconform.scenario.steps import Purpose, Step, StepKind


def without(purposes: Collection[Purpose], steps: list[Step]) -> list[Step]:
    """Leave out the steps that have one of these purposes, unless another needs what they make.

    The last step is the fault, and stays.
    """
    gone = {name for step in steps[:-1] if step.purpose in purposes for name in step.targets}
    needed, kept = set[str](), list[Step]()
    for step in reversed(steps):
        if not kept or step.purpose not in purposes or needed.intersection(_made_by(step), gone):
            kept.insert(0, step)
            needed.update(() if step.kind is StepKind.DROP else mentions([step]))
    return _not_deleting(gone - needed, kept)


def _made_by(step: Step) -> tuple[str, ...]:
    """Name what a step binds, or else what it may fill."""
    return step.targets or (names_in(step.code) if step.kind is StepKind.DO else ())


def without_wait_before_read(steps: list[Step]) -> list[Step]:
    """Leave out a wait for an array that the next and last step reads, since a read waits too."""
    read = {name for code, _ in steps[-1].reads for name in names_in(code)}
    is_idle = len(steps) > 1 and steps[-2].purpose is Purpose.WAIT
    return [*steps[:-2], steps[-1]] if is_idle and read & _variables(steps[-2], steps) else steps


def without_unrelated(steps: list[Step]) -> list[Step]:
    """Leave out the arrays that nothing connects with the last step, such as those of a control.

    An array that is made to take the place of a freed one is connected by its memory, and stays.
    """
    acting = (s for s in steps if s.kind is not StepKind.DROP and s.purpose is not Purpose.REUSE)
    groups = [_variables(step, steps) for step in acting]
    if not (related := _variables(steps[-1], steps)):
        return steps
    related = related.union(*(_variables(s, steps) for s in steps if s.kind is StepKind.ASSUME))
    while more := [group for group in groups if group & related and group - related]:
        related = related.union(*more)
    gone = set[str]().union(*groups) - related
    kept = [s for s in steps if s.kind is StepKind.DROP or not gone & _variables(s, steps)]
    return _not_deleting(gone, kept)


def without_controls(steps: list[Step]) -> list[Step]:
    """Leave out the controls, and the arrays that only they have used."""
    return without_unrelated(without({Purpose.CONTROL}, steps))


def has_control(steps: list[Step]) -> bool:
    """Say whether the steps still make a call under test that is only a control."""
    kinds = ([step.kind for step in each] for each in (steps, without_controls(steps)))
    every, needed = (each.count(StepKind.ATTEMPT) for each in kinds)
    return every > needed


def without_unused(steps: list[Step]) -> list[Step]:
    """Leave out what is set up and never mentioned again."""
    for at, step in enumerate(steps[:-1]):
        is_named = step.kind is StepKind.SETUP and step.targets
        if is_named and not {*step.targets} & {*mentions(steps[at + 1 :])}:
            return without_unused([*steps[:at], *steps[at + 1 :]])
    return steps


def without_plainer_call(steps: list[Step]) -> list[Step]:
    """Leave out earlier calls of the method to which the last step gives a keyword.

    They only tell the rule that it is the keyword which is refused, or let pass.
    """
    match call := value_of(steps[-1]):
        case ast.Call(ast.Name("raised"), [ast.Lambda(body=action)]):
            call = action
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)):
        return steps
    if call.args or not call.keywords:
        return steps
    kept = steps[-1:]
    for step in reversed(steps[:-1]):
        is_call = step.kind is StepKind.ATTEMPT and not step.raised
        is_same = is_call and step.code.startswith(f"{ast.unparse(call.func)}(")
        if not is_same or {*step.targets} & {*mentions(kept)}:
            kept.insert(0, step)
    return kept


def without_last_name(steps: list[Step]) -> list[Step]:
    """Give no name to the result of a last step that kills the process."""
    last = steps[-1]
    return steps if last.kind is StepKind.DROP else [*steps[:-1], replace(last, targets=())]


def in_one_try(steps: list[Step]) -> list[Step]:
    """Put a call that may be refused, or a wait between two, in the `try` of the import before."""
    joined = steps[:1]
    for step, after in zip(steps[1:], [*steps[2:], None], strict=False):
        follows = joined[-1].kind is StepKind.ATTEMPT and not joined[-1].raised
        is_between = step.purpose is Purpose.WAIT and after and after.kind is StepKind.ATTEMPT
        joins = follows and (step.kind is StepKind.TOLERATE or is_between)
        joined.append(replace(step, kind=StepKind.ATTEMPT) if joins else step)
    return joined


def _variables(step: Step, steps: list[Step]) -> set[str]:
    return {name for each in steps for name in each.targets}.intersection(mentions([step]))


def _not_deleting(gone: set[str], steps: list[Step]) -> list[Step]:
    kept = (replace(s, targets=tuple(n for n in s.targets if n not in gone)) for s in steps)
    return [step for step in kept if step.targets or step.kind is not StepKind.DROP]
