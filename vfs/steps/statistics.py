"""Counts, sums, means, deviations and extremes of values that arrive in pieces, skipping NaN.

A piece has the axes (rows, along, columns), and the middle one is reduced. What a row gives
depends on its values and on where it was cut along that axis, and on nothing else. The states of
two stretches of that axis can be merged, also after one of them was pickled.
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import DType

Values = NDArray[Any]
Where = tuple[slice, slice]  # rows and columns
EVERYWHERE = slice(0, None), slice(0, None)
_INT32 = np.dtype("i4")


def _in_64_bits(dtype: DType) -> DType:
    return np.dtype({"b": "i8", "i": "i8", "u": "u8", "f": "f8", "c": "c16"}[dtype.kind])


class Statistic:
    """A running result for each row and column."""

    kinds = "biuf"  # that it takes
    state_bytes = 8  # for each result
    needs_values = False

    def __init__(self, shape: tuple[int, int], length: int, dtype: DType) -> None:
        """Start on results that will each be of up to `length` values of `dtype`."""
        self._shape = shape
        self._length = length
        self._dtype = dtype
        self._start()

    @staticmethod
    @abstractmethod
    def dtype_for(dtype: DType) -> DType:
        """Return the type of the results, given that of the values."""

    @abstractmethod
    def _start(self) -> None: ...

    @abstractmethod
    def add(self, where: Where, piece: Values) -> None:
        """Take in a piece, which may be overwritten."""

    @abstractmethod
    def merge(self, later: Self) -> Self:
        """Take in all that another state of the same shape has taken in, and return this one."""

    @abstractmethod
    def result(self, where: Where) -> Values: ...


def _fits_int32(dtype: DType, length: int) -> bool:
    """Return whether a sum of so many values is exact in 32 bits, which is quicker."""
    return dtype.kind in "biu" and dtype.itemsize <= 2 and length < 2**15


def _summed(piece: Values, dtype: DType) -> Values:
    if piece.shape[1] == 1:
        return piece[:, 0]
    if _fits_int32(piece.dtype, piece.shape[1]):
        dtype = _INT32
    elif piece.shape[2] == 1 and dtype.kind in "fc":
        piece = piece.astype(dtype, copy=False)  # or numpy would cut a row where its buffer ends
    summed: Values = np.add.reduce(piece, 1, dtype)
    return summed


def _nans(piece: Values) -> Values | None:
    """Return where the piece is NaN, or None if it is nowhere."""
    if piece.dtype.kind not in "fc":
        return None
    is_nan = np.isnan(piece)
    return is_nan if is_nan.any() else None


class Count(Statistic):
    """The number of values that aren't NaN."""

    kinds = "biufc"
    state_bytes = 4

    @staticmethod
    def dtype_for(dtype: DType) -> DType:
        return np.dtype("i8")

    def _start(self) -> None:
        self._taken = np.zeros((self._shape[0], 1), "i8")
        self._nans = np.zeros(self._shape, "u4" if self._length < 2**32 else "u8")

    def add(self, where: Where, piece: Values) -> None:
        self._count(where, piece)

    def _count(self, where: Where, piece: Values) -> Values | None:
        """Count the piece's values and NaNs, and return where the NaNs are."""
        if where[1].start == 0:
            self._taken[where[0]] += piece.shape[1]
        is_nan = _nans(piece)
        if is_nan is not None:
            nans = self._nans[where]
            np.add(nans, _summed(is_nan, nans.dtype), out=nans, casting="unsafe")
        return is_nan

    def _counts(self, where: Where) -> Values:
        counts: Values = self._taken[where[0]] - self._nans[where].astype("i8")
        return counts

    def merge(self, later: Self) -> Self:
        self._taken += later._taken
        self._nans += later._nans
        return self

    def result(self, where: Where) -> Values:
        return self._counts(where)


class Sum(Count):
    """A sum in 64 bits. A sum of no values is NaN."""

    state_bytes = 12

    @staticmethod
    def dtype_for(dtype: DType) -> DType:
        return _in_64_bits(dtype)

    def _start(self) -> None:
        super()._start()
        self._sums = np.zeros(self._shape, self._dtype_of_sums())

    def _dtype_of_sums(self) -> DType:
        return _INT32 if _fits_int32(self._dtype, self._length) else _in_64_bits(self._dtype)

    def add(self, where: Where, piece: Values) -> None:
        is_nan = self._count(where, piece)
        if is_nan is not None:
            np.copyto(piece, 0, where=is_nan)
        sums = self._sums[where]
        np.add(sums, _summed(piece, sums.dtype), out=sums, dtype=sums.dtype, casting="unsafe")

    def merge(self, later: Self) -> Self:
        with np.errstate(all="ignore"):
            self._sums += later._sums
        return super().merge(later)

    def result(self, where: Where) -> Values:
        sums = self._sums[where]
        return np.where(self._counts(where), sums, np.nan) if sums.dtype.kind in "fc" else sums


