"""A dataset that is cut into a regular grid of chunks, read by boxes."""

import contextlib
import threading
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from itertools import pairwise, product
from math import prod
from operator import mod, mul
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Boxed, Shape, bytes_of, opaque, read_box_in
from vfs.base.errors import BadData, InputError
from vfs.base.spec import ArraySpec
from vfs.codecs.decoders import Allocate, NeedsPlugin, untile
from vfs.codecs.pipeline import are_joinable, decode, decode_joined, fresh_memory, most_stored_bytes
from vfs.hdf5.links import Linked
from vfs.hdf5.placement import ChunkTable, ThroughLibrary, chunk_grid
from vfs.hdf5.values import leading_block, read_block
from vfs.storage.blocking import require_worker_thread, stop_if_abandoned
from vfs.storage.cache import CacheKey
from vfs.storage.h5jobs import holds_h5py_lock
from vfs.storage.input_file import InputFile
from vfs.storage.storage import Storage

# Below this, handing a chunk to a thread costs more than decoding it.
SMALL_CHUNK_BYTES = 2**14
BATCH_BYTES = 2**20  # decoded in a millisecond or two, and within the CPU's cache
BATCH_CHUNKS = 4096
_BATCHED_CHUNK_BYTES = 2**16  # larger ones are worth a read and a copy of their own
_QUICK_CHUNKS = 128
_SOON_DECODED_BYTES = 2**22
_TINY_CHUNK_BYTES = 2**11  # numpy moves these more quickly than a loop
_GAP_BYTES = 2**13  # between chunks in the file, such as a node of their index


class _Batch(NamedTuple):
    """A box of chunks, and the part of it that is wanted."""

    first: Shape  # in the grid
    counts: Shape
    wanted: tuple[slice, ...]
    out: NDArray[Any]


