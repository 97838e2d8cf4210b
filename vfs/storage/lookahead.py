"""Prefetches what the next h5py jobs will read, from many files at once, on slow storage.

HDF5 waits for one small read after another, and there are few workers. So while one job goes from
file to file, threads fetch pages of each file to come. They fetch all of a small file. Of a large
one they fetch the pages that the job read in the previous file, since the files of a run or a set
are laid out alike. The job then reads for itself only the pages that are missing.
"""

import contextlib
import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Any

from vfs.storage.cache import CacheKey, MemoryCache
from vfs.storage.h5jobs import PAGE_BYTES, Pages, PrefetchedJob
from vfs.storage.input_file import InputFile
from vfs.storage.reader import FileReader, Prefetcher
from vfs.storage.timeouts import DaemonPool, Watchdog

_FEWEST_FILES = 8
_MOST_THREADS = 16
_MOST_FILES_AHEAD = 32
_MOST_PAGES = 32  # of one file
_SMALL_FILE_BYTES = 4 * PAGE_BYTES
_REMEMBERED_FILES = 50_000
_REMEMBERED_SCANS = 1000


@dataclass(eq=False)
class _Scan:
    """The progress of one job from file to file."""

    last: InputFile | None = None
    steps: int = 0
    pages: Sequence[int] = (0,)  # that it read in the latest file


class Lookahead:
    """Tracks the order in which jobs go through files. It needs no lock: races only cost time."""

    def __init__(
        self, reader: FileReader, cache: MemoryCache, watchdog: Watchdog, slots: int
    ) -> None:
        self.slow_directories: set[str] = set()
        self._reader = reader
        self._cache = cache
        self._watchdog = watchdog
        threads = min(_MOST_THREADS, slots // 4)
        self._prefetcher = Prefetcher(cache, DaemonPool("runfs-ahead", threads))
        self._after: dict[InputFile, InputFile | None] = {}
        self._scans: dict[Hashable, _Scan] = {}

    def expect(self, files: Sequence[InputFile]) -> None:
        """Note that jobs will go through these files in this order, now or later."""
        if len(files) >= _FEWEST_FILES and os.path.dirname(files[0].path) in self.slow_directories:
            if len(self._after) > _REMEMBERED_FILES:
                self._after = {}
            self._after.update(zip_longest(files, files[1:]))

    def run(
        self,
        run_job: Callable[[InputFile, Callable[..., Any], tuple[Any, ...]], Any],
        file: InputFile,
        job: Callable[..., Any],
        args: tuple[Any, ...],
    ) -> Any:
        """Return the result of `run_job`, with prefetched pages if the job is scanning files."""
        # Where one file is on tape, more are, and each that is asked for takes an open file.
        is_plain = not file.is_truncated and file.checkpoints is None
        if file not in self._after or not is_plain or self._watchdog.stuck_paths:
            return run_job(file, job, args)
        scan = self._step(file, job, args)
        if not scan.steps:
            return run_job(file, job, args)
        prefetched: Pages = {}
        with contextlib.suppress(OSError):  # the job will meet that fault, and be retried
            prefetched = self._fetched(file, scan)
        if file.size > _SMALL_FILE_BYTES:
            self._prefetcher.drop(self._key(file, scan))
        result, pages = run_job(file, PrefetchedJob(job, prefetched), args)
        scan.pages = pages[:_MOST_PAGES]
        return result

    def _step(self, file: InputFile, job: Callable[..., Any], args: tuple[Any, ...]) -> _Scan:
        """Note a job's next file, and prefetch further ahead the longer its scan has gone on."""
        if len(self._scans) > _REMEMBERED_SCANS:
            self._scans = {}
        subject = [each for each in args[:1] if isinstance(each, str) or callable(each)]
        scan = self._scans.setdefault((job, *subject), _Scan())
        last, scan.last = scan.last, file
        # Several workers take the files nearly in order.
        is_near = last is not None and (file in self._next(last, 4) or last in self._next(file, 4))
        scan.steps = scan.steps + 1 if is_near else 0
        room = self._cache.budget // (8 * PAGE_BYTES * max(len(scan.pages), 4))
        for ahead in self._next(file, min(2 * scan.steps, _MOST_FILES_AHEAD, room)):
            self._prefetcher.request(self._key(ahead, scan), partial(self._fetched, ahead, scan))
        return scan

    def _next(self, file: InputFile, count: int) -> list[InputFile]:
        files: list[InputFile] = []
        while len(files) < count and (after := self._after.get(file)):
            files.append(file := after)
        return files

    def _key(self, file: InputFile, scan: _Scan) -> CacheKey:
        """Return the cache key of a file's prefetched pages.

        A small file is cached as the `FileReader`'s first block, so that its values are at hand
        too.
        """
        return file, 0 if file.size <= _SMALL_FILE_BYTES else scan

    def _fetched(self, file: InputFile, scan: _Scan) -> Pages:
        def read(page: int, length: int = PAGE_BYTES) -> bytes:
            start = page * PAGE_BYTES
            return self._reader.read_once(file, start, min(length, file.size - start))

        key = self._key(file, scan)
        if file.size <= _SMALL_FILE_BYTES:
            whole = self._cache.get(key, partial(read, 0, file.size), len)
            starts = range(0, file.size, PAGE_BYTES)
            return {page: whole[at : at + PAGE_BYTES] for page, at in enumerate(starts)}
        pages = [page for page in scan.pages if page * PAGE_BYTES < file.size]
        return self._cache.get(
            key, lambda: {page: read(page) for page in pages}, lambda got: PAGE_BYTES * len(got)
        )
