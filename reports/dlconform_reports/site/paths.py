"""Gives the path of each file of the site. People link to these, so they never change."""

from __future__ import annotations

import hashlib
import re
from functools import cache

#: Every path that a build can write. A star stands for a slug.
PATTERNS = (
    "index.html",
    "can-i-pass.html",
    "findings.html",
    "rules.html",
    "about.html",
    "matrix/*/*.html",
    "pairs/*/*/*/*.html",
    "pairs/*/*/answers.js",
    "frameworks/*.html",
    "rules/*.html",
    "findings/*/*.html",
    "findings/*/*.py",
    "findings/*/*.c",
    "badges/*.svg",
    "data/matrix.json",
    "data/report-*.json.gz",
    "static/dlconform.css",
    "static/dlconform.js",
    "static/dlconform.svg",
    "static/picker.js",
)

_PATHS = re.compile(
    "|".join(re.escape(p).replace(r"\*", "[a-z0-9][a-z0-9._~-]*") for p in PATTERNS)
)


def is_site_path(path: str) -> bool:
    """Say whether a build may write to this path."""
    return _PATHS.fullmatch(path) is not None


@cache
def slug(name: str) -> str:
    """Make a file name that is safe in a URL, and unique even where letter case is ignored."""
    tame = "-".join(re.findall(r"[a-z0-9]+(?:[._-][a-z0-9]+)*", name.lower()))[:64] or "x"
    if tame == name:
        return name
    return f"{tame}~{hashlib.sha256(name.encode(errors='surrogatepass')).hexdigest()[:10]}"


def matrix(device: str, protocol: str) -> str:
    """Give the path of the matrix for a device and a protocol."""
    return f"matrix/{slug(device)}/{slug(protocol)}.html"


def pair(producer: str, consumer: str, device: str, protocol: str, *releases: str) -> str:
    """Give the page of a pair's newest releases, or of those that are named."""
    page = slug(" ".join((protocol, *releases)))
    return f"pairs/{slug(producer)}/{slug(consumer)}/{slug(device)}/{page}.html"


def answers(producer: str, consumer: str) -> str:
    """Give the path of the script that holds a pair's answers."""
    return f"pairs/{slug(producer)}/{slug(consumer)}/answers.js"


def framework(name: str) -> str:
    """Give the path of a framework's page."""
    return f"frameworks/{slug(name)}.html"


def badge(name: str) -> str:
    """Give the path of a framework's badge."""
    return f"badges/{slug(name)}.svg"


def rule(id: str) -> str:
    """Give the path of a rule's page."""
    return f"rules/{slug(id)}.html"


def finding(device: str, id: str, suffix: str = "html") -> str:
    """Give the path of a finding's page, or with another suffix of its script."""
    return f"findings/{slug(device)}/{slug(id)}.{suffix}"
