"""Takes and returns arrays as typed memoryviews."""

from cython.view cimport array

ctypedef fused number:
    float
    double
    int
    unsigned char


def vector(number[:] x):
    return x


def matrix(number[:, :] x):
    return x


def const_vector(const number[:] x):
    return x


def const_matrix(const number[:, :] x):
    return x


def copy_of(x):
    # The method `copy` of a memoryview never frees its result.
    result = array(x.shape, x.itemsize, memoryview(x).format)
    result[...] = x
    return result
