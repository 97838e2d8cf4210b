"""The top directory of a tree."""

from collections.abc import Iterator, Sequence
from itertools import islice

from vfs.errors import one_line
from vfs.layouts.context import Context
from vfs.layouts.folder import Folder
from vfs.layouts.lone import is_named_as_hdf5
from vfs.storage.files import Origin
from vfs.tree.files import text_file
from vfs.tree.folder import folder_layers
from vfs.tree.nodes import Directory, File, FixedDirectory, Node
from vfs.tree.run.about import readme_lines
from vfs.tree.union import Union
from vfs.tree.view import View, ViewsDirectory

_MOST_EXAMPLES = 3


def root_directory(folder: Folder, view: View, *, with_views: bool = True) -> Directory:
    return _Root(folder, view, with_views)


class _Root(Directory):
    """A folder's layers, and the files that speak of the whole tree."""

    def __init__(self, folder: Folder, view: View, with_views: bool) -> None:
        self.origin = folder.run.origin if folder.run else Origin.of([folder.directory])
        self._folder = folder
        self._view = view
        self._with_views = with_views
        self._built: tuple[object, Union] | None = None

    def names(self) -> Sequence[str]:
        return self._union().names()

    def lookup(self, name: str) -> Node | None:
        return self._union().lookup(name)

    def _union(self) -> Union:
        self._folder.catch_up()
        version = self._folder.version
        if self._built is None or self._built[0] is not version:
            self._built = version, Union(self.origin, self._layers())
        return self._built[1]

    def _layers(self) -> list[Directory]:
        folder, origin = self._folder, self.origin
        own_files = {
            "README.txt": lambda: text_file(origin, lambda: _readme_lines(folder)),
            "problems.txt": lambda: _problems_file(folder.context, origin),
        }
        layers = [*folder_layers(folder, self._view), FixedDirectory(origin, own_files)]
        if self._with_views:
            views = ViewsDirectory(origin, self._view, lambda view: _Root(folder, view, False))
            layers.append(_Unlisted(".as", views))
        return layers


class _Unlisted(Directory):
    def __init__(self, name: str, node: Node) -> None:
        self.origin = node.origin
        self._name = name
        self._node = node

    def names(self) -> Sequence[str]:
        return []

    def lookup(self, name: str) -> Node | None:
        return self._node if name == self._name else None


def _readme_lines(folder: Folder) -> Iterator[str]:
    yield f"This is {one_line(folder.directory.path)}, shown by runfs as plain files."
    yield ""
    if folder.run:
        yield from readme_lines(folder.run)
    yield from _hdf5_lines(folder)
    yield "problems.txt names the damage met so far. What can't be read right is an I/O error."
    yield ".as/npy/ is this tree listed as .npy files; other formats work likewise."


def _hdf5_lines(folder: Folder) -> Iterator[str]:
    for name, split in islice(folder.sets.items(), _MOST_EXAMPLES):
        name, parts = one_line(name), f"{len(split.files)} parts"
        if split.is_broken():
            yield f"{name} is not there, since its parts don't fit together; see problems.txt."
        else:
            yield f"{name} is one HDF5 file, merged from {parts} as it is read."
            yield f"{name}.d/ has its datasets as plain files; {name}.json says how each is built."
    lone = (name for name in folder.listed if is_named_as_hdf5(name) and folder.hdf5_file(name))
    examples = [one_line(name) for name in islice(lone, _MOST_EXAMPLES)]
    for name in examples:
        yield f"{name}.d/ has the datasets of {name} as plain files."
    if folder.sets or examples:
        yield "A dataset also opens as .npy .raw .unf .txt .tif .csv .tsv .json, and as .frames/."
        yield ""
    if folder.listed:
        yield "Other files and subdirectories are as in the input; those inside are shown likewise."


def _problems_file(context: Context, origin: Origin) -> File:
    def lines() -> Iterator[str]:
        yield from map(str, context.problems.so_far())
        if context.problems.not_kept:
            yield f"and {context.problems.not_kept} more"

    file = text_file(origin, lines)
    file.is_volatile = True
    return file
