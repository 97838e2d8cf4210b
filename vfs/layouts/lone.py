"""Any HDF5 file that is no part of a run or a set. Each group is read when it is entered."""

import posixpath
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from vfs.errors import InputError
from vfs.hdf5.members import list_members
from vfs.hdf5.types import Outline
from vfs.hdf5.values import read_attributes
from vfs.layouts.context import Context
from vfs.layouts.hierarchy import Alias, Data, Group, Member
from vfs.problems import Problem
from vfs.storage.files import InputFile, Origin

_SURELY_HDF5 = re.compile(r".+\.(h5|hdf5|he5|h5ad|h5part|athdf|phdf|nxs|nx5|cxi)", re.I | re.S)
# These come in other formats too, or aren't HDF5 at all.
_PERHAPS_HDF5 = re.compile(r".+\.(hdf|nx|nxspe|nc|nc4|mat|emd|loom)|.*(hdf5|\.h5).*", re.I | re.S)
_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_MEMBER_BYTES = 1500


def is_named_as_hdf5(name: str) -> bool:
    return _SURELY_HDF5.fullmatch(name) is not None


def may_be_hdf5(name: str) -> bool:
    """Whether a listing should look inside the file to tell."""
    return _PERHAPS_HDF5.fullmatch(name) is not None


def has_signature(context: Context, file: InputFile) -> bool:
    def look() -> bool:
        found, offset = bytearray(len(_SIGNATURE)), 0
        while offset + len(found) <= file.size:
            context.storage.read_into(file, offset, memoryview(found))
            if found == _SIGNATURE:
                return True
            offset = max(512, 2 * offset)  # it follows a user block, if there is one
        return False

    return context.storage.cache.get(("signature", file), look, lambda _: 0, index=True)


class LoneGroup(Group):
    def __init__(
        self, context: Context, file: InputFile, path: str = "/", origin: Origin | None = None
    ) -> None:
        self.origin = origin or Origin.of([file])
        self.path = path
        self._context = context
        self._file = file

    def members(self) -> Mapping[str, Member]:
        return self._context.storage.cache.get(
            (self._context, "members", self._file, self.path),
            self._find_members,
            lambda members: _MEMBER_BYTES * len(members),
            index=True,
        )

    def describe(self) -> dict[str, Any]:
        return _describe(self._context, self._file, self.path, None, self.origin)

    def _find_members(self) -> dict[str, Member]:
        context, file = self._context, self._file
        try:
            found = context.storage.run(file, list_members, self.path, context.policy)
        except InputError as error:
            context.problems.add_error(error, "what it holds can't be shown")
            raise
        members: dict[str, Member] = {}
        for name, member in found.items():
            path, origin = posixpath.join(self.path, name), self.origin
            if member.linked:
                origin = Origin.of(dict.fromkeys([*origin.files, *member.linked]))
            if member.fault:
                consequence = "it can't be read" if member.outline else "it is left out"
                cause, is_warning = f"{path}: {member.fault}", not member.is_damage
                context.problems.add(Problem(file.path, cause, consequence, is_warning=is_warning))
            if member.same_as:
                members[name] = Alias(member.same_as)
            elif member.is_group:
                members[name] = LoneGroup(context, file, path, origin)
            elif member.outline:
                describe = partial(_describe, context, file, path, member.outline, origin)
                members[name] = Data(origin, context.dataset(file, path, member.outline), describe)
        return members


def _describe(
    context: Context, file: InputFile, path: str, outline: Outline | None, origin: Origin
) -> dict[str, Any]:
    described: dict[str, Any] = {}
    if outline:
        is_text = outline.has_variable_text and not outline.dtype.names
        described = {"shape": outline.shape, "dtype": "text" if is_text else str(outline.dtype)}
    attributes = context.storage.run(file, read_attributes, path, context.policy)
    return described | {"attributes": attributes, "files": [each.path for each in origin.files]}
