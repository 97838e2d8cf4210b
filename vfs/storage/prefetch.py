"""Filling the memory cache ahead of a reader."""

import contextlib
from collections.abc import Callable, Hashable
from functools import partial

from vfs.storage.cache import MemoryCache
from vfs.storage.threads import DaemonPool

_MAX_QUEUED = 1024


class Prefetcher:
    def __init__(self, cache: MemoryCache, threads: DaemonPool) -> None:
        self._cache = cache
        self._threads = threads
        self._queued: set[Hashable] = set()

    @property
    def is_busy(self) -> bool:
        return bool(self._queued)

    def request(self, key: Hashable, load: Callable[[], object]) -> None:
        """Have `load` put `key` in the cache. A failure is left for a real reader to meet."""
        if key in self._queued or key in self._cache or len(self._queued) >= _MAX_QUEUED:
            return
        self._queued.add(key)
        self._threads.start(partial(self._load, key, load))

    def drop(self, key: Hashable) -> None:
        """The reader has passed this: free it, and don't load it if that is still to come."""
        self._queued.discard(key)
        self._cache.discard(key)

    def _load(self, key: Hashable, load: Callable[[], object]) -> None:
        if key in self._queued and key not in self._cache:
            with contextlib.suppress(Exception):
                load()
        self._queued.discard(key)
