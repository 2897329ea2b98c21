"""Gets CuPy's source distribution, without running its build."""

import os
import sys
import tarfile
import zlib
from importlib.util import find_spec
from pathlib import Path, PurePosixPath

from dlconform.simulation.interpreter import Interpreter
from dlconform.simulation.tools import SimulationError, run

LOCAL_COPY = "DLCONFORM_CUPY_SDIST"

# pip will not download a source distribution without asking its build back end for metadata, and
# CuPy's needs a whole CUDA toolkit. This takes the back end's place, and answers from PKG-INFO.
BACK_END = """
import pathlib, shutil

def prepare_metadata_for_build_wheel(metadata_directory, config_settings=None):
    folder = pathlib.Path(metadata_directory, "cupy.dist-info")
    folder.mkdir()
    shutil.copy("PKG-INFO", folder / "METADATA")
    return folder.name
"""


def unpack(version: str, package: str, scratch: Path, interpreter: Interpreter) -> Path:
    """Unpack one package of that release under `scratch`, and return the folder that holds it."""
    local = os.environ.get(LOCAL_COPY)
    archive = Path(local).expanduser() if local else _download(version, scratch, interpreter)
    wanted = PurePosixPath(f"cupy-{version}", package)
    try:
        _extract(archive, wanted, scratch)
    except (OSError, EOFError, tarfile.TarError, zlib.error) as error:
        raise SimulationError(f"could not read CuPy's source from {archive}: {error}") from error
    if not (scratch / wanted).is_dir():
        raise SimulationError(f"{archive} is not the source distribution of CuPy {version}")
    return scratch / wanted.parent


def _extract(archive: Path, wanted: PurePosixPath, destination: Path) -> None:
    with tarfile.open(archive) as members:
        for member in members:
            name = PurePosixPath(member.name)
            inside = name.is_relative_to(wanted) and ".." not in name.parts
            if inside and member.isfile() and (contents := members.extractfile(member)):
                (destination / name).parent.mkdir(parents=True, exist_ok=True)
                (destination / name).write_bytes(contents.read())


def _download(version: str, scratch: Path, interpreter: Interpreter) -> Path:
    back_end = scratch / "back-end" / "setuptools"
    back_end.mkdir(parents=True)
    (back_end / "__init__.py").touch()
    (back_end / "build_meta.py").write_text(BACK_END)
    python = sys.executable if find_spec("pip") else interpreter.executable
    options = ["--no-deps", "--no-binary=cupy", "--no-build-isolation", "--use-pep517", "--quiet"]
    run(
        f"download the source of CuPy {version} ({LOCAL_COPY} may name a local copy)",
        [python, "-m", "pip", "download", *options, f"--dest={scratch}", f"cupy=={version}"],
        variables={"PYTHONPATH": str(back_end.parent)},
    )
    return scratch / f"cupy-{version}.tar.gz"
