"""What the site says, given what was recorded."""

import json
import re
from dataclasses import replace
from functools import partial
from importlib.metadata import entry_points
from xml.etree import ElementTree

import pytest

from dlconform_reports import files
from dlconform_reports.migration import upgrade
from dlconform_reports.model import Outcome, TargetInfo
from dlconform_reports.site import badges, build
from dlconform_reports.site.pages import Site
from dlconform_reports.site.pictures import misread
from dlconform_reports.site.questions import Questions
from site_samples import Page, collection, contents, finding, layouts, report, result
from support import TOY, examine

BOTH = {"a": "1", "b": "1"}


def shown(*reports):
    [pair] = Site(reports).pairs.values()
    return pair.shown


def alone(version, *found, day=1, **fields):
    made = result("layout.import.permuted", "reference", "a", *found, **fields)
    return report({"a": version}, made, day=day)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    build(collection(), folder)
    return folder


# Which run a cell shows


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ("0.9", "0.10"),
        ("2.0rc1", "2.0"),
        ("2.9.1+cpu", "2.13.0+cu130"),
        ("8.0.9 (.NET)", "8.0.10 (.NET)"),
        ("3fa2c1", "0.1"),
        (TargetInfo("1.0", build="relinked"), "1.0"),
    ],
)
def test_a_cell_shows_the_newer_release_though_it_was_recorded_first(older, newer):
    new = report({"a": "1", "b": newer}, layouts("a", "b", "shared"), day=1)
    old = report({"a": "1", "b": older}, layouts("a", "b", "copied", finding("x", "b")), day=2)
    for version_pair in shown(new, old), shown(old, new):
        assert (version_pair.releases, version_pair.word, version_pair.flags) == (
            ("1", newer),
            "shared",
            [],
        )


def test_versions_without_a_number_go_by_date():
    first = report({"a": "1", "b": "zebra"}, layouts("a", "b"), day=1)
    second = report({"a": "1", "b": "apple"}, layouts("a", "b"), day=2)
    assert shown(first, second).releases == ("1", "apple")


def test_a_newer_run_of_other_rules_does_not_empty_a_cell():
    few = report({"a": "2", "b": "2"}, result("ownership.pair.no-leak", "a", "b"), day=2)
    assert shown(few).word == "not recorded"
    assert shown(few, report(BOTH, layouts("a", "b"))).releases == ("1", "1")


@pytest.mark.parametrize(
    ("verdict", "run", "word"),
    [
        ("pass", {}, "no usual route"),
        ("skip", {}, "no usual route"),
        ("pass", {"rules": ["dtype.pair.meaning"]}, "not recorded"),
        ("pass", {"complete": False}, "not recorded"),
        ("pass", {"shard": "1/2"}, "not recorded"),
    ],
)
def test_a_pair_that_met_only_on_minor_routes_has_no_usual_route(verdict, run, word):
    minor = result("dtype.pair.meaning", "a", "b", verdict=verdict)
    run = {"rules": ["dtype.pair.meaning", "layout.pair.values"], **run}
    alone = result("layout.import.compact", "reference", "b")
    assert shown(report(BOTH, minor, alone, **run)).word == word


def test_no_two_adapters_are_listed_under_one_name(tmp_path):
    names = [each.name for each in entry_points(group="dlconform.frameworks")]
    calls = [result("layout.function.values", name, "f") for name in names]
    targets = {"f": "(function)"} | dict.fromkeys(names, TargetInfo("1", "partner"))
    build([report(targets, *calls)], tmp_path)
    sentence = (tmp_path / "index.html").read_text().partition("With arrays from")[2]
    titles = re.findall(r">([^<]+)</a>", sentence.partition("</p>")[0])
    assert len({title.lower() for title in titles}) == len(names)


@pytest.mark.parametrize(
    ("later", "word"),
    [
        (report(BOTH, layouts("a", "b", "copied"), day=2), "copied"),
        (report(BOTH, layouts("a", "b", "copied"), day=2, complete=False), "shared"),
        (report(BOTH, layouts("a", "b", "copied", verdict="error"), day=2), "shared"),
        (report(BOTH, result("layout.pair.values", "a", "b", verdict="skip"), day=2), "shared"),
    ],
)
def test_only_a_whole_measurement_replaces_an_earlier_one(later, word):
    assert shown(report(BOTH, layouts("a", "b")), later).word == word


