"""`c:PATH` finds the faults of a C library, shows each in C, and passes only what is its own."""

import os
import shutil
import subprocess
from dataclasses import replace
from functools import cache
from unittest import mock

import pytest

from dlconform.engine import discovery
from dlconform.engine.corpus import fixed_cases, option_choices, with_fitted
from dlconform.engine.plan import plan, skip_reason
from dlconform.engine.replay import replay
from dlconform.engine.session import Options, Session
from dlconform.rules.catalogue import RULES
from dlconform.settings import configured
from dlconform.targets.c_library.scripts import c_program, check_of
from dlconform.targets.c_library.symbols import INCLUDE_DIR
from dlconform_reports import files
from dlconform_reports.errors import BadInput
from support import LIBRARIES, ROOT, cli, examine, findings, run_script, shows_its_fault

ALONE = {rule for rule in RULES if check_of(rule)}
STRICT = ("-Wall", "-Wextra", "-Werror")
SHARING = "ADOPT READ DESCRIBE CREATE EXPORT VERSIONED"
#: It has no arrays but those that it adopts, and shows them only by exporting them.
LEGACY_BYTES = "ADOPT COPIES EXPORT LEGACY ONLY_CODE=1 ONLY_BITS=8 ONLY_RANK=3 IMAGES"
FUNCTIONS = "BORROW PRODUCE ONLY_CODE=2 ONLY_BITS=64 ONLY_RANK=1"


def compiled(source, output, *flags, compiler="cc"):
    command = [compiler, f"-I{INCLUDE_DIR}", source, *flags, "-o", output]
    subprocess.run(command, check=True, cwd=output.parent)
    return output


def library_of(text, path, *flags, compiler="cc"):
    (source := path.with_suffix(".c")).write_text(text)
    return compiled(source, path, "-shared", "-fPIC", *flags, compiler=compiler)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    """Builds tests/libraries/planted.c with some macros, in a folder with an awkward name."""

    @cache
    def build(macros):
        (folder := tmp_path_factory.mktemp("c") / "it's *").mkdir()
        flags = ("-shared", "-fPIC", *(f"-D{macro}" for macro in macros.split()))
        return compiled(LIBRARIES / "planted.c", folder / "libplanted.so.1", *flags)

    return build


def with_faults(faults):
    return mock.patch.dict(os.environ, FAULTS=",".join(faults))


def program_of(script, library, folder):
    """Compile a script, and give a function that runs it with some faults in the library."""
    (folder / "repro.c").write_text(script)
    program = compiled("repro.c", folder / "repro", library, "-pthread", *STRICT)

    def run(faults):
        with with_faults(faults):
            return subprocess.run([program], capture_output=True, text=True, timeout=300)

    return run


def test_the_example_passes_from_outside_the_checkout(tmp_path):
    folder = shutil.copytree(ROOT / "examples" / "minimat", tmp_path / "minimat")
    assert cli("include-dir").stdout == f"{INCLUDE_DIR}\n"
    compiled("minimat.c", folder / "libminimat.so", "hooks.c", "-shared", "-fPIC", *STRICT)
    (below := folder / "build").mkdir()  # The path in pyproject.toml is relative to that file.
    ran = cli("run", "--profile", "quick", "--json", "report.json", cwd=below)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    results = files.load(below / "report.json").results
    passed = {each.rule for each in results if each.verdict == "pass"}
    # It has only matrices, refuses every unknown dtype, and exports version 1.1.
    beyond = {"zero-dim", "high-rank", "unknown", "strides-present"}
    assert {rule.rpartition(".")[2] for rule in ALONE - passed} == beyond
    paired = {"layout.pair.values", "dtype.pair.values"}
    assert passed - ALONE == paired | {
        "ownership.pair.drop-order",
        "ownership.pair.temporary",
    }


