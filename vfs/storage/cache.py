"""One memory budget for all cached data.

Values are of two kinds. Bulk values (decoded chunks, rendered text) stream through; indexes are
small and dear to rebuild. Each kind is dropped least recently used first, and bulk goes first
unless indexes hold over half the budget, so that a long read doesn't flush them.

A key is a pair: an owner, and a name that only that owner need keep apart. The owner is a
snapshot's `Context`, an input file or its path, or an object that has entries to itself.
"""

import contextlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from vfs.storage.blocking import CHECK_SECONDS, require_worker_thread, stop_if_abandoned

T = TypeVar("T")
CacheKey = tuple[Hashable, Hashable]

# What the key, the dictionary slot and the value's object header cost.
_ENTRY_OVERHEAD = 400
_ABSENT = object()  # since None is a value too
_QUICK_SECONDS = 0.004
# Small work may go this far past the room for work, so that large work doesn't hold it up.
_SMALL_WORK_BYTES = 2**23
_ROOM_FOR_SMALL_WORK = 2**25


class _Making:
    """A value on its way. With neither value nor error at the end, another may try."""

    __slots__ = ("_unfinished", "error", "holds_up_work", "thread", "value")

    def __init__(self) -> None:
        self.value: Any = _ABSENT
        self.error: Exception | None = None
        self.thread = threading.get_ident()
        self.holds_up_work = False  # whether a thread that has working room waits for it
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def finish(self) -> None:
        self._unfinished.release()

    def wait(self, seconds_without_blocking: float) -> None:
        if not self._unfinished.acquire(timeout=seconds_without_blocking):
            require_worker_thread()
            while not self._unfinished.acquire(timeout=CHECK_SECONDS):
                stop_if_abandoned()
        self._unfinished.release()


class _Shelf:
    """The entries of one kind, least recently used first."""

    def __init__(self) -> None:
        self.entries: OrderedDict[CacheKey, tuple[Any, int]] = OrderedDict()
        self.used = 0


