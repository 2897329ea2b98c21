import subprocess
import sys

import numpy as np
import pytest

from .compiled import compiled
from .marks import seen_in, shows
from .raw import buffer_of

cython = pytest.importorskip("cython")


@shows("cython", "protocol.export.well-formed", "malformed:PyBUF_F_CONTIGUOUS")
@seen_in(cython, "3.3.2")
def test_a_request_for_column_major_memory_gets_row_major(tmp_path):
    (tmp_path / "plain.pyx").write_text("def view(float[:, :] x): return x")
    subprocess.run([sys.executable, "-m", "cython", "-3", tmp_path / "plain.pyx"], check=True)
    plain = compiled(tmp_path, "plain", "cc", tmp_path / "plain.c")
    view = plain.view(np.ones((2, 2), "float32"))
    assert buffer_of(view, "F_CONTIGUOUS").strides[:2] == [8, 4]
    stepped = plain.view(np.array([[1, 2, 3, 4]], "float32")[:, ::2])
    assert np.frombuffer(stepped, "float32").tolist() == [1, 2]  # Its values are 1 and 3.
