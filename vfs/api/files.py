"""A file of the tree as a Python file object."""

import errno
import io
import operator
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from vfs.api.process import this_process
from vfs.api.reading import fill
from vfs.arrays.content import Content

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_BUFFER_BYTES = 2**16


class _RawFile(io.RawIOBase):
    mode = "rb"

    def __init__(self, name: str, find_content: Callable[[], Content]) -> None:
        self.name = name
        self.find_content = find_content
        self._found = (this_process(), find_content())
        self._position = 0
        self.size = self._found[1].nbytes

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        base = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}.get(whence)
        if base is None or base + operator.index(offset) < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), self.name)
        self._position = base + operator.index(offset)
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        if self._found[0] is not this_process():
            self._found = (this_process(), self.find_content())
        out = memoryview(buffer).cast("B")[: max(0, self.size - self._position)]
        fill(self._found[1], self._position, out)
        self._position += len(out)
        return len(out)

    def readall(self) -> bytes:
        data = bytearray(max(0, self.size - self._position))
        self.readinto(data)
        return bytes(data)


class TreeFile(io.BufferedReader):
    """Seekable, with no descriptor. It pickles as its tree, path and position."""

    def __init__(self, name: str, find_content: Callable[[], Content], position: int = 0) -> None:
        self._file = _RawFile(name, find_content)
        self._file.seek(position)
        super().__init__(self._file, _BUFFER_BYTES)
        self.size = self._file.size

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return TreeFile, (self.name, self._file.find_content, self.tell())
