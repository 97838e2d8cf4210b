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
from vfs.base.spec import ArraySpec
from vfs.hdf5.skeleton import NewDataset, NewDimension, NewObject
from vfs.inputs.names import SECOND_NAME
from vfs.model import KeyGroup, KeyVariable, TrainIndex, Variable
from vfs.tree.tables import column_of, table_keys, table_trains

_TRAIN_ID, _ENTRY = "trainId", "entry"
_BYTES_PER_VARIABLE = 4000
# netCDF's own, for the types that no float holds.
_FILL_VALUES = {"i": -(2**63) + 2, "u": 2**64 - 2}
_DIMENSION = re.compile(r"(dim_|string)[0-9]+")
_UNFIT_IN_NAME = re.compile(r"^[^\w\x80-\ud7ff]|[\0-\x1f\x7f/\ud800-\udfff]| $")


def fits_netcdf(variable: Variable) -> bool:
    dtype = variable.spec.dtype
    return dtype.kind == "S" or (dtype.kind in "biuf" and dtype.itemsize <= 8)


def key_netcdf(key: KeyVariable) -> Content:
    def declare() -> FilledSkeleton:
        objects = _objects(key.trains(), {key.name: (key, key.array(), {})})
        return hdf5_file(key.storage, f"{key.source}/{key.name}.nc", objects)

    return key.cache.get((key.identity, ".nc"), declare, _weight, pinned=True)


def group_netcdf(group: KeyGroup) -> Content:
    """The columns of the group's table, less those of a type that netCDF lacks."""

    def declare() -> FilledSkeleton:
        keys = table_keys(group)
        rows = table_trains(keys)
        columns = {name: _column(key, rows) for name, key in keys.items() if fits_netcdf(key)}
        file = hdf5_file(group.storage, f"{group.name}.nc", _objects(rows, columns))
        file.weight += _BYTES_PER_VARIABLE * len(columns)
        return file

    group.check_complete()
    return group.cache.get((group.identity, ".nc"), declare, _weight, pinned=True)


# A key, its values along the file's first dimension, and the attributes that those need.
_Values = tuple[KeyVariable, Array, dict[str, Any]]


def _weight(file: FilledSkeleton) -> int:
    return file.weight


def _objects(rows: TrainIndex, variables: Mapping[str, _Values]) -> dict[str, NewObject]:
    entries = int(rows.starts[-1])
    first = _TRAIN_ID if rows.has_one_entry_each else _ENTRY
    objects: dict[str, NewObject] = {} if first == _TRAIN_ID else {first: NewDimension(entries)}
    ids = Generated((entries,), rows.ids.dtype, lambda *span: rows.locate(np.arange(*span))[0])
    objects[_TRAIN_ID] = NewDataset(ids, scales=[first])

    def free(name: str) -> str:
        name = _UNFIT_IN_NAME.sub("_", name)
        while name in objects or _DIMENSION.fullmatch(name):
            name += SECOND_NAME
        return name

    for name, (key, array, attributes) in variables.items():
        axes = [f"dim_{axis}" for axis in range(len(array.shape) - 1)]
        units = key.describe().get("units") if key.describe else None
        attributes = {"source": key.source, "key": key.name + key.steps} | attributes
        attributes |= {"units": units} if units else {}
        attributes |= {"coordinates": _TRAIN_ID} if first == _ENTRY else {}
        if array.dtype.kind == "S":
            array = _Characters(array)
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


def _column(key: KeyVariable, rows: TrainIndex) -> _Values:
    entries, dtype = int(rows.starts[-1]), key.array_of_rows(0, 0).dtype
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


class _Characters(Array):
    """Text as netCDF keeps it, with an axis for the bytes of each value."""

    def __init__(self, text: Array) -> None:
        super().__init__(ArraySpec((*text.shape, text.dtype.itemsize), np.dtype("S1")))
        self._text = text

    def read_into(self, offset: int, out: memoryview) -> None:
        self._text.read_into(offset, out)