def test_shards_add_up_and_a_missing_one_is_flagged():
    leak = result("ownership.pair.no-leak", "a", "b", finding("x", "b", kind="leak"))
    first, second = report(BOTH, layouts("a", "b"), shard="1/2"), report(BOTH, leak, shard="2/2")
    assert shown(first).flags == ["incomplete"]
    assert (shown(first, second).word, shown(first, second).flags) == ("shared", ["fail"])


def test_the_order_of_the_reports_and_their_repetition_change_nothing(built, tmp_path):
    build([*reversed(collection()), *collection()], tmp_path)
    assert contents(tmp_path) == contents(built)


# What a cell says


@pytest.mark.parametrize(
    ("outcomes", "word"),
    [
        ([Outcome("refused", 4), Outcome("shared", 21)], "shared"),
        ([Outcome("shared", 21), Outcome("wrong", 1)], "wrong"),
    ],
)
def test_a_plain_array_goes_by_most_cases_unless_one_comes_to_harm(outcomes, word):
    assert shown(report(BOTH, layouts("a", "b", outcomes))).word == word


def test_the_usual_route_gives_the_outcome_and_every_route_the_flags():
    other = layouts("a", "b", "crashed", finding("x", "b", "crash", "crash"), route="out > in")
    usual = layouts("a", "b"), result("ownership.pair.no-leak", "a", "b")
    version_pair = shown(report(BOTH, other, *usual))
    assert (version_pair.word, version_pair.flags) == ("shared", ["crash"])


def test_a_third_frameworks_fault_is_no_flag_of_the_pair():
    trio = result("writability.pair.laundering", "a", "b", finding("x", "c", "hazard"), via="c")
    assert shown(report(BOTH | {"c": "1"}, layouts("a", "b"), trio)).flags == []
    assert Site([report(BOTH | {"c": "1"}, trio)]).pairs == {}


@pytest.mark.parametrize(
    ("fault", "word", "flag"),
    [
        (finding("x", "b", "hazard", "written"), "writable", "hazard"),
        (finding("x", "b"), "wrong", "wrong data"),
    ],
)
def test_a_write_to_a_read_only_source_is_not_wrong_data(fault, word, flag):
    rule, outcomes = "writability.pair.read-only-source", {"read-only": "wrong"}
    version_pair = shown(report(BOTH, result(rule, "a", "b", fault, outcomes=outcomes)))
    assert (version_pair.routes[0].outcomes["read-only"]["read-only"].word, version_pair.flags) == (
        word,
        [flag],
    )


def test_the_front_page_reads_without_scripts(built):
    text = Page(built / "index.html").text
    assert "alpha 1.0 not tried alpha to beta: shared beta 0.10 beta to alpha: refused" in text
    assert "hazard" not in text and "DLPack" not in text
    assert "alpha to beta: shared crash hazard" in Page(built / "matrix/cpu/dlpack.html").text


def test_a_cell_shows_only_the_releases_of_its_headings(tmp_path):
    usual = report({"a": "1", "b": "1"}, layouts("a", "a"), layouts("a", "b", "refused"))
    newer = report({"a": "2", "b": "1"}, layouts("a", "b", "copied"))
    build([usual, newer, report({"a": "3", "c": "1"}, layouts("a", "c"))], tmp_path)
    front, full = Page(tmp_path / "index.html"), Page(tmp_path / "matrix/cpu/dlpack.html")
    for page in front, full:
        assert "a 1 a to a: shared a to b: refused a to c: other releases" in page.text
    [link] = (each[6:] for each in full.values("href") if each.startswith("../../pairs/a/b/"))
    assert "a 1 → b 1" in Page(tmp_path / link).text
    assert "a 2 → b 1" in Page(tmp_path / "pairs/a/b/cpu/dlpack.html").text


