"""A classic netCDF file that is no part of a set, as one group of variables."""

from collections.abc import Mapping, Sequence
from functools import partial

from vfs.arrays.array import Array
from vfs.base.errors import InputError
from vfs.base.problems import Problem
from vfs.hdf5.conventions import Dimension
from vfs.hdf5.values import to_json
from vfs.inputs.cf import Attributes, encoding_of, interpreted
from vfs.inputs.context import Context
from vfs.inputs.datasets import (
    axes_by_scales,
    dataset_metadata,
    stored_section,
    with_sibling_mask,
)
from vfs.inputs.readers.netcdf3 import Attribute, Header, header_of, stored_array
from vfs.inputs.readers.reader import as_json
from vfs.model.group import Group, Section
from vfs.model.variable import Description, Metadata, Variable, type_name
from vfs.storage.input_file import InputFile, Origin


class ClassicFile:
    """Makes the model's group of such a file. Its header is read when the group is entered."""

    def __init__(self, context: Context, file: InputFile) -> None:
        self._context = context
        self._file = file
        self._origin = Origin.of([file])

    def group(self) -> Group:
        return Group(self._origin, "/", self._context, self._sections, "", self.describe)

    def describe(self) -> Description:
        header = self._header()
        return {"dimensions": header.dimensions, **self._describe(header.attributes)}

    def _describe(self, attributes: Mapping[str, Attribute]) -> Description:
        return {"attributes": as_json(attributes), "files": [self._file.path]}

    def _header(self) -> Header:
        try:
            return header_of(self._context.storage, self._file)
        except InputError as error:
            self._context.problems.add_error(error, "what it holds can't be shown")
            raise

    def _sections(self) -> Sequence[Section]:
        header = self._header()
        report = partial(self._report_faults, header)
        self._context.cache.get(("reported", self._file), report, lambda _: 0, pinned=True)
        return [stored_section(header.variables, partial(self._variable, header))]

    def _report_faults(self, header: Header) -> bool:
        problems = self._context.problems
        try:
            header.check_size(self._file)
        except InputError as error:
            problems.add_error(error, "the variables that go past its end can't be read")
        for name, each in header.variables.items():
            fault = encoding_of(each.spec.dtype, _for_cf(each.attributes), is_netcdf=True).fault
            if fault:
                consequence = "only its @stored numbers can be read"
                problems.add(Problem(self._file.path, f"/{name}: {fault}", consequence))
        return True

    def _variable(self, header: Header, name: str) -> Variable:
        context, file, stored = self._context, self._file, header.variables[name]

        def array() -> Array:
            if header.end_of(stored) > file.size:
                header.check_size(file)
            stride = header.stride_of(stored)
            return stored_array(context.storage, file, stored.offset, stride, stored.spec)

        def metadata() -> Metadata:
            extent = {"shape": stored.spec.shape, "dtype": type_name(stored.spec)}
            return dataset_metadata(extent | self._describe(stored.attributes))

        def dimensions_of(path: str) -> list[Dimension]:
            found = header.variables.get(path[1:])
            return [Dimension(dim, f"/{dim}") for dim in (found.dims if found else ())]

        variable = Variable(
            stored.spec,
            array,
            self._origin,
            (name, stored.spec.shape),
            context,
            name=name,
            find_axes=partial(axes_by_scales, self.group, dimensions_of, f"/{name}"),
            metadata=metadata,
        )
        variable = with_sibling_mask(variable, self.group)
        return interpreted(variable, _for_cf(stored.attributes), is_netcdf=True)


def _for_cf(attributes: Mapping[str, Attribute]) -> Attributes:
    """Return the attributes that aren't empty, each as text or as an array of numbers."""
    return {
        name: to_json(each.values()) if each.dtype.kind == "S" else each.values()
        for name, each in attributes.items()
        if (each.data.strip(b"\0") if each.dtype.kind == "S" else each.data)
    }
