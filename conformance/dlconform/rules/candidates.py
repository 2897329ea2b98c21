"""The one-sided rules whose findings can explain the failure of a pair."""

from __future__ import annotations

from collections.abc import Sequence

from dlconform.scenario.framework import Framework

EXPORT_LEAKS = ("ownership.export.releases", "ownership.export.unconsumed-capsule")
IMPORT_LEAKS = ("ownership.import.releases-once", "ownership.import.no-leak")
EXPORT_LIFETIME = (
    "ownership.export.outlives-source",
    "ownership.export.source-usable",
    "ownership.export.consumed-capsule",
)
IMPORT_LIFETIME = ("ownership.import.no-early-release",)

#: A framework that fails on a plain array does so under every rule, with any partner.
PLAIN_EXPORT, PLAIN_IMPORT = "layout.export.values", "layout.import.compact"
MISALIGNED, DTYPES = "layout.import.misaligned", "dtype.import.values"


def consider(
    producer: Framework,
    consumer: Framework,
    exporting: Sequence[str] = (),
    importing: Sequence[str] = (),
    owner: Framework | None = None,
) -> None:
    """Name the rules that may explain a failure from here on, and its owner if none does."""
    candidates = [(producer.name, rule) for rule in exporting]
    candidates += [(consumer.name, rule) for rule in (*importing, PLAIN_IMPORT)]
    producer.ctx.set_owner(owner.name if owner else None, candidates)


def consider_all(frameworks: Sequence[Framework], *rules: str) -> None:
    """Name the rules that may explain a failure among frameworks that all import and export."""
    candidates = ((each.name, rule) for rule in (*rules, PLAIN_IMPORT) for each in frameworks)
    frameworks[0].ctx.set_owner(None, candidates)
