"""Conducts a diagnosis, in a process that loads the adapters and forks once for each experiment."""

from __future__ import annotations

import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np

from dlconform.adapter import Adapter, Route
from dlconform.diagnosis import stand_in, transport
from dlconform.diagnosis.causes import CauseSearch
from dlconform.diagnosis.fixes import find_fix, find_private_copy
from dlconform.diagnosis.inspected import InspectedArray, OwnDescription, ending
from dlconform.diagnosis.model import NEED_NO_FIX, TITLES, NoArray, ProtocolExport
from dlconform.diagnosis.recipes import Destination, Recipe, first_offered, route_call
from dlconform.diagnosis.result import Diagnosis
from dlconform.diagnosis.trials import run_trial, write_hazard
from dlconform.scenario.text import show
from dlconform.system.death import Died
from dlconform.system.isolation import ForkUnfit, Isolation
from dlconform.system.threads import thread_count
from dlconform.workers.pool import IMPORT_SECONDS
from dlconform.workers.target import Target
from dlconform_reports.errors import BadInput, one_of


@dataclass(frozen=True)
class Diagnoser:
    """Diagnoses one array, whether it has the original, a pickle or a stand-in."""

    target: Target | None
    #: The adapters of the library that the array is from.
    producers: tuple[Target, ...]
    own: OwnDescription
    isolation: Isolation
    #: The name of the import route to try, if not the usual one.
    route: str | None = None
    switches: transport.Switches = field(default_factory=dict)
    #: Whether the consumer is imported once here, or anew in each fork.
    preloads: bool = True

    def of_original(self, x: object) -> Diagnosis:
        """Diagnose the array itself, in a fork of the process that has it."""
        destination = self._destination()
        return self._conclude(self.survey(lambda: x), destination)

    def of_pickle(self, packed: bytes, originals: dict[str, ProtocolExport]) -> Diagnosis | None:
        """Diagnose a rebuilt array. Return None unless it exports what the original does."""
        own = (each for name, each in originals.items() if name in TITLES and not each.copied)
        like = next((each for each in own if each.usable and each.on_host), None)
        self._load_producers()
        if (get := self._rebuilder(partial(transport.unpack, packed, like))) is None:
            return None
        rebuilt = transport.fingerprint(get, self.isolation)
        if not all(transport.is_faithful(e, rebuilt.get(name)) for name, e in originals.items()):
            return None
        inspected = self.survey(get, described={name: rebuilt[name] for name in TITLES})
        found = self._conclude(inspected, self._destination())
        shown = {
            name: replace(each, address=originals.get(name, each).address)
            for name, each in found.exports.items()
        }
        return replace(found, exports=shown)

    def _rebuilder(self, unpack: Callable[[], Any]) -> Callable[[], Any] | None:
        """Unpickle the array once for all forks, unless that starts threads which they lack."""

        def starts_threads() -> bool | None:
            if OwnDescription.of(unpack()).type_name != self.own.type_name:
                return None
            return thread_count() > 1

        if (threads := Isolation(IMPORT_SECONDS).attempt(starts_threads)) is None:
            return None
        return unpack if threads else partial(lambda x: x, unpack())

    def of_stand_in(self, packed: bytes, survey: Diagnosis, immutable: bool) -> Diagnosis:
        """Diagnose a stand-in. `survey` is what was found of the original."""
        x = transport.unpack(packed).offered()
        inspected = InspectedArray.survey(lambda: x, self.isolation, reader=stand_in.values_of)
        own = replace(self.own, layout=None, numpy_dtype=None)
        exports = {
            name: each if each.exported or not each.offered else survey.exports[name]
            for name, each in inspected.exports.items()
        }
        inspected = replace(
            inspected, own=own, exports=exports, immutable=immutable, stands_in=True
        )
        found = self._conclude(inspected, self._destination())
        note = "x cannot be sent to a new process, so a stand-in with the same exports was tried"
        return replace(found, exports=survey.exports, notes=(*found.notes, note))

    def survey(
        self, get: Callable[[], Any], described: dict[str, ProtocolExport] | None = None
    ) -> InspectedArray:
        """Find out what the array exports. Raise NoArray if it is none."""
        adapters = self._load_producers()
        inspected = InspectedArray.survey(get, self.isolation, adapters, described=described)
        if not self.own.has_shape and not inspected.has_a_protocol:
            raise NoArray(
                f"x is no array: its type, {self.own.type_name}, has no __dlpack__, "
                "__array_interface__, __cuda_array_interface__, __array__ or buffer"
            )
        return inspected

    def exports_of(self, inspected: InspectedArray) -> Diagnosis:
        """Give the part of the diagnosis that involves no consumer."""
        return Diagnosis(self.own.type_name, inspected.exports, notes=inspected.notes)

    def _load_producers(self) -> list[Adapter]:
        adapters = []
        for target in self.producers:
            with suppress(BadInput):
                adapters.append(self._load(target))
        return adapters

    def _load(self, target: Target) -> Adapter:
        adapter = _import(target)
        transport.set_switches(self.switches)
        return adapter

    def _destination(self) -> Destination | None:
        if self.target is None:
            return None
        destination = Destination(
            self.target.name, partial(self._load, self.target), self.isolation
        )
        if self.preloads:
            self._require_working_forks(destination.adapter())
        try:
            routes = destination.facts.routes
        except Died as death:
            raise BadInput(f"importing {destination.name} failed: {ending(death)}") from None
        if not routes:
            raise BadInput(f"the adapter of {destination.name} has no import route")
        return destination

    def _require_working_forks(self, adapter: Adapter) -> None:
        """Have the library compute on an array of its own, so that no fork is blamed on it."""
        if not adapter.fork_safe or threading.active_count() > 1:
            raise ForkUnfit

        def compute() -> None:
            with suppress(Exception):
                adapter.read(own := adapter.make(np.ones((2, 8), "float32")))
                adapter.read(adapter.compute(own))

        try:
            replace(self.isolation, on_stall="doubt").fork(compute)
        except Died:
            raise ForkUnfit from None

    def _conclude(self, inspected: InspectedArray, destination: Destination | None) -> Diagnosis:
        survey = self.exports_of(inspected)
        if destination is None:
            return survey
        route, recipe = _usual_call(inspected, destination, self.route)
        result = run_trial(inspected, destination, recipe)
        if result.out_of_memory:
            raise too_large(result.message)
        cause = CauseSearch(inspected, destination, route, result).sentence()
        hazard = write_hazard(inspected, destination, recipe) if result.outcome == "shared" else ""
        needless = result.outcome in NEED_NO_FIX
        fix = None if needless else find_fix(inspected, destination, (recipe, result))
        private = find_private_copy(inspected, destination, recipe) if hazard else None
        return replace(
            survey,
            to=destination.name,
            call=destination.source_of(recipe),
            outcome=result.outcome,
            message=result.message,
            cause=f"{cause}; {hazard}" if hazard else cause,
            write_hazard=hazard,
            fix_for_writing=private,
            fix=fix.code if fix else None,
            fix_outcome=fix.outcome if fix else None,
            notes=(*survey.notes, *result.notes, *(fix.notes if fix else ())),
        )


