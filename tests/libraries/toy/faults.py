"""One planted fault for each rule, under the rule's id."""

import atexit
import ctypes
import functools
import itertools
import os
import time
import weakref
from copy import copy as duplicate
from functools import partial

import numpy as np
import toy_native

from toy import abi, exporting, importing, table
from toy.arrays import Array
from toy.patching import after, around, instead, nothing, throw, together

KEPT = []
OWNERS = weakref.WeakValueDictionary()
CALLS = itertools.count()
NO_GIL, NO_SHUTDOWN_CHECK, CLEARS_ERROR, IGNORES_RENAMING, NO_DESTRUCTOR, LEAKS = range(1, 7)
IGNORES_REQUEST, WRONG_FORMAT, ALWAYS_A_FORMAT = range(7, 10)


def native(flaw):
    return partial(toy_native.set_flaw, flaw)


def exported(change):
    """Change the description of every export: `change(t, x, copy)`."""
    return after(exporting, "describe", change)


def imported(change):
    """Change what is read from every capsule: `change(t)`."""
    return after(importing, "unpack", lambda t, *_: change(t))


def restrided(change):
    return imported(lambda t: t.strides and {"strides": tuple(map(change, t.strides))})


def is_permuted(t):
    strides = [s for n, s in zip(t.shape, t.strides or (), strict=False) if n > 1]
    return min(strides, default=0) > 0 and strides != sorted(strides, reverse=True)


def never_copying(original, x, copy):
    return original(x, None)


class Wiper:
    """Stands for freeing the memory of an array that others still use."""

    def __init__(self, data):
        self.data = data

    def __del__(self):
        if self.data.flags.writeable:
            self.data[...] = 0


def wipe_with_source(t, x, copy):
    x.wiper = getattr(x, "wiper", None) or Wiper(x.data)


def wipe_at_first_of_several_releases(t, x, copy):
    x.exports = getattr(x, "exports", 0) + 1
    return {"wiper": Wiper(x.data)} if x.exports > 1 else None


def live_metadata(t, x, copy):
    x.last_export = t


def transpose_export_too(original, x):
    original(x)
    if hasattr(x, "last_export"):
        x.last_export.extents[:2] = x.shape


def grow_and_free(original, x):
    old = x.data
    original(x)
    old[...] = 0


def grow_in_place(x):
    x.data = np.lib.stride_tricks.as_strided(x.data, (2 * x.data.size,), x.data.strides[-1:])


def unrenamed(capsule):
    KEPT.append(capsule)
    name = abi.capsule_name(capsule)
    return abi.capsule_pointer(capsule, name), name.endswith(b"versioned")


def release_twice(original, *args):
    original(*args)
    original(*args)


def release_early(t):
    importing.release(t.owner.managed, t.owner.deleter)
    t.owner.deleter = None


def one_owner_for_each_address(t):
    """Have a later import of the same memory take the place of an earlier one."""
    if earlier := OWNERS.get(t.data):
        earlier.deleter = None
    OWNERS[t.data] = t.owner


def leak_on_refusal(original, t):
    try:
        return original(t)
    except BufferError:
        t.owner.deleter = None
        raise


def call_null(original, managed, deleter):
    return original(managed, deleter or 8)


def unheld_buffer(x):
    return np.asarray(importing.Holder(x, np.asarray(memoryview(x)).__array_interface__))


def views_do_not_hold(original, x, function):
    view = original(x, function)
    view.data = np.asarray(importing.Holder(None, view.data.__array_interface__))
    return view


def abort_at_exit(t):
    owner = weakref.ref(t.owner)
    atexit.register(lambda: owner() and os.abort())


def rebinding_increment(x):
    x.data = x.data + 1


def rebinding_in_views(original, x):
    if x.data.flags.c_contiguous and len(x.data) != 1:
        return original(x)
    return rebinding_increment(x)


def fill_the_gaps(x, number):
    flat = np.lib.stride_tricks.as_strided(x.data, (x.data.size,), (x.data.itemsize,))
    (flat if min(x.data.strides, default=0) > 0 else x.data)[...] = number
    x.data[...] = number


def touch(array, t):
    if array.data.size:
        ctypes.memmove(t.data, array.data.tobytes()[:1], 1)


