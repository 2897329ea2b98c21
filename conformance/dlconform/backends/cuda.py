"""CUDA memory, on a GPU or on the simulated library."""

from __future__ import annotations

import os

from dlconform.backends.base import Backend, DeviceSetup
from dlconform.devices import CUDA, CUDA_SIM
from dlconform.workers import interpreter
from dlconform_reports.errors import BadInput

_ON_HARDWARE = {
    # Streams that share a queue to the device wait for each other's gates, which hides a race.
    "CUDA_DEVICE_MAX_CONNECTIONS": "32",
    # Several workers share the GPU, so none may claim most of its memory.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
}


class Cuda(Backend):
    """The first GPU."""

    name = kind = CUDA
    shows_in_scripts = False

    def prepare(self, python: str) -> DeviceSetup:
        # In a process of its own: one that has started the driver cannot be forked.
        found = interpreter.answer(python, "dlconform.backends.hardware")
        if "error" in found:
            raise BadInput(
                f"there is no GPU to use: {found['error']}. "
                "--device cuda-sim runs the same rules on a simulated one."
            )
        variables = {name: os.environ.get(name, value) for name, value in _ON_HARDWARE.items()}
        return DeviceSetup(variables, hardware=found["hardware"])


class SimulatedCuda(Backend):
    """The simulated CUDA library, which is built on first use."""

    name, kind, simulated = CUDA_SIM, CUDA, True
    shows_in_scripts = False  # `dlconform simulate` sets them.

    def prepare(self, python: str) -> DeviceSetup:
        from dlconform.simulation.build import SimulationError, environment

        try:
            simulation = environment(python)
        except SimulationError as error:
            raise BadInput(f"cannot set up cuda-sim: {error}") from None
        builds = dict.fromkeys(simulation.notes, "relinked")
        return DeviceSetup(simulation.variables, simulation.notes, builds=builds)
