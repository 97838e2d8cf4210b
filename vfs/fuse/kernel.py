"""Telling the kernel that a name which it has cached is out of date."""

import contextlib
import os
import struct
import threading
from collections.abc import Iterable

import pyfuse3

_NOTIFY_INVAL_ENTRY = 3
_EXPIRE_ONLY = 1
_INVAL_ENTRY = struct.Struct("=IiQQII")  # fuse_out_header, fuse_notify_inval_entry_out


class KernelCache:
    """For threads only: the kernel waits for the requests under way in the name's directory."""

    def __init__(self) -> None:
        self.device: int | None = None
        self._lock = threading.Lock()

    def drop(self, entries: Iterable[tuple[int, bytes]]) -> None:
        """Have these names of these directories forgotten, with their cached pages."""
        self._notify(entries, 0)

    def expire(self, entries: Iterable[tuple[int, bytes]]) -> None:
        """Have them looked up again at their next use. What is then unchanged keeps its pages.

        pyfuse3 has no call for this. Linux before 6.2 ignores the flag, and drops the names.
        """
        self._notify(entries, _EXPIRE_ONLY)
        with self._lock, contextlib.suppress(OSError):
            if self.device is not None:
                pyfuse3.invalidate_inode(pyfuse3.ROOT_INODE, attr_only=True)

    def close(self) -> None:
        """Before the session is destroyed, and the device's number is free for another file."""
        # A notice can be waiting for a request that will now never be answered.
        is_locked = self._lock.acquire(timeout=1)
        self.device = None
        if is_locked:
            self._lock.release()

    def _notify(self, entries: Iterable[tuple[int, bytes]], flags: int) -> None:
        for parent, name in entries:
            length = _INVAL_ENTRY.size + len(name) + 1
            head = _INVAL_ENTRY.pack(length, _NOTIFY_INVAL_ENTRY, 0, parent, len(name), flags)
            with self._lock, contextlib.suppress(OSError):  # already forgotten
                if self.device is not None:
                    os.write(self.device, head + name + b"\0")
