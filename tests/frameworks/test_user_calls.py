"""What the report says of a pair holds for the call that a user makes."""

import numpy as np
import pytest

from dlconform.reference.producers import CapsuleHolder, OnlyArrayMethod
from dlconform_reports.bugs import bugs
from dlconform_reports.model import Verdict
from support import TOY, examine, findings, run_script, shows_its_fault

DLPACK = {"protocols": ["dlpack"]}


def into(report, rule, target, producer="numpy"):
    [result] = report.select(rule, producer=producer, consumer=target)
    return result


def conditions(result, kind):
    return {(each.outcome, each.condition) for each in result.outcomes[kind]}


def check_scripts(report, folder):
    assert findings(report)
    for finding in findings(report):
        ran = run_script(finding.repro, folder)
        assert shows_its_fault(finding, ran), finding.repro + ran.stdout + ran.stderr


PREFERS_BUFFERS = """
import numpy as np
from dlconform.adapter import Adapter, imports

def asarray(x):
    try:
        return np.frombuffer(memoryview(x).tobytes(), "float32").reshape(np.shape(x))
    except TypeError:
        return np.from_dlpack(x)

class Greedy(Adapter):
    library = np

    def read(self, x):
        return np.array(x)

    @imports("dlpack", "asarray", takes="any-object")
    @imports("buffer", "asarray", takes="any-object")
    def take(self, x):
        return asarray(x)
"""


def test_a_consumer_gets_the_real_array_and_so_may_choose_another_protocol(tmp_path):
    (path := tmp_path / "greedy.py").write_text(PREFERS_BUFFERS)
    report = examine("", "dtype.*.values", targets=[str(path)], partners=["numpy"], **DLPACK)
    assert into(report, "dtype.import.values", "greedy", "reference").verdict is Verdict.PASS
    pair = into(report, "dtype.pair.values", "greedy")
    assert {each.outcome for each in pair.outcomes["int32"]} == {"wrong"}
    assert {(each.owner, each.cause) for each in pair.findings} == {
        ("greedy", "dtype.import.values")
    }
    check_scripts(report, tmp_path)


@pytest.mark.parametrize(
    ("condition", "action", "expected"),
    [
        ("False", "pass", {("shared", "")}),
        (
            "y.ctypes.data % 64",
            "y = y.copy()",
            {("shared", "aligned to 64 bytes"), ("copied", "not aligned to 64 bytes")},
        ),
        (
            "y.ctypes.data % 32",
            "raise BufferError",
            {("shared", "aligned to 32 bytes"), ("refused", "not aligned to 32 bytes")},
        ),
        (
            "y.ctypes.data % 64",
            "__import__('os').abort()",
            {("shared", "aligned to 64 bytes"), ("crashed", "not aligned to 64 bytes")},
        ),
        (
            "y.size > 10**5",
            "y = y.copy()",
            {("shared", "a small array"), ("copied", "a large array")},
        ),
    ],
)
def test_an_outcome_says_on_what_it_depends(library, condition, action, expected):
    target = library(f"""
        def from_dlpack(x, **keywords):
            y = np.from_dlpack(x, **keywords)
            if {condition}:
                {action}
            return y
    """)
    report = examine("", "layout.pair.values", targets=[target], partners=["numpy"], **DLPACK)
    assert conditions(into(report, "layout.pair.values", target), "compact") == expected


def test_an_allocator_of_its_own_is_asked_for_each_alignment_that_it_has(library):
    loose = library("def asarray(x, dtype=None, copy=None): return np.array(x, dtype)", "loose")
    picky = library("""
        def from_dlpack(x, **keywords):
            y = np.from_dlpack(x, **keywords)
            return y.copy() if y.ctypes.data % 64 else y
    """)
    report = examine("", "layout.pair.values", targets=[picky], partners=[loose], **DLPACK)
    found = conditions(into(report, "layout.pair.values", picky, loose), "compact")
    assert found == {("shared", "aligned to 64 bytes"), ("copied", "not aligned to 64 bytes")}


LATE_COPY = """
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from dlconform.adapter import Adapter, imports

def start_import(x, copy=None):
    y = np.from_dlpack(x)
    slow = copy and y.size > 1000
    work = lambda: time.sleep(0.02 * bool(slow)) or np.array(y, copy=copy)
    return ThreadPoolExecutor(1).submit(work)

class Lazy(Adapter):
    library = np

    def read(self, x):
        return np.array(x.result())

    def shape(self, x):
        return x.result().shape

    def wait(self, x):
        x.result()

    @imports("dlpack", "from_dlpack", keywords=("copy",))
    def from_dlpack(self, x, **keywords):
        return start_import(x, **keywords)
"""


