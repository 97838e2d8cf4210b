"""The top directory of a tree."""

from collections.abc import Iterator
from functools import lru_cache, partial

from vfs.inputs.context import Context
from vfs.inputs.folder import Folder, FolderIndex
from vfs.inputs.found import heading_lines
from vfs.storage.input_file import Origin
from vfs.tree.files import text_file
from vfs.tree.folder import folder_layers
from vfs.tree.nodes import Directory, File, fixed_directory
from vfs.tree.union import Deferred, Union, unlisted
from vfs.tree.view import View, views_directory


def root_directory(top: Folder, view: View, *, with_views: bool = True) -> Directory:
    """Return a folder's layers, with the files that speak of the whole tree."""
    origins = (found.data.origin for found in top.index.found if found.data)
    origin = next(origins, Origin.of([top.directory]))

    def union(folder: FolderIndex) -> Union:
        own_files = {
            "README.txt": lambda: text_file(origin, lambda: _readme_lines(folder)),
            "problems.txt": lambda: _problems_file(folder.context, origin),
        }
        layers = [*folder_layers(folder, view), fixed_directory(origin, own_files)]
        if with_views:
            views = views_directory(origin, view, partial(root_directory, top, with_views=False))
            layers.append(unlisted(fixed_directory(origin, {".as": lambda: views})))
        return Union(origin, layers)

    latest_union = lru_cache(maxsize=1)(union)

    def open() -> Union:
        top.catch_up()
        return latest_union(top.index)

    return Deferred(origin, open)


def _readme_lines(folder: FolderIndex) -> Iterator[str]:
    yield from heading_lines(folder.directory.path)
    for found in folder.found:
        yield from found.readme_lines()
    yield from _hdf5_lines(folder)
    yield "If a file gives an I/O error, problems.txt says why."
    yield ".as/npy/ lists this tree as .npy files, .as/tif/ as TIFF files, and so on."


def _hdf5_lines(folder: FolderIndex) -> Iterator[str]:
    lines = [line for found in folder.found for line in found.container_lines()]
    if lines:
        yield from lines
        yield "Any dataset opens as .npy, .raw, .unf, .txt, .tif, .csv, .tsv, .json or .frames/."
        yield ""
    if folder.listed:
        yield "Other files are passed on unchanged, and subdirectories are shown in the same way."


def _problems_file(context: Context, origin: Origin) -> File:
    def lines() -> Iterator[str]:
        yield from map(str, context.problems.so_far())
        if context.problems.not_kept:
            yield f"and {context.problems.not_kept} more"

    file = text_file(origin, lines)
    file.is_volatile = True
    return file
