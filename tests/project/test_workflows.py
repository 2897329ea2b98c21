"""Our own workflows test what we claim to support."""

import tomllib

import yaml
from packaging.requirements import Requirement

from support import ROOT


def workflow(name):
    return yaml.safe_load((ROOT / ".github" / "workflows" / f"{name}.yml").read_text())


def steps(name):
    return [step for job in workflow(name)["jobs"].values() for step in job["steps"]]


def test_a_push_does_not_cancel_the_nightly_run():
    assert "github.event_name" in workflow("tests")["concurrency"]["group"]


def test_each_free_threaded_python_that_is_tested_gets_a_wheel():
    tested = workflow("tests")["jobs"]["engine"]["strategy"]["matrix"]["python"]
    [built] = (step["env"]["CIBW_BUILD"] for step in steps("wheels") if "env" in step)
    tags = {f"cp{each.replace('.', '')}-manylinux_*" for each in tested if each.endswith("t")}
    assert len(tags) == 2 and tags < set(built.split())


def test_a_job_tries_the_lowest_release_of_each_dependency():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = (ROOT / "requirements" / "lowest.txt").read_text().splitlines()
    pins = {str(Requirement(line)) for line in lines if not line.startswith("#")}
    assert pins == {each.replace(">=", "==") for each in project["dependencies"]}
    assert "scripts/tox -e lowest" in [step.get("run") for step in steps("tests")]


def test_the_nightly_run_compares_the_default_profile_with_the_thorough_one():
    job = workflow("tests")["jobs"]["thorough"]
    assert "schedule" in job["if"] and job["steps"][-1]["run"].endswith("speed.py thorough")
