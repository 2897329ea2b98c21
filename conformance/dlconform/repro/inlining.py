"""Writes a quoted function out where it is called, if that is in one place."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator
from dataclasses import replace

from dlconform.repro.syntax import (
    changed_code,
    expression,
    mentions,
    names_in,
    substituting,
    unused_name,
    value_of,
)
from dlconform.repro.tidy import bound_by, reached, text_of
from dlconform.scenario.steps import Step, StepKind

_SCOPES = ast.Lambda | ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
#: What lies inside one of these may run later, many times or never.
_DEFERRING = _SCOPES | ast.IfExp | ast.BoolOp
#: What would mean something else outside its function.
_BOUND_TO_FUNCTION = ast.Return | ast.Yield | ast.YieldFrom | ast.FunctionDef | ast.ClassDef
_MOST_STATEMENTS = 4
#: The names that a script binds besides those of its steps.
_RESERVED = ("actual", "expected", "error", "variables", "step", *dir(builtins))


def with_functions_inlined(steps: list[Step], *, statements: bool, died: bool) -> list[Step]:
    """Inline functions of one expression, and with `statements` short ones of several.

    Their local variables become global ones, and so keep their values alive for longer.
    """
    code = "\n".join(each for step in steps for each in (step.code, step.expected))
    definitions = reached([text for step in steps for text in step.needs], code)
    inside = [name for node in definitions for name in names_in(text_of(node))]
    defined = [name for node in definitions for name in bound_by(node)]
    taken = {*mentions(steps), *defined, *_RESERVED}
    for function in (node for node in definitions if isinstance(node, ast.FunctionDef)):
        if function.decorator_list or [*mentions(steps), *inside].count(function.name) != 1:
            continue
        for at, step in enumerate(steps):
            # A script must die in its last statement, or it may have died of something else.
            spreads = statements and not (died and step is steps[-1])
            if new := _inlined(function, step, taken, spreads):
                steps = [*steps[:at], *new, *steps[at + 1 :]]
                return with_functions_inlined(steps, statements=statements, died=died)
    return steps


def _inlined(function: ast.FunctionDef, step: Step, taken: set[str], spreads: bool) -> list[Step]:
    """Give the steps that take the place of `step`, or none if it must stay."""
    tree = ast.parse(step.code)
    call = next((node for node in ast.walk(tree) if _calls(node, function.name)), None)
    if not isinstance(call, ast.Call) or (arguments := _arguments(function, call)) is None:
        return []
    body = function.body[ast.get_docstring(function) is not None :]
    result = body.pop().value if body and isinstance(body[-1], ast.Return) else None  # type: ignore[attr-defined]
    nodes = [node for line in (*body, *filter(None, [result])) for node in ast.walk(line)]
    if any(isinstance(node, _SCOPES | _BOUND_TO_FUNCTION | ast.ExceptHandler) for node in nodes):
        return []
    stored = [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
    uses = [node.id for node in nodes if isinstance(node, ast.Name)]
    named = [
        name
        for name, value in arguments.items()
        if name in stored or not (_is_simple(value) or (uses.count(name) == 1 and not body))
    ]
    is_whole = ast.unparse(tree) == ast.unparse(call)
    if (body or named) and not (spreads and _may_spread(step, tree, call, len(body))):
        return []
    if result is None and not (body and is_whole and step.kind is StepKind.DO and not step.targets):
        return []

    names = {name: unused_name(name, taken) for name in (*named, *stored)}
    gives_local = isinstance(result, ast.Name) and result.id in names
    if is_named := gives_local and is_whole and len(step.targets) == 1:
        names[ast.unparse(result)] = step.targets[0]  # type: ignore[arg-type]
    change = substituting(arguments | {name: ast.Name(new) for name, new in names.items()})
    lines = [f"{names[name]} = {ast.unparse(arguments[name])}" for name in named]
    lines += [changed_code(ast.unparse(line), change) for line in body]
    if result is None and (purpose := ast.get_docstring(function)):
        lines[0] = f"# {purpose.splitlines()[0]}\n{lines[0]}"
    kind = StepKind.ATTEMPT if step.kind is StepKind.ATTEMPT else StepKind.DO
    before = [Step(kind, line, needs=step.needs) for line in lines]
    if result is None or is_named:
        return before
    value = expression(changed_code(ast.unparse(result), change))
    code = changed_code(step.code, lambda node: value if _calls(node, function.name) else node)
    is_idle = is_whole and not step.targets and step.kind is StepKind.DO and _is_simple(value)
    return before if is_idle else [*before, replace(step, code=code)]


def _calls(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == name


def _is_simple(value: ast.expr) -> bool:
    return isinstance(value, ast.Name | ast.Constant)


def _arguments(function: ast.FunctionDef, call: ast.Call) -> dict[str, ast.expr] | None:
    """Return the value of each parameter, unless either side has a star."""
    spec = function.args
    starred = any(isinstance(each, ast.Starred) for each in call.args)
    keywords = {each.arg or "": each.value for each in call.keywords}
    if spec.vararg or spec.kwarg or spec.kwonlyargs or starred or "" in keywords:
        return None
    names = [each.arg for each in (*spec.posonlyargs, *spec.args)]
    values = dict(zip(names[::-1], spec.defaults[::-1], strict=False))
    values |= dict(zip(names, call.args, strict=False)) | keywords
    return {name: values[name] for name in names} if values.keys() == set(names) else None


def _may_spread(step: Step, tree: ast.Module, call: ast.Call, count: int) -> bool:
    """Say whether the call can run ahead of its step, because nothing else there runs first."""
    if step.thread or step.raised or step.kind is StepKind.TOLERATE or value_of(step) is None:
        return False
    around = list(_around(call, tree))
    others = {node for node in ast.walk(tree) if isinstance(node, ast.Call)}
    others -= {*around, *ast.walk(call)}
    deferred = any(isinstance(node, _DEFERRING) for node in around)
    return count <= _MOST_STATEMENTS and not others and not deferred


def _around(call: ast.Call, tree: ast.AST) -> Iterator[ast.AST]:
    return (node for node in ast.walk(tree) if node is not call and call in ast.walk(node))
