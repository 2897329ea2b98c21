import kernels
import numpy as np

import dlconform

#: The reference alone is quick. Name frameworks here, or leave it out for all that are installed.
PRODUCERS = []


def test_dot():
    dlconform.check(kernels.dot, like=np.dot, arguments=2, shapes=[(67,)], producers=PRODUCERS)


def test_negate():
    dlconform.check(kernels.negate, like=np.negative, mutates=True, producers=PRODUCERS)


def test_diagonal():
    dlconform.check(kernels.diagonal, shapes=[(3, 5)], producers=PRODUCERS)


def test_identity():
    dlconform.check_result(lambda: kernels.identity(3), equals=np.eye(3))
