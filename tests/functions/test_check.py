"""`dlconform.check` finds each kind of fault in a function, and accuses no sound one."""

import ctypes as ct
import functools
import random
import subprocess
import sys
import threading

import numpy as np
import pytest
import test_examples

import dlconform
from dlconform.reference.consumers import CapsuleExport
from dlconform.rules.catalogue import FUNCTION_RULES, RULES
from support import cli, run_script, shows_its_fault

#: One small shape keeps a check short.
SMALL = {"dtypes": ["float32"], "shapes": [(5,)], "producers": [], "jobs": 1}
VECTORS = SMALL | {"shapes": None, "ranks": [1]}


def ndarray(x):
    """Refuse all other forms, which keeps a check short too."""
    if type(x) is not np.ndarray:
        raise TypeError("only NumPy's arrays")
    return x


def raw(x, dtype=None, count=None):
    """The memory at the start of an array, as a careless C routine sees it."""
    dtype = np.dtype(dtype or ndarray(x).dtype)
    count = x.size if count is None else count
    return np.frombuffer((ct.c_char * (count * dtype.itemsize)).from_address(x.ctypes.data), dtype)


def compact(x):
    if not ndarray(x).flags.c_contiguous:
        raise ValueError("not contiguous")
    return x


def opened(x):
    if isinstance(x, np.ndarray):
        raise TypeError("only DLPack")
    return CapsuleExport(x.__dlpack__())


def short_counter(x):
    return ndarray(x)[: len(x) % 2**16].sum()


def int_as_float(x):
    return float(ndarray(x).view("float32").sum())


def reads_whole_vectors(x):
    return raw(compact(x), count=x.size + -x.size % 4).copy()[: x.size].sum()


def sorts_its_input(x):
    values = np.require(ndarray(x), requirements="W")
    values.sort()
    return values[-1]


def ignores_the_flag(x):
    raw(compact(x))[...] *= 2


def converts(x):
    np.ascontiguousarray(ndarray(x), "float32")[...] *= 2


def second_is_compact(a, b):
    return ndarray(a) + raw(b).reshape(b.shape) if b.strides[0] > 0 else None


def releases_carelessly(x):
    export = opened(x)
    array = compact(export.array())  # A refusal releases nothing.
    export.release()
    export.release()
    return array.sum()


def view_without_owner(x):
    return raw(compact(x))


def three_faults(x):
    return view_without_owner(x), reads_whole_vectors(x), sorts_its_input(x)


TWO_DTYPES = SMALL | {"dtypes": ["float32", "int32"]}
MUTATES = {"mutates": True}
#: Each function, its options, and the rule and the kind of each finding that it must have.
FAULTS = [
    (short_counter, VECTORS | {"like": np.sum}, {"layout.function.values wrong-result"}),
    (second_is_compact, SMALL | {"arguments": 2}, {"layout.function.values wrong-result"}),
    (
        lambda x: ct.string_at(1) if x.dtype == "int8" else int_as_float(x),
        SMALL | {"dtypes": ["float32", "int32", "int8"]},
        {"dtype.function.values wrong-dtype", "protocol.function.accepts crash"},
    ),
    (
        three_faults,
        SMALL,
        {
            "layout.function.bounds crash",
            "aliasing.function.writes input-changed",
            "ownership.function.result-outlives dangling-result",
        },
    ),
    (
        converts,
        TWO_DTYPES | MUTATES,
        {"aliasing.function.in-place lost-write", "layout.function.values lost-write"},
    ),
    (ignores_the_flag, SMALL | MUTATES, {"writability.function.read-only written"}),
    (
        releases_carelessly,
        SMALL,
        {
            "ownership.function.releases leak",
            "ownership.function.releases double-release",
            "ownership.function.holds-input early-release",
        },
    ),
]


def test_every_rule_has_a_planted_fault_and_none_is_in_an_ordinary_run():
    ours = {id for id, rule in FUNCTION_RULES.items() if rule.side == "function"}
    planted = {fault for _, _, faults in FAULTS for fault in faults}
    planted |= {fault for _, _, fault, _ in test_examples.FAULTS}
    assert {fault.split()[0] for fault in planted} == ours
    assert FUNCTION_RULES.keys().isdisjoint(RULES)


