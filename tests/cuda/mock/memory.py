"""The mock GPU's memory is the host's, so NumPy can compute in a library's place."""

import ctypes

import numpy as np


def at_address(pointer, dtype, shape, strides=None):
    """The array that a library would see at `pointer`, with `strides` in elements or row-major."""
    if 0 in shape:
        return np.empty(shape, dtype)
    if strides is None:
        strides = [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    item = np.dtype(dtype).itemsize
    reaches = [item * (n - 1) * stride for n, stride in zip(shape, strides, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    memory = (ctypes.c_char * (item + sum(map(abs, reaches)))).from_address(pointer - before)
    return np.ndarray(shape, dtype, memory, before, [item * stride for stride in strides])
