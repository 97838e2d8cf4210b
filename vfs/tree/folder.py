"""A directory of the input, as the tree shows it."""

import os
from collections.abc import Callable, Sequence
from functools import partial

from vfs.arrays.content import Content
from vfs.base.errors import InputError
from vfs.inputs.aliases import AliasSite
from vfs.inputs.filenames import is_named_as_data
from vfs.inputs.folder import Folder, FolderIndex, open_folder
from vfs.inputs.found import Found
from vfs.model.group import Group, section_of
from vfs.storage.input_file import InputFile, Origin
from vfs.tree.aliases import Aliases
from vfs.tree.browse import KINDS
from vfs.tree.directories import GroupDirectory
from vfs.tree.files import json_file
from vfs.tree.nodes import Directory, File, GeneratedFile, Layer, Node
from vfs.tree.passed import PassedFile
from vfs.tree.union import Deferred, Union
from vfs.tree.view import View

_MAX_NAME_BYTES = 255


def _own_alias_site(folder: FolderIndex) -> AliasSite | None:
    return next((found.alias_site for found in folder.found if found.alias_site), None)


def top_aliases(top: Folder, view: View) -> Aliases:
    """Return the aliases at the top of an input, which has them even if it is no run."""

    def site(folder: FolderIndex) -> AliasSite:
        nothing = Group(Origin.of([folder.directory]), "top", folder.context)
        return _own_alias_site(folder) or AliasSite(folder.directory.path, nothing)

    return Aliases(top.derived("alias site", site), view, partial(_plain_layers, top.index))


def _plain_layers(folder: FolderIndex, view: View) -> list[Directory]:
    origin = Origin.of([folder.directory])
    data = [found.data for found in folder.found if found.data]
    return [
        *(GroupDirectory(group, view, has_ending=False) for group in data),
        _made_files(origin, folder),
        _real_entries(origin, folder, view),
        _contents(origin, folder, view),
        *(_AddedNames(found, view) for found in folder.found if found.added),
        *(GroupDirectory(group, view, has_ending=True) for group in data),
    ]


def _layers_below_top(
    site: AliasSite | None, view: View, layers: Callable[[View], list[Directory]]
) -> list[Directory]:
    """Return a directory's layers. A run gains alias/, and warns of aliases that don't suit it."""
    if site is None:
        return layers(view)
    aliases = Aliases(site, view, layers)
    aliases.resolver.warn_once()
    return aliases.layers()


class _AddedNames(GroupDirectory):
    """The names that an input type adds to a directory. Some may be runs, with their aliases."""

    def __init__(self, found: Found, view: View) -> None:
        assert found.added
        super().__init__(found.added, view)
        self._site_of = found.alias_site_below

    def lookup(self, name: str) -> Node | None:
        node, site_of = super().lookup(name), self._site_of
        if site_of is None or not isinstance(node, GroupDirectory):
            return node

        def layers(view: View) -> list[Directory]:
            return [GroupDirectory(node.group, view)]

        def open() -> Union:
            return Union(node.origin, _layers_below_top(site_of(name), self.view, layers))

        return Deferred(node.origin, open)


def _subdirectory(parent: FolderIndex, directory: InputFile, view: View) -> Directory:
    """Return a directory that is indexed only when it is listed or searched."""
    origin, context, input_types = Origin.of([directory]), parent.context, parent.site.input_types

    def union(folder: FolderIndex) -> Union:
        layers = partial(_plain_layers, folder)
        return Union(origin, _layers_below_top(_own_alias_site(folder), view, layers))

    def open() -> Union:
        return open_folder(context, input_types, directory).derived(view, union)

    return Deferred(origin, open)


def _real_entries(origin: Origin, folder: FolderIndex, view: View) -> Directory:
    """Return the layer of the input's own files and directories."""

    def names() -> Sequence[str]:
        return folder.listed_with_parts if view.shows("parts") else folder.listed

    def lookup(name: str) -> Node | None:
        context, entry = folder.context, folder.shown.get(name)
        if entry is None:
            return None
        if isinstance(entry, InputError):
            return _Unreachable(origin, entry)
        if entry.is_directory:
            return _subdirectory(folder, entry, view)
        may_grow = bool(context.options.watch) and not is_named_as_data(name)
        return PassedFile(context.storage, entry, may_grow)

    return Layer(origin, names, lookup)


def _made_files(origin: Origin, folder: FolderIndex) -> Directory:
    """Return the layer with NAME itself, for each container that is no file of the input."""

    def names() -> Sequence[str]:
        return sorted(name for name, made in folder.made.items() if not made.is_broken())

    def lookup(name: str) -> Node | None:
        made = folder.made.get(name)
        if made is None or made.content is None or made.is_broken():
            return None
        return GeneratedFile(made.group.origin, made.content, made.group.recipe)

    def why_not(name: str) -> str:
        stem = name if name in folder.made else name.removesuffix(".d")
        is_refused = stem in folder.made and folder.made[stem].is_broken()
        return f"{stem} can't be made of its parts, and runfs check says why" if is_refused else ""

    return Layer(origin, names, lookup, why_not)


def _contents(origin: Origin, folder: FolderIndex, view: View) -> Directory:
    """Return the layer with NAME.d and NAME.json, for each container."""

    def names() -> Sequence[str]:
        names = []
        for name, container in folder.containers():
            if not container.is_broken():
                names.append(f"{name}.d")
            if name in folder.made or "whole" in view.lists:
                names.append(f"{name}.json")
        return sorted(name for name in names if len(os.fsencode(name)) <= _MAX_NAME_BYTES)

    def lookup(name: str) -> Node | None:
        stem, _, extension = name.rpartition(".")
        if extension not in ("d", "json") or not (container := folder.container(stem)):
            return None
        if extension == "json":
            return json_file(container.group.origin, container.describe)
        if container.is_broken():
            return None
        return GroupDirectory(_with_root_name(container.group), view)

    return Layer(origin, names, lookup)


def _with_root_name(group: Group) -> Group:
    """Return a file's root group with a name for itself, as in root.csv and root.vti.

    NAME.vti wouldn't do, since ParaView takes any name with `.h5.` or `.nc.` for such a file.
    """
    own = section_of({"root": lambda: group}, *KINDS)._replace(is_repeat=True)
    return group._replace(sections=lambda: [*(group.sections() if group.sections else ()), own])


class _Unreachable(File):
    """An entry that `stat` failed on: it is listed, and gives the error."""

    def __init__(self, origin: Origin, error: InputError) -> None:
        self.origin = origin
        self._error = error

    def content(self) -> Content:
        raise self._error.copy()
