"""Reads byte ranges of input files.

What a local filesystem has in memory is read on the calling thread. Anything else goes through the
watchdog, which costs two handovers between threads, so a sequential reader is served from large
blocks that are fetched ahead of it. Every read is followed by a check that the file is unchanged.
That suffices because a writer changes the modification time before the data.
"""

import contextlib
import errno
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

from vfs.base import linux
from vfs.base.errors import InputError
from vfs.storage.blocking import require_worker_thread, stop_if_abandoned
from vfs.storage.cache import CacheKey, MemoryCache
from vfs.storage.descriptors import Descriptor, OpenFiles
from vfs.storage.input_file import InputFile
from vfs.storage.timeouts import DaemonPool, Watchdog, retrying

_MAX_QUEUED = 1024
_ASKERS_COUNTED = 64
_BLOCK = 2**20
_BLOCKS_AHEAD = 4
_TRACKED_BLOCKS = 256


class Prefetcher:
    """Threads that put values into the cache ahead of their reader."""

    def __init__(self, cache: MemoryCache, threads: DaemonPool) -> None:
        self._cache = cache
        self._threads = threads
        self._queued: set[CacheKey] = set()
        self._paused: set[int] = set()
        self._askers: deque[int] = deque(maxlen=_ASKERS_COUNTED)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Load nothing ahead of the calling thread within the `with` block."""
        self._paused.add(thread := threading.get_ident())
        try:
            yield
        finally:
            self._paused.discard(thread)

    @property
    def is_busy(self) -> bool:
        return bool(self._queued)

    def share(self, stream: int) -> int:
        """Return how many bytes a stream may have loaded ahead, given the other recent streams.

        A whole detector is read as 16 streams or more, which must not evict each other's blocks.
        """
        self._askers.append(stream)
        return self._cache.budget // (2 * len(set(self._askers)))

    def request(self, key: CacheKey, load: Callable[[], object]) -> None:
        """Have `load` put `key` in the cache. A failure is left for a real reader to meet."""
        if key in self._queued or key in self._cache or len(self._queued) >= _MAX_QUEUED:
            return
        if threading.get_ident() in self._paused:
            return
        self._queued.add(key)
        if not self._threads.start(partial(self._load, key, load)):
            self._queued.discard(key)

    def drop(self, key: CacheKey) -> None:
        """Free a value that the reader has passed, and cancel its loading if that is queued."""
        self._queued.discard(key)
        self._cache.discard(key)

    def _load(self, key: CacheKey, load: Callable[[], object]) -> None:
        if key in self._queued and key not in self._cache:
            with contextlib.suppress(Exception):
                load()
        self._queued.discard(key)


class FileReader:
    """Fills a buffer from an input file, by the quickest route that can't hang the caller."""

    def __init__(self, open_files: OpenFiles, watchdog: Watchdog, cache: MemoryCache) -> None:
        self._open_files = open_files
        self._watchdog = watchdog
        self._cache = cache
        self._prefetcher = Prefetcher(cache, watchdog.threads)
        self._blocks_ahead = min(_BLOCKS_AHEAD, cache.budget // (8 * _BLOCK))
        self._bytes_served: dict[tuple[InputFile, int], int] = {}

    def read_into(self, file: InputFile, offset: int, out: memoryview) -> None:
        if offset + len(out) > file.size:
            raise InputError(file.path, "data lies past the end of the file; it is damaged")
        stop_if_abandoned()
        if self._read_instantly(file, offset, out):
            return
        index = offset // _BLOCK
        is_sequential = self._bytes_served.get((file, index - 1), 0) >= _BLOCK // 2
        if self._blocks_ahead and (is_sequential or (file, index) in self._cache):
            self._read_from_blocks(file, offset, out)
        else:
            out[:] = self._read_waiting(file, offset, len(out))
        if len(self._bytes_served) > _TRACKED_BLOCKS:
            self._bytes_served = {}
        last = (file, (offset + len(out) - 1) // _BLOCK)
        self._bytes_served[last] = self._bytes_served.get(last, 0) + len(out)

    def _read_instantly(self, file: InputFile, offset: int, out: memoryview) -> bool:
        descriptor = self._open_files.borrow_if_instant(file)
        if descriptor is None:
            return False
        try:
            fd, flags = descriptor.fd, descriptor.instant_flags
            if fd is None or flags is None or linux.preadv(fd, [out], offset, flags) != len(out):
                return False
            file.check_unchanged(os.fstat(fd))
        except InputError:
            raise
        except OSError as error:
            if error.errno == errno.EOPNOTSUPP:
                descriptor.instant_flags = None
            return False
        finally:
            self._open_files.give_back(descriptor)
        return True

    def _read_from_blocks(self, file: InputFile, offset: int, out: memoryview) -> None:
        last = (offset + len(out) - 1) // _BLOCK
        for ahead in range(last + 1, min(last + 1 + self._blocks_ahead, -(-file.size // _BLOCK))):
            self._prefetcher.request((file, ahead), partial(self._block, file, ahead))
        for index in range(offset // _BLOCK, last + 1):
            piece = memoryview(self._block(file, index))[max(offset - index * _BLOCK, 0) :]
            length = min(len(piece), len(out))
            out[:length] = piece[:length]
            out = out[length:]
            self._prefetcher.drop((file, index - _BLOCKS_AHEAD))

    def _block(self, file: InputFile, index: int) -> bytes:
        start = index * _BLOCK
        length = min(_BLOCK, file.size - start)
        read = partial(self._read_waiting, file, start, length)
        try:
            return self._cache.get((file, index), read, len)
        except InputError:
            raise
        except OSError:  # of a single attempt to fetch it ahead, which this read had joined
            return read()

    def _read_waiting(self, file: InputFile, offset: int, length: int) -> bytes:
        self._watchdog.refuse_if_stuck(file.path)
        require_worker_thread()
        attempt = partial(self.read_once, file, offset, length)
        return retrying(file.path, attempt, self._watchdog.timeout)

    def read_once(self, file: InputFile, offset: int, length: int) -> bytes:
        """Make one attempt to read, within the timeout. A failed system call is an OSError."""
        self._watchdog.refuse_if_stuck(file.path)
        descriptor = self._open_files.borrow(file)
        # Into a buffer of its own: an abandoned read may finish long after its caller has gone.
        return self._watchdog.call(file.path, lambda: self._pread(descriptor, offset, length))

    def _pread(self, descriptor: Descriptor, offset: int, length: int) -> bytes:
        failed = True
        try:
            fd = self._open_files.open(descriptor)
            data = os.pread(fd, length, offset)
            while len(data) < length and (
                more := os.pread(fd, length - len(data), offset + len(data))
            ):
                data += more
            descriptor.file.check_unchanged(os.fstat(fd))
            if len(data) < length:
                # A network filesystem's cached size can outlive the data.
                raise OSError(errno.EIO, "short read")
            failed = False
            return data
        finally:
            self._open_files.give_back(descriptor, retire=failed)
