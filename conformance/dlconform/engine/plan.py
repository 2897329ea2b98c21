"""Works out which tests a run has."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import product

from dlconform.adapter import ARRAY_METHOD, DLPACK, Route
from dlconform.devices import Device
from dlconform.engine.kinds import CapabilitiesByName, kind_of
from dlconform.protocols.registry import protocols_on
from dlconform.rules.catalogue import RULES
from dlconform.rules.definition import Rule
from dlconform.scenario.capabilities import Capabilities, SkipReason
from dlconform.scenario.reference import REFERENCE
from dlconform.workers.specs import TestSpec
from dlconform_reports.model import shard_of

#: With more frameworks than this, each pair meets only some of them in the middle.
MAX_VIAS = 5


def plan(
    rules: Sequence[Rule],
    protocols: Sequence[str],
    capabilities: CapabilitiesByName,
    partners: Collection[str],
) -> list[TestSpec]:
    """List every test that involves at least one framework that is not a partner."""
    return [
        test
        for protocol, rule, name in product(protocols, rules, capabilities)
        if protocol in rule.protocols
        for test in _tests_of(rule, protocol, name, capabilities)
        if not set(test.frameworks) <= set(partners)
    ]


def self_pairs(test: TestSpec, name: str, capabilities: CapabilitiesByName) -> list[TestSpec]:
    """List one framework's tests with itself under a pair's rule, the usual route first."""
    return plan([RULES[test.rule]], [test.protocol], {name: capabilities[name]}, ())


def _tests_of(
    rule: Rule, protocol: str, name: str, capabilities: CapabilitiesByName
) -> Iterator[TestSpec]:
    """Yield the tests in which `name` is the only framework, or is the producer."""
    device = capabilities[name].device
    if wrong_memory(rule, device):
        # One test is kept, to say why the rule is skipped.
        if protocol == rule.protocols[0]:
            producer = REFERENCE if rule.side == "import" else name
            consumer = REFERENCE if rule.side == "export" else name
            yield TestSpec(rule.id, protocol, producer, consumer, device=device)
    elif protocol in protocols_on(device):
        tests = _pair_tests if rule.side == "pair" else one_sided_tests
        for test in tests(rule, protocol, name, capabilities):
            if rule.suits_every_call or not has_minor_route(test, capabilities):
                yield test


def has_minor_route(test: TestSpec, capabilities: CapabilitiesByName) -> bool:
    """Say whether either end of a test is a route that gets only listed cases."""
    ends = (
        (test.producer, "export", test.export_route),
        (test.consumer, "import", test.import_route),
    )
    routes = (capabilities[name].route(side, test.protocol, way) for name, side, way in ends if way)
    return any(route is not None and route.minor for route in routes)


def wrong_memory(rule: Rule, device: Device) -> str | None:
    """Say why the rule does not apply to this device, if it does not."""
    if rule.memory == "device" and device.is_host:
        return "it needs --device cuda, or --device cuda-sim where there is no GPU"
    return "it needs host memory" if rule.memory == "host" and not device.is_host else None


def shard(tests: Sequence[TestSpec], index: int, count: int) -> dict[TestSpec, int]:
    """Return part `index` of `count`, from 1, with the position of each test in the whole run."""
    return {
        test: at
        for at, test in enumerate(tests)
        if shard_of(test.rule, test.producer, test.consumer, test.protocol, test.route, count)
        == index
    }


def first_recorders(tests: Sequence[TestSpec]) -> set[TestSpec]:
    """Choose each pair's first test of a rule that records outcomes, on the host."""
    first: dict[tuple[str, str], TestSpec] = {}
    for test in tests:
        if RULES[test.rule].role.records and test.device.is_host:
            first.setdefault((test.producer, test.consumer), test)
    return set(first.values())


def one_sided_tests(
    rule: Rule, protocol: str, name: str, capabilities: CapabilitiesByName
) -> Iterator[TestSpec]:
    """Yield a test for each route. A framework that has none gets one test that says so."""
    target = capabilities[name]
    for route in [route.name for route in target.routes_for(rule.side, protocol)] or [""]:
        if rule.side == "export":
            yield TestSpec(
                rule.id, protocol, name, REFERENCE, export_route=route, device=target.device
            )
        else:
            yield TestSpec(
                rule.id, protocol, REFERENCE, name, import_route=route, device=target.device
            )


