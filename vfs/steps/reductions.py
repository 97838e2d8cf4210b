"""`@mean`, `@sum`, `@total` and the other statistics: an axis reduced, in bounded memory.

Values are added in their order by the thread that asks, while the decoding threads read ahead of
it, so the number of threads changes no bit. A long axis is cut into fixed ranges, whose states are
merged from left to right. Other processes can take a range each, and get the same bits.
"""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Computed, bytes_of
from vfs.base.errors import InputError, one_line
from vfs.base.spec import ArraySpec
from vfs.model.directions import places_in_time
from vfs.model.variable import Axes, Kind, Region, Variable
from vfs.steps.decoding import Decoded, decoded
from vfs.steps.derivation import (
    Operation,
    StepError,
    computed,
    lineage,
    memory_needed,
    need_numbers,
)
from vfs.steps.index import shape_text
from vfs.steps.labels import coordinate_of
from vfs.steps.selection import region_of
from vfs.steps.statistics import Count, Mean, State, Statistic, Sum
from vfs.storage.blocking import Advance, long_work
from vfs.storage.cache import Hold

PIECE = 2**18  # values read and added at once; it decides the order of summation
_WORK_BYTES_PER_VALUE = 24  # of a piece
_BLOCK_INPUT_BYTES = 2**26  # behind the results that are worked out and kept together
_BLOCK_RESULTS = 2**17
_RANGE_INPUT_BYTES = 2**26
_LEAST_ENTRIES_IN_RANGE = 128  # for each row of results, so that merging them costs little

Extents = tuple[int, int, int]  # the number of values before, along and after what is reduced


def reduce(statistic: type[Statistic], axis: int, variable: Variable) -> Variable:
    """Return a statistic along one axis."""
    shape = variable.spec.shape
    if axis >= len(shape):
        raise StepError(f"there is no axis {axis}: the shape is {shape_text(variable)}")
    if statistic.needs_values and not shape[axis]:
        raise StepError(f"axis {axis} is empty")
    return _reduced(statistic, variable, axis, axis + 1)


def total(variable: Variable) -> Variable:
    """Return the sum of each entry. A frame is one entry, and so is a lone value."""
    rank = len(variable.spec.shape)
    start = 0 if variable.kind is Kind.FRAME else min(1, rank)
    if 0 in (entry := variable.spec.shape[start:]):
        raise StepError(f"an entry has the shape {entry}; is the region outside the image?")
    return _reduced(Sum, variable, start, rank)


def _reduced(statistic: type[Statistic], variable: Variable, start: int, stop: int) -> Variable:
    """Return a statistic over the axes from `start` up to `stop`."""
    need_numbers(variable, statistic.kinds)
    dtype, shape = statistic.dtype_for(variable.spec.dtype), variable.spec.shape
    check_result_size(variable, prod(shape[stop:]) * dtype.itemsize)

    def array() -> Array:
        exact = variable.shape
        extents = prod(exact[:start]), prod(exact[start:stop]), prod(exact[stop:])
        if statistic.needs_values and not extents[1]:
            raise InputError(variable.origin.files[0].path, f"{variable.label} has no entries")
        spec = ArraySpec(exact[:start] + exact[stop:], dtype)
        return Reduced(variable, statistic, extents, spec, is_over_entries=(start, stop) == (0, 1))

    def narrow(region: Region) -> Variable:
        inner = {axis + 1: part for axis, part in region.items()}
        return _reduced(statistic, region_of(variable, inner), start, stop)

    def axes() -> Axes:
        before = variable.axes
        dims, coords = before.along(before.dims[:start] + before.dims[stop:])
        if (start, stop) == (0, 1):
            coords = {**coords, **mean_places(variable, lambda each: _reduced(Mean, each, 0, 1))}
        return Axes(dims, coords)

    made = computed(
        variable,
        (statistic.__name__, start, stop),
        ArraySpec(shape[:start] + shape[stop:], dtype),
        array,
        axes,
        keeps_entries=start > 0 and variable.kind is not Kind.FRAME,
    )
    if (start, stop) == (0, 1):
        made = made._replace(narrow=narrow)
    if stop > len(shape) - 2:
        made = made._replace(geometry=None)
    return without_units(made) if statistic is Count else made


