"""The bounded cache of open input files.

The bound is a number of slots. A descriptor takes one from before its file is opened until after
it is closed, and worker processes reserve theirs from the same count, so the bound holds over all
processes. A file that a read is using, even a stuck one, is never closed.
"""

import contextlib
import errno
import os
import threading
from collections import OrderedDict
from collections.abc import Callable

from vfs.base import linux
from vfs.base.errors import InputUnavailable
from vfs.storage.input_file import InputFile

# Filesystems on which fstat never waits, and the flags that keep a read from waiting.
_READ_FLAGS_BY_MAGIC = {
    0xEF53: linux.RWF_NOWAIT,  # ext2, ext3, ext4
    0x58465342: linux.RWF_NOWAIT,  # XFS
    0x9123683E: linux.RWF_NOWAIT,  # Btrfs
    0xF2F52010: linux.RWF_NOWAIT,  # F2FS
    0x794C7630: linux.RWF_NOWAIT,  # overlayfs
    0x01021994: 0,  # tmpfs refuses the flag, and is all in memory
}
# For directories that are being listed, the pipes to the workers, the kernel's device and the log.
_SPARE_DESCRIPTORS = 32
_FEWEST_SLOTS = 4
_LOCAL_DIRECTORIES_KNOWN = 256


def instant_read_flags(fd: int) -> int | None:
    """Return the flags for a `preadv` that won't wait, or None on a network filesystem."""
    return _READ_FLAGS_BY_MAGIC.get(linux.filesystem_magic(fd) or 0)


def affordable_slots(wanted: int) -> int:
    """Return how many of the wanted files this process's descriptor limit allows."""
    return min(wanted, max(_FEWEST_SLOTS, linux.descriptors_left() - _SPARE_DESCRIPTORS))


def _close(fd: int | None) -> None:
    if fd is not None:
        # Nothing was written, so a failing close loses nothing; the descriptor is gone anyway.
        with contextlib.suppress(OSError):
            os.close(fd)


class Descriptor:
    """A slot, with the file that is open in it or about to be."""

    def __init__(self, file: InputFile, evicted_fd: int | None) -> None:
        self.file = file
        self.fd: int | None = None
        self.instant_flags: int | None = None
        self.users = 1
        self.retired = False
        self._evicted_fd = evicted_fd
        self._opening = threading.Lock()

    def ensure_open(self) -> int:
        with self._opening:
            if self.fd is None:
                self.close()
                # In case a pipe has taken the file's place. With O_NONBLOCK instead, storage that
                # is backed by tape would answer EAGAIN, and not wait for the recall.
                self.file.check_unchanged(os.stat(self.file.path))
                self.fd = os.open(self.file.path, os.O_RDONLY)
                self.instant_flags = instant_read_flags(self.fd)
            return self.fd

    def give_up_fd(self) -> int | None:
        fd = self._evicted_fd if self.fd is None else self.fd
        self.fd = self._evicted_fd = self.instant_flags = None
        return fd

    def close(self) -> None:
        _close(self.give_up_fd())


