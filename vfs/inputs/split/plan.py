"""A merge plan says what a merged file holds, and where each value comes from."""

import posixpath
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from vfs.arrays.array import Array, Shape
from vfs.arrays.blocks import Block, Hole, Overlap, Tiling
from vfs.arrays.generated import InMemory
from vfs.base.errors import BadData, InputError
from vfs.base.limits import MAX_ARRAY_BYTES
from vfs.hdf5.conventions import PACKING_ATTRIBUTES
from vfs.hdf5.inventory import DATASET, EXTERNAL_LINK, HARD_LINK, Item, Value
from vfs.hdf5.transcribe import Edit
from vfs.inputs.split.conversion import Conversion, conversion_of, with_fill_value
from vfs.inputs.split.entry import Layout, MergedObject, Placement
from vfs.inputs.split.parts import Part, Parts, odd_one_out
from vfs.inputs.split.rules import DROP, action_for
from vfs.inputs.split.time_units import bounded_times, time_shifts
from vfs.storage.input_file import InputFile

MAX_OBJECTS = 100_000  # so that a plan fits the default memory budget
_MAX_OFFSETS = 20_000  # that are remembered; past that, each file's metadata is asked again


class Box(NamedTuple):
    """A box within an array."""

    start: Shape
    shape: Shape


class Piece(NamedTuple):
    """A box of a part's dataset, and the corner at which the merged dataset has it."""

    part: Part
    take: Box  # in a stack of snapshots, it has the new first axis too
    put: Shape


def all_of(part: Part, path: str, put: Shape) -> Piece:
    """Return the piece that is a part's whole dataset."""
    shape = part.item(path).shape
    return Piece(part, Box((0,) * len(shape), shape), put)


