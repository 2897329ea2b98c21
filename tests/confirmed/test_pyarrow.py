import numpy as np
import pytest

from .children import fate
from .marks import seen_in, shows, unpublished
from .raw import Producer, buffer_of, name_of, tail_by_offset

pa = pytest.importorskip("pyarrow")


def tensors(source):
    return pa.FixedShapeTensorArray.from_dlpack(source)


@shows("pyarrow", "dtype.import.byte-order", "wrong-values")
@seen_in(pa, "27.0.0")
def test_a_tensor_ignores_byte_order():
    assert pa.Tensor.from_numpy(np.array([1], "<i4")).to_numpy().tolist() == [1]
    assert pa.Tensor.from_numpy(np.array([1], ">i4")).to_numpy().tolist() == [1 << 24]


@shows("pyarrow", "dtype.import.values", "other-dtype")
@seen_in(pa, "27.0.0")
def test_a_tensor_takes_bool_as_uint8():
    """The numbers are kept. Arrow's own bool is one bit wide, so a tensor cannot have it."""
    tensor = pa.Tensor.from_numpy(np.array([True, False]))
    assert (tensor.type, tensor.to_numpy().tolist()) == (pa.uint8(), [1, 0])


@shows("pyarrow", "protocol.export.well-formed", "malformed:PyBUF_F_CONTIGUOUS")
@seen_in(pa, "27.0.0")
def test_a_request_for_column_major_memory_gets_row_major():
    matrix = np.ones((2, 2), "float32")
    with pytest.raises(ValueError, match="not Fortran contiguous"):
        buffer_of(matrix, "F_CONTIGUOUS")
    assert buffer_of(pa.Tensor.from_numpy(matrix), "F_CONTIGUOUS").strides[:2] == [8, 4]


@shows("pyarrow-array", "layout.import.stepped", "wrong-values")
@seen_in(pa, "27.0.0")
def test_the_step_between_tensors_is_ignored():
    rows = np.array([[1, 2], [3, 4], [5, 6]])
    assert pa.Tensor.from_dlpack(rows[::2]).to_numpy().tolist() == [[1, 2], [5, 6]]
    assert tensors(rows[::2]).storage.to_pylist() == [[1, 2], [3, 4]]


@shows("pyarrow-array", "layout.import.broadcast", "wrong-values")
@seen_in(pa, "27.0.0")
def test_a_broadcast_is_read_as_the_memory_that_follows_it():
    ones = np.broadcast_to(np.array([1, 2])[:1], (2,))
    assert ones.tolist() == [1, 1]
    assert tensors(ones).storage.to_pylist() == [[1], [2]]


@unpublished("pyarrow-array", "layout.import.broadcast", "crash")
@seen_in(pa, "27.0.0")
def test_reading_a_large_broadcast_runs_out_of_its_memory():
    """The last element is sought 256 TiB past the only one, beyond any address of the process."""
    ones = np.broadcast_to(np.ones(1), (2**45,))
    assert fate(lambda: pa.Tensor.from_dlpack(ones).to_numpy()[-1]) == "returned"
    assert fate(lambda: tensors(ones).storage.values[0].as_py()) == "returned"
    assert fate(lambda: tensors(ones).storage.values[-1].as_py()) == "SIGSEGV"


@shows("pyarrow-array", "layout.import.permuted", "wrong-shape")
@seen_in(pa, "27.0.0")
def test_a_rotation_of_three_axes_comes_back_inverted():
    values = np.zeros((1, 2, 3, 4))
    swapped, rotated = values.transpose(0, 2, 1, 3), values.transpose(0, 2, 3, 1)
    assert tensors(swapped).to_numpy_ndarray().shape == swapped.shape
    assert rotated.shape == (1, 3, 4, 2)
    assert tensors(rotated).to_numpy_ndarray().shape == (1, 4, 2, 3)


@shows("pyarrow-array", "layout.import.empty", "crash")
@seen_in(pa, "27.0.0")
def test_an_empty_array_divides_by_zero():
    assert fate(lambda: tensors(np.ones(1))) == "returned"
    assert fate(lambda: tensors(np.ones(0))) == "SIGFPE"