def test_simulated_and_incomplete_results_say_so_wherever_they_show(built):
    cell = Page(built / "matrix/cuda-sim/dlpack.html").text
    assert "alpha 1.0 (relinked) alpha to beta: shared simulated incomplete" in cell
    for path in ("pairs/alpha/beta/cuda-sim/dlpack.html", "findings/cuda-sim/race.html"):
        assert "Simulated." in Page(built / path).text
        assert "Incomplete." in Page(built / path).text
    rule = Page(built / "rules/streams.import.waits.html").text
    assert "skip 5 cases: no device" in rule
    assert "fail simulated incomplete" in rule
    assert (
        "simulated" not in Page(built / "pairs/alpha/beta/cpu/dlpack.html").text.split("shared")[1]
    )


# Questions about a pair


def answers(*results, versions=BOTH):
    site = Site([report(versions, *results)])
    [pair] = site.pairs.values()
    return [answer.text for answer in Questions(site.archive, pair).answers()]


def test_no_question_is_answered_yes_without_evidence():
    writes = [f"No write by {name} was tested." for name in "ab"]
    assert answers(layouts("a", "b")) == [*writes, *["Not tested."] * 2]


@pytest.mark.parametrize("outcome", ["crashed", "refused", "accepted"])
def test_no_write_that_passed_is_said_to_be_untested(outcome):
    there, *_ = answers(
        layouts("a", "b", outcome),
        result("aliasing.export.in-place", "a", "reference"),
        result("aliasing.pair.write-through", "a", "b"),
    )
    assert there == "Yes, wherever the memory is shared."


def test_writes_are_answered_for_each_direction():
    parted = finding("x", "a", "hazard", "parted", summary="it parts")
    cause = replace(parted, id="y", cause="aliasing.export.in-place")
    there, back, lifetime, _ = answers(
        layouts("a", "b"),
        result("aliasing.export.in-place", "a", "reference", parted),
        result("aliasing.import.in-place", "reference", "b"),
        result("aliasing.pair.write-through", "a", "b", cause),
        result("ownership.pair.drop-order", "a", "b"),
    )
    assert (there, back[:4], lifetime[:7]) == ("Not always: it parts.", "Yes,", "Both do")


def test_a_leak_does_not_hide_that_memory_is_freed():
    leak, freed = (finding(id, "a", summary=id) for id in ("it leaks", "it is freed"))
    found = answers(
        result("ownership.pair.drop-order", "a", "b", leak),
        result("ownership.export.storage-stable", "a", "reference", freed),
    )
    assert found[2] == "It can go wrong: it leaks; it is freed."


def test_streams_are_asked_about_only_where_they_were_measured():
    race = finding("x", "b", kind="stale", summary="it reads too early")
    ordered = partial(result, "streams.pair.ordered", "a", "b")
    assert answers(ordered(race))[4:] == ["Not always: it reads too early."]
    assert answers(layouts("a", "b"), ordered(verdict="skip"))[4:] == []


def test_only_a_note_of_one_word_sets_a_release_apart():
    notes = {"a": "relinked: one module; left out: add", "b": "left out, for want of kernels: add"}
    targets = {name: TargetInfo("1", note=note) for name, note in notes.items()}
    assert shown(upgrade(report(targets, layouts("a", "b")))).releases == ("1 (relinked)", "1")


def test_a_pair_lists_what_each_side_does_alone_only_for_its_own_releases(tmp_path):
    lazy = result("layout.export.lazy-views", "a", "reference", finding("lazy", "a"))
    for version, listed in ("1", True), ("0.5", False):
        build([report(BOTH, layouts("a", "b")), report({"a": version}, lazy)], tmp_path)
        assert ("summary of lazy" in Page(tmp_path / "pairs/a/b/cpu/dlpack.html").text) == listed


# Scores and history


def test_refusing_everything_earns_no_green_badge():
    refusing = partial(result, producer="reference", consumer="a", verdict="unsupported", refused=5)
    results = [refusing(f"layout.import.{n}") for n in "xyz"]
    badge = Site([report({"a": "1"}, *results)]).badges["a"]
    assert badge == ("no serious bug in 1, mostly by refusing", badges.GREY)


