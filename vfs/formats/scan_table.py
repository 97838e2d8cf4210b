"""The table of a group of datasets: a row for each point of a scan, or for each particle."""

from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.base.problems import Problem
from vfs.formats.format import Format, planned
from vfs.formats.text.cells import Column, Dialect, field_counts, is_printable, text_reader
from vfs.formats.text.table import DIALECTS, MAX_VALUES, Table
from vfs.model.directions import time_of
from vfs.model.group import Group, Scan
from vfs.model.variable import Variable
from vfs.steps.decoding import missing_mask, physical
from vfs.steps.derivation import StepError
from vfs.steps.whole_group import datasets_in
from vfs.storage.input_file import Origin

# A position or a tensor has a column for each component. A spectrum or an image has none.
MAX_COMPONENTS = 9


class ScanTable(NamedTuple):
    """The columns of a group's table, and the axes whose points are its rows."""

    group: Group
    lengths: Mapping[str, int]
    columns: Mapping[str, Variable]

    @property
    def origin(self) -> Origin:
        return Origin.of_all([self.group.origin, *(c.origin for c in self.columns.values())])

    @property
    def rows(self) -> int:
        return prod(self.lengths.values())


def plan_table(group: Group) -> ScanTable:
    """Choose the rows and columns of a group's table, or raise `StepError` if it has none."""
    scan = group.scan() if group.scan else None
    datasets = datasets_in(group)
    lengths, leading = scan or _common_axis(datasets)
    candidates = {
        **leading,
        **{name: each for name, each in datasets.items() if name not in leading},
    }
    columns = {name: physical(each) for name, each in candidates.items() if _fits(each, lengths)}
    if not columns:
        raise StepError("none of its datasets has a value for each point of its scan")
    if sum(_fields(each, lengths) for each in columns.values()) > MAX_VALUES:
        raise StepError(f"its table would have more than the limit of {MAX_VALUES:,} columns")
    return ScanTable(group, lengths, columns)


def _common_axis(datasets: Mapping[str, Variable]) -> Scan:
    """Return the first axis that most datasets have. One of length 1 counts only if all are so."""
    firsts = [(each.dims[0], each.shape[0], each) for each in datasets.values()]
    counts = Counter((dim, length) for dim, length, each in firsts if _fits(each, {dim: length}))
    if not counts:
        raise StepError(
            f"none of its datasets has up to {MAX_COMPONENTS} numbers or texts for each row"
            if datasets
            else "it has no dataset with an axis; try one of the groups in it"
        )
    dim, length = max(counts, key=lambda axis: (axis[1] > 1, counts[axis], axis[1]))
    if dim in datasets:
        return Scan({dim: length}, {dim: datasets[dim]})
    # After a step, the times or the groups may be left only as the datasets' coordinates.
    axes = next(each.axes for *axis, each in firsts if axis == [dim, length])
    label = axes.coords.get(dim) or time_of(axes, dim)
    is_new = label and label.dims == (dim,) and label.name not in datasets
    return Scan({dim: length}, {label.name: label} if label and is_new else {})


def _scanned(variable: Variable, lengths: Mapping[str, int]) -> list[str]:
    """Return the variable's first axes, for as long as they are the table's, and in its order."""
    scanned, remaining = [], iter(lengths.items())
    for axis in zip(variable.dims, variable.shape, strict=True):
        if axis not in remaining:
            break
        scanned.append(axis[0])
    return scanned


def _width(variable: Variable, lengths: Mapping[str, int]) -> int:
    return prod(variable.shape[len(_scanned(variable, lengths)) :])


def _fields(variable: Variable, lengths: Mapping[str, int]) -> int:
    return _width(variable, lengths) * field_counts(variable.spec.dtype).total()


def _fits(variable: Variable, lengths: Mapping[str, int]) -> bool:
    scanned = _scanned(variable, lengths)
    return (
        bool(scanned)
        and lengths.keys().isdisjoint(variable.dims[len(scanned) :])
        and 0 < _width(variable, lengths) <= MAX_COMPONENTS
        and is_printable(variable.spec.dtype)
    )


def write_table(dialect: Dialect, table: ScanTable) -> Table:
    group, lengths, columns = table
    _report_other_lengths(table)
    readers = [_ColumnReader(each, lengths) for each in columns.values()]
    names = [
        name if reader.width == 1 else f"{name}.{component}"
        for name, reader in zip(columns, readers, strict=True)
        for component in range(reader.width)
    ]

    def read(start: int, stop: int) -> list[Column]:
        return [reader.read(start, stop) for reader in readers]

    work, cache = sum(reader.work for reader in readers), group.context.cache
    key = group.identity, table.origin.fingerprint
    return Table(dialect, names, table.rows, read, cache, key=key, least_work=work)


def _report_other_lengths(table: ScanTable) -> None:
    """Name each vector that is left out only for its length, as after an aborted scan."""
    for name, dataset in datasets_in(table.group).items():
        (dim, *others), length = dataset.dims, dataset.shape[0]
        if name not in table.columns and not others and dim in table.lengths and length > 1:
            cause = f"{name} has {length} values, and the rest of its group {table.lengths[dim]}"
            path, consequence = dataset.origin.files[0].path, "the group's table lacks it"
            table.group.context.problems.add(Problem(path, cause, consequence, is_warning=True))


class _ColumnReader:
    """Reads a dataset's cells. One that has only some of the table's axes is repeated."""

    def __init__(self, variable: Variable, lengths: Mapping[str, int]) -> None:
        self._lengths = lengths
        self._scanned = _scanned(variable, lengths)
        self._read_values, work = text_reader(variable.array())
        self._missing = missing_mask(variable)
        self.width = _width(variable, lengths)
        self.work = work * self.width

    def read(self, start: int, stop: int) -> Column:
        if len(self._scanned) == len(self._lengths) or start == stop:
            return self._read_points(start, stop)
        indexes = np.unravel_index(np.arange(start, stop), tuple(self._lengths.values()))
        by_dim = dict(zip(self._lengths, indexes, strict=True))
        shape = [self._lengths[dim] for dim in self._scanned]
        points = np.ravel_multi_index([by_dim[dim] for dim in self._scanned], shape)
        # Rows that wrap around to the dataset's start must not read all that lies between.
        wanted, places = np.unique(points, return_inverse=True)
        runs = np.split(wanted, np.flatnonzero(np.diff(wanted) > 1) + 1)
        parts = [self._read_points(int(run[0]), int(run[-1]) + 1) for run in runs]
        values = np.concatenate([part.values for part in parts])[places]
        masks = [part.missing for part in parts if part.missing is not None]
        return Column(values, np.concatenate(masks)[places] if masks else None)

    def _read_points(self, start: int, stop: int) -> Column:
        def cells(read: Callable[[int, int], NDArray[Any]]) -> NDArray[Any]:
            return read(start * self.width, stop * self.width).reshape(stop - start, self.width)

        missing = cells(self._missing.read_elements) if self._missing else None
        return Column(cells(self._read_values), missing)


FORMATS: tuple[Format[Any], ...] = tuple(
    planned(f".{extension}", Group, plan_table, partial(write_table, dialect))
    for extension, dialect in DIALECTS.items()
)