class MemoryCache:
    """Values that can be made again, within a budget of bytes. Safe across threads."""

    def __init__(self, budget: int, must_not_wait: Callable[[], bool] = bool) -> None:
        """`must_not_wait` says that the calling thread has a lock that another maker may need."""
        self._must_not_wait = must_not_wait
        self.budget = budget
        self.hits = 0
        self.misses = 0
        self._bulk = _Shelf()
        self._indexes = _Shelf()
        self._in_progress: dict[CacheKey, _Making] = {}
        self._lock = threading.Lock()
        self._work: list[tuple[int, CacheKey, int]] = []  # a thread, its key, and the bytes
        self._work_bytes = 0
        self._work_ended = threading.Condition(self._lock)

    @property
    def used(self) -> int:
        return self._bulk.used + self._indexes.used

    def __contains__(self, key: CacheKey) -> bool:
        """Whether the value is here or being made."""
        return key in self._bulk.entries or key in self._indexes.entries or key in self._in_progress

    def peek(self, key: CacheKey) -> Any:
        """The value, or None. Never blocks."""
        with self._lock:
            return self._find(key, None)

    def get(
        self,
        key: CacheKey,
        make: Callable[[], T],
        weigh: Callable[[T], int],
        *,
        pinned: bool = False,
        quick: bool = False,
    ) -> T:
        """The value, made once however many threads ask. A failure isn't kept.

        A miss blocks, unless it is `quick`: a millisecond or two of work, which costs less done
        or awaited at once than handed to a thread. Then only `make` itself may say that it blocks.
        """
        value: T
        while True:
            with self._lock:
                value = self._find(key, _ABSENT)
                if value is not _ABSENT:
                    return value
                if not quick:
                    require_worker_thread()
                theirs = self._in_progress.get(key)
                if theirs is None:
                    self.misses += 1
                    ours = self._in_progress[key] = _Making()
                    break
                if any(thread == threading.get_ident() for thread, _, _ in self._work):
                    theirs.holds_up_work = True
                    self._work_ended.notify_all()
            if self._must_not_wait():
                return make()
            theirs.wait(_QUICK_SECONDS if quick else 0)
            if theirs.error:
                try:
                    raise theirs.error
                finally:
                    del theirs  # no cycle through this frame, which would keep buffers alive
            if theirs.value is not _ABSENT:
                value = theirs.value
                return value
        try:
            ours.value = value = make()
            self.put(key, value, weigh(value), pinned=pinned)
        except Exception as error:
            ours.error = error
            raise
        finally:
            with self._lock:
                del self._in_progress[key]
            ours.finish()
            del ours
        return value

    def put(self, key: CacheKey, value: object, nbytes: int, *, pinned: bool = False) -> None:
        """Keep a value. A huge one is charged only a share of the budget: if it drove out the
        indexes that lead to it, each would be made again, in turn, for every request.
        """
        shelf = self._indexes if pinned else self._bulk
        weight = min(nbytes + _ENTRY_OVERHEAD, self.budget // (4 if pinned else 2))
        with self._lock:
            self._remove(key)
            self._make_room(weight)
            shelf.entries[key] = (value, weight)
            shelf.used += weight

    @contextlib.contextmanager
    def working_room(self, key: CacheKey, nbytes: int) -> Iterator[None]:
        """Around a `get` whose work needs this much memory, which cached values make way for.

        All work together gets half of the budget, so this may wait. Threads with the same key
        share their room, and one that has room, or is awaited by one that has, never waits for it.
        """
        require_worker_thread()
        ours = threading.get_ident(), key, nbytes
        limit = self.budget // 2 + (_ROOM_FOR_SMALL_WORK if nbytes <= _SMALL_WORK_BYTES else 0)
        while True:
            with self._lock:
                is_in = any(thread == ours[0] or known == key for thread, known, _ in self._work)
                fits = not self._work or self._work_bytes + nbytes <= limit
                making = (each for each in self._in_progress.values() if each.thread == ours[0])
                is_awaited = any(each.holds_up_work for each in making)
                if is_in or is_awaited or fits or self._must_not_wait():
                    self._set_work([*self._work, ours])
                    break
                self._work_ended.wait(CHECK_SECONDS)
            stop_if_abandoned()
        try:
            yield
        finally:
            with self._lock:
                self._set_work([each for each in self._work if each is not ours])
                self._work_ended.notify_all()

    def _set_work(self, work: list[tuple[int, CacheKey, int]]) -> None:
        self._work = work
        self._work_bytes = sum({key: nbytes for _, key, nbytes in work}.values())
        self._make_room(0)

    def _make_room(self, weight: int) -> None:
        room = self.budget - min(self._work_bytes, self.budget // 2)
        while self.used and self.used + weight > room:
            indexes_first = self._indexes.used > room // 2 or not self._bulk.used
            victim = self._indexes if indexes_first else self._bulk
            victim.used -= victim.entries.popitem(last=False)[1][1]

    def discard(self, key: CacheKey) -> None:
        with self._lock:
            self._remove(key)

    def drop(self, *owners: Hashable) -> None:
        """Discard all that these own."""
        gone = set(owners)
        with self._lock:
            keys = [*self._bulk.entries, *self._indexes.entries]
        for key in keys:
            if key[0] in gone:
                self.discard(key)

    def _find(self, key: CacheKey, otherwise: object) -> Any:
        for shelf in (self._bulk, self._indexes):
            entry = shelf.entries.get(key)
            if entry is not None:
                shelf.entries.move_to_end(key)
                self.hits += 1
                return entry[0]
        return otherwise

    def _remove(self, key: CacheKey) -> None:
        for shelf in (self._bulk, self._indexes):
            entry = shelf.entries.pop(key, None)
            if entry is not None:
                shelf.used -= entry[1]


class OwnedCache:
    """One owner's entries in a `MemoryCache`, under names that only that owner need keep apart."""

    def __init__(self, cache: MemoryCache, owner: Hashable, heir: Hashable = None) -> None:
        # For plain values under names that hold an identity: later snapshots may use them too.
        self.lasting: OwnedCache = OwnedCache(cache, heir) if heir else self
        self._cache = cache
        self._owner = owner
        self.budget = cache.budget

    def key(self, name: Hashable) -> CacheKey:
        """As the `MemoryCache` knows an entry."""
        return self._owner, name

    def peek(self, name: Hashable) -> Any:
        return self._cache.peek((self._owner, name))

    def get(
        self,
        name: Hashable,
        make: Callable[[], T],
        weigh: Callable[[T], int],
        *,
        pinned: bool = False,
        quick: bool = False,
    ) -> T:
        return self._cache.get((self._owner, name), make, weigh, pinned=pinned, quick=quick)

    def put(self, name: Hashable, value: object, nbytes: int, *, pinned: bool = False) -> None:
        self._cache.put((self._owner, name), value, nbytes, pinned=pinned)

    def working_room(self, name: Hashable, nbytes: int) -> AbstractContextManager[None]:
        return self._cache.working_room((self._owner, name), nbytes)

    def discard(self, name: Hashable) -> None:
        self._cache.discard((self._owner, name))
