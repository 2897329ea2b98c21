"""The adapter of the toy CUDA library."""

import numpy as np

import toygpu
from dlconform.adapter import imports, in_place
from dlconform.cuda_adapter import CudaAdapter


class ToyGpu(CudaAdapter):
    library = toygpu
    kernel_free = ("fill",)

    def make(self, values):
        return toygpu.asarray(values)

    def make_on(self, values, index):
        with toygpu.on_device(index):
            return toygpu.asarray(values)

    def make_pinned(self, values):
        return toygpu.asarray(values, kind="pinned")

    def make_managed(self, values):
        return toygpu.asarray(values, kind="managed")

    def make_pooled(self, values):
        return toygpu.asarray(values, kind="pooled")

    def bytes_in_use(self):
        return toygpu.bytes_in_use

    def read(self, x):
        return x.numpy()

    def freeze(self, x):
        x.layout.setflags(write=False)

    def index(self, x, index):
        return x.view(lambda layout: layout[*index, ...])

    def permute(self, x, axes):
        return x.view(lambda layout: layout.transpose(axes))

    def broadcast(self, x, shape):
        return x.view(lambda layout: np.broadcast_to(layout, shape))

    def stream(self, handle):
        return toygpu.Stream(handle)

    def new_stream(self):
        return toygpu.Stream()

    def use_stream(self, stream):
        toygpu.use(stream)

    def copy(self, target, source):
        target.assign(source)

    @imports("dlpack", "from_dlpack", keywords=("copy", "device"))
    def from_dlpack(self, x, **keywords):
        return toygpu.from_dlpack(x, **keywords)

    @imports("cuda-array-interface", "asarray", takes="any-object", keywords=("copy",))
    def asarray(self, x, **keywords):
        return toygpu.asarray(x, **keywords)

    @in_place
    def fill(self, x):
        x.fill(9)
