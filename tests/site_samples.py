"""Small made-up reports for the site's tests, and a reader for its pages."""

import hashlib
from dataclasses import replace
from html.parser import HTMLParser

from dlconform_reports.migration import with_bugs
from dlconform_reports.model import (
    Answer,
    Citation,
    Event,
    Finding,
    Fix,
    Outcome,
    Report,
    Result,
    RuleInfo,
    Run,
    TargetInfo,
    Verdict,
)

ROUTE = "__dlpack__ > from_dlpack"
PERMUTED = {"kind": "tensor", "dtype": "float32", "shape": [2, 2], "strides": [1, 2]}
ALIGNED, ODD = "aligned to 64 bytes", "16 bytes past a 64-byte boundary"
BY_ALIGNMENT = [Outcome("shared", 9, condition=ALIGNED), Outcome("copied", 3, condition=ODD)]
MARKUP = "</script></pre></title><img src=x onerror=alert(1)>\"'`{{ 7 * 7 }}`"
FIX = Fix(["one", "two"], f"def convert(x):\n    return x  # {MARKUP}\n", "copied", [MARKUP])


def finding(id, owner, verdict="fail", kind="wrong-values", **fields):
    values = {
        "expected": "values: [[1.0, 3.0], [2.0, 4.0]]",
        "actual": "values: [[1.0, 2.0], [3.0, 4.0]]",
    }
    made = Finding(
        id, owner, f"the summary of {id}", PERMUTED, f"print('{id}')\n", Verdict(verdict), kind,
        "float32 (2, 2), strides (1, 2)", **values,
    )  # fmt: skip
    made = replace(made, **fields)
    return replace(made, title=made.title or made.summary)


def result(rule, producer, consumer, *findings, verdict="pass", outcomes=None, **fields):
    """`outcomes` maps each kind of array to a word, or to a list of outcomes."""
    route = {producer: "from_dlpack", consumer: "__dlpack__"}.get("reference", ROUTE)
    out, _, into = fields.get("route", route).partition(" > ")
    out, into = ("", out) if producer == "reference" else (out, into)
    verdict = findings[0].verdict if findings else Verdict(verdict)
    recorded = {
        kind: [Outcome(found, 5)] if isinstance(found, str) else found
        for kind, found in (outcomes or {}).items()
    }
    made = Result(
        rule, producer, consumer, 0, "dlpack", route, "cpu", verdict, 5, 0, list(findings)
    )
    return replace(made, outcomes=recorded, export_route=out, import_route=into, **fields)


def layouts(producer, consumer, compact="shared", *findings, **fields):
    outcomes = {"compact": compact, **fields.pop("outcomes", {})}
    return result("layout.pair.values", producer, consumer, *findings, outcomes=outcomes, **fields)


def answer(form, dtype="float32", outcomes="shared", **fields):
    outcomes = [Outcome(outcomes, 1)] if isinstance(outcomes, str) else outcomes
    make, code = (
        f"def make():\n    return '{form}'\n",
        f"def convert(x):\n    return x  # {dtype}\n",
    )
    return Answer(form, dtype, "Array", make, code, outcomes, **fields)


ANSWERS = [
    answer("compact"),
    answer("compact", "float64", BY_ALIGNMENT),
    answer("compact", "bool", [Outcome("refused", 1, f"BufferError: {MARKUP}")]),
    answer("read-only", "float32", "refused", fix=FIX),
    answer("negative-strides", "float32", "crashed", fix=FIX),
    answer("stepped", "float32", notes=["mind the gaps"]),
    answer("stepped", "int64", "narrowed"),
    answer("with_null", "float32", "copied"),
]


