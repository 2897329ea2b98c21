"""Compiles nanobind into the extension, so that the build needs only a C++ compiler."""

from pathlib import Path

import nanobind
from setuptools import Extension, setup

root = Path(nanobind.include_dir()).parent
extension = Extension(
    "kernels",
    ["src/kernels.cpp", str(root / "src" / "nb_combined.cpp")],
    include_dirs=[str(root / "include"), str(root / "ext" / "robin_map" / "include")],
    extra_compile_args=["-std=c++17", "-fvisibility=hidden", "-fno-strict-aliasing"],
)
setup(ext_modules=[extension], packages=[])
