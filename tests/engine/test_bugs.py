"""One fault is one bug, wherever it shows, and two faults are two."""

import fnmatch
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import site_samples as samples
from dlconform.engine.links import links_in
from dlconform.rules.catalogue import FUNCTION_RULES, RULES
from dlconform_frameworks.array_api import ArrayAPI
from dlconform_reports.bugs import bugs
from support import ROOT, TOY, examine, findings, run_script, shows_its_fault

STRIDES = [
    f"layout.import.{name}" for name in ("permuted", "stepped", "negative-strides", "broadcast")
]
DLPACK = {"protocols": ["dlpack"], "jobs": 1}

#: A library over NumPy, whose two ways in first pass the array to `first` and to `second`.
ADAPTER = """
import os, sys, types
import numpy as np
from dlconform.adapter import Adapter, imports

lib = sys.modules["{library}"] = types.ModuleType("{library}")
lib.take = lambda x: first(np.from_dlpack(x))
lib.wrap = lambda x: second(np.asarray(memoryview(x)))

def stop(message):
    print("lib.c:12: Assertion failed:", message, file=sys.stderr, flush=True)
    os.abort()

first = lambda a: {first}
second = lambda a: {second}

class Lib(Adapter):
    library = lib
    def make(self, values):
        return values.copy()
    def read(self, x):
        return np.array(x)
    @imports("dlpack", "take")
    def take(self, x):
        return lib.take(x)
    @imports("buffer", "wrap")
    def wrap(self, x):
        return lib.wrap(x)
"""
#: A library whose exports do not hold their array, so that its pool hands their memory out again.
POOLED = """
import itertools
import numpy as np
from dlconform.adapter import Adapter, imports

FREE, MADE = {}, itertools.count(1)

class Array:
    def __init__(self, values):
        self.pool = FREE.setdefault((values.dtype.name, values.shape), [])
        self.block = self.pool.pop() if self.pool else np.empty_like(values)
        self.block[...], self.serial = values, next(MADE)
    def __del__(self):
        ON_FREE
    def __dlpack__(self, **keywords):
        return self.block.__dlpack__(**keywords)
    def __dlpack_device__(self):
        return 1, 0

class Pooled(Adapter):
    library = np
    def make(self, values):
        return Array(values)
    def read(self, x):
        return np.from_dlpack(x).copy()
    def dtype(self, x):
        return np.from_dlpack(x).dtype.name
    def shape(self, x):
        return np.from_dlpack(x).shape
    @imports("dlpack", "take")
    def take(self, x):
        return np.from_dlpack(x)
"""
REUSED_NEXT = "self.pool.append(self.block)"
SPOILT_BY_ITS_PLACE = "self.block.flat[: self.serial] = 200"
TAKES_ANYTHING = """
def anything(x, copy=None):
    if type(x) is not np.ndarray:
        return np.from_dlpack(x, copy=copy)
    return x if x.ndim else x.copy()

lib.anything = anything

"""


@pytest.fixture
def adapter(tmp_path):
    def write(first="a", second="a", name="mine", library="mylib"):
        path = tmp_path / f"{name}.py"
        path.write_text(ADAPTER.format(first=first, second=second, library=library))
        return str(path)

    return write


def run(target, *rules, **options):
    options = {"protocols": ["dlpack", "buffer"], "jobs": 1} | options
    report = examine(
        "", *rules, targets=target if isinstance(target, list) else [target], **options
    )
    assert not report.select(verdict="error")
    return report


def zeroed_if(condition):
    return f"np.zeros_like(a) if {condition} else a"


def test_a_bad_access_and_wrong_values_in_one_layout_are_one_bug_but_an_abort_is_another(adapter):
    def bugs_if(ending):
        reversed_ = f"(np.zeros_like(a) if a.ndim == 1 else {ending})"
        target = adapter(f"{reversed_} if min(a.strides, default=0) < 0 else a")
        return bugs(run(target, "layout.import.negative-strides", **DLPACK))

    [bug] = bugs_if("os.kill(os.getpid(), 11)")
    assert {finding.kind for _, finding in bug.findings} == {"crash", "wrong-values"}
    assert len(bugs_if("stop('rank')")) == 2


