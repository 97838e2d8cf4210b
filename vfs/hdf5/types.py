"""Turning HDF5's types into dtypes that unpickle without h5py, and copying them between files."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.base.errors import BadData
from vfs.base.limits import MAX_ARRAY_BYTES, MAX_CHUNK_BYTES
from vfs.base.spec import ArraySpec
from vfs.storage.h5jobs import H5, h5py


def plain_dtype(dtype: np.dtype[Any], text_width: int = 1) -> np.dtype[Any]:
    """Return a dtype without h5py's metadata, with variable-length text as `text_width` bytes."""
    if dtype.subdtype:
        return np.dtype((plain_dtype(dtype.base, text_width), dtype.shape))
    if dtype.names and dtype.fields:
        formats = [plain_dtype(dtype[name], text_width) for name in dtype.names]
        if dtype.hasobject:
            return np.dtype(list(zip(dtype.names, formats, strict=True)))
        offsets = [dtype.fields[name][1] for name in dtype.names]
        return np.dtype(
            {
                "names": dtype.names,
                "formats": formats,
                "offsets": offsets,
                "itemsize": dtype.itemsize,
            }
        )
    if not dtype.hasobject:
        return np.dtype(dtype.str)
    if h5py.check_string_dtype(dtype):
        return np.dtype(f"S{text_width}")
    what = "object references" if h5py.check_ref_dtype(dtype) else "lists of varying length"
    raise BadData(f"it holds {what}, which no plain format can")


def dtype_of(source: H5) -> np.dtype[Any]:
    """Return h5py's dtype for a low-level dataset or attribute. Raises BadData if it is unsafe."""
    dtype: np.dtype[Any] = source.dtype
    # h5py widens an unusual float in place, and HDF5 would then write past the end of the array.
    if _has_overlap(dtype.base):
        raise BadData("numpy has no type for it (its fields would overlap)")
    return dtype


def _has_overlap(dtype: np.dtype[Any]) -> bool:
    if not dtype.fields:
        return False
    spans = sorted((field[1], field[1] + field[0].itemsize) for field in dtype.fields.values())
    return any(end > start for (_, end), (start, _) in pairwise(spans)) or any(
        _has_overlap(field[0].base) for field in dtype.fields.values()
    )


def spec_of(dataset_id: H5) -> ArraySpec:
    """Return the shape and type of a low-level dataset, which opens quicker than a `Dataset`."""
    try:
        stored = dtype_of(dataset_id)
    except (TypeError, ValueError) as error:
        raise BadData(f"numpy has no type for it ({error})") from None
    dtype = plain_dtype(stored)
    shape = dataset_id.shape
    shape = (0,) if shape is None else shape  # a null dataspace
    while dtype.subdtype:
        shape, dtype = shape + dtype.shape, dtype.base
    nbytes = dtype.itemsize
    for length in shape:
        nbytes *= max(length, 1)
    if nbytes > MAX_ARRAY_BYTES or stored.itemsize > MAX_CHUNK_BYTES:
        raise BadData(f"its shape {shape} and type {dtype} are past the limits on size")
    return ArraySpec(shape, dtype, stored.hasobject)


def memory_type(stored: H5, dtype: np.dtype[Any], *, logical: bool = False) -> H5:
    """Return the HDF5 type to read into `dtype` with. Opaque values and bit fields stay raw."""
    h5t = h5py.h5t
    if not any(leaf.get_class() in (h5t.OPAQUE, h5t.BITFIELD) for leaf in leaf_types(stored)):
        return h5t.py_create(dtype, logical=logical)
    if dtype.subdtype:
        inner = memory_type(stored.get_super(), dtype.subdtype[0], logical=logical)
        return h5t.array_create(inner, dtype.shape)
    if not dtype.fields:
        return stored
    record = h5t.create(h5t.COMPOUND, dtype.itemsize)
    for index, (field, offset, *_) in enumerate(dtype.fields.values()):
        inner = memory_type(stored.get_member_type(index), field, logical=logical)
        record.insert(stored.get_member_name(index), offset, inner)
    return record


def is_stored_as_numpy(dataset_id: H5) -> bool:
    """Return whether the stored bytes are those of the dataset's dtype, with nothing to convert."""
    dtype, stored = dataset_id.dtype, dataset_id.get_type()
    return not dtype.hasobject and _same_layout(stored, memory_type(stored, dtype, logical=True))


