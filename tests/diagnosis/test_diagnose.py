"""`diagnose` on arrays and libraries whose behaviour is known, with each fix run here."""

import ctypes
import mmap
import os
import sys
import textwrap
import threading
import types
from subprocess import run

import numpy as np
import pytest

from dlconform import BadInput, diagnose
from dlconform.diagnosis.fixes import find_fix
from dlconform.diagnosis.inspected import InspectedArray
from dlconform.diagnosis.recipes import Destination
from dlconform.diagnosis.transport import pack, unpack
from dlconform.engine.discovery import resolve
from dlconform.reference.memory import aligned
from dlconform.reference.producers import CapsuleHolder, ForeignExporter
from dlconform.system.isolation import Isolation

#: It dies of a negative stride, needs row-major order, and copies below 32-byte alignment.
FUSSY = """
    import os

    def from_dlpack(x, **keywords):
        a = np.from_dlpack(x)
        if any(stride < 0 for stride in a.strides):
            os.abort()
        if not a.flags.c_contiguous:
            raise ValueError("bad input")
        return a.copy() if a.ctypes.data % 32 else a

    asarray = np.array
"""
#: Every import goes through a thread that the first one starts, and that a fork lacks.
THREADED = """
    from concurrent.futures import ThreadPoolExecutor
    import types

    pool, options = ThreadPoolExecutor(1), {"strict": False}
    config = types.SimpleNamespace(values=options, update=options.__setitem__)

    def from_dlpack(x, **keywords):
        x.__dlpack_device__()
        a = pool.submit(np.from_dlpack, x).result()
        if options["strict"] and a.ctypes.data % 16:
            raise ValueError("bad input")
        return a
"""


def matrix(at=0, dtype="float32"):
    return aligned(np.arange(24).reshape(4, 6).astype(dtype), at)


def converted(source, x):
    names = {}
    exec(source, names)
    return names["convert"](x)


class Wrapper:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords)

    def __dlpack_device__(self):
        return 1, 0


@pytest.fixture(autouse=True)
def forget_libraries():
    yield
    if pool := getattr(sys.modules.pop("mine", None), "pool", None):
        pool.shutdown()


@pytest.fixture
def threaded(library):
    """The target of a library whose thread is running in this process."""
    target = library(THREADED)
    __import__("mine").from_dlpack(matrix())
    return target


def test_it_describes_each_export():
    x = matrix(44)[:, ::-2]
    x.flags.writeable = False
    found = diagnose(x)
    versioned = found.exports["dlpack"]
    assert (versioned.dtype, versioned.shape, versioned.strides) == ("float32", (4, 3), (24, -8))
    assert (versioned.address, versioned.alignment) == (x.ctypes.data, 64)
    assert versioned.read_only and versioned.has_values and versioned.device == "cpu"
    assert {name: export.status for name, export in found.exports.items()} == {
        **dict.fromkeys(("dlpack", "array-interface", "buffer", "__array__"), "exported"),
        "dlpack-legacy": "refused",
        "cuda-array-interface": "absent",
    }
    assert (found.outcome, found.cause, found.fix) == (None, None, None)
    assert "(6, -2)" in str(found) and "BufferError" in str(found)


@pytest.mark.parametrize(
    ("x", "outcome", "cause", "shares"),
    [
        (matrix(44), "copied", "the data starts 12 bytes past a 32-byte boundary", False),
        (matrix()[::-1], "crashed", "axis 0 is reversed", True),
        (matrix().T, "refused", "its axes are transposed", True),
        (np.broadcast_to(matrix()[0], (3, 6)), "refused", "axis 0 is broadcast", True),
        (matrix()[:, ::2], "refused", "it is not contiguous (a stride of 2 elements", False),
        (matrix(dtype=">f4"), "refused", "its bytes are not in the machine's order", False),
        (np.ones(5, "u1,f4")["f1"], "refused", "its stride of 1.25 elements", False),
    ],
    ids=["misaligned", "reversed", "transposed", "broadcast", "stepped", "swapped", "field"],
)
def test_it_finds_the_cause_and_a_fix(library, x, outcome, cause, shares):
    found = diagnose(x, library(FUSSY))
    assert found.outcome == outcome and found.cause.startswith(cause)
    result = converted(found.fix, x)
    assert np.array_equal(result, x) and "dlconform" not in found.fix
    assert np.shares_memory(result, x) == shares == (found.fix_outcome == "shared")


