"""Producers that can emit anything legal, and wrappers that show one protocol alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from dlconform.reference.consumers import consume, managed_in
from dlconform.reference.memory import aligned, guarded
from dlconform.reference.releases import lend
from dlconform.reference.structs import DLTensor, Legacy, Versioned, int64s

NO_READ_ONLY_FLAG = "a legacy capsule cannot say that the data is read-only"


def describe(array: np.ndarray, dtype: tuple[int, int, int], **fields: Any) -> DLTensor:
    """Build the DLTensor for `array`, but with `fields` as given."""
    shape = fields.pop("shape", array.shape)
    strides = fields.pop("strides", [stride // array.itemsize for stride in array.strides])
    data = fields.pop("data", array.ctypes.data - fields.get("byte_offset", 0))
    layout = len(shape or ()), *dtype, int64s(shape), int64s(strides)
    return DLTensor(data, fields.pop("device", (1, 0)), *layout, **fields)


class Exporter:
    """Lends `array` through DLPack. With `version=None` it gives only legacy capsules."""

    def __init__(
        self,
        array: np.ndarray,
        dtype: tuple[int, int, int],
        version: tuple[int, int] | None = (1, 4),
        read_only: bool = False,
        lend: Callable[..., object] = lend,
        place: Callable[[np.ndarray], np.ndarray] = aligned,
        **fields: Any,
    ) -> None:
        self.array, self.dtype, self.fields = array, dtype, fields
        self.version, self.read_only, self.lend, self.place = version, read_only, lend, place

    def __dlpack_device__(self) -> tuple[int, int]:
        return tuple(self.fields.get("device", (1, 0)))

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> object:
        # A consumer may leave `copy=True` to the producer.
        array = self.place(self.array) if copy else self.array
        fields = {"device": self.__dlpack_device__()} if copy else self.fields
        tensor, flags = describe(array, self.dtype, **fields), 2 if copy else int(self.read_only)
        if self.version and max_version and max_version[0] >= 1:
            version = min(self.version, tuple(max_version))
            return self.lend(Versioned(version, flags=flags, dl_tensor=tensor), array)
        if flags == 1:
            raise BufferError(NO_READ_ONLY_FLAG)
        return self.lend(Legacy(tensor), array)


class RecordingExporter(Exporter):
    """Keeps the keywords of the last request, and the capsule that answered it."""

    def __dlpack__(self, **keywords: Any) -> object:
        self.keywords, self.capsule = keywords, super().__dlpack__(**keywords)
        return self.capsule


class OldExporter(Exporter):
    """Has the signature from before `max_version`, `dl_device` and `copy`."""

    def __dlpack__(self, *, stream: Any = None) -> object:  # type: ignore[override]
        return super().__dlpack__()


class NullDeleterExporter(Exporter):
    """Gives a tensor that has no deleter."""

    def __dlpack__(self, **keywords: Any) -> object:
        capsule = super().__dlpack__(**keywords)
        managed_in(capsule).deleter = None
        return capsule


class UsedCapsuleExporter(Exporter):
    """Gives a capsule that another consumer already owns."""

    def __dlpack__(self, **keywords: Any) -> object:
        capsule = super().__dlpack__(**keywords)
        consume(capsule)
        return capsule


class FutureExporter(Exporter):
    """Answers with its own version whatever was asked for, as the standard allows."""

    def __dlpack__(self, *, max_version: Any = None, **keywords: Any) -> object:
        assert self.version is not None
        if not max_version:
            raise BufferError("only versioned capsules are available")
        if self.version[0] == 1:
            return super().__dlpack__(max_version=self.version, **keywords)
        # Only the fields up to `flags` are stable across major versions: the rest is unreadable.
        stable = guarded(Versioned.dl_tensor.offset)
        managed = Versioned.from_address(stable.ctypes.data)
        managed.version = self.version
        return self.lend(managed, stable)


class ForeignExporter(Exporter):
    """Offers memory on another kind of device, which faults when the host touches it."""

    def __init__(self, *args: Any, **options: Any) -> None:
        self.pages = guarded(256)
        super().__init__(*args, data=self.pages.ctypes.data + 256, **options)

    def __dlpack__(self, *, dl_device: Any = None, copy: Any = None, **keywords: Any) -> object:
        if copy or (dl_device and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("this device cannot copy")
        return super().__dlpack__(**keywords)


class FailingExporter(Exporter):
    """Raises an exception when it is asked for a capsule."""

    def __init__(self, *args: Any, error: Callable[[str], Exception], **options: Any) -> None:
        super().__init__(*args, **options)
        self.error = error

    def __dlpack__(self, **keywords: Any) -> object:
        raise self.error("raised by the producer")


class Interface:
    """Lends `array` through the array interface alone, but with `entries` as given."""

    def __init__(self, array: np.ndarray, read_only: bool = False, **entries: Any) -> None:
        self.array = array
        self.__array_interface__ = {
            "version": 3,
            "typestr": array.dtype.str,
            "shape": array.shape,
            "strides": array.strides,
            "data": (array.ctypes.data, read_only),
            **entries,
        }


class ArrayLike:
    """Lends `array` through `__array__` alone."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        # A fault in NumPy's own `__array__` would be laid to the consumer.
        given = self.array.astype(self.array.dtype if dtype is None else dtype, copy=bool(copy))
        if copy is False and given is not self.array:
            raise ValueError("another dtype takes a copy")
        return given


class OnlyInterface:
    """Hides every other protocol of `array`."""

    def __init__(self, array: Any) -> None:
        self.array, self.__array_interface__ = array, array.__array_interface__


class OnlyArrayMethod:
    """Hides every protocol of `array` but `__array__`."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def __array__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.array.__array__(*arguments, **keywords)


class CapsuleHolder:
    """Carries a bare legacy capsule to a consumer that takes only objects."""

    def __init__(self, capsule: object) -> None:
        self.capsule, self.device = capsule, tuple(managed_in(capsule).dl_tensor.device)

    def __dlpack_device__(self) -> tuple[int, ...]:
        return self.device

    def __dlpack__(self, **keywords: Any) -> object:
        if keywords.get("copy"):  # A consumer may leave the copy to its producer.
            raise BufferError("a bare capsule cannot be copied")
        return self.capsule


class HostCapsule:
    """Carries a bare capsule to NumPy, with no need to look into it."""

    def __init__(self, capsule: object) -> None:
        self.__dlpack__, self.__dlpack_device__ = (lambda **_: capsule), (lambda: (1, 0))


class OnlyDLPack:
    """Hides every other protocol of `array`."""

    def __init__(self, array: Any) -> None:
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__
