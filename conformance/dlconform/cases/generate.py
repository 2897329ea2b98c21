"""Draws the generated cases: `python -m dlconform.cases.generate SEED COUNT FAMILY...`.

It prints a line for each family: its name, a tab, and its cases as JSON. This runs in a process of
its own. Hypothesis borrows constants from whatever local modules are imported, so in any other
process the same seed would give other cases.
"""

from __future__ import annotations

import ctypes
import gc
import json
import select
import signal
import sys
import tempfile
from typing import Any

import hypothesis
from hypothesis.configuration import set_hypothesis_home_dir

from dlconform.cases import strategies
from dlconform.cases.codec import encode
from dlconform.cases.families import FAMILIES
from dlconform.cases.model import Case


def examples(strategy: Any, seed: int, count: int) -> list[Case]:
    drawn: list[Case] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(strategy)
    def collect(case: Case) -> None:
        drawn.append(case)

    collect()
    return drawn


def main(seed: str, count: str, *names: str) -> None:
    with tempfile.TemporaryDirectory() as home:
        set_hypothesis_home_dir(home)  # Or it writes .hypothesis/ into the user's folder.
        for name in names:
            pick = FAMILIES[name].strategy
            assert pick is not None
            cases = examples(pick(strategies), int(seed), int(count))
            print(f"\n{name}\t{json.dumps([*map(encode, cases)])}", flush=True)
            gc.collect()  # Or Hypothesis's records of several families pile up.


if __name__ == "__main__":
    if sys.platform == "linux":  # PR_SET_PDEATHSIG: do not outlive the supervisor.
        ctypes.CDLL(None).prctl(1, signal.SIGKILL)
    if select.select([sys.stdin], [], [], 0)[0]:
        sys.exit(0)  # It was gone already, and has closed the pipe.
    gc.freeze()
    main(*sys.argv[1:])