#: For one build and one run, each fault and the rule that must find it.
PLANTED = [
    (
        SHARING,
        {
            "byte-offset": "layout.import.byte-offset",
            "null-strides": "layout.import.compact",
            "rank-8": "layout.import.high-rank",
            "refuses-empty": "layout.import.empty",
            "signs": "dtype.import.values",
            "lanes": "dtype.import.unknown",
            "major": "protocol.import.major-version",
            "minor": "protocol.import.minor-version",
            "device": "protocol.import.unknown-device",
            "null-deleter": "ownership.import.null-deleter",
            "releases-refused": "ownership.import.releases-on-refusal",
            "drops-flag": "writability.import.re-export",
            "empty-data": "layout.export.empty-null",
            "export-major": "protocol.export.methods",
            "thread": "ownership.export.foreign-thread",
        },
    ),
    (
        SHARING,
        {
            "early": "ownership.import.no-early-release",
            "export-drops-offset": "layout.import.byte-offset",
            "scribbles": "writability.import.protected-pages",
            "export-code": "dtype.export.code",
            "frees-data": "ownership.export.source-usable",
            "export-null-strides": "layout.export.strides-present",
        },
    ),
    (
        LEGACY_BYTES,
        {
            "twice": "ownership.import.releases-once",
            "export-leak": "ownership.export.releases",
        },
    ),
    (LEGACY_BYTES, {"no-reference": "ownership.export.outlives-source"}),
    (
        FUNCTIONS,
        {
            "int-offsets": "layout.import.large",
            "abs-strides": "layout.import.negative-strides",
            "dangling-shape": "layout.export.values",
            "small-leak": "ownership.export.releases",
        },
    ),
]


@pytest.mark.parametrize(("macros", "faults"), PLANTED, ids=[",".join(f) for _, f in PLANTED])
def test_a_fault_is_found_and_its_script_passes_once_it_is_mended(
    macros, faults, planted, tmp_path
):
    library = planted(macros)
    with with_faults(faults):
        report = examine("", *faults.values(), targets=[f"c:{library}"], protocols=["dlpack"])
    assert [each.reason for each in report.select(verdict="error")] == []
    found = {result.rule: finding for result, finding in report.findings()}
    assert found.keys() == set(faults.values())
    for fault, rule in faults.items():
        run = program_of(found[rule].repro, library, tmp_path)
        shown = run([fault])
        assert shown.returncode != 0 and "expected:" in shown.stdout, fault
        assert run([]).returncode == 0, fault


def test_a_sound_library_passes_the_script_of_every_test(planted, tmp_path):
    macros = f"{SHARING} LEGACY BORROW"
    session = Session(Options(discovery.resolve([f"c:{planted(macros)}"])))
    with session.loaded():
        has = session.capabilities
    runs = []
    for test in plan(list(RULES.values()), ["dlpack"], has, ()):
        if not skip_reason(test, has):
            case = with_fitted(fixed_cases(RULES[test.rule].cases), test, has)[0]
            choices = option_choices(test, has)
            runs += [
                (test, replace(case, options={**case.options, **each}), 1) for each in choices[::2]
            ]
    assert {test.rule for test, _, _ in runs} == ALONE
    script = c_program(runs, has, str(planted(macros)), "*/ all", kind="", died=False)
    ran = program_of(script, planted(macros), tmp_path)([])
    assert (ran.returncode, ran.stdout) == (0, "the fault does not show\n")


def test_a_library_that_shows_nothing_passes_only_what_needs_no_values(planted):
    report = examine("", targets=[f"c:{planted('ADOPT LEGACY')}"], protocols=["dlpack"])
    assert {each.rule for each in report.results if each.verdict in ("pass", "error")} == {
        "ownership.import.releases-once",
        "ownership.import.releases-on-refusal",
        "protocol.import.unknown-device",
    }
    assert findings(report) == []


