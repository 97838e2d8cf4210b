"""`@by=NAME@mean`: a statistic for each value of NAME, or for each bin of its values."""

import re
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array
from vfs.arrays.generated import InMemory
from vfs.arrays.rows import read_rows
from vfs.base.errors import InputError
from vfs.base.spec import ArraySpec
from vfs.model.directions import part_of_date
from vfs.model.variable import (
    ENTRY,
    UNKNOWN,
    Axes,
    Grouping,
    Region,
    Variable,
    entry_coordinates,
    type_name,
)
from vfs.steps.align import Alignment, Operand, align, one_value_each, subject_of
from vfs.steps.derivation import (
    Once,
    Operation,
    Scope,
    StepError,
    check_affordable,
    computed,
    derived,
    need_numbers,
)
from vfs.steps.elementwise import too_many_values
from vfs.steps.labels import VALUE, binned, binned_dtype, has_trains, is_grouped, numbered
from vfs.steps.matching import places_in
from vfs.steps.reductions import Block, Reduction, check_result_size, mean_places, without_units
from vfs.steps.selection import picked_region, region_of
from vfs.steps.statistics import Count, Mean, StandardError, State, Statistic
from vfs.storage.blocking import Advance, long_work

MAX_GROUPS = 1_000_000
COUNT, SEM = "count", "sem"

_LABELS_AT_ONCE = 2**16
_ARGUMENT = re.compile(r"=\s*(`[^`]+`|[^`,]+?)\s*(?:,(.*))?", re.DOTALL)
_WIDTH = re.compile(r"(?:[0-9]{1,18}\.?[0-9]{0,18}|\.[0-9]{1,18})(?:[eE][+-]?[0-9]{1,2})?")


def plan_by(text: str, statistic: type[Statistic], names: Callable[[Variable], Scope]) -> Operation:
    """Plan `@by` from the text after it. `names` gives the names that the text may use."""
    match = _ARGUMENT.fullmatch(text)
    if not match:
        raise StepError("write @by=NAME@mean, or @by=NAME,WIDTH@mean for bins")
    name, width = match[1].strip("`"), None
    if match[2] is not None:
        if not _WIDTH.fullmatch(match[2].strip()) or not 0 < float(match[2]) < 2**62:
            raise StepError("the width of the bins must be a number above 0")
        width = Fraction(match[2].strip())
    dim = f"by_{name}" if name in (VALUE, COUNT, SEM) else part_of_date(name) or name
    grouping = Grouping(name, width, dim)

    def operation(variable: Variable) -> Variable:
        need_numbers(variable, statistic.kinds)
        if grouping.dim in variable.dims[1:]:
            axis = variable.dims.index(grouping.dim)
            raise StepError(f"{name} is axis {axis}; put it first with @swap0,{axis}")
        variable = numbered(variable)
        alignment = _aligned(variable, grouping, names(variable))
        return _grouped(statistic, _Groups(grouping, alignment), variable)

    return operation


def plan_per(text: str) -> Operation:
    """Plan `@per=NAME`, which takes the first axis for the groups 0, 1, 2, ... of NAME."""
    match = _ARGUMENT.fullmatch(text)
    if not match or match[2] is not None:
        raise StepError("write @per=NAME, as in @per=cellId")
    name = match[1].strip("`")

    def operation(variable: Variable) -> Variable:
        if has_trains(variable) or not variable.spec.shape or is_grouped(variable):
            raise StepError("this is for a stack of constants; to make groups, use @by")
        if name in variable.dims[1:]:
            raise StepError(f"{name} is the name of a further axis")
        made = derived(variable, ("per", name), variable.spec, variable.array)
        dims = (name, *variable.dims[1:])
        numbers = entry_coordinates(made, name)[ENTRY]._replace(name=name)
        coords = {**variable.axes.along(dims[1:]).coords, name: numbers}
        made = made._replace(grouping=Grouping(name, None, name), columns=())
        return made.with_axes(Axes(dims, coords))

    return operation


def _aligned(variable: Variable, grouping: Grouping, scope: Scope) -> Alignment:
    name = grouping.name
    label = scope(name)
    if label is None:
        raise StepError(f"no coordinate, key, dataset or alias is named {name}")
    if label.spec.dtype.kind not in ("biufS" if grouping.width is None else "biuf"):
        raise StepError(f"{name} holds {type_name(label.spec)}, which can't be grouped in this way")
    if prod(label.spec.shape[1:]) != 1:
        raise too_many_values(name, label.spec.shape[1:])
    alignment = align([subject_of(variable), Operand(name, one_value_each(label))], scope)
    if name not in alignment.matches:
        raise StepError(f"{name} has no value for each entry")
    return alignment


class _Groups:
    """The groups that occur among the entries, which are found when they are first needed."""

    def __init__(self, grouping: Grouping, alignment: Alignment) -> None:
        self.grouping = grouping
        self.alignment = alignment
        self.recipe = "by", grouping.name, str(grouping.width), alignment.recipe
        self.of_entries = Once(lambda: alignment.values_of(grouping.name))
        self.labels = Once(self._cached_labels)

    @property
    def label(self) -> Variable:
        """The variable whose values are grouped by."""
        return next(v for name, v, *_ in self.alignment.operands if name == self.grouping.name)

    def numbers(self, entries: range) -> NDArray[np.int64]:
        """Return the group of each entry. One whose label is NaN has `NO_ROW`."""
        return places_in(self.labels(), self._binned(entries))

    def _binned(self, entries: range) -> NDArray[Any]:
        labels = self.of_entries().read_elements(entries.start, entries.stop)
        return binned(labels, self.grouping.width)

    def _cached_labels(self) -> NDArray[Any]:
        cache, name = self.label.context.cache, (self.alignment.origin.fingerprint, self.recipe)
        return cache.get(name, self._find_labels, lambda labels: labels.nbytes, pinned=True)

    def _find_labels(self) -> NDArray[Any]:
        entries, name = range(self.of_entries().size), self.grouping.name
        labels = self._binned(range(0))
        with long_work(f"Grouping by {name!r}", len(entries)) as advance:
            for start in entries[::_LABELS_AT_ONCE]:
                found = self._binned(entries[start : start + _LABELS_AT_ONCE])
                labels = np.union1d(labels, found[found == found])
                if len(labels) > MAX_GROUPS:
                    cause = f"{name} has over {MAX_GROUPS:,} values; give bins, as @by={name},WIDTH"
                    raise InputError(self.label.origin.files[0].path, cause)
                advance(len(found))
        return labels


