"""Two ways to make a file's bytes on request: in units of one length, or rendered in blocks."""

from abc import abstractmethod
from array import array
from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.content import Content
from vfs.base.errors import InputChanged
from vfs.storage.blocking import long_work
from vfs.storage.cache import OwnedCache
from vfs.storage.queues import Stage

Bytes = NDArray[np.uint8]

# A text this short costs less here than as an entry of the cache.
_KEPT_BYTES = 256
_RENDERING_BYTES = 2**22  # about what the arrays behind one block take


class Units(Content):
    """Content made of equally long units, which are worked out for each request."""

    def __init__(self, count: int, width: int) -> None:
        self._count = count
        self._width = width

    @property
    def nbytes(self) -> int:
        return self._count * self._width

    @abstractmethod
    def fill(self, first: int, units: Bytes) -> None:
        """Write a unit into each row of `units`, starting with number `first`."""

    def read_into(self, offset: int, out: memoryview) -> None:
        if not out:
            return
        first, skip = divmod(offset, self._width)
        count = -(-(skip + len(out)) // self._width)
        units = np.empty((count, self._width), np.uint8)
        self.fill(first, units)
        out[:] = units.reshape(-1).data[skip : skip + len(out)]


class Rendered(Content):
    """Text whose length only rendering tells, made in numbered blocks.

    The first request renders them all once, to learn where each starts. Only those offsets must
    stay: blocks live in the memory cache, and are made again once evicted. `render(number)` must
    give the same bytes each time, on any thread. `quick` says that there is one block, and that
    rendering it needs no thread. Contents with equal `key`s share offsets and blocks.
    """

    def __init__(
        self,
        cache: OwnedCache,
        blocks: int,
        render: Callable[[int], bytes],
        *,
        quick: bool = False,
        key: Hashable = None,
    ) -> None:
        self._cache = cache if key is None else cache.lasting
        self._blocks = blocks
        self._render = render
        self._quick = quick and blocks == 1
        self._key = object() if key is None else key
        self._starts: Sequence[int] | None = None
        self._kept: bytes | None = None

    @property
    def nbytes(self) -> int:
        return self._find_starts()[-1]

    def read_into(self, offset: int, out: memoryview) -> None:
        starts = self._find_starts()
        while out:
            number = bisect_right(starts, offset) - 1
            block = self._block(number)
            if len(block) != starts[number + 1] - starts[number]:
                raise InputChanged("the input", "its values changed while they were being read")
            skip = offset - starts[number]
            piece = memoryview(block)[skip : skip + len(out)]
            out[: len(piece)] = piece
            offset, out = offset + len(piece), out[len(piece) :]

    def _find_starts(self) -> Sequence[int]:
        if self._starts is None:
            if self._quick:
                self._starts = (0, len(self._block(0)))
            else:
                key = ("rendered starts", self._key)
                self._starts = self._cache.get(key, self._measure, _weigh_starts, pinned=True)
        return self._starts

    def _measure(self) -> Sequence[int]:
        starts = array("q", [0])
        # Readers start at the top, so keep the first blocks; and leave room for other files.
        room = self._cache.budget // 2
        with long_work("Rendering text", self._blocks) as advance:
            for number in range(self._blocks):
                block = self._block(number) if starts[-1] < room else self._render_in_turn(number)
                starts.append(starts[-1] + len(block))
                advance(1)
        return starts

    def _render_in_turn(self, number: int) -> bytes:
        """Wait for a turn, and render a block. A short text waits for no long ones."""
        if self._blocks == 1:
            return self._render(number)
        with self._cache.queues.room(Stage.RENDERING, _RENDERING_BYTES):
            return self._render(number)

    def _block(self, number: int) -> bytes:
        if self._kept is not None:
            return self._kept
        key = ("rendered", self._key, number)
        if not self._quick:
            return self._cache.get(key, lambda: self._render_in_turn(number), len)
        block: bytes | None = self._cache.peek(key)
        if block is None:
            block = self._render(0)
            if len(block) <= _KEPT_BYTES:
                self._kept = block
            else:
                self._cache.put(key, block, len(block))
        return block


def _weigh_starts(starts: Sequence[int]) -> int:
    return 8 * len(starts)