class MergePlan:
    """The objects of a merged file, at first each from the first part that has it.

    A family then says which datasets are joined or placed. Faults in the set are `InputError`.
    """

    def __init__(
        self,
        found: Parts,
        parts: Sequence[Part],
        master: Part | None = None,
        needed: Collection[str] = (),
    ) -> None:
        """`master` is a file that is no part, and whose objects come first.

        What --split drops is left out, unless it is `needed`.
        """
        self.files = {part.number: part.name for part in parts}
        self.entries: dict[str, MergedObject] = {}
        self.names_in: dict[str, list[str]] = {}  # each group's, once the plan is finished
        self.facts: dict[str, Any] = {}  # a family's own, for the set's description
        self.is_netcdf = parts[0].is_netcdf
        # The rest is needed only until the plan is finished.
        self.found = found
        self.parts = parts
        self.joined: dict[str, int] = {}  # the axis of each dataset that is joined
        self.settled: set[tuple[str, str]] = set()  # the attributes that may differ, by path
        # For suggestions: the flags and values that gave each dataset its rule.
        self.options_of: dict[str, list[tuple[str, str]]] = {}
        self._master = master
        self._owners: dict[str, Part] = {}
        self._holders: dict[str, list[Part]] = {}
        self._layouts: dict[Hashable, Layout] = {}
        self._stored_items: dict[Item, Item] = {}
        self._bounded_times = bounded_times(parts[0])
        for part in [master, *parts] if master else parts:
            self._add_objects_of(part)
        self._drop_by_rules(needed)

    def _add_objects_of(self, part: Part) -> None:
        for path, item in part.items.items():
            owner = self._owners.setdefault(path, part)
            if owner is part:
                self.entries[path], self._holders[path] = part.entry(path), []
            first = owner.items[path]
            if (item.kind, item.target) != (first.kind, first.target):
                raise part.fault(f"{path} is {_kind(item)} here but {_kind(first)} in {owner.name}")
            if part is not self._master:
                self._holders[path].append(part)
        if len(self.entries) > MAX_OBJECTS:
            raise part.fault(f"with it, the merge is past the limit of {MAX_OBJECTS} objects")

    def _drop_by_rules(self, needed: Collection[str]) -> None:
        """Leave out what --split drops, but keep the groups and dimensions of all that stays."""
        rules = self.found.rules
        if not any(rule.action == DROP for rule in rules.splits):
            return
        kept = {"/"}
        for path, entry in self.entries.items():
            is_placed = any(place.fits(path, entry.item) for place in rules.places)
            if path in needed or is_placed or action_for(path, entry.item, rules.splits) != DROP:
                for each in (path, *(scale for axis in entry.item.scales for scale in axis)):
                    while each not in kept:
                        kept.add(each)
                        each = posixpath.dirname(each)
        self.drop(self.entries.keys() - kept)

    @property
    def nbytes(self) -> int:
        """The memory that a finished plan takes."""
        return self._nbytes

    def datasets(self, below: str = "/") -> Iterator[tuple[str, Item]]:
        """Yield each dataset's path, and its item in the first part that has it."""
        for path in list(self.entries):
            item = self._owners[path].items[path] if path in self._owners else None
            if item and item.kind == DATASET and path.startswith(below):
                yield path, item

    def holders(self, path: str) -> list[Part]:
        """Return the parts that have this object."""
        return self._holders.get(path, [])

    def rivals(self, path: str) -> list[Part]:
        """Return the parts that must agree on an object: none, if a master file has it."""
        return [] if self._owners.get(path) is self._master else self._holders[path]

    def owner(self, path: str) -> Part:
        """Return the part that an object is taken from. A new object counts as the first part's."""
        return self._owners.get(path, self.parts[0])

    def join_rows(self, path: str, counter: str, rows_in: Callable[[Part], int]) -> None:
        """Join along the first axis, whose length in each part the attribute `counter` tells."""
        holders = [part for part in self.parts if rows_in(part) or path in part.items]
        for part in holders:
            shape = part.item(path).shape
            if shape[:1] != (rows_in(part),):
                raise part.fault(f"{path} has the shape {shape}, but {counter} is {rows_in(part)}")
        self.join(path, 0, holders)

    def join(
        self,
        path: str,
        axis: int,
        among: Sequence[Part] | None = None,
        rows: Mapping[int, int] | None = None,
    ) -> Shape:
        """Join a dataset end to end along an axis, in the order of the parts. Return its shape.

        `rows` gives, by its number, the room that each part gets. A longer dataset is cut; one that
        is shorter or absent leaves a hole. Without `rows`, every part must have the dataset.
        """
        parts = self.parts if among is None else among
        pieces, total = [], 0
        for part in parts:
            if rows is not None and path not in part.items:
                total += rows[part.number]
                continue
            shape = part.item(path).shape
            if len(shape) <= axis:
                raise part.fault(f"{path} has the shape {shape}, with no axis {axis} to join along")
            room = shape[axis] if rows is None else rows[part.number]
            origin = (0,) * len(shape)
            take = Box(origin, _with(shape, axis, min(room, shape[axis])))
            pieces.append(Piece(part, take, _with(origin, axis, total)))
            total += room
        pieces = [piece for piece in pieces if piece.take.shape[axis]] or pieces[:1]
        whole = _with(self._common_shape(path, pieces, axis), axis, total)
        rule = f"joined along axis {axis}, in the order of the parts"
        self.place(path, whole, pieces, rule, allow_holes=rows is not None)
        self.joined[path] = axis
        return whole

    def stack(self, path: str) -> None:
        """Give a dataset a new first axis, with one entry for each part."""
        pieces = []
        for row, part in enumerate(self.parts):
            if path in part.items:
                origin, shape = all_of(part, path, ()).take
                pieces.append(Piece(part, Box((0, *origin), (1, *shape)), (row, *origin)))
        whole = _with(self._common_shape(path, pieces, 0), 0, len(self.parts))
        self.place(path, whole, pieces, "stacked along a new first axis", allow_holes=True)
        self.edit(path, {"DIMENSION_LABELS": None})  # they would name the wrong axes

    def _common_shape(self, path: str, pieces: Sequence[Piece], axis: int) -> Shape:
        """Return the shape of pieces that must be alike on all axes but one."""
        odd, usual = odd_one_out([_with(piece.take.shape, axis, 0) for piece in pieces])
        if odd is not None:
            part, other = pieces[odd].part, pieces[usual].part
            raise part.fault(
                f"{path} has the shape {part.items[path].shape}, which doesn't fit "
                f"{other.items[path].shape} in {other.name}"
            )
        return pieces[usual].take.shape

    def pad(self, path: str, shape: Shape) -> None:
        """Lengthen a dataset, as it now is, with missing values."""
        entry = self.entries[path]
        alone = self.owner(path)._replace(items={path: entry.item}, merged={path: entry})
        self.entries[path] = alone.entry(path)
        layout = self._layout(path, shape, [all_of(alone, path, (0,) * len(shape))], False, True)
        rule = entry.rule or "from the first part"
        self._set_blocks(path, layout, [alone], Conversion(), rule)

    def place(
        self,
        path: str,
        shape: Shape,
        pieces: Sequence[Piece],
        rule: str,
        *,
        later_wins: bool = False,
        allow_holes: bool = False,
    ) -> None:
        """Make a dataset of this shape out of pieces. Their packing and units are made alike."""
        for part, (_, size), put in pieces:
            fits = len(put) == len(size) == len(shape)
            if not fits or any(a + n > end for a, n, end in zip(put, size, shape, strict=True)):
                raise part.fault(f"{path}: its block of {size} at {put} lies outside {shape}")
            refuse_if_elsewhere(part, path)
        parts = [piece.part for piece in pieces]
        owner = self._owners[path]
        if owner is self._master:
            conversion_of(path, [owner, *parts], {}, may_change_type=False)
        elif owner is not parts[0]:  # the owner has no rows, and so its type says nothing
            self._owners[path], self.entries[path] = parts[0], parts[0].entry(path)
        conversion = self.conversion(path, parts)
        key = (shape, later_wins, allow_holes, *((part.number, *box) for part, *box in pieces))
        if key not in self._layouts:
            self._layouts[key] = self._layout(path, shape, pieces, later_wins, allow_holes)
        self._set_blocks(path, self._layouts[key], parts, conversion, rule)

    def conversion(self, path: str, parts: Sequence[Part]) -> Conversion:
        """Return how these parts' values of a dataset are brought to one type, packing and unit."""
        times = self._bounded_times.get(path)
        if times not in self._holders or any(times not in part.items for part in parts):
            times = path
        shifts = time_shifts(times, self._holders[times] or parts)
        return conversion_of(path, parts, shifts, may_change_type=self.found.is_series)

    def _set_blocks(
        self, path: str, layout: Layout, parts: Sequence[Part], conversion: Conversion, rule: str
    ) -> None:
        entry, tiling, fill = self.entries[path], layout.tiling, b""
        if tiling.has_holes:
            try:
                conversion, fill = with_fill_value(
                    entry.item, conversion, len(parts), self.is_netcdf
                )
            except BadData as cause:
                remedy = f"--split {path[1:]}:drop leaves it out"
                raise parts[0].fault(f"{path} has gaps, and {cause}; {remedy}") from None
        item, spec = entry.item, entry.item.spec
        if spec:
            spec = spec._replace(shape=tiling.shape + spec.shape[len(item.shape) :])
            if conversion.dtype is not None:
                spec = spec._replace(dtype=conversion.dtype)
                item = item.of_type(spec)
        if prod(max(length, 1) for length in tiling.shape) * item.itemsize > MAX_ARRAY_BYTES:
            raise parts[0].fault(f"{path}: {tiling.shape} is past the limit on size")
        entry.item = item._replace(shape=tiling.shape, spec=spec, value=Value(), is_elsewhere=False)
        stored = self._as_stored([part.items[path] for part in parts])
        entry.values = Placement(layout, stored, conversion.converters, fill)
        notes = [rule, conversion.note, "missing where no part has it" if tiling.has_holes else ""]
        entry.rule = "; ".join(filter(None, notes))
        self.settled.update((path, name) for name in PACKING_ATTRIBUTES)
        for name, edit in conversion.edits.items():
            self.set_attribute(path, name, edit)

    def _as_stored(self, items: Sequence[Item]) -> list[Item]:
        """Return only what reading needs of these items. Equal ones are kept once."""
        reduced: dict[int, Item] = {}
        for item in items:
            if id(item) not in reduced:
                bare = item._replace(attributes=(), value=Value(), scales=())
                if len(self._stored_items) >= _MAX_OFFSETS and bare not in self._stored_items:
                    bare = bare._replace(offset=None)
                reduced[id(item)] = self._stored_items.setdefault(bare, bare)
        return [reduced[id(item)] for item in items]

    def _layout(
        self, path: str, shape: Shape, pieces: Sequence[Piece], later_wins: bool, allow_holes: bool
    ) -> Layout:
        blocks = [Block(index, piece.put, piece.take.shape) for index, piece in enumerate(pieces)]
        try:
            tiling = Tiling(shape, blocks, later_wins=later_wins, allow_holes=allow_holes)
        except Overlap as overlap:
            first, second = pieces[overlap.first.source].part, pieces[overlap.second.source].part
            cause = f"{path}: its block overlaps that of {first.name} at {overlap.at}"
            raise Overlapping(second.file.path, cause) from None
        except Hole as hole:
            at = hole.at
            near = pieces[min(blocks, key=lambda block: _distance(block, at)).source].part
            cause = f"{path}: the blocks leave a hole at {at}, next to this part's"
            raise Incomplete(near.file.path, cause) from None
        except BadData as refusal:
            raise pieces[0].part.fault(f"{path}: {refusal}") from None
        return Layout(tiling, [p.part.source for p in pieces], [p.take.start for p in pieces])

    def check_cover(
        self, path: str, shape: Shape, pieces: Sequence[Piece], *, allow_holes: bool = False
    ) -> None:
        """Refuse pieces that overlap, or that leave a hole in `shape`."""
        self._layout(path, shape, pieces, False, allow_holes)

    def compute(self, path: str, values: Array, rule: str) -> None:
        """Give a dataset these values, unless it was dropped."""
        if path in self.entries:
            entry = self.entries[path]
            entry.item = entry.item.of_type(values.spec)._replace(value=Value(), is_elsewhere=False)
            entry.values, entry.rule = values, rule

    def add(self, path: str, values: Array, rule: str) -> str:
        """Add a dataset that no part has. Return its path, which is another if `path` is taken."""
        while path in self.entries:
            path += "_"
        item = Item(DATASET).of_type(values.spec)
        self.entries[path] = MergedObject(path, None, item, values, rule)
        return path

    def edit(self, path: str, edits: Mapping[str, Edit]) -> None:
        """Give attributes new values, or leave them out. Those that aren't there stay away."""
        for name, edit in edits.items():
            self.settled.add((path, name))
            if path in self.entries and self.entries[path].item.attribute(name):
                self.set_attribute(path, name, edit)

    def set_attribute(self, path: str, name: str, edit: Edit) -> None:
        """Change, add or remove an attribute, whatever the parts have."""
        entry = self.entries[path]
        self.settled.add((path, name))
        old = entry.item.attribute(name)
        if isinstance(edit, tuple) and old and (entry.item.is_classic or name in entry.edits):
            # No HDF5 file has the attribute whose type the numbers should get.
            edit = np.array(edit, np.promote_types(old.number_type, np.min_scalar_type(max(edit))))
        if old or edit is not None:
            entry.set_attribute(name, edit)

    def drop(self, paths: Collection[str]) -> None:
        """Leave out these objects, and the hard links to them."""
        self.entries = {
            path: entry
            for path, entry in self.entries.items()
            if path not in paths
            and not (entry.item.kind == HARD_LINK and entry.item.target[0] in paths)
        }

    def finish(self) -> None:
        """Check and describe what is copied, and let go of the parts' inventories."""
        nbytes = 1500 * len(self.entries) + 150 * len(self.files) + 600 * len(self._stored_items)
        for path, entry in self.entries.items():
            if path != "/":
                parent, name = posixpath.split(path)
                self.names_in.setdefault(parent, []).append(name)
            owner = self.owner(path)
            if entry.item.kind == EXTERNAL_LINK and owner.merged is None:
                cause = f"{path} links to {entry.item.target[0]}"
                self.found.warn(owner.file.path, cause, "in {} it stays a link to that file")
            if entry.item.kind == DATASET and not entry.rule:
                refuse_if_elsewhere(owner, path)
                is_rank = owner is not self._master and not self.found.is_series
                entry.rule = f"from rank {owner.number}" if is_rank else f"from {owner.name}"
            if isinstance(entry.values, InMemory):
                nbytes += entry.values.nbytes
            elif isinstance(entry.values, Placement):
                nbytes += 8 * len(entry.values.items) + 200 * len(entry.values.converters)
        for tiling, _, _ in self._layouts.values():
            nbytes += 200 * (tiling.cells + 2 * len(tiling.blocks))
        self._nbytes = nbytes
        del self.found, self.parts, self.joined, self.settled, self.options_of
        del self._master, self._owners, self._holders, self._layouts, self._stored_items

    def as_part(self, number: int, name: str, file: InputFile) -> Part:
        """Return the merged file as a member of a series."""
        items = {path: entry.item for path, entry in self.entries.items()}
        return Part(number, name, file, items, self.entries)


class Incomplete(InputError):
    """The blocks leave a hole. A family that knows which part is missing can say so."""

    is_damage = True


class Overlapping(InputError):
    """Two blocks overlap. Whoever knows the likely cause can add it."""

    is_damage = True


def _with(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def _kind(item: Item) -> str:
    return f"a link to {':'.join(item.target)}" if item.target else f"a {item.kind}"


def _distance(block: Block, at: Shape) -> int:
    sides = zip(block.corner, block.shape, at, strict=True)
    return sum(max(start - index, index - start - length + 1, 0) for start, length, index in sides)


def refuse_if_elsewhere(part: Part, path: str) -> None:
    if part.items[path].is_elsewhere:
        raise part.fault(f"{path} is virtual or stored in another file, as no part's is")
