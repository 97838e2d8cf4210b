"""`@mean`, `@sum`, `@total` and the other statistics: an axis reduced, in bounded memory.

Values are added in their order by the thread that asks, while the decoding threads read ahead of
it, so the number of threads changes no bit.
"""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Computed, bytes_of
from vfs.base.errors import InputError, one_line
from vfs.base.spec import ArraySpec
from vfs.model.variable import Axes, Kind, Variable
from vfs.steps.decoding import Decoded
from vfs.steps.derivation import StepError, computed, need_numbers
from vfs.steps.index import shape_text
from vfs.steps.statistics import Count, Statistic, Sum
from vfs.storage.blocking import Advance, long_work
from vfs.storage.cache import Hold

_PIECE = 2**18  # values read and added at once; it decides the order of summation
_WORK_BYTES_PER_VALUE = 24  # of a piece
_BLOCK_INPUT_BYTES = 2**26  # behind the results that are worked out and kept together
_BLOCK_RESULTS = 2**17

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
    return _reduced(Sum, variable, 0 if variable.kind is Kind.FRAME else min(1, rank), rank)


def _reduced(statistic: type[Statistic], variable: Variable, start: int, stop: int) -> Variable:
    """Return a statistic over the axes from `start` up to `stop`."""
    need_numbers(variable, statistic.kinds)
    dtype, shape = statistic.dtype_for(variable.spec.dtype), variable.spec.shape
    # Each of these results needs all of the axis, so they must stay in the cache once made.
    nbytes = prod(shape[stop:]) * dtype.itemsize
    if nbytes > variable.context.cache.budget // 4:
        raise StepError(
            f"a result of {-(-nbytes // 2**20):,} MiB is over a quarter of --memory; "
            "raise that, or take a slice first"
        )

    def array() -> Array:
        exact = variable.shape
        extents = prod(exact[:start]), prod(exact[start:stop]), prod(exact[stop:])
        if statistic.needs_values and not extents[1]:
            raise InputError(variable.origin.files[0].path, f"{variable.label} has no entries")
        return Reduced(variable, statistic, extents, ArraySpec(exact[:start] + exact[stop:], dtype))

    def axes() -> Axes:
        before = variable.axes
        return before.along(before.dims[:start] + before.dims[stop:])

    made = computed(
        variable,
        (statistic.__name__, start, stop),
        ArraySpec(shape[:start] + shape[stop:], dtype),
        array,
        axes,
        keeps_entries=start > 0 and variable.kind is not Kind.FRAME,
    )
    if statistic is Count:
        return made._replace(metadata=lambda: variable.metadata()._replace(units=None, attrs={}))
    return made


def work_out(variable: Variable) -> list[Hold]:
    """Do now the reduction that reading the variable will need all of, if there is one."""
    for each in _lineage(variable):
        array = each.array() if each.computations else None
        is_all_read = each.spec.shape == variable.spec.shape
        if isinstance(array, Reduced) and (array.is_one_row or (is_all_read and array.is_kept)):
            return array.keep()
    return []


def _lineage(variable: Variable) -> Iterator[Variable]:
    """Yield the variable, and all that it was made of."""
    yield variable
    for operand in variable.operands:
        yield from _lineage(operand)


def _stored_bytes(variable: Variable) -> int:
    """Return what may have to be decoded for it: a region can cost as much as its frames."""
    alike = (each for each in _lineage(variable) if each.kind is variable.kind)
    return max(prod(each.shape) * each.spec.dtype.itemsize for each in alike)


class _Block(NamedTuple):
    """Consecutive results: several rows or, where one would take too much memory, part of one."""

    rows: range
    columns: range


