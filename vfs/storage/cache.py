"""One memory budget for all cached data.

Bulk values, such as decoded chunks and rendered text, stream through. Pinned values, such as
indexes, are small and costly to rebuild. Each kind is evicted least recently used first. Bulk
values go first unless pinned ones hold over half the budget, so that a long read doesn't flush the
indexes. A result that an open file holds is not evicted at all.

A cache key is a pair: an owner, and a name that is unique for that owner. The owner is a snapshot's
`Context`, an input file or its path, or any object that has cached values of its own.
"""

import contextlib
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeVar

from vfs.storage.blocking import CHECK_SECONDS, require_worker_thread, stop_if_abandoned
from vfs.storage.queues import Queues, Stage
from vfs.storage.spill import Spilled

if TYPE_CHECKING:
    from numpy.typing import NDArray

T = TypeVar("T")
CacheKey = tuple[Hashable, Hashable]

# What the key, the dictionary slot and the value's object header cost.
_OVERHEAD_BYTES = 400
_ABSENT = object()  # since None is a value too
_QUICK_SECONDS = 0.004
_NEVER_SPILLED_BYTES = 2**16  # not worth a file descriptor
_LONG_WORK = Stage.STATISTIC, Stage.IMAGE


class _Making:
    """A value that a thread is making. If it ends with no value and no error, another may try."""

    __slots__ = ("_unfinished", "error", "thread", "value")

    def __init__(self) -> None:
        self.value: Any = _ABSENT
        self.error: Exception | None = None
        self.thread = threading.get_ident()
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    def finish(self) -> None:
        self._unfinished.release()

    def ends_within(self, seconds: float) -> bool:
        has_ended = self._unfinished.acquire(timeout=seconds)
        if has_ended:
            self._unfinished.release()
        return has_ended

    def wait(self, seconds_without_blocking: float, queues: Queues) -> None:
        if not self.ends_within(seconds_without_blocking):
            require_worker_thread()
            with queues.awaiting(self.thread):
                while not self.ends_within(CHECK_SECONDS):
                    stop_if_abandoned()


class _Shelf:
    """The values of one kind with their sizes, least recently used first."""

    def __init__(self) -> None:
        self.items: OrderedDict[CacheKey, tuple[Any, int]] = OrderedDict()
        self.used = 0

    def add(self, key: CacheKey, value: object, nbytes: int) -> None:
        self.items[key] = value, nbytes
        self.used += nbytes

    def take(self, key: CacheKey) -> tuple[Any, int] | None:
        item = self.items.pop(key, None)
        if item is not None:
            self.used -= item[1]
        return item


class Hold:
    """Keeps a result in the cache for as long as anything refers to this object."""


