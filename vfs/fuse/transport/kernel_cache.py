"""Notices that keep the kernel's caches of names, attributes and pages right."""

import contextlib
import ctypes
import os
import struct
import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import pyfuse3

from vfs.fuse.inodes import Name
from vfs.storage.timeouts import DaemonPool

_NOTIFY_INVAL_INODE, _NOTIFY_INVAL_ENTRY = 2, 3
_EXPIRE_ONLY = 1
_NOTICES_AT_ONCE = 64
_INVAL_INODE = struct.Struct("=IiQQqq")  # fuse_out_header, fuse_notify_inval_inode_out
_INVAL_ENTRY = struct.Struct("=IiQQII")  # fuse_out_header, fuse_notify_inval_entry_out


class KernelCache:
    """Sends notices to the kernel through the FUSE device.

    A notice about a name waits for the requests under way in its directory, so it must come from a
    thread.
    """

    def __init__(self) -> None:
        self._device: int | None = None
        self._users = 0
        self._changed = threading.Condition()

    def connect(self, device: int) -> None:
        self._device = device

    def drop(self, names: Iterable[Name]) -> None:
        """Make the kernel forget these names, with their cached pages."""
        self._notify(names, 0)

    def expire_names(self, names: Sequence[Name]) -> None:
        """Make the kernel look these names up again. An unchanged file keeps its pages.

        pyfuse3 has no call for this. Linux before 6.2 ignores the flag, and drops the names.
        """
        # Each notice waits for the lookups under way in its directory. In a busy one that adds up,
        # unless many wait together.
        count, threads = min(_NOTICES_AT_ONCE, len(names)), DaemonPool("runfs-notify")
        shares = (partial(self._notify, names[at::count], _EXPIRE_ONLY) for at in range(count))
        for done in list(map(threads.submit, shares)):
            done.result()

    def expire_attributes(self, numbers: Iterable[int]) -> None:
        """Make the kernel ask for these inodes' attributes again. This locks no directory."""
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
        """Stop sending. Call this before the session ends, which frees the device's descriptor."""
        with self._changed:
            self._device = None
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
            device = self._device
        try:
            yield device
        finally:
            with self._changed:
                self._users -= 1
                self._changed.notify()
