"""Computed values, worked out by other threads ahead of a reader that takes them in order."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numpy.typing import NDArray

from vfs.arrays.array import bytes_of
from vfs.base.errors import InputError
from vfs.storage.storage import Storage

_BLOCKS_AHEAD_PER_THREAD = 3
_MOST_BLOCKS_AHEAD = 32
_BLOCKS_OUT_OF_ORDER = 2  # by which the kernel's requests may arrive
_BLOCKS_BEFORE_WORKING_AHEAD = 2


class Stream:
    """The blocks of bytes that lie ahead of a reader.

    A block with damage in it is left to the reader, who may need only its sound part.
    It takes no lock: a race between readers only costs time.
    """

    def __init__(self, storage: Storage, nbytes: int, block_bytes: int) -> None:
        self._cache, self._decoders = storage.cache, storage.decoders
        self._block_bytes = block_bytes
        self._count = -(-nbytes // block_bytes)
        affordable = storage.cache.budget // (8 * block_bytes)
        self._ahead = min(
            storage.threads * _BLOCKS_AHEAD_PER_THREAD, _MOST_BLOCKS_AHEAD, affordable
        )
        self._owner = object()
        self._first = self._last = 0  # the blocks that the present reader has come through

    def view(
        self, offset: int, length: int, make: Callable[[int], NDArray[Any]]
    ) -> memoryview | None:
        """Return the bytes of a range, up to the end of its first block, if they were worked out.

        `make` gives the values of a block by its number.
        """
        number, skip = divmod(offset, self._block_bytes)
        if number != self._last:
            self._move_to(number, make)
        if self._last - self._first < _BLOCKS_BEFORE_WORKING_AHEAD:
            return None
        key = self._owner, number
        block: memoryview | None = self._cache.await_briefly(key)
        if block is None:
            try:
                block = self._block(number, make)
            except InputError as error:
                if not error.is_damage:
                    raise
                self._first = self._last
                return None
        return block[skip : skip + length]

    def _move_to(self, number: int, make: Callable[[int], NDArray[Any]]) -> None:
        if abs(number - self._last) > _BLOCKS_OUT_OF_ORDER:
            self._first = self._last = number
        elif number > self._last:
            for passed in range(self._last, number):
                self._decoders.drop((self._owner, passed - _BLOCKS_OUT_OF_ORDER))
            self._last = number
            if number - self._first >= _BLOCKS_BEFORE_WORKING_AHEAD:
                for later in range(number + 1, min(number + 1 + self._ahead, self._count)):
                    self._decoders.request((self._owner, later), partial(self._block, later, make))

    def _block(self, number: int, make: Callable[[int], NDArray[Any]]) -> memoryview:
        return self._cache.get((self._owner, number), lambda: bytes_of(make(number)), len)