class Mean(Sum):
    """A mean of the values that aren't NaN."""

    @staticmethod
    def dtype_for(dtype: DType) -> DType:
        is_short = dtype.itemsize <= 2 or (dtype.kind, dtype.itemsize) == ("f", 4)
        return np.dtype("c16" if dtype.kind == "c" else "f4" if is_short else "f8")

    def _dtype_of_sums(self) -> DType:
        if _fits_int32(self._dtype, self._length):
            return _INT32
        return np.dtype("c16" if self._dtype.kind == "c" else "f8")

    def result(self, where: Where) -> Values:
        counts = self._counts(where)
        return np.where(counts, self._sums[where] / counts, np.nan)  # 0 / 0 would print as -nan


class Deviation(Mean):
    """The standard deviation. It sums distances from one value, so an offset costs no digits."""

    kinds = "biuf"
    state_bytes = 28

    def _dtype_of_sums(self) -> DType:
        return np.dtype("f8")

    def _start(self) -> None:
        super()._start()
        self._squares = np.zeros(self._shape)
        self._origins = np.full(self._shape, np.nan)

    def add(self, where: Where, piece: Values) -> None:
        origins, is_nan = self._origins[where], self._count(where, piece)
        if (is_unset := np.isnan(origins)).any():
            np.copyto(origins, np.fmax.reduce(piece, 1), where=is_unset)
        distances = np.subtract(piece, origins[:, np.newaxis], dtype="f8")
        if is_nan is not None:
            np.copyto(distances, 0, where=is_nan)
        self._sums[where] += _summed(distances, distances.dtype)
        self._squares[where] += _summed(np.square(distances, out=distances), distances.dtype)

    def merge(self, later: Self) -> Self:
        np.copyto(self._origins, later._origins, where=np.isnan(self._origins))
        counts = later._counts(EVERYWHERE)
        with np.errstate(all="ignore"):
            shifts = np.where(counts, later._origins - self._origins, 0)
            self._squares += later._squares + shifts * (2 * later._sums + counts * shifts)
            self._sums += counts * shifts
        return super().merge(later)

    def result(self, where: Where) -> Values:
        variances = self._squares[where] / self._counts(where) - super().result(where) ** 2
        deviations: Values = np.sqrt(np.maximum(variances, 0))
        return deviations


class StandardError(Deviation):
    """The standard error of the mean, over N - 1 as in pandas."""

    def result(self, where: Where) -> Values:
        counts = self._counts(where)
        return np.where(counts > 1, super().result(where) / np.sqrt(counts - 1), np.nan)


class Maximum(Statistic):
    """The largest value that isn't NaN."""

    needs_values = True
    _choose: np.ufunc = np.fmax

    @staticmethod
    def dtype_for(dtype: DType) -> DType:
        return dtype.newbyteorder("=")

    def _start(self) -> None:
        """Start from the value that any other replaces."""
        dtype, is_minimum = self.dtype_for(self._dtype), self._choose is np.fmin
        if dtype.kind == "f":
            first = np.nan
        elif dtype.kind == "b":
            first = is_minimum
        else:
            first = np.iinfo(dtype).max if is_minimum else np.iinfo(dtype).min
        self._extremes = np.full(self._shape, first, dtype)

    def add(self, where: Where, piece: Values) -> None:
        found = piece[:, 0] if piece.shape[1] == 1 else self._choose.reduce(piece, 1)
        extremes = self._extremes[where]
        self._choose(extremes, found, out=extremes)

    def merge(self, later: Self) -> Self:
        self._choose(self._extremes, later._extremes, out=self._extremes)
        return self

    def result(self, where: Where) -> Values:
        return self._extremes[where]


class Minimum(Maximum):
    """The smallest value that isn't NaN."""

    _choose = np.fmin


class State:
    """The running results of one or more statistics of the same values, by name."""

    def __init__(
        self,
        kinds: Mapping[str, type[Statistic]],
        shape: tuple[int, int],
        length: int,
        dtype: DType,
    ) -> None:
        self.states = {name: kind(shape, length, dtype) for name, kind in kinds.items()}

    def add(self, where: Where, piece: Values) -> None:
        """Take in a piece, which may be overwritten."""
        *others, last = self.states.values()
        for state in others:
            state.add(where, piece.copy())
        last.add(where, piece)

    def merge(self, later: Self) -> Self:
        """Take in the state of later entries, and return this one."""
        for name, state in self.states.items():
            state.merge(later.states[name])
        return self
