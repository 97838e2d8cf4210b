"""Fair queues for working memory, so that memory doesn't grow with the number of readers.

Work says how much memory it needs before it allocates any, and waits until there is room. Each
stage of work has two queues, one for small claims and one for large, each with a share of
`--memory`. Within a queue, claims are granted in the order of their arrival, so none starves.

A stage may need later stages: a statistic reads cache blocks, for which chunks are decoded.
Waiting in that direction can't deadlock. A claim in any other direction is granted at once.
"""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from enum import IntEnum

from vfs.storage.blocking import CHECK_SECONDS, require_worker_thread, stop_if_abandoned

_NEVER_LARGE_BYTES = 2**22
_LEAST_ROOM_FOR_SMALL = 2**24


class Stage(IntEnum):
    """What working memory is for. Each stage may need those after it."""

    RENDERING = 0  # a block of a long text
    STATISTIC = 1  # the sums of a reduction, or any other result of long work
    IMAGE = 2  # an image that is assembled or packed
    BLOCK = 3  # decoded values on their way into the cache
    DECODING = 4  # a chunk as it is stored, and between its filters


class _Queue:
    """The claims on one share of the memory."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self.waiting: deque[_Claim] = deque()
        self.sharers: dict[tuple[Hashable, int], int] = {}  # granted claims by key and size

    def has_room(self, nbytes: int) -> bool:
        """Return whether a claim fits. An empty queue takes one of any size."""
        return not self.sharers or self.used + nbytes <= self.limit


class _Claim:
    """One thread's need for memory."""

    __slots__ = ("granted", "key", "nbytes", "queue", "stage", "thread")

    def __init__(self, stage: Stage, queue: _Queue, key: Hashable, nbytes: int) -> None:
        self.stage = stage
        self.queue = queue
        self.key = key, nbytes
        self.nbytes = nbytes
        self.thread = threading.get_ident()
        self.granted = threading.Lock()  # locked until then
        self.granted.acquire()


class Queues:
    """The queues of all stages. Safe across threads."""

    def __init__(self, budget: int, must_not_wait: Callable[[], bool]) -> None:
        """`must_not_wait` says that the calling thread has a lock that other work may need."""
        self.large_bytes = max(budget // 16, _NEVER_LARGE_BYTES)
        self._must_not_wait = must_not_wait
        self._small = {stage: _Queue(max(budget // 4, _LEAST_ROOM_FOR_SMALL)) for stage in Stage}
        self._large = {stage: _Queue(budget // 2) for stage in Stage}
        self._lock = threading.Lock()
        self._granted: set[_Claim] = set()
        self._waiting: dict[int, _Claim] = {}  # by thread
        self._awaited: dict[int, int] = {}  # for each thread, the one whose result it waits for

    def used(self, stage: Stage) -> int:
        return self._small[stage].used + self._large[stage].used

    def large_claims(self, stage: Stage) -> list[tuple[Hashable, int]]:
        """Return the key and the size of each large claim that is granted."""
        return list(self._large[stage].sharers)

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @contextmanager
    def room(self, stage: Stage, nbytes: int, key: Hashable = None) -> Iterator[None]:
        """Wait for `nbytes` of working memory, and hold it. The wait may raise `Abandoned`.

        Threads that give the same `key` share their room, since only one of them will do the work.
        """
        require_worker_thread()
        queue = (self._large if nbytes > self.large_bytes else self._small)[stage]
        claim = _Claim(stage, queue, object() if key is None else key, nbytes)
        try:
            with self._lock:
                is_next = not queue.waiting and queue.has_room(nbytes)
                if is_next or claim.key in queue.sharers or self._could_deadlock(claim):
                    self._grant(claim)
                else:
                    queue.waiting.append(claim)
                    self._waiting[claim.thread] = claim
            while not claim.granted.acquire(timeout=CHECK_SECONDS):
                stop_if_abandoned()
            yield
        finally:
            with self._lock:
                self._withdraw(claim)

    @contextmanager
    def awaiting(self, maker: int) -> Iterator[None]:
        """Note that the calling thread waits for the thread `maker`, which may be in a queue."""
        thread = threading.get_ident()
        with self._lock:
            self._awaited[thread] = maker
            claim = self._waiting.get(self._last_awaited(thread))
            if claim and self._is_needed_by_later_stage(claim):
                self._call_up([claim])
        try:
            yield
        finally:
            with self._lock:
                del self._awaited[thread]

    def _could_deadlock(self, claim: _Claim) -> bool:
        return self._must_not_wait() or self._is_needed_by_later_stage(claim)

    def _is_needed_by_later_stage(self, claim: _Claim) -> bool:
        """Return whether room of this stage or a later one is held until the claim is granted."""
        return any(
            held.stage >= claim.stage and self._last_awaited(held.thread) == claim.thread
            for held in self._granted
        )

    def _last_awaited(self, thread: int) -> int:
        """Follow the threads that wait for each other's results, to the one that they all need."""
        for _ in self._awaited:  # bounded, since a wait that has just ended may close a circle
            if thread not in self._awaited:
                break
            thread = self._awaited[thread]
        return thread

    def _grant(self, claim: _Claim) -> None:
        queue = claim.queue
        if claim.key not in queue.sharers:
            queue.used += claim.nbytes
        queue.sharers[claim.key] = queue.sharers.get(claim.key, 0) + 1
        self._granted.add(claim)
        claim.granted.release()

    def _call_up(self, claims: list[_Claim]) -> None:
        for claim in claims:
            claim.queue.waiting.remove(claim)
            del self._waiting[claim.thread]
            self._grant(claim)

    def _withdraw(self, claim: _Claim) -> None:
        queue = claim.queue
        if claim in self._granted:
            self._granted.remove(claim)
            queue.sharers[claim.key] -= 1
            if not queue.sharers[claim.key]:
                del queue.sharers[claim.key]
                queue.used -= claim.nbytes
        elif self._waiting.pop(claim.thread, None):
            queue.waiting.remove(claim)
        while queue.waiting and queue.has_room(queue.waiting[0].nbytes):
            self._call_up([each for each in queue.waiting if each.key == queue.waiting[0].key])
