"""A thread pool whose threads can be abandoned.

The standard executor joins its threads at exit, and one may be stuck in a read for ever.
"""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 10


class DaemonPool:
    def __init__(self, name: str, max_threads: int | None = None) -> None:
        self._name = name
        self._max_threads = max_threads
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._threads = 0
        self._unfinished = 0

    def submit(self, job: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self.start(partial(_fulfil, future, job))
        return future

    def start(self, job: Callable[[], None]) -> None:
        """For a job whose outcome nobody awaits. It must not raise."""
        with self._lock:
            self._unfinished += 1
            self._jobs.put(job)
            is_short = self._threads < min(self._unfinished, self._max_threads or self._unfinished)
            self._threads += is_short
        if is_short:
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()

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
