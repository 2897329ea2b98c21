"""Decides how serious a confirmed fault is, and what the accusation rests on."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from dlconform.engine.kinds import CapabilitiesByName
from dlconform.engine.plan import subject
from dlconform.engine.runner import CaseResult
from dlconform.rules.catalogue import RULES
from dlconform.rules.definition import Rule
from dlconform.rules.sources import (
    ACCEPTED_COPY,
    LIFETIME,
    NO_SOURCE,
    RECOMMENDATION,
    Source,
    description_of,
)
from dlconform.scenario.faults import Fault, Manner
from dlconform.workers.specs import TestSpec
from dlconform_reports.model import Verdict

_BY_LEVEL = {"must": Verdict.FAIL, "should": Verdict.WARN, "hazard": Verdict.HAZARD}

_UNDEFINED = (
    ": a valid input that no specification obliges a library to support is handled right or "
    "refused."
)
_ADOPTED = (
    ". The DLPack Python specification defines `__dlpack__` and `from_dlpack` by this text, so it "
    "holds for every library that accepts the call."
)


@dataclass(frozen=True)
class Assessment:
    """The verdict of a finding, and its grounds."""

    verdict: Verdict
    source: Source
    #: The address of a public discussion in which maintainers dispute the rule.
    dispute: str = ""
    #: What must be added to the citation to explain the verdict, with the mark that joins them.
    remark: str = ""

    @property
    def grounds(self) -> str:
        """The citation and the remark."""
        return f"{self.source}{self.remark}"


def assess(test: TestSpec, proof: CaseResult, capabilities: CapabilitiesByName) -> Assessment:
    """Assess the fault that `proof` showed."""
    fault, rule, route = proof.fault, RULES[test.rule], subject(test, capabilities)[1]
    assert fault is not None
    if rule.side == "pair" and test.import_route:  # The call that is judged is the consumer's.
        route = capabilities[test.consumer].route("import", test.protocol, test.import_route)
    form = route.form if route else "object"
    covering = tuple(each for each in rule.sources if each.covers(proof.case, fault))
    source = replace(rule, sources=covering).source_for(test.protocol, form)
    dispute = fault.dispute or source.dispute
    if source is RECOMMENDATION and (fault.manner is Manner.CORRUPTS or fault.level == "hazard"):
        source = _against_harm(fault, test.protocol)
    if "hazard" in (rule.level, source.level):
        return Assessment(Verdict.HAZARD, source, dispute)
    if fault.manner is Manner.CORRUPTS and _verdict(rule, source, proof) is Verdict.WARN:
        return Assessment(Verdict.HAZARD, source, dispute)
    if source is RECOMMENDATION and rule.source_for(test.protocol, form) is not source:
        return Assessment(_verdict(rule, source, proof), source, dispute, _UNDEFINED)

    source = _binding(rule, source, fault, test.protocol)
    verdict = _verdict(rule, source, proof)
    owner = proof.responsibility.owner
    accused = [owner] if owner in test.frameworks else test.frameworks
    claim = min(_claimed_version(capabilities[name].array_api_version) for name in accused)
    if verdict is Verdict.FAIL and fault.manner is Manner.LOUD:
        verdict, remark = _loud(source, claim)
        return Assessment(verdict, source, dispute, remark)
    adopted = source.defines_dlpack and verdict is not Verdict.WARN and claim < source.since
    return Assessment(verdict, source, dispute, _ADOPTED if adopted else "")


def _verdict(rule: Rule, source: Source, proof: CaseResult) -> Verdict:
    assert proof.fault is not None
    if proof.death:
        return Verdict(proof.status)
    if proof.fault.manner is Manner.FATAL:
        return Verdict.CRASH
    return _BY_LEVEL[proof.fault.level or source.level or rule.level]


def _against_harm(fault: Fault, protocol: str) -> Source:
    """Choose the text that forbids a loss of data, where the rule cites none. Mostly none does."""
    texts = LIFETIME if fault.level == "must" else ()
    return next((source for source in texts if protocol in source.protocols), NO_SOURCE)


def _binding(rule: Rule, source: Source, fault: Fault, protocol: str) -> Source:
    """Choose the text that the fault breaks, where the rule's own source is about another thing."""
    if fault.manner is Manner.WRONG_DATA and (source is RECOMMENDATION or rule.level == "should"):
        return description_of(protocol)
    if fault.manner is Manner.IGNORES_COPY and source is RECOMMENDATION:
        return ACCEPTED_COPY
    harmless = fault.manner is Manner.LOUD or fault.keeps_values
    if harmless and (fault.level, rule.level) == ("should", "must"):
        return RECOMMENDATION
    return source


def _loud(source: Source, claim: str) -> tuple[Verdict, str]:
    """Assess an exception that breaks a requirement. Only a claim to the standard makes it fail."""
    if not source.is_array_api:
        return Verdict.WARN, ". The caller gets an exception, so this is a warning."
    if claim >= source.since:
        return Verdict.FAIL, f". This library claims version {claim}, which requires it."
    claims = f"claims the earlier version {claim}" if claim else "does not claim the standard"
    return Verdict.WARN, f". This library {claims}, so this is a warning."


def _claimed_version(stated: str) -> str:
    """Return the version in a form that sorts by date, or "" if it names no release."""
    return stated if re.fullmatch(r"\d{4}\.\d\d", stated) else ""
