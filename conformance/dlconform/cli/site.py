"""`dlconform site`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import click

from dlconform.cli.outputs import PATH
from dlconform.paths import check_site
from dlconform_reports import files
from dlconform_reports.controls import printable
from dlconform_reports.errors import BadInput


@click.command()
@click.argument("sources", metavar="REPORT...", nargs=-1, required=True, type=PATH)
@click.option(
    "-o", "--output", "folder", required=True, metavar="DIR", type=PATH, help="Where to write it."
)
def site(sources: tuple[Path, ...], folder: Path) -> None:
    """Build the HTML matrix from reports, or from folders of them."""
    from dlconform_reports.site import build

    paths = [path for source in sources for path in _reports_in(source)]
    check_site(folder, paths)
    build([files.load(path) for path in paths], folder)
    click.echo(f"Wrote {printable(str(folder / 'index.html'))}")


def _reports_in(source: Path) -> Iterator[Path]:
    try:
        inside = sorted(source.iterdir())
    except OSError:
        yield source  # A file, or something of which `load` will say what is wrong.
        return
    visible = (path for path in inside if not path.name.startswith("."))
    reports = [path for path in visible if path.name.lower().endswith((".json", ".json.gz"))]
    if not reports:
        raise BadInput(f"there is no .json or .json.gz file in {source}")
    yield from reports