class MemoryCache:
    """Values that can be made again, within a budget of bytes. Safe across threads."""

    def __init__(self, budget: int, must_not_wait: Callable[[], bool] = bool) -> None:
        """`must_not_wait` says that the calling thread has a lock that another maker may need."""
        self.budget = budget
        self.hits = 0
        self.misses = 0
        self.queues = Queues(budget, must_not_wait)
        self._must_not_wait = must_not_wait
        self._bulk = _Shelf()
        self._pinned = _Shelf()
        self._held = _Shelf()
        self._shelves = self._bulk, self._pinned, self._held
        self._holds: weakref.WeakValueDictionary[CacheKey, Hold] = weakref.WeakValueDictionary()
        self._in_progress: dict[CacheKey, _Making] = {}
        self._lock = threading.Lock()
        self._released: deque[CacheKey] = deque()

    @property
    def used(self) -> int:
        return self._bulk.used + self._pinned.used + self._held.used

    def __contains__(self, key: CacheKey) -> bool:
        """Return whether the value is here or being made."""
        return (
            key in self._bulk.items
            or key in self._pinned.items
            or key in self._held.items
            or key in self._in_progress
        )

    def peek(self, key: CacheKey) -> Any:
        """Return the value, or None. This never blocks."""
        with self._lock:
            return self._find(key, None)

    def await_briefly(self, key: CacheKey) -> Any:
        """Return a value that is being made, if it comes within a few milliseconds, or else None.

        This doesn't count as blocking, since handing the request to a thread would cost more.
        """
        making = self._in_progress.get(key)
        if making:
            making.ends_within(_QUICK_SECONDS)
        return self.peek(key)

    def get(
        self,
        key: CacheKey,
        make: Callable[[], T],
        size_of: Callable[[T], int],
        *,
        pinned: bool = False,
        quick: bool = False,
    ) -> T:
        """Return the value, which is made once however many threads ask. A failure isn't kept.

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
            if self._must_not_wait():
                return make()
            theirs.wait(_QUICK_SECONDS if quick else 0, self.queues)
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
            self.put(key, value, size_of(value), pinned=pinned)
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
        """Keep a value.

        A huge one is charged only a share of the budget. If it evicted the indexes that lead to it,
        each would be made again, in turn, for every request.
        """
        charge = min(nbytes + _OVERHEAD_BYTES, self.budget // (4 if pinned else 2))
        with self._lock:
            self._remove(key)
            self._make_room(charge, key)
            (self._pinned if pinned else self._bulk).add(key, value, charge)

    @contextlib.contextmanager
    def working_room(
        self, key: CacheKey, nbytes: int, stage: Stage = Stage.STATISTIC
    ) -> Iterator[None]:
        """Wait in a queue of long work for `nbytes`, for which cached values then make way.

        Use it around the `get` of the same key. Threads that want one key share their room.
        """
        with self.queues.room(stage, nbytes, key):
            self.make_way()
            yield

    def make_way(self) -> None:
        """Evict what has no room beside the working memory that is granted just now."""
        with self._lock:
            self._make_room(0)

    def hold(self, key: CacheKey, values: "NDArray[Any] | Spilled") -> Hold:
        """Keep the one-dimensional result that `get` or `peek` gave, while the hold lives.

        Held results take half of the budget at most. A further one goes to a temporary file, and
        `get` and `peek` then give an object that has only its length and its slices.
        """
        with self._lock:
            if hold := self._holds.get(key):
                return hold
            if isinstance(values, Spilled):  # its last hold has only just ended
                return self._new_hold(key, values, 0)
            self._end_released_holds()
            fits = self._held.used + values.nbytes <= self.budget // 2
            if fits or values.nbytes <= _NEVER_SPILLED_BYTES:
                return self._new_hold(key, values, values.nbytes)
        require_worker_thread()
        try:
            spilled = Spilled([values], values.dtype)
        except OSError:
            return Hold()  # the result stays an ordinary value, which may have to be made again
        with self._lock:
            return self._holds.get(key) or self._new_hold(key, spilled, 0)

    def discard(self, key: CacheKey) -> None:
        with self._lock:
            self._remove(key)

    def drop(self, *owners: Hashable) -> None:
        """Discard all values of these owners, but for those that are held."""
        gone = set(owners)
        with self._lock:
            keys = [*self._bulk.items, *self._pinned.items]
        for key in keys:
            if key[0] in gone:
                self.discard(key)

    def _new_hold(self, key: CacheKey, value: object, nbytes: int) -> Hold:
        self._remove(key)
        self._held.take(key)
        self._held.add(key, value, nbytes)
        self._holds[key] = hold = Hold()
        # The garbage collector may call this while the lock is taken, so it only leaves a note.
        weakref.finalize(hold, self._released.append, key)
        self._make_room(0)
        return hold

    def _end_released_holds(self) -> None:
        while self._released:
            key = self._released.popleft()
            item = None if key in self._holds else self._held.take(key)
            if item and item[1]:  # a temporary file is not kept
                self._remove(key)
                self._pinned.add(key, item[0], item[1] + _OVERHEAD_BYTES)

    def _make_room(self, nbytes: int, for_key: Hashable = None) -> None:
        """Evict until `nbytes` fit beside long work, and the other large blocks being decoded."""
        self._end_released_holds()
        bulk, pinned = self._bulk, self._pinned
        decoding = sum(
            size
            for key, size in self.queues.large_claims(Stage.BLOCK)
            if key != for_key and key not in bulk.items
        )
        working = min(sum(map(self.queues.used, _LONG_WORK)) + decoding, self.budget // 2)
        room = max(self.budget - working - self._held.used, self.budget // 4)
        while (bulk.used or pinned.used) and bulk.used + pinned.used + nbytes > room:
            victim = pinned if pinned.used > room // 2 or not bulk.used else bulk
            victim.used -= victim.items.popitem(last=False)[1][1]

    def _find(self, key: CacheKey, otherwise: object) -> Any:
        if self._released:
            self._end_released_holds()
        for shelf in self._shelves:
            item = shelf.items.get(key)
            if item is not None:
                shelf.items.move_to_end(key)
                self.hits += 1
                return item[0]
        return otherwise

    def _remove(self, key: CacheKey) -> None:
        self._bulk.take(key)
        self._pinned.take(key)


class OwnedCache:
    """One owner's values in a `MemoryCache`, under names that are unique for that owner."""

    def __init__(self, cache: MemoryCache, owner: Hashable, heir: Hashable = None) -> None:
        # This keeps values across refreshes. Their names must hold the identity of their input.
        self.lasting: OwnedCache = OwnedCache(cache, heir) if heir else self
        self._cache = cache
        self._owner = owner
        self.budget = cache.budget
        self.queues = cache.queues

    def key(self, name: Hashable) -> CacheKey:
        """Return the key under which the `MemoryCache` has this name."""
        return self._owner, name

    def peek(self, name: Hashable) -> Any:
        return self._cache.peek((self._owner, name))

    def get(
        self,
        name: Hashable,
        make: Callable[[], T],
        size_of: Callable[[T], int],
        *,
        pinned: bool = False,
        quick: bool = False,
    ) -> T:
        return self._cache.get((self._owner, name), make, size_of, pinned=pinned, quick=quick)

    def put(self, name: Hashable, value: object, nbytes: int, *, pinned: bool = False) -> None:
        self._cache.put((self._owner, name), value, nbytes, pinned=pinned)

    def working_room(
        self, name: Hashable, nbytes: int, stage: Stage = Stage.STATISTIC
    ) -> AbstractContextManager[None]:
        return self._cache.working_room((self._owner, name), nbytes, stage)

    def hold(self, name: Hashable, values: "NDArray[Any] | Spilled") -> Hold:
        return self._cache.hold((self._owner, name), values)

    def discard(self, name: Hashable) -> None:
        self._cache.discard((self._owner, name))
