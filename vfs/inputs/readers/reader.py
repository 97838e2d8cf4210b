"""What a merge needs of its parts' file format, for HDF5 and for classic netCDF.

A classic file is described as netCDF-4 would store it, so the merges know only one kind of file.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from fnmatch import filter as matching
from functools import partial
from math import prod
from typing import Any, Protocol

import numpy as np

from vfs.arrays.array import Array
from vfs.arrays.generated import Constant
from vfs.base.errors import InputError
from vfs.base.spec import ArraySpec
from vfs.hdf5 import inventory
from vfs.hdf5.conventions import NON_COORDINATE
from vfs.hdf5.inventory import DATASET, GROUP, Item, Marks, Value
from vfs.hdf5.skeleton import bare_dimension_name
from vfs.hdf5.types import encoded
from vfs.hdf5.values import to_json
from vfs.inputs.context import Context
from vfs.inputs.readers.netcdf3 import Attribute, Header, header_of, read_header, stored_array
from vfs.inputs.signature import CLASSIC_NETCDF, head_of, run_even_if_growing
from vfs.storage.input_file import InputFile
from vfs.storage.storage import Storage

Contents = Mapping[str, Item]  # every object of a file, by its path


class Reader(Protocol):
    """One file format."""

    def contents(
        self, storage: Storage, files: Sequence[InputFile], set_name: str
    ) -> Iterator[Contents | InputError]:
        """Yield the objects of each file. Equal items are one object, to save memory."""

    def array(
        self, context: Context, file: InputFile, path: str, spec: ArraySpec, *, as_stored: bool
    ) -> Array:
        """Return a dataset's values. With `as_stored`, they have the bytes of the file's type."""

    def describe(
        self, context: Context, file: InputFile, paths: Sequence[str]
    ) -> dict[str, dict[str, Any]]:
        """Return each object's `attributes`, and the names of an `enum`, ready for JSON."""

    def first_marked(
        self, storage: Storage, file: InputFile, choices: Sequence[Marks]
    ) -> int | None:
        """Return the position of the first choice whose marks the file has."""


class _Hdf5Reader:
    """Reads HDF5 files through jobs, whose results the index cache keeps."""

    def contents(
        self, storage: Storage, files: Sequence[InputFile], set_name: str
    ) -> Iterator[Contents | InputError]:
        known: dict[Hashable, Any] = {}
        for result in storage.index_each(files, inventory.packed_inventory, set_name):
            if isinstance(result, InputError):
                yield result
            else:
                yield inventory.unpack_inventory(result, known)

    def array(
        self, context: Context, file: InputFile, path: str, spec: ArraySpec, *, as_stored: bool
    ) -> Array:
        return context.dataset(file, path, spec, as_stored=as_stored)

    def describe(
        self, context: Context, file: InputFile, paths: Sequence[str]
    ) -> dict[str, dict[str, Any]]:
        return context.storage.run(file, inventory.describe_each, paths, context.policy)

    def first_marked(
        self, storage: Storage, file: InputFile, choices: Sequence[Marks]
    ) -> int | None:
        return run_even_if_growing(storage, file, inventory.first_marked, choices)[1]


class _ClassicReader:
    """Reads classic netCDF files in this process."""

    def contents(
        self, storage: Storage, files: Sequence[InputFile], set_name: str
    ) -> Iterator[Contents | InputError]:
        return storage.read_each(files, partial(_classic_contents, storage, known={}))

    def array(
        self, context: Context, file: InputFile, path: str, spec: ArraySpec, *, as_stored: bool
    ) -> Array:
        header = header_of(context.storage, file)
        name = path[1:].removeprefix(NON_COORDINATE)
        if name not in header.variables or _path_of(header, name) != path:
            return Constant(spec)  # a dimension with no coordinate
        variable = header.variables[name]
        return stored_array(
            context.storage, file, variable.offset, header.stride_of(variable), spec
        )

    def describe(
        self, context: Context, file: InputFile, paths: Sequence[str]
    ) -> dict[str, dict[str, Any]]:
        found = netcdf4_attributes(header_of(context.storage, file))
        return {path: {"attributes": as_json(found[path])} for path in paths}

    def first_marked(
        self, storage: Storage, file: InputFile, choices: Sequence[Marks]
    ) -> int | None:
        found = netcdf4_attributes(read_header(storage, file))

        def has(path: str, attribute: str) -> bool:
            return path in found and (not attribute or bool(matching(found[path], attribute)))

        marked = (n for n, marks in enumerate(choices) if all(has(*mark) for mark in marks))
        return next(marked, None)


