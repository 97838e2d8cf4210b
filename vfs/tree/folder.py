"""A directory of the input, as the tree shows it."""

from collections.abc import Callable, Sequence
from functools import partial

from vfs.arrays.content import Content
from vfs.errors import InputError
from vfs.layouts.folder import Folder, open_folder
from vfs.storage.files import InputFile, Origin
from vfs.storage.store import Storage
from vfs.tree.nodes import Directory, File, Node
from vfs.tree.run.top import run_layers
from vfs.tree.union import Union
from vfs.tree.view import View

_LAYERS_BYTES = 4000


def folder_layers(folder: Folder, view: View) -> list[Directory]:
    """From the input's own names to ours, as `Union` takes them."""
    # Imported here since a proposal's runs are folders in their turn.
    from vfs.tree.proposal import proposal_layers

    theirs, ours = run_layers(folder.run, view) if folder.run else ([], [])
    return [*theirs, _RealEntries(folder, view), *proposal_layers(folder, view), *ours]


class FolderDirectory(Directory):
    """Nothing is indexed until it is listed or searched."""

    def __init__(self, origin: Origin, open: Callable[[], Folder], view: View) -> None:
        self.origin = origin
        self._open = open
        self._view = view

    def names(self) -> Sequence[str]:
        return self._union().names()

    def lookup(self, name: str) -> Node | None:
        return self._union().lookup(name)

    def _union(self) -> Union:
        folder = self._open()
        return folder.context.storage.cache.get(
            (folder.version, self._view),
            lambda: Union(self.origin, folder_layers(folder, self._view)),
            lambda _: _LAYERS_BYTES,
            index=True,
        )


class _RealEntries(Directory):
    def __init__(self, folder: Folder, view: View) -> None:
        self.origin = Origin.of([folder.directory])
        self._folder = folder
        self._view = view

    def names(self) -> Sequence[str]:
        return self._folder.listed

    def lookup(self, name: str) -> Node | None:
        context, entry = self._folder.context, self._folder.shown.get(name)
        if entry is None:
            return None
        if isinstance(entry, InputError):
            return _Unreachable(self.origin, entry)
        if entry.is_directory:
            open = partial(open_folder, context, entry)
            return FolderDirectory(Origin.of([entry]), open, self._view)
        return PassedFile(context.storage, entry)


class PassedFile(File, Content):
    """A file of the input, as it is."""

    def __init__(self, storage: Storage, file: InputFile) -> None:
        self.origin = Origin.of([file])
        self._storage = storage
        self._file = file

    @property
    def nbytes(self) -> int:
        return self._file.size

    def read_into(self, offset: int, out: memoryview) -> None:
        self._storage.read_into(self._file, offset, out)

    def content(self) -> Content:
        return self

    def listed_size(self) -> int:
        return self._file.size


class _Unreachable(File):
    """An entry that `stat` failed on: it is listed, and gives the error."""

    def __init__(self, origin: Origin, error: InputError) -> None:
        self.origin = origin
        self._error = error

    def content(self) -> Content:
        raise self._error.with_traceback(None)
