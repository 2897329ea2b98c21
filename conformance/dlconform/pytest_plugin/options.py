"""The options of `dlconform run` that pytest offers as --dlconform-NAME."""

#: Those that may be repeated, with their settings, and the others, with their types.
REPEATED = {"with": "partners", "rule": "rules", "protocol": "protocols"}
SINGLE = {
    "device": str,
    "python": str,
    "profile": str,
    "seed": int,
    "jobs": int,
    "timeout": float,
    "shard": str,
    "expect": str,
    "fail-on": str,
}
