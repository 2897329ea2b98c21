"""Checks what the user asks for, and prepares the check."""

from __future__ import annotations

import operator
import os
import re
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from dlconform.cases.calls import NUMERIC
from dlconform.cases.examples import Example
from dlconform.engine import discovery
from dlconform.engine.environment import Environment
from dlconform.engine.session import Options
from dlconform.functions import source
from dlconform.functions.capture import Capture, Parameters, TooLarge, frameworks
from dlconform.functions.check import FORMS, FunctionCheck, rules_for
from dlconform.functions.examples import ExampleCheck
from dlconform.functions.naming import name_of
from dlconform.functions.scripts import Definitions, completed, shortened
from dlconform.functions.sending import pickled
from dlconform.rules.catalogue import FUNCTION_RULES
from dlconform.rules.definition import Rule
from dlconform.scenario.arguments import POINTER
from dlconform.scenario.function import MOST_ARGUMENTS, Contract
from dlconform.settings import Settings, vocabulary
from dlconform.system.undisturbed import undisturbed
from dlconform.targets.function.target import IN_WORKER, FunctionTarget
from dlconform.workers.target import Target
from dlconform_reports.errors import BadInput, one_of
from dlconform_reports.judgement import Policy
from dlconform_reports.model import REFERENCE

#: How many seconds one case may take.
TIMEOUT = 10.0
_MOST_RANK, _MOST_ELEMENTS, _MOST_EXAMPLE_BYTES = 16, 2**22, 2**25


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


def check_of_function(
    function: Any, contract: Contract, settings: Settings, producers: Any, **more: Any
) -> FunctionCheck:
    """Prepare the check of a function that is at hand. `more` is its `like` or its `equals`."""
    target, definitions = _sent(function, contract, **more)
    return _prepared(target, settings, producers, definitions)


def check_of_example(
    function: Any,
    args: Any,
    kwargs: Any,
    contract: Contract,
    settings: Settings,
    producers: Any,
    like: Any,
) -> ExampleCheck:
    """Prepare the check of a function on the arguments of one call."""
    if not isinstance(args, tuple | list):
        raise BadInput(f"args is a {type(args).__name__}, and must be a tuple such as (x,)")
    if not isinstance(kwargs, Mapping) or not all(isinstance(key, str) for key in kwargs):
        raise BadInput("kwargs must be a dict whose keys are the names of parameters")
    options = options_for([], settings, producers, rules_for(contract))
    named = tuple(options.partners if producers is not None else ())
    example, files = undisturbed(partial(_captured, function, args, kwargs, named))
    if not example.arrays:
        raise BadInput(
            "the example has no array that could be laid out in another way. It needs a plain one "
            "of NumPy or of a framework with an adapter, in host memory and of a dtype that NumPy "
            "has, alone or in a tuple, a list or a dict."
        )
    if contract.takes == POINTER:
        example = replace(example, arrays=tuple(replace(a, library="") for a in example.arrays))
    contract = replace(contract, arguments=len(example.arrays))
    target, definitions = _sent(function, contract, like=like, examples=[example])
    known = frameworks() | {each.name: each for each in named}
    libraries = tuple(known[n] for n in dict.fromkeys(a.library for a in example.arrays) if n)
    target = replace(target, libraries=libraries, modules=(*target.modules, *files.items()))
    return ExampleCheck(
        replace(options, targets=[target]),
        lambda name: [example],
        lambda name, script: shortened(completed(definitions, script)),
        named=producers is not None,
    )


def _captured(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], named: tuple[Target, ...]
) -> tuple[Example, dict[str, str]]:
    """Copy the arguments, and list the files of the modules that loading them needs."""
    files: dict[str, str] = {}

    def pickler(value: Any, label: str) -> bytes:
        data, needed = pickled(value, f"the argument `{label}`", alone=True)
        files.update(needed)
        return data

    try:
        capture = Capture(pickler, _MOST_EXAMPLE_BYTES, named)
        return capture.example(Parameters.of(function), args, kwargs), files
    except TooLarge as limit:
        raise BadInput(f"the example has {limit}. Give a smaller one.") from None


def _sent(function: Any, contract: Contract, **more: Any) -> tuple[FunctionTarget, Definitions]:
    """Pickle a function and what goes with it, and prepare to write them as source."""
    if os.environ.get(IN_WORKER):
        raise BadInput("a module starts a check as it is imported. Move that call into a function.")
    values = {"function": function, **{k: v for k, v in more.items() if v is not None}}
    for role in (role for role in ("function", "like") if not callable(values.get(role, len))):
        raise BadInput(f"{role} must be callable, and has the type {type(values[role]).__name__}")
    path = tuple(os.path.abspath(each) for each in sys.path)  # noqa: PTH100

    def pack() -> tuple[str, bytes, dict[str, str]]:
        if "like" in values:
            pickled(values["like"], "`like`")
        return (name := name_of(function)), *pickled(values, name)

    name, data, files = undisturbed(pack)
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

    return target, definitions


def check_of_name(
    location: str, like: str, contract: Contract, settings: Settings, producers: Any
) -> FunctionCheck:
    """Prepare the check of MODULE:FUNCTION, which only the workers import."""
    locations = {"function": location} | ({"like": like} if like else {})
    for each in locations.values():
        module, _, qualified = each.partition(":")
        if not all(part.isidentifier() for part in f"{module}.{qualified}".split(".")):
            raise BadInput(f"{each!r} names no function. Write MODULE:FUNCTION.")
    here = Path.cwd()
    target = FunctionTarget(location, location, contract=contract, like=like, path=(str(here),))
    local = any([*here.glob(f"{re.split('[.:]', each)[0]}*")] for each in locations.values())

    def definitions(used: Collection[str], taken: Collection[str]) -> str:
        named = {role: each for role, each in locations.items() if role in used}
        return source.imports(named, [str(here)] if local else [])

    return _prepared(target, settings, producers, definitions)


def _prepared(
    target: FunctionTarget, settings: Settings, producers: Any, definitions: Definitions
) -> FunctionCheck:
    options = options_for([target], settings, producers, rules_for(target.contract))
    return FunctionCheck(options, partial(completed, definitions), named=producers is not None)


def options_for(
    targets: Sequence[Target], settings: Settings, producers: Any, rules: Sequence[Rule]
) -> Options:
    """Describe a check. Without `producers`, every installed framework is one."""
    environment = _environment(settings.python)
    if producers is None:
        partners = discovery.installed(environment)
    else:
        words = settings.updated(partners=producers).partners
        partners = discovery.resolve([w for w in words if w.lower() != REFERENCE], environment)
    protocols = list(dict.fromkeys(each for rule in rules for each in rule.protocols))
    options = Options(targets, partners, rules, protocols, "quick", environment=environment)
    return replace(options, jobs=settings.jobs, timeout=settings.timeout)


def policy_of_check(settings: Settings, names: Iterable[str], json_option: str) -> Policy:
    """Say what fails a check of these targets. `json_option` is how its user asks for a report."""
    if settings.expect and not Path(settings.expect).exists():
        raise BadInput(
            f"there is no expectations file {settings.expect}. To start one, run this with "
            f"{json_option}, then: dlconform expect report.json -o {settings.expect}"
        )
    words = vocabulary(names)
    return settings.policy(replace(words, rules=[*words.rules, *FUNCTION_RULES]))


@cache
def _environment(python: str) -> Environment:
    """Look at what is installed once, however many checks a test suite has."""
    return Environment.of(python or None)
