"""An array put together from blocks, placed anywhere in N dimensions.

The whole is cut along its first axis wherever a block starts or ends, each slab of that along the
second axis, and so on until one block is left. Building that tree finds every hole and overlap,
and a read is a bisection on each level.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from math import prod
from operator import sub
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Boxed, DType, Ragged, Shape, cast
from vfs.arrays.joined import Joined
from vfs.base.errors import BadData
from vfs.base.spec import ArraySpec
from vfs.storage.blocking import require_worker_thread

MAX_CELLS = 2_000_000  # pieces that the blocks of one dataset cut each other into
_MAX_PIECES_WITHOUT_THREAD = 128
FILLER = -1


class Block(NamedTuple):
    """A box of the whole that one source fills."""

    source: int
    corner: Shape
    shape: Shape


class Hole(Exception):
    """No block covers the element `at`."""

    def __init__(self, at: Shape) -> None:
        self.at = at


class Overlap(Exception):
    """Two blocks cover the element `at`."""

    def __init__(self, at: Shape, first: Block, second: Block) -> None:
        self.at = at
        self.first = first
        self.second = second


class _Slabs(NamedTuple):
    cuts: list[int]
    inner: "list[_Slabs | Block]"


class Tiling:
    """A set of blocks that lie within `shape` and cover it.

    Making one raises `Hole`, `Overlap` or `BadData`. With `allow_holes`, a block of the source
    `FILLER` shows wherever no other does.
    """

    def __init__(
        self,
        shape: Shape,
        blocks: Sequence[Block],
        *,
        later_wins: bool = False,
        allow_holes: bool = False,
    ) -> None:
        self.shape = shape
        self.has_holes = False
        self._filler = Block(FILLER, (0,) * len(shape), shape) if allow_holes else None
        self.blocks = [block for block in blocks if prod(block.shape)]
        self.cells = 0
        self._later_wins = later_wins
        self._top = self._cut((), self.blocks) if prod(shape) else _Slabs([], [])
        self.slabs = self._whole_slabs()

    def _cut(self, at: Shape, blocks: list[Block]) -> _Slabs | Block:
        axis = len(at)
        corner = at + (0,) * (len(self.shape) - axis)
        if not blocks:
            if self._filler is None:
                raise Hole(corner)
            self.has_holes = True
            return self._filler
        if all(block.shape[axis:] == self.shape[axis:] for block in blocks):
            if len(blocks) > 1 and not self._later_wins:
                raise Overlap(corner, blocks[0], blocks[1])
            return blocks[-1]
        spans = [(block.corner[axis], block.corner[axis] + block.shape[axis]) for block in blocks]
        cuts = sorted({0, self.shape[axis], *(end for span in spans for end in span)})
        number = {cut: index for index, cut in enumerate(cuts)}
        self.cells += sum(number[stop] - number[start] for start, stop in spans)
        if self.cells > MAX_CELLS:
            raise BadData(f"its blocks cut it into more than the limit of {MAX_CELLS} pieces")
        slabs: list[list[Block]] = [[] for _ in cuts[1:]]
        for block, (start, stop) in zip(blocks, spans, strict=True):
            for index in range(number[start], number[stop]):
                slabs[index].append(block)
        return _Slabs(cuts, [self._cut((*at, cuts[i]), slab) for i, slab in enumerate(slabs)])

    def _whole_slabs(self) -> tuple[list[Block], NDArray[Any], NDArray[Any]] | None:
        """Return each slab's block, its first entry in that block, and its length.

        Return None if any axis but the first is split.
        """
        top = self._top
        cuts, inner = ([0, *self.shape[:1]], [top]) if isinstance(top, Block) else top
        blocks = [each for each in inner if isinstance(each, Block)]
        if not (self.shape and blocks) or len(blocks) < len(inner):
            return None
        return blocks, np.subtract(cuts[:-1], [block.corner[0] for block in blocks]), np.diff(cuts)

    def pieces(self, corner: Shape, shape: Shape) -> Iterator[tuple[Block, Shape, Shape]]:
        """Yield each block that shows in a box, with the corner and shape of the visible part."""

        def descend(
            node: _Slabs | Block, start: Shape, lengths: Shape
        ) -> Iterator[tuple[Block, Shape, Shape]]:
            axis = len(start)
            if isinstance(node, Block):
                yield node, start + corner[axis:], lengths + shape[axis:]
                return
            low, stop = corner[axis], corner[axis] + shape[axis]
            index = bisect_right(node.cuts, low) - 1
            while low < stop:
                high = min(stop, node.cuts[index + 1])
                yield from descend(node.inner[index], (*start, low), (*lengths, high - low))
                low, index = high, index + 1

        return descend(self._top, (), ()) if prod(shape) else iter(())


class BlockArray(Boxed):
    """The array that a tiling's blocks make up.

    `open_block` must be cheap. `inner_axes` follow the tiling's, and no block splits them.
    """

    def __init__(
        self,
        tiling: Tiling,
        open_block: Callable[[Block], Array],
        dtype: DType,
        inner_axes: Shape = (),
        *,
        has_variable_text: bool = False,
    ) -> None:
        super().__init__(ArraySpec(tiling.shape + inner_axes, dtype, has_variable_text))
        self.tiling = tiling
        self._open_block = open_block
        self._last: tuple[Block, Array] | None = None
        self._joined: Joined | None = None

    def _measure_dtype(self) -> DType:
        dtypes = [self._open_block(block).dtype for block in self.tiling.blocks]
        return max(dtypes, key=lambda dtype: dtype.itemsize, default=self.spec.dtype)

    def read_into(self, offset: int, out: memoryview) -> None:
        if slabs := self._slabs():
            slabs.read_into(offset, out)
        else:
            super().read_into(offset, out)

    def ragged(self) -> Ragged | None:
        return slabs.ragged() if (slabs := self._slabs()) else None

    def _slabs(self) -> Joined | None:
        """Return the same array as a join along the first axis, if no other axis is split."""
        if self._joined is None and self.tiling.slabs:
            (blocks, firsts, counts), dtype = self.tiling.slabs, self.dtype
            open_block, ranges = self._open_block, (np.arange(len(blocks)), firsts, counts)
            self._joined = Joined(
                lambda index: open_block(blocks[index]),
                *ranges,
                self.shape[1:],
                dtype,
                (lambda: dtype) if self.spec.has_variable_text else None,
            )
        return self._joined

    def read_box(self, corner: Shape, out: NDArray[Any]) -> None:
        axes = len(self.tiling.shape)
        pieces = self.tiling.pieces(corner[:axes], out.shape[:axes])
        for count, (block, low, lengths) in enumerate(pieces):
            if count == _MAX_PIECES_WITHOUT_THREAD:
                require_worker_thread()
            where = [slice(a - c, a - c + n) for a, c, n in zip(low, corner, lengths, strict=False)]
            inside = (*map(sub, low, block.corner), *corner[axes:])
            self._array_of(block).read_box(inside, out[tuple(where) or ...])

    def chunk_at(self, place: Shape) -> Shape | None:
        axes = len(self.tiling.shape)
        ((block, low, _),) = self.tiling.pieces(place[:axes], (1,) * axes)
        return self._array_of(block).chunk_at((*map(sub, low, block.corner), *place[axes:]))

    def _array_of(self, block: Block) -> Array:
        last = self._last
        if last is None or last[0] is not block:
            last = self._last = block, cast(self._open_block(block), self.dtype)
        return last[1]
