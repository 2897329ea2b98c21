"""Completes the script of a finding with the user's function, and shortens it."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Collection

from dlconform.repro.wrapping import wrap

#: A function that writes the definitions of those names in use, and avoids those that are taken.
Definitions = Callable[[Collection[str], Collection[str]], str]


def completed(definitions: Definitions, script: str) -> str:
    """Put the definitions of `function`, `like` and `equals` after a script's own imports."""
    tree = ast.parse(script)
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    taken = {n.name for n in tree.body if isinstance(n, ast.FunctionDef | ast.ClassDef)}
    stored = (n for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
    imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    lines = script.split("\n")
    at = imports[-1].end_lineno if imports else tree.body[0].lineno - 1
    added = definitions(used, taken | {node.id for node in stored}).split("\n")
    added = [line for line in added if not (line.startswith("import ") and line in lines[:at])]
    if any(line.startswith(("def ", "class ")) for line in added):
        added = ["", *added, *([""] if lines[at or 0] else [])]
    else:
        added = [line for line in added if line]
    return "\n".join([*lines[:at], *added, *lines[at:]])


def shortened(script: str) -> str:
    """Write a copy or an allocation where it is used, if that is once, and the function by name."""
    while (shorter := _with_one_inlined(script)) != script:
        script = shorter
    return "\n".join(line if line.startswith("#") else wrap(line) for line in script.split("\n"))


def _with_one_inlined(script: str) -> str:
    tree, uses = ast.parse(script), defaultdict[str, list[ast.Name]](list)
    for node in (each for each in ast.walk(tree) if isinstance(each, ast.Name)):
        uses[node.id].append(node)
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name(name) as target], value):
                others = [each for each in uses[name] if each is not target]
                read = all(isinstance(each.ctx, ast.Load) for each in others)
                if read and _may_inline(name, value, len(others)):
                    return _inlined(script, statement, others)
    return script


def _may_inline(name: str, value: ast.expr, uses: int) -> bool:
    match value:
        case ast.Name() | ast.Attribute():
            return name in ("function", "like")
        case ast.Call(ast.Attribute(attr="copy")) if not uses:
            return True
    return uses == 1 and name.rstrip("0123456789").endswith(("_copy", "_memory"))


def _inlined(script: str, statement: ast.Assign, uses: list[ast.Name]) -> str:
    lines, text = [line.encode() for line in script.split("\n")], ast.unparse(statement.value)
    for use in sorted(uses, key=lambda each: -each.col_offset):
        line = lines[use.lineno - 1]
        lines[use.lineno - 1] = line[: use.col_offset] + text.encode() + line[use.end_col_offset :]
    del lines[statement.lineno - 1 : statement.end_lineno]
    return b"\n".join(lines).decode()
