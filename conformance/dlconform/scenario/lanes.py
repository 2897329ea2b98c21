"""The two sides of a race: who works on which stream."""

from __future__ import annotations

from dlconform.cases.model import Case
from dlconform.reference.cuda import DEFAULT_STREAMS, queue_copy, side_stream, upload
from dlconform.scenario.endings import Inapplicable
from dlconform.scenario.expressions import Expr, Var, lift
from dlconform.scenario.party import Party
from dlconform.scenario.steps import current, do, let
from dlconform.scenario.values import NP


class Lane:
    """The reference, on one stream."""

    def __init__(self, role: str, kind: str) -> None:
        self.role, self.kind = role, kind
        self.handle: Expr = lift(DEFAULT_STREAMS.get(kind))
        if kind not in DEFAULT_STREAMS:
            self.handle = let(f"{role}_handle", lift(side_stream)(role), setup=True)

    def make(self, name: str, case: Case, value: int, *, bound: bool = True) -> Var:
        """An array that is `value` all over. Work on a `bound` one goes to this stream."""
        return let(name, lift(upload)(NP.full(case.shape, value, case.dtype)), setup=True)

    def enter(self) -> None:
        """Make this the stream on which its side works."""

    def copy(self, target: Expr, source: Expr) -> None:
        do(lift(queue_copy)(target, source, self.handle))

    def read(self, array: Expr) -> Expr:
        return array


class FrameworkLane(Lane):
    """A framework, on one stream. One that has no streams to choose keeps to its own."""

    def __init__(self, role: str, kind: str, party: Party) -> None:
        super().__init__(role, kind)
        self.party, self.queues = party, party.has("copy")
        if not self.queues:
            if kind != "legacy":
                raise Inapplicable(f"{party.name} has no streams to choose from")
            return
        try:
            self.stream = let(f"{role}_stream", party.call("stream", self.handle), setup=True)
        except Exception:
            raise Inapplicable(f"{party.name} has no {kind} stream") from None

    def make(self, name: str, case: Case, value: int, *, bound: bool = True) -> Var:
        if case.dtype not in self.party.survey.dtypes:
            raise Inapplicable(f"{self.party.name} has none of these dtypes")
        array = self.party.call("make", NP.full(case.shape, value, case.dtype))
        if bound and self.party.has("bind"):
            array = self.party.call("bind", array, self.stream)
        self.enter()  # An allocator may keep a pool for each stream.
        return let(name, array, setup=True)

    def enter(self) -> None:
        if self.queues:
            use_stream(self.party, self.stream)

    def copy(self, target: Expr, source: Expr) -> None:
        self.enter()
        do(self.party.call("copy", target, source))

    def read(self, array: Expr) -> Expr:
        return self.party.read(array)


def lane(role: str, kind: str, party: Party | None) -> Lane:
    return Lane(role, kind) if party is None else FrameworkLane(role, kind, party)


def use_stream(party: Party, stream: Var) -> None:
    """A framework that is on both sides has one current stream for the two."""
    scene = current()
    if party.has("use_stream") and scene.streams.get(party.name) is not stream:
        scene.streams[party.name] = stream
        scene.undo[party.name] = party.call("use_stream", party.call("stream", 1))
        do(party.call("use_stream", stream))
