"""Whether work on one stream waits for the work on another that it depends on."""

from __future__ import annotations

import gc
from functools import partial
from typing import Any

from dlconform.adapter import CUDA_INTERFACE, CUDA_SIM, DLPACK, Route
from dlconform.cases.model import Native, Streams
from dlconform.reference.consumers import CapsuleExport
from dlconform.reference.cuda import driver, state_of
from dlconform.reference.process import raised
from dlconform.rules.definition import dunder_dlpack, rule
from dlconform.rules.protocol_export import device_named, error_of
from dlconform.rules.sources import array_api, cuda_interface, python_spec
from dlconform.scenario.endings import Fault, Inapplicable
from dlconform.scenario.expressions import Expr, Lambda, Var, lift
from dlconform.scenario.lanes import FrameworkLane, use_stream
from dlconform.scenario.party import Party
from dlconform.scenario.races import OMITTED, STALE, Contest, Race, write_then_read
from dlconform.scenario.steps import (
    NONE_OF,
    STARTS_WITH,
    assume,
    attempt,
    check,
    do,
    drop,
    let,
    observe,
)
from dlconform.scenario.survey import Survey
from dlconform.scenario.taken import hold, take

STREAM = array_api("__dlpack__", "stream", "2021.12")
SEMANTICS = python_spec("Semantics")
SYNCHRONISATION = cuda_interface("Synchronization (since 3)")


def queues_work(survey: Survey, route: Route) -> tuple[str, str] | None:
    return None if survey.queues_work else ("skip", "it cannot be told to write on a given stream")


def can_name_stream(producer: Party) -> bool:
    version = producer.sample().__cuda_array_interface__["version"]
    return producer.protocol != CUDA_INTERFACE or observe(version) >= 3


def on_streams(*protocols: str, queues: bool = True) -> dict[str, Any]:
    needs = (dunder_dlpack, *[queues_work] * queues)
    return {"memory": "device", "protocols": protocols, "needs": needs}


@rule(
    "streams.export.orders-consumer",
    "must",
    STREAM,
    SEMANTICS,
    cases="side-reader",
    **on_streams(DLPACK),
)
def orders_consumer(producer: Party, case: Streams) -> None:
    """After `__dlpack__(stream=s)`, work on `s` sees the producer's pending writes."""
    Contest(producer, None, case).judge(write_then_read)


@rule(
    "streams.export.default-streams",
    "must",
    STREAM,
    cases="side-writer",
    vary={"stream": (None, 1, 2, "omitted")},
    **on_streams(DLPACK),
)
def default_streams(producer: Party, case: Streams) -> None:
    """None and 1 order the legacy default stream, and 2 the per-thread one.

    None is the default, so a call that has no `stream` does the same. 1 and 2 may be refused.
    """
    stream = case.options["stream"]
    if case.reader != ("per-thread" if stream == 2 else "legacy"):
        raise Inapplicable("the value names another stream")
    fault = STALE.through(f"stream={stream}")
    play = partial(write_then_read, stream=OMITTED if stream == "omitted" else stream)
    Contest(producer, None, case).judge(play, fault)


@rule("streams.export.no-sync", "must", STREAM, cases="side-writer", **on_streams(DLPACK))
def no_sync(producer: Party, case: Streams) -> None:
    """Where `stream=-1` is accepted, neither the host nor a default stream is made to wait."""
    if "write" in case.before and "exchange" in case.before:
        raise Inapplicable("an earlier exchange has ordered the streams")

    def play(race: Race) -> Expr:
        race.hold(race.writer)
        race.write()
        state = lift(state_of)(race.writer.handle)
        assume(state, "busy", "inconclusive: the write does not stay pending")
        imported = race.exchange(stream=-1)
        do(lift(driver)("cuStreamSynchronize", race.reader.handle))
        race.timeline.stop()
        fault = Fault("synchronised", "`stream=-1` causes a synchronisation")
        check("the producer's stream", state, "busy", fault)
        return imported

    Contest(producer, None, case).judge(play)


@rule("streams.export.zero", "should", cases="one-array", **on_streams(DLPACK, queues=False))
def zero(producer: Party, case: Native) -> None:
    """Stream 0 is refused on CUDA, where it could mean either default stream.

    The standard forbids a consumer to pass it, and does not say what the producer then does.
    """
    source = producer.make(case)
    attempt(None, producer.export(source, legacy=case.legacy, stream=1))
    export = producer.export(source, legacy=case.legacy, stream=0)
    fault = Fault("accepted", "the ambiguous stream 0 is accepted")
    check("exception", lift(raised)(Lambda(export)), ["no exception"], fault, NONE_OF)


@rule(
    "streams.export.to-host",
    "must",
    array_api("__dlpack__", "stream, dl_device and copy"),
    cases="side-reader",
    **on_streams(DLPACK),
)
def to_host(producer: Party, case: Streams) -> None:
    """`dl_device` for the CPU gives finished data, and with `copy=False` never a copy."""

    def play(race: Race) -> Expr:
        export = partial(producer.export, race.source, dl_device=device_named(race.source, 1))
        race.hold(race.writer)
        race.write()
        taken = hold(let("export", lift(CapsuleExport)(attempt("capsule", export()))))
        fault = Fault("ignored", "`dl_device` is ignored")
        check("device type", taken.export.tensor.device[0], 1, fault)
        values = let("values", taken.array.copy())
        race.timeline.stop()
        check_no_copy(producer, race.source, export(copy=False))
        return values

    Contest(producer, None, case).judge(play, Fault("stale", "the host gets unfinished data"))


