"""Noticing that a permission, an owner or a name has changed on this machine."""

import contextlib
import ctypes
import os
import threading

# IN_ATTRIB, IN_MOVED_FROM, IN_MOVED_TO, IN_DELETE, IN_DELETE_SELF, IN_MOVE_SELF
_EVENTS = 0x4 | 0x40 | 0x80 | 0x200 | 0x400 | 0x800
_MAX_WATCHES = 2048

_libc = ctypes.CDLL(None)


class Changes:
    """inotify queues an event before chmod returns, so `count` is never behind."""

    def __init__(self) -> None:
        self._fd = -1
        self._count = 0
        self._watches: set[int] = set()
        self._lock = threading.Lock()

    def count(self) -> int:
        """Grows whenever something in a watched directory has changed. Never blocks."""
        with self._lock, contextlib.suppress(BlockingIOError):
            while self._fd >= 0 and os.read(self._fd, 2**16):
                self._count += 1
        return self._count

    def watch(self, directory: str) -> bool:
        """Whether changes to the directory and its entries will be counted. May block."""
        with self._lock:
            if len(self._watches) >= _MAX_WATCHES:
                self._reset()
            if self._fd < 0:
                self._fd = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            fd = self._fd
        watch: int = _libc.inotify_add_watch(fd, os.fsencode(directory), _EVENTS)
        self._watches.add(watch)
        return watch >= 0

    def close(self) -> None:
        with self._lock:
            self._reset()

    def _reset(self) -> None:
        if self._fd >= 0:
            # Closing waits for the kernel to drop the watches.
            threading.Thread(target=os.close, args=(self._fd,), daemon=True).start()
        self._fd, self._watches = -1, set()
        self._count += 1
