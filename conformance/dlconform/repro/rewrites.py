"""Chooses the rewrites that may make the script of a fault plainer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

from dlconform.cases.model import Case
from dlconform.dtypes import DTYPES
from dlconform.repro import consumers, idioms, producers, pruning
from dlconform.repro.inlining import with_functions_inlined
from dlconform.repro.specialising import with_definitions_fitted
from dlconform.scenario.faults import Fault, Symptom
from dlconform.scenario.steps import Purpose, Step

Rewrite = Callable[[list[Step]], list[Step]]

#: Faults whose outcome says so much that no other fault is likely to give the very same.
_DISTINCTIVE = (Symptom.CRASH, Symptom.WRONG_VALUES, Symptom.WRONG_SHAPE, Symptom.WRONG_DTYPE)


def rewrites(
    fault: Fault, case: Case, *, died: bool, raised: bool, on_host: bool, exports: bool
) -> Iterator[Rewrite]:
    """Yield the rewrites in the order in which they apply. Each is kept only if a run bears it out.

    `died` and `raised` say how the last step ended, and `exports` that an export is on trial. A
    rewrite is offered only where a mended library would pass the new script as it would the old.
    """
    about_lifetime = fault.is_about_lifetime
    if on_host:  # On a device, a step may order others with which it shares no variable.
        yield pruning.without_controls
        yield partial(pruning.without, {Purpose.REUSE})
        if died or fault.symptom in (Symptom.FREED, Symptom.WRONG_VALUES):
            yield partial(pruning.without, {Purpose.COLLECT})
        # Without it, what freed memory holds would differ from one process to the next.
        if fault.symptom is not Symptom.FREED:
            yield partial(pruning.without, {Purpose.POISON})
        yield partial(pruning.without, {Purpose.WAIT}) if died else pruning.without_wait_before_read
        yield idioms.with_plain_chain
        yield idioms.with_plain_reads
        yield idioms.with_printed_dtype
        if not died and not raised:
            yield idioms.with_warnings_raised
        if not case.elements and not died:
            yield idioms.with_plain_write
        if fault.symptom in _DISTINCTIVE:
            yield partial(producers.with_bare_arrays, exports=exports)
        if raised:
            yield producers.with_read_only_array
        yield idioms.without_aliases
        yield producers.with_namespaces
        if died:
            yield idioms.with_bare_call
        if not about_lifetime:
            yield producers.without_counter
            yield consumers.with_bare_table
        # It may rightly refuse that kind of capsule. An example's dates or strings fit in none.
        for versioned in (False, True) if case.dtype in DTYPES and not raised else ():
            own = DTYPES[case.type.storage].triple
            yield partial(producers.with_numpys_capsule, own=own, versioned=versioned)
    elif died:
        yield idioms.with_bare_call
    if not died and not about_lifetime:  # It would keep the exception, and so a capsule.
        yield pruning.without_plainer_call
        yield idioms.with_plain_try
    if on_host and not died and not about_lifetime:
        yield consumers.with_capsule_read_last
        yield consumers.with_numpy_as_consumer
    if case.dtype in DTYPES:
        yield partial(idioms.with_plain_placement, shape=case.shape, dtype=case.type.storage)
    yield partial(with_functions_inlined, statements=fault.symptom is not Symptom.LEAK, died=died)
    if on_host and not died and not about_lifetime:  # An inlined check may now name a field.
        yield consumers.with_capsule_read_last
    yield idioms.with_plain_values
    yield idioms.without_aliases
    if not about_lifetime:
        yield idioms.with_fewer_names
    yield pruning.without_unused
    yield pruning.in_one_try
    yield with_definitions_fitted
