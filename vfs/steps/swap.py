"""`@swap0,1`: two axes exchanged, as for the sinograms of a stack of projections."""

import re
import shutil
import tempfile
from collections.abc import Hashable, Iterator
from functools import partial
from math import prod
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Boxed, DType, Shape, opaque
from vfs.base.errors import InputError
from vfs.base.spec import ArraySpec
from vfs.model.variable import Axes, Kind, Variable
from vfs.steps.derivation import Once, Operation, StepError, selected
from vfs.steps.index import shape_text
from vfs.steps.selection import positions_of
from vfs.storage.blocking import long_work
from vfs.storage.cache import OwnedCache
from vfs.storage.spill import Spilled

T = TypeVar("T")

_BAND_BYTES = 2**23  # where a band costs no more than its own values
_BYTES_PASSED_AT_ONCE = 2**29  # of the input, while a band is taken from it
_COPIED_BYTES = 2**21  # at once
_SMALL_ENTRY_BYTES = 2**17  # that one request of the kernel takes whole
_PASSES_WITHOUT_COPY = 2


def plan_swap(text: str) -> Operation:
    match = re.fullmatch(r"([0-9]{1,2}),([0-9]{1,2})", text)
    if not match or int(match[1]) == int(match[2]):
        raise StepError("give two different axes, counted from 0, as in @swap0,1")
    first, second = sorted(map(int, match.groups()))
    return partial(_swapped, (first, second))


def _exchanged(items: tuple[T, ...], axes: tuple[int, int]) -> tuple[T, ...]:
    first, second = axes
    result = list(items)
    result[first], result[second] = items[second], items[first]
    return tuple(result)


def _swapped(axes: tuple[int, int], variable: Variable) -> Variable:
    if axes[1] >= len(variable.spec.shape):
        raise StepError(f"there is no axis {axes[1]}: the shape is {shape_text(variable)}")
    kind, shape, step = variable.kind, variable.spec.shape, ("swap", axes)
    if axes[0] == 0:
        variable.check_complete()
        kind = Kind.FRAME if kind is Kind.FRAME else Kind.DATASET
        shape = variable.shape  # only the first length of a variable may be unknown

    def find_axes() -> Axes:
        dims, coords = variable.axes
        return Axes(_exchanged(dims, axes), coords)

    def array() -> Array:
        swapped = Swapped(variable.array(), axes)
        if axes[0] and prod(shape[1:]) * swapped.dtype.itemsize <= _SMALL_ENTRY_BYTES:
            return swapped
        return Banded(swapped, variable.context.cache.lasting, (variable.identity, step))

    take = partial(Swapped, axes=axes)
    made = selected(variable, step, _exchanged(shape, axes), take, find_axes, kind=kind)
    if axes[1] >= len(shape) - 2:
        made = made._replace(geometry=None)
    return made._replace(array=Once(array), positions=lambda: take(positions_of(variable)))


class Swapped(Boxed):
    """An array with two of its axes exchanged."""

    def __init__(self, base: Array, axes: tuple[int, int]) -> None:
        super().__init__(base.spec._replace(shape=_exchanged(base.shape, axes)))
        self.base = base
        self.axes = axes

    def _measure_dtype(self) -> DType:
        return self.base.dtype

    def chunk_at(self, place: Shape) -> Shape | None:
        chunk = self.base.chunk_at(_exchanged(place, self.axes))
        return chunk and _exchanged(chunk, self.axes)

    def read_box(self, corner: Shape, out: NDArray[Any]) -> None:
        self.base.read_box(_exchanged(corner, self.axes), out.swapaxes(*self.axes))