def test_a_cause_can_need_two_properties(library):
    target = library("""
        def from_dlpack(x, **keywords):
            a = np.from_dlpack(x)
            return a[::-1] if a.size > 5000 and not a.flags.writeable else a
    """)
    x = aligned(np.arange(20000, dtype="f4"), 4)[::2]
    x.flags.writeable = False
    found = diagnose(x, target)
    assert found.outcome == "wrong"
    assert found.cause.startswith("the array is read-only and it is large (10,000 elements), so")
    assert np.array_equal(converted(found.fix, x), x)


def test_a_fix_does_not_rest_on_where_a_copy_lands(library):
    target = library("""
        def from_dlpack(x, **keywords):
            if (a := np.from_dlpack(x)).ctypes.data % 32:
                raise ValueError("bad input")
            return a

        def asarray(x, **keywords):
            return np.array(x, **keywords) if x.size == 1 else from_dlpack(x)
    """)
    x = matrix(4)
    found = diagnose(x, target)
    results = [converted(found.fix, x) for _ in range(100)]
    assert "% 256" in found.fix and all(np.array_equal(each, x) for each in results)


@pytest.mark.parametrize(
    ("x", "outcome", "fixed"),
    [
        (matrix(1), "shared", False),
        (np.empty((0, 3)), "accepted", False),
        (CapsuleHolder(matrix().__dlpack__()), "shared", False),
        (np.broadcast_to(np.float32(1), (10**6, 10**6)), "shared", False),
        (np.arange(3).astype("M8[s]"), "refused", True),
        (np.array([None, "a"]), "refused", True),
        (np.ma.array([1, 2], mask=[0, 1]), "wrong", False),
        (b"abcd", "wrong", True),
    ],
    ids=["byte", "empty", "one-shot", "terabytes", "dates", "objects", "masked", "bytes"],
)
def test_odd_arrays_on_their_way_to_numpy(x, outcome, fixed):
    found = diagnose(x, "numpy")
    assert (found.outcome, found.fix is not None) == (outcome, fixed)
    if fixed:
        assert found.fix_outcome == "shared" and list(converted(found.fix, x)) == list(x)


def test_another_route_can_be_named():
    found = diagnose(np.ones(2, np.dtype("u1,f8", align=True)), "numpy", route="asarray")
    assert found.outcome == "shared" and "np.asarray(x)" in found.call
    assert found.exports["array-interface"].has_values and found.exports["buffer"].has_values


def test_a_narrowed_dtype_is_named(library):
    target = library("""
        def from_dlpack(x, **keywords):
            a = np.from_dlpack(x)
            return a.astype("int32") if a.dtype == "int64" else a
    """)
    found = diagnose(np.array([2**40 + 5]), target)
    assert found.outcome == "narrowed" and "its dtype is int64" in found.cause
    assert "5 in place of 1099511627781" in found.message