def test_nobody_waits_for_a_copy(tmp_path):
    (path := tmp_path / "lazy.py").write_text(LATE_COPY)
    report = examine("", "*.copy-true", targets=[str(path)], partners=["numpy"], **DLPACK)
    [cause] = bugs(report)
    assert (cause.owner, cause.rule, cause.first[1].kind) == (
        "lazy",
        "aliasing.import.copy-true",
        "late-copy",
    )
    assert into(report, "aliasing.pair.copy-true", "lazy").verdict is Verdict.FAIL
    check_scripts(report, tmp_path)


@pytest.mark.parametrize(("also_native", "verdict"), [(False, "fail"), (True, "pass")])
def test_an_exception_from_computing_on_an_import_is_a_finding(
    library, tmp_path, also_native, verdict
):
    target = library(f"""
        class Array(np.ndarray):
            def __add__(self, other):
                if self.ndim == 4 and ({also_native} or not self.flags.c_contiguous):
                    raise AssertionError("unexpected layout")
                return np.asarray(self) + other

        def asarray(*args, **keywords):
            return np.asarray(*args, **keywords).view(Array)

        def from_dlpack(x, **keywords):
            return np.from_dlpack(x, **keywords).view(Array)
    """)
    report = examine("", "layout.import.permuted", targets=[target], **DLPACK)
    assert (report.results[0].verdict, report.results[0].refused) == (verdict, 0)
    if not also_native:
        assert findings(report)[0].actual == "AssertionError: unexpected layout"
        check_scripts(report, tmp_path)


def test_a_library_that_refuses_its_own_export_is_warned(library, tmp_path):
    target = library("""
        def from_dlpack(x, **keywords):
            if (y := np.from_dlpack(x, **keywords)).dtype == bool:
                raise TypeError("no bool")
            return y
    """)
    report = examine("", "dtype.pair.values", targets=[target], partners=["numpy"], **DLPACK)
    own = into(report, "dtype.pair.values", target, target)
    assert (own.verdict, conditions(own, "bool")) == (Verdict.WARN, {("refused", "")})
    assert into(report, "dtype.pair.values", target).verdict is Verdict.PASS
    check_scripts(report, tmp_path)


def test_an_input_states_the_alignment_that_its_fault_needs(library, tmp_path):
    target = library("""
        def from_dlpack(x, copy=None, device=None):
            y = np.from_dlpack(x)
            return y.copy() if y.ctypes.data % 64 else y
    """)
    report = examine("", "aliasing.import.copy-true", targets=[target], **DLPACK)
    assert [each.input for each in findings(report)] == ["float32 (1,), aligned to 64 bytes"]
    check_scripts(report, tmp_path)


@pytest.mark.parametrize(
    ("rule", "condition"),
    [
        ("ownership.pair.round-trip-chain", "the usual stack of 8 MiB"),
        ("ownership.export.foreign-thread", "PYTHONMALLOC=debug"),
    ],
)
def test_an_input_states_what_its_rule_has_set_up(rule, condition):
    assert condition in findings(examine(rule, rule, **DLPACK))[0].input


def test_a_pair_is_charged_to_the_side_that_breaks_the_rule_with_itself():
    rule = "ownership.pair.no-leak"
    report = examine(rule, rule, targets=["numpy"], partners=[TOY], **DLPACK)
    assert [(r.consumer, finding.owner) for r, finding in report.findings()] == [
        ("toylib", "toylib")
    ]


def test_a_fault_is_filed_under_one_layout_rule_and_the_others_say_so(library):
    target = library("""
        def from_dlpack(x, **keywords):
            y = np.from_dlpack(x, **keywords)
            return y if y.ndim else __import__("os").abort()
    """)
    report = examine("", "layout.import", targets=[target], **DLPACK)
    assert {result.rule for result, _ in report.findings()} == {"layout.import.zero-dim"}
    [omission] = report.select("layout.import.byte-offset")[0].left_out
    assert (omission.features, omission.rule) == (["zero-dim"], "layout.import.zero-dim")


