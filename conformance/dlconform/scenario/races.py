"""Stages a race between a write on one stream and a read on another."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

from dlconform.adapter import CUDA_INTERFACE
from dlconform.cases.model import Streams
from dlconform.reference import simulated
from dlconform.reference.cuda import driver
from dlconform.reference.cuda_peers import CudaInterface, OnlyCudaInterface, OrderingProducer
from dlconform.reference.gate import hold_back
from dlconform.scenario.endings import Fault, Inapplicable
from dlconform.scenario.expressions import Expr, Var, lift
from dlconform.scenario.lanes import FrameworkLane, Lane, lane
from dlconform.scenario.party import Party
from dlconform.scenario.steps import attempt, check, current, do, let, observe
from dlconform.scenario.taken import Taken, take
from dlconform.scenario.timeline import Timeline
from dlconform.scenario.values import NP

STALE = Fault("stale", "the consumer reads before the producer's write has run")

OMITTED = object()
GATE_SECONDS = 0.05

#: No two writes in a process have one value, so recycled memory never passes for a fresh write.
_values = count(1)


class Race:
    """One round, on arrays of its own. None stands for the reference.

    In a `control` round the import is made before there is anything to wait for, and is told of no
    stream. Nothing then orders the two sides, so the race must show.
    """

    def __init__(
        self,
        producer: Party | None,
        consumer: Party | None,
        case: Streams,
        *,
        seconds: float,
        control: bool = False,
    ) -> None:
        """`seconds` is how long a stream is held back."""
        self._seconds, self._opens = seconds, math.inf
        #: Whether the stream was let go before all the work was queued.
        self.late = False
        self.producer, self.consumer, self.case, self.control = producer, consumer, case, control
        self.writer = lane("producer", case.writer, producer)
        self.reader = lane("consumer", case.reader, consumer)
        self.result = self.reader.make("result", case, -1)
        self.source = self.writer.make("source", case, 0)
        self.value = next(_values)
        self.new = self.writer.make("new", case, self.value, bound=False)
        #: The reference producer's offer and the reference consumer's export, once there are any.
        self.offer: Var | None = None
        self.taken: Taken | None = None
        self._held: Lane | None = None
        self.timeline = Timeline(self.writer, self.reader)
        self._prepare()

    def _prepare(self) -> None:
        old = None
        if "write" in self.case.before:
            old = self.writer.make("old", self.case, 0, bound=False)
        if self.producer is not None:
            self.producer.takes_max_version()  # Finding out allocates, which may synchronise.
        synchronise()
        start = time.monotonic()
        self._early = self._exchange() if self.control else None
        self.exchange_seconds = time.monotonic() - start
        for step in () if self.control else self.case.before:
            if old is not None and step == "write":
                self.writer.copy(self.source, old)
            elif step == "exchange":
                self._exchange()
            else:
                synchronise()
        self.timeline.start()

    def hold(self, side: Lane) -> None:
        """Keep one stream back until the race is over."""
        self._held, self._opens = side, time.monotonic() + self._seconds
        do(lift(hold_back)(side.handle, self._seconds))

    def write(self, values: Expr | None = None) -> None:
        with self.timeline.marking("write"):
            self.writer.copy(self.source, self.new if values is None else values)

    def exchange(self, **keywords: Any) -> Expr:
        """The consumer's array. `keywords` are the reference consumer's for `__dlpack__`."""
        return self._exchange(**keywords) if self._early is None else self._early

    def _exchange(self, **keywords: Any) -> Expr:
        if self.consumer is None:
            return self._take(**keywords)
        if self.producer is not None and self.consumer.protocol != CUDA_INTERFACE:
            importing = self.consumer.receiving(self.producer, self.source, self.case.dtype)
        else:
            self.writer.enter()  # An interface names the stream that is current when it is read.
            self.offer = attempt("offer", self._offer(self.consumer))
            importing = self.consumer.importing(self.offer, self.case.dtype, self.case.shape)
        self.reader.enter()
        return attempt("imported", importing)

    def _offer(self, consumer: Party) -> Expr:
        if self.producer is not None:
            return lift(OnlyCudaInterface)(
                self.source, **({"stream": None} if self.control else {})
            )
        layout, busy = self.source.layout, self.writer.handle
        if consumer.protocol == CUDA_INTERFACE:
            return lift(CudaInterface)(layout, stream=None if self.control else busy)
        return lift(OrderingProducer)(layout, self.case.type.triple, busy)

    def _take(self, **keywords: Any) -> Expr:
        assert self.producer is not None
        if self.producer.protocol == CUDA_INTERFACE:
            self.taken = take(self.producer, self.source)
            if not self.control:
                do(self.taken.export.order(self.reader.handle))
        else:
            keywords = {} if self.control else {"stream": self.reader.handle, **keywords}
            keywords = {name: value for name, value in keywords.items() if value is not OMITTED}
            self.taken = take(self.producer, self.source, **keywords)
        return self.taken.array

    def read(self, imported: Expr) -> None:
        with self.timeline.marking("read"):
            if isinstance(self.reader, FrameworkLane) and not self.reader.queues:
                self.result = let("result", self.reader.party.call("read_in_order", imported))
                self.reader = Lane("consumer", "legacy")
            else:
                self.reader.copy(self.result, imported)

    def finish(self) -> Expr:
        """Let the stream that is not held run first, and give what was read."""
        self.late = time.monotonic() > self._opens and not simulated.is_lazy()
        free = self.writer if self._held is self.reader else self.reader
        do(lift(driver)("cuStreamSynchronize", free.handle))
        self.timeline.stop()
        synchronise()
        return self.reader.read(self.result)


def synchronise() -> None:
    do(lift(driver)("cuCtxSynchronize"))


def write_then_read(race: Race, **keywords: Any) -> Expr:
    race.hold(race.writer)
    race.write()
    race.read(race.exchange(**keywords))
    return race.finish()


@dataclass(frozen=True)
class Contest:
    """A race and its control."""

    producer: Party | None
    consumer: Party | None
    case: Streams

    def judge(
        self,
        play: Callable[[Race], Expr],
        fault: Fault = STALE,
        control: Callable[[Race], Expr] = write_then_read,
    ) -> None:
        """`play` must read the race's `value`, and the `control` must not."""
        # The control also warms the framework up, and shows how long an exchange takes. A traced
        # run allows ample time without it, and so leaves it out of the script.
        if current().tracer:
            self._play(play, fault, 2.0)
        shown, seconds = self._control(control)
        # The gate may open early because the framework rightly waits for it, or because the
        # machine is busy. A second round with a longer one tells which.
        if not current().tracer and self._play(play, fault, seconds).late:
            self._play(play, fault, 4 * seconds)
        if not shown:
            raise Inapplicable(
                "inconclusive: with nothing to order them, these streams do not race"
            )

    def _play(self, play: Callable[[Race], Expr], fault: Fault, seconds: float) -> Race:
        race = Race(self.producer, self.consumer, self.case, seconds=seconds)
        check("values read", distinct_values(play(race)), [race.value], fault)
        return race

    def _control(self, control: Callable[[Race], Expr]) -> tuple[bool, float]:
        """Whether the race shows, and for how long to hold a stream back."""
        race = Race(self.producer, self.consumer, self.case, seconds=GATE_SECONDS, control=True)
        shown = observe(distinct_values(control(race))) != [race.value]
        return shown, GATE_SECONDS + 3 * race.exchange_seconds


def distinct_values(array: Expr) -> Expr:
    return NP.unique(array).tolist()
