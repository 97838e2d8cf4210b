"""What a snapshot has seen of its input, and whether that still holds."""

import pickle
import threading
import zlib
from collections.abc import Callable, Mapping

from vfs.base.errors import InputError, is_transient
from vfs.base.options import Options
from vfs.inputs.waiting import Waiting
from vfs.storage.blocking import require_worker_thread
from vfs.storage.input_file import InputFile
from vfs.storage.storage import Storage

Entries = Mapping[str, InputFile | InputError]

_MOST_BYTES = 16 * 2**20


class Listings:
    """Each directory's entries as a snapshot first saw them, and other files that it looked for.

    They are compressed, and outside the memory cache: whatever that drops is made again from the
    same files, so that a tree doesn't mix two states of a directory. Past half a million entries or
    so, only a hash is kept of the directories that were met first.
    """

    def __init__(self, storage: Storage, options: Options) -> None:
        self.waiting = Waiting(storage, options)
        self._storage = storage
        self._packed: dict[str, bytes] = {}
        self._hashes: dict[str, int | None] = {}  # None where it couldn't be listed
        self.statuses: dict[str, InputFile | None] = {}
        self._nbytes = 0
        self._lock = threading.Lock()

    def of(self, path: str) -> Entries:
        """Only an entry that didn't answer is looked at again."""
        require_worker_thread()
        if (packed := self._packed.get(path)) is None:
            try:
                listed = self._list(path)
            except InputError:
                self._hashes.setdefault(path, None)
                raise
            self._hashes.setdefault(path, _hash(listed))
            self.waiting.expect(listed)
            ours = _pack(listed)
            if (packed := self._keep(path, ours)) is ours:
                return listed
        entries: dict[str, InputFile | InputError] = pickle.loads(zlib.decompress(packed))
        awaited = {
            n: e.path for n, e in entries.items() if isinstance(e, InputError) and is_transient(e)
        }
        for name, entry_path in awaited.items():
            try:
                entries[name] = self._storage.stat(entry_path)
            except InputError as error:
                entries[name] = error.copy()
        if awaited:
            self.amend(path, entries)
        return entries

    def status(self, path: str) -> InputFile:
        """Of a file that may lie in no listed directory."""
        found = None
        try:
            return (found := self._storage.stat(path))
        finally:
            self.statuses.setdefault(path, found)

    def are_current(self) -> bool:
        """Whether looking again gives the same."""
        statuses, hashes = self.statuses.copy().items(), self._hashes.copy().items()
        return (
            not self.waiting.is_overdue
            and all(_or_none(self._storage.stat, path) == seen for path, seen in statuses)
            and all(_or_none(lambda p: _hash(self._list(p)), path) == seen for path, seen in hashes)
        )

    def amend(self, path: str, entries: Entries) -> None:
        """For when entries that didn't answer have done so."""
        packed = _pack(entries)
        with self._lock:
            if (before := self._packed.get(path)) is not None:
                self._packed[path] = packed
                self._nbytes += len(packed) - len(before)

    def _list(self, path: str) -> Entries:
        return self.waiting.settled(self._storage.list_directory(path))

    def _keep(self, path: str, packed: bytes) -> bytes:
        """What another thread kept, if it was first."""
        with self._lock:
            if (theirs := self._packed.get(path)) is not None:
                return theirs
            self._nbytes += _weigh(path, packed)
            while self._packed and self._nbytes > _MOST_BYTES:
                oldest = next(iter(self._packed))
                self._nbytes -= _weigh(oldest, self._packed.pop(oldest))
            self._packed[path] = packed
            return packed


def _or_none(look: Callable[[str], object], path: str) -> object:
    try:
        return look(path)
    except InputError:
        return None


def _hash(entries: Entries) -> int:
    return hash(tuple(str(e) if isinstance(e, InputError) else e for e in entries.values()))


def _weigh(path: str, packed: bytes) -> int:
    return 150 + len(path) + len(packed)


def _pack(entries: Entries) -> bytes:
    return zlib.compress(pickle.dumps(dict(entries)))