def test_a_dtype_that_fails_only_in_a_computation_is_reported_before_it_is_left_out(library):
    target = library("""
        class Array(np.ndarray):
            def __add__(self, other):
                return np.asarray(self) + other * (self.dtype != np.int16)

        def from_dlpack(x, **keywords):
            return np.from_dlpack(x, **keywords).view(Array)
    """)
    report = examine("", "layout.import.[cp]*", "dtype.import.values", targets=[target], **DLPACK)
    assert [(r.rule, each.affects) for r, each in report.findings()] == [
        ("layout.import.compact", ["compact", "int16"])
    ]
    assert report.select("*.permuted")[0].left_out[0].rule == "layout.import.compact"


def test_a_route_that_flattens_every_matrix_is_accused_of_nothing_else(library):
    target = library("def from_dlpack(x, **keywords): return np.from_dlpack(x, **keywords).ravel()")
    rules = "layout.import.compact", "aliasing.import.in-place", "*.no-early-release"
    report = examine("", *rules, targets=[target], **DLPACK)
    assert [(r.rule, each.kind) for r, each in report.findings()] == [(rules[0], "wrong-shape")]


@pytest.mark.parametrize(
    ("variant", "rule", "most_lines", "absent"),
    [
        ("aborts", "layout.import.negative-strides", 9, "ctypes"),
        ("layout.import.permuted", "layout.import.permuted", 15, "ctypes"),
        ("layout.export.values", "layout.export.values", 15, "ctypes"),
        ("layout.import.permuted", "layout.pair.values", 15, "aligned"),
    ],
)
def test_a_script_has_only_the_machinery_that_its_fault_needs(variant, rule, most_lines, absent):
    [finding] = findings(examine(variant, rule, **DLPACK))
    assert len(finding.repro.splitlines()) <= most_lines, finding.repro
    assert absent not in finding.repro


def test_a_script_keeps_the_guard_page_that_its_fault_needs():
    [finding] = findings(examine(*["layout.import.in-bounds"] * 2, **DLPACK))
    assert "mprotect" in finding.repro


def importing(library, change, name="mine"):
    """A library whose `from_dlpack` does `change` to `y`, which NumPy has imported."""
    source = f"""
        class Unusable(np.ndarray):
            def __add__(self, other):
                raise RuntimeError("the kernel cannot take this")

        def from_dlpack(x, **keywords):
            y = np.from_dlpack(x, **keywords)
            {change}
            return y
    """
    return library(source, name)


def test_each_dtype_is_computed_on_at_each_alignment(library):
    target = importing(library, "if y.dtype == 'i2' and y.ctypes.data % 64: y = y.view(Unusable)")
    report = examine("", "dtype.pair.values", targets=[target], partners=["numpy"], **DLPACK)
    pair = into(report, "dtype.pair.values", target)
    assert [each.kind for each in pair.findings] == ["unusable"]
    assert conditions(pair, "int32") == {("shared", "")}
    assert conditions(pair, "int16") == {
        ("shared", "aligned to 64 bytes"),
        ("wrong", "not aligned to 64 bytes"),
    }


@pytest.mark.parametrize("when", ["y.ndim == 0", "y.dtype == 'i8'", "not y.flags.c_contiguous"])
def test_copy_false_is_tried_on_each_dtype_and_layout(library, when):
    target = importing(library, f"if {when}: y = y.copy()")
    report = examine("", "*.pair.copy-false", targets=[target], partners=["numpy"], **DLPACK)
    [finding] = into(report, "aliasing.pair.copy-false", target).findings
    assert (finding.kind, finding.owner) == ("copied", target)


@pytest.mark.parametrize(
    ("when", "condition"), [("y.dtype == 'c8'", "complex64"), ("y.ndim == 2", "")]
)
def test_neither_size_nor_alignment_is_blamed_for_what_has_another_cause(library, when, condition):
    target = importing(library, f"if {when}: y = y.copy()")
    report = examine("", "layout.pair.values", targets=[target], partners=["numpy"], **DLPACK)
    pair = into(report, "layout.pair.values", target)
    assert {each.condition for kind in pair.outcomes.values() for each in kind} == {"", condition}


OWN_ARRAYS = """
        import itertools
        count = itertools.count(1)

        def asarray(*args, **keywords):
            return np.asarray(*args, **keywords).view(Array)

        def from_dlpack(x, **keywords):
            return np.from_dlpack(x, **keywords).view(Array)

        class Array(np.ndarray):
"""


def test_an_import_is_excused_what_a_native_view_of_its_layout_cannot_do(library):
    target = library(f"""{OWN_ARRAYS}
            def __add__(self, other):
                if not self.flags.c_contiguous:
                    raise NotImplementedError("needs compact data")
                return super().__add__(other)
    """)
    report = examine("", "*.permuted", "*.stepped", targets=[target], **DLPACK)
    assert [result.verdict for result in report.results] == [Verdict.PASS] * 2