def test_the_fix_for_narrowing_is_the_context_that_the_adapter_names(library, tmp_path):
    library("""
        import contextlib

        wide = []

        @contextlib.contextmanager
        def precision(factor):
            wide.append(factor)
            yield
            wide.pop()

        def from_dlpack(x, **keywords):
            a = np.from_dlpack(x)
            return a if wide else a.astype("int32")
    """)
    [module] = (path.stem for path in tmp_path.glob("*.py"))
    (adapter := tmp_path / "narrowing.py").write_text(
        f"import {module}\nfrom dlconform.adapter import Adapter, imports\n\n"
        f"class Narrowing(Adapter):\n    library = {module}\n"
        f"    full_width = '{module}.precision(2.0)'\n"
        "    def read(self, x):\n        return x.copy()\n"
        "    @imports('dlpack', 'from_dlpack')\n    def take(self, x):\n"
        f"        return {module}.from_dlpack(x)\n"
    )
    found = diagnose(x := np.array([2**40 + 5]), adapter)
    assert (found.outcome, found.fix_outcome) == ("narrowed", "shared")
    assert f"with {module}.precision(2.0):" in found.fix
    assert converted(found.fix, x).tolist() == [2**40 + 5]


def test_a_lazy_view_is_found_by_settling_it():
    class Negated(Wrapper):
        def tolist(self):
            return (-self.array).tolist()

        def resolve_neg(self):
            return Wrapper(-self.array)

    x = Negated(matrix() + 1)
    found = diagnose(x, "numpy")
    assert found.outcome == "wrong" and "a negation pending" in found.cause
    assert found.exports["dlpack"].has_values is False
    assert converted(found.fix, x).tolist() == x.tolist()


@pytest.mark.parametrize("requires_grad", [True, False])
def test_a_method_that_helps_gives_no_cause_that_the_array_denies(requires_grad):
    class Hollow(Wrapper):
        def __dlpack__(self, **keywords):
            raise BufferError("no storage")

        def tolist(self):
            return self.array.tolist()

        def __array__(self, dtype=None, copy=None):
            return self.array

        def detach(self):
            return Wrapper(self.array)

    (x := Hollow(matrix())).requires_grad = requires_grad
    found = diagnose(x, "numpy")
    assert ("requires a gradient" in found.cause) is requires_grad
    assert ("no storage" in found.cause) is not requires_grad


@pytest.mark.frameworks
def test_a_result_with_no_memory_is_no_refusal():
    script = """
        import torch
        from dlconform import diagnose

        class Hollow(torch.Tensor):
            @classmethod
            def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
                return function(torch.arange(6.0), *args[1:], **kwargs or {})

        found = diagnose(x := torch.Tensor._make_wrapper_subclass(Hollow, (6,)), "tvm-ffi")
        print(found.outcome, "pointer is NULL" in found.message, "no storage" in found.cause)
        print(diagnose(x, "tensorflow").outcome)  # It raises on a read, and dies in a kernel.
    """
    ran = run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True)
    assert ran.stdout.split() == ["wrong", "True", "True", "crashed"], ran.stderr


def test_an_export_that_crashes_is_gone_round():
    class Crashing(np.ndarray):
        def __dlpack__(self, **keywords):
            ctypes.string_at(8)

    x = matrix().view(Crashing)
    found = diagnose(x, "numpy")
    assert found.outcome == "crashed" and "x itself crashes" in found.cause
    assert "SIGSEGV" in found.exports["dlpack"].message
    assert np.shares_memory(converted(found.fix, x), x)


def test_a_hang_ends(library):
    target = library("""
        import time

        def from_dlpack(x, **keywords):
            while (a := np.from_dlpack(x)).ndim == 0:
                time.sleep(60)
            return a
    """)
    found = diagnose(np.array(1.0), target, timeout=3)
    assert found.outcome == "crashed" and "hangs" in found.cause


@pytest.mark.parametrize("mode", ["r+", "r"])
def test_a_memory_map_is_never_written(library, tmp_path, mode):
    target = library("""
        def from_dlpack(x, **keywords):  # It ignores the read-only flag.
            a = np.from_dlpack(x)
            interface = {**a.__array_interface__, "data": (a.ctypes.data, False)}
            return np.asarray(type("Alias", (), {"__array_interface__": interface, "a": a})())
    """)
    np.save(path := tmp_path / "x.npy", matrix())
    x = np.load(path, mmap_mode=mode)
    x.flags.writeable = False
    os.utime(path, (0, 0))
    references = sys.getrefcount(x)
    found = diagnose(x, target)
    assert found.outcome == "shared"
    assert found.cause.endswith("changes x" if mode == "r+" else "kills the process")
    # The first write to a page of the file would have set its time, even if it were undone.
    assert path.stat().st_mtime == 0 and np.array_equal(x, matrix())
    assert sys.getrefcount(x) == references and not x.flags.writeable


