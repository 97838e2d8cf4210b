"""The one array type that every layout produces and every format consumes."""

from abc import abstractmethod
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.content import Content

Shape = tuple[int, ...]
DType = np.dtype[Any]


def bytes_of(values: NDArray[Any]) -> memoryview:
    """A C-contiguous array's memory as flat bytes, whatever its dtype."""
    return values.reshape(-1).view(np.uint8).data


class Array(Content):
    """A lazy array. As `Content`, it is its elements in C order and in `dtype`'s byte order.

    No dtype holds objects: text of variable length is UTF-8 bytes (`S`), as wide as the longest
    value. Only reading tells that width, so listings use `nominal_dtype`, which never reads.
    """

    shape: Shape

    @property
    @abstractmethod
    def dtype(self) -> DType: ...

    @property
    def has_variable_text(self) -> bool:
        """Whether `dtype` and `nbytes` have to read the values."""
        return False

    @property
    def nominal_dtype(self) -> DType:
        """`dtype`, except that the width of variable text is arbitrary."""
        return self.dtype

    @property
    def is_being_read(self) -> bool:
        """Whether the stored dataset behind it has been read from, so its values may be at hand."""
        return False

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def read_elements(self, start: int, stop: int) -> NDArray[Any]:
        """A range of the flattened array."""
        values = np.empty(stop - start, self.dtype)
        if values.nbytes:
            self.read_into(start * values.itemsize, values.view(np.uint8).data)
        return values

    def read_all(self) -> NDArray[Any]:
        return self.read_elements(0, self.size).reshape(self.shape)
