"""Chosen positions along each axis of an array."""

from collections.abc import Sequence
from itertools import pairwise
from math import prod
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Boxed, DType, Shape, opaque
from vfs.storage.blocking import long_work, require_worker_thread, stop_if_abandoned

_GAP_BYTES = 2**15
_BOX_BYTES = 2**21  # read at once, where only some of it is wanted
_BOXES_WITHOUT_THREAD = 16
_BYTES_PASSED_AT_ONCE = 2**29  # a thin box may cost as much as the entries that it lies in
_ENTRIES_AT_ONCE = 2**16

_Wanted = range | NDArray[np.int64]


class Positions(Protocol):
    """Ascending positions along an axis, such as a range."""

    def __len__(self) -> int: ...

    def __getitem__(self, which: slice, /) -> _Wanted: ...


# As in numpy's index: one position drops its axis, and None is a new axis.
Pick = Positions | int | None


class Picked(Boxed):
    """An array of chosen positions of `base`. `picks` has a choice for each axis."""

    def __init__(self, base: Array, picks: Sequence[Pick]) -> None:
        shape = tuple(1 if p is None else len(p) for p in picks if not isinstance(p, int))
        super().__init__(base.spec._replace(shape=shape))
        self._base = base
        self._picks = picks

    def _measure_dtype(self) -> DType:
        return self._base.dtype

    def read_box(self, corner: Shape, out: NDArray[Any]) -> None:
        if not out.size:
            return
        spans = (slice(low, low + n) for low, n in zip(corner, out.shape, strict=True))
        parts: list[tuple[Positions, slice]] = []
        as_base: list[int | slice | None] = []
        for pick in self._picks:
            if isinstance(pick, int):
                parts.append((range(pick, pick + 1), slice(0, 1)))
                as_base.append(None)
                continue
            span = next(spans)
            parts += [] if pick is None else [(pick, span)]
            as_base.append(0 if pick is None else slice(None))
        out = out[(*as_base, ...)]
        if not parts:
            self._base.read_box((), out)
            return
        (first, span), inner = parts[0], [pick[span] for pick, span in parts[1:]]
        entry_bytes = prod(self._base.shape[1:]) * out.itemsize
        stride = first.step if isinstance(first, range) else 1
        passed = entry_bytes * min(stride, 1 + _BOX_BYTES // entry_bytes)
        step = min(max(1, _BYTES_PASSED_AT_ONCE // passed), _ENTRIES_AT_ONCE)
        if len(out) <= step:
            self._gather([first[span], *inner], out)
            return
        with long_work("Reading a slice", len(out)) as advance:
            for low in range(0, len(out), step):
                piece, start = out[low : low + step], span.start + low
                self._gather([first[start : start + len(piece)], *inner], piece)
                advance(len(piece))

    def _gather(self, wanted: list[_Wanted], out: NDArray[Any]) -> None:
        corner = tuple(int(each[0]) for each in wanted)
        box = tuple(int(each[-1]) - low + 1 for each, low in zip(wanted, corner, strict=True))
        if box == out.shape:
            self._base.read_box(corner, out)
            return
        if split := self._split(wanted, box, out.itemsize):
            axis, cuts = split
            for low, high in pairwise([0, *cuts, out.shape[axis]]):
                part = [*wanted[:axis], wanted[axis][low:high], *wanted[axis + 1 :]]
                self._gather(part, out[(slice(None),) * axis + (slice(low, high),)])
                stop_if_abandoned()
            return
        self._base.read_box(corner, values := np.empty(box, out.dtype))
        index = tuple(
            slice(None, None, each.step) if isinstance(each, range) else each - low
            for each, low in zip(wanted, corner, strict=True)
        )
        opaque(out)[...] = opaque(values)[index]

    def _split(
        self, wanted: list[_Wanted], box: Shape, itemsize: int
    ) -> tuple[int, Sequence[int]] | None:
        """Return an axis and where to cut it, or None if reading the enclosing box is best."""
        chunk = self._base.chunk_at(tuple(int(each[0]) for each in wanted))
        for axis, each in enumerate(wanted):
            # A stride up to this long passes over no chunk, or over little that is read as it is.
            step_bytes = prod(self._base.shape[axis + 1 :]) * itemsize
            reach = chunk[axis] if chunk else 1 + _GAP_BYTES // step_bytes
            cuts: Sequence[int]
            if isinstance(each, range):
                cuts = range(1, len(each) if each.step > reach else 0)
            else:
                cuts = (np.flatnonzero(np.diff(each) > reach) + 1).tolist()
            if len(cuts) >= _BOXES_WITHOUT_THREAD:
                require_worker_thread()
            if cuts:
                return axis, cuts
        if prod(box) * itemsize <= _BOX_BYTES:
            return None
        require_worker_thread()
        # Across several chunks rather than through one, which both halves would have to decode.
        crossed = [(n > (chunk[axis] if chunk else 1), n > 1) for axis, n in enumerate(box)]
        axis = crossed.index(max(crossed))
        return axis, [len(wanted[axis]) // 2]
