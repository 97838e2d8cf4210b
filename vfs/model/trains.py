"""Where the entries of a variable lie: in which trains, and in which files."""

from bisect import bisect_left, bisect_right
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.storage.input_file import InputFile, Origin


class TrainIndex:
    """The trains in which a key has entries, in ascending order, and how many each has."""

    def __init__(self, ids: NDArray[np.uint64], counts: NDArray[np.int64]) -> None:
        self.ids = ids
        self.counts = counts
        self._starts: NDArray[np.int64] | None = None

    @property
    def starts(self) -> NDArray[np.int64]:
        """The first entry of each train, and then the number of entries."""
        if self._starts is None:
            self._starts = np.concatenate([np.zeros(1, np.int64), np.cumsum(self.counts)])
        return self._starts

    @property
    def entries(self) -> int:
        return self.starts.item(-1)

    @property
    def has_one_entry_each(self) -> bool:
        return bool((self.counts == 1).all())

    def row_of(self, train_id: int) -> int | None:
        """Return the position of a train in `ids`, or None if it isn't there."""
        ids = self.ids.data  # for one ID, several times quicker than numpy
        row = bisect_left(ids, train_id)
        return row if row < len(ids) and ids[row] == train_id else None

    def locate(self, entries: NDArray[Any]) -> tuple[NDArray[np.uint64], NDArray[np.int64]]:
        """Return each entry's train, and its position in that train."""
        rows = self.starts.searchsorted(entries, "right") - 1
        return self.ids[rows], entries - self.starts[rows]

    def is_same_as(self, other: "TrainIndex") -> bool:
        return np.array_equal(self.ids, other.ids) and np.array_equal(self.counts, other.counts)


class FileBoundaries(NamedTuple):
    """The stretches of an array's first axis that lie in the same files."""

    starts: list[int]  # and then the axis's length
    origins: list[Origin]

    def files_behind(self, first: int, last: int) -> list[InputFile]:
        """Return the files that hold the entries from `first` to `last`, both included."""
        among = slice(bisect_right(self.starts, first) - 1, bisect_right(self.starts, last))
        return list({file: None for origin in self.origins[among] for file in origin.files})
