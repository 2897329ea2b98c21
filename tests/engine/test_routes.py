"""Routes that copy, call or borrow, bare capsules, and what an adapter cannot express."""

import pytest

from dlconform_reports.model import Verdict
from support import examine, findings, run_script, shows_its_fault

HEAD = """
import ctypes

import numpy as np

from dlconform.adapter import Adapter, CannotExpress, exports, imports
from dlconform.reference.consumers import elements_of, managed_in

LOST = []


class Plain(Adapter):
    library = np

    def make(self, values):
        return values

    def read(self, x):
        return np.array(x)
"""

FROM_DLPACK = """
    @imports("dlpack", "from_dlpack")
    def from_dlpack(self, x):
        return np.from_dlpack(x)
"""

COPIES = """
    @imports("dlpack", "copy", use="{use}")
    def copy(self, x):
        return np.from_dlpack(x).copy()
"""

KERNEL = """
    @imports("dlpack", "kernel", takes="legacy-capsule", use="{use}")
    def kernel(self, capsule, dtype, shape):
        tensor = elements_of(managed_in(capsule).dl_tensor)
        assert (tensor.dtype, tensor.shape) == (dtype, shape)
        return tensor.copy()
"""

BARE = """
    def export_dlpack(self, x):
        raise NotImplementedError

    @exports("dlpack", "to_dlpack", gives="legacy-capsule")
    def to_dlpack(self, x):
        return x.__dlpack__()
"""


@pytest.fixture
def run(tmp_path):
    def run(methods, *globs, **options):
        (path := tmp_path / "plain.py").write_text(HEAD + methods)
        return examine("", *globs, targets=[str(path)], protocols=["dlpack"], **options)

    return run


def verdicts(report):
    return {result.rule.rpartition(".")[2]: result.verdict for result in report.results}


@pytest.mark.parametrize(("use", "verdict"), [("wraps", "warn"), ("copies", "unsupported")])
def test_only_a_route_that_is_meant_to_share_is_warned_for_copying(run, use, verdict):
    report = run(COPIES.format(use=use), "aliasing.import.zero-copy")
    assert verdicts(report) == {"zero-copy": verdict}


@pytest.mark.parametrize(
    ("use", "renames", "used"), [("calls", "warn", "hazard"), ("borrows", *["unsupported"] * 2)]
)
def test_only_a_borrower_may_leave_the_capsule_as_it_is(run, use, renames, used):
    report = run(KERNEL.format(use=use), "*.renames-capsule", "*.used-capsule", "*.releases-once")
    assert verdicts(report) == {
        "renames-capsule": renames,
        "used-capsule": used,
        "releases-once": "pass",
    }


def test_a_kernel_is_told_the_dtype_and_the_shape(run):
    rules = "layout.import.permuted", "layout.pair.values"
    report = run(KERNEL.format(use="borrows"), *rules, partners=["numpy"])
    into_kernel = report.select(consumer="plain")
    assert {(result.verdict, result.producer) for result in into_kernel} == {
        (Verdict.PASS, producer) for producer in ("reference", "plain", "numpy")
    }
    # Only NumPy's read-only views, which no legacy capsule can carry, do not arrive.
    assert {result.reason for result in into_kernel if "AssertionError" in result.reason} == set()


def test_a_bare_capsule_reaches_a_consumer_that_takes_only_objects(run):
    report = run(BARE, "layout.pair.values", partners=["numpy"])
    [result] = report.select(producer="plain", consumer="numpy")
    assert (result.route, result.verdict) == ("to_dlpack > from_dlpack", Verdict.PASS)
    assert {each.outcome for each in result.outcomes["compact"]} == {"shared"}


def test_what_cannot_be_expressed_is_neither_run_nor_refused(run):
    only_vectors = """
    @imports("dlpack", "kernel", use="calls")
    def kernel(self, x, dtype, shape):
        if len(shape) != 1:
            raise CannotExpress("it has only vectors")
        return np.from_dlpack(x).copy()
"""
    zero_dim, stepped = (
        run(only_vectors, f"layout.import.{name}").results[0] for name in ("zero-dim", "stepped")
    )
    assert (zero_dim.verdict, zero_dim.cases, zero_dim.reason) == ("skip", 0, "it has only vectors")
    assert (stepped.verdict, stepped.refused) == ("pass", 0)


@pytest.mark.parametrize(
    ("unreadable", "verdict"), [("min(x.strides) < 0", "fail"), ("x.ndim == 1", "error")]
)
def test_an_import_that_cannot_be_read_is_a_finding_unless_no_such_array_can(
    run, unreadable, verdict
):
    read = f"""
    def read(self, x):
        if {unreadable}:
            x.reshape(-2, -2)
        return np.array(x)
"""
    report = run(FROM_DLPACK + read, "layout.import.negative-strides")
    assert verdicts(report) == {"negative-strides": verdict}


LEAKS_WHEN_MADE = """
    def make(self, values):
        LOST.append(bytes(1000))
        return values
"""
LEAKS_WHEN_IMPORTED = FROM_DLPACK.replace("return", "LOST.append(bytes(1000))\n        return")


def test_a_leak_that_needs_no_exchange_is_not_the_exchanges(run):
    assert verdicts(run(LEAKS_WHEN_MADE + FROM_DLPACK, "*.no-leak")) == {"no-leak": "pass"}


def test_a_leak_on_top_of_that_is(run, tmp_path):
    [finding] = findings(run(LEAKS_WHEN_MADE + LEAKS_WHEN_IMPORTED, "*.no-leak"))
    assert (finding.verdict, finding.kind) == ("fail", "leak")
    assert shows_its_fault(finding, run_script(finding.repro, tmp_path))


def test_one_lost_object_for_each_exchange_is_a_leak(run):
    """No container grows, and the objects go into the gaps of pages that are already in use."""
    loses_an_int = """
    spare = [number + 1000 for number in range(10**6)][::2]

    @imports("dlpack", "from_dlpack")
    def from_dlpack(self, x):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(id(x) % 1000 + 1000))
        return np.from_dlpack(x)
"""
    assert verdicts(run(loses_an_int, "*.pair.no-leak")) == {"no-leak": "fail"}


@pytest.mark.parametrize(("loser", "verdict"), [("read", "pass"), ("from_dlpack", "fail")])
def test_bits_that_are_lost_without_any_exchange_are_not_lost_in_one(run, loser, verdict):
    methods = {
        "read": """
    def read(self, x):
        return np.array(x.real, x.dtype)
"""
        + FROM_DLPACK,
        "from_dlpack": FROM_DLPACK.replace(
            "return np.from_dlpack(x)", "return np.array((x := np.from_dlpack(x)).real, x.dtype)"
        ),
    }
    assert verdicts(run(methods[loser], "dtype.import.values")) == {"values": verdict}


def test_a_large_import_that_reads_as_no_elements_is_wrong_and_no_error(run, tmp_path):
    read = """
    def read(self, x):
        return np.array(x) if x.flags.owndata or x.size < 1000 else np.empty((*x.shape, 0), x.dtype)

    def make(self, values):
        return values.copy()

    def shape(self, x):
        return x.shape
"""
    report = run(FROM_DLPACK + read, "layout.import.compact")
    [finding] = findings(report)
    assert (report.results[0].verdict, finding.kind) == ("fail", "wrong-values")
    assert shows_its_fault(finding, run_script(finding.repro, tmp_path))
