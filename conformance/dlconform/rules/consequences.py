"""Lists the faults that a more basic fault must bring with it.

Where one route shows both, nothing tells them apart, and they are one bug.
"""

from __future__ import annotations

#: The id of a rule, and a kind of fault.
Check = tuple[str, str]

#: For each basic fault, those that follow from it.
CONSEQUENCES: dict[Check, list[Check]] = {
    ("ownership.export.outlives-source", "freed"): [
        ("ownership.export.consumed-capsule", "freed"),
        ("ownership.export.independent-exports", "freed"),
        ("ownership.export.borrow", "freed"),
        ("ownership.export.storage-stable", "freed"),
    ],
    ("ownership.export.releases", "leak"): [("ownership.export.unconsumed-capsule", "leak")],
    ("ownership.import.releases-once", "leak"): [
        ("ownership.import.independent-imports", "leak"),
        ("ownership.import.releases-on-refusal", "leak"),
        ("ownership.import.no-leak", "leak"),
    ],
    ("ownership.import.releases-once", "double-release"): [
        ("ownership.import.independent-imports", "double-release"),
        ("ownership.import.releases-on-refusal", "double-release"),
    ],
    ("ownership.import.renames-capsule", "not-renamed"): [
        ("ownership.import.releases-once", "double-release"),
        ("ownership.import.no-early-release", "early-release"),
        ("ownership.import.used-capsule", "accepted"),
    ],
    ("ownership.import.no-early-release", "early-release"): [
        ("ownership.import.independent-imports", "early-release"),
    ],
    ("aliasing.import.zero-copy", "copied"): [("aliasing.import.copy-false", "copied")],
    ("aliasing.import.copy-false", "copied"): [("aliasing.import.copy-false", "converted")],
    ("aliasing.export.zero-copy", "copied"): [("aliasing.export.copy-false", "copied")],
    ("writability.import.honours-read-only", "written"): [
        ("writability.import.re-export", "flag-lost"),
    ],
    ("protocol.export.keywords", "refused:max_version"): [
        ("protocol.export.versioned", "legacy-only"),
    ],
    ("protocol.import.asks-versioned", "no-max-version"): [
        ("writability.import.accepts-read-only", "refused"),
    ],
    ("writability.export.flag", "flag-missing"): [("writability.pair.laundering", "laundered")],
    ("writability.import.re-export", "flag-lost"): [("writability.pair.laundering", "laundered")],
    ("aliasing.import.copy-true", "late-copy"): [("aliasing.pair.copied-at-once", "late-copy")],
    ("layout.export.lazy-views", "null-data"): [("dtype.export.meaning", "null-data")],
    ("aliasing.function.writes", "input-changed"): [
        ("aliasing.function.writes", "input-written"),
        ("writability.function.read-only", "written"),
        ("writability.function.read-only", "crash"),
    ],
    ("aliasing.function.writes", "input-written"): [("writability.function.read-only", "crash")],
    ("ownership.function.result-outlives", "dangling-result"): [
        ("ownership.function.kept-pointer", "kept-pointer"),
    ],
}
#: A route that takes nearly every dtype for another has not read the format at all.
WRONG_DTYPES = ("dtype.import.values", "wrong-dtype")
UNREAD_FORMAT = [
    ("dtype.import.byte-order", "wrong-values"),
    ("dtype.import.records", "wrong-dtype"),
]
#: A function that misreads a layout also strays from its elements.
_MISREADING = ("layout.function.values", "wrong-result")
_STRAYING = [
    ("layout.function.values", "crash"),
    ("layout.function.bounds", "crash"),
    ("aliasing.function.writes", "crash"),
    ("aliasing.function.writes", "writes-outside"),
]


def misreadings_behind(rule: str, kind: str) -> list[Check]:
    """List the faults from which this one follows, if both show in the same kind of layout."""
    return [_MISREADING] if (rule, kind) in _STRAYING else []


def bases_of(rule: str, kind: str) -> list[Check]:
    """List the faults from which this one follows, whichever operation shows it."""
    check = rule, kind.partition(":")[0]
    return [base for base, consequences in CONSEQUENCES.items() if check in consequences]
