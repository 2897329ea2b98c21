"""A finding has the level, the citation and the summary that its cause deserves."""

import signal
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest

from dlconform.adapter import Adapter
from dlconform_reports.model import Verdict
from support import examine, findings, run_script, shows_its_fault

#: A library over NumPy that claims the version CLAIM of the standard. `export` is its `__dlpack__`.
LIBRARY = """
import os
import sys

import numpy as np

from dlconform.adapter import Adapter, imports, unexportable
from dlconform.reference.consumers import elements_of, managed_in

__array_api_version__ = CLAIM


def export(data, **keywords):
    return data.__dlpack__(**keywords)


def load(x, **keywords):
    return np.from_dlpack(x, **keywords)


class Array:
    def __init__(self, data):
        self.data, self.dtype, self.shape = data, data.dtype, data.shape

    def __dlpack__(self, **keywords):
        return export(self.data, **keywords)

    def __dlpack_device__(self):
        return 1, 0


class Small(Adapter):
    library = sys.modules[__name__]

    def make(self, values):
        return Array(values)

    def read(self, x):
        return np.array(x.data)

    @imports("dlpack", "from_dlpack", keywords=("copy",))
    @imports("dlpack", "asarray", takes="any-object", keywords=("copy",))
    def load(self, x, **keywords):
        return Array(load(x, **keywords))

    @unexportable
    def as_strings(self, x):
        return Array(x.data.astype(str))
"""

OLD_SIGNATURE = """
def export(data, stream=None):
    return data.__dlpack__()
"""

NO_STREAM = """
def export(data, max_version=None, dl_device=None, copy=None):
    return data.__dlpack__(max_version=max_version)
"""

WRONG_CLASS = """
def export(data, dl_device=None, **keywords):
    if dl_device not in (None, (1, 0)):
        raise RuntimeError("no such device")
    return data.__dlpack__(**keywords)
"""

REPLACES_ERRORS = """
def load(x):
    try:
        return np.from_dlpack(x)
    except Exception:
        raise TypeError("not an array") from None
"""

SWALLOWS_ERRORS = REPLACES_ERRORS.replace(
    'raise TypeError("not an array") from None', "return np.zeros(1)"
)

IGNORES_KEYWORDS = """
def export(data, max_version=None, **keywords):
    return data.__dlpack__(max_version=max_version)


def load(x, **keywords):
    return np.from_dlpack(x)
"""

DECLINES_LEGACY = """
def export(data, max_version=None, **keywords):
    if max_version is None or max_version < (1, 0):
        raise NotImplementedError("only versioned capsules")
    return data.__dlpack__(max_version=max_version, **keywords)
"""

ABORTS_ON_STRINGS = """
def export(data, **keywords):
    return os.abort() if data.dtype.kind == "U" else data.__dlpack__(**keywords)
"""

#: A consumer that runs `CHANGE` on the `DLTensor` named `t`, and leaves the rest to NumPy.
EDITS = """
def load(x):
    capsule = x.__dlpack__(max_version=(1, 0))
    t = managed_in(capsule).dl_tensor
    CHANGE
    return np.from_dlpack(type("Holder", (), {"__dlpack__": lambda *_, **__: capsule})())
"""

#: A consumer that never renames, and returns `RESULT`.
BORROWS = """
KEPT = []


def load(x):
    capsule = x.__dlpack__()
    managed = managed_in(capsule)
    view = elements_of(managed.dl_tensor)
    return RESULT
"""

OWN = "dlconform's own recommendation"


MISREADS_READ_ONLY = EDITS.replace("CHANGE", "t.data += 4 * (managed_in(capsule).flags & 1)")


@pytest.fixture
def run(tmp_path):
    def run(changes, rule, claim="", route=None):
        (path := tmp_path / "small.py").write_text(LIBRARY.replace("CLAIM", repr(claim)) + changes)
        report = examine("", rule, targets=[str(path)], protocols=["dlpack"], jobs=1)
        assert report.select(verdict=Verdict.ERROR) == []
        routes = [route] if route else ["__dlpack__", "from_dlpack"]
        return [finding for result, finding in report.findings() if result.route in routes]

    return run