def test_no_point_is_lost_to_a_skip_a_missing_protocol_or_a_refusal_that_the_rule_allows():
    imports = partial(result, producer="reference", consumer="a")
    results = [
        imports("layout.import.compact"),
        imports("layout.import.stepped", verdict="unsupported", refused=5),
        imports("layout.import.large", verdict="skip"),
        imports("layout.import.large", verdict="unsupported", protocol="dlpack-c", route=""),
        imports("aliasing.import.copy-true", verdict="unsupported"),
        result("layout.import.permuted", "reference", "a", finding("x", "a")),
    ]
    score = Site([report({"a": "1"}, *results)]).scorecards["a"][0].shown.score
    assert (score.kept, score.judged, score.counts["skip"]) == (2, 3, 1)


def test_a_rule_counts_once_by_its_worst_route_and_an_error_hides_no_fault():
    rule = "layout.import.permuted"
    routes = [
        result(rule, "reference", "a", route="x"),
        result(rule, "reference", "a", route="y", verdict="error"),
        result(rule, "reference", "a", finding("x", "a"), route="z"),
    ]
    [scorecard] = Site([report({"a": "1"}, *routes)]).scorecards["a"]
    assert scorecard.shown.score.parts == [("fail", 1)]


@pytest.mark.parametrize(
    ("fields", "badge"),
    [
        ({}, ("no serious bug in 1", badges.GREEN)),
        ({"complete": False}, ("no serious bug in 1, incomplete", badges.GREY)),
        ({"unselected": ["layout.pair.values"]}, ("no serious bug in 1", badges.GREEN)),
        ({"unselected": ["buffer"]}, ("no serious bug in 1, partial", badges.GREY)),
        ({"device": "cuda-sim"}, ("no serious bug in 1, simulated", badges.GREY)),
    ],
)
def test_only_a_whole_measured_run_has_a_green_badge(fields, badge):
    recorded = report({"a": "1"}, result("layout.export.values", "a", "reference"), **fields)
    assert Site([recorded]).badges["a"] == badge


def test_history_names_the_release_of_each_change():
    fault = finding("x", "a")
    site = Site([alone("1.10"), alone("1.2", fault), alone("1.9", verdict="skip"), alone("1.1")])
    [scorecard] = site.scorecards["a"]
    [change] = scorecard.changes()
    steps = [(record.label, changed) for record, changed in change.steps]
    assert steps == [("a 1.1", False), ("a 1.2", True), ("a 1.9", False), ("a 1.10", True)]
    assert [history.gone.label for history in site.faults.histories] == ["a 1.10"]


@pytest.mark.parametrize(
    "other",
    [
        alone("0.5"),
        alone("2", verdict="skip"),
        alone("2", route="another"),
        alone("2", verdict="unsupported"),
        alone("2", finding("y", "a", "crash", "crash")),
    ],
)
def test_a_finding_is_not_gone_until_a_later_release_is_measured_without_it(other):
    histories = Site([alone("1", finding("x", "a")), other]).faults.histories
    assert {history.gone for history in histories} == {None}


def test_a_pairs_finding_is_not_gone_because_an_older_release_lacks_it():
    seen = report({"a": "1", "b": "2"}, layouts("a", "b", "shared", finding("x", "b")))
    clean = [report({"a": version, "b": "1"}, layouts("a", "b")) for version in "23"]
    assert [history.gone for history in Site([seen, *clean]).faults.histories] == [None]


# Pictures


