"""The geometry of a virtual dataset: which of its elements come from where in which source.

A mapping pairs a selection of the dataset with one of a source, element by element in C order.
Only `mappings_of` needs h5py.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, product
from math import prod
from typing import NamedTuple

import numpy as np

from vfs.base.errors import BadData
from vfs.storage.h5jobs import H5, h5py

Shape = tuple[int, ...]

MAX_PIECES = 100_000  # of one dataset
_BLOCKS_PAST_THE_END = 10  # that are looked for, since HDF5 stops at the first that is missing
_UNLIMITED = 2**64 - 1


class Runs(NamedTuple):
    """Evenly spaced runs of indices along one axis. HDF5 calls their length the block."""

    start: int
    stride: int
    number: int
    length: int

    @classmethod
    def of(cls, start: int, stride: int, number: int, length: int) -> "Runs":
        """Return the runs, with those that touch each other made one."""
        if _UNLIMITED not in (number, length) and (number == 1 or stride == length):
            return cls(start, max(number * length, 1), 1, number * length)
        return cls(start, stride, number, length)

    @property
    def is_unlimited(self) -> bool:
        return _UNLIMITED in (self.number, self.length)

    @property
    def size(self) -> int:
        return self.number * self.length

    def size_below(self, end: int) -> int:
        """Return how many indices before `end` are selected."""
        whole, rest = divmod(max(end - self.start, 0), max(self.stride, self.length))
        return min(self.size, whole * self.length + min(rest, self.length))

    def place(self, index: int) -> int:
        """Return the position on the axis of the index-th selected element."""
        return self.start + index // self.length * self.stride + index % self.length

    def part(self, start: int, stop: int) -> "Runs":
        """Return a range of the selected indices, which must be one run or single indices."""
        stride = 1 if self.number == 1 else self.stride
        return Runs.of(self.place(start), stride, stop - start, 1)


Slab = tuple[Runs, ...]  # what HDF5 calls a regular hyperslab


def box_slab(corner: Sequence[int], shape: Sequence[int]) -> Slab:
    return tuple(Runs.of(int(a), 1, 1, int(n)) for a, n in zip(corner, shape, strict=True))


class Piece(NamedTuple):
    """A box of the dataset, and the box of a source that has the same elements."""

    corner: Shape
    shape: Shape
    source_corner: Shape
    source_shape: Shape


class Mapping(NamedTuple):
    """One selection of the dataset and one of a source, each made of slabs."""

    target: tuple[Slab, ...]
    taken: tuple[Slab, ...] | None  # None for all of the source

    @property
    def is_unlimited(self) -> bool:
        """Whether it grows with its source, which then decides the dataset's shape."""
        return any(runs.is_unlimited for slab in self.target for runs in slab)

    @property
    def size(self) -> int:
        return sum(prod(runs.size for runs in slab) for slab in self.target)

    def misfit(self, shape: Shape) -> str:
        """Return what is wrong with a source of this shape, where HDF5 would make up values."""
        if self.taken is None:
            fits = prod(shape) == self.size
        else:
            fits = all(len(slab) == len(shape) for slab in self.taken)
        if not fits:
            return f"whose shape {shape} doesn't fit"
        for slab in self.taken or ():
            for runs, length in zip(slab, shape, strict=True):
                if runs.size and not runs.is_unlimited and runs.place(runs.size - 1) >= length:
                    return "which is too short"
        return ""

    def cut_short(self, shape: Shape) -> "tuple[Mapping, Mapping] | None":
        """Split the mapping where a source ends that has too few entries, as after an aborted scan.

        Return what the source has and what it lacks, or None if it misfits in another way.
        """
        if self.is_unlimited or len(self.target) != 1 or not (shape and self.target[0]):
            return None
        ours, *our_rest = self.target[0]
        taken = self.taken or (box_slab([0] * len(shape), (ours.size, *shape[1:])),)
        if len(taken) != 1 or len(taken[0]) != len(shape):
            return None
        theirs, *their_rest = taken[0]
        count = theirs.size_below(shape[0])
        if ours.size != theirs.size or not 0 < count < ours.size:
            return None
        if any(runs.number > 1 and runs.length > 1 for runs in (ours, theirs)):
            return None
        kept = Mapping(((ours.part(0, count), *our_rest),), ((theirs.part(0, count), *their_rest),))
        if kept.misfit(shape) or kept.size != count * prod(runs.size for runs in their_rest):
            return None
        return kept, Mapping(((ours.part(count, ours.size), *our_rest),), None)

    def pieces(self, shape: Shape) -> Iterator[Piece]:
        """Cut the mapping into boxes, for a source of this shape that fits.

        Raises `OddMapping`. The boxes are of no use if more than `MAX_PIECES` come.
        """
        taken = (box_slab([0] * len(shape), shape),) if self.taken is None else self.taken
        if not self.size:
            return
        if len(self.target) != 1 or len(taken) != 1:
            raise OddMapping
        ours, theirs = self.target[0], taken[0]
        corner, source_corner = ([runs.start for runs in slab] for slab in (ours, theirs))
        source_lengths = list(map(Runs.size_below, theirs, shape))
        grown = [n for runs, n in zip(theirs, source_lengths, strict=True) if runs.is_unlimited]
        lengths = [grown[0] if runs.is_unlimited else runs.size for runs in ours]
        axes, source_axes = long_axes(lengths), long_axes(source_lengths)
        if [lengths[a] for a in axes] != [source_lengths[a] for a in source_axes]:
            are_boxes = all(runs.number == 1 for runs in (*ours, *theirs))
            if grown or not (are_boxes and is_consecutive(source_lengths, shape)):
                raise OddMapping
            axes = source_axes = []
        pairs = list(zip(axes, source_axes, strict=True))
        stretches = (_common_runs(ours[a], theirs[b], lengths[a]) for a, b in pairs)
        for spans in product(*(islice(each, MAX_PIECES + 1) for each in stretches)):
            for (a, b), span in zip(pairs, spans, strict=True):
                corner[a], source_corner[b], lengths[a] = span
                source_lengths[b] = lengths[a]
            yield Piece(tuple(corner), tuple(lengths), tuple(source_corner), tuple(source_lengths))


