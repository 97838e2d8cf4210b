"""The pool of h5py workers.

h5py holds one lock, and the GIL while it opens or walks a file, and a damaged file can hang or
crash it. So it runs in other processes, which are replaced when that happens. A file is with one
worker at a time, so that one stuck file can't take them all.
"""

import contextlib
import errno
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from vfs.base import linux
from vfs.base.errors import InputError, InputUnavailable
from vfs.base.options import Options
from vfs.storage.descriptors import OpenFiles
from vfs.storage.h5jobs import JobRunner, h5py_lock, other_files_met
from vfs.storage.input_file import InputFile
from vfs.storage.timeouts import Watchdog
from vfs.storage.worker_process import Worker, WorkerLost

T = TypeVar("T")

# A worker's share of the open-file bound: the file, and one that it links to.
SLOTS_PER_WORKER = 2
# Two even on one CPU, so that a stuck file leaves one for the others.
_USUAL_WORKERS, _MAX_WORKERS = 2, 4
_WORKER_BYTES = 32 * 2**20
_REMEMBERED_FAILURES = 1000
_AT_ONCE_SECONDS = 0.1
# What a process brings on itself. Any other signal was sent to it.
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT)


def worker_count(options: Options, slots: int) -> int:
    affordable = _USUAL_WORKERS + options.memory // (4 * _WORKER_BYTES)
    wanted = min(max(options.thread_count, _USUAL_WORKERS), _MAX_WORKERS, affordable)
    return min(wanted, slots // (2 * SLOTS_PER_WORKER))


def memory_of_further_workers(count: int) -> int:
    """Return the share of --memory that goes to the workers beyond the usual two."""
    return max(0, count - _USUAL_WORKERS) * _WORKER_BYTES


class _BlamelessLoss(Exception):
    """A worker died that was older than its job, so a signal or another file may be the cause."""


class LinkedFiles(dict[str, frozenset[str]]):
    """Maps a file's path to the other files that jobs on it have opened. Most have none."""

    def note(self, path: str, others: frozenset[str]) -> None:
        if others:
            self[path] = self.get(path, frozenset()) | others


class InProcess:
    """Runs jobs in the calling process, for use as a library. Nothing guards against HDF5."""

    size = 1

    def __init__(self, open_files: OpenFiles) -> None:
        self.linked = LinkedFiles()
        self._open_files = open_files

    def run(self, file: InputFile, job: Callable[..., T], args: tuple[Any, ...]) -> T:
        # Closed after each job: an open handle would stop the program from writing the file.
        with h5py_lock():
            runner = JobRunner()
            self._open_files.reserve(SLOTS_PER_WORKER, file.path)
            try:
                return runner.run(file, job, args)
            finally:
                self.linked.note(file.path, other_files_met())
                runner.close()
                self._open_files.release(SLOTS_PER_WORKER)

    def start(self) -> None:
        """Do nothing, since there is no worker to start."""

    def start_afresh(self, tries_failures_again: bool) -> None:
        """Do nothing, since no file or failure is remembered."""

    def close(self) -> None:
        """Do nothing, since no file stays open."""


class WorkerPool:
    """Runs jobs in worker processes, and decides whether a worker's death is a file's fault."""

    def __init__(
        self,
        size: int,
        open_files: OpenFiles,
        watchdog: Watchdog,
        probe: Callable[[InputFile], None],
    ) -> None:
        self.size = size
        self.linked = LinkedFiles()
        self._open_files = open_files
        self._watchdog = watchdog
        self._probe = probe
        self._workers: set[Worker] = set()
        self._idle: list[Worker] = []
        self._busy_paths: set[str] = set()
        self._fatal_jobs: dict[tuple[InputFile, object, str], tuple[str, int | None]] = {}
        self._changed = threading.Condition()

    def start(self) -> None:
        """Start the workers ahead of their first job."""
        with self._changed:
            while len(self._idle) + len(self._busy_paths) < self.size:
                self._rest(self._spawn(""))

    def run(self, file: InputFile, job: Callable[..., T], args: tuple[Any, ...]) -> T:
        is_repeated = False
        while True:  # at most until a worker was started for this job
            with contextlib.suppress(_BlamelessLoss):
                with self._turn(file.path, prefer_new=is_repeated) as worker:
                    if not self._watchdog.stuck_paths:
                        return self._run_on(worker, file, job, args)
                # Where one file is on tape, more are. Only threads can wait for them all at once.
                self._probe(file)
                with self._turn(file.path, prefer_new=is_repeated) as worker:
                    return self._run_on(worker, file, job, args)
            is_repeated = True

    def _run_on(
        self, worker: Worker, file: InputFile, job: Callable[..., T], args: tuple[Any, ...]
    ) -> T:
        if self._fatal_jobs and (failure := self._fatal_jobs.get((file, job, repr(args)))):
            raise InputError(file.path, *failure)
        is_new = not worker.has_waited
        try:
            result: T = worker.run(file, job, args, self._watchdog.timeout)
        except WorkerLost as lost:
            if not (lost.timed_out or is_new):
                self._discard(worker)
                raise _BlamelessLoss from None
            raise self._explain_loss(worker, lost, (file, job, repr(args))) from None
        except KeyboardInterrupt:
            self._discard(worker)  # its answer would go to the next job
            raise
        finally:
            self.linked.note(file.path, worker.other_files_met)
        return result

    def start_afresh(self, tries_failures_again: bool) -> None:
        """Close the files of idle workers, and optionally forget which jobs were fatal."""
        with self._changed:
            if tries_failures_again:
                self._fatal_jobs.clear()
            for worker in self._idle:
                worker.close_file()

    def close(self) -> None:
        with self._changed:
            workers = list(self._workers)
            self._idle.clear()
        for worker in workers:
            self._discard(worker)
        for worker in workers:
            with contextlib.suppress(subprocess.TimeoutExpired):
                worker.process.wait(0.5)

    @contextlib.contextmanager
    def _turn(self, path: str, *, prefer_new: bool) -> Iterator[Worker]:
        with self._changed:
            # Bounded, since every job ahead of this one has a timeout.
            while path in self._busy_paths or len(self._busy_paths) >= self.size:
                self._watchdog.refuse_if_stuck(path)
                self._changed.wait(self._watchdog.timeout)
            self._watchdog.refuse_if_stuck(path)
            self._busy_paths.add(path)
            worker = next((w for w in self._idle if w.last_path == path), None)
            worker = worker or next(iter(self._idle), None)
            if prefer_new and len(self._idle) + len(self._busy_paths) <= self.size:
                worker = None
            if worker:
                self._idle.remove(worker)
        try:
            worker = worker or self._spawn(path)
            yield worker
        finally:
            with self._changed:
                self._busy_paths.remove(path)
                if worker is not None and worker in self._workers:
                    self._rest(worker)
                self._changed.notify_all()

    def _rest(self, worker: Worker) -> None:
        worker.has_waited = True
        self._idle.append(worker)

    def _spawn(self, for_path: str) -> Worker:
        self._open_files.reserve(SLOTS_PER_WORKER, for_path)
        try:
            worker = Worker()
        except BaseException:
            self._open_files.release(SLOTS_PER_WORKER)
            raise
        with self._changed:
            self._workers.add(worker)
        return worker

    def _discard(self, worker: Worker, stuck_path: str | None = None) -> None:
        with self._changed:
            if worker not in self._workers:
                return
            self._workers.remove(worker)
        worker.kill()
        gone = self._watchdog.threads.submit(lambda: self._bury(worker, stuck_path))
        if stuck_path:
            self._watchdog.stuck_until(stuck_path, gone)

    def _bury(self, worker: Worker, stuck_path: str | None) -> None:
        """Free a killed worker's slots once it is gone and the file that it waited for answers."""
        try:
            killed = time.monotonic()
            if stuck_path:
                linux.release_memory_of(worker.process.pid)
            worker.process.wait()
            if stuck_path:
                with open(stuck_path, "rb", buffering=0) as probe:
                    probe.read(1)
        finally:
            self._open_files.release(SLOTS_PER_WORKER)
        # A wait that the kill ended, as on NFS, says nothing of the bytes that were asked for.
        if stuck_path and time.monotonic() - killed < _AT_ONCE_SECONDS:
            time.sleep(self._watchdog.timeout)

    def _explain_loss(
        self, worker: Worker, lost: WorkerLost, job: tuple[InputFile, object, str]
    ) -> OSError:
        path = job[0].path
        was_computing = lost.timed_out and worker.is_computing()
        was_waiting = lost.timed_out and worker.is_ready and not was_computing
        self._discard(worker, path if was_waiting else None)
        if was_waiting:
            return self._watchdog.no_answer(path)
        status = 0 if lost.timed_out else worker.process.wait(self._watchdog.timeout)
        if status < 0 and -status not in _CRASHES:
            return OSError(errno.EAGAIN, "the HDF5 worker was killed")  # worth another attempt
        if not worker.is_ready:
            return InputUnavailable(path, "the HDF5 worker didn't start; is h5py installed?")
        code = None
        if was_computing:
            # It may only be slow, so this doesn't count as damage, which shortens listings.
            cause = f"HDF5 hangs on it (no result in {self._watchdog.timeout:g} s)"
            code = errno.ETIME
        else:
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            cause = f"HDF5 crashes on it ({how})"
        if len(self._fatal_jobs) >= _REMEMBERED_FAILURES:
            self._fatal_jobs.clear()
        self._fatal_jobs[job] = cause, code
        return InputError(path, cause, code)
