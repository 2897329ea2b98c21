"""The devices on which exchanged memory can live."""

from __future__ import annotations

from dataclasses import dataclass

#: The names that `--device` takes. The first two are also the kinds of device.
CPU, CUDA, CUDA_SIM = DEVICES = ("cpu", "cuda", "cuda-sim")

_DL_DEVICE_TYPES = {CPU: 1, CUDA: 2}


@dataclass(frozen=True)
class Device:
    """One device, such as the first GPU."""

    kind: str = CPU
    index: int = 0
    #: Whether the simulated CUDA library stands in for the driver.
    simulated: bool = False

    @classmethod
    def named(cls, name: str) -> Device:
        """Return the first device that this value of `--device` selects."""
        return cls(CUDA, simulated=True) if name == CUDA_SIM else cls(name)

    @property
    def name(self) -> str:
        """The name that the command line and reports use."""
        return CUDA_SIM if self.simulated else self.kind

    @property
    def is_host(self) -> bool:
        return self.kind == CPU

    @property
    def dl_device(self) -> tuple[int, int]:
        """The device as DLPack states it: a DLDeviceType and an index."""
        return _DL_DEVICE_TYPES[self.kind], self.index


HOST = Device()
