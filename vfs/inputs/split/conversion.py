"""Bringing the parts' values of one dataset to one type, packing and unit of time.

Where the parts agree on all that, the merge has their numbers as they are stored. Where their
packing or their missing values differ, it has the physical values, as floats with NaN.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, DType
from vfs.base.errors import BadData
from vfs.hdf5.conventions import MEANINGFUL, PACKING_ATTRIBUTES, netcdf_default_fill
from vfs.hdf5.inventory import Item
from vfs.hdf5.transcribe import Edit
from vfs.inputs.cf import Attributes, encoding_of
from vfs.inputs.split.arrays import Converted
from vfs.inputs.split.entry import Convert
from vfs.inputs.split.parts import Part, odd_one_out
from vfs.inputs.split.time_units import Shift
from vfs.model.encoding import Encoding
from vfs.steps.decoding import Decoded

_NO_TIME = np.iinfo(np.int64).min  # as xarray writes NaT, with no attribute to say so


class Conversion(NamedTuple):
    """How the parts' values become the merge's. The default leaves them as they are."""

    dtype: DType | None = None  # to which every block is cast
    converters: Sequence[Convert] = ()  # one for each part, where a cast isn't enough
    edits: Mapping[str, Edit] = MappingProxyType({})
    note: str = ""


def conversion_of(
    path: str, parts: Sequence[Part], shifts: Mapping[int, Shift], *, may_change_type: bool
) -> Conversion:
    """Return the conversion for a dataset of these parts. `shifts` is from `time_shifts`."""
    items = [part.items[path] for part in parts]
    distinct = list({id(item): item for item in items}.values())
    dtype = None
    if len(set(map(_type_key, distinct))) > 1:
        dtype = _common_type(distinct) if may_change_type else None
        if dtype is None:
            raise _type_fault(path, parts)
    if not all(map(is_number, distinct)):
        return Conversion(dtype)

    encodings = set(map(_encoding_key, distinct))
    is_encoded = encodings != {()}
    has_one_width = len({_dtype_of(item).str[1:] for item in distinct}) == 1
    edits: dict[str, Edit] = {}
    own_shifts = [shifts.get(part.number) for part in parts]
    if own_shifts[0]:
        edits = {"units": own_shifts[0].units, "calendar": own_shifts[0].calendar or None}
    moves = [shift for shift in own_shifts if shift and not shift.changes_nothing]
    if not moves and len(encodings) == 1 and (has_one_width or not is_encoded):
        return Conversion(dtype, edits=edits, note="" if has_one_width else f"cast to {dtype}")

    is_netcdf = parts[0].is_netcdf
    meanings = {id(item): _encoding(item, is_netcdf) for item in distinct}
    for part, item in zip(parts, items, strict=True):
        if meanings[id(item)].fault:
            raise part.fault(f"{path} can't be converted: {meanings[id(item)].fault}")
    are_integers = all(_dtype_of(item).kind in "iu" for item in distinct)
    if moves and are_integers and not is_encoded and all(move.keeps_integers for move in moves):
        dtype = np.dtype(np.int64)
    elif moves:
        dtype = np.dtype(np.float64)
    else:
        dtype = np.result_type(*{_float_type(item, meanings[id(item)]) for item in distinct})
    if is_encoded:
        edits |= dict.fromkeys(PACKING_ATTRIBUTES) | {"_FillValue": np.array([np.nan], dtype)}
    converters = [
        partial(_convert, meanings[id(item)], shift, dtype)
        for item, shift in zip(items, own_shifts, strict=True)
    ]
    note = (
        "in the first file's units of time"
        if moves
        else "unpacked, since the parts' encodings differ"
    )
    return Conversion(dtype, converters, edits, note)


def is_number(item: Item) -> bool:
    """Return whether each element of a dataset is one integer or float, as numpy stores it."""
    spec = item.spec
    if spec is None or spec.shape != item.shape:
        return False
    return spec.dtype.kind in "iuf" and spec.dtype.itemsize == item.itemsize


def _dtype_of(item: Item) -> DType:
    assert item.spec
    return item.spec.dtype


def _type_key(item: Item) -> object:
    return item.stored_type, item.spec and item.spec.dtype


def _encoding_key(item: Item) -> tuple[tuple[str, str], ...]:
    """Return what is equal for equal encodings. As text, NaN equals NaN."""
    found = [(name, value) for name, value in item.attributes if name in PACKING_ATTRIBUTES]
    return tuple(sorted((name, repr(value.numbers or value.text)) for name, value in found))


def _common_type(items: Sequence[Item]) -> DType | None:
    """Return a type that holds the values of all these datasets, if there is one."""
    specs = [item.spec for item in items if item.spec and item.spec.shape == item.shape]
    if len(specs) < len(items) or any(spec.has_variable_text for spec in specs):
        return None
    kinds = {spec.dtype.kind for spec in specs}
    if not (kinds <= set("iuf") or kinds in ({"S"}, {"c"})):
        return None
    common: DType = np.result_type(*(spec.dtype for spec in specs))
    loses_integers = common.kind == "f" and "f" not in kinds
    return None if loses_integers else common


def _type_fault(path: str, parts: Sequence[Part]) -> Exception:
    items = [part.items[path] for part in parts]
    odd, usual = odd_one_out(list(map(_type_key, items)))
    assert odd is not None
    here, there = items[odd].type_name, items[usual].type_name
    cause = f"{path} has the type {here}, unlike {parts[usual].name}"
    return parts[odd].fault(cause if here == there else f"{cause}, which has {there}")


def _convert(encoding: Encoding, shift: Shift | None, dtype: DType, stored: Array) -> Array:
    values = _decoded(encoding, stored)
    if shift is None or shift.changes_nothing:
        return values
    return Converted(values, dtype, partial(_shifted, shift, dtype))


def _shifted(shift: Shift, dtype: DType, times: NDArray[Any]) -> NDArray[Any]:
    is_missing, times = times == _NO_TIME, times.astype(dtype)
    if dtype.kind == "i":
        return np.where(is_missing, times, times * int(shift.factor) + int(shift.offset))
    # With one division, so that a time on the hour comes out as the nearest float.
    factor, offset = shift.factor, shift.offset
    above = times * float(factor.numerator * offset.denominator)
    above += float(offset.numerator * factor.denominator)
    return np.where(is_missing, np.nan, above / float(factor.denominator * offset.denominator))


def cf_attributes(item: Item) -> Attributes:
    """Return those of a dataset's attributes that say what its values mean."""
    found = {name: value.plain() for name, value in item.attributes if name in MEANINGFUL}
    return {
        name: "unreadable" if value is None else value
        for name, value in found.items()
        if value is None or len(value)
    }


