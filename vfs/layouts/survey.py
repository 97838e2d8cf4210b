"""Looking at all of one folder, for `runfs check`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from vfs.arrays.base import Array
from vfs.errors import InputError
from vfs.layouts.folder import Folder
from vfs.layouts.hierarchy import Data, Group
from vfs.layouts.lone import LoneGroup
from vfs.layouts.split.merged import MergedGroup, merged_file
from vfs.layouts.split.sets import SplitSet
from vfs.limits import MAX_OBJECTS_PER_WALK
from vfs.problems import Problem
from vfs.storage.files import InputFile


@dataclass
class Survey:
    sets: list[dict[str, Any]] = field(default_factory=list)  # ready for JSON
    arrays: list[tuple[str, Array]] = field(default_factory=list)  # by path in the folder


def subfolders(folder: Folder) -> Iterator[InputFile]:
    """The directories that the tree lists in this one."""
    index = folder.index
    for name in index.listed:
        entry = index.shown[name]
        if isinstance(entry, InputFile) and entry.is_directory:
            yield entry


def survey(folder: Folder) -> Survey:
    """Examine every split set and lone HDF5 file. What is wrong goes to `context.problems`."""
    found, index = Survey(), folder.index
    for name, split in index.sets.items():
        found.sets.append(summary := _examine(split))
        if summary["whole"]:
            found.arrays += _arrays_below(folder, name, MergedGroup(split))
    for name in index.listed:
        if file := index.hdf5_file(name, for_listing=True):
            found.arrays += _arrays_below(folder, name, LoneGroup(folder.context, file))
    return found


def _examine(split: SplitSet) -> dict[str, Any]:
    summary = split.summary()
    if summary["whole"]:
        try:
            merged_file(split)
        except InputError as error:
            return summary | {"whole": False, "summary": f"not merged: {error}"}
    return summary


def _arrays_below(folder: Folder, name: str, top: Group) -> Iterator[tuple[str, Array]]:
    pending, visited = [top], 0
    while pending:
        group = pending.pop()
        try:
            members = group.members()
        except InputError:
            continue  # reported where it was met
        if (visited := visited + len(members)) > MAX_OBJECTS_PER_WALK:
            cause = f"it holds more than {MAX_OBJECTS_PER_WALK} objects"
            path = top.origin.files[0].path
            folder.context.problems.add(
                Problem(path, cause, "not all are checked", is_warning=True)
            )
            return
        for key, member in members.items():
            if isinstance(member, Data):
                yield f"{name}.d{group.path.rstrip('/')}/{key}", member.array
            elif isinstance(member, Group):
                pending.append(member)
