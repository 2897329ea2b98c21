"""Finds the rules, protocols, devices and kinds of target that installed packages provide.

Ours are entry points like any other's. A worker may run in an interpreter that has none of these
packages installed, so it is told what the supervisor has found.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from typing import Any, TypeVar

RULES, PROTOCOLS = "dlconform.rules", "dlconform.protocols"
DEVICES, KINDS = "dlconform.devices", "dlconform.targets"

Value = TypeVar("Value")


class PluginError(Exception):
    """Says that a plugin cannot be used. The message names the plugin and its package."""


@dataclass(frozen=True)
class Plugin:
    """One entry point."""

    group: str
    name: str
    #: MODULE, or MODULE:CLASS.
    value: str
    distribution: str

    def __str__(self) -> str:
        return f"the plugin {self.name!r} of the package {self.distribution} ({self.group})"

    @property
    def is_ours(self) -> bool:
        """Whether dlconform itself declares it, and no other package."""
        return self.distribution == "dlconform"

    @property
    def package(self) -> str:
        """The top-level module or package in which it is defined."""
        return self.value.partition(":")[0].partition(".")[0].strip()

    def error(self, problem: str) -> PluginError:
        """Build the error that names this plugin as the one that has the problem."""
        return PluginError(f"{self} cannot be used: {problem}")

    def load(self) -> Any:
        """Import what the entry point names."""
        try:
            return metadata.EntryPoint(self.name, self.value, self.group).load()
        except PluginError:
            raise
        except (Exception, SystemExit) as error:
            problem = f"importing {self.value} raises {error!r}"
            ours = isinstance(error, ImportError) and str(error.name).startswith("dlconform.")
            if ours and self.group == PROTOCOLS:
                problem += ". Rules need the protocols, so give a protocol a module with no rule."
            raise self.error(problem) from error

    def instance_of(self, base: type) -> Any:
        """Create an object of the class that the entry point names, and check its name."""
        found = self.load()
        if not (isinstance(found, type) and issubclass(found, base)):
            raise self.error(f"{self.value} is not a subclass of {base.__name__}")
        if getattr(found, "name", None) != self.name:
            raise self.error(f"the `name` of {self.value} must be {self.name!r}")
        if not re.fullmatch(r"[a-z0-9-]+", self.name):
            raise self.error("its name may have only lower-case letters, digits and hyphens")
        try:
            return found()
        except Exception as error:  # Such as a method that it has not implemented.
            raise self.error(f"{error}") from error


#: In a worker, the plugins that the supervisor has found.
inherited: list[Plugin] = []


@cache
def installed() -> list[Plugin]:
    """List every plugin, with ours first. None is imported yet."""
    if inherited:
        return inherited
    groups, points = (RULES, PROTOCOLS, DEVICES, KINDS), metadata.entry_points()
    # Each look at a package's name parses all of its metadata again.
    name_of = cache(lambda package: package.name if package else "")
    found = (
        Plugin(point.group, point.name, point.value, name_of(point.dist))
        for group in groups
        for point in points.select(group=group)
    )
    return sorted(found, key=lambda each: (not each.is_ours, each.distribution, each.name))


def in_group(group: str) -> list[Plugin]:
    """List the plugins of one group of entry points."""
    found = [each for each in installed() if each.group == group]
    if not any(each.is_ours for each in found):
        raise PluginError(f"dlconform's own entry points in {group} are missing. Install it again.")
    return found


def by_name(named: Iterable[tuple[str, Plugin, Value]], what: str) -> dict[str, Value]:
    """Collect what plugins provide, and refuse a name that two of them use."""
    owners: dict[str, Plugin] = {}
    found: dict[str, Value] = {}
    for name, plugin, value in named:
        if name in found:
            raise plugin.error(f"{owners[name]} has a {what} named {name!r} already")
        owners[name], found[name] = plugin, value
    return found
