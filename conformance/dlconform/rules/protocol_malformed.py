"""Whether a consumer survives a description that breaks its protocol."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dlconform.adapter import ARRAY_METHOD, BUFFER, CUDA_INTERFACE, DLPACK, INTERFACE, TABLE, Route
from dlconform.cases.model import Tensor
from dlconform.expressions import Expr, lift
from dlconform.reference.malformed import (
    MalformedExporter,
    NegativeRankExporter,
    answering,
    without,
)
from dlconform.reference.unusual import raw_buffer
from dlconform.rules.definition import rule
from dlconform.rules.protocol_import import own_parser, require_accepted
from dlconform.scenario.capabilities import Capabilities
from dlconform.scenario.context import CaseContext
from dlconform.scenario.framework import Framework
from dlconform.scenario.offered import OfferedTensor
from dlconform.scenario.reference import Reference

#: Builds a malformed producer. Its argument lends the case's matrix, with any options.
Defect = Callable[[Callable[..., OfferedTensor]], Expr]

NEGATIVE, OVERFLOWING = (2, -3), (2**62, 2**62)


def _field(name: str, value: Any, **options: Any) -> Defect:
    spoilt = {"exporter": MalformedExporter, "field": name, "value": value, **options}
    return lambda lend: lend(**spoilt).exporter


def _answer(method: str, answer: Any) -> Defect:
    return lambda lend: lift(answering)(lend().exporter, method, answer)


def _entries(**entries: Any) -> Defect:
    return lambda lend: lend(**entries).exporter


def _missing(attribute: str, key: str, **entries: Any) -> Defect:
    return lambda lend: lift(without)(lend(**entries).exporter, attribute, key)


def _buffer(**fields: Any) -> Defect:
    return lambda lend: lift(raw_buffer)(lend().tensor, **fields)


def _interface_defects(attribute: str) -> dict[str, Defect]:
    """Leave out each entry, with data and with NULL in its place, and then spoil each."""
    required, null = ("shape", "typestr", "version"), (0, False)
    return {
        **{f"no {key}": _missing(attribute, key) for key in (*required, "data")},
        **{f"no {key} and NULL data": _missing(attribute, key, data=null) for key in required},
        "NULL data": _entries(data=null),
        "data of one item": _entries(data=(0,)),
        "a shape of None": _entries(shape=None, strides=None),
        "a shape of strings": _entries(shape=("2", "3")),
        "a negative extent": _entries(shape=NEGATIVE),
        "a size that overflows": _entries(shape=OVERFLOWING, strides=None),
        "too few strides": _entries(strides=(4,)),
        "too many strides": _entries(strides=(4,) * 200),
        "an empty typestr": _entries(typestr=""),
        "a typestr of None": _entries(typestr=None),
        "elements of no bytes": _entries(typestr="<f0"),
        "a descr of numbers": _entries(typestr="|V4", descr=[1]),
    }


IN_A_TENSOR = {
    "NULL data": _field("data", None),
    "a NULL shape": _field("shape", None),
    "a NULL shape and NULL strides": _field("shape", None, null=("strides",)),
    "a negative rank": _entries(exporter=NegativeRankExporter),
    "a negative extent": _field("shape", NEGATIVE),
    "a size that overflows": _field("shape", OVERFLOWING),
    "no bits": _field("bits", 0),
    "no lanes": _field("lanes", 0),
}
IN_AN_ANSWER = {
    "None for a capsule": _answer("__dlpack__", None),
    "None for a device": _answer("__dlpack_device__", None),
    "a device of one item": _answer("__dlpack_device__", (1,)),
}
#: Each defect can be told from the description alone. An address that leads nowhere cannot.
DEFECTS: dict[str, dict[str, Defect]] = {
    DLPACK: IN_A_TENSOR | IN_AN_ANSWER,
    TABLE: IN_A_TENSOR,
    INTERFACE: _interface_defects("__array_interface__"),
    CUDA_INTERFACE: _interface_defects("__cuda_array_interface__"),
    # A NULL shape, a negative rank and an item size of 0 can kill Python's own memoryview.
    BUFFER: {
        "an empty format": _buffer(format=b""),
        "an unknown format": _buffer(format=b"T{"),
        "a format wider than the items": _buffer(format=b"d"),
        "a format narrower than the items": _buffer(format=b"B"),
        "a length of 0": _buffer(len=0),
        "a negative extent": _buffer(shape=NEGATIVE),
    },
    ARRAY_METHOD: {
        "None for an array": _answer("__array__", None),
        "a list for an array": _answer("__array__", [1.0]),
        "bytes for an array": _answer("__array__", b"1234"),
    },
}


def defects(capabilities: Capabilities, route: Route) -> list[str]:
    """Name the defects that can reach a route. Only a tensor's are in a bare capsule."""
    return list(IN_A_TENSOR if route.bare else DEFECTS[route.protocol])


@rule(
    "protocol.import.malformed",
    "hazard",
    given="with {defect}, which no valid producer sends",
    cases="plain-tensor",
    protocols=tuple(DEFECTS),
    vary={"defect": defects},
    needs=(own_parser,),
)
def malformed(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """A description that breaks its protocol does not kill the process.

    It lacks a required part, or has one of the wrong type or of an impossible value. No source
    defines such an input, so the consumer may refuse it or accept it. What it accepts is not read.
    """
    require_accepted(ctx, reference, consumer, case)
    spoil = DEFECTS[consumer.protocol.name][case.options["defect"]]

    def lend(null: tuple[str, ...] = case.null, **options: Any) -> OfferedTensor:
        return reference.lend(consumer, replace(case, null=null), **options)

    producer = ctx.let("malformed", spoil(lend), setup=True)
    offer = reference.offering(producer, consumer.way_in)
    importing = consumer.importing(offer, case.dtype, case.shape)
    ctx.tolerate(consumer.call("wait", importing) if consumer.has("wait") else importing)
