"""Says what a step does as a person would have said it."""

from __future__ import annotations

import ast
from dataclasses import replace
from itertools import groupby, pairwise

from dlconform.repro.syntax import (
    changed,
    changed_code,
    expression,
    mentions,
    names_in,
    substituting,
    unused_name,
    value_of,
)
from dlconform.scenario.steps import Step, StepKind

#: So many equal items in a row are written as a product.
_LONG_RUN = 8
#: A value is written where it is used only if that line stays so short.
_SHORT_LINE = 88
#: Each only offers an array that has a variable of its own.
_WRAPPERS = ("memoryview(", "SimpleNamespace(", "Producer(")
_CALLS = (StepKind.ATTEMPT, StepKind.TOLERATE)


def with_plain_values(steps: list[Step]) -> list[Step]:
    """Make arrays by `np.arange(1, 7, dtype='float32').reshape(2, 3)` and the like."""
    return [changed(changed(step, _counting), _shorter) for step in steps]


def _counting(node: ast.AST) -> ast.AST:
    """Respell the expressions of `scenario.values.counting`."""
    match node:
        case ast.Call(
            ast.Attribute(ast.Call(ast.Attribute(inner, "reshape"), [shape]), "astype"), [dtype]
        ) if ast.unparse(inner).startswith("np.arange("):
            cast = _counting(ast.Call(ast.Attribute(inner, "astype"), [dtype], []))
            return expression(f"{ast.unparse(cast)}.reshape({ast.unparse(shape)})")
        case ast.Call(
            ast.Attribute(
                ast.Call(ast.Attribute(ast.Name("np"), "arange"), _, []) as made, "astype"
            ),
            [ast.Constant(str(name)) as dtype],
        ) if name != "bool":
            return ast.Call(made.func, made.args, [ast.keyword("dtype", dtype)])
        case ast.Call(
            ast.Attribute(
                ast.Call(
                    ast.Attribute(
                        ast.Subscript(
                            ast.Call(ast.Attribute(ast.Name("np"), "tile"), [period, _]),
                            ast.Slice(None, ast.Constant(int(count))),
                        ),
                        "reshape",
                    ),
                    [shape],
                ),
                "copy",
            )
        ) if "np.arange(1, 128)" in (code := ast.unparse(period)):
            values = code.replace("np.arange(1, 128)", f"np.arange(1, {count + 1})")
            is_flat = not isinstance(shape, ast.Tuple) or len(shape.elts) == 1
            return expression(values if is_flat else f"{values}.reshape({ast.unparse(shape)})")
    return node


def _shorter(node: ast.AST) -> ast.AST:
    match node:
        case ast.Call(ast.Attribute(made, "reshape"), [ast.Tuple([_, *_] as extents)], []) if (
            ast.unparse(made).lstrip("(").startswith("np.arange(") and len(extents) < _LONG_RUN
        ):
            return ast.Call(ast.Attribute(made, "reshape"), extents, [])
        case ast.Attribute(
            ast.Call(ast.Attribute(ast.Name("np"), "array"), [array], []), "tolist" | "tobytes"
        ) if isinstance(array, ast.Call) and ast.unparse(array.func).endswith(".numpy"):
            return ast.Attribute(array, node.attr)
        case ast.Call(ast.Name("getattr"), [owner, ast.Constant(str(name))], []):
            return ast.Attribute(owner, name)
        case ast.Tuple(items, ast.Load()) if all(isinstance(i, ast.Constant) for i in items):
            runs = [(item, len([*run])) for item, run in groupby(map(ast.unparse, items))]
            parts = []
            for is_long, group in groupby(runs, lambda run: run[1] >= _LONG_RUN):
                if is_long:
                    parts += [f"({item},) * {count}" for item, count in group]
                else:
                    parts.append("(" + "".join(f"{item}, " * count for item, count in group) + ")")
            return expression(" + ".join(parts) or "()")
    return node


def with_plain_reads(steps: list[Step]) -> list[Step]:
    """Have the last check read by the array's own `tolist`, in place of the adapter's `read`."""
    last = steps[-1]
    lists = {f"{read}.tolist()": f"{name}.tolist()" for read, name in last.reads if name}

    def change(node: ast.AST) -> ast.AST:
        plain = isinstance(node, ast.Call) and lists.get(ast.unparse(node))
        return expression(plain) if plain else node

    return [*steps[:-1], changed(last, change)]


