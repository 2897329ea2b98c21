"""Writes the site's files, and touches no others.

A manifest in the folder lists what builds have written. Only those files are replaced or removed.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from dlconform_reports import disk
from dlconform_reports.errors import BadInput
from dlconform_reports.site import paths

MANIFEST = ".dlconform-site"

#: Makes a file's content when its turn comes, so that only one is in memory at a time.
Maker = Callable[[], str | bytes]


def check_folder(folder: Path) -> None:
    """Refuse now what `build` would refuse after a long run."""
    with _explained(folder):
        nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
        _check_directory(folder, nearest)
        if nearest == folder:
            _check_contents(folder)


def claims(folder: Path, path: Path) -> bool:
    """Tell whether a build in `folder` may write or remove this path, or needs it as a folder."""
    root, real = Path(os.path.realpath(folder)), Path(os.path.realpath(path))
    if not real.is_relative_to(root):
        return root.is_relative_to(real)
    name = real.relative_to(root).as_posix()
    folders = {".", *(pattern.partition("/")[0] for pattern in paths.PATTERNS)}
    return name in (MANIFEST, *folders) or paths.is_site_path(name)


def write(folder: Path, makers: Mapping[str, Maker]) -> None:
    """Write the site's files, and remove those of an earlier build that it no longer has."""
    assert all(map(paths.is_site_path, makers))
    check_folder(folder)
    with _explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
        earlier = _listed(folder)
        # Listed before they are written, so that the next build can clear up after a stopped one.
        _list(folder, earlier | set(makers))
        for name, make in makers.items():
            _replace(folder / name, make())
        for name in earlier - set(makers):
            _remove(folder, name)
        _list(folder, makers)


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = (error.strerror or str(error)).lower()
        raise BadInput(f"cannot write {error.filename or folder}: {cause}") from None


def _check_directory(folder: Path, path: Path) -> None:
    if not path.is_dir():
        raise BadInput(f"cannot write the site to {folder}: {path} is not a directory")
    if not os.access(path, os.W_OK | os.X_OK):
        raise BadInput(f"cannot write the site to {folder}: permission denied in {path}")


def _check_contents(folder: Path) -> None:
    """Refuse a folder with someone else's file or link where a build could write."""
    ours = {MANIFEST, *_listed(folder)}
    for pattern in (MANIFEST, *paths.PATTERNS):
        *directories, last = pattern.split("/")
        places = [folder]
        for part in directories:
            found = [path for place in places for path in _entries(folder, place, part)]
            # A stray file such as notes.txt is in the way of no directory.
            places = [path for path in found if path.is_dir() or "." not in path.name]
            for place in places:
                _check_directory(folder, place)
        for path in (path for place in places for path in _entries(folder, place, last)):
            name = path.relative_to(folder).as_posix()
            if not path.is_file() if name in ours else paths.is_site_path(name):
                raise BadInput(
                    f"cannot write the site to {folder}: dlconform did not write {path}. "
                    "Move it, or choose another folder."
                )


def _entries(folder: Path, place: Path, pattern: str) -> Iterator[Path]:
    for path in sorted(place.glob(pattern)) if "*" in pattern else [place / pattern]:
        if path.is_symlink():
            raise BadInput(f"cannot write the site to {folder}: {path} is a symbolic link")
        if path.exists():
            yield path


def _listed(folder: Path) -> set[str]:
    manifest = folder / MANIFEST
    lines = manifest.read_text("utf-8-sig", "replace").splitlines() if manifest.is_file() else []
    return set(filter(paths.is_site_path, lines))


def _list(folder: Path, names: Iterable[str]) -> None:
    disk.write_atomically(folder / MANIFEST, "".join(f"{name}\n" for name in sorted(names)))


def _replace(path: Path, content: str | bytes) -> None:
    """Replace a file atomically, but without fsync, which is too slow for thousands of files."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".dlconform-{os.urandom(4).hex()}.tmp")
    try:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def _remove(folder: Path, name: str) -> None:
    (folder / name).unlink(missing_ok=True)
    with suppress(OSError):  # Up to the first directory that still holds something.
        for parent in Path(name).parents[:-1]:
            (folder / parent).rmdir()
