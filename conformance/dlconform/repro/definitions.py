"""Quotes top-level definitions, with everything that they need, from their source."""

from __future__ import annotations

import ast
import copy
import dis
import importlib
import inspect
import math
import pickle
import sys
import types
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache

from dlconform.repro.effects import effects_on, is_effect, stored_by

_OFTEN_QUOTED = (
    *(f"dlconform.reference.{name}" for name in ("consumers", "memory", "producers", "structs")),
    "dlconform.repro.stand_ins",
)
_STAND_INS = {
    "dlconform.reference.arenas": "dlconform.reference.memory",
    "dlconform.reference.gate": "dlconform.repro.stand_ins",
    "dlconform.reference.releases": "dlconform.repro.stand_ins",
}

#: The stand-ins whose names differ from those that they stand for.
STAND_IN_NAMES = {"ReleaseCounter": "CtypesReleaseCounter"}


class Unquotable(Exception):
    """Some code has no source, or cannot stand outside its module."""


class Definitions:
    """Imports and definitions as source text, each after those that it needs."""

    def __init__(self) -> None:
        self.texts: dict[str, None] = {}
        self._seen: set[tuple[str, str]] = set()
        #: The statements that set up an object which has been added, each with its module.
        self._effects: list[tuple[ast.stmt, str]] = []
        self._adding: list[ast.stmt] = []

    def add(self, node: ast.stmt, module: str) -> None:
        """Add a statement of a module, after the definitions that it uses."""
        text = _text_of(node)
        if node in self._adding:
            return
        self._adding.append(node)
        self.add_globals(text, module)
        self._add_effects(before=node.lineno)
        self.texts[text] = None
        self._adding.pop()
        if not self._adding:
            self._add_effects()

    def _add_effects(self, before: float = math.inf) -> None:
        """Add statements in their module's order, since a value may depend on an earlier one."""
        while due := [each for each in self._effects if each[0].lineno < before]:
            first = min(due, key=lambda each: each[0].lineno)
            self._effects = [each for each in self._effects if each != first]
            self.add(*first)

    def add_globals(self, code: str, module: str) -> None:
        """Add the definitions of all the module's names that some code uses."""
        for name in _globals_of(code):
            self.add_name(name, module)

    def add_name(self, name: str, module: str) -> None:
        """Add the definition or the import of one name, from the module or its stand-in."""
        module = _STAND_INS.get(module, module)
        if (module, name) in self._seen:
            return
        self._seen.add((module, name))
        node = _top_level(module).get(name)
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("dlconform"):
            if node.names[0].asname:
                raise Unquotable(f"{module} imports {name} under another name")
            self.add_name(name, node.module or "")
        elif isinstance(node, ast.Import | ast.ImportFrom):
            self.texts[ast.unparse(node)] = None
            # `import a.b` binds `a`, as other imports may too.
            self.texts.update(dict.fromkeys(_submodule_imports(module, name)))
        elif node is not None:
            self._effects += ((effect, module) for effect in _effects_on(name, module))
            self.add(node, module)
        elif name == "__file__" and not module.startswith(("dlconform.", "dlconform_frameworks.")):
            self.texts[f"__file__ = {sys.modules[module].__file__!r}"] = None
        elif name in vars(importlib.import_module(module)) and not name.startswith("__"):
            raise Unquotable(f"{module} does not define {name} at its top level")


def function_tree(function: types.FunctionType) -> ast.FunctionDef:
    """Return a fresh tree of the function, without decorators and annotations."""
    found = _functions(function.__module__).get(function.__code__.co_firstlineno)
    if found is None:
        raise Unquotable(f"{function.__qualname__} has no source")
    tree: ast.FunctionDef = pickle.loads(found)
    return tree


def read_ahead(adapter: object) -> None:
    """Fill the caches with what most scripts quote. What cannot be read is reported when quoted."""
    for module in {cls.__module__ for cls in type(adapter).__mro__} & sys.modules.keys():
        with suppress(Exception):
            _functions(module)
            _top_level(module)
    for module in _OFTEN_QUOTED:
        with suppress(Exception):
            for node in _top_level(module).values():
                if isinstance(node, ast.FunctionDef | ast.ClassDef):
                    _globals_of(_text_of(node))


class _Unannotate(ast.NodeTransformer):
    """Removes annotations, which would need imports of their own."""

    def visit_arg(self, node: ast.arg) -> ast.arg:
        node.annotation = None
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        if node.value is None:
            return None
        return ast.copy_location(ast.Assign([node.target], node.value), node)


@cache
def _tree(module: str) -> ast.Module:
    try:
        return ast.parse(inspect.getsource(importlib.import_module(module)))
    except (OSError, TypeError) as error:
        raise Unquotable(f"{module} has no source") from error


@cache
def _functions(module: str) -> dict[int, bytes]:
    """Index functions by their first lines. They are pickled, as the quickest way to copy them."""
    found: dict[int, bytes] = {}
    for node in ast.walk(_tree(module)):
        if isinstance(node, ast.FunctionDef):
            bare = _Unannotate().visit(pickle.loads(pickle.dumps(node)))
            bare.decorator_list = []
            for line in (node.lineno, *(each.lineno for each in node.decorator_list)):
                found.setdefault(line, pickle.dumps(bare))
    return found


@cache
def _text_of(node: ast.stmt) -> str:
    return ast.unparse(ast.fix_missing_locations(_Unannotate().visit(node)))


@cache
def _globals_of(code: str) -> tuple[str, ...]:
    return tuple(globals_in(compile(code, "<quoted>", "exec"), ["LOAD_GLOBAL", "LOAD_NAME"]))


@cache
def _top_level(module: str) -> dict[str, ast.stmt]:
    """Find the statement that binds each name, with imports split one name apiece."""
    bound: dict[str, ast.stmt] = {}
    for node in _tree(module).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                single = copy.copy(node)
                single.names = [alias]
                bound.setdefault(alias.asname or alias.name.partition(".")[0], single)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            bound[node.name] = node
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            bound.update(dict.fromkeys(stored_by(node), node))
        elif is_effect(node):  # Such as a `try` that looks for a library in several places.
            bound = dict.fromkeys(stored_by(node), node) | bound
    return bound


@cache
def _effects_on(name: str, module: str) -> list[ast.stmt]:
    return effects_on(name, _tree(module), _top_level(module))


def _submodule_imports(module: str, package: str) -> Iterator[str]:
    for node in _tree(module).body:
        for alias in node.names if isinstance(node, ast.Import) else ():
            if alias.name.startswith(f"{package}.") and not alias.asname:
                yield f"import {alias.name}"


def globals_in(code: types.CodeType, opcodes: Collection[str]) -> Iterator[str]:
    """Yield the names that code, and any code within it, loads by one of these opcodes."""
    yield from (each.argval for each in dis.get_instructions(code) if each.opname in opcodes)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from globals_in(constant, opcodes)