def read_ahead(array, t):
    ctypes.string_at(t.data, array.data.nbytes + 64)


def drop_flag(t, *_):
    return {"flags": t.flags & ~abi.READ_ONLY}


def legacy_without_flags(original, t):
    t.flags = t.flags if t.version else 0
    return original(t)


def drop_flag_of_imports(t, x, copy):
    return drop_flag(t) if hasattr(x.data.base, "owner") else None


def narrow(original, array, copy):
    return (
        Array(array.data.astype("float32")) if array.dtype == "float64" else original(array, copy)
    )


def gather_by_32_bit_offsets(array, _):
    data = array.data
    if data.ndim and (len(data) - 1) * data.strides[0] >= 2**32 > data.strides[0]:
        rows = np.arange(len(data)) * data.strides[0] % 2**32 // data.strides[0]
        array.data = data[rows]


def ignore_byte_order(original, array, copy):
    return original(array.view(lambda data: data.view(data.dtype.newbyteorder("="))), copy)


def quiet_nans(original, array, copy):
    return Array(array.data * 1) if array.dtype == "float32" else original(array, copy)


def swallow_errors(original, x):
    try:
        return original(x)
    except MemoryError:
        raise ValueError("could not import") from None


class CopiedOnUse(Array):
    def __init__(self, array):
        vars(self).update(vars(array))
        self.source = vars(self).pop("data")

    @functools.cached_property
    def data(self):
        return np.array(self.source)


def copy_strided(original, array, copy):
    return original(array, copy or not array.data.flags.c_contiguous)


def value_error(original, *args):
    try:
        return original(*args)
    except BufferError as error:
        raise ValueError(*error.args) from None


def misread_if(condition):
    return imported(lambda t: {"strides": None} if condition(t) else None)


def misaligned_rounds_down(t):
    return {"data": t.data - t.data % 16}


def reversed_and_permuted(t):
    strides = t.strides or ()
    magnitudes = [abs(stride) for stride in strides]
    if 0 not in t.shape and min(strides, default=0) < 0 and magnitudes != sorted(magnitudes)[::-1]:
        return {"strides": (0,) * t.ndim}
    return None


def cached(key):
    """Give the result of the first call that had the same key."""
    results = {}
    return lambda original, *args: results.setdefault(key(*args), original(*args))


def in_whole_elements(finish, array, copy):
    data = array.data
    strides = [stride - stride % data.itemsize for stride in data.strides]
    return finish(array.view(lambda _: np.lib.stride_tricks.as_strided(data, None, strides)), copy)


def zeros_if_unaligned(finish, array, copy):
    return finish(array if array.data.flags.aligned else array.view(np.zeros_like), copy)


def records_as_bytes(finish, array, copy):
    return finish(Array(array.data.view("uint8")) if array.data.dtype.names else array, copy)


def through_a_global(stage, *arguments):
    """Keep the result where the next call will put its own, as a static struct would."""
    through_a_global.scratch = stage(*arguments)
    time.sleep(1e-4)
    return duplicate(through_a_global.scratch)


def entries(change):
    """Change what is read from every array interface: `change(entries)` gives new entries."""
    return around(importing, "entries_of", lambda read, x: {**read(x), **(change(read(x)) or {})})


def table_on_instances():
    capsule = Array.__dlpack_c_exchange_api__
    del Array.__dlpack_c_exchange_api__

    def construct(original, x, *arguments):
        original(x, *arguments)
        x.__dlpack_c_exchange_api__ = capsule

    around(Array, "__init__", construct)()


def trust_any_table(request, x):
    if not isinstance(x, Array) and hasattr(x, "__dlpack_c_exchange_api__"):
        address = abi.capsule_pointer(x.__dlpack_c_exchange_api__, b"dlpack_exchange_api")
        ctypes.PYFUNCTYPE(ctypes.c_int)(abi.words(address + 24, 1)[0])(ctypes.py_object(x))
    return request(x)


def wrong_class_if_shared(original, x, copy):
    try:
        return original(x, copy)
    except BufferError as error:
        raise (RuntimeError(*error.args) if copy is False else error) from None


def cannot_share_strided(finish, array, copy):
    if copy is False and not array.data.flags.c_contiguous:
        raise RuntimeError("it takes a copy")
    return copy_strided(finish, array, copy)


