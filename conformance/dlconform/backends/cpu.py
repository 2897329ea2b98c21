"""The host's memory."""

from __future__ import annotations

from dlconform.backends.base import Backend, DeviceSetup
from dlconform.devices import CPU


class Cpu(Backend):
    """Hides every GPU, since a framework's CUDA build would put new arrays there."""

    name = CPU
    shows_in_scripts = False

    def prepare(self, python: str) -> DeviceSetup:
        return DeviceSetup({"CUDA_VISIBLE_DEVICES": ""})
