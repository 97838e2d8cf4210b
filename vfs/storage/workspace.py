"""The memory that decoding needs before its result is in the cache, bounded for all readers."""

import contextlib
import threading
from collections.abc import Iterator

from vfs.storage.blocking import CHECK_SECONDS, require_worker_thread, stop_if_abandoned
from vfs.storage.cache import CacheKey, MemoryCache
from vfs.storage.h5jobs import holds_h5py_lock

_SPARE_BYTES = 2**23  # kept in all by one `Scratch`
_NEVER_LARGE_BYTES = 2**22


class SpareBuffers:
    """Buffers that are used again: where malloc maps fresh pages for each, as it does in Dask's
    workers, faulting them in adds a third to the time of decoding.
    """

    def __init__(self, home: list["SpareBuffers"], most_at_home: int) -> None:
        self._home = home
        self._most_at_home = most_at_home
        self._buffers: dict[int, memoryview] = {}
        self._taken = 0

    def allocate(self, nbytes: int) -> memoryview:
        """Valid until the end of the `with` block."""
        buffer = self._buffers.get(self._taken)
        if buffer is None or len(buffer) < nbytes:
            import numpy as np  # not at the top: the workers start before numpy is loaded

            buffer = self._buffers[self._taken] = np.empty(nbytes + nbytes // 8, np.uint8).data
        self._taken += 1
        return buffer[:nbytes]

    def __enter__(self) -> "SpareBuffers":
        return self

    def __exit__(self, *exception: object) -> None:
        self._taken = 0
        is_small = sum(map(len, self._buffers.values())) <= _SPARE_BYTES
        if is_small and len(self._home) < self._most_at_home:
            self._home.append(self)


class Workspace:
    """Scratch memory, and room for values that are each a large share of the cache."""

    def __init__(self, cache: MemoryCache, threads: int) -> None:
        self.large_bytes = max(cache.budget // 16, _NEVER_LARGE_BYTES)
        self.turn = threading.BoundedSemaphore(threads)  # to be held while decoding
        self._cache = cache
        self._spare: list[SpareBuffers] = []
        self._most_spare = min(2 * threads + 2, 8)
        self._making: dict[CacheKey, int] = {}
        self._made: dict[CacheKey, int] = {}  # oldest first
        self._changed = threading.Condition()

    def scratch(self) -> SpareBuffers:
        try:
            return self._spare.pop()
        except IndexError:
            return SpareBuffers(self._spare, self._most_spare)

    @contextlib.contextmanager
    def room_for(self, key: CacheKey, nbytes: int) -> Iterator[None]:
        """For putting a value of over `large_bytes` in the cache; blocks must not nest.

        Those being made and those kept take three quarters of the cache, or there is only one. So
        memory doesn't grow with the number of readers, and smaller values aren't driven out.
        """
        require_worker_thread()
        making, made, limit = self._making, self._made, self._cache.budget * 3 // 4
        with self._changed:
            # With h5py's lock, we could be waiting for one who waits for us.
            while not holds_h5py_lock() and (
                key in making or (making and sum(making.values()) + nbytes > limit)
            ):
                self._changed.wait(CHECK_SECONDS)
                stop_if_abandoned()
            making[key] = nbytes
            made.pop(key, None)
            while made and sum(making.values()) + sum(made.values()) > limit:
                del made[oldest := next(iter(made))]
                self._cache.discard(oldest)
        try:
            if key not in self._cache:  # drive out now what it will drive out
                self._cache.put((self, key), True, nbytes)
                self._cache.discard((self, key))
            yield
        finally:
            with self._changed:
                making.pop(key, None)
                made[key] = nbytes
                self._changed.notify_all()