def _encoding(item: Item, is_netcdf: bool) -> Encoding:
    return encoding_of(_dtype_of(item), cf_attributes(item), is_netcdf=is_netcdf)


def _float_type(item: Item, encoding: Encoding) -> DType:
    """Return a type that holds a dataset's physical values, and NaN."""
    dtype: DType = np.result_type(np.float32, encoding.dtype or _dtype_of(item))
    return dtype


def _decoded(encoding: Encoding, stored: Array) -> Array:
    return stored if encoding.dtype is None else Decoded(stored, encoding, encoding.dtype)


def with_fill_value(
    item: Item, conversion: Conversion, blocks: int, is_netcdf: bool
) -> tuple[Conversion, bytes]:
    """Return the conversion for a dataset with holes, and the bytes of a cell in a hole.

    The value is one that the attributes call missing, or else a new `_FillValue`. Raises `BadData`
    if the type has no value to spare.
    """
    if item.spec is None or (item.spec.dtype.kind not in "Sc" and not is_number(item)):
        raise BadData("its type has no value that means missing")
    dtype = item.spec.dtype if conversion.dtype is None else conversion.dtype
    if dtype.kind == "S":
        return conversion, b""
    if dtype.kind == "c":
        return conversion, np.array(complex(np.nan, np.nan), dtype).tobytes()
    fill = None if conversion.converters else _declared_fill(item, dtype)
    edits = dict(conversion.edits)
    # Any value of a short integer may be data. netCDF reserves one in all types but bytes.
    if fill is None and dtype.kind in "iu" and dtype.itemsize <= (1 if is_netcdf else 2):
        if _encoding_key(item):
            encoding = _encoding(item, is_netcdf)
            if encoding.fault:
                raise BadData(encoding.fault)
            dtype, edits = _float_type(item, encoding), edits | dict.fromkeys(PACKING_ATTRIBUTES)
            conversion = conversion._replace(converters=[partial(_decoded, encoding)] * blocks)
        else:
            dtype = np.dtype(f"i{2 * dtype.itemsize}")
        conversion = conversion._replace(dtype=dtype, note=f"widened to {dtype}")
    if fill is None:
        fill = _default_fill(dtype, is_netcdf and not conversion.converters)
        edits["_FillValue"] = np.array([fill], dtype.newbyteorder("="))
    return conversion._replace(edits=edits), np.array(fill, dtype).tobytes()


def _declared_fill(item: Item, dtype: DType) -> Any:
    """Return the first value that the attributes call missing and that the type can hold."""
    for name in ("_FillValue", "missing_value"):
        value = item.attribute(name)
        for number in (value and value.numbers) or ():
            if dtype.kind == "f":
                return number
            if number % 1 == 0 and np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
                return int(number)
    return None


def _default_fill(dtype: DType, is_netcdf: bool) -> float:
    """Return netCDF's value for what was never written, or NaN for a float of another format."""
    return np.nan if dtype.kind == "f" and not is_netcdf else netcdf_default_fill(dtype)
