"""Sets of train IDs, kept as ranges however many trains they span."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

LAST_ID = 2**64 - 1
Range = tuple[int, int]  # both ends included


class TrainSet:
    def __init__(self, ranges: Iterable[Range]) -> None:
        ends = np.array([(a, b) for a, b in ranges if a <= b], np.uint64).reshape(-1, 2)
        ends = ends[np.argsort(ends[:, 0])]
        self.singles = np.unique(ends[ends[:, 0] == ends[:, 1], 0])  # the IDs listed one by one
        self._firsts = ends[:, 0].copy()
        # The highest ID that any range up to this one holds, so that ranges may overlap.
        self._reach = np.maximum.accumulate(ends[:, 1])

    def contains(self, train_ids: NDArray[np.uint64]) -> NDArray[np.bool_]:
        if not len(self._firsts):
            return np.zeros(len(train_ids), bool)
        begun = self._firsts.searchsorted(train_ids, "right")
        return (begun > 0) & (self._reach[begun - 1] >= train_ids)

    def touches(self, first: int, last: int) -> bool:
        begun = int(self._firsts.searchsorted(np.uint64(last), "right"))
        return begun > 0 and self._reach.item(begun - 1) >= first


def train_ranges(train_ids: NDArray[Any]) -> tuple[Range, ...]:
    ids = np.unique(train_ids[train_ids != 0])
    if not len(ids):
        return ()
    is_gap = np.diff(ids) != 1
    firsts, lasts = ids[np.append(True, is_gap)], ids[np.append(is_gap, True)]
    return tuple(zip(firsts.tolist(), lasts.tolist(), strict=True))
