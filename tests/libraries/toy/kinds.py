"""Faults that give each further kind of finding. tests/data/planted.txt says which gives which."""

import itertools
import os
import warnings
import weakref

import numpy as np

from toy import abi, exporting, importing, table
from toy.arrays import Array
from toy.faults import (
    FAULTS,
    WRONG_FORMAT,
    CopiedOnUse,
    exported,
    imported,
    in_views,
    native,
    release_twice,
    with_keywords,
)
from toy.patching import after, around, instead, nothing, throw, together


def on_import(change):
    """Change every import: `change(data)` gives the array that it is to hold."""
    return together(
        after(importing, "build", lambda array, t: {"data": change(array.data)}),
        after(importing, "asarray", lambda array, *_: {"data": change(array.data)}),
    )


def on_export(change):
    """Change every export: `change(data)` gives the array that it is to describe."""
    return together(
        around(exporting, "describe", lambda describe, x, copy: describe(x.view(change), copy)),
        around(exporting, "plain", lambda plain, x: change(plain(x))),
    )


def scribbled(data):
    if data.flags.writeable:
        data[...] = 0
    return data


def copy_and_scribble(converted, data, fresh, *rest):
    result = converted(data, fresh, *rest)
    if fresh:
        scribbled(data)
    return result


def move_first(to_numpy, x, *given):
    """Gather a whole array in a new block, as a library of chunks would. Leave a part of one."""
    if len(x.data) > 1:
        x.data = np.array(x.data)
    return to_numpy(x, *given)


def forget_gaps(x):
    """Warn that the gaps are lost, and lose them in the array itself too."""
    if vars(x).pop("gaps", None) is not None:
        warnings.warn("the gaps are filled", stacklevel=1)


def rebind_source(t, x, copy):
    x.data = x.data * 0


def rebind_after(original, x, *arguments):
    array = original(x, *arguments)
    if isinstance(x, Array):
        x.data = x.data * 0
    return array


def empty_if_refused(original, *arguments):
    try:
        return original(*arguments)
    except BufferError:
        return Array(np.empty(0))


def release_if_refused(times):
    def unpack(original, managed, versioned):
        if versioned and abi.words(managed, 1, "I") != (1,):
            for _ in range(times):
                importing.release(managed, *abi.words(managed + 16, 1, "Q"))
            raise BufferError("unknown major version")
        return original(managed, versioned)

    return around(importing, "unpack", unpack)


def freeze_source(original, x, *arguments):
    array = original(x, *arguments)
    getattr(x, "freeze", nothing)()
    return array


def remember_flags(t, x, copy):
    return {"flags": vars(x).setdefault("first_flags", t.flags & abi.READ_ONLY)}


def any_dtype_is_float32(original, t):
    return (
        original(t) if (t.code, t.bits) in [each[:2] for each in abi.DTYPES.values()] else "float32"
    )


def narrow_in_spite_of_copy(finish, array, copy):
    return Array(array.data.astype("float32")) if array.dtype == "int32" else finish(array, copy)


def copy_on_use(finish, array, copy):
    return CopiedOnUse(array) if copy and array.data.size > 1000 else finish(array, copy)


def refuse_own(original, x, *arguments):
    if isinstance(x, Array) and (x.dtype != "float32" or not x.data.flags.c_contiguous):
        raise BufferError("not this one")
    return original(x, *arguments)


def cannot_compute(plus, x, number):
    return throw(RuntimeError("no kernel")) if hasattr(x.data.base, "owner") else plus(x, number)


def adopt_as_list(managed, out):
    array = [importing.build(importing.unpack(managed, True))]
    abi.incref(array)
    abi.store(out, id(array))


def adopt_any_version(adopt, managed, out):
    if abi.words(managed, 1, "I") == (1,):
        return adopt(managed, out)
    abi.incref(array := Array(np.empty(0)))
    return abi.store(out, id(array))


def never_released(t):
    t.owner.deleter = None


DELETERS, IMPORTS = {}, itertools.count(1)


def released_with_the_first_to_go(t):
    """Keep the deleters by the address of the data, and call them all when any import goes."""
    pending = DELETERS.setdefault(t.data, [])
    pending.append((t.owner.managed, t.owner.deleter))
    t.owner.deleter = None

    def release_all():
        while pending:
            importing.release(*pending.pop())

    weakref.finalize(t.owner, release_all)


def third_is_released_twice(t):
    if next(IMPORTS) % 3 == 0:
        weakref.finalize(t.owner, importing.release, t.owner.managed, t.owner.deleter)


def kept_copy(x):
    x.copied = Array(x.data.copy(), x.dtype, x.negated)
    return x.copied


def interface_with(**entries):
    return around(exporting, "interface", lambda interface, x: {**interface(x), **entries})


def takes_the_rank_as_unsigned(original, tensor):
    """Quote the shape in an error, as far as the message has room for it."""
    rank, shape = *abi.words(tensor + 16, 1, "I"), *abi.words(tensor + 24, 1)
    if rank > 2**31:
        raise BufferError(f"too many axes: {abi.words(shape, 100)}")
    original(tensor)


