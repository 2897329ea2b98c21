"""Prints a digest of what the toy library does by each protocol, without running any rule.

A mutant changes behaviour if a digest differs from the sound library's. Only what another library
could see is digested. Left out are the minor version of a capsule, and all about an exception but
whether it is a BufferError.
"""

import hashlib
import json
import os
import signal
import weakref
from contextlib import suppress
from itertools import product

import numpy as np

import toy
from dlconform.reference import table
from dlconform.reference.consumers import (
    BufferExport,
    CapsuleExport,
    InterfaceExport,
    host_elements_of,
    name_of,
)
from dlconform.reference.memory import aligned, sees_writes
from dlconform.reference.producers import (
    Exporter,
    FutureExporter,
    Interface,
    NullDeleterExporter,
    OldExporter,
    UsedCapsuleExporter,
)
from dlconform.reference.releases import ReleaseCounter

CODES = {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}
VERSION = (1, 4)


def arrays():
    for code in "bhiqBHIQefdFD?":
        yield aligned(np.arange(6).reshape(2, 3).astype(code))
    for view in np.s_[:], np.s_[1:], np.s_[:, ::2], np.s_[::-1], np.s_[0], np.s_[0, 0, 0, ...]:
        yield aligned(np.arange(24, dtype="f4").reshape(2, 3, 4))[view]
    yield from (np.ones((2, 0), "f4"), aligned(np.arange(6, dtype="f4")).reshape(2, 3).T)
    yield np.broadcast_to(np.arange(3, dtype="f4"), (2, 3))


def natives():
    yield from map(toy.Array, arrays())
    plain = np.arange(1, 7, dtype="f4").reshape(2, 3)
    yield from (toy.Array(plain.astype(kind)) for kind in (">f4", "U3"))
    yield toy.Array(np.rec.fromarrays([plain, plain.astype("u1")])["f0"])
    yield toy.Array(plain.copy(), None, True)
    yield toy.Array(plain.copy(), None, True).view(np.transpose)
    for name, stored in ("bfloat16", "u2"), ("float8_e4m3fn", "u1"), ("float4_e2m1fn", "u1"):
        yield toy.Array(plain.astype(stored), name)


def outcome(function, *arguments, **keywords):
    try:
        return function(*arguments, **keywords)
    except Exception as error:
        return "BufferError" if isinstance(error, BufferError) else "another exception"


def exported(x, export):
    """Describe an opened export, and release it."""
    view = export.array()
    found = [export.dtype, export.read_only, view.shape, view.tobytes(), outcome(shares, view, x)]
    if hasattr(export, "managed"):
        major, flags = (
            getattr(export.managed, "version", [0])[0],
            getattr(export.managed, "flags", 0),
        )
        found += [major, flags, export.tensor.device[:], bool(export.tensor.data)]
    export.release()
    return found


def shares(view, x):
    return sees_writes(view, x.numpy)


def lifetime(export, open):
    """Say whether the memory is alive while it is exported, and once it has been released."""
    data = np.ones(3, "f4")
    alive, offer = weakref.ref(data), export(toy.Array(data))
    del data
    held = open(offer) if open else None
    del offer
    before = alive() is not None
    if held:
        held.release()
    return before, alive() is not None


def imported(y, source):
    """Describe an import, what its operations do to the source, and when it is released."""
    found = [y.dtype, y.shape, y.numpy().tobytes(), outcome(shares, source, y)]
    found += [outcome(lambda: y.plus(1).numpy().tobytes()), y.__dlpack_device__()]
    for operation in y.increment, lambda: y.fill(9), y.transpose_in_place, y.freeze, y.grow:
        found += [outcome(operation), source.tobytes(), y.numpy().tobytes()]
        found.append(outcome(lambda: exported(y, CapsuleExport(y.__dlpack__(max_version=VERSION)))))
    return found


def borrowing(take, array, kind=Exporter, dtype=None, **options):
    counter = ReleaseCounter()
    dtype = dtype or (CODES[array.dtype.kind], 8 * array.itemsize, 1)
    y = outcome(take, kind(array, dtype, lend=counter.lend, **options))
    found = [counter.outstanding, y if isinstance(y, str) else imported(y, array)]
    del y
    return [*found, counter.outstanding]


