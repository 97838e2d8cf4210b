"""The storage and the recently indexed inputs that all trees of one process share.

A digest lets one process tell that it sees the files that another saw.
"""

import hashlib
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable

from vfs.api.request import Request, as_python_error
from vfs.base.errors import InputChanged, InputError, InputUnavailable, RunfsError
from vfs.base.options import Options
from vfs.storage.input_file import InputFile
from vfs.storage.storage import Storage
from vfs.tree.snapshot import LiveTree, Snapshot, open_tree

_SNAPSHOTS_KEPT = 16


def digest_of(files: Iterable[InputFile], *more: bytes) -> bytes:
    """Return a digest that is equal in every process, on every machine that shares the files."""
    identities = sorted({(f.path, f.inode, f.size, f.mtime_ns) for f in files})
    digest = hashlib.blake2b(ascii(identities).encode(), digest_size=16)
    for part in more:
        digest.update(b"%d:%b" % (len(part), part))
    return digest.digest()


def shared_files(snapshot: Snapshot, files: Iterable[InputFile]) -> list[InputFile]:
    """Return the files without those that options name, of which each machine may have a copy."""
    named = snapshot.context.options.input_files
    return [file for file in files if file.path not in named]


def mismatch(snapshot: Snapshot, cause: str) -> InputError:
    """Return the error for unexpected files, or for one that didn't answer and so explains it."""
    return _passing_failure(snapshot) or InputChanged(snapshot.input, cause)


def status_now(storage: Storage, path: str) -> os.stat_result:
    try:
        return storage.call(path, lambda: os.stat(path))
    except InputError as error:
        if isinstance(error.__cause__, FileNotFoundError):
            raise InputChanged(path, "removed since it was indexed; open it anew") from None
        raise


def _passing_failure(snapshot: Snapshot) -> InputError | None:
    index = snapshot.folder.index
    for error in (*index.entries.values(), *index.unreadable.values()):
        if isinstance(error, InputUnavailable | InputChanged):
            return error.copy()
    return None


class _Slot:
    """The tree of one request, which only one thread at a time may open."""

    def __init__(self) -> None:
        self.tree: LiveTree | None = None
        self.opening = threading.Lock()


class Process:
    """The storages and snapshots that all callers in this process share."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._storages = weakref.WeakValueDictionary[Hashable, Storage]()
        self._slots: OrderedDict[Request, _Slot] = OrderedDict()

    def snapshot(
        self, request: Request, suits: Callable[[Snapshot], bool] = lambda _: False
    ) -> Snapshot:
        """Return the last snapshot if it suits or is current, or else index the input anew."""
        with self._lock:
            slot = self._slots.setdefault(request, _Slot())
            self._slots.move_to_end(request)
            if len(self._slots) > _SNAPSHOTS_KEPT:
                self._slots.popitem(last=False)
        with slot.opening:
            held = slot.tree and slot.tree.current
            if held and (suits(held) or (not _passing_failure(held) and held.is_current())):
                return held
            try:
                if slot.tree:
                    return slot.tree.refresh()
                first = open_tree(*request, self._storage(request.options))
                slot.tree = LiveTree(first, follows_file=False)
                return slot.tree.current
            except RunfsError as error:
                raise as_python_error(error) from None

    def storages(self) -> list[Storage]:
        with self._lock:
            return list(self._storages.values())

    def _storage(self, options: Options) -> Storage:
        limits = (options.max_open_files, options.memory, options.thread_count, options.io_timeout)
        key = (*limits, options.cache_dir, options.no_cache)
        with self._lock:
            storage = self._storages.get(key)
            if storage is None:
                storage = self._storages[key] = Storage(options, in_process=True)
                weakref.finalize(
                    storage, _close, self, storage.open_files.close_idle
                ).atexit = False
            return storage


_current = Process()


def this_process() -> Process:
    """Return the shared state. A fork starts anew, as the parent's threads may have held locks."""
    return _current


def _close(owner: Process, close_files: Callable[[], None]) -> None:
    if owner is _current:
        close_files()


def _close_idle_files() -> None:
    """Close idle files before a fork, or the child would hold them on top of its own limit."""
    for storage in _current.storages():
        storage.open_files.close_idle()


def _start_anew() -> None:
    global _current
    _current = Process()


os.register_at_fork(before=_close_idle_files, after_in_child=_start_anew)
