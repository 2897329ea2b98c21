import ctypes
import importlib
import sys
import types
from functools import partial
from itertools import product

import numpy as np
import pytest

from .children import fate
from .marks import seen_in, shows, unpublished
from .raw import CPU, OPENCL, Producer, buffer_of, edited, opened, tail_by_offset

dali = pytest.importorskip("nvidia.dali")
TensorCPU = dali.tensors.TensorCPU
#: The old releases need explicit strides, which NumPy 1 leaves out of a compact export.
COMPACT = (ctypes.c_int64 * 1)(1)


def piped(sample, exec_dynamic, no_copy=False):
    """The output of a pipeline that passes one sample through."""
    pipeline = dali.Pipeline(1, 1, None, prefetch_queue_depth=1, exec_dynamic=exec_dynamic)
    with pipeline:
        pipeline.set_outputs(dali.fn.external_source(name="input", no_copy=no_copy))
    pipeline.build()
    pipeline.feed_input("input", [sample])
    return pipeline.run()[0][0]


def ask_for_opencl(tensor):
    """DALI takes a device type only as a member of its own enumeration."""
    device_type = type(tensor.__dlpack_device__()[0])
    return tensor.__dlpack__(dl_device=(device_type(OPENCL[0]), 0))


@pytest.fixture(params=[True, False], ids=["dynamic-executor", "legacy-executor"])
def through_pipeline(request):
    return lambda sample: piped(sample, exec_dynamic=request.param)


@pytest.fixture
def ndd():
    return importlib.import_module("nvidia.dali.experimental.dynamic")


@shows("dali", "layout.import.byte-offset", "wrong-values")
@seen_in(dali, "1.25.0", "1.26.0", "2.4.0")
def test_byte_offset_is_ignored():
    values = np.array([1, 2, 3], "float32")
    assert np.from_dlpack(Producer(tail_by_offset(values))).tolist() == [2, 3]
    capsule = edited(tail_by_offset(values), strides=COMPACT)
    assert np.array(TensorCPU(capsule)).tolist() == [1, 2]


@shows("dali-pipeline", "layout.import.byte-offset", "wrong-values")
@shows("dali-pipeline-legacy", "layout.import.byte-offset", "wrong-values")
@seen_in(dali, "2.4.0")
def test_a_pipeline_ignores_byte_offset(through_pipeline):
    assert np.array(through_pipeline(tail_by_offset(np.array([1, 2, 3])))).tolist() == [1, 2]


@shows("dali-dynamic", "layout.import.byte-offset", "wrong-values")
@seen_in(dali, "2.4.0")
def test_dynamic_mode_ignores_byte_offset(ndd):
    producer = Producer(tail_by_offset(np.array([1, 2, 3])))
    assert np.array(ndd.as_tensor(producer)).tolist() == [1, 2]


@shows("dali", "layout.import.compact", "crash")
@shows("dali", "layout.import.empty", "crash")
@seen_in(dali, "1.25.0", "1.26.0")
@pytest.mark.parametrize("length", [2, 0])
def test_null_strides_crash(length):
    values = np.ones(length, "float32")
    assert fate(lambda: TensorCPU(edited(values.__dlpack__(), strides=COMPACT))) == "returned"
    assert fate(lambda: TensorCPU(edited(values.__dlpack__(), strides=None))) == "SIGSEGV"


@shows("dali", "dtype.import.byte-order", "wrong-values")
@seen_in(dali, "1.25.0", "1.26.0", "2.4.0")
def test_byte_order_is_ignored():
    assert np.array(TensorCPU(np.array([1], "<i4"))).tolist() == [1]
    assert np.array(TensorCPU(np.array([1], ">i4"))).tolist() == [1 << 24]


@shows("dali-pipeline", "dtype.import.byte-order", "wrong-values")
@shows("dali-pipeline-legacy", "dtype.import.byte-order", "wrong-values")
@seen_in(dali, "2.4.0")
def test_a_pipeline_ignores_byte_order(through_pipeline):
    assert np.array(through_pipeline(np.array([1], ">i4"))).tolist() == [1 << 24]


