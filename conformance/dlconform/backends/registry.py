"""Every value of `--device`, by name."""

from __future__ import annotations

import re

from dlconform import plugins
from dlconform.backends.base import Backend
from dlconform.devices import KINDS


def _checked(plugin: plugins.Plugin) -> Backend:
    backend: Backend = plugin.instance_of(Backend)
    if not re.fullmatch(r"[a-z0-9-]+", backend.name):
        raise plugin.error("a device's name has only lower-case letters, digits and hyphens")
    if backend.kind not in KINDS:
        raise plugin.error(f"its `kind` must be {' or '.join(KINDS)}")
    if backend.simulated and not plugin.is_ours:  # Its results would pass for real ones.
        raise plugin.error("reports mark only the results of cuda-sim as simulated")
    return backend


BACKENDS = plugins.by_name(
    ((each.name, each, _checked(each)) for each in plugins.in_group(plugins.DEVICES)), "device"
)
