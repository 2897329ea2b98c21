"""Draws the generated cases: `python -m dlconform.cases.generate SEED COUNT FAMILY...`.

It prints a line for each family: its name, a tab, and its cases as JSON. This runs in a process of
its own. Hypothesis borrows constants from whatever local modules are imported, so in any other
process the same seed would give other cases.
"""

from __future__ import annotations

import gc
import json
import math
import random
import select
import sys
import tempfile
from itertools import chain, cycle, islice, zip_longest
from typing import Any

import hypothesis
from hypothesis.configuration import set_hypothesis_home_dir

from dlconform.cases import strategies
from dlconform.cases.codec import encode
from dlconform.cases.families import FAMILIES
from dlconform.cases.model import Case
from dlconform.dtypes import NUMERIC
from dlconform.system.keeper import die_with_parent


def examples(strategy: Any, seed: int, count: int) -> list[Any]:
    """Draw so many values from a strategy. One seed always gives the same ones."""
    drawn: list[Any] = []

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
    def collect(example: Any) -> None:
        drawn.append(example)

    collect()
    return drawn


def pool(seed: int, count: int) -> list[Case]:
    """Choose distinct shapes, with every rank and every dtype in turn."""
    by_rank = []
    for rank in range(1, strategies.MAX_RANK + 1):
        # Hypothesis makes many examples by changing one a little, so only some are taken.
        drawn = examples(strategies.shapes(min_rank=rank, max_rank=rank), seed, count)
        shapes = list(dict.fromkeys(drawn))
        by_rank.append(random.Random(seed).sample(shapes, len(shapes)))
    chosen = islice(filter(None, chain.from_iterable(zip_longest(*by_rank))), count)
    return list(map(Case, cycle(NUMERIC), chosen))


def main(seed: str, count: str, *names: str) -> None:
    """Draw the cases of these families, and print them for the supervisor."""
    with tempfile.TemporaryDirectory() as home:
        set_hypothesis_home_dir(home)  # Or it writes .hypothesis/ into the user's folder.
        strategies.POOL += pool(int(seed), int(count))
        for name in names:
            family = FAMILIES[name]
            assert family.strategy is not None
            wanted = math.ceil(int(count) * family.share)
            cases = examples(family.strategy(strategies), int(seed), wanted)
            print(f"\n{name}\t{json.dumps([*map(encode, cases)])}", flush=True)
            gc.collect()  # Or Hypothesis's records of several families pile up.


if __name__ == "__main__":
    die_with_parent()
    if select.select([sys.stdin], [], [], 0)[0]:
        sys.exit(0)  # It was gone already, and has closed the pipe.
    gc.freeze()
    main(*sys.argv[1:])
