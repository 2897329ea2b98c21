"""`dlconform list`. It imports neither the engine nor rich, so that it starts at once."""

from __future__ import annotations

import shutil
import sys
import textwrap
from collections.abc import Iterator

import click

from dlconform.cli.options import OneOf, device_option, python_option
from dlconform_reports.controls import printable

_Row = tuple[str, str, str]
_WIDTH, _NARROWEST = 100, 20


@click.command("list")
@click.argument("what", type=OneOf(["frameworks", "rules"]))
@device_option
@python_option
def list_(what: str, device: str, python: str | None) -> None:
    """List the frameworks that have an adapter, or the rules."""
    rows = _rules() if what == "rules" else list(_frameworks(python, device))
    first, second = (max(len(row[column]) for row in rows) + 2 for column in (0, 1))
    width = min(shutil.get_terminal_size().columns, _WIDTH) if sys.stdout.isatty() else _WIDTH
    room, lines = max(width - first - second, _NARROWEST), []
    for name, state, remark in rows:
        text = f"\n{' ' * (first + second)}".join(textwrap.wrap(remark, room))
        lines.append(f"{name:{first}}{state:{second}}{text}".rstrip())
    text, encoding = "\n".join(lines), sys.stdout.encoding
    click.echo(printable(text).encode(encoding, "backslashreplace").decode(encoding))


def _rules() -> list[_Row]:
    from dlconform.rules.catalogue import RULES

    return [(rule.id, str(rule.level), rule.summary) for rule in RULES.values()]


def _frameworks(python: str | None, device: str) -> Iterator[_Row]:
    from dlconform.engine.environment import GENERIC, Environment

    environment = Environment.of(python, device)
    for name in environment.adapters:
        if name == GENERIC:
            yield f"{name}:MODULE", "built in", "any library that follows the array API standard"
        elif command := environment.install_command(name):
            yield name, "not installed", command
        else:
            yield name, "installed", ""
    if environment.device.is_host:
        yield "c:PATH", "built in", "any shared library that defines the hooks of dlconform.h"
