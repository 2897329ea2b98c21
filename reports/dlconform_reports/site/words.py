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
    "compact": "contiguous, row-major",
    "offset": "starts inside its buffer, as x[1:]",
    "permuted": "axes in another order, as x.T",
    "stepped": "with gaps, as x[::2]",
    "negative-strides": "reversed, as x[::-1]",
    "broadcast": "repeats its elements",
    "size-one-strides": "any stride on an axis of length 1",
    "zero-dim": "a scalar",
    "empty": "no elements",
    "mixed": "several of these at once",
}

DTYPE_KINDS = ("float", "bfloat", "int", "uint", "bool", "complex")


def place(word: str, known: Collection[str]) -> tuple[int, str]:
    """Sort the known words in their own order, and then any others."""
    return list(known).index(word) if word in known else len(known), word
