"""Jobs that tell what one part of a split set holds, in a form that compares with other parts'."""

import hashlib
import json
import sys
import zlib
from collections.abc import Callable, Hashable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.base.errors import BadData
from vfs.base.limits import MAX_NESTING
from vfs.base.spec import ArraySpec
from vfs.hdf5.conventions import describe_object
from vfs.hdf5.filters import check_chunk_sizes
from vfs.hdf5.links import LinkPolicy
from vfs.hdf5.skeleton import BARE_DIMENSION, MAX_SKELETON_BYTES, SCALE_LISTS
from vfs.hdf5.types import (
    attribute_names,
    decoded,
    encoded,
    is_stored_as_numpy,
    portable_type,
    room_for,
    spec_of,
)
from vfs.hdf5.values import Shape, load_filters
from vfs.hdf5.walk import DAMAGE, member_names
from vfs.storage.h5jobs import H5, damage_cause, h5py, note_other_file, reraise_unless_damage
from vfs.storage.index_codec import decode, encode

MAX_COMPARED_BYTES = 64 * 2**10
MAX_OBJECTS_PER_PART = 50_000  # so that a plan fits the default memory budget
MAX_NUMBERS = 64
_MAX_TEXT_BYTES = 256

# The (path, attribute) pairs by which a file is recognised; see `first_marked`.
Marks = tuple[tuple[str, str], ...]

GROUP, DATASET, TYPE, SOFT_LINK, EXTERNAL_LINK, HARD_LINK = (
    "group",
    "dataset",
    "named type",
    "soft link",
    "external link",
    "hard link",
)


class Value(NamedTuple):
    """What is kept of a dataset's or an attribute's values."""

    digest: bytes | None = None  # None if it is too large to compare, or unreadable
    numbers: tuple[Any, ...] | None = None  # flat, if it is a few plain numbers
    number_type: str = ""  # such as f4
    text: str | None = None  # if it is one short string

    def plain(self) -> NDArray[Any] | str | None:
        """Return the numbers as an array of their own type, or the text."""
        return self.text if self.numbers is None else np.array(self.numbers, self.number_type)


class Item(NamedTuple):
    """One object or link of a file."""

    kind: str
    attributes: tuple[tuple[str, Value], ...] = ()
    target: tuple[str, ...] = ()  # of a link: a path, after a file if it is external
    shape: Shape = ()  # (0,) for a null dataspace
    stored_type: bytes = b""  # HDF5's encoding of it; empty where `spec` says all
    type_name: str = ""
    itemsize: int = 0
    spec: ArraySpec | None = None  # None if no plain format can hold it
    is_elsewhere: bool = False  # virtual, or stored in another file
    value: Value = Value()
    # The paths of the dimension scales on each axis, if any has one. A scale is its own.
    scales: tuple[tuple[str, ...], ...] = ()
    is_bare_dimension: bool = False  # netCDF's stand-in for a dimension that has no coordinate
    is_unlimited: bool = False  # of a scale
    offset: int | None = None  # in the file, of values that lie there just as numpy has them
    stride: int = 0  # the bytes from one entry to the next, if other data lies between them
    is_classic: bool = False  # of a classic netCDF file

    def attribute(self, name: str) -> Value | None:
        for key, value in self.attributes:
            if key == name:
                return value
        return None

    def text(self, attribute: str) -> str:
        """Return the text of an attribute, or "" if it is missing or no short text."""
        value = self.attribute(attribute)
        return (value and value.text) or ""

    def of_type(self, spec: ArraySpec) -> "Item":
        """Return this item with a shape and a type that no HDF5 file gave it."""
        return self._replace(
            shape=spec.shape,
            spec=spec,
            stored_type=b"",
            type_name=str(spec.dtype),
            itemsize=spec.dtype.itemsize,
        )


