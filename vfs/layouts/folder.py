"""One directory of the input: what its files turn out to be."""

import errno
import os
import re
import threading
import time
from collections.abc import Mapping
from functools import partial

from vfs.errors import InputError, InputUnavailable, RunfsError
from vfs.layouts.context import Context
from vfs.layouts.euxfel.naming import is_named_as_run_file, may_be_run_file
from vfs.layouts.euxfel.run import Run
from vfs.layouts.euxfel.run_file import index_run_files
from vfs.layouts.lone import has_signature, is_named_as_hdf5, may_be_hdf5
from vfs.layouts.split.finding import Findings, check_options, find_sets
from vfs.layouts.split.sets import SplitSet
from vfs.problems import Problem
from vfs.storage.blocking import about_to_block
from vfs.storage.files import InputFile

_RETRY_SECONDS = 2
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES)
_UP_TO_HDF5_EXTENSION = re.compile(r"\.?(.*?\.(?:h5|hdf5))", re.IGNORECASE | re.DOTALL)


class Folder:
    """Making one indexes the run files among `entries`, and finds the split sets.

    `shown` has the entries that open by name, and `listed` those of them that are listed.
    """

    def __init__(
        self, context: Context, directory: InputFile, entries: Mapping[str, InputFile | InputError]
    ) -> None:
        self.context = context
        self.directory = directory
        self.entries = entries
        self._is_one_file = False
        self._retrying = threading.Lock()
        self._awaited: list[str] = []
        self.run: Run | None
        self.sets: dict[str, SplitSet]
        self.unreadable: dict[InputFile, InputError]
        self.shown: dict[str, InputFile | InputError]
        self.listed: list[str]
        self._unmerged: set[str]
        self._retry_at = 0.0
        self._index()

    @property
    def nbytes(self) -> int:
        return 700 * (len(self.entries) + sum(len(each.files) for each in self.sets.values())) + (
            self.run.nbytes if self.run else 0
        )

    def check_has_content(self, input: str) -> None:
        """For the top of a tree: refuse an input that has nothing to show."""
        if input != self.directory.path and len(self.entries) == 1:
            self._is_one_file = True
            if self.sets or self._unmerged or not may_be_run_file(os.path.basename(input)):
                self._index()
        check_options(self.context, self.sets, input)
        for split in self.sets.values():
            split.is_broken()  # so that whoever mounts is told
        if self.run or self.sets:
            return
        if all(self.shown[name] in self.unreadable for name in self.listed):
            for error in self.unreadable.values():
                raise RunfsError(f"{error}; the input has nothing else to show")
            raise RunfsError(f"{input}: nothing to show here; give a directory of HDF5 files")

    def hdf5_file(self, name: str, *, for_listing: bool = False) -> InputFile | None:
        """The entry, if it is an HDF5 file. A listing looks only into files with a likely name."""
        file = self.shown.get(name)
        if not isinstance(file, InputFile) or not file.is_regular:
            return None
        if (error := self.unreadable.get(file)) and error.is_damage:
            return None
        if self._is_one_file or is_named_as_hdf5(name):
            return file
        if for_listing and not (name in self._unmerged or may_be_hdf5(name)):
            return None
        try:
            return file if has_signature(self.context, file) else None
        except InputError:
            return file  # it may be one, and entering it will give the error

    def catch_up(self) -> None:
        """Index anew once a file that was unavailable answers. That changes `version`."""
        if not self._awaited or time.monotonic() < self._retry_at:
            return
        about_to_block()
        if not self._retrying.acquire(blocking=False):
            return
        try:
            answering = {path: file for path in self._awaited if (file := self._probe(path))}
            if answering:
                self.entries = {
                    name: answering.get(each.path, each) if isinstance(each, InputError) else each
                    for name, each in self.entries.items()
                }
                self._index()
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

    def _index(self) -> None:
        context = self.context
        found = Findings({}, set(), set(), [])
        reachable = self._reachable_entries()
        if not self._is_one_file:
            # A part that can't be reached must be named, not just missed.
            failed = {n: each for n, each in self.entries.items() if isinstance(each, InputError)}
            found = find_sets(context, self.directory, reachable | failed)
        candidates = []
        for name, entry in self.entries.items():
            is_of_set = name in found.unlisted or name in found.sets
            if is_of_set or not (self._is_one_file or may_be_run_file(name)):
                continue
            if isinstance(entry, InputError):
                context.problems.add_error(entry, "the file is left out")
            elif entry.is_regular:
                candidates.append(entry)
        run_files, unreadable = index_run_files(context, candidates)
        of_run = {each.file.name for each in run_files}
        shown = {n: each for n, each in reachable.items() if n not in found.sets}
        failures = [*unreadable.values(), *self.entries.values(), *found.failures]

        self.unreadable = unreadable
        self.run = Run(context, self.directory.path, run_files) if run_files else None
        self.sets = found.sets
        self._unmerged = found.unmerged
        self.shown = shown
        self.listed = [
            name
            for name, entry in shown.items()
            if name not in found.unlisted
            and (
                self._is_directory(entry) or not (name in of_run or self._is_clutter(name, of_run))
            )
        ]
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        self._awaited = [each.path for each in failures if isinstance(each, InputUnavailable)]
        self.version = object()

    @staticmethod
    def _is_directory(entry: InputFile | InputError) -> bool:
        return isinstance(entry, InputFile) and entry.is_directory

    def _is_clutter(self, name: str, of_run: set[str]) -> bool:
        """What only repeats other files: macOS's companions, overviews, backups of run files."""
        match = _UP_TO_HDF5_EXTENSION.match(name)
        if self._is_one_file or not (match and of_run):
            return name.startswith("._") and not self._is_one_file
        original = match[1]
        return (
            name.startswith("._")
            or original in of_run
            or is_named_as_run_file(original)
            or not may_be_run_file(original)
        )

    def _reachable_entries(self) -> dict[str, InputFile | InputError]:
        """Without sockets, devices, FIFOs, dangling links, link cycles and the mount itself."""
        reachable: dict[str, InputFile | InputError] = {}
        above: list[str] = []
        for name, entry in self.entries.items():
            if isinstance(entry, InputError):
                if entry.code not in _NOT_THERE:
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
                    reachable[name] = error
        return reachable

    def _may_enter(self, directory: InputFile, above: list[str]) -> bool:
        path, mountpoint = directory.path, self.context.mountpoint
        real = self.context.storage.call(path, partial(os.path.realpath, path))
        if mountpoint and _lies_in(real, mountpoint):
            return False
        if any(_lies_in(each, real) for each in above):
            cause = "it links back to a directory that holds it"
            self.context.problems.add(Problem(path, cause, "it is left out", is_warning=True))
            return False
        return True


def _lies_in(path: str, directory: str) -> bool:
    return f"{path}/".startswith(directory.rstrip("/") + "/")


def _real_lineage(path: str) -> list[str]:
    """Where each directory on the way to `path` really is."""
    lineage = [os.path.realpath(path)]
    while (parent := os.path.dirname(path)) != path:
        lineage.append(os.path.realpath(path := parent))
    return lineage


def open_folder(context: Context, directory: InputFile) -> Folder:
    """A directory below the top, indexed on first entry and kept in the memory cache."""
    storage = context.storage
    folder = storage.cache.get(
        (context, "folder", directory.path),
        lambda: Folder(context, directory, storage.list_directory(directory.path)),
        lambda folder: folder.nbytes,
        index=True,
    )
    folder.catch_up()
    return folder
