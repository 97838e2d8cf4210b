"""The ways to find, for each entry of one variable, the row of another that goes with it.

The one variable is called the lead. Its entries are taken a block at a time, so that the labels of
a long run are never all in memory.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.rows import NO_ROW, Rows, read_rows
from vfs.model.trains import TrainIndex
from vfs.model.variable import ENTRY, PULSE_ID, Kind, Variable
from vfs.steps.decoding import decoded
from vfs.steps.derivation import Once
from vfs.steps.labels import binned, has_trains
from vfs.steps.usual_pulses import unusual_trains
from vfs.storage.blocking import stop_if_abandoned

Labels = NDArray[Any]

LABELS_AT_ONCE = 2**17


class Block(NamedTuple):
    """Consecutive entries of the lead."""

    entries: range
    train_ids: NDArray[np.uint64]  # of each; zeros where there are no trains
    rows: dict[str, Rows]  # that were found for them so far, by the operand's name


def index_of(variable: Variable) -> TrainIndex:
    """Return the trains of a key. Any other variable is taken as one train."""
    if variable.kind is Kind.KEY:
        return variable.train_index
    counts = [length for length in variable.shape[:1] if length]
    train_id = variable.train_id if has_trains(variable) else 0
    return TrainIndex(np.full(len(counts), train_id, "u8"), np.array(counts, "i8"))


def places_in(ascending: Labels, wanted: Labels) -> Rows:
    """Return the position of each wanted label, or `NO_ROW`."""
    if not len(ascending):
        return np.full(len(wanted), NO_ROW)
    places = np.minimum(ascending.searchsorted(wanted), len(ascending) - 1)
    return np.where(ascending[places] == wanted, places, NO_ROW)


class Match:
    """Finds the rows of a variable that has the very entries of the lead."""

    stride = 1  # by which the rows mostly rise from one entry to the next

    def rows(self, block: Block) -> Rows:
        """Return a row for each entry of the block, or `NO_ROW`."""
        return np.arange(block.entries.start, block.entries.stop)


SAME_ENTRIES = Match()


class ByTrain(Match):
    """Finds the first entry of the same train."""

    stride = 0

    def __init__(self, variable: Variable) -> None:
        self._variable = variable

    def rows(self, block: Block) -> Rows:
        index = index_of(self._variable)
        trains = places_in(index.ids, block.train_ids)
        return np.where(trains == NO_ROW, NO_ROW, index.starts[trains])


class ByGroup(Match):
    """Finds the group of a result of `@by` to which the operand `name` assigns each entry."""

    def __init__(self, groups: Variable, name: str, labels: Variable) -> None:
        assert groups.grouping
        self._width = groups.grouping.width
        self._groups = Once(lambda: groups.coords[groups.dims[0]].array().read_all())
        self._name = name
        self._labels = labels

    def rows(self, block: Block) -> Rows:
        rows = block.rows[self._name]
        labels = binned(read_rows(self._labels.array(), rows).reshape(-1), self._width)
        return np.where(rows == NO_ROW, NO_ROW, places_in(self._groups(), labels))


class ByLabel(Match):
    """Finds the entry of the same train at which a coordinate is the same, or larger by `shift`."""

    def __init__(self, lead: Variable, variable: Variable, name: str, shift: int = 0) -> None:
        self._lead = lead
        self._variable = variable
        self._name = name
        self._shift = shift
        # A dataset is like one long train. Its pieces' bounds spare each block a look at them all.
        self._bounds: dict[tuple[str, range], Labels] = {}

    def rows(self, block: Block) -> Rows:
        rows = self._rows_by(self._name, block)
        if self._name != ENTRY and (is_repeated := rows == _SEVERAL).any():
            rows[is_repeated] = self._among_repeats(block)[is_repeated]
        rows[rows == _SEVERAL] = NO_ROW
        if (rows == NO_ROW).all():
            return rows
        holders = [each for each in (self._lead, self._variable) if PULSE_ID in each.coords]
        if self._name == ENTRY and len(holders) == 1 and holders[0].recorded:
            rows[np.isin(block.train_ids, unusual_trains(holders[0].recorded))] = NO_ROW
        return rows

    def _among_repeats(self, block: Block) -> Rows:
        """Match a label that occurs several times, as in LPD's parallel gain, by `entry` too."""
        if not (ENTRY in self._lead.coords and ENTRY in self._variable.coords):
            return np.full(len(block.entries), NO_ROW)
        rows = np.maximum(self._rows_by(ENTRY, block), NO_ROW)
        ours = _labels(self._lead, self._name, block.entries)
        return np.where(_labels(self._variable, self._name, rows) == ours, rows, NO_ROW)

    def _rows_by(self, name: str, block: Block) -> Rows:
        index = index_of(self._variable)
        trains = places_in(index.ids, block.train_ids)
        wanted = _labels(self._lead, name, block.entries)
        wanted = wanted + self._shift if self._shift else wanted
        distinct = np.unique(wanted)
        low = index.ids.searchsorted(block.train_ids[0])
        high = index.ids.searchsorted(block.train_ids[-1], "right")
        candidates = range(index.starts.item(low), index.starts.item(high))
        rows = np.full(len(wanted), NO_ROW)
        for start in candidates[::LABELS_AT_ONCE]:
            piece = range(start, min(start + LABELS_AT_ONCE, candidates.stop))
            if self._may_hold_any(name, piece, distinct):
                found = self._table(name, piece, index).find(trains, wanted)
                rows = np.where(found == NO_ROW, rows, np.where(rows == NO_ROW, found, _SEVERAL))
                stop_if_abandoned()
        return rows

    def _may_hold_any(self, name: str, piece: range, ascending: Labels) -> bool:
        if (name, piece) not in self._bounds:
            return True
        lowest, highest = self._bounds[name, piece]
        return bool(ascending.searchsorted(lowest) < ascending.searchsorted(highest, "right"))

    def _table(self, name: str, piece: range, index: TrainIndex) -> "_Table":
        trains = index.starts.searchsorted(np.arange(piece.start, piece.stop), "right") - 1
        table = _Table(trains, _labels(self._variable, name, piece), piece.start)
        if self._variable.kind is not Kind.KEY:
            self._bounds[name, piece] = table.bounds
        return table


_SEVERAL = -2


def _labels(variable: Variable, name: str, rows: range | Rows) -> Labels:
    labels: Labels = read_rows(decoded(variable.coords[name]).array(), rows)
    return labels


class _Table:
    """Consecutive rows from `first` on, by the number of their train and their label."""

    def __init__(self, trains: Rows, labels: Labels, first: int) -> None:
        self._distinct = np.unique(labels)
        self.bounds = self._distinct[[0, -1]]
        keys = trains * len(self._distinct) + self._distinct.searchsorted(labels)
        self._keys, places, counts = np.unique(keys, return_index=True, return_counts=True)
        self._rows = np.append(np.where(counts == 1, first + places, _SEVERAL), NO_ROW)

    def find(self, trains: Rows, labels: Labels) -> Rows:
        ranks = places_in(self._distinct, labels)
        rows = self._rows[places_in(self._keys, trains * len(self._distinct) + ranks)]
        return np.where((ranks == NO_ROW) | (trains == NO_ROW), NO_ROW, rows)


def block_length(lead: Variable, others: Sequence[Variable]) -> int:
    """Return how many entries of the lead go with `LABELS_AT_ONCE` of the longest other key."""
    entries = max((each.shape[0] for each in others if each.kind is Kind.KEY), default=0)
    return max(1, LABELS_AT_ONCE * lead.shape[0] // max(entries, lead.shape[0], 1))