@pytest.mark.parametrize(
    ("claim", "verdict", "reason"),
    [
        ("", "warn", "does not claim the standard"),
        ("2022.12", "warn", "claims the earlier version 2022.12"),
        ("2023.12", "fail", "claims version 2023.12, which requires it"),
    ],
)
@pytest.mark.parametrize(
    ("changes", "rule"),
    [
        (OLD_SIGNATURE, "protocol.export.keywords"),
        (WRONG_CLASS, "protocol.export.dl-device"),
        (REPLACES_ERRORS, "protocol.import.propagates-errors"),
    ],
    ids=["missing keyword", "wrong class", "replaced error"],
)
def test_an_exception_fails_only_under_a_claim_that_forbids_it(
    run, changes, rule, claim, verdict, reason
):
    [finding] = run(changes, rule, claim)
    assert (finding.verdict, reason in finding.source) == (verdict, True), finding.source
    assert finding.source_url.startswith("https://data-apis.org/")


def test_a_keyword_is_due_from_the_version_that_brought_it(run):
    [finding] = run(NO_STREAM, "protocol.export.keywords", "2022.12")
    assert (finding.kind, finding.verdict) == ("refused:stream", "fail")


def test_a_claim_does_not_turn_a_recommendation_into_a_requirement(run):
    [finding] = run(DECLINES_LEGACY, "protocol.export.max-version", "2025.12")
    assert finding.verdict == "warn"


@pytest.mark.parametrize(
    ("changes", "rule", "route", "cited"),
    [
        (IGNORES_KEYWORDS, "aliasing.export.copy-true", None, "DLPack Python specification"),
        (IGNORES_KEYWORDS, "protocol.export.dl-device", None, "DLPack Python specification"),
        (IGNORES_KEYWORDS, "aliasing.import.copy-true", None, "DLPack Python specification"),
        (IGNORES_KEYWORDS, "aliasing.import.copy-true", "asarray", "own `copy` keyword"),
        (SWALLOWS_ERRORS, "protocol.import.propagates-errors", None, "`from_dlpack`: Raises"),
        (MISREADS_READ_ONLY, "*.accepts-read-only", None, "dlpack.h, DLTensor"),
    ],
    ids=["export copy", "dl_device", "import copy", "asarray copy", "swallowed", "wrong values"],
)
def test_a_silent_fault_fails_without_a_claim_and_cites_what_binds(
    run, changes, rule, route, cited
):
    [finding] = run(changes, rule, route=route)
    assert (finding.verdict, cited in finding.source) == ("fail", True), finding.source
    assert "recommend" not in finding.source


@pytest.mark.parametrize(
    ("change", "rule", "verdict", "cited"),
    [
        ("t.ndim > 200 and os.abort()", "layout.import.high-rank", "crash", OWN),
        ("t.ndim > 8 and os.abort()", "layout.import.high-rank", "crash", "dlpack.h"),
        ("if t.code == 6: t.bits = 8", "dtype.import.unknown", "hazard", "No specification"),
        ("t.code == 6 and os.abort()", "dtype.import.unknown", "hazard", "No specification"),
        ("if t.code in (0, 6): t.bits = 8", "dtype.import.unknown", "fail", "dlpack.h"),
    ],
)
def test_a_requirement_is_cited_only_for_an_input_that_it_covers(run, change, rule, verdict, cited):
    found = run(EDITS.replace("CHANGE", change), rule)
    [finding] = (each for each in found if each.kind in ("crash", "misread"))
    assert (finding.verdict, finding.source.startswith(cited)) == (verdict, True), finding.source


