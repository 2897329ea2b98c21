"""How long the memory of an export lives, and who frees it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import permutations

from dlconform.adapter import BUFFER, DLPACK
from dlconform.cases.model import Native
from dlconform.expressions import Expr, Lambda, LastUse, Var, lift, together
from dlconform.reference.consumers import consume, managed_in
from dlconform.reference.memory import condition
from dlconform.reference.process import (
    destroy_while_raising,
    release_after_shutdown,
    release_on_native_thread,
)
from dlconform.rules.definition import CAPSULES, Bare, Execution, Follows, Role, operations, rule
from dlconform.rules.sources import (
    LIFETIME,
    NO_SOURCE,
    pep_3118,
    python_spec,
)
from dlconform.scenario.capabilities import Ability
from dlconform.scenario.consumed import ConsumedExport
from dlconform.scenario.context import CaseContext
from dlconform.scenario.exits import Inapplicable
from dlconform.scenario.faults import (
    CORRUPTION,
    Fault,
    leak,
    lost_memory,
    loud,
    use_after_free,
)
from dlconform.scenario.framework import Framework
from dlconform.scenario.measures import exception_of, leak_of, poison_the_heap
from dlconform.scenario.reference import Reference
from dlconform.scenario.relations import AT_MOST, INSTANCE_OF
from dlconform.scenario.values import viewed_values

IMPLEMENTATION = python_spec("Implementation")
RELEASING = pep_3118("Releasing the buffer")
RELEASED_BY_CALL = (*CAPSULES, BUFFER)

FREED = use_after_free("freed", "the memory of a live export is freed or overwritten")


def allocate(ctx: CaseContext, producer: Framework, case: Native) -> tuple[Var, Var]:
    """Make the source and its values, in a process that overwrites whatever is freed.

    The values are made first. Made later, they could land in the freed block and pass for it.
    """
    poison_the_heap(ctx)
    expected = ctx.let("values", viewed_values(case), setup=True)
    return producer.make(case), expected


def builds_on_lifetime(producer: Framework) -> None:
    """Say that an export which does not outlive its source would explain a failure here."""
    producer.ctx.set_owner(None, [(producer.name, "ownership.export.outlives-source")])


def arrives_whole(ctx: CaseContext, taken: ConsumedExport, values: Var) -> None:
    """End the case if the export is wrong before anything is released."""
    ctx.assume(
        lift(condition)(taken.array, values),
        "intact",
        "the export is wrong from the start",
        control=True,
    )


def check_no_leak(
    producer: Framework, use: Callable[[Expr], Expr], case: Native, fault: Fault
) -> None:
    """Check that new arrays which `use` has had are freed, if those that it never had are."""
    # A source that is kept costs all of its size. Heap fragmentation alone can cost a quarter.
    allowed = case.size * case.type.itemsize // 2
    ctx, array = producer.ctx, producer.new(case)
    measure = partial(leak_of, ctx, calls=8, allowed=allowed, unit=100_000)
    kept = ctx.let("kept", measure(use(array)))
    if ctx.observe(kept) > allowed and ctx.observe(measure(array)) > allowed:
        raise Inapplicable("the framework does not free an array even if it is never exported")
    ctx.check("bytes kept per array", kept, allowed, fault, AT_MOST)


@rule(
    "ownership.export.outlives-source",
    "must",
    *LIFETIME,
    given="that is then deleted",
    cases="allocations",
    bare=Bare("outlives_source", needs=(Ability.KEEPS_SOURCE,)),
    role=Role(crash_explains=CORRUPTION),
)
def outlives_source(
    ctx: CaseContext, producer: Framework, reference: Reference, case: Native
) -> None:
    """Exported memory keeps its values after the source is gone, until it is released."""
    source, values = allocate(ctx, producer, case)
    offer = ctx.attempt("offer", producer.export(source, legacy=case.legacy))
    taken = reference.hold(ctx.attempt("export", reference.importing(offer)))
    arrives_whole(ctx, taken, values)
    # A capsule stays, since dropping it is the business of `consumed-capsule`.
    ctx.drop(source, *([] if producer.protocol.uses_capsules else [offer]))
    producer.churn(case)
    taken.check_intact(values, FREED)


@rule(
    "ownership.export.source-usable",
    "must",
    python_spec("Semantics"),
    RELEASING,
    cases="allocations",
    protocols=RELEASED_BY_CALL,
    bare=Bare("source_usable", needs=(Ability.KEEPS_SOURCE,)),
    role=Role(crash_explains=CORRUPTION),
)
def source_usable(
    ctx: CaseContext, producer: Framework, reference: Reference, case: Native
) -> None:
    """The source keeps working after a consumer has taken and released it."""
    source, values = allocate(ctx, producer, case)
    reference.take(producer, source, case).release()
    producer.churn(case)
    fault = lost_memory("source-broken", "releasing an export breaks its source")
    found = ctx.attempt("found", producer.read(source), fault)
    ctx.check("source", lift(condition)(found, values), "intact", fault)


@rule(
    "ownership.export.releases",
    "must",
    IMPLEMENTATION,
    RELEASING,
    cases="megabyte",
    protocols=RELEASED_BY_CALL,
    bare=Bare("exports_leak", also_tiny=True),
    execution=Execution(alone_on_device=True),
)
def releases(ctx: CaseContext, producer: Framework, reference: Reference, case: Native) -> None:
    """Releasing an export lets go of the source, so that nothing leaks."""

    def cycle(array: Expr) -> Expr:
        return reference.importing(producer.export(array, legacy=case.legacy)).release()

    ctx.attempt(None, cycle(producer.new(case)))
    # Python objects would blur so fine a look.
    if producer.capabilities.lacking(Ability.PYTHON) and case.size < 1000:
        kept = leak_of(ctx, cycle(producer.new(case)), calls=400, allowed=16, unit=10)
        fault = leak("making, exporting and releasing an array leaks memory")
        return ctx.check("bytes kept per array", kept, 20, fault, AT_MOST)
    return check_no_leak(producer, cycle, case, leak("a released export keeps its source's memory"))


@rule(
    "ownership.export.unconsumed-capsule",
    "must",
    IMPLEMENTATION,
    given="whose capsule nobody takes",
    cases="megabyte",
    protocols=(DLPACK,),
    execution=Execution(alone_on_device=True),
    follows=[Follows("leak", "ownership.export.releases")],
)
def unconsumed_capsule(
    ctx: CaseContext, producer: Framework, reference: Reference, case: Native
) -> None:
    """Dropping a capsule that nobody consumed releases it."""
    export = partial(producer.export, legacy=case.legacy)
    ctx.attempt(None, export(producer.new(case)))
    check_no_leak(producer, export, case, leak("an unconsumed capsule keeps its source's memory"))


@rule(
    "ownership.export.consumed-capsule",
    "must",
    IMPLEMENTATION,
    given="whose consumed capsule is dropped",
    cases="allocations",
    protocols=(DLPACK,),
    role=Role(crash_explains=CORRUPTION),
    follows=[Follows("freed", "ownership.export.outlives-source")],
)
def consumed_capsule(
    ctx: CaseContext, producer: Framework, reference: Reference, case: Native
) -> None:
    """Dropping a capsule that a consumer has renamed releases nothing."""
    source, values = allocate(ctx, producer, case)
    capsule = ctx.attempt("capsule", producer.export(source, legacy=case.legacy))
    window = ctx.let(
        "window", reference.hold(ctx.let("export", reference.importing(capsule))).array
    )
    ctx.drop(source)
    producer.churn(case)
    state = lift(condition)(window, values)
    ctx.assume(state, "intact", "the export does not outlive its source")
    ctx.drop(capsule)
    producer.churn(case)
    ctx.check("exported memory", state, "intact", FREED)


@rule(
    "ownership.export.independent-exports",
    "must",
    IMPLEMENTATION,
    RELEASING,
    given="that is exported three times",
    cases="allocations",
    protocols=RELEASED_BY_CALL,
    vary={"order": list(permutations(range(3)))},
    bare=Bare("independent_exports", needs=(Ability.KEEPS_SOURCE,)),
    follows=[Follows("freed", "ownership.export.outlives-source")],
)
def independent_exports(
    ctx: CaseContext, producer: Framework, reference: Reference, case: Native
) -> None:
    """Several exports of one array can be released in any order."""
    source, values = allocate(ctx, producer, case)
    builds_on_lifetime(producer)
    exports = [reference.take(producer, source, case) for _ in range(3)]
    arrives_whole(ctx, exports[0], values)
    ctx.drop(source)
    first, second, last = (exports[index] for index in case.options["order"])
    for released, survivor in ((first, second), (second, last)):
        released.release()
        producer.churn(case)
        survivor.check_intact(values, FREED)


@rule(
    "ownership.export.borrow",
    "should",
    cases="allocations",
    protocols=(DLPACK,),
    follows=[Follows("freed", "ownership.export.outlives-source")],
)
def borrow(ctx: CaseContext, producer: Framework, reference: Reference, case: Native) -> None:
    """Reading the `DLTensor` of an unconsumed capsule leaves it valid and consumable.

    This is what a C kernel does. The source is dropped first, as a temporary would be.
    """
    source, values = allocate(ctx, producer, case)
    capsule = ctx.attempt("capsule", producer.export(source, legacy=case.legacy))
    builds_on_lifetime(producer)
    ctx.drop(source)
    for _ in range(2):
        producer.churn(case)
        window = reference.borrow(lift(managed_in)(capsule).dl_tensor)
        ctx.check("borrowed memory", lift(condition)(window, values), "intact", FREED)
    reference.take_offer(capsule).check_intact(values, FREED)


def last_owner(
    ctx: CaseContext, reference: Reference, producer: Framework, case: Native
) -> ConsumedExport:
    """Make an export whose deleter will have the source to free."""
    source = producer.make(case)
    taken = reference.take(producer, source, case)
    if not ctx.observe(taken.export.managed.deleter):
        raise Inapplicable("the deleter is NULL")
    ctx.drop(source)
    return taken


@rule(
    "ownership.export.foreign-thread",
    "must",
    IMPLEMENTATION,
    given="that is released without the GIL",
    cases="one-array",
    protocols=CAPSULES,
    bare=Bare("foreign_thread"),
    execution=Execution(debug_allocator=True),
)
def foreign_thread(
    ctx: CaseContext, producer: Framework, reference: Reference, case: Native
) -> None:
    """The deleter works on a native thread that does not hold the GIL.

    It runs under Python's debug allocator, which aborts when it is used without the GIL.
    """
    taken = last_owner(ctx, reference, producer, case)
    taken.release(lift(release_on_native_thread)(taken.export.managed))
    producer.churn(case)


@rule(
    "ownership.export.after-shutdown",
    "hazard",
    given="that is released after Python has shut down",
    cases="one-array",
    protocols=CAPSULES,
    execution=Execution(exits=True),
)
def after_shutdown(
    ctx: CaseContext, producer: Framework, reference: Reference, case: Native
) -> None:
    """The deleter returns when it is called after the interpreter has finalised.

    That happens when a consumer keeps the tensor in a C++ static.
    """
    taken = last_owner(ctx, reference, producer, case)
    taken.release(lift(release_after_shutdown)(taken.export.managed))


@rule(
    "ownership.export.pending-exception",
    "should",
    given="whose capsule is destroyed while an exception is pending",
    cases="one-array",
    protocols=(DLPACK,),
    vary={"consumed": (False, True)},
)
def pending_exception(
    ctx: CaseContext, producer: Framework, reference: Reference, case: Native
) -> None:
    """Destroying a capsule, consumed or not, leaves a pending exception as it was.

    A consumer that refuses a tensor drops the capsule while its own exception is pending. If
    that is cleared, the caller gets a `SystemError` in its place.
    """
    capsule = producer.export(producer.new(case), legacy=case.legacy)
    ctx.attempt(None, capsule)
    if case.options["consumed"]:
        capsule = lift(_consumed)(capsule)
    outcome = exception_of(lift(destroy_while_raising)(Lambda(capsule)))
    fault = loud("exception-lost", "destroying a capsule replaces the pending exception")
    ctx.check("exception", outcome, ZeroDivisionError, fault, INSTANCE_OF)


def _consumed(capsule: object) -> object:
    consume(capsule)
    return capsule


@rule(
    "ownership.export.metadata-stable",
    "must",
    pep_3118("The Py_buffer struct"),
    NO_SOURCE,
    cases="matrices",
    protocols=RELEASED_BY_CALL,
    vary=operations("reshapes"),
)
def metadata_stable(
    ctx: CaseContext, producer: Framework, reference: Reference, case: Native
) -> None:
    """An export keeps its shape and strides when the source is reshaped or transposed in place.

    Only the buffer protocol requires it. On the others it is a hazard.
    """
    operation = case.options["operation"]
    source = producer.make(case)
    taken = reference.take(producer, source, case)
    metadata = together(taken.array.shape, taken.array.strides)
    before = ctx.observe(metadata)
    done = ctx.tolerate(producer.call(operation, source))
    if done and ctx.observe(producer.shape(source)) == case.shape:
        raise Inapplicable("the operation leaves this shape as it is")
    fault = Fault(
        "metadata-changed", "changing the source changes a live export's shape or strides"
    )
    ctx.check("shape and strides in bytes", metadata, before, fault.through(operation))


@rule(
    "ownership.export.storage-stable",
    "must",
    pep_3118("Releasing the buffer"),
    NO_SOURCE,
    cases="allocations",
    vary=operations("moves-storage"),
    follows=[Follows("freed", "ownership.export.outlives-source")],
)
def storage_stable(
    ctx: CaseContext, producer: Framework, reference: Reference, case: Native
) -> None:
    """Resizing, moving, donating or deleting the source leaves exported memory as it is.

    Refusing the operation is fine. Explicit opt-outs, such as `refcheck=False`, are not tried.
    Only the buffer protocol requires it. On the others it is a hazard.
    """
    operation = case.options["operation"]
    if case.source:  # The adapter's operations were tried out only on its usual arrays.
        alone = producer.call(operation, producer.new(case))
        ctx.let("unexported", exception_of(alone), setup=True)
    source, values = allocate(ctx, producer, case)
    taken = reference.take(producer, source, case)
    arrives_whole(ctx, taken, values)
    builds_on_lifetime(producer)
    window = ctx.let("window", taken.array)
    ctx.tolerate(LastUse(lift(getattr(producer.adapter, operation)), source))
    ctx.drop(source)
    producer.churn(case)
    state = lift(condition)(window, values)
    ctx.check("exported memory", state, "intact", FREED.through(operation))
