"""Lists the public calls through which memory may enter or leave a library, from names alone.

python tests/public_calls.py LIBRARY    prints those that tests/data/public_calls.toml lacks
"""

import inspect
import pkgutil
import re
import sys
import tomllib
import warnings
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from dlconform.adapter import Route, marks_of

LISTED = tomllib.loads((Path(__file__).parent / "data" / "public_calls.toml").read_text())
PROJECT = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
GROUPS = PROJECT["entry-points"]
ADAPTERS = GROUPS["dlconform.frameworks.cuda"] | GROUPS["dlconform.frameworks"]

#: Conversions, constructors, compiled functions, sessions, and updates from another array.
NAME = re.compile(
    r"^(from|to|as)(_|[a-z]*(array|buffer|bytes|tensor)$)|_(from|to)_(numpy|tensor)|dlpack|numpy"
    r"|^(array|tensor|constant|variable|series|dataframe|values|require|convert)$"
    r"|^(jit|compile|function|launch|run|device_(put|get))$|^(copy_?from|update_inplace|assign)$",
    re.IGNORECASE,
)
#: A keyword that may promise something about the memory.
SHARING = re.compile(r"(^|_)(copy|alias|writable)(_|$)")
PROMISING = re.compile(rf"{SHARING.pattern}|^(dtype|device)$")


def parameters_of(member):
    with suppress(Exception):
        return list(inspect.signature(member).parameters)
    return []


def candidates(library):
    """Each call's dotted name, and its parameters."""
    found = {}
    for place in LISTED[library]["namespaces"]:
        namespace = pkgutil.resolve_name(place)
        for name in (name for name in dir(namespace) if not name.startswith("_")):
            with warnings.catch_warnings(action="ignore"):
                member = getattr(namespace, name, None)
            parameters = parameters_of(member)
            is_call = callable(member) or inspect.isdatadescriptor(member)
            if is_call and (NAME.search(name) or any(map(SHARING.search, parameters))):
                found[f"{place}.{name}"] = parameters
    return found


def routes_of(library):
    """The routes of the library's adapters, by "adapter: name"."""
    found = {}
    for name in LISTED[library]["adapters"]:
        for _, mark in marks_of(pkgutil.resolve_name(ADAPTERS[name])()):
            if isinstance(mark, Route):
                found.setdefault(f"{name}: {mark.name}", []).append(mark)
    return found


def excluded(library):
    return [pattern for each in LISTED[library]["excluded"] for pattern in each["calls"]]


def unexplained(library):
    """The calls that are no route, and the keywords of routes that make no promise."""
    listed, routes = LISTED[library]["routes"], routes_of(library)
    for call, parameters in candidates(library).items():
        if call not in listed:
            yield call
            continue
        ways = routes[listed[call]]
        known = {name for way in ways for name in way.keywords}
        known |= {each.keyword for way in ways for each in way.promises}
        yield from (f"{call}({n}=)" for n in filter(PROMISING.search, parameters) if n not in known)


def problems(library):
    open_ones, patterns = list(unexplained(library)), excluded(library)
    for call in open_ones:
        if not any(fnmatchcase(call, pattern) for pattern in patterns):
            yield f"{call} is neither tried nor excluded"
    for pattern in patterns:
        if not any(fnmatchcase(call, pattern) for call in open_ones):
            yield f"{pattern} excludes nothing"
    for call in LISTED[library]["routes"].keys() - candidates(library).keys():
        yield f"{call} is listed as a route, but is no candidate"


if __name__ == "__main__":
    sys.exit("\n".join(problems(sys.argv[1])) or 0)