def test_a_title_does_not_name_the_call_again_in_its_result(run):
    refuses_integers = """
def export(data, **keywords):
    if type((keywords.get("dl_device") or [None])[0]) is int:
        raise TypeError("an enum is wanted")
    return data.__dlpack__(**keywords)
"""
    found = run(refuses_integers, "protocol.export.keywords")
    assert found and all(" of an array: it refuses " in each.title for each in found)


REFUSES_ALL = """
def load(x, **keywords):
    raise BufferError("not yet")
"""
EXPORTS_NOTHING = """
def export(data, **keywords):
    raise BufferError("it is on another device")
"""


@pytest.mark.parametrize(("claim", "verdict"), [("", "warn"), ("2021.12", "fail")])
def test_a_from_dlpack_that_refuses_every_tensor_is_a_finding(run, claim, verdict):
    [finding] = run(REFUSES_ALL, "protocol.import.accepts-plain", claim)
    assert (finding.verdict, finding.actual) == (verdict, "BufferError: not yet")


def test_a_from_dlpack_for_vectors_is_not_said_to_refuse_every_tensor(run):
    only_vectors = """
def load(x, **keywords):
    if (array := np.from_dlpack(x)).ndim != 1:
        raise TypeError("only vectors")
    return array
"""
    assert run(only_vectors, "protocol.import.accepts-plain", "2021.12") == []


def test_a_library_need_not_accept_a_tensor_of_a_kind_that_it_never_exports(run):
    assert run(REFUSES_ALL + EXPORTS_NOTHING, "protocol.import.accepts-plain", "2021.12") == []


def test_a_death_on_strings_cites_no_requirement(run):
    [finding] = run(ABORTS_ON_STRINGS, "protocol.export.buffer-error", "2025.12")
    assert (finding.verdict, finding.source.startswith(OWN)) == ("crash", True)
    assert finding.source_url == ""


@pytest.mark.parametrize(
    ("rule", "disputed"),
    [
        ("layout.import.misaligned", {"https://github.com/dmlc/dlpack/issues/99"}),
        ("writability.export.unsignalled", {"https://github.com/data-apis/array-api/issues/191"}),
        ("layout.import.permuted", {""}),
    ],
)
def test_a_disputed_rule_links_to_the_discussion(rule, disputed):
    found = findings(examine(rule, rule, protocols=["dlpack"], jobs=1))
    assert {finding.dispute for finding in found} == disputed


def test_an_old_signature_is_one_finding(run):
    [finding] = run(OLD_SIGNATURE, "protocol.export.keywords")
    assert finding.summary.endswith("lacks `max_version`, `dl_device`, `copy`")


@pytest.mark.parametrize(("message", "count"), [("no such device", 1), ("not the CPU", 2)])
def test_one_exception_for_a_device_on_export_and_on_import_is_one_bug(run, message, count):
    importing = f"""
def load(x):
    if x.__dlpack_device__()[0] != 1:
        raise RuntimeError({message!r})
    return np.from_dlpack(x)
"""
    found = run(WRONG_CLASS + importing, "protocol.*[ln]-device")
    assert (len(found), len({each.bug for each in found})) == (2, count)


@pytest.mark.parametrize(
    ("route", "cited"), [("from_dlpack", "`from_dlpack`: copy"), ("asarray", "own `copy` keyword")]
)
def test_a_pair_cites_what_binds_its_consumers_call(run, route, cited):
    copies_its_own = """
def load(x, **keywords):
    return np.from_dlpack(x, copy=True) if isinstance(x, Array) else np.from_dlpack(x, **keywords)
"""
    [finding] = run(copies_its_own, "aliasing.pair.copy-false", route=f"__dlpack__ > {route}")
    assert (finding.verdict, finding.cause, cited in finding.source) == ("fail", "", True)


def test_declining_a_legacy_capsule_is_not_a_missing_keyword(run):
    assert run(DECLINES_LEGACY, "protocol.export.keywords") == []
    [finding] = run(DECLINES_LEGACY, "protocol.export.max-version")
    assert "takes `max_version` and declines a legacy capsule" in finding.summary