class OddMapping(Exception):
    """A mapping can't be cut into a few boxes, so only HDF5 can follow it."""


def long_axes(shape: Sequence[int]) -> list[int]:
    return [axis for axis, length in enumerate(shape) if length != 1]


def is_consecutive(box: Sequence[int], shape: Shape) -> bool:
    """Return whether a box's elements follow each other in the flattened array."""
    inner = 1 + next(iter(long_axes(box)), len(box))
    return tuple(box[inner:]) == shape[inner:]


def _common_runs(ours: Runs, theirs: Runs, size: int) -> Iterator[tuple[int, int, int]]:
    """Yield each stretch that neither side breaks: its start on both sides, and its length."""
    index = 0
    while index < size:
        length = min(size - index, *(runs.length - index % runs.length for runs in (ours, theirs)))
        yield ours.place(index), theirs.place(index), length
        index += length


class Source(NamedTuple):
    """The file and the dataset that a mapping takes its elements from."""

    file_name: str
    path: str
    mapping: Mapping | None  # None for one that a pattern names past the dataset's end


def mappings_of(dataset: H5) -> Iterator[Source]:
    """Yield the sources of a low-level dataset. A name with `%b` stands for one source a block."""
    creation = dataset.get_create_plist()
    for index in range(creation.get_virtual_count()):
        name, path = creation.get_virtual_filename(index), creation.get_virtual_dsetname(index)
        source = creation.get_virtual_srcspace(index)
        taken = None if source.get_select_type() == h5py.h5s.SEL_ALL else _slabs_of(source)
        mapping = Mapping(_slabs_of(creation.get_virtual_vspace(index)), taken)
        is_pattern = any("%b" in each.replace("%%", "") for each in (name, path))
        blocks = _blocks_of(mapping, dataset.shape) if is_pattern else [mapping]
        for number, block in enumerate(blocks):
            yield Source(_filled_in(name, number), _filled_in(path, number), block)


def _filled_in(name: str, block: int) -> str:
    return re.sub("%[%b]", lambda match: "%" if match[0] == "%%" else str(block), name)


def _blocks_of(mapping: Mapping, shape: Shape) -> Iterator[Mapping | None]:
    """Yield a mapping for each block of a pattern within the dataset, and None for a few more."""
    (slab,) = mapping.target
    axis = next(axis for axis, runs in enumerate(slab) if runs.is_unlimited)
    start, stride, _, length = slab[axis]
    starts = range(start, max(shape[axis], start + 1), stride)
    if len(starts) > MAX_PIECES:
        raise BadData(f"its pattern names more than the limit of {MAX_PIECES} sources")
    for at in starts:
        block = (*slab[:axis], Runs.of(at, 1, 1, length), *slab[axis + 1 :])
        yield Mapping((block,), mapping.taken)
    yield from [None] * _BLOCKS_PAST_THE_END


def _slabs_of(space: H5) -> tuple[Slab, ...]:
    kind = space.get_select_type()
    if kind == h5py.h5s.SEL_ALL:
        return (box_slab([0] * len(space.shape), space.shape),)
    if kind != h5py.h5s.SEL_HYPERSLABS:
        return ()  # nothing, since HDF5 maps no lists of points
    if space.is_regular_hyperslab():
        return (tuple(map(Runs.of, *space.get_regular_hyperslab())),)
    return tuple(box_slab(low, high - low + 1) for low, high in space.get_select_hyper_blocklist())


def boxes_within(
    slabs: Sequence[Slab], corner: Shape, shape: Shape
) -> Iterator[tuple[tuple[int, int], ...]]:
    """Yield the parts of the slabs in a box, each as a start and a length on every axis."""
    for slab in slabs:
        yield from product(*map(_runs_within, slab, corner, shape))


def _runs_within(runs: Runs, low: int, length: int) -> Iterator[tuple[int, int]]:
    skipped = max(0, (low - runs.start - runs.length) // runs.stride + 1)
    stop = min(low + length, runs.start + runs.number * runs.stride)
    for start in range(runs.start + skipped * runs.stride, stop, runs.stride):
        yield max(start, low), min(start + runs.length, low + length) - max(start, low)


class Regions:
    """Numbered slabs of a dataset, to find quickly which of them a box touches."""

    def __init__(self, slabs: Sequence[tuple[int, Slab]]) -> None:
        self._numbers = np.array([number for number, _ in slabs], np.int64)
        self._runs = np.array([slab for _, slab in slabs], np.int64)

    def touched(self, corner: Shape, shape: Shape) -> list[int]:
        if self._runs.size == 0:  # no slabs, or no axes
            return list(self._numbers.tolist())
        start, stride, number, length = np.moveaxis(self._runs, -1, 0)
        skipped = np.maximum(0, (corner - start - length) // stride + 1)
        meets = (skipped < number) & (start + skipped * stride < np.add(corner, shape))
        return list(self._numbers[(meets & (length > 0)).all(axis=1)].tolist())