def with_plain_write(steps: list[Step]) -> list[Step]:
    """Show sharing by a write in the script itself. Adding 1 must change the case's values."""
    for at, step in enumerate(steps):
        match value_of(step):
            case ast.Call(ast.Name("sees_writes"), [array, ast.Lambda(body=read)]):
                before = unused_name("before", mentions(steps))
                seen = f"{ast.unparse(read)}.tobytes()"
                first = Step(StepKind.DO, seen, (before,))
                write, undo = (Step(StepKind.DO, f"{ast.unparse(array)}[...] {s}= 1") for s in "+-")
                if step is steps[-1]:
                    return [*steps[:at], first, write, replace(step, code=f"{seen} != {before}")]
                if (step.kind, step.expected) == (StepKind.ASSUME, "True"):
                    shown = replace(step, code=f"{seen} == {before}", expected="False")
                    return [*steps[:at], first, write, shown, undo, *steps[at + 1 :]]
    return steps


def with_plain_chain(steps: list[Step]) -> list[Step]:
    """Build a chain of round trips in a loop, and delete it on the main thread."""
    match [value_of(step) for step in steps[-2:]]:
        case [
            ast.Call(ast.Name("chain_of"), [ast.Lambda(takes, hop), first, count]),
            ast.Call(ast.Name("on_a_stack")),
        ]:
            name, needs = takes.args[0].arg, steps[-2].needs
            loop = f"for _ in range({ast.unparse(count)}):\n    {name} = {ast.unparse(hop)}"
            return [
                Step(StepKind.SETUP, ast.unparse(first), (name,), needs=needs),
                Step(StepKind.ATTEMPT, loop, needs=needs),
                Step(StepKind.DROP, targets=(name,)),
            ]
    return steps


def with_plain_try(steps: list[Step]) -> list[Step]:
    """Call what the last step expects to raise in a `try` of the script's own."""
    match value_of(last := steps[-1]):
        case ast.Call(ast.Name("raised"), [ast.Lambda(body=action)]) if last.kind is StepKind.CHECK:
            name = unused_name("refusal", mentions(steps))
            code = f"{name} = None\ntry:\n    {ast.unparse(action)}\n"
            code += f"except Exception as error:\n    {name} = error"
            return [*steps[:-1], Step(StepKind.DO, code), replace(last, code=name)]
    return steps


def with_bare_call(steps: list[Step]) -> list[Step]:
    """Make a call that kills the process by itself, where the rule waited for its exception."""
    match value_of(last := steps[-1]):
        case ast.Call(ast.Name("raised"), [ast.Lambda(body=action)]):
            call = replace(last, kind=StepKind.ATTEMPT, code=ast.unparse(action), targets=())
            return [*steps[:-1], call]
    return steps


def without_aliases(steps: list[Step]) -> list[Step]:
    """Use a variable in place of a second name for it, where neither is ever deleted."""
    deleted = {name for step in steps if step.kind is StepKind.DROP for name in step.targets}
    for at, step in enumerate(steps[:-1]):
        match step.targets, value_of(step):
            case [alias], ast.Name(name) as value if not deleted & {alias, name}:
                rest = [changed(each, substituting({alias: value})) for each in steps[at + 1 :]]
                return without_aliases([*steps[:at], *rest])
    return steps


def with_fewer_names(steps: list[Step]) -> list[Step]:
    """Write a value where it is used, if only the next step does so, and keeps it alive."""
    for at, (step, user) in enumerate(pairwise(steps)):
        value, use = value_of(step), value_of(user)
        if step.kind is not StepKind.SETUP or step.thread or value is None or use is None:
            continue
        [name] = step.targets or [""]
        if mentions(steps).count(name) != 2 or name not in names_in(user.code):
            continue
        is_derived = user.kind is StepKind.SETUP and _receiver(use) == name
        is_wrapper = step.code.startswith(_WRAPPERS) and user.kind in _CALLS
        code = changed_code(user.code, substituting({name: value}))
        fits = len(f"{', '.join(user.targets)} = {code}") <= _SHORT_LINE
        if (is_derived or is_wrapper) and fits and "lambda" not in code:
            joined = replace(user, code=code, needs=(*step.needs, *user.needs))
            return with_fewer_names([*steps[:at], joined, *steps[at + 2 :]])
    return steps


def _receiver(node: ast.expr) -> str | None:
    """Name the array at the start of a chain such as `x.conj().imag`, unless it gives a pointer."""
    match node:
        case ast.Call(ast.Attribute(ast.Name(name), method)) if not method.startswith("data"):
            return name
        case ast.Call(ast.Name("memoryview"), [ast.Name(name)]) | ast.Subscript(ast.Name(name)):
            return name
        case ast.Attribute(ast.Call() as inner, "real" | "imag" | "T"):
            return _receiver(inner)
    return None