def report(versions, *results, day=1, complete=True, **fields):
    targets = {
        name: version if isinstance(version, TargetInfo) else TargetInfo(version)
        for name, version in versions.items()
    }
    run = Run(targets, "Linux x86_64", "3.11.7", 0, f"2026-01-{day:02}T12:00:00+00:00", **fields)
    rules = {
        each.rule: RuleInfo(
            each.rule.partition(".")[0], "must", f"The statement of `{each.rule}`.",
            "dlpack.h, DLTensor", links=["https://example.org/dlpack.h"],
            citations=[Citation("dlpack.h, DLTensor", "https://example.org/dlpack.h")],
        )
        for each in results
    }  # fmt: skip
    return Report(
        1, complete, [run], rules, [with_bugs(replace(r, device=run.device)) for r in results]
    )


def collection():
    """Two releases on the CPU, and a simulated run that was stopped."""
    misread = finding("misread", "beta")
    effect = finding("effect", "beta", cause="layout.import.permuted", cause_kind="wrong-values")
    abort = finding("abort", "beta", "crash", "crash", actual="it died of SIGABRT", stderr=MARKUP)
    abort = replace(abort, source="dlpack.h, DLTensor", source_url="https://example.org/dlpack.h")
    written = finding("written", "beta", "hazard", "written")
    floats = {"float32": "shared", "float64": "shared"}
    refusal = [Outcome("refused", 3, f"BufferError: {MARKUP}")]
    views = {"negative-strides": "crashed", "offset": [Outcome("shared", 4), Outcome("copied", 1)]}
    by_buffer = {"protocol": "buffer", "route": "buffer > asarray"}
    old = report(
        {"alpha": "1.0", "beta": "0.9"},
        result("layout.import.permuted", "reference", "beta", misread),
        layouts(
            "alpha",
            "beta",
            "copied",
            effect,
            outcomes={"permuted": "wrong"},
            fixes={"permuted": FIX},
        ),
        result("dtype.pair.values", "alpha", "beta", outcomes=floats),
    )
    new = report(
        {"alpha": "1.0", "beta": "0.10", "gamma": TargetInfo("unknown", error="ImportError: no")},
        result("layout.export.values", "alpha", "reference"),
        result("layout.import.permuted", "reference", "beta"),
        result("layout.import.stepped", "reference", "beta", verdict="unsupported"),
        result("streams.import.waits", "reference", "beta", verdict="skip", reason="no device"),
        layouts("alpha", "beta", "shared", abort, outcomes=views, answers=ANSWERS),
        result(
            "dtype.pair.values", "alpha", "beta", outcomes=floats | {"bool": refusal},
        ),
        result(
            "writability.pair.read-only-source", "alpha", "beta", written,
            outcomes={"read-only": "wrong"},
        ),
        layouts("alpha", "beta", "copied", outcomes={"negative-strides": "copied"}, **by_buffer),
        result("dtype.pair.values", "alpha", "beta", outcomes={"float32": "copied"}, **by_buffer),
        layouts("beta", "alpha", "refused", verdict="unsupported"),
        day=2,
    )  # fmt: skip
    trace = [Event("producer", "write", "the new values"), Event("consumer", "read", "the import")]
    race = finding("race", "beta", kind="stale", trace=trace)
    simulated = report(
        {"alpha": TargetInfo("1.0", note="relinked: one module", build="relinked"), "beta": "0.10"},
        result("streams.import.waits", "reference", "beta", race),
        layouts("alpha", "beta"),
        result("dtype.pair.values", "alpha", "beta", outcomes=floats),
        day=3,
        complete=False,
        device="cuda-sim",
    )
    return [old, new, simulated]


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in folder.rglob("*")
        if path.is_file()
    }


class Page(HTMLParser):
    """What a reader without scripts finds in a file."""

    def __init__(self, path):
        super().__init__()
        self.tags, self._text = [], []
        self.feed(path.read_text())
        self.text = " ".join("".join(self._text).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self._text += " " * (tag in ("td", "th", "dd", "p", "small", "br"))

    def handle_data(self, data):
        self._text.append(data)

    def values(self, *names):
        return [found[name] for _, found in self.tags for name in names if name in found]