def check_no_copy(producer: Party, source: Var, export: Expr) -> None:
    """Managed memory needs no copy. Releases of the standard differ on the exception's type."""
    if error_of(export):
        fault = Fault("other-exception", "`copy=False` raises an unexpected exception", "should")
        allowed = ("BufferError", "ValueError", "no exception")
        return check("exception", lift(raised)(Lambda(export)), allowed, fault, STARTS_WITH)
    taken = hold(let("export", lift(CapsuleExport)(attempt("capsule", export))))
    fault = Fault("copied", "`copy=False` gives a copy on the host")
    return check("shared", taken.is_seen_by(producer, source), True, fault)


@rule(
    "streams.export.copy-on-stream",
    "must",
    array_api("__dlpack__", "copy"),
    cases="side-reader",
    **on_streams(DLPACK),
)
def copy_on_stream(producer: Party, case: Streams) -> None:
    """With `copy=True`, work on the consumer's stream sees a finished copy of the new values."""
    fault = Fault("stale", "the copy is not ordered between the write and the consumer's read")
    Contest(producer, None, case).judge(partial(write_then_read, copy=True), fault)


@rule(
    "streams.export.writing-stream",
    "hazard",
    cases="side-reader",
    **on_streams(DLPACK, CUDA_INTERFACE),
)
def writing_stream(producer: Party, case: Streams) -> None:
    """The export is ordered after the stream that wrote, even if another is current by then."""
    if not producer.has("use_stream"):
        raise Inapplicable("the framework has no current stream")
    if not can_name_stream(producer):
        raise Inapplicable("its interface is older than version 3, and so never names a stream")

    def play(race: Race) -> Expr:
        other = FrameworkLane("other", "side", producer)
        race.hold(race.writer)
        race.write()
        other.enter()
        race.read(race.exchange())
        return race.finish()

    fault = Fault("stale", "once another stream is current, the export does not wait for the write")
    Contest(producer, None, case).judge(play, fault)


@rule(
    "streams.export.interface-stream",
    "must",
    SYNCHRONISATION,
    cases="side-reader",
    **on_streams(CUDA_INTERFACE),
)
def interface_stream(producer: Party, case: Streams) -> None:
    """The interface names a stream that covers all pending writes, and that outlives the array.

    It never names 0. An interface older than version 3 has no stream to name, and a library may
    document that a stream's life is the user's concern: those are hazards. Its life is checked on
    the simulation only, since on a GPU any use of a destroyed stream is undefined.
    """
    fault = Fault("stale", "the interface names no stream that covers the pending write")
    if not can_name_stream(producer):
        fault = Fault("no-stream", "an interface older than version 3 names no stream", "hazard")

    def play(race: Race) -> Expr:
        values = write_then_read(race)
        assert race.taken is not None
        named = race.taken.export.entries.get("stream")
        check("stream", named, [0], Fault("zero", "the interface names the stream 0"), NONE_OF)
        return values

    Contest(producer, None, case).judge(play, fault)
    if producer.has("new_stream") and producer.survey.device == CUDA_SIM:
        check_stream_outlives_array(producer, case)


def check_stream_outlives_array(producer: Party, case: Streams) -> None:
    lane = FrameworkLane("owner", "legacy", producer)
    default, lane.stream = lane.stream, let("own_stream", producer.call("new_stream"))
    source = lane.make("array", case, 0)
    lane.copy(source, lane.make("ones", case, 1, bound=False))
    named = let("named", take(producer, source).export.entries.get("stream"))
    use_stream(producer, default)
    drop(lane.stream)
    do(lift(gc).collect())
    fault = Fault("stream-destroyed", "the stream that it names is destroyed before the array")
    if caveat := getattr(producer.adapter, "stream_lifetime_caveat", ""):
        fault = Fault(fault.kind, f"{fault.summary} (documented: {caveat})", "hazard")
    if observe(named):
        check("the stream", lift(state_of)(named), ["not a stream"], fault, NONE_OF)


@rule(
    "streams.import.passes-stream",
    "must",
    SEMANTICS,
    STREAM,
    cases="races",
    **on_streams(DLPACK, queues=False),
)
def passes_stream(consumer: Party, case: Streams) -> None:
    """The consumer passes a legal `stream`, and its own work is ordered after that stream."""

    def play(race: Race) -> Expr:
        values = write_then_read(race)
        assert race.offer is not None
        fault = Fault("illegal-stream", "the consumer passes a value that is not a stream")
        check("stream passed", race.offer.passed, "a legal value", fault)
        return values

    Contest(None, consumer, case).judge(play)


@rule(
    "streams.import.interface-stream",
    "must",
    SYNCHRONISATION,
    cases="races",
    **on_streams(CUDA_INTERFACE, queues=False),
)
def import_interface_stream(consumer: Party, case: Streams) -> None:
    """The consumer orders its work after the stream that a version 3 interface names."""
    fault = Fault("stale", "the consumer ignores the interface's stream")
    Contest(None, consumer, case).judge(write_then_read, fault)
