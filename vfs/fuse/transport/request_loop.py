"""The FUSE device: taking requests from it with little scheduling, and sending it notices.

As it comes, pyfuse3 passes each request through a trio lock, a wait for the device and a new task:
three turns of the event loop, which cost more than serving a read from memory. It reaches trio
through one module attribute, which its own asyncio support replaces too. Here that attribute gets
a lock that the reading task keeps from one request to the next, and a wait that asks the device
first. The lock passes to a standby task only when a request has to wait for a thread.
"""

import contextlib
import ctypes
import os
import select
import struct
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeVar

import pyfuse3
import trio

from vfs.fuse.inodes import Name
from vfs.storage.blocking import allow_blocking
from vfs.storage.timeouts import DaemonPool

T = TypeVar("T")

_MAX_TASKS = 256
# The longest that trio's other tasks, such as the signal handler, go without a turn.
_TURN_SECONDS = 0.02
_IDLE_MILLISECONDS = 5
# Waking a sleeping CPU takes as long as a small request. So while a program asks without a pause,
# the loop stays awake this long for its next.
_SPIN_SECONDS = 100e-6
_NOTIFY_INVAL_INODE, _NOTIFY_INVAL_ENTRY = 2, 3
_EXPIRE_ONLY = 1
_NOTICES_AT_ONCE = 64
_INVAL_INODE = struct.Struct("=IiQQqq")  # fuse_out_header, fuse_notify_inval_inode_out
_INVAL_ENTRY = struct.Struct("=IiQQII")  # fuse_out_header, fuse_notify_inval_entry_out


class Pump:
    """The event loop's reader of requests. It also serves as the lock that pyfuse3 takes."""

    def __init__(self, has_spare_cpu: Callable[[], bool]) -> None:
        self.has_spare_cpu = has_spare_cpu
        self.when_idle: Callable[[], None] = lambda: None  # brief work, with no request waiting
        self.when_started: Callable[[], None] | None = None  # once the kernel has had its answer
        self._is_in_demand = False
        self._reader: trio.lowlevel.Task | None = None
        self._standby = trio.lowlevel.ParkingLot()
        self._on_threads = 0
        self._limit = trio.CapacityLimiter(_MAX_TASKS)
        self._device: select.poll | None = None
        self._next_turn = 0.0
        self.kernel = KernelCache()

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

    async def on_thread(self, work: Callable[[], T]) -> T:
        """The only way for a request handler to wait: other requests are served meanwhile.

        `work` must not raise.
        """
        if self._reader is trio.lowlevel.current_task():
            self._reader = None
            self._standby.unpark()
        self._on_threads += 1
        try:
            return await trio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=self._limit)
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
        """The task stays the reader."""

    async def _wait_readable(self, fd: int) -> None:
        if self._device is None:
            # A request is withdrawn when its process is killed, even after the device said that
            # one is waiting. A blocking read would then stop every thread, as it holds the GIL.
            os.set_blocking(fd, False)
            self.kernel.device = fd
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
            if self._is_in_demand and self.has_spare_cpu():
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


class KernelCache:
    """Notices to the kernel. One about a name waits for the requests under way in its directory,
    so it must come from a thread.
    """

    def __init__(self) -> None:
        self.device: int | None = None
        self._users = 0
        self._changed = threading.Condition()

    def drop(self, names: Iterable[Name]) -> None:
        """Have these names of these directories forgotten, with their cached pages."""
        self._notify(names, 0)

    def expire_names(self, names: Sequence[Name]) -> None:
        """Have them looked up again at their next use. What is then unchanged keeps its pages.

        pyfuse3 has no call for this. Linux before 6.2 ignores the flag, and drops the names.
        """
        # Each notice waits for the lookups under way in its directory. In a busy one that adds up,
        # unless many wait together.
        count, threads = min(_NOTICES_AT_ONCE, len(names)), DaemonPool("runfs-notify")
        shares = (partial(self._notify, names[at::count], _EXPIRE_ONLY) for at in range(count))
        for done in list(map(threads.submit, shares)):
            done.result()

    def expire_attributes(self, numbers: Iterable[int]) -> None:
        """Have them asked for at their next use. The pages stay, and no directory is locked."""
        # This `write` keeps the GIL. Getting it back from a busy loop takes far longer than a call.
        write, length = ctypes.PyDLL(None).write, _INVAL_INODE.size
        with self._device_in_use() as device:
            for number in numbers if device is not None else ():
                notice = _INVAL_INODE.pack(length, _NOTIFY_INVAL_INODE, 0, number, -1, 0)
                write(device, notice, length)

    def store(self, number: int, data: bytes) -> bool:
        try:
            pyfuse3.notify_store(pyfuse3.InodeT(number), 0, data)
        except OSError:
            return False
        return True

    def close(self) -> None:
        """Before the session is destroyed, and the device's number is free for another file."""
        with self._changed:
            self.device = None
            # A notice can be waiting for a request that will now never be answered.
            self._changed.wait_for(lambda: not self._users, 1)

    def _notify(self, names: Iterable[Name], flags: int) -> None:
        for parent, name in names:
            length = _INVAL_ENTRY.size + len(name) + 1
            head = _INVAL_ENTRY.pack(length, _NOTIFY_INVAL_ENTRY, 0, parent, len(name), flags)
            with self._device_in_use() as device, contextlib.suppress(OSError):  # already forgotten
                if device is not None:
                    os.write(device, head + name + b"\0")

    @contextlib.contextmanager
    def _device_in_use(self) -> Iterator[int | None]:
        with self._changed:
            self._users += 1
            device = self.device
        try:
            yield device
        finally:
            with self._changed:
                self._users -= 1
                self._changed.notify()
