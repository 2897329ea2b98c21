"""Holds the picker's answers against reports, with none of the site's own code."""

from collections import defaultdict
from functools import cache
from itertools import chain

from support import ROOT

EVERY_ANSWER = (ROOT / "tests" / "data" / "every_answer.js").read_text()
#: The picker's words, by their letters. A capital stands for an answer that begins with "Yes".
WORDS = [
    "crashed",
    "wrong",
    "refused",
    "narrowed",
    "untested",
    "writable",
    "copied",
    "accepted",
    "shared",
]
WORKS = {"writable", "copied", "accepted", "shared"}
HARMS = {"fail": "wrong", "crash": "crashed", "timeout": "crashed"}
PLAIN = {"float32", "compact"}


def recorded_outcomes(reports):
    """For each route of each two releases, the outcomes of each kind of array in the last run."""
    found = defaultdict(dict)
    dated = [(report.runs[r.run], r) for report in reports for r in report.results]
    dated = [(run, r) for run, r in dated if (r.cases or r.outcomes) and not r.one_sided]
    for run, result in sorted(dated, key=lambda each: each[0].date):
        ends = result.producer, result.consumer
        releases = " → ".join(release_of(run.targets[name]) for name in ends)
        key = *ends, result.device, result.protocol, releases, result.route
        found[key][result.rule] = [
            (kind, frozenset(each.outcome for each in outcomes))
            for kind, outcomes in result.outcomes.items()
        ]
        if result.rule.startswith("streams."):
            harms = (HARMS[each.verdict] for each in result.findings if each.verdict in HARMS)
            found[key][result.rule] = [("race", frozenset({harm})) for harm in harms]
    return {key: frozenset(chain(*rules.values())) for key, rules in found.items()}


def release_of(target):
    return target.version + " (relinked)" * target.note.startswith("relinked")


def unfounded(questions, answers, reports):
    """The answers that claim something which no report holds."""
    recorded = recorded_outcomes(reports)

    @cache
    def check(kinds, letters):
        pairs = zip(questions, letters, strict=True)
        by_kind = dict(kinds)
        return [(q, letter) for q, letter in pairs if not is_founded(by_kind, q, letter)]

    return [
        (*key, *wrong)
        for *key, letters in answers
        for wrong in check(recorded.get(tuple(key), frozenset()), letters)
    ]


def is_founded(recorded, question, letter):
    kinds, word = question.replace(" yes", " read-only").split(), WORDS[ord(letter.lower()) - 97]
    seen = {kind: set(recorded.get(kind, ())) for kind in kinds}
    if word == "writable" and "wrong" in seen.get("read-only", ()):
        seen["read-only"] ^= {"wrong", "writable"}
    if letter.isupper() != (word in WORKS):
        return False
    if word not in WORKS:
        # A "No" may also come from a race, or from a feature that a mixed layout can have.
        grounds = recorded.values() if "mixed" in kinds else seen.values()
        return word == "untested" or word in set().union(*grounds, recorded.get("race", ()))
    # Compact arrays were tried in every dtype, so a refusal there is judged under the dtype.
    tolerated = {"compact": {"refused", "narrowed"}}
    return (
        all(found & WORKS and found <= WORKS | tolerated.get(k, set()) for k, found in seen.items())
        and len(set(kinds) - PLAIN) <= 1
        and word in set().union(*seen.values())
        and (word != "shared" or all("shared" in found for found in seen.values()))
    )
