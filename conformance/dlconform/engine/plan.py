"""Which cells a run has."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

from dlconform.adapter import CPU, DLPACK, Route, protocols_on
from dlconform.rules.definition import Rule
from dlconform.scenario.party import connects, fits
from dlconform.scenario.survey import Survey
from dlconform.workers.cell import REFERENCE, Cell
from dlconform_reports.model import shard_of

Surveys = Mapping[str, Survey]

#: With more frameworks than this, each pair meets only some of them in the middle.
MAX_VIAS = 5


def plan(
    rules: Sequence[Rule], protocols: Sequence[str], surveys: Surveys, partners: Collection[str]
) -> list[Cell]:
    cells: list[Cell] = []
    for protocol, rule in product(protocols, rules):
        if protocol in rule.protocols:
            found = (cell for name in surveys for cell in _cells(rule, protocol, name, surveys))
            cells += (cell for cell in found if not set(cell.frameworks) <= set(partners))
    return cells


def _cells(rule: Rule, protocol: str, name: str, surveys: Surveys) -> Iterator[Cell]:
    """Those in which `name` is alone, or is the producer."""
    device = surveys[name].device
    if wrong_memory(rule, device):
        # One cell says why the rule is skipped.
        if protocol == rule.protocols[0]:
            producer = REFERENCE if rule.side == "import" else name
            consumer = REFERENCE if rule.side == "export" else name
            yield Cell(rule.id, protocol, producer, consumer, device=device)
    elif protocol in protocols_on(device):
        yield from (_pair_cells if rule.side == "pair" else solo_cells)(
            rule, protocol, name, surveys
        )


def wrong_memory(rule: Rule, device: str) -> str | None:
    if rule.memory == "device" and device == CPU:
        return "it needs --device cuda, or --device cuda-sim where there is no GPU"
    return "it needs host memory" if rule.memory == "host" and device != CPU else None


def shard(cells: Sequence[Cell], index: int, count: int) -> dict[Cell, int]:
    """Part `index` of `count`, from 1, with the position of each cell in the whole."""
    return {
        cell: at
        for at, cell in enumerate(cells)
        if shard_of(cell.rule, cell.producer, cell.consumer, cell.protocol, cell.route, count)
        == index
    }


def solo_cells(rule: Rule, protocol: str, name: str, surveys: Surveys) -> Iterator[Cell]:
    """One for each route. A framework that has none gets one cell that says so."""
    device = surveys[name].device
    for route in [route.name for route in surveys[name].routes_for(rule.side, protocol)] or [""]:
        if rule.side == "export":
            yield Cell(rule.id, protocol, name, REFERENCE, export_route=route, device=device)
        else:
            yield Cell(rule.id, protocol, REFERENCE, name, import_route=route, device=device)


def solo_cell(rule: Rule, protocol: str, name: str, surveys: Surveys, *routes: str) -> Cell:
    """The one on any of these routes, or else the first."""
    cells = list(solo_cells(rule, protocol, name, surveys))
    return next((cell for cell in cells if cell.route in routes), cells[0])


def _pair_cells(rule: Rule, protocol: str, producer: str, surveys: Surveys) -> Iterator[Cell]:
    for consumer in surveys:
        cell = Cell(rule.id, protocol, producer, consumer, device=surveys[producer].device)
        if 2 in rule.parties:
            routes = _route_pairs(surveys[producer], surveys[consumer], protocol)
            for out, into in routes if rule.every_route else routes[:1]:
                yield replace(cell, export_route=out.name, import_route=into.name)
            if not routes and protocol == DLPACK:
                yield cell
        if 3 in rule.parties:
            yield from _trio_cells(rule, cell, surveys)


def _route_pairs(producer: Survey, consumer: Survey, protocol: str) -> list[tuple[Route, Route]]:
    """The first export route with every import route, and each other with the first that fits."""
    pairs: list[tuple[Route, Route]] = []
    for at, out in enumerate(producer.routes_for("export", protocol)):
        routes, joins = consumer.routes_for("import", protocol), fits if at else connects
        fitting = [into for into in routes if joins(out, into)]
        pairs += [(out, into) for into in (fitting[:1] if at else fitting)]
    return pairs


def _trio_cells(rule: Rule, cell: Cell, surveys: Surveys) -> Iterator[Cell]:
    """A rule that also runs on pairs takes three distinct frameworks, by DLPack.

    Its programs move among all three, so one framework in the middle is enough for each pair.
    """
    distinct = 2 in rule.parties
    if distinct and (cell.protocol != DLPACK or cell.producer == cell.consumer):
        return
    names = list(surveys)
    start = names.index(cell.producer)
    vias = [
        name for name in names[start:] + names[:start] if not (distinct and name in cell.frameworks)
    ]
    for via in vias[: 1 if distinct else MAX_VIAS]:
        first = _route_pairs(surveys[cell.producer], surveys[via], cell.protocol)
        second = _route_pairs(surveys[via], surveys[cell.consumer], cell.protocol)
        if first and (second or not distinct):
            into = second[0][1].name if distinct else ""
            trio = replace(cell, export_route=first[0][0].name, import_route=into, via=via)
            if obstacle(rule, trio, surveys) is None:
                yield trio


def subject(cell: Cell, surveys: Surveys) -> tuple[Survey, Route | None]:
    """The framework and route that a rule's needs and options are about."""
    imports = cell.producer == REFERENCE
    survey = surveys[cell.consumer if imports else cell.producer]
    side, name = ("import", cell.import_route) if imports else ("export", cell.export_route)
    return survey, next((r for r in survey.routes_for(side, cell.protocol) if r.name == name), None)


def obstacle(rule: Rule, cell: Cell, surveys: Surveys) -> tuple[str, str] | None:
    """The verdict and the reason, if there is nothing to run in this cell."""
    if reason := wrong_memory(rule, cell.device):
        return "skip", reason
    survey, route = subject(cell, surveys)
    if route is None:
        return "unsupported", f"there is no such route by {cell.protocol}"
    return next(filter(None, (need(survey, route) for need in rule.needs)), None)
