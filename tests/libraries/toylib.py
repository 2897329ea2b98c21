"""The adapter of the toy library."""

import numpy as np

import toy
from dlconform.adapter import (
    Adapter,
    grows,
    imports,
    in_place,
    inexpressible,
    lazy_view,
    reshapes,
    source,
    unexportable,
)


class Toy(Adapter):
    library = toy

    def make(self, values):
        return toy.Array(values)

    def make_bits(self, bits, dtype):
        if dtype not in toy.abi.DTYPES:
            raise TypeError(dtype)
        return toy.Array(bits, dtype)

    def read(self, x):
        return x.numpy()

    def compute(self, x):
        return x.plus(1)

    def freeze(self, x):
        x.freeze()

    def index(self, x, index):
        return x.view(lambda data: data[*index, ...])

    def permute(self, x, axes):
        return x.view(lambda data: data.transpose(axes))

    def broadcast(self, x, shape):
        return x.view(lambda data: np.broadcast_to(data, shape))

    @imports("dlpack", "from_dlpack", keywords=("copy", "device"))
    def from_dlpack(self, x, **keywords):
        return toy.from_dlpack(x, **keywords)

    @imports("array-interface", "asarray", takes="any-object", keywords=("copy",))
    @imports("buffer", "asarray", takes="any-object", keywords=("copy",))
    @imports("array-method", "asarray", takes="any-object", keywords=("copy",))
    def asarray(self, x, **keywords):
        return toy.asarray(x, **keywords)

    @source
    def imported(self, values):
        return toy.from_dlpack(values)

    @in_place
    def increment(self, x):
        x.increment()

    @in_place
    def fill(self, x):
        x.fill(9)

    @reshapes
    def transpose(self, x):
        x.transpose_in_place()

    @grows
    def grow(self, x):
        x.grow()

    @lazy_view
    def negation(self, x):
        return toy.Array(np.array(-x.data), x.dtype, True)

    @inexpressible
    def byte_swapped(self, x):
        return x.view(lambda data: data.astype(data.dtype.newbyteorder()))

    @unexportable
    def text(self, x):
        return toy.Array(x.data.astype(str))
