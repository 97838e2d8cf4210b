"""Indexes kept on disk between mounts. They are disposable: on any doubt, one is rebuilt.

One cache file holds one job's results for the files of one directory, each with the identity of
the file that it came from. It is replaced by a rename, so jobs that share the cache need no lock.
"""

import contextlib
import functools
import hashlib
import json
import logging
import os
import sys
import time
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from vfs.base.errors import cause_of, one_line
from vfs.base.linux import in_place_of
from vfs.base.options import Options
from vfs.base.version import VERSION
from vfs.storage.cache import MemoryCache
from vfs.storage.input_file import InputFile
from vfs.storage.timeouts import Watchdog

T = TypeVar("T")
log = logging.getLogger("runfs")

FORMAT = 1
MAX_BYTES = 256 * 2**20
_MAX_UNPACKED_BYTES = 64 * 2**20
_BYTES_PER_FILE = 8192  # what even a tiny file costs; this also bounds their number
_COARSE_CLOCK_SECONDS = 2


def cache_directory(options: Options) -> str | None:
    if options.no_cache:
        return None
    base = options.cache_dir
    if base is None:
        home = os.environ.get("XDG_CACHE_HOME", "")
        home = home if os.path.isabs(home) else os.path.expanduser("~/.cache")
        base = os.path.join(home, "runfs")
    # Users who are given the same --cache-dir still keep their indexes apart.
    return os.path.join(base, f"index-{os.geteuid()}") if os.path.isabs(base) else None


class Kept(NamedTuple):
    """A result from the index cache, with its encoded form for writing it back."""

    result: Any
    encoded: object


class Index:
    """The results to be written to the cache. Equal ones, as most of a run's are, are kept once."""

    def __init__(self) -> None:
        self.files: list[tuple[InputFile, int]] = []
        self._distinct: dict[str, int] = {}
        self._length = 0

    def add(self, file: InputFile, result: object) -> None:
        from vfs.storage.index_codec import encode

        if not _may_change_unseen(file):
            self.add_encoded(file, encode(result))

    def add_encoded(self, file: InputFile, encoded: object) -> None:
        if self._length < _MAX_UNPACKED_BYTES // 2:
            text = json.dumps(encoded)
            self._length += 0 if text in self._distinct else len(text)
            self.files.append((file, self._distinct.setdefault(text, len(self._distinct))))

    def as_json(self) -> str:
        return f'{{"files": {json.dumps(self.files)}, "results": [{",".join(self._distinct)}]}}'


class IndexCache:
    """The directory in which indexes are kept."""

    def __init__(
        self, directory: str | None, watchdog: Watchdog, memory: MemoryCache | None = None
    ) -> None:
        """Keep indexes in a directory or, where there is none, in `memory` if that is given."""
        self._memory = memory
        self.directory = directory
        self._watchdog = watchdog
        self._bytes_until_pruning = 0

    @property
    def keeps_any(self) -> bool:
        return bool(self.directory or self._memory)

    def keep_out_of(self, input_directory: str) -> None:
        """Turn the cache off if it lies in the input, as when a whole home directory is mounted."""
        real = self._attempt(os.path.realpath)
        if real and os.path.commonpath([real, input_directory]) == input_directory:
            self.directory = None

    def load(self, name: str) -> dict[InputFile, Kept]:
        """Return the cached results, by the identity that each file had."""
        from vfs.storage.index_codec import decode

        packed = self._attempt(lambda directory: _read_private(os.path.join(directory, name)))
        if self._memory and not self.directory:
            packed = self._memory.peek((self, name))
        if not packed:
            return {}
        try:
            unpacker = zlib.decompressobj()
            text = unpacker.decompress(packed, _MAX_UNPACKED_BYTES)
            if not unpacker.eof:  # only there has its checksum been verified
                return {}
            kept = json.loads(text)
            results = [Kept(decode(result), result) for result in kept["results"]]
            return {InputFile._make(file): results[index] for file, index in kept["files"]}
        except (zlib.error, ValueError, TypeError, LookupError, RecursionError):
            return {}

    def store(self, name: str, index: Index) -> None:
        text = index.as_json()
        if index.files and len(text) <= _MAX_UNPACKED_BYTES:
            packed = zlib.compress(text.encode(), 1)
            self._attempt(lambda directory: self._write(directory, name, packed))
            if self._memory and not self.directory:
                self._memory.put((self, name), packed, len(packed), pinned=True)

    def _attempt(self, work: Callable[[str], T]) -> T | None:
        """Do work on the cache directory. If that fails or hangs, go on without a cache."""
        directory = self.directory
        if directory is None:
            return None
        try:
            return self._watchdog.call(directory, lambda: work(directory))
        except OSError as error:
            log.info("%s", one_line(f"{directory}: {cause_of(error)}; indexes are not kept"))
            self.directory = None
            return None

    def _write(self, directory: str, name: str, packed: bytes) -> None:
        os.makedirs(directory, 0o700, exist_ok=True)
        if not _is_private(os.lstat(directory)):
            raise OSError("it is open to other users")
        with (
            contextlib.suppress(FileNotFoundError),  # another job has pruned it
            in_place_of(os.path.join(directory, name)) as temporary,
            open(temporary, "xb", opener=lambda p, flags: os.open(p, flags, 0o600)) as file,
        ):
            file.write(packed)
        self._bytes_until_pruning -= len(packed) + _BYTES_PER_FILE
        if self._bytes_until_pruning < 0:
            self._bytes_until_pruning = MAX_BYTES // 8
            _prune(directory, MAX_BYTES - self._bytes_until_pruning)


def name_for(job: Callable[..., object], arguments: object, directory: str) -> str:
    code = _code_version(os.path.dirname(sys.modules[job.__module__].__file__ or ""))
    key = (FORMAT, VERSION, code, job.__module__, job.__qualname__, arguments, directory)
    return hashlib.sha256(ascii(key).encode()).hexdigest()[:32]


@functools.cache
def _code_version(job_directory: str) -> list[tuple[str, int, int]]:
    """Return the sizes and times of the jobs' modules, which tell installations apart."""
    shared = os.path.join(os.path.dirname(os.path.dirname(__file__)), "hdf5")
    return sorted(
        (entry.name, entry.stat().st_size, entry.stat().st_mtime_ns)
        for directory in (job_directory, shared)
        for entry in os.scandir(directory)
        if entry.name.endswith(".py")
    )


def _may_change_unseen(file: InputFile) -> bool:
    """Return whether the file is so new that a coarse clock could hide another change."""
    is_coarse = file.mtime_ns % 10**9 == 0
    return is_coarse and abs(time.time() - file.mtime_ns / 1e9) < _COARSE_CLOCK_SECONDS


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & 0o077


def _read_private(path: str) -> bytes:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        return b""
    with open(fd, "rb") as file:
        if not _is_private(os.fstat(fd)):
            return b""
        with contextlib.suppress(OSError):
            os.utime(fd)  # pruning goes by this
        return file.read(_MAX_UNPACKED_BYTES)


def _prune(directory: str, most_bytes: int) -> None:
    """Remove the least recently used files."""
    found = []
    for entry in os.scandir(directory):
        with contextlib.suppress(FileNotFoundError):
            status = entry.stat(follow_symlinks=False)
            found.append((status.st_mtime_ns, status.st_size + _BYTES_PER_FILE, entry.path))
    for _, nbytes, path in sorted(found, reverse=True):
        most_bytes -= nbytes
        if most_bytes < 0:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
