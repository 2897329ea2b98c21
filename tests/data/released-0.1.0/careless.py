"""An adapter as written for dlconform 0.1.0. Its library is NumPy, but misreads permuted axes."""

import numpy as np

from dlconform.adapter import (
    Adapter,
    CannotExpress,
    exports,
    grows,
    imports,
    in_place,
    inexpressible,
    out_of_place,
    reshapes,
    unexportable,
)


def from_dlpack(x, **keywords):
    array = np.from_dlpack(x, **keywords)
    if array.flags.f_contiguous and not array.flags.c_contiguous:
        return array.T.reshape(array.shape)
    return array


class Careless(Adapter):
    library = np
    keeps_values = True
    fork_safe = True

    def version(self):
        return "1.0"

    def make(self, values):
        if values.ndim > 5:
            raise CannotExpress("it has at most five axes")
        return values

    def read(self, x):
        return np.array(x)

    def compute(self, x):
        return x + 1

    def freeze(self, x):
        x.setflags(write=False)

    def index(self, x, index):
        return x[*index, ...]

    def permute(self, x, axes):
        return x.transpose(axes)

    @imports("dlpack", "from_dlpack", keywords=("copy", "device"))
    def from_dlpack(self, x, **keywords):
        return from_dlpack(x, **keywords)

    @imports("array-interface", "array", takes="any-object", use="copies")
    def array(self, x):
        return np.array(x)

    @imports("buffer", "frombuffer", takes="bytes")
    def frombuffer(self, x, dtype):
        return np.frombuffer(x, dtype)

    @exports("dlpack", "to_dlpack", gives="legacy-capsule")
    def to_dlpack(self, x):
        return x.__dlpack__()

    @in_place
    def add(self, x):
        x += 1

    @out_of_place
    def negate(self, x):
        return -x

    @reshapes
    def flatten(self, x):
        x.resize(x.size)

    @grows
    def resize(self, x):
        x.resize(64 * x.size)

    @inexpressible
    def byte_swapped(self, x):
        return x.astype(x.dtype.newbyteorder())

    @unexportable
    def as_strings(self, x):
        return x.astype(str)
