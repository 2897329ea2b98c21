"""When a consumer releases what it was lent."""

from __future__ import annotations

import mmap
from contextlib import suppress
from dataclasses import replace
from itertools import permutations
from typing import Any

from dlconform.adapter import BUFFER, CUDA_INTERFACE, DLPACK, INTERFACE, Route
from dlconform.cases.model import Tensor
from dlconform.expressions import Lambda, Var, lift
from dlconform.reference.consumers import name_of
from dlconform.reference.memory import aligned_bytearray, overrun, same_values, sees_writes
from dlconform.reference.process import settled
from dlconform.reference.producers import (
    NullDeleterExporter,
    RecordingExporter,
    UsedCapsuleExporter,
)
from dlconform.rules.definition import (
    CAPSULES,
    Bare,
    Execution,
    Follows,
    Role,
    consumes,
    operations,
    rule,
)
from dlconform.rules.ownership_export import RELEASED_BY_CALL
from dlconform.rules.sources import array_interface, cuda_interface, header, pep_3118, python_spec
from dlconform.scenario.capabilities import Ability, Capabilities
from dlconform.scenario.context import CaseContext
from dlconform.scenario.exits import Inapplicable, Refused
from dlconform.scenario.faults import (
    CORRUPTION,
    Fault,
    leak,
    use_after_free,
)
from dlconform.scenario.framework import Framework
from dlconform.scenario.measures import exception_of, leak_of
from dlconform.scenario.offered import OfferedTensor
from dlconform.scenario.reference import Reference
from dlconform.scenario.relations import AT_MOST, INSTANCE_OF, ONE_OF
from dlconform.scenario.values import NP, check_elements, snapshot

IMPLEMENTATION = python_spec("Implementation")
SOURCES = (IMPLEMENTATION, array_interface("data"), pep_3118("Releasing the buffer"))
USERS_DUTY = cuda_interface("Lifetime management, which leaves this to the user", "hazard")
RELEASED_EARLY = use_after_free(
    "early-release", "the import lets go of the tensor while it still reads its memory"
)


@rule(
    "ownership.import.renames-capsule",
    "must",
    IMPLEMENTATION,
    cases="any-tensor",
    protocols=(DLPACK,),
    needs=(consumes,),
)
def renames_capsule(
    ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor
) -> None:
    """A consumed capsule is renamed, so that its destructor leaves the tensor alone.

    That is only a warning where the consumer copies the data and the tensor is released once.
    """
    offered = reference.lend(consumer, case, exporter=RecordingExporter, counted=True)
    imported = offered.hand_over()
    name = ctx.let("name", lift(name_of)(offered.exporter.capsule))
    names = ("used_dltensor", "used_dltensor_versioned")
    fault = Fault("not-renamed", "a consumed capsule is not renamed")
    if ctx.observe(name) not in names and is_copy_released_once(ctx, offered, imported):
        summary = "a capsule is not renamed, though its data is copied and it is released only once"
        fault = Fault(fault.kind, summary, "should")
    ctx.check("capsule name", name, names, fault, ONE_OF)


def is_copy_released_once(ctx: CaseContext, offered: OfferedTensor, imported: Var) -> bool:
    """Say whether the import is a copy, and the tensor released once when it and the capsule go."""
    if ctx.observe(offered.is_seen_by(imported)):
        return False
    ctx.drop(imported, offered.exporter)
    assert offered.counter is not None
    outstanding = offered.counter.outstanding
    nudges = [Lambda(offered.consumer.sample())] if offered.consumer.has("make") else []
    ctx.observe(lift(settled)(Lambda(outstanding), ctx.release_timeout, *nudges))
    return bool(ctx.observe(outstanding) == 0)


@rule(
    "ownership.import.releases-once",
    "must",
    *SOURCES,
    cases="mixed",
    bare=Bare("releases_once", needs=(Ability.OWNS,)),
    role=Role(crash_explains=CORRUPTION),
    follows=[Follows("double-release", "ownership.import.renames-capsule", "not-renamed")],
)
def releases_once(
    ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor
) -> None:
    """An import is released exactly once, an empty one with NULL data included."""
    offered = reference.lend(consumer, case, counted=True)
    ctx.drop(offered.hand_over(), offered.exporter)
    offered.check_released_once()


