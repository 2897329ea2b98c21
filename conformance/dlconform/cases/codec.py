"""Cases as JSON."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

from dlconform.cases.model import Case, Native, Program, Streams, Tensor

KINDS = {kind.__name__.lower(): kind for kind in (Tensor, Native, Program, Streams)}


def encode(case: Case) -> dict[str, Any]:
    """Everything but the dtype and the shape is left out where it has its default."""
    data: dict[str, Any] = {"kind": type(case).__name__.lower()}
    for field in dataclasses.fields(case):
        value = getattr(case, field.name)
        if field.name in ("dtype", "shape") or value not in (field.default, {}):
            data[field.name] = value
    return data


def decode(data: dict[str, Any]) -> Case:
    fields = {name: _frozen(value) for name, value in data.items()}
    return KINDS[fields.pop("kind")](**fields)


def identity(case: Case) -> str:
    return json.dumps(encode(case), sort_keys=True)


def _frozen(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _frozen(item) for name, item in value.items()}
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