def test_a_consumer_cannot_write_to_shared_memory(library):
    target = library("""
        def from_dlpack(x, **keywords):
            (a := np.from_dlpack(x))[...] = 7
            return a
    """)
    x = np.frombuffer(mmap.mmap(-1, 64), "uint8")
    assert diagnose(x, target).outcome == "crashed" and not x.any()


def test_a_consumer_that_changes_its_input_is_wrong(library):
    target = library("""
        def from_dlpack(x, **keywords):
            (a := np.from_dlpack(x))[...] = 7
            return a
    """)
    x = matrix()
    assert diagnose(x, target).outcome == "wrong" and np.array_equal(x, matrix())


def test_device_memory_is_never_read(library):
    target = library("""
        from dlconform.reference.consumers import elements_of, consume

        def from_dlpack(x, **keywords):
            return elements_of(consume(x.__dlpack__()).dl_tensor)
    """)
    found = diagnose(ForeignExporter(matrix(), (2, 32, 1), device=(2, 0)), target)
    assert (found.outcome, found.fix) == ("wrong", None) and "cuda:0" in found.cause
    assert found.exports["dlpack"].has_values is None


def test_memory_that_a_fork_does_not_inherit():
    pages = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE)
    pages.madvise(mmap.MADV_DONTFORK)
    found = diagnose(np.frombuffer(pages, "float32"), "numpy")
    assert found.outcome == "shared" and found.exports["dlpack"].has_values


def test_a_library_with_running_threads_is_tried_in_a_new_process(threaded):
    sys.modules["mine"].config.update("strict", True)
    x = Wrapper(matrix(44))
    references = sys.getrefcount(x)
    found = diagnose(x, threaded)
    assert found.outcome == "refused" and "12 bytes past a 16-byte boundary" in found.cause
    assert not any("stand-in" in note for note in found.notes)
    assert sys.getrefcount(x) == references
    assert np.array_equal(converted(found.fix, x), x.array)


def test_an_array_that_cannot_be_pickled_has_a_stand_in(threaded):
    array = matrix()[::-1]
    x = types.SimpleNamespace(__dlpack__=array.__dlpack__, lock=threading.Lock())
    found = diagnose(x, threaded)
    assert found.outcome == "refused" and "no __dlpack_device__" in found.cause
    assert "stand-in" in found.notes[0]
    assert np.shares_memory(converted(found.fix, x), array)


@pytest.mark.parametrize(
    "x",
    [
        matrix(1)[::-1, ::2],
        np.broadcast_to(matrix(44)[:, :1], (2, 4, 5)),
        np.lib.stride_tricks.sliding_window_view(matrix().ravel(), 9),
        np.ones(5, "u1,>f4")["f1"],
        np.ma.array(matrix(4), mask=matrix() > 20),
        np.array(3),
        np.empty((0, 2)),
    ],
)
def test_a_pickle_keeps_the_layout(x):
    def facts(a):
        return type(a), a.dtype, a.strides, a.ctypes.data % 4096, a.flags.writeable, a.tolist()

    assert facts(unpack(pack(x))) == facts(x)


def test_the_search_for_a_fix_can_be_called_by_itself():
    x, isolation = np.arange(3).astype(">i4"), Isolation(60)
    destination = Destination("numpy", resolve(["numpy"])[0].load, isolation)
    fix = find_fix(InspectedArray.survey(lambda: x, isolation), destination)
    assert fix.outcome == "shared" and converted(fix.code, x) is x