def one_sided_test(
    rule: Rule, protocol: str, name: str, capabilities: CapabilitiesByName, *routes: str
) -> TestSpec:
    """Return the test on any of these routes, or else the one on the usual route."""
    tests = list(one_sided_tests(rule, protocol, name, capabilities))
    return next((test for test in tests if test.route in routes), tests[0])


def _pair_tests(
    rule: Rule, protocol: str, producer: str, capabilities: CapabilitiesByName
) -> Iterator[TestSpec]:
    for consumer in capabilities:
        test = TestSpec(rule.id, protocol, producer, consumer, device=capabilities[producer].device)
        if 2 in rule.pairing.frameworks:
            ends = capabilities[producer], capabilities[consumer]
            routes = _route_pairs(*ends, protocol, minor=rule.suits_every_call)
            for out, into in routes if rule.pairing.every_route else routes[:1]:
                yield replace(test, export_route=out.name, import_route=into.name)
            if not routes and protocol == DLPACK:
                yield test
        if 3 in rule.pairing.frameworks:
            yield from _trio_tests(rule, test, capabilities)


def _route_pairs(
    producer: Capabilities, consumer: Capabilities, protocol: str, *, minor: bool = False
) -> list[tuple[Route, Route]]:
    """Pair the usual export route with every import route, and each other with the first to fit."""
    pairs: list[tuple[Route, Route]] = []
    if protocol == ARRAY_METHOD and producer.names.has_ndarrays:
        return pairs  # A consumer takes a NumPy array as it is, and never calls its `__array__`.
    ways_in = [
        route for route in consumer.routes_for("import", protocol) if minor or not route.minor
    ]
    for at, out in enumerate(
        r for r in producer.routes_for("export", protocol) if minor or not r.minor
    ):
        joins = out.fits if at else out.connects_to
        fitting = list(filter(joins, ways_in))
        pairs += [(out, into) for into in (fitting[:1] if at else fitting)]
    return pairs


def _trio_tests(rule: Rule, test: TestSpec, capabilities: CapabilitiesByName) -> Iterator[TestSpec]:
    """Yield the tests that put a third framework between those of `test`.

    A rule that also runs on pairs takes three distinct frameworks, by DLPack. Its programs move
    among all three, so one framework in the middle is enough for each pair.
    """
    distinct = 2 in rule.pairing.frameworks
    if distinct and (test.protocol != DLPACK or test.producer == test.consumer):
        return
    names = list(capabilities)
    start = names.index(test.producer)
    vias = [
        name for name in names[start:] + names[:start] if not (distinct and name in test.frameworks)
    ]
    for via in vias[: 1 if distinct else MAX_VIAS]:
        first = _route_pairs(capabilities[test.producer], capabilities[via], test.protocol)
        second = _route_pairs(capabilities[via], capabilities[test.consumer], test.protocol)
        if first and (second or not distinct):
            into = second[0][1].name if distinct else ""
            trio = replace(test, export_route=first[0][0].name, import_route=into, via=via)
            if skip_reason(trio, capabilities) is None:
                yield trio


def subject(test: TestSpec, capabilities: CapabilitiesByName) -> tuple[Capabilities, Route | None]:
    """Return the framework and the route that a rule's requirements and options refer to."""
    return kind_of(test, capabilities).subject(test, capabilities)


def skip_reason(test: TestSpec, capabilities: CapabilitiesByName) -> SkipReason | None:
    """Say why there is nothing to run in this test, if there is nothing."""
    rule = RULES[test.rule]
    if reason := wrong_memory(rule, test.device):
        return SkipReason("skip", reason)
    if subject(test, capabilities)[1] is None:
        return SkipReason("unsupported", f"there is no such route by {test.protocol}")
    ends = (
        (test.producer, "export", test.export_route),
        (test.consumer, "import", test.import_route),
    )
    for name, side, taken in (end for end in ends if end[2]):
        end = capabilities[name].route(side, test.protocol, taken)
        if end is not None and (why := capabilities[name].why_lacking(end)):
            return SkipReason("unsupported", f"{name} lacks this route: {why}")
    return kind_of(test, capabilities).objection(test, capabilities)
