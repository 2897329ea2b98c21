"""Decides how serious a confirmed fault is, and what the accusation rests on."""

from __future__ import annotations

from dataclasses import dataclass

from dlconform.engine.plan import CapabilitiesByName, subject
from dlconform.engine.runner import CaseResult
from dlconform.rules.catalogue import RULES
from dlconform.rules.definition import Rule
from dlconform.rules.sources import Source
from dlconform.workers.specs import TestSpec
from dlconform_reports.model import Verdict

_BY_LEVEL = {"must": Verdict.FAIL, "should": Verdict.WARN, "hazard": Verdict.HAZARD}


@dataclass(frozen=True)
class Assessment:
    """The verdict of a finding, and its grounds."""

    verdict: Verdict
    source: str
    #: The address of a public discussion in which maintainers dispute the rule.
    dispute: str = ""


def assess(test: TestSpec, proof: CaseResult, capabilities: CapabilitiesByName) -> Assessment:
    """Assess the fault that `proof` showed."""
    rule, route = RULES[test.rule], subject(test, capabilities)[1]
    source = rule.source_for(test.protocol, route.form if route else "object")
    claims = all(capabilities[name].array_api_version for name in test.frameworks)
    citation = str(source)
    if source.is_array_api and not claims:
        citation += ". This library does not claim the standard, which only recommends it then."
    return Assessment(_verdict(rule, source, proof), citation)


def _verdict(rule: Rule, source: Source, proof: CaseResult) -> Verdict:
    assert proof.fault is not None
    if "hazard" in (rule.level, source.level):
        return Verdict.HAZARD
    if proof.death:
        return Verdict(proof.status)
    return _BY_LEVEL[proof.fault.level or source.level or rule.level]
