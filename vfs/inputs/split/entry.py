"""One object of a merged file, which knows where each of its values comes from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from vfs.arrays.array import Array, Shape, Window, entries_of
from vfs.arrays.blocks import FILLER, Block, BlockArray, Tiling
from vfs.arrays.generated import Constant
from vfs.arrays.picked import Picked
from vfs.base.spec import ArraySpec
from vfs.hdf5.inventory import Item, Value, value_of
from vfs.hdf5.transcribe import CopiedBox, Edit
from vfs.hdf5.types import encoded
from vfs.inputs.context import Context
from vfs.inputs.readers.netcdf3 import stored_array
from vfs.inputs.readers.reader import CLASSIC, HDF5
from vfs.storage.input_file import InputFile

Source: TypeAlias = "InputFile | Mapping[str, MergedObject]"  # a real file, or another merge
Convert: TypeAlias = Callable[[Array], Array]


class Layout(NamedTuple):
    """The parts that a dataset's blocks come from. Datasets that are split alike share one.

    A block's `source` is its position in both lists.
    """

    tiling: Tiling
    sources: Sequence[Source]
    starts: Sequence[Shape]  # of each block in its source's dataset


class Placement(NamedTuple):
    """The blocks of one dataset."""

    layout: Layout
    items: Sequence[Item]  # how each block's source stores the dataset
    converters: Sequence[Convert]  # for each block's values; empty if they are used as they are
    fill: bytes  # the value of the cells that no block has; empty for zeros


@dataclass
class MergedObject:
    """An object of a merged file. `item` describes it as that file has it."""

    path: str
    template: InputFile | None  # the part that it gets its type and attributes from
    item: Item
    # The template's item if its values are copied, or else their blocks, or the values themselves.
    values: Item | Placement | Array
    rule: str = ""
    edits: dict[str, Edit] = field(default_factory=dict)  # of the template's attributes
    differs: bool | None = False  # between the parts; None if it wasn't compared
    differing_attributes: list[str] = field(default_factory=list)

    @property
    def is_copied(self) -> bool:
        return isinstance(self.values, Item)

    @property
    def shape(self) -> Shape:
        return self.item.shape

    @property
    def tiling(self) -> Tiling | None:
        return self.values.layout.tiling if isinstance(self.values, Placement) else None

    def set_attribute(self, name: str, edit: Edit, value: Value | None = None) -> None:
        """Change, add or remove an attribute. `value` describes one that is copied from a file."""
        attributes = dict(self.item.attributes)
        if edit is None:
            attributes.pop(name, None)
        else:
            new = encoded(edit) if isinstance(edit, str) else edit
            attributes[name] = value or value_of(np.array(new))
        self.edits[name] = edit
        self.item = self.item._replace(attributes=tuple(attributes.items()))

    def array(self, context: Context, *, as_stored: bool = False) -> Array:
        """Return the values, and read nothing yet. `as_stored` gives the bytes of HDF5's type."""
        values, as_stored = self.values, as_stored and bool(self.item.stored_type)
        if isinstance(values, Array):
            return values
        if isinstance(values, Item):
            assert self.template
            return _array_in(context, self.template, self.path, values, as_stored)
        spec = _spec_of(self.item, as_stored)
        return BlockArray(
            values.layout.tiling,
            partial(self._open_block, context, values, spec, as_stored),
            spec.dtype,
            spec.shape[len(self.shape) :],
            has_variable_text=spec.has_variable_text,
        )

    def _open_block(
        self, context: Context, placement: Placement, spec: ArraySpec, as_stored: bool, block: Block
    ) -> Array:
        if block.source == FILLER:
            return Constant(ArraySpec(spec.shape, spec.dtype), placement.fill)
        source, item = placement.layout.sources[block.source], placement.items[block.source]
        if isinstance(source, InputFile):
            whole = _array_in(context, source, self.path, item, as_stored)
        else:
            whole = source[self.path].array(context, as_stored=as_stored)
        if len(item.shape) < len(block.shape):  # a snapshot, in a stack of them
            whole = Window(whole, 0, (1, *whole.shape))
        taken = _cropped(whole, placement.layout.starts[block.source], block.shape)
        return placement.converters[block.source](taken) if placement.converters else taken

    def boxes(self) -> Iterator[CopiedBox]:
        """Yield the boxes of real files that make up the values. Later ones cover earlier ones."""
        if not isinstance(self.values, Placement):
            assert self.template
            origin = (0,) * len(self.shape)
            yield CopiedBox(self.template, origin, self.shape, origin)
            return
        tiling, sources, starts = self.values.layout
        for block in tiling.blocks:
            source, start = sources[block.source], starts[block.source]
            if isinstance(source, InputFile):
                yield CopiedBox(source, start, block.shape, block.corner)
                continue
            for inner in source[self.path].boxes():
                file, first, shape, corner = inner
                if len(shape) < len(block.shape):
                    first, shape, corner = (0, *first), (1, *shape), (0, *corner)
                low = np.maximum(corner, start)
                high = np.minimum(np.add(corner, shape), np.add(start, block.shape))
                box = low - corner + first, high - low, low - start + block.corner
                if (high > low).all():
                    yield CopiedBox(file, *(tuple(each.tolist()) for each in box))


def _spec_of(item: Item, as_stored: bool) -> ArraySpec:
    if as_stored or item.spec is None:
        return ArraySpec(item.shape, np.dtype(f"V{item.itemsize}"))
    return item.spec


def _array_in(context: Context, file: InputFile, path: str, item: Item, as_stored: bool) -> Array:
    """Return a dataset of a real file. A known offset saves reading the file's metadata again."""
    spec = _spec_of(item, as_stored)
    if item.offset and file.checkpoints is None:
        return stored_array(context.storage, file, item.offset, item.stride, spec)
    reader = CLASSIC if item.is_classic else HDF5
    return reader.array(context, file, path, spec, as_stored=as_stored)


def _cropped(base: Array, start: Shape, shape: Shape) -> Array:
    if shape == base.shape[: len(shape)]:
        return base
    if shape[1:] == base.shape[1 : len(shape)]:
        return entries_of(base, start[0], shape[0])
    picks = [range(low, low + length) for low, length in zip(start, shape, strict=True)]
    return Picked(base, [*picks, *map(range, base.shape[len(picks) :])])
