"""The interface that each value of `--device` implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from dlconform.devices import CPU, Device


@dataclass(frozen=True)
class DeviceSetup:
    """What workers need in order to use a device, and what a report says about it."""

    #: The variables that workers get in their environment.
    variables: dict[str, str] = field(default_factory=dict)
    #: By the name of a framework's module: how it differs from the one that users install.
    notes: dict[str, str] = field(default_factory=dict)
    hardware: str = ""
    #: By the same names: one word for a build that is not the one that users install.
    builds: dict[str, str] = field(default_factory=dict)


class Backend(ABC):
    """Provides memory of a kind that the reference can reach: the host's, or CUDA's."""

    #: The name that `--device` takes, and that reports use.
    name: ClassVar[str]
    #: "cpu" or "cuda". It decides which adapters, protocols and rules apply.
    kind: ClassVar[str] = CPU
    #: Whether the simulated CUDA library stands in for the driver.
    simulated: ClassVar[bool] = False
    #: Whether the script of a finding sets the workers' variables too.
    shows_in_scripts: ClassVar[bool] = True

    @abstractmethod
    def prepare(self, python: str) -> DeviceSetup:
        """Get ready for workers that run in this interpreter, or raise BadInput with the reason."""

    @property
    def device(self) -> Device:
        """Its first device."""
        return Device(self.kind, 0, self.simulated, "" if self.name == self.kind else self.name)
