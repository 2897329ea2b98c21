"""Builds the extensions for the stable ABI, which free-threaded Python does not have."""

import sysconfig

from setuptools import Extension, setup

STABLE = not sysconfig.get_config_var("Py_GIL_DISABLED")
MODULES = (
    "dlconform.reference._native",
    "dlconform.recording._forwarding",
    "dlconform.watching._native",
)

setup(
    ext_modules=[
        Extension(name, [f"conformance/{name.replace('.', '/')}.c"], py_limited_api=STABLE)
        for name in MODULES
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if STABLE else {},
)