def _same_layout(stored: H5, in_memory: H5) -> bool:
    # Comparing types is not enough: HDF5 calls two records equal whose text is padded differently.
    if stored != in_memory:
        return False
    if stored.get_class() == h5py.h5t.ARRAY:
        return _same_layout(stored.get_super(), in_memory.get_super())
    if stored.get_class() == h5py.h5t.COMPOUND:
        return all(
            _same_layout(stored.get_member_type(i), in_memory.get_member_type(i))
            for i in range(stored.get_nmembers())
        )
    if stored.get_class() == h5py.h5t.STRING:
        return bool(stored.get_strpad() == h5py.h5t.STR_NULLPAD)
    return True


def text_lengths(values: NDArray[Any]) -> list[int]:
    """Return 0 and the length in bytes of each variable-length string among the values."""
    if values.dtype.names:
        return [length for name in values.dtype.names for length in text_lengths(values[name])]
    return [0, *map(len, filter(None, values.flat))] if values.dtype.hasobject else [0]


def encoded(path: str) -> bytes:
    return path.encode("utf-8", "surrogateescape")


def decoded(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")


def portable_type(stored: H5) -> H5:
    """Build an equal type anew, since a copy would keep an encoding that old HDF5 can't read."""
    h5t = h5py.h5t
    kind = stored.get_class()
    if kind == h5t.COMPOUND:
        built = h5t.create(kind, stored.get_size())
        for index in range(stored.get_nmembers()):
            member = portable_type(stored.get_member_type(index))
            built.insert(stored.get_member_name(index), stored.get_member_offset(index), member)
        return built
    if kind == h5t.ENUM:
        built = h5t.enum_create(stored.get_super())
        for index in range(stored.get_nmembers()):
            built.enum_insert(stored.get_member_name(index), stored.get_member_value(index))
        return built if built == stored else stored.copy()  # h5py clips values past 63 bits
    if kind == h5t.ARRAY:
        return h5t.array_create(portable_type(stored.get_super()), stored.get_array_dims())
    if kind == h5t.VLEN:
        return h5t.vlen_create(portable_type(stored.get_super()))
    return stored.copy()


def leaf_types(stored: H5, *, into_lists: bool = True) -> Iterator[H5]:
    """Yield the simple types within a type's records, arrays and variable-length lists."""
    kind = stored.get_class()
    if kind == h5py.h5t.COMPOUND:
        for index in range(stored.get_nmembers()):
            yield from leaf_types(stored.get_member_type(index), into_lists=into_lists)
    elif kind == h5py.h5t.ARRAY or (kind == h5py.h5t.VLEN and into_lists):
        yield from leaf_types(stored.get_super(), into_lists=into_lists)
    else:
        yield stored


def points_elsewhere(stored: H5) -> bool:
    """Return whether a type holds file addresses, as references and variable-length values do."""
    return any(
        leaf.get_class() in (h5py.h5t.VLEN, h5py.h5t.REFERENCE)
        or (leaf.get_class() == h5py.h5t.STRING and leaf.is_variable_str())
        for leaf in leaf_types(stored, into_lists=False)
    )


def room_for(source: H5, shape: tuple[int, ...]) -> tuple[NDArray[Any], H5]:
    """Return a buffer for a low-level dataset's or attribute's values, and its HDF5 type."""
    stored = source.get_type()
    if points_elsewhere(stored):
        dtype = dtype_of(source)
        return np.zeros(shape, dtype), memory_type(stored, dtype)
    return np.zeros(shape, f"V{stored.get_size()}"), stored


def attribute_names(holder: H5) -> list[bytes]:
    """Return an object's attribute names, in order of creation if that is kept, else sorted."""
    names: list[bytes] = []
    if h5py.h5a.get_num_attrs(holder):
        index = h5py.h5.INDEX_CRT_ORDER if keeps_attribute_order(holder) else h5py.h5.INDEX_NAME
        h5py.h5a.iterate(holder, names.append, index_type=index)
    return names


def keeps_attribute_order(holder: H5) -> bool:
    if isinstance(holder, h5py.h5t.TypeID):
        return False
    return bool(holder.get_create_plist().get_attr_creation_order())
