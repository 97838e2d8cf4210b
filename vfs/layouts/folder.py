"""One directory of the input, indexed anew only when a file that didn't answer does."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from vfs.errors import InputError
from vfs.layouts.context import Context
from vfs.layouts.euxfel.run import Run
from vfs.layouts.folder_index import FolderIndex
from vfs.layouts.listings import Entries
from vfs.layouts.split.sets import SplitSet
from vfs.storage.blocking import about_to_block
from vfs.storage.files import InputFile

T = TypeVar("T")

_RETRY_SECONDS = 2
_WAIT_SECONDS = 0.5
_MAX_DERIVED = 16


class Folder:
    """Another thread may swap `index`, so take it once to read several of its fields."""

    def __init__(
        self, context: Context, directory: InputFile, entries: Entries, *, is_one_file: bool = False
    ) -> None:
        self.context = context
        self.directory = directory
        self.index = FolderIndex(context, directory, entries, is_one_file)
        self._is_one_file = is_one_file
        self._retrying = threading.Lock()
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        self._derived: dict[Hashable, Any] = {}

    @property
    def entries(self) -> Entries:
        return self.index.entries

    @property
    def run(self) -> Run | None:
        return self.index.run

    @property
    def sets(self) -> dict[str, SplitSet]:
        return self.index.sets

    @property
    def unreadable(self) -> dict[InputFile, InputError]:
        return self.index.unreadable

    def derived(self, key: Hashable, make: Callable[[FolderIndex], T]) -> T:
        """Something light that is made from the index. It is kept here, since as a cache entry of
        its own it could push the folder out.
        """
        index = self.index
        value: T | None = self._derived.get((index.version, key))
        if value is None:
            if len(self._derived) >= _MAX_DERIVED:
                self._derived = {}
            value = self._derived[index.version, key] = make(index)
        return value

    def catch_up(self) -> None:
        """Index anew once a file that was unavailable answers. The caller waits only briefly for
        that, as it may be after other files.
        """
        if not self.index.awaited or time.monotonic() < self._retry_at:
            return
        about_to_block()
        if self._retrying.acquire(blocking=False):
            self._retry_at = math.inf
            with contextlib.suppress(TimeoutError):
                self.context.storage.watchdog.threads.submit(self._retry).result(_WAIT_SECONDS)

    def _retry(self) -> None:
        try:
            answering = {path: file for path in self.index.awaited if (file := self._probe(path))}
            if answering:
                entries = {n: _updated(e, answering.get(e.path)) for n, e in self.entries.items()}
                self.context.listings.amend(self.directory.path, entries)
                self.index = FolderIndex(self.context, self.directory, entries, self._is_one_file)
                self._derived = {}
                self.context.reindexings += 1
        finally:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
            self._retrying.release()

    def _probe(self, path: str) -> InputFile | None:
        storage = self.context.storage
        try:
            file = storage.stat(path)
            if file.is_regular and file.size:
                storage.read_into(file, 0, memoryview(bytearray(1)))
        except InputError:
            return None
        return file


def _updated(entry: InputFile | InputError, now: InputFile | None) -> InputFile | InputError:
    """A file may have other permissions now, but only a refresh takes in other bytes."""
    return now if now and (isinstance(entry, InputError) or now.is_same_as(entry)) else entry


def open_folder(context: Context, directory: InputFile) -> Folder:
    """A directory below the top, indexed on first entry and kept in the memory cache."""
    folder = context.storage.cache.get(
        (context, "folder", directory.path),
        lambda: Folder(context, directory, context.listings.of(directory.path)),
        lambda folder: folder.index.nbytes,
        index=True,
    )
    folder.catch_up()
    return folder
