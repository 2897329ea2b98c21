"""Gives a child process open files of its own in place of those that it has inherited.

An inherited descriptor shares its offset with the parent's, and leads to the parent's file, pipe or
socket. The child also has copies of the parent's buffers, which a read or a seek may flush.
"""

from __future__ import annotations

import fcntl
import os
import stat
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

#: How many bytes a child copies of the files that are open for both reading and writing.
MOST_COPIED = 64 * 2**20


def unshare(keep: Collection[int]) -> None:
    """Replace each descriptor but those to `keep`, so that nothing done with it reaches the parent.

    A file can still be read from where the parent stands in it. Writes go to a private copy, or
    fail if there is too much to copy. Pipes, sockets and terminals become the null device.
    """
    room = MOST_COPIED
    for descriptor, status in sorted(_open(keep).items(), key=lambda each: each[1].st_size):
        flags, mode = fcntl.fcntl(descriptor, fcntl.F_GETFL), status.st_mode
        if flags & os.O_PATH or (stat.S_ISCHR(mode) and not os.isatty(descriptor)):
            continue  # These have no offset, and a driver may need its device.
        stored = stat.S_ISREG(mode) or stat.S_ISDIR(mode) or stat.S_ISBLK(mode)
        access, private = flags & os.O_ACCMODE, None
        with suppress(OSError):
            if stat.S_ISREG(mode) and access == os.O_RDWR and status.st_size <= room:
                room -= status.st_size
                private = _copy_of(descriptor, status.st_size, flags & os.O_APPEND)
            elif stored and access != os.O_WRONLY:
                private = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
            if private is not None:
                os.lseek(private, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
        if private is None:
            private = os.open(os.devnull, os.O_RDWR)
        os.dup2(private, descriptor, os.get_inheritable(descriptor))
        os.close(private)


def _open(but: Collection[int]) -> dict[int, os.stat_result]:
    found = {}
    for descriptor in {int(each.name) for each in Path("/proc/self/fd").iterdir()} - set(but):
        with suppress(OSError):  # The listing's own descriptor is closed by now.
            found[descriptor] = os.fstat(descriptor)
    return found


def _copy_of(descriptor: int, size: int, append: int) -> int:
    copy, done = os.memfd_create("dlconform"), 0
    while done < size and (sent := os.sendfile(copy, descriptor, done, size - done)):
        done += sent
    fcntl.fcntl(copy, fcntl.F_SETFL, append)
    return copy
