"""What was written with and for dlconform 0.1.0 still works. Those files are never edited."""

import dataclasses
import gzip
import json
import subprocess
import sys

import pytest

from dlconform.rules.catalogue import RULES
from dlconform_reports import files
from support import ROOT, cli

RELEASED = ROOT / "tests" / "data" / "released-0.1.0"
REPORT, ADAPTER = RELEASED / "report.json.gz", RELEASED / "careless.py"

pytestmark = pytest.mark.xdist_group("released")


def holds(loaded, saved):
    """Whether all that was saved is there. Keys may have been added since."""
    if isinstance(saved, dict):
        return all(holds(loaded[key], saved[key]) for key in saved)
    if isinstance(saved, list):
        return len(loaded) == len(saved) and all(map(holds, loaded, saved))
    return loaded == saved


@pytest.fixture(scope="module")
def rerun(tmp_path_factory):
    path = tmp_path_factory.mktemp("released") / "report.json"
    options = "--with", "numpy", "--profile", "quick", "--expect", RELEASED / "expected.toml"
    rules = [f"--rule={id}" for id in files.load(REPORT).runs[0].rules]  # Newer ones find more.
    return cli("run", ADAPTER, *options, *rules, "--json", path), path


def test_the_report_opens_whole():
    saved = json.loads(gzip.decompress(REPORT.read_bytes()))
    assert holds(dataclasses.asdict(files.load(REPORT)), saved)


def test_the_adapter_still_meets_its_expectations(rerun):
    ran, _ = rerun
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_every_result_keeps_its_names_and_every_finding_its_id(rerun):
    old, new = files.load(REPORT), files.load(rerun[1])
    assert {result.key for result in old.results} <= {result.key for result in new.results}
    assert {each.id for _, each in old.findings()} == {each.id for _, each in new.findings()}


def test_a_finding_of_the_report_is_replayed():
    [result] = files.load(REPORT).select("layout.import.permuted", protocol="dlpack")
    ran = cli("replay", REPORT, result.findings[0].id, "--target", ADAPTER)
    assert (ran.returncode, "still there" in ran.stdout) == (1, True)


def test_the_program_prints_what_it_did(tmp_path):
    command = [sys.executable, RELEASED / "program.py", tmp_path / "report.json"]
    newer = tuple(RULES.keys() - files.load(REPORT).runs[0].rules)
    lines = subprocess.check_output(command, text=True).splitlines()
    kept = [line for line in lines if not line.startswith(newer)]
    assert kept == (RELEASED / "program.txt").read_text().splitlines()