class Reduced(Computed):
    """A statistic along one axis. It is worked out in blocks, which the memory cache keeps."""

    def __init__(
        self, base: Variable, statistic: type[Statistic], extents: Extents, spec: ArraySpec
    ) -> None:
        super().__init__(spec)
        self._rows, self._length, self._columns = rows, length, columns = extents
        self._values = base.array()
        if isinstance(self._values, Decoded) and self._values.only_changes_type:
            self._values = self._values.stored  # nothing is missing, and integers add up faster
        self._cache = cache = base.context.cache.lasting
        self._statistic = statistic
        self._key = base.identity, statistic.__name__, extents
        self._label = one_line(f"{statistic.__name__} of {base.label}")
        self.is_kept = self.nbytes <= cache.budget // 4
        self.is_one_row = rows == 1
        self._result_bytes = statistic.state_bytes + self.dtype.itemsize
        # Earlier steps do their work within this one's, so late in a chain it gets less.
        affordable = (cache.budget // 4 >> max(base.computations - 1, 0)) // self._result_bytes
        by_input = _BLOCK_INPUT_BYTES * rows // max(_stored_bytes(base), 1)
        self._block_shape = (
            max(1, min(by_input, _BLOCK_RESULTS // max(columns, 1))),
            max(1, min(columns, max(_PIECE, affordable - affordable % _PIECE))),
        )
        self._piece_shape = _PIECE // max(length * columns, 1) or 1, _PIECE // (columns or 1) or 1

    def elements(self, start: int, stop: int) -> NDArray[Any]:
        values = np.empty(stop - start, self.dtype)

        def copy(block: _Block, results: NDArray[Any]) -> None:
            shift = block.rows.start * self._columns + block.columns.start - start
            wanted = results[max(-shift, 0) : len(values) - shift]
            values[max(shift, 0) :][: len(wanted)] = wanted

        self._visit(start, stop, copy)
        return values

    def keep(self) -> list[Hold]:
        """Work out all results. They stay in the cache for as long as the holds live."""
        holds: list[Hold] = []

        def hold(block: _Block, results: NDArray[Any]) -> None:
            holds.append(self._cache.hold((self._key, block), results))

        self._visit(0, self.size, hold)
        return holds

    def _visit(self, start: int, stop: int, take: Callable[[_Block, NDArray[Any]], None]) -> None:
        missing = []
        for block in self._blocks(start, stop):
            if (results := self._cache.peek((self._key, block))) is None:
                missing.append(block)
            else:
                take(block, results)
        if missing:
            pieces = sum(prod(map(len, self._piece_corners(block))) for block in missing)
            with long_work(self._label, pieces) as advance:
                for block in missing:
                    take(block, self._results(block, advance))

    def _blocks(self, start: int, stop: int) -> Iterator[_Block]:
        height, width = self._block_shape
        while start < stop:
            row, column = divmod(start, self._columns)
            rows = range(self._rows)[row - row % height :][:height]
            columns = range(self._columns)[column - column % width :][:width]
            yield _Block(rows, columns)
            start = rows[-1] * self._columns + columns.stop

    def _piece_corners(self, block: _Block) -> tuple[range, range, range]:
        height, length = self._piece_shape
        return (
            range(0, len(block.rows), height),
            range(0, self._length, length),
            range(0, len(block.columns), _PIECE),
        )

    def _results(self, block: _Block, advance: Advance) -> NDArray[Any]:
        name, count = (self._key, block), prod(map(len, block))
        room = (
            count * self._result_bytes + min(_PIECE, count * self._length) * _WORK_BYTES_PER_VALUE
        )
        with self._cache.working_room(name, room):
            work = partial(self._work_through, block, advance)
            # Pinned, it isn't driven out by the chunks that stream past.
            return self._cache.get(name, work, lambda results: results.nbytes, pinned=self.is_kept)

    def _work_through(self, block: _Block, advance: Advance) -> NDArray[Any]:
        values, (rows, columns) = self._values, block
        shape = len(rows), len(columns)
        statistic = self._statistic(shape, self._length, values.dtype)
        results = np.empty(shape, self.dtype)
        room = np.empty(min(_PIECE, results.size * self._length), values.dtype)
        tops, alongs, lefts = self._piece_corners(block)
        with np.errstate(all="ignore"):
            for top in tops:
                height = min(tops.step, shape[0] - top)
                places = [(slice(top, top + height), slice(at, at + lefts.step)) for at in lefts]
                for along in alongs:
                    length = min(alongs.step, self._length - along)
                    first = (rows[top] * self._length + along) * self._columns
                    for left, where in zip(lefts, places, strict=True):
                        piece = room[: height * length * min(lefts.step, shape[1] - left)]
                        values.read_into((first + columns[left]) * room.itemsize, bytes_of(piece))
                        statistic.add(where, piece.reshape(height, length, -1))
                        advance(1)
                for where in places:
                    results[where] = statistic.result(where)
        return results.reshape(-1)
