"""Holds the site's terms, and their explanations."""

from __future__ import annotations

from collections.abc import Collection

DEVICES = {"cpu": "CPU", "cuda": "CUDA", "cuda-sim": "CUDA (simulated)"}

#: The libraries of the front page, in its order, with the names by which people know them.
FEATURED = {
    "numpy": "NumPy",
    "torch": "PyTorch",
    "jax": "JAX",
    "tensorflow": "TensorFlow",
    "cupy": "CuPy",
    "dali": "DALI",
}

#: These have rows of their own there, since people pass their columns and images to the others.
DATA_LIBRARIES = {
    "pandas": "pandas",
    "polars": "Polars",
    "pyarrow-array": "PyArrow Array",
    "pillow": "Pillow",
}
#: No title may differ from another target's name in letter case alone.
TITLES = FEATURED | DATA_LIBRARIES | {"pyarrow": "PyArrow Tensor"}

#: The words of the front page and the picker, from worst to best.
GISTS = {
    "unsafe": "The values can change without an error, or the process can die.",
    "refused": "You get an exception, and nothing is harmed.",
    "copied": "The values arrive in new memory.",
    "shared or copied": "It depends on the array, mostly on where its memory starts.",
    "works": "The values arrive. Whether they were copied could not be tested.",
    "shared": "No copy is made. Both libraries use the same memory.",
    "not tried": "No run has tried it.",
}
GIST_OF = {
    "shared": "shared",
    "writable": "shared",
    "accepted": "works",
    "copied": "copied",
    "refused": "refused",
}

PROTOCOLS = {
    "dlpack": "DLPack",
    "dlpack-c": "DLPack C table",
    "array-interface": "Array interface",
    "buffer": "Buffer protocol",
    "array-method": "__array__ method",
    "cuda-array-interface": "CUDA array interface",
}

#: From worst to best.
OUTCOMES = {
    "crashed": "The process died or hung.",
    "wrong": "The values, the shape or the dtype arrived wrong.",
    "writable": "The values are right, but the consumer can change the read-only source.",
    "refused": "An exception was raised, and nothing was harmed.",
    "narrowed": "It arrived in a narrower dtype.",
    "copied": "The values are right, in memory of their own.",
    "accepted": "The values are right. No write could be tried, so sharing is not known.",
    "shared": "The values are right, and a write to the producer's memory shows in the import.",
}

#: What a cell of the matrix says where it has no outcome.
GAPS = {
    "no route": "The two offer no way to connect by this protocol.",
    "no usual route": "The two were run, and meet by this protocol only through minor calls, such "
    "as a conversion to NumPy. Sharing is not tested on those.",
    "not recorded": "Rules ran on the pair, but none that records whether memory is shared.",
    "skipped": "The pair was in a run, but none of its rules could be measured.",
    "other releases": "The pair was run, but not with the releases in these headings.",
    "not run": "No run has a result for the pair by this protocol.",
}

#: From worst to mildest.
FLAGS = {
    "wrong data": "Some array arrives with other or stale values, another shape or another dtype.",
    "crash": "Some array kills or hangs the process.",
    "fail": "Another requirement of a specification is broken.",
    "hazard": "No specification forbids it, but a user can lose or corrupt data.",
    "bad export": "The producer by itself exports some array wrongly, or dies when it tries.",
    "narrows": "Some dtype arrives as a narrower one.",
    "error": "dlconform or an adapter went wrong. It is no verdict on the frameworks.",
    "incomplete": "The run did not finish, so findings may be missing.",
}

VERDICTS = {
    "pass": "Every case that was accepted behaved, and at least one was accepted.",
    "unsupported": "Every case was cleanly refused, or the feature is absent. It is not a pass.",
    "warn": "A recommendation is not followed.",
    "hazard": FLAGS["hazard"],
    "fail": "A requirement of a specification is broken.",
    "crash": "The process died.",
    "timeout": "The process hung.",
    "skip": "The rule was not run here. It is not a pass.",
    "error": FLAGS["error"],
}

LEVELS = {
    "must": "A specification requires it, and code on the other side relies on that.",
    "should": "It is recommended. Code on the other side has to work around its absence.",
    "hazard": "No specification requires it, but without it a user can lose or corrupt data.",
}

#: Why the rules of each area matter.
AREAS = {
    "ownership": "Two libraries hold one block of memory. Released too early, it is read after it "
    "was freed; released twice, it corrupts the heap; never released, it leaks at every exchange.",
    "aliasing": "A program must know whether it holds the same memory or a copy. A hidden copy "
    "loses writes, and hidden sharing changes an array that was thought to be safe.",
    "writability": "Read-only memory may be a mapped file, a constant, or an array that its "
    "library takes to be immutable. A write to it corrupts data or kills the process.",
    "layout": "Shape, strides and offset say where each element lies. A side that misreads one "
    "gets plausible numbers from the wrong places, and nothing is raised.",
    "dtype": "The same bytes are other numbers under another type, and a narrower type drops "
    "digits.",
    "protocol": "Versions, keywords and exceptions are how two libraries that have never met agree "
    "on what to exchange, and fall back when they cannot.",
    "streams": "A device runs its work later than it is asked to. Without a wait between the "
    "streams, the consumer reads memory that the producer has not written yet, and only at times.",
}

LAYOUTS = {
    "compact": "ordinary (contiguous)",
    "two-dim": "with two axes",
    "read-only": "read-only",
    "offset": "sliced, as x[1:]",
    "permuted": "transposed, as x.T",
    "stepped": "with gaps, as x[::2]",
    "negative-strides": "reversed, as x[::-1]",
    "broadcast": "broadcast",
    "size-one-strides": "with any stride on an axis of length 1",
    "zero-dim": "with no axes (a scalar)",
    "empty": "empty",
    "mixed": "several of these at once",
}

#: The adapters' everyday arrays, where the method's name would not tell a user what it makes.
EVERYDAY = {
    "with_gap": "with a null",
    "with_null": "with a null",
    "after_a_gap": "sliced after a null",
    "with_mask": "with a masked element",
    "with_palette": "with a palette",
    "chunked": "in two chunks",
    "chunked_frame": "a frame in two chunks",
    "frame": "a frame",
    "mixed_frame": "a frame of mixed dtypes",
    "mixed_table": "a table of mixed dtypes",
    "lists": "a column of lists",
    "record_column": "a field of a record array",
    "trainable": "requiring a gradient",
    "wrapper": "a subclass that wraps another tensor",
    "compressed": "sparse",
    "decoded": "opened from a file",
    "reordered": "sorted in reverse",
}

DTYPE_KINDS = ("float", "bfloat", "int", "uint", "bool", "complex")


def place(word: str, known: Collection[str]) -> tuple[int, str]:
    """Sort the known words in their own order, and then any others."""
    return list(known).index(word) if word in known else len(known), word