def test_a_library_may_import_a_dtype_of_which_it_makes_no_arrays(library):
    target = library(f"""{OWN_ARRAYS}
            def __add__(self, other):
                if self.dtype.kind == "u":
                    raise NotImplementedError("no such kernel")
                return super().__add__(other)

        def asarray(x, dtype=None, **keywords):
            if dtype in (uint8, uint32, uint64):
                raise TypeError("no such dtype")
            return np.asarray(x, float16 if dtype is uint16 else dtype, **keywords).view(Array)
    """)
    report = examine("", "layout.import.compact", "*.null-deleter", targets=[target], **DLPACK)
    assert [(each.kind, each.input, each.actual) for each in findings(report)] == []
    assert {result.verdict for result in report.results} == {Verdict.PASS}


def test_no_exchange_is_blamed_for_values_that_change_without_one(library):
    target = library(f"""{OWN_ARRAYS}
            pass

        def asarray(x, dtype=None, copy=None):
            y = np.array(x, dtype)
            return (y.real.astype(y.dtype) if copy and y.dtype == "c16" else y).view(Array)
    """)
    rules = "layout.import.compact", "layout.export.values", "layout.pair.values"
    report = examine("", *rules, targets=[target], partners=["numpy"], **DLPACK)
    assert findings(report) == []
    assert [*report.runs[0].targets[target].left_out] == ["complex128"]


def test_the_array_method_gets_no_argument_that_the_consumer_did_not_pass():
    """In NumPy 2.2, `x.__array__(None)` converts to float64."""

    class Strict:
        def __array__(self):
            return np.ones(2, "float32")

    assert np.asarray(OnlyArrayMethod(Strict())).dtype == "float32"


def test_an_export_that_sometimes_raises_costs_no_alignment(library):
    target = library(f"""{OWN_ARRAYS}
            def __dlpack__(self, **keywords):
                if next(count) % 10 == 0:
                    raise BufferError
                return super().__dlpack__(**keywords)
    """)
    report = examine("", "dtype.pair.values", targets=["numpy"], partners=[target], **DLPACK)
    pairs = (into(report, "dtype.pair.values", "numpy", each) for each in (target, "numpy"))
    assert len({pair.cases for pair in pairs}) == 1


def test_a_consumer_may_copy_the_whole_span_of_a_vast_tensor(library, monkeypatch):
    monkeypatch.setenv("DLCONFORM_MEMORY_GIB", "0.25")
    copy = "np.ones(2**29, 'u1'), __import__('time').sleep(5)"
    target = importing(library, f"if y.shape == (2,) and y.strides[0] > 2**30: {copy}")
    [result] = examine("", "layout.import.large", targets=[target], **DLPACK).results
    assert (result.verdict, result.unconfirmed) == (Verdict.PASS, [])


FAULTS_OF_ITS_OWN = """
import numpy as np
from dlconform.adapter import Adapter, imports

class Careless(Adapter):
    library = np
    kept = []

    def make(self, values):
        self.kept.append(np.array(values))
        return self.kept[-1]

    def read(self, x):
        return np.array(x)

    def index(self, x, index):
        return x[:0] if min(x.strides) < 0 else x[index]

    @imports("dlpack", "from_dlpack")
    def take(self, x):
        return np.from_dlpack(x)
"""


def test_a_fault_that_needs_no_exchange_is_not_blamed_on_one(tmp_path):
    (path := tmp_path / "careless.py").write_text(FAULTS_OF_ITS_OWN)
    rules = "ownership.export.releases", "*.unconsumed-capsule", "*.no-early-release"
    report = examine("", *rules, targets=[str(path)], **DLPACK)
    assert findings(report) == []
    assert all("even if it is never exported" in each.reason for each in report.select(rules[0]))
    assert report.select("ownership.import.no-early-release")[0].verdict is Verdict.PASS


def test_a_consumer_that_leaves_the_copy_to_a_bare_capsule_is_not_blamed():
    values = np.ones(2)
    assert np.shares_memory(np.from_dlpack(CapsuleHolder(values.__dlpack__())), values)
    with pytest.raises(BufferError, match="cannot be copied"):
        np.from_dlpack(CapsuleHolder(values.__dlpack__()), copy=True)