def _grouped(statistic: type[Statistic], groups: _Groups, variable: Variable) -> Variable:
    grouping, entry = groups.grouping, variable.spec.shape[1:]
    entries = groups.alignment.kept(variable)
    dtype = statistic.dtype_for(variable.spec.dtype)
    check_result_size(variable, prod(entry) * dtype.itemsize)
    # What the table of one number an entry shows is all worked out in the same pass.
    fields: dict[str, type[Statistic]] = {VALUE: statistic}
    if prod(entry) == 1:
        fields = {COUNT: Count} | fields
        if statistic is Mean and variable.spec.dtype.kind != "c":
            fields[SEM] = StandardError
    step = statistic.__name__, groups.recipe

    def column(name: str) -> Array:
        return Grouped(entries, groups, fields, name, step)

    def axes() -> Axes:
        dims = (grouping.dim, *variable.dims[1:])
        coords = dict(variable.axes.along(dims[1:]).coords)
        coords |= mean_places(variable, partial(_grouped, Mean, groups), grouping.dim)
        coords[grouping.dim] = _label_coordinate(made, groups)
        for name in (name for name in fields if name != VALUE):
            spec = ArraySpec((UNKNOWN,), fields[name].dtype_for(variable.spec.dtype))
            coords[name] = made.companion(name, spec, Once(partial(column, name)), dims[:1])
        return Axes(dims, coords)

    def narrow(region: Region) -> Variable:
        inner = {axis: part for axis, part in region.items() if axis}
        part = _grouped(statistic, groups, region_of(variable, inner))
        return picked_region(part, {0: region[0]}) if 0 in region else part

    spec = ArraySpec((UNKNOWN, *entry), dtype)
    made = computed(entries, step, spec, partial(column, VALUE), axes, keeps_entries=False)
    made = made._replace(grouping=grouping, columns=(grouping.dim, *fields), narrow=narrow)
    made = made._replace(deciders=(groups.label,))
    return without_units(made) if statistic is Count else made


def _label_coordinate(made: Variable, groups: _Groups) -> Variable:
    label, (_, width, dim) = groups.label, groups.grouping

    def array() -> Array:
        return InMemory(groups.labels())

    spec = label.spec._replace(shape=(UNKNOWN,), dtype=binned_dtype(label.spec.dtype, width))
    coordinate = made.companion(dim, spec, array, (dim,))
    return coordinate._replace(recipe=groups.recipe, metadata=label.metadata)


class Grouped(Reduction):
    """One of the statistics `fields` for each group. All of them come from one pass."""

    def __init__(
        self,
        base: Variable,
        groups: _Groups,
        fields: dict[str, type[Statistic]],
        field: str,
        step: Any,
    ) -> None:
        count, (length, *entry) = len(groups.labels()), base.shape
        dtype = fields[field].dtype_for(base.spec.dtype)
        shape = (count, *entry) if field == VALUE else (count,)
        extents = count, length, prod(entry)
        super().__init__(base, step, ArraySpec(shape, dtype), extents, fields, field)
        self._base = base
        self._groups = groups
        # All of a group is in one block, so that no chunk of frames is decoded twice.
        self._block_shape = max(1, self._affordable // max(self._columns, 1)), self._columns

    def _check(self) -> None:
        check_affordable(self._base, f"with {self._rows:,} groups, a result", self.nbytes)

    def _work(self, block: Block, entries: range) -> int:
        return len(entries)

    def _add(self, state: State, block: Block, entries: range, advance: Advance) -> None:
        length = self._piece_shape[1]
        stride = length * max(1, _LABELS_AT_ONCE // length)
        for start in entries[::stride]:
            stretch = range(start, min(start + stride, entries.stop))
            numbers = self._groups.numbers(stretch) - block.rows.start
            ours = np.flatnonzero((numbers >= 0) & (numbers < len(block.rows)))
            advance(len(stretch) - len(ours))
            for piece in np.split(ours, np.flatnonzero(np.diff(ours // length)) + 1):
                if len(piece):
                    self._add_piece(state, start + piece, numbers[piece])
                    advance(len(piece))

    def _add_piece(self, state: State, entries: Any, numbers: NDArray[np.int64]) -> None:
        first, last = entries.item(0), entries.item(-1)
        rows = range(first, last + 1) if last - first + 1 == len(entries) else entries
        values = read_rows(self._values, rows).reshape(1, len(entries), -1)
        if (numbers[1:] < numbers[:-1]).any():
            order = numbers.argsort(kind="stable")
            values, numbers = values[:, order], numbers[order]
        starts = [0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), len(numbers)]
        for start, stop in pairwise(starts):
            group = numbers.item(start)
            state.add((slice(group, group + 1), slice(0, None)), values[:, start:stop])
