"""Every way for the library to be other than sound."""

import atexit
import ctypes
import mmap
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from threading import current_thread, main_thread

import numpy as np

from toy import abi, exporting, importing
from toy.arrays import Array
from toy.faults import (
    FAULTS,
    IGNORES_REQUEST,
    abort_at_exit,
    exported,
    imported,
    is_permuted,
    misread_if,
    native,
)
from toy.kinds import KINDS
from toy.patching import after, around, instead, nothing, throw, together

PENDING = []


def release_at_the_next_call():
    release, construct = importing.release, Array.__init__

    def catch_up(self, *args):
        while PENDING:
            release(*PENDING.pop())
        construct(self, *args)

    importing.release = lambda *args, queue=PENDING: queue.append(args)
    Array.__init__ = catch_up


def through_byte_offset(t, x, copy):
    offset = t.data % 256 + 256 if t.data else 0
    return {"data": t.data - offset, "byte_offset": offset}


def only_compact(array, *_):
    if not array.data.flags.c_contiguous:
        raise BufferError("only compact data")


def copy_and_release_at_once(finish, array, copy):
    if copy is False:
        raise ValueError("it always copies")
    return finish(array, True)


def freeze_in_protected_pages(x):
    pages = mmap.mmap(-1, x.data.nbytes)
    data = np.ndarray(x.shape, x.data.dtype, pages)
    data[...] = x.data
    data.setflags(write=False)
    ctypes.CDLL(None).mprotect(ctypes.c_void_p(data.ctypes.data), data.nbytes, mmap.PROT_READ)
    x.data = data


def widen_bools(build, t):
    if (t.code, t.bits) != (6, 32):
        return build(t)
    t.code = 1
    return Array(build(t).data != 0)


def only_its_own(from_dlpack, x, *arguments):
    if not isinstance(x, Array):
        raise TypeError("it takes only its own arrays")
    return from_dlpack(x, *arguments)


def without_table():
    del Array.__dlpack_c_exchange_api__


def only_a_later_table():
    """Only the version of such a table may be read, so its entries are NULL."""
    later = (ctypes.c_uint32 * 14)(2, 0)
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    Array.kept = later, b"dlpack_exchange_api"
    Array.__dlpack_c_exchange_api__ = make(("PyCapsule_New", ctypes.pythonapi))(*Array.kept, None)


def data_in_a_buffer(interface, x):
    entries = interface(x)
    if not (x.data.flags.c_contiguous and x.data.size):
        return entries
    return {**entries, "data": x.data.data, "offset": 0, "version": 4}


#: Unusual, but within the specifications.
LEGAL = {
    "releases-late": release_at_the_next_call,
    "only-compact": after(importing, "finish", only_compact),
    "byte-offset": exported(through_byte_offset),
    "only-legacy": together(
        instead(exporting, "choose_version", nothing),
        instead(importing, "request", lambda x: x.__dlpack__()),
        without_table,
    ),
    "only-a-later-table": only_a_later_table,
    "data-in-a-buffer": around(exporting, "interface", data_in_a_buffer),
    "knows-no-struct": instead(importing, "from_struct", lambda x: np.array(None)),
    "protects-pages": instead(Array, "freeze", freeze_in_protected_pages),
    "wide-bools": around(importing, "build", widen_bools),
    "takes-only-its-own": around(importing, "from_dlpack", only_its_own),
    "always-copies": around(importing, "finish", copy_and_release_at_once),
}


def order(t):
    return sorted(range(t.ndim), key=lambda axis: -abs(t.strides[axis]))


def pack_high_nibble_first(t, x, copy):
    if t.bits != 4:
        return None
    pairs = np.append(x.data, [0] * (x.data.size % 2)).astype("uint8").reshape(-1, 2)
    packed = pairs[:, 0] << 4 | pairs[:, 1]
    return {"owner": packed, "data": packed.ctypes.data, "flags": t.flags & ~abi.IS_PADDED}