@pytest.mark.parametrize(("function", "options", "faults"), FAULTS)
def test_each_fault_is_found_and_its_script_shows_it(function, options, faults, tmp_path):
    with pytest.raises(dlconform.Nonconforming) as raised:
        dlconform.check(function, **options)
    found = {f"{r.rule} {f.kind}": f for r, f in raised.value.report.findings()}
    assert faults <= found.keys()
    for finding in map(found.get, faults):
        assert finding.input in str(raised.value)
        assert shows_its_fault(finding, run_script(finding.repro, tmp_path))


class Model:
    offset = 3

    def summary(self, x, axis):
        centred = ndarray(x) - x.mean()
        return centred.sum(axis), np.log(x - self.offset), x.T, {"rank": x.ndim}


def running_sum(x):
    return np.cumsum(ndarray(x)[::-1])[-1]


def add_to(a, b):
    ndarray(b)[...] += a


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (running_sum, SMALL | {"like": np.sum, "dtypes": ["float16"], "shapes": [(400,)]}),
        (functools.partial(Model().summary, axis=0), SMALL | {"shapes": [(9, 7)]}),
        (add_to, SMALL | MUTATES | {"arguments": 2, "like": np.add}),
    ],
)
def test_a_sound_function_passes(function, options):
    report = dlconform.check(function, **options)
    assert report.findings() == []
    assert report.select("layout.function.values", verdict="pass")


def test_a_check_that_finds_nothing_imports_nothing_that_draws_cases_or_renders():
    code = (
        "import sys, dlconform;"
        "dlconform.check(abs, dtypes='int8', shapes=[(3,)], producers=['numpy']);"
        "print(*{'hypothesis', 'jinja2', 'rich'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).split() == []


def test_refusals_are_listed():
    def strict(x):
        if compact(x).dtype != "float64" or x.ndim != 1 or x.size > 100:
            raise TypeError("a short vector of doubles")
        return x.max()

    with pytest.warns(dlconform.IncompleteCheckWarning, match="no array of more than"):
        [run] = dlconform.check(strict, producers=[]).runs
    [info] = run.targets.values()
    assert {"float32", "rank 2", "stepped", "every buffer"} <= info.left_out.keys()
    assert "a short vector of doubles" in info.left_out["float32"]


def test_a_conversion_of_a_dtype_that_was_not_named_is_a_warning():
    def double(x):
        np.asarray(ndarray(x), "float32")[...] *= 2

    with pytest.warns(UserWarning, match="the new values go to a copy"):
        report = dlconform.check(double, **SMALL | MUTATES | {"dtypes": None})
    assert [finding.verdict for _, finding in report.findings()] == ["warn"]


def test_a_random_function_is_not_judged_by_its_results():
    with pytest.warns(UserWarning, match="not deterministic"):
        report = dlconform.check(lambda x: ndarray(x).sum() * random.random(), **SMALL)
    assert report.findings() == []
    assert [each.verdict for each in report.select("layout.function.values")] == ["skip"]


def test_a_fault_of_the_producer_is_not_charged_to_the_function(library):
    source = """
        class Backwards(np.ndarray):
            def __dlpack__(self, **keywords):
                wrong = self.ndim and self.strides[0] < 0
                return np.asarray(self[::-1] if wrong else self).__dlpack__(**keywords)

        def asarray(x, **keywords):
            return np.asarray(x, **keywords).view(Backwards)
    """

    def first(x):
        return np.from_dlpack(x if type(x).__name__ == "Backwards" else None)[:1]

    report = dlconform.check(first, **SMALL | {"producers": [library(source)]})
    assert report.findings() == []
    assert report.select("layout.function.values", producer="array-api:mine", verdict="pass")


ROUTINES = """
#include <stdint.h>
typedef struct {
    char *data; int32_t device[2], ndim; uint32_t dtype; int64_t *shape, *strides; uint64_t offset;
} Tensor;
static int clear_at(Tensor *t, char *start) {
    if (t->strides && t->strides[0] != 1) return -1;
    for (int64_t i = 0; i < t->shape[0]; i++) ((float *)start)[i] = 0;
    return 0;
}
int clear(Tensor *t) { return clear_at(t, t->data + t->offset); }
int clear_without_offset(Tensor *t) { return clear_at(t, t->data); }
"""


def test_a_c_routine_is_given_a_pointer(tmp_path):
    class Tensor(ct.Structure):
        _fields_ = (("data", ct.c_void_p), ("device", ct.c_int32 * 2))

    (tmp_path / "routines.c").write_text(ROUTINES)
    subprocess.run(["cc", "-shared", "-fPIC", "routines.c", "-o", "r.so"], cwd=tmp_path, check=True)
    routines, options = ct.CDLL(str(tmp_path / "r.so")), SMALL | MUTATES | {"takes": "DLTensor*"}
    routines.clear.argtypes = [ct.POINTER(Tensor)]
    with pytest.warns(dlconform.IncompleteCheckWarning, match="were refused"):
        [info] = dlconform.check(routines.clear, **options).runs[0].targets.values()
    assert "the status -1" in info.left_out["stepped"]
    with pytest.raises(dlconform.Nonconforming, match="byte_offset") as raised:
        dlconform.check(lambda pointer: routines.clear_without_offset(pointer), **options)
    finding = raised.value.report.findings()[0][1]
    assert shows_its_fault(finding, run_script(finding.repro, tmp_path))


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (3, {}, "function must be callable, and has the type int"),
        (len, {"like": "np.sum"}, "like must be callable"),
        (len, {"dtypes": ["flaot32"]}, "Did you mean float32"),
        (len, {"ranks": [-1]}, "a rank is -1"),
        (len, {"takes": "pointer"}, "unknown value of takes"),
        (len, {"producers": ["numpi"]}, "unknown target 'numpi'"),
        (lambda x, lock=threading.Lock(): x, {}, "lambda-\\w+ cannot be sent to a worker.*lock"),  # noqa: B008
        (lambda a, b: a, {}, "cannot be called with 1 array: .*'b'"),
        (lambda x: x.nothing, {}, "it refused every input"),
    ],
)
def test_a_wrong_argument_is_named(function, options, message):
    with pytest.raises(dlconform.BadInput, match=message):
        dlconform.check(function, **SMALL | options)


