"""Reads byte ranges of a chunked dataset, whatever the shape of its chunks.

A *chunk row* is the smallest set of whole chunks that is consecutive in the flattened array. What
is cached and read ahead is a *cache block*, a range of the flattened array. It is one of these:

- a chunk, where each chunk is a chunk row by itself and isn't small;
- else a chunk row, or several small ones, put together from their chunks;
- or as many planes of a chunk row as half of the cache holds, so that each chunk is decoded a few
  times and not once for every plane.
"""

from collections.abc import Hashable
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Shape, boxes_of_range, bytes_of
from vfs.arrays.chunks import BATCH_BYTES, BATCH_CHUNKS, SMALL_CHUNK_BYTES, Chunks, StoredChunks
from vfs.base.errors import InputError
from vfs.hdf5.values import leading_block
from vfs.storage.blocking import require_worker_thread
from vfs.storage.cache import CacheKey

_BYTES_AHEAD_PER_THREAD = 2 * 2**20
_REORDER_BYTES = 2 * 2**20
_TRACKED_BLOCKS = 256


class _Cuts:
    """Cuts the flattened array into boxes of one shape, each within one chunk row."""

    def __init__(self, array: Array, box: Shape, chunk_row: Shape) -> None:
        extent = array.shape
        axis = max((a for a, n in enumerate(extent) if box[a] != n), default=0)
        step = prod(extent[axis + 1 :]) * array.dtype.itemsize
        self.nbytes = box[axis] * step
        self._cell = max(box[axis], chunk_row[axis]) * step
        self._line = extent[axis] * step
        self._per_line = -(-self._line // self.nbytes)

    def around(self, offset: int) -> tuple[int, int]:
        in_line = offset % self._line
        in_cell = in_line % self._cell
        start = offset - in_cell % self.nbytes
        return start, min(
            start + self.nbytes, offset - in_cell + self._cell, offset - in_line + self._line
        )

    def number(self, offset: int) -> int:
        """Return the number of the box at this offset. The boxes must be chunk rows."""
        line, in_line = divmod(offset, self._line)
        return line * self._per_line + in_line // self.nbytes


class SequentialReader(Array):
    """A chunked array that decodes cache blocks ahead of a sequential reader.

    It tracks its readers without a lock, since a race between them can only cost time.
    """

    def __init__(self, chunks: Chunks) -> None:
        super().__init__(chunks.spec)
        self._chunks = chunks
        self._storage = storage = chunks.storage
        chunk, extent, budget = chunks.chunk, self.shape, storage.cache.budget
        self._axis = axis = next((a for a, n in enumerate(chunk) if n > 1), len(chunk) - 1)
        chunk_row = chunk[: axis + 1] + extent[axis + 1 :]
        self._chunk_rows = _Cuts(self, chunk_row, chunk_row)
        self._chunks_are_chunk_rows = chunk == chunk_row
        is_small = chunks.chunk_bytes < SMALL_CHUNK_BYTES
        self._blocks_are_chunks = self._chunks_are_chunk_rows and (
            not is_small or prod(chunks.grid) == 1
        )
        self._skips_cache = self._chunks_are_chunk_rows and chunks.is_plain and not is_small
        block = chunk_row if self._blocks_are_chunks else self._block_shape(chunk_row)
        self._blocks = _Cuts(self, block, chunk_row)
        self._chunks_per_block = prod(map(len, chunks.touched((0,) * len(block), block)))
        self._is_large = self._blocks.nbytes > storage.workspace.large_bytes
        self._is_one_block, self._first_key = self._blocks.nbytes >= self.nbytes, self._key(0)
        self._max_ahead = min(
            storage.threads * max(_BYTES_AHEAD_PER_THREAD, 4 * self._blocks.nbytes), budget // 4
        )
        is_stored = isinstance(chunks, StoredChunks)
        if is_small and is_stored and not (chunks.is_plain or chunks.are_joinable):
            self._max_ahead = 0  # their time goes to Python, so threads would only contend
        self._touches: dict[Hashable, float] = {}  # of single chunks, by block or chunk row
        self._streak_bytes = self._streak_end = self._streak_block = 0
        self._requested_until = self._dropped_until = self._last_row = 0

    def _block_shape(self, chunk_row: Shape) -> Shape:
        chunks, budget = self._chunks, self._storage.cache.budget
        chunk_row = tuple(map(min, chunk_row, self.shape))
        if prod(chunk_row) * self.dtype.itemsize <= budget // 2:
            count = min(min(BATCH_BYTES, budget // 8) // chunks.chunk_bytes, BATCH_CHUNKS)
            counts = leading_block(chunks.grid, max(count, prod(chunks.grid[self._axis + 1 :])))
            return tuple(
                min(c * n, most)
                for c, n, most in zip(counts, chunks.chunk, self.shape, strict=True)
            )
        most = leading_block(chunk_row, budget // 2 // self.dtype.itemsize)
        # The same number of blocks, of even size.
        return tuple(-(-n // -(-n // step)) for n, step in zip(chunk_row, most, strict=True))

    def read_into(self, offset: int, out: memoryview) -> None:
        chunks = self._chunks
        if self._skips_cache and isinstance(chunks, StoredChunks):
            self._read_plain(chunks, offset, out)
            return
        if self._is_one_block and (values := self._storage.cache.peek(self._first_key)) is not None:
            out[:] = values[offset : offset + len(out)]
            return
        self._read_ahead(offset, offset + len(out))
        while out:
            length = self._read_in_block(offset, out)
            offset, out = offset + length, out[length:]

    def read_view(self, offset: int, buffer: memoryview) -> memoryview:
        start, stop = self._blocks.around(offset)
        end = offset + len(buffer)
        # A view of a large block would keep all of it in memory after its eviction.
        if end <= stop and not (self._skips_cache or self._is_large):
            values: memoryview | None = self._storage.cache.peek(self._key(start))
            if values is not None:
                self._read_ahead(offset, end)
                return values[offset - start : end - start]
        return super().read_view(offset, buffer)

    def _read_in_block(self, offset: int, out: memoryview) -> int:
        """Read up to the end of one cache block at most, and return the number of bytes."""
        cache = self._storage.cache
        start, stop = self._blocks.around(offset)
        out, key = out[: stop - offset], self._key(start)
        values, first = cache.peek(key), start
        if values is None and self._is_large:
            first, _ = self._part_to_keep(start, offset)
            values = cache.peek((key, first))
        if values is None:
            values, first = self._missing_block(start, stop, offset, out), start
        if values is None:
            return len(out)
        piece = values[offset - first : offset - first + len(out)]
        out[: len(piece)] = piece
        return len(piece)

    def _missing_block(self, start: int, stop: int, at: int, out: memoryview) -> memoryview | None:
        """Load and return a cache block, or fill `out` in a cheaper way and return None."""
        chunks, key = self._chunks, self._key(start)
        is_coming = key in self._storage.cache
        if self._blocks_are_chunks:
            if is_coming or len(out) < chunks.chunk_bytes:
                return self._block(start, stop, at)
            # A reader that takes all of a chunk has no use for a copy in the cache.
            if not chunks.is_quick(1):
                require_worker_thread()
            self._storage.decoders.drop(key)
            chunks.load_into(self._blocks.number(start), out)
            return None
        # A few small reads are served from their own chunks.
        if (
            is_coming
            or self._count(start, self._touched(at, out)) > 4 + self._chunks_per_block // 8
        ):
            try:
                return self._block(start, stop, at)
            except InputError as error:
                if not error.is_damage:
                    raise
                self._touches[start] = -np.inf  # so that valid chunks stay readable
        self._read_chunks(at, out)
        return None

    def _key(self, start: int) -> CacheKey:
        return self._chunks.key(self._blocks.number(start) if self._blocks_are_chunks else (start,))

    def _block(self, start: int, stop: int, wanted: int) -> memoryview:
        cache, key = self._storage.cache, self._key(start)
        load = partial(self._load, start, stop)
        if not self._is_large or key in cache:
            is_quick = self._chunks.is_quick(self._chunks_per_block)
            return self._chunks.through_cache(key, load, self._blocks.nbytes, is_quick)
        with self._storage.workspace.room_for(key, self._blocks.nbytes):
            values = cache.get(key, load, len)
            # The next large block may evict this one. Its reader then has this much to go on.
            first, last = self._part_to_keep(start, wanted)
            cache.get(
                (key, first), lambda: np.array(values[first - start : last - start]).data, len
            )
        return values

    def _part_to_keep(self, start: int, offset: int) -> tuple[int, int]:
        length = min(self._storage.cache.budget // 16, self._blocks.nbytes // 4)
        first = offset - (offset - start) % length
        return first, first + length

    def _load(self, start: int, stop: int) -> memoryview:
        if self._blocks_are_chunks:
            return self._chunks.load(self._blocks.number(start))
        ((corner, shape),) = self._boxes(start, stop)
        self._chunks.assemble(corner, values := np.empty(shape, self.dtype))
        self._touches.pop(start, None)
        return bytes_of(values)

    def _boxes(self, start: int, stop: int) -> list[tuple[Shape, Shape]]:
        itemsize = self.dtype.itemsize
        return list(boxes_of_range(self.shape, start // itemsize, -(-stop // itemsize)))

    def _touched(self, offset: int, out: memoryview) -> int:
        if self._chunks_are_chunk_rows:
            return len(out) // self._chunks.chunk_bytes + 1
        boxes = self._boxes(offset, offset + len(out))
        return sum(prod(map(len, self._chunks.touched(*box))) for box in boxes)

    def _count(self, where: Hashable, touches: int) -> float:
        if len(self._touches) > _TRACKED_BLOCKS:
            self._touches = {}
        self._touches[where] = total = self._touches.get(where, 0) + touches
        return total

    def _read_chunks(self, offset: int, out: memoryview) -> None:
        if not self._chunks_are_chunk_rows:
            self._chunks.read_into(offset, out)
            return
        while out:
            start, stop = self._chunk_rows.around(offset)
            length = min(len(out), stop - offset)
            values = self._chunks.decoded(self._chunk_rows.number(start))
            out[:length] = values[offset - start : offset - start + length]
            offset, out = offset + length, out[length:]

    def _read_plain(self, chunks: StoredChunks, offset: int, out: memoryview) -> None:
        """Read uncompressed chunks past the cache, with one read for those that are adjacent."""
        done = pending = place = 0  # `out[pending:done]` is still to be read, from `place`
        while done < len(out):
            start, stop = self._chunk_rows.around(offset + done)
            length = min(len(out) - done, stop - offset - done)
            found = chunks.plain_offset(self._chunk_rows.number(start))
            here = None if found is None else found + offset + done - start
            if here != place + done - pending:
                if pending < done:
                    chunks.read_file(place, out[pending:done])
                pending, place = done, here or 0
            if here is None:
                self._read_chunks(offset + done, out[done : done + length])
                pending += length
            done += length
        if pending < done:
            chunks.read_file(place, out[pending:done])

    def _read_ahead(self, start: int, end: int) -> None:
        blocks, decoders = self._blocks, self._storage.decoders
        block, block_end = blocks.around(end - 1)
        # The kernel's read-ahead requests can arrive a little out of order, or twice.
        slack = min(2 * (end - start), _REORDER_BYTES)
        if not self._streak_end - _REORDER_BYTES <= start <= self._streak_end + slack:
            self._streak_bytes, self._streak_end, self._streak_block = end - start, end, block
            self._requested_until, self._dropped_until = 0, blocks.around(start)[0]
            return
        self._streak_bytes += max(0, end - max(start, self._streak_end))
        self._streak_end = max(self._streak_end, end)
        if block <= self._streak_block or self._streak_bytes <= blocks.nbytes:
            return
        self._streak_block = block
        share = max(decoders.share(id(self)), blocks.nbytes)
        ahead = min(self._streak_bytes, self._max_ahead, share) // blocks.nbytes * blocks.nbytes
        at = max(block_end, self._requested_until)
        while at < min(block_end + ahead, self.nbytes):
            _, stop = blocks.around(at)
            decoders.request(self._key(at), partial(self._block, at, stop, at))
            at = self._requested_until = stop
        # Dropping what was passed lets its memory be used again while the CPU has it cached.
        behind = min(start, block - 2 * blocks.nbytes) - _REORDER_BYTES
        while (at := self._dropped_until) < behind and (stop := blocks.around(at)[1]) <= behind:
            decoders.drop(self._key(at))
            self._dropped_until = stop

    def chunk_at(self, place: Shape) -> Shape | None:
        return None if self._chunks.is_plain else self._chunks.chunk

    def read_box(self, corner: Shape, out: NDArray[Any]) -> None:
        if not out.size:
            return
        chunks, axis = self._chunks, self._axis
        split = next((a for a, n in enumerate(out.shape) if n > 1), len(corner) - 1)
        chunk_row = (corner[:axis], corner[axis] // chunks.chunk[axis])
        # Thin boxes in a chunk row that the cache can't hold would each decode their chunks anew.
        is_thin = self._blocks.nbytes < self._chunk_rows.nbytes and (
            4 * prod(out.shape[: axis + 1]) <= chunks.chunk[axis]
        )
        is_consecutive = out.shape[split + 1 :] == self.shape[split + 1 :]
        if is_consecutive or (is_thin and self._count(chunk_row, 0) > self._chunks_per_block):
            super().read_box(corner, out)
            return
        self._read_boxes_ahead(corner, out.shape)
        before = chunks.loads
        chunks.read_box(corner, out)
        if is_thin:
            self._count(chunk_row, chunks.loads - before)

    def _read_boxes_ahead(self, corner: Shape, shape: Shape) -> None:
        """Decode ahead of a reader that takes the same region of one entry after another."""
        chunks = self._chunks
        if chunks.is_plain or chunks.chunk_bytes < SMALL_CHUNK_BYTES:
            return
        rows, *others = chunks.touched(corner, shape)
        previous, self._last_row = self._last_row, rows[-1]
        if rows.start - 1 <= previous < rows[-1] and len(rows) <= 2:
            count = self._max_ahead // (prod(map(len, others)) * chunks.chunk_bytes)
            next_rows = range(rows.stop, min(rows.stop + min(count, 4), chunks.grid[0]))
            for number in map(chunks.number_at, product(next_rows, *others)):
                self._storage.decoders.request(chunks.key(number), partial(chunks.decoded, number))
