"""Tables: of one variable, of a key's trains and frames, and of several keys side by side."""

from collections.abc import Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.content import Concatenation, Content
from vfs.base.errors import InputError
from vfs.base.problems import Problem
from vfs.formats.content import Bytes, Units
from vfs.formats.format import Format, frame_count, frame_shape, is_whole
from vfs.formats.text.cells import Column, Dialect, text_reader
from vfs.formats.text.table import (
    CSV,
    DIALECTS,
    MAX_VALUES,
    Table,
    array_table,
    fits_column,
    fits_table,
)
from vfs.model.directions import TIME, direction_of, labels_along
from vfs.model.group import Group
from vfs.model.trains import TrainIndex
from vfs.model.variable import ENTRY, TRAIN_ID, Kind, Variable
from vfs.steps.decoding import missing_mask, physical
from vfs.steps.labels import is_numbered
from vfs.storage.blocking import require_worker_thread

_QUICK_LINES = 16_384
_POWERS_OF_TEN = 10 ** np.arange(1, 20, dtype=np.uint64)


def variable_table(dialect: Dialect, variable: Variable) -> Table:
    """Return a table with a row for each entry. That of a key starts with the entry's train."""
    array, (before, name, after) = variable.array(), _column_names(variable)
    labels, trailing = (
        {n: physical(variable.coords[n]).array() for n in each} for each in (before, after)
    )
    cache, missing = variable.context.cache, missing_mask(variable)
    return array_table(
        dialect, array, cache, labels, missing, key=variable.identity, name=name, trailing=trailing
    )


def _column_names(variable: Variable) -> tuple[Sequence[str], str, Sequence[str]]:
    """Return the coordinates before a table's values, the name of those, and the ones after."""
    if (names := variable.columns) and variable.kind is not Kind.TRAIN:
        dims, coords = variable.axes
        if dims and names[0] in coords and coords[names[0]].dims == dims[:1]:
            at = next(at for at, name in enumerate(names) if name not in coords)
            return names[:at], names[at], names[at + 1 :]
    if variable.kind is Kind.DATASET:
        return _row_label(variable), "value", []
    if variable.kind is not Kind.KEY:
        return [], "value", []
    return [TRAIN_ID] if variable.train_index.has_one_entry_each else [TRAIN_ID, ENTRY], "value", []


def _row_label(dataset: Variable) -> list[str]:
    """Return the name of any coordinate against which a dataset is a curve, such as time.

    Rows of several values get none, since programs load such a table as a matrix.
    """
    axes = dataset.axes
    is_curve = bool(axes.dims) and prod(dataset.spec.shape[1:]) == 1
    for name, each in labels_along(axes, axes.dims[0]).items() if is_curve else ():
        is_label = name == axes.dims[0] or direction_of(name, each) == TIME
        is_stored_with_it = {*each.origin.files} <= {*dataset.origin.files}
        if is_label and is_stored_with_it and name not in (dataset.name, "value"):
            return [name]
    # Once `@where` has chosen among the entries, a row's position no longer tells its entry.
    return [ENTRY] if is_numbered(dataset) and _is_chosen_by_value(dataset) else []


def _is_chosen_by_value(variable: Variable) -> bool:
    while variable.operands and not variable.deciders:
        variable = variable.operands[0]
    return bool(variable.deciders)


def frames_table(key: Variable) -> Table:
    """Return where each frame comes from. A further axis goes by its number in the joined array."""
    entries, coords = key.array().shape[0], key.coords
    labels = [coords[name].array() for name in (TRAIN_ID, ENTRY)]
    long = [(axis, length) for axis, length in enumerate(key.image_axes, 1) if length != 1]
    # As in `image_shape`: short of two long axes, an image is the last two of any length.
    first_of_image = long[-2][0] if len(long) >= 2 else len(key.image_axes) - 1
    further = {axis: length for axis, length in long if axis < first_of_image}
    stack = [max(1, length) for length in (entries, *further.values())]

    def read(start: int, stop: int) -> list[NDArray[Any]]:
        frames = np.arange(start, stop)
        entries, *indexes = np.unravel_index(frames, stack)
        first, end = (entries[0], entries[-1] + 1) if len(frames) else (0, 0)
        found = [label.read_elements(first, end)[entries - first] for label in labels]
        return [frames + 1, *found, *indexes]

    names = ["frame", TRAIN_ID, ENTRY, *(f"axis{axis}" for axis in further)]
    cache = key.context.cache
    return Table(CSV, names, frame_count(key), read, cache, key=(key.identity, "frames"))


def train_lines(key: Variable) -> Content:
    """Return each entry's train, one a line. The IDs ascend, so those of a width lie together."""
    entries, trains = key.array().shape[0], key.train_index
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


def group_table(dialect: Dialect, group: Group) -> Table:
    """Return a column for each of `table_keys`, and a row for each train or entry of any."""
    keys = table_keys(group)
    rows = table_trains(keys)
    names = [TRAIN_ID, ENTRY] if group.has_row_per_entry else [TRAIN_ID]

    def read(start: int, stop: int) -> list[Column]:
        leading = [Column(rows.locate(np.arange(start, stop))[0])]
        if group.has_row_per_entry:
            leading.append(Column(recorded_entries(list(keys.values()), rows, start, stop)))
        return [*leading, *(column_of(key, rows, start, stop) for key in keys.values())]

    work = 1 + sum(
        text_reader(key.array())[1] for key in keys.values() if key.spec.has_variable_text
    )
    header, cache = [*names, *keys], group.context.cache
    return Table(dialect, header, rows.entries, read, cache, key=group.identity, least_work=work)


