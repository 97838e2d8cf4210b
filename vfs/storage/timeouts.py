"""Timeouts and retries for system calls that can't be interrupted.

A call on the input runs on a thread of its own while the caller waits for a bounded time. After
one timeout the file counts as stuck, and calls on it fail at once until the overdue one returns:
otherwise a dozen readers of one file on tape would fill the kernel's queue for the whole mount.
"""

import contextlib
import errno
import itertools
import logging
import math
import queue
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, TypeVar

from vfs.base.errors import InputError, InputUnavailable, cause_of, one_line

T = TypeVar("T")
log = logging.getLogger("runfs")

PASSING_ERRORS = frozenset({errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN})
_MAX_DELAY_SECONDS = 32.0
_IDLE_SECONDS = 0.5  # each listing has a pool, so under --watch idle threads would pile up
_STEP_SECONDS = 0.25


class Rechecks(NamedTuple):
    """The timing, in seconds, of the new attempts to read a file that didn't answer."""

    every: float = 2
    awaited_for: float = 0.5  # by the request that sets it off, which may be after other files


class DaemonPool:
    """A thread pool whose threads can be abandoned.

    The standard executor joins its threads at exit, and one may be stuck in a read for ever.
    """

    def __init__(self, name: str, max_threads: int | None = None) -> None:
        self._name = name
        self._max_threads = max_threads
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = 0
        self._unfinished = 0

    def submit(self, job: Callable[[], T]) -> Future[T]:
        """Run a job on a thread. If none can be started, run it here, with no timeout."""
        future: Future[T] = Future()
        if not self.start(partial(_fulfil, future, job)):
            _fulfil(future, job)
        try:
            return future
        finally:
            del future  # no cycle through this frame and the job's exception

    def start(self, job: Callable[[], None]) -> bool:
        """Queue a job that doesn't raise. Return False if no thread can be started for it."""
        with self._lock:
            if self._threads <= self._unfinished and self._threads != self._max_threads:
                try:
                    threading.Thread(target=self._serve, name=self._name, daemon=True).start()
                except RuntimeError:
                    return False
                self._threads += 1
            self._unfinished += 1
            self._jobs.put(job)
        return True

    def _serve(self) -> None:
        while True:
            try:
                self._jobs.get(timeout=_IDLE_SECONDS)()
            except queue.Empty:
                with self._lock:
                    if self._threads > self._unfinished:
                        self._threads -= 1
                        return
            else:
                with self._lock:
                    self._unfinished -= 1


def _fulfil(future: Future[T], job: Callable[[], T]) -> None:
    try:
        if future.set_running_or_notify_cancel():
            future.set_result(job())
    except BaseException as error:
        future.set_exception(error)


def patiently(timeout: float) -> Iterator[float]:
    """Yield a timeout in short steps, so that time spent suspended hardly counts."""
    steps = math.ceil(timeout / _STEP_SECONDS)
    return itertools.repeat(timeout / steps, steps)


class Watchdog:
    """Makes calls on the input within the timeout, and knows which paths are stuck."""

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
        """Make a call within the timeout. It is always started, so it can release what it holds."""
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


def backoff_delays(first: float = 0.125) -> Iterator[float]:
    """Yield doubling delays, with jitter so that a server's clients don't return together."""
    ceiling = first
    while True:
        yield random.uniform(ceiling / 2, ceiling)
        ceiling = min(2 * ceiling, _MAX_DELAY_SECONDS)


def retrying(
    path: str,
    attempt: Callable[[], T],
    timeout: float,
    sleep: Callable[[float], None] = time.sleep,
) -> T:
    """Call until it works, for the last time at `timeout`. OSError becomes `InputError`."""
    left, delays, is_repeated = timeout, backoff_delays(), False
    while True:
        started = time.monotonic()
        try:
            return attempt()
        except InputError:
            raise
        except OSError as error:
            cause = cause_of(error)
            if error.errno not in PASSING_ERRORS:
                raise InputError(path, cause, error.errno) from error
            left = max(0.0, left - (time.monotonic() - started))
            # The first attempt may have spent all the time in line for a worker.
            if not left and is_repeated:
                raise InputUnavailable(path, f"{cause}, after retrying", error.errno) from error
            log.info("%s: %s; retrying", one_line(path), cause)
        delay = min(next(delays), left)
        left, is_repeated = left - delay, True
        sleep(delay)