def test_ignored_strides_are_one_bug_under_every_rule_route_and_pair():
    report = examine(
        "ignores-strides", *STRIDES, "layout.pair.values", protocols=["dlpack", "dlpack-c"]
    )
    [bug] = bugs(report)
    assert {result.rule for result, _ in bug.findings} == {*STRIDES, "layout.pair.values"}
    assert bug.title == (
        "`toy.from_dlpack` of a transposed array: the values are wrong: the strides are ignored"
    )
    alone = examine("ignores-strides", "layout.import.broadcast", seed=5, **DLPACK)
    assert [each.id for each in bugs(alone)] == [bug.id]


def test_faults_of_one_kind_with_different_causes_are_different_bugs():
    faults = [
        "layout.import.byte-offset",
        "layout.import.broadcast",
        "layout.import.negative-strides",
    ]
    found = bugs(examine("+".join(faults), *STRIDES, faults[0], **DLPACK))
    assert sorted(bug.rule for bug in found) == sorted(faults)


def test_a_fault_and_what_must_follow_from_it_are_one_bug_only_where_both_show():
    rules = "writability.import.honours-read-only", "writability.import.re-export"
    [both] = bugs(examine(rules[0], *rules, **DLPACK))
    assert {result.rule for result, _ in both.findings} == set(rules)
    [selected] = bugs(examine(rules[0], rules[1], **DLPACK))
    [other] = bugs(examine(rules[1], *rules, **DLPACK))
    assert selected.id == both.id != other.id


@pytest.mark.parametrize(("dtypes", "count"), [(("int16", "int16"), 1), (("int16", "uint64"), 2)])
def test_two_routes_share_a_bug_only_if_it_needs_the_same_input(dtypes, count, adapter):
    found = bugs(
        run(adapter(*(zeroed_if(f"a.dtype == '{d}'") for d in dtypes)), "dtype.import.values")
    )
    assert len(found) == count
    assert found[0].title == (
        "`mylib.take` of an int16 array: the values are wrong: the bytes 0100 arrive as 0000"
    )


def test_a_bug_keeps_its_id_when_a_release_mends_one_route(adapter):
    wrong = zeroed_if("a.dtype == 'int16'")
    before, after = (
        bugs(run(adapter(first, wrong), "dtype.import.values")) for first in (wrong, "a")
    )
    assert [bug.id for bug in before] == [bug.id for bug in after] != []
    assert after[0].title.startswith("`mylib.wrap` of")


@pytest.mark.parametrize(("second", "count"), [("stride 4 > 0", 1), ("rank > 0", 2)])
def test_aborts_are_one_bug_if_the_same_assertion_fails(second, count, adapter):
    reverses, repeats = "min(a.strides, default=1) < 0", "0 in a.strides and a.size > 1"
    code = f"stop('stride -8 > 0') if {reverses} else stop('{second}') if {repeats} else a"
    found = bugs(run(adapter(code), *STRIDES[2:], protocols=["dlpack"]))
    assert len(found) == count
    assert found[0].title == "`mylib.take` aborts on an array with a negative stride"


def test_failing_alike_on_every_kind_of_strides_is_one_bug(adapter):
    [bug] = bugs(
        run(adapter(zeroed_if("not a.flags.c_contiguous")), *STRIDES, protocols=["dlpack"])
    )
    assert len(bug.findings) == len(STRIDES)


@pytest.mark.parametrize(("other", "owners"), [("mylib", ["mylib"]), ("yours", ["mode", "mylib"])])
def test_the_modes_of_one_library_share_its_bugs(other, owners, adapter):
    wrong = zeroed_if("a.dtype == 'int16'")
    targets = [adapter(wrong, name="mode", library=other), adapter(wrong, name="mylib")]
    assert [bug.owner for bug in bugs(run(targets, "dtype.import.values"))] == owners