def test_text_from_a_library_stays_text(capfd):
    class Loud(Wrapper):
        def __dlpack__(self, **keywords):
            print("noise", flush=True)
            raise BufferError("<script>\x1b[2J")

    found = diagnose(Loud(matrix()), "numpy")
    assert "<script>\\x1b[2J" in str(found) and "\x1b" not in str(found)
    assert "&lt;script&gt;" in found._repr_html_() and "<script>" not in found._repr_html_()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": [1, 2]}, "x is no array: its type, list"),
        ({"x": np.ndarray}, "x is the class ndarray"),
        ({"to": "nunpy"}, "Did you mean numpy"),
        ({"to": "array-api:absent"}, "has no module absent"),
        ({"to": "absent.py"}, "there is no adapter file"),
        ({"to": "array-api:json"}, "not an array API namespace"),
        ({"to": np}, "to is a module"),
        ({"to": "numpy", "route": "asaray"}, "Did you mean asarray"),
        ({"timeout": 0}, "timeout is 0"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(BadInput, match=message):
        diagnose(**{"x": matrix(), **arguments})


def test_a_library_that_dies_on_import(library):
    with pytest.raises(BadInput, match=r"importing array-api:mine failed: .* SIGABRT"):
        diagnose(matrix(), library("import os; os.abort()"))


@pytest.mark.skipif(not hasattr(ctypes.pythonapi, "_Fork"), reason="needs glibc 2.34")
def test_no_fork_handler_of_a_c_library_runs_in_the_users_process():
    script = """
        import ctypes, numpy as np
        from dlconform import diagnose

        libc = ctypes.CDLL(None)
        libc["__register_atfork"](libc.abort, None, None, None)
        print(diagnose(np.ones(3), "numpy").outcome)
    """
    ran = run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True)
    assert ran.stdout == "shared\n", ran.stderr


@pytest.mark.frameworks
def test_real_frameworks_that_are_in_use():
    script = """
        import jax.numpy as jnp, numpy as np, torch
        from dlconform import diagnose
        from dlconform.reference.memory import aligned

        def fixed(found, x):
            exec(found.fix, names := {})
            return np.asarray(names["convert"](x)).tolist()

        (jnp.ones(3) + 1).block_until_ready(), torch.ones(10**6).sum()
        x = aligned(np.array([2**40 + 5]), 8)
        found = diagnose(x, "jax")
        print(found.outcome, fixed(found, x))
        x = torch.tensor([1 + 2j]).conj().imag
        found = diagnose(x, "numpy")
        print(found.outcome, "negation" in found.cause, fixed(found, x))
        leaf = torch.linspace(-1, 1, 2, requires_grad=True)
        (x,) = torch.autograd.grad(leaf.sgn().sum(), leaf)
        found = diagnose(x, "numpy")
        print(found.outcome, "no storage" in found.cause, fixed(found, x))
    """
    ran = run([sys.executable, "-c", textwrap.dedent(script)], capture_output=True, text=True)
    expected = ["narrowed [1099511627781]", "wrong True [-2.0]", "wrong True [0.0, 0.0]"]
    assert ran.stdout.splitlines() == expected, ran.stderr


def test_arithmetic_that_flushes_subnormals_is_not_taken_for_a_wrong_import(library):
    source = """
        class Flushing(np.ndarray):
            def __add__(self, other):
                result = np.asarray(self) + other
                return np.where(np.abs(result.imag) < 1e-38, result.real + 0j, result)

        def from_dlpack(x, **keywords):
            return np.from_dlpack(x).view(Flushing)
    """
    assert (
        diagnose(np.array([1 + 1e-42j, 2 + 3j], "complex64"), library(source)).outcome == "shared"
    )


