import subprocess
import sys

import numpy as np
import pytest

from .children import fate
from .compiled import compiled
from .marks import seen_in, shows
from .raw import buffer_of

cython = pytest.importorskip("cython")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cython")
    (folder / "plain.pyx").write_text("def view(float[:, :] x): return x")
    subprocess.run([sys.executable, "-m", "cython", "-3", folder / "plain.pyx"], check=True)
    return compiled(folder, "plain", "cc", folder / "plain.c")


@shows("cython", "protocol.export.well-formed", "malformed:PyBUF_F_CONTIGUOUS")
@seen_in(cython, "3.3.2")
def test_a_request_for_column_major_memory_gets_row_major(plain):
    view = plain.view(np.ones((2, 2), "float32"))
    assert buffer_of(view, "F_CONTIGUOUS").strides[:2] == [8, 4]
    stepped = plain.view(np.array([[1, 2, 3, 4]], "float32")[:, ::2])
    assert np.frombuffer(stepped, "float32").tolist() == [1, 2]  # Its values are 1 and 3.


@seen_in(cython, "3.3.2")
def test_a_long_chain_of_views_overflows_the_usual_stack(plain):
    def release(hops):
        x = np.ones((2, 2), "float32")
        for _ in range(hops):
            x = plain.view(memoryview(x))

    assert fate(lambda: release(10_000)) == "returned"
    assert fate(lambda: release(300_000)) == "SIGSEGV"
