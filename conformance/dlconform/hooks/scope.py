"""Which rules apply to a C library.

The adapter wraps its tensors in capsules, and answers `__dlpack__` for it. A rule about those would
pass on the adapter's merit, so a rule applies only if it is listed here.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from dlconform.hooks.routes import HookRoute, routes_of
from dlconform.hooks.symbols import ADOPTS, BORROW, DESCRIBE, EXPORTS, PRODUCES, READ, is_legacy
from dlconform.rules.definition import SkipReason
from dlconform.scenario.capabilities import Capabilities
from dlconform.workers.specs import TestSpec

#: A function that looks at a route and all the hooks, and objects if the rule does not apply.
Need = Callable[[HookRoute, Sequence[str]], SkipReason | None]


def _need(holds: Callable[[HookRoute, Sequence[str]], object], otherwise: SkipReason) -> Need:
    return lambda way, hooks: None if holds(way, hooks) else otherwise


_read = _need(lambda way, _: way.reader, SkipReason("skip", f"it needs {READ} or an export hook"))
_described = _need(lambda way, _: way.described, SkipReason("skip", f"it needs {DESCRIBE}"))
_owned = _need(
    lambda way, _: way.hook != BORROW, SkipReason("unsupported", "this hook only borrows")
)
_versioned = _need(
    lambda way, _: not is_legacy(way.hook),
    SkipReason("unsupported", "this hook is for legacy tensors, which have no version or flags"),
)
_source = _need(
    lambda way, _: way.hook not in PRODUCES,
    SkipReason("unsupported", "this hook leaves no array behind"),
)
_exported = _need(
    lambda _, hooks: set(EXPORTS) & set(hooks), SkipReason("skip", "it needs an export hook")
)

#: The rules that also look at an import through its export.
_SECOND_LOOKS = (
    *(f"layout.import.{name}" for name in ("permuted", "stepped", "negative-strides", "broadcast")),
    *(f"layout.import.{name}" for name in ("byte-offset", "mixed", "large")),
    "dtype.import.values",
)
_LAYOUTS = ("compact", "size-one-strides", "misaligned", "zero-dim", "empty", "in-bounds")

#: Each rule that tests a library alone: its macro in `templates/checks.c`, and what it needs.
ALONE: dict[str, tuple[str, tuple[Need, ...]]] = {
    **dict.fromkeys(_SECOND_LOOKS, ("reads", (_read,))),
    **{f"layout.import.{name}": ("reads", (_read,)) for name in _LAYOUTS},
    "layout.import.high-rank": ("reads", (_read,)),
    "layout.import.repeated": ("reads", (_read,)),
    "layout.import.large": ("reads_large", (_read,)),
    "dtype.import.no-narrowing": ("reads", (_owned, _described)),
    "dtype.import.unknown": ("unknown_dtype", (_read,)),
    "ownership.import.releases-once": ("releases_once", (_owned,)),
    "ownership.import.releases-on-refusal": ("releases_on_refusal", (_owned,)),
    "ownership.import.no-early-release": ("no_early_release", (_owned, _read)),
    "ownership.import.null-deleter": ("null_deleter", (_owned,)),
    "protocol.import.major-version": ("major_version", (_owned, _versioned)),
    "protocol.import.minor-version": ("minor_version", (_owned, _versioned)),
    "protocol.import.unknown-device": ("unknown_device", ()),
    "writability.import.accepts-read-only": ("read_only", (_owned, _versioned)),
    "writability.import.protected-pages": ("protected_pages", (_versioned, _read)),
    "writability.import.re-export": ("keeps_read_only", (_owned, _versioned, _exported)),
    "layout.export.values": ("exports", ()),
    "layout.export.repeated": ("exports", ()),
    "layout.export.strides-present": ("strides_present", (_versioned,)),
    "layout.export.empty-null": ("empty_null", ()),
    "dtype.export.code": ("exports", ()),
    "protocol.export.methods": ("well_formed", ()),
    "ownership.export.outlives-source": ("outlives_source", (_source,)),
    "ownership.export.source-usable": ("source_usable", (_source,)),
    "ownership.export.independent-exports": ("independent_exports", (_source,)),
    "ownership.export.releases": ("exports_leak", ()),
    "ownership.export.foreign-thread": ("foreign_thread", ()),
    "ownership.pair.no-leak": ("exchanges_leak", ()),
}
#: Each rule that tests a library with another, and what it needs of a library that consumes.
_WITH_OTHERS: dict[str, tuple[Need, ...]] = {
    "layout.pair.values": (_read,),
    "dtype.pair.values": (_read,),
    "ownership.pair.temporary": (_owned, _read),
    "ownership.pair.drop-order": (_owned, _read),
    "ownership.pair.no-leak": (),
}


def ways_of(test: TestSpec, capabilities: Mapping[str, Capabilities]) -> list[HookRoute]:
    """List the routes of C libraries that a test takes, from the producer to the consumer."""
    ends = (test.producer, test.export_route), (test.consumer, test.import_route)
    return [
        routes_of(capabilities[name].hooks)[route]
        for name, route in ends
        if route and capabilities[name].hooks
    ]


def out_of_scope(test: TestSpec, capabilities: Mapping[str, Capabilities]) -> SkipReason | None:
    """Say why a test that involves a C library would show nothing of that library, if so."""
    ways, alone = ways_of(test, capabilities), len(set(test.frameworks)) == 1
    if test.via or test.rule not in (ALONE if alone else _WITH_OTHERS):
        if alone and test.rule in _WITH_OTHERS:
            return SkipReason("skip", "a C library is not paired with itself. Name a partner.")
        return SkipReason("skip", "the hooks of a C library give this rule nothing to test")
    way, hooks = ways[-1], capabilities[test.frameworks[-1]].hooks
    if way.second_look and test.rule not in (*_SECOND_LOOKS, "layout.pair.values"):
        return SkipReason("skip", f"it is tested on the route {way.hook}")
    if alone and len(ways) == 2:
        fits = way.hook in ADOPTS and is_legacy(way.hook) == is_legacy(ways[0].hook)
        return None if fits else SkipReason("skip", "it does not adopt what it exports")
    needs = ALONE[test.rule][1] if alone else _WITH_OTHERS[test.rule] if hooks else ()
    return next(filter(None, (need(way, hooks) for need in needs)), None)
