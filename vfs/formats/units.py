"""Content made of equally long units, which are worked out for each request."""

from abc import abstractmethod

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.content import Content

Bytes = NDArray[np.uint8]


class Units(Content):
    def __init__(self, count: int, width: int) -> None:
        self._count = count
        self._width = width

    @property
    def nbytes(self) -> int:
        return self._count * self._width

    @abstractmethod
    def fill(self, first: int, units: Bytes) -> None:
        """Write a unit into each row of `units`, starting with number `first`."""

    def read_into(self, offset: int, out: memoryview) -> None:
        if not out:
            return
        first, skip = divmod(offset, self._width)
        count = -(-(skip + len(out)) // self._width)
        units = np.empty((count, self._width), np.uint8)
        self.fill(first, units)
        out[:] = units.reshape(-1).data[skip : skip + len(out)]
