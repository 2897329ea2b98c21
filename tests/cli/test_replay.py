"""`dlconform replay`."""

import json

import pytest

from support import TOY, cli

RULE = "aliasing.export.in-place"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    path = tmp_path_factory.mktemp("replay") / "report.json"
    cli("run", TOY, "--rule", RULE, "--protocol", "dlpack", "--json", path, variant=RULE)
    return path.read_text()


@pytest.fixture
def replay(recorded, tmp_path):
    def run(*options, variant=RULE, id=None, result=None, target="toylib", **changes):
        report = json.loads(recorded)
        [finding] = report["results"][0]["findings"]
        finding.update(changes, case={**finding["case"], **changes.get("case", {})})
        report["results"][0].update(result or {})
        report["runs"][0]["targets"][target] = report["runs"][0]["targets"]["toylib"]
        (tmp_path / "report.json").write_text(json.dumps(report))
        return cli(
            "replay", "report.json", id or finding["id"], *options, variant=variant, cwd=tmp_path
        )

    run.finding = json.loads(recorded)["results"][0]["findings"][0]
    return run


def test_the_status_is_1_while_the_fault_is_there_and_0_after(replay):
    broken, mended = (replay("--target", TOY, variant=variant) for variant in (RULE, ""))
    assert (broken.returncode, mended.returncode) == (1, 0)
    assert "still there" in broken.stdout
    assert "the case now passes" in mended.stdout


def test_the_script_is_printed_without_the_framework(replay):
    ran = replay("--script", id=replay.finding["id"][:4].upper(), variant="aborts-at-import")
    assert (ran.returncode, ran.stdout) == (0, replay.finding["repro"])


def test_it_runs_the_stored_case_and_never_the_stored_script(replay, tmp_path):
    ran = replay("--target", TOY, repro="open('ran', 'w')", case={"shape": [3], "dtype": "int16"})
    assert ran.returncode == 1
    assert "int16 (3,)" in ran.stdout
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["planted.py", "array-api:planted"])
def test_a_report_cannot_have_a_file_or_a_module_loaded(replay, tmp_path, name):
    (tmp_path / "planted.py").write_text("open('ran', 'w')")
    ran = replay(result={"producer": name}, target=name)
    assert ran.returncode == 2
    assert "--target" in ran.stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ({"options": {"operation": "__init__"}}, "has no options"),
        ({"views": [["__init__", []]]}, "a view is of an unknown kind"),
        ({"dtype": "flaot32"}, "Did you mean float32"),
        ({"shape": [10**6, 10**6]}, "a size is not an integer from 0 to"),
        ({"shape": "big"}, "is not valid"),
        ({"kind": "tensor"}, "takes no tensor"),
        ({"colour": "red"}, "colour"),
    ],
)
def test_a_case_that_no_run_would_make_is_refused(replay, case, message):
    ran = replay("--target", TOY, case=case)
    assert ran.returncode == 2
    assert message in ran.stderr


def test_a_tensor_that_no_producer_may_lend_is_refused(tmp_path):
    rule, path = "layout.import.permuted", tmp_path / "report.json"
    cli("run", TOY, "--rule", rule, "--protocol", "dlpack", "--json", path, variant=rule)
    report = json.loads(path.read_text())
    [finding] = report["results"][0]["findings"]
    finding["case"]["null"] = ["data"]
    path.write_text(json.dumps(report))
    ran = cli("replay", path, finding["id"], "--target", TOY)
    assert ran.returncode == 2
    assert "no producer may lend such a tensor" in ran.stderr


def test_a_mistyped_id_is_answered_with_the_nearest(replay):
    ran = replay(id=replay.finding["id"][:-1] + "z")
    assert ran.returncode == 2
    assert f"Did you mean {replay.finding['id']}?" in ran.stderr


def test_a_real_finding_by_an_installed_adapter(tmp_path):
    path = tmp_path / "report.json"
    cli("run", "numpy", "--rule", "protocol.import.mask", "--json", path)
    [finding] = json.loads(path.read_text())["results"][0]["findings"]
    assert cli("replay", path, finding["id"]).returncode == 1
