"""Builds the extension for the stable ABI, which free-threaded Python does not have."""

import sysconfig

from setuptools import Extension, setup

STABLE = not sysconfig.get_config_var("Py_GIL_DISABLED")
SOURCE = "conformance/dlconform/reference/_native.c"

setup(
    ext_modules=[Extension("dlconform.reference._native", [SOURCE], py_limited_api=STABLE)],
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if STABLE else {},
)
