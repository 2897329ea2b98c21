import gc
import os
import sys

import numpy as np
import pytest

from .children import fate
from .marks import seen_in, shows
from .raw import edited, placed

os.environ["PJRT_DEVICE"] = "CPU"
torch_xla = pytest.importorskip("torch_xla")
dlpack = pytest.importorskip("torch_xla.utils.dlpack")


def imported(capsule):
    torch_xla.device()  # This starts the runtime, which the import needs.
    return dlpack.from_dlpack(capsule)


@shows("torch-xla", "layout.import.permuted", "wrong-values")
@seen_in(torch_xla, "2.9.0")
def test_a_transposed_matrix_is_read_as_row_major():
    matrix = placed(np.array([[1, 2], [3, 4]], "float32"))
    assert imported(matrix.T.__dlpack__()).cpu().tolist() == [[1, 2], [3, 4]]


@shows("torch-xla", "ownership.import.null-deleter", "crash")
@seen_in(torch_xla, "2.9.0")
def test_a_null_deleter_aborts_when_the_import_is_dropped():
    def drop(**fields):
        imported(edited(placed(np.ones(2, "float32")).__dlpack__(), **fields))

    assert fate(drop) == "returned"
    assert fate(lambda: drop(deleter=None)) == "SIGABRT"


@shows("torch-xla", "ownership.export.unconsumed-capsule", "leak")
@seen_in(torch_xla, "2.9.0")
def test_a_capsule_that_nobody_consumes_keeps_its_memory():
    def references_kept(use):
        source = placed(np.ones(2, "float32"))
        before = sys.getrefcount(source)
        use(dlpack.to_dlpack(imported(source.__dlpack__())))
        gc.collect()
        return sys.getrefcount(source) - before

    assert references_kept(imported) == 0
    assert references_kept(lambda capsule: None) == 1