def table_trains(keys: Mapping[str, Variable]) -> TrainIndex:
    """Return each train that any of the keys has, with the most entries that any has in it."""
    # The keys of a source mostly share one array of trains.
    each = {id(trains.counts): trains for trains in (key.train_index for key in keys.values())}
    ids = np.unique(np.concatenate([np.zeros(0, np.uint64), *(t.ids for t in each.values())]))
    counts = np.zeros(len(ids), np.int64)
    for trains in each.values():
        np.maximum.at(counts, ids.searchsorted(trains.ids), trains.counts)
    return TrainIndex(ids, counts)


def table_keys(group: Group) -> dict[str, Variable]:
    """Return those of the group's `columns` that have one value for each row of its table."""
    require_worker_thread()
    assert group.columns
    group.check_complete()
    keys = {}
    for name, key in group.columns().items():
        shape, dtype, _ = key.spec
        has_rows = group.has_row_per_entry or key.train_index.has_one_entry_each
        if prod(shape[1:]) != 1 or not fits_column(dtype) or not has_rows:
            continue
        try:
            key.entries_of_rows(0, 0).dtype  # noqa: B018 - text of varying length is read for it
        except InputError as error:
            if not error.is_damage:
                raise
            consequence = "tables of several keys lack its column"
            group.context.problems.add(
                Problem(error.path, error.cause, consequence, key.source, key.name, is_warning=True)
            )
        else:
            keys[name] = physical(key)
    return keys


def column_of(key: Variable, rows: TrainIndex, start: int, stop: int) -> Column:
    """Return the cells of a key with one value an entry, in a range of `table_trains`."""
    low, high, places = _places(key.train_index, rows, start, stop)
    entries = key.entries_of_rows(low, high)
    column = Column(text_reader(entries)[0](0, entries.size))
    if mask := missing_mask(key):
        first, end = key.train_index.starts[[low, high]].tolist()
        column = Column(column.values, mask.read_elements(first, end))
    inside = slice(*places.searchsorted([0, stop - start]))
    found, is_missing = column.values[inside], column.missing
    if len(found) == stop - start:
        return Column(found, None if is_missing is None else is_missing[inside])
    values, missing = np.zeros(stop - start, found.dtype), np.ones(stop - start, bool)
    values[places[inside]] = found
    missing[places[inside]] = False if is_missing is None else is_missing[inside]
    return Column(values, missing)


def recorded_entries(
    keys: Sequence[Variable], rows: TrainIndex, start: int, stop: int
) -> NDArray[np.int64]:
    """Return the `entry` of each row in a range of `table_trains`, from a key that has the row."""
    entries = np.full(stop - start, -1, np.int64)
    for key in keys:
        low, high, places = _places(key.train_index, rows, start, stop)
        first, end = key.train_index.starts[[low, high]].tolist()
        inside = slice(*places.searchsorted([0, stop - start]))
        entries[places[inside]] = key.coords[ENTRY].array().read_elements(first, end)[inside]
        if (entries >= 0).all():
            break
    return entries


def _places(
    trains: TrainIndex, rows: TrainIndex, start: int, stop: int
) -> tuple[int, int, NDArray[np.int64]]:
    """Return the range of `trains` that some rows touch, and the row of each of its entries.

    Rows are counted from `start`, so those of the first and last train may lie outside.
    """
    ends, _ = rows.locate(np.array([start, stop - 1] if start < stop else [], np.int64))
    low = int(trains.ids.searchsorted(ends[0])) if len(ends) else 0
    high = int(trains.ids.searchsorted(ends[1], "right")) if len(ends) else 0
    ids, counts = trains.ids[low:high], trains.counts[low:high]
    shifts = rows.starts[rows.ids.searchsorted(ids)] - start - (np.cumsum(counts) - counts)
    return low, high, np.arange(counts.sum()) + shifts.repeat(counts)


def _is_key(variable: Variable) -> bool:
    return variable.kind is Kind.KEY


def has_columns(group: Group) -> bool:
    return group.columns is not None


FORMATS: tuple[Format[Any], ...] = (
    *(
        Format(
            f".{extension}",
            Variable,
            partial(variable_table, dialect),
            lambda variable: is_whole(variable) and fits_table(variable.spec),
            f"whole keys and datasets of up to {MAX_VALUES:,} values a row",
            listed_with="whole",
        )
        for extension, dialect in DIALECTS.items()
    ),
    *(
        Format(
            f".{extension}", Group, partial(group_table, dialect), has_columns, listed_with="whole"
        )
        for extension, dialect in DIALECTS.items()
    ),
    Format(".trains.txt", Variable, train_lines, _is_key, "a key's trains", listed_with="whole"),
    Format(
        ".frames.csv",
        Variable,
        frames_table,
        lambda variable: _is_key(variable) and frame_shape(variable) is not None,
        "the frames of a key",
        listed_with="frames",
    ),
)