def offers(take, *further):
    for each in {}, {"read_only": True}, {"byte_offset": 64}, *further:
        yield from (borrowing(take, array, **each) for array in arrays())
    odd = [{"dtype": d} for d in ((2, 16, 2), (4, 16, 1), (17, 4, 1), (10, 8, 1), (99, 32, 1))]
    odd += [{"device": (code, 0)} for code in (4, 9)] + [{"strides": None, "version": (1, 1)}]
    odd += [{"kind": kind} for kind in (OldExporter, NullDeleterExporter, UsedCapsuleExporter)]
    odd += [{"kind": FutureExporter, "version": version} for version in ((1, 99), (2, 0))]
    for each, shape in product(odd, ((4,), (2, 2))):
        yield borrowing(take, aligned(np.arange(1, 9, dtype="f4"))[:4].reshape(shape), **each)


def dlpack():
    def export(x, **keywords):
        capsule = x.__dlpack__(**keywords)
        return name_of(capsule), x.__dlpack_device__(), exported(x, CapsuleExport(capsule))

    for version, copy in product((None, (0, 8), (1, 0), (2, 0)), (None, True, False)):
        yield from (outcome(export, x, max_version=version, copy=copy) for x in natives())
    for keywords in {"stream": 1}, {"dl_device": (1, 0)}, {"dl_device": (2, 0)}:
        yield outcome(export, next(natives()), **keywords)
    for version, open in product((None, VERSION), (None, CapsuleExport)):
        yield outcome(lifetime, lambda x, v=version: x.__dlpack__(max_version=v), open)
    for copy in None, True, False:
        yield from offers(lambda x, copy=copy: toy.from_dlpack(x, copy=copy), {"version": None})


def dlpack_c():
    def allocate(dtype, device):
        made = table.Allocation(toy.Array, dtype, (2, 3), device)
        export = made.capsule and CapsuleExport(made.capsule)
        return len(made.errors), export and (export.dtype, export.array().shape)

    for x in natives():
        yield outcome(lambda x=x: exported(x, CapsuleExport(table.table_export(x))))
        yield outcome(lambda x=x: host_elements_of(table.table_borrow(x)).tolist())
    yield outcome(lifetime, table.table_export, CapsuleExport)
    yield from offers(lambda x: table.table_import(toy.Array, x.__dlpack__(max_version=VERSION)))
    for dtype, device in product(((2, 32, 1), (0, 16, 1), (99, 8, 1)), ((1, 0), (9, 0))):
        yield outcome(allocate, dtype, device)
    yield outcome(table.table_stream, toy.Array, (1, 0))


def by_asarray(offer):
    for copy in None, True, False:
        for array in arrays():
            yield outcome(lambda a=array, c=copy: imported(toy.asarray(offer(a), copy=c), a))
    data = np.ones(3, "f4")
    alive, y = weakref.ref(data), outcome(toy.asarray, offer(data))
    del data
    yield alive() is not None
    del y
    yield alive() is not None


def array_interface():
    for x in natives():
        yield outcome(lambda x=x: exported(x, InterfaceExport(x)))
    x = toy.Array(np.ones(3, "f4"))
    alive, _ = weakref.ref(x.data), outcome(InterfaceExport, x)
    yield outcome(x.grow), alive() is not None
    yield from by_asarray(Interface)
    for mask in None, np.ones(2, bool):
        yield outcome(lambda m=mask: hasattr(toy.asarray(Interface(np.ones(2), mask=m)), "mask"))


def buffer():
    for x in natives():
        yield outcome(lambda x=x: exported(x, BufferExport(x)))
    yield outcome(lifetime, lambda x: x, BufferExport)
    yield from by_asarray(memoryview)
    owner = bytearray(8)
    _ = outcome(toy.asarray, owner)
    yield outcome(owner.clear)


def array_method():
    class Offer:
        def __init__(self, array):
            self.__array__ = lambda: array

    for dtype, copy in product((None, np.dtype("f4"), np.dtype("c16")), (None, True, False)):
        for x in natives():
            yield outcome(
                lambda x=x, k=(dtype, copy): exported(x, InterfaceExport(x.__array__(*k)))
            )
    yield from by_asarray(Offer)


def digest_of(protocol):
    """Observe in a child, so that a crash or a hang is one more behaviour."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        signal.alarm(20)
        with suppress(BaseException):
            os.write(writer, hashlib.sha256(repr(list(protocol())).encode()).hexdigest().encode())
        os._exit(0)
    os.close(writer)
    os.waitpid(child, 0)
    return os.read(reader, 64).decode()


if __name__ == "__main__":
    protocols = dlpack, dlpack_c, array_interface, buffer, array_method
    print(json.dumps({each.__name__.replace("_", "-"): digest_of(each) for each in protocols}))
