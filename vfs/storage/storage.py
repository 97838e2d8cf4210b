"""`Storage`, through which all higher layers reach the input."""

import errno
import os
import stat
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import Concatenate, ParamSpec, TypeVar

from vfs.base import linux
from vfs.base.errors import InputError, cause_of
from vfs.base.options import Options
from vfs.storage.blocking import require_worker_thread
from vfs.storage.cache import MemoryCache
from vfs.storage.descriptors import OpenFiles, affordable_slots, instant_read_flags
from vfs.storage.h5jobs import H5, holds_h5py_lock, run_tracked
from vfs.storage.index_cache import Index, IndexCache, cache_directory, name_for
from vfs.storage.input_file import InputFile
from vfs.storage.lookahead import Lookahead
from vfs.storage.permissions import walk
from vfs.storage.reader import FileReader, Prefetcher
from vfs.storage.timeouts import PASSING_ERRORS, DaemonPool, Rechecks, Watchdog, retrying
from vfs.storage.workers import InProcess, WorkerPool, memory_of_further_workers, worker_count
from vfs.storage.workspace import Workspace

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")

_JOBS_QUEUED_AHEAD = 64
_STATS_AT_ONCE = 16


class Storage:
    """The input's files with their caches, workers and limits, shared by a process's trees.

    It is safe across threads, but not across a fork. Every method may block, and raises
    `InputError` on failure. It can outlive a tree, because all that it caches is keyed by a file's
    identity.
    """

    def __init__(
        self, options: Options, *, in_process: bool = False, rechecks: Rechecks | None = None
    ) -> None:
        """With `in_process`, h5py runs in this process, and its resource limits are left alone."""
        if not in_process:
            linux.raise_descriptor_limit()
        slots = affordable_slots(options.max_open_files)
        self.mountpoint: str | None = None  # where the input is shown, which no link may lead to
        self.threads = options.thread_count
        self.rechecks = rechecks or Rechecks()
        workers = 0 if in_process else worker_count(options, slots)
        budget = options.memory - memory_of_further_workers(workers)
        self.cache = MemoryCache(budget, holds_h5py_lock)
        self.open_files = OpenFiles(slots, options.io_timeout)
        self.watchdog = Watchdog(options.io_timeout)
        # A watched input is indexed again and again, so even --no-cache must not read it all anew.
        memory = self.cache if options.watch else None
        self.index_cache = IndexCache(cache_directory(options), self.watchdog, memory)
        self.decoders = Prefetcher(self.cache, DaemonPool("runfs-decode", self.threads))
        self.workspace = Workspace(self.cache, self.threads)
        self.workers = (
            InProcess(self.open_files)
            if in_process
            else WorkerPool(workers, self.open_files, self.watchdog, self.probe)
        )
        self.linked: dict[str, frozenset[str]] = self.workers.linked
        reader = FileReader(self.open_files, self.watchdog, self.cache)
        self.read_into = reader.read_into
        self._lookahead = Lookahead(reader, self.cache, self.watchdog, slots)

    def call(self, path: str, call: Callable[[], T]) -> T:
        """Make a system call on the input, with the timeout and the retries."""

        def attempt() -> T:
            self.watchdog.refuse_if_stuck(path)
            return self.watchdog.call(path, call)

        require_worker_thread()
        return retrying(path, attempt, self.watchdog.timeout)

    def probe(self, file: InputFile) -> None:
        """Raise unless the file answers."""
        self.read_start(file, 1)

    def read_start(self, file: InputFile, most: int) -> bytes:
        data = bytearray(min(most, file.size))
        if data:
            self.read_into(file, 0, memoryview(data))
        return bytes(data)

    def stat(self, path: str) -> InputFile:
        return InputFile.from_stat(path, self.call(path, partial(self._status, path)))

    def _status(self, path: str) -> os.stat_result:
        """Stat a path, but refuse a link into our own mount, which would keep it busy for ever."""
        if self.mountpoint:
            if not stat.S_ISLNK((status := os.lstat(path)).st_mode):
                return status
            if walk("/", path, shut=self.mountpoint)[1] == self.mountpoint:
                raise InputError(path, "it is a link into the mount itself", errno.ELOOP)
        return os.stat(path)

    def list_directory(self, path: str) -> dict[str, InputFile | InputError]:
        """Return a directory's files, sorted by name, with symbolic links followed."""
        names, known = self.call(path, lambda: _list_directory(path))
        if known is None:
            self._lookahead.slow_directories.add(path)
        entries = known or {}
        others = [name for name in names if name not in entries]
        paths = [os.path.join(path, name) for name in others]
        entries.update(zip(others, _outcomes(self.stat, paths, _STATS_AT_ONCE), strict=True))
        return dict(sorted(entries.items()))

    def run(
        self,
        file: InputFile,
        job: Callable[Concatenate[H5, P], T],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T:
        """Run an h5py job (see `vfs.storage.h5jobs`) on a file that is unchanged throughout."""
        require_worker_thread()
        bound = partial(job, **kwargs) if kwargs else job
        attempt: Callable[[], T] = partial(self._lookahead.run, self.workers.run, file, bound, args)
        return retrying(file.path, attempt, self.watchdog.timeout)

    def run_without_file(self, label: str, job: Callable[..., T], *args: object) -> T:
        """Run a job that takes no open file. `label` stands for a path in its errors."""
        return self.run(InputFile.none(label), job, *args)

    def run_on_each(
        self,
        files: Sequence[InputFile],
        job: Callable[Concatenate[H5, P], T],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Iterator[T | InputError]:
        """Yield the job's result or error for each file, in order, using all workers."""
        require_worker_thread()
        self._lookahead.expect(files)
        # In our own process there is one worker: this thread, which may hold h5py's lock.
        return _outcomes(
            lambda file: self.run(file, job, *args, **kwargs), files, self.workers.size
        )

    def read_each(
        self, files: Sequence[InputFile], read: Callable[[InputFile], T]
    ) -> Iterator[T | InputError]:
        """Yield what `read` gives for each file, or its failure. It needs no worker process."""
        require_worker_thread()
        slow = self._lookahead.slow_directories
        is_slow = any(os.path.dirname(file.path) in slow for file in files[:1])
        return _outcomes(read, files, _STATS_AT_ONCE if is_slow else 1)

    def index_each(
        self,
        files: Sequence[InputFile],
        job: Callable[Concatenate[H5, P], T],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Iterator[T | InputError]:
        """Run a job on each file, and keep the results in the index cache.

        The results must be values that `index_codec` can encode.
        """
        require_worker_thread()
        if not files or not self.index_cache.keeps_any:
            yield from self.run_on_each(files, job, *args, **kwargs)
            return
        self._lookahead.expect(files)  # for later jobs too
        name = name_for(job, (args, kwargs), os.path.dirname(files[0].path))
        kept = self.index_cache.load(name)
        missing = [file for file in files if file not in kept]
        if not missing:
            yield from (kept[file].result for file in files)
            return
        bound = partial(job, **kwargs) if kwargs else job
        outcomes = self.run_on_each(missing, run_tracked, bound, args)
        index = Index()
        for position, file in enumerate(files, 1):
            outcome = (kept[file].result, False) if file in kept else next(outcomes)
            if not isinstance(outcome, InputError) and outcome[1]:
                index.add(file, outcome[0])
            # Before the last result, since a caller need not ask for more.
            if position == len(files) and index.files:
                renewed = {each.path for each in missing}
                for other, known in kept.items():
                    if other.path not in renewed:
                        index.add_encoded(other, known.encoded)
                self.index_cache.store(name, index)
            yield outcome if isinstance(outcome, InputError) else outcome[0]

    def close(self) -> None:
        self.workers.close()
        self.close_idle_files()

    def close_idle_files(self) -> None:
        # On a thread, since closing a file can block as reading it does.
        closed = self.watchdog.threads.submit(self.open_files.close_idle)
        wait([closed], timeout=1)


def _outcomes(work: Callable[[S], T], items: Sequence[S], threads: int) -> Iterator[T | InputError]:
    """Yield the result or error for each item, in order, working on several threads."""

    def outcome(item: S) -> T | InputError:
        try:
            return work(item)
        except InputError as error:
            return error.copy()

    if min(threads, len(items)) <= 1:
        yield from map(outcome, items)
        return
    pool = DaemonPool("runfs-index", threads)
    queued: deque[Future[T | InputError]] = deque()
    try:
        for item in items:
            queued.append(pool.submit(partial(outcome, item)))
            if len(queued) > _JOBS_QUEUED_AHEAD:
                yield queued.popleft().result()
        while queued:
            yield queued.popleft().result()
    finally:
        for future in queued:
            future.cancel()


def _list_directory(path: str) -> tuple[list[str], dict[str, InputFile | InputError] | None]:
    """Return the names and, on a local filesystem, the status of each regular file.

    Those need no timeout, since `stat` can't block there.
    """
    fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        is_local = instant_read_flags(fd) is not None
        with os.scandir(fd) as scan:
            entries = list(scan)
        known: dict[str, InputFile | InputError] = {}
        for entry in entries:
            # A link or a mount point may lead to another filesystem.
            if is_local and entry.is_file(follow_symlinks=False):
                full = os.path.join(path, entry.name)
                try:
                    known[entry.name] = InputFile.from_stat(full, entry.stat())
                except OSError as error:
                    if error.errno not in PASSING_ERRORS:
                        known[entry.name] = InputError(full, cause_of(error), error.errno)
        return [entry.name for entry in entries], known if is_local else None
    finally:
        os.close(fd)
