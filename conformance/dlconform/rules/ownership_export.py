"""How long the memory of an export lives, and who frees it."""

from __future__ import annotations

from itertools import permutations

from dlconform.adapter import BUFFER, DLPACK
from dlconform.cases.model import Native, subscript
from dlconform.reference.consumers import consume, managed_in
from dlconform.reference.memory import condition
from dlconform.reference.process import (
    destroy_while_raising,
    raised,
    release_after_shutdown,
    release_on_native_thread,
)
from dlconform.rules.definition import CAPSULES, operations, rule
from dlconform.rules.sources import array_interface, cuda_interface, pep_3118, python_spec
from dlconform.scenario.endings import Fault, Inapplicable
from dlconform.scenario.expressions import Expr, Lambda, LastUse, Var, lift, together
from dlconform.scenario.party import Party
from dlconform.scenario.steps import (
    AT_MOST,
    STARTS_WITH,
    assume,
    attempt,
    check,
    drop,
    let,
    observe,
    tolerate,
)
from dlconform.scenario.taken import Taken, hold, opening, take, take_offer, window_on
from dlconform.scenario.values import values_of

IMPLEMENTATION = python_spec("Implementation")
RELEASING = pep_3118("Releasing the buffer")
RELEASED_BY_CALL = (*CAPSULES, BUFFER)

FREED = Fault("freed", "the exported memory is freed or overwritten while the export is live")


def allocate(producer: Party, case: Native) -> tuple[Var, Var]:
    """The source and its values, in a process that overwrites whatever is freed.

    The values are made first. Made later, they could land in the freed block and pass for it.
    """
    producer.poison_freed_memory()
    values = values_of(case)
    for _, index in case.views:
        values = values[subscript(index)]
    expected = let("values", values, setup=True)
    return producer.make(case), expected


def arrives_whole(taken: Taken, values: Var) -> None:
    assume(lift(condition)(taken.array, values), "intact", "the export is wrong from the start")


def check_no_leak(producer: Party, action: Expr, case: Native, fault: Fault) -> None:
    allowed = case.size * case.type.itemsize // 4
    leak = producer.leak_per_call(action, 8, allowed)
    check("bytes kept per array", lift(round)(leak, -5), allowed, fault, AT_MOST)


@rule(
    "ownership.export.outlives-source",
    "must",
    IMPLEMENTATION,
    array_interface("data"),
    cuda_interface("Lifetime management"),
    RELEASING,
    cases="allocations",
)
def outlives_source(producer: Party, case: Native) -> None:
    """Exported memory keeps its values after the source is gone, until it is released."""
    source, values = allocate(producer, case)
    offer = attempt("offer", producer.export(source, legacy=case.legacy))
    taken = hold(attempt("export", opening(producer, offer)))
    arrives_whole(taken, values)
    # A capsule stays, since dropping it is the business of `consumed-capsule`.
    drop(source, *([] if producer.protocol in CAPSULES else [offer]))
    producer.churn(case)
    taken.check_intact(values, FREED)


@rule(
    "ownership.export.source-usable",
    "must",
    python_spec("Semantics"),
    RELEASING,
    cases="allocations",
    protocols=RELEASED_BY_CALL,
)
def source_usable(producer: Party, case: Native) -> None:
    """The source keeps working after a consumer has taken and released it."""
    source, values = allocate(producer, case)
    take(producer, source, case).release()
    producer.churn(case)
    fault = Fault("source-broken", "releasing an export breaks its source")
    found = attempt("found", producer.read(source), fault)
    check("source", lift(condition)(found, values), "intact", fault)


@rule(
    "ownership.export.releases",
    "must",
    IMPLEMENTATION,
    RELEASING,
    cases="megabyte",
    protocols=RELEASED_BY_CALL,
)
def releases(producer: Party, case: Native) -> None:
    """Releasing an export lets go of the source, so that nothing leaks."""
    cycle = opening(producer, producer.export(producer.new(case), legacy=case.legacy)).release()
    attempt(None, cycle)
    check_no_leak(
        producer, cycle, case, Fault("leak", "a released export keeps its source's memory")
    )


@rule(
    "ownership.export.unconsumed-capsule",
    "must",
    IMPLEMENTATION,
    cases="megabyte",
    protocols=(DLPACK,),
)
def unconsumed_capsule(producer: Party, case: Native) -> None:
    """Dropping a capsule that nobody consumed releases it."""
    export = producer.export(producer.new(case), legacy=case.legacy)
    attempt(None, export)
    check_no_leak(
        producer, export, case, Fault("leak", "an unconsumed capsule keeps its source's memory")
    )


@rule(
    "ownership.export.consumed-capsule",
    "must",
    IMPLEMENTATION,
    cases="allocations",
    protocols=(DLPACK,),
)
def consumed_capsule(producer: Party, case: Native) -> None:
    """Dropping a capsule that a consumer has renamed releases nothing."""
    source, values = allocate(producer, case)
    capsule = attempt("capsule", producer.export(source, legacy=case.legacy))
    window = let("window", hold(let("export", opening(producer, capsule))).array)
    drop(source)
    producer.churn(case)
    state = lift(condition)(window, values)
    assume(state, "intact", "the export does not outlive its source")
    drop(capsule)
    producer.churn(case)
    check("exported memory", state, "intact", FREED)


