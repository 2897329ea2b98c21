"""Whether a consumer negotiates with a producer as specified."""

from __future__ import annotations

import builtins
import operator
from typing import Any

from dlconform.adapter import CUDA_INTERFACE, DLPACK, INTERFACE, TABLE, Route
from dlconform.cases.model import Tensor
from dlconform.reference.cuda import place_managed
from dlconform.reference.cuda_peers import CudaInterface
from dlconform.reference.process import raised
from dlconform.reference.producers import (
    FailingProducer,
    ForeignProducer,
    FutureProducer,
    OldProducer,
    RecordingProducer,
)
from dlconform.reference.table import table_stream
from dlconform.rules.definition import CAPSULES, dunder_dlpack, from_dlpack, rule
from dlconform.rules.protocol_export import ABSENT_DEVICES, check_buffer_error, error_of
from dlconform.rules.sources import array_api, header, interfaces, python_spec
from dlconform.scenario.endings import Fault, Inapplicable, Unsupported
from dlconform.scenario.expressions import Lambda, lift
from dlconform.scenario.lanes import FrameworkLane
from dlconform.scenario.lent import lend
from dlconform.scenario.party import Party
from dlconform.scenario.steps import NONE_OF, ONE_OF, attempt, check, drop, observe
from dlconform.scenario.survey import Survey
from dlconform.scenario.values import NP

NEGOTIATION: dict[str, Any] = {"cases": "one-tensor", "protocols": (DLPACK,)}
NOTES = array_api("__dlpack__", "Notes")
CUDA_MANAGED = 13
VERSIONS = header("DLPackVersion", "1.0")


def require_versioned(consumer: Party, case: Tensor) -> None:
    if case.legacy:
        raise Inapplicable("the rule is about versioned capsules")
    control = lend(consumer, case, producer=RecordingProducer)
    control.hand_over()
    if not observe(control.producer.keywords.get("max_version")):
        raise Unsupported("it asks only for legacy capsules")


@rule("protocol.import.asks-versioned", "should", NOTES, needs=(dunder_dlpack,), **NEGOTIATION)
def asks_versioned(consumer: Party, case: Tensor) -> None:
    """The consumer passes `max_version`. Without it, no read-only array can enter."""
    lent = lend(consumer, case, producer=RecordingProducer)
    lent.hand_over()
    fault = Fault("no-max-version", "the consumer does not pass `max_version`")
    check("max_version", lent.producer.keywords.get("max_version"), [None], fault, NONE_OF)


@rule("protocol.import.old-producer", "should", NOTES, needs=(dunder_dlpack,), **NEGOTIATION)
def old_producer(consumer: Party, case: Tensor) -> None:
    """A producer that knows no new keywords and gives legacy capsules is accepted.

    A refusal breaks this rule.
    """
    lent = lend(consumer, case, producer=OldProducer)
    imported = lent.hand_over(Fault("refused", "a producer from before version 1.0 is refused"))
    consumer.check_values(imported, lent.expected)


@rule(
    "protocol.import.major-version",
    "must",
    VERSIONS,
    vary={"version": ((2, 0), (99, 7))},
    **NEGOTIATION,
)
def major_version(consumer: Party, case: Tensor) -> None:
    """An unknown major version is refused and released, and none of its other fields is read.

    Everything after `flags` lies in a guard page. Only consumers that ask for versioned capsules
    are tested.
    """
    require_versioned(consumer, case)
    version = case.options["version"]
    lent = lend(consumer, case, producer=FutureProducer, version=version, counted=True)
    fault = Fault("accepted", "a capsule of an unknown major version is accepted")
    check("exception", lift(raised)(Lambda(lent.importing())), ["no exception"], fault, NONE_OF)
    drop(lent.producer)
    lent.check_released_once()


@rule("protocol.import.minor-version", "should", VERSIONS, cases="one-tensor", protocols=CAPSULES)
def minor_version(consumer: Party, case: Tensor) -> None:
    """A later minor version with known contents is accepted. A refusal breaks this rule."""
    require_versioned(consumer, case)
    lent = lend(consumer, case, producer=FutureProducer, version=(1, 99))
    imported = lent.hand_over(Fault("refused", "a capsule of a later minor version is refused"))
    consumer.check_values(imported, lent.expected)


