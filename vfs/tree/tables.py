"""Tables: of one variable, of a key's trains and frames, and of several keys side by side."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.content import Concatenation, Content
from vfs.base.errors import InputError
from vfs.base.problems import Problem
from vfs.formats.content import Bytes, Units
from vfs.formats.table import CSV, Table, array_table, fits_column
from vfs.formats.text.cells import Column, Dialect, text_reader
from vfs.model import KeyGroup, KeyVariable, TrainIndex, Variable
from vfs.storage.blocking import require_worker_thread
from vfs.tree.frames import frame_count

_QUICK_LINES = 16_384
_POWERS_OF_TEN = 10 ** np.arange(1, 20, dtype=np.uint64)


def variable_table(dialect: Dialect, variable: Variable) -> Table:
    """A row for each entry; of a key, with its train."""
    array, cache, identity = variable.array(), variable.cache, variable.identity
    if not isinstance(variable, KeyVariable):
        return array_table(dialect, array, cache, key=identity)
    trains = variable.trains()
    names = ["trainId"] if trains.has_one_entry_each else ["trainId", "entry"]

    def read(start: int, stop: int) -> tuple[NDArray[Any], ...]:
        return trains.locate(np.arange(start, stop))[: len(names)]

    return array_table(dialect, array, cache, names, read, key=identity)


def frames_table(key: KeyVariable) -> Table:
    """Where each frame comes from. A further axis goes by its number in the joined array."""
    entries, trains = key.array().shape[0], key.trains()
    long = [(axis, length) for axis, length in enumerate(key.image_axes, 1) if length != 1]
    # As in `image_shape`: short of two long axes, an image is the last two of any length.
    first_of_image = long[-2][0] if len(long) >= 2 else len(key.image_axes) - 1
    further = {axis: length for axis, length in long if axis < first_of_image}
    stack = [max(1, length) for length in (entries, *further.values())]

    def read(start: int, stop: int) -> list[NDArray[Any]]:
        frames = np.arange(start, stop)
        entries, *indexes = np.unravel_index(frames, stack)
        return [frames + 1, *trains.locate(entries), *indexes]

    names = ["frame", "trainId", "entry", *(f"axis{axis}" for axis in further)]
    return Table(CSV, names, frame_count(key), read, key.cache, key=(key.identity, "frames"))


def train_lines(key: KeyVariable) -> Content:
    """The train of each entry, one a line. The IDs ascend, so those of each width lie together."""
    entries, trains = key.array().shape[0], key.trains()
    edges = [0, *trains.starts[trains.ids.searchsorted(_POWERS_OF_TEN)].tolist()]
    spans = enumerate(zip(edges, [*edges[1:], entries], strict=True), 1)
    return Concatenation(
        [
            _TrainLines(trains, start, stop, digits)
            for digits, (start, stop) in spans
            if start < stop
        ]
    )


class _TrainLines(Units):
    """The lines of `train_lines` that have so many digits."""

    def __init__(self, trains: TrainIndex, start: int, stop: int, digits: int) -> None:
        super().__init__(stop - start, digits + 1)
        self._trains = trains
        self._start = start

    def fill(self, first: int, units: Bytes) -> None:
        if len(units) > _QUICK_LINES:
            require_worker_thread()
        ids, _ = self._trains.locate(self._start + first + np.arange(len(units)))
        for column in reversed(range(units.shape[1] - 1)):
            ids, digit = np.divmod(ids, np.uint64(10))
            units[:, column] = digit + ord("0")
        units[:, -1] = ord("\n")


class IndexGroup(KeyGroup):
    """The keys of a source that share an index, such as `image`, and so have the same entries."""

    def __init__(self, source: KeyGroup, group: str) -> None:
        super().__init__(source, f"{source.name}/{group}", source.origin, (source.recipe, group))
        self._source = source
        self._prefix = f"{group}."

    def check_complete(self) -> None:
        self._source.check_complete()

    def members(self) -> Mapping[str, KeyVariable]:
        keys = self._source.members()
        return {name: keys[name] for name in keys if name.startswith(self._prefix)}


def group_table(dialect: Dialect, group: KeyGroup) -> Table:
    """A column for each of `table_keys`; a row for each train, or entry, that any of them has."""
    keys = table_keys(group)
    rows = table_trains(keys)
    names = ["trainId", "entry"] if isinstance(group, IndexGroup) else ["trainId"]

    def read(start: int, stop: int) -> list[Column]:
        leading = map(Column, rows.locate(np.arange(start, stop))[: len(names)])
        return [*leading, *(column_of(key, rows, start, stop) for key in keys.values())]

    work = 1 + sum(
        text_reader(key.array())[1] for key in keys.values() if key.spec.has_variable_text
    )
    header, count = [*names, *keys], int(rows.starts[-1])
    return Table(dialect, header, count, read, group.cache, key=group.identity, least_work=work)


def table_trains(keys: Mapping[str, KeyVariable]) -> TrainIndex:
    """Each train that any of the keys has, with the most entries that any has in it."""
    # The keys of a source mostly share one array of trains.
    each = {id(trains.counts): trains for trains in (key.trains() for key in keys.values())}
    ids = np.unique(np.concatenate([np.zeros(0, np.uint64), *(t.ids for t in each.values())]))
    counts = np.zeros(len(ids), np.int64)
    for trains in each.values():
        np.maximum.at(counts, ids.searchsorted(trains.ids), trains.counts)
    return TrainIndex(ids, counts)


def table_keys(group: KeyGroup) -> dict[str, KeyVariable]:
    """Those with one value a train (in an index group, an entry), sorted by name."""
    require_worker_thread()
    group.check_complete()
    keys = {}
    for name, key in sorted(group.columns().items()):
        shape, dtype, _ = key.spec
        has_rows = isinstance(group, IndexGroup) or key.trains().has_one_entry_each
        if prod(shape[1:]) != 1 or not fits_column(dtype) or not has_rows:
            continue
        try:
            key.array_of_rows(0, 0).dtype  # noqa: B018 - text of varying length is read for it
        except InputError as error:
            if not error.is_damage:
                raise
            consequence = "tables of several keys lack its column"
            group.problems.add(
                Problem(error.path, error.cause, consequence, key.source, key.name, is_warning=True)
            )
        else:
            keys[name] = key
    return keys


def column_of(key: KeyVariable, rows: TrainIndex, start: int, stop: int) -> Column:
    """Of a key with one value an entry: its values in a range of the entries of `table_trains`."""
    trains = key.trains()
    ends, _ = rows.locate(np.array([start, stop - 1] if start < stop else [], np.int64))
    low = int(trains.ids.searchsorted(ends[0])) if len(ends) else 0
    high = int(trains.ids.searchsorted(ends[1], "right")) if len(ends) else 0
    entries = key.array_of_rows(low, high)
    found = text_reader(entries)[0](0, entries.size)
    ids, counts = trains.ids[low:high], trains.counts[low:high]
    shifts = rows.starts[rows.ids.searchsorted(ids)] - start - (np.cumsum(counts) - counts)
    places = np.arange(len(found)) + shifts.repeat(counts)
    inside = slice(*places.searchsorted([0, stop - start]))
    found, places = found[inside], places[inside]
    if len(found) == stop - start:
        return Column(found)
    values, missing = np.zeros(stop - start, found.dtype), np.ones(stop - start, bool)
    values[places], missing[places] = found, False
    return Column(values, missing)
