"""A program that names the GPU, or says why there is none."""

from __future__ import annotations

import ctypes as ct
import json

from dlconform.reference import simulated
from dlconform.reference.cuda import driver


def describe() -> dict[str, str]:
    """Ask the driver which GPU this is."""
    name, version = ct.create_string_buffer(256), ct.c_int()
    try:
        driver("cuDeviceGetName", name, len(name), 0)
        driver("cuDriverGetVersion", ct.byref(version))
    except OSError as error:
        return {"error": str(error)}
    hardware = f"{name.value.decode()}, CUDA {version.value // 1000}.{version.value % 1000 // 10}"
    if simulated.is_loaded():  # Its results must never pass for those of a GPU.
        return {"error": f"the driver is the simulation ({hardware})"}
    return {"hardware": hardware}


if __name__ == "__main__":
    print("\n" + json.dumps(describe()))
