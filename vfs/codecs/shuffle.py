"""Undoing HDF5's shuffle filter, which stores each element's first bytes, then their second, ..."""

import ctypes
import functools
import importlib.util
import os
from collections.abc import Callable

import numpy as np

Unshuffler = Callable[[memoryview, memoryview, int], None]

_SIMD_ITEMSIZES = (2, 4, 8, 16)


def unshuffle(data: memoryview, itemsize: int, out: memoryview) -> memoryview:
    """Return the unshuffled bytes, either in `data` or in `out`, which is equally long."""
    if itemsize == 1 or len(data) < 2 * itemsize:
        return data
    quick = simd_unshuffler() if itemsize in _SIMD_ITEMSIZES else None
    (quick or numpy_unshuffler)(data, out, itemsize)
    return out


def numpy_unshuffler(data: memoryview, result: memoryview, itemsize: int) -> None:
    source, out = np.frombuffer(data, np.uint8), np.frombuffer(result, np.uint8)
    whole = len(source) - len(source) % itemsize
    planes = source[:whole].reshape(itemsize, -1)
    elements = out[:whole].reshape(-1, itemsize)
    if itemsize <= 16:
        # Several times faster than one transposed copy, whose inner loop would be this short.
        for byte in range(itemsize):
            elements[:, byte] = planes[byte]
    else:
        elements[...] = planes.T
    out[whole:] = source[whole:]


def _address_of(memory: memoryview) -> int:
    if memory.readonly:
        return np.frombuffer(memory, np.uint8).ctypes.data
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))  # several times quicker


@functools.cache
def simd_unshuffler() -> Unshuffler | None:
    """Return the unshuffler of the Blosc2 library in hdf5plugin, if it works.

    It is several times faster than numpy, and releases the GIL. Nothing promises that it is there
    or stays the same, so it must first agree with numpy on a sample.
    """
    package = importlib.util.find_spec("hdf5plugin")  # importing it would import h5py
    folder = os.path.dirname(package.origin or "") if package else "/"
    try:
        call = ctypes.CDLL(os.path.join(folder, "plugins", "libh5blosc2.so")).blosc2_unshuffle
    except (OSError, AttributeError):
        return None
    call.argtypes = (ctypes.c_int32, ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p)

    def with_blosc2(source: memoryview, out: memoryview, itemsize: int) -> None:
        if call(itemsize, len(source), _address_of(source), _address_of(out)) != len(source):
            numpy_unshuffler(source, out, itemsize)

    sample = (np.arange(2003) % 251).astype(np.uint8).data
    theirs, ours = (memoryview(bytearray(len(sample))) for _ in range(2))
    for itemsize in _SIMD_ITEMSIZES:
        with_blosc2(sample, theirs, itemsize)
        numpy_unshuffler(sample, ours, itemsize)
        if theirs.tobytes() != ours.tobytes():
            return None
    return with_blosc2