def test_the_command_gives_the_usual_outputs_and_statuses(tmp_path):
    (tmp_path / "mine.py").write_text(
        "def first(x):\n"
        "    if x.strides[0] != 4 or len(x) > 9:\n        raise ValueError\n"
        "    x[0] = 0\n"
    )
    options = "--dtype", "float32", "--rank", "1", "--with", "reference"
    command = functools.partial(cli, "check", "mine:first", *options, cwd=tmp_path)
    ran = command("--json", "report.json", "--markdown", "summary.md")
    assert ran.returncode == 1
    assert "the input is changed" in ran.stdout
    assert "the input is changed" in (tmp_path / "summary.md").read_text()
    assert "from mine import first as function" in ran.stdout
    assert cli("expect", "report.json", "-o", "known.toml", cwd=tmp_path).returncode == 0
    assert command("--expect", "known.toml").returncode == 0
    missing = cli("check", "mine:frist", *options, cwd=tmp_path)
    assert missing.returncode == 2
    assert "mine has no frist. Did you mean first?" in missing.stderr


@pytest.mark.frameworks
@pytest.mark.parametrize("limit", [{"ranks": [1]}, {"shapes": [(4,)]}])
def test_the_crash_of_a_framework_that_it_calls_is_not_the_functions(limit):
    def doubled(x):
        import torch

        return torch.from_dlpack(x) * 2

    report = dlconform.check(doubled, dtypes=["float64"], producers=[], jobs=1, **limit)
    [function] = (each for each in report.runs[0].targets.values() if each.role == "target")
    assert "torch, which it calls, fails layout.import.negative" in str(function.left_out)
