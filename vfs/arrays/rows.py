"""Rows of an array, in any order and with repeats, as pairing the operands of a formula needs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array
from vfs.arrays.picked import Picked

Rows = NDArray[np.int64]
NO_ROW = -1


class RowList:
    """A long list of row numbers, kept as stretches in which they rise by `stride`.

    The entries of a train are mostly one stretch, so the list grows with the trains alone.
    """

    def __init__(self, stride: int) -> None:
        self._stride = stride
        self._length = 0
        self._pieces: list[tuple[Rows, Rows]] = []
        self._starts = self._firsts = np.zeros(0, np.int64)
        self.nbytes = 0

    def extend(self, rows: Rows) -> None:
        """Add rows at the end. They can be read once `finish` has been called."""
        starts = np.flatnonzero(np.diff(rows, prepend=rows[:1] - 1 - self._stride) != self._stride)
        self._pieces.append((starts + self._length, rows[starts]))
        self._length += len(rows)
        self.nbytes += 2 * starts.nbytes

    def finish(self) -> "RowList":
        if self._pieces:
            self._starts, self._firsts = map(np.concatenate, zip(*self._pieces, strict=True))
            self._pieces = []
        return self

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, which: slice, /) -> range | Rows:
        start, stop, _ = which.indices(self._length)
        if start >= stop:
            return range(0)
        low, high = self._starts.searchsorted((start, stop - 1), "right").tolist()
        if low == high and (self._stride == 1 or stop - start == 1):
            first = self._firsts.item(low - 1) + self._stride * (start - self._starts.item(low - 1))
            if first != NO_ROW:
                return range(first, first + stop - start)
        places = np.arange(start, stop)
        stretches = self._starts[low:high].searchsorted(places, "right") + (low - 1)
        rows: Rows = self._firsts[stretches] + self._stride * (places - self._starts[stretches])
        return rows


def as_array(rows: range | Rows) -> Rows:
    return np.arange(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows


def read_rows(array: Array, rows: range | Rows, inner: Sequence[range] | None = None) -> Any:
    """Return some rows, or a box of each. Each is read once, and `NO_ROW` gives zeros."""
    if inner is None:
        inner = [range(length) for length in array.shape[1:]]
    shape = tuple(map(len, inner))
    if isinstance(rows, range):
        values = np.empty((len(rows), *shape), array.dtype)
        if values.size:
            array.read_box((rows.start, *(each.start for each in inner)), values)
        return values
    is_ascending = bool((rows[1:] > rows[:-1]).all())
    distinct, places = (rows, slice(None)) if is_ascending else np.unique(rows, return_inverse=True)
    absent = int(len(distinct) > 0 and distinct[0] == NO_ROW)
    values = np.empty((len(distinct), *shape), array.dtype)
    values[:absent] = np.zeros((), array.dtype)
    Picked(array, [distinct[absent:], *inner]).read_box((0,) * values.ndim, values[absent:])
    return values[places]
