import threading

import numpy as np
import pytest

from .children import fate
from .marks import seen_in, shows

pl = pytest.importorskip("polars")


@shows("polars", "dtype.import.values", "wrong-dtype")
@seen_in(pl, "2.2.0")
def test_complex_numbers_become_objects():
    assert pl.Series(np.ones(1, "complex64")).dtype == pl.Object


@seen_in(pl, "2.2.0")
def test_a_long_chain_of_imports_overflows_a_small_stack():
    def release_chain(hops):
        held = [pl.Series(np.ones(2))]
        for _ in range(hops):
            held.append(pl.Series(held.pop().to_numpy()))
        threading.stack_size(128 * 1024)
        (thread := threading.Thread(target=held.clear)).start()
        thread.join()

    assert fate(lambda: release_chain(10)) == "returned"
    assert fate(lambda: release_chain(4000)) == "SIGSEGV"
