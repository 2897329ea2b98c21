"""Finds the top-level statements that set up an object of a module, such as its `argtypes`."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping

_DEFINITIONS = ast.Import | ast.ImportFrom | ast.FunctionDef | ast.ClassDef


def is_effect(node: ast.stmt) -> bool:
    """Say whether a statement does more than give a name its value."""
    if isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        parts = (part for target in targets for part in ast.walk(target))
        return any(isinstance(part, ast.Attribute | ast.Subscript) for part in parts)
    if isinstance(node, ast.Expr):
        return not isinstance(node.value, ast.Constant)
    is_main = isinstance(node, ast.If) and "__name__" in _names_in(node.test)
    return not (is_main or isinstance(node, _DEFINITIONS))


def stored_by(node: ast.AST) -> Iterator[str]:
    """Yield the names that a statement assigns to. Those of a comprehension stay inside it."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from stored_by(child)


def effects_on(name: str, module: ast.Module, bound: Mapping[str, ast.stmt]) -> list[ast.stmt]:
    """List the statements that may change the object which the module assigns to `name`.

    They may reach it through another name, as `f = lib.f` and then `f.restype = None` does.
    """
    if isinstance(bound[name], _DEFINITIONS):
        return []
    effects = (node for node in module.body if is_effect(node) and node is not bound[name])
    return [node for node in effects if name in _reach(node, bound)]


def _reach(node: ast.stmt, bound: Mapping[str, ast.stmt]) -> set[str]:
    reached, pending = set[str](), _names_in(node)
    while pending:
        reached.add(name := pending.pop())
        if name in bound and not isinstance(bound[name], ast.ClassDef):
            pending |= _names_in(bound[name]) - reached
    return reached


def _names_in(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
