"""Arrays made from one other array."""

from math import prod

import numpy as np

from vfs.arrays.base import Array, DType, Shape, bytes_of


class Window(Array):
    """Consecutive elements of `base`, from the flat index `start`, under a shape of their own."""

    def __init__(self, base: Array, start: int, shape: Shape) -> None:
        self.shape = shape
        self._base = base
        self._start = start

    @property
    def dtype(self) -> DType:
        return self._base.dtype

    @property
    def has_variable_text(self) -> bool:
        return self._base.has_variable_text

    @property
    def nominal_dtype(self) -> DType:
        return self._base.nominal_dtype

    @property
    def is_being_read(self) -> bool:
        return self._base.is_being_read

    def read_into(self, offset: int, out: memoryview) -> None:
        base = self._base
        base.read_into(self._start * base.dtype.itemsize + offset, out)


def entries_of(base: Array, first: int, count: int) -> Window:
    entry_shape = base.shape[1:]
    return Window(base, first * prod(entry_shape), (count, *entry_shape))


class Cast(Array):
    def __init__(self, base: Array, dtype: DType) -> None:
        self.shape = base.shape
        self._base = base
        self._dtype = dtype

    @property
    def dtype(self) -> DType:
        return self._dtype

    def read_into(self, offset: int, out: memoryview) -> None:
        itemsize = self._dtype.itemsize
        start, skip = divmod(offset, itemsize)
        stop = -(-(offset + len(out)) // itemsize)
        # Zeros, so that a record's padding is the same at every read.
        values = np.zeros(stop - start, self._dtype)
        with np.errstate(over="ignore", invalid="ignore"):
            values[...] = self._base.read_elements(start, stop)
        out[:] = bytes_of(values)[skip : skip + len(out)]


def cast(array: Array, dtype: DType) -> Array:
    return array if array.dtype == dtype else Cast(array, dtype)


def little_endian(array: Array) -> Array:
    return cast(array, array.dtype.newbyteorder("<"))
