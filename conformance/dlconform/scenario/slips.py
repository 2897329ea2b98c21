"""Tells whether an adapter's own code, and not its library, has made an operation raise."""

from __future__ import annotations

import ast
import dis
import inspect
import linecache
import sys
import traceback
from itertools import islice
from types import ModuleType, TracebackType
from typing import Any

import numpy as np

from dlconform.adapter import Adapter, Route
from dlconform.reference.consumers import view_of
from dlconform.scenario.exits import AdapterSlip
from dlconform.scenario.text import show

#: These packages speak for whoever calls them.
_NEUTRAL = sys.stdlib_module_names | {"numpy"}
#: The functions and methods that give Python's or NumPy's objects in any library.
_PLAIN = {"bool", "bytes", "float", "int", "len", "memoryview", "str", "read", "read_bits"}
_PLAIN |= {"numpy", "asnumpy", "to_numpy", "__array__", "item", "tobytes", "tolist", "to_pylist"}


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
    if lacking or not _had_an_object_of_the_library(callers[-1], given):
        place = traceback.extract_tb(callers[-1], 1)[0]
        where = f"{place.filename.rpartition('/')[2]}:{place.lineno}"
        raised = show(error)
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
    # The reference's view of memory fails only if the library has described none.
    if f"{module}.".startswith(f"{library}.") or module == view_of.__module__:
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


def _had_an_object_of_the_library(entry: TracebackType, given: list[Any]) -> bool:
    """Say whether the expression that failed worked on one. A `raise` works on nothing."""
    frame = entry.tb_frame
    if dis.opname[frame.f_code.co_code[entry.tb_lasti]] == "RAISE_VARARGS":
        return False
    _, line, _, column = next(islice(frame.f_code.co_positions(), entry.tb_lasti // 2, None))
    tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename, frame.f_globals)))
    operations = (ast.Call, ast.Attribute, ast.Subscript, ast.BinOp, ast.UnaryOp, ast.Compare)
    nodes = (node for node in ast.walk(tree) if isinstance(node, operations))
    ending_there = [n for n in nodes if (n.end_lineno, n.end_col_offset) == (line, column)]
    if not ending_there:  # Nothing shows what failed, so it may be anything in reach.
        return _is_the_librarys([*frame.f_locals.values()], given)
    # A method stands for its object.
    methods = [n.func for n in ending_there if isinstance(n, ast.Call)]
    parts = (part for node in ending_there for part in ast.iter_child_nodes(node))
    operands = (p.value if p in methods and isinstance(p, ast.Attribute) else p for p in parts)
    names = {**frame.f_globals, **frame.f_locals}
    return any(_gives_the_librarys(each, names, given) for each in operands)


def _gives_the_librarys(node: ast.AST, names: dict[str, Any], given: list[Any]) -> bool:
    """Say from its text whether an expression gives an object of the library.

    To evaluate it again might repeat a write, use up a capsule, or kill the process.
    """
    match node:
        case ast.Name(name):
            return _is_the_librarys(names.get(name), given)
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)) if name in _PLAIN:
            return False
        case ast.Call(ast.Attribute(ast.Name(name))) if names.get(name) is np:
            return False
        case ast.Attribute(ast.Name(name), attribute) if isinstance(names.get(name), Adapter):
            held = inspect.getattr_static(names[name], attribute, None)
            return isinstance(held, property) or _is_the_librarys(held, given)
        case ast.Attribute(attr="shape" | "ndim" | "strides"):
            return False
    return any(_gives_the_librarys(each, names, given) for each in ast.iter_child_nodes(node))
