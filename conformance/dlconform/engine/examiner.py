"""Takes one cell from its cases to its verdict."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from dlconform.cases.families import FAMILIES
from dlconform.cases.model import Case
from dlconform.cases.shrink import complexity, shrink
from dlconform.engine.bench import Bench, Trial
from dlconform.engine.corpus import Corpus
from dlconform.engine.findings import Charge, charge, finding_id
from dlconform.engine.plan import obstacle, subject
from dlconform.engine.probes import Probes, features
from dlconform.rules.catalogue import RULES
from dlconform.rules.definition import Marked, Rule
from dlconform.workers.cell import Cell
from dlconform.workers.pool import ImportFailed
from dlconform.workers.runner import LACKS
from dlconform_reports.model import Outcome, Result, Verdict

#: How many failing cases of one kind are tried alone before the failure counts as unconfirmed.
CONFIRMATIONS = 3

_OUTCOMES = {"refused": "refused", "fault": "wrong", "crash": "crashed", "timeout": "crashed"}


@dataclass(frozen=True)
class Examined:
    result: Result
    charges: Sequence[Charge] = ()


@dataclass(frozen=True)
class _Work:
    cases: list[Case]
    #: The dtypes and features that the probes took out.
    left_out: Sequence[str] = ()


class Examiner:
    def __init__(self, bench: Bench, corpus: Corpus, known: Collection[str] = ()) -> None:
        """The findings whose ids are `known` are confirmed, but not shrunk again."""
        self.bench, self.corpus, self._known = bench, corpus, known
        self._probes = Probes(bench)

    def examine(self, cells: Sequence[Cell]) -> dict[Cell, Examined]:
        """One cell, or several of one kit that can share an exit."""
        prepared = {cell: self._prepare(cell) for cell in cells}
        work = {cell: each.cases for cell, each in prepared.items() if isinstance(each, _Work)}
        ran: dict[Cell, list[Trial]] = {}
        if RULES[cells[0].rule].exits and sum(map(len, work.values())) > 1:
            with suppress(ImportFailed):  # Each cell will meet that again, and report it.
                ran = self.bench.together(work)
        return {
            cell: self._conclude(cell, each, ran.get(cell))
            if isinstance(each, _Work)
            else Examined(each)
            for cell, each in prepared.items()
        }

    def _prepare(self, cell: Cell) -> _Work | Result:
        """What there is to run, or else the result."""
        rule = RULES[cell.rule]
        if stop := obstacle(rule, cell, self.bench.surveys):
            return blank(cell, Verdict(stop[0]), stop[1])
        if not (cases := self.corpus.cases(rule, cell, self.bench.surveys)):
            return blank(cell, Verdict.SKIP, _no_operation(cell, self.bench))
        try:
            if reason := self._probes.hanging(cell):
                return blank(cell, Verdict.SKIP, reason)
            failing = self._probes.to_leave_out(cell)
        except ImportFailed as failure:
            return blank(cell, Verdict.ERROR, str(failure))
        if not failing:
            return _Work(cases)
        left_out = sorted({trait for case in cases for trait in features(case) & failing})
        return _Work([case for case in cases if not features(case) & failing], left_out)

    def _conclude(self, cell: Cell, work: _Work, ran: list[Trial] | None) -> Examined:
        try:
            examined = self._judge(cell, work.cases, ran)
        except ImportFailed as failure:
            return Examined(blank(cell, Verdict.ERROR, str(failure)))
        if not work.left_out:
            return examined
        remark = f"left out what fails alone: {', '.join(work.left_out)}"
        return replace(examined, result=_remark(examined.result, remark))

    def _judge(self, cell: Cell, cases: list[Case], ran: list[Trial] | None) -> Examined:
        """`ran` stands for the first batch, if that has been run already."""
        # A failure that will not show alone came from outside, from forking, or from an earlier
        # case's damage. The cell then gets a second batch, in new workers.
        spawn = False
        for _ in range(2):
            trials, ran = ran or self.bench.batch(cell, cases, spawn=spawn), None
            kinds = dict.fromkeys(trial.kind for trial in trials if trial.kind)
            confirmed = {kind: self._confirm(cell, kind, trials) for kind in kinds}
            if all(confirmed.values()):
                break
            self.bench.pool.retire(self.bench.kit(cell).__eq__, templates=False)
            spawn = any(_may_come_of_forking(RULES[cell.rule], kind) for kind in kinds)
        proofs = [trial for trial in confirmed.values() if trial and not _died_in_setup(trial)]
        errors = [trial.detail for trial in trials if trial.status == "error"]
        for kind, trial in confirmed.items():
            if trial is None:
                errors.append(f"two batches ended in {kind}, but no case does so on its own")
            elif _died_in_setup(trial):
                errors.append(f"the process {trial.detail} before any exchange, on {trial.case}")
        charges = [charge(self.bench, cell, trial) for trial in proofs]
        result = _summarise(cell, trials, charges, errors)
        if unrun := len(cases) - len(trials):
            result = _remark(result, f"{unrun} cases like those that killed a worker were not run")
        return Examined(result, charges)

    def _confirm(self, cell: Cell, kind: str, trials: list[Trial]) -> Trial | None:
        """The smallest case with this fault, seen again in a worker that has run nothing else."""
        rule = RULES[cell.rule]
        family = FAMILIES[rule.cases]
        failing = sorted((trial.case for trial in trials if trial.kind == kind), key=complexity)
        candidates = failing[:CONFIRMATIONS]
        # Each step of shrinking a hang would cost a whole timeout.
        if family.shrinks and kind != "timeout" and finding_id(cell, kind) not in self._known:
            smallest = shrink(failing[0], self.bench.fails_as(cell, kind), family.trait)
            candidates = [smallest, *(case for case in candidates if case != smallest)]
        spawn = _may_come_of_forking(rule, kind)
        alone = (self.bench.alone(cell, case, spawn=spawn) for case in candidates)
        return next((trial for trial in alone if trial.kind == kind), None)


def blank(cell: Cell, verdict: Verdict, reason: str) -> Result:
    identity = cell.rule, cell.producer, cell.consumer, 0, cell.protocol, cell.route, cell.device
    return Result(*identity, verdict, cases=0, refused=0, via=cell.via, reason=reason)


def _no_operation(cell: Cell, bench: Bench) -> str:
    choices = (RULES[cell.rule].vary or {}).get("operation")
    kind = f"operation marked {choices.mark}" if isinstance(choices, Marked) else "such operation"
    if subject(cell, bench.surveys)[0].left_out:
        return f"the adapter lists no {kind} but those that the simulation cannot launch"
    return f"the adapter lists no {kind}"


def _remark(result: Result, remark: str) -> Result:
    return replace(result, reason="; ".join(filter(None, (result.reason, remark))))


def _may_come_of_forking(rule: Rule, kind: str) -> bool:
    """A fork has lost its parent's threads, which can cause a hang or spoil the exit."""
    return kind == "timeout" or rule.exits


