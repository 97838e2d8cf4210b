"""A skeleton is all of an HDF5 file except the values of its large datasets. Jobs here write one.

HDF5 writes into a sparse file in memory. Each such dataset is allocated last and never filled,
which leaves a hole of the right size for an array's bytes. The result has no timestamps and uses
the oldest form of each structure, so it is always the same and opens anywhere.
"""

import os
import posixpath
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.base import linux
from vfs.base.errors import BadData
from vfs.base.spec import ArraySpec
from vfs.hdf5.types import encoded
from vfs.storage.h5jobs import H5, h5py

MAX_SKELETON_BYTES = 128 * 2**20
_PAGE = 4096

# Numbers, numpy arrays, text, or lists of one kind of them.
Attributes = Mapping[str, Any]


class Skeleton(NamedTuple):
    """A file's metadata bytes (`texts`), and the holes between them: each a dataset and a size."""

    texts: list[bytes]
    holes: list[tuple[str, int]]


class Draft:
    """The file in memory while its objects are created."""

    def __init__(self, file: H5, fd: int) -> None:
        self.file = file
        self._fd = fd
        self._holes: dict[str, int] = {}

    def create_dataset(
        self, path: str, stored: H5, space: H5, creation: H5, *, is_hole: bool
    ) -> H5:
        size = space.get_simple_extent_npoints() * stored.get_size()
        if is_hole and size:
            creation.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
            self._holes[path] = size
        else:
            self.check_size(size)
        return h5py.h5d.create(self.file, encoded(path), stored, space, creation, naming(path))

    def check_size(self, coming: int = 0) -> None:
        if max(coming, os.fstat(self._fd).st_blocks * 512) > MAX_SKELETON_BYTES:
            what = "attributes and values of variable length"
            raise BadData(f"{what} pass the limit of {MAX_SKELETON_BYTES} bytes")

    def allocate_holes(self) -> list[tuple[int, int, str]]:
        """Give each large dataset its place. Return the start, size and path of each, in order."""
        h5py.h5f.flush(self.file)
        self.check_size()
        # The holes start on a later page than the structure, which then reads whatever befalls an
        # input file. The spacer has no name, so it is gone once it is closed.
        page, creation = h5py.h5s.create_simple((_PAGE,)), creation_list(h5py.h5p.DATASET_CREATE)
        _allocate(spacer := h5py.h5d.create(self.file, None, h5py.h5t.STD_U8LE, page, creation))
        places = [
            (_allocate(h5py.h5d.open(self.file, encoded(path))), size, path)
            for path, size in self._holes.items()
        ]
        del spacer
        return sorted(places)


def write_skeleton(creation: H5, create_objects: Callable[[Draft], None]) -> Skeleton:
    with open(linux.memfd_create("runfs-skeleton"), "r+b", buffering=0) as memory:
        fd, access = memory.fileno(), h5py.h5p.create(h5py.h5p.FILE_ACCESS)
        access.set_fileobj_driver(h5py.h5fd.fileobj_driver, memory)
        access.set_libver_bounds(h5py.h5f.LIBVER_EARLIEST, h5py.h5f.LIBVER_LATEST)
        access.set_alignment(16 * _PAGE, _PAGE)
        with h5py.File(h5py.h5f.create(b"merged", fcpl=creation, fapl=access)) as file:
            create_objects(draft := Draft(file.id, fd))
            places = draft.allocate_holes()
        ends = [0, *(start + size for start, size, _ in places)]
        starts = [*(start for start, _, _ in places), os.fstat(fd).st_size]
        texts = [os.pread(fd, b - a, a) for a, b in zip(ends, starts, strict=True)]
    return Skeleton(texts, [(path, size) for _, size, path in places])


def creation_list(kind: H5, *, attribute_order: bool = False, link_order: bool = False) -> H5:
    """Return creation properties with no timestamps.

    Keeping the order of attributes brings the newer object header, which holds those of any size.
    """
    creation = h5py.h5p.create(kind)
    creation.set_obj_track_times(False)
    tracked = h5py.h5p.CRT_ORDER_TRACKED | h5py.h5p.CRT_ORDER_INDEXED
    if attribute_order:
        creation.set_attr_creation_order(tracked)
    if link_order:
        creation.set_link_creation_order(tracked)
    return creation


