"""A key, or the keys of a table, as one netCDF-4 file whose values aren't copied."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Cast, cast
from vfs.arrays.content import Content
from vfs.arrays.declared import FilledSkeleton, hdf5_file
from vfs.arrays.generated import Generated
from vfs.arrays.retyped import Retyped
from vfs.base.names import SECOND_NAME
from vfs.base.spec import ArraySpec
from vfs.formats.format import Format
from vfs.formats.tables import column_of, has_columns, table_keys, table_trains
from vfs.hdf5.skeleton import NewDataset, NewDimension, NewObject
from vfs.model.group import Group
from vfs.model.trains import TrainIndex
from vfs.model.variable import ENTRY, TRAIN_ID, Kind, Variable

_BYTES_PER_VARIABLE = 4000
# netCDF's own, for the types that no float holds.
_FILL_VALUES = {"i": -(2**63) + 2, "u": 2**64 - 2}
_DIMENSION = re.compile(r"(dim_|string)[0-9]+")
_UNFIT_IN_NAME = re.compile(r"^[^\w\x80-\ud7ff]|[\0-\x1f\x7f/\ud800-\udfff]| $")


def fits_netcdf(variable: Variable) -> bool:
    dtype = variable.spec.dtype
    return dtype.kind == "S" or (dtype.kind in "biuf" and dtype.itemsize <= 8)


def key_netcdf(key: Variable) -> Content:
    def declare() -> FilledSkeleton:
        objects = _objects(key.train_index, {key.name: (key, key.array(), {})})
        return hdf5_file(key.context.storage, f"{key.source}/{key.name}.nc", objects)

    return key.context.cache.get((key.identity, key.steps, ".nc"), declare, _weight, pinned=True)


def group_netcdf(group: Group) -> Content:
    """The columns of the group's table, less those of a type that netCDF lacks."""

    def declare() -> FilledSkeleton:
        keys = table_keys(group)
        rows = table_trains(keys)
        columns = {name: _column(key, rows) for name, key in keys.items() if fits_netcdf(key)}
        file = hdf5_file(group.context.storage, f"{group.name}.nc", _objects(rows, columns))
        file.weight += _BYTES_PER_VARIABLE * len(columns)
        return file

    group.check_complete()
    return group.context.cache.get((group.identity, ".nc"), declare, _weight, pinned=True)


# A key, its values along the file's first dimension, and the attributes that those need.
_Values = tuple[Variable, Array, dict[str, Any]]


def _weight(file: FilledSkeleton) -> int:
    return file.weight


def _objects(rows: TrainIndex, variables: Mapping[str, _Values]) -> dict[str, NewObject]:
    entries = rows.entries
    first = TRAIN_ID if rows.has_one_entry_each else ENTRY
    objects: dict[str, NewObject] = {} if first == TRAIN_ID else {first: NewDimension(entries)}
    ids = Generated((entries,), rows.ids.dtype, lambda *span: rows.locate(np.arange(*span))[0])
    objects[TRAIN_ID] = NewDataset(ids, scales=[first])

    def free(name: str) -> str:
        name = _UNFIT_IN_NAME.sub("_", name)
        while name in objects or _DIMENSION.fullmatch(name):
            name += SECOND_NAME
        return name

    for name, (key, array, attributes) in variables.items():
        axes = [f"dim_{axis}" for axis in range(len(array.shape) - 1)]
        units = key.units
        attributes = {"source": key.source, "key": key.name + key.steps} | attributes
        attributes |= {"units": units} if units else {}
        attributes |= {"coordinates": TRAIN_ID} if first == ENTRY else {}
        if array.dtype.kind == "S":
            array = Retyped(array, ArraySpec((*array.shape, array.dtype.itemsize), np.dtype("S1")))
            axes.append(f"string{array.shape[-1]}")
            attributes["_Encoding"] = "utf-8"
        else:
            attributes |= {"dtype": "bool"} if array.dtype.kind == "b" else {}  # for xarray
            array = _as_stored(array)
        for axis, length in zip(axes, array.shape[1:], strict=True):
            objects.setdefault(axis, NewDimension(length))
        # As bytes, text is netCDF's classic kind of attribute, which Fortran reads too.
        encoded = {
            name: value.encode(errors="replace") if isinstance(value, str) else value
            for name, value in attributes.items()
        }
        objects[free(name)] = NewDataset(array, encoded, [first, *axes])
    return objects


def _as_stored(array: Array) -> Array:
    """In a type that netCDF has. h5py marks an enumeration's dtype, and a cast drops the mark."""
    dtype = array.dtype
    plain = {"b1": "i1", "f2": "f4"}.get(dtype.str[1:], dtype.str)
    return Cast(array, np.dtype(plain)) if dtype.metadata else cast(array, np.dtype(plain))


def _column(key: Variable, rows: TrainIndex) -> _Values:
    entries, dtype = rows.entries, key.entries_of_rows(0, 0).dtype
    attributes = {}
    filler: Any = b""
    if key.spec.shape[0] < entries and dtype.kind != "S":
        filler = np.nan
        if dtype.kind in "iu" and dtype.itemsize == 8:
            dtype = dtype.newbyteorder("=")
            filler = attributes["_FillValue"] = dtype.type(_FILL_VALUES[dtype.kind])
        elif dtype.kind != "f":
            dtype = np.dtype("f8")

    def read(start: int, stop: int) -> NDArray[Any]:
        values, missing = column_of(key, rows, start, stop)
        values = values.astype(dtype)
        if missing is not None:
            values[missing] = filler
        return values

    return key, Generated((entries,), dtype, read), attributes


FORMATS: tuple[Format[Any], ...] = (
    Format(
        ".nc",
        Variable,
        key_netcdf,
        lambda variable: variable.kind is Kind.KEY and fits_netcdf(variable),
        "whole keys of real numbers or text",
        is_self_describing=True,
    ),
    Format(".nc", Group, group_netcdf, has_columns),
)
