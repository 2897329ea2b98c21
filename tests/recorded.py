"""The recorded runs, and the accusations that were confirmed without the suite."""

import tomllib
from functools import cache
from typing import NamedTuple

from dlconform_reports import files
from dlconform_reports.causes import causes
from support import ACCUSATIONS, ROOT

RECORDINGS = tomllib.loads((ROOT / "requirements" / "recordings.toml").read_text())


class Accusation(NamedTuple):
    verdict: str
    owner: str
    rule: str
    kind: str


def path_of(name):
    return ROOT / "reports" / "published" / f"{name}.json.gz"


@cache
def recorded(name):
    return files.load(path_of(name))


def accusations(report):
    found = ((cause.first[1].verdict, cause) for cause in causes(report))
    return {Accusation(v, c.owner, c.rule, c.kind) for v, c in found if v in ACCUSATIONS}


def confirmed(file="confirmed-recorded.txt"):
    lines = (ROOT / "tests" / "data" / file).read_text().splitlines()
    words = (line.split() for line in lines if line and not line.startswith("#"))
    return {Accusation(first, " ".join(owner), rule, kind) for first, *owner, rule, kind in words}
