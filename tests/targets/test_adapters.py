"""An adapter's mistakes are never charged to its framework, and its code can be quoted."""

import ast
import textwrap

import pytest

from dlconform.repro.assemble import assemble
from dlconform.repro.definitions import Unquotable
from dlconform.scenario.steps import Step, StepKind
from dlconform_reports.model import Verdict
from support import ACCUSATIONS, ROOT, cli, examine, findings, run_script, shows_its_fault

HEAD = """\
import numpy as np
import toy

from dlconform.adapter import Adapter, CannotExpress, imports, in_place

class Base(Adapter):
    library = toy

    def make(self, values):
        return toy.Array(values)

    def read(self, x):
        return x.numpy()

    @imports("dlpack", "from_dlpack")
    def from_dlpack(self, x):
        return toy.from_dlpack(x)
"""


@pytest.fixture
def adapter(tmp_path):
    def write(methods):
        (tmp_path / "base_adapter.py").write_text(HEAD)
        head = HEAD.partition("class")[0] + "from base_adapter import Base\n\nclass Mine(Base):\n"
        path = tmp_path / "mine.py"
        path.write_text(head + textwrap.indent(textwrap.dedent(methods), "    "))
        return str(path)

    return write


def test_the_least_adapter_is_enough(adapter):
    report = examine("", targets=[adapter("pass")], protocols=["dlpack"])
    found = {result.verdict for result in report.results}
    assert found == {Verdict.PASS, Verdict.UNSUPPORTED, Verdict.SKIP}


ONLY_CONSUMES = """
    def read(self, x):
        return x.numpy()

    @imports("dlpack", "from_dlpack")
    def from_dlpack(self, x):
        return toy.from_dlpack(x)
"""
ONLY_PRODUCES = """
    def make(self, values):
        return toy.Array(values)
"""


@pytest.mark.parametrize(
    ("methods", "role", "rule"),
    [
        (ONLY_CONSUMES, "consumer", "layout.import.permuted"),
        (ONLY_PRODUCES, "producer", "dtype.export.code"),
    ],
)
def test_a_library_may_play_one_role_only(tmp_path, methods, role, rule):
    (path := tmp_path / "half.py").write_text(HEAD.partition("\n    def")[0] + methods)
    options = {"targets": [str(path)], "partners": ["numpy"], "protocols": ["dlpack"]}
    report = examine("", **options)
    # The partner drops the mask of a masked array, whoever takes it.
    expected = {("dtype.pair.meaning", "numpy")} if role == "consumer" else set()
    assert {(result.rule, finding.owner) for result, finding in report.findings()} == expected
    assert report.select(verdict=Verdict.ERROR) == []
    passed = [result for result in report.select(verdict="pass") if not result.via]
    assert {getattr(result, role) for result in passed} == {"half"}
    assert {rule, "layout.pair.values"} <= {result.rule for result in passed}
    fault = rule if role == "consumer" else "ownership.export.releases"
    assert {finding.owner for finding in findings(examine(fault, fault, **options))} == {"half"}


@pytest.mark.parametrize(
    ("methods", "complaint"),
    [
        ("def read(self, x): return x.numpy().T", "read: gave the wrong result"),
        (
            "def make(self, values): raise CannotExpress('1-d only')",
            "make: must work on a float32 (2, 3) array, but says: 1-d only",
        ),
        ("def make(self, values): return toy.Aray(values)", "make: raised AttributeError"),
        ("def compute(self, x): return x", "compute: gave the wrong result"),
        ("@in_place\ndef add(self, x): x.plus(1)", "add: it is marked as in-place, but leaves"),
        ("@imports('dlpak', 'f')\ndef f(self, x): pass", "f: 'dlpak' is not one of"),
        ("@imports('dlpack', 'f')\ndef f(self, x): return toy.frm_dlpack(x)", "frm_dlpack"),
    ],
)
def test_doctor_names_what_is_wrong(adapter, methods, complaint):
    ran = cli("doctor", adapter(methods))
    assert ran.returncode == 3
    assert complaint in " ".join(ran.stdout.split())


@pytest.mark.parametrize("slip", ["frm_dlpack(x)", "self.nothing(x)"])
def test_a_slip_in_a_route_is_an_error_and_not_a_refusal(adapter, slip):
    path = adapter(f"@imports('dlpack', 'from_dlpack')\ndef from_dlpack(self, x): return {slip}")
    [result] = examine("", "layout.import.permuted", targets=[path], protocols=["dlpack"]).results
    assert (result.verdict, result.refused) == (Verdict.ERROR, 0)
    assert "mine.py" in result.reason


