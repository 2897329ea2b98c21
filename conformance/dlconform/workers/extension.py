"""Builds the reference's C extension for an interpreter of another ABI."""

from __future__ import annotations

import sys
from pathlib import Path

from dlconform import reference
from dlconform.simulation import tools
from dlconform.simulation.cache import cached
from dlconform_reports.errors import BadInput

MODULE = "dlconform.reference._native"
_SOURCE = Path(reference.__file__).with_name("_native.c")


def built_for(python: str, suffix: str, include: str) -> Path:
    """Return the extension for an interpreter with this file suffix and this folder of headers."""

    def build(folder: Path) -> None:
        flags = ["-O2", "-shared", "-fPIC", f"-I{include}"]
        flags += ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
        command = [*tools.compiler("C", "CC", "cc"), *flags, str(_SOURCE)]
        tools.run("build it", [*command, "-o", folder / name])

    name = f"_native{suffix}"
    try:
        return cached("extension", [_SOURCE.read_bytes(), suffix.encode()], build) / name
    except tools.SimulationError as error:
        what = "its own build of dlconform's C extension"
        raise BadInput(f"{python} needs {what}: {error}") from None