def test_an_adapter_may_state_the_names_of_a_library_behind_a_bridge(adapter):
    target = adapter(zeroed_if("a.dtype == 'int16'"))
    with Path(target).open("a") as file:
        file.write('    array_name, call_names = "Far.Tensor", {"take": "Far.Borrow"}\n')
    report = run(target, "dtype.import.values")
    [bug] = bugs(report)
    assert bug.title.startswith("`Far.Borrow` of an int16 array")
    calls = report.runs[0].targets["mine"].calls
    assert calls["import wrap"] == "mylib.wrap"
    assert calls["export __dlpack__"] == "Far.Tensor.__dlpack__"


def test_an_operation_is_named_in_the_librarys_own_words():
    rule = "ownership.export.metadata-stable"
    [bug] = bugs(examine(rule, rule, targets=[TOY], **DLPACK))
    assert bug.title == (
        "`toy.Array.__dlpack__` of an array, then `x.transpose_in_place()`: "
        "changing the source changes a live export's shape or strides"
    )


@pytest.mark.parametrize(
    ("rule", "title"),
    [
        ("ownership.import.null-deleter", "an array with a NULL deleter"),
        ("dtype.import.byte-order", " in the other byte order: the values are wrong"),
        ("layout.import.high-rank", " axes"),
        ("layout.import.size-one-strides", "with an axis of length 1 and strides ("),
        ("protocol.import.malformed", ", which no valid producer sends"),
        ("protocol.import.no-methods", " of an object that has no `__dlpack__`: "),
        ("aliasing.export.copied-flag", ", with `copy=True`: "),
        ("protocol.export.cpu-stream", ", with `stream="),
        ("protocol.export.dl-device", " with `dl_device=("),
        ("layout.export.empty-null", " of an empty array: its data pointer is not NULL"),
        ("writability.export.unsignalled", " of a read-only array"),
    ],
)
def test_a_title_says_what_the_rule_has_made_unusual(rule, title):
    report = examine(rule, rule, protocols=["dlpack", "buffer"], jobs=1)
    assert title in bugs(report)[0].title


@pytest.mark.parametrize(
    ("take", "given"),
    [
        ("first(np.from_dlpack(x))", "an array"),
        ("x if type(x) is np.ndarray else first(np.from_dlpack(x))", "a `__dlpack__`-only array"),
    ],
)
def test_a_title_says_that_one_protocol_was_shown_if_its_script_needs_that(take, given, adapter):
    path = Path(adapter("np.zeros_like(a)"))
    text = path.read_text().replace('"take")', '"take", takes="any-object")')
    path.write_text(text.replace("first(np.from_dlpack(x))", take))
    [bug] = bugs(run(str(path), "layout.import.compact", **DLPACK))
    assert bug.title == f"`mylib.take` of {given}: the values are wrong: 1.0 arrives as 0.0"
    assert bug.title in bug.plainest[1].repro


def test_a_title_and_its_script_show_that_axes_are_flattened(adapter):
    [bug] = bugs(run(adapter("a.ravel() if a.ndim else a"), "layout.import.compact", **DLPACK))
    assert bug.title.endswith("with 2 axes: its axes are flattened: (2, 3) arrives as (6,)")
    assert ".reshape(2, 3)" in bug.plainest[1].repro


def test_a_title_names_the_alignment_that_its_fault_needs(adapter):
    target = adapter("a if a.ctypes.data % 64 else np.zeros_like(a)")
    [bug] = bugs(run(target, "layout.import.compact", **DLPACK))
    assert " (aligned to 64 bytes): " in bug.title


def test_a_title_says_that_its_fault_needs_the_call_before(adapter):
    misread = "a.view(a.dtype.newbyteorder()) if hasattr(lib, 'used') else 1 / 0"
    target = adapter(second=f"(setattr(lib, 'used', 1), a)[1] if a.dtype.isnative else {misread}")
    [bug] = bugs(run(target, "dtype.import.byte-order", protocols=["buffer"]))
    assert "in the other byte order, after a call on a plain one: " in bug.title


