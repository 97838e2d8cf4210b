"""A key, a dataset or the keys of a table as one netCDF-4 file, whose values aren't copied.

netCDF's readers take a type's default fill value for missing wherever a variable declares none.
So integers with no fill value are widened to a type whose default none of them can equal.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Cast, DType, cast
from vfs.arrays.content import Content
from vfs.arrays.declared import FilledSkeleton, hdf5_file
from vfs.arrays.generated import Generated
from vfs.arrays.retyped import Retyped
from vfs.base.names import SECOND_NAME
from vfs.base.spec import ArraySpec
from vfs.formats.format import Format, is_whole
from vfs.formats.tables import column_of, has_columns, recorded_entries, table_keys, table_trains
from vfs.hdf5.conventions import NON_COORDINATE, PACKING_ATTRIBUTES, netcdf_default_fill
from vfs.hdf5.skeleton import NewDataset, NewDimension, NewGroup, NewObject
from vfs.model.directions import TIME, bounds_name, direction_of, recorded_coordinates
from vfs.model.encoding import Encoding
from vfs.model.group import Group
from vfs.model.trains import TrainIndex
from vfs.model.variable import ENTRY, TRAIN_ID, Kind, Variable
from vfs.steps.decoding import can_be_missing, physical
from vfs.steps.masked import Masked
from vfs.storage.input_file import Origin

_BYTES_PER_VARIABLE = 4000
# Bytes have no default fill value, and no type is wider than 64 bits.
_WIDER_TYPES = {"i2": "i4", "u2": "u4", "i4": "i8", "u4": "u8"}
_UNFIT_IN_NAME = re.compile(r"^[^\w\x80-\ud7ff]|[\0-\x1f\x7f/\ud800-\udfff]| $")
_NOT_COPIED = {
    *PACKING_ATTRIBUTES,
    # HDF5's own, and the one by which xarray marks booleans.
    *("CLASS", "NAME", "DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST", "dtype"),
    # These name variables that the file doesn't have, or has under other names.
    *("coordinates", "bounds", "climatology", "edges", "grid_mapping", "cell_measures"),
    *("ancillary_variables", "formula_terms"),
}


class _Values(NamedTuple):
    """One variable of the file."""

    array: Array
    dims: tuple[str, ...]
    attributes: Mapping[str, Any]
    bounds: "tuple[str, _Values] | None" = None  # of a coordinate's cells, and their name


def fits_netcdf(variable: Variable) -> bool:
    dtype = variable.spec.dtype
    return dtype.kind == "S" or (dtype.kind in "biuf" and dtype.itemsize <= 8)


def variable_netcdf(variable: Variable) -> Content:
    """Return a key or a dataset with its coordinates."""

    def contents() -> dict[str, NewObject]:
        dims, coords = _axes_of(variable)
        renamed = dict(zip(variable.dims, dims, strict=True))
        values, labels = _described(variable, dims), {}
        for name, each in coords.items():
            with variable.context.problems.passing_over_damage(f"its .nc lacks {name}"):
                labels[name] = _described(each, tuple(renamed[dim] for dim in each.dims))
            # cdo would take the bounds of a lone time for two steps.
            is_lone_time = not each.dims and direction_of(name, each) == TIME
            bounds = None if is_lone_time else variable.coords.get(bounds_name(name))
            if bounds and name in labels and bounds.name != variable.name:
                with variable.context.problems.passing_over_damage(f"its .nc lacks {bounds.name}"):
                    labels[name] = _with_bounds(labels[name], bounds)
        if variable.kind is Kind.KEY:
            values = values._replace(attributes=_key_attributes(variable) | {**values.attributes})
        return _objects(labels, {variable.name or "value": values})

    return _file(variable, variable.label, contents)


def group_netcdf(group: Group) -> Content:
    """Return the columns of the group's table, less those of a type that netCDF lacks."""

    def contents() -> dict[str, NewObject]:
        keys = table_keys(group)
        rows = table_trains(keys)
        dims = (TRAIN_ID if rows.has_one_entry_each else ENTRY,)

        def label(dtype: str, read: Callable[[int, int], NDArray[Any]]) -> _Values:
            return _Values(Generated((rows.entries,), dtype, read), dims, {})

        labels = {TRAIN_ID: label("u8", lambda *span: rows.locate(np.arange(*span))[0])}
        if group.has_row_per_entry:
            labels[ENTRY] = label(
                "i8", lambda *span: recorded_entries([*keys.values()], rows, *span)
            )
        columns = {name: _column(key, rows, dims) for name, key in keys.items() if fits_netcdf(key)}
        return _objects(labels, columns)

    group.check_complete()
    return _file(group, group.name, contents)


def _file(
    subject: Variable | Group, label: str, contents: Callable[[], dict[str, NewObject]]
) -> Content:
    def declare() -> FilledSkeleton:
        objects = contents()
        file = hdf5_file(subject.context.storage, f"{label}.nc", objects)
        file.weight += _BYTES_PER_VARIABLE * len(objects)
        return file

    name = subject.identity, label, ".nc"
    return subject.context.cache.get(name, declare, lambda file: file.weight, pinned=True)


