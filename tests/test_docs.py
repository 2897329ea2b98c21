"""The docs say what the code does."""

import re
import subprocess
import sys

import pytest

from dlconform.cli.app import app
from dlconform_reports.model import Verdict
from support import ROOT, cli, examine

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_rule_reference_is_current():
    generated = subprocess.check_output([sys.executable, ROOT / "scripts" / "rule_reference.py"])
    assert (ROOT / "docs" / "rules.md").read_bytes() == generated


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_every_command_and_option_is_documented():
    manual = (ROOT / "docs" / "running.md").read_text()
    for name, command in app.commands.items():
        words = [f"dlconform {name}", *(o for p in command.params for o in p.opts if o[0] == "-")]
        assert [word for word in words if word not in manual] == []


def test_the_adapter_in_the_guide_works(tmp_path):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "adapters.md").read_text(), re.DOTALL)
    path = tmp_path / "strict.py"
    path.write_text(code[1])
    assert cli("doctor", path).returncode == 0
    report = examine("", "aliasing.import", targets=[str(path)], protocols=["dlpack"])
    assert {result.verdict for result in report.results} == {Verdict.PASS}