def test_a_title_claims_no_call_before_where_the_script_only_hides_what_is_related():
    rule = "ownership.export.metadata-stable"
    [finding, *_] = findings(examine(rule, rule, protocols=["dlpack-c"]))
    assert "after a call" not in finding.title, finding.repro


@pytest.mark.parametrize("on_free", [REUSED_NEXT, SPOILT_BY_ITS_PLACE])
def test_a_title_claims_no_call_before_where_memory_is_freed_without_it(on_free, tmp_path):
    (path := tmp_path / "pooled.py").write_text(POOLED.replace("ON_FREE", on_free))
    report = examine("", "ownership.pair.temporary", targets=[str(path)], **DLPACK)
    [finding] = findings(report)
    assert "after a call" not in finding.title and "imported2" not in finding.repro, finding.repro
    assert shows_its_fault(finding, run_script(finding.repro, tmp_path))


def test_bytes_that_are_taken_for_floats_are_one_bug_in_the_narrow_dtypes_too(adapter):
    target = adapter(second="np.frombuffer(np.ascontiguousarray(a), 'float32')")
    [finding] = findings(run(target, "dtype.import.values", protocols=["buffer"]))
    assert {"bool", "int8", "uint8", "int16", "float16"} <= set(finding.affects)
    [result] = run(target, "aliasing.import.zero-copy", protocols=["buffer"]).results
    assert "int8" in {feature for each in result.left_out for feature in each.features}


def test_a_crash_on_an_owner_of_bytes_is_the_bug_of_crashing_on_that_dtype(adapter):
    target = adapter(second="os.abort() if a.dtype == 'uint8' else a")
    rules = "dtype.import.values", "ownership.import.holds-buffer"
    report = run(target, *rules, protocols=["buffer"])
    assert {each.rule for each in report.results if each.verdict == "crash"} == set(rules)
    assert len(bugs(report)) == 1


def test_a_pair_that_passes_an_ndarray_has_the_bug_of_the_same_call_on_ndarrays(adapter):
    path = Path(adapter())
    path.write_text(
        path.read_text().replace("class Lib", TAKES_ANYTHING + "class Lib")
        + """
    @imports("dlpack", "anything", takes="any-object", keywords=("copy",))
    @imports("array-interface", "anything(ndarray)", takes="ndarray", keywords=("copy",))
    def anything(self, x, **keywords):
        return lib.anything(x, **keywords)
"""
    )
    protocols = ["dlpack", "array-interface"]
    report = run(str(path), "aliasing.*.copy-false", partners=["numpy"], protocols=protocols)
    assert {result.rule for result, _ in report.findings()} == {
        "aliasing.import.copy-false",
        "aliasing.pair.copy-false",
    }
    assert len(bugs(report)) == 1


@pytest.mark.parametrize(("partner", "chosen"), [("numpy", "short"), ("other", "long")])
def test_a_bugs_script_needs_no_further_library(partner, chosen):
    alone = replace(samples.finding("long", "a"), bug="one", repro="x\n" * 40)
    paired = replace(
        samples.finding("short", "a"), bug="one", repro="x\n", cause="layout.import.compact"
    )
    paired = replace(paired, title=alone.title)
    results = samples.result("layout.import.compact", "reference", "a", alone)
    pair = samples.result("layout.pair.values", partner, "a", paired)
    [bug] = bugs(samples.report({"a": "1", partner: "1"}, results, pair))
    assert bug.plainest[1].id == chosen


@pytest.mark.parametrize(("condition", "count"), [("a.dtype != 'f4'", 1), ("a.dtype == 'i4'", 2)])
def test_a_misread_byte_order_is_the_bug_of_a_route_that_reads_no_format(condition, count, adapter):
    swapped = "a.view(a.dtype.newbyteorder()) if not a.dtype.isnative"
    target = adapter(second=f"{swapped} else np.zeros(a.shape, 'f4') if {condition} else a")
    report = run(target, "dtype.import.values", "dtype.import.byte-order", protocols=["buffer"])
    assert len(bugs(report)) == count


