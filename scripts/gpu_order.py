"""Checks what the simulation assumes about order, directly against whichever driver is loaded.

Each check holds a stream back at a gate, does one thing, and sees whether that had to wait.
"""

from __future__ import annotations

import ctypes as ct
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from dlconform.reference import simulated
from dlconform.reference.capture import begin_capture, end_capture
from dlconform.reference.cuda import create, driver, make_wait, state_of, status_of
from dlconform.reference.gate import hold_back

LEGACY, PER_THREAD = 1, 2
GATE_SECONDS = 0.5


class Assumption(NamedTuple):
    text: str
    observe: Callable[[], bool]
    #: Whether a driver may do otherwise. The simulation then takes the less forgiving way.
    optional: bool = False


def waits(held: int, action: Callable[[], object]) -> bool:
    """Say whether the host stays in `action` until the held stream has been let go."""
    hold_back(held, GATE_SECONDS, always=True)
    action()
    waited = state_of(held) == "idle"
    driver("cuCtxSynchronize")
    return waited


def assumptions() -> list[Assumption]:
    side, other, blocking = (create("cuStreamCreate", flags) for flags in (1, 1, 0))
    data, doomed = create("cuMemAlloc_v2", 8), create("cuMemAlloc_v2", 8)
    pooled, pinned = create("cuMemAllocAsync", 8, other), create("cuMemHostAlloc", 8, 0)
    pageable = ct.create_string_buffer(8)

    def finish(stream: int) -> None:
        driver("cuMemcpyDtoHAsync_v2", pinned, data, 4, stream)
        driver("cuStreamSynchronize", stream)

    def after_event() -> None:
        make_wait(other, side)
        finish(other)

    def spoils(*call: object) -> bool:
        begin_capture(side)
        status_of(*call)
        return end_capture(side, side) == "spoilt"

    def follows(stream: int, held: int) -> Callable[[], bool]:
        return partial(waits, held, partial(finish, stream))

    def blocks(held: int, *call: object) -> Callable[[], bool]:
        return partial(waits, held, partial(driver, *call))

    def never(observe: Callable[[], bool]) -> Callable[[], bool]:
        return lambda: not observe()

    finish(other)  # The first copy may set things up, and wait for that.
    return [
        Assumption("Two non-blocking streams do not wait", never(follows(other, side))),
        Assumption("The legacy stream ignores a non-blocking one", never(follows(LEGACY, side))),
        Assumption("A non-blocking stream ignores the legacy one", never(follows(side, LEGACY))),
        Assumption("The legacy stream waits for a blocking one", follows(LEGACY, blocking)),
        Assumption("A blocking stream waits for the legacy one", follows(blocking, LEGACY)),
        Assumption("The per-thread stream waits for the legacy one", follows(PER_THREAD, LEGACY)),
        Assumption("An event orders two streams", partial(waits, side, after_event)),
        Assumption(
            "Synchronising an idle blocking stream waits for the legacy one",
            blocks(LEGACY, "cuStreamSynchronize", blocking),
        ),
        Assumption(
            "A copy into pageable memory makes the host wait",
            blocks(side, "cuMemcpyDtoHAsync_v2", pageable, data, 4, side),
        ),
        Assumption(
            "A copy out of pageable memory does not",
            never(blocks(side, "cuMemcpyHtoDAsync_v2", data, pageable, 4, side)),
            optional=True,
        ),
        Assumption(
            "A plain copy within the device does not",
            never(blocks(LEGACY, "cuMemcpyDtoD_v2", data, data + 4, 4)),
        ),
        Assumption("A free does not", never(blocks(side, "cuMemFree_v2", doomed)), optional=True),
        Assumption("A pool's free does not", never(blocks(side, "cuMemFreeAsync", pooled, other))),
        Assumption(
            "A wait for a stream spoils its capture", partial(spoils, "cuStreamSynchronize", side)
        ),
        Assumption("So does a wait for the device", partial(spoils, "cuCtxSynchronize")),
        Assumption(
            "One for another stream does not", never(partial(spoils, "cuStreamSynchronize", other))
        ),
    ]


def check() -> int:
    """Print whether each assumption holds. The status is 1 if one that matters does not."""
    print("The driver is the simulation." if simulated.is_loaded() else "The driver is a real one.")
    wrong = 0
    for each in assumptions():
        holds = each.observe()
        print(f"{'holds' if holds else 'kinder' if each.optional else 'WRONG':7}{each.text}.")
        wrong += not holds and not each.optional
    return int(wrong > 0)
