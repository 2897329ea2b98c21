"""Says what a step does as a person would have said it."""

from __future__ import annotations

import ast
import math
from dataclasses import replace
from itertools import groupby, pairwise

import numpy as np

from dlconform.repro.syntax import (
    changed,
    changed_code,
    deleted_by,
    expression,
    mentions,
    names_in,
    replacing,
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
        case ast.UnaryOp(ast.Not(), ast.Constant(bool(value))):
            return ast.Constant(not value)
        case ast.Call(ast.Attribute(ast.Call(ast.Attribute(array, "copy"), [], []), "tobytes")):
            return expression(f"{ast.unparse(array)}.tobytes()")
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
    return [*steps[:-1], changed(last, replacing(lists))]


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
                    rest = steps[at + 1 :]
                    reads = not all(map(_ignores_values, rest))
                    return [*steps[:at], first, write, shown, *([undo] if reads else []), *rest]
    return steps


def _ignores_values(step: Step) -> bool:
    return step.code.endswith(".read_only") or step.code.startswith("raised(")


def with_plain_placement(steps: list[Step], *, shape: tuple[int, ...], dtype: str) -> list[Step]:
    """Put the values of the case at their alignment without a copy of them that has a name."""
    for at, step in enumerate(steps):
        match step.targets, value_of(step):
            case [name], ast.Call(ast.Name("aligned"), [values, *offset], []) if not step.thread:
                raw = unused_name("raw", mentions(steps))
                size = math.prod(shape) * np.dtype(dtype).itemsize + 256
                start = f"-{raw}.ctypes.data"
                if offset and (past := ast.unparse(offset[0])) != "0":
                    start = f"({past} - {raw}.ctypes.data)"
                placed = f"np.ndarray({shape}, {dtype!r}, {raw}, {start} % 256)"
                filling = f"{name}[...] = {ast.unparse(values)}"
                codes = (f"np.empty({size}, 'uint8')", (raw,)), (placed, (name,)), (filling, ())
                made = (Step(StepKind.DO, code, names, needs=step.needs) for code, names in codes)
                return [*steps[:at], *made, *steps[at + 1 :]]
    return steps


def with_printed_dtype(steps: list[Step]) -> list[Step]:
    """Name a dtype as it is printed, without looking for it among the library's attributes."""

    def change(node: ast.AST) -> ast.AST:
        match node:
            case ast.Call(ast.Name("dtype_name"), [dtype, _]):
                return expression(f"str({ast.unparse(dtype)}).split('.')[-1]")
        return node

    return [changed(step, change) for step in steps]


def with_warnings_raised(steps: list[Step]) -> list[Step]:
    """Have a warning of the call count as its refusal, where the rule has recorded warnings."""
    for at, (step, assumption) in enumerate(pairwise(steps)):
        match step.targets, value_of(step):
            case [name], ast.Call(ast.Name("with_warnings"), [ast.Lambda(body=call)]) if (
                assumption.code == f"{name}[1]"
            ):
                strict = Step(StepKind.DO, "warnings.simplefilter('error')", needs=step.needs)
                result = replacing({f"{name}[0]": name})
                rest = (changed(each, result) for each in steps[at + 2 :])
                return [*steps[:at], strict, replace(step, code=ast.unparse(call)), *rest]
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
    deleted = deleted_by(steps)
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
