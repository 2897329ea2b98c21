"""When a consumer releases what it was lent."""

from __future__ import annotations

import mmap
from contextlib import suppress
from typing import Any

from dlconform.adapter import BUFFER, CUDA_INTERFACE, DLPACK, INTERFACE, Route
from dlconform.cases.model import Tensor
from dlconform.reference.consumers import name_of
from dlconform.reference.cuda_peers import CudaInterface
from dlconform.reference.memory import aligned_bytearray, overrun, sees_writes
from dlconform.reference.process import raised
from dlconform.reference.producers import (
    Interface,
    NullDeleterProducer,
    RecordingProducer,
    UsedCapsuleProducer,
)
from dlconform.rules.definition import CAPSULES, consumes, operations, rule
from dlconform.rules.sources import array_interface, cuda_interface, header, pep_3118, python_spec
from dlconform.scenario.endings import Fault, Inapplicable, Refused
from dlconform.scenario.expressions import Lambda, evaluate, lift
from dlconform.scenario.lent import lend
from dlconform.scenario.party import Party
from dlconform.scenario.steps import (
    AT_MOST,
    NONE_OF,
    ONE_OF,
    STARTS_WITH,
    assume,
    attempt,
    check,
    collect,
    do,
    drop,
    let,
    tolerate,
)
from dlconform.scenario.survey import Survey
from dlconform.scenario.taken import take
from dlconform.scenario.values import NP

IMPLEMENTATION = python_spec("Implementation")
SOURCES = (IMPLEMENTATION, array_interface("data"), pep_3118("Releasing the buffer"))
USERS_DUTY = cuda_interface("Lifetime management, which leaves this to the user", "hazard")


@rule(
    "ownership.import.renames-capsule",
    "must",
    IMPLEMENTATION,
    cases="tensors",
    protocols=(DLPACK,),
    needs=(consumes,),
)
def renames_capsule(consumer: Party, case: Tensor) -> None:
    """A consumed capsule is renamed, so that its destructor leaves the tensor alone."""
    lent = lend(consumer, case, producer=RecordingProducer)
    lent.hand_over()
    names = ("used_dltensor", "used_dltensor_versioned")
    fault = Fault("not-renamed", "a consumed capsule is not renamed")
    check("capsule name", lift(name_of)(lent.producer.capsule), names, fault, ONE_OF)


@rule("ownership.import.releases-once", "must", *SOURCES, cases="mixed", probes=True)
def releases_once(consumer: Party, case: Tensor) -> None:
    """An import is released exactly once, an empty one with NULL data included."""
    lent = lend(consumer, case, counted=True)
    drop(lent.hand_over(), lent.producer)
    lent.check_released_once()


@rule(
    "ownership.import.no-leak", "should", cases="one-tensor", protocols=(INTERFACE, CUDA_INTERFACE)
)
def no_leak(consumer: Party, case: Tensor) -> None:
    """Thousands of imports, each from an interface of its own, leave memory flat."""
    tensor = lend(consumer, case).tensor
    exporter = lift(CudaInterface if consumer.on_device else Interface)(tensor)
    importing = consumer.importing(consumer.unwrap(exporter), case.dtype, case.shape)
    attempt(None, importing)
    leak = lift(round)(consumer.leak_per_call(importing, 1000, 16), -1)
    check("bytes kept per import", leak, 20, Fault("leak", "every import leaks memory"), AT_MOST)


@rule(
    "ownership.import.no-early-release",
    "must",
    *SOURCES,
    USERS_DUTY,
    cases="tensors",
    vary={"holder": ("import", "view", "re-export")},
)
def no_early_release(consumer: Party, case: Tensor) -> None:
    """Nothing is released while the import, a view of it or a re-export still uses the memory.

    The producer overwrites its memory on release. A consumer that has made a copy may release
    at once. The CUDA array interface leaves it to the user to keep the producer alive, so there
    this is a hazard.
    """
    lent = lend(consumer, case, poisoned=True)
    expected = evaluate(lent.expected).tolist()
    imported = lent.hand_over()
    values = consumer.read(imported)
    if case.options["holder"] == "view":
        if not consumer.has("index"):
            raise Inapplicable("the framework has no views")
        values = consumer.read(let("view", consumer.call("index", imported, (slice(None),))))
    elif case.options["holder"] == "re-export":
        values = take(consumer.using_any(), imported).array
    drop(lent.producer, *([] if case.options["holder"] == "import" else [imported]))
    collect()
    do(consumer.sample())
    fault = Fault("early-release", "the tensor is released while its memory is still in use")
    check("values", values.tolist(), expected, fault)