@rule(
    "protocol.import.unknown-device",
    "should",
    python_spec("Semantics"),
    vary={"device type": ABSENT_DEVICES},
    **NEGOTIATION,
)
def unknown_device(consumer: Party, case: Tensor) -> None:
    """A device that the consumer lacks raises `BufferError`, and the pointer is not read.

    A consumer may also keep the tensor as being on that device.
    """
    code = case.options["device type"]
    lend(consumer, case).hand_over()
    lent = lend(consumer, case, producer=ForeignProducer, device=(code, 0))
    check_buffer_error(lent.importing())
    if not error_of(lent.importing()):
        device = attempt("device", lift(int)(lent.importing().__dlpack_device__()[0]))
        fault = Fault("taken-for-cpu", "memory on another device is taken for host memory", "must")
        check("device type", device, [1], fault, NONE_OF)


@rule(
    "protocol.import.device",
    "must",
    array_api("from_dlpack", "device"),
    vary={"device given": lambda survey, route: (False, True)[: 1 + ("device" in route.keywords)]},
    **NEGOTIATION,
)
def device(consumer: Party, case: Tensor) -> None:
    """The result is on the producer's device, unless `device=` names another."""
    given = {}
    if case.options["device given"]:
        given["device"] = consumer.call("device", consumer.sample())
    lent = lend(consumer, case)
    imported = lent.hand_over(None, **given)
    consumer.check_values(imported, lent.expected)
    found = attempt("device", lift(int)(imported.__dlpack_device__()[0]))
    # What the reference lends on a device is managed memory, which has a device type of its own.
    types = [consumer.device_type, *[CUDA_MANAGED] * consumer.on_device]
    fault = Fault("wrong-device", "the import is on another device")
    check("device type", found, types, fault, ONE_OF)


def own_parser(survey: Survey, route: Route) -> tuple[str, str] | None:
    return ("unsupported", "NumPy reads the interface") if route.carrier == "ndarray" else None


@rule(
    "protocol.import.mask",
    "should",
    *interfaces("mask"),
    cases="one-tensor",
    protocols=(INTERFACE, CUDA_INTERFACE),
    needs=(own_parser,),
)
def mask(consumer: Party, case: Tensor) -> None:
    """An interface's `mask` is honoured or refused. Honoured means that the result has a mask."""
    valid = NP.eye(*case.shape, dtype="bool")
    if consumer.on_device:
        valid = lift(CudaInterface)(lift(place_managed)(valid))
    imported = lend(consumer, case, mask=valid).hand_over()
    fault = Fault("ignored", "elements that the mask marks as invalid arrive as ordinary values")
    check("has a mask", lift(hasattr)(imported, "mask"), True, fault)


@rule(
    "protocol.import.c-table",
    "must",
    header("DLPackManagedTensorToPyObjectNoSync and DLPackCurrentWorkStream", "1.2"),
    cases="tensors",
    protocols=(TABLE,),
)
def c_table(consumer: Party, case: Tensor) -> None:
    """The table's import takes ownership and gives a right array of the table's own type.

    Its current stream is the framework's. On the CPU, the header allows any answer.
    """
    lent = lend(consumer, case, counted=True)
    imported = lent.hand_over()
    fault = Fault("wrong-type", "the import is not of the type that has the table")
    check("is of that type", lift(isinstance)(imported, consumer.array_type()), True, fault)
    consumer.check_values(imported, lent.expected)
    drop(imported, lent.producer)
    lent.check_released_once()
    asking = lift(table_stream)(consumer.array_type(), consumer.device_type)
    attempt(None, asking, Fault("no-stream", "asking for the current stream fails"))
    if consumer.has("use_stream"):
        lane = FrameworkLane("consumer", "side", consumer)
        lane.enter()
        fault = Fault("wrong-stream", "the table's current stream is not the framework's")
        check("is the current stream", lift(operator).eq(asking, lane.handle), True, fault)


@rule(
    "protocol.import.propagates-errors",
    "must",
    array_api("from_dlpack", "Raises"),
    vary={"error": ("BufferError", "MemoryError", "RuntimeError")},
    needs=(from_dlpack,),
    **NEGOTIATION,
)
def propagates_errors(consumer: Party, case: Tensor) -> None:
    """The producer's exception reaches the caller."""
    error = case.options["error"]
    lent = lend(consumer, case, producer=FailingProducer, error=lift(getattr(builtins, error)))
    fault = Fault("replaced", "the producer's exception is swallowed or replaced")
    outcome = lift(raised)(Lambda(lent.importing()))
    check("exception", outcome, f"{error}: raised by the producer", fault)
