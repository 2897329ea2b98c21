"""One rule for one line-up of frameworks and routes: what becomes one result."""

from __future__ import annotations

from dataclasses import dataclass

from dlconform.adapter import CPU

REFERENCE = "reference"


@dataclass(frozen=True)
class Cell:
    rule: str
    protocol: str
    producer: str
    consumer: str
    export_route: str = ""
    import_route: str = ""
    #: The framework in the middle, under a rule that takes three.
    via: str = ""
    device: str = CPU

    @property
    def frameworks(self) -> tuple[str, ...]:
        """From producer to consumer, without the reference."""
        names = (self.producer, self.via, self.consumer)
        return tuple(name for name in names if name and name != REFERENCE)

    @property
    def route(self) -> str:
        return " > ".join(filter(None, (self.export_route, self.via, self.import_route)))
