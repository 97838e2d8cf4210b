"""Showing HDF5 a truncated file, so that what lies before the cut can be read.

HDF5 refuses a file that is shorter than its header says, and if made to open one it reads zeros
past the end. This file object claims to be long enough, and fails every read that meets the cut.
"""

import os

from vfs.errors import Refused

_CLAIMED_SIZE = 2**60


class TruncatedFile:
    def __init__(self, fd: int) -> None:
        self.is_open_in_hdf5 = False
        self._fd = fd
        self._position = 0
        self._refusal: Refused | None = None

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, _CLAIMED_SIZE)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, length: int) -> bytes:
        # HDF5 would open any linked file through this same object, starting with its header.
        if self.is_open_in_hdf5 and self._position == 0:
            self._refusal = Refused("links out of a truncated file are not followed")
        self.check_stayed_inside()
        data = os.pread(self._fd, length, self._position)
        if len(data) < length:
            raise Refused("what is needed lies past the point where the file is truncated")
        self._position += length
        return data

    def check_stayed_inside(self) -> None:
        """HDF5 may have taken the refusal for a missing file, and gone on with fill values."""
        if self._refusal:
            raise self._refusal
