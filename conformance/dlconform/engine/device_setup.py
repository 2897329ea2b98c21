"""Gets a device ready for workers, or says why there is none."""

from __future__ import annotations

import os
from dataclasses import dataclass, field

from dlconform.engine.discovery import Environment
from dlconform.workers import interpreter
from dlconform_reports.errors import BadInput

_ON_HARDWARE = {
    # Streams that share a queue to the device wait for each other's gates, which hides a race.
    "CUDA_DEVICE_MAX_CONNECTIONS": "32",
    # Several workers share the GPU, so none may claim most of its memory.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
}


@dataclass(frozen=True)
class DeviceSetup:
    #: What workers need in their environment.
    variables: dict[str, str] = field(default_factory=dict)
    #: By the name of a framework's module: how it differs from the one that users install.
    notes: dict[str, str] = field(default_factory=dict)
    hardware: str = ""


def prepare(where: Environment) -> DeviceSetup:
    if where.device.is_host:
        # A framework's CUDA build would otherwise put new arrays on the GPU.
        return DeviceSetup({"CUDA_VISIBLE_DEVICES": ""})
    return _simulation(where.python) if where.device.simulated else _hardware(where.python)


def _hardware(python: str) -> DeviceSetup:
    # In a process of its own: one that has started the driver cannot be forked.
    found = interpreter.answer(python, "dlconform.workers.hardware")
    if "error" in found:
        raise BadInput(
            f"there is no GPU to use: {found['error']}. "
            "--device cuda-sim runs the same rules on a simulated one."
        )
    variables = {name: os.environ.get(name, value) for name, value in _ON_HARDWARE.items()}
    return DeviceSetup(variables, hardware=found["hardware"])


def _simulation(python: str) -> DeviceSetup:
    from dlconform.simulation.build import SimulationError, environment

    try:
        simulation = environment(python)
    except SimulationError as error:
        raise BadInput(f"cannot set up cuda-sim: {error}") from None
    return DeviceSetup(simulation.variables, simulation.notes)
