"""Chooses the text and the colour of a framework's badge."""

from __future__ import annotations

from typing import NamedTuple

from dlconform_reports.model import SIMULATED, Verdict
from dlconform_reports.site.frameworks import Scorecard

RED, AMBER, GREEN, GREY = "#b3261e", "#8a5a00", "#1a7a3e", "#59616c"


class Badge(NamedTuple):
    """The text and the colour of a framework's badge."""

    text: str
    colour: str


def badge(scorecards: list[Scorecard]) -> Badge:
    """Make the badge for the first device. Green needs a whole, real run that mostly passes."""
    if not scorecards or not scorecards[0].shown.score.judged:
        return Badge("not tested", GREY)
    release, simulated = scorecards[0].shown, scorecards[0].device == SIMULATED
    score, counts = release.score, release.score.counts
    applies = {
        "simulated": simulated,
        "incomplete": not release.complete,
        "partial": release.partial,
        "all by refusing": score.kept and not score.passed,
    }
    caveats = [caveat for caveat, holds in applies.items() if holds]
    text = ", ".join([f"{score.kept}/{score.judged} rules kept in {release.label}", *caveats])
    if any(counts[verdict] for verdict in (Verdict.CRASH, Verdict.TIMEOUT, Verdict.FAIL)):
        return Badge(text, RED)
    if counts[Verdict.HAZARD]:
        return Badge(text, AMBER)
    doubtful = caveats or counts[Verdict.ERROR] or 2 * score.passed <= score.judged
    return Badge(text, GREY if doubtful else GREEN)
