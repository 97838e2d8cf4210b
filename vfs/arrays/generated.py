"""Arrays whose values come from no file: a constant, or what a function or numpy gives."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from vfs.arrays.array import Boxed, Computed, Shape, opaque
from vfs.base.spec import ArraySpec
from vfs.storage.blocking import require_worker_thread


class Constant(Boxed):
    """An array whose elements all have these bytes, or are zeros."""

    def __init__(self, spec: ArraySpec, element: bytes = b"") -> None:
        super().__init__(spec)
        self._element = np.void(element or bytes(spec.dtype.itemsize))

    def read_box(self, corner: Shape, out: NDArray[Any]) -> None:
        opaque(out)[...] = self._element


class Generated(Computed):
    """An array whose flat ranges `make(start, stop)` gives.

    Reading more than `quick` values at once needs a worker thread.
    """

    def __init__(
        self,
        shape: Shape,
        dtype: DTypeLike,
        make: Callable[[int, int], ArrayLike],
        quick: int = 2**16,
    ) -> None:
        super().__init__(ArraySpec(shape, np.dtype(dtype)))
        self._make = make
        self._quick = quick

    def elements(self, start: int, stop: int) -> NDArray[Any]:
        if stop - start > self._quick:
            require_worker_thread()
        return np.ascontiguousarray(self._make(start, stop), self.dtype)


class InMemory(Generated):
    """An array of values that are at hand, such as the times of a series."""

    def __init__(self, values: NDArray[Any]) -> None:
        flat = values.reshape(-1)
        super().__init__(values.shape, values.dtype, lambda start, stop: flat[start:stop])
