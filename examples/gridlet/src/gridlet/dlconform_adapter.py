import gridlet
from dlconform.adapter import Adapter, imports, in_place


class Gridlet(Adapter):
    library = gridlet

    def make(self, values):
        return gridlet.Grid(values)

    def read(self, x):
        return x.to_numpy()

    @imports("dlpack", "from_dlpack", keywords=("copy", "device"))
    def from_dlpack(self, x, **keywords):
        return gridlet.from_dlpack(x, **keywords)

    def compute(self, x):
        return x + 1

    @in_place
    def fill(self, x):
        x.fill(9)
