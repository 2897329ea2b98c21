"""Every exchange protocol, by name."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
from collections.abc import Iterator

from dlconform import protocols
from dlconform.devices import Device
from dlconform.protocols.base import ExchangeProtocol


def _discover() -> Iterator[ExchangeProtocol]:
    for found in pkgutil.iter_modules(protocols.__path__, f"{protocols.__name__}."):
        for value in vars(importlib.import_module(found.name)).values():
            is_protocol = inspect.isclass(value) and issubclass(value, ExchangeProtocol)
            if is_protocol and value.__module__ == found.name and not inspect.isabstract(value):
                yield value()


PROTOCOLS = {each.name: each for each in sorted(_discover(), key=lambda p: (p.position, p.name))}


def protocols_on(device: Device) -> list[str]:
    """Name the protocols that can describe this device's memory."""
    return [name for name, each in PROTOCOLS.items() if device.kind in each.device_kinds]
