"""Jobs that read values through h5py, for datasets that can't be read directly."""

import errno
import importlib
import os
from collections.abc import Sequence
from math import prod
from operator import sub
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.base.errors import BadData
from vfs.base.limits import MAX_ATTRIBUTE_VALUES, MAX_CHUNK_BYTES, MAX_TEXT_VALUES
from vfs.hdf5.filters import check_chunk_sizes
from vfs.hdf5.links import (
    Linked,
    LinkPolicy,
    confirm_files_read,
    look_behind,
    open_dataset,
    open_object,
)
from vfs.hdf5.types import decoded, dtype_of, memory_type, plain_dtype, spec_of, text_lengths
from vfs.hdf5.virtual import Slab, boxes_within
from vfs.storage.h5jobs import H5, h5py, reraise_unless_damage

Shape = tuple[int, ...]

_FIRST_PLUGIN_FILTER = 256
_TEXT_VALUES_AT_ONCE = 4096


def leading_block(shape: Shape, elements: int) -> Shape:
    """Return the largest block shape of at most so many elements that is contiguous in C order."""
    block = []
    for length in reversed(shape):
        block.append(max(1, min(length, elements)))
        elements = elements // max(length, 1)
    return tuple(reversed(block))


def load_filters(dataset: H5) -> None:
    """Import hdf5plugin, which is slow to load, if this low-level dataset may need it."""
    creation = dataset.get_create_plist()
    ids = [creation.get_filter(index)[0] for index in range(creation.get_nfilters())]
    if creation.get_layout() == h5py.h5d.VIRTUAL or max(ids, default=0) >= _FIRST_PLUGIN_FILTER:
        importlib.import_module("hdf5plugin")


def refuse_missing_filters(dataset: H5) -> None:
    """Raise BadData that names a filter with no plugin, which HDF5's own error doesn't name."""
    creation = dataset.get_create_plist()
    for code, _, _, name in map(creation.get_filter, range(creation.get_nfilters())):
        if not h5py.h5z.filter_avail(code):
            label = f"filter {code} ({decoded(name[:40])})" if name else f"filter {code}"
            remedy = "put its plugin in $HDF5_PLUGIN_PATH"
            raise BadData(f"it is packed with {label}, which isn't installed; {remedy}") from None


def read_box(
    dataset: H5, start: Shape, shape: Shape, *, raw: bool, without: Sequence[Slab] = ()
) -> NDArray[Any]:
    """Read a box of a low-level dataset as h5py does or, with `raw`, as its stored bytes."""
    file_space, memory_space = dataset.get_space(), h5py.h5s.create_simple(shape)
    if dataset.shape:
        file_space.select_hyperslab(start, shape)
    for hole in boxes_within(without, start, shape):
        corner, lengths = zip(*hole, strict=True)
        file_space.select_hyperslab(corner, lengths, op=h5py.h5s.SELECT_NOTB)
        memory_space.select_hyperslab(
            tuple(map(sub, corner, start)), lengths, op=h5py.h5s.SELECT_NOTB
        )
    stored = dataset.get_type()
    values = np.zeros(shape, f"V{stored.get_size()}" if raw else dataset.dtype)
    if without and values.dtype == object:
        values[...] = b""
    wanted = stored if raw else memory_type(stored, dataset.dtype)
    try:
        if file_space.get_select_npoints():
            dataset.read(memory_space, file_space, values, wanted)
    except OSError as error:
        reraise_unless_damage(error)
        refuse_missing_filters(dataset)
        raise
    return values


def to_plain_bytes(values: NDArray[Any], text_width: int) -> NDArray[Any]:
    # Zeros, so that a record's padding is the same at every read.
    plain = np.zeros(values.shape, plain_dtype(values.dtype, text_width))
    plain[...] = values
    return plain


def _confirm_links(
    file: H5, dataset: H5, extent: Shape, start: Shape, shape: Shape, linked: Linked
) -> None:
    confirm_files_read(file, dataset, start, shape, linked)
    # A source that only opened at a second try was left out of an unlimited dataset's extent.
    if (dataset.shape or (1,)) != extent:
        raise OSError(errno.EIO, os.strerror(errno.EIO))


