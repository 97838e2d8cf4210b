"""A merge plan says what a merged file holds, and where each value comes from."""

import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from math import prod
from typing import Any

from vfs.arrays.array import Array, Shape
from vfs.arrays.blocks import Block, Hole, Overlap, Tiling
from vfs.base.errors import BadData, InputError
from vfs.base.limits import MAX_ARRAY_BYTES
from vfs.base.paths import is_within
from vfs.hdf5.inventory import DATASET, EXTERNAL_LINK, HARD_LINK, Item, Value
from vfs.hdf5.transcribe import Edit
from vfs.inputs.split.entry import FILLER, Cut, InMemory, MergedObject, Placement
from vfs.inputs.split.parts import Part, Parts, item_in, odd_one_out
from vfs.storage.input_file import InputFile

MAX_OBJECTS = 100_000  # so that a plan fits the default memory budget
_MAX_OFFSETS = 100_000


class MergePlan:
    """Every object of every part, at first each from the first part that has it. A family then
    says which datasets are joined or placed. Faults in the set are `InputError`.
    """

    def __init__(self, found: Parts, parts: Sequence[Part], template: Part | None = None) -> None:
        """`template` is a file that is no part, and whose objects come first."""
        everyone = [template, *parts] if template else parts
        self.files = {part.number: part.file for part in parts}
        self.entries: dict[str, MergedObject] = {}
        self.names_in: dict[str, list[str]] = {}  # each group's, once the plan is finished
        self.facts: dict[str, Any] = {}  # a family's own, for the set's description
        self._found = found
        self._parts = parts
        self._template = template
        self._sources = {part.number: part.merged or part.file for part in everyone}
        self._owners: dict[str, Part] = {}
        self._holders: dict[str, list[Part]] = {}
        self._offsets = 0
        self._placements: dict[object, Placement] = {}
        for part in everyone:
            for path, item in part.items.items():
                if (owner := self._owners.setdefault(path, part)) is part:
                    self.entries[path], self._holders[path] = part.entry(path), []
                first = owner.items[path]
                if (item.kind, item.target) != (first.kind, first.target):
                    raise part.fault(
                        f"{path} is {_kind(item)} here but {_kind(first)} in {owner.file.name}"
                    )
                if part is not template:
                    self._holders[path].append(part)
            if len(self.entries) > MAX_OBJECTS:
                raise part.fault(f"with it, the merge is past the limit of {MAX_OBJECTS} objects")

    @property
    def nbytes(self) -> int:
        tilings = [each.tiling for each in self._placements.values()]
        cells = sum(tiling.cells + len(tiling.blocks) for tiling in tilings)
        computed = (entry.computed for entry in self.entries.values())
        held = sum(each.nbytes for each in computed if isinstance(each, InMemory))
        return (
            held + 1500 * len(self.entries) + 200 * cells + 100 * (len(self.files) + self._offsets)
        )

    def datasets(self, below: str = "/") -> Iterator[tuple[str, Item]]:
        for path in list(self.entries):
            if (item := self._owners[path].items[path]).kind == DATASET and path.startswith(below):
                yield path, item

    def holders(self, path: str) -> list[Part]:
        """The parts that have this object."""
        return self._holders[path]

    def shapes_differ(self, path: str) -> bool:
        return len({part.items[path].shape for part in self._holders[path]}) > 1

    def join_rows(self, path: str, counter: str, rows_in: Callable[[Part], int]) -> None:
        """Along the first axis, of which the attribute `counter` tells each part's length."""
        holders = [part for part in self._parts if rows_in(part) or path in part.items]
        for part in holders:
            if (shape := item_in(part, path).shape)[:1] != (rows_in(part),):
                raise part.fault(f"{path} has the shape {shape}, but {counter} is {rows_in(part)}")
        self.join(path, 0, holders)

    def join(
        self,
        path: str,
        axis: int,
        among: Sequence[Part] | None = None,
        rows: Mapping[int, int] | None = None,
    ) -> Shape:
        """End to end along an axis, in the order of the parts, each of which must have it.

        `rows` tells, by their numbers, of parts that give only so many of their first rows.
        """
        parts = self._parts if among is None else among
        shapes, cuts = [], {}
        for part in parts:
            shape = stored = item_in(part, path).shape
            if len(shape) <= axis:
                raise part.fault(f"{path} has the shape {shape}, with no axis {axis} to join along")
            if rows and rows[part.number] < shape[axis]:
                shape = (*shape[:axis], rows[part.number], *shape[axis + 1 :])
                cuts[part.number] = Cut((0,) * len(shape), shape, stored)
            shapes.append(shape)
        filled = [(p, s) for p, s in zip(parts, shapes, strict=True) if s[axis]]
        filled = filled or [(parts[0], shapes[0])]
        odd, usual = odd_one_out([shape[:axis] + shape[axis + 1 :] for _, shape in filled])
        other, model = filled[usual]
        if odd is not None:
            part, shape = filled[odd]
            raise part.fault(
                f"{path} has the shape {shape}, which doesn't fit {model} in {other.file.name}"
            )
        *starts, total = accumulate((shape[axis] for _, shape in filled), initial=0)
        corners = [tuple(n if a == axis else 0 for a in range(len(model))) for n in starts]
        whole = (*model[:axis], total, *model[axis + 1 :])
        placed = [(part, corner) for (part, _), corner in zip(filled, corners, strict=True)]
        rule = f"joined along axis {axis}, in the order of the parts"
        self.place(path, whole, placed, rule, cuts=cuts)
        return whole

    def place(
        self,
        path: str,
        shape: Shape,
        corners: Sequence[tuple[Part, Shape]],
        rule: str,
        *,
        cuts: Mapping[int, Cut] | None = None,
        later_wins: bool = False,
        fill: bytes | None = None,
    ) -> None:
        """Each part's dataset, or its cut, at its corner. Only `fill` allows holes."""
        entry, cuts = self.entries[path], cuts or {}
        parts = [part for part, _ in corners]
        blocks = [
            Block(p.number, corner, (cuts.get(p.number) or item_in(p, path)).shape)
            for p, corner in corners
        ]
        for part, block in zip(parts, blocks, strict=True):
            ends = list(map(sum, zip(block.corner, block.shape, strict=False)))
            fits = len(block.corner) == len(block.shape) == len(shape)
            if not fits or any(end > length for end, length in zip(ends, shape, strict=True)):
                raise part.fault(
                    f"{path}: its block of {block.shape} at {block.corner} lies outside {shape}"
                )
        if parts:
            self._take_type(path, parts)
        if prod(max(length, 1) for length in shape) * entry.item.itemsize > MAX_ARRAY_BYTES:
            raise InputError(entry.template.path, f"{path}: {shape} is past the limit on size")
        key = (shape, *blocks, *cuts.items(), later_wins)
        if key not in self._placements:
            try:
                tiling = self._tile(path, shape, blocks, later_wins)
            except Incomplete:
                if fill is None:
                    raise
                tiling = self._tile(path, shape, [_filler(shape), *blocks], later_wins=True)
            self._placements[key] = Placement(tiling, self._sources, cuts)
        entry.placement, entry.rule, entry.computed = self._placements[key], rule, None
        entry.fill, entry.offsets = fill or b"", {}
        if self._offsets + len(parts) <= _MAX_OFFSETS:
            settled = (
                part for part in parts if part.merged is None and part.file.checkpoints is None
            )
            entry.offsets = {p.number: at for p in settled if (at := p.items[path].offset)}
            self._offsets += len(entry.offsets)

    def pad(self, path: str, shape: Shape, fill: bytes) -> None:
        """Lengthen a dataset as it now is."""
        entry = self.entries[path]
        blocks = [_filler(shape), Block(0, (0,) * len(shape), entry.shape)]
        tiling = self._tile(path, shape, blocks, later_wins=True)
        placement = Placement(tiling, {0: {path: entry}}, {})
        rule = "; ".join(filter(None, (entry.rule, "records that were never written are filled")))
        self.entries[path] = replace(entry, placement=placement, fill=fill, rule=rule)

    def compute(self, path: str, values: Array, rule: str) -> None:
        entry = self.entries[path]
        entry.computed, entry.rule, entry.placement = values, rule, None

    def check_cover(self, path: str, shape: Shape, blocks: Sequence[Block]) -> None:
        """These blocks must fill `shape`, and none may overlap another."""
        self._tile(path, shape, blocks, later_wins=False)

    def require_one_type(self, path: str, parts: Sequence[Part]) -> None:
        items = [item_in(part, path) for part in parts]
        odd, usual = odd_one_out([item.stored_type for item in items])
        if odd is not None:
            here, there = items[odd].type_name, items[usual].type_name
            raise parts[odd].fault(
                f"{path} has the type {here}, unlike {parts[usual].file.name}"
                + (f", which has {there}" if here != there else "")
            )
        for part in parts:
            _refuse_if_elsewhere(part.file, path, part.items[path])

    def _take_type(self, path: str, parts: Sequence[Part]) -> None:
        self.require_one_type(path, parts)
        entry = self.entries[path]
        if (owner := self._owners[path]) is not self._template and owner is not parts[0]:
            self._owners[path], new = parts[0], parts[0].entry(path)
            entry.template, entry.item = new.template, new.item
            entry.edits = new.edits | entry.edits
        elif entry.item.stored_type != parts[0].items[path].stored_type:
            raise parts[0].fault(f"{path} has another type than in {entry.template.name}")

    def _tile(self, path: str, shape: Shape, blocks: Sequence[Block], later_wins: bool) -> Tiling:
        try:
            return Tiling(shape, blocks, later_wins=later_wins)
        except Overlap as overlap:
            first, second = self.files[overlap.first.source], self.files[overlap.second.source]
            cause = f"{path}: its block overlaps that of {first.name} at {overlap.at}"
            raise InputError(second.path, cause) from None
        except Hole as hole:
            at = hole.at
            cause = f"{path}: the blocks leave a hole at {at}"
            near = min(blocks, key=lambda block: _distance(block, at), default=None)
            file = self.files[near.source] if near else self._parts[0].file
            raise Incomplete(file.path, cause + (", next to this part's" if near else "")) from None
        except BadData as refusal:
            raise InputError(self._parts[0].file.path, f"{path}: {refusal}") from None

    def edit(self, path: str, edits: Mapping[str, Edit]) -> None:
        """Give attributes new values, or leave them out. Those that aren't there stay away."""
        if entry := self.entries.get(path):
            entry.edits |= {name: new for name, new in edits.items() if entry.item.attribute(name)}

    def drop(self, path: str) -> None:
        is_dropped = partial(is_within, directory=path)
        self.entries = {
            name: entry
            for name, entry in self.entries.items()
            if not is_dropped(name)
            and not (entry.item.kind == HARD_LINK and is_dropped(entry.item.target[0]))
        }

    def leave_out(self, path: str, why: str) -> None:
        self._found.warn(self._owners[path].file.path, f"{path}: {why}", "it is left out of {}")
        self.drop(path)

    def warn_if_split(self, path: str, why: str) -> None:
        """For an array that no rule joins. One number for each rank is taken for no array."""
        entry = self.entries[path]
        items = [part.items[path] for part in self._holders[path]]
        if len(items) < 2 or (len(entry.shape) < 2 and {prod(i.shape) for i in items} == {1}):
            return
        if len({(item.shape, item.value.digest) for item in items}) > 1:
            cause = f"{path} differs by rank, but {why}"
        elif entry.item.value.digest is None:
            cause = f"{path} may differ by rank (it was not compared), and {why}"
        else:
            return
        self._found.warn(entry.template.path, cause, "{} has only this part's")

    def differing_attributes(self, path: str) -> list[str]:
        """Those that aren't corrected, and that another part has with other values."""
        item, edits = self._owners[path].items[path], self.entries[path].edits
        others = [dict(other.attributes) for other in self._others(path)]
        return [
            name
            for name, value in item.attributes
            if name not in edits
            and any(other.get(name, value).digest != value.digest for other in others)
        ]

    def _others(self, path: str) -> set[Item]:
        if (owner := self._owners[path]) is self._template:
            return set()
        return {part.items[path] for part in self._holders[path]} - {owner.items[path]}

    def finish(self) -> None:
        """Note what differs between the parts, and let go of their inventories."""
        for path, entry in self.entries.items():
            if path != "/":
                parent, name = posixpath.split(path)
                self.names_in.setdefault(parent, []).append(name)
            owner = self._owners[path]
            item, is_rank = owner.items[path], owner is not self._template
            entry.differing_attributes = self.differing_attributes(path)
            if item.kind == EXTERNAL_LINK and owner.merged is None:
                cause = f"{path} links to {item.target[0]}"
                self._found.warn(entry.template.path, cause, "in {} it stays a link to that file")
            if item.kind != DATASET or (entry.rule and entry.shape != item.shape):
                continue
            if not (entry.rule and (entry.placement or isinstance(entry.computed, InMemory))):
                _refuse_if_elsewhere(entry.template, path, item)
                entry.differs = any(_content(each) != _content(item) for each in self._others(path))
                is_shared = is_rank and len(self._holders[path]) > 1
                if is_shared and not entry.differs and item.value.digest is None:
                    entry.differs = None
            is_rank = is_rank and not self._found.is_series
            entry.rule = (
                entry.rule or f"from {f'rank {owner.number}' if is_rank else owner.file.name}"
            )
        del self._parts, self._found, self._template, self._owners, self._holders

    def as_part(self, number: int, path: str) -> Part:
        """The merged file at `path`, as a member of a series."""
        items = {}
        for name, entry in self.entries.items():
            item = entry.item
            kept = tuple(
                each for each in item.attributes if entry.edits.get(each[0], "") is not None
            )
            value = item.value if entry.is_copied else Value()
            items[name] = item._replace(
                shape=entry.shape, attributes=kept, value=value, is_elsewhere=False
            )
        return Part(number, InputFile.unknown(path), items, self.entries)


class Incomplete(InputError):
    """The blocks leave a hole. A family that knows which part is missing can say so."""

    is_damage = True


def _filler(shape: Shape) -> Block:
    return Block(FILLER, (0,) * len(shape), shape)


def _content(item: Item) -> object:
    return item.shape, item.stored_type, item.value.digest


def _kind(item: Item) -> str:
    return f"a link to {':'.join(item.target)}" if item.target else f"a {item.kind}"


def _distance(block: Block, at: Shape) -> int:
    sides = zip(block.corner, block.shape, at, strict=True)
    return sum(max(start - index, index - start - length + 1, 0) for start, length, index in sides)


def _refuse_if_elsewhere(file: InputFile, path: str, item: Item) -> None:
    if item.is_elsewhere:
        raise InputError(file.path, f"{path} is virtual or stored in another file, as no part's is")
