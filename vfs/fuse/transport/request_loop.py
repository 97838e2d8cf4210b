"""A patch of pyfuse3's session loop, which takes requests with less scheduling.

As it comes, pyfuse3 passes each request through a trio lock, a wait for the device and a new task:
three turns of the event loop, which cost more than serving a read from memory. It reaches trio
through one module attribute, which its own asyncio support replaces too. Here that attribute gets
a lock that the reading task keeps from one request to the next, and a wait that asks the device
first. The lock passes to a standby task only when a request has to wait for a thread.
"""

import contextlib
import os
import select
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from types import SimpleNamespace
from typing import Any, TypeVar

import pyfuse3
import trio

from vfs.storage.blocking import allow_blocking

T = TypeVar("T")

# A request that waits in a queue keeps its task and its thread, but no working memory. So these are
# plenty: a listing must not wait behind the programs that wait for statistics.
_MAX_TASKS = 2**14
# The longest that trio's other tasks, such as the signal handler, go without a turn.
_TURN_SECONDS = 0.02
_IDLE_MILLISECONDS = 5
# Waking a sleeping CPU takes as long as a small request. So while a program asks without a pause,
# the loop stays awake this long for its next.
_SPIN_SECONDS = 100e-6


class RequestLoop:
    """Reads the kernel's requests on trio's event loop. It is also the lock that pyfuse3 takes."""

    def __init__(self, has_spare_cpu: Callable[[], bool], on_device: Callable[[int], None]) -> None:
        """`on_device` is given the FUSE device's descriptor, before the first request."""
        self.when_idle: Callable[[], None] = lambda: None  # brief work, with no request waiting
        self.when_started: Callable[[], None] | None = None  # once the kernel has had its answer
        self._has_spare_cpu = has_spare_cpu
        self._on_device = on_device
        self._is_in_demand = False
        self._reader: trio.lowlevel.Task | None = None
        self._standby = trio.lowlevel.ParkingLot()
        self._on_threads = 0
        self._any_thread = trio.CapacityLimiter(_MAX_TASKS)
        self._device: select.poll | None = None
        self._next_turn = 0.0

    async def run(self) -> None:
        """Serve requests until the filesystem is unmounted or this is cancelled."""
        lowlevel = SimpleNamespace(**{**vars(trio.lowlevel), "wait_readable": self._wait_readable})
        ours = {"Lock": lambda: self, "lowlevel": lowlevel, "open_nursery": self._session_tasks}
        vars(pyfuse3)["trio"] = SimpleNamespace(**{**vars(trio), **ours})
        try:
            # With as many idle tasks allowed as there can be, a task ends only with the session.
            await pyfuse3.main(min_tasks=_MAX_TASKS, max_tasks=_MAX_TASKS)
        finally:
            vars(pyfuse3)["trio"] = trio

    async def on_thread(
        self, work: Callable[[], T], limiter: trio.CapacityLimiter | None = None
    ) -> T:
        """Run `work`, which must not raise, on a thread. Other requests are served meanwhile.

        This is the only way for a request handler to wait.
        """
        if self._reader is trio.lowlevel.current_task():
            self._reader = None
            self._standby.unpark()
        self._on_threads += 1
        try:
            limiter = limiter or self._any_thread
            return await trio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=limiter)
        except RuntimeError:  # the user has no thread left, so the others must wait
            allow_blocking(True)
            return work()
        finally:
            allow_blocking(False)
            self._on_threads -= 1

    async def __aenter__(self) -> None:
        task = trio.lowlevel.current_task()
        while self._reader is not None and self._reader is not task:
            await self._standby.park()
        self._reader = task

    async def __aexit__(self, *exception: object) -> None:
        """Keep the lock, so that this task also reads the next request."""

    async def _wait_readable(self, fd: int) -> None:
        if self._device is None:
            # A request is withdrawn when its process is killed, even after the device said that
            # one is waiting. A blocking read would then stop every thread, as it holds the GIL.
            os.set_blocking(fd, False)
            self._on_device(fd)
            self._device = select.poll()
            self._device.register(fd, select.POLLIN)
        elif self.when_started:  # the first request sets up the session
            self.when_started()
            self.when_started = None
        poll, now = self._device.poll, time.monotonic()
        if not self._on_threads and now < self._next_turn:
            if poll(0):
                return
            self.when_idle()
            now = time.monotonic()
            if self._is_in_demand and self._has_spare_cpu():
                while time.monotonic() < now + _SPIN_SECONDS:
                    if poll(0):
                        return
                    os.sched_yield()
            if poll(_IDLE_MILLISECONDS):
                self._is_in_demand = time.monotonic() < now + 2 * _SPIN_SECONDS
                return
        is_ready = False
        while not is_ready:
            await trio.lowlevel.wait_readable(fd)
            self._next_turn = time.monotonic() + _TURN_SECONDS
            # Asked again, since a read that finds nothing makes pyfuse3 lose its 1 MiB buffer.
            is_ready = bool(poll(0))

    @contextlib.asynccontextmanager
    async def _session_tasks(self) -> AsyncIterator[SimpleNamespace]:
        async def session_task(loop: Callable[..., Awaitable[None]], *args: Any) -> None:
            while True:
                with contextlib.suppress(BlockingIOError):  # a withdrawn request
                    await loop(*args)
                    nursery.cancel_scope.cancel()
                    return

        def start_soon(loop: Callable[..., Awaitable[None]], *args: Any, name: str) -> None:
            nursery.start_soon(session_task, loop, *args, name=name)

        async with trio.open_nursery() as nursery:
            yield SimpleNamespace(start_soon=start_soon)
