"""`__array_struct__`, the C side of NumPy's array interface."""

import numpy as np

from dlconform.adapter import Route
from dlconform.expressions import lift
from dlconform.protocols.base import ExchangeProtocol
from dlconform.reference.consumers import ArrayExport


class OnlyStruct:
    def __init__(self, array, read_only=False):
        if read_only:
            array = array.view()
            array.flags.writeable = False
        self.array, self.__array_struct__ = array, array.__array_struct__


class ArrayStruct(ExchangeProtocol):
    name = "array-struct"
    own_routes = (Route("export", name, "__array_struct__"),)

    def is_offered_by(self, array):
        return hasattr(array, "__array_struct__")

    def export(self, source):
        return lift(OnlyStruct)(source)

    def exporter(self, tensor, case, device, counter, /, **options):
        return lift(OnlyStruct)(tensor, **options)

    def open(self, offer, device):
        return lift(ArrayExport)(lift(np).asarray(offer))
