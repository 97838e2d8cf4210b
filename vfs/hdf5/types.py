"""HDF5's types as dtypes that hold no objects and need no h5py to unpickle."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.errors import Refused
from vfs.limits import MAX_ARRAY_BYTES, MAX_CHUNK_BYTES
from vfs.storage.library import H5, h5py


class Outline(NamedTuple):
    """A dataset's shape and type. The axes of an HDF5 array type count as the dataset's last."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    has_variable_text: bool = False


def plain_dtype(dtype: np.dtype[Any], text_width: int = 1) -> np.dtype[Any]:
    """Without h5py's metadata, and with variable-length text as `text_width` bytes."""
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
    raise Refused(f"it holds {what}, which no plain format can")


def dtype_of(source: H5) -> np.dtype[Any]:
    """h5py's dtype for a low-level dataset or attribute, if values can be read into it."""
    dtype: np.dtype[Any] = source.dtype
    # h5py widens an unusual float in place, and HDF5 would then write past the end of the array.
    if _has_overlap(dtype.base):
        raise Refused("numpy has no type for it (its fields would overlap)")
    return dtype


def _has_overlap(dtype: np.dtype[Any]) -> bool:
    if not dtype.fields:
        return False
    spans = sorted((field[1], field[1] + field[0].itemsize) for field in dtype.fields.values())
    return any(end > start for (_, end), (start, _) in pairwise(spans)) or any(
        _has_overlap(field[0].base) for field in dtype.fields.values()
    )


def outline_of(dataset_id: H5) -> Outline:
    """From a low-level `DatasetID`, which is several times quicker to get than a `Dataset`."""
    try:
        stored = dtype_of(dataset_id)
    except (TypeError, ValueError) as error:
        raise Refused(f"numpy has no type for it ({error})") from None
    dtype = plain_dtype(stored)
    shape = dataset_id.shape
    shape = (0,) if shape is None else shape  # a null dataspace
    while dtype.subdtype:
        shape, dtype = shape + dtype.shape, dtype.base
    nbytes = dtype.itemsize
    for length in shape:
        nbytes *= max(length, 1)
    if nbytes > MAX_ARRAY_BYTES or stored.itemsize > MAX_CHUNK_BYTES:
        raise Refused(f"its shape {shape} and type {dtype} are past the limits on size")
    return Outline(shape, dtype, stored.hasobject)


def is_stored_as_numpy(dataset_id: H5) -> bool:
    """Whether the bytes in the file are the bytes that h5py would return."""
    dtype = dataset_id.dtype
    if dtype.hasobject:
        return False
    return _same_layout(dataset_id.get_type(), h5py.h5t.py_create(dtype, logical=True))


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


def longest_text(values: NDArray[Any]) -> int:
    if values.dtype.names:
        return max(longest_text(values[name]) for name in values.dtype.names)
    return max(map(len, values.flat), default=0) if values.dtype.hasobject else 0
