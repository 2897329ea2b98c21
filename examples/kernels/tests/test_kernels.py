import kernels
import numpy as np

import dlconform

#: Leave this out to take arrays from every framework that is installed.
PRODUCERS = ["numpy"]


def test_trace():
    dlconform.check(kernels.trace, like=np.trace, producers=PRODUCERS)


def test_dot():
    dlconform.check(kernels.dot, like=np.dot, arguments=2, producers=PRODUCERS)


def test_negate():
    dlconform.check(kernels.negate, like=np.negative, mutates=True, producers=PRODUCERS)


def test_diagonal():
    dlconform.check(kernels.diagonal, producers=PRODUCERS)


def test_identity():
    dlconform.check_result(lambda: kernels.identity(3), equals=np.eye(3))
