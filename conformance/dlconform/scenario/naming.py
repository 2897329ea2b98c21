"""Reads from an adapter's source what the library itself calls each route and operation."""

from __future__ import annotations

import ast
import inspect
import sys
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from dlconform.adapter import BUFFER, TABLE, Adapter, Route, marks_of

_LINKS = ".links.toml"
_MAKING = ("source", "everyday", "unusual")
_STANDARD = {BUFFER: "memoryview({})", TABLE: "{}.__dlpack_c_exchange_api__"}
#: An operation whose code is longer than this would crowd a title.
_LONGEST_CODE = 48


@dataclass(frozen=True)
class Names:
    """The library's own words for what its adapter does. A target that is no module has none."""

    #: The package whose bugs these are. The modes of one library share it.
    library: str = ""
    #: The public name of the class of its arrays.
    array: str = ""
    #: The call behind each route, such as `lib.from_dlpack` for "import from_dlpack".
    calls: dict[str, str] = field(default_factory=dict)
    #: The code of each operation and source, by the name of its method, if that is short.
    code: dict[str, str] = field(default_factory=dict)
    #: Those of the methods that make an array, and do not work on one that has been exchanged.
    makers: tuple[str, ...] = ()
    #: The files beside the adapter that link to the library's tracker and docs.
    link_files: tuple[str, ...] = ()
    #: The public class of what each maker gives, where its code tells.
    classes: dict[str, str] = field(default_factory=dict)
    #: Whether its arrays are ndarrays, whatever it calls them.
    has_ndarrays: bool = False


def names_of(adapter: Adapter, routes: tuple[Route, ...], array: Any) -> Names:
    """Work out the names. `array` is one of the library's own, or None if it makes none."""
    if not isinstance(adapter.library, ModuleType):
        return Names()
    library = _package(adapter.built_on or adapter.library)
    kind = adapter.array_name or _public_class(adapter.library, array)
    calls = {f"{route.side} {route.name}": _call(adapter, route, kind) for route in routes}
    marked = (name for name, mark in marks_of(adapter) if isinstance(mark, str))
    texts = {name: adapter.call_names.get(name) or _code(getattr(adapter, name)) for name in marked}
    code = {name: text for name, text in texts.items() if text}
    makers = tuple(name for name, mark in marks_of(adapter) if mark in _MAKING)
    classes = {name: _class_made(adapter.library, code.get(name, "")) or kind for name in makers}
    links, has_ndarrays = _link_files(adapter, library), isinstance(array, np.ndarray)
    return Names(library, kind, calls, code, makers, links, classes, has_ndarrays)


def _package(module: ModuleType) -> str:
    """Name the top package of a module. A namespace such as `nvidia` holds several."""
    parts = module.__name__.split(".")
    names = (".".join(parts[:count]) for count in range(1, len(parts)))
    regular = (name for name in names if getattr(sys.modules.get(name), "__file__", None))
    return next(regular, module.__name__)


def _public_class(library: ModuleType, array: Any) -> str:
    if array is None:
        return library.__name__
    public = {
        value: name
        for name, value in reversed(vars(library).items())
        if issubclass(type(value), type) and not name.startswith("_")
    }
    known = (public[cls] for cls in type(array).__mro__[:-1] if cls in public)
    return f"{library.__name__}.{next(known, type(array).__name__)}"


def _class_made(library: ModuleType, code: str) -> str:
    """Name the class that code such as `lib.Table(...)` or `lib.table(...)` starts by making."""
    called = code.partition("(")[0].rpartition(".")[2].replace("_", "").lower()
    classes = (name for name, value in vars(library).items() if issubclass(type(value), type))
    return next((f"{library.__name__}.{name}" for name in classes if name.lower() == called), "")


def _body(method: Any) -> list[ast.stmt]:
    try:
        [function] = ast.parse(textwrap.dedent(inspect.getsource(method))).body
    except (OSError, TypeError, SyntaxError):
        return []
    if not isinstance(function, ast.FunctionDef):
        return []
    return function.body[1:] if ast.get_docstring(function) else function.body


def _code(method: Any) -> str:
    """Give a method's one statement, or else the call that makes its result."""
    texts = []
    match body := _body(method):
        case [ast.Return(value=ast.expr() as node)] | [node]:
            texts.append(ast.unparse(node))
    match body:
        case [*_, ast.Return((ast.Call() as call) | ast.Subscript(ast.Call() as call))]:
            # What an argument computes may be all that sets this array apart from others.
            if any(isinstance(each, ast.Call) for each in call.args):
                texts.append(ast.unparse(call))
            texts.append(f"{ast.unparse(call.func)}(...)")
    fitting = (text for text in texts if len(text) <= _LONGEST_CODE and not {"\n", "`"} & {*text})
    return next(fitting, "")


def _call(adapter: Adapter, route: Route, array: str) -> str:
    """Find the call or attribute that the route is named after, or else the one that takes `x`."""
    if route.method in adapter.call_names:
        return adapter.call_names[route.method]
    word = route.name.partition("(")[0]
    if not route.method or route.method in vars(Adapter):
        return _STANDARD.get(route.protocol, "{}." + word).format(array)
    method = getattr(adapter, route.method)
    argument = next(iter(inspect.signature(method).parameters), "")
    roots = {
        name: value.__name__ if isinstance(value, ModuleType) else name
        for name, value in getattr(method, "__globals__", {}).items()
        if not _is_glue(value, adapter)
    }
    roots |= {argument: array, "self.library": adapter.library.__name__}
    nodes = [node for statement in _body(method) for node in ast.walk(statement)]
    named = (node for node in nodes if ast.unparse(node).endswith(f".{word}"))
    taking = (
        node.func
        for node in nodes
        if isinstance(node, ast.Call) and argument in map(ast.unparse, node.args)
    )
    for text in map(ast.unparse, [*named, *taking]):
        root = "self.library" if text.startswith("self.library.") else text.partition(".")[0]
        is_public = root != argument or route.side == "export"
        if root == text == word and root in roots:  # The adapter has imported it by name.
            return text
        if root in roots and root != text and is_public and text.replace(".", "").isidentifier():
            return roots[root] + text.removeprefix(root)
    is_own = hasattr(adapter.library, word)
    return f"{adapter.library.__name__}{'.' if is_own else ' '}{word if is_own else route.name}"


def _is_glue(value: object, adapter: Adapter) -> bool:
    """Say whether this is a module that comes with the adapter, and so no part of the library."""
    if not isinstance(value, ModuleType):
        return False
    names = value.__name__, type(adapter).__module__, adapter.library.__name__
    its, adapters, librarys = (name.partition(".")[0] for name in names)
    return its == adapters != librarys


def _link_files(adapter: Adapter, library: str) -> tuple[str, ...]:
    """Look beside the adapter and its bases for files named after their module or the library."""
    modules = (sys.modules.get(cls.__module__) for cls in type(adapter).__mro__)
    files = (getattr(module, "__file__", "") for module in modules)
    paths = (
        Path(file).with_name(stem + _LINKS)
        for file in filter(None, files)
        for stem in (Path(file).stem, library.rpartition(".")[2])
    )
    return tuple(dict.fromkeys(str(path) for path in paths if path.is_file()))
