"""Measures how many mutants of the sound toy library the default profile catches.

    python benchmarks/mutation.py [--jobs N] [--count N] [--only TEXT]...

A mutant is caught if a run, judged against the sound library's expectations file, is not green. A
run stops at the first finding, and tests only the protocols by which the mutant differs.
"""

import argparse
import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from mutants import TOY as SOURCES
from mutants import mutants
from toy_build import ROOT, TOY, compile_extension

from dlconform.engine.session import Session
from dlconform.rules.catalogue import RULES
from dlconform.settings import Settings, vocabulary_of
from dlconform_reports.recording import record

KNOWN = "expected.toml"
INHERITED = os.environ.get("PYTHONPATH", "").split(os.pathsep)
#: The rules that have found a mutant in this process. They go first, which only saves time.
catchers = Counter({rule: 1 for rule in RULES if RULES[rule].role.plainest is not None})


def install(folder, sound, mutant=None):
    """Put the library in a folder of its own, where workers and scripts find it."""
    shutil.copytree(SOURCES, folder / "toy", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(TOY, folder)
    if mutant is not None:
        (folder / "toy" / mutant.file).write_text(mutant.source)
    if mutant is None or mutant.file.endswith(".c"):
        compile_extension(folder / "toy" / "native.c", folder / "toy_native.so", ("cc", "-w"))
    else:
        shutil.copy(sound / "toy_native.so", folder)
    os.environ["PYTHONPATH"] = os.pathsep.join([str(folder), *INHERITED])


def behaviour():
    command = [sys.executable, "-P", ROOT / "benchmarks" / "behaviour.py"]
    ran = subprocess.run(command, capture_output=True, check=False)
    return json.loads(ran.stdout) if ran.returncode == 0 else {}


def settings_for(folder, **values):
    return Settings().updated(targets=[folder / TOY.name], jobs=1, timeout=5, **values)


def catch(folder, sound, protocols):
    """Say whether the mutant gives a finding, or else how it shows. None says that all is green."""
    options, policy = settings_for(folder, protocols=protocols, expect=sound / KNOWN).prepared()
    session, shown = Session(options), None
    with session.planned() as tests:
        if session.broken:
            return "it fails its check-up"
        report = session.report()
        for test in sorted(tests, key=lambda test: -catchers[test.rule]):
            [result] = session.evaluate([test])
            if result.findings:
                catchers[test.rule] += 1
                return "a finding"
            change = policy.change(result, report.runs[0])
            if result.verdict == "error" or (change and policy.fails(change)):
                shown = shown or ("a change" if change else "an error")
        lost = policy.expectations.leftovers(report.runs[0], session.report().keys_of(0))
    return shown or ("a change" if any(map(policy.fails, lost)) else None)


def fate(sound, expected, mutant):
    with tempfile.TemporaryDirectory() as folder:
        install(Path(folder), sound, mutant)
        found = behaviour()
        protocols = [name for name in expected if found.get(name) != expected[name]]
        if not protocols:
            return "equivalent"
        return catch(Path(folder), sound, protocols) or "survived"


def prepare(sound):
    """Record the sound library's expectations, and return its behaviour."""
    install(sound, sound)
    report = Session(settings_for(sound).updated(jobs=os.cpu_count()).options()).run()
    assert not report.findings(), "the sound library is accused"
    record(report, sound / KNOWN, vocabulary_of(report))
    expected = behaviour()
    assert expected == behaviour() and all(expected.values()), "its behaviour is not repeatable"
    return expected


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--count", type=int, default=320, help="how many mutants to draw")
    parser.add_argument("--only", action="append", help="take the mutants whose line has this text")
    given = parser.parse_args()
    chosen = mutants()
    random.Random(0).shuffle(chosen)
    chosen = chosen[: given.count]
    chosen = [m for m in chosen if not given.only or any(text in str(m) for text in given.only)]
    fates = Counter()
    with tempfile.TemporaryDirectory() as sound, ProcessPoolExecutor(given.jobs) as pool:
        judge = partial(fate, Path(sound), prepare(Path(sound)))
        for mutant, result in zip(chosen, pool.map(judge, chosen), strict=True):
            fates[result] += 1
            print(f"{result:22}{mutant}", flush=True)
    changed = len(chosen) - fates["equivalent"]
    caught = changed - fates["survived"]
    print(f"{len(chosen)} mutants: {dict(fates)}")
    print(f"caught {caught} of the {changed} that change behaviour ({caught / changed:.1%})")


if __name__ == "__main__":
    main()
