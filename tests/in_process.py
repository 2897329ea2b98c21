"""Judges a function's results in the test's own process, which is far quicker than a check."""

import warnings
from contextlib import closing

from dlconform.cases import calls
from dlconform.rules import function_calls
from dlconform.scenario.arguments import NDARRAY, ReferenceSupplier
from dlconform.scenario.context import CaseContext
from dlconform.scenario.exits import CaseExit, Violation
from dlconform.scenario.function import Contract, Function, FunctionAdapter


def endings(function, like=None, *, dtypes, shapes, named=True, mutates=False, arguments=1):
    """Yield each case of the two rules about values, with the exception that ended it or None."""
    contract = Contract(tuple(dtypes) if named else (), (), tuple(shapes), mutates, arguments)
    adapter = FunctionAdapter(function, contract, like)
    domain = calls.Domain(dtypes, shapes, arguments, mutates, stated=shapes)
    rules = (function_calls.values, calls.layouts), (function_calls.dtypes, calls.each_dtype)
    for rule, cases in rules:
        for case in cases(domain):
            if not contract.allows(case.dtype, case.shape) or (case.size > 999 and is_rare(case)):
                continue
            with closing(CaseContext()) as ctx, warnings.catch_warnings(action="ignore"):
                supplier = ReferenceSupplier(ctx, NDARRAY)
                try:
                    rule.body(ctx, Function(ctx, "f", adapter, supplier), case=case)
                except CaseExit as ending:
                    yield case, ending
                else:
                    yield case, None


def is_rare(case):
    return case.traits - {"large"} not in (set(), {"permuted"})


def first_fault(function, like=None, **options):
    """The kind of the first fault with its case and texts, or None if some case has passed."""
    passed = False
    for case, ending in endings(function, like, **options):
        if isinstance(ending, Violation):
            return ending.fault.kind, str(case), ending.expected, ending.actual
        passed |= ending is None
    assert passed
    return None
