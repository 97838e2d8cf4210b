"""One key of all of a detector's modules, as an array."""

from bisect import bisect_right
from math import prod

import numpy as np

from vfs.arrays.array import Array, Shape, bytes_of, cast
from vfs.arrays.generated import Constant
from vfs.base.errors import InputError
from vfs.base.spec import ArraySpec
from vfs.inputs.euxfel.alignment import Alignment
from vfs.storage.blocking import require_worker_thread, stop_if_abandoned

_SMALL_PIECE_BYTES = 2**15  # below this, reading a module's pieces at once is worth a copy
_TRAINS_WITHOUT_THREAD = 2


class Stacked(Array):
    """A key of all modules, with a filling for those that lack a train.

    The modules follow each other before the axis `axis` of an entry, and `shape` says how the
    result is seen. With `axis` None, one module's values stand for all.
    """

    def __init__(
        self, alignment: Alignment, name: str, entry: ArraySpec, axis: int | None, shape: Shape
    ) -> None:
        super().__init__(ArraySpec(shape, entry.dtype))
        self._alignment = alignment
        self._name = name
        self._entry = entry
        self._is_once = axis is None
        self._modules = 1 if axis is None else len(alignment.detector.numbers)
        # A round has one piece from each module.
        self._piece = prod(entry.shape[axis:]) * entry.dtype.itemsize
        self._entry_bytes = prod(entry.shape) * entry.dtype.itemsize * self._modules
        self._starts = alignment.trains.starts.data
        self._last: tuple[int, list[Array]] = (-1, [])

    def read_into(self, offset: int, out: memoryview) -> None:
        starts, done = self._starts, 0
        row = first = bisect_right(starts, offset // self._entry_bytes) - 1
        while done < len(out):
            if row - first >= _TRAINS_WITHOUT_THREAD:
                require_worker_thread()
                stop_if_abandoned()
            length = min(len(out) - done, starts[row + 1] * self._entry_bytes - offset - done)
            inside = offset + done - starts[row] * self._entry_bytes
            self._read_train(self._parts(row), inside, out[done : done + length])
            row, done = row + 1, done + length

    def _read_train(self, parts: list[Array], offset: int, out: memoryview) -> None:
        piece, round = self._piece, self._piece * len(parts)
        if piece < _SMALL_PIECE_BYTES and len(out) > round:
            first, skip = divmod(offset, round)
            count = -(-(skip + len(out)) // round)
            by_module = np.empty((len(parts), count, piece), np.uint8)
            for part, values in zip(parts, by_module, strict=True):
                part.read_into(first * piece, bytes_of(values))
            out[:] = bytes_of(np.ascontiguousarray(by_module.swapaxes(0, 1)))[skip:][: len(out)]
            return
        while out:
            rounds, in_round = divmod(offset, round)
            at, skip = divmod(in_round, piece)
            length = min(len(out), piece - skip)
            parts[at].read_into(rounds * piece + skip, out[:length])
            offset, out = offset + length, out[length:]

    def _parts(self, row: int) -> list[Array]:
        held, parts = self._last
        if held != row:
            parts = self._parts_of(row)
            self._last = row, parts
        return parts

    def _parts_of(self, row: int) -> list[Array]:
        alignment, (shape, dtype, _) = self._alignment, self._entry
        found = alignment.parts(row, self._name)
        for file, part in zip(alignment.files_of(row), found.values(), strict=True):
            if part.shape[1:] != shape or not np.can_cast(part.dtype, dtype, "equiv"):
                raise InputError(
                    file.path,
                    f"{self._name} has entries of {part.dtype} {part.shape[1:]} here, but of "
                    f"{dtype} {shape} in the detector's other files",
                )
        if self._is_once:
            alignment.check_shared(row, self._name)
            return [cast(next(iter(found.values())), dtype)]
        is_mask = self._name.endswith(".mask") and dtype.kind in "iu"
        fill = ~np.zeros((), dtype) if is_mask else np.nan if dtype.kind in "fc" else 0
        spec = ArraySpec((alignment.trains.counts.item(row), *shape), dtype)
        gap = Constant(spec, np.array(fill, dtype).tobytes())
        return [cast(found.get(number, gap), dtype) for number in alignment.detector.numbers]


class Gaps(Stacked):
    """A mask that is true, or all ones, where a module lacks the train."""

    def _parts_of(self, row: int) -> list[Array]:
        self._alignment.check_train(row)
        shape, dtype, _ = self._entry
        spec = ArraySpec((self._alignment.trains.counts.item(row), *shape), dtype)
        gap = (~np.zeros((), dtype)).tobytes()
        return [Constant(spec, b"" if has else gap) for has in self._alignment.has_module[:, row]]