@rule(
    "ownership.import.no-leak",
    "should",
    cases="one-tensor",
    protocols=(INTERFACE, CUDA_INTERFACE),
    execution=Execution(alone_on_device=True, long=True),
    follows=[Follows("leak", "ownership.import.releases-once")],
)
def no_leak(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """Thousands of imports, each from an interface of its own, leave memory flat."""
    tensor = reference.lend(consumer, case).tensor
    exporter = consumer.protocol.exporter(tensor, case, ctx.device, None)
    importing = consumer.importing(
        reference.offering(exporter, consumer.way_in), case.dtype, case.shape
    )
    ctx.attempt(None, importing)
    kept = leak_of(ctx, importing, calls=1000, allowed=16, unit=10)
    ctx.check("bytes kept per import", kept, 20, leak("every import leaks memory"), AT_MOST)


@rule(
    "ownership.import.no-early-release",
    "must",
    *SOURCES,
    USERS_DUTY,
    cases="strided",
    vary={"holder": ("import", "view", "re-export")},
    bare=Bare("no_early_release", needs=(Ability.OWNS, Ability.READS)),
    role=Role(every_call=True, crash_explains=CORRUPTION),
    follows=[Follows("early-release", "ownership.import.renames-capsule", "not-renamed")],
)
def no_early_release(
    ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor
) -> None:
    """Nothing is released while the import, a view of it or a re-export still uses the memory.

    The producer overwrites its memory on release. A consumer that has made a copy may release
    at once. The CUDA array interface leaves it to the user to keep the producer alive, so there
    this is a hazard.
    """
    offered = reference.lend(consumer, case, poisoned=True)
    expected = snapshot(ctx, "values", offered.expected)
    imported = offered.hand_over()
    values = consumer.read(imported)
    if case.options["holder"] == "view":
        if not consumer.has("index") or not case.shape:
            raise Inapplicable("the framework has no views")
        view = ctx.let("view", consumer.call("index", imported, (slice(None),)))
        if ctx.observe(consumer.shape(view)) != ctx.observe(consumer.shape(imported)):
            raise Inapplicable("the framework's own slicing loses elements before any release")
        values = consumer.read(view)
    elif case.options["holder"] == "re-export":
        exporter = consumer.using_any()
        # An export that does not outlive its source lets go of any memory, imported or not.
        ctx.set_owner(
            None, [(consumer.name, "ownership.export.outlives-source", exporter.protocol.name)]
        )
        values = reference.take(exporter, imported).array
        if ctx.observe(values.dtype.hasobject):
            raise Inapplicable("the import leaves as objects, which are not compared")
    ctx.drop(offered.exporter, *([] if case.options["holder"] == "import" else [imported]))
    ctx.collect()
    ctx.do(consumer.sample())
    check_elements(ctx, "values", consumer.shaped(values), expected, RELEASED_EARLY)


@rule(
    "ownership.import.independent-imports",
    "must",
    *SOURCES,
    given="that is imported three times",
    cases="one-tensor",
    protocols=RELEASED_BY_CALL,
    vary={"order": list(permutations(range(3)))},
    follows=[
        Follows("leak", "ownership.import.releases-once"),
        Follows("double-release", "ownership.import.releases-once"),
        Follows("early-release", "ownership.import.no-early-release"),
    ],
)
def independent_imports(
    ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor
) -> None:
    """Several imports of the same memory can be dropped in any order. Each is released once.

    A consumer that keeps its deleters by the address of the data fails this, and no rule about a
    single import.
    """
    alone = "ownership.import.releases-once", "ownership.import.no-early-release"
    ctx.set_owner(None, [(consumer.name, each) for each in alone])
    offered = reference.lend(consumer, case, poisoned=True)
    expected = snapshot(ctx, "values", offered.expected)
    imports = [offered.hand_over() for _ in range(3)]
    right = lift(same_values)(consumer.read(imports[0]), expected)
    ctx.assume(right, True, "the import is wrong from the start", control=True)
    ctx.drop(offered.exporter)
    first, second, last = (imports[index] for index in case.options["order"])
    for dropped, survivor in ((first, second), (second, last)):
        ctx.drop(dropped)
        ctx.collect()
        check_elements(ctx, "values", consumer.read(survivor), expected, RELEASED_EARLY)
    ctx.drop(last)
    offered.check_released_once()


def oddities(capabilities: Capabilities, route: Route) -> list[str]:
    """List what may be refused besides the layout: an unknown type code, and several lanes."""
    return ["none", "code", "lanes"] if route.protocol == DLPACK else ["none"]


@rule(
    "ownership.import.releases-on-refusal",
    "must",
    *SOURCES,
    given="that it refuses",
    cases="strided",
    # The C table takes ownership, but does not say who has it after a failure.
    protocols=(DLPACK, INTERFACE, BUFFER, CUDA_INTERFACE),
    vary={"oddity": oddities},
    bare=Bare("releases_on_refusal", needs=(Ability.OWNS,), also_refused=True),
    follows=[
        Follows("leak", "ownership.import.releases-once"),
        Follows("double-release", "ownership.import.releases-once"),
    ],
)
def releases_on_refusal(
    ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor
) -> None:
    """A refused tensor is released exactly once, by the consumer or by the capsule."""
    code, bits, _ = case.type.triple
    dtype = {"code": (200, bits, 1), "lanes": (code, bits // 2, 2)}.get(case.options["oddity"])
    odd: dict[str, Any] = {"dtype": dtype} if dtype else {}
    offered = reference.lend(consumer, case, counted=True, **odd)
    with suppress(Refused):
        ctx.attempt(None, offered.importing())
        raise Inapplicable("nothing that was offered is refused")
    ctx.drop(offered.exporter)
    offered.check_released_once()


@rule(
    "ownership.import.null-deleter",
    "must",
    header("DLManagedTensor.deleter"),
    given="with a NULL deleter",
    cases="any-tensor",
    protocols=CAPSULES,
    bare=Bare("null_deleter", needs=(Ability.OWNS,)),
)
def null_deleter(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """A NULL deleter is not called."""
    offered = reference.lend(consumer, case, exporter=NullDeleterExporter)
    imported = offered.hand_over()
    consumer.check_values(imported, offered.expected)
    ctx.drop(imported)
    consumer.churn(case)


@rule(
    "ownership.import.used-capsule",
    "hazard",
    given="in a capsule that is already consumed",
    cases="one-tensor",
    protocols=(DLPACK,),
    needs=(consumes,),
    follows=[Follows("accepted", "ownership.import.renames-capsule", "not-renamed")],
)
def used_capsule(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """A capsule that was already consumed is refused. Two owners would free it twice."""
    reference.lend(consumer, case).hand_over()  # Or refusing every such tensor would pass.
    offered = reference.lend(consumer, case, exporter=UsedCapsuleExporter)
    fault = Fault("accepted", "a capsule that was already consumed is accepted")
    ctx.check("exception", exception_of(offered.importing()), Exception, fault, INSTANCE_OF)


@rule("ownership.import.resize", "hazard", cases="one-tensor", vary=operations("grows"))
def resize(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """Growing an import, successfully or not, never leaves it reaching past the lent memory."""
    operation = case.options["operation"]
    offered = reference.lend(consumer, case)
    imported = offered.hand_over()
    before = ctx.observe(consumer.shape(imported))
    done = ctx.tolerate(consumer.call(operation, imported))
    if done and ctx.observe(consumer.shape(imported)) == before:
        raise Inapplicable("the operation does not grow this array")
    window = reference.take(consumer.using_any(), imported).array
    fault = Fault(
        "overrun", "after growing, or a refusal to, the import reaches past the lent memory"
    )
    fault = fault.titled("the result reaches past the end of the source").through(operation)
    ctx.check("bytes past the end", lift(overrun)(window, offered.memory), 0, fault)


@rule(
    "ownership.import.holds-buffer",
    "must",
    pep_3118("Releasing the buffer"),
    given="that is a `{owner}`",
    cases="bytes",
    protocols=(BUFFER,),
    vary={"owner": ("bytearray", "mmap")},
    # It compares no values, so it also serves a route that takes bytes for another dtype.
    role=Role(probes=False),
    follows=[Follows("crash", "dtype.import.values")],
)
def holds_buffer(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """A buffer stays acquired while its memory is in use.

    Only that stops a `bytearray` from being resized, or an `mmap` closed, under the import.
    """
    if case.options["owner"] == "mmap":
        owner = ctx.let("owner", lift(mmap).mmap(-1, case.size), setup=True)
        free = owner.close()
    else:
        owner = ctx.let("owner", lift(aligned_bytearray)(case.size), setup=True)
        free = owner.clear()
    imported = ctx.attempt("imported", consumer.importing(owner, case.dtype, case.shape))
    consumer.wait(imported)
    shared = lift(sees_writes)(NP.frombuffer(owner, "uint8"), Lambda(consumer.read(imported)))
    ctx.assume(shared, True, "the import is a copy")
    fault = use_after_free(
        "buffer-released", "the buffer is released, so its owner can free it under the import"
    )
    # Nothing is freed unless the owner is told to, so it explains no other failure.
    fault = replace(fault, symptom=None, explains=())
    ctx.check("freeing the owner", exception_of(free), BufferError, fault, INSTANCE_OF)