def test_a_finding_goes_through_the_outputs_a_replay_and_expectations(planted, tmp_path):
    library = planted("ADOPT READ VERSIONED ONLY_CODE=2 ONLY_BITS=32 ONLY_RANK=1")
    run = ("run", f"c:{library}", "--profile=quick", "--protocol=dlpack", "--rule=*.stepped")
    pairs = "--with=numpy", "--rule=layout.pair.values"
    outputs = "--json=report.json", "--markdown=report.md", "--html=site"
    assert cli(*run, *pairs, *outputs, cwd=tmp_path, FAULTS="strides").returncode == 1
    report = files.load(tmp_path / "report.json")
    by_language = {finding.language: (result, finding) for result, finding in report.findings()}
    (result, alone), (_, paired) = by_language["c"], by_language["python"]
    assert (alone.owner, paired.owner) == ("c:libplanted", "c:libplanted")
    assert "```c\n/* c:libplanted" in (tmp_path / "report.md").read_text()
    assert (tmp_path / "site" / "findings" / "cpu" / f"{alone.id}.c").read_text() == alone.repro

    with with_faults(["strides"]):
        assert shows_its_fault(paired, run_script(paired.repro, tmp_path))
    assert run_script(paired.repro, tmp_path).returncode == 0

    session = Session(Options(discovery.resolve([f"c:{library}"])))
    with with_faults(["strides"]), session.loaded():
        assert replay(session, result, alone)[1].repro == alone.repro
    assert "c:PATH" in cli("replay", "report.json", alone.id, cwd=tmp_path).stderr

    assert cli("expect", "report.json", "-o", "known.toml", cwd=tmp_path).returncode == 0
    assert cli(*run, "--expect=known.toml", cwd=tmp_path, FAULTS="strides").returncode == 0


def test_targets_in_pyproject_are_relative_to_it(tmp_path, monkeypatch):
    (tmp_path / "pyproject.toml").write_text('[tool.dlconform]\nwith = ["C:lib/x.py"]')
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    assert configured(tmp_path / "below").partners == ["c:../lib/x.py"]


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("int other;", "defines no hooks"),
        ("void dlconform_adopt(void) {}", "dlconform_adopt needs dlconform_release"),
        ("void dlconform_export(void) {}", "dlconform_export needs dlconform_adopt or"),
        ("void absent(void); void dlconform_borrow(void) { absent(); }", "symbol: absent"),
        ("__attribute__((constructor)) void f(void) { __builtin_trap(); }", "ends or stalls"),
    ],
)
def test_a_library_that_cannot_be_tested_is_refused(source, complaint, tmp_path):
    with pytest.raises(BadInput, match=f"libbad.so.*{complaint}"):
        discovery.resolve([f"c:{library_of(source, tmp_path / 'libbad.so')}"])


@pytest.mark.parametrize(
    ("word", "complaint"),
    [
        ("c:", "Write c:PATH"),
        ("c:absent.so", "there is no library absent.so"),
        ("c:.", "is a folder"),
        (f"c:{__file__}", "test_c_libraries.py cannot be loaded as a shared library"),
        ("libmine.so", "write c:libmine.so"),
    ],
    ids=["no path", "absent", "folder", "text", "no prefix"],
)
def test_a_path_that_is_no_library_is_refused(word, complaint):
    with pytest.raises(BadInput, match=complaint):
        discovery.resolve([word])


#: As in releases before 1.0, it has no versioned tensors.
OLD_DLPACK = """
#ifndef DLPACK_DLPACK_H_
#define DLPACK_DLPACK_H_
typedef struct { int code; } DLDataType;
typedef struct { int ndim; } DLTensor;
typedef struct DLManagedTensor { DLTensor dl_tensor; } DLManagedTensor;
#endif
"""


@pytest.mark.parametrize(
    ("compiler", "headers"),
    [
        ("cc -std=c99", "dlpack dlconform"),
        ("cc -std=c99", "dlconform dlpack"),
        ("c++ -std=c++11", "dlconform"),
        ("c++ -std=c++11", "dlpack dlconform"),
    ],
)
def test_the_header_works_with_and_without_a_dlpack_h(compiler, headers, tmp_path):
    (tmp_path / "dlpack.h").write_text(OLD_DLPACK)
    text = "".join(f'#include "{name}.h"\n' for name in headers.split())
    text += "int dlconform_borrow(const DLTensor *t, void *out) { return out && t->ndim; }\n"
    command, standard = compiler.split()
    flags = standard, "-pedantic", "-fvisibility=hidden", *STRICT
    library = library_of(text, tmp_path / "lib.so", *flags, compiler=command)
    assert discovery.resolve([f"c:{library}"])[0].hooks == ("dlconform_borrow",)