def type_error_without_methods(original, x, *arguments):
    return original(x, *arguments) if hasattr(x, "__dlpack__") else throw(TypeError("no array"))


def untrue_struct_flags(original, x):
    capsule = original(x)
    ctypes.c_int.from_address(abi.capsule_pointer(capsule, None) + 16).value |= 1
    return capsule


def read_the_first_extent(tensor):
    return ctypes.c_int64.from_address(abi.words(tensor + 24, 1)[0]).value


def follow_the_strides(original, x):
    """Read the first stride of a buffer, whether or not it has any."""
    view = (ctypes.c_void_p * 10)()
    ctypes.pythonapi["PyObject_GetBuffer"](ctypes.py_object(x), view, 0x11C)
    ctypes.c_int64.from_address(view[7] or 0).value  # noqa: B018
    ctypes.pythonapi["PyBuffer_Release"](view)
    return original(x)


def total_of_aligned_part(total, x):
    """Skip the elements before the first 64-byte boundary, in an import."""
    skipped = -x.data.ctypes.data % 64 // x.data.itemsize if x.data.base is not None else 0
    return total(x.view(lambda data: data.ravel()[skipped:]))


def total_of_bytes(total, x):
    return total(Array(x.data.view("uint8")) if x.dtype == "bool" else x)


def copy_as_it_reads(tolist, x):
    x.data = np.array(x.data)
    return tolist(x)


def unfreeze_source(asarray, x, copy):
    if isinstance(x, np.ndarray):
        x.setflags(write=True)
    return asarray(x, copy)


def give_up(borrowed):
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(borrowed))


def give_up_the_source_of_a_copy(array, x, dtype, copy):
    if copy:
        give_up(x)
    return array(x, dtype, copy)


def give_up_the_array(from_method, x):
    give_up(x.__array__())
    return from_method(x)


def copy_if_frozen(array, x, dtype, copy):
    return array(x, dtype, copy or not x.data.flags.writeable)


def hold_only_the_exporter(x):
    return np.asarray(importing.Holder(x, x.__array__().__array_interface__))


def in_views(change):
    """Change the export of each view: `change(t, x)` gives new fields. `x.whole` is its base."""
    return together(
        after(Array, "view", lambda view, x, _: {"whole": x.data}),
        exported(lambda t, x, _: hasattr(x, "whole") and change(t, x)),
    )


def with_keywords(change):
    """Change the library's own keywords: `change(fresh, kind, mutable)` gives what it obeys."""
    return around(exporting, "converted", lambda f, data, *given: f(data, *change(*given)))


