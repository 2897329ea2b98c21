"""The toy CUDA library as a framework that has no streams to choose from."""

import toygpu
from dlconform.adapter import imports
from dlconform.cuda_adapter import CudaAdapter


class Reader(CudaAdapter):
    library = toygpu

    def make(self, values):
        return toygpu.asarray(values)

    def read(self, x):
        return x.numpy()

    def duplicate(self, x):
        copy = toygpu.Array.empty(x.shape, x.dtype)
        copy.assign(x)
        return copy

    @imports("dlpack", "from_dlpack")
    def from_dlpack(self, x):
        return toygpu.from_dlpack(x)

    @imports("cuda-array-interface", "asarray", takes="any-object")
    def asarray(self, x):
        return toygpu.asarray(x)