def naming(path: str) -> H5:
    """Return the properties of a new link, which say whether its name is UTF-8."""
    properties = h5py.h5p.create(h5py.h5p.LINK_CREATE)
    if not path.isascii():
        properties.set_char_encoding(h5py.h5t.CSET_UTF8)
    return properties


def _allocate(dataset: H5) -> int:
    """Write the first element, and tell where that put the dataset."""
    space, stored = dataset.get_space(), dataset.get_type()
    if dataset.shape:
        space.select_hyperslab((0,) * dataset.rank, (1,) * dataset.rank)
    dataset.write(h5py.h5s.create_simple((1,)), space, np.zeros(1, f"V{stored.get_size()}"), stored)
    return int(dataset.get_offset() or dataset.get_chunk_info(0).byte_offset)


class NewGroup(NamedTuple):
    """A group to be declared."""

    attributes: Attributes = {}  # noqa: RUF012


class NewDataset(NamedTuple):
    """A dataset to be declared. `data` is an `Array`, which isn't copied, or a small value.

    `scales` has, for each axis, the path of its dimension scale, or None. A dataset that others
    name there, or that has `is_scale`, is a dimension scale: to netCDF, a coordinate.
    """

    data: Any
    attributes: Attributes = {}  # noqa: RUF012
    scales: Sequence[str | None] = ()
    is_scale: bool = False


class NewDimension(NamedTuple):
    """A dimension scale with no values: to netCDF, a dimension with no coordinate."""

    length: int


class NewLink(NamedTuple):
    """A link to be declared. The target of a hard link must be declared before it."""

    target: str
    is_hard: bool = False


NewObject = NewGroup | NewDataset | NewDimension | NewLink
BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."
SCALE_LISTS = ("DIMENSION_LIST", "REFERENCE_LIST")  # the attributes that attach dimension scales


def declare(objects: Mapping[str, NewObject]) -> Skeleton:
    """Write the skeleton of objects, given by absolute path. An `ArraySpec` leaves a hole."""
    creation = creation_list(h5py.h5p.FILE_CREATE, attribute_order=True, link_order=True)
    return write_skeleton(creation, partial(_create_declared, objects))


def _create_declared(objects: Mapping[str, NewObject], draft: Draft) -> None:
    made = {"/"}

    def create(path: str) -> None:
        if path not in made:
            create(posixpath.dirname(path))
            _create(draft, path, objects.get(path, NewGroup()))
            made.add(path)

    for path in objects:
        create(path)
    # netCDF's own attributes come first, as in the files that it writes.
    for source in (_scale_attributes(draft.file, objects), _own_attributes(objects)):
        for path, attributes in source.items():
            holder = h5py.h5o.open(draft.file, encoded(path))
            for name, value in attributes.items():
                write_attribute(holder, encoded(name), value)


def _create(draft: Draft, path: str, new: NewObject) -> None:
    file, name = draft.file, encoded(path)
    if isinstance(new, NewGroup):
        creation = creation_list(h5py.h5p.GROUP_CREATE, attribute_order=True, link_order=True)
        h5py.h5g.create(file, name, naming(path), creation)
    elif isinstance(new, NewLink) and new.is_hard:
        file.links.create_hard(name, file, encoded(new.target), lcpl=naming(path))
    elif isinstance(new, NewLink):
        file.links.create_soft(name, encoded(new.target), lcpl=naming(path))
    else:
        creation = creation_list(h5py.h5p.DATASET_CREATE, attribute_order=True)
        if isinstance(new, NewDimension):
            space = h5py.h5s.create_simple((new.length,))
            h5py.h5d.create(file, name, h5py.h5t.IEEE_F32BE, space, creation, naming(path))
            return
        data = new.data if isinstance(new.data, ArraySpec) else _as_array(new.data)
        stored, space = hdf5_type(data.dtype), h5py.h5s.create_simple(data.shape)
        is_hole = isinstance(data, ArraySpec)
        dataset = draft.create_dataset(path, stored, space, creation, is_hole=is_hole)
        if not is_hole and all(data.shape):
            memory_type = None if data.dtype.hasobject else stored
            dataset.write(h5py.h5s.ALL, h5py.h5s.ALL, data, memory_type)


