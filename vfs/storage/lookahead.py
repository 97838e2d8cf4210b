"""Fetching what the next h5py jobs will read, from many files at once, where storage is slow.

HDF5 waits for one small read after another, and there are few workers. So while one job goes from
file to file, threads fetch an excerpt of each file to come: all of a small one, and of a large one
the pages that the job read in the last, since the files of a run or a set are laid out alike. The
job then runs on the excerpt, and reads for itself only what that lacks.
"""

import contextlib
import os
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Any

from vfs.storage.cache import CacheKey, MemoryCache
from vfs.storage.h5jobs import PAGE_BYTES, Excerpt, ExcerptJob
from vfs.storage.input_file import InputFile
from vfs.storage.reader import FileReader, Prefetcher
from vfs.storage.timeouts import DaemonPool, Watchdog

_FEWEST_FILES = 8
_MOST_THREADS = 16
_MOST_FILES_AHEAD = 32
_MOST_PAGES = 32  # of one file
_SMALL_FILE_BYTES = 4 * PAGE_BYTES
_REMEMBERED_FILES = 50_000
_REMEMBERED_WALKS = 1000


@dataclass(eq=False)
class _Walk:
    """One job's way from file to file."""

    last: InputFile | None = None
    steps: int = 0
    pages: Sequence[int] = (0,)  # that it read in the latest file


class Lookahead:
    """Knows in which order files on slow storage are gone through. Races only cost time."""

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
        self._walks: dict[Hashable, _Walk] = {}

    def expect(self, files: Sequence[InputFile]) -> None:
        """Jobs will go through these in this order, now or later."""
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
        """The result of `run_job`, which gets an excerpt if the job goes from file to file."""
        # Where one file is on tape, more are, and each that is asked for takes an open file.
        is_plain = not file.is_truncated and file.checkpoints is None
        if file not in self._after or not is_plain or self._watchdog.stuck_paths:
            return run_job(file, job, args)
        walk = self._step(file, job, args)
        if not walk.steps:
            return run_job(file, job, args)
        excerpt: Excerpt = {}
        with contextlib.suppress(OSError):  # the job will meet that fault, and be retried
            excerpt = self._fetched(file, walk)
        if file.size > _SMALL_FILE_BYTES:
            self._prefetcher.drop(self._key(file, walk))
        result, pages = run_job(file, ExcerptJob(job, excerpt), args)
        walk.pages = pages[:_MOST_PAGES]
        return result

    def _step(self, file: InputFile, job: Callable[..., Any], args: tuple[Any, ...]) -> _Walk:
        """Note where a job has come to, and fetch the further ahead the longer it has gone on."""
        if len(self._walks) > _REMEMBERED_WALKS:
            self._walks = {}
        subject = [each for each in args[:1] if isinstance(each, str) or callable(each)]
        walk = self._walks.setdefault((job, *subject), _Walk())
        last, walk.last = walk.last, file
        # Several workers take the files nearly in order.
        is_near = last is not None and (file in self._next(last, 4) or last in self._next(file, 4))
        walk.steps = walk.steps + 1 if is_near else 0
        room = self._cache.budget // (8 * PAGE_BYTES * max(len(walk.pages), 4))
        for ahead in self._next(file, min(2 * walk.steps, _MOST_FILES_AHEAD, room)):
            self._prefetcher.request(self._key(ahead, walk), partial(self._fetched, ahead, walk))
        return walk

    def _next(self, file: InputFile, count: int) -> list[InputFile]:
        files: list[InputFile] = []
        while len(files) < count and (after := self._after.get(file)):
            files.append(file := after)
        return files

    def _key(self, file: InputFile, walk: _Walk) -> CacheKey:
        """A small file is kept as the reader's first block, so that its values are at hand too."""
        return file, 0 if file.size <= _SMALL_FILE_BYTES else walk

    def _fetched(self, file: InputFile, walk: _Walk) -> Excerpt:
        def read(page: int, length: int = PAGE_BYTES) -> bytes:
            start = page * PAGE_BYTES
            return self._reader.read_once(file, start, min(length, file.size - start))

        key = self._key(file, walk)
        if file.size <= _SMALL_FILE_BYTES:
            whole = self._cache.get(key, partial(read, 0, file.size), len)
            starts = range(0, file.size, PAGE_BYTES)
            return {page: whole[at : at + PAGE_BYTES] for page, at in enumerate(starts)}
        pages = [page for page in walk.pages if page * PAGE_BYTES < file.size]
        return self._cache.get(
            key, lambda: {page: read(page) for page in pages}, lambda got: PAGE_BYTES * len(got)
        )