class Chunks(Boxed):
    """The values of a chunked dataset, as opaque elements. A subclass says how to load a chunk.

    Chunks are numbered in C order of their grid.
    """

    is_plain = False  # whether a part of a chunk can be read without the rest
    are_joinable = False  # whether small ones are decoded together

    def __init__(
        self, storage: Storage, file: InputFile, path: str, layout: ChunkTable | ThroughLibrary
    ) -> None:
        super().__init__(ArraySpec(layout.extent, np.dtype(f"V{layout.itemsize}")))
        self.storage = storage
        self.chunk = layout.chunk
        self.chunk_bytes = prod(layout.chunk) * layout.itemsize
        self.grid = chunk_grid(layout.extent, layout.chunk)
        self.loads = 0
        self._file = file
        self._path = path
        self._strides = [prod(self.grid[axis + 1 :]) for axis in range(len(self.grid))]
        self._owner = object()
        self._at_once = 1  # chunks in a batch

    @abstractmethod
    def load_into(self, number: int, out: memoryview) -> None:
        """Decode a whole chunk."""

    @abstractmethod
    def _load_batch(self, batch: _Batch) -> None:
        """Fill the `out` of a batch of several chunks."""

    def is_quick(self, count: int) -> bool:
        """Return whether loading so many chunks takes less time than a handover to a thread."""
        return False

    def key(self, name: Hashable) -> CacheKey:
        """Return a key for the memory cache. A chunk's name is its number."""
        return self._owner, name

    def load(self, number: int) -> memoryview:
        self.load_into(number, out := fresh_memory(self.chunk_bytes))
        return out

    def decoded(self, number: int) -> memoryview:
        """Return a whole chunk, through the cache."""
        load = partial(self.load, number)
        return self.through_cache(self.key(number), load, self.chunk_bytes, self.is_quick(1))

    def through_cache(
        self, key: CacheKey, load: Callable[[], memoryview], nbytes: int, is_quick: bool
    ) -> memoryview:
        """Return cached values of `nbytes`, or wait for room and load them."""
        cache = self.storage.cache
        found: memoryview | None = cache.peek(key)
        if found is not None:
            return found
        if is_quick:
            return cache.get(key, load, len, quick=True)
        soon: memoryview | None = (
            cache.await_briefly(key) if nbytes <= _SOON_DECODED_BYTES else None
        )
        if soon is not None:
            return soon
        with self.storage.workspace.room_for(key, nbytes):
            return cache.get(key, load, len)

    def room_to_decode(self, nbytes: int) -> contextlib.AbstractContextManager[None]:
        """Wait for scratch memory, unless the chunks are too small to matter."""
        if self.chunk_bytes <= BATCH_BYTES:
            return contextlib.nullcontext()
        return self.storage.workspace.room_to_decode(nbytes)

    def touched(self, corner: Shape, shape: Shape) -> list[range]:
        """Return the range of chunks that a box lies in, along each axis of the grid."""
        return [
            range(low // step, (low + length - 1) // step + 1)
            for low, length, step in zip(corner, shape, self.chunk, strict=True)
        ]

    def number_at(self, place: Iterable[int]) -> int:
        return sum(map(mul, place, self._strides))

    def read_box(self, corner: Shape, out: NDArray[Any]) -> None:
        if not out.size:
            return
        count = prod(map(len, self.touched(corner, out.shape)))
        nbytes, cache = count * self.chunk_bytes, self.storage.cache
        # Chunks are cached for the boxes that follow, unless little is left of them or they can't
        # all stay.
        is_spent = 4 * out.nbytes >= 3 * nbytes
        is_vast = count > BATCH_CHUNKS or (count > 1 and nbytes > cache.budget // 2)
        # Nor can the frames of a long stack, when a region is taken of one after another.
        is_stack = self.chunk[:1] == (1,) and self.nbytes > cache.budget // 2
        is_vast = is_vast or (is_stack and len(out) >= _QUICK_CHUNKS)
        # Readers who slice through large chunks must take turns, so they share what they decode.
        is_large = self.chunk_bytes > self.storage.workspace.large_bytes
        if is_spent or (is_vast and not is_large) or self._reads_parts:
            self.assemble(corner, out)
            return
        if count > 4 * _QUICK_CHUNKS:
            require_worker_thread()
        batches = list(self._batches(corner, opaque(out), 1))
        missing = sum(self.key(self.number_at(each.first)) not in cache for each in batches)
        self._each(self._copy_cached, batches, missing)

    def assemble(self, corner: Shape, out: NDArray[Any]) -> None:
        """Read a box, decoding each chunk once and leaving it out of the cache."""
        count = prod(map(len, self.touched(corner, out.shape)))
        self._each(self._fill_batch, self._batches(corner, opaque(out), self._at_once), count)

    @property
    def _reads_parts(self) -> bool:
        return self.is_plain and self.chunk_bytes > _BATCHED_CHUNK_BYTES

    def _batches(self, corner: Shape, out: NDArray[Any], most: int) -> Iterator[_Batch]:
        touched = self.touched(corner, out.shape)
        counts = leading_block(tuple(map(len, touched)), most)
        axes = []
        for low, length, step, along, count in zip(
            corner, out.shape, self.chunk, touched, counts, strict=True
        ):
            spans = []
            for first in along[::count]:
                origin = first * step
                start, stop = max(low, origin), min(low + length, origin + count * step)
                wanted = slice(start - origin, stop - origin)
                spans.append(
                    (first, min(count, along.stop - first), wanted, slice(start - low, stop - low))
                )
            axes.append(spans)
        for combination in product(*axes):
            first_chunk, lengths, source, target = zip(*combination, strict=True)
            yield _Batch(first_chunk, lengths, source, out[target])

    def _copy_cached(self, batch: _Batch) -> None:
        self._copy(self.decoded(self.number_at(batch.first)), batch)

    def _copy(self, chunk: memoryview, batch: _Batch) -> None:
        batch.out[...] = np.ndarray(self.chunk, self.dtype, chunk)[batch.wanted]

    def _fill_batch(self, batch: _Batch) -> None:
        number, out = self.number_at(batch.first), batch.out
        if prod(batch.counts) > 1:
            self._load_batch(batch)
        elif (cached := self.storage.cache.peek(self.key(number))) is not None:
            self._copy(cached, batch)
        elif out.shape == self.chunk and out.flags.c_contiguous:
            self.load_into(number, bytes_of(out))
        else:
            self._load_part(number, batch)

    def _load_part(self, number: int, batch: _Batch) -> None:
        with self.room_to_decode(2 * self.chunk_bytes), self.storage.workspace.scratch() as scratch:
            self.load_into(number, chunk := scratch.allocate(self.chunk_bytes))
            self._copy(chunk, batch)

    def _each(self, work: Callable[[_Batch], None], batches: Iterable[_Batch], loads: int) -> None:
        """Work through batches, with the help of decoding threads that have nothing else to do."""
        storage, helpers = self.storage, 0
        if loads and not self.is_quick(loads):
            require_worker_thread()
            # A helper may need h5py's lock; and each would hold a large chunk.
            is_middling = SMALL_CHUNK_BYTES <= self.chunk_bytes <= storage.workspace.large_bytes
            if is_middling and not holds_h5py_lock():
                helpers = min(storage.threads, -(-loads // self._at_once)) - 1
        rest, lock = iter(batches), threading.Lock()
        failures: list[BaseException] = []
        turns = [threading.Lock() for _ in range(helpers)]

        def work_through() -> None:
            try:
                while True:
                    with lock:
                        batch = None if failures else next(rest, None)
                    if batch is None:
                        return
                    work(batch)
                    stop_if_abandoned()
            except BaseException as failure:
                failures.append(failure)

        def help_out(turn: threading.Lock) -> None:
            if turn.acquire(blocking=False):
                work_through()
                turn.release()

        for turn in turns:
            storage.decoders.request((turn, None), partial(help_out, turn))
        work_through()
        for turn in turns:
            turn.acquire()  # waits for a helper that has begun, and turns away one that hasn't
        if failures:
            raise failures.pop(0)


class StoredChunks(Chunks):
    """Chunks that are read straight from the file, by its table of chunks."""

    def __init__(self, storage: Storage, file: InputFile, path: str, table: ChunkTable) -> None:
        super().__init__(storage, file, path, table)
        self.is_plain = not table.filters
        self.are_joinable = are_joinable(table.filters)
        self._table = table
        if self.chunk_bytes <= _BATCHED_CHUNK_BYTES:
            self._at_once = min(BATCH_BYTES // self.chunk_bytes, BATCH_CHUNKS)

    def is_quick(self, count: int) -> bool:
        return count <= _QUICK_CHUNKS and count * self.chunk_bytes <= BATCH_BYTES

    def read_file(self, offset: int, out: memoryview) -> None:
        self.storage.read_into(self._file, offset, out)

    def read_box(self, corner: Shape, out: NDArray[Any]) -> None:
        """Read a box. A region of uncompressed frames takes one short read for each frame."""
        strides = [prod(self.chunk[axis + 1 :]) * out.itemsize for axis in range(out.ndim)]
        span = sum(map(mul, strides[1:], (n - 1 for n in out.shape[1:]))) + out.itemsize
        _, *inner = self.touched(corner, out.shape)
        is_region = span <= min(strides[0] - SMALL_CHUNK_BYTES, BATCH_BYTES)
        if not (self.is_plain and out.size and is_region and prod(map(len, inner)) == 1):
            super().read_box(corner, out)
            return
        if len(out) > _QUICK_CHUNKS or len(out) * span > BATCH_BYTES:
            require_worker_thread()
        first = self.number_at([0, *(each.start for each in inner)])
        skip = sum(map(mul, strides[1:], map(mod, corner[1:], self.chunk[1:])))
        room = np.empty((min(len(out), BATCH_BYTES // span), span), np.uint8)
        boxes = np.ndarray((len(room), *out.shape[1:]), self.dtype, room, 0, (span, *strides[1:]))
        for low in range(0, len(out), len(room)):
            piece = opaque(out)[low : low + len(room)]
            for at in range(len(piece)):
                row, inside = divmod(entry := corner[0] + low + at, self.chunk[0])
                if (offset := self.plain_offset(first + row * self._strides[0])) is None:
                    super().read_box((entry, *corner[1:]), boxes[at : at + 1])
                else:
                    self.read_file(offset + inside * strides[0] + skip, room[at].data)
            piece[...] = boxes[: len(piece)]
            stop_if_abandoned()

    def plain_offset(self, number: int) -> int | None:
        """Return where a chunk lies in the file, or None unless it is stored unfiltered."""
        table = self._table
        row = table.find(number)
        is_there = self.is_plain and row is not None and table.sizes[row] == self.chunk_bytes
        return table.offsets[row] if is_there and row is not None else None

    def load_into(self, number: int, out: memoryview) -> None:
        self.loads += 1
        table, workspace = self._table, self.storage.workspace
        row = table.find(number)
        if row is None:
            np.frombuffer(out, self.dtype)[...] = np.void(table.fill)
        elif self.is_plain and table.sizes[row] == len(out):
            self.read_file(table.offsets[row], out)
        elif table.sizes[row] > most_stored_bytes(len(out)):
            raise self._damage(number, f"{table.sizes[row]} stored bytes can't hold {len(out)}")
        else:
            # Each filter but the last needs a buffer, and some need one more of their own.
            needed = table.sizes[row] + len(table.filters) * len(out)
            with self.room_to_decode(needed), workspace.scratch() as scratch:
                stored = scratch.allocate(table.sizes[row])
                self.read_file(table.offsets[row], stored)
                with contextlib.nullcontext() if self.is_quick(1) else workspace.turn:
                    self._decode(row, stored, out, scratch.allocate)

    def _decode(self, row: int, stored: memoryview, out: memoryview, allocate: Allocate) -> None:
        table = self._table
        try:
            decode(stored, table.filters, table.masks[row], out, allocate)
        except BadData as damage:
            raise self._damage(table.numbers[row], str(damage)) from None
        except NeedsPlugin:
            place = np.unravel_index(table.numbers[row], self.grid)
            start = tuple(map(mul, map(int, place), self.chunk))
            how = (self._path, start, self.chunk, True, 1, Linked())
            out[:] = self.storage.run(self._file, read_block, *how).data

    def _damage(self, number: int, cause: str) -> InputError:
        return InputError(self._file.path, f"{self._path}: chunk {number} is damaged: {cause}")

    def _load_part(self, number: int, batch: _Batch) -> None:
        if self._reads_parts and (offset := self.plain_offset(number)) is not None:
            corner = tuple(each.start for each in batch.wanted)
            read_box_in(self.read_file, offset, self.chunk, corner, batch.out)
        else:
            super()._load_part(number, batch)

    def _load_batch(self, batch: _Batch) -> None:
        places = np.indices(batch.counts).reshape(len(self.grid), -1).T + batch.first
        numbers = places @ self._strides
        with self.storage.workspace.scratch() as scratch:
            memory = scratch.allocate(len(numbers) * self.chunk_bytes)
            self._load_many(numbers, memory, scratch.allocate(2 * BATCH_BYTES))
            tiles = np.ndarray(batch.counts + self.chunk, self.dtype, memory)
            untile(tiles, batch.wanted, batch.out)

    def _load_many(self, numbers: NDArray[Any], out: memoryview, room: memoryview) -> None:
        """Load small chunks, with one read for all that lie together in the file."""
        table, nbytes = self._table, self.chunk_bytes
        known = np.asarray(table.numbers)
        rows = known.searchsorted(numbers)
        is_stored = rows < len(known)
        is_stored[is_stored] = known[rows[is_stored]] == numbers[is_stored]
        if not is_stored.all():
            np.frombuffer(out, self.dtype)[...] = np.void(table.fill)
        slots = np.flatnonzero(is_stored)
        slots = slots[np.asarray(table.offsets)[rows[slots]].argsort()]
        rows = rows[slots]
        starts, sizes = np.asarray(table.offsets)[rows], np.asarray(table.sizes)[rows]
        is_odd = sizes != nbytes if self.is_plain else sizes > most_stored_bytes(nbytes)
        for number in numbers[slots[is_odd | (starts > self._file.size)]]:
            self.load_into(int(number), out[:nbytes])  # which says what is wrong
        if not len(rows):
            return
        self.loads += len(rows)
        starts = starts.astype(np.int64)
        stops = starts + sizes
        is_apart = (starts[1:] - stops[:-1] > _GAP_BYTES) | (np.diff(starts // BATCH_BYTES) > 0)
        for low, high in pairwise([0, *(np.flatnonzero(is_apart) + 1).tolist(), len(rows)]):
            first, run = int(starts[low]), slice(low, high)
            data = room[: max(stops[run].tolist()) - first]
            self.read_file(first, data)
            if self.is_plain and nbytes < _TINY_CHUNK_BYTES:
                at_each_byte = np.ndarray(len(data) - nbytes + 1, f"V{nbytes}", data, 0, (1,))
                np.frombuffer(out, f"V{nbytes}")[slots[run]] = at_each_byte[starts[run] - first]
                continue
            spans = map(slice, (starts[run] - first).tolist(), (stops[run] - first).tolist())
            self._decode_many(rows[run], [data[span] for span in spans], slots[run], out)

    def _decode_many(
        self, rows: NDArray[Any], stored: list[memoryview], slots: NDArray[Any], out: memoryview
    ) -> None:
        table, nbytes = self._table, self.chunk_bytes
        may_join = self.are_joinable and not np.asarray(table.masks)[rows].any()
        if may_join and (joined := decode_joined(stored, table.filters, nbytes)):
            np.frombuffer(out, f"V{nbytes}")[slots] = np.frombuffer(joined, f"V{nbytes}")
            return
        for row, data, at in zip(rows.tolist(), stored, (slots * nbytes).tolist(), strict=True):
            if self.is_plain:
                out[at : at + nbytes] = data
            else:
                self._decode(row, data, out[at : at + nbytes], fresh_memory)


class LibraryChunks(Chunks):
    """Blocks of a dataset that only HDF5 can read, which an h5py worker loads."""

    def __init__(
        self, storage: Storage, file: InputFile, path: str, layout: ThroughLibrary, text_width: int
    ) -> None:
        super().__init__(storage, file, path, layout)
        self._layout = layout
        self._text_width = text_width
        self._at_once = layout.blocks_at_once

    def load(self, number: int) -> memoryview:
        return self._read(map(int, np.unravel_index(number, self.grid)), self.chunk)

    def load_into(self, number: int, out: memoryview) -> None:
        out[:] = self.load(number)

    def _load_batch(self, batch: _Batch) -> None:
        shape = tuple(map(mul, batch.counts, self.chunk))
        batch.out[...] = np.ndarray(shape, self.dtype, self._read(batch.first, shape))[batch.wanted]

    def _read(self, place: Iterable[int], shape: Shape) -> memoryview:
        self.loads += prod(shape) // prod(self.chunk)
        start = tuple(map(mul, place, self.chunk))
        how = (self._layout.raw, self._text_width, self._layout.linked.within(start, shape))
        return self.storage.run(self._file, read_block, self._path, start, shape, *how).data
