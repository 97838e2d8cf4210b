"""`@mean`, `@std`, `@sum`, `@min`, `@max` and `@total`: one axis reduced, in bounded memory.

Values are added in their order by the thread that asks, while the decoding threads read ahead of
it, so the number of threads changes no bit.
"""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Computed, Shape, bytes_of
from vfs.base.errors import one_line
from vfs.base.spec import ArraySpec
from vfs.model import KeyVariable, Scope, Variable
from vfs.steps.results import StepError, entrywise, need_numbers
from vfs.steps.statistics import Statistic, Sum
from vfs.storage.blocking import Advance, long_work
from vfs.storage.cache import Hold

_PIECE = 2**18  # values read and added at once; it decides the order of summation
_WORK_BYTES_PER_VALUE = 24  # of a piece
_BLOCK_INPUT_BYTES = 2**26  # behind the results that are worked out and kept together
_BLOCK_RESULTS = 2**17

Axes = tuple[int, int, int]  # the number of values before, along and after what is reduced


def reduce(statistic: type[Statistic], variable: Variable, axis: int = 0) -> Variable:
    def axes(shape: Shape) -> Axes:
        return prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])

    def spec(each: Variable) -> ArraySpec:
        shape = each.spec.shape
        if axis >= len(shape):
            raise StepError(f"there is no axis {axis}: the shape is {shape}")
        if statistic.needs_values and not shape[axis]:
            raise StepError(f"axis {axis} is empty")
        return _spec(statistic, each, shape[:axis] + shape[axis + 1 :], axes(shape))

    def make(each: Variable) -> Array:
        return Reduced(each, statistic, axes(each.spec.shape), spec(each))

    step = statistic.__name__, axis
    if axis and variable.scope is not Scope.FRAME:
        return entrywise(variable, step, spec, make)
    variable.check_complete()
    return variable.derived(step, spec(variable), partial(make, variable), Scope.DATASET)


def total(variable: Variable) -> Variable:
    """A frame is one entry, as is a lone value."""
    kept = 0 if variable.scope is Scope.FRAME else 1

    def axes(shape: Shape) -> Axes:
        return prod(shape[:kept]), prod(shape[kept:]), 1

    def spec(each: Variable) -> ArraySpec:
        return _spec(Sum, each, each.spec.shape[:kept], axes(each.spec.shape))

    def make(each: Variable) -> Array:
        return Reduced(each, Sum, axes(each.spec.shape), spec(each))

    if kept:
        return entrywise(variable, "total", spec, make)
    return variable.derived("total", spec(variable), partial(make, variable), Scope.DATASET)


def work_out(variable: Variable) -> list[Hold]:
    """Do now the reduction that reading the variable will need all of, if there is one."""
    for each in _lineage(variable):
        array = each.array() if each.steps else None
        if isinstance(array, Reduced) and (
            array.is_one_row or (each is variable and array.is_kept)
        ):
            return array.keep()
    return []


def _spec(statistic: type[Statistic], variable: Variable, shape: Shape, axes: Axes) -> ArraySpec:
    need_numbers(variable, statistic.kinds)
    dtype = statistic.dtype_for(variable.spec.dtype)
    # Each of these results needs all of the axis, so they must stay in the cache once made.
    if (nbytes := axes[2] * dtype.itemsize) > variable.cache.budget // 4:
        raise StepError(
            f"a result of {-(-nbytes // 2**20):,} MiB is over a quarter of --memory; "
            "raise that, or take a slice first"
        )
    return ArraySpec(shape, dtype)


def _lineage(variable: Variable) -> Iterator[Variable]:
    yield variable
    if variable.made_of:
        yield from _lineage(variable.made_of.base)


def _stored_bytes(variable: Variable) -> int:
    """What may have to be decoded for its values: a region can cost as much as its frames."""
    alike = (each.spec for each in _lineage(variable) if each.scope is variable.scope)
    return max(prod(shape) * dtype.itemsize for shape, dtype, _ in alike)


def _label(statistic: type[Statistic], variable: Variable) -> str:
    root = variable.root
    name = root.origin.files[0].name
    if isinstance(root, KeyVariable):
        name = f"{root.source}/{root.name}"
    return one_line(f"{statistic.__name__} of {name}{variable.steps}")


class _Block(NamedTuple):
    """Consecutive results: several rows or, where one would take too much memory, part of one."""

    rows: range
    columns: range


class Reduced(Computed):
    """A statistic along one axis. It is worked out in blocks, which the memory cache keeps."""

    def __init__(
        self, base: Variable, statistic: type[Statistic], axes: Axes, spec: ArraySpec
    ) -> None:
        super().__init__(spec)
        self._rows, self._length, self._columns = rows, length, columns = axes
        self._values = base.array()
        self._cache = cache = base.cache.lasting
        self._statistic = statistic
        self._key = base.identity, statistic.__name__, axes
        self._label = partial(_label, statistic, base)
        self.is_kept = self.nbytes <= cache.budget // 4
        self.is_one_row = rows == 1
        self._result_bytes = statistic.state_bytes + self.dtype.itemsize
        # Earlier steps do their work within this one's, so late in a chain it gets less.
        computed = sum(not each.made_of.again for each in _lineage(base) if each.made_of)
        affordable = (cache.budget // 4 >> max(computed - 1, 0)) // self._result_bytes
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
            with long_work(self._label(), pieces) as advance:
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
            # As an index, it isn't driven out by the chunks that stream past.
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
