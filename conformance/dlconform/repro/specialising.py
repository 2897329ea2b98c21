"""Takes out of quoted definitions what this one script does not use."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import replace
from itertools import chain

from dlconform.repro.syntax import changed_code, substituting
from dlconform.repro.tidy import nodes_in, reached, text_of
from dlconform.scenario.steps import Step

#: Gives the new text of a definition, or None. Its second argument is every node of the script.
Edit = Callable[[ast.stmt, list[ast.AST]], str | None]


def with_definitions_fitted(steps: list[Step]) -> list[Step]:
    """Leave out the parameters that no call passes, and the attributes that nothing reads."""
    return _edited(_edited(steps, _without_idle_parameters), _without_idle_attributes)


def _edited(steps: list[Step], edit: Edit) -> list[Step]:
    bound = (
        f"{', '.join(s.targets)} = {s.code}" if s.targets and s.code else s.code for s in steps
    )
    code = "\n".join([*bound, *(step.expected for step in steps)])
    definitions = reached([text for step in steps for text in step.needs], code)
    nodes = [*chain(*map(nodes_in, definitions)), *ast.walk(ast.parse(code))]
    texts = tuple(edit(each, nodes) or text_of(each) for each in definitions)
    if texts == tuple(map(text_of, definitions)):
        return steps
    return [replace(step, needs=texts) for step in steps]


def _calls_of(name: str, nodes: list[ast.AST]) -> list[ast.Call] | None:
    """List the calls of a name, unless it is also used in another way."""
    uses = [node for node in nodes if isinstance(node, ast.Name) and node.id == name]
    calls = [node for node in nodes if isinstance(node, ast.Call) and node.func in uses]
    return calls if len(calls) == len(uses) else None


def _without_idle_parameters(node: ast.stmt, nodes: list[ast.AST]) -> str | None:
    if not isinstance(node, ast.FunctionDef) or not node.args.defaults:
        return None
    if not (calls := _calls_of(node.name, nodes)):
        return None
    passed = {keyword.arg for call in calls for keyword in call.keywords}
    if None in passed or any(isinstance(a, ast.Starred) for call in calls for a in call.args):
        return None
    [function] = ast.parse(text_of(node)).body
    assert isinstance(function, ast.FunctionDef)
    inner = [part for line in function.body for part in ast.walk(line)]
    passed |= {n.id for n in inner if isinstance(n, ast.Name) and not isinstance(n.ctx, ast.Load)}
    passed |= {part.arg for part in inner if isinstance(part, ast.arg)}
    spec, values = function.args, {}
    while (
        spec.defaults
        and len(spec.args) > max(len(call.args) for call in calls)
        and spec.args[-1].arg not in passed
        and isinstance(spec.defaults[-1], ast.Constant)
    ):
        values[spec.args.pop().arg] = spec.defaults.pop()
    return changed_code(changed_code(ast.unparse(function), substituting(values)), _decided)


def _decided(node: ast.AST) -> ast.AST:
    """Work out a condition that has become a constant."""
    match node:
        case ast.UnaryOp(ast.Not(), ast.Constant(value)):
            return ast.Constant(not value)
        case ast.IfExp(ast.Constant(value), then, otherwise):
            return then if value else otherwise
        case ast.BoolOp(operator, [ast.Constant(value) as first, second]):
            return second if bool(value) == isinstance(operator, ast.And) else first
    return node


def _without_idle_attributes(node: ast.stmt, nodes: list[ast.AST]) -> str | None:
    """Edit a class whose instances only the script itself ever sees."""
    if (
        not isinstance(node, ast.ClassDef)
        or node.bases
        or not (calls := _calls_of(node.name, nodes))
    ):
        return None
    assigned = [n.targets[0] for n in nodes if isinstance(n, ast.Assign) and n.value in calls]
    holders = {ast.unparse(target) for target in assigned}
    loads = [n for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)]
    uses = [each for each in loads if each.id in holders]
    reads = [n for n in nodes if isinstance(n, ast.Attribute) and n.value in uses]
    if len(assigned) < len(calls) or len(reads) < len(uses):
        return None
    own = (
        n for n in ast.walk(node) if isinstance(n, ast.Attribute) and isinstance(n.ctx, ast.Load)
    )
    read = {each.attr for each in (*reads, *(n for n in own if ast.unparse(n.value) == "self"))}

    def is_idle(target: ast.expr, value: ast.expr) -> bool:
        """A bare name may be there to keep its object alive, and a call to have its effect."""
        called = {ast.unparse(n.func) for n in ast.walk(value) if isinstance(n, ast.Call)}
        is_pure = not isinstance(value, ast.Name) and called <= {"bool", "hasattr"}
        return is_pure and isinstance(target, ast.Attribute) and target.attr not in read

    def kept(line: ast.stmt) -> list[ast.stmt]:
        match line:
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if any(
                map(is_idle, targets, values)
            ):
                pairs = zip(targets, values, strict=True)
                return [ast.Assign([t], v, lineno=0) for t, v in pairs if not is_idle(t, v)]
            case ast.Assign([target], value) if is_idle(target, value):
                return []
        return [line]

    def change(part: ast.AST) -> ast.AST:
        if isinstance(part, ast.FunctionDef) and part.name == "__init__":
            part.body = [new for line in part.body for new in kept(line)] or [ast.Pass()]
        return part

    return changed_code(text_of(node), change)
