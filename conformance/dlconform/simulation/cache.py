"""The folder in which built parts are kept between runs."""

import hashlib
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

from dlconform.simulation.tools import SimulationError


def root() -> Path:
    """Return the folder in which dlconform keeps what it builds and draws."""
    if chosen := os.environ.get("DLCONFORM_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "dlconform"


def cached(name: str, inputs: Iterable[bytes], build: Callable[[Path], None]) -> Path:
    """Return the folder that `build` fills from these inputs, building it only once.

    A folder appears whole or not at all, so a build may be killed or run beside another.
    """
    digest = hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in inputs))
    folder = root() / f"{name}-{digest.hexdigest()[:16]}"
    try:
        if not folder.is_dir():
            _build_whole(folder, build)
    except OSError as error:
        raise SimulationError(
            f"could not build in {root()}: {error}. DLCONFORM_CACHE names another folder"
        ) from error
    return folder


def _build_whole(folder: Path, build: Callable[[Path], None]) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="building-", dir=folder.parent) as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        build(draft)
        try:
            draft.rename(folder)
        except OSError:
            if not folder.is_dir():  # Otherwise another process has just built the same.
                raise