def test_a_result_that_its_own_library_cannot_read_is_not_called_shared(library):
    target = library("""
        class Array(np.ndarray):
            def todense(self):
                if min(self.strides) < 0:
                    raise MemoryError("a negative size")
                return self

        def from_dlpack(x, **keywords):
            return np.from_dlpack(x).view(Array)

        def asarray(x, **keywords):
            return np.array(x).view(Array)
    """)
    assert diagnose(matrix(), target).outcome == "shared"
    found = diagnose(matrix()[::-1], target)
    assert found.outcome == "refused" and "reading the result raises MemoryError" in found.message
    assert converted(found.fix, matrix()[::-1]).todense().tolist() == matrix()[::-1].tolist()


def test_a_result_that_only_its_export_shows_is_not_called_shared(library):
    target = library("""
        class Array:
            def __init__(self, held):
                self.held, self.dtype, self.shape = held, held.dtype, held.shape
                self.__dlpack__ = held.__dlpack__

            def todense(self):
                if min(self.held.strides) < 0:
                    raise MemoryError("a negative size")
                return self.held

        def from_dlpack(x, **keywords):
            return Array(np.from_dlpack(x))

        def asarray(x, **keywords):
            return Array(np.array(x))
    """)
    assert diagnose(matrix(), target).outcome == "shared"
    found = diagnose(matrix()[::-1], target)
    assert found.outcome == "refused" and "reading the result raises MemoryError" in found.message


def test_an_adapter_that_cannot_read_nulls_makes_no_refusal(library):
    target = library("""
        class Array(np.ma.MaskedArray):
            def todense(self):
                if self.mask.any():
                    raise TypeError("a null is no number")
                return self.data

            def __add__(self, other):
                return self.data + other

        def from_dlpack(x, **keywords):
            return x.view(Array)

        def asarray(x, **keywords):
            return np.array(x).view(Array)
    """)
    assert diagnose(np.ma.array([1, 2], mask=[0, 1]), target).outcome == "shared"


@pytest.mark.parametrize(("largest", "has_fix"), [(2**53, True), (2**53 + 1, False)])
def test_no_fix_rounds_an_integer_to_a_float(library, largest, has_fix):
    source = """
        def from_dlpack(x, **keywords):
            if (a := np.from_dlpack(x)).dtype.kind != "f":
                raise TypeError("floats only")
            return a

        def asarray(x, **keywords):
            return from_dlpack(np.asarray(x))
    """
    assert bool(diagnose(np.array([1, largest]), library(source)).fix) == has_fix


@pytest.mark.parametrize("rank", [33, 40, 64])
def test_an_array_of_any_rank_gets_an_answer(rank, library):
    x = np.arange(6, dtype="float32").reshape((2,) + (1,) * (rank - 2) + (3,))
    assert diagnose(x, "numpy").outcome == "shared"
    found = diagnose(x[..., ::-1], library(FUSSY))
    assert found.cause.startswith(f"axis {rank - 1} is reversed")
    assert np.array_equal(converted(found.fix, x[..., ::-1]), x[..., ::-1])


@pytest.mark.parametrize("to", [None, "numpy"])
@pytest.mark.parametrize("shape", [(2**28, 2), (2,) * 40])
def test_a_sample_is_said_to_be_one(shape, to):
    found = diagnose(np.broadcast_to(np.arange(2, dtype="float32"), shape), to)
    assert "only a sample" in found.notes[0] and "right (sampled)" in str(found)
    assert "sample" not in str(diagnose(matrix(), to))


def test_one_wrong_element_among_millions_is_found_after_a_computation(library):
    source = """
        class Careless(np.ndarray):
            def __add__(self, other):
                result = np.asarray(self) + other
                result.reshape(-1)[1_000_003:1_000_004] = 0
                return result

        def from_dlpack(x, **keywords):
            return np.from_dlpack(x).view(Careless)
    """
    found = diagnose(np.ones(2**22, "float32"), library(source))
    assert (found.outcome, found.message[:29]) == ("wrong", "after adding 1, 1 of 4194304 ")