FAULTS = {
    "ownership.export.outlives-source": exported(wipe_with_source),
    "ownership.export.source-usable": exported(lambda t, x, _: {"wiper": Wiper(x.data)}),
    "ownership.export.releases": native(LEAKS),
    "ownership.export.unconsumed-capsule": native(NO_DESTRUCTOR),
    "ownership.export.consumed-capsule": native(IGNORES_RENAMING),
    "ownership.export.independent-exports": exported(wipe_at_first_of_several_releases),
    "ownership.export.borrow": exported(wipe_with_source),
    "ownership.export.foreign-thread": native(NO_GIL),
    "ownership.export.after-shutdown": native(NO_SHUTDOWN_CHECK),
    "ownership.export.pending-exception": native(CLEARS_ERROR),
    "ownership.export.metadata-stable": together(
        exported(live_metadata), around(Array, "transpose_in_place", transpose_export_too)
    ),
    "ownership.export.storage-stable": around(Array, "grow", grow_and_free),
    "ownership.export.concurrent": around(exporting, "describe", through_a_global),
    "ownership.export.references": around(exporting, "array", give_up_the_source_of_a_copy),
    "ownership.import.renames-capsule": instead(importing, "consume", unrenamed),
    "ownership.import.releases-once": around(importing, "release", release_twice),
    "ownership.import.no-leak": around(
        importing.Holder,
        "__init__",
        lambda original, self, x, entries: KEPT.append(entries) or original(self, x, entries),
    ),
    "ownership.import.no-early-release": imported(release_early),
    "ownership.import.independent-imports": imported(one_owner_for_each_address),
    "ownership.import.releases-on-refusal": around(importing, "build", leak_on_refusal),
    "ownership.import.null-deleter": around(importing, "release", call_null),
    "ownership.import.used-capsule": instead(importing, "consume", unrenamed),
    "ownership.import.resize": instead(Array, "grow", grow_in_place),
    "ownership.import.holds-buffer": instead(importing, "from_buffer", unheld_buffer),
    "ownership.import.sole-owner": instead(importing, "from_method", hold_only_the_exporter),
    "ownership.import.concurrent": around(importing, "build", through_a_global),
    "ownership.import.references": around(importing, "from_method", give_up_the_array),
    "ownership.pair.drop-order": around(Array, "view", views_do_not_hold),
    "ownership.pair.temporary": exported(wipe_with_source),
    "ownership.pair.no-leak": imported(lambda t: KEPT.append(bytearray(64))),
    "ownership.pair.round-trip-chain": instead(
        importing, "from_dlpack", lambda x, *_: Array(np.from_dlpack(x.data))
    ),
    "ownership.pair.clean-exit": imported(abort_at_exit),
    "aliasing.export.zero-copy": instead(exporting, "needs_copy", lambda x: True),
    "aliasing.export.copy-true": around(exporting, "describe", never_copying),
    "aliasing.export.copy-false": around(
        exporting, "describe", lambda describe, x, copy: describe(x, copy or not x.data.flags.forc)
    ),
    "aliasing.export.no-hidden-copy": around(
        exporting, "describe", lambda describe, x, copy: describe(x, copy or None)
    ),
    "aliasing.export.everyday-copies": around(exporting, "array", copy_if_frozen),
    "aliasing.export.copied-flag": exported(lambda t, *_: {"flags": t.flags & ~abi.IS_COPIED}),
    "aliasing.export.in-place": instead(Array, "increment", rebinding_increment),
    "aliasing.import.zero-copy": instead(importing, "finish", lambda x, _: x.view(np.array)),
    "aliasing.import.copy-true": instead(importing, "finish", lambda x, _: x),
    "aliasing.import.copy-false": around(importing, "finish", copy_strided),
    "aliasing.import.in-place": instead(Array, "increment", rebinding_increment),
    "aliasing.import.no-stray-write": instead(Array, "fill", fill_the_gaps),
    "aliasing.import.after-reading": around(Array, "tolist", copy_as_it_reads),
    "aliasing.export.after-reading": around(Array, "tolist", copy_as_it_reads),
    "aliasing.pair.write-through": around(Array, "increment", rebinding_in_views),
    "aliasing.pair.copied-at-once": instead(importing, "finish", lambda x, _: CopiedOnUse(x)),
    "aliasing.pair.copy-true": instead(importing, "finish", lambda x, _: x),
    "aliasing.pair.copy-false": around(
        importing, "finish", lambda finish, x, copy: finish(x, copy or x.data.ctypes.data % 64)
    ),
    "writability.export.flag": exported(drop_flag),
    "writability.export.unsignalled": around(exporting, "pack", legacy_without_flags),
    "writability.export.needless-read-only": exported(lambda t, *_: {"flags": abi.READ_ONLY}),
    "writability.import.accepts-read-only": imported(
        lambda t: t.flags & abi.READ_ONLY and throw(BufferError("read-only"))
    ),
    "writability.import.honours-read-only": imported(drop_flag),
    "writability.import.keeps-writable": imported(lambda t: {"flags": abi.READ_ONLY}),
    "writability.import.protected-pages": after(importing, "build", touch),
    "writability.import.re-export": exported(drop_flag_of_imports),
    "writability.import.source-flags": around(importing, "asarray", unfreeze_source),
    "writability.pair.read-only-source": imported(drop_flag),
    "writability.pair.laundering": exported(drop_flag_of_imports),
    "layout.export.values": exported(lambda t, *_: {"strides": [max(s, 0) for s in t.strides]}),
    "layout.pair.lazy-views": instead(exporting, "needs_copy", lambda x: False),
    "layout.export.lazy-views": instead(exporting, "needs_copy", lambda x: False),
    "layout.export.strides-present": exported(
        lambda t, x, _: {"strides": None} if x.data.flags.c_contiguous else None
    ),
    "layout.export.empty-null": exported(lambda t, *_: {"data": t.owner.ctypes.data}),
    "layout.export.inexpressible": instead(exporting, "needs_copy", lambda x: x.negated),
    "layout.export.large": exported(lambda t, *_: {"shape": [n % 2**32 for n in t.shape]}),
    "layout.export.repeated": exported(
        lambda t, *_: {"strides": [0] * len(t.shape)} if next(CALLS) == 1024 else None
    ),
    "layout.import.repeated": imported(
        lambda t: {"strides": (0,) * t.ndim} if next(CALLS) == 256 else None
    ),
    "layout.import.compact": imported(lambda t: {"strides": t.strides or (0,) * t.ndim}),
    "layout.import.size-one-strides": imported(
        lambda t: 1 in t.shape and max(t.strides) > 6 and throw(BufferError("not compact"))
    ),
    "layout.import.permuted": misread_if(is_permuted),
    "layout.import.stepped": misread_if(lambda t: t.strides and t.strides[-1] > 1),
    "layout.import.negative-strides": restrided(lambda stride: max(stride, 0)),
    "layout.import.broadcast": restrided(lambda stride: stride or 1),
    "layout.import.byte-offset": imported(lambda t: {"byte_offset": 0}),
    "layout.import.misaligned": imported(misaligned_rounds_down),
    "layout.import.unaligned": around(importing, "finish", zeros_if_unaligned),
    "layout.import.padded": around(importing, "finish", in_whole_elements),
    "layout.import.same-memory": around(
        importing, "build", cached(lambda t: (t.data, t.shape, t.code, t.bits))
    ),
    "layout.export.again": exported(
        lambda t, x, _: {"strides": vars(x).setdefault("first_strides", t.strides)}
    ),
    "dtype.import.lanes": imported(lambda t: {"strides": (0,) * t.ndim} if t.lanes > 1 else None),
    "dtype.import.records": around(importing, "finish", records_as_bytes),
    "protocol.export.array-dtype": around(
        exporting, "array", lambda array, x, dtype, copy: array(x, dtype, copy or None)
    ),
    "layout.import.zero-dim": imported(lambda t: {"shape": t.shape or (1,)}),
    "layout.import.empty": imported(lambda t: {"shape": (0,)} if 0 in t.shape else None),
    "layout.import.mixed": imported(reversed_and_permuted),
    "layout.import.high-rank": imported(
        lambda t: {"shape": t.shape[-8:], "strides": t.strides[-8:]}
    ),
    "layout.import.large": restrided(lambda stride: stride % 2**32),
    "layout.import.far-elements": after(importing, "build", gather_by_32_bit_offsets),
    "layout.import.in-bounds": after(importing, "build", read_ahead),
    "layout.import.computations": around(Array, "total", total_of_aligned_part),
    "layout.import.misaligned-bools": around(
        Array, "total", lambda f, x: total_of_aligned_part(f, x) if x.dtype == "bool" else f(x)
    ),
    "layout.export.rows": in_views(lambda t, x: {"data": x.whole.ctypes.data}),
    "layout.pair.computations": around(Array, "total", total_of_aligned_part),
    "layout.pair.values": misread_if(is_permuted),
    "dtype.export.code": exported(lambda t, x, _: {"code": 2} if x.dtype == "bfloat16" else None),
    "dtype.export.sub-byte": exported(lambda t, *_: {"flags": t.flags & ~abi.IS_PADDED}),
    "dtype.import.sub-byte": imported(lambda t: {"flags": t.flags & ~abi.IS_PADDED}),
    "dtype.import.values": around(importing, "finish", quiet_nans),
    "dtype.import.no-narrowing": around(importing, "finish", narrow),
    "dtype.import.unknown": imported(lambda t: {"lanes": 1}),
    "dtype.import.byte-order": around(importing, "finish", ignore_byte_order),
    "dtype.import.nonzero-bools": around(Array, "total", total_of_bytes),
    "dtype.export.meaning": instead(exporting, "check_gaps", nothing),
    "dtype.pair.meaning": instead(exporting, "check_gaps", nothing),
    "dtype.pair.values": imported(lambda t: {"code": 0} if t.code == 1 else None),
    "protocol.export.methods": exported(lambda *_: {"device": 3}),
    "protocol.export.keywords": instead(
        exporting, "check_device", lambda device: device and throw(BufferError("no dl_device"))
    ),
    "protocol.export.max-version": instead(exporting, "choose_version", lambda _: (1, 3)),
    "protocol.export.versioned": instead(exporting, "choose_version", nothing),
    "protocol.export.dl-device": instead(exporting, "check_device", nothing),
    "protocol.export.cpu-stream": instead(exporting, "check_stream", nothing),
    "protocol.export.buffer-error": around(exporting, "describe", value_error),
    "protocol.export.well-formed": around(
        exporting, "interface", lambda interface, x: {**interface(x), "shape": list(x.shape)}
    ),
    "protocol.export.c-borrow": around(
        table, "borrow", lambda borrow, x, out: KEPT.append(x) or borrow(x, out)
    ),
    "protocol.export.c-allocator": instead(table, "report", nothing),
    "protocol.export.null-fields": native(ALWAYS_A_FORMAT),
    "protocol.export.device-id": together(
        exported(lambda *_: {"device_id": 7}), instead(Array, "__dlpack_device__", lambda x: (1, 7))
    ),
    "protocol.export.flags": exported(lambda t, *_: {"flags": t.flags | 1 << 40}),
    "protocol.export.array-method": around(exporting, "array", lambda f, *given: f(*given).data),
    "protocol.export.array-struct": around(exporting, "array_struct", untrue_struct_flags),
    "protocol.export.copy-error": around(exporting, "describe", wrong_class_if_shared),
    "protocol.export.c-attribute": table_on_instances,
    "protocol.export.c-buffer-error": around(table, "export", value_error),
    "protocol.import.c-major-version": around(importing, "request", trust_any_table),
    "protocol.import.copy-error": around(importing, "finish", cannot_share_strided),
    "protocol.import.accepts-plain": instead(
        importing, "check_version", lambda *_: throw(BufferError("unknown version"))
    ),
    "protocol.import.no-methods": around(importing, "from_dlpack", type_error_without_methods),
    "protocol.import.data-buffer": entries(lambda _: {"offset": 0}),
    "protocol.import.own-buffer": entries(lambda _: {"offset": 0}),
    "protocol.import.descr": entries(
        lambda given: "descr" in given and {"typestr": given["descr"][0][1]}
    ),
    "protocol.import.future-interface": entries(
        lambda given: given["version"] != 3 and throw(ValueError("only version 3"))
    ),
    "protocol.import.array-struct": around(
        importing, "from_struct", lambda read, x: read(x).ravel("K").reshape(read(x).shape)
    ),
    "protocol.import.null-fields": around(importing, "from_buffer", follow_the_strides),
    "protocol.import.suboffsets": instead(
        importing, "gathered", lambda view: np.zeros(view.shape, view.format)
    ),
    "protocol.import.to-host": around(
        importing, "download", lambda f, x, copy: f(x if copy else Array(x.array * 0), copy)
    ),
    "protocol.import.malformed": instead(importing, "check_shape", read_the_first_extent),
    "protocol.import.asks-versioned": instead(importing, "request", lambda x: x.__dlpack__()),
    "protocol.import.old-producer": instead(
        importing, "request", lambda x: x.__dlpack__(max_version=(1, 3))
    ),
    "protocol.import.major-version": instead(importing, "check_version", nothing),
    "protocol.import.minor-version": instead(
        importing, "check_version", lambda *version: version > (1, 3) and throw(BufferError("new"))
    ),
    "protocol.import.unknown-device": instead(importing, "check_device", nothing),
    "protocol.import.device": instead(Array, "__dlpack_device__", lambda x: (3, 0)),
    "protocol.import.mask": instead(importing, "set_mask", nothing),
    "protocol.import.c-table": instead(table, "stream", lambda _: throw(RuntimeError("no stream"))),
    "protocol.import.promises": with_keywords(lambda fresh, *rest: (fresh or None, *rest)),
    "protocol.export.promises": with_keywords(lambda fresh, *rest: (fresh or None, *rest)),
    "protocol.pair.device": around(
        importing,
        "from_dlpack",
        lambda original, x, device, copy: original(x, device, copy).plus(1 if device else 0),
    ),
    "protocol.import.propagates-errors": around(importing, "request", swallow_errors),
}
