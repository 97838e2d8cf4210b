"""The job that writes a merged file's skeleton, by copying objects from the parts.

Values that hold addresses (variable length, references) can't fill a hole, so they are copied too.
"""

import contextlib
import ctypes
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.base.errors import BadData, InputError
from vfs.hdf5 import inventory
from vfs.hdf5.skeleton import (
    Attributes,
    Draft,
    Skeleton,
    creation_list,
    hdf5_type,
    naming,
    scale_lists,
    write_attribute,
    write_skeleton,
)
from vfs.hdf5.types import (
    attribute_names,
    decoded,
    encoded,
    keeps_attribute_order,
    leaf_types,
    points_elsewhere,
    portable_type,
    room_for,
)
from vfs.hdf5.values import Shape, leading_block, load_filters
from vfs.hdf5.walk import DAMAGE
from vfs.storage.h5jobs import (
    H5,
    damage_cause,
    h5py,
    open_input,
    reraise_unless_damage,
    system_errno,
)
from vfs.storage.input_file import InputFile

_VALUES_AT_ONCE = 16_384
# The oldest form of an object's header holds no attribute of 64 KiB, its name and type included.
_LARGE_ATTRIBUTE_BYTES = 32 * 2**10

_MAX_CHUNK_BYTES = 2**26


@dataclass(frozen=True)
class CopyFrom:
    """An order to copy an attribute from the object of the same path in this file."""

    file: InputFile


# What becomes of an attribute: new numbers in its own type and shape, new text, an array that is
# written as it is, the file to copy it from, or None to leave it out.
Edit = tuple[int | float, ...] | str | NDArray[Any] | CopyFrom | None


class CopiedBox(NamedTuple):
    """A box of a part's dataset, from `start`, and the corner at which the merged file has it."""

    file: InputFile
    start: Shape
    shape: Shape
    corner: Shape


class ObjectSpec(NamedTuple):
    """One object of the merged file. Its type and attributes are those at `path` in `template`.

    With no template, `dtype` and `edits` say all.
    """

    path: str
    kind: str
    template: InputFile | None
    target: tuple[str, ...]
    edits: Mapping[str, Edit]
    shape: Shape | None  # None: as in the template
    pieces: Sequence[CopiedBox]  # only needed if the values hold addresses
    is_unlimited: bool  # which is how netCDF knows the dimension of its records
    dtype: np.dtype[Any] | None  # None: as in the template
    scales: Sequence[Sequence[str]]  # the dimension scales to attach to each axis


def transcribe(file: H5, home: InputFile | None, specs: Sequence[ObjectSpec]) -> Skeleton:
    """Write the skeleton of these objects. `file` is the open `home`, if any part is HDF5."""
    with contextlib.closing(_Sources(file, home)) as sources:
        creation = _creation_like(h5py.h5p.FILE_CREATE, sources.object(specs[0]))
        return write_skeleton(creation, lambda draft: Copier(draft, sources, specs).copy())


class _Sources:
    """Opens the parts: the job's own file and one other, which is a worker's share of files."""

    def __init__(self, file: H5, home: InputFile | None) -> None:
        self._home = {home: file}
        self._other: tuple[InputFile, H5] | None = None
        self.current = home

    def open(self, file: InputFile) -> H5:
        if file not in self._home and (self._other is None or self._other[0] != file):
            self.close()
            self.current = file
            file.check_unchanged(os.stat(file.path))
            self._other = file, open_input(file)
        self.current = file
        return self._home[file].id if file in self._home else self._other and self._other[1].id

    def object(self, spec: ObjectSpec) -> H5:
        """Open the object that `spec` is a copy of. Return None if it has no template."""
        if spec.template is None:
            return None
        return h5py.h5o.open(self.open(spec.template), encoded(spec.path))

    def close(self) -> None:
        if self._other:
            (file, handle), self._other = self._other, None
            with handle:
                file.check_unchanged(os.fstat(handle.id.get_vfd_handle()))