def _axes_of(variable: Variable) -> tuple[tuple[str, ...], dict[str, Variable]]:
    """Return the file's dimensions and coordinates. It has `entry` only where that tells much."""
    dims, found = variable.axes
    recorded = recorded_coordinates(variable.axes)
    coords = {
        name: each
        for name, each in found.items()
        if (name in recorded or name == ENTRY) and fits_netcdf(each)
    }
    if not variable.computations and variable.name in coords and coords[variable.name].dims == dims:
        del coords[variable.name]  # it is its own coordinate
    if variable.kind is Kind.KEY:
        has_one_each = variable.train_index.has_one_entry_each
        dims = (TRAIN_ID if has_one_each else ENTRY, *dims[1:])
        tells_entry = bool(variable.operands) or not has_one_each
    else:
        is_labelled = any({*dims[:1]} & {*each.dims} for each in recorded.values())
        has_entries = bool(dims) and ENTRY in coords and coords[ENTRY].dims == dims[:1]
        tells_entry = has_entries and (ENTRY in dims or (bool(variable.steps) and not is_labelled))
    if not tells_entry:
        coords.pop(ENTRY, None)
    return dims, coords


def _origin_with_coordinates(variable: Variable) -> Origin:
    coords = variable.coords.values() if variable.kind is Kind.DATASET else ()
    return Origin.of_all([variable.origin, *(each.origin for each in coords)])


def _key_attributes(key: Variable) -> dict[str, Any]:
    units = key.units
    return {"source": key.source, "key": key.name + key.steps} | ({"units": units} if units else {})


def _described(variable: Variable, dims: tuple[str, ...]) -> _Values:
    """Return the stored numbers, with the attributes from which readers get the physical values."""
    encoding = variable.encoding
    # Readers would hold a range of unpacked values against the packed ones.
    if encoding.fault or encoding.valid_physical != (None, None):
        variable = physical(variable)
    attributes = _copied_attributes(variable) if variable.kind is Kind.DATASET else {}
    array = variable.array()
    if array.dtype.kind != "S":
        absent = variable.absent() if variable.absent else None
        array, packing = _numbers(array, variable.encoding, absent)
        attributes |= packing
    return _Values(array, dims, attributes)


def _with_bounds(coordinate: _Values, bounds: Variable) -> _Values:
    """Return a coordinate with the bounds of its cells, given as a record for each cell."""
    records = bounds.array()
    cell = records.dtype[0]
    array = Retyped(records, ArraySpec(records.shape + cell.shape, cell.base))
    dims = (*coordinate.dims, f"bounds{array.shape[-1]}")
    return coordinate._replace(
        bounds=(bounds.name, _Values(array, dims, _copied_attributes(bounds)))
    )


def _copied_attributes(variable: Variable) -> dict[str, Any]:
    """Return those of a dataset's attributes that netCDF can hold, and that are still true."""
    units, attrs, _ = variable.metadata()
    copied = {}
    for name, value in attrs.items():
        if (
            name in _NOT_COPIED
            or name.startswith("_")
            or (name == "actual_range" and variable.steps)
        ):
            continue
        parts = value if isinstance(value, list) else [value]
        if parts and all(isinstance(part, str) for part in parts):
            copied[_fit_name(name)] = " ".join(parts)
        elif parts and all(isinstance(part, int | float) for part in parts):
            copied[_fit_name(name)] = np.array(parts) * 1  # which turns booleans into integers
    copied.pop("units", None)
    facts = {"units": units, "steps": variable.steps}
    return copied | {name: value for name, value in facts.items() if value}


def _numbers(
    array: Array, encoding: Encoding, absent: Array | None = None
) -> tuple[Array, dict[str, Any]]:
    """Return the numbers in a type that netCDF has, and the attributes that explain them."""
    if encoding.integer_type:
        array = Retyped(array, ArraySpec(array.shape, encoding.integer_type))
    missing = [*encoding.missing, *encoding.marks]
    is_boolean = array.dtype.kind == "b" and absent is None
    code = {"b1": "i1", "f2": "f4"}.get(array.dtype.str[1:], array.dtype.str[1:])
    if not missing:
        code = "i4" if absent and code in ("i1", "u1") else _WIDER_TYPES.get(code, code)
        if code.startswith("f"):
            missing = [np.nan]
        elif absent:
            missing = [netcdf_default_fill(np.dtype(code))]
    dtype = np.dtype(array.dtype.str if code == array.dtype.str[1:] else code)
    # h5py marks the dtype of an enumeration, and a cast drops the mark.
    array = Cast(array, dtype) if array.dtype.metadata else cast(array, dtype)
    if absent:
        array = Masked(array, absent, dtype, missing[0])
    return array, _packing(encoding, missing, dtype) | ({"dtype": "bool"} if is_boolean else {})


