"""Reads and writes reports."""

from __future__ import annotations

import dataclasses
import gzip
import json
import os
import secrets
import typing
import zlib
from functools import cache
from pathlib import Path
from typing import Any

from dlconform_reports.errors import BadInput, nearest
from dlconform_reports.model import FORMAT, Report, Verdict

#: About a hundred times the report of five frameworks.
MAX_BYTES = 256 * 2**20

_JSON_TYPES = {str: "a string", int: "an integer", bool: "true or false", list: "a list"}


def check_writable(path: Path) -> None:
    """Refuse now what `write_atomically` would refuse after a long run."""
    try:
        if path.is_dir():
            raise BadInput(f"cannot write {path}: it is a directory")
        if path.exists() and not os.access(path, os.W_OK):
            raise BadInput(f"cannot write {path}: permission denied")
        if not _is_special(path):
            scratch = _scratch_beside(path.resolve())
            scratch.touch(exist_ok=False)
            scratch.unlink()
    except OSError as error:
        raise BadInput(f"cannot write {path}: {_cause(error, path)}") from None


def write_atomically(path: Path, content: str | bytes) -> None:
    """A reader finds the old file or the whole new one, never a part."""
    data = content.encode() if isinstance(content, str) else content
    scratch = _scratch_beside(path.resolve())
    try:
        if _is_special(path):
            path.write_bytes(data)
            return
        with scratch.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path.resolve())
    except OSError as error:
        raise BadInput(f"cannot write {path}: {_cause(error, path)}") from None
    finally:
        if scratch.exists():
            scratch.unlink()


def _is_special(path: Path) -> bool:
    """A device or a pipe, which must be written to and not replaced."""
    return path.exists() and not path.is_file()


def _scratch_beside(path: Path) -> Path:
    return path.with_name(f".dlconform-{secrets.token_hex(4)}.tmp")


def _cause(error: OSError, path: Path) -> str:
    if isinstance(error, FileNotFoundError) and not path.parent.exists():
        return f"there is no directory {path.parent}"
    return (error.strerror or str(error)).lower()


def save(report: Report, path: Path) -> None:
    """A name that ends in .gz gets a compressed file."""
    data = (json.dumps(dataclasses.asdict(report), indent=1) + "\n").encode()
    write_atomically(path, gzip.compress(data, mtime=0) if path.suffix.lower() == ".gz" else data)


def load(path: Path) -> Report:
    try:
        with path.open("rb") as file:
            compressed = file.peek(2).startswith(b"\x1f\x8b")
            raw = (gzip.GzipFile(fileobj=file) if compressed else file).read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise BadInput(f"it is larger than {MAX_BYTES >> 20} MiB")
        data = json.loads(raw)  # From bytes, so that a BOM and UTF-16 are understood.
        if not isinstance(data, dict) or "format" not in data:
            raise BadInput("it is not a dlconform report")
        if data["format"] != FORMAT:
            raise BadInput(f"it has format {data['format']!r}, and this dlconform reads {FORMAT}")
        report: Report = _decode(Report, data, "report")
        for at, result in enumerate(report.results):
            if not 0 <= result.run < len(report.runs):
                raise BadInput(f"report.results[{at}].run names no run")
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise BadInput(f"cannot read {path}: its compression is damaged ({error})") from None
    except OSError as error:
        raise BadInput(f"cannot read {path}: {_cause(error, path)}") from None
    except RecursionError:
        raise BadInput(f"cannot read {path}: it is nested too deeply") from None
    except ValueError as error:
        raise BadInput(f"cannot read {path}: it is not whole JSON ({error})") from None
    except BadInput as error:
        raise BadInput(f"cannot read {path}: {error}") from None
    return report


_hints = cache(typing.get_type_hints)


def _decode(kind: Any, data: Any, place: str) -> Any:
    """Build `kind` from JSON. Keys that it does not know may come from a later release."""
    if kind is Any:
        return data
    shape = dict if dataclasses.is_dataclass(kind) else typing.get_origin(kind) or kind
    shape = str if kind is Verdict else shape
    _require(shape, data, place)
    if kind is Verdict:
        if data.lower() not in list(Verdict):
            raise BadInput(f"{place} is {data!r}. {nearest(data, Verdict)}")
        return Verdict(data.lower())
    if dataclasses.is_dataclass(kind):
        return _decode_fields(kind, data, place)
    if shape is list:
        return [_decode(kind.__args__[0], item, f"{place}[{at}]") for at, item in enumerate(data)]
    if shape is dict:
        return {key: _decode(kind.__args__[1], data[key], f"{place}[{key!r}]") for key in data}
    return data


def _require(shape: Any, data: object, place: str) -> None:
    if type(data) is not shape:  # Not isinstance: to Python, true is an integer.
        raise BadInput(f"{place} must be {_JSON_TYPES.get(shape, 'an object')}")


def _decode_fields(kind: Any, data: dict[str, Any], place: str) -> Any:
    hints = _hints(kind)
    for field in dataclasses.fields(kind):
        if field.name not in data and field.default is field.default_factory:
            strangers = ", ".join(repr(key) for key in data if key not in hints)
            raise BadInput(
                f"{place} has no {field.name!r}" + (strangers and f", but has {strangers}")
            )
    known = [name for name in hints if name in data]
    return kind(**{name: _decode(hints[name], data[name], f"{place}.{name}") for name in known})
