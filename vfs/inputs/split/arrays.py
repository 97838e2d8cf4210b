"""The arrays whose values a merge works out, rather than takes from a part as they are."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Boxed, Cast, DType, Shape
from vfs.base.spec import ArraySpec


class Converted(Cast):
    """The values of `base`, each put through a function."""

    def __init__(
        self, base: Array, dtype: DType, convert: Callable[[NDArray[Any]], NDArray[Any]]
    ) -> None:
        super().__init__(base, dtype)
        self._convert = convert

    def _converted(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(self._convert(values), self.dtype)


class Sum(Boxed):
    """The sum of arrays that each cover a box from their corner, added in order."""

    def __init__(self, spec: ArraySpec, terms: Sequence[tuple[Shape, Array]]) -> None:
        super().__init__(spec)
        self._arrays = [array for _, array in terms]
        self._lows = np.array([corner for corner, _ in terms], int)
        self._highs = self._lows + np.array([array.shape for array in self._arrays], int)
        is_integer = spec.dtype.kind in "iu"
        self._total_type = spec.dtype if is_integer else np.result_type(spec.dtype, np.float64)

    def read_box(self, corner: Shape, out: NDArray[Any]) -> None:
        start = np.array(corner, int)
        lows = np.maximum(self._lows, start)
        highs = np.minimum(self._highs, start + np.array(out.shape, int))
        total = np.zeros(out.shape, self._total_type)
        for index in np.flatnonzero((highs > lows).all(axis=1)):
            low, high, array = lows[index], highs[index], self._arrays[index]
            term = np.empty(high - low, array.dtype)
            array.read_box(tuple((low - self._lows[index]).tolist()), term)
            total[tuple(map(slice, low - start, high - start))] += term
        out[...] = total
