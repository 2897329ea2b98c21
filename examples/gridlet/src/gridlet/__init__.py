"""A very small array library. Its grids are always row-major, and NumPy holds their memory."""

import numpy as np

__version__ = "1.0"


class Grid:
    device = "cpu"

    def __init__(self, values):
        self._data = np.asarray(values, order="C")

    @property
    def shape(self):
        return self._data.shape

    @property
    def dtype(self):
        return self._data.dtype

    def to_numpy(self):
        return self._data.copy()

    def __add__(self, number):
        return Grid(self._data + number)

    def fill(self, number):
        self._data[...] = number

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        return self._data.__dlpack__(
            stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )

    def __dlpack_device__(self):
        return self._data.__dlpack_device__()


def from_dlpack(x, *, device=None, copy=None):
    # A fault, left in for the suite to find: Grid copies strided data even if copy is False.
    return Grid(np.from_dlpack(x, device=device, copy=copy))
