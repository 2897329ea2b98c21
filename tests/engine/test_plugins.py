"""Another package can add a rule, and is named if it gets one wrong."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np
import pytest

from dlconform_reports import files
from plugin_packages import BACKEND, install, refusal, report_of
from support import TOY, cli, run_script, shows_its_fault

RULE = "aliasing.export.always-shared"
TIRING = """
    class Tiring(np.ndarray):
        exports = 0

        def __dlpack__(self, **keywords):
            self.exports += 1
            return (np.array if self.exports > 2 else np.asarray)(self).__dlpack__(**keywords)

    def asarray(x, **keywords):
        return np.asarray(x, **keywords).view(Tiring)
"""


def test_a_rule_is_listed_run_and_recorded_like_our_own(installed_plugin, library, tmp_path):
    assert "The third export" in cli("explain", RULE).stdout
    options = "numpy", library(TIRING), f"--rule={RULE}", "--protocol=dlpack", "--fail-on=warn"
    report = report_of(*options, folder=tmp_path, status=1)
    assert {each.producer: each.verdict for each in report.results} == {
        "numpy": "pass",
        "array-api:mine": "warn",
    }
    [(_, finding)] = report.findings()
    assert shows_its_fault(finding, run_script(finding.repro, tmp_path))
    assert cli("expect", "report.json", "-o", "known.toml", cwd=tmp_path).returncode == 0
    report_of(*options, "--expect=known.toml", folder=tmp_path, status=0)


def test_workers_in_another_interpreter_need_no_plugin_installed(example_plugin, tmp_path):
    venv.create(tmp_path / "env")
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    for folder in Path(np.__file__).parent.parent.glob("numpy*"):
        (packages / folder.name).symlink_to(folder)
    # Not by PYTHONPATH, which the workers would inherit.
    code = f"import sys; sys.path.append({str(example_plugin)!r})"
    code += "; from dlconform.cli import main; main()"
    options = f"--rule={RULE}", "--profile=quick", "--python=env", "--json=report.json"
    subprocess.run([sys.executable, "-c", code, "run", "numpy", *options], cwd=tmp_path, check=True)
    assert files.load(tmp_path / "report.json").select(RULE, verdict="pass")


FOLLOWS = "mine = declared(protocols=('buffer',), follows=[Follows('odd', {})])"
DECORATOR = "@rule('layout.export.a', 'must', cases='arrays')"


def test_a_rule_that_cites_nothing_fails_on_its_device_and_in_its_script(tmp_path, monkeypatch):
    body = """
import os
from dlconform.expressions import lift
from dlconform.scenario.faults import Fault

@rule("layout.export.mine", "must", cases="arrays", protocols=("dlpack",))
def mine(ctx, producer, reference, case):
    "The mode is not odd."
    ctx.check("mode", lift(os).environ.get("MODE"), None, Fault("odd", "the mode is odd"))
"""
    device = BACKEND + "def prepare(*_): return DeviceSetup({'MODE': 'odd'})"
    install(tmp_path / "plugins", rules=body, devices=device)
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(tmp_path / "plugins"))
        report = report_of("numpy", "--rule=*.mine", "--device=mine", folder=tmp_path, status=1)
    [(_, finding)] = report.findings()
    assert (finding.verdict, finding.source) == ("fail", "A rule of the package my-plugins")
    assert shows_its_fault(finding, run_script(finding.repro, tmp_path))

    # The entry is recorded and kept where the plugin is not installed, and is not judged there.
    assert cli("expect", "report.json", "-o", "known.toml", cwd=tmp_path).returncode == 0
    assert 'device = "mine"' in (tmp_path / "known.toml").read_text()
    options = "--rule=layout.export.values", "--protocol=dlpack", "--expect=known.toml"
    report_of("numpy", *options, folder=tmp_path, status=0)


def test_a_plugins_fault_joins_the_bug_that_it_follows_only_where_that_shows(tmp_path, monkeypatch):
    body = """
from dlconform.expressions import lift
from dlconform.scenario.faults import Fault

@rule("ownership.import.mine", "must", cases="one-tensor",
      follows=[Follows("odd", "ownership.import.releases-once", "leak")])
def mine(ctx, reference, consumer, case):
    "One is none."
    ctx.check("one", lift(int)(1), 0, Fault("odd", "one is not none"))
"""
    install(tmp_path, rules=body)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    rules = "--rule=*.mine", "--rule=ownership.import.releases-once"
    for fault, count in (("import-never-releases", 2), ("", 1)):
        options = *rules, "--protocol=dlpack", "--profile=quick", "--json=report.json"
        cli("run", TOY, *options, cwd=tmp_path, variant=fault)
        found = [each for _, each in files.load(tmp_path / "report.json").findings()]
        assert (len({f.kind for f in found}), len({f.bug for f in found})) == (count, 1)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import missing", "No module named 'missing'"),
        ("raise SystemExit", "raises SystemExit()"),
        ("", "has no function with the decorator `@rule`"),
        ("mine = declared('layout.export.values')", "'layout.export.values' already"),
        ("mine = declared('speed.export.mine')", "the area must be one of"),
        ("mine = declared(cases='all')", "the family of cases must be one of"),
        ("mine = declared(protocols=('dlpak',))", "the protocol 'dlpak' must be one of"),
        ("mine = declared(role=Role(plainest=Tensor()))", "no `role`"),
        ("@rule('layout.pair.a', 'must', cases='arrays')\ndef a(x): 'A.'", "must take"),
        ("mine = declared('layout.import.mine')", "needs a family of Tensor cases"),
        ("mine = declared(vary={'k': 3})", "each value of `vary`"),
        ("mine = declared(needs=(lambda a: 1,))", "each of `needs`"),
        ("mine = declared('layout.export.mine', 'https://a.example')", "each source"),
        (f"{DECORATOR}\ndef a(ctx, x, y, case): 'A.'; yield", "would never run"),
        (FOLLOWS.format("'layout.export.none'"), "which is no rule"),
        (FOLLOWS.format("'layout.import.stepped'"), "which is on another side"),
        (FOLLOWS.format("'ownership.export.borrow'"), "runs on none of its protocols"),
        (FOLLOWS.format("'layout.export.mine'"), "follows from itself"),
        (FOLLOWS.format("'layout.export.values', when='ever'"), "the `when` of"),
        ("mine = declared(follows=['layout.export.values'])", "a list of `Follows`"),
    ],
)
def test_a_wrong_rule_is_refused_with_the_name_of_its_plugin(source, words, tmp_path):
    assert words in refusal("rules", source, tmp_path)
