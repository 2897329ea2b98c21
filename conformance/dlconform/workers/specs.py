"""Describes a test."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from dlconform.devices import HOST, Device
from dlconform.scenario.reference import REFERENCE


@dataclass(frozen=True)
class TestSpec:
    """One rule, for one producer and one consumer, by one protocol and route.

    It becomes one result of the report.
    """

    __test__ = False  # This tells pytest not to collect the class.

    rule: str
    protocol: str
    producer: str
    consumer: str
    export_route: str = ""
    import_route: str = ""
    #: The framework in the middle, under a rule that takes three.
    via: str = ""
    device: Device = HOST

    @property
    def participants(self) -> tuple[str, ...]:
        """Their names, from producer to consumer."""
        return tuple(name for name in (self.producer, self.via, self.consumer) if name)

    @cached_property
    def frameworks(self) -> tuple[str, ...]:
        """The participants that a worker has to load."""
        return tuple(name for name in self.participants if name != REFERENCE)

    @property
    def route(self) -> str:
        """The name by which reports and finding ids know the whole route."""
        return " > ".join(filter(None, (self.export_route, self.via, self.import_route)))