def test_refusing_every_empty_array_is_not_the_bug_of_refusing_its_strides(adapter):
    target = adapter("1 / 0 if not a.size and min(a.strides) < 0 else a", "a if a.size else 1 / 0")
    titles = [bug.title.partition(":")[0] for bug in bugs(run(target, "layout.import.empty"))]
    assert sorted(titles) == [
        "`mylib.take` of an empty array with strides (-1,) elements",
        "`mylib.wrap` of an empty buffer",
    ]


@pytest.mark.parametrize(("empty", "count"), [("int('stride')", 1), ("int('empty')", 2)])
def test_refusals_of_odd_strides_are_one_bug_if_the_exception_is_the_same(empty, count, adapter):
    code = f"a if min(a.strides, default=0) >= 0 else int('stride') if a.size else {empty}"
    rules = "layout.import.empty", "layout.import.size-one-strides"
    assert len(bugs(run(adapter(code), *rules, protocols=["dlpack"]))) == count


@pytest.mark.parametrize(("condition", "count"), [("a.dtype != 'f4'", 1), ("a.dtype == 'i4'", 2)])
def test_a_lost_shape_is_the_bug_of_a_route_that_reads_no_format(condition, count, adapter):
    target = adapter(second=f"np.zeros(a.shape, 'f4') if {condition} else a.ravel()")
    report = run(target, "dtype.import.values", "layout.import.compact", protocols=["buffer"])
    assert sum("its axes are flattened" in bug.title for bug in bugs(report)) == count - 1
    assert sum("the dtype is wrong" in bug.title for bug in bugs(report)) == 1


def with_method(path, mark, name, value):
    method = f"    @dlconform.adapter.{mark}\n    def {name}(self, x):\n        return {value}\n"
    Path(path).write_text(f"import dlconform.adapter{Path(path).read_text()}{method}")
    return path


@pytest.mark.parametrize(
    ("array", "titles"),
    [
        ("object()", []),
        ("types.SimpleNamespace(__dlpack__=int)", [" of an array from `types.SimpleNamespace("]),
    ],
)
def test_only_an_array_that_has_the_method_must_raise_buffer_error(array, titles, adapter):
    target = with_method(adapter(), "unexportable", "key", array)
    found = bugs(run(target, "protocol.export.buffer-error", protocols=["dlpack"]))
    assert len(found) == len(titles)
    assert all(title in bug.title for title, bug in zip(titles, found, strict=True))


def test_two_methods_for_one_route_are_refused(adapter):
    target = with_method(adapter(), "imports('dlpack', 'take')", "again", "x")
    error = run(target, "layout.import.compact").runs[0].targets["mine"].error
    assert "`take` and `again` are both the dlpack route 'take'" in error


def test_a_script_ends_with_its_check_though_the_rule_goes_on_to_find_the_owner(adapter):
    target = adapter(second="a if a.dtype.isnative else a.view(a.dtype.newbyteorder())")
    report = run(target, "dtype.pair.meaning", partners=["numpy"], protocols=["buffer"])
    [script] = (f.repro for f in findings(report) if f.kind == "meaning-lost:big_endian")
    assert script.splitlines()[-1].startswith("raise SystemExit(0 if ")


def test_a_consumer_that_keeps_what_the_export_loses_owns_its_own_loss(adapter):
    target = Path(adapter())
    keeps_the_mask = """
    @imports("array-interface", "fill", takes="ndarray")
    def fill(self, x):
        return x.astype(float).filled(np.nan) if np.ma.is_masked(x) else np.array(x)
"""
    target.write_text(target.read_text() + keeps_the_mask)
    options = {"partners": ["numpy"], "protocols": ["array-interface"]}
    [bug] = bugs(run(str(target), "dtype.pair.meaning", **options))
    assert bug.owner != "numpy"
    assert bug.title.endswith(": 9007199254740993 arrives as 9007199254740992.0, with no warning")


