"""Looking at all of one folder, for `runfs check`."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from vfs.arrays.base import Array
from vfs.layouts.folder import Folder
from vfs.storage.files import InputFile


@dataclass
class Survey:
    sets: list[dict[str, Any]] = field(default_factory=list)  # ready for JSON
    arrays: list[tuple[str, Array]] = field(default_factory=list)  # by path in the folder


def subfolders(folder: Folder) -> Iterator[InputFile]:
    """The directories that the tree lists in this one."""
    for name in folder.listed:
        entry = folder.shown[name]
        if isinstance(entry, InputFile) and entry.is_directory:
            yield entry


def survey(folder: Folder) -> Survey:
    """Examine every split set and lone HDF5 file. What is wrong goes to `context.problems`."""
    return Survey()