class Banded(Boxed):
    """A swapped array that is read in bands of its first axis, which the cache keeps.

    Where each projection is a compressed chunk, each band costs a pass over all of them. So once a
    reader goes on to a second band of many, the input is decoded into a temporary file.
    """

    def __init__(self, swapped: Swapped, cache: OwnedCache, name: Hashable) -> None:
        super().__init__(swapped.spec)
        self._swapped = swapped
        self._cache = cache
        self._name = name
        self._row_bytes = prod(self.shape[1:]) * swapped.dtype.itemsize
        self._depth = Once(self._rows_in_chunk)

    def _measure_dtype(self) -> DType:
        return self._swapped.dtype

    def _rows_in_chunk(self) -> int:
        chunk = self._swapped.chunk_at((0,) * len(self.shape))
        return min(chunk[0], self.shape[0]) if chunk else 1

    def read_box(self, corner: Shape, out: NDArray[Any]) -> None:
        if not out.size:
            return
        most = self._cache.budget // 4 // self._row_bytes
        if not most:
            self._source(corner[0], 1).read_box(corner, out)
            return
        # Where the entries stay as they are, reading one mustn't depend on the next being sound.
        least = 0 if self._swapped.axes[0] else _BAND_BYTES // self._row_bytes
        height = min(most, self._depth() * max(1, least // self._depth()))
        inner = [slice(low, low + n) for low, n in zip(corner[1:], out.shape[1:], strict=True)]
        row = corner[0]
        while len(out):
            top = row - row % height
            band = opaque(self._band(top, min(height, self.shape[0] - top), height))
            part = band[(slice(row - top, row - top + len(out)), *inner)]
            opaque(out)[: len(part)] = part
            row, out = row + len(part), out[len(part) :]

    def _band(self, top: int, rows: int, height: int) -> NDArray[Any]:
        name = self._name, top
        band: NDArray[Any] | None = self._cache.peek(name)
        if band is not None:
            return band
        with self._cache.working_room(name, rows * self._row_bytes):
            load = partial(self._load, top, rows, height)
            return self._cache.get(name, load, lambda band: band.nbytes)

    def _load(self, top: int, rows: int, height: int) -> NDArray[Any]:
        source = self._source(top, height)
        band = np.empty((rows, *self.shape[1:]), self.dtype)
        # The band is filled along the first axis of the input, in whole chunks of that.
        as_stored = band.swapaxes(*source.axes)
        first, *inner = _exchanged((top, *[0] * (band.ndim - 1)), source.axes)
        step = _entries_at_once(source.base)
        with long_work("Exchanging axes", len(as_stored)) as advance:
            for start in range(0, len(as_stored), step):
                piece = as_stored[start : start + step]
                source.base.read_box((first + start, *inner), piece)
                advance(len(piece))
        return band

    def _source(self, top: int, height: int) -> Swapped:
        """Return what to read a band from: the input, or its copy in a temporary file."""
        cache, swapped = self._cache, self._swapped
        if self._depth() <= _PASSES_WITHOUT_COPY * height:
            return swapped
        if cache.get((self._name, "first band"), lambda: top, lambda _: 0, pinned=True) == top:
            return swapped
        # Its weight is no memory. It only limits how many such files there are at once.
        name, weight = (self._name, "copy"), cache.budget // 8
        return cache.get(name, self._copied, lambda _: weight, pinned=True)

    def _copied(self) -> Swapped:
        base = self._swapped.base
        step = _COPIED_BYTES // self.dtype.itemsize or 1
        if shutil.disk_usage(tempfile.gettempdir()).free < 2 * base.nbytes:
            return self._swapped
        with long_work("Decoding into a temporary file", base.size) as advance:

            def pieces() -> Iterator[NDArray[Any]]:
                for start in range(0, base.size, step):
                    yield (piece := base.read_elements(start, min(start + step, base.size)))
                    advance(len(piece))

            try:
                return Swapped(_Copy(base, Spilled(pieces(), self.dtype)), self._swapped.axes)
            except InputError as error:
                if not error.is_damage:
                    raise
                return self._swapped  # the band that is wanted may not touch that chunk
            except OSError:  # the disk has filled up after all
                return self._swapped


def _entries_at_once(array: Array) -> int:
    chunk = array.chunk_at((0,) * len(array.shape))
    depth = chunk[0] if chunk else 1
    return depth * max(1, _BYTES_PASSED_AT_ONCE // (depth * array.nbytes // array.shape[0]))


class _Copy(Array):
    """The values of an array, from a temporary file."""

    def __init__(self, array: Array, values: Spilled) -> None:
        super().__init__(ArraySpec(array.shape, array.dtype))
        self._values = values

    def read_into(self, offset: int, out: memoryview) -> None:
        self._values.read_into(offset, out)
