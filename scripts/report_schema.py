"""Prints the report's JSON Schema, which it generates from the model.

python scripts/report_schema.py > reports/dlconform_reports/schema.json
"""

from __future__ import annotations

import inspect
import json
import re
from dataclasses import is_dataclass
from typing import Any, get_type_hints

import msgspec

from dlconform_reports import model


def descriptions(kind: type) -> dict[str, str]:
    """Return the `#:` comment above each field of a class."""
    found = re.findall(r"((?:^ +#: .*\n)+) +(\w+):", inspect.getsource(kind), re.MULTILINE)
    return {name: " ".join(re.findall("#: (.*)", comment)) for comment, name in found}


def describe(kind: type, properties: dict[str, Any]) -> None:
    """Add each field's description and its further keywords to the schema of a class."""
    comments = descriptions(kind)
    for name, hint in get_type_hints(kind, include_extras=True).items():
        properties[name]["description"] = comments[name]
        for extra in getattr(hint, "__metadata__", ()):
            properties[name] |= extra.keywords


def schema() -> dict[str, Any]:
    definitions: dict[str, dict[str, Any]] = msgspec.json.schema(model.Report)["$defs"]
    for name, definition in definitions.items():
        if is_dataclass(kind := getattr(model, name)) and isinstance(kind, type):
            describe(kind, definition["properties"])
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | definitions.pop("Report") | {"title": "dlconform report", "$defs": definitions}


if __name__ == "__main__":
    print(json.dumps(schema(), indent=2))