def test_ignoring_the_flags_of_buffer_requests_is_one_finding():
    report = examine("ignores-buffer-flags", "*.well-formed", protocols=["buffer"], jobs=1)
    [finding] = findings(report)
    assert finding.verdict == "fail"
    assert "PyBUF_F_CONTIGUOUS" in finding.summary and "PyBUF_SIMPLE" in finding.summary


@pytest.mark.parametrize(
    ("variant", "rule", "cause"),
    [
        ("", "layout.import.permuted", "the values are wrong: the strides are ignored"),
        ("", "layout.import.stepped", "the values are wrong: the strides are ignored"),
        ("", "layout.import.byte-offset", "the values are wrong: `byte_offset` is ignored"),
        ("", "dtype.import.byte-order", "the values are wrong: the byte order is ignored"),
        ("", "layout.export.lazy-views", "the pending negation is lost"),
        ("only-uint32", "dtype.import.values", "uint32 arrives as int32"),
        ("int8-loses-its-sign", "dtype.import.values", "with other values"),
        ("high-nibble-first", "dtype.export.sub-byte", "with the first in the high bits"),
        # These go wrong in other ways, which must not be given one of those names.
        ("", "layout.import.negative-strides", "the values are wrong"),
        ("", "layout.import.misaligned", "the values are wrong"),
        ("", "dtype.export.sub-byte", "neither packed nor flagged"),
    ],
)
def test_the_summary_names_the_cause(variant, rule, cause):
    summaries = {each.summary for each in findings(examine(variant or rule, rule, jobs=1))}
    assert summaries and all(summary.endswith(cause) for summary in summaries), summaries


def test_a_copy_that_is_read_in_the_order_of_the_signed_strides_is_one_bug(library):
    source = """
        def from_dlpack(x, **keywords):
            x = np.from_dlpack(x, **keywords)
            if 0 in x.shape or x.ndim < 2 or x.strides[-2] > 0:
                return x
            return x.copy().reshape(x.swapaxes(-1, -2).shape).swapaxes(-1, -2)
    """
    rules = "layout.import.negative-strides", "layout.import.broadcast"
    found = findings(examine("", *rules, targets=[library(source)], jobs=1))
    assert len(found) == 2 and len({each.bug for each in found}) == 1


@pytest.mark.parametrize(
    ("result", "verdict"),
    [
        ("view.copy()", "warn"),
        ("KEPT.append(capsule) or view", "fail"),
        ("view", "fail"),
        ("(view.copy(), release(managed))[0]", "fail"),
    ],
    ids=["copies", "shares and holds", "shares", "releases twice"],
)
def test_not_renaming_is_a_warning_only_for_a_copy_that_is_released_once(run, result, verdict):
    release = (
        "\nimport ctypes\n"
        "def release(managed):\n"
        "    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(managed.deleter)(ctypes.addressof(managed))\n"
    )
    [finding] = run(BORROWS.replace("RESULT", result) + release, "*.renames-capsule")
    assert (finding.kind, finding.verdict) == ("not-renamed", verdict)


def test_a_write_to_read_only_memory_is_said_to_kill_and_does(tmp_path):
    rule = "writability.import.honours-read-only"
    found = findings(examine(rule, rule, jobs=1))
    assert found and all("the process can die" in finding.summary for finding in found)
    assert {(finding.kind, finding.verdict) for finding in found} == {("written", "hazard")}
    np.save(tmp_path / "values.npy", np.ones(3))
    script = "import numpy, toy\ntoy.from_dlpack(numpy.load('values.npy', mmap_mode='r')).fill(2)"
    assert run_script(script, tmp_path, rule).returncode == -signal.SIGSEGV
    assert run_script(script, tmp_path).returncode == 1


class Printed:
    def __init__(self, name):
        self.name = name

    def __str__(self):
        return self.name


