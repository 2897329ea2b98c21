"""Quotes adapter methods: inline where they are a line or two, and as functions otherwise."""

from __future__ import annotations

import ast
import copy
import re
import types
from collections import Counter
from typing import Any

from dlconform.repro.definitions import Definitions, Unquotable, function_tree

_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp, ast.NamedExpr)


def quote_call(
    method: types.MethodType, call: ast.Call, definitions: Definitions, *, statement: bool = False
) -> ast.expr | list[ast.stmt]:
    """Give the code for calling `method` with the arguments of `call`.

    With `statement` the result is not used, so the code may be a list of statements.
    """
    function: Any = method.__func__
    tree = function_tree(function)
    del tree.args.args[0]
    tree.body = tree.body[ast.get_docstring(tree) is not None :] or [ast.Pass()]
    tree = _Unbind(method.__self__, function, definitions).visit(tree)
    tree.name = _function_name(method)

    arguments = _bind(tree, call)
    match tree.body:
        case [ast.Return(value=ast.expr() as value)] if arguments is not None:
            inlined: ast.expr | list[ast.stmt] = _Substitute(arguments, call).visit(
                copy.deepcopy(value)
            )
        case body if arguments is not None and statement and all(map(_is_effect, body)):
            inlined = [_Substitute(arguments, call).visit(copy.deepcopy(s)) for s in body]
        case _:
            definitions.add(tree, function.__module__)
            return ast.Call(ast.Name(tree.name), call.args, call.keywords)
    definitions.add_globals(ast.unparse(ast.fix_missing_locations(tree)), function.__module__)
    return inlined


def _function_name(method: types.MethodType) -> str:
    function: Any = method.__func__
    library = getattr(method.__self__, "library", None)
    prefix = type(method.__self__).__name__.lower()
    if isinstance(library, types.ModuleType):
        prefix = library.__name__
    inherited = getattr(type(method.__self__), function.__name__) is not function
    return re.sub(r"\W", "_", f"{'base_' if inherited else ''}{prefix}_{function.__name__}")


def _is_effect(node: ast.stmt) -> bool:
    if isinstance(node, ast.Assign):
        return not any(isinstance(target, ast.Name | ast.Tuple) for target in node.targets)
    return isinstance(node, ast.Expr | ast.AugAssign)


def _bind(tree: ast.FunctionDef, call: ast.Call) -> dict[str, ast.expr] | None:
    """Return the arguments by name, or None if putting them in place could change the meaning."""
    spec = tree.args
    if len(call.args) != len(spec.args) or spec.vararg or spec.kwonlyargs or spec.posonlyargs:
        return None
    nodes = [node for line in tree.body for node in ast.walk(line)]
    if any(isinstance(node, _SCOPES) for node in nodes):
        return None
    uses = Counter(node.id for node in nodes if isinstance(node, ast.Name))
    splats = sum(isinstance(node, ast.keyword) and node.arg is None for node in nodes)
    if (uses[spec.kwarg.arg] if spec.kwarg else 0) != splats or (call.keywords and not splats):
        return None
    arguments = {name.arg: value for name, value in zip(spec.args, call.args, strict=True)}
    simple = ast.Name | ast.Constant
    once = all(uses[name] == 1 or isinstance(value, simple) for name, value in arguments.items())
    return arguments if once else None


class _Substitute(ast.NodeTransformer):
    def __init__(self, arguments: dict[str, ast.expr], call: ast.Call) -> None:
        self.arguments, self.keywords = arguments, call.keywords

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return self.arguments.get(node.id, node)

    def visit_keyword(self, node: ast.keyword) -> ast.AST | list[ast.keyword]:
        return self.keywords if node.arg is None else self.generic_visit(node)


class _Unbind(ast.NodeTransformer):
    """Replaces each use of `self` and `super()` with what it stands for."""

    def __init__(self, adapter: Any, function: Any, definitions: Definitions) -> None:
        self.adapter, self.function, self.definitions = adapter, function, definitions

    def _member(self, node: ast.AST) -> Any:
        match node:
            case ast.Attribute(value=ast.Name(id="self"), attr=name):
                return getattr(self.adapter, name)
            case ast.Attribute(value=ast.Call(func=ast.Name(id="super")), attr=name):
                classes = type(self.adapter).__mro__
                owner = next(cls for cls in classes if self.function in vars(cls).values())
                return getattr(super(owner, self.adapter), name)
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        member = self._member(node.func)
        if not isinstance(member, types.MethodType):
            return self.generic_visit(node)
        args, keywords = [*map(self.visit, node.args)], [*map(self.visit, node.keywords)]
        return quote_call(member, ast.Call(node.func, args, keywords), self.definitions)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        member = self._member(node)
        if member is node:
            return self.generic_visit(node)
        if isinstance(member, types.ModuleType):
            self.definitions.texts[f"import {member.__name__}"] = None
            return ast.parse(member.__name__, mode="eval").body
        if isinstance(member, bool | int | float | str | None):
            return ast.Constant(member)
        for name, value in self.function.__globals__.items():
            if value is member:  # Such as a library that ctypes has loaded.
                return ast.Name(name)
        raise Unquotable(f"self.{node.attr} is not a method, a module, a global or a constant")

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id == "self":
            raise Unquotable(f"{self.function.__qualname__} passes `self` on")
        return node
