"""Published causes that are false or unfair, as (owner, rule, kind), each with the reason.

A published report is never edited. An entry goes when no report has it any longer.
"""

_WIDE_BOOL = "The input is a bool of 32 bits. dlpack.h describes one of 8, which is read right."

WITHDRAWN = {
    ("dali-dynamic", "dtype.import.unknown", "misread"): _WIDE_BOOL,
    ("dali-pipeline", "dtype.import.unknown", "misread"): _WIDE_BOOL,
    ("dali-pipeline-legacy", "dtype.import.unknown", "misread"): _WIDE_BOOL,
    ("dali and numpy", "ownership.pair.no-leak", "leak"): (
        "NumPy has no part in it. DALI's `__array_interface__` leaks with no consumer."
    ),
    ("numpy and paddle", "ownership.pair.no-leak", "leak"): (
        "NumPy has no part in it. `paddle.Tensor()` leaks as much with no exchange."
    ),
    ("paddle", "dtype.import.values", "wrong-dtype"): (
        "The dtype and the values are right. Paddle only prints uint16 as bfloat16."
    ),
    ("pyarrow-array", "layout.import.byte-offset", "crash"): (
        "The offset is honoured. The input had no axes, which is the crash under `zero-dim`."
    ),
    ("tvm-ffi", "dtype.import.unknown", "misread"): (
        "It accepts a float4 of 8 bits, but keeps the width and the bytes and reads nothing. "
        "Only the printed name leaves the width out."
    ),
}
