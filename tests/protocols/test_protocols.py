"""Each protocol carries an array between the reference and a framework."""

from contextlib import closing

import numpy as np
import pytest

from dlconform.adapter import Route
from dlconform.cases.model import Native
from dlconform.devices import HOST
from dlconform.expressions import Var, evaluate
from dlconform.protocols.registry import PROTOCOLS
from dlconform.reference.producers import Interface
from dlconform.scenario.checkup import Checkup
from dlconform.scenario.context import CaseContext
from dlconform.scenario.exits import Inapplicable
from dlconform.scenario.framework import Framework
from dlconform.scenario.introspection import capabilities_of
from dlconform.scenario.reference import Reference
from dlconform_frameworks.numpy import NumPy


@pytest.mark.parametrize("protocol", ["dlpack", "array-interface", "buffer"])
@pytest.mark.parametrize("producing", ["reference", "numpy"])
@pytest.mark.parametrize("consuming", ["reference", "numpy"])
def test_the_reference_and_a_framework_can_each_play_both_roles(protocol, producing, consuming):
    with closing(CaseContext()) as ctx:
        has = capabilities_of(NumPy(), HOST, Checkup())
        routes = has.route("export", protocol), has.route("import", protocol)
        participants = {
            "reference": Reference(ctx, PROTOCOLS[protocol]),
            "numpy": Framework(ctx, "numpy", NumPy(), has, PROTOCOLS[protocol], *routes),
        }
        producer, consumer = participants[producing], participants[consuming]
        imported = consumer.receive(producer, producer.make(Native("int16")), "int16")
        assert evaluate(consumer.read(imported)).tolist() == [[1, 2, 3], [4, 5, 6]]
        ctx.clean_up()


def test_what_numpy_cannot_view_is_no_refusal_of_a_route_that_takes_its_arrays():
    with closing(CaseContext()) as ctx, pytest.raises(Inapplicable, match="NumPy cannot view"):
        unviewable = Var("offer", Interface(np.ones(2), typestr="nonsense"))
        route = Route("import", "array-interface", "from_numpy", form="ndarray")
        ctx.attempt(None, Reference(ctx, PROTOCOLS[route.protocol]).offering(unviewable, route))
