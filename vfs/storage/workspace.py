"""The memory that decoding needs before its result is in the cache, bounded for all readers."""

import contextlib
import threading
from collections.abc import Iterator

from vfs.storage.cache import CacheKey, MemoryCache
from vfs.storage.queues import Stage

_SPARE_BYTES = 2**23  # the most that one `SpareBuffers` keeps between uses


class SpareBuffers:
    """Buffers that are used again from one chunk to the next.

    Where malloc maps fresh pages for each buffer, as it does in Dask's workers, faulting them in
    adds a third to the time of decoding.
    """

    def __init__(self, home: list["SpareBuffers"], most_at_home: int) -> None:
        self._home = home
        self._most_at_home = most_at_home
        self._buffers: dict[int, memoryview] = {}
        self._taken = 0

    def allocate(self, nbytes: int) -> memoryview:
        """Return a buffer that is valid until the end of the `with` block."""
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
    """Scratch memory for decoding, and room for decoded values on their way into the cache."""

    def __init__(self, cache: MemoryCache, threads: int) -> None:
        self.large_bytes = cache.queues.large_bytes
        self.turn = threading.BoundedSemaphore(threads)  # to be held while decoding
        self._cache = cache
        self._spare: list[SpareBuffers] = []
        self._most_spare = min(2 * threads + 2, 8)
        self._large: dict[CacheKey, int] = {}  # the sizes of large values, oldest first
        self._lock = threading.Lock()

    def scratch(self) -> SpareBuffers:
        try:
            return self._spare.pop()
        except IndexError:
            return SpareBuffers(self._spare, self._most_spare)

    def room_to_decode(self, nbytes: int) -> contextlib.AbstractContextManager[None]:
        """Wait until this much scratch memory may be used."""
        return self._cache.queues.room(Stage.DECODING, nbytes)

    @contextlib.contextmanager
    def room_for(self, key: CacheKey, nbytes: int) -> Iterator[None]:
        """Wait until a decoded value of this size may be made and put into the cache."""
        with self._cache.queues.room(Stage.BLOCK, nbytes, key):
            if nbytes > self.large_bytes and key not in self._cache:
                self._evict_for(key, nbytes)
            yield

    def _evict_for(self, key: CacheKey, nbytes: int) -> None:
        """Evict now what a large value would evict once it is made.

        Large values take three quarters of the cache, or there is only one, so that they leave room
        for smaller ones.
        """
        cache, large = self._cache, self._large
        with self._lock:
            large.pop(key, None)
            while large and sum(large.values()) + nbytes > cache.budget * 3 // 4:
                oldest = next(iter(large))
                del large[oldest]
                cache.discard(oldest)
            large[key] = nbytes
        cache.make_way()