@rule(
    "ownership.export.independent-exports",
    "must",
    IMPLEMENTATION,
    RELEASING,
    cases="allocations",
    protocols=RELEASED_BY_CALL,
    vary={"order": list(permutations(range(3)))},
)
def independent_exports(producer: Party, case: Native) -> None:
    """Several exports of one array can be released in any order."""
    source, values = allocate(producer, case)
    exports = [take(producer, source, case) for _ in range(3)]
    arrives_whole(exports[0], values)
    drop(source)
    first, second, last = (exports[index] for index in case.options["order"])
    for released, survivor in ((first, second), (second, last)):
        released.release()
        producer.churn(case)
        survivor.check_intact(values, FREED)


@rule("ownership.export.borrow", "should", cases="allocations", protocols=(DLPACK,))
def borrow(producer: Party, case: Native) -> None:
    """Reading the `DLTensor` of an unconsumed capsule leaves it valid and consumable.

    This is what a C kernel does. The source is dropped first, as a temporary would be.
    """
    source, values = allocate(producer, case)
    capsule = attempt("capsule", producer.export(source, legacy=case.legacy))
    drop(source)
    for _ in range(2):
        producer.churn(case)
        window = window_on(producer, lift(managed_in)(capsule).dl_tensor)
        check("borrowed memory", lift(condition)(window, values), "intact", FREED)
    take_offer(producer, capsule).check_intact(values, FREED)


def last_owner(producer: Party, case: Native) -> Taken:
    """An export whose deleter will have the source to free."""
    source = producer.make(case)
    taken = take(producer, source, case)
    if not observe(taken.export.managed.deleter):
        raise Inapplicable("the deleter is NULL")
    drop(source)
    return taken


@rule(
    "ownership.export.foreign-thread",
    "must",
    IMPLEMENTATION,
    cases="one-array",
    protocols=CAPSULES,
    debug_allocator=True,
)
def foreign_thread(producer: Party, case: Native) -> None:
    """The deleter works on a native thread that does not hold the GIL.

    It runs under Python's debug allocator, which aborts when it is used without the GIL.
    """
    taken = last_owner(producer, case)
    taken.release(lift(release_on_native_thread)(taken.export.managed))
    producer.churn(case)


@rule(
    "ownership.export.after-shutdown", "hazard", cases="one-array", protocols=CAPSULES, exits=True
)
def after_shutdown(producer: Party, case: Native) -> None:
    """The deleter returns when it is called after the interpreter has finalised.

    That happens when a consumer keeps the tensor in a C++ static.
    """
    taken = last_owner(producer, case)
    taken.release(lift(release_after_shutdown)(taken.export.managed))


@rule(
    "ownership.export.pending-exception",
    "hazard",
    cases="one-array",
    protocols=(DLPACK,),
    vary={"consumed": (False, True)},
)
def pending_exception(producer: Party, case: Native) -> None:
    """Destroying a capsule, consumed or not, leaves a pending exception as it was.

    A consumer that refuses a tensor drops the capsule while its own exception is pending.
    """
    capsule = producer.export(producer.new(case), legacy=case.legacy)
    attempt(None, capsule)
    if case.options["consumed"]:
        capsule = lift(_consumed)(capsule)
    outcome = lift(raised)(Lambda(lift(destroy_while_raising)(Lambda(capsule))))
    fault = Fault("exception-lost", "destroying a capsule loses the pending exception")
    check("exception", outcome, "ZeroDivisionError", fault, STARTS_WITH)


def _consumed(capsule: object) -> object:
    consume(capsule)
    return capsule


@rule(
    "ownership.export.metadata-stable",
    "hazard",
    cases="matrices",
    protocols=RELEASED_BY_CALL,
    vary=operations("reshapes"),
)
def metadata_stable(producer: Party, case: Native) -> None:
    """An export keeps its shape and strides when the source is reshaped or transposed in place."""
    operation = case.options["operation"]
    source = producer.make(case)
    taken = take(producer, source, case)
    metadata = together(taken.array.shape, taken.array.strides)
    before = observe(metadata)
    tolerate(producer.call(operation, source))
    fault = Fault(
        "metadata-changed", "changing the source changes a live export's shape or strides"
    )
    check("shape and strides in bytes", metadata, before, fault.through(operation))


@rule(
    "ownership.export.storage-stable",
    "hazard",
    cases="allocations",
    vary=operations("moves-storage"),
)
def storage_stable(producer: Party, case: Native) -> None:
    """Resizing, moving, donating or deleting the source leaves exported memory as it is.

    Refusing the operation is fine. Explicit opt-outs, such as `refcheck=False`, are not tried.
    """
    operation = case.options["operation"]
    source, values = allocate(producer, case)
    taken = take(producer, source, case)
    arrives_whole(taken, values)
    window = let("window", taken.array)
    tolerate(LastUse(lift(getattr(producer.adapter, operation)), source))
    drop(source)
    producer.churn(case)
    state = lift(condition)(window, values)
    check("exported memory", state, "intact", FREED.through(operation))
