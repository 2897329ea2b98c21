"""Builds the compatibility matrix as a static site."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from dlconform_reports.files import collector_paused
from dlconform_reports.model import Report
from dlconform_reports.site.folder import check_folder, claims, write
from dlconform_reports.site.pages import Site

__all__ = ["build", "check_folder", "claims"]


def build(reports: Sequence[Report], folder: Path) -> None:
    """Write the site into `folder`. Files that no build wrote are left as they are."""
    with collector_paused():
        site = Site(reports)
    write(folder, dict(site.files()))
