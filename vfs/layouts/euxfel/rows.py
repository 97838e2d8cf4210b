"""For each train, where its entries lie."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.layouts.euxfel.scan import GroupIndex
from vfs.layouts.euxfel.summary import Summary


class Rows(NamedTuple):
    """A row for each recorded copy of a train that has entries."""

    train_ids: NDArray[np.uint64]
    owners: NDArray[np.int32]  # which of the source's files
    firsts: NDArray[np.int64]
    counts: NDArray[np.int64]
    suspect: NDArray[np.bool_]

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self)

    def take(self, which: NDArray[Any]) -> "Rows":
        return Rows._make(column[which] for column in self)

    def by_owner(self) -> Iterator[tuple[int, "Rows"]]:
        order = np.argsort(self.owners, kind="stable")
        for part in np.split(order, np.flatnonzero(np.diff(self.owners[order])) + 1):
            if len(part):
                yield self.owners.item(part[0]), self.take(part)

    def is_repeat(self) -> NDArray[np.bool_]:
        """Of sorted rows: those that aren't the best copy of their train."""
        repeats = np.zeros(len(self.train_ids), bool)
        repeats[1:] = self.train_ids[1:] == self.train_ids[:-1]
        return repeats

    def overlapping(self) -> NDArray[np.bool_]:
        """Of one file's rows: those that claim an entry that another claims too."""
        order = np.argsort(self.firsts, kind="stable")
        firsts = self.firsts[order]
        ends = firsts + self.counts[order]
        found = np.zeros(len(order), bool)
        found[order[1:]] = firsts[1:] < np.maximum.accumulate(ends)[:-1]
        found[order[:-1]] |= ends[:-1] > firsts[1:]
        return found


_NONE = Rows(*(np.zeros(0, dtype) for dtype in ("u8", "i4", "i8", "i8", "?")))


def rows_of_file(owner: int, summary: Summary, index: GroupIndex) -> Rows:
    # Positions are kept as they are: dropping a zero ID first would shift all later trains.
    known = min(len(summary.train_ids), len(index.firsts))
    rows = Rows(
        summary.train_ids[:known],
        np.full(known, owner, np.int32),
        index.firsts[:known],
        index.counts[:known],
        summary.suspect[:known],
    )
    return rows.take((rows.train_ids != 0) & (rows.counts > 0))


def sorted_rows(parts: Sequence[Rows]) -> Rows:
    """By train. Of several copies, one that isn't suspect comes first, then the first recorded."""
    rows = Rows._make(map(np.concatenate, zip(_NONE, *parts, strict=True)))
    return rows.take(np.lexsort((rows.suspect, rows.train_ids)))
