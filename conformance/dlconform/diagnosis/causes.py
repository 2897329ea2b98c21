"""Finds why an exchange ended as it did, by changing one property of the array at a time."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dlconform.adapter import BUFFER, DLPACK, INTERFACE, Route
from dlconform.arrays.layouts import FULL_ALIGNMENT, in_elements, misalignment_in_words
from dlconform.diagnosis.elements import HUGE, Elements
from dlconform.diagnosis.inspected import SETTLING, InspectedArray, OwnDescription
from dlconform.diagnosis.model import LEGACY, TITLES, ProtocolExport, TrialResult
from dlconform.diagnosis.recipes import WITH_DEVICE, Destination, Recipe, protocols_of, route_call
from dlconform.diagnosis.trials import run_trial
from dlconform.diagnosis.variants import Variant, unusual_properties
from dlconform.dtypes import DTYPES
from dlconform.reference.producers import Exporter, Interface
from dlconform_reports.outcomes import rank

_EFFECTS = {
    "copied": "{} copies it",
    "narrowed": "{} narrows it",
    "refused": "{} refuses it",
    "wrong": "it arrives wrong in {}",
    "crashed": "passing it to {} kills the process",
}
_NAMES = {**TITLES, DLPACK: "DLPack", LEGACY: "legacy DLPack"}


@dataclass
class CauseSearch:
    """Explains `result`, which is what `route` made of the array."""

    inspected: InspectedArray
    destination: Destination
    route: Route
    result: TrialResult
    _tried: dict[Variant, str] = field(default_factory=dict)

    def sentence(self) -> str:
        """Say why the exchange ended as it did, after the experiments that this takes."""
        name, values = self.destination.name, self.inspected.values
        if self.result.outcome == "shared":
            return f"{name} uses the memory of x as it is"
        if self.result.outcome == "accepted":
            if values and 0 in values.shape:
                return f"it is empty, so {name} accepts it and there is no memory to share"
            return f"{name} accepts it, but there is no way to check the values that arrive"
        if not self.inspected.on_host:
            device = next(e.device for e in self.inspected.exports.values() if not e.on_host)
            return f"the data is on a device ({device}), and {self._effect}"
        if values and values.missing:
            lost = f"it has masked or null elements ({values.missing})"
            return f"{lost}, which no protocol can state, so {self._effect}"
        return self._in_the_export() or self._in_the_array()

    @property
    def _exports(self) -> list[ProtocolExport]:
        return [self.inspected.exports[protocol] for protocol in protocols_of(self.route)]

    @property
    def _effect(self) -> str:
        """Say what happens, without blaming the consumer for the producer's exception."""
        name, result = self.destination.name, self.result
        for export in self._exports:
            if export.status == "refused" and export.message == result.message:
                return f"x refuses the export that {name} asks for ({_NAMES[export.protocol]})"
        if result.hung:
            return f"passing it to {name} hangs"
        setting = self.destination.facts.settings.get(result.outcome)
        effect = _EFFECTS[result.outcome].format(name)
        effect += f" to {result.dtype}" if result.outcome == "narrowed" else ""
        return f"{effect} ({setting})" if setting else effect

    # Causes that show with no consumer

    def _in_the_export(self) -> str:
        offered = [each for each in self._exports if each.offered]
        if not offered:
            needed = _NAMES[self.route.protocol if self.route.protocol in _NAMES else DLPACK]
            lack = f"x does not offer the protocol that this call needs ({needed})"
            return f"{self._unsettled}, so {lack}" if self._unsettled else lack
        usable = [each for each in offered if each.usable]
        if self.result.outcome == "copied" and usable and all(each.copied for each in usable):
            name = _NAMES[usable[0].protocol]
            return f"x itself makes a new copy of its data for each export ({name})"
        if usable or self.inspected.is_numpy:
            return ""
        export = next((each for each in offered if each.exported), offered[-1])
        if not self._unsettled:
            return self._own_failure(export)
        silently = ", which its export leaves out" if export.exported else ""
        return f"{self._unsettled}{silently}, so {self._effect}"

    @property
    def _unsettled(self) -> str:
        needed = (each for each in self.inspected.settling if each not in self.inspected.own.denies)
        return " and ".join(filter(None, map(SETTLING.get, needed)))

    def _own_failure(self, export: ProtocolExport) -> str:
        name = "DLPack" if export.protocol == LEGACY else _NAMES[export.protocol]
        if export.exported and export.span and not export.address:
            return f"x has no storage to export ({export.message}), so {self._effect}"
        if export.exported:
            return (
                f"the export of x ({name}) lacks its values ({export.message}), so {self._effect}"
            )
        if export.hung:
            return f"x itself hangs when it is asked for an export ({name})"
        verb = "crashes" if export.status == "crashed" else "refuses"
        return f"x itself {verb} when it is asked for an export ({name}): {export.message}"

    # Causes that take experiments on arrays like it

    def _in_the_array(self) -> str:
        plain = self._plain()
        if plain is None:
            return f"{self._effect}, and no array like it can be built to find out why"
        if self._alike(plain):
            return self._in_dtype_or_shape(plain)
        properties = unusual_properties(plain.original, plain.storage)
        tried = [each for each in properties if each != "size" or not self._is_huge(plain)]
        alone = [each for each in tried if each != "size" and self._alike(plain.with_only(each))]
        if alone:
            words = [self._word(each, plain.with_only(each), properties) for each in alone]
            also = "".join(f"; another cause is that {each}" for each in words[1:])
            return f"{words[0]}, so {self._effect}{also}"
        if tried and self._alike(needed := plain.with_only(*tried)):
            for each in reversed(tried):
                if self._alike(fewer := plain.with_only(*needed.properties - {each})):
                    needed = fewer
            words = [self._word(e, needed, properties) for e in tried if e in needed.properties]
            return f"{' and '.join(words)}, so {self._effect}"
        if not self._is_huge(plain) and self._alike(plain.with_only("strides", *tried)):
            strides = in_elements(plain.original.strides, plain.original.itemsize)
            return f"its strides are {strides} elements, so {self._effect}"
        return self._in_its_type()

    def _in_its_type(self) -> str:
        if broken := [each for each in self._exports if each.offered and not each.usable]:
            return self._own_failure(broken[0])
        if self._exports[0].protocol == DLPACK and not self.inspected.own.says_device:
            wrapped = Recipe((WITH_DEVICE,), route_call(self.route, "", (), is_numpy=False))
            trial = run_trial(self.inspected, self.destination, wrapped)
            if rank(trial.outcome) < rank(self.result.outcome):
                return f"it has no __dlpack_device__, so {self._effect}"
        return (
            f"{self._effect} because of its class ({self.inspected.own.type_name}) or its values, "
            "since another array of the same dtype and layout fares otherwise"
        )

    def _in_dtype_or_shape(self, plain: Variant) -> str:
        shape, dtype = plain.original.shape, plain.original.dtype
        same_size = f"int{8 * plain.storage.itemsize}"
        names = [name for name in ("float32", "uint8", same_size) if name in DTYPES]
        others = [name for name in dict.fromkeys(names) if name != plain.dtype]
        shapes = [each for each in ((2, 8), (16,)) if len(each) != len(shape) or 0 in shape]
        form = "it is empty" if 0 in shape else f"it has {_count_of_axes(len(shape))}"
        if any(self._better(plain.as_dtype(name)) for name in others):
            return f"its dtype is {dtype}, so {self._effect}"
        if any(self._better(plain.as_shape(each)) for each in shapes):
            return f"{form}, so {self._effect}"
        if any(self._better(plain.as_dtype("float32").as_shape(each)) for each in shapes):
            return f"its dtype is {dtype} and {form}, so {self._effect}"
        return f"{self._effect}, as happens even to a small, compact and aligned array"

    def _word(self, name: str, variant: Variant, properties: dict[str, str]) -> str:
        if name != "alignment":
            return properties[name]
        address, boundary = variant.original.address, 2 * variant.original.alignment
        while boundary < FULL_ALIGNMENT and self._alike(variant.at(boundary)):
            boundary *= 2
        return misalignment_in_words(address, boundary)

    def _plain(self) -> Variant | None:
        own = self.inspected.own
        if own.layout is not None and own.numpy_dtype is not None:
            return Variant(own.layout, own.numpy_dtype)
        export = next((each for each in self._exports if each.usable), None)
        if export is None or (export.dtype in DTYPES and DTYPES[export.dtype].sub_byte):
            return None
        try:
            known = DTYPES.get(export.dtype)
            return Variant(export, np.dtype(known.storage if known else export.dtype))
        except (TypeError, ValueError):
            return None

    def _is_huge(self, variant: Variant) -> bool:
        return math.prod(variant.original.shape) * variant.storage.itemsize > HUGE

    def _alike(self, variant: Variant) -> bool:
        return self._outcome(variant) == self.result.outcome

    def _better(self, variant: Variant) -> bool:
        return rank(self._outcome(variant)) < rank(self.result.outcome)

    def _outcome(self, variant: Variant) -> str:
        if variant not in self._tried:
            is_numpy = self.inspected.is_numpy
            call = route_call(self.route, variant.dtype, variant.shape, is_numpy=is_numpy)
            trial = run_trial(self._inspected_as(variant), self.destination, Recipe(call=call))
            self._tried[variant] = trial.outcome
        return self._tried[variant]

    def _inspected_as(self, variant: Variant) -> InspectedArray:
        """Offer a variant in the way that the array itself is offered."""
        protocol = "" if self.inspected.is_numpy else variant.original.protocol
        built: list[np.ndarray] = []

        def get() -> Any:
            built.append(array := variant.build())
            if protocol in (DLPACK, LEGACY):
                return _exporter(array, variant)
            if protocol == BUFFER:
                return memoryview(array)  # type: ignore[arg-type]
            return Interface(array, not array.flags.writeable) if protocol else array

        through = protocol if protocol in (DLPACK, LEGACY, BUFFER) else INTERFACE
        return replace(
            self.inspected,
            get=get,
            own=OwnDescription(),
            exports={through: ProtocolExport(through, "exported", address=1)},
            reader=lambda _: Elements.of(built[-1], variant.dtype),
            values=None,
        )


def _exporter(array: np.ndarray, variant: Variant) -> Exporter:
    original = variant.original
    offset = original.byte_offset if "byte offset" in variant.properties else 0
    triple, read_only = DTYPES[variant.dtype].triple, not array.flags.writeable
    return Exporter(array, triple, original.capsule_version, read_only, byte_offset=offset)


def _count_of_axes(count: int) -> str:
    return {0: "no axes (it is 0-dimensional)", 1: "one axis"}.get(count, f"{count} axes")