HDF5: Reader = _Hdf5Reader()
CLASSIC: Reader = _ClassicReader()


def reader_of(storage: Storage, file: InputFile) -> Reader:
    """Choose a reader by the first bytes of a file. HDF5's reports a file of neither format."""
    try:
        return CLASSIC if head_of(storage, file).format == CLASSIC_NETCDF else HDF5
    except InputError:
        return HDF5


def netcdf4_attributes(header: Header) -> dict[str, dict[str, Attribute]]:
    """Return each object's attributes by its path, with those by which netCDF-4 marks its own."""

    def text(value: str) -> Attribute:
        return Attribute(np.dtype("S1"), encoded(value) + b"\0")

    found = {"/": {"_NCProperties": text("version=2,runfs=1")} | header.attributes}
    variables = {_path_of(header, name): each for name, each in header.variables.items()}
    found |= {f"/{name}": {} for name in header.dimensions if f"/{name}" not in variables}
    found |= {path: variable.attributes for path, variable in variables.items()}
    for number, (name, length) in enumerate(header.dimensions.items()):
        path = f"/{name}"
        found[path] = found[path] | {
            "CLASS": text("DIMENSION_SCALE"),
            "NAME": text(name if path in variables else bare_dimension_name(length)),
            "_Netcdf4Dimid": Attribute(np.dtype(">i4"), number.to_bytes(4, "big")),
        }
    return found


def as_json(attributes: Mapping[str, Attribute]) -> dict[str, Any]:
    return {to_json(name): to_json(each.values()) for name, each in attributes.items()}


def _path_of(header: Header, name: str) -> str:
    """Return the path at which netCDF-4 stores a variable."""
    if name in header.dimensions and header.variables[name].dims[:1] != (name,):
        return f"/{NON_COORDINATE}{name}"
    return f"/{name}"


def _classic_contents(storage: Storage, file: InputFile, known: dict[Hashable, Any]) -> Contents:
    header = read_header(storage, file)
    header.check_size(file)
    variables = {_path_of(header, name): each for name, each in header.variables.items()}
    items = {}
    for path, attributes in netcdf4_attributes(header).items():
        values = tuple((name, _value_of(each)) for name, each in attributes.items())
        item = Item(GROUP, known.setdefault(values, values), is_classic=True)
        if path in variables:
            variable = variables[path]
            offset, stride, spec = variable.offset, header.stride_of(variable), variable.spec
            item = _dataset(item, spec, variable.dims)._replace(offset=offset, stride=stride)
            # Every record costs a read, so longer variables are read only if they are compared.
            is_few_reads = not stride or prod(spec.shape) <= inventory.MAX_NUMBERS
            if is_few_reads and prod(spec.shape) * item.itemsize <= inventory.MAX_COMPARED_BYTES:
                array = stored_array(storage, file, offset, stride, spec)
                item = item._replace(value=inventory.value_of(array.read_all()))
        elif path != "/":
            spec = ArraySpec((header.dimensions[path[1:]],), np.dtype(">f4"))
            item = _dataset(item, spec, [path[1:]])._replace(is_bare_dimension=True)
        if path[1:] == header.unlimited and len(item.shape) == 1:
            item = item._replace(is_unlimited=True)
        items[known.setdefault(path, path)] = known.setdefault(item, item)
    return items


def _dataset(item: Item, spec: ArraySpec, dims: Sequence[str]) -> Item:
    scales = tuple((f"/{name}",) for name in dims)
    return item.of_type(spec)._replace(kind=DATASET, scales=scales)


def _value_of(attribute: Attribute) -> Value:
    dtype, data = attribute
    if dtype.kind == "S":
        data = data or b"\0"
        dtype = np.dtype(f"S{len(data)}")
    return inventory.value_of_bytes(data, dtype)