def mean_places(variable: Variable, mean: Operation, *first: str) -> dict[str, Variable]:
    """Return the coordinates that keep a statistic over time in its place, as `ncra` does.

    `first` names any axis that `mean` puts in the place of the time.
    """
    places = {}
    for name in places_in_time(variable.axes):
        if name == variable.name:
            continue  # or its mean would take the name of the result
        place = coordinate_of(variable, name)
        places[name] = mean(decoded(place)).with_axes(Axes((*first, *place.dims[1:]), {}))
    return places


def check_result_size(variable: Variable, nbytes: int) -> None:
    """Refuse results that each need all of an axis, unless they can stay in the cache."""
    if needed := memory_needed(variable, nbytes):
        raise StepError(f"a result of {needed}")


def without_units(counts: Variable) -> Variable:
    return counts._replace(metadata=lambda: counts.metadata()._replace(units=None, attrs={}))


def reduction_of(variable: Variable) -> "Reduction | None":
    """Return the variable as work that can be shared out, if it is a statistic over entries."""
    array = variable.array() if variable.computations else None
    return array if isinstance(array, Reduction) and array.is_over_entries else None


def work_out(variable: Variable) -> list[Hold]:
    """Do now the reductions that reading the variable will need all of."""

    def holds_of(part: Variable) -> list[Hold]:
        if not part.computations:
            return []
        array, is_all_read = part.array(), part.spec.shape == variable.spec.shape
        if isinstance(array, Reduction) and (
            array.is_needed_whole or (is_all_read and array.is_kept)
        ):
            return array.keep()
        return [hold for operand in part.operands for hold in holds_of(operand)]

    return holds_of(variable)


def _stored_bytes(variable: Variable) -> int:
    """Return what may have to be decoded for it: a region can cost as much as its frames."""
    alike = (each for each in lineage(variable) if each.kind is variable.kind)
    return max(prod(each.shape) * each.spec.dtype.itemsize for each in alike)


class Block(NamedTuple):
    """Consecutive results: several rows or, where one would take too much memory, part of one."""

    rows: range
    columns: range