#: Faults that show only in a corner.
RARE = {
    "high-nibble-first": exported(pack_high_nibble_first),
    "ignores-buffer-flags": native(IGNORES_REQUEST),
    "permuted-rank-4": misread_if(lambda t: t.ndim == 4 and order(t) == [2, 0, 3, 1]),
    "permuted-rank-5": misread_if(lambda t: t.ndim >= 5 and is_permuted(t)),
    "permuted-int16": misread_if(lambda t: (t.code, t.bits) == (0, 16) and is_permuted(t)),
    "only-uint32": imported(lambda t: {"code": 0} if (t.code, t.bits) == (1, 32) else None),
    "long-reversed-axis-aborts": imported(lambda t: is_reversed(t, 4) and os.abort()),
    "two-faults": together(
        misread_if(lambda t: t.ndim == 2 and is_permuted(t)),
        imported(lambda t: t.ndim == 3 and is_permuted(t) and os.abort()),
    ),
}


def on_request(condition, harm):
    """Do harm to the imports for which `condition(data, copy)` holds."""

    def finish(original, array, copy):
        return (
            original(*harm(array, copy)) if condition(array.data, copy) else original(array, copy)
        )

    return around(importing, "finish", finish)


def zeroed(array, copy):
    return array.view(np.zeros_like), copy


def releases_on_one_thread(release, *arguments):
    return release(*arguments) if current_thread() is main_thread() else None


def keeps_for_a_device(dlpack, x, stream, version, device, copy):
    return dlpack(x, stream, version, device, None if device else copy)


def is_inner(data):
    """Whether a view has rank 4, and leaves out some of its base."""
    return data.ndim == 4 and data.size < np.size(data.base)


#: Faults that need a size, or two or three things at once.
COMBINED = {
    "copies-frozen-arrays": together(
        FAULTS["aliasing.export.everyday-copies"],
        around(
            exporting,
            "to_numpy",
            lambda convert, x, fresh, *rest: convert(x, fresh or not x.data.flags.writeable, *rest),
        ),
    ),
    "large-float16-is-copied": on_request(
        lambda data, copy: copy is False and data.dtype == "float16" and data.nbytes > 2**20,
        lambda array, copy: (array, True),
    ),
    "short-strides": imported(
        lambda t: t.strides and {"strides": tuple(s % 2**16 if s > 0 else s for s in t.strides)}
    ),
    "short-extents": exported(lambda t, *_: {"shape": [n % 2**8 for n in t.shape]}),
    "strided-bools": on_request(lambda data, _: data.dtype == bool and not data.flags.forc, zeroed),
    "read-only-and-reversed": on_request(
        lambda data, _: not data.flags.writeable and min(data.strides, default=0) < 0, zeroed
    ),
    "half-aligned-complex": on_request(
        lambda data, _: data.dtype == "complex128" and data.ctypes.data % 16, zeroed
    ),
    "picky-and-wrong-on-large-int16": together(
        LEGAL["only-compact"],
        on_request(lambda data, _: data.dtype == "int16" and data.size > 2**16, zeroed),
    ),
    "shares-strided-views": around(
        exporting, "describe", lambda describe, x, copy: describe(x, x.data.flags.forc and copy)
    ),
    "keeps-for-a-device": around(exporting, "dlpack", keeps_for_a_device),
    "views-lose-the-flag": exported(lambda t, x, _: None if x.data.flags.forc else {"flags": 0}),
    "imports-leave-broadcast": exported(
        lambda t, x, _: {"strides": [0] * len(t.shape)} if hasattr(x.data.base, "owner") else None
    ),
    "null-strides-lose-the-offset-at-rank-4": imported(
        lambda t: {"byte_offset": 0} if t.ndim == 4 and t.strides is None else None
    ),
    "offset-views-of-rank-4-lose-their-sign": exported(
        lambda t, x, _: {"strides": [max(s, 0) for s in t.strides]} if is_inner(x.data) else None
    ),
    "keeps-for-a-device-in-a-legacy-transpose": around(
        exporting,
        "dlpack",
        lambda f, x, stream, version, device, copy: f(
            x,
            stream,
            version,
            device,
            None if device and not version and x.data.flags.fnc else copy,
        ),
    ),
    "leaks-on-other-threads": around(importing, "release", releases_on_one_thread),
}


