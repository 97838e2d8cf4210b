"""Runs a job on an HDF5 file with h5py, in a worker or in the calling process.

A job is a module-level function whose first argument is the open `h5py.File`, and whose other
arguments and result can be pickled. Its module takes `h5py` from here, which imports it on first
use. So a process that only hands jobs to workers saves that time and memory.
"""

import contextlib
import errno
import importlib
import itertools
import math
import os
import re
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias, TypeVar, cast

from vfs.base.errors import BadData, InputChanged, InputError, cause_of
from vfs.storage.input_file import InputFile, SwmrCheckpoint

T = TypeVar("T")
H5: TypeAlias = Any  # an object of h5py's, which has no type annotations
Pages: TypeAlias = dict[int, bytes]  # pages of a file, by their number

TRUNCATED = "truncated"  # how the cause begins for such a file
PAGE_BYTES = 2**16
_MOST_PAGES_READ = 256
_CLAIMED_SIZE = 2**60
_READ_ONLY, _SWMR_READ = 0, 0x40
# In HDF5's superblock, which has a writer's marks from its version 3 on.
_VERSION_AT, _MARKS_AT = 8, 11
HEAD_BYTES = _MARKS_AT + 1
OPEN_FOR_WRITING, OPEN_FOR_SWMR = 1, 4
# Enough to tell another run of a program from this one, and quick to read for every job.
_CHECKPOINTS, _CHECKPOINT_VALUES, _CHECKPOINT_CHUNK_BYTES, _OBJECTS_SEARCHED = (
    8,
    64,
    16 * 2**20,
    500,
)
# Whether to lock, and whether to go on where locks are off. A lock would make the simulation that
# writes a file fail, but HDF5 insists on the settings with which this program has it open already.
_LOCKINGS = ((False, False), (True, True), (True, False), (False, True))
_BAD_LINK_TARGET = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG)
# On opening a file, HDF5 makes calls whose errno it doesn't report.
_UNEXPLAINED_FAULT = re.compile(r"can't retrieve (stat info|real path)|st_dev fields changed")


@dataclass(frozen=True)
class PrefetchedJob:
    """A job, with the pages of its file that were prefetched for it.

    Running it gives the job's result and the numbers of the pages that it read.
    """

    job: Callable[..., Any]
    prefetched: Pages = field(compare=False)

    def __call__(self, file: H5, *args: Any) -> tuple[Any, list[int]]:
        """Run the job on the file itself, when the prefetched pages were of no use."""
        return self.job(file, *args), [0]


class _FileObject(ABC):
    """A Python object that h5py reads in place of a file. It follows no link to other files."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._position = 0
        self._is_open = False
        self._failure: Exception | None = None

    @abstractmethod
    def read_at(self, offset: int, length: int) -> bytes: ...

    def open_in_hdf5(self) -> H5:
        handle = h5py.File(self, "r", rdcc_nbytes=0)
        self._is_open = True
        return handle

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, length: int) -> bytes:
        # HDF5 would open any linked file through this same object, starting with its header.
        if self._is_open and self._position == 0:
            self._failure = BadData("links out of a truncated file are not followed")
        self.check_no_failure()
        data = self.read_at(self._position, length)
        self._position += length
        return data

    def check_no_failure(self) -> None:
        """Raise a read's error, which HDF5 may have hidden behind fill values."""
        if self._failure:
            raise self._failure


class _TruncatedFile(_FileObject):
    """A truncated file as HDF5 must see it, so that what lies before the cut can be read.

    HDF5 refuses a file that is shorter than its header says, and if made to open one it reads zeros
    past the end. This claims to be long enough, and fails every read that meets the cut.
    """

    def __init__(self, fd: int) -> None:
        super().__init__(_CLAIMED_SIZE)
        self._fd = fd

    def read_at(self, offset: int, length: int) -> bytes:
        data = os.pread(self._fd, length, offset)
        if len(data) < length:
            raise BadData("what is needed lies past the point where the file is truncated")
        return data