def _own_attributes(objects: Mapping[str, NewObject]) -> dict[str, Attributes]:
    holders = NewGroup, NewDataset
    return {path: new.attributes for path, new in objects.items() if isinstance(new, holders)}


def _scale_attributes(file: H5, objects: Mapping[str, NewObject]) -> dict[str, Attributes]:
    """Return the attributes that mark the declared dimension scales, and that attach them."""
    attached = {
        path: [(scale,) if scale else () for scale in new.scales]
        for path, new in objects.items()
        if isinstance(new, NewDataset) and any(new.scales) and list(new.scales) != [path]
    }
    found = scale_lists(file, attached)
    for path, new in objects.items():
        if isinstance(new, NewDimension):
            name = bare_dimension_name(new.length)
        elif isinstance(new, NewDataset) and (
            new.is_scale or list(new.scales) == [path] or "REFERENCE_LIST" in found.get(path, ())
        ):
            name = posixpath.basename(path)
        else:
            continue
        found[path] = {"CLASS": b"DIMENSION_SCALE", "NAME": encoded(name), **found.get(path, {})}
    return found


def bare_dimension_name(length: int) -> str:
    """Return the NAME attribute by which netCDF knows a dimension that has no coordinate."""
    return f"{BARE_DIMENSION}{length:10}"


def scale_lists(file: H5, scales: Mapping[str, Sequence[Sequence[str]]]) -> dict[str, Attributes]:
    """Return the attributes that attach each dataset's axes to their dimension scales.

    HDF5's own calls write the same, but take time in the square of a scale's users.
    """

    def reference(path: str) -> H5:
        return h5py.h5r.create(file, encoded(path), h5py.h5r.OBJECT)

    found: dict[str, Attributes] = {}
    users: dict[str, list[tuple[H5, int]]] = {}
    for path, axes in scales.items():
        lists = np.empty(len(axes), h5py.vlen_dtype(h5py.ref_dtype))
        for axis, on_axis in enumerate(axes):
            lists[axis] = np.array([reference(scale) for scale in on_axis], h5py.ref_dtype)
            for scale in on_axis:
                users.setdefault(scale, []).append((reference(path), axis))
        found[path] = {"DIMENSION_LIST": lists}
    record = np.dtype([("dataset", h5py.ref_dtype), ("dimension", "i4")])
    return found | {
        path: {"REFERENCE_LIST": np.array(each, record)} for path, each in users.items()
    }


def write_attribute(holder: H5, name: bytes, value: Any) -> None:
    values = _as_array(value)
    stored = hdf5_type(values.dtype)
    if values.dtype.kind == "S" and not values.shape:  # as netCDF has it, and as scales need it
        stored.set_strpad(h5py.h5t.STR_NULLTERM)
    made = h5py.h5a.create(holder, name, stored, h5py.h5s.create_simple(values.shape))
    if values.size:
        made.write(values, None if values.dtype.hasobject else stored)


def _as_array(value: Any) -> NDArray[Any]:
    """Convert a value as h5py does: `str` to UTF-8 of variable length, `bytes` to fixed length."""
    if isinstance(value, bytes):
        return np.array(value, f"S{len(value) + 1}")
    values = np.array(value, order="C")
    if values.dtype.kind != "U":
        return values
    # HDF5's text ends at a zero byte.
    texts = [text.replace("\0", "\ufffd").encode(errors="replace") for text in values.flat]
    return np.array(texts, h5py.string_dtype()).reshape(values.shape)


def hdf5_type(dtype: np.dtype[Any]) -> H5:
    return h5py.h5t.py_create(dtype, logical=True)
