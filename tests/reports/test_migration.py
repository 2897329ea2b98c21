"""Reports written by dlconform 0.1.0 get the fields that it did not have."""

from dataclasses import replace

import pytest

from dlconform_reports import files
from dlconform_reports.migration import upgrade
from dlconform_reports.model import Omission, OmissionKind
from dlconform_reports.site.pages import Site
from samples import finding, report, result
from support import ROOT

OLD = ROOT / "tests" / "data" / "report-format-1.json"
STORED = ROOT / "tests" / "data" / "numpy-0.2.0.json.gz"
PUBLISHED = [STORED, *sorted((ROOT / "reports" / "published").glob("*.json.gz"))]
OMISSIONS = {
    "left out what fails alone: complex64, permuted": Omission(
        OmissionKind.FAILS_ALONE, features=["complex64", "permuted"]
    ),
    "3 cases like those that killed a worker were not run": Omission(OmissionKind.REPEATS_CRASH, 3),
    "lib hangs on a plain array, which layout.import.compact reports": Omission(
        OmissionKind.ROUTE_HANGS, rule="layout.import.compact", detail="lib"
    ),
    "left out 2 of the cases, since the simulation lacks cuLaunchKernel": Omission(
        OmissionKind.NOT_SIMULATED, 2, detail="cuLaunchKernel"
    ),
}


def test_an_old_report_gets_its_legs_and_omissions():
    crashed = files.load(OLD).results[1]
    assert (crashed.export_route, crashed.import_route) == ("__dlpack__", "from_dlpack")
    assert crashed.left_out == [Omission(OmissionKind.REPEATS_CRASH, 1)]


def test_each_omission_is_read_from_its_own_sentence():
    assert list(map(str, OMISSIONS.values())) == list(OMISSIONS)
    old = report(result(reason="; ".join(["BufferError: no", *OMISSIONS])), dlconform="0.1.0")
    assert upgrade(old).results[0].left_out == list(OMISSIONS.values())


def test_the_texts_of_a_later_release_are_not_parsed():
    later = report(result(reason=next(iter(OMISSIONS))), dlconform="0.2.0")
    assert upgrade(later).results == later.results


@pytest.mark.parametrize(("release", "is_parsed"), [("0.2.0", True), ("0.3.0", False)])
def test_a_field_is_taken_from_text_only_if_the_release_did_not_store_it(release, is_parsed):
    found = replace(finding(), repro="raise NotImplementedError")
    loaded = upgrade(report(result(found), note="patched: by us", dlconform=release))
    assert loaded.results[0].findings[0].has_script is not is_parsed
    assert loaded.runs[0].targets["lib"].build == ("patched" if is_parsed else "")


@pytest.mark.parametrize("path", PUBLISHED, ids=lambda path: path.name)
def test_the_fields_of_a_published_report_agree_with_its_texts(path):
    loaded = files.load(path)
    for each in loaded.results:
        legs = each.export_route, each.via, each.import_route
        assert " > ".join(filter(None, legs)) == each.route
        assert all(str(omission) in each.reason for omission in each.left_out)
        if "left out" in each.reason or "were not run" in each.reason:
            assert each.left_out
        if "it needs --device" in each.reason:
            assert loaded.rules[each.rule].memory == "device"
        if "it needs host memory" in each.reason:
            assert loaded.rules[each.rule].memory == "host"


def test_a_stored_report_gets_its_citations_bugs_and_titles():
    loaded = files.load(STORED)
    assert loaded.runs[0].dlconform == "0.2.0"
    for id, rule in loaded.rules.items():
        assert "; ".join(each.text for each in rule.citations) == rule.source, id
        assert [each.url for each in rule.citations if each.url] == rule.links, id
    assert {bool(each.bug and each.title) for _, each in loaded.findings()} == {True}


def test_a_stored_finding_gets_the_link_of_a_source_that_a_remark_follows():
    found = [each for _, each in files.load(STORED).findings()]
    remarked = [each for each in found if each.source.endswith("so this is a warning.")]
    assert remarked and all(each.source_url.startswith("https://") for each in remarked)


def test_the_sites_copy_of_an_old_report_keeps_the_path_that_0_1_0_gave_it():
    old = files.load(OLD)
    paths = [[c.path for c in Site([r]).archive.copies] for r in (old, replace(old, results=[]))]
    assert paths[0] == ["data/report-cd023c0e0b.json.gz"] != paths[1]