class _PrefetchedFile(_FileObject):
    """A file of which some pages are prefetched. It is opened only if another is needed."""

    def __init__(self, file: InputFile, prefetched: Pages) -> None:
        super().__init__(file.size)
        self.pages_read: Pages = {}
        self._file = file
        self._prefetched = prefetched
        self._fd: int | None = None

    def read_at(self, offset: int, length: int) -> bytes:
        first, skip = divmod(offset, PAGE_BYTES)
        try:
            pages = list(map(self._page, range(first, -(-(offset + length) // PAGE_BYTES))))
            return b"".join(pages)[skip : skip + length]
        except (OSError, BadData) as error:
            self._failure = error
            raise

    def _page(self, number: int) -> bytes:
        data = self.pages_read.get(number) or self._prefetched.get(number)
        if data is None:
            if len(self.pages_read) >= _MOST_PAGES_READ:
                raise BadData("too much of it is needed")
            if self._fd is None:
                self._file.check_unchanged(os.stat(self._file.path))
                self._fd = os.open(self._file.path, os.O_RDONLY)
            data = os.pread(self._fd, PAGE_BYTES, number * PAGE_BYTES)
            self._file.check_unchanged(os.fstat(self._fd))
            if len(data) != min(PAGE_BYTES, self._size - number * PAGE_BYTES):
                raise BadData("short read")
        self.pages_read[number] = data
        return data

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)


class _LazyH5py:
    """The h5py module, imported at the first use of one of its names."""

    def __getattr__(self, name: str) -> Any:
        value = getattr(importlib.import_module("h5py"), name)
        setattr(self, name, value)
        return value


h5py: Any = _LazyH5py()


def h5py_lock() -> AbstractContextManager[object]:
    """Return the reentrant lock that h5py holds during each call, also to a file object."""
    lock: AbstractContextManager[object] = h5py._objects.phil
    return lock


def holds_h5py_lock() -> bool:
    """Return whether the calling thread has h5py's lock, as when h5py reads a merged file.

    Such a thread must not wait for another thread's job.
    """
    lock = getattr(sys.modules.get("h5py._objects"), "phil", None)
    return lock is not None and bool(lock._is_owned())


def system_errno(error: BaseException) -> int | None:
    """Return the errno behind an error of h5py's, which may show only in its text."""
    if isinstance(error, MemoryError):
        return errno.ENOMEM
    if isinstance(error, BadData):
        return None
    if _UNEXPLAINED_FAULT.search(str(error)):
        return errno.EIO
    match = re.search(r"errno = (\d+), error message", str(error))
    code = int(match[1]) if match else error.errno if isinstance(error, OSError) else None
    # EINVAL comes of reading at an address that the file gives and no file can have.
    return code if code and code != errno.EINVAL else None


def reraise_unless_damage(error: BaseException) -> None:
    """Raise an error of the storage, so that a job doesn't take it for a corrupt file."""
    if (code := system_errno(error)) and code not in _BAD_LINK_TARGET:
        raise error


def damage_cause(error: BaseException) -> str:
    """Return h5py's reason for an error, in a user's words where it is a common one."""
    cause = cause_of(error)
    if "file signature not found" in cause:
        return "not an HDF5 file"
    if "already open for write" in cause:
        return (
            "it is marked as open for writing, so it can't be read safely; wait until its writer "
            "closes it, or if that has died, run h5clear -s on it"
        )
    if match := re.search(r"truncated file: eof = (\d+).*stored_eof = (\d+)", cause):
        return f"{TRUNCATED}: {match[1]} of {match[2]} bytes are there"
    return cause.replace("synchronously ", "")[:300]


class _JobState(threading.local):
    def __init__(self) -> None:
        self.other_files: set[str | None] = set()


_job = _JobState()


def note_other_file(path: str | None = None) -> None:
    """Say that the running job's result depends on another file, or on the absence of one."""
    _job.other_files.add(path)


def other_files_met() -> frozenset[str]:
    """Return the other files that this thread's latest job depended on."""
    return frozenset(filter(None, _job.other_files))


def run_tracked(file: H5, job: Callable[..., T], args: tuple[Any, ...]) -> tuple[T, bool]:
    """Run a job, and return its result and whether that depends on this file alone."""
    return job(file, *args), not _job.other_files


def with_file_access(open_with: Callable[[H5], T]) -> T:
    """Open something with the first list of file access properties that HDF5 accepts for it."""
    *earlier, last = _LOCKINGS
    for locking in earlier:
        try:
            return open_with(_file_access(locking))
        except (OSError, KeyError) as error:
            if "flag values don't match" not in str(error):
                raise
    return open_with(_file_access(last))


def _file_access(locking: tuple[bool, bool]) -> H5:
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_file_locking(*locking)
    access.set_cache(0, 0, 0, 0)  # of chunks
    return access


def open_hdf5(path: str, flags: int = _READ_ONLY) -> H5:
    """Open an `h5py.File` for reading, with no lock and no chunk cache."""
    return h5py.File(with_file_access(partial(h5py.h5f.open, os.fsencode(path), flags)))


def writer_marks(head: bytes | bytearray) -> int | None:
    """Return the writer's flags in a superblock, or None if its version has none."""
    marks = head[_MARKS_AT] & (OPEN_FOR_WRITING | OPEN_FOR_SWMR)
    return marks if head[_VERSION_AT] >= 3 else None


def take_checkpoints(file: H5) -> tuple[SwmrCheckpoint, ...]:
    """Record the first values of some growing datasets of a SWMR file. This is a job."""
    found: list[tuple[int, SwmrCheckpoint]] = []
    visits = itertools.count()

    def visit(path: str, dataset: H5) -> bool | None:
        if isinstance(dataset, h5py.Dataset) and dataset.chunks and None in dataset.maxshape:
            cost = math.prod(dataset.chunks) * dataset.dtype.itemsize
            if dataset.size and dataset.dtype.kind in "iuf" and cost <= _CHECKPOINT_CHUNK_BYTES:
                with contextlib.suppress(OSError):  # its readers will meet the error
                    values = _first_values(dataset, _CHECKPOINT_VALUES)
                    # Fill values at the end may have yet to be written.
                    is_written = (values != dataset.fillvalue) & (values == values)
                    if count := len(is_written.tobytes().rstrip(b"\0")):
                        found.append(
                            (cost, SwmrCheckpoint(path, dataset.shape, values[:count].tobytes()))
                        )
        return len(found) > 2 * _CHECKPOINTS or next(visits) > _OBJECTS_SEARCHED or None

    file.visititems(visit)
    cheapest = sorted(found)[:_CHECKPOINTS]
    return tuple(each for cost, each in cheapest if cost <= max(cheapest[0][0], 2**20))


def _first_values(dataset: H5, count: int) -> H5:
    return dataset[(0,) * (dataset.ndim - 1) + (slice(count),)]


def _still_holds(file: H5, checkpoint: SwmrCheckpoint) -> bool:
    path, least_shape, first = checkpoint
    dataset = file.get(os.fsencode(path))
    shape = getattr(dataset, "shape", None) or ()
    if len(shape) != len(least_shape) or any(map(int.__lt__, shape, least_shape)):
        return False
    count = len(first) // dataset.dtype.itemsize if first else 0
    return not first or bool(_first_values(dataset, count).tobytes() == first)


def open_input(file: InputFile) -> H5:
    """Open an input file. A growing one is opened in SWMR mode, and its checkpoints verified."""
    if file.checkpoints is None:
        return open_hdf5(file.path)
    note_other_file()  # so that no result is kept on disk
    with contextlib.ExitStack() as opened:
        handle = opened.enter_context(open_hdf5(file.path, _SWMR_READ))
        if not all(_still_holds(handle, each) for each in file.checkpoints):
            cause = "rewritten since it was indexed; refresh or open it anew"
            raise InputChanged(file.path, cause)
        opened.pop_all()
    return handle


def _run_on_prefetched(file: InputFile, job: PrefetchedJob, args: tuple[Any, ...]) -> Any:
    with (
        contextlib.closing(_PrefetchedFile(file, job.prefetched)) as pages,
        pages.open_in_hdf5() as handle,
    ):
        # HDF5 heeds the marks only in a file that it opens by name.
        if writer_marks(pages.read_at(handle.userblock_size, HEAD_BYTES)):
            raise BadData("a writer has it open")
        result = job.job(handle, *args)
    pages.check_no_failure()
    if _job.other_files:
        raise BadData("it depends on another file")
    return result, list(pages.pages_read)


class JobRunner:
    """Runs jobs one at a time, and keeps the last file open for the next."""

    def __init__(self) -> None:
        self._file: InputFile | None = None
        self._handle: H5 = None
        self._fd = -1
        self._truncated: _TruncatedFile | None = None
        self._opened = contextlib.ExitStack()

    def run(self, file: InputFile, job: Callable[..., T], args: tuple[Any, ...]) -> T:
        """Run a job. Raise `InputError`, or a plain OSError for a failed system call."""
        _job.other_files.clear()
        if isinstance(job, PrefetchedJob):
            self.close()
            # Links, damage and faults are all left to a run on the file itself.
            with contextlib.suppress(Exception):
                return cast(T, _run_on_prefetched(file, job, args))
            _job.other_files.clear()
        try:
            if file == InputFile.none(file.path):
                return job(*args)
            if self._file != file or file.checkpoints is not None:
                self._open(file)
            try:
                return job(self._handle, *args)
            finally:
                # Also after a failure: a change is the better explanation of it.
                file.check_unchanged(os.fstat(self._fd))
                if self._truncated:
                    self._truncated.check_no_failure()
        except Exception as error:
            self.close()
            if isinstance(error, InputError):
                raise
            if code := system_errno(error):
                raise OSError(code, os.strerror(code)) from error
            raise InputError(file.path, damage_cause(error)) from error

    def close(self) -> None:
        self._file = self._handle = self._truncated = None
        self._opened.close()

    def _open(self, file: InputFile) -> None:
        self.close()
        file.check_unchanged(os.stat(file.path))
        if file.is_truncated:
            self._fd = os.open(file.path, os.O_RDONLY)
            self._opened.callback(os.close, self._fd)
            self._truncated = _TruncatedFile(self._fd)
            self._handle = self._opened.enter_context(self._truncated.open_in_hdf5())
        else:
            self._handle = self._opened.enter_context(open_input(file))
            self._fd = self._handle.id.get_vfd_handle()
        self._file = file