@pytest.mark.parametrize(
    ("case", "expected", "actual", "picture"),
    [
        ({"shape": [2], "strides": [-1]}, [2, 1], [2, 0], (2, [2, 1], [2, None], None)),
        ({"shape": [1], "byte_offset": 64}, [17], [1], (17, [17], [1], 1)),
        ({"shape": [2], "strides": [2], "dtype": "complex64"}, [1 + 2j, 3 + 6j], [1 + 2j, 2 + 4j],
         (3, [1, 3], [1, 2], None)),
        ({"kind": "native", "shape": [4]}, [1, 3], [1, 2], (4, [1, 3], [1, 2], None)),
        ({"shape": [2], "strides": [2]}, [1, 2], [1, 3], None),  # Not what the strides address.
        ({"shape": [2], "strides": [200]}, [1, 74], [1, 2], None),  # The count has wrapped.
        ({"shape": [2], "elements": ["01", "02"]}, [1, 2], [2, 1], None),
        ({"shape": [2]}, [1, 2], [-1, -2], None),
        ({"shape": [2]}, [1, 2], "[2, ...", None),
        ({"shape": [2], "dtype": 4}, [1, 2], [2, 1], None),
        ({"shape": [2]}, [1, 2], "-" * 990 + "1", None),
        ({"shape": "2"}, [1, 2], [2, 1], None),
    ],
)  # fmt: skip
def test_memory_is_drawn_only_where_the_values_tell_their_cells(case, expected, actual, picture):
    case = {"kind": "tensor", "dtype": "float32", **case}
    values = {"expected": f"values: {expected}", "actual": f"values: {actual}"}
    wrong = result(
        "layout.import.stepped", "reference", "a", finding("x", "a", case=case, **values)
    )
    old = report({"a": "1"}, wrong, dlconform="0.2.0")
    [(_, upgraded)] = upgrade(old).findings()
    found = misread("layout", replace(upgraded, expected="", actual=""))
    assert (found and (found.cells, found.addressed, found.read, found.pointer)) == picture


@pytest.mark.parametrize(
    ("script", "text"),
    [
        ("import numpy", "It stands alone"),
        ("raise NotImplementedError('the adapter cannot be quoted')", "No script could be written"),
        ("from dlconform_frameworks import a", "It needs dlconform"),
    ],
)
def test_a_finding_says_what_its_script_needs_and_links_its_source(script, text, tmp_path):
    stored = alone("1", finding("x", "a", repro=script, source="dlpack.h, DLTensor"))
    build([upgrade(stored)], tmp_path)
    page = Page(tmp_path / "findings/cpu/x.html")
    assert text in page.text
    assert "https://example.org/dlpack.h" in page.values("href")


def test_a_frameworks_page_leads_to_the_meaning_of_its_score_and_colour(built):
    assert "../about.html#scores" in Page(built / "frameworks/beta.html").values("href")
    text = Page(built / "about.html").text.partition("Scores and badges")[2]
    assert [word for word in ("red", "amber", "green", "grey") if f" {word}" not in text] == []


def test_a_rules_table_shows_the_releases_that_most_of_its_cells_share(tmp_path):
    three = report({"a": "1", "b": "1", "c": "1"}, *(layouts("a", name) for name in "bc"))
    later = report({"a": "2", "b": "1"}, layouts("a", "b", "wrong", finding("x", "a")), day=2)
    build([three, later], tmp_path)
    page = Page(tmp_path / "rules/layout.pair.values.html")
    assert [found["class"] for tag, found in page.tags if tag == "td" and found] == ["pass"] * 2


def test_a_real_run_leads_from_its_cell_to_a_picture_of_the_misread(tmp_path):
    rules = "layout.import.permuted", "layout.pair.values"
    recorded = examine(rules[0], *rules, targets=[TOY], partners=["numpy"], protocols=["dlpack"])
    build([recorded := upgrade(recorded)], tmp_path)
    summary = json.loads((tmp_path / "data/matrix.json").read_text())
    cells = {(c["producer"], c["consumer"]): (c["outcome"], c["flags"]) for c in summary["cells"]}
    assert cells["numpy", "toylib"] == ("shared", ["wrong data"])
    assert cells["toylib", "numpy"] == ("shared", [])
    assert {each["rule"] for each in summary["findings"]} == set(rules)
    for each in summary["findings"]:
        labels = Page(tmp_path / each["page"]).values("aria-label")
        assert (
            "The layout addresses cells 1, 3, 2, 4. The values came from cells 1, 2, 3, 4."
            in labels
        )
    assert [files.load(tmp_path / path) for path in summary["reports"]] == [recorded]
    assert "Partial." in Page(tmp_path / "frameworks/toylib.html").text
    assert ", partial" in ElementTree.parse(tmp_path / "badges/toylib.svg").getroot()[0].text
