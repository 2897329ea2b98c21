"""The reference producers and consumers for memory on a CUDA device."""

from __future__ import annotations

from typing import Any

import numpy as np

from dlconform.reference.consumers import CapsuleExport, elements_of, view_of
from dlconform.reference.cuda import (
    DeviceArray,
    current_device,
    make_wait,
    memory_at,
    state_of,
    upload,
    use_device,
)
from dlconform.reference.producers import Exporter


class CudaInterface:
    """Lends `array` through the CUDA array interface alone, but with `entries` as given."""

    def __init__(self, array: np.ndarray, read_only: bool = False, **entries: Any) -> None:
        self.array = array
        self.__cuda_array_interface__ = {
            "version": 3,
            "typestr": array.dtype.str,
            "shape": array.shape,
            "strides": array.strides,
            "data": (array.ctypes.data if array.size else 0, read_only),
            **entries,
        }


class OnlyCudaInterface:
    """Hides every other protocol of `array`, and replaces the `entries` that are given."""

    def __init__(self, array: Any, **entries: Any) -> None:
        self.array = array
        self.__cuda_array_interface__ = {**array.__cuda_array_interface__, **entries}


class OrderingExporter(Exporter):
    """Has the consumer's stream wait for the `busy` one, and keeps what it was `passed`."""

    def __init__(self, array: np.ndarray, dtype: tuple[int, int, int], busy: int) -> None:
        super().__init__(array, dtype, device=(2, memory_at(array.ctypes.data)[1]))
        self.busy, self.passed = busy, "nothing"

    def __dlpack__(self, *, stream: Any = None, copy: Any = None, **keywords: Any) -> object:
        waiting = 1 if stream is None else stream
        if copy:
            raise BufferError("this producer does not copy")
        self.passed = "a legal value"
        if not isinstance(waiting, int) or waiting < -1 or waiting == 0:
            self.passed = repr(stream)
        elif waiting > 0 and state_of(waiting) == "not a stream":
            self.passed = "the handle of no stream"
        elif waiting > 0:
            before = current_device()
            use_device(self.__dlpack_device__()[1])  # A default stream is that of the array's.
            make_wait(waiting, self.busy)
            use_device(before)
        return super().__dlpack__(**keywords)


class DeviceCapsuleExport(CapsuleExport):
    """A consumed capsule whose memory may be on a device."""

    def array(self) -> Any:
        elements = elements_of(self.tensor)
        return elements if self.tensor.device[0] == 1 else DeviceArray(elements)


class CudaInterfaceExport:
    """Holds an object that has a CUDA array interface."""

    def __init__(self, exporter: Any) -> None:
        self.exporter, self.entries = exporter, exporter.__cuda_array_interface__
        self.dtype = np.dtype(self.entries["typestr"]).name
        self.address, self.read_only = self.entries["data"][0], bool(self.entries["data"][1])

    def array(self) -> DeviceArray:
        typestr, shape = self.entries["typestr"], self.entries["shape"]
        return DeviceArray(view_of(self.address, typestr, shape, self.entries.get("strides")))

    def order(self, stream: int) -> None:
        """Have `stream` wait for the one that the interface names."""
        if self.entries.get("stream"):
            make_wait(stream, self.entries["stream"])

    def release(self) -> None:
        del self.exporter, self.entries


def on_device(values: np.ndarray) -> CudaInterface:
    """Copy values to the device, for a framework that only wraps what others have made."""
    return CudaInterface(upload(values).layout)


def download(address: int, dtype: Any, shape: Any, strides: Any) -> np.ndarray:
    """Download the elements at `address` on the device, once all work is done.

    Strides are in bytes.
    """
    return np.array(DeviceArray(view_of(address, dtype, shape, strides)))
