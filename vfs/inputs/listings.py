"""The directory listings that a snapshot was made from, and whether they are still current."""

import os
import pickle
import threading
import time
import zlib
from collections.abc import Callable, Mapping
from functools import partial

from vfs.base.errors import InputError, StillWritten, is_transient
from vfs.base.options import Options
from vfs.inputs.waiting import History, Waiting, let_finished_files_rest
from vfs.storage.blocking import require_worker_thread
from vfs.storage.input_file import InputFile
from vfs.storage.storage import Storage

Entries = Mapping[str, InputFile | InputError]

_MOST_BYTES = 16 * 2**20
_CLOCK_SLACK_NS = 10**9  # some filesystems keep whole seconds


class Listings:
    """Each directory's entries as a snapshot first saw them, and other files that it looked for.

    They are compressed, and kept outside the memory cache. Whatever that cache drops is therefore
    rebuilt from the same files, and a tree never mixes two states of a directory. Past about half a
    million entries, only a hash is kept of the directories that were listed first.
    """

    def __init__(
        self, storage: Storage, options: Options, earlier: "Listings | None" = None
    ) -> None:
        history = earlier.waiting.history if earlier else History()
        self.waiting: Waiting = Waiting(storage, options, history)
        self._storage = storage
        self._options = options
        self._began_ns = time.time_ns()
        self._packed: dict[str, bytes] = {}
        self._hashes: dict[str, int | None] = {}  # None where it couldn't be listed
        self.statuses: dict[str, InputFile | None] = {}
        self._nbytes = 0
        self._lock = threading.Lock()
        # True once the snapshot is in use. From then on, only programs' lookups list directories.
        self.serves_programs = False
        # The files that HDF5 links lead to, where no listing covers them.
        self._targets: set[str] = earlier._targets.copy() if earlier else set()
        for path in self._targets:
            _or_none(self.status, path)

    def of(self, path: str) -> Entries:
        """Return a directory's entries as first seen. Only those that didn't answer are retried."""
        require_worker_thread()
        packed = self._packed.get(path)
        if packed is None:
            try:
                listed = self._list_at_rest(path)
            except InputError:
                self._hashes.setdefault(path, None)
                raise
            self._hashes.setdefault(path, _hash(listed))
            self.waiting.expect(listed)
            ours = _pack(listed)
            packed = self._keep(path, ours)
            if packed is ours:
                return listed
        entries: dict[str, InputFile | InputError] = pickle.loads(zlib.decompress(packed))
        retry_paths = {
            name: entry.path
            for name, entry in entries.items()
            if isinstance(entry, InputError) and is_transient(entry)
        }
        for name, entry_path in retry_paths.items():
            try:
                entries[name] = self._storage.stat(entry_path)
            except InputError as error:
                entries[name] = error.copy()
        if retry_paths:
            self.amend(path, entries)
        return entries

    def status(self, path: str) -> InputFile:
        """Stat a file outside the listed directories, and remember the result for `are_current`."""
        found = None
        try:
            found = self._storage.stat(path)
            return found
        finally:
            self.statuses.setdefault(path, found)

    def are_current(self) -> bool:
        """Return whether every listed directory, remembered file and link's target is the same."""
        statuses, hashes = self.statuses.copy().items(), self._hashes.copy().items()
        targets = {path for paths in self._storage.linked.copy().values() for path in paths}
        are_followed = [self._follow_target(path) for path in targets]
        return (
            not (self.waiting.is_overdue or self.waiting.has_one_settled())
            and all(are_followed)
            and all(_or_none(self._storage.stat, path) == seen for path, seen in statuses)
            and all(_or_none(lambda p: _hash(self._list(p)), path) == seen for path, seen in hashes)
        )

    def amend(self, path: str, entries: Entries) -> None:
        """Replace a stored listing, after entries that didn't answer have done so."""
        packed = _pack(entries)
        with self._lock:
            if (before := self._packed.get(path)) is not None:
                self._packed[path] = packed
                self._nbytes += len(packed) - len(before)

    def _follow_target(self, path: str) -> bool:
        """Remember a file that an HDF5 link leads to. Return False if it may have changed already.

        It is met only after it was read, so it must not have changed since the snapshot began.
        """
        if path in self._targets or os.path.dirname(path) in self._hashes:
            return True
        self._targets.add(path)
        _or_none(self.status, path)
        try:
            changed_ns = self._storage.call(path, partial(_last_change_ns, path))
        except InputError:
            return True  # its status changes once it answers
        return changed_ns < self._began_ns - _CLOCK_SLACK_NS

    def _list_at_rest(self, path: str) -> Entries:
        """List a directory. If a lookup finds files changing there, first wait as mounting does.

        That is done once for each directory, or a busy writer would hold up every lookup.
        """
        listed = self._list(path)
        is_changing = any(isinstance(entry, StillWritten) for entry in listed.values())
        if not (is_changing and self.serves_programs) or path in self.waiting.history.waited_in:
            return listed
        let_finished_files_rest(self._options)
        self.waiting.history.waited_in.add(path)
        return self._list(path)

    def _list(self, path: str) -> Entries:
        return self.waiting.settled(self._storage.list_directory(path))

    def _keep(self, path: str, packed: bytes) -> bytes:
        """Store a packed listing and return it, or return the one that another thread stored."""
        with self._lock:
            if (theirs := self._packed.get(path)) is not None:
                return theirs
            self._nbytes += _size_of(path, packed)
            while self._packed and self._nbytes > _MOST_BYTES:
                oldest = next(iter(self._packed))
                self._nbytes -= _size_of(oldest, self._packed.pop(oldest))
            self._packed[path] = packed
            return packed


def _last_change_ns(path: str) -> int:
    """Return a file's change time or, if it isn't there, that of the nearest directory above."""
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return os.stat(path).st_ctime_ns


def _or_none(look: Callable[[str], object], path: str) -> object:
    try:
        return look(path)
    except InputError:
        return None


def _hash(entries: Entries) -> int:
    return hash(tuple(str(e) if isinstance(e, InputError) else e for e in entries.values()))


def _size_of(path: str, packed: bytes) -> int:
    return 150 + len(path) + len(packed)


def _pack(entries: Entries) -> bytes:
    return zlib.compress(pickle.dumps(dict(entries)))
