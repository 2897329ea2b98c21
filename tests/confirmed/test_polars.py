import threading

import numpy as np
import pytest

from .children import fate
from .marks import seen_in, shows, unpublished

pl = pytest.importorskip("polars")


@shows("polars", "dtype.import.values", "other-dtype")
@seen_in(pl, "2.2.0")
def test_complex_numbers_become_objects():
    assert pl.Series(np.ones(1, "complex64")).dtype == pl.Object


@seen_in(pl, "2.2.0")
def test_a_long_chain_of_imports_overflows_the_usual_stack():
    def release_chain(hops):
        held = [pl.Series(np.ones(2))]
        for _ in range(hops):
            held.append(pl.Series(held.pop().to_numpy()))
        threading.stack_size(8 * 2**20)
        (thread := threading.Thread(target=held.clear)).start()
        thread.join()

    assert fate(lambda: release_chain(10)) == "returned"
    assert fate(lambda: release_chain(150_000)) == "SIGSEGV"


@seen_in(pl, "2.2.0")
def test_a_null_or_a_column_of_floats_changes_a_large_integer():
    assert int(np.asarray(pl.Series([2**53 + 1, None]))[0]) == 2**53
    assert int(pl.DataFrame({"id": [2**53 + 1], "weight": [1.0]}).to_numpy()[0, 0]) == 2**53


@unpublished("polars", "protocol.export.promises", "copied:zero_copy_only")
@seen_in(pl, "0.20.6")
def test_two_chunks_are_joined_in_spite_of_zero_copy_only():
    column = pl.concat([pl.Series([1.0]), pl.Series([2.0])], rechunk=False)
    assert column.n_chunks() == 2
    assert column.to_numpy(zero_copy_only=True, use_pyarrow=False).tolist() == [1, 2]
    assert column.n_chunks() == 1


@unpublished("polars", "protocol.export.promises", "wrong-values")
@seen_in(pl, "0.20.31")
def test_a_frame_of_two_chunks_is_scrambled_in_row_major_order():
    frame = pl.DataFrame({"a": [1.0, 2, 3, 4], "b": [5.0, 6, 7, 8]})
    chunked = pl.concat([frame[:2], frame[2:]], rechunk=False)
    assert chunked.to_numpy()[1].tolist() == [2, 6]
    assert chunked.to_numpy(order="c")[1].tolist() == [3, 7]


@unpublished("polars", "layout.export.rows", "wrong-values")
@seen_in(pl, "0.20.31", "1.8.2")
def test_a_slice_of_lists_leaves_with_the_first_values():
    assert pl.Series([[1], [2]])[1:].to_numpy()[0].tolist() == [1]
