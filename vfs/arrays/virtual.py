"""A dataset whose values lie in other datasets, as an array put together from those."""

from collections.abc import Callable
from itertools import islice
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Boxed, Shape, Window, boxes_of_range
from vfs.arrays.blocks import Block, BlockArray, Tiling
from vfs.base.errors import BadData, InputError
from vfs.base.spec import ArraySpec
from vfs.hdf5.links import Linked, LinkedDataset
from vfs.hdf5.virtual import MAX_PIECES, OddMapping, Piece, Regions, is_consecutive, long_axes

_UNMAPPED = -1
# Many pieces smaller than this are put together more quickly by HDF5.
_SMALL_PIECE_BYTES = 4096
_MOST_SMALL_PIECES = 64


def mapped_array(
    linked: Linked,
    spec: ArraySpec,
    open_source: Callable[[LinkedDataset], Array],
    read_element: Callable[[Shape], bytes],
) -> BlockArray | None:
    """Return a virtual dataset as blocks over its sources, or None if only HDF5 can read it.

    `read_element` asks HDF5 for one element, which gives the value of all that is unmapped.
    """
    ranks = {len(slab) for _, mapping in linked.mappings for slab in mapping.target}
    if ranks != {len(spec.shape)} or any(source.is_odd for source in linked.sources):
        return None
    pieces: list[tuple[int, Piece]] = []
    try:
        for number, mapping in linked.mappings:
            if not (source := linked.sources[number]).fault:
                cut = list(islice(mapping.pieces(source.shape), MAX_PIECES + 1))
                nbytes = sum(prod(piece.shape) for piece in cut) * spec.dtype.itemsize
                pieces += [(number, piece) for piece in cut]
                are_small = len(cut) > max(_MOST_SMALL_PIECES, nbytes // _SMALL_PIECE_BYTES)
                if are_small or len(pieces) > MAX_PIECES:
                    return None
        blocks = [
            Block(index, piece.corner, piece.shape) for index, (_, piece) in enumerate(pieces)
        ]
        if any((np.add(*block[1:]) > spec.shape).any() for block in blocks):
            return None
        background = Block(_UNMAPPED, (0,) * len(spec.shape), spec.shape)
        tiling = Tiling(spec.shape, [background, *blocks], later_wins=True)
    except (OddMapping, BadData):
        return None
    sources = list(map(open_source, linked.sources))
    unmapped = _Unmapped(spec, read_element)

    def open_block(block: Block) -> Array:
        if block is background:
            return unmapped
        number, piece = pieces[block.source]
        source = sources[number]
        if piece.source_shape and not is_consecutive(piece.source_shape, source.shape):
            return _Crop(source, piece)
        start = 0
        for index, length in zip(piece.source_corner, source.shape, strict=False):
            start = start * length + index
        return Window(source, start, piece.shape)

    return BlockArray(tiling, open_block, spec.dtype)


class _Unmapped(Boxed):
    """An array of the fill value, which is read only where no mapping applies."""

    def __init__(self, spec: ArraySpec, read_element: Callable[[Shape], bytes]) -> None:
        super().__init__(spec)
        self._read_element = read_element
        self._value: NDArray[Any] | None = None

    def read_box(self, corner: Shape, out: NDArray[Any]) -> None:
        if self._value is None:
            self._value = np.frombuffer(self._read_element(corner), self.dtype)
        out[...] = self._value


class _Crop(Boxed):
    """A box of a source, under a shape that differs from its own only in axes of length 1."""

    def __init__(self, source: Array, piece: Piece) -> None:
        super().__init__(ArraySpec(piece.shape, source.dtype))
        self._source = source
        self._corner = piece.source_corner
        self._axes = list(zip(long_axes(piece.shape), long_axes(piece.source_shape), strict=True))

    def read_box(self, corner: Shape, out: NDArray[Any]) -> None:
        low, shape = list(self._corner), [1] * len(self._corner)
        for ours, theirs in self._axes:
            low[theirs] += corner[ours]
            shape[theirs] = out.shape[ours]
        self._source.read_box(tuple(low), out.reshape(shape))


class Gapped(Array):
    """An array that fails every read of a source that can't be read."""

    def __init__(self, base: Array, linked: Linked, path: str, causes: dict[int, str]) -> None:
        """`causes` says what is wrong with each such source. Errors name the file `path`."""
        super().__init__(base.spec)
        self._base = base
        self._path = path
        self._causes = causes
        mappings = [(number, mapping) for number, mapping in linked.mappings if number in causes]
        self._gaps = Regions([(n, slab) for n, mapping in mappings for slab in mapping.target])

    def read_into(self, offset: int, out: memoryview) -> None:
        itemsize = self.dtype.itemsize
        for box in boxes_of_range(
            self.shape, offset // itemsize, -(-(offset + len(out)) // itemsize)
        ):
            self._refuse_gaps(*box)
        self._base.read_into(offset, out)

    def read_box(self, corner: Shape, out: NDArray[Any]) -> None:
        if prod(out.shape):
            self._refuse_gaps(corner, out.shape)
            self._base.read_box(corner, out)

    def _refuse_gaps(self, corner: Shape, shape: Shape) -> None:
        for number in self._gaps.touched(corner, shape):
            raise InputError(self._path, self._causes[number])
