"""The two ends of a race: a participant, and the stream on which it works."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

from dlconform.adapter import DLPACK
from dlconform.cases.model import Case, as_tensor
from dlconform.expressions import Expr, Var, lift
from dlconform.reference.cuda import DEFAULT_STREAMS, queue_copy, side_stream, upload
from dlconform.reference.cuda_peers import OnlyCudaInterface
from dlconform.scenario.consumed import ConsumedExport
from dlconform.scenario.context import CaseContext
from dlconform.scenario.exits import Inapplicable
from dlconform.scenario.framework import Framework
from dlconform.scenario.participants import Participant
from dlconform.scenario.reference import Reference
from dlconform.scenario.values import NP

#: As the value of a keyword for `__dlpack__`, this leaves the keyword out.
OMITTED = object()


class StreamEndpoint(ABC):
    """A participant that works on one stream.

    An exchange that is not `ordered` is told of no stream, so nothing orders its two sides.
    """

    #: Whether a write goes into the array that is there. Otherwise it gives a new array.
    writes_in_place = True

    def __init__(self, ctx: CaseContext, role: str, kind: str) -> None:
        self.ctx, self.role = ctx, role
        self.handle: Expr = lift(DEFAULT_STREAMS.get(kind))
        if kind not in DEFAULT_STREAMS:
            stream = lift(side_stream)(role, *([ctx.device.index] if ctx.device.index else []))
            self.handle = ctx.let(f"{role}_handle", stream, setup=True)
        #: The object that it last offered, and the export that it last took, where there are any.
        self.offer: Var | None = None
        self.taken: ConsumedExport | None = None

    @abstractmethod
    def make(self, name: str, case: Case, value: int, *, bound: bool = True) -> Var:
        """Make an array that is `value` all over. Work on a `bound` one goes to this stream."""

    @abstractmethod
    def copy(self, target: Expr, source: Expr) -> None:
        """Queue a copy on this stream."""

    def write(self, array: Var, values: Expr) -> Var:
        """Queue a write of `values`, and give the array that will hold them."""
        self.copy(array, values)
        return array

    @abstractmethod
    def read_into(self, result: Var, imported: Expr) -> Expr:
        """Begin to read an import, and give the expression for the values once that is done."""

    @abstractmethod
    def warm_up(self) -> None:
        """Do now what would otherwise synchronise the device during the first export."""

    @abstractmethod
    def handing_to(self, consumer: Framework, source: Var, case: Case, ordered: bool) -> Expr:
        """Give the expression in which `consumer` imports one of this endpoint's arrays."""

    @abstractmethod
    def receive(
        self, writer: StreamEndpoint, source: Var, case: Case, ordered: bool, **keywords: Any
    ) -> Expr:
        """Import an array of the other endpoint's. `keywords` are for `__dlpack__`."""


class ReferenceEndpoint(StreamEndpoint):
    """The reference, on one stream."""

    def __init__(self, reference: Reference, role: str, kind: str) -> None:
        super().__init__(reference.ctx, role, kind)
        self.reference = reference

    def make(self, name: str, case: Case, value: int, *, bound: bool = True) -> Var:
        return self.ctx.let(name, lift(upload)(NP.full(case.shape, value, case.dtype)), setup=True)

    def copy(self, target: Expr, source: Expr) -> None:
        self.ctx.do(lift(queue_copy)(target, source, self.handle))

    def read_into(self, result: Var, imported: Expr) -> Expr:
        self.copy(result, imported)
        return result

    def warm_up(self) -> None:
        """Do nothing, since the reference allocates nothing as it exports."""

    def handing_to(self, consumer: Framework, source: Var, case: Case, ordered: bool) -> Expr:
        protocol = consumer.protocol
        busy = None if protocol.names_stream and not ordered else self.handle
        exporter = protocol.exporter_on_stream(source.layout, as_tensor(case), busy)
        self.offer = self.ctx.attempt("offer", exporter)
        return consumer.importing(self.offer, case.dtype, case.shape)

    def receive(
        self, writer: StreamEndpoint, source: Var, case: Case, ordered: bool, **keywords: Any
    ) -> Expr:
        if not isinstance(writer, FrameworkEndpoint):  # This is a control, with no framework in it.
            return source
        producer = writer.framework
        if producer.protocol.names_stream:
            self.taken = self.reference.take(producer, source)
            if ordered:
                self.ctx.do(self.taken.export.order(self.handle))
        else:
            keywords = {"stream": self.handle, **keywords} if ordered else {}
            given = {name: value for name, value in keywords.items() if value is not OMITTED}
            self.taken = self.reference.take(producer, source, **given)
        return self.taken.array


