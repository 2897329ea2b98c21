"""A program as written for dlconform 0.1.0: `python program.py FILE` prints program.txt."""

import dataclasses
import sys
from pathlib import Path

import dlconform

report = dlconform.run(
    Path(__file__).with_name("careless.py"),
    partners=["numpy"],
    rules=["layout.import.permuted", "layout.import.empty", "layout.pair"],
    protocols=["dlpack"],
    device="cpu",
    python=sys.executable,
    profile="quick",
    seed=1,
    jobs=1,
    timeout=30,
)
dlconform.save(report, sys.argv[1])
loaded = dlconform.load(sys.argv[1])
print(isinstance(loaded, dlconform.Report), loaded == report, dataclasses.asdict(loaded)["format"])
print(loaded.runs[0].targets["careless"].version, repr(loaded.runs[0].targets["careless"].error))

for result in loaded.select("layout", consumer="careless"):
    print(result.rule, result.producer, result.route, result.verdict, result.simulated)
for result, finding in loaded.findings():
    print(finding.id, finding.owner, finding.kind, result.verdict is dlconform.Verdict.FAIL)

try:
    dlconform.run("no-such-library")
except dlconform.BadInput:
    print("refused")
