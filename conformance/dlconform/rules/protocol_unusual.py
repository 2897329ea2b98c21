"""Whether a consumer reads the parts of a protocol that few producers use, or refuses them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from dlconform.adapter import BUFFER, CUDA_INTERFACE, DLPACK, INTERFACE
from dlconform.cases.model import Native, Tensor
from dlconform.expressions import Expr, Var, lift
from dlconform.reference.unusual import (
    DownloadingExporter,
    IndirectBuffer,
    OwnBuffer,
    StructExporter,
    SubByteExporter,
    raw_buffer,
)
from dlconform.rules.candidates import DTYPES, PLAIN_IMPORT
from dlconform.rules.definition import CAPSULES, Role, keyword, rule
from dlconform.rules.protocol_export import ABSENT_DEVICES
from dlconform.rules.protocol_import import own_parser, require_accepted, unknown_device
from dlconform.rules.sources import array_api, array_interface, header, interfaces, pep_3118
from dlconform.scenario.context import CaseContext
from dlconform.scenario.exits import Inapplicable, Unsupported
from dlconform.scenario.faults import WRONG_VALUES, loud
from dlconform.scenario.framework import Framework
from dlconform.scenario.layout import lay_out
from dlconform.scenario.reference import Reference
from dlconform.scenario.values import NP, check_elements, values_of

BY_INTERFACE: dict[str, Any] = {"protocols": (INTERFACE,), "needs": (own_parser,)}


def take(consumer: Framework, offer: Expr, case: Tensor) -> Var:
    """Have the consumer import what a rule has built itself, and wait for it to finish."""
    producer = consumer.ctx.let("producer", offer, setup=True)
    imported = consumer.accept(consumer.importing(producer, case.dtype, case.shape), case.dtype)
    consumer.wait(imported)
    return imported


def check_if_asked(consumer: Framework, offer: Expr, tensor: Expr, case: Tensor) -> None:
    """Check an import, if the consumer has asked for the description and has taken its dtype."""
    if not consumer.capabilities.limits.has_rank(case.shape):
        raise Inapplicable(f"{consumer.name} has no arrays of this rank")
    ctx, exporter = consumer.ctx, consumer.ctx.let("exporter", offer, setup=True)
    imported = consumer.accept(consumer.importing(exporter, case.dtype, case.shape), None)
    dtype = ctx.attempt("dtype", consumer.call("dtype", imported))
    if not ctx.observe(exporter.asked) or ctx.observe(dtype) != case.dtype:
        raise Unsupported("it does not take the object for such an array")
    consumer.wait(imported)
    consumer.check_values(imported, consumer.shaped(tensor))


def unless_usual_form_fails(consumer: Framework) -> None:
    """Leave a fault that the usual description shows as well to the rule that reports it."""
    consumer.ctx.set_owner(None, [(consumer.name, PLAIN_IMPORT), (consumer.name, DTYPES)])


@rule(
    "protocol.import.data-buffer",
    "must",
    array_interface("data and offset"),
    given="whose interface has {data} as `data`, and an `offset` of {offset}",
    cases="matrix-and-vector",
    vary={"data": ("a buffer", "an address"), "offset": (0, 64)},
    role=Role(every_call=True),
    **BY_INTERFACE,
)
def data_buffer(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """An interface's `data` may be a buffer, in which the array starts at `offset`.

    Beside an address, `offset` is ignored.
    """
    unless_usual_form_fails(consumer)
    offset, skipped = case.options["offset"], case.options["offset"] // case.type.itemsize
    # The memory goes on for as long again, so that an offset which is wrongly added kills nothing.
    whole = lay_out(ctx, replace(case, shape=(2 * skipped + case.size,))).tensor
    tensor = ctx.let("view", whole[skipped : skipped + case.size].reshape(case.shape), setup=True)
    entries = {"data": whole.data.cast("B")} if case.options["data"] == "a buffer" else {}
    offer = consumer.protocol.exporter(tensor, case, ctx.device, None, offset=offset, **entries)
    consumer.check_values(take(consumer, offer, case), consumer.shaped(tensor))


@rule(
    "protocol.import.own-buffer",
    "must",
    array_interface("data and offset"),
    given="whose interface has no `data`, and an `offset` of {offset}",
    cases="wide-elements",
    vary={"data": ("None", "left out"), "offset": (0, 64)},
    role=Role(every_call=True),
    **BY_INTERFACE,
)
def own_buffer(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """Where an interface's `data` is None or left out, the array is in the object's own buffer.

    It starts there at `offset`. A consumer may prefer the buffer protocol, and so take the bytes.
    """
    unless_usual_form_fails(consumer)
    tensor = lay_out(ctx, case).tensor
    entries = {"data": None} if case.options["data"] == "None" else {}
    check_if_asked(
        consumer, lift(OwnBuffer)(tensor, case.options["offset"], **entries), tensor, case
    )


@rule(
    "protocol.import.descr",
    "must",
    *interfaces("descr"),
    cases="real-and-complex",
    protocols=(INTERFACE, CUDA_INTERFACE),
    needs=(own_parser,),
)
def descr(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """A `descr` that spells out a plain `typestr` does not change the values.

    A complex number is described by its two parts, as in the specification's example. A consumer
    may turn those into fields.
    """
    unless_usual_form_fails(consumer)
    part = ctx.observe(NP.zeros(1, case.dtype).real.dtype.str)
    fields = [("real", part), ("imag", part)] if case.type.is_complex else [("", part)]
    offered = reference.lend(consumer, case, descr=fields)
    imported = offered.hand_over()
    if case.type.is_complex and ctx.observe(consumer.read(imported).dtype.names):
        raise Inapplicable("the parts become fields")
    consumer.check_values(imported, offered.expected)


@rule(
    "protocol.import.future-interface",
    "should",
    array_interface("version"),
    given="with an array interface of a later version",
    cases="matrix-and-vector",
    **BY_INTERFACE,
)
def future_interface(
    ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor
) -> None:
    """An array interface of a later version is accepted. A refusal breaks this rule."""
    unless_usual_form_fails(consumer)
    require_accepted(ctx, reference, consumer, case)
    offered = reference.lend(consumer, case, version=4)
    imported = offered.hand_over(loud("refused", "an interface of a later version is refused"))
    consumer.check_values(imported, offered.expected)


@rule(
    "protocol.import.array-struct",
    "must",
    array_interface("C-struct access"),
    cases="hard-to-share",
    **BY_INTERFACE,
)
def array_struct(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """A consumer that takes `__array_struct__` reads it right. It need not know the attribute."""
    unless_usual_form_fails(consumer)
    tensor = lay_out(ctx, case).tensor
    check_if_asked(consumer, lift(StructExporter)(tensor), tensor, case)


@rule(
    "protocol.import.null-fields",
    "hazard",
    given="with NULL {NULL}",
    cases="matrix-and-vector",
    protocols=(BUFFER,),
    vary={"NULL": ("strides", "format")},
)
def null_fields(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """A buffer with NULL strides is row-major, and one with a NULL format holds bytes.

    PEP 3118 gives them these meanings, though it has an exporter fill in what is requested. The
    arrays of `ctypes` may have NULL strides whatever the request.
    """
    unless_usual_form_fails(consumer)
    if case.options["NULL"] == "format" and case.dtype != "uint8":
        raise Inapplicable("only bytes need no format")
    require_accepted(ctx, reference, consumer, case)
    tensor = lay_out(ctx, case).tensor
    offer = lift(raw_buffer)(tensor, **{case.options["NULL"]: None})
    consumer.check_values(take(consumer, offer, case), consumer.shaped(tensor))


@rule(
    "protocol.import.suboffsets",
    "must",
    pep_3118("The Py_buffer struct: suboffsets"),
    given="with suboffsets",
    cases="plain-tensor",
    protocols=(BUFFER,),
    vary={"suboffset": (0, 8)},
)
def suboffsets(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """A consumer that asks for suboffsets follows their pointers, or refuses the buffer."""
    unless_usual_form_fails(consumer)
    require_accepted(ctx, reference, consumer, case)
    tensor = lay_out(ctx, case).tensor
    rows = ctx.let("rows", lift(IndirectBuffer)(tensor, case.options["suboffset"]), setup=True)
    consumer.check_values(take(consumer, rows.view, case), consumer.shaped(tensor))


@rule(
    "protocol.import.to-host",
    "must",
    array_api("from_dlpack", "device and copy"),
    cases="one-tensor",
    protocols=(DLPACK,),
    vary={"copy": (None, True)},
    needs=(keyword("device"), keyword("copy")),
    memory="host",
)
def to_host(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """With `device` naming the host, a tensor on another device arrives right or is refused.

    The producer copies it to the host if `dl_device` asks for that. Its own pointer faults.
    """
    ctx.set_owner(None, [(consumer.name, unknown_device.id), (consumer.name, PLAIN_IMPORT)])
    offered = reference.lend(
        consumer, case, exporter=DownloadingExporter, device=(ABSENT_DEVICES[0], 0)
    )
    host = consumer.call("device", consumer.sample())
    imported = offered.hand_over(None, device=host, copy=case.options["copy"])
    consumer.check_values(imported, offered.expected)


@rule(
    "dtype.import.sub-byte",
    "must",
    header("DLDataType and DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED", "1.1"),
    cases="sub-byte-tensors",
    protocols=CAPSULES,
    vary={"padded": (False, True)},
    memory="host",
)
def sub_byte(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """4- and 6-bit elements are read as packed, or as padded if so flagged, or are refused."""
    if case.dtype not in consumer.capabilities.dtypes or not consumer.has("make"):
        raise Inapplicable(f"{consumer.name} has none of these dtypes")
    own = consumer.read(consumer.new(Native(case.dtype, case.shape, case.elements)), case.dtype)
    if not ctx.observe(NP.array_equal(own, values_of(case))):
        raise Inapplicable("these bits cannot be read back from an array of its own either")
    padded = case.options["padded"]
    imported = reference.lend(consumer, case, exporter=SubByteExporter, padded=padded).hand_over()
    ctx.assume(consumer.call("dtype", imported), case.dtype, "it arrives as another dtype")
    fault = WRONG_VALUES.through("padded" if padded else "packed")
    check_elements(ctx, "bit patterns", consumer.read(imported, case.dtype), values_of(case), fault)
