import ctypes
from pathlib import Path

import numpy as np
import pytest

from .children import fate
from .compiled import compiled
from .marks import seen_in, shows, unpublished
from .raw import Producer, buffer_of, edited, name_of

nanobind = pytest.importorskip("nanobind")

SOURCE = """
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
namespace nb = nanobind;
static float values[4];

NB_MODULE(plain, m) {
    m.def("stride", [](nb::ndarray<> x) { return x.stride(0); });
    m.def("ignore", [](nb::ndarray<>) {});
#if NB_VERSION_MAJOR >= 3
    m.def("constant", [] { return nb::ndarray<nb::array_api, const float>(values, {4}); },
          nb::rv_policy::reference);
    m.def("matrix", [] { return nb::ndarray<nb::array_api, float>(values, {2, 2}); },
          nb::rv_policy::reference);
#endif
}
"""


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder, root = tmp_path_factory.mktemp("nanobind"), Path(nanobind.include_dir()).parent
    (folder / "plain.cpp").write_text(SOURCE)
    sources = [*root.glob("src/nb_combined.cpp")] or root.glob("src/*.cpp")
    includes = (f"-I{root / each}" for each in ("include", "ext/robin_map/include"))
    return compiled(folder, "plain", "c++", "-std=c++17", *includes, folder / "plain.cpp", *sources)


@shows("nanobind", "protocol.import.major-version", "crash")
@seen_in(nanobind, "3.1.0")
def test_a_capsule_of_a_later_major_version_is_read_as_if_it_were_the_first(plain):
    # Such a version may lay the tensor out in another way, so that `strides` is no pointer.
    number = ctypes.cast(8, ctypes.POINTER(ctypes.c_int64))
    capsule = edited(np.ones(2).__dlpack__(max_version=(1, 0)), major=2, strides=number)
    assert fate(lambda: plain.stride(Producer(capsule))) == "SIGSEGV"


@shows("nanobind", "ownership.import.renames-capsule", "not-renamed")
@seen_in(nanobind, "3.1.0")
def test_a_consumed_capsule_keeps_its_name(plain):
    producer = Producer(np.ones(2).__dlpack__(max_version=(1, 0)))
    assert plain.stride(producer) == 1
    assert name_of(producer.capsule) == b"dltensor_versioned"


@shows("nanobind", "protocol.export.well-formed", "malformed:PyBUF_F_CONTIGUOUS")
@seen_in(nanobind, "3.1.0")
def test_a_request_for_column_major_memory_gets_row_major(plain):
    assert buffer_of(plain.matrix(), "F_CONTIGUOUS").strides[:2] == [8, 4]


@seen_in(nanobind, "3.1.0")
def test_a_null_shape_with_null_strides_kills_the_process(plain):
    capsule = edited(np.ones((2, 3)).__dlpack__(max_version=(1, 0)), shape=None, strides=None)
    assert fate(lambda: plain.ignore(Producer(capsule))) == "SIGSEGV"


@seen_in(nanobind, "3.1.0")
def test_a_constant_array_leaves_in_a_legacy_capsule(plain):
    assert memoryview(plain.constant()).readonly
    assert name_of(plain.constant().__dlpack__()) == b"dltensor"


@unpublished("nanobind", "layout.import.padded", "wrong-values")
@seen_in(nanobind, "1.9.2")
def test_a_stride_of_six_bytes_is_rounded_down(plain):
    field = np.zeros(3, [("value", "i4"), ("tag", "i2")])["value"]
    assert (field.strides, plain.stride(memoryview(field))) == ((6,), 1)