class Reduction(Computed):
    """Results that each need many values. They are worked out in blocks, which the cache keeps.

    The results are rows and columns, and the values lie along a third axis. To share the work out,
    call `partial` for each of `ranges`, merge the states from left to right, and call `finish`.
    """

    def __init__(
        self,
        base: Variable,
        step: Hashable,
        spec: ArraySpec,
        extents: Extents,
        statistics: Mapping[str, type[Statistic]],
        shown: str,
        *,
        is_over_entries: bool = True,
    ) -> None:
        """Make the array of the statistic named `shown`. All `statistics` come from one pass."""
        super().__init__(spec)
        self._rows, self._length, self._columns = rows, length, columns = extents
        self._values = base.array()
        if isinstance(self._values, Decoded) and self._values.only_changes_type:
            self._values = self._values.stored  # nothing is missing, and integers add up faster
        self._added_type = self._values.dtype
        self._cache = cache = base.context.cache.lasting
        self._statistics, self._shown = statistics, shown
        self._types = {name: kind.dtype_for(base.spec.dtype) for name, kind in statistics.items()}
        self._types[shown] = spec.dtype
        self._key = base.identity, step, extents
        self._label = one_line(f"{statistics[shown].__name__} of {base.label}")
        self.is_kept = self.nbytes <= cache.budget // 4
        self.is_over_entries = is_over_entries
        self.is_needed_whole = is_over_entries or rows == 1
        self._piece_shape = PIECE // max(length * columns, 1) or 1, PIECE // (columns or 1) or 1
        self._input_bytes = max(_stored_bytes(base), 1)
        self.ranges = self._cut() if is_over_entries else [range(length)]
        state_bytes = sum(kind.state_bytes for kind in statistics.values())
        self._result_bytes = state_bytes * min(len(self.ranges), 2) + self.dtype.itemsize
        # Earlier steps do their work within this one's, so late in a chain it gets less.
        room = cache.budget // 4 // 2 ** max(base.computations - 1, 0)
        self._affordable = room // self._result_bytes
        self._block_shape = rows, columns

    def _cut(self) -> list[range]:
        by_input = _RANGE_INPUT_BYTES * self._length // self._input_bytes
        step = max(by_input, _LEAST_ENTRIES_IN_RANGE * self._rows, 1)
        entries = range(self._length)
        return [entries[start : start + step] for start in entries[::step]] or [entries]

    def _check(self) -> None:
        """Raise if the results can't be worked out."""

    @abstractmethod
    def _work(self, block: Block, along: range) -> int:
        """Return by how much `_add` will advance."""

    @abstractmethod
    def _add(self, state: State, block: Block, along: range, advance: Advance) -> None:
        """Take in the values of a block that lie in a range of the reduced axis."""

    def partial(self, entries: range) -> State:
        """Return the state of all results after these entries alone."""
        whole = Block(range(self._rows), range(self._columns))
        with long_work(self._label, self._work(whole, entries)) as advance:
            return self._state(whole, entries, advance)

    def finish(self, state: State) -> NDArray[Any]:
        """Return the results of a state that has taken in all entries."""
        return self._results_of(state, self._shown, self._rows, self._columns).reshape(self.shape)

    def adopt(self, results: NDArray[Any]) -> list[Hold]:
        """Take results that others have worked out, for as long as the holds live."""
        rows_and_columns = results.reshape(self._rows, self._columns)
        holds = []
        for block in self._blocks(0, self.size):
            part = rows_and_columns[tuple(slice(span.start, span.stop) for span in block)]
            holds.append(self._cache.hold((self._key, self._shown, block), part.reshape(-1)))
        return holds

    def elements(self, start: int, stop: int) -> NDArray[Any]:
        values = np.empty(stop - start, self.dtype)
        self._fill(start, values)
        return values

    def read_into(self, offset: int, out: memoryview) -> None:
        if offset % self.dtype.itemsize or len(out) % self.dtype.itemsize:
            super().read_into(offset, out)
        else:
            self._fill(offset // self.dtype.itemsize, np.frombuffer(out, self.dtype))

    def read_view(self, offset: int, buffer: memoryview) -> memoryview:
        start = offset // self.dtype.itemsize
        block = next(self._blocks(start, start + 1))
        results = self._cache.peek((self._key, self._shown, block))
        skip = (
            offset - (block.rows.start * self._columns + block.columns.start) * self.dtype.itemsize
        )
        if isinstance(results, np.ndarray) and skip + len(buffer) <= results.nbytes:
            return bytes_of(results)[skip : skip + len(buffer)]
        return super().read_view(offset, buffer)

    def _fill(self, start: int, values: NDArray[Any]) -> None:
        def copy(block: Block, results: NDArray[Any]) -> None:
            shift = block.rows.start * self._columns + block.columns.start - start
            wanted = results[max(-shift, 0) : len(values) - shift]
            values[max(shift, 0) :][: len(wanted)] = wanted

        self._visit(start, start + len(values), copy)

    def keep(self) -> list[Hold]:
        """Work out all results. They stay in the cache for as long as the holds live."""
        holds: list[Hold] = []

        def hold(block: Block, results: NDArray[Any]) -> None:
            holds.append(self._cache.hold((self._key, self._shown, block), results))

        self._visit(0, self.size, hold)
        return holds

    def _visit(self, start: int, stop: int, take: Callable[[Block, NDArray[Any]], None]) -> None:
        missing = []
        for block in self._blocks(start, stop):
            if (results := self._cache.peek((self._key, self._shown, block))) is None:
                missing.append(block)
            else:
                take(block, results)
        if missing:
            self._check()
            work = sum(self._work(block, along) for block in missing for along in self.ranges)
            with long_work(self._label, work) as advance:
                for block in missing:
                    take(block, self._results(block, advance))

    def _blocks(self, start: int, stop: int) -> Iterator[Block]:
        height, width = self._block_shape
        while start < stop:
            row, column = divmod(start, self._columns)
            rows = range(self._rows)[row - row % height :][:height]
            columns = range(self._columns)[column - column % width :][:width]
            yield Block(rows, columns)
            start = rows[-1] * self._columns + columns.stop

    def _results(self, block: Block, advance: Advance) -> NDArray[Any]:
        name, count = (self._key, self._shown, block), prod(map(len, block))
        room = count * self._result_bytes + min(PIECE, self._values.size) * _WORK_BYTES_PER_VALUE
        with self._cache.working_room(name, room):
            work = partial(self._work_through, block, advance)
            # Pinned, it isn't driven out by the chunks that stream past.
            return self._cache.get(name, work, lambda results: results.nbytes, pinned=self.is_kept)

    def _work_through(self, block: Block, advance: Advance) -> NDArray[Any]:
        state = self._state(block, self.ranges[0], advance)
        for along in self.ranges[1:]:
            state.merge(self._state(block, along, advance))
        for name in self._statistics.keys() - {self._shown}:
            results = self._results_of(state, name, *map(len, block))
            self._cache.put((self._key, name, block), results, results.nbytes, pinned=self.is_kept)
        return self._results_of(state, self._shown, *map(len, block))

    def _state(self, block: Block, along: range, advance: Advance) -> State:
        shape = len(block.rows), len(block.columns)
        state = State(self._statistics, shape, self._length, self._added_type)
        with np.errstate(all="ignore"):
            self._add(state, block, along, advance)
        return state

    def _results_of(self, state: State, name: str, rows: int, columns: int) -> NDArray[Any]:
        results = np.empty((rows, columns), self._types[name])
        height = PIECE // max(columns, 1) or 1
        with np.errstate(all="ignore"):
            for top, left in product(range(0, rows, height), range(0, columns, PIECE)):
                where = slice(top, top + height), slice(left, left + PIECE)
                results[where] = state.states[name].result(where)
        return results.reshape(-1)


class Reduced(Reduction):
    """A statistic along one axis."""

    def __init__(
        self,
        base: Variable,
        statistic: type[Statistic],
        extents: Extents,
        spec: ArraySpec,
        *,
        is_over_entries: bool,
    ) -> None:
        name, (rows, _, columns) = statistic.__name__, extents
        super().__init__(
            base, name, spec, extents, {name: statistic}, name, is_over_entries=is_over_entries
        )
        by_input = _BLOCK_INPUT_BYTES * rows // self._input_bytes
        self._block_shape = (
            max(1, min(by_input, _BLOCK_RESULTS // max(columns, 1))),
            max(1, min(columns, max(PIECE, self._affordable - self._affordable % PIECE))),
        )

    def _piece_corners(self, block: Block, along: range) -> tuple[range, range, range]:
        height, length = self._piece_shape
        return (
            range(0, len(block.rows), height),
            along[::length],
            range(0, len(block.columns), PIECE),
        )

    def _work(self, block: Block, along: range) -> int:
        return prod(map(len, self._piece_corners(block, along)))

    def _add(self, state: State, block: Block, along: range, advance: Advance) -> None:
        values, (rows, columns) = self._values, block
        room = np.empty(min(PIECE, len(rows) * len(columns) * len(along)), values.dtype)
        tops, starts, lefts = self._piece_corners(block, along)
        corners = ((top, start, left) for top in tops for start in starts for left in lefts)
        for top, start, left in corners:
            height = min(tops.step, len(rows) - top)
            length = min(starts.step, along.stop - start)
            piece = room[: height * length * min(lefts.step, len(columns) - left)]
            first = (rows[top] * self._length + start) * self._columns + columns[left]
            values.read_into(first * room.itemsize, bytes_of(piece))
            where = slice(top, top + height), slice(left, left + lefts.step)
            state.add(where, piece.reshape(height, length, -1))
            advance(1)
