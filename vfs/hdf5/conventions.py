"""Jobs that read what a dataset's values mean: a few attributes, its axes, and an enum's names."""

import posixpath
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.base.errors import BadData
from vfs.hdf5.links import LinkPolicy, open_object
from vfs.hdf5.types import decoded, dtype_of
from vfs.hdf5.values import read_attributes, to_json
from vfs.storage.h5jobs import H5, h5py, reraise_unless_damage

NETCDF_FLOAT_FILL = 9.969209968386869e36
PACKING_ATTRIBUTES = (
    "scale_factor",
    "add_offset",
    "_Unsigned",
    "_FillValue",
    "missing_value",
    "valid_range",
    "valid_min",
    "valid_max",
)

_OTHER_ATTRIBUTES = ("MATLAB_class", "MATLAB_empty", "IMAGE_SUBCLASS", "INTERLACE_MODE")
MEANINGFUL = frozenset((*PACKING_ATTRIBUTES, *_OTHER_ATTRIBUTES))
_WANTED = {name.encode() for name in MEANINGFUL}
# netCDF-4 stores a variable under this prefix if a dimension has taken its name.
NON_COORDINATE = "_nc4_non_coord_"
_NETCDF_MARKS = {b"_Netcdf4Dimid", b"_Netcdf4Coordinates"}
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
_MOST_VALUES = 256


class Conventions(NamedTuple):
    """The attributes that can change a dataset's type or shape, which a listing therefore needs."""

    texts: tuple[tuple[str, str], ...] = ()
    numbers: tuple[tuple[str, str, bytes], ...] = ()  # the name, the dtype and the values
    is_netcdf: bool = False

    def attributes(self) -> dict[str, str | NDArray[Any]]:
        arrays = {name: np.frombuffer(data, dtype) for name, dtype, data in self.numbers}
        return {**dict(self.texts), **arrays}


def netcdf_default_fill(dtype: np.dtype[Any]) -> float:
    """Return the value that netCDF leaves wherever no number of this type was written."""
    if dtype.kind == "f":
        return NETCDF_FLOAT_FILL
    limits, margin = np.iinfo(dtype), 1 if dtype.itemsize == 8 else 0
    return int(limits.max) - margin if dtype.kind == "u" else int(limits.min) + 1 + margin


def is_netcdf_file(file: H5) -> bool:
    return any(h5py.h5a.exists(file.id, mark) for mark in (b"_NCProperties", b"_nc3_strict"))


def read_conventions(dataset: H5, is_netcdf: bool) -> Conventions:
    """Return the conventions of a low-level dataset, given whether its file says it is netCDF."""
    names: list[bytes] = []
    if h5py.h5a.get_num_attrs(dataset):
        h5py.h5a.iterate(dataset, names.append)
    is_netcdf = is_netcdf or not _NETCDF_MARKS.isdisjoint(names)
    if not is_netcdf and b"DIMENSION_LIST" in names:
        is_netcdf = _looks_like_netcdf(dataset)
    texts, numbers = [], []
    for name in map(decoded, filter(_WANTED.__contains__, names)):
        value = _attribute(dataset, name)
        if isinstance(value, str):
            texts.append((name, value))
        elif len(value):
            numbers.append((name, value.dtype.str, value.tobytes()))
    return Conventions(tuple(texts), tuple(numbers), is_netcdf)


def _looks_like_netcdf(dataset: H5) -> bool:
    """Tell a variable that netCDF wrote before its version 4.4.1, which left no mark."""
    if dataset.dtype.kind != "f":
        return bool(dataset.dtype == "S1")
    fill = np.zeros(1, "f8")
    creation = dataset.get_create_plist()
    if creation.fill_value_defined() == h5py.h5d.FILL_VALUE_USER_DEFINED:
        creation.get_fill_value(fill)
    return bool(fill[0] == NETCDF_FLOAT_FILL)


def _attribute(dataset: H5, name: str) -> str | NDArray[Any]:
    """Return an attribute's numbers, flat. Anything else comes as text."""
    attributes = h5py.AttributeManager(h5py.HLObject(dataset))
    try:
        attribute = attributes.get_id(name)
        dtype_of(attribute)  # refuses what h5py can't read safely
        if attribute.shape is None:
            return np.zeros(0)
        if prod(attribute.shape) > _MOST_VALUES:
            return f"{prod(attribute.shape)} values"
        values = np.ravel(attributes[name])
    except (BadData, OSError, TypeError, ValueError) as error:
        reraise_unless_damage(error)
        return "unreadable"
    if values.dtype.kind in "iuf":
        return values.astype(values.dtype.newbyteorder("="))
    return " ".join(str(each) for each in to_json(values))


def describe_object(file: H5, path: str, policy: LinkPolicy) -> dict[str, Any]:
    """Return an object's `attributes` and, for a dataset of an enum, its names, ready for JSON."""
    found = open_object(file, path, policy)[0]
    is_dataset = isinstance(found, h5py.h5d.DatasetID)
    names = h5py.check_enum_dtype(found.dtype) if is_dataset else None
    described = {"enum": {to_json(n): to_json(v) for n, v in names.items()}} if names else {}
    return described | {"attributes": read_attributes(file, path, policy)}


class Dimension(NamedTuple):
    """One axis of a dataset."""

    name: str | None = None
    scale: str | None = None  # the path of the dataset that has its coordinates


def read_dimensions(file: H5, path: str, policy: LinkPolicy) -> list[Dimension]:
    """Return a dataset's axes, from its dimension scales and labels."""
    found, elsewhere = open_object(file, path, policy)
    dataset = h5py.Dataset(found)
    try:
        if dataset.is_scale and dataset.ndim == 1:
            return [_dimension_of(dataset, path)]
        dimensions = []
        for axis in dataset.dims:
            scales = [] if elsewhere else [each for each in axis.values() if each.name]
            dimension = _dimension_of(scales[0], scales[0].name) if scales else Dimension()
            dimensions.append(dimension._replace(name=dimension.name or axis.label or None))
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        reraise_unless_damage(error)
        return []  # files that were copied object by object have such dangling references
    return dimensions


def _dimension_of(scale: H5, path: str) -> Dimension:
    return Dimension(posixpath.basename(path), None if is_bare_dimension(scale.id) else path)


def is_bare_dimension(dataset: H5) -> bool:
    """Return whether a low-level dataset only stands for a netCDF dimension, and has no values."""
    name = _attribute(dataset, "NAME") if h5py.h5a.exists(dataset, b"NAME") else ""
    return isinstance(name, str) and name.startswith(_BARE_DIMENSION)