@shows("pyarrow-array", "layout.import.zero-dim", "crash")
@seen_in(pa, "27.0.0")
def test_a_zero_dimensional_array_crashes():
    assert fate(lambda: pa.Tensor.from_dlpack(np.ones(()))) == "returned"
    assert fate(lambda: tensors(np.ones(()))) == "SIGSEGV"


@seen_in(pa, "27.0.0")
def test_byte_offset_is_honoured():
    capsule = tail_by_offset(np.array([1, 2, 3]), max_version=(1, 0))
    assert tensors(Producer(capsule)).storage.to_pylist() == [[2], [3]]


@shows("pyarrow-array", "protocol.export.buffer-error", "other-exception")
@seen_in(pa, "27.0.0")
def test_a_legacy_capsule_is_declined_with_not_implemented_error():
    """The keyword itself is accepted. The fault is the class, which should be `BufferError`."""
    array = pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((2, 3)))
    assert name_of(array.__dlpack__(max_version=(1, 0))) == b"dltensor_versioned"
    with pytest.raises(NotImplementedError, match="Legacy DLPack"):
        array.__dlpack__(max_version=None)


@shows("pyarrow-array", "aliasing.export.copy-true", "shared")
@seen_in(pa, "27.0.0")
def test_a_chunked_array_shares_in_spite_of_copy_true():
    source = np.zeros(4, "float32")
    whole, chunked = pa.array(source), pa.chunked_array([source])
    copies = [np.array(each, copy=True) for each in (whole, chunked)]
    source += 7
    assert [copy[0] for copy in copies] == [0, 7]


@shows("pyarrow", "layout.export.inexpressible", "wrong-values:an imported field of records")
@seen_in(pa, "27.0.0")
def test_a_stride_that_is_no_whole_number_of_elements_is_rounded_down():
    field = np.array([(1, 0), (2, 0)], [("x", "float32"), ("tag", "uint8")])["x"]
    tensor = pa.Tensor.from_numpy(field)
    assert (tensor.strides, tensor.to_numpy().tolist()) == ((5,), [1, 2])
    assert np.from_dlpack(tensor).strides == (4,)
    assert np.from_dlpack(tensor).tolist() != [1, 2]


@unpublished("pyarrow-array", "layout.import.broadcast", "wrong-shape")
@seen_in(pa, "27.0.0")
def test_a_broadcast_axis_changes_its_place():
    values = np.ndarray((1, 1, 2, 1), "float32", np.ones(1), strides=(4, 0, 0, 4))
    kind = tensors(values).type
    assert [kind.shape[axis] for axis in kind.permutation] == [2, 1, 1] != [*values.shape[1:]]


@shows("pyarrow-array", "protocol.export.promises", "copied:zero_copy_only")
@seen_in(pa, "27.0.0")
def test_a_dictionary_array_is_copied_in_spite_of_zero_copy_only():
    column = pa.array([1.5, 2.5]).dictionary_encode()
    first, second = (column.to_numpy(zero_copy_only=True) for _ in range(2))
    assert first.tolist() == [1.5, 2.5] and not np.shares_memory(first, second)


@shows("pyarrow-array", "aliasing.export.everyday-copies", "copied")
@seen_in(pa, "27.0.0")
def test_a_dictionary_array_is_copied_in_spite_of_copy_false():
    plain = pa.array([1.5, 2.5])
    for column, is_shared in ((plain, True), (plain.dictionary_encode(), False)):
        first, second = (np.asarray(column, copy=False) for _ in range(2))
        assert np.shares_memory(first, second) == is_shared


@seen_in(pa, "27.0.0")
def test_a_null_or_a_column_of_floats_changes_a_large_integer():
    assert int(np.asarray(pa.array([2**53 + 1, None]))[0]) == 2**53
    assert int(np.asarray(pa.table({"id": [2**53 + 1], "weight": [1.0]}))[0, 0]) == 2**53


@shows("pyarrow-array", "layout.import.negative-strides", "wrong-values")
@seen_in(pa, "27.0.0")
def test_from_numpy_ndarray_transposes_tensors_whose_rows_are_reversed():
    source = np.array([[[1, 2], [3, 4]]])[:, ::-1]
    arrived = pa.FixedShapeTensorArray.from_numpy_ndarray(source).to_numpy_ndarray()
    assert (source.tolist(), arrived.tolist()) == ([[[3, 4], [1, 2]]], [[[3, 1], [4, 2]]])