def dies_without_a_shape(read, x):
    return read(x) if "shape" in x.__array_interface__ else os.abort()


def dies_on_a_bad_format(read, x):
    return read(x) if memoryview(x).format else os.abort()


def dies_without_an_array(read, x):
    return read(x) if x.__array__() is not None else os.abort()


def rebinding_and_freeing(x):
    old, x.data = x.data, np.array(x.data + 1, x.data.dtype)
    old[...] = 77


def rebinding_after_one_element(x):
    new = x.data + 1
    x.data[(0,) * x.data.ndim] += 1
    x.data = new


def freeing_as_it_reads(tolist, x):
    old, x.data = x.data, np.array(x.data)
    old[...] = 77
    return tolist(x)


def converting(source, target, read_as=None):
    def build(array, t):
        if array.dtype == source:
            return {"data": array.data.view(read_as or source).astype(target), "dtype": target}
        return None

    return after(importing, "build", build)


def without_subnormals(array, t):
    if array.dtype != "float32":
        return None
    return {"data": np.where(np.abs(array.data) < 1e-38, np.float32(0), array.data)}


def leaving_as(source, change):
    def describe(original, x, copy):
        return original(Array(np.array(change(x.data))) if x.dtype == source else x, copy)

    return around(exporting, "describe", describe)


TRUE_IS_255 = leaving_as("bool", lambda data: (data * np.uint8(255)).view("bool"))