class Copier:
    """Creates each object in the draft as it is in its template."""

    def __init__(self, draft: Draft, sources: _Sources, specs: Sequence[ObjectSpec]) -> None:
        self._draft = draft
        self._sources = sources
        self._specs = specs
        self._named_types: dict[str, H5] = {}
        self._scale_lists: dict[str, Attributes] = {}
        # Each path of the merged file, and whether its values change their places.
        self._is_moved = {spec.path: spec.shape is not None for spec in specs}

    def copy(self) -> None:
        # In three passes, since datasets use named types, and references name any object.
        self._for_each(self._commit_type)
        self._for_each(self._create)
        scales = {spec.path: spec.scales for spec in self._specs if spec.scales}
        self._scale_lists = scale_lists(self._draft.file, scales)
        self._for_each(self._fill)

    def _for_each(self, step: Callable[[ObjectSpec], None]) -> None:
        for spec in self._specs:
            try:
                step(spec)
            except InputError:
                raise
            except DAMAGE as error:
                reraise_unless_damage(error)
                cause, file = f"{spec.path}: {damage_cause(error)}", self._sources.current
                if file is None:
                    raise BadData(cause) from None
                raise InputError(file.path, cause, system_errno(error)) from None

    def _commit_type(self, spec: ObjectSpec) -> None:
        if spec.kind == inventory.TYPE:
            named = self._named_types[spec.path] = portable_type(self._sources.object(spec))
            named.commit(self._draft.file, _interim_name(spec))

    def _create(self, spec: ObjectSpec) -> None:
        merged, name, target = self._draft.file, encoded(spec.path), map(encoded, spec.target)
        link = naming(spec.path)
        if spec.kind == inventory.SOFT_LINK:
            merged.links.create_soft(name, *target, lcpl=link)
        elif spec.kind == inventory.EXTERNAL_LINK:
            merged.links.create_external(name, *target, lcpl=link)
        elif spec.kind == inventory.HARD_LINK:
            merged.links.create_hard(name, merged, *target, lcpl=link)
        elif spec.kind == inventory.TYPE:
            merged.links.move(_interim_name(spec), merged, name, lcpl=link)
        elif spec.kind == inventory.DATASET:
            original = self._sources.object(spec)
            creation = _creation_like(h5py.h5p.DATASET_CREATE, original)
            stored = self._type_like(original) if spec.dtype is None else hdf5_type(spec.dtype)
            space = _space_like(original, spec.shape)
            if spec.is_unlimited and (space.shape[0] * stored.get_size() <= _MAX_CHUNK_BYTES):
                creation.set_chunk((max(space.shape[0], 1),))  # one chunk can be a hole too
                space = h5py.h5s.create_simple(space.shape, (h5py.h5s.UNLIMITED,))
            is_hole = not points_elsewhere(stored)
            self._draft.create_dataset(spec.path, stored, space, creation, is_hole=is_hole)
        elif spec.path != "/":
            creation = _creation_like(h5py.h5p.GROUP_CREATE, self._sources.object(spec))
            h5py.h5g.create(merged, name, link, creation)

    def _fill(self, spec: ObjectSpec) -> None:
        if spec.target:
            return
        made = h5py.h5o.open(self._draft.file, encoded(spec.path))
        original = self._sources.object(spec)
        changes = {**spec.edits, **self._scale_lists.get(spec.path, {})}
        edits = {encoded(name): edit for name, edit in changes.items()}
        own = [] if original is None else attribute_names(original)
        for name in dict.fromkeys([*own, *edits]):
            edit = edits.get(name, spec.template and CopyFrom(spec.template))
            if isinstance(edit, CopyFrom):
                holder = h5py.h5o.open(self._sources.open(edit.file), encoded(spec.path))
                self._copy_attribute(h5py.h5a.open(holder, name), made)
            elif isinstance(edit, tuple):
                _write_numbers(h5py.h5a.open(self._sources.object(spec), name), made, edit)
            elif edit is not None:
                write_attribute(made, name, encoded(edit) if isinstance(edit, str) else edit)
        if spec.kind == inventory.DATASET and points_elsewhere(made.get_type()):
            for piece in spec.pieces:
                part = h5py.h5o.open(self._sources.open(piece.file), encoded(spec.path))
                self._copy_values(part, made, piece)

    def _type_like(self, original: H5) -> H5:
        stored = original.get_type()
        if stored.committed():
            source, address = h5py.h5i.get_file_id(original), h5py.h5g.get_objinfo(stored).objno
            for path, named in self._named_types.items():
                is_there = path in h5py.Group(source)
                if is_there and h5py.h5g.get_objinfo(source, encoded(path)).objno == address:
                    return named
        return portable_type(stored)

    def _copy_attribute(self, original: H5, holder: H5) -> None:
        stored = self._type_like(original)
        made = h5py.h5a.create(holder, original.name, stored, _space_like(original))
        if original.shape is not None and prod(original.shape):
            with _buffer_for(original, original.shape) as (values, memory_type):
                original.read(values, memory_type)
                self._repoint(values, original)
                made.write(values, memory_type)

    def _copy_values(self, original: H5, made: H5, piece: CopiedBox) -> None:
        load_filters(original)
        extent = piece.shape or (1,)
        block = leading_block(extent, _VALUES_AT_ONCE)
        for index in np.ndindex(*(-(-n // b) for n, b in zip(extent, block, strict=True))):
            start = np.multiply(index, block)
            shape = tuple(np.minimum(block, extent - start).tolist())
            source, target = original.get_space(), made.get_space()
            if original.shape:
                own = slice(-original.rank, None)  # the merge may have added a first axis
                source.select_hyperslab(tuple(start + piece.start)[own], shape[own])
            if made.shape:
                target.select_hyperslab(tuple(start + piece.corner), shape)
            with _buffer_for(original, shape) as (values, memory_type):
                original.read(h5py.h5s.create_simple(shape), source, values, memory_type)
                self._repoint(values, original)
                made.write(h5py.h5s.create_simple(shape), target, values, memory_type)
            self._draft.check_size()

    def _repoint(self, values: NDArray[Any], source: H5) -> None:
        """Turn references into the source's file into ones to the same paths in the merged file."""
        if values.dtype.names:
            for name in values.dtype.names:
                self._repoint(values[name], source)
        elif values.dtype.hasobject and not h5py.check_string_dtype(values.dtype):
            for index, value in np.ndenumerate(values):
                if isinstance(value, np.ndarray):
                    self._repoint(value, source)
                elif isinstance(value, h5py.Reference) and value:
                    values[index] = self._reference_like(value, source)

    def _reference_like(self, reference: H5, source: H5) -> H5:
        file = h5py.h5i.get_file_id(source)
        name = h5py.h5r.get_name(reference, file) or b""
        if decoded(name) not in self._is_moved:
            return type(reference)()  # its object is gone, or left out
        if not isinstance(reference, h5py.RegionReference):
            return h5py.h5r.create(self._draft.file, name, h5py.h5r.OBJECT)
        if self._is_moved[decoded(name)]:
            raise BadData(f"it refers to a region of {decoded(name)}, which the merge moves")
        region = h5py.h5r.get_region(reference, file)
        return h5py.h5r.create(self._draft.file, name, h5py.h5r.DATASET_REGION, region)


def _interim_name(spec: ObjectSpec) -> bytes:
    return b"\x01type" + encoded(spec.path).hex().encode()


def _creation_like(kind: H5, original: H5) -> H5:
    """Return creation properties that keep the order of what `original`, or netCDF, keeps."""
    if original is None:
        is_dataset = kind is h5py.h5p.DATASET_CREATE
        return creation_list(kind, attribute_order=True, link_order=not is_dataset)
    attributes = (h5py.h5a.open(original, name) for name in attribute_names(original))
    sizes = (h5py.h5a.get_info(attribute).data_size for attribute in attributes)
    is_group = isinstance(original, h5py.h5g.GroupID)
    return creation_list(
        kind,
        attribute_order=keeps_attribute_order(original)
        or any(size > _LARGE_ATTRIBUTE_BYTES for size in sizes),
        link_order=is_group and original.get_create_plist().get_link_creation_order(),
    )


def _space_like(original: H5, shape: Shape | None = None) -> H5:
    if shape is not None and (original is None or (shape and original.shape is not None)):
        return h5py.h5s.create_simple(shape)
    kind = original.get_space().get_simple_extent_type()
    if kind != h5py.h5s.SIMPLE:
        return h5py.h5s.create(kind)
    return h5py.h5s.create_simple(original.shape)


def _write_numbers(original: H5, holder: H5, numbers: tuple[int | float, ...]) -> None:
    """Write new numbers in the attribute's own type and shape, or in 64 bits if they need that."""
    dtype, stored = original.dtype, portable_type(original.get_type())
    if dtype.kind in "iu" and max(numbers) > np.iinfo(dtype).max:
        dtype = np.dtype(f"{dtype.str[:2]}8")
        stored = h5py.h5t.py_create(dtype)
    made = h5py.h5a.create(holder, original.name, stored, _space_like(original))
    made.write(np.array(numbers, dtype).reshape(original.shape))


@contextlib.contextmanager
def _buffer_for(source: H5, shape: Shape) -> Iterator[tuple[NDArray[Any], H5]]:
    """Lend a buffer for values of `source`, with the type to read and write them as.

    It has HDF5's own form where that will do, since h5py garbles big-endian lists of varying length
    and takes text that was never set for empty text.
    """
    stored = source.get_type()
    if any(leaf.get_class() == h5py.h5t.REFERENCE for leaf in leaf_types(stored)):
        yield room_for(source, shape)
        return
    values = np.zeros(shape, f"V{stored.get_size()}")
    yield values, stored
    library, space = ctypes.PyDLL(h5py.h5p.__file__), h5py.h5s.create_simple((values.size,))
    reclaim = getattr(library, "H5Treclaim", None) or library.H5Dvlen_reclaim
    reclaim(*map(ctypes.c_int64, (stored.id, space.id, 0)), ctypes.c_void_p(values.ctypes.data))
