"""[tool.dlconform], and the Python API."""

import subprocess
import sys
from pathlib import Path

import pytest

import dlconform
from dlconform.settings import Settings, configured
from samples import OTHER_RULE, RULE, invoke
from support import TOY


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    return tmp_path / "pyproject.toml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_key_with_paths_from_the_file(project, encoding):
    text = """
        [tool.dlconform]
        targets = ["adapters/mine.py", "torch"]
        with = "numpy"
        rules = ["layout"]
        protocols = ["DLPack"]
        device = "CUDA-sim"
        python = ".venv/bin/python"
        profile = "quick"
        seed = 7
        jobs = 3
        timeout = 1.5
        fail-on = "Hazard"
        expect = "known.toml"
    """
    project.write_text(text, encoding, newline="\r\n")
    assert configured(Path.cwd()) == Settings(
        targets=["../adapters/mine.py", "torch"],
        partners=["numpy"],
        rules=["layout"],
        protocols=["dlpack"],
        device="cuda-sim",
        python="../.venv/bin/python",
        profile="quick",
        seed=7,
        jobs=3,
        timeout=1.5,
        fail_on="hazard",
        expect="../known.toml",
        source=project,
    )


def test_a_file_that_is_not_for_us_is_ignored(project):
    for text in ("not = [toml", "[project]\ndependencies = ['dlconform']"):
        project.write_text(text)
        assert configured(Path.cwd()) == Settings()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('target = ["numpy"]', "[tool.dlconform]: unknown key 'target'. Did you mean targets?"),
        ('profile = "quik"', "Did you mean quick?"),
        ('rules = ["layuot"]', "Did you mean layout.*"),
        ("targets = [1]", "each target must be a string"),
        ("jobs = true", "jobs must be an integer from 1 to 256"),
        ("timeout = nan", "timeout must be a number of seconds"),
        ('expect = "a\\u0000"', "expect has a null character"),
        ('fail-on = "warn"\nfail_on = "fail"', "fail-on is given twice"),
        ("seed = ", "it is not whole TOML: Invalid value (at line 2"),
    ],
)
def test_a_bad_setting_exits_2(project, line, message):
    project.write_text(f"[tool.dlconform]\n{line}\n")
    ran = invoke("run")
    assert ran.exit_code == 2
    assert f"cannot read {project}: " in ran.stderr
    assert message in ran.stderr


def test_the_command_line_overrides_key_by_key(project):
    keys = f'targets = ["numpy"]\nrules = ["{RULE}"]\nseed = 7\nprofile = "quick"\nexpect = "no"'
    project.write_text(f"[tool.dlconform]\n{keys}")
    ran = invoke("run", "--rule", OTHER_RULE, "--seed=0", "--expect=", "--json=report.json")
    [run] = dlconform.load("report.json").runs
    assert ran.exit_code == 0
    assert (list(run.targets), run.profile) == (["numpy"], "quick")
    assert (run.rules, run.seed) == ([OTHER_RULE], 0)


def test_the_api_runs_saves_loads_and_queries(project, monkeypatch, capfd):
    project.write_text("[tool.dlconform]\nnot-read = true")
    monkeypatch.setenv("TOY_VARIANT", RULE)
    report = dlconform.run(Path(TOY), rules=[RULE, OTHER_RULE], protocols="dlpack", profile="quick")
    dlconform.save(report, "report.json")
    assert dlconform.load("report.json") == report
    [failed] = report.select("layout", consumer="toylib", verdict="FAIL")
    assert (failed.rule, failed.verdict) == (RULE, dlconform.Verdict.FAIL)
    assert len(report.select("*.import.*", protocol="dlpack", device="cpu")) == 2
    assert report.select(producer="toylib") == []
    assert capfd.readouterr() == ("", "")
    with pytest.raises(dlconform.BadInput, match="Did you mean quick"):
        dlconform.run("numpy", profile="quik")
    with pytest.raises(dlconform.BadInput, match="Did you mean fail"):
        report.select(verdict="fial")


def test_the_package_and_the_plugin_import_nothing_more():
    code = "import sys, pytest; a = {*sys.modules}; import dlconform.pytest_plugin\n"
    code += "print(*sorted({*sys.modules} - a))"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert loaded == ["dlconform", "dlconform.pytest_plugin", "dlconform.pytest_plugin.options"]
