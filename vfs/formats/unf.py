"""Fortran sequential unformatted, as gfortran writes it: each record between two 4-byte lengths."""

import struct

import numpy as np

from vfs.arrays.array import Array, little_endian
from vfs.arrays.content import Content
from vfs.formats.content import Bytes, Units
from vfs.formats.format import Format
from vfs.model.variable import Kind, Variable

_MARK = struct.Struct("<i")
_MARKS = 2 * _MARK.size
_MAX_SUBRECORD = 2**31 - 9
# From here on, a read for each record is cheaper than one read and a copy.
_LONG_RECORD = 64 * 1024


class _ShortRecords(Units):
    """Records that are put together many at a time."""

    def __init__(self, array: Array, count: int, length: int) -> None:
        super().__init__(count, length + _MARKS)
        self._array = array
        self._length = length

    def fill(self, first: int, units: Bytes) -> None:
        length = self._length
        data = np.empty((len(units), length), np.uint8)
        if length:
            self._array.read_into(first * length, data.reshape(-1).data)
        records = units.view([("head", "<i4"), ("data", f"V{length}"), ("tail", "<i4")])
        records["head"] = records["tail"] = length
        if length:
            records["data"] = data.view(f"V{length}")


class _LongRecords(Content):
    """Records that are read straight from the array, perhaps in subrecords."""

    def __init__(self, array: Array, count: int, length: int) -> None:
        self._array = array
        self._count = count
        self._length = length
        self._subrecords = -(-length // _MAX_SUBRECORD)
        self._stride = length + self._subrecords * _MARKS

    @property
    def nbytes(self) -> int:
        return self._count * self._stride

    def read_into(self, offset: int, out: memoryview) -> None:
        while out:
            done = self._read_piece(offset, out)
            offset, out = offset + done, out[done:]

    def _read_piece(self, offset: int, out: memoryview) -> int:
        """Read up to the end of the mark or data at `offset`, and return how much that was."""
        record, at = divmod(offset, self._stride)
        subrecord, at = divmod(at, _MAX_SUBRECORD + _MARKS)
        before = subrecord * _MAX_SUBRECORD
        length = min(_MAX_SUBRECORD, self._length - before)
        # A negative head says that a subrecord follows; a negative tail, that one came before.
        if at < _MARK.size:
            mark = _MARK.pack(-length if subrecord + 1 < self._subrecords else length)[at:]
        elif (at := at - _MARK.size) >= length:
            mark = _MARK.pack(-length if subrecord else length)[at - length :]
        else:
            data = out[: length - at]
            self._array.read_into(record * self._length + before + at, data)
            return len(data)
        mark = mark[: len(out)]
        out[: len(mark)] = mark
        return len(mark)


def _build(variable: Variable) -> Content:
    array = little_endian(variable.array())
    count = array.shape[0] if array.shape and variable.kind is not Kind.FRAME else 1
    length = array.nbytes // count if count else 0
    return (_ShortRecords if length < _LONG_RECORD else _LongRecords)(array, count, length)


UNF = Format(".unf", Variable, _build, is_array=True)
