"""Reads and rewrites the code of recorded steps."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache

from dlconform.scenario.steps import Step, StepKind

#: Gives what takes the place of a node, which may be the node itself.
Change = Callable[[ast.AST], ast.AST]


def expression(code: str) -> ast.expr:
    """Parse one expression."""
    return ast.parse(code, mode="eval").body


def value_of(step: Step) -> ast.expr | None:
    """Return the expression that is a step's whole code, if it is one."""
    match ast.parse(step.code).body:
        case [ast.Expr(value)]:
            return value
    return None


@lru_cache(1024)
def names_in(code: str) -> tuple[str, ...]:
    """List each mention of a name."""
    return tuple(node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name))


def mentions(steps: Iterable[Step]) -> list[str]:
    """List each mention of a name in these steps, those that bind or delete it included."""
    return [n for s in steps for n in (*s.targets, *names_in(s.code), *names_in(s.expected))]


def deleted_by(steps: Iterable[Step]) -> set[str]:
    """Return the variables that these steps delete."""
    return {name for step in steps if step.kind is StepKind.DROP for name in step.targets}


class _Changing(ast.NodeTransformer):
    def __init__(self, change: Change) -> None:
        self.change = change

    def visit(self, node: ast.AST) -> ast.AST:
        return self.change(self.generic_visit(node))


def changed_code(code: str, change: Change) -> str:
    """Apply a change to each node, from the inside out. Code that it leaves keeps its comments."""
    if not code:
        return code
    after = ast.unparse(ast.fix_missing_locations(_Changing(change).visit(ast.parse(code))))
    return code if after == code or after == _normalised(code) else after


@lru_cache(1024)
def _normalised(code: str) -> str:
    return ast.unparse(ast.parse(code))


def changed(step: Step, change: Change) -> Step:
    """Apply a change to the code of a step, and to that of the value which it expects."""
    code, expected = (changed_code(each, change) for each in (step.code, step.expected))
    return replace(step, code=code, expected=expected)


def needing(needs: tuple[str, ...], steps: list[Step], change: Change) -> list[Step]:
    """Apply a change to each step, and give these imports and definitions to those it alters."""
    pairs = ((step, changed(step, change)) for step in steps)
    return [old if new == old else replace(new, needs=old.needs + needs) for old, new in pairs]


def substituting(values: Mapping[str, ast.expr]) -> Change:
    """Give the change that puts these values in place of their names."""

    def change(node: ast.AST) -> ast.AST:
        return deepcopy(values.get(node.id, node)) if isinstance(node, ast.Name) else node

    return change


def replacing(codes: Mapping[str, str]) -> Change:
    """Give the change that replaces each of these expressions by another."""

    def change(node: ast.AST) -> ast.AST:
        code = isinstance(node, ast.expr) and codes.get(ast.unparse(node))
        return expression(code) if code else node

    return change


def unused_name(name: str, taken: Iterable[str]) -> str:
    """Return the name, with a number if it is taken."""
    names = set(taken)
    return next(
        n for n in (name, *(f"{name}{i}" for i in range(2, len(names) + 3))) if n not in names
    )
