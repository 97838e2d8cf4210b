"""Any HDF5 file that is no part of a run or a set. Each group is read when it is entered."""

import posixpath
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from vfs.arrays.array import Array
from vfs.base.errors import InputError
from vfs.base.names import safe_name
from vfs.base.problems import Problem
from vfs.base.spec import ArraySpec
from vfs.hdf5 import walk
from vfs.hdf5.conventions import describe_object, read_dimensions
from vfs.hdf5.links import LinkPolicy
from vfs.inputs.cf import encoding_of, interpreted, padded, with_netcdf_fill
from vfs.inputs.context import Context
from vfs.inputs.datasets import (
    axes_by_scales,
    dataset_axes,
    dataset_metadata,
    link_to_group,
    stored_section,
    with_sibling_mask,
)
from vfs.inputs.nexus.frames import DATA_GROUP, DataGroup, is_of_series
from vfs.inputs.nexus.master import Master, holds_frames
from vfs.inputs.nexus.nxdata import find_default_plot, read_nxdata
from vfs.inputs.nexus.scan import ScanGroup, plot_sections
from vfs.inputs.simulation_axes import with_simulation_axes
from vfs.model.group import Group, Member, Scan, Section
from vfs.model.variable import Axes, Description, Metadata, Variable, type_name
from vfs.storage.h5jobs import H5
from vfs.storage.input_file import InputFile, Origin

T = TypeVar("T")

_NAME_BYTES = 120
_KIND_BYTES = 800
_LINKED_FILE_BYTES = 400


class _Listing(NamedTuple):
    """What a job has found in a group. There can be very many members, so equal ones are shared."""

    members: dict[str, walk.Member]
    faults: dict[str, str]
    nbytes: int


class Hdf5Group:
    """A group of such a file. It makes the model's group, and the variables of its datasets."""

    def __init__(
        self, context: Context, file: InputFile, path: str = "/", origin: Origin | None = None
    ) -> None:
        self._context = context
        self._file = file
        self._path = path
        self._origin = origin or Origin.of([file])

    def group(self) -> Group:
        name = posixpath.basename(self._path)
        group = Group(self._origin, self._path, self._context, self._sections, name, self.describe)
        return group._replace(scan=self._scan)

    def describe(self) -> Description:
        return self._describe(self._path, self._origin)

    def _describe(self, path: str, origin: Origin) -> Description:
        described = self._learnt(describe_object, path)
        return described | {"files": [each.path for each in origin.files]}

    def _top(self) -> Group:
        return Hdf5Group(self._context, self._file).group()

    def _sections(self) -> Sequence[Section]:
        members, faults, _ = self._listing()

        def member(name: str) -> Member:
            return self._member(name, members[name])

        if self._path == DATA_GROUP:
            stored = DataGroup(self._context, self._file, members, faults, member).sections()
        else:
            stored = [stored_section(members, member)]
        return [*stored, *plot_sections(self.group, self._default_plot)]

    def _scan_group(self) -> ScanGroup | None:
        """Return the group as an NXdata, if it is one."""
        data = self._learnt(read_nxdata, self._path)
        return data and ScanGroup(data, lambda name: self.group().variable(safe_name(name)))

    def _scan(self) -> Scan | None:
        found = self._scan_group()
        return found.scan() if found else None

    def _default_plot(self) -> ScanGroup | None:
        path = self._learnt(find_default_plot, self._path)
        return Hdf5Group(self._context, self._file, path)._scan_group() if path else None

    def _learnt(self, job: Callable[[H5, str, LinkPolicy], T], path: str) -> T:
        """Return what a job finds at a path, and keep it."""
        context = self._context
        return context.cache.get(
            (job, self._file, path),
            lambda: context.storage.run(self._file, job, path, context.policy),
            lambda found: _KIND_BYTES + 4 * len(repr(found)),
        )

    def _listing(self) -> _Listing:
        name = ("members", self._file, self._path)
        return self._context.cache.get(name, self._list, lambda found: found.nbytes, pinned=True)

    def _list(self) -> _Listing:
        context, file = self._context, self._file
        try:
            found = context.storage.run(file, walk.list_members, self._path, context.policy)
        except InputError as error:
            context.problems.add_error(error, "what it holds can't be shown")
            raise
        for name, member in found.items():
            self._report(posixpath.join(self._path, name), member)
        kinds: dict[walk.Member, walk.Member] = {}
        shown = {n: kinds.setdefault(f, f) for n, f in found.items() if f.is_group or f.spec}
        nbytes = sum(_NAME_BYTES + len(name) for name in shown)
        nbytes += sum(_KIND_BYTES + _LINKED_FILE_BYTES * len(kind.linked) for kind in kinds)
        return _Listing(shown, {n: each.fault for n, each in found.items() if each.fault}, nbytes)

    def _report(self, path: str, member: walk.Member) -> None:
        def report(cause: str, consequence: str, *, is_warning: bool = False) -> None:
            problem = Problem(
                self._file.path, f"{path}: {cause}", consequence, is_warning=is_warning
            )
            self._context.problems.add(problem)

        if member.fault:
            consequence = "it can't be read" if member.spec else "it is left out"
            report(member.fault, consequence, is_warning=not member.is_damage)
        for gap in member.gaps:
            report(gap, "that part can't be read")
        if member.spec:
            attributes = member.conventions.attributes()
            if fault := encoding_of(member.spec.dtype, attributes, is_netcdf=False).fault:
                report(fault, "only its @stored numbers can be read")

    def _member(self, name: str, found: walk.Member) -> Member:
        path, origin = posixpath.join(self._path, name), self._origin
        if found.linked:
            origin = Origin.of(dict.fromkeys([*origin.files, *found.linked]))
        if found.same_as:
            target = Hdf5Group(self._context, self._file, found.same_as, origin).group()
            return link_to_group(self._origin, found.same_as, self._path, target)
        if found.spec is None:
            return Hdf5Group(self._context, self._file, path, origin).group()
        dataset = self._dataset(path, found, found.spec, origin)
        if holds_frames(dataset.spec) and not is_of_series(path):
            master = Master(self._context, self._file, path)
            if found.linked or master.may_describe_frames():
                return master.frames(dataset)
        return dataset

    def _dataset(self, path: str, found: walk.Member, spec: ArraySpec, origin: Origin) -> Variable:
        context, file, stored = self._context, self._file, spec
        attributes = found.conventions.attributes()
        if found.padded_shape:
            spec = spec._replace(shape=found.padded_shape)
            attributes = with_netcdf_fill(spec.dtype, attributes)

        def array() -> Array:
            if found.fault:  # not even the spec's shape can be trusted then
                raise InputError(file.path, f"{path}: {found.fault}")
            values = context.dataset(file, path, stored)
            return padded(values, spec, attributes) if found.padded_shape else values

        def metadata() -> Metadata:
            array()
            extent = {"shape": spec.shape, "dtype": type_name(spec)}
            return dataset_metadata(extent | self._describe(path, origin))

        variable = Variable(
            spec,
            array,
            origin,
            (path, spec.shape),
            context,
            name=posixpath.basename(path),
            find_axes=partial(self._axes, path),
            metadata=metadata,
        )
        variable = with_sibling_mask(with_simulation_axes(variable, path, self._top), self.group)
        return interpreted(variable, attributes, is_netcdf=found.conventions.is_netcdf)

    def _axes(self, path: str, variable: Variable) -> Axes:
        scan = self._scan_group()
        if scan and (dims := scan.dims_of(variable)):
            return dataset_axes(variable, dims, scan.coordinates())
        return axes_by_scales(self._top, partial(self._learnt, read_dimensions), path, variable)
