"""`dlconform explain` and `dlconform include-dir`."""

from __future__ import annotations

import click

from dlconform.cases.families import FAMILIES
from dlconform.engine import selection
from dlconform.targets.c_library.symbols import INCLUDE_DIR
from dlconform_reports.terminal import console, fields, plain, show

LEVELS = {
    "must": "must: breaking it is a fail",
    "should": "should: breaking it is a warn",
    "hazard": "hazard: no specification forbids it, but a user can lose or corrupt data",
}


@click.command("include-dir")
def include_dir() -> None:
    """Print the folder of dlconform.h, which declares the hooks for `dlconform run c:PATH`."""
    click.echo(INCLUDE_DIR)


@click.command()
@click.argument("rule_id", metavar="RULE")
def explain(rule_id: str) -> None:
    """Show what a rule requires, its source, and its cases."""
    rule = selection.find_rule(rule_id)
    rows = [
        ("level", LEVELS[rule.level]),
        ("protocols", ", ".join(rule.protocols)),
        ("cases", FAMILIES[rule.cases].description),
        ("varying", "; ".join(rule.vary or ())),
        *(("source", str(source)) for source in rule.citations),
    ]
    statement = "\n\n".join(filter(None, (rule.summary, rule.details)))
    show(console(), [plain(rule.id, "bold"), plain(f"\n{statement}\n"), fields(rows)])
    for url in dict.fromkeys(source.url for source in rule.citations if source.url):
        click.echo(f"  {url}")  # On one line, however long, so that it stays a link.
