"""Keeps the generated cases of the default seed between runs, since drawing them is slow."""

from __future__ import annotations

import hashlib
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from dlconform import cases, dtypes
from dlconform.simulation.cache import root
from dlconform_reports import disk
from dlconform_reports.errors import BadInput


@cache
def _fingerprint() -> str:
    """Hash all that decides which cases a seed gives."""
    sources = [*sorted(Path(cases.__file__).parent.glob("*.py")), Path(dtypes.__file__)]
    versions = " ".join(map(metadata.version, ("hypothesis", "numpy"))).encode()
    return hashlib.sha256(b"".join([versions, *map(Path.read_bytes, sources)])).hexdigest()[:16]


class CaseCache:
    """The families of one seed and count, as JSON. A cache that cannot be used only costs time."""

    def __init__(self, seed: int, count: int) -> None:
        self._name = f"cases-{_fingerprint()}-{count}" if count and not seed else None

    def get(self, family: str) -> bytes | None:
        with suppress(OSError):
            return (root() / self._name / family).read_bytes() if self._name else None
        return None

    def put(self, family: str, drawn: bytes) -> None:
        if self._name:
            with suppress(OSError, BadInput):
                (root() / self._name).mkdir(parents=True, exist_ok=True)
                disk.write_atomically(root() / self._name / family, drawn)