def test_a_dtype_is_named_by_what_it_is_and_not_by_how_it_prints():
    adapter = Adapter()
    adapter.library = library = SimpleNamespace(
        bfloat16=Printed("lib.bfloat16"), uint16=Printed("lib.bfloat16"), int8=Printed("<type 3>")
    )
    dtypes = [library.bfloat16, library.uint16, library.int8, Printed("lib.text"), np.dtype("f2")]
    names = [adapter.dtype(SimpleNamespace(dtype=dtype)) for dtype in dtypes]
    assert names == ["bfloat16", "uint16", "int8", "text", "float16"]


def test_the_script_of_a_wrong_dtype_shows_it(tmp_path):
    report = examine("only-uint32", "dtype.import.values", protocols=["dlpack"], jobs=1)
    [finding] = findings(report)
    assert shows_its_fault(finding, run_script(finding.repro, tmp_path, "only-uint32"))


@pytest.mark.frameworks
@pytest.mark.skipif(not find_spec("array_api_compat"), reason="needs requirements/test.txt")
def test_a_compatibility_namespace_has_no_error_and_is_held_to_its_claim():
    targets = ["array-api:array_api_compat.torch"]
    report = examine("", "dtype.import", "*.dl-device", targets=targets, protocols=["dlpack"])
    assert report.select(verdict=Verdict.ERROR) == []
    [finding] = findings(report)
    assert (finding.verdict, "claims version" in finding.source) == ("fail", True)


@pytest.mark.parametrize(
    ("variant", "rule"),
    [
        ("increment-frees", "aliasing.export.in-place"),
        ("", "ownership.export.storage-stable"),
        ("", "ownership.import.no-early-release"),
    ],
)
def test_a_use_after_free_says_that_it_is_one(variant, rule, tmp_path):
    variant = variant or rule
    [finding] = findings(examine(variant, rule, protocols=["dlpack"], jobs=1))
    assert finding.summary.startswith("use after free") and "use after free" in finding.title
    assert shows_its_fault(finding, run_script(finding.repro, tmp_path, variant))
    # A copy on write, which is this rule's planted fault, frees nothing.
    for mended in ("", "aliasing.export.in-place"):
        assert run_script(finding.repro, tmp_path, mended).returncode == 0


def test_a_dtype_that_keeps_every_value_is_a_warning_under_every_rule():
    rules = "dtype.*.values", "layout.*.values", "layout.import.compact"
    found = findings(examine("int16-arrives-as-int32", *rules, protocols=["dlpack"], jobs=1))
    assert {(each.kind, each.verdict) for each in found} == {("other-dtype", "warn")}
    assert all(each.source.startswith(OWN) for each in found)


def test_a_miscounted_true_is_laid_to_the_consumer_as_a_hazard():
    variant, rule = "true-is-255-and-miscounted", "layout.pair.computations"
    [finding] = findings(examine(variant, rule, protocols=["dlpack"], jobs=1))
    assert (finding.verdict, finding.cause) == ("hazard", "dtype.import.nonzero-bools")


def test_a_lost_flag_is_disputed_if_the_library_has_no_read_only_arrays(run):
    drops_the_flag = EDITS.replace("CHANGE", "managed_in(capsule).flags = 0")
    [finding] = run(drops_the_flag, "writability.import.re-export")
    assert finding.summary.endswith("exported again without the flag")
    assert (finding.verdict, finding.dispute.endswith("/issues/191")) == ("hazard", True)


def test_a_route_for_bare_capsules_that_refuses_every_tensor_is_a_warning(run):
    bare = """
class Bare(Small):
    @imports("dlpack", "Tensor", takes="legacy-capsule")
    def load(self, x):
        raise BufferError("not yet")

del Small
"""
    [finding] = run(bare, "protocol.import.accepts-plain", "2021.12", "Tensor")
    assert (finding.verdict, finding.source) == ("warn", "dlconform's own recommendation")