def test_axes_that_change_places_are_one_bug_whichever_strides_bring_that_about(adapter):
    target = adapter("a.T.reshape(a.shape) if a.ndim == 2 and min(a.strides) <= 0 else a")
    rules = "layout.import.negative-strides", "layout.import.broadcast"
    [bug] = bugs(run(target, *rules, protocols=["dlpack"]))
    assert {result.rule for result, _ in bug.findings} == {*rules}


def test_a_byte_order_that_is_ignored_after_dlpack_has_refused_it_is_one_bug(adapter):
    target = Path(adapter())
    falls_back = """
    @imports("dlpack", "convert", takes="any-object")
    @imports("array-interface", "convert", takes="any-object")
    def convert(self, x):
        try:
            return np.from_dlpack(x)
        except Exception:
            a = np.asarray(x)
            return a.view(a.dtype.newbyteorder("="))
"""
    target.write_text(target.read_text() + falls_back)
    report = run(str(target), "dtype.pair.meaning", partners=["numpy"], protocols=["dlpack"])
    causes = {f.cause for f in findings(report) if f.kind == "meaning-lost:big_endian"}
    assert causes == {"dtype.import.byte-order"}


@pytest.mark.parametrize(("has_scalars", "verdict"), [(True, "fail"), (False, "warn")])
def test_a_scalar_may_become_a_vector_in_a_library_that_has_none(has_scalars, verdict, adapter):
    target = Path(adapter("np.atleast_1d(a)"))
    making = f"""
    def make(self, values):
        if not values.ndim and not {has_scalars}:
            from dlconform.adapter import CannotExpress
            raise CannotExpress("no such array")
        return values.copy()
"""
    target.write_text(target.read_text() + making)
    [bug] = bugs(run(str(target), "layout.import.zero-dim", protocols=["dlpack"]))
    assert bug.verdict == verdict


def test_a_descr_of_none_is_only_a_warning(adapter):
    target = Path(adapter())
    exporting = """
    @exports("array-interface", "view")
    def view(self, x):
        entries = x.__array_interface__ | {"descr": None}
        return types.SimpleNamespace(__array_interface__=entries, base=x)
"""
    target.write_text(target.read_text().replace("imports\n", "exports, imports\n") + exporting)
    [bug] = bugs(run(str(target), "protocol.export.well-formed", protocols=["array-interface"]))
    assert (bug.verdict, bug.first[1].kind) == ("warn", "malformed:descr")


def test_an_export_that_does_not_hold_its_source_is_no_fault_of_the_import(adapter):
    target = Path(adapter())
    exporting = """
    def make(self, values):
        return types.SimpleNamespace(a=values.copy(), shape=values.shape, dtype=values.dtype)
    def read(self, x):
        return x.a.copy()
    @imports("dlpack", "take")
    def take(self, x):
        a = np.from_dlpack(x)
        return types.SimpleNamespace(a=a, shape=a.shape, dtype=a.dtype)
    @exports("array-interface", "view")
    def view(self, x):
        return types.SimpleNamespace(__array_interface__=x.a.__array_interface__)
    del wrap
"""
    target.write_text(target.read_text().replace("imports\n", "exports, imports\n") + exporting)
    [bug] = bugs(run(str(target), "ownership.import.no-early-release", protocols=["dlpack"]))
    assert bug.rule == "ownership.export.outlives-source"


def test_a_wider_integer_with_other_values_is_shown_by_its_values(adapter):
    target = adapter(second="a.view('uint8').astype('int32') if a.dtype == 'int8' else a")
    [found] = findings(run(target, "dtype.import.values", protocols=["buffer"]))
    assert (found.kind, found.actual.partition(":")[0]) == ("wrong-dtype", "values")


@pytest.mark.parametrize(
    ("variant", "cause"),
    [
        ("import-never-releases", "ownership.import.releases-once"),
        ("ownership.import.independent-imports", "ownership.import.independent-imports"),
    ],
)
def test_a_leak_on_many_threads_is_the_bug_of_the_same_leak_on_one(variant, cause):
    rule = "ownership.import.concurrent"
    [bug] = bugs(examine(variant, rule, cause, **DLPACK))
    assert {result.rule for result, found in bug.findings if found.kind == "leak"} == {rule, cause}
    assert bug.rule == cause


