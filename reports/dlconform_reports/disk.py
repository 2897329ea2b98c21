"""Writes a file whole or not at all, and explains errors in reading or writing one."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dlconform_reports.errors import BadInput, located


def check_writable(path: Path) -> None:
    """Refuse now what `write_atomically` would refuse after a long run."""
    try:
        if path.is_dir():
            raise BadInput(f"cannot write {path}: it is a directory")
        if path.exists() and not os.access(path, os.W_OK):
            raise BadInput(f"cannot write {path}: permission denied")
        if not is_special(path):
            scratch = _scratch_beside(path.resolve())
            scratch.touch(exist_ok=False)
            scratch.unlink()
    except OSError as error:
        raise BadInput(f"cannot write {path}: {_cause(error, path)}") from None


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write a file so that a reader finds the old content or all of the new, never a part."""
    data = content.encode() if isinstance(content, str) else content
    scratch = _scratch_beside(path.resolve())
    try:
        if is_special(path):
            path.write_bytes(data)
            return
        with scratch.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, scratch)
        scratch.replace(path.resolve())
    except OSError as error:
        raise BadInput(f"cannot write {path}: {_cause(error, path)}") from None
    finally:
        if scratch.exists():
            scratch.unlink()


def is_special(path: Path) -> bool:
    """Tell whether this is a device or a pipe, which must be written to and not replaced."""
    return path.exists() and not path.is_file()


def _scratch_beside(path: Path) -> Path:
    return path.with_name(f".dlconform-{secrets.token_hex(4)}.tmp")


def _cause(error: OSError, path: Path) -> str:
    if isinstance(error, FileNotFoundError) and not path.parent.exists():
        return f"there is no directory {path.parent}"
    return (error.strerror or str(error)).lower()


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn an error in reading the file into BadInput, with a message that names the file."""
    with located(f"cannot read {path}"):
        try:
            yield
        except OSError as error:
            raise BadInput(_cause(error, path)) from None
        except RecursionError:
            raise BadInput("it is nested too deeply") from None
        except MemoryError:
            raise BadInput("it does not fit in memory") from None