def too_large(ending: str) -> BadInput:
    """Return the error for an experiment that has run out of memory."""
    return BadInput(f"x is too large: {ending}. Raise DLCONFORM_MEMORY_GIB to allow more.")


@cache
def _import(target: Target) -> Adapter:
    signal.alarm(5 * IMPORT_SECONDS)
    try:
        adapter: Adapter = target.load()
    except BaseException as error:  # A library may call sys.exit() while it is imported.
        raise BadInput(f"importing {target.name} failed: {show(error)}") from None
    finally:
        signal.alarm(0)
    return adapter


def _usual_call(
    inspected: InspectedArray, destination: Destination, name: str | None
) -> tuple[Route, Recipe]:
    """Choose the consumer's first route, or first of that name, by a protocol that x has."""
    exports, routes = inspected.exports, destination.facts.routes
    if name is not None:
        name = one_of(name, (each.name for each in routes), f"route of {destination.name}")
        routes = tuple(each for each in routes if each.name == name)
    route = first_offered(routes, exports) or routes[0]
    known = inspected.values or next((each for each in exports.values() if each.exported), None)
    dtype, shape = (known.dtype, known.shape) if known else ("uint8", (-1,))
    return route, Recipe(
        call=route_call(route, dtype, shape, is_numpy=inspected.is_numpy), route=route
    )