class FrameworkEndpoint(StreamEndpoint):
    """A framework, on one stream. One that has no streams to choose from keeps to its own."""

    def __init__(self, framework: Framework, role: str, kind: str) -> None:
        super().__init__(framework.ctx, role, kind)
        self.framework, self.queues = framework, framework.has("copy")
        if not self.queues:
            if kind != "legacy":
                raise Inapplicable(f"{framework.name} has no streams to choose from")
            return
        try:
            stream = framework.call("stream", self.handle)
            self.stream = self.ctx.let(f"{role}_stream", stream, setup=True)
        except Exception:
            raise Inapplicable(f"{framework.name} has no {kind} stream") from None

    def enter(self) -> None:
        """Make this stream the framework's current one."""
        if self.queues:
            use_stream(self.framework, self.stream)

    def make(self, name: str, case: Case, value: int, *, bound: bool = True) -> Var:
        if case.dtype not in self.framework.capabilities.dtypes:
            raise Inapplicable(f"{self.framework.name} has none of these dtypes")
        values = NP.full(case.shape, value, case.dtype)
        if index := self.ctx.device.index:
            array = self.framework.call("make_on", values, index)
        else:
            array = self.framework.call(case.options.get("made by", "make"), values)
        if bound and self.framework.has("bind"):
            array = self.framework.call("bind", array, self.stream)
        self.enter()  # An allocator may keep a pool for each stream.
        made = self.ctx.let(name, array, setup=True)
        self.ctx.return_to_device()
        return made

    def copy(self, target: Expr, source: Expr) -> None:
        self.enter()
        self.ctx.do(self.framework.call("copy", target, source))

    def read_into(self, result: Var, imported: Expr) -> Expr:
        if not self.queues:
            return self.ctx.let("result", self.framework.call("read_in_order", imported))
        self.copy(result, imported)
        return self.framework.read(result)

    def warm_up(self) -> None:
        self.framework.takes_max_version()  # Finding that out allocates an array.
        self.ctx.return_to_device()

    def handing_to(self, consumer: Framework, source: Var, case: Case, ordered: bool) -> Expr:
        if not consumer.protocol.names_stream:
            return consumer.receiving(self.framework, source, case.dtype)
        self.enter()  # An interface names the stream that is current when it is read.
        entries = {} if ordered else {"stream": None}
        self.offer = self.ctx.attempt("offer", lift(OnlyCudaInterface)(source, **entries))
        return consumer.importing(self.offer, case.dtype, case.shape)

    def receive(
        self, writer: StreamEndpoint, source: Var, case: Case, ordered: bool, **keywords: Any
    ) -> Expr:
        importing = writer.handing_to(self.framework, source, case, ordered)
        self.enter()
        return self.ctx.attempt("imported", importing)


class FedEndpoint(FrameworkEndpoint):
    """A producer that chooses its own streams, none of which can be held back.

    So it is fed: it imports an array that the reference writes on a stream of its own, and
    duplicates that. The duplicate cannot be written until that stream is let go.
    """

    writes_in_place = False

    def __init__(self, reference: Reference, framework: Framework, role: str, kind: str) -> None:
        if kind != "side":
            raise Inapplicable(f"{framework.name} has no streams to choose from")
        super().__init__(framework, role, "legacy")
        self._feeder = ReferenceEndpoint(reference, role, kind)
        self.handle = self._feeder.handle

    def make(self, name: str, case: Case, value: int, *, bound: bool = True) -> Var:
        if not bound:
            return self._feeder.make(name, case, value)
        self._case, self._feed = case, self._feeder.make("feed", case, value)
        return super().make(name, case, value)

    def write(self, array: Var, values: Expr) -> Var:
        self._feeder.copy(self._feed, values)
        importer = self.framework.using(DLPACK)
        fed = self.ctx.attempt(
            "fed", self._feeder.handing_to(importer, self._feed, self._case, True)
        )
        return self.ctx.let("source", self.framework.call("duplicate", fed))


def on_stream(participant: Participant, role: str, kind: str) -> StreamEndpoint:
    """Return a participant as it works on a stream of the given kind."""
    if isinstance(participant, Framework):
        return FrameworkEndpoint(participant, role, kind)
    assert isinstance(participant, Reference)
    return ReferenceEndpoint(participant, role, kind)


def use_stream(framework: Framework, stream: Var) -> None:
    """Make a stream current. A framework that is at both ends has one current stream for both."""
    streams = framework.ctx.current_streams
    is_current = framework.name in streams and streams[framework.name][0] is stream
    if framework.has("use_stream") and not is_current:
        streams[framework.name] = stream, framework.call("use_stream", framework.call("stream", 1))
        framework.ctx.do(framework.call("use_stream", stream))
