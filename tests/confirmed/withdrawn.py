"""Published causes that are false or unfair, as (owner, rule, kind), each with the reason.

A published report is never edited. An entry goes when no report has it any longer.
"""

WITHDRAWN = {}
