"""Whether a consumer reads the elements that a tensor addresses."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from dlconform.adapter import ARRAY_METHOD, BUFFER, INTERFACE, Route
from dlconform.arrays.layouts import packed
from dlconform.cases.model import Tensor
from dlconform.expressions import Expr, Var, assign, evaluate
from dlconform.rules.candidates import PLAIN_IMPORT
from dlconform.rules.definition import CAPSULES, Bare, Execution, Follows, Role, rule
from dlconform.rules.misreads import ignored_field, naming_the_cause
from dlconform.rules.sources import header, interfaces, pep_3118
from dlconform.scenario.capabilities import Ability
from dlconform.scenario.context import CaseContext
from dlconform.scenario.exits import Inapplicable, Refused
from dlconform.scenario.faults import (
    WRONG_SHAPE,
    WRONG_VALUES,
    Fault,
    loud,
)
from dlconform.scenario.framework import Framework
from dlconform.scenario.layout import Layout
from dlconform.scenario.reference import Reference
from dlconform.scenario.values import NP

STRIDES = (
    header("DLTensor.strides", "0.3"),
    *interfaces("strides"),
    pep_3118("The Py_buffer struct"),
)
SHAPE = (header("DLTensor.shape"), *interfaces("shape"), pep_3118("The Py_buffer struct"))
ALIGNMENT = header("DLTensor.data", "0.7").disputed("https://github.com/dmlc/dlpack/issues/99")
#: The protocols that count addresses and strides in bytes.
BYTEWISE = (INTERFACE, BUFFER, ARRAY_METHOD)

#: The value of the last element of a large tensor. All the others are 0.
LAST = 7
#: This many exchanges in a row pass the usual sizes of a cache, up to 1,024.
REPEATS = 1100
#: The highest rank that NumPy and the buffer protocol allow. DLPack requires none in particular.
USUAL_MAX_RANK = 64

#: How a rule that only reads the values applies to a library with no Python binding.
_BY_ONE_READER = Bare("reads", needs=(Ability.READS,))
_BY_EVERY_READER = Bare("reads", needs=(Ability.READS,), every_reader=True)

#: Each framework, route, dtype and kind of capsule with which this worker has imported a vector.
_vectors_taken: set[tuple[str, Route, str, bool]] = set()


def after_misreading(rule: str) -> list[Follows]:
    """List what else befalls a route that looks for a layout's elements in the wrong places."""
    kinds = "crash", "unusable"
    return [Follows(kind, rule, WRONG_VALUES.kind, when="same-layout") for kind in kinds]


def reads_right(
    reference: Reference, consumer: Framework, case: Tensor, refusal: Fault | None = None
) -> None:
    """Lend a tensor to the consumer, and check the values that it sees."""
    offered = reference.lend(consumer, case)
    imported = offered.hand_over(refusal)
    with naming_the_cause(lambda: ignored_field(offered, imported)):
        consumer.check_values(imported, offered.expected)
    consumer.check_computed(imported, offered.expected)
    offered.check_unchanged()


def accepts_and_reads_right(
    ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor
) -> None:
    """Check a layout that we recommend accepting. Only a refusal of the layout itself counts."""
    limits = consumer.capabilities.limits
    if not limits.has_rank(case.shape):
        return reads_right(reference, consumer, case)
    vector = Tensor(case.dtype, limits.shape_for((2,)), legacy=case.legacy)
    taken = consumer.name, consumer.way_in, case.dtype, case.legacy
    control = None if taken in _vectors_taken else reference.lend(consumer, vector)
    try:
        if control is not None:
            ctx.observe(control.importing())
            _vectors_taken.add(taken)
        if limits.ranks and consumer.has("make"):  # Its other limits may exclude such an array.
            ctx.observe(consumer.call("make", NP.zeros(case.shape, case.dtype)))
    except Exception:
        return reads_right(reference, consumer, case)
    advice = "accepting it is dlconform's own recommendation"
    summary = f"the tensor is refused; {advice}"
    return reads_right(
        reference,
        consumer,
        case,
        loud("refused", summary, "should").titled(f"it is refused; {advice}"),
    )


