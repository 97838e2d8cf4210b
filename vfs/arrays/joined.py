"""Arrays joined along the first axis."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, DType, Ragged, Shape, cast
from vfs.base.spec import ArraySpec

_PARTS_AHEAD = 2


class Joined(Array):
    """An array made of ranges of entries from several arrays, end to end.

    Range i is `counts[i]` entries of `part(owners[i])`, from `firsts[i]`. Parts are made when they
    are read, and cast to this array's dtype.
    """

    def __init__(
        self,
        part: Callable[[int], Array],
        owners: NDArray[Any],
        firsts: NDArray[Any],
        counts: NDArray[Any],
        entry_shape: Shape,
        nominal_dtype: DType,
        find_dtype: Callable[[], DType] | None = None,
    ) -> None:
        """`find_dtype` measures variable-length text, whose width only reading tells."""
        starts = np.cumsum(counts) - counts
        is_new = np.ones(len(counts), bool)
        is_new[1:] = (owners[1:] != owners[:-1]) | (firsts[1:] != firsts[:-1] + counts[:-1])
        shape = (int(counts.sum()), *entry_shape)
        super().__init__(ArraySpec(shape, nominal_dtype, find_dtype is not None))
        self._part = part
        self._owners: list[int] = owners[is_new].tolist()
        self._firsts: list[int] = firsts[is_new].tolist()
        self._starts: list[int] = [*starts[is_new].tolist(), self.shape[0]]
        self._find_dtype = find_dtype
        self._last_part: tuple[int, Array] | None = None

    def _measure_dtype(self) -> DType:
        assert self._find_dtype
        return self._find_dtype()

    @property
    def seams(self) -> list[int]:
        """Return the entry at which each range begins, followed by the array's length."""
        return self._starts

    def read_into(self, offset: int, out: memoryview) -> None:
        entry_bytes = prod(self.shape[1:]) * self.dtype.itemsize
        pieces = list(self._pieces(offset, len(out), entry_bytes))
        for following, (owner, start, length) in enumerate(pieces, 1):
            # A column of numbers spans many files, which the workers can look into side by side.
            for later, _, _ in pieces[following : following + _PARTS_AHEAD]:
                if later != owner:
                    self._part(later).prepare()
            self._cast_part(owner).read_into(start, out[:length])
            out = out[length:]

    def read_view(self, offset: int, buffer: memoryview) -> memoryview:
        entry_bytes = prod(self.shape[1:]) * self.dtype.itemsize
        owner, start, length = next(self._pieces(offset, len(buffer), entry_bytes))
        if length < len(buffer):
            return super().read_view(offset, buffer)
        return self._cast_part(owner).read_view(start, buffer)

    def ragged(self) -> Ragged | None:
        if not self.spec.has_variable_text or self.dtype.names:
            return None
        parts = {owner: self._part(owner) for owner in dict.fromkeys(self._owners)}
        ragged = {owner: each for owner, part in parts.items() if (each := part.ragged())}

        def read(start: int, stop: int) -> NDArray[Any]:
            values = [np.zeros(0, object)]
            for owner, at, length in self._pieces(start, stop - start, prod(self.shape[1:])):
                way = ragged[owner].read if owner in ragged else parts[owner].read_elements
                values.append(way(at, at + length))
            return np.concatenate(values)

        return Ragged(read, max(each.width for each in ragged.values())) if ragged else None

    def _pieces(self, at: int, count: int, per_entry: int) -> Iterator[tuple[int, int, int]]:
        """Cut a range of bytes or elements into the owner, start and length of each piece."""
        while count:
            index = bisect_right(self._starts, at // per_entry) - 1
            length = min(count, self._starts[index + 1] * per_entry - at)
            yield (
                self._owners[index],
                at + (self._firsts[index] - self._starts[index]) * per_entry,
                length,
            )
            at, count = at + length, count - length

    def read_box(self, corner: Shape, out: NDArray[Any]) -> None:
        entry = corner[0]
        while out.size:
            index = bisect_right(self._starts, entry) - 1
            count = self._starts[index + 1] - entry
            first = self._firsts[index] + entry - self._starts[index]
            self._cast_part(self._owners[index]).read_box((first, *corner[1:]), out[:count])
            entry, out = entry + count, out[count:]

    def chunk_at(self, place: Shape) -> Shape | None:
        index = bisect_right(self._starts, place[0]) - 1
        first = self._firsts[index] + place[0] - self._starts[index]
        return self._cast_part(self._owners[index]).chunk_at((first, *place[1:]))

    def _cast_part(self, owner: int) -> Array:
        last = self._last_part
        if last is None or last[0] != owner:
            last = self._last_part = (owner, cast(self._part(owner), self.dtype))
        return last[1]
