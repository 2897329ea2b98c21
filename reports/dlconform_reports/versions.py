"""Compares the versions of frameworks."""

from __future__ import annotations

import re

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

#: Frameworks, each with a range of its versions.
Ranges = tuple[tuple[str, SpecifierSet], ...]


def is_within(version: str, specifiers: SpecifierSet) -> bool:
    """Tell whether a version is in a range.

    A development build of 2.14 counts as 2.14. By PEP 440 it is neither <2.14 nor >=2.14.
    """
    try:
        parsed = Version(version)
    except InvalidVersion:
        return False
    exact = any(re.search(r"[a-z+]", each.version, re.IGNORECASE) for each in specifiers)
    return specifiers.contains(parsed if exact else parsed.base_version, prereleases=True)


def release(version: str) -> str:
    """Return the release that a build belongs to, or "" if its version does not follow PEP 440."""
    try:
        return Version(version).base_version
    except InvalidVersion:
        return ""


def order(version: str) -> Version:
    """Sort versions by their releases, starting with those that have none."""
    return Version(release(version) or "0")