class OpenFiles:
    """The slots and their descriptors. The least recently used one makes room for another."""

    def __init__(self, limit: int, timeout: float) -> None:
        self.limit = limit
        self.in_use = 0
        self._timeout = timeout
        self._descriptors: OrderedDict[InputFile, Descriptor] = OrderedDict()
        # Of directories in which a local file was opened: where that lay, and its instant flags.
        self._local: dict[str, tuple[str, int]] = {}
        self._lock = threading.Lock()
        self._freed = threading.Condition(self._lock)
        self._waiting = 0

    def borrow_if_instant(self, file: InputFile) -> Descriptor | None:
        """Return the file's descriptor, if it can be opened and read without waiting."""
        with self._lock:
            descriptor = self._descriptors.get(file)
            if descriptor is None:
                place = self._local.get(os.path.dirname(file.path))
                return self._open_instantly(file, *place) if place else None
            return None if descriptor.instant_flags is None else self._use(descriptor)

    def _open_instantly(self, file: InputFile, directory: str, flags: int) -> Descriptor | None:
        """Open a local file on the calling thread, if the kernel has its path cached.

        This matters for a series of a thousand files, or a reader that goes round a detector's
        modules.
        """
        if self.in_use >= self.limit:
            oldest = next((d for d in self._descriptors.values() if not d.users), None)
            if oldest is None or oldest.instant_flags is None:  # whose closing could wait
                return None
        _close(self._take_slot())
        fd = linux.open_if_cached(os.fsencode(os.path.join(directory, file.name)))
        try:
            if fd is not None:
                file.check_unchanged(os.fstat(fd))
                descriptor = self._descriptors[file] = Descriptor(file, None)
                descriptor.fd, descriptor.instant_flags = fd, flags
                return descriptor
        except OSError:
            _close(fd)  # opening it the usual way tells what has happened
        self.in_use -= 1
        self._freed.notify_all()
        return None

    def borrow(self, file: InputFile) -> Descriptor:
        """Wait for a slot. Opening, which may block, is left to `open`."""
        with self._lock:
            self._wait(file.path, lambda: file in self._descriptors or self._has_room(1))
            if file in self._descriptors:
                return self._use(self._descriptors[file])
            descriptor = self._descriptors[file] = Descriptor(file, self._take_slot())
            return descriptor

    def open(self, descriptor: Descriptor) -> int:
        """Open the file in a borrowed slot, and return its descriptor. This may block for ever."""
        try:
            fd = descriptor.ensure_open()
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE):
                raise
            self.close_idle()  # something else in this process has taken the descriptors counted on
            fd = descriptor.ensure_open()
        directory, flags = os.path.dirname(descriptor.file.path), descriptor.instant_flags
        if flags is not None and directory not in self._local:
            if len(self._local) >= _LOCAL_DIRECTORIES_KNOWN:
                self._local = {}
            with contextlib.suppress(OSError):
                self._local[directory] = os.path.dirname(os.readlink(f"/proc/self/fd/{fd}")), flags
        return fd

    def give_back(self, descriptor: Descriptor, *, retire: bool = False) -> None:
        """Return a borrowed slot. With `retire`, the next read opens the file anew."""
        with self._lock:
            descriptor.users -= 1
            if retire and not descriptor.retired:
                descriptor.retired = True
                del self._descriptors[descriptor.file]
            if descriptor.users or not descriptor.retired:
                if self._waiting:
                    self._freed.notify_all()
                return
        descriptor.close()
        self.release(1)

    def reserve(self, slots: int, for_path: str) -> None:
        """Set slots aside for another process."""
        with self._lock:
            self._wait(for_path, lambda: self._has_room(slots))
            evicted = [self._take_slot() for _ in range(slots)]
        for fd in evicted:
            _close(fd)

    def release(self, slots: int) -> None:
        with self._lock:
            self.in_use -= slots
            self._freed.notify_all()

    def close_idle(self) -> None:
        with self._lock:
            self._local = {}  # by the next snapshot, another filesystem may be mounted there
            idle = [self._use(d) for d in list(self._descriptors.values()) if not d.users]
        for descriptor in idle:
            self.give_back(descriptor, retire=True)

    def _use(self, descriptor: Descriptor) -> Descriptor:
        descriptor.users += 1
        self._descriptors.move_to_end(descriptor.file)
        return descriptor

    def _has_room(self, slots: int) -> bool:
        missing = slots - (self.limit - self.in_use)
        for descriptor in self._descriptors.values():
            if missing <= 0:
                break
            missing -= not descriptor.users
        return missing <= 0

    def _take_slot(self) -> int | None:
        """Take a slot, and return the descriptor in it that the caller must close, if any."""
        if self.in_use < self.limit:
            self.in_use += 1
            return None
        oldest = next(d for d in self._descriptors.values() if not d.users)
        del self._descriptors[oldest.file]
        return oldest.give_up_fd()

    def _wait(self, path: str, ready: Callable[[], bool]) -> None:
        self._waiting += 1
        try:
            if not self._freed.wait_for(ready, self._timeout):
                cause = f"stuck reads hold all {self.limit} open files"
                raise InputUnavailable(path, f"{cause}; raise --max-open-files, within ulimit -n")
        finally:
            self._waiting -= 1
