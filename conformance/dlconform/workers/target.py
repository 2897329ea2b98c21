"""What a worker loads, and how it takes part in a case."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from dlconform.adapter import Adapter
from dlconform.cases.model import Case
from dlconform.devices import HOST, Device
from dlconform.expressions import Lambda
from dlconform.protocols.registry import PROTOCOLS
from dlconform.scenario.capabilities import Capabilities
from dlconform.scenario.checkup import Checkup
from dlconform.scenario.context import CaseContext
from dlconform.scenario.framework import Framework
from dlconform.scenario.introspection import capabilities_of
from dlconform.scenario.participants import Participant
from dlconform.scenario.reference import Reference
from dlconform.workers.specs import TestSpec


class Misnamed(Exception):
    """What the user has named does not exist, or is not what they have said."""


@dataclass(frozen=True)
class Target(ABC):
    """One thing under test. This is its side in a worker, and its `TargetKind` is the other."""

    #: The name of its `TargetKind`.
    kind: ClassVar[str]

    name: str
    device: Device = field(default=HOST, kw_only=True)

    @property
    def parent(self) -> Target | None:
        """What it shares with many others, so that their workers can be forked from one import."""
        return None

    @property
    def files(self) -> list[Path]:
        """The files that the user has named for it, which no output may replace."""
        return []

    @abstractmethod
    def load(self) -> Adapter:
        """Import the adapter, and with it the library. Only workers call this."""

    def describe(self, adapter: Adapter, checkup: Checkup) -> Capabilities:
        """Try the adapter out, and say what the target can do."""
        return capabilities_of(adapter, self.device, checkup)

    def script_names(self, adapter: Adapter) -> dict[str, object]:
        """Give the values of the names that its scripts use, and that are defined only later."""
        return {}

    def participants(
        self,
        ctx: CaseContext,
        test: TestSpec,
        case: Case,
        capabilities: Mapping[str, Capabilities],
        adapters: Mapping[str, Adapter],
    ) -> Sequence[object]:
        """Give the arguments of the rule, in a test whose last target this is.

        Each framework gets the test's route where the test names one, and else its usual one.
        """
        protocol = PROTOCOLS[test.protocol]

        def participant(name: str, out: str, into: str) -> Participant:
            if name not in test.frameworks:
                return Reference(ctx, protocol)
            target = capabilities[name]
            ways = (
                target.route("export", protocol.name, out),
                target.route("import", protocol.name, into),
            )
            framework = Framework(ctx, name, adapters[name], target, protocol, *ways)
            if framework.has("bytes_in_use"):
                ctx.gauges[name] = Lambda(framework.call("bytes_in_use"))
            return framework

        middle = [participant(test.via, "", "")] if test.via else []
        producer = participant(test.producer, test.export_route, "")
        return [producer, *middle, participant(test.consumer, "", test.import_route)]


@dataclass(frozen=True)
class WorkerSpec:
    """What a worker has loaded. Its frameworks are imported in this order."""

    targets: tuple[Target, ...]
    debug_allocator: bool = False
    #: Whether it may be forked from a template.
    forks: bool = True
    #: Whether CUDA loads every kernel as it starts. That takes much time and memory.
    eager_loading: bool = False

    @property
    def variables(self) -> dict[str, str]:
        """What its environment has, besides that of every worker."""
        allocator = {"PYTHONMALLOC": "debug"} if self.debug_allocator else {}
        return allocator | ({"CUDA_MODULE_LOADING": "EAGER"} if self.eager_loading else {})

    def descends_from(self, other: WorkerSpec) -> bool:
        """Say whether such a worker is forked, at some remove, from the template of `other`."""
        prefix = self.targets[: len(other.targets)] == other.targets
        return prefix and self.variables == other.variables
