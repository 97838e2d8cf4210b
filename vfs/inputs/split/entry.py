"""One object of a merged file, which knows where each of its values comes from."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Computed, Shape, entries_of
from vfs.arrays.blocks import Block, BlockArray, Tiling
from vfs.arrays.dataset import Stored
from vfs.arrays.generated import Constant
from vfs.arrays.picked import Picked
from vfs.base.spec import ArraySpec
from vfs.hdf5.inventory import Item
from vfs.hdf5.transcribe import CopiedBox, Edit
from vfs.inputs.context import Context
from vfs.storage.input_file import InputFile

FILLER = -2  # the source of the block that lies under all others where they leave holes


class Cut(NamedTuple):
    """Only a box of a part's dataset is merged, as without a halo or overwritten times."""

    start: Shape
    shape: Shape
    whole: Shape


class Placement(NamedTuple):
    """The blocks of a dataset. By its number, a block's source is a file or another merge."""

    tiling: Tiling
    sources: "Mapping[int, InputFile | Mapping[str, MergedObject]]"
    cuts: Mapping[int, Cut]


@dataclass
class MergedObject:
    """An object of a merged file. Unless placed or computed, it is a copy of `template`'s."""

    path: str
    template: InputFile
    item: Item
    rule: str = ""
    placement: Placement | None = None
    # Where blocks lie in their files, by source. It saves asking HDF5 again for each part.
    offsets: Mapping[int, int] = field(default_factory=dict)
    fill: bytes = b""  # the value of the cells that no block has; empty for zeros
    computed: Array | None = None
    is_unlimited: bool = False
    edits: dict[str, Edit] = field(default_factory=dict)
    differs: bool | None = False  # between parts; None if too large to compare
    differing_attributes: list[str] = field(default_factory=list)

    @property
    def is_copied(self) -> bool:
        return self.placement is None and self.computed is None

    @property
    def shape(self) -> Shape:
        if self.computed is not None:
            return self.computed.shape
        return self.placement.tiling.shape if self.placement else self.item.shape

    def array(self, context: Context, *, as_stored: bool = False) -> Array:
        """Making it reads nothing. With `as_stored`, it has the bytes of the file's own type."""
        if self.computed is not None:
            return self.computed
        path, spec = self.path, self.item.spec
        if as_stored or spec is None:
            spec = ArraySpec(self.item.shape, np.dtype(f"V{self.item.itemsize}"))
        if self.placement is None:
            return context.dataset(self.template, path, spec, as_stored=as_stored)
        tiling, sources, cuts = self.placement
        dtype, inner = spec.dtype, spec.shape[len(self.item.shape) :]

        def open_block(block: Block) -> Array:
            if block.source == FILLER:
                return Constant(ArraySpec(block.shape + inner, dtype), self.fill)
            source, cut = sources[block.source], cuts.get(block.source)
            whole: Array
            if isinstance(source, InputFile):
                stored = spec._replace(shape=(cut.whole if cut else block.shape) + inner)
                if block.source in self.offsets:
                    whole = Stored(context.storage, source, self.offsets[block.source], stored)
                else:
                    whole = context.dataset(source, path, stored, as_stored=as_stored)
            else:
                whole = source[path].array(context, as_stored=as_stored)
            return _cropped(whole, cut) if cut else whole

        is_text = spec.has_variable_text
        return BlockArray(tiling, open_block, dtype, inner, has_variable_text=is_text)

    def pieces(self) -> Iterator[CopiedBox]:
        """The boxes of real files that make it up. Later ones cover earlier ones."""
        origin = (0,) * len(self.shape)
        if self.placement is None:
            yield CopiedBox(self.template, origin, self.shape, origin)
            return
        tiling, sources, cuts = self.placement
        for block in (block for block in tiling.blocks if block.source != FILLER):
            source = sources[block.source]
            start = cuts[block.source].start if block.source in cuts else origin
            if isinstance(source, InputFile):
                yield CopiedBox(source, start, block.shape, block.corner)
                continue
            for piece in source[self.path].pieces():
                low = np.maximum(piece.corner, start)
                high = np.minimum(np.add(piece.corner, piece.shape), np.add(start, block.shape))
                box = low - piece.corner + piece.start, high - low, low - start + block.corner
                if (high > low).all():
                    yield CopiedBox(piece.file, *(tuple(each.tolist()) for each in box))


class InMemory(Computed):
    """An array of a few values that are at hand, such as the times of a series."""

    def __init__(self, values: NDArray[Any]) -> None:
        super().__init__(ArraySpec(values.shape, values.dtype))
        self._flat = values.ravel()

    def elements(self, start: int, stop: int) -> NDArray[Any]:
        return self._flat[start:stop]


def _cropped(base: Array, cut: Cut) -> Array:
    if cut.shape[1:] == cut.whole[1:]:
        return entries_of(base, cut.start[0], cut.shape[0])
    picks = [range(low, low + length) for low, length in zip(cut.start, cut.shape, strict=True)]
    return Picked(base, [*picks, *map(range, base.shape[len(picks) :])])
