"""Makes mutants of the toy library: copies that differ from it by one small mechanical change."""

import ast
import copy
import re
from typing import NamedTuple

from toy_build import LIBRARIES

TOY = LIBRARIES / "toy"
#: Its import, export, view and release code.
PYTHON = ("importing.py", "exporting.py", "arrays.py", "table.py", "abi.py")

OPERATORS = {
    ast.Add: [ast.Sub],
    ast.Sub: [ast.Add],
    ast.Mult: [ast.Add],
    ast.FloorDiv: [ast.Mult],
    ast.Mod: [ast.FloorDiv],
    ast.BitOr: [ast.BitAnd],
    ast.BitAnd: [ast.BitOr],
    ast.And: [ast.Or],
    ast.Or: [ast.And],
    ast.Eq: [ast.NotEq, ast.GtE, ast.LtE],
    ast.NotEq: [ast.Eq, ast.Gt, ast.Lt],
    ast.Lt: [ast.LtE, ast.GtE],
    ast.Gt: [ast.GtE, ast.LtE],
    ast.GtE: [ast.Gt, ast.Lt],
    ast.Is: [ast.IsNot],
    ast.IsNot: [ast.Is],
    ast.In: [ast.NotIn],
    ast.NotIn: [ast.In],
}
#: The same for C, as patterns and their replacements.
C_CHANGES = (
    (r"^ +(?!return)[\w(][^=\n{}]*\);$", ";"),
    (r"Py_NewRef\((\w+)\)", r"\1"),
    (r"\[(\d)\]", r"[\1 + 1]"),
    (r"(\w+\(name, \"\w+\"\)|versioned) \?", r"!\1 ?"),
    (r"name\[0\] == ", "name[0] != "),
    (r"!Py_IsInitialized\(\)", "0"),
)


class Mutant(NamedTuple):
    file: str
    line: int
    change: str
    source: str

    def __str__(self):
        return f"{self.file}:{self.line}: {self.change}"


def mutants():
    """List every mutant once, always in the same order."""
    found = [mutant for name in PYTHON for mutant in _of_python(name)] + list(_of_c("native.c"))
    return list({(mutant.file, mutant.source): mutant for mutant in found}.values())


def _of_c(name):
    source = (TOY / name).read_text()
    for pattern, replacement in C_CHANGES:
        for match in re.finditer(pattern, source, re.MULTILINE):
            new, line = match.expand(replacement), source.count("\n", 0, match.start()) + 1
            changed = source[: match.start()] + new + source[match.end() :]
            yield Mutant(name, line, f"{match[0].strip()} -> {new}", changed)


def _of_python(name):
    tree = ast.parse((TOY / name).read_text())
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    inside = {id(node) for f in functions for line in f.body for node in ast.walk(line)}
    for at, node in enumerate(ast.walk(tree)):
        for new in _changes(node) if id(node) in inside else ():
            changed = copy.deepcopy(tree)
            changed = _Replace(list(ast.walk(changed))[at], new).visit(changed)
            before, after = (ast.unparse(each).partition("\n")[0] for each in (node, new))
            yield Mutant(name, node.lineno, f"{before} -> {after}", ast.unparse(changed))


def _changes(node):
    """Yield the nodes that can take this one's place."""
    match node:
        case ast.Constant(bool() as value):
            yield ast.Constant(not value)
        case ast.Constant(int() as value):
            yield from (ast.Constant(value + 1), ast.Constant(value - 1))
        case ast.Compare(left, [operator], rest):
            for other in OPERATORS.get(type(operator), ()):
                yield ast.Compare(left, [other()], rest)
        case ast.BinOp(left, operator, right):
            yield from (ast.BinOp(left, o(), right) for o in OPERATORS.get(type(operator), ()))
            yield from (left, right)
        case ast.BoolOp(operator, values):
            yield ast.BoolOp(OPERATORS[type(operator)][0](), values)
            for at in range(len(values)):
                rest = values[:at] + values[at + 1 :]
                yield rest[0] if len(rest) == 1 else ast.BoolOp(operator, rest)
        case ast.UnaryOp(_, operand):
            yield operand
        case ast.IfExp(_, body, otherwise):
            yield from (body, otherwise)
        case ast.If(_, body, otherwise):
            yield from (ast.If(ast.Constant(each), body, otherwise) for each in (True, False))
        case ast.Call(ast.Name() | ast.Attribute(), [only], []) if not isinstance(
            only, ast.Constant | ast.JoinedStr | ast.Starred | ast.GeneratorExp
        ):
            yield only
        case ast.Attribute(_, "shape" | "strides", ast.Load()):
            yield ast.parse(f"{ast.unparse(node)}[::-1]", mode="eval").body
        case ast.Expr(ast.Call()) | ast.Assign() | ast.AugAssign() | ast.Delete():
            yield ast.Pass()


class _Replace(ast.NodeTransformer):
    def __init__(self, old, new):
        self.old, self.new = old, new

    def visit(self, node):
        return self.new if node is self.old else self.generic_visit(node)
