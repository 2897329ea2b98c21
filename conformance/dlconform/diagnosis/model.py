"""What a diagnosis finds, as plain data."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from dlconform.adapter import BUFFER, CUDA_INTERFACE, DLPACK, INTERFACE
from dlconform.arrays.layouts import FULL_ALIGNMENT, span_of
from dlconform_reports.errors import BadInput

#: The ways out of an array that are tried, with the titles under which they are shown.
LEGACY, ARRAY_METHOD = "dlpack-legacy", "__array__"
TITLES = {
    DLPACK: "DLPack, versioned",
    LEGACY: "DLPack, legacy",
    INTERFACE: "array interface",
    BUFFER: "buffer protocol",
    CUDA_INTERFACE: "CUDA array interface",
    ARRAY_METHOD: "__array__",
}
#: The outcomes on which no other call can improve.
NEED_NO_FIX = "shared", "accepted"
_DEVICES = {1: "cpu", 2: "cuda", 3: "cuda_host", 4: "opencl", 7: "vulkan", 8: "metal", 10: "rocm"}
_DEVICES |= {11: "rocm_host", 12: "ext_dev", 13: "cuda_managed", 14: "oneapi"}


class NoArray(BadInput):
    """An object has no protocol, and no shape and dtype either."""


@dataclass(frozen=True)
class ProtocolExport:
    """What one protocol says about an array."""

    protocol: str
    status: Literal["exported", "absent", "refused", "crashed"]
    #: The exception, how the process died, or how the values differ from the array's.
    message: str = ""
    dtype: str = ""
    itemsize: int = 0
    shape: tuple[int, ...] = ()
    #: These are in bytes, whatever the protocol counts in.
    strides: tuple[int, ...] = ()
    #: Where the first element is.
    address: int = 0
    byte_offset: int = 0
    #: None if the protocol cannot say.
    read_only: bool | None = None
    #: Whether each export is a new copy.
    copied: bool = False
    #: Whether a second export can be had once the first is consumed.
    repeatable: bool = True
    #: A DLDeviceType and an index.
    dl_device: tuple[int, int] = (1, 0)
    version: str = ""
    #: Whether the export has the array's values. None if there is nothing to check them against.
    has_values: bool | None = None
    #: Whether only a sample of them was compared.
    sampled: bool = False
    #: The class and the text of the exception, if it was refused.
    exception: tuple[str, str] | None = None
    #: Whether the process hung, if it crashed.
    hung: bool = False
    #: Whether the memory that it describes was missing from the process that looked.
    unreadable: bool = False

    @property
    def offered(self) -> bool:
        """Whether the array has the protocol, even if the export then fails."""
        return self.status != "absent"

    @property
    def exported(self) -> bool:
        """Whether the array gave an export, be it right or wrong."""
        return self.status == "exported"

    @property
    def usable(self) -> bool:
        """Whether there is an export, and it is not known to have wrong values."""
        return self.exported and self.has_values is not False

    @property
    def on_host(self) -> bool:
        """Whether the memory is ordinary, pinned or managed, so that the host may read it."""
        return self.dl_device[0] in (1, 3, 11, 13)

    @property
    def device(self) -> str:
        """The name of the device, such as `cpu` or `cuda:0`."""
        kind, index = self.dl_device
        name = _DEVICES.get(kind, f"type {kind}")
        return f"{name}:{index}" if kind != 1 and index >= 0 else name

    @property
    def capsule_version(self) -> tuple[int, int] | None:
        """The version of a DLPack export, as the reference's `Exporter` takes it."""
        return None if self.version == "legacy" else (1, int(self.version.partition(".")[2]))

    @property
    def span(self) -> range:
        """The addresses from the lowest byte of any element to the highest."""
        return span_of(self.address, self.shape, self.strides, self.itemsize)

    @property
    def alignment(self) -> int:
        """The largest power of two, up to 256, that divides the address."""
        return math.gcd(self.address, FULL_ALIGNMENT)


@dataclass(frozen=True)
class TrialResult:
    """What became of an array in one exchange."""

    #: One of the report's outcomes.
    outcome: str
    #: The exception, how the process died, or how the result differs.
    message: str = ""
    #: The dtype in which it arrived.
    dtype: str = ""
    #: The first warning that the call gave.
    warning: str = ""
    hung: bool = False
    out_of_memory: bool = False

    @property
    def right(self) -> bool:
        """Whether the array arrived, and nothing about it was found to be wrong."""
        return self.outcome in (*NEED_NO_FIX, "copied")

    @property
    def notes(self) -> list[str]:
        """What the user should know besides the outcome, if this was the usual call."""
        return [f"the call gives a warning: {self.warning}"] if self.warning else []
