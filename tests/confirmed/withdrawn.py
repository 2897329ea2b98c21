"""Published causes that are false or unfair, as (owner, rule, kind), each with the reason.

A published report is never edited. An entry goes when no report has it any longer.
"""

WITHDRAWN = {
    ("numpy and paddle", "ownership.pair.no-leak", "leak"): (
        "NumPy has no part in it. `paddle.Tensor()` leaks as much with no exchange."
    ),
}