def take_inventory(file: H5) -> dict[str, Item]:
    """Return every object by its path: parents first, and in the order of creation if known."""
    items: dict[str, Item] = {}
    first_paths: dict[H5, str] = {}
    pending, has_sure_addresses = ["/"], not file.userblock_size
    while pending:
        path = pending.pop()
        if len(items) >= MAX_OBJECTS_PER_PART or path.count("/") > MAX_NESTING:
            raise BadData(
                f"it is past the limit of {MAX_OBJECTS_PER_PART} objects, {MAX_NESTING} deep"
            )
        try:
            if path != "/" and (link := _link(file, path)):
                items[path] = link
                continue
            found = h5py.h5o.open(file.id, encoded(path))
            address = h5py.h5g.get_objinfo(found).objno
            if first_paths.setdefault(address, path) != path:
                items[path] = Item(HARD_LINK, target=(first_paths[address],))
            elif isinstance(found, h5py.h5d.DatasetID):
                items[path] = _dataset(found, has_sure_addresses)
            elif isinstance(found, h5py.h5g.GroupID):
                items[path] = Item(GROUP, _attributes(found))
                pending += [f"{path.rstrip('/')}/{name}" for name in reversed(_in_order(found))]
            else:
                items[path] = Item(TYPE, _attributes(found))
        except DAMAGE as error:
            reraise_unless_damage(error)
            raise BadData(f"{path}: {damage_cause(error)}") from None
    _add_scales(file, items, first_paths)
    return items


def _add_scales(file: H5, items: dict[str, Item], paths: dict[H5, str]) -> None:
    """Fill in each dataset's dimension scales. `paths` has each object's path by its address."""

    def path_of(reference: H5) -> str:
        return paths[h5py.h5g.get_objinfo(h5py.h5r.dereference(reference, file.id)).objno]

    numbered = [
        (value.numbers[0], path)
        for path, item in items.items()
        if (value := item.attribute("_Netcdf4Dimid")) and value.numbers and _is_scale(item)
    ]
    by_number = dict(numbered) if len(dict(numbered)) == len(numbered) else {}
    for path, item in items.items():
        if not item.shape or not (_is_scale(item) or item.attribute("DIMENSION_LIST")):
            continue
        # netCDF also names the dimensions by their numbers, which takes no further read.
        numbers = (item.attribute("_Netcdf4Coordinates") or Value()).numbers or ()
        scales: list[tuple[str, ...]] = [(by_number[n],) if n in by_number else () for n in numbers]
        if not item.attribute("DIMENSION_LIST"):
            scales = [(path,), *scales[1:], *[()] * len(item.shape)][: len(item.shape)]
            item = item._replace(is_bare_dimension=item.text("NAME").startswith(BARE_DIMENSION))
        elif not (scales and all(scales)):
            try:
                dataset = h5py.Dataset(h5py.h5o.open(file.id, encoded(path)))
                lists = dataset.attrs["DIMENSION_LIST"]
                scales = [tuple(path_of(each) for each in axis if each) for axis in lists]
            except DAMAGE as error:
                reraise_unless_damage(error)
                continue  # references that dangle, as after a careless copy
        if len(scales) == len(item.shape):
            items[path] = item._replace(scales=tuple(scales))


def _is_scale(item: Item) -> bool:
    return item.text("CLASS") == "DIMENSION_SCALE"


def packed_inventory(file: H5, set_name: str) -> bytes:
    """Return the inventory as compressed lines. `set_name` keeps sets apart in the index cache."""
    return zlib.compress(b"\n".join(map(_line, take_inventory(file).items())), 1)


@lru_cache(maxsize=1024)
def _line(entry: tuple[str, Item]) -> bytes:
    return json.dumps(encode(entry)).encode()


def unpack_inventory(packed: bytes, known: dict[Hashable, Any]) -> dict[str, Item]:
    """Decode a packed inventory. What several parts have alike is shared in `known`."""
    lines = zlib.decompress(packed).split(b"\n")
    for line in lines:
        if line not in known:
            path, item = decode(json.loads(line))
            shared = known.setdefault(item.attributes, item.attributes)
            known[line] = sys.intern(path), item._replace(attributes=shared)
    return dict(known[line] for line in lines)


