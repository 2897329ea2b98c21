"""Runs rules on variants of the toy library in forks of one process, without the engine.

python planted.py kinds RULE...    lists each kind of fault that these rules check for
python planted.py try < ROWS       gives the verdict for each "rule kind protocol variant"
"""

import gc
import os
import signal
import sys
import traceback
from dataclasses import replace

from dlconform.engine.combinations import Combinations
from dlconform.engine.corpus import completed, distinct, fixed_cases, option_choices
from dlconform.engine.levels import assess
from dlconform.engine.plan import plan, skip_reason
from dlconform.engine.runner import CaseResult
from dlconform.rules.catalogue import RULES
from dlconform.scenario.checkup import Checkup
from dlconform.scenario.context import CaseContext
from dlconform.scenario.steps import Recorder
from dlconform.targets.framework.target import FrameworkTarget
from dlconform.workers.execution import run_case
from dlconform.workers.messages import RunCases
from toy import variants
from toylib import Toy

TARGET = FrameworkTarget("toy", "")


def base(kind):
    """A kind may end in the operation or the keyword that shows it."""
    return kind.partition(":")[0]


def results_of(rule, protocols):
    """Yield the test and the result for each corner case, and for each value of a dimension."""
    adapters = {"toy": Toy()}
    described = TARGET.describe(adapters["toy"], Checkup({"imported": "an exchange may crash"}))
    has = {"toy": replace(described, kind=TARGET.kind)}
    for test in plan([RULES[rule]], protocols, has, ()):
        if not skip_reason(test, has) and (choices := option_choices(test, has)):
            corners = fixed_cases(RULES[rule].cases)
            cases = [completed(test, case, choice, "") for case in corners for choice in choices]
            for case in distinct(cases + Combinations(test, has).singles(), test, has):
                outcome = run_case(RunCases(test, has, []), case, TARGET, adapters, Recorder())
                yield test, CaseResult(**vars(outcome), case=case), has


def kinds_checked(rule):
    kinds, check, attempt = set(), CaseContext.check, CaseContext.attempt

    def checking(ctx, label, actual, expected, fault, *relation):
        kinds.add(base(fault.kind))
        return check(ctx, label, actual, expected, fault, *relation)

    def attempting(ctx, name, expr, refusal=None, **keywords):
        kinds.update([base(refusal.kind)] if refusal else ())
        return attempt(ctx, name, expr, refusal, **keywords)

    CaseContext.check, CaseContext.attempt = checking, attempting
    list(results_of(rule, RULES[rule].protocols[:1]))
    return " ".join(sorted(kinds))


def verdict(rule, kind, protocol, variant):
    variants.ALL[variant]()
    for test, result, has in results_of(rule, [protocol]):
        if result.kind and base(result.kind) == kind:
            return assess(test, result, has).verdict
    return "missed"


def in_a_fork(function, *arguments):
    reader, writer = os.pipe()
    if not (child := os.fork()):
        signal.alarm(120)
        try:
            os.write(writer, function(*arguments).encode())
        except Exception:
            traceback.print_exc()
        os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as answer:
        text = answer.read()
    return "crash" if os.waitpid(child, 0)[1] else text


if __name__ == "__main__":
    gc.freeze()
    if sys.argv[1] == "kinds":
        for rule in sys.argv[2:]:
            print(rule, in_a_fork(kinds_checked, rule), flush=True)
    else:
        for row in sys.stdin.read().splitlines():
            print(in_a_fork(verdict, *row.split()), flush=True)
