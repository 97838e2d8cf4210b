"""One key as an Arrow column, with a cell for each train."""

from math import prod
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from ray.data.extensions import ArrowTensorTypeV2, ArrowVariableShapedTensorType

from vfs.api.reading import read_block
from vfs.api.tasks import running_total
from vfs.arrays.array import Shape
from vfs.model.variable import Variable
from vfs.storage.input_file import InputFile

_OFFSET_BYTES = 8


class KeyColumn:
    """The cells of one key, for the rows of a table."""

    def __init__(self, key: Variable, train_ids: NDArray[np.uint64], keep_dims: bool) -> None:
        """Lay the key out on `train_ids`, the table's rows. It need not have them all."""
        self._array = key.array()
        self._boundaries = key.boundaries
        rows = key.train_index
        _, here, there = np.intersect1d(train_ids, rows.ids, True, return_indices=True)
        self._counts = np.zeros(len(train_ids), np.int64)
        self._counts[here] = rows.counts[there]
        self._firsts = np.zeros(len(train_ids), np.int64)
        self._firsts[here] = rows.starts[there]
        counts = np.unique(rows.counts).tolist() or [1]
        # The axis of entries in a cell: none, of one length, or (None) of varying length.
        self._entries_axis: Shape | None = None if len(counts) > 1 else (counts[0],)
        if counts == [1] and not keep_dims:
            self._entries_axis = ()
        nothing = np.empty((0, *self._array.shape[1:]), self._array.spec.dtype)
        self.type = self._cells(nothing, self._counts[:0]).type

    def seams(self) -> NDArray[np.int64]:
        """Return the rows at which the key goes on in another file."""
        filled = np.flatnonzero(self._counts)
        stretches = np.searchsorted(self._boundaries.starts, self._firsts[filled], "right")
        return filled[np.flatnonzero(np.diff(stretches)) + 1]

    def files(self, rows: range) -> list[InputFile]:
        firsts = self._firsts[rows.start : rows.stop][self._counts[rows.start : rows.stop] > 0]
        return self._boundaries.files_behind(firsts.item(0), firsts.item(-1)) if len(firsts) else []

    def cell_bytes(self) -> NDArray[np.int64]:
        entry_bytes = prod(self._array.shape[1:]) * self._array.spec.dtype.itemsize
        return self._counts * entry_bytes + _OFFSET_BYTES

    def read(self, start: int, stop: int) -> pa.Array:
        counts = self._counts[start:stop]
        firsts, sizes = self._firsts[start:stop][counts > 0], counts[counts > 0]
        entry_shape = self._array.shape[1:]
        # Trains that the table leaves out break the entries into several runs.
        breaks = np.flatnonzero(firsts[1:] != firsts[:-1] + sizes[:-1]) + 1
        blocks = [
            read_block(self._array, at.item(0) * prod(entry_shape), (int(n.sum()), *entry_shape))
            if len(at)
            else np.empty((0, *entry_shape), self._array.spec.dtype)
            for at, n in zip(np.split(firsts, breaks), np.split(sizes, breaks), strict=True)
        ]
        return self._cells(blocks[0] if len(blocks) == 1 else np.concatenate(blocks), counts)

    def _cells(self, entries: NDArray[Any], counts: NDArray[np.int64]) -> pa.Array:
        entries = _without_complex(entries)
        entry_shape, axis = entries.shape[1:], self._entries_axis
        is_missing = pa.array(counts == 0) if not counts.all() else None
        if entries.dtype.kind not in "biuf" or (axis == () and not entry_shape):
            cells = _nested(entries)
            if axis != ():
                return pa.LargeListArray.from_arrays(running_total(counts), cells, mask=is_missing)
            if is_missing is None:
                return cells
            return cells.take(pa.array(running_total(counts)[:-1], mask=counts == 0))
        values = _flat(entries.reshape(-1))
        offsets = running_total(counts * prod(entry_shape))
        if axis is not None:
            storage = pa.LargeListArray.from_arrays(offsets, values, mask=is_missing)
            return ArrowTensorTypeV2((*axis, *entry_shape), values.type).wrap_array(storage)
        shapes = pa.array([[n, *entry_shape] for n in counts.tolist()], pa.list_(pa.int64()))
        children = [pa.LargeListArray.from_arrays(offsets, values), shapes]
        storage = pa.StructArray.from_arrays(children, ["data", "shape"], mask=is_missing)
        return ArrowVariableShapedTensorType(values.type, 1 + len(entry_shape)).wrap_array(storage)


def _without_complex(values: NDArray[Any]) -> NDArray[Any]:
    """Put the real and imaginary parts on a last axis, since Arrow has no complex type."""
    return np.stack([values.real, values.imag], -1) if values.dtype.kind == "c" else values


def _nested(values: NDArray[Any]) -> pa.Array:
    """Return an item for each step of the first axis, with further axes as lists."""
    values = _without_complex(values)
    items = _flat(values.reshape(-1))
    for axis in range(values.ndim - 1, 0, -1):
        offsets = np.arange(prod(values.shape[:axis]) + 1) * values.shape[axis]
        items = pa.LargeListArray.from_arrays(offsets, items)
    return items


def _flat(values: NDArray[Any]) -> pa.Array:
    dtype = values.dtype
    if dtype.names:
        return pa.StructArray.from_arrays([_nested(values[n]) for n in dtype.names], dtype.names)
    if dtype.kind == "S":
        texts = [text.decode("utf-8", "backslashreplace") for text in values.tolist()]
        return pa.array(texts, pa.string())
    if dtype.kind == "V":
        return pa.array(values.tolist(), pa.binary(dtype.itemsize))
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise TypeError(f"Arrow has no type for {dtype}")
    return pa.array(np.ascontiguousarray(values, dtype.newbyteorder("=")))