def _in_order(group: H5) -> list[str]:
    if not group.get_create_plist().get_link_creation_order():
        return member_names(group)
    names: list[bytes] = []
    group.links.iterate(names.append, idx_type=h5py.h5.INDEX_CRT_ORDER)
    return list(map(decoded, names))


def _link(file: H5, path: str) -> Item | None:
    links, name = file.id.links, encoded(path)
    kind = links.get_info(name).type
    if kind == h5py.h5l.TYPE_HARD:
        return None
    if kind == h5py.h5l.TYPE_SOFT:
        return Item(SOFT_LINK, target=(decoded(links.get_val(name)),))
    return Item(EXTERNAL_LINK, target=tuple(map(decoded, links.get_val(name))))


def _dataset(dataset: H5, has_sure_addresses: bool) -> Item:
    stored, creation, space = dataset.get_type(), dataset.get_create_plist(), dataset.get_space()
    shape = (0,) if dataset.shape is None else dataset.shape
    is_elsewhere = creation.get_layout() == h5py.h5d.VIRTUAL or creation.get_external_count() > 0
    try:
        spec = spec_of(dataset)
    except BadData:
        spec = None
    value, offset, nbytes = Value(), None, prod(shape) * stored.get_size()
    if not is_elsewhere and nbytes <= MAX_COMPARED_BYTES:
        value = _read(dataset, stored, shape, partial(_read_whole, dataset, creation))
    # Single values get no offset, so that their items are equal in all parts.
    if has_sure_addresses and not is_elsewhere and spec and prod(shape) > 1:
        offset = _offset_of(dataset, creation, shape, nbytes)
    item = Item(
        DATASET,
        _attributes(dataset),
        shape=shape,
        stored_type=portable_type(stored).encode(),
        type_name=str(spec.dtype) if spec else "another type",
        itemsize=stored.get_size(),
        spec=spec,
        is_elsewhere=is_elsewhere,
        value=value,
        offset=offset if offset and is_stored_as_numpy(dataset) else None,
    )
    if _is_scale(item) and space.get_simple_extent_dims(True) == (h5py.h5s.UNLIMITED,):
        return item._replace(is_unlimited=True)
    return item


def _offset_of(dataset: H5, creation: H5, shape: Shape, nbytes: int) -> int | None:
    """Return where the values start if they lie in one piece, as a lone netCDF record does."""
    layout = creation.get_layout()
    if layout == h5py.h5d.CONTIGUOUS and dataset.get_storage_size() == nbytes:
        return int(dataset.get_offset())
    if layout != h5py.h5d.CHUNKED or creation.get_nfilters() or creation.get_chunk() != shape:
        return None
    try:
        chunk = dataset.get_chunk_info_by_coord((0,) * len(shape))
    except DAMAGE as error:
        reraise_unless_damage(error)
        return None  # whoever reads these values gets the error
    return int(chunk.byte_offset) if chunk.size == nbytes else None


def _read_whole(dataset: H5, creation: H5, values: NDArray[Any], memory_type: H5) -> None:
    if creation.get_nfilters():
        load_filters(dataset)
        check_chunk_sizes(dataset, (0,) * dataset.rank, dataset.shape)
    dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, values, memory_type)


def _attributes(holder: H5) -> tuple[tuple[str, Value], ...]:
    found = []
    for name in attribute_names(holder):
        if decoded(name) in SCALE_LISTS:  # `_add_scales` reads what is needed of these
            found.append((decoded(name), Value()))
            continue
        attribute = h5py.h5a.open(holder, name)
        shape, stored, value = attribute.shape, attribute.get_type(), Value()
        if shape is None:  # netCDF's empty text
            value = value_of(np.array(b""))
        elif prod(shape) * stored.get_size() <= MAX_SKELETON_BYTES:
            value = _read(attribute, stored, shape, attribute.read)
        found.append((decoded(name), value))
    return tuple(found)


