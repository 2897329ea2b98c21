"""JUnit XML and Markdown."""

import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from dlconform.settings import vocabulary
from dlconform_reports import expectations, files, junit, markdown
from dlconform_reports.diff import diff
from dlconform_reports.judgement import Policy, judge
from dlconform_reports.model import Event
from dlconform_reports.recording import record
from samples import finding, invoke, pair, report, result, together

RUDE = "</code></details><img src=x> ]]> ````\n# [a](b) \\| *c* | @d &amp;\x1b\x00\uffff\ud800"


def against(known, now, tmp_path):
    record(known, path := tmp_path / "known.toml", vocabulary())
    return judge(now, Policy(expectations=expectations.load(path, vocabulary())))


def endings(judgement):
    root = ElementTree.fromstring(junit.render(judgement))
    tests = list(root.iter("testcase"))
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        assert int(root.get(attribute)) == len(list(root.iter(tag)))
    assert int(root.get("tests")) == len(tests)
    return [f"{test[0].tag}: {test[0].get('message')}" if len(test) else "" for test in tests]


def test_junit_leads_with_the_bugs_and_a_test_fails_exactly_where_the_run_does():
    results = (
        result(),
        result(finding(), route="a"),
        result(finding("bbb", "hazard"), route="b"),
        result(finding("ccc", "crash", bug="bug-aaa", title="It aborts"), route="d"),
        result(verdict="unsupported", reason="no", route="c"),
        pair(finding("ddd", owner="guest")),
    )
    assert endings(judge(report(*results), Policy())) == [
        "failure: It aborts",
        "skipped: fail: it is wrong (a partner's fault)",
        "skipped: hazard: it is wrong (fail-on is fail)",
        "",
        "failure: fail: it is wrong (aaa)",
        "skipped: hazard: it is wrong (fail-on is fail)",
        "failure: crash: it is wrong (ccc)",
        "skipped: unsupported: no",
        "skipped: fail: it is wrong (a partner's fault)",
    ]


def test_junit_under_expectations(tmp_path):
    known = [result(finding(), route=route) for route in ("stays", "mended", "gone")]
    assert endings(against(report(*known), report(known[0], result(route="mended")), tmp_path)) == [
        "skipped: fail: it is wrong (expected)",
        "skipped: fail: it is wrong (expected)",
        "failure: expected fail, now pass",
        "failure: expected fail, but there is no such result",
    ]


@pytest.mark.parametrize(
    "unsound", [report(result(), complete=False), report(result(verdict="error")), report()]
)
def test_an_unsound_run_never_looks_green(unsound):
    judgement = judge(unsound, Policy("never"))
    assert endings(judgement)[-1].startswith("error: ")
    assert markdown.render(judgement).startswith("## dlconform: not conclusive")


class RenderedMarkdown(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.inside, self.prose, self.code = [], [], "", ""
        self.feed(MarkdownIt().enable("table").render(text))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.inside.append(tag)

    def handle_endtag(self, tag):
        assert self.inside.pop() == tag

    def handle_data(self, data):
        if "code" in self.inside:
            self.code += data
        else:
            self.prose += data


def test_text_from_a_report_stays_text(tmp_path):
    def outputs(text):
        fields = dict.fromkeys(("summary", "repro", "actual", "stderr", "owner"), text)
        found = finding(trace=[Event(text, "wait", text)], **fields)
        now = report(result(found, route=text), result(verdict="error", reason=text), note=text)
        judgement = against(report(), now, tmp_path)
        ElementTree.fromstring(junit.render(judgement))
        texts = markdown.render(judgement, text), markdown.render_diff(diff(report(), now))
        return [RenderedMarkdown(each.encode().decode()) for each in texts]

    for rude, polite in zip(outputs(RUDE), outputs("words"), strict=True):
        assert (rude.tags, rude.prose) == (polite.tags, polite.prose)
        assert "<img src=x> ]]> ````\n# [a](b) \\| *c* | @d &amp;\\x1b\\x00" in rude.code


def test_every_output_labels_a_simulation_and_a_note(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = finding(trace=[Event("producer", "write", "fills the array")])
    for name, each in (("old.json", result()), ("new.json", result(found))):
        simulated = replace(each, device="cuda-sim")
        files.save(report(simulated, device="cuda-sim", note="relinked"), name)
    written = "--junit=junit.xml", "--markdown=run.md", "--fail-on=fail"
    invoke("merge", "new.json", "-o", "all.json", *written)
    printed = invoke("diff", "old.json", "new.json", "--markdown=diff.md").stdout
    texts = [(tmp_path / name).read_text() for name in ("junit.xml", "run.md", "diff.md")]
    for text in (printed, *texts):
        assert "lib 1.0 (relinked)" in text
        assert "(from_dlpack) on cuda-sim (simulated)" in text
    assert all(re.search("trace +producer +write +fills the array", text) for text in texts)


def test_a_long_summary_fits_a_comment_and_starts_with_what_is_new(tmp_path):
    script = "pass\n" * 1000
    known = [result(finding(f"{n}", "crash", repro=script), route=f"{n}") for n in range(400)]
    new = result(finding("new", "warn", repro=script + "the_new_one()\n"))
    text = markdown.render(against(report(*known), report(*known, new), tmp_path))
    assert len(text) < 65_536
    assert "the_new_one()" in text.partition("</details>")[0]
    assert "for which there is no room here.\n\n### Results by verdict" in text
    assert not RenderedMarkdown(text).inside


def test_a_long_list_of_changes_fits_a_comment():
    new = [result(finding(summary="s" * 500), route=f"{n}" * 300) for n in range(200)]
    assert len(markdown.render_diff(diff(report(), report(*new)))) < 65_536


def test_one_output_that_cannot_be_written_costs_no_other(tmp_path):
    files.save(report(result()), saved := tmp_path / "report.json")
    written = "--junit=/dev/full", f"--markdown={tmp_path / 'run.md'}"
    ran = invoke("merge", saved, "-o", tmp_path / "all.json", *written)
    assert (ran.exit_code, ran.stderr) == (
        2,
        "Error: cannot write /dev/full: no space left on device\n",
    )
    assert "1 pass" in ran.stdout
    assert {path.name for path in tmp_path.iterdir()} == {"report.json", "all.json", "run.md"}


def test_junit_names_do_not_repeat_after_a_merge():
    runs = [{}, {"version": "2.0"}, {"version": "2.0", "seed": 1}, {"date": "2026-02-02T00:00:00Z"}]
    merged = together(*(report(result(), **each) for each in runs), report(pair()))
    root = ElementTree.fromstring(junit.render(judge(merged, Policy())))
    assert [test.get("name").partition(")")[2] for test in root.iter("testcase")] == [
        " [lib 1.0, seed 0]",
        " [lib 2.0, seed 0]",
        " [lib 2.0, seed 1]",
        " [lib 1.0, seed 0] #2",
        "",
    ]
    assert len({suite.get("name") for suite in root}) == 5
