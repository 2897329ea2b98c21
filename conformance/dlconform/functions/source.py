"""Writes the lines of a script that define the user's function."""

from __future__ import annotations

import ast
import base64
import ctypes as ct
import linecache
import math
import textwrap
import zlib
from collections.abc import Collection
from functools import partial
from pathlib import Path
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from dlconform.functions import foreign
from dlconform.functions.sending import (
    calling_modules,
    file_if_off_path,
    home_of,
    import_name,
    is_importable,
    is_installed,
    pickled,
    registrars_of,
    search_for,
)
from dlconform.repro.definitions import Unquotable, globals_in
from dlconform.repro.syntax import expression

_MOST_ITEMS = 100


class SourceWriter:
    """Spells values as a person would: as imports, literals and the source of functions."""

    def __init__(self, taken: Collection[str]) -> None:
        self.lines: list[str] = []
        self._taken, self._callers = taken, calling_modules()
        self._bound: dict[str, object] = {}

    def bind(self, name: str, value: Any) -> None:
        """Add the lines that give a variable this value."""
        if self._bound.get(name, self) is value:
            return
        if name in self._bound or (name in self._taken and not isinstance(value, ModuleType)):
            raise Unquotable(f"the script has another meaning for {name}")
        self._bound[name] = value
        if isinstance(value, ModuleType):
            self._import(value, name)
        elif isinstance(value, FunctionType) and not self._home(value):
            self._define(name, value)
        elif isinstance(value, ct.CDLL):
            self.lines.append(f"{name} = {self.spell(type(value))}({value._name!r})")
            for symbol, signature in foreign.signatures_in(value).items():
                self._declare(f"{name}.{symbol}", signature)
        elif foreign.is_c_function(value):
            kind, file, symbol = foreign.origin_of(value)
            self.lines.append(f"{name} = {self.spell(kind)}({file!r}).{symbol}")
            self._declare(name, foreign.signature_of(value))
        else:
            self.lines.append(f"{name} = {self.spell(value)}")

    def _declare(self, function: str, signature: dict[str, Any]) -> None:
        self.lines += [f"{function}.{key} = {self.spell(each)}" for key, each in signature.items()]

    def spell(self, value: Any) -> str:
        """Return an expression for a value."""
        kind = type(value)
        if kind is float and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or kind in (bool, int, float, complex, str, bytes, range, slice):
            return repr(value)
        if kind in (list, tuple) and len(value) <= _MOST_ITEMS:
            items = ", ".join(map(self.spell, value))
            return f"[{items}]" if kind is list else f"({items}{',' if len(value) == 1 else ''})"
        if kind is dict and len(value) <= _MOST_ITEMS:
            pairs = (f"{self.spell(key)}: {self.spell(each)}" for key, each in value.items())
            return f"{{{', '.join(pairs)}}}"
        if kind is np.ndarray and 0 < value.size <= _MOST_ITEMS and value.dtype.kind in "biufc":
            self.bind("np", np)
            return f"np.array({self.spell(value.tolist())}, {value.dtype.name!r})"
        if kind is partial:
            parts = [*map(self.spell, (value.func, *value.args))]
            parts += (f"{key}={self.spell(each)}" for key, each in value.keywords.items())
            return f"{self.spell(partial)}({', '.join(parts)})"
        if kind is MethodType:
            return f"{self.spell(value.__self__)}.{value.__name__}"
        if home := self._home(value):
            module, name = home
            self._import(module, import_name(module))
            return f"{import_name(module)}.{name}"
        if kind is FunctionType:
            name = value.__name__ if value.__name__.isidentifier() else f"step{len(self._bound)}"
            self.bind(name, value)
            return str(name)
        if callable(value) and (home := search_for(value)) and home[0] not in self._callers:
            for module in (home[0], *registrars_of(home[1])):
                lines = *_on_path(folders_of(module)), f"import {import_name(module)}"
                self.lines += [line for line in lines if line not in self.lines]
            return f"{import_name(home[0])}.{home[1]}"
        raise Unquotable(f"a {kind.__name__} cannot be written as source")

    def _home(self, value: Any) -> tuple[ModuleType, str] | None:
        home = home_of(value)
        return home if home and home[0] not in self._callers else None

    def _import(self, module: ModuleType, name: str) -> None:
        if not is_importable(module) or module in self._callers:
            raise Unquotable(f"{import_name(module)} cannot be imported")
        if name.partition(".")[0] in self._taken and module is not np and not is_installed(module):
            raise Unquotable(f"the script has another meaning for {name}")
        alias = f" as {name}" if name != import_name(module) else ""
        lines = [*_on_path(folders_of(module)), f"import {import_name(module)}{alias}"]
        self.lines += [line for line in lines if line not in self.lines]

    def _define(self, name: str, function: FunctionType) -> None:
        node, code = node_of(function), function.__code__
        cells = (cell.cell_contents for cell in function.__closure__ or ())
        known = function.__globals__
        used = {each: known[each] for each in globals_in(code, ["LOAD_GLOBAL"]) if each in known}
        for variable, value in (used | dict(zip(code.co_freevars, cells, strict=True))).items():
            if not variable.startswith("@"):  # pytest's rewriting of `assert` adds such names.
                self.bind(variable, value)
        node.args.defaults = [expression(self.spell(each)) for each in function.__defaults__ or ()]
        keywords = function.__kwdefaults__ or {}
        node.args.kw_defaults = [
            expression(self.spell(keywords[a.arg])) if a.arg in keywords else None
            for a in node.args.kwonlyargs
        ]
        for part in ast.walk(node):
            if isinstance(part, ast.arg):
                part.annotation = None
            elif isinstance(part, ast.Nonlocal | ast.ImportFrom) and getattr(part, "level", True):
                raise Unquotable(f"{name} cannot stand outside its scope")
        if isinstance(node, ast.Lambda):
            self.lines.append(f"{name} = {ast.unparse(node)}")
        else:
            node.name, node.decorator_list, node.returns = name, [], None
            self.lines.append(ast.unparse(node))