def exporting(path, body):
    """Give the library immutable arrays of its own class, which has these methods."""
    source = f"""
    immutable = True
    def make(self, values):
        return Array(values.copy())
    def read(self, x):
        return x.a.copy()
    @imports("dlpack", "take")
    def take(self, x):
        return Array(np.from_dlpack(x))
    @exports("dlpack", "to_capsule", gives="legacy-capsule")
    def to_capsule(self, x):
        return x.writable().__dlpack__()
    del wrap

class Array:
    def __init__(self, a):
        self.a, self.shape, self.dtype = a, a.shape, a.dtype
    def __dlpack_device__(self):
        return 1, 0
    def view(self, read_only):
        entries = self.a.__array_interface__ | {{"data": (self.a.ctypes.data, read_only)}}
        return np.asarray(types.SimpleNamespace(__array_interface__=entries, base=self))
    def writable(self):
        return self.view(False)
    {body}
"""
    Path(path).write_text(
        Path(path).read_text().replace("imports\n", "exports, imports\n") + source
    )
    return path


LEGACY_ONLY = "__dlpack__ = lambda x, **_: x.writable().__dlpack__()"
BOTH_CAPSULES = "__dlpack__ = lambda x, **k: x.view(bool(k.get('max_version'))).__dlpack__(**k)"


@pytest.mark.parametrize("method", [LEGACY_ONLY, BOTH_CAPSULES], ids=["legacy only", "both"])
def test_a_flag_that_no_capsule_has_is_one_bug_by_every_route(method, adapter):
    rules = "writability.export.unsignalled", "protocol.export.versioned"
    [bug] = bugs(run(exporting(adapter(), method), *rules, **DLPACK))
    assert {result.route for result, _ in bug.findings} == {"__dlpack__", "to_capsule"}
    assert (bug.verdict, bug.rule) == ("hazard", rules[0])
    assert any(result.rule == rules[1] for result, _ in bug.findings) == (method == LEGACY_ONLY)


def test_a_flag_that_is_lost_on_the_way_is_the_bug_of_the_export_that_loses_it(adapter):
    method = f"{LEGACY_ONLY}\n    __array__ = lambda x, *_, **__: x.writable()"
    report = run(exporting(adapter(), method), "*.laundering", partners=["numpy"], **DLPACK)
    causes = {(f.kind, f.cause) for f in findings(report) if f.owner == "mine"}
    assert ("laundered:array-method", "writability.export.flag") in causes
    assert ("laundered:array-method", "writability.export.unsignalled") not in causes


def test_a_pairs_lazy_view_is_the_bug_of_that_view_and_not_of_another(adapter):
    target = Path(exporting(adapter(), "__dlpack__ = lambda x, **k: x.stored.__dlpack__(**k)"))
    views = """
    @dlconform.adapter.lazy_view
    def negated(self, x):
        return Array(-x.a, x.a)
    @dlconform.adapter.lazy_view
    def doubled(self, x):
        return Array(2 * x.a, x.a)
    del wrap
"""
    text = target.read_text().replace("\n    del wrap\n", views)
    text = text.replace("(self, a):", "(self, a, stored=None):\n        self.stored = STORED")
    target.write_text(
        "import dlconform.adapter" + text.replace("STORED", "a if stored is None else stored")
    )
    report = run(str(target), "layout.pair.lazy-views", partners=["numpy"], **DLPACK)
    causes = {f.cause_kind for f in findings(report) if f.kind == "wrong-values"}
    assert causes == {"wrong-values:negated"}