def read_block(
    file: H5,
    path: str,
    start: Shape,
    block: Shape,
    raw: bool,
    text_width: int,
    linked: Linked,
) -> NDArray[np.uint8]:
    """Read one block of a regular grid, padded to full size at the dataset's edge.

    Values in a gap of `linked` are not read, and the caller must not serve them.
    """
    dataset = open_dataset(file, path)
    load_filters(dataset)
    extent = dataset.shape or (1,)
    inside = tuple(min(b, n - s) for s, b, n in zip(start, block, extent, strict=True))
    for other in linked.files:
        if not os.access(other.path, os.R_OK):
            raise BadData(f"{path}: its data is in {other.path}, which can no longer be read")
    try:
        check_chunk_sizes(dataset, start, inside)
        values = read_box(dataset, start, inside, raw=raw, without=linked.slabs_in_gaps)
        if linked:
            _confirm_links(file, dataset, extent, start, inside, linked)
    except (OSError, BadData) as error:
        reraise_unless_damage(error)
        raise BadData(f"{path}: the block at {start} can't be read: {error}") from None
    for other in linked.files:
        other.check_unchanged(os.stat(other.path))
    if not raw:
        values = to_plain_bytes(values, text_width)
    if inside != block:
        padded = np.zeros(block + values.shape[len(block) :], values.dtype)
        padded[tuple(map(slice, inside))] = values
        values = padded
    return values.reshape(-1).view(np.uint8)


def read_ragged(file: H5, path: str, boxes: Sequence[tuple[Shape, Shape]]) -> NDArray[Any]:
    """Read boxes of a dataset that has no links into one vector, with text as `bytes` objects."""
    dataset = open_dataset(file, path)
    load_filters(dataset)
    values = [np.zeros(0, dataset.dtype)]
    for start, shape in boxes:
        check_chunk_sizes(dataset, start, shape)
        values.append(read_box(dataset, start, shape, raw=False).reshape(-1))
    return np.concatenate(values)


class TextSize(NamedTuple):
    """How long a dataset's variable-length strings are, in bytes."""

    longest: int  # at least 1
    dtype: np.dtype[Any]  # that holds it
    usual: int | None  # on average in the heaviest block; None where `read_ragged` can't be used


def measure_text(file: H5, path: str, policy: LinkPolicy) -> TextSize:
    """Read all of a dataset's variable-length strings, to learn how long they are."""
    linked = look_behind(file, path, policy)
    dataset = open_dataset(file, path)
    load_filters(dataset)
    count = prod(spec_of(dataset).shape)
    if count > MAX_TEXT_VALUES:
        raise BadData(f"{path}: {count} text values are past the limit of {MAX_TEXT_VALUES}")
    width, heaviest = 1, 0
    extent = dataset.shape or (1,)
    block = leading_block(extent, _TEXT_VALUES_AT_ONCE)
    grid = [-(-n // b) for n, b in zip(extent, block, strict=True)]
    for index in np.ndindex(*grid) if count else ():
        start = tuple(i * b for i, b in zip(index, block, strict=True))
        inside = tuple(min(b, n - s) for s, b, n in zip(start, block, extent, strict=True))
        values = read_box(dataset, start, inside, raw=False, without=linked.slabs_in_gaps)
        lengths = text_lengths(values)
        width, heaviest = max(width, *lengths), max(heaviest, sum(lengths))
        if linked:
            _confirm_links(file, dataset, extent, start, inside, linked)
    if width > MAX_CHUNK_BYTES:
        raise BadData(f"{path}: a text of {width} bytes is past the limit of {MAX_CHUNK_BYTES}")
    usual = None if linked or dataset.dtype.subdtype else heaviest // prod(block)
    return TextSize(width, plain_dtype(dataset.dtype, width).base, usual)


def to_json(value: object) -> Any:
    """Convert a value from h5py for JSON. NaN and infinities become text, such as "nan"."""
    if isinstance(value, np.void) and value.dtype.names:
        return {name: to_json(value[name]) for name in value.dtype.names}
    if isinstance(value, np.ndarray):
        return [to_json(item) for item in value] if value.ndim else to_json(value[()])
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    if isinstance(value, str):
        return to_json(value.encode("utf-8", "surrogateescape"))
    if isinstance(value, bool | int | np.bool_ | np.integer):
        return value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float | np.floating):
        return float(str(value)) if np.isfinite(value) else str(value)
    if isinstance(value, complex | np.complexfloating):
        return [to_json(value.real), to_json(value.imag)]
    return None if isinstance(value, h5py.Empty) else str(value)


def read_attributes(file: H5, path: str, policy: LinkPolicy) -> dict[str, Any]:
    """Return an object's attributes, ready for JSON. One that is huge or unreadable is None."""
    attributes = h5py.AttributeManager(h5py.HLObject(open_object(file, path, policy)[0]))
    found: dict[str, Any] = {}
    for name in attributes:
        try:
            attribute = attributes.get_id(name)
            dtype_of(attribute)  # refuses what h5py can't read safely
            is_small = prod(attribute.shape or ()) <= MAX_ATTRIBUTE_VALUES
            found[to_json(name)] = to_json(attributes[name]) if is_small else None
        except (BadData, OSError, TypeError, ValueError) as error:
            reraise_unless_damage(error)
            found[to_json(name)] = None
    return found
