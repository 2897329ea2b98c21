"""Tells whether an adapter's own code, and not its library, has made an operation raise."""

from __future__ import annotations

import ast
import dis
import linecache
import sys
import traceback
from contextlib import suppress
from itertools import islice
from types import ModuleType, TracebackType
from typing import Any

from dlconform.adapter import Adapter, Route
from dlconform.scenario.exits import AdapterSlip
from dlconform.scenario.text import tidy

#: These packages speak for whoever calls them.
_NEUTRAL = sys.stdlib_module_names | {"numpy"}


def acquit_if_adapters(error: Exception) -> None:
    """End the case as an error if an operation of the adapter has raised this by itself.

    The library is at fault if its own code was running, or if the call that failed was given one
    of its objects. So `x.numpy()` is the library's, and the `reshape` after it is the adapter's.
    A route is left alone, since it may raise to pass a refusal on.
    """
    entries = _entries(error)
    while entries and not isinstance(entries[0].tb_frame.f_locals.get("self"), Adapter):
        del entries[0]
    if not entries:
        return
    frame = entries[0].tb_frame
    adapter, code = frame.f_locals["self"], frame.f_code
    marks = getattr(getattr(adapter, code.co_name, None), "dlconform", ())
    is_operation = marks or hasattr(Adapter, code.co_name)
    if not is_operation or any(isinstance(mark, Route) for mark in marks):
        return
    given = [frame.f_locals.get(name) for name in code.co_varnames[1:2]]
    callers = [each for each in entries if _package(_module_of(each)) not in _NEUTRAL]
    if not callers or not all(_is_the_adapters(each, adapter) for each in callers):
        return
    lacking = isinstance(error, AttributeError) and callers[-1] is entries[-1]
    if lacking or not any(_is_the_librarys(each, given) for each in _operands(callers[-1])):
        place = traceback.extract_tb(callers[-1], 1)[0]
        where = f"{place.filename.rpartition('/')[2]}:{place.lineno}"
        raised = tidy(f"{type(error).__name__}: {error}")
        raise AdapterSlip(f"the adapter's `{code.co_name}` raised {raised} ({where})") from None


def _entries(error: Exception) -> list[TracebackType]:
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def _module_of(entry: TracebackType) -> str:
    return str(entry.tb_frame.f_globals.get("__name__"))


def _package(module: str) -> str:
    return module.partition(".")[0]


def _is_the_adapters(entry: TracebackType, adapter: Adapter) -> bool:
    """Say whether a frame is the adapter's or a helper's. One file may hold the library too."""
    if isinstance(entry.tb_frame.f_locals.get("self"), Adapter):
        return True
    module, library = _module_of(entry), getattr(getattr(adapter, "library", None), "__name__", "")
    if f"{module}.".startswith(f"{library}."):
        return False
    return _package(module) in {_package(cls.__module__) for cls in type(adapter).__mro__}


def _is_the_librarys(value: Any, given: list[Any]) -> bool:
    if isinstance(value, list | tuple):
        return any(_is_the_librarys(each, given) for each in value)
    if isinstance(value, Adapter):
        return False
    if any(value is each for each in given):
        return True
    home = value.__name__ if isinstance(value, ModuleType) else type(value).__module__
    if callable(value):
        home = getattr(value, "__module__", None) or home
    return _package(home) not in _NEUTRAL


def _operands(entry: TracebackType) -> list[Any]:
    """Evaluate again the parts of the expression that failed. A `raise` has none."""
    frame = entry.tb_frame
    if dis.opname[frame.f_code.co_code[entry.tb_lasti]] == "RAISE_VARARGS":
        return []
    _, line, _, column = next(islice(frame.f_code.co_positions(), entry.tb_lasti // 2, None))
    tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))
    operations = (ast.Call, ast.Attribute, ast.Subscript, ast.BinOp, ast.UnaryOp, ast.Compare)
    nodes = (node for node in ast.walk(tree) if isinstance(node, operations))
    ending_there = [n for n in nodes if (n.end_lineno, n.end_col_offset) == (line, column)]
    if not ending_there:  # Nothing shows what failed, so it may be anything in reach.
        return list(frame.f_locals.values())
    parts = [part for node in ending_there for part in ast.iter_child_nodes(node)]
    values = []
    for part in parts:
        # A method stands for its object, and a keyword for its value.
        is_method = any(isinstance(n, ast.Call) and n.func is part for n in ending_there)
        if isinstance(part, ast.keyword) or (is_method and isinstance(part, ast.Attribute)):
            part = part.value
        with suppress(Exception):
            code = compile(ast.Expression(part), "<operand>", "eval")  # type: ignore[arg-type]
            values.append(eval(code, {**frame.f_globals, **frame.f_locals}))
    return values