def _packing(encoding: Encoding, missing: list[Any], dtype: DType) -> dict[str, Any]:
    attributes = {"scale_factor": encoding.scale, "add_offset": encoding.offset}
    if missing:
        attributes["_FillValue"] = np.array(missing[:1], dtype.type)
    if len(missing) > 1 or (missing and "missing_value" in encoding.attributes):
        attributes["missing_value"] = np.array(missing[1:] or missing, dtype.type)
    lowest, highest = (_within(dtype, bound) for bound in encoding.valid_stored)
    if "valid_range" in encoding.attributes and lowest is not None and highest is not None:
        attributes["valid_range"] = np.array([lowest, highest])
    else:
        attributes |= {"valid_min": lowest, "valid_max": highest}
    return {name: np.atleast_1d(value) for name, value in attributes.items() if value is not None}


def _within(dtype: DType, bound: Any) -> Any:
    """Return a bound in the variable's own type, which readers insist on, if it has one there."""
    if bound is None:
        return None
    with np.errstate(all="ignore"):
        converted = np.array(bound).astype(dtype.type)
    return converted if converted == bound else None


def _column(key: Variable, rows: TrainIndex, dims: tuple[str, ...]) -> _Values:
    """Return a key's cells in a table. Where some can be missing, they get a type that says so."""
    entries, dtype = rows.entries, key.entries_of_rows(0, 0).dtype
    filler: Any = b""
    encoding = Encoding()
    if (key.shape[0] < entries or can_be_missing(key)) and dtype.kind != "S":
        filler = np.nan
        if dtype.kind in "iu" and dtype.itemsize == 8:
            filler = netcdf_default_fill(dtype)
            encoding = Encoding(missing=(filler,))
        elif dtype.kind != "f":
            dtype = np.dtype("f8")

    def read(start: int, stop: int) -> NDArray[Any]:
        values, missing = column_of(key, rows, start, stop)
        values = values.astype(dtype)
        if missing is not None:
            values[missing] = filler
        return values

    array: Array = Generated((entries,), dtype, read)
    array, packing = (array, {}) if dtype.kind == "S" else _numbers(array, encoding)
    return _Values(array, dims, _key_attributes(key) | packing)


def _fit_name(name: str) -> str:
    return _UNFIT_IN_NAME.sub("_", name) or "_"


def _objects(coords: Mapping[str, _Values], data: Mapping[str, _Values]) -> dict[str, NewObject]:
    """Return the file's objects. A variable with the name of its one dimension labels that."""
    objects: dict[str, NewObject] = {}
    all_bounds = [each.bounds[1] for each in coords.values() if each.bounds]
    for array, dims, *_ in map(_as_characters, [*coords.values(), *data.values(), *all_bounds]):
        for dim, length in zip(dims, array.shape, strict=True):
            objects[_dimension_name(dim)] = NewDimension(length)

    def add(wanted: str, values: _Values, **references: str) -> str:
        """Add a variable with attributes that name others, and return the name that it got."""
        array, dims, attributes, _ = _as_characters(values)
        name, scales = _fit_name(wanted), list(map(_dimension_name, dims))
        prefix = NON_COORDINATE if len(scales) > len(values.dims) else ""
        is_scale = scales[: len(values.dims)] == [name] and isinstance(objects[name], NewDimension)
        while name in objects and not is_scale:
            name += SECOND_NAME
        attributes = {**attributes, **{each: text for each, text in references.items() if text}}
        # As bytes, text is netCDF's classic kind of attribute, which Fortran reads too.
        encoded = {
            each: value.encode(errors="replace") if isinstance(value, str) else value
            for each, value in attributes.items()
        }
        objects[prefix + name if is_scale else name] = NewDataset(array, encoded, scales)
        return name

    # The attribute `coordinates` separates names by blanks, so those in it have none.
    auxiliary, bounds = [], []
    for wanted, each in coords.items():
        own = add(_dimension_name(each.bounds[0]), each.bounds[1]) if each.bounds else ""
        name = add(_dimension_name(wanted), each, bounds=own)
        bounds += [own] if own else []
        auxiliary += [] if [name] == list(map(_dimension_name, each.dims)) else [name]
    for wanted, each in data.items():
        add(wanted, each, coordinates=" ".join(auxiliary))
    if bounds:  # or xarray would take them for data, and `open_dataarray` would refuse the file
        objects["/"] = NewGroup({"coordinates": " ".join(bounds).encode(errors="replace")})
    return objects


def _dimension_name(dim: str) -> str:
    return _fit_name(re.sub(r"\s", "_", dim))


def _as_characters(values: _Values) -> _Values:
    """Return text as netCDF's characters, with a further dimension. Numbers stay as they are."""
    array, dims, attributes, _ = values
    if array.dtype.kind != "S":
        return values
    width = array.dtype.itemsize
    characters = Retyped(array, ArraySpec((*array.shape, width), np.dtype("S1")))
    return _Values(characters, (*dims, f"string{width}"), {**attributes, "_Encoding": "utf-8"})


FORMATS: tuple[Format[Any], ...] = (
    Format(
        ".nc",
        Variable,
        variable_netcdf,
        lambda variable: is_whole(variable) and fits_netcdf(variable),
        "whole keys and datasets of real numbers or text",
        is_self_describing=True,
        streams_values=True,
        origin_of=_origin_with_coordinates,
    ),
    Format(".nc", Group, group_netcdf, has_columns),
)
