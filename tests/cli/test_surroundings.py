"""A bad machine, pipe or file gives one clear line and the right status, and loses nothing."""

import gzip
import json
import shlex
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from dlconform_reports import files
from support import COMMAND, ROOT, TOY, cli, derived_library

PERMUTED = "layout.import.permuted"
SMALL = "--profile", "quick", "--protocol", "dlpack", "--rule", PERMUTED
RUN = shlex.join([*COMMAND, "run", "numpy", *SMALL])
RELEASED = ROOT / "tests" / "data" / "numpy-0.1.0.json.gz"


def shell(line, folder):
    return subprocess.run(["bash", "-c", line], cwd=folder, capture_output=True, text=True)


def ends_with_one_line(ran, status, words):
    assert (ran.returncode, "Traceback" in ran.stderr) == (status, False), ran.stderr
    assert words in ran.stderr.splitlines()[-1]


@pytest.mark.parametrize("redirection", ["2>&1 | true", "<&- >&-", "<&- >&- 2>&-", "2>/dev/full"])
def test_streams_that_nobody_reads_change_nothing(redirection, tmp_path):
    ran = shell(f"set -o pipefail; {RUN} --json report.json {redirection}", tmp_path)
    report = files.load(tmp_path / "report.json")
    assert (ran.returncode, report.complete) == (0, True), ran.stderr
    assert {result.verdict for result in report.results} == {"pass"}


def test_a_full_standard_output_is_named_and_the_report_is_kept(tmp_path):
    ran = shell(f"{RUN} --json report.json >/dev/full", tmp_path)
    ends_with_one_line(ran, 2, "cannot write to standard output: No space left")
    assert files.load(tmp_path / "report.json").complete
    ends_with_one_line(shell(f"{shlex.join(COMMAND)} -h >/dev/full", tmp_path), 2, "No space")


def test_a_deleted_working_folder_is_named(tmp_path):
    ran = shell(f"mkdir gone; cd gone; rmdir ../gone; {RUN}", tmp_path)
    ends_with_one_line(ran, 2, "the working folder has been deleted")


def test_a_machine_with_no_temporary_folder_is_named(tmp_path):
    code = "import tempfile, dlconform.cli as c; tempfile._candidate_tempdir_list = list; c.main()"
    ran = shell(shlex.join([sys.executable, "-c", code, "run", "numpy", *SMALL]), tmp_path)
    ends_with_one_line(ran, 3, "No usable temporary directory")


def test_a_result_of_an_unknown_target_is_refused(tmp_path):
    report = json.loads(gzip.decompress(RELEASED.read_bytes()))
    report["runs"][0]["targets"] = {}
    (tmp_path / "report.json").write_text(json.dumps(report))
    ran = cli("merge", "report.json", "-o", "merged.json", cwd=tmp_path)
    ends_with_one_line(ran, 2, "names 'numpy', which is not among its run's targets")


@pytest.mark.parametrize(
    ("size", "words"), [(files.MAX_BYTES + 8, "larger than 256 MiB"), (2**26, "fit in memory")]
)
def test_a_small_file_that_swells_is_refused(size, words, tmp_path):
    (tmp_path / "big.gz").write_bytes(gzip.compress(b"[" + b"[[]]," * (size // 5) + b"0]", 1))
    ran = shell(f"ulimit -v 1200000; {shlex.join(COMMAND)} merge big.gz -o out.json", tmp_path)
    ends_with_one_line(ran, 2, words)


def test_no_character_in_a_version_spoils_the_badge(tmp_path):
    report = json.loads(gzip.decompress(RELEASED.read_bytes()))
    report["runs"][0]["targets"]["numpy"]["version"] = "1\x00\x1b\ufffe\uffff\ud800<"
    (tmp_path / "report.json").write_text(json.dumps(report))
    assert cli("site", "report.json", "-o", "site", cwd=tmp_path).returncode == 0
    pictures = [ElementTree.parse(path) for path in (tmp_path / "site").rglob("*.svg")]
    assert any("\\uffff" in each.getroot().get("aria-label", "") for each in pictures)


@pytest.mark.parametrize(("source", "winner"), [("", "work"), ("import not_built", "installed")])
def test_the_library_in_the_working_folder_wins_and_the_file_is_named(source, winner, tmp_path):
    for name, code in (("installed", ""), ("work", source)):
        (tmp_path / name).mkdir()
        target = derived_library(tmp_path / name, code)
    ran = cli("run", target, *SMALL, cwd=tmp_path / "work", PYTHONPATH=str(tmp_path / "installed"))
    ends_with_one_line(ran, 0, f"{target} was loaded from {tmp_path / winner / 'mine.py'}")


def test_pytest_takes_a_path_after_the_flag_for_a_path(tmp_path):
    for name in ("tests", "numpy"):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"test_{name}.py").write_text("def test_mine(): pass")
    (tmp_path / "pyproject.toml").write_text('[tool.dlconform]\ntargets = ["numpy"]')
    line = f"{shlex.quote(sys.executable)} -P -m pytest -q --co --dlconform-rule={PERMUTED}"
    listed = shell(f"{line} --dlconform tests", tmp_path).stdout
    assert "test_tests.py" in listed and PERMUTED in listed and "test_numpy.py" not in listed
    assert "test_tests.py" in shell(f"{line} --dlconform numpy", tmp_path).stdout


def test_a_rule_in_a_conftest_is_refused_with_the_reason(tmp_path):
    (tmp_path / "conftest.py").write_text(
        "from dlconform.rules.definition import rule\n"
        "@rule('layout.export.mine', 'must', cases='arrays')\n"
        "def mine(ctx, a, b, case): 'It holds.'\n"
    )
    ran = shell(f"{shlex.quote(sys.executable)} -m pytest --dlconform=numpy", tmp_path)
    assert ran.returncode == 4 and "so conftest cannot declare one" in ran.stderr


def test_maxfail_stops_with_the_status_for_findings_and_durations_are_listed(tmp_path):
    options = "--maxfail", 1, "--durations", 3, "--jobs", 1, "--json", tmp_path / "report.json"
    ran = cli("run", TOY, *SMALL, "--rule", "layout.import", *options, variant=PERMUTED)
    report = files.load(tmp_path / "report.json")
    assert (ran.returncode, report.complete) == (1, False), ran.stderr
    assert report.findings() and len(report.results) < 10
    assert "Seconds by rule:" in ran.stderr and "importing and checking toylib" in ran.stderr
