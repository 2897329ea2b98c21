"""Builds the site for 20 frameworks with 10 releases each.

    python benchmarks/site.py [REPORT]

Every release is a whole 20 by 20 matrix, cloned from the frameworks of one real report, and a few
verdicts change from each release to the next. The exit status is 1 if a limit is missed.
"""

import argparse
import itertools
import json
import resource
import sys
import tempfile
import time
import zlib
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from dlconform_reports import files
from dlconform_reports.model import REFERENCE, Report, TargetInfo, Verdict
from dlconform_reports.site import build

PINNED = Path(__file__).parent.parent / "reports" / "published" / "pinned.json.gz"
MAX_SECONDS, MAX_FRONT_BYTES = 60, 300_000


def clones(seed, frameworks):
    """Copy the seed's results for every pair among `frameworks` renamed copies of its own."""
    real = [name for name, info in seed.runs[0].targets.items() if not info.error]
    model = {f"{real[n % len(real)]}-{n}": real[n % len(real)] for n in range(frameworks)}
    alias = {name: clone for clone, name in model.items()}
    by_pair = defaultdict(list)
    for result in seed.results:
        if result.run == 0 and result.via in ("", *alias):
            by_pair[result.producer, result.consumer].append(result)
    for producer, consumer in itertools.product([*model, REFERENCE], repeat=2):
        for result in by_pair[model.get(producer, REFERENCE), model.get(consumer, REFERENCE)]:
            names = alias | {result.producer: producer, result.consumer: consumer}
            findings = [
                replace(f, id=f"{f.id}-{producer}-{consumer}", owner=names.get(f.owner, f.owner))
                for f in result.findings
            ]
            via = alias.get(result.via, "")
            yield replace(result, producer=producer, consumer=consumer, via=via, findings=findings)


def release(seed, results, number):
    def aged(result):
        fixed_in = zlib.crc32(f"{result.rule} {result.producer} {result.consumer}".encode()) % 30
        fixed = result.findings and number >= fixed_in
        return replace(result, verdict=Verdict.PASS, findings=[]) if fixed else result

    names = {name for result in results for name in result.key.frameworks}
    targets = dict.fromkeys(sorted(names), TargetInfo(f"2.{number}.0"))
    run = replace(seed.runs[0], targets=targets, date=f"20{10 + number}-01-01T00:00:00+00:00")
    return Report(seed.format, True, [run], seed.rules, list(map(aged, results)))


def measure(seed, frameworks, releases):
    results = list(clones(seed, frameworks))
    with tempfile.TemporaryDirectory() as scratch:
        folder, paths = Path(scratch, "site"), [Path(scratch, f"{n}.json") for n in range(releases)]
        for number, path in enumerate(paths):
            path.write_text(json.dumps(release(seed, results, number), default=vars))
        start = time.process_time()
        reports = list(map(files.load, paths))
        loaded = time.process_time()
        build(reports, folder)
        built = time.process_time()
        sizes = {path: path.stat().st_size for path in folder.rglob("*") if path.is_file()}
    front = sizes[folder / "index.html"]
    front += sum(size for path, size in sizes.items() if path.match("static/dlconform.*"))
    print(
        f"{frameworks} frameworks x {releases:2} releases: {len(results) * releases:7,} results, "
        f"read in {loaded - start:4.1f} s, built in {built - loaded:4.1f} s of CPU; "
        f"{len(sizes):,} files, {sum(sizes.values()) / 1e6:.0f} MB, front page {front / 1e3:.0f} kB"
    )
    return built - start, front


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("report", nargs="?", type=Path, default=PINNED)
    seed = files.load(parser.parse_args().report)
    one, _ = measure(seed, 20, 1)
    ten, front = measure(seed, 20, 10)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    print(f"Ten releases take {ten / one:.1f} times as long as one. Peak memory: {peak:.0f} MB.")
    return ten > MAX_SECONDS or front > MAX_FRONT_BYTES


if __name__ == "__main__":
    sys.exit(main())