def _read(
    source: H5, stored: H5, shape: Shape, read_into: Callable[[NDArray[Any], H5], None]
) -> Value:
    try:
        plain = _plain_dtype(stored.encode())
        if plain is None:
            values, memory_type = room_for(source, shape)
        else:
            values, memory_type = np.zeros(shape, plain), stored
        if values.size:
            read_into(values, memory_type)
    except DAMAGE as error:
        reraise_unless_damage(error)
        note_other_file()  # a filter may be installed later, so this result must not be kept
        return Value()  # whoever reads these values gets the error; the others don't need them
    if plain is not None:
        return value_of_bytes(values.tobytes(), plain)
    try:
        dtype = source.dtype
    except (TypeError, ValueError):
        dtype = values.dtype
    if not dtype.hasobject and dtype.itemsize == values.itemsize:
        values = values.reshape(-1).view(dtype.base)
    return value_of(values)


@lru_cache(maxsize=256)
def _plain_dtype(encoded_type: bytes) -> np.dtype[Any] | None:
    """Return numpy's type for plain numbers or fixed text. Asking h5py each time is slow."""
    stored = h5py.h5t.decode(encoded_type)
    try:
        dtype: np.dtype[Any] = stored.dtype
    except (TypeError, ValueError):
        return None
    return dtype if dtype.kind in "iufS" and dtype.itemsize == stored.get_size() else None


def value_of_bytes(data: bytes, dtype: np.dtype[Any]) -> Value:
    """Sum up plain numbers or fixed text. Short ones are remembered, since most parts have them."""
    summarise = _value_of_bytes if len(data) <= 1024 else _value_of_bytes.__wrapped__
    return summarise(data, dtype)


@lru_cache(maxsize=4096)
def _value_of_bytes(data: bytes, dtype: np.dtype[Any]) -> Value:
    return value_of(np.frombuffer(data, dtype))


def value_of(values: NDArray[Any]) -> Value:
    """Sum values up for comparison. Byte order and the way that text is stored don't count."""
    dtype, values = values.dtype, values.reshape(-1)
    if values.size == 1 and isinstance(values[0], bytes):
        data = values[0].rstrip(b"\0")
        return Value(_digest(data), text=decoded(data) if len(data) <= _MAX_TEXT_BYTES else None)
    if dtype.hasobject or dtype.names:  # addresses and padding are no part of a value
        with np.printoptions(threshold=sys.maxsize, floatmode="unique"):
            return Value(_digest(repr(values.tolist()).encode()))
    digest = _digest(comparable_bytes(values))
    if dtype.kind in "iuf" and dtype.itemsize <= 8 and values.size <= MAX_NUMBERS:
        return Value(digest, tuple(values.tolist()), dtype.str[1:])
    return Value(digest)


def comparable_bytes(values: NDArray[Any]) -> bytes:
    """Return bytes that depend on neither the byte order nor the sign and payload of a NaN."""
    if values.dtype.kind == "f" and (is_nan := np.isnan(values)).any():
        values = np.where(is_nan, values.dtype.type(np.nan), values)
    return values.astype(values.dtype.newbyteorder("<"), copy=False).tobytes()


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=12).digest()


def first_marked(file: H5, choices: Sequence[Marks]) -> int | None:
    """Return the position of the first choice of which the file has every (path, attribute).

    A path may end in `*`, which is a group's first member. An attribute is a glob, or empty.
    """
    return next((i for i, marks in enumerate(choices) if all(_has(file, *m) for m in marks)), None)


def _has(file: H5, path: str, attribute: str) -> bool:
    found = h5py.h5o.open(file.id, b"/")
    for step in filter(None, path.split("/")):
        if not isinstance(found, h5py.h5g.GroupID):
            return False
        name = encoded(next(iter(member_names(found)), step) if step == "*" else step)
        if not found.links.exists(name) or found.links.get_info(name).type != h5py.h5l.TYPE_HARD:
            return False
        found = h5py.h5o.open(found, name)
    return not attribute or any(fnmatchcase(decoded(n), attribute) for n in attribute_names(found))


def describe_each(file: H5, paths: Sequence[str], policy: LinkPolicy) -> dict[str, dict[str, Any]]:
    return {path: describe_object(file, path, policy) for path in paths}
