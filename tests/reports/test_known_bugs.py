"""The entries of an expectations file, one for each bug."""

import shutil
import tomllib
from dataclasses import replace

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from dlconform.settings import vocabulary
from dlconform_reports import expectations, files
from dlconform_reports.recording import record
from samples import OTHER_RULE, finding, invoke, judged, listed, pair, report, result, together
from support import ROOT

RELEASED = ROOT / "tests" / "data" / "released-0.1.0"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "expected.toml"


def of_one_bug(id, verdict="fail", **fields):
    return finding(id, verdict, **{"bug": "one", "title": "It is wrong"} | fields)


def tables(path):
    return tomllib.loads(path.read_text()).get("bug", [])


EVERYWHERE = [
    pair(of_one_bug("ccc", cause="layout.import.permuted", title="A pair's title")),
    result(of_one_bug("aaa")),
    result(of_one_bug("bbb"), rule=OTHER_RULE),
]


def test_a_bug_has_one_entry_with_its_title_and_the_worst_comes_first(path):
    record(report(*EVERYWHERE, result(finding("ddd", "crash"), route="b")), path, vocabulary())
    assert [(t["id"], [row["id"] for row in t["findings"]]) for t in tables(path)] == [
        ("bug-ddd", ["ddd"]),
        ("one", ["aaa", "bbb", "ccc"]),
    ]
    assert tables(path)[1]["title"] == "It is wrong"


@pytest.mark.parametrize(
    ("now", "heading"),
    [
        ([*EVERYWHERE, result(of_one_bug("ddd"), route="b")], "REGRESSION"),
        ([*EVERYWHERE[:2], result(of_one_bug("bbb", "crash"), rule=OTHER_RULE)], "REGRESSION"),
        ([*EVERYWHERE[:2], result(rule=OTHER_RULE)], "FIX"),
        ([pair(), result(), result(rule=OTHER_RULE)], "FIX"),
    ],
    ids=["spreads", "worsens", "shrinks", "goes"],
)
def test_a_change_to_a_bug_is_red_and_is_listed_once_under_its_title(now, heading, path):
    record(report(*EVERYWHERE), path, vocabulary())
    judgement = judged(report(*now), path)
    [line] = [line for line in listed(judgement).splitlines() if not line.startswith(" ")]
    assert (judgement.status, line.split()[0]) == (1, heading)
    assert "It is wrong" in line and "bug one" in line
    record(report(*now), path, vocabulary())
    assert judged(report(*now), path).changes == []


def test_a_bug_cannot_get_worse_behind_another(path):
    before, now = (result(finding("aaa", "crash"), finding("bbb", v)) for v in ("warn", "fail"))
    record(report(before), path, vocabulary())
    assert "expected warn, now fail" in listed(judged(report(now), path))
    assert judged(report(now), path).status == 1
    record(report(now), path, vocabulary())
    assert judged(report(now), path).changes == []


def annotate(path):
    text = path.read_text().replace("[[bug]]", "# Above.\n[[bug]]")
    text = text.replace("findings = [", 'reason = "Ours" # Beside.\nfindings = [')
    path.write_text(text.replace('id = "bbb"},', 'id = "bbb"}, # On a line.'))
    return path.read_text()


def test_comments_and_remarks_stay_while_a_bug_changes(path):
    record(report(*EVERYWHERE), path, vocabulary())
    annotate(path)
    now = [pair(), result(of_one_bug("aaa", "crash")), *EVERYWHERE[2:]]
    record(report(*now, result(of_one_bug("ddd"), route="b")), path, vocabulary())
    [table] = tables(path)
    assert (table["verdict"], table["reason"]) == ("crash", "Ours")
    assert [(row["id"], row.get("verdict")) for row in table["findings"]] == [
        ("aaa", None),
        ("bbb", "fail"),
        ("ddd", "fail"),
    ]
    [line] = [line for line in path.read_text().splitlines() if "# On a line." in line]
    assert '"bbb"' in line
    assert "# Above.\n[[bug]]" in path.read_text() and '"Ours" # Beside.' in path.read_text()