def node_of(function: FunctionType) -> ast.Lambda | ast.FunctionDef:
    """Find the source of a function. Of several lambdas on a line, positions tell which it is."""
    code = function.__code__
    try:
        tree = ast.parse("".join(linecache.getlines(code.co_filename, function.__globals__)))
    except SyntaxError as error:
        raise Unquotable(f"{code.co_name} has no source") from error
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if a and b and c and d]
    found: list[ast.Lambda | ast.FunctionDef] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            lines = [node.lineno, *(each.lineno for each in node.decorator_list)]
            if code.co_firstlineno in lines:
                found.append(node)
        elif isinstance(node, ast.Lambda) and (node.lineno, "<lambda>") == (
            code.co_firstlineno,
            code.co_name,
        ):
            body = node.body
            start, end = (
                (body.lineno, body.col_offset),
                (body.end_lineno or 0, body.end_col_offset or 0),
            )
            if all(start <= first and last <= end for first, last in spans):
                found.append(node)
    if not found:
        raise Unquotable(f"{code.co_name} has no source")
    return found[-1]


def folders_of(module: ModuleType) -> list[str]:
    """List what a script must add to its path to import a module that is not installed."""
    file = getattr(module, "__file__", None)
    if not file or is_installed(module):
        return []
    path = Path(dict(file_if_off_path(module)).get(import_name(module).partition(".")[0], file))
    if path.name.partition(".")[0] not in ("__init__", import_name(module).rpartition(".")[2]):
        raise Unquotable(f"{import_name(module)} was loaded under another name than its file's")
    depth = import_name(module).count(".") * (path == Path(file)) + (path.stem == "__init__")
    return [str(path.absolute().parents[depth])]


def _on_path(folders: Collection[str]) -> list[str]:
    return (
        ["import sys", *(f"sys.path.append({folder!r})" for folder in folders)] if folders else []
    )


def definitions(values: dict[str, Any], taken: Collection[str], path: Collection[str]) -> str:
    """Define each name. What has no source is pickled, and `path` is where its modules are."""
    writer = SourceWriter(set(taken) - set(values))
    try:
        for name, value in values.items():
            writer.bind(name, value)
    except (Unquotable, ValueError):  # An empty cell of a closure raises the second.
        data, files = pickled(tuple(values.values()), "the function")
        packed = textwrap.wrap(base64.b64encode(zlib.compress(data)).decode(), 92)
        folders = [*path, *(str(Path(file).parent) for file in files.values())]
        lines = [*_on_path(folders), "import base64, pickle, zlib"]
        lines.append(f"[{', '.join(values)}] = pickle.loads(zlib.decompress(base64.b64decode(")
        return "\n".join([*lines, *(f'    "{each}"' for each in packed), ")))"])
    return "\n".join(writer.lines)


def import_of(location: str, folders: Collection[str]) -> str:
    """Define `function` as MODULE:FUNCTION by its full name, looking in `folders` too."""
    module, _, name = location.partition(":")
    lines = _on_path(dict.fromkeys(folders))
    return "\n".join([*lines, f"import {module}", f"function = {module}.{name}"])


def imports(locations: dict[str, str], folders: Collection[str]) -> str:
    """Define each name as the MODULE:FUNCTION that is given for it, looking in `folders` too."""
    lines = _on_path(folders)
    for name, location in locations.items():
        module, _, qualified = location.partition(":")
        first, dot, rest = qualified.partition(".")
        lines.append(f"from {module} import {first} as {name}")
        if dot:
            lines.append(f"{name} = {name}.{rest}")
    return "\n".join(lines)
