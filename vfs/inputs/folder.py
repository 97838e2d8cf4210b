"""One directory of the input, indexed by the input types, and again when a lost file returns."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from typing import Any, TypeVar

from vfs.base.errors import OUT_OF_REACH, InputError, StillWritten, is_transient
from vfs.base.names import making_room
from vfs.base.paths import is_within
from vfs.base.problems import Problem
from vfs.inputs.context import Context
from vfs.inputs.found import Container, Found, InputType, Site
from vfs.storage.blocking import require_worker_thread
from vfs.storage.input_file import InputFile

T = TypeVar("T")

_MAX_DERIVED = 16


class FolderIndex:
    """What the input types have made of a directory's entries. It never changes.

    `shown` has the entries that open by name, and `listed` those of them that are listed.
    """

    def __init__(self, site: Site) -> None:
        self.site = site
        self.context, self.directory, self.entries = site.context, site.directory, site.entries
        self.version = object()  # for cache keys, which must not keep the index alive
        reachable = self._reachable_entries()
        # A file that can't be reached must be named, not just missed.
        failed = {n: each for n, each in self.entries.items() if isinstance(each, InputError)}
        site = site._replace(entries=dict(sorted((reachable | failed).items())))
        self.found: list[Found] = []
        for input_type in site.input_types:
            self.found.append(input_type(site, self.found))
            site = site._replace(entries=making_room(site.entries, self.found[-1].made))
        self.made = {name: made for each in self.found for name, made in each.made.items()}
        self.unreadable = {f: e for each in self.found for f, e in each.unreadable.items()}
        self.awaited = {path for each in self.found for path in each.awaited}
        self.awaited |= {error.path for error in failed.values() if is_transient(error)}
        self.shown = making_room(reachable, self.made)
        claimed = {name for each in self.found for name in each.claimed}
        self.listed = [name for name in self.shown if name not in claimed]
        claimed.difference_update(*(each.parts for each in self.found))
        self.listed_with_parts = [name for name in self.shown if name not in claimed]

    @property
    def nbytes(self) -> int:
        return 700 * len(self.entries) + sum(each.nbytes for each in self.found)

    def container(self, name: str) -> Container | None:
        of_entries = (each.container(name) for each in self.found)
        return self.made.get(name) or next(filter(None, of_entries), None)

    def containers(self) -> Iterator[tuple[str, Container]]:
        """Yield the containers that are listed, with their names."""
        yield from self.made.items()
        for found in self.found:
            for name in found.container_names():
                if container := found.container(name):
                    yield name, container

    def subfolders(self) -> Iterator[InputFile]:
        """Yield the directories that are listed."""
        for name in self.listed:
            if isinstance(entry := self.shown[name], InputFile) and entry.is_directory:
                yield entry

    def has_data(self) -> bool:
        """Return whether the directory holds data, and not just placeholders or a partial copy."""
        names = (directory.name for directory in self.subfolders())
        has_subfolder = any(not name.startswith(".") and name != "lost+found" for name in names)
        if has_subfolder or any(not made.is_broken() for made in self.made.values()):
            return True
        return any(found.data or found.has_readable_entry() for found in self.found)

    def _reachable_entries(self) -> dict[str, InputFile | InputError]:
        """Return the entries to show.

        That leaves out sockets, devices, dead links, cycles, unfinished files and the mount itself.
        """
        reachable: dict[str, InputFile | InputError] = {}
        above: list[str] = []
        for name, entry in self.entries.items():
            if isinstance(entry, InputError):
                if entry.code not in OUT_OF_REACH and not isinstance(entry, StillWritten):
                    reachable[name] = entry
            elif entry.is_regular:
                reachable[name] = entry
            elif entry.is_directory and entry.path != self.context.mountpoint:
                path = self.directory.path
                above = above or self.context.storage.call(path, partial(_real_lineage, path))
                try:
                    if self._may_enter(entry, above):
                        reachable[name] = entry
                except InputError as error:
                    reachable[name] = error.copy()
        return reachable

    def _may_enter(self, directory: InputFile, above: list[str]) -> bool:
        path, mountpoint = directory.path, self.context.mountpoint
        real = self.context.storage.call(path, partial(os.path.realpath, path))
        if mountpoint and is_within(real, mountpoint):
            return False
        if any(is_within(each, real) for each in above):
            cause = "it links back to a directory that holds it"
            self.context.problems.add(Problem(path, cause, "it is left out", is_warning=True))
            return False
        return True


def _real_lineage(path: str) -> list[str]:
    """Return where each directory on the way to `path` really is."""
    lineage = [os.path.realpath(path)]
    while (parent := os.path.dirname(path)) != path:
        lineage.append(os.path.realpath(path := parent))
    return lineage


class Folder:
    """A directory, indexed anew only when a file that didn't answer does.

    Another thread may then swap `index`, so take it once to read several of its fields.
    """

    def __init__(self, site: Site) -> None:
        self.context = site.context
        self.directory = site.directory
        self.index = FolderIndex(site)
        self._retrying = threading.Lock()
        self._retry_at = time.monotonic() + self.context.storage.rechecks.every
        self._derived: dict[Hashable, Any] = {}

    def derived(self, key: Hashable, make: Callable[[FolderIndex], T]) -> T:
        """Return a small object that is made from the index, and keep it.

        It is kept here because, in the memory cache, it could push the folder out.
        """
        index = self.index
        value: T | None = self._derived.get((index.version, key))
        if value is None:
            if len(self._derived) >= _MAX_DERIVED:
                self._derived = {}
            value = self._derived[index.version, key] = make(index)
        return value

    def catch_up(self) -> None:
        """Index the directory again if a file that was unavailable now answers.

        The caller waits only briefly for that file, since it may want other files.
        """
        if not self.index.awaited or time.monotonic() < self._retry_at:
            return
        require_worker_thread()
        if self._retrying.acquire(blocking=False):
            self._retry_at = math.inf
            with contextlib.suppress(TimeoutError):
                storage = self.context.storage
                storage.watchdog.threads.submit(self._retry).result(storage.rechecks.awaited_for)

    def _retry(self) -> None:
        try:
            answering = {path: file for path in self.index.awaited if (file := self._probe(path))}
            if answering:
                entries = {
                    n: _updated(e, answering.get(e.path)) for n, e in self.index.entries.items()
                }
                self.context.listings.amend(self.directory.path, entries)
                self.index = FolderIndex(self.index.site._replace(entries=entries))
                self._derived = {}
                self.context.on_reindex()
        finally:
            self._retry_at = time.monotonic() + self.context.storage.rechecks.every
            self._retrying.release()

    def _probe(self, path: str) -> InputFile | None:
        storage = self.context.storage
        try:
            file = storage.stat(path)
            if file.is_regular:
                storage.probe(file)
        except InputError:
            return None
        return file


def _updated(entry: InputFile | InputError, now: InputFile | None) -> InputFile | InputError:
    """Return the entry with its current permissions. Its contents change only at a refresh."""
    return now if now and (isinstance(entry, InputError) or now.is_same_as(entry)) else entry


def open_folder(context: Context, input_types: Sequence[InputType], directory: InputFile) -> Folder:
    """Return a directory below the top. It is indexed on first entry, and kept in the cache."""
    folder = context.cache.get(
        ("folder", directory.path),
        lambda: Folder(Site(context, directory, context.listings.of(directory.path), input_types)),
        lambda folder: folder.index.nbytes,
        pinned=True,
    )
    folder.catch_up()
    return folder