def oddities(survey: Survey, route: Route) -> list[str]:
    """What may be refused besides the layout: an unknown type code, and several lanes."""
    return ["none", "code", "lanes"] if route.protocol == DLPACK else ["none"]


@rule(
    "ownership.import.releases-on-refusal",
    "must",
    *SOURCES,
    cases="strided",
    # The C table takes ownership, but does not say who has it after a failure.
    protocols=(DLPACK, INTERFACE, BUFFER, CUDA_INTERFACE),
    vary={"oddity": oddities},
    probes=True,
)
def releases_on_refusal(consumer: Party, case: Tensor) -> None:
    """A refused tensor is released exactly once, by the consumer or by the capsule."""
    code, bits, _ = case.type.triple
    dtype = {"code": (200, bits, 1), "lanes": (code, bits // 2, 2)}.get(case.options["oddity"])
    odd: dict[str, Any] = {"dtype": dtype} if dtype else {}
    lent = lend(consumer, case, counted=True, **odd)
    with suppress(Refused):
        attempt(None, lent.importing())
        raise Inapplicable("nothing that was offered is refused")
    drop(lent.producer)
    lent.check_released_once()


@rule(
    "ownership.import.null-deleter",
    "must",
    header("DLManagedTensor.deleter"),
    cases="one-tensor",
    protocols=CAPSULES,
)
def null_deleter(consumer: Party, case: Tensor) -> None:
    """A NULL deleter is not called."""
    lent = lend(consumer, case, producer=NullDeleterProducer)
    imported = lent.hand_over()
    consumer.check_values(imported, lent.expected)
    drop(imported)
    consumer.churn(case)


@rule(
    "ownership.import.used-capsule",
    "hazard",
    cases="one-tensor",
    protocols=(DLPACK,),
    needs=(consumes,),
)
def used_capsule(consumer: Party, case: Tensor) -> None:
    """A capsule that was already consumed is refused. Two owners would free it twice."""
    lend(consumer, case).hand_over()  # Or refusing every such tensor would pass.
    lent = lend(consumer, case, producer=UsedCapsuleProducer)
    fault = Fault("accepted", "a capsule that was already consumed is accepted")
    check("exception", lift(raised)(Lambda(lent.importing())), ["no exception"], fault, NONE_OF)


@rule("ownership.import.resize", "hazard", cases="one-tensor", vary=operations("grows"))
def resize(consumer: Party, case: Tensor) -> None:
    """Growing an import, successfully or not, never leaves it reaching past the lent memory."""
    operation = case.options["operation"]
    lent = lend(consumer, case)
    imported = lent.hand_over()
    tolerate(consumer.call(operation, imported))
    window = take(consumer.using_any(), imported).array
    fault = Fault(
        "overrun", "after growing, or a refusal to, the import reaches past the lent memory"
    ).through(operation)
    check("bytes past the end", lift(overrun)(window, lent.memory), 0, fault)


@rule(
    "ownership.import.holds-buffer",
    "hazard",
    cases="bytes",
    protocols=(BUFFER,),
    vary={"owner": ("bytearray", "mmap")},
)
def holds_buffer(consumer: Party, case: Tensor) -> None:
    """A buffer stays acquired while its memory is in use.

    Only that stops a `bytearray` from being resized, or an `mmap` closed, under the import.
    """
    if case.options["owner"] == "mmap":
        owner = let("owner", lift(mmap).mmap(-1, case.size), setup=True)
        free = owner.close()
    else:
        owner = let("owner", lift(aligned_bytearray)(case.size), setup=True)
        free = owner.clear()
    imported = attempt("imported", consumer.importing(owner, case.dtype, case.shape))
    consumer.wait(imported)
    shared = lift(sees_writes)(NP.frombuffer(owner, "uint8"), Lambda(consumer.read(imported)))
    assume(shared, True, "the import is a copy")
    fault = Fault("buffer-released", "the owner can free its memory while the import uses it")
    check("freeing the owner", lift(raised)(Lambda(free)), "BufferError", fault, STARTS_WITH)