@rule(
    "layout.import.compact",
    "must",
    *STRIDES,
    cases="compact",
    bare=_BY_ONE_READER,
    role=Role(plainest=Tensor()),
    # A route that reads no format takes the memory as bare bytes, which have no shape either.
    follows=[Follows("wrong-shape", "dtype.import.values", "wrong-dtype", when="most-dtypes")],
)
def compact(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """Row-major data is read right, with explicit strides and with NULL ones.

    NULL strides come only in capsules older than version 1.2. A refusal is a warning, unless the
    same dtype is refused as a vector too.
    """
    accepts_and_reads_right(ctx, reference, consumer, case)


@rule(
    "layout.import.size-one-strides",
    "must",
    *STRIDES,
    cases="size-one-strides",
    bare=_BY_ONE_READER,
)
def size_one_strides(
    ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor
) -> None:
    """Any stride on an axis of length 1 is still compact. A refusal is a warning."""
    accepts_and_reads_right(ctx, reference, consumer, case)


@rule(
    "layout.import.permuted",
    "must",
    *STRIDES,
    cases="permuted",
    follows=after_misreading("layout.import.permuted"),
    bare=_BY_EVERY_READER,
)
def permuted(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """Every order of axes is read right."""
    reads_right(reference, consumer, case)


@rule(
    "layout.import.stepped",
    "must",
    *STRIDES,
    cases="stepped",
    follows=after_misreading("layout.import.stepped"),
    bare=_BY_EVERY_READER,
)
def stepped(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """Gaps between elements and between rows are read right."""
    reads_right(reference, consumer, case)


@rule(
    "layout.import.negative-strides",
    "must",
    *STRIDES,
    cases="negative-strides",
    follows=after_misreading("layout.import.negative-strides"),
    bare=_BY_EVERY_READER,
)
def negative_strides(
    ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor
) -> None:
    """Reversed axes are read right."""
    reads_right(reference, consumer, case)


@rule(
    "layout.import.broadcast",
    "must",
    *STRIDES,
    cases="broadcast",
    follows=after_misreading("layout.import.broadcast"),
    bare=_BY_EVERY_READER,
)
def broadcast(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """Zero and overlapping strides are read right."""
    reads_right(reference, consumer, case)


@rule(
    "layout.import.byte-offset",
    "must",
    header("DLTensor.byte_offset"),
    cases="byte-offset",
    protocols=CAPSULES,
    bare=_BY_EVERY_READER,
)
def byte_offset(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """`byte_offset` is honoured, for 0-d tensors too."""
    reads_right(reference, consumer, case)


@rule("layout.import.misaligned", "should", ALIGNMENT, cases="misaligned", bare=_BY_ONE_READER)
def misaligned(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """Data that is aligned only as far as C requires for its type is read and computed on right.

    The header asks producers for 256 bytes, notes that they do not keep to it, and advises
    consumers not to rely on it.
    """
    reads_right(reference, consumer, case)


@rule("layout.import.unaligned", "should", cases="unaligned", protocols=BYTEWISE, memory="host")
def unaligned(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """Data that lacks the alignment of its type is read and computed on right, or refused.

    NumPy makes such arrays of a buffer at an odd offset, such as a file after its header.
    """
    reads_right(reference, consumer, case)


@rule("layout.import.padded", "must", *STRIDES, cases="padded", protocols=BYTEWISE, memory="host")
def padded(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """Strides that are not whole elements, as in a field of packed records, are read right."""
    reads_right(reference, consumer, case)


@rule("layout.import.zero-dim", "must", *SHAPE, cases="zero-dim", bare=_BY_ONE_READER)
def zero_dim(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """0-d tensors are read right, with NULL shape and strides too. A refusal is a warning."""
    accepts_and_reads_right(ctx, reference, consumer, case)


@rule(
    "layout.import.empty",
    "must",
    *SHAPE,
    cases="empty",
    bare=_BY_ONE_READER,
    follows=[Follows("refused", "layout.import.size-one-strides", when="same-exception")],
)
def empty(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """Empty tensors keep their shape, with any strides and NULL data. A refusal is a warning."""
    accepts_and_reads_right(ctx, reference, consumer, case)


@rule(
    "layout.import.mixed",
    "must",
    *STRIDES,
    cases="tensor-triples",
    bare=_BY_EVERY_READER,
    role=Role(general=True),
)
def mixed(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """Combinations of layout features, dtypes and sizes are read right, at ranks 0 to 6.

    Each feature is first probed alone, and those that fail are left out.
    """
    reads_right(reference, consumer, case)


@rule(
    "layout.import.high-rank",
    "must",
    header("DLTensor.ndim").only(lambda case, fault: len(case.shape) <= USUAL_MAX_RANK),
    cases="high-rank",
    bare=_BY_ONE_READER,
)
def high_rank(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """Ranks up to 64 and beyond are read right or refused.

    The header requires no particular rank, so beyond 64 this is dlconform's own recommendation.
    """
    if not consumer.protocol.uses_capsules:
        if len(case.shape) > 32:
            raise Inapplicable("the reference describes higher ranks only in capsules")
        return reads_right(reference, consumer, case)
    matrix = replace(case, shape=case.shape[-2:])  # NumPy itself stops at rank 32 or 64.
    offered = reference.lend(consumer, matrix, shape=case.shape, strides=packed(case.shape))
    imported = offered.hand_over()
    ctx.check("shape", ctx.attempt("shape", consumer.shape(imported)), case.shape, WRONG_SHAPE)
    try:
        values = ctx.attempt("values", consumer.read(imported))
    except Refused:
        if len(case.shape) > 32:
            return None
        raise
    expected = ctx.observe(offered.tensor.ravel().tolist())
    return ctx.check("values", values.ravel().tolist(), expected, WRONG_VALUES)


def import_large(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> Var:
    """Import a tensor that spans gigabytes of untouched pages."""
    if case.size > 2:
        small = reference.lend(consumer, replace(case, shape=(*case.shape[:-1], 256)))
        ctx.assume(small.is_seen_by(small.hand_over()), True, "a copy would take gigabytes")
    offered = reference.lend(consumer, case, sparse=True)
    if case.size:
        ctx.do(assign(offered.tensor, (-1,) * len(case.shape), LAST))
    return offered.hand_over()


@rule(
    "layout.import.large",
    "must",
    *STRIDES,
    cases="large",
    follows=after_misreading("layout.import.large"),
    memory="host",
    bare=Bare("reads_large", needs=(Ability.READS,), every_reader=True),
)
def large(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """Extents, strides and offsets beyond 2^31 and 2^32 survive an import."""
    imported = import_large(ctx, reference, consumer, case)
    shape = (case.size,) if consumer.takes_bytes else case.shape
    ctx.check("shape", consumer.shape(imported), shape, WRONG_SHAPE)
    if case.size == 2:
        ctx.check("values", consumer.read(imported).ravel().tolist(), [0, LAST], WRONG_VALUES)
    elif case.size and consumer.has("index"):
        last = tuple(slice(extent - 1, None) for extent in shape)
        tail = ctx.attempt("tail", consumer.call("index", imported, last))
        ctx.check("last element", consumer.read(tail).ravel().tolist(), [LAST], WRONG_VALUES)


@rule(
    "layout.import.far-elements",
    "must",
    *STRIDES,
    cases="far-elements",
    follows=after_misreading("layout.import.far-elements"),
    memory="host",
)
def far_elements(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """An element is found where its index times its stride passes 2^31 or 2^32 bytes.

    Each extent and stride fits 32 bits, as in a column of a large matrix.
    """
    offered = reference.lend(consumer, case, sparse=True)
    ctx.do(assign(offered.tensor, ..., NP.arange(1, case.size + 1).reshape(case.shape)))
    imported = offered.hand_over()
    consumer.check_values(imported, offered.expected)
    consumer.check_computed(imported, offered.expected)


@rule(
    "layout.import.in-bounds",
    "must",
    *SHAPE,
    given="that ends where its memory does",
    cases="at-guard-page",
    memory="host",
    bare=_BY_ONE_READER,
)
def in_bounds(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """Reading a tensor that ends at a guard page does not fault."""
    reads_right(reference, consumer, case)


@rule(
    "layout.import.repeated",
    "must",
    *STRIDES,
    cases="plain-tensor",
    bare=_BY_ONE_READER,
    execution=Execution(repeats=REPEATS),
)
def repeated(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """A plain tensor is read right however many imports the process has made before.

    It is imported 1,100 times, or for three seconds. That shows a fault which strikes only now and
    then, or once a counter or a cache is full.
    """
    offered = reference.lend(consumer, case)
    consumer.check_values(offered.hand_over(), offered.expected)


#: Other ways to describe a square float32 matrix, all of which start at its first element.
REDESCRIPTIONS: dict[str, Callable[[Expr], Expr]] = {
    "values": lambda matrix: matrix,
    "shape": lambda matrix: matrix.reshape(2, -1),
    "length": lambda matrix: matrix[:2],
    "strides": lambda matrix: matrix.T,
    "dtype": lambda matrix: matrix.view("int32"),
}


@rule(
    "layout.import.same-memory",
    "must",
    *STRIDES,
    given="in memory that was imported before",
    cases="square",
    vary={"other": tuple(REDESCRIPTIONS), "first import": ("held", "dropped")},
)
def same_memory(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """Memory that was imported before is read anew, by the description that it has now.

    The second tensor has the address of the first, but other values, shape, strides or dtype.
    """
    ctx.set_owner(None, [(consumer.name, each) for each in (PLAIN_IMPORT, permuted.id)])
    first = reference.lend(consumer, case)
    earlier = first.hand_over()
    ctx.do(consumer.read(earlier))
    if case.options["first import"] == "dropped":
        ctx.drop(earlier, first.exporter)
    ctx.do(assign(first.tensor, ..., first.tensor + 100))
    tensor = ctx.let("other", REDESCRIPTIONS[case.options["other"]](first.tensor))
    array = evaluate(tensor)
    strides = tuple(stride // array.itemsize for stride in array.strides)
    other = replace(case, dtype=array.dtype.name, shape=array.shape, strides=strides)
    second = reference.lend(consumer, other, over=Layout(first.memory, tensor))
    consumer.check_values(second.hand_over(), second.expected)
