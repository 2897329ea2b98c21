import numpy as np
import pytest

from .marks import seen_in, shows, simulated
from .raw import opened
from .streams import Interface, call, hold, made, read

cupy = pytest.importorskip("cupy")


@shows("cupy", "layout.export.values", "stride-overflow")
@seen_in(cupy, "14.2.0")
@simulated
def test_a_negative_stride_is_divided_as_unsigned():
    """A consumer that multiplies by the item size in 64 bits wraps round to the right address."""
    values = np.ones(2, "float32")
    assert opened(values[::-1].__dlpack__()).strides[0] == -1
    assert opened(cupy.asarray(values)[::-1].__dlpack__()).strides[0] == 2**62 - 1


@shows("cupy", "streams.export.second-device", "stale:other-device")
@seen_in(cupy, "14.2.0")
@simulated
def test_an_export_is_ordered_after_the_stream_of_the_current_device():
    def read_after_export_under(current):
        with cupy.cuda.Device(1), cupy.cuda.Stream(non_blocking=True):
            x, ones = (cupy.asarray(np.full(1, value, "int32")) for value in (0, 1))
            call("cuCtxSynchronize")
            reader = made("cuStreamCreate", 1)
            cupy.copyto(x, ones)
            with cupy.cuda.Device(current):
                x.__dlpack__(stream=reader)
            return read(x.data.ptr, reader)

    assert (read_after_export_under(1), read_after_export_under(0)) == (1, 0)


@shows("cupy", "streams.export.pool-reuse", "reused")
@seen_in(cupy, "14.2.0")
@simulated
def test_a_stream_ordered_pool_takes_a_block_back_under_the_consumers_read():
    with (
        cupy.cuda.using_allocator(cupy.cuda.malloc_async),
        cupy.cuda.Stream(non_blocking=True) as own,
    ):
        x, result = cupy.asarray(np.ones(1, "int32")), made("cuMemAlloc_v2", 4)
        reader = made("cuStreamCreate", 1)
        x.__dlpack__(stream=reader)
        hold(reader)
        call("cuMemcpyAsync", result, x.data.ptr, 4, reader)
        del x
        own.synchronize()
    assert read(result, reader) != 1


@shows("cupy", "streams.pair.write-after-read", "overtaken")
@seen_in(cupy, "14.2.0")
@simulated
def test_the_stream_of_an_interface_is_not_made_to_wait_for_a_read():
    with cupy.cuda.Stream(non_blocking=True) as own:
        result, writer = cupy.asarray(np.zeros(1, "int32")), made("cuStreamCreate", 1)
        imported = cupy.asarray(Interface(writer))
        hold(own.ptr)
        cupy.copyto(result, imported)
        call("cuMemsetD32Async", imported.data.ptr, 2, 1, writer)
        call("cuStreamSynchronize", writer)
        assert read(result.data.ptr, own.ptr) == 2
