"""The host's memory, as a server that allows each library one thread sees it."""

from dlconform.backends.base import Backend, DeviceSetup


class OneThread(Backend):
    name = "cpu-one-thread"

    def prepare(self, python: str) -> DeviceSetup:
        return DeviceSetup({"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""})
