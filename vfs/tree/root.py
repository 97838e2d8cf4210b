"""The top directory of a tree."""

from collections.abc import Iterator, Mapping
from functools import lru_cache, partial

from vfs.base.errors import one_line
from vfs.inputs.context import Context
from vfs.inputs.folder import Folder, FolderIndex
from vfs.inputs.found import heading_lines
from vfs.model.group import Group, Section
from vfs.model.variable import Variable
from vfs.storage.input_file import Origin
from vfs.tree.browse import browse_directory
from vfs.tree.directories import GroupDirectory
from vfs.tree.files import text_file
from vfs.tree.folder import top_aliases
from vfs.tree.nodes import Directory, File, fixed_directory
from vfs.tree.union import Deferred, Union, unlisted
from vfs.tree.view import View, views_directory


def root_directory(top: Folder, view: View, *, with_views: bool = True) -> Directory:
    """Return a folder's layers, with the files that speak of the whole tree."""
    origin = origin_of(top)

    def union(folder: FolderIndex) -> Union:
        own_files = {
            "README.txt": lambda: text_file(origin, lambda: _readme_lines(folder)),
            "problems.txt": lambda: _problems_file(folder.context, origin),
        }
        layers = [*top_aliases(top, view).layers(is_top=True), fixed_directory(origin, own_files)]
        if with_views:
            views = views_directory(origin, view, partial(root_directory, top, with_views=False))
            layers.append(fixed_directory(origin, {"browse": partial(browse_directory, origin)}))
            layers.append(unlisted(fixed_directory(origin, {".as": lambda: views})))
        return Union(origin, layers)

    latest_union = lru_cache(maxsize=1)(union)

    def open() -> Union:
        top.catch_up()
        return latest_union(top.index)

    return Deferred(origin, open)


def with_other_inputs(view: View, others: Mapping[str, Variable | Folder]) -> View:
    """Return the view with `with/`, which holds the inputs that --with names."""
    if not others:
        return view
    arrays = {name: each for name, each in others.items() if isinstance(each, Variable)}
    folders = {name: each for name, each in others.items() if isinstance(each, Folder)}

    def directory(origin: Origin, view: View) -> Directory:
        roots = {name: partial(_other_root, top, view) for name, top in folders.items()}
        layers = [fixed_directory(origin, roots)]
        if arrays:
            context = next(iter(arrays.values())).context
            sections = [Section(arrays.get, arrays.keys)]
            layers.append(GroupDirectory(Group(origin, "with", context, sections.copy), view))
        return Union(origin, layers)

    return view._replace(other_inputs=directory)


def _other_root(top: Folder, view: View) -> Directory:
    """Return the top of another input. Only those who may list its directory see its names."""
    origin = origin_of(top)
    if not top.index.site.is_one_file:
        origin = Origin.of_all([origin, Origin.of([top.directory])])

    def open() -> Union:
        top.catch_up()
        return Union(origin, top_aliases(top, view).layers())

    return Deferred(origin, open)


def origin_of(top: Folder) -> Origin:
    """Return the origin of an input's top: its run's files, or else its directory."""
    origins = (found.data.origin for found in top.index.found if found.data)
    return next(origins, Origin.of([top.directory]))


def _readme_lines(folder: FolderIndex) -> Iterator[str]:
    yield from heading_lines(folder.directory.path)
    for found in folder.found:
        yield from found.readme_lines()
    yield from _hdf5_lines(folder)
    options = folder.context.options
    if options.alias or options.aliases:
        yield "alias/ has your aliases. Each takes steps and endings, as a key or a dataset does."
    for name, path in options.other_inputs.items():
        yield f"with/{name} is {one_line(path)}."
    yield "If a file gives an I/O error, problems.txt says why."
    yield ".as/npy/ lists this tree as .npy files, and so on. In a file dialog, use browse/."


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
