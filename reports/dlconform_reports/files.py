"""Reads and writes reports."""

from __future__ import annotations

import dataclasses
import gzip
import json
import os
import re
import typing
import zlib
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from typing import Any

from dlconform_reports.disk import check_writable as check_writable
from dlconform_reports.disk import is_special as is_special
from dlconform_reports.disk import reading as reading
from dlconform_reports.disk import write_atomically as write_atomically
from dlconform_reports.errors import BadInput, nearest
from dlconform_reports.model import FORMAT, Report, Verdict

#: About a hundred times the report of five frameworks.
MAX_BYTES = 256 * 2**20
#: Of a finding's case, the only part of a report that has no fixed depth. Real ones reach 5.
MAX_DEPTH = 64

_JSON_TYPES = {str: "a string", int: "an integer", bool: "true or false", list: "a list"}


def save(report: Report, path: str | os.PathLike[str]) -> None:
    """Write a report atomically. A name that ends in .gz gets a compressed file."""
    path = Path(path)
    data = (json.dumps(dataclasses.asdict(report), indent=1) + "\n").encode()
    write_atomically(path, gzip.compress(data, mtime=0) if path.suffix.lower() == ".gz" else data)


def load(path: str | os.PathLike[str]) -> Report:
    """Read a report, compressed or not. Raises BadInput if it is not a valid one."""
    with reading(Path(path)):
        data = _json_in(Path(path))
        if not isinstance(data, dict) or not {"format", "results"} & set(data):
            raise BadInput("it is not a dlconform report")
        check_format(data, FORMAT)
        report: Report = _decode(Report, data, "report")
        _check_references(report)
    return report


def check_format(data: dict[str, Any], ours: int) -> None:
    """Before anything else, since another format may have other keys."""
    _require(int, found := data.get("format", ours), "format")
    if found != ours:
        raise BadInput(f"it has format {found}, and this dlconform reads {ours}")


def _json_in(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            compressed = file.peek(2).startswith(b"\x1f\x8b")
            raw = (gzip.GzipFile(fileobj=file) if compressed else file).read(MAX_BYTES + 1)
        if len(raw) > MAX_BYTES:
            raise BadInput(f"it is larger than {MAX_BYTES >> 20} MiB")
        return json.loads(raw)  # From bytes, so that a BOM and UTF-16 are understood.
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise BadInput(f"its compression is damaged ({error})") from None
    except ValueError as error:
        raise BadInput(f"it is not whole JSON ({error})") from None


def _check_references(report: Report) -> None:
    for at, run in enumerate(report.runs):
        if run.shard and not is_shard(run.shard):
            raise BadInput(f"report.runs[{at}].shard is {run.shard!r}, and must be I/N")
    for at, result in enumerate(report.results):
        place = f"report.results[{at}]"
        if not 0 <= result.run < len(report.runs):
            raise BadInput(f"{place}.run names no run")
        if result.rule not in report.rules:
            raise BadInput(f"{place}.rule is {result.rule!r}. {nearest(result.rule, report.rules)}")


def is_shard(text: str) -> bool:
    """Whether this is I/N, with I from 1 to N and N below 1,000."""
    match = re.fullmatch(r"([0-9]{1,3})/([0-9]{1,3})", text)
    return match is not None and 1 <= int(match[1]) <= int(match[2])


_hints = cache(typing.get_type_hints)


@cache
def _shape(kind: Any) -> Any:
    """The type that `kind` has in JSON."""
    if dataclasses.is_dataclass(kind):
        return dict
    return str if kind is Verdict else typing.get_origin(kind) or kind


def _decode(kind: Any, data: Any, place: str) -> Any:
    """Build `kind` from JSON. Keys that it does not know may come from a later release."""
    if type(data) is kind:
        return data
    if kind is Any:
        if _is_deeper(data, MAX_DEPTH):
            raise BadInput(f"{place} is nested too deeply: the limit is {MAX_DEPTH} levels")
        return data
    shape = _shape(kind)
    _require(shape, data, place)
    if kind is Verdict:
        if data.strip().lower() not in list(Verdict):
            raise BadInput(f"{place} is {data!r}. {nearest(data, Verdict)}")
        return Verdict(data.strip().lower())
    if dataclasses.is_dataclass(kind):
        return _decode_fields(kind, data, place)
    if shape is list:
        return [_decode(kind.__args__[0], item, f"{place}[{at}]") for at, item in enumerate(data)]
    if shape is dict:
        return {key: _decode(kind.__args__[1], data[key], f"{place}[{key!r}]") for key in data}
    return data


def _is_deeper(data: object, levels: int) -> bool:
    if not isinstance(data, dict | list):
        return False
    items = data.values() if isinstance(data, dict) else data
    return levels == 0 or any(_is_deeper(item, levels - 1) for item in items)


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
    # A slip in an optional key such as "findings" would otherwise drop its contents unseen.
    for key in (key for key in data if key not in hints):
        if meant := get_close_matches(key.lower(), hints.keys() - data.keys(), 1, 0.8):
            raise BadInput(f"{place} has the key {key!r}. Did you mean {meant[0]}?")
    known = [name for name in hints if name in data]
    return kind(**{name: _decode(hints[name], data[name], f"{place}.{name}") for name in known})
