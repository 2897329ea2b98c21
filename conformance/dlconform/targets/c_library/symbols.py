"""The names of the hooks. As a program, it loads a library and prints which of them it defines."""

from __future__ import annotations

import ctypes
import json
import os
import sys
from pathlib import Path

INCLUDE_DIR = Path(__file__).with_name("include")

BORROW, READ, DESCRIBE = "dlconform_borrow", "dlconform_read", "dlconform_describe"
CREATE, RELEASE = "dlconform_create", "dlconform_release"
#: In each of these, the hook for versioned tensors comes first.
ADOPTS = ("dlconform_adopt", "dlconform_adopt_legacy")
EXPORTS = ("dlconform_export", "dlconform_export_legacy")
PRODUCES = ("dlconform_produce", "dlconform_produce_legacy")
HOOKS = (BORROW, *ADOPTS, READ, DESCRIBE, RELEASE, CREATE, *EXPORTS, *PRODUCES, "dlconform_version")


def is_legacy(hook: str) -> bool:
    """Say whether a hook deals in DLManagedTensor, which has no version."""
    return hook.endswith("_legacy")


if __name__ == "__main__":
    try:
        library = ctypes.CDLL(sys.argv[1])
        answer: object = {"hooks": [name for name in HOOKS if hasattr(library, name)]}
    except OSError as error:
        answer = {"error": str(error)}
    print("\n" + json.dumps(answer), flush=True)
    os._exit(0)  # The library might print as it is unloaded.
