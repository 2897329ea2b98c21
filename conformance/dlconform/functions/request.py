"""Checks what the user asks for, and prepares the check."""

from __future__ import annotations

import ast
import operator
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any

import numpy as np

from dlconform.cases.calls import NUMERIC
from dlconform.engine import discovery
from dlconform.engine.environment import Environment
from dlconform.engine.session import Options
from dlconform.functions import source
from dlconform.functions.check import FORMS, FunctionCheck, rules_for
from dlconform.functions.sending import home_of, pickled
from dlconform.scenario.function import MOST_ARGUMENTS, Contract
from dlconform.settings import Settings
from dlconform.system.undisturbed import undisturbed
from dlconform.targets.function.target import IN_WORKER, FunctionTarget
from dlconform_reports.errors import BadInput, one_of
from dlconform_reports.model import REFERENCE

#: How many seconds one case may take.
TIMEOUT = 10.0
_MOST_RANK, _MOST_ELEMENTS = 16, 2**22


def contract_of(
    dtypes: Any, ranks: Any, shapes: Any, mutates: object, arguments: object, takes: object
) -> Contract:
    """Check what the user says about a function. One dtype or rank may stand for a list."""
    if not isinstance(mutates, bool):
        raise BadInput(f"mutates is {mutates!r}, and must be True or False")
    contract = Contract(
        tuple(dict.fromkeys(map(_dtype, _several(dtypes, "dtypes")))),
        tuple(_integer(each, "a rank", 0, _MOST_RANK) for each in _several(ranks, "ranks")),
        tuple(map(_shape, _several(shapes, "shapes"))),
        mutates,
        _integer(arguments, "arguments", 1, MOST_ARGUMENTS),
        one_of(str(takes).replace(" ", ""), FORMS, "value of takes"),
    )
    if contract.ranks and (odd := [s for s in contract.shapes if len(s) not in contract.ranks]):
        raise BadInput(f"the shape {odd[0]} has none of the ranks {list(contract.ranks)}")
    return contract


def _several(value: Any, name: str) -> list[Any]:
    if value is None:
        return []
    items = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if not items:
        raise BadInput(f"{name} is empty. Leave it out to try them all.")
    return items


def _dtype(value: Any) -> str:
    try:
        name = np.dtype(value).name
    except (TypeError, ValueError):
        name = str(value).rpartition(".")[2]  # Such as a framework's own dtype.
    return one_of(name, NUMERIC, "dtype")


def _integer(value: Any, name: str, least: int, most: int) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | np.integer)
        or not least <= value <= most
    ):
        raise BadInput(f"{name} is {value!r}, and must be an integer from {least} to {most}")
    return operator.index(value)


def _shape(value: Any) -> tuple[int, ...]:
    if not isinstance(value, tuple | list):
        raise BadInput(f"shapes has {value!r}, and must be a list of tuples such as [(4, 4)]")
    shape = tuple(_integer(each, "an extent", 1, _MOST_ELEMENTS) for each in value)
    if len(shape) > _MOST_RANK or np.prod(shape, dtype=float) > _MOST_ELEMENTS:
        raise BadInput(
            f"the shape {shape} has more than {_MOST_RANK} axes or {_MOST_ELEMENTS:,} elements"
        )
    return shape


def name_of(function: Any) -> str:
    """Name a function as MODULE:FUNCTION, the same in every run."""
    while isinstance(function, partial):
        function = function.func
    if not hasattr(function, "__module__") and (home := home_of(function)):
        return f"{home[0].__name__}:{home[1]}"
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None)
    name = str(name or type(function).__name__).rpartition("<locals>.")[2].strip("<>")
    if not isinstance(function, FunctionType):  # Its binding may put a class of its own first.
        name = name.rpartition(".")[2]
    return f"{getattr(function, '__module__', None) or 'function'}:{name}"


def check_of_function(
    function: Any, contract: Contract, settings: Settings, producers: Any, **more: Any
) -> FunctionCheck:
    """Prepare the check of a function that is at hand. `more` is its `like` or its `equals`."""
    if os.environ.get(IN_WORKER):
        raise BadInput("a module starts a check as it is imported. Move that call into a function.")
    values = {"function": function, **{k: v for k, v in more.items() if v is not None}}
    for role in (role for role in ("function", "like") if not callable(values.get(role, len))):
        raise BadInput(f"{role} must be callable, and has the type {type(values[role]).__name__}")
    name, path = name_of(function), tuple(os.path.abspath(each) for each in sys.path)  # noqa: PTH100

    def pack() -> tuple[bytes, dict[str, str]]:
        if "like" in values:
            pickled(values["like"], "`like`")
        return pickled(values, name)

    data, files = undisturbed(pack)
    target = FunctionTarget(
        name, "", contract=contract, pickled=data, path=path, modules=(*files.items(),)
    )
    own_path = [each for each in path if not each.startswith((sys.prefix, sys.base_prefix))]

    @cache
    def spelled(roles: tuple[str, ...], taken: frozenset[str]) -> str:
        named = {role: values[role] for role in roles}
        return undisturbed(partial(source.definitions, named, taken, own_path))

    def definitions(used: Collection[str], taken: Collection[str]) -> str:
        return spelled(tuple(role for role in values if role in used), frozenset(taken))

    return _prepared(target, settings, producers, definitions)


def check_of_name(
    location: str, like: str, contract: Contract, settings: Settings, producers: Any
) -> FunctionCheck:
    """Prepare the check of MODULE:FUNCTION, which only the workers import."""
    locations = {
        name: each
        for name, each in (("function", location), ("like", like))
        if each or name == "function"
    }
    for each in locations.values():
        module, _, qualified = each.partition(":")
        if not all(part.isidentifier() for part in f"{module}.{qualified}".split(".")):
            raise BadInput(f"{each!r} names no function. Write MODULE:FUNCTION.")
    here = Path.cwd()
    target = FunctionTarget(location, location, contract=contract, like=like, path=(str(here),))
    local = any([*here.glob(f"{re.split('[.:]', each)[0]}*")] for each in locations.values())

    def definitions(used: Collection[str], taken: Collection[str]) -> str:
        return source.imports({k: v for k, v in locations.items() if k in used}, str(here) * local)

    return _prepared(target, settings, producers, definitions)


def _prepared(
    target: FunctionTarget,
    settings: Settings,
    producers: Any,
    definitions: Callable[[Collection[str], Collection[str]], str],
) -> FunctionCheck:
    environment = _environment(settings.python)
    if producers is None:
        partners = discovery.installed(environment)
    else:
        words = settings.updated(partners=producers).partners
        partners = discovery.resolve([w for w in words if w.lower() != REFERENCE], environment)
    rules = rules_for(target)
    protocols = list(dict.fromkeys(each for rule in rules for each in rule.protocols))
    options = Options([target], partners, rules, protocols, "quick", environment=environment)
    options = replace(options, jobs=settings.jobs, timeout=settings.timeout)
    return FunctionCheck(options, partial(_completed, definitions), named=producers is not None)


@cache
def _environment(python: str) -> Environment:
    """Look at what is installed once, however many checks a test suite has."""
    return Environment.of(python or None)


def _completed(definitions: Callable[[Collection[str], Collection[str]], str], script: str) -> str:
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
    return "\n".join([*lines[:at], "", *added, *([""] if lines[at or 0] else []), *lines[at:]])
