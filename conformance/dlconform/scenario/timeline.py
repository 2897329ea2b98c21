"""The simulation's record of a race, in words."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from dlconform.reference import simulated
from dlconform.reference.cuda import DEFAULT_STREAMS
from dlconform.scenario.expressions import evaluate
from dlconform.scenario.lanes import Lane
from dlconform.scenario.steps import current


class Timeline:
    """Does nothing on hardware, or outside the run that confirms a finding."""

    def __init__(self, *lanes: Lane) -> None:
        self._on = current().tracer is not None and simulated.is_loaded()
        self._streams = {handle: f"{kind} default" for kind, handle in DEFAULT_STREAMS.items()}
        self._streams = {evaluate(each.handle): each.role for each in lanes} | self._streams
        self._marks: dict[int, str] = {}
        self._start = 0

    def _calls(self) -> list[simulated.Call]:
        return simulated.calls() if self._on else []

    def start(self) -> None:
        self._start = len(self._calls())

    @contextmanager
    def marking(self, action: str) -> Iterator[None]:
        """The copies that are made within are the race's write, or its read."""
        first = len(self._calls())
        yield
        self._marks |= dict.fromkeys(range(first, len(self._calls())), action)

    def stop(self) -> None:
        events: dict[int, int] = {}
        trace = current().timeline = []
        for at, call in list(enumerate(self._calls()))[self._start :]:
            action, text = call.kind, call.name
            if call.kind in ("copy", "fill"):
                action, text = self._marks.get(at, "copy"), f"{text}, {call.size:,} bytes"
            elif call.event:
                text += f", event {events.setdefault(call.event, len(events) + 1)}"
            stream = self._streams.get(call.stream, "another") if call.stream else "all"
            trace.append({"stream": stream, "action": action, "text": text})