@pytest.mark.parametrize(
    ("offer", "verdict"),
    [
        ("x", "unsupported"),
        ("types.SimpleNamespace(__array_interface__=x.__array_interface__, base=x)", "hazard"),
    ],
    ids=["passes it on", "reads it"],
)
def test_a_mask_that_numpy_drops_for_a_library_is_numpys_bug_alone(offer, verdict, adapter):
    target = Path(adapter())
    converts = f"""
    @imports("array-interface", "convert", takes="any-object")
    def convert(self, x):
        return np.asarray({offer})
"""
    target.write_text(target.read_text() + converts)
    report = run([str(target), "numpy"], "protocol.import.mask", protocols=["array-interface"])
    verdicts = {(each.consumer, each.route): each.verdict for each in report.results}
    assert (verdicts["mine", "convert"], verdicts["numpy", "asarray"]) == (verdict, "hazard")


def test_consequences_and_links_name_only_faults_that_rules_report():
    lines = (ROOT / "tests" / "data" / "planted.txt").read_text().splitlines()
    planted = {tuple(line.split()[:2]) for line in lines if line and line[0] != "#"}
    planted = {(rule, kind.partition(":")[0]) for rule, kind in planted}
    rules = (RULES | FUNCTION_RULES).values()
    named = {each for r in rules for f in r.follows for each in (f.basis, (r.id, f.kind))}
    under_any_rule = "crash", "timeout", "unusable"
    own = ((r, kind) for r, kind in named if ".function." not in r and kind not in under_any_rule)
    assert {(r, kind.partition(":")[0]) for r, kind in own} <= planted
    for path in (ROOT / "frameworks").rglob("*.links.toml"):
        for link in links_in(path):
            assert fnmatch.filter(RULES, link.rule), (path.name, link.rule)
            assert link.upstream or link.documented


LINKS = """\
[[link]]
rule = "dtype.import.*"
route = "take"
upstream = "https://example.invalid/issues/1"
documented = "https://example.invalid/docs"
"""


def test_a_link_changes_no_finding_but_for_the_level_of_what_is_documented(adapter, tmp_path):
    target = adapter(*[zeroed_if("a.dtype == 'int16'")] * 2)
    before = findings(run(target, "dtype.*.values"))
    (tmp_path / "mine.links.toml").write_text(LINKS, "utf-8-sig", newline="\r\n")
    report = run(target, "dtype.*.values")
    assert [(f.id, f.bug) for f in findings(report)] == [(f.id, f.bug) for f in before]
    assert {
        (r.import_route, f.verdict, f.upstream, f.documented) for r, f in report.findings()
    } == {
        ("take", "hazard", "https://example.invalid/issues/1", "https://example.invalid/docs"),
        ("wrap", "fail", "", ""),
    }
    assert [bug.marks for bug in bugs(report)] == [["known upstream"]]
    assert any(finding.cause and finding.documented for finding in findings(report))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("https://example.invalid/docs", "javascript:x", "documented"), ("route", "rout", "`rout`")],
)
def test_a_bad_file_of_links_is_named(old, new, message, adapter, tmp_path):
    (tmp_path / "mylib.links.toml").write_text(LINKS.replace(old, new))
    error = run(adapter(), "dtype.import.values").runs[0].targets["mine"].error
    assert "mylib.links.toml" in error and message in error


@pytest.mark.parametrize(
    ("export", "base"),
    [("self.held.__dlpack__(**keywords)", "numpy"), ("own_export(self)", None)],
)
def test_a_namespace_is_built_on_the_library_that_makes_its_exchanges(library, export, base):
    source = f"""
        class Wrapper:
            def __init__(self, held, dtype=None):
                self.held = held

            def __dlpack__(self, **keywords):
                return {export}

        asarray = Wrapper

        def from_dlpack(x):
            return Wrapper(np.from_dlpack(x))
    """
    name = library(source, f"wrapper_of_{base}").partition(":")[2]
    assert ArrayAPI(name).built_on is sys.modules.get(base)


def test_one_everyday_array_that_is_copied_in_spite_of_two_keywords_is_one_bug():
    rules = "aliasing.export.everyday-copies", "protocol.export.promises"
    [bug] = bugs(examine("copies-frozen-arrays", *rules))
    assert {result.rule for result, _ in bug.findings} == {*rules}
