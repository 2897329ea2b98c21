"""Makes quoted code short enough to paste into a bug tracker."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterable
from copy import copy
from functools import lru_cache

from dlconform.repro.definitions import Unquotable
from dlconform.repro.effects import is_effect, stored_by
from dlconform.repro.wrapping import wrap

#: Whatever else of ours a script needs is quoted, and not imported.
_BRIDGE = (
    "# This needs dlconform installed, for its bridge to a compiled binding or another runtime."
)
#: Most scripts quote the same few definitions, so this many are parsed and printed only once.
_KEPT = 1024
_DOCSTRING = re.compile(r':\n( +)"""(.*?)(?:\n.*?)?"""', re.DOTALL)


def preamble(needs: Iterable[str], body: str) -> str:
    """Print the imports and definitions, less whatever `body` does not reach."""
    tree = ast.parse(body)
    variables = frozenset(name for line in tree.body for name in bound_by(line))
    wanted = _mentions(tree)
    nodes = _pruned([*map(_parsed, needs)], wanted)
    _require_distinct_names(nodes, variables)
    imports = [text_of(n) for n in nodes if _is_import(n)]
    mentioned = wanted.union(*map(_mentions, nodes))
    imports = [line for line in imports if not _is_idle_submodule(line, imports, mentioned)]
    constants = [n for n in nodes if isinstance(n, ast.Assign) and not _needs_others(n, nodes)]
    others = [n for n in nodes if n not in constants and not _is_import(n)]
    imports.sort(key=_import_order)
    if ours := [line for line in imports if line.split()[1].startswith("dlconform")]:
        imports.insert(imports.index(ours[0]), _BRIDGE)
    blocks = [
        "\n".join([*imports, *(wrap(text_of(node)) for node in constants)]),
        *map(_block, others),
    ]
    return "\n\n".join(filter(None, blocks))


def reached(needs: Iterable[str], code: str) -> list[ast.stmt]:
    """Parse those of the imports and definitions that the code reaches. The trees are shared."""
    return _pruned([*map(_parsed, dict.fromkeys(needs))], _mentions(ast.parse(code)))


@lru_cache(_KEPT)
def _parsed(definition: str) -> ast.stmt:
    return ast.parse(definition).body[0]


@lru_cache(_KEPT)
def text_of(definition: ast.stmt) -> str:
    """Return the code of a tree that `reached` has given."""
    return ast.unparse(definition)


@lru_cache(_KEPT)
def nodes_in(tree: ast.AST) -> tuple[ast.AST, ...]:
    """List every node of a tree that nothing changes."""
    return tuple(ast.walk(tree))


@lru_cache(_KEPT)
def _with_members(cls: ast.ClassDef, members: tuple[ast.stmt, ...]) -> ast.ClassDef:
    pruned = copy(cls)
    pruned.body = [*members] or [ast.Pass()]
    return pruned


@lru_cache(_KEPT)
def _block(definition: ast.stmt) -> str:
    """Print a definition. Its docstrings become comments, so none may be a whole body."""
    tree = ast.parse(text_of(definition))
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            node.body[1:] = node.body[1:] or [ast.Pass()]
    return _DOCSTRING.sub(_as_comment, wrap(ast.unparse(tree).replace("\n\n", "\n")))


def _as_comment(docstring: re.Match[str]) -> str:
    return f":\n{docstring[1]}# {docstring[2]}"


def _is_idle_submodule(line: str, imports: list[str], mentioned: frozenset[str]) -> bool:
    """Say whether this imports `a.b`, where `a` is imported too and `.b` is never used."""
    package, dot, _ = line.partition(".")
    is_submodule = bool(dot) and package in imports and " as " not in line
    return is_submodule and f".{line.rpartition('.')[2]}" not in mentioned


def _require_distinct_names(nodes: list[ast.stmt], variables: frozenset[str]) -> None:
    """Refuse one name for two things, which code from several modules could otherwise hide."""
    meanings = dict.fromkeys(variables, "a variable")
    for node in (each for each in nodes if not isinstance(each, ast.For)):  # Its name is passing.
        package = isinstance(node, ast.Import) and not node.names[0].asname
        for name in bound_by(node):
            meaning = "the package" if package else text_of(node)
            if meanings.setdefault(name, meaning) != meaning:
                raise Unquotable(f"the script would have two meanings for `{name}`")


def _pruned(nodes: list[ast.stmt], wanted: frozenset[str]) -> list[ast.stmt]:
    while True:
        mentioned = wanted.union(*(_mentions(part) for node in nodes for part in _parts(node)))
        kept = [node for node in nodes if bound_by(node) & mentioned or is_effect(node)]
        pruned = len(kept) < len(nodes)
        for at, node in enumerate(kept):
            if isinstance(node, ast.ClassDef):
                members = tuple(m for m in node.body if not _is_unused_method(m, mentioned))
                if len(members) < len(node.body):
                    kept[at], pruned = _with_members(node, members), True
        if not pruned:
            return kept
        nodes = kept


def _parts(node: ast.stmt) -> Iterable[ast.AST]:
    """Return the parts that pruning leaves whole."""
    return ast.iter_child_nodes(node) if isinstance(node, ast.ClassDef) else [node]


@lru_cache(_KEPT)
def _mentions(tree: ast.AST) -> frozenset[str]:
    nodes = list(ast.walk(tree))
    loaded = [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)]
    return frozenset(loaded + [f".{n.attr}" for n in nodes if isinstance(n, ast.Attribute)])


def _is_import(node: ast.stmt) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom)


def bound_by(node: ast.stmt) -> set[str]:
    """Return the names that a statement binds."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name.partition(".")[0] for alias in node.names}
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    return set(stored_by(node))


def _needs_others(node: ast.stmt, nodes: list[ast.stmt]) -> bool:
    mentioned = _mentions(node)
    return any(bound_by(other) & mentioned for other in nodes if not _is_import(other))


def _is_unused_method(node: ast.stmt, mentioned: frozenset[str]) -> bool:
    is_method = isinstance(node, ast.FunctionDef) and not node.name.startswith("__")
    return is_method and not {f".{name}" for name in bound_by(node)} & mentioned


def _import_order(line: str) -> tuple[bool, bool, str]:
    package = re.split(r"[ .]", line)[1]
    return package not in sys.stdlib_module_names, line.startswith("from "), line