@pytest.mark.frameworks
def test_a_producer_that_ignores_a_requests_flags_owns_what_a_consumer_then_misreads():
    options = {"targets": ["cython"], "partners": ["numpy"], "protocols": ["buffer"]}
    [finding] = findings(examine("", "layout.pair.values", **options))
    assert (finding.owner, finding.cause) == ("cython", "protocol.export.well-formed")


@pytest.mark.frameworks
def test_a_write_to_a_copy_does_not_pass_for_a_write_to_shared_memory():
    options = {"targets": ["jax"], "partners": ["numpy"], "protocols": ["buffer"]}
    report = examine("", "aliasing.pair.write-through", profile="default", **options)
    result = into(report, "aliasing.pair.write-through", "numpy", "jax")
    assert (result.verdict, result.cases) == (Verdict.SKIP, 0)


BEHIND_A_HEADER = """
import itertools

import numpy as np
from dlconform.adapter import Adapter

BLOCKS = itertools.count()

def behind_a_header(values):
    block = np.empty(values.nbytes + 128, "uint8")
    start = -block.ctypes.data % 64 + 8 + 16 * (next(BLOCKS) % 4)
    made = block[start:][: values.nbytes].view(values.dtype).reshape(values.shape)
    made[...] = values
    return made

class Headed(Adapter):
    library = np

    def make(self, values):
        return behind_a_header(values)

    def read(self, x):
        return np.array(x)
"""


def test_a_fault_shows_though_the_allocator_never_gives_the_wanted_alignment(tmp_path, library):
    by_dtype = "(48 if values.dtype == 'int16' else 16 * (next(BLOCKS) % 4))"
    stubborn = BEHIND_A_HEADER.replace("8 + 16 * (next(BLOCKS) % 4)", by_dtype)
    (path := tmp_path / "headed.py").write_text(stubborn)
    wrong = library("""
        def from_dlpack(x, **keywords):
            y = np.from_dlpack(x, **keywords)
            return y + 1 if y.dtype == "int16" else y
    """)
    report = examine("", "dtype.pair.values", targets=[str(path)], partners=[wrong], **DLPACK)
    found = into(report, "dtype.pair.values", wrong, "headed").outcomes["int16"]
    assert {each.outcome for each in found} == {"wrong"}


def test_a_producer_that_aligns_nothing_is_not_blamed_for_a_consumer_that_needs_it(
    tmp_path, library
):
    (path := tmp_path / "headed.py").write_text(BEHIND_A_HEADER)
    picky = library("""
        def from_dlpack(x, **keywords):
            y = np.from_dlpack(x, **keywords)
            if y.ctypes.data % 16 and y.size > 2:
                __import__("os").abort()
            return y
    """)
    rules = "ownership.pair.temporary", "ownership.pair.clean-exit"
    report = examine("", *rules, targets=[str(path)], partners=[picky], **DLPACK)
    assert {(each.owner, each.cause) for each in findings(report)} == {
        (picky, "layout.import.misaligned")
    }


ROWS_AS_OBJECTS = """
import numpy as np
from dlconform.adapter import Adapter, CannotExpress, exports

class Rows:
    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype

    def __array__(self, dtype=None, copy=None):
        if self.values.ndim < 2:
            return np.array(self.values, dtype, copy=copy)
        return np.fromiter(self.values, object)

class Tabular(Adapter):
    library = np

    def make(self, values):
        return Rows(values)

    def read(self, x):
        return np.array(x.values)
"""
SAYS_SO = """
    @exports("array-method", "__array__")
    def export_array(self, x, **keywords):
        if len(x.shape) > 1:
            raise CannotExpress("a matrix is a vector of objects")
        return x.__array__(**keywords)
"""


@pytest.mark.parametrize(("methods", "verdict"), [(SAYS_SO, "pass"), ("", "fail")])
def test_an_array_with_no_form_for_a_protocol_is_left_out_of_pairs(methods, verdict, tmp_path):
    (path := tmp_path / "tabular.py").write_text(ROWS_AS_OBJECTS + methods)
    rules = "layout.pair.values", "ownership.pair.drop-order", "ownership.pair.no-leak"
    report = examine(
        "", *rules, targets=[str(path)], partners=["numpy"], protocols=["array-method"]
    )
    assert into(report, rules[0], "numpy", "tabular").verdict == verdict
    assert into(report, rules[1], "numpy", "tabular").verdict is Verdict.SKIP
    assert (into(report, rules[2], "numpy", "tabular").verdict is Verdict.SKIP) == bool(methods)