def is_reversed(t, longer_than=1):
    axes = zip(t.shape, t.strides or (), strict=False)
    return 0 not in t.shape and any(n > longer_than and stride < 0 for n, stride in axes)


def on_reversed(action):
    return imported(lambda t: action() if is_reversed(t) else None)


def hang():
    if marker := os.environ.get("TOY_MARKER"):
        Path(marker).touch()
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    time.sleep(3600)


def flood(t):
    noise = b'{"outcome": {"status": "ok"}}\n\x1b[2J\xff' * 3000
    os.write(1, noise)
    os.write(2, noise)


def flood_for_ever():
    while True:
        os.write(2, b"x" * 4096)


def abort_rudely():
    os.write(2, b"\x1b]0;title\x07[bold]last words[/bold] \xff\n")
    os.abort()


def abort_and_leave_a_child():
    if os.fork() == 0:
        time.sleep(3600)
    os.abort()


def hang_with_a_child():
    subprocess.Popen([sys.executable, "-c", "import time; time.sleep(3600)"])
    hang()


def kill_every_third(t):
    """Counted across processes, in a file."""
    with Path(os.environ["TOY_MARKER"]).open("ab") as tally:
        tally.write(b".")
        count = tally.tell()
    if count % 3 == 0:
        kill()


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def abort_once(t):
    """As if killed from outside."""
    marker = Path(os.environ["TOY_MARKER"])
    if t.ndim == 3 and not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)


def slow_once(t):
    """Take two seconds over the hundredth import of a process."""
    PENDING.append(None)
    if len(PENDING) == 100:
        time.sleep(2)


def hang_if_forked():
    importer = os.getpid()
    around(Array, "__init__", lambda init, *a: init(*a) if os.getpid() == importer else hang())()


def hang_on_a_release_within_a_release(release, *args, depth=PENDING):
    if depth:
        hang()
    depth.append(None)
    release(*args)
    depth.pop()


def hang_at_a_forks_exit():
    importer = os.getpid()
    atexit.register(lambda: os.getpid() == importer or hang())


#: Ways to be hard on the engine.
UNRULY = {
    "aborts": on_reversed(abort_rudely),
    "segfaults": on_reversed(lambda: ctypes.string_at(8)),
    "exits": on_reversed(lambda: os._exit(0)),
    "hangs": on_reversed(hang),
    "sleeps": on_reversed(lambda: time.sleep(3600)),
    "hangs-with-a-child": on_reversed(hang_with_a_child),
    "leaves-a-child": on_reversed(abort_and_leave_a_child),
    "floods": imported(flood),
    "floods-for-ever": on_reversed(flood_for_ever),
    "always-aborts": imported(lambda t: os.abort()),
    "always-hangs": imported(lambda t: hang()),
    "hangs-on-integers": imported(lambda t: hang() if t.code in (0, 1) else None),
    "slow-once": imported(slow_once),
    "always-slow": imported(lambda t: time.sleep(0.001)),
    "always-very-slow": imported(lambda t: time.sleep(0.05)),
    "always-hangs-exporting": around(exporting, "pack", lambda *_: hang()),
    "allocates-for-ever": on_reversed(lambda: [b"x" * 2**22 for _ in range(2**9)] and hang()),
    "kills-itself": on_reversed(kill),
    "killed-often": imported(kill_every_third),
    "killed-once": imported(abort_once),
    "aborts-at-exit-after-dlpack": imported(abort_at_exit),
    "caches-much": imported(lambda t: PENDING.append(b"x" * 2**20)),
    "deadlocks": around(importing, "release", hang_on_a_release_within_a_release),
    "hangs-if-forked": hang_if_forked,
    "hangs-at-a-forks-exit": hang_at_a_forks_exit,
    "raises-at-import": lambda: throw(ImportError("libtoy.so: \x1b[31mcannot open")),
    "aborts-at-import": abort_rudely,
    "exits-at-import": lambda: sys.exit(0),
}

ALL = {"ignores-strides": imported(lambda t: {"strides": None})}
ALL |= {**FAULTS, **KINDS, **LEGAL, **RARE, **COMBINED, **UNRULY}