@shows("dali", "dtype.import.values", "wrong-dtype")
@seen_in(dali, "1.25.0", "1.26.0", "2.4.0")
def test_complex64_is_read_as_float32():
    assert np.array(TensorCPU(np.array([1 + 2j, 3 + 4j], "complex64"))).tolist() == [1, 2]


@shows("dali-pipeline", "dtype.import.values", "wrong-dtype")
@shows("dali-pipeline-legacy", "dtype.import.values", "wrong-dtype")
@seen_in(dali, "2.4.0")
def test_a_pipeline_reads_complex64_as_float32(through_pipeline):
    assert np.array(through_pipeline(np.array([1 + 2j, 3 + 4j], "complex64"))).tolist() == [1, 2]


@shows("dali", "protocol.export.well-formed", "malformed:typestr")
@seen_in(dali, "1.25.0", "1.26.0", "2.4.0")
def test_typestr_is_a_struct_format():
    values = np.ones(2, "float32")
    assert values.__array_interface__["typestr"] == "<f4"
    assert TensorCPU(values).__array_interface__["typestr"] == "=f"


@shows("dali-pipeline", "protocol.export.well-formed", "malformed:typestr")
@shows("dali-pipeline-legacy", "protocol.export.well-formed", "malformed:typestr")
@seen_in(dali, "2.4.0")
def test_the_typestr_of_a_pipelines_output_is_a_struct_format(through_pipeline):
    assert through_pipeline(np.ones(2, "float32")).__array_interface__["typestr"] == "=f"


@shows("dali", "protocol.export.well-formed", "malformed:PyBUF_F_CONTIGUOUS")
@seen_in(dali, "1.25.0", "1.26.0")
def test_a_request_for_column_major_memory_gets_row_major():
    matrix = np.ones((2, 2), "float32")
    with pytest.raises(ValueError, match="not Fortran contiguous"):
        buffer_of(matrix, "F_CONTIGUOUS")
    assert buffer_of(TensorCPU(matrix), "F_CONTIGUOUS").strides[:2] == [8, 4]


@seen_in(dali, "1.25.0", "1.26.0")
def test_a_request_for_the_shape_gets_none():
    assert buffer_of(np.ones(2), "ND").shape[0] == 2
    assert not buffer_of(TensorCPU(np.ones(2)), "ND").shape


@unpublished
@seen_in(dali, "1.25.0", "1.26.0")
def test_each_reading_of_the_array_interface_leaks_an_object():
    """The leak needs no consumer, so NumPy has no part in it."""

    def objects_kept(array):
        before = sys.getallocatedblocks()
        assert all(array.__array_interface__ for _ in range(10_000))
        return round((sys.getallocatedblocks() - before) / 10_000)

    assert objects_kept(np.ones(2)) == 0
    assert objects_kept(TensorCPU(np.ones(2))) == 1


@shows("dali", "protocol.export.dl-device", "other-exception")
@seen_in(dali, "2.4.0")
def test_another_device_raises_runtime_error_and_not_buffer_error():
    with pytest.raises(RuntimeError, match="unsupported DLPack device"):
        ask_for_opencl(TensorCPU(np.ones(2)))


@shows("dali-pipeline", "protocol.export.dl-device", "other-exception")
@shows("dali-pipeline-legacy", "protocol.export.dl-device", "other-exception")
@seen_in(dali, "2.4.0")
def test_a_pipelines_output_raises_runtime_error_for_another_device(through_pipeline):
    output = through_pipeline(np.ones(2))
    with pytest.raises(RuntimeError, match="unsupported DLPack device"):
        ask_for_opencl(output)


@unpublished
@seen_in(dali, "2.4.0")
def test_its_own_device_is_refused_when_given_as_plain_integers():
    tensor = TensorCPU(np.ones(2))
    assert np.from_dlpack(tensor).tolist() == [1, 1]
    with pytest.raises(TypeError, match=r"dl_device=\(1, 0\)"):
        np.from_dlpack(tensor, device="cpu")


@shows("dali-dynamic", "protocol.export.dl-device", "ignored")
@seen_in(dali, "2.4.0")
def test_dynamic_mode_ignores_dl_device(ndd):
    export = opened(ndd.tensor(np.ones(2)).__dlpack__(dl_device=OPENCL))
    assert (export.device_type, export.device_id) == CPU


