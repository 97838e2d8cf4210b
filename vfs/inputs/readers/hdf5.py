"""Any HDF5 file that is no part of a run or a set. Each group is read when it is entered."""

import posixpath
from collections.abc import Callable
from functools import partial
from typing import Any

from vfs.arrays.array import Array
from vfs.base.errors import InputError
from vfs.base.problems import Problem
from vfs.base.spec import ArraySpec
from vfs.hdf5.values import read_attributes
from vfs.hdf5.walk import Member as Found
from vfs.hdf5.walk import list_members
from vfs.inputs.context import Context
from vfs.inputs.nexus import master as nexus
from vfs.model import Alias, Group, LazyMembers, Member, PlainVariable, Scope, Variable, type_name
from vfs.storage.input_file import InputFile, Origin

_NAME_BYTES = 120
_KIND_BYTES = 400
_LINKED_FILE_BYTES = 400


class LoneGroup(Group):
    """A group of such a file."""

    def __init__(
        self, context: Context, file: InputFile, path: str = "/", origin: Origin | None = None
    ) -> None:
        super().__init__(context.cache, origin or Origin.of([file]), path)
        self.path = path
        self.describe = partial(_describe, context, file, path, None, self.origin)
        self._context = context
        self._file = file

    def members(self) -> "_Members":
        name = ("members", self._file, self.path)
        return self.cache.get(name, self._find_members, lambda found: found.nbytes, pinned=True)

    def made_member(self, name: str) -> Variable | None:
        if posixpath.join(self.path, name) != nexus.FRAMES_PATH or name in self.members().faults:
            return None
        weight = 500 * len(self.members())
        return self.cache.get(
            ("series", self._file), self._find_series, lambda _: weight, pinned=True
        )

    def _find_series(self) -> Variable | None:
        members = self.members()
        parts: dict[str, Variable | InputError] = {
            name: InputError(self._file.path, f"{self.path}/{name}: {fault}")
            for name, fault in members.faults.items()
            if nexus.is_part_name(name)
        }
        present = {
            name: part
            for name in filter(nexus.is_part_name, members)
            if isinstance(part := members[name], Variable)
        }
        master = nexus.Master(self._context, self._file)
        return nexus.FrameSeries(master, parts | present) if present else None

    def _find_members(self) -> "_Members":
        context, file = self._context, self._file
        try:
            found = context.storage.run(file, list_members, self.path, context.policy)
        except InputError as error:
            context.problems.add_error(error, "what it holds can't be shown")
            raise
        for name, member in found.items():
            if member.fault:
                consequence = "it can't be read" if member.spec else "it is left out"
                cause = f"{posixpath.join(self.path, name)}: {member.fault}"
                is_warning = not member.is_damage
                context.problems.add(Problem(file.path, cause, consequence, is_warning=is_warning))
            for gap in member.gaps:
                cause = f"{posixpath.join(self.path, name)}: {gap}"
                context.problems.add(Problem(file.path, cause, "that part can't be read"))
        return _Members(found, self._member)

    def _member(self, name: str, found: Found) -> Member:
        context, file = self._context, self._file
        path, origin = posixpath.join(self.path, name), self.origin
        if found.linked:
            origin = Origin.of(dict.fromkeys([*origin.files, *found.linked]))
        if found.same_as:
            return Alias(found.same_as, self.path)
        if found.spec is None:
            return LoneGroup(context, file, path, origin)
        spec = found.spec

        def array() -> Array:
            if found.fault:  # not even the spec's shape can be trusted then
                raise InputError(file.path, f"{path}: {found.fault}")
            return context.dataset(file, path, spec)

        def describe() -> dict[str, Any]:
            array()
            return _describe(context, file, path, spec, origin)

        variable = PlainVariable(
            Scope.DATASET, spec, array, origin, (path, spec.shape), self.cache, None, describe
        )
        if path == nexus.FRAMES_PATH and nexus.holds_frames(spec):
            variable.exposure = partial(nexus.Master(context, file).exposure, spec)
        return variable


class _Members(LazyMembers[Member]):
    """The members of a `LoneGroup`. There can be very many, so those alike share a record."""

    def __init__(self, found: dict[str, Found], make: Callable[[str, Found], Member]) -> None:
        kinds: dict[Found, Found] = {}
        shown = {n: kinds.setdefault(f, f) for n, f in found.items() if f.is_group or f.spec}
        super().__init__(shown, lambda name: make(name, shown[name]))
        self.faults = {name: each.fault for name, each in found.items() if each.fault}
        self.nbytes = sum(_NAME_BYTES + len(name) for name in shown) + sum(
            _KIND_BYTES + _LINKED_FILE_BYTES * len(kind.linked) for kind in kinds
        )


def _describe(
    context: Context, file: InputFile, path: str, spec: ArraySpec | None, origin: Origin
) -> dict[str, Any]:
    described: dict[str, Any] = {}
    if spec:
        described = {"shape": spec.shape, "dtype": type_name(spec)}
    attributes = context.storage.run(file, read_attributes, path, context.policy)
    return described | {"attributes": attributes, "files": [each.path for each in origin.files]}
