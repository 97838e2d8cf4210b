"""Timeouts for system calls that can't be interrupted.

A call on the input runs on a thread of its own while the caller waits for a bounded time. After
one timeout the file counts as stuck, and calls on it fail at once until the overdue one returns:
otherwise a dozen readers of one file on tape would fill the kernel's queue for the whole mount.
"""

import contextlib
import errno
import itertools
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from vfs.errors import InputUnavailable
from vfs.storage.threads import DaemonPool

T = TypeVar("T")

_STEP_SECONDS = 0.25


def patiently(timeout: float) -> Iterator[float]:
    """A timeout in short steps, so that time spent suspended by a scheduler hardly counts."""
    steps = math.ceil(timeout / _STEP_SECONDS)
    return itertools.repeat(timeout / steps, steps)


class Watchdog:
    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self.threads = DaemonPool("runfs-io")
        self._overdue: Counter[str] = Counter()
        self._lock = threading.Lock()

    @property
    def stuck_paths(self) -> list[str]:
        with self._lock:
            return sorted(self._overdue)

    def refuse_if_stuck(self, path: str) -> None:
        if path in self._overdue:
            raise self.no_answer(path)

    def call(self, path: str, call: Callable[[], T]) -> T:
        """Always starts `call`, so that it can release what it was given."""
        future = self.threads.submit(call)
        try:
            for seconds in patiently(self.timeout):
                with contextlib.suppress(TimeoutError):
                    future.exception(seconds)
                if future.done():
                    return future.result()
            self.stuck_until(path, future)
            raise self.no_answer(path)
        finally:
            del future  # or its exception, through this frame, would keep every caller's buffers

    def stuck_until(self, path: str, future: Future[Any]) -> None:
        with self._lock:
            self._overdue[path] += 1
        future.add_done_callback(lambda _: self._answered(path))

    def no_answer(self, path: str) -> InputUnavailable:
        cause = f"no answer within {self.timeout:g} s; try again later or raise --io-timeout"
        return InputUnavailable(path, cause, errno.ETIMEDOUT)

    def _answered(self, path: str) -> None:
        with self._lock:
            self._overdue -= Counter([path])