@shows("dali-dynamic", "protocol.export.keywords", "refused:max_version")
@seen_in(dali, "2.4.0")
def test_dynamic_mode_lacks_two_keywords_of_2023(ndd):
    for name in "copy", "max_version":
        with pytest.raises(TypeError, match=f"unexpected keyword argument '{name}'"):
            ndd.tensor(np.ones(2)).__dlpack__(**{name: None})


@seen_in(dali, "2.4.0")
def test_the_usual_bool_of_8_bits_is_read_right(through_pipeline, ndd):
    values = np.array([True, False, True])
    assert np.array(TensorCPU(values.__dlpack__())).tolist() == [True, False, True]
    assert np.array(through_pipeline(values.__dlpack__())).tolist() == [True, False, True]
    assert np.array(ndd.as_tensor(Producer(values.__dlpack__()))).tolist() == [True, False, True]


@shows("dali", "ownership.import.holds-buffer", "buffer-released")
@seen_in(dali, "1.25.0", "1.26.0", "2.4.0")
def test_a_tensor_lets_the_owner_of_its_buffer_free_the_memory():
    owner = bytearray(4096)
    address = np.frombuffer(owner, "uint8").ctypes.data
    tensor = TensorCPU(owner)
    assert tensor.data_ptr() == address
    owner.clear()


@shows("dali-dynamic", "dtype.import.values", "wrong-dtype")
@shows("dali-dynamic", "dtype.import.byte-order", "wrong-values")
@seen_in(dali, "2.4.0")
def test_dynamic_mode_misreads_an_object_that_has_only_an_array_interface(ndd):
    def imported(source):
        offer = types.SimpleNamespace(__array_interface__=source.__array_interface__)
        return np.array(ndd.as_tensor(offer))

    assert imported(np.array([1 + 2j], "complex64")).tolist() == [1]
    assert imported(np.array([0.1])).dtype == "float32"
    assert imported(np.array([1], ">f4")).tobytes() == np.array([1], ">f4").tobytes()
    assert imported(np.array([1], ">f4")).tolist() != [1]


@unpublished("dali-pipeline-legacy", "ownership.export.storage-stable", "freed:run_again")
@seen_in(dali, "2.4.0")
def test_a_later_run_overwrites_an_output_whose_buffer_is_held():
    pipeline = dali.Pipeline(1, 1, None, prefetch_queue_depth=1, exec_dynamic=False)
    with pipeline:
        pipeline.set_outputs(dali.fn.external_source(name="input"))
    pipeline.build()
    pipeline.feed_input("input", [np.ones(1024, "float32")])
    held = np.asarray(memoryview(pipeline.run()[0][0]))
    assert held[0] == 1
    for _ in range(3):
        pipeline.feed_input("input", [np.zeros(1024, "float32")])
        pipeline.run()
    assert held[0] == 0


def vector(**fields):
    return edited(np.ones(3, "float32").__dlpack__(), **fields)


@seen_in(dali, "2.4.0")
def test_a_null_shape_or_null_data_kills_every_mode(ndd):
    ways_in = [
        ("shape", TensorCPU),
        ("shape", lambda capsule: ndd.as_tensor(Producer(capsule)).evaluate()),
        ("data", lambda capsule: ndd.tensor(Producer(capsule)).evaluate()),
    ]
    for dynamic, no_copy in product((True, False), repeat=2):
        ways_in.append(("data", partial(piped, exec_dynamic=dynamic, no_copy=no_copy)))
    for field, take in ways_in:
        assert fate(partial(take, vector())) == "returned"
        assert fate(partial(take, vector(**{field: None}))) == "SIGSEGV"


@seen_in(dali, "2.4.0")
def test_batches_ignore_byte_offset(ndd):
    for batch in dali.tensors.TensorListCPU.from_dlpack_list, ndd.as_batch, ndd.Batch:
        made = batch([Producer(tail_by_offset(np.array([1, 2, 3], "float32")))])
        assert np.array(getattr(made, "tensors", made)[0]).tolist() == [1, 2]