def _died_in_setup(trial: Trial) -> bool:
    return trial.died and all(step["mode"] in ("setup", "blame") for step in trial.steps)


def _summarise(cell: Cell, trials: list[Trial], charges: list[Charge], errors: list[str]) -> Result:
    counts = Counter(trial.status for trial in trials)
    first = {trial.status: trial.detail for trial in reversed(trials)}
    findings = sorted((each.finding for each in charges), key=lambda f: (f.verdict.rank, f.kind))
    if errors:
        verdict, reason = Verdict.ERROR, errors[0]
    elif findings or counts["ok"]:
        verdict, reason = (
            findings[0].verdict if findings else Verdict.PASS,
            first.get("refused", ""),
        )
    elif counts["refused"] or counts["unsupported"]:
        verdict, reason = Verdict.UNSUPPORTED, first.get("unsupported") or first["refused"]
    else:
        verdict, reason = Verdict.SKIP, "; ".join(dict.fromkeys(t.detail for t in trials))
    if verdict is not Verdict.SKIP:
        lacking = Counter(t.detail for t in trials if t.detail.startswith(LACKS))
        remarks = (f"left out {count} of the cases, since {why}" for why, count in lacking.items())
        reason = "; ".join(filter(None, (reason, *remarks)))
    measures = {k: v for trial in trials for k, v in trial.notes.items() if k != "outcome"}
    return replace(
        blank(cell, verdict, reason),
        cases=len(trials) - counts["inapplicable"] - counts["unsupported"] - counts["error"],
        refused=counts["refused"],
        findings=findings,
        outcomes=_outcomes(RULES[cell.rule], trials),
        measures=measures,
    )


def _message(trial: Trial) -> str:
    return trial.actual or (trial.detail if trial.status in _OUTCOMES else "")


def _outcomes(rule: Rule, trials: list[Trial]) -> dict[str, list[Outcome]]:
    if rule.records is None:
        return {}
    groups: dict[str, dict[str, list[Trial]]] = defaultdict(lambda: defaultdict(list))
    for trial in trials:
        if outcome := _OUTCOMES.get(trial.status) or trial.notes.get("outcome"):
            groups[getattr(trial.case, rule.records, rule.records)][outcome].append(trial)
    return {
        facet: [Outcome(name, len(same), _message(same[0])) for name, same in by.items()]
        for facet, by in groups.items()
    }