def test_a_crash_before_any_exchange_accuses_nobody(adapter):
    path = adapter("""
        def make(self, values):
            if values.ndim == 4:
                __import__("os").abort()
            return toy.Array(values)
    """)
    [result] = examine(
        "", "aliasing.export.zero-copy", targets=[path], protocols=["dlpack"]
    ).results
    assert (result.verdict, result.findings) == (Verdict.ERROR, [])


def test_a_script_quotes_helpers_constants_and_inherited_methods(adapter, tmp_path):
    path = adapter("""
        copies = None

        def read(self, x):
            values = super().read(x)
            return np.array(self.unchanged(values))

        def unchanged(self, values):
            return values

        @imports("dlpack", "from_dlpack")
        def from_dlpack(self, x):
            return self.library.from_dlpack(x, copy=self.copies)
    """)
    rule = "layout.import.permuted"
    [finding] = findings(examine(rule, rule, targets=[path], protocols=["dlpack"]))
    assert "toy.from_dlpack(tensor, copy=None)" in finding.repro
    assert shows_its_fault(finding, run_script(finding.repro, tmp_path, rule))
    assert run_script(finding.repro, tmp_path).returncode == 0


def test_a_name_with_two_meanings_gives_no_script_rather_than_a_wrong_one():
    steps = [Step(StepKind.DO, "place(1)", needs=("from os import stat as place",))]
    steps.append(Step(StepKind.DO, "place(2)", needs=("def place(x):\n    pass",)))
    assert "place(1)" in assemble(steps[:1], "", died=True)
    with pytest.raises(Unquotable, match="two meanings for `place`"):
        assemble(steps, "", died=True)


def test_code_of_a_later_python_gives_no_script_and_does_not_end_the_run():
    steps = [Step(StepKind.DO, "place(1)", needs=("def place(x):\n    return x?.y",))]
    with pytest.raises(Unquotable, match="this Python cannot read it"):
        assemble(steps, "", died=True)


def test_our_quoted_code_has_no_string_inside_an_f_string():
    """Python 3.12 prints one with the same quotes inside and out, which 3.11 cannot read."""
    folders = "conformance/dlconform/reference", "conformance/dlconform/repro", "frameworks"
    paths = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    paths = [path for path in paths if path.parent.name != "repro" or path.stem == "stand_ins"]
    assert len(paths) > 30
    nested = [
        f"{path.name}:{inner.lineno}"
        for path in paths
        for field in ast.walk(ast.parse(path.read_text()))
        if isinstance(field, ast.FormattedValue)
        for inner in ast.walk(field.value)
        if isinstance(inner, ast.Constant) and isinstance(inner.value, str | bytes)
    ]
    assert nested == []


def test_an_adapter_file_as_windows_saves_it(tmp_path):
    path = tmp_path / "My Lib.PY"
    path.write_bytes(HEAD.replace("\n", "\r\n").encode("utf-8-sig"))
    rule = "layout.import.permuted"
    [finding] = findings(examine(rule, rule, targets=[str(path)], protocols=["dlpack"]))
    assert finding.owner == "My Lib"
    assert shows_its_fault(finding, run_script(finding.repro, tmp_path, rule))


def test_the_generic_adapter_agrees_with_the_written_one():
    def verdicts(target):
        report = examine("", "layout.*", "aliasing.*", targets=[target], protocols=["dlpack"])
        return {result.rule: result.verdict for result in report.results}

    written, generic = verdicts("numpy"), verdicts("array-api:numpy")
    differing = {rule: generic[rule] for rule in written if written[rule] != generic[rule]}
    unusual = "layout.export.inexpressible", "aliasing.export.no-hidden-copy"
    unusual += ("aliasing.export.everyday-copies",)
    assert differing == dict.fromkeys(unusual, Verdict.SKIP)  # It cannot make such arrays.


def test_a_library_with_no_adapter_at_all():
    report = examine("", targets=["array-api:array_api_strict"], protocols=["dlpack"])
    verdicts = [result.verdict for result in report.results]
    assert verdicts.count(Verdict.PASS) > 50
    wrong = {r.rule for r in report.results if r.verdict in ACCUSATIONS | {Verdict.ERROR}}
    # It is NumPy underneath.
    assert wrong <= {"ownership.pair.round-trip-chain", "protocol.import.malformed"}


def test_an_array_api_library_that_only_exports_has_its_exports_tested(library):
    target = library("del from_dlpack")
    report = examine("", "layout.export.rows", "layout.import.compact", targets=[target])
    assert report.select("layout.export", protocol="dlpack", verdict="pass")
    assert not report.select("layout.import", verdict="pass")
