"""A small array library that gets every rule right, unless TOY_VARIANT names other ways to be.

Several are joined by `+`. It shares no code with dlconform, so that the two cannot agree on a
mistake.
"""

import os

from toy import importing, variants
from toy.arrays import Array

__version__ = "1.0"
__all__ = ["Array", "asarray", "convert", "from_dlpack"]

for name in filter(None, os.environ.get("TOY_VARIANT", "").split("+")):
    variants.ALL[name]()


def from_dlpack(x, *, device=None, copy=None):
    return importing.from_dlpack(x, device, copy)


def asarray(x, *, copy=None):
    return importing.asarray(x, copy)


def convert(x, *, fresh=None, kind=None, mutable=False):
    return importing.convert(x, fresh, kind, mutable)