KINDS = {
    "increment-frees": instead(Array, "increment", rebinding_and_freeing),
    "increment-writes-one-element": instead(Array, "increment", rebinding_after_one_element),
    "reading-frees": around(Array, "tolist", freeing_as_it_reads),
    "subnormals-arrive-as-zero": after(importing, "build", without_subnormals),
    "int16-arrives-as-int32": converting("int16", "int32"),
    "int32-arrives-as-float32": converting("int32", "float32"),
    "int8-loses-its-sign": converting("int8", "int32", "uint8"),
    "int16-leaves-as-int32": leaving_as("int16", lambda data: data.astype("int32")),
    "nans-leave-plain": leaving_as("float32", lambda data: np.where(data != data, np.nan, data)),
    "true-leaves-as-255": TRUE_IS_255,
    "true-is-255-and-miscounted": together(TRUE_IS_255, FAULTS["dtype.import.nonzero-bools"]),
    "import-adds-an-axis": on_import(lambda data: data[None]),
    "import-adds-one": on_import(lambda data: np.array(data + 1) if data.size < 99 else data),
    "import-flips": on_import(lambda data: data[::-1] if data.ndim else data),
    "import-drops-a-row": on_import(lambda data: data[1:] if data.ndim else data),
    "import-scribbles": on_import(scribbled),
    "import-rebinds-source": around(importing, "from_dlpack", rebind_after),
    "import-takes-any-version": around(importing, "from_dlpack", empty_if_refused),
    "import-freezes-source": around(importing, "from_dlpack", freeze_source),
    "import-refuses-all-but-vectors": imported(lambda t: t.ndim > 1 and throw(BufferError("rank"))),
    "import-refuses-scalars": imported(lambda t: None if t.ndim else throw(BufferError("rank"))),
    "import-refuses-empty": imported(lambda t: 0 in t.shape and throw(BufferError("empty"))),
    "import-refuses-own": around(importing, "from_dlpack", refuse_own),
    "import-never-releases": imported(never_released),
    "one-drop-releases-all": imported(released_with_the_first_to_go),
    "third-import-releases-twice": imported(third_is_released_twice),
    "import-releases-twice": around(importing, "release", release_twice),
    "version-refusal-leaks": release_if_refused(0),
    "version-refusal-releases-twice": release_if_refused(2),
    "swapped-adds-an-axis": on_import(lambda data: data if data.dtype.isnative else data[None]),
    "interface-adds-an-axis": around(exporting, "plain", lambda plain, x: plain(x)[None]),
    "allocator-broadcasts": exported(lambda t, *_: {"strides": [0] * len(t.shape)}),
    "import-misreads-unknown": around(importing, "dtype_of", any_dtype_is_float32),
    "import-converts": around(importing, "finish", narrow_in_spite_of_copy),
    "import-copies-late": around(importing, "finish", copy_on_use),
    "import-cannot-compute": around(Array, "plus", cannot_compute),
    "export-adds-an-axis": on_export(lambda data: data[None]),
    "export-flips": on_export(lambda data: data[::-1] if data.ndim else data),
    "export-rebinds-source": exported(rebind_source),
    "export-has-no-data": exported(lambda *_: {"data": 0}),
    "export-overflows": exported(lambda t, *_: {"strides": [2**60] * len(t.shape)}),
    "export-is-unsigned": exported(lambda *_: {"code": 1}),
    "export-claims-a-copy": exported(lambda t, *_: {"flags": t.flags | abi.IS_COPIED}),
    "export-remembers-flags": exported(remember_flags),
    "export-is-no-capsule": instead(exporting, "pack", lambda t: "not a capsule"),
    "export-refuses-wrongly": instead(exporting, "choose_version", lambda _: throw(KeyError())),
    "export-has-no-device": instead(Array, "__dlpack_device__", nothing),
    "device-is-refused-wrongly": instead(
        exporting, "check_device", lambda device: device and throw(KeyError())
    ),
    "foreign-device-is-refused-wrongly": instead(
        importing, "check_device", lambda kind: kind != 1 and throw(KeyError())
    ),
    "interface-flips": around(exporting, "plain", lambda plain, x: plain(x)[::-1]),
    "method-ignores-copy": around(exporting, "array", lambda f, x, dtype, _: f(x, dtype, None)),
    "method-always-copies": around(exporting, "array", lambda f, x, dtype, _: f(x, dtype, True)),
    "ignores-the-device": instead(importing, "check_device", nothing),
    "borrows-a-copy": around(table, "borrow", lambda f, x, out: f(kept_copy(x), out)),
    "export-rounds-strides": instead(exporting, "needs_copy", lambda x: not x.data.dtype.isnative),
    "method-gives-int8": around(exporting, "array", lambda f, x, *_: f(x, "int8", None)),
    "increment-does-nothing": around(
        Array, "increment", lambda increment, x: x.data.base is None and increment(x)
    ),
    "increment-rebinds-nothing": instead(Array, "increment", nothing),
    "method-has-no-copy": instead(
        Array, "__array__", lambda x, dtype=None: exporting.array(x, dtype, None)
    ),
    "method-has-no-dtype": instead(Array, "__array__", lambda x: exporting.array(x, None, None)),
    "method-refuses-wrongly": around(
        exporting,
        "array",
        lambda f, x, d, copy: throw(KeyError()) if copy is False else f(x, d, copy),
    ),
    "format-of-another-size": native(WRONG_FORMAT),
    "descr-of-another-size": interface_with(descr=[("", "|V3")]),
    "offset-beside-an-address": interface_with(offset=4),
    "data-is-a-number": interface_with(data=4096),
    "struct-is-unsigned": around(
        exporting, "array_struct", lambda f, x: f(Array(x.data.view(f"u{x.data.itemsize}")))
    ),
    "always-padded": exported(lambda t, *_: {"flags": t.flags | abi.IS_PADDED}),
    "import-takes-all-for-padded": imported(lambda t: {"flags": t.flags | abi.IS_PADDED}),
    "bcomplex-leaves-as-complex": exported(lambda t, *_: {"code": 5} if t.code == 18 else None),
    "bcomplex-arrives-as-uint": imported(lambda t: {"code": 1} if t.code == 18 else None),
    "download-adds-an-axis": around(
        importing, "download", lambda f, x, copy: f(Array(x.array[None]), copy)
    ),
    "dies-without-a-shape": around(importing, "entries_of", dies_without_a_shape),
    "unsigned-rank": around(importing, "check_shape", takes_the_rank_as_unsigned),
    "dies-on-a-bad-format": around(importing, "from_buffer", dies_on_a_bad_format),
    "dies-without-an-array": around(importing, "from_method", dies_without_an_array),
    "table-takes-any-version": around(table, "adopt", adopt_any_version),
    "keyword-never-copies": with_keywords(lambda fresh, *rest: (None if fresh else fresh, *rest)),
    "keyword-keeps-the-dtype": with_keywords(lambda fresh, kind, mutable: (fresh, None, mutable)),
    "keyword-stays-read-only": with_keywords(lambda fresh, kind, mutable: (fresh, kind, False)),
    "keyword-reinterprets": around(
        exporting,
        "converted",
        lambda f, data, fresh, kind, mutable: f(
            data.view(kind or data.dtype), fresh, None, mutable
        ),
    ),
    "keyword-adds-an-axis": around(
        exporting,
        "converted",
        lambda f, data, *given: f(data[None] if any(given) else data, *given),
    ),
    "keyword-scribbles": around(exporting, "converted", copy_and_scribble),
    "keyword-misreads-frozen": around(
        exporting,
        "converted",
        lambda f, data, *given: f(
            data[::-1] if given[0] and not data.flags.writeable else data, *given
        ),
    ),
    "views-are-refused": in_views(lambda t, x: throw(ValueError("cannot reshape"))),
    "views-have-no-data": in_views(lambda t, x: {"data": 0}),
    "keyword-moves-the-source": around(exporting, "to_numpy", move_first),
    "total-refuses-imports": around(
        Array,
        "total",
        lambda total, x: throw(TypeError("no")) if hasattr(x.data.base, "owner") else total(x),
    ),
    "reading-scribbles": around(
        Array, "tolist", lambda tolist, x: (tolist(x), scribbled(x.data))[0]
    ),
    "frozen-has-no-data": exported(lambda t, *_: {"data": 0} if t.flags & abi.READ_ONLY else None),
    "gaps-are-forgotten": instead(exporting, "check_gaps", forget_gaps),
    "import-scribbles-on-arrays": around(
        importing, "asarray", lambda f, x, copy: f(scribbled(x), copy)
    ),
    "table-adopts-as-list": instead(table, "adopt", adopt_as_list),
}
