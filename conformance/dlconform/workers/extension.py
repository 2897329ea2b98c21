"""Builds the reference's C extension for an interpreter of another ABI."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
from pathlib import Path

from dlconform import reference
from dlconform.simulation.cache import cached
from dlconform_reports.errors import BadInput

MODULE = "dlconform.reference._native"
_SOURCE = Path(reference.__file__).with_name("_native.c")


def built_for(python: str, suffix: str, include: str) -> Path:
    """Return the extension for an interpreter with this file suffix and this folder of headers."""

    def build(folder: Path) -> None:
        flags = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
        command = [*shlex.split(os.environ.get("CC", "cc")), "-O2", "-shared", "-fPIC", *flags]
        command += [f"-I{include}", str(_SOURCE), "-o", str(folder / f"_native{suffix}")]
        try:
            subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            why = str(getattr(error, "stderr", None) or error).strip()[-500:]
            raise BadInput(
                f"{python} needs its own build of dlconform's C extension, which takes a C "
                f"compiler and Python's headers. That build failed: {why}"
            ) from None

    return cached("extension", [_SOURCE.read_bytes(), suffix.encode()], build) / f"_native{suffix}"
