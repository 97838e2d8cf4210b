"""Carrying types and values from one HDF5 file to another without changing them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.hdf5.types import dtype_of
from vfs.storage.library import H5, h5py


def encoded(path: str) -> bytes:
    return path.encode("utf-8", "surrogateescape")


def decoded(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")


def portable_type(stored: H5) -> H5:
    """An equal type, built anew: a copy would keep an encoding that older libraries can't read."""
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
    """What a type is made of, past records, arrays and lists of varying length."""
    kind = stored.get_class()
    if kind == h5py.h5t.COMPOUND:
        for index in range(stored.get_nmembers()):
            yield from leaf_types(stored.get_member_type(index), into_lists=into_lists)
    elif kind == h5py.h5t.ARRAY or (kind == h5py.h5t.VLEN and into_lists):
        yield from leaf_types(stored.get_super(), into_lists=into_lists)
    else:
        yield stored


def points_elsewhere(stored: H5) -> bool:
    """Whether values of this type hold addresses: those of variable length, and references."""
    return any(
        leaf.get_class() in (h5py.h5t.VLEN, h5py.h5t.REFERENCE)
        or (leaf.get_class() == h5py.h5t.STRING and leaf.is_variable_str())
        for leaf in leaf_types(stored, into_lists=False)
    )


def room_for(source: H5, shape: tuple[int, ...]) -> tuple[NDArray[Any], H5]:
    """A buffer for values of a low-level dataset or attribute, and the type to read them as."""
    stored = source.get_type()
    if points_elsewhere(stored):
        dtype = dtype_of(source)
        return np.zeros(shape, dtype), h5py.h5t.py_create(dtype)
    return np.zeros(shape, f"V{stored.get_size()}"), stored


def attribute_names(holder: H5) -> list[bytes]:
    """In the order of their creation where the file keeps that, else by name."""
    names: list[bytes] = []
    if h5py.h5a.get_num_attrs(holder):
        index = h5py.h5.INDEX_CRT_ORDER if keeps_attribute_order(holder) else h5py.h5.INDEX_NAME
        h5py.h5a.iterate(holder, names.append, index_type=index)
    return names


def keeps_attribute_order(holder: H5) -> bool:
    if isinstance(holder, h5py.h5t.TypeID):
        return False
    return bool(holder.get_create_plist().get_attr_creation_order())
