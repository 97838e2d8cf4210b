"""The top directory of a tree."""

from collections.abc import Iterator, Sequence

from vfs.errors import one_line
from vfs.layouts.context import Context
from vfs.layouts.folder import Folder
from vfs.storage.files import Origin
from vfs.tree.files import text_file
from vfs.tree.nodes import Directory, File, FixedDirectory, Node
from vfs.tree.run.about import readme_lines
from vfs.tree.run.top import run_layers
from vfs.tree.union import Union
from vfs.tree.view import View, ViewsDirectory


def root_directory(folder: Folder, view: View, *, with_views: bool = True) -> Directory:
    origin = folder.run.origin if folder.run else Origin.of([folder.directory])
    theirs, ours = run_layers(folder.run, view) if folder.run else ([], [])
    own_files = {
        "README.txt": lambda: text_file(origin, lambda: _readme_lines(folder)),
        "problems.txt": lambda: _problems_file(folder.context, origin),
    }
    layers = [*theirs, *ours, FixedDirectory(origin, own_files)]
    if with_views:
        views = ViewsDirectory(origin, view, lambda v: root_directory(folder, v, with_views=False))
        layers.append(_Unlisted(".as", views))
    return Union(origin, layers)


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
    yield "problems.txt names the damage met so far. What can't be read right is an I/O error."
    yield ".as/npy/ is this tree listed as .npy files; other formats work likewise."


def _problems_file(context: Context, origin: Origin) -> File:
    def lines() -> Iterator[str]:
        yield from map(str, context.problems.so_far())
        if context.problems.not_kept:
            yield f"and {context.problems.not_kept} more"

    file = text_file(origin, lines)
    file.is_volatile = True
    return file
