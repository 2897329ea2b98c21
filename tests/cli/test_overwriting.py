"""No output replaces an input, and whatever is written can be read."""

import os
import subprocess
from dataclasses import replace

import pytest

from dlconform.settings import vocabulary
from dlconform_reports import expectations, files, toml
from dlconform_reports.errors import BadInput
from dlconform_reports.recording import record
from samples import finding, invoke, report, result, together
from support import ROOT, cli

EXAMPLE = ROOT / "examples" / "minimat"
SMALL = "--rule=layout.import.compact", "--profile=quick"


@pytest.fixture(scope="module")
def shared_library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "libo.so"
    include = cli("include-dir").stdout.strip()
    command = ["cc", "-shared", "-fPIC", f"-I{include}", *EXAMPLE.glob("*.c"), "-o", path]
    subprocess.run(command, check=True)
    return path.read_bytes()


@pytest.fixture
def folder(tmp_path, monkeypatch, shared_library):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sub").mkdir()
    for name in ("libo.so", "library"):
        (tmp_path / name).write_bytes(shared_library)
    (tmp_path / "adapter.py").write_text("import helper\n")
    (tmp_path / "helper.py").write_text("def first(x):\n    return x[0]\n")
    (tmp_path / "pyproject.toml").write_text("[project]\nname = 'mine'\n")
    (tmp_path / "modules.zip").write_bytes(b"PK")
    (tmp_path / "link").symlink_to("library")
    (tmp_path / "out.json").symlink_to("helper.py")
    os.link(tmp_path / "library", tmp_path / "twin")
    for name in "ab":
        files.save(report(result(finding(name)), version=name), tmp_path / f"{name}.json")
    record(report(result()), tmp_path / "known.toml", vocabulary())
    assert invoke("site", "a.json", "-o", "site").exit_code == 0
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "line",
    [
        "run c:libo.so --json libo.so",
        "run c:library --junit sub/../library",
        "run c:library --markdown link",
        "run numpy --with c:link --json twin",
        "explore c:library --json library",
        "run adapter.py --json adapter.py",
        "run adapter.py --json helper.py",
        "run array-api:helper --json out.json",
        "check helper:first --junit helper.py",
        "run numpy --json pyproject.toml",
        "run numpy --expect known.toml --markdown ./known.toml",
        "run numpy --json new.json --junit sub/../new.json",
        "run numpy --json site/data/matrix.json --html site",
        "run numpy --json new --html new/site",
        "merge a.json b.json -o c.json --junit b.json",
        "merge a.json b.json -o a.json --markdown a.json",
        "merge a.json -o known.toml --expect known.toml",
        "merge a.json -o pyproject.toml",
        "merge a.json -o c.json --junit known.toml",
        "check zipped:first --json modules.zip",
        "diff a.json b.json --markdown sub/../b.json",
        "expect a.json -o a.json",
        "site {copy} b.json -o sub/../site",
    ],
)
def test_an_output_that_is_also_an_input_is_refused(line, folder):
    [copy] = folder.glob("site/data/*.gz")
    before, ran = contents(folder), invoke(*line.format(copy=copy).split())
    assert (ran.exit_code, ran.output[:19]) == (2, "Error: cannot write")
    assert contents(folder) == before


def test_merge_updates_a_part_in_place_by_any_spelling(folder):
    assert invoke("merge", "a.json", "b.json", "-o", "sub/../a.json").exit_code == 0
    assert len(files.load("a.json").runs) == 2


def test_merge_leaves_the_last_run_alone(folder, monkeypatch):
    monkeypatch.setenv("DLCONFORM_CACHE", str(folder))
    files.save(report(result(*map(finding, "cdefgh"))), last := folder / "last-run.json.gz")
    before = last.read_bytes()
    assert invoke("merge", last, "a.json", "-o", os.devnull).exit_code == 0
    assert last.read_bytes() == before


def test_reports_that_come_to_more_than_64_mib_are_merged_and_read(folder):
    for name in "ab":
        files.save(report(result(finding(repro="#" * 2**25)), version=name), f"{name}.json")
    assert invoke("merge", "a.json", "b.json", "-o", "a.json").exit_code == 0
    assert len(files.load("a.json").runs) == 2


@pytest.mark.parametrize("name", ["a.json", "c.json.gz"])
def test_a_report_too_large_to_read_is_not_written(name, folder, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", (folder / "a.json").stat().st_size + 100)
    before, ran = contents(folder), invoke("merge", "a.json", "b.json", "-o", name)
    assert (ran.exit_code, "could not be read again" in ran.output) == (2, True)
    assert contents(folder) == before


def test_expectations_too_large_to_read_are_not_written(folder, monkeypatch):
    monkeypatch.setattr(toml, "MAX_BYTES", (folder / "known.toml").stat().st_size + 10)
    before = contents(folder)
    with pytest.raises(BadInput, match="could not be read again"):
        record(report(result(finding())), folder / "known.toml", vocabulary())
    assert contents(folder) == before


def test_expectations_that_would_not_parse_are_not_written(tmp_path):
    with pytest.raises(BadInput, match="cannot update"):
        record(report(result(), version="1" + ".0" * 70), tmp_path / "known.toml", vocabulary())
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("text", ["half a pair: \ud800", "\x00\x7f\r"])
def test_expectations_are_read_whatever_a_library_has_said(text, tmp_path):
    said = report(result(finding(summary=text), covered=["float32"]), version=text)
    lib = replace(said.runs[0].targets["lib"], left_out={"make": text})
    said.runs[0].targets["lib"] = lib
    record(together(said), path := tmp_path / "known.toml", vocabulary())
    assert expectations.load(path, vocabulary()).finding_ids == {"aaa"}
