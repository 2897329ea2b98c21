"""The docs say what the code does."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from dataclasses import fields

import pytest

from dlconform.cli.app import COMMANDS, load
from dlconform.settings import Settings, configured, vocabulary
from dlconform_reports import expectations
from dlconform_reports.model import Verdict
from support import LIBRARIES, ROOT, TOY, cli, examine, run_script

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_rule_reference_is_current():
    generated = subprocess.check_output([sys.executable, ROOT / "scripts" / "rule_reference.py"])
    assert (ROOT / "docs" / "rules.md").read_bytes() == generated


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for link, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / link if link else page
        assert target.exists(), link
        if anchor:
            headings = re.findall("(?m)^#+ (.*)", target.read_text().lower())
            assert anchor in {re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings}


def test_every_command_and_option_is_documented():
    manual = (ROOT / "docs" / "running.md").read_text()
    for name in COMMANDS:
        flags = (each for p in load(name).params for each in p.opts if each[0] == "-")
        words = [f"dlconform {name}", *flags]
        assert [word for word in words if word not in manual] == []


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_guide_leads_to_the_example_adapter(tmp_path):
    package = ROOT / "examples" / "gridlet" / "src"
    steps, path = blocks("first-adapter.md", "python"), tmp_path / "adapter.py"
    assert "\n".join(steps) == (package / "gridlet" / "dlconform_adapter.py").read_text()
    shown = blocks("first-adapter.md", "text")
    broken = steps[0].replace("x.to_numpy()", "x.numpy()")
    for code, output, status in ((steps[0], shown[0], 0), (broken, shown[1], 3)):
        path.write_text(code)
        ran = cli("doctor", path, PYTHONPATH=str(package))
        assert ran.returncode == status
        assert output in ran.stdout


def test_the_rule_of_the_guide_passes_and_catches_its_fault(tmp_path):
    rule, fault, _ = blocks("first-rule.md", "python")
    for source, path, addition in (
        (ROOT / "conformance" / "dlconform", "rules/aliasing.py", rule),
        (LIBRARIES / "toy", "faults.py", f"FAULTS |= {{{fault}}}"),
    ):
        copy = shutil.copytree(source, tmp_path / source.name) / path
        copy.write_text(f"{copy.read_text()}\n{addition}")
    id, search = "aliasing.export.second-export", f"{tmp_path}:{os.environ['PYTHONPATH']}"
    adapter = shutil.copy(TOY, tmp_path)
    arguments = "run", adapter, "--rule", id, "--profile", "quick", "--fail-on", "warn"
    sound, broken = (cli(*arguments, variant=each, PYTHONPATH=search) for each in ("", id))
    assert (sound.returncode, broken.returncode) == (0, 1)
    assert "a second export is a copy" in broken.stdout


def test_the_samples_of_toml_are_valid(tmp_path):
    samples = blocks("ci.md", "toml") + blocks("running.md", "toml")
    keys = set()
    for sample in samples:
        if "[[bug]]" in sample:
            assert expectations.parse(sample, vocabulary())
        else:
            (tmp_path / "pyproject.toml").write_text(sample)
            assert configured(tmp_path).source
            keys |= set(tomllib.loads(sample)["tool"]["dlconform"])
    assert len(keys) == len(fields(Settings)) - len(["shard", "source"])


def test_the_sample_of_the_api_runs(tmp_path):
    [code] = blocks("api.md", "python")
    assert run_script(code, tmp_path).stdout == blocks("api.md", "text")[0]


def test_the_adapter_in_the_reference_works(tmp_path):
    path = tmp_path / "strict.py"
    path.write_text(blocks("adapters.md", "python")[0])
    assert cli("doctor", path).returncode == 0
    report = examine("", "aliasing.import", targets=[str(path)], protocols=["dlpack"])
    assert {result.verdict for result in report.results} == {Verdict.PASS}
