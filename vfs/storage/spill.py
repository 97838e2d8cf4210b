"""A result that an open file needs, and for which memory has no room."""

import os
import tempfile
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from vfs.base.errors import InputError, cause_of

if TYPE_CHECKING:
    from numpy import dtype
    from numpy.typing import NDArray


class Spilled:
    """A one-dimensional array in an unnamed temporary file. It has a length, and gives slices."""

    def __init__(self, pieces: "Iterable[NDArray[Any]]", dtype: "dtype[Any]") -> None:
        """Write the values out, which come in pieces, or raise OSError."""
        with tempfile.TemporaryFile() as file:
            file.writelines(piece.view("u1").data for piece in pieces)
            self._length = file.tell() // dtype.itemsize
            file.flush()
            self._fd = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._fd)
        self._dtype = dtype

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, which: slice) -> "NDArray[Any]":
        import numpy as np  # not at the top: the workers start before numpy is loaded

        wanted = range(self._length)[which]
        values = np.empty(len(wanted), self._dtype)
        self.read_into(wanted.start * values.itemsize, values.view("u1").data)
        return values

    def read_into(self, offset: int, out: memoryview) -> None:
        """Fill `out` with the bytes from `offset` on."""
        try:
            while out:
                count = os.preadv(self._fd, [out], offset)
                if not count:
                    raise OSError("a temporary file was cut short")
                offset, out = offset + count, out[count:]
        except OSError as error:
            raise InputError(tempfile.gettempdir(), cause_of(error), error.errno) from None