def test_comments_and_remarks_follow_findings_that_are_found_to_be_another_bug(path):
    record(report(*EVERYWHERE), path, vocabulary())
    annotate(path)
    now = [replace(r, findings=[replace(r.findings[0], bug="two")]) for r in EVERYWHERE]
    assert judged(report(*now), path).changes == []
    record(report(*now), path, vocabulary())
    assert [(table["id"], table["reason"]) for table in tables(path)] == [("two", "Ours")]
    assert "# Above.\n# Beside.\n# On a line.\n[[bug]]" in path.read_text()


def test_a_bug_that_is_gone_is_named_with_its_remarks(path, tmp_path):
    record(report(*EVERYWHERE), path, vocabulary())
    annotate(path)
    files.save(report(pair(), result(), result(rule=OTHER_RULE)), saved := tmp_path / "r.json")
    ran = invoke("expect", saved, "-o", path)
    assert "removed bug one, It is wrong, Ours" in ran.stdout
    assert "0 added, 0 changed, 1 removed" in ran.stdout


def test_a_bug_holds_only_in_its_versions_and_spreads_within_them(path):
    record(report(*EVERYWHERE[1:]), path, vocabulary())
    path.write_text(path.read_text().replace("findings =", 'versions.lib = "<2"\nfindings ='))
    record(report(*EVERYWHERE), path, vocabulary())
    assert [len(table["findings"]) for table in tables(path)] == [3]
    assert judged(report(pair(), result(), version="2.0"), path).changes == []
    assert judged(report(*EVERYWHERE, version="2.0"), path).status == 1


def test_deleting_an_entry_makes_its_bug_new_again(path):
    record(report(*EVERYWHERE), path, vocabulary())
    text = path.read_text()
    path.write_text(text[: text.index("[[bug]]")] + text[text.index("[recorded]") :])
    assert len(judged(report(*EVERYWHERE), path).changes) == 3


def test_a_stored_file_of_format_1_says_the_same_once_it_is_upgraded(path):
    [stored] = (files.load(each) for each in RELEASED.glob("*report*"))
    shutil.copy(RELEASED / "expected.toml", path)
    old = expectations.load(path, vocabulary())
    path.write_text(path.read_text().replace("format = 1", "format = 2"))
    record(stored, path, vocabulary())
    new = expectations.load(path, vocabulary())
    assert new.bugs and len(new.tables) < len(old.tables)
    for entry in old.entries:
        now = new.entry_for(entry.key, stored.runs[0])
        assert now.state == entry.state
        assert entry.reason in now.reason and entry.issue in now.issue
    assert judged(stored, path).changes == []


def test_an_upgrade_keeps_the_title_of_a_section_between_its_entries(path):
    [stored] = (files.load(each) for each in RELEASED.glob("*report*"))
    head, *entries = (RELEASED / "expected.toml").read_text().split("[[expect]]")
    at = next(at for at, each in enumerate(entries) if "findings" in each)
    entries[at] += "\n# The rest are not ours.\n\n"
    path.write_text("[[expect]]".join([head.replace("format = 1", "format = 2"), *entries]))
    record(stored, path, vocabulary())
    before, _, after = path.read_text().partition("# The rest are not ours.")
    assert before.count("[[bug]]") == 1 and "[[bug]]" in after


FINDINGS = st.lists(
    st.builds(
        finding,
        st.sampled_from(["aaa", "bbb"]),
        st.sampled_from(["crash", "warn"]),
        bug=st.sampled_from(["one", "two"]),
    ),
    unique_by=lambda each: each.id,
)
RESULTS = FINDINGS.map(lambda found: result(*found)) | st.just(result(verdict="unsupported"))
RELEASES = st.dictionaries(st.sampled_from("123"), RESULTS, min_size=1)


@settings(max_examples=60, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(st.lists(RELEASES, min_size=2, max_size=3))
def test_one_update_is_enough_however_bugs_and_releases_change(tmp_path_factory, history):
    path = tmp_path_factory.mktemp("history") / "expected.toml"
    for releases in history:
        merged = together(*(report(each, version=at) for at, each in releases.items()))
        record(merged, path, vocabulary())
        assert judged(merged, path).changes == []
        assert not record(merged, path, vocabulary())
