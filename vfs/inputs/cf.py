"""What a dataset's attributes say of its values: CF's packing and missing values, text, colour.

It follows the CF conventions, and xarray for the type of the result.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, DType
from vfs.arrays.blocks import FILLER, Block, BlockArray, Tiling
from vfs.arrays.generated import Constant, Generated
from vfs.arrays.retyped import Retyped
from vfs.base.spec import ArraySpec
from vfs.hdf5.conventions import NETCDF_FLOAT_FILL, PACKING_ATTRIBUTES, netcdf_default_fill
from vfs.model.encoding import PLAIN, Bounds, Encoding
from vfs.model.variable import Axes, Variable, entry_coordinates
from vfs.steps.derivation import derived

# Each is text, or a flat array in the attribute's own type.
Attributes = Mapping[str, str | NDArray[Any]]

_FLOAT32, _FLOAT64 = np.dtype("f4"), np.dtype("f8")
_MATLAB_TYPES = {"double": "f8", "single": "f4", "logical": "u1", "char": "S1"}
_MATLAB_TYPES |= {
    f"{sign}int{bits}": f"{sign or 'i'}{bits // 8}"
    for sign in ("", "u")
    for bits in (8, 16, 32, 64)
}
_COLOUR_AXES = {"INTERLACE_PIXEL": -1, "INTERLACE_PLANE": -3}
_UTF8_BYTES_PER_CODE = 3  # at most, for one 16-bit code


class _Inapplicable(Exception):
    """An attribute has a value that can't be applied."""


def interpreted(variable: Variable, attributes: Attributes, *, is_netcdf: bool) -> Variable:
    """Return the stored dataset as what its attributes make it. It reads no values."""
    if not (attributes or is_netcdf):
        return variable
    shape, dtype, has_variable_text = variable.spec
    texts = {name: value for name, value in attributes.items() if isinstance(value, str)}
    if "MATLAB_empty" in attributes and np.any(attributes["MATLAB_empty"]):
        return _matlab_empty(variable, texts.get("MATLAB_class", ""))
    if texts.get("MATLAB_class") == "char" and dtype.kind == "u" and len(shape) == 2:
        return _matlab_text(variable)
    if is_netcdf and dtype == "S1" and not has_variable_text and shape and shape[-1]:
        return _netcdf_text(variable)
    axis = _COLOUR_AXES.get(texts.get("INTERLACE_MODE", "INTERLACE_PIXEL"))
    if axis and texts.get("IMAGE_SUBCLASS") == "IMAGE_TRUECOLOR" and len(shape) == 3:
        variable = variable._replace(colour_axis=axis if shape[axis] == 3 else None)
    return variable._replace(encoding=encoding_of(dtype, attributes, is_netcdf=is_netcdf))


def with_netcdf_fill(dtype: DType, attributes: Attributes) -> dict[str, str | NDArray[Any]]:
    """Return a variable's attributes, with netCDF's default for a `_FillValue` that it lacks."""
    if dtype.kind not in "iuf":
        return {**attributes}
    return {"_FillValue": np.array([netcdf_default_fill(dtype)], dtype.type), **attributes}


def padded(values: Array, spec: ArraySpec, attributes: Attributes) -> Array:
    """Return a netCDF variable at its full shape, with its fill value in the records it lacks."""
    fill = attributes.get("_FillValue")
    is_number = isinstance(fill, np.ndarray) and spec.dtype.kind in "iuf"
    element = np.asarray(fill)[:1].astype(spec.dtype).tobytes() if is_number else b""
    filler = Constant(ArraySpec(spec.shape, spec.dtype), element)
    written = Block(0, (0,) * len(spec.shape), values.shape)
    return BlockArray(
        Tiling(spec.shape, [written], allow_holes=True),
        lambda block: filler if block.source == FILLER else values,
        spec.dtype,
        has_variable_text=spec.has_variable_text,
    )


def encoding_of(dtype: DType, attributes: Attributes, *, is_netcdf: bool) -> Encoding:
    """Return how stored numbers of this type become physical values."""
    if dtype.kind not in "iuf":
        return PLAIN
    given = {name: attributes[name] for name in PACKING_ATTRIBUTES if name in attributes}
    # netCDF leaves this value wherever nothing was written.
    has_default_fill = is_netcdf and dtype.kind == "f" and "_FillValue" not in given
    if not (given or has_default_fill):
        return PLAIN
    try:
        return _encoding(dtype, given, has_default_fill)
    except _Inapplicable as error:
        return Encoding(fault=str(error))


def _encoding(stored: DType, given: Attributes, has_default_fill: bool) -> Encoding:
    integer_type = _integer_type(stored, given)
    dtype = integer_type or stored
    scale, offset = (_factor(given, name) for name in ("scale_factor", "add_offset"))
    is_packed = scale is not None or offset is not None

    marks = [*_numbers(given, "_FillValue", count=1), *_numbers(given, "missing_value")]
    marks += [np.float64(NETCDF_FLOAT_FILL)] if has_default_fill else []
    as_stored = (_as_stored(mark, stored, dtype) for mark in marks)
    missing = tuple(dict.fromkeys(mark for mark in as_stored if mark is not None))

    valid_stored: Bounds = _bounds(given)
    valid_physical: Bounds = (None, None)
    if is_packed and dtype.kind in "iu" and any(isinstance(b, np.floating) for b in valid_stored):
        # CF wants them in the packed type. Floats are the unpacked range, as in NCEP's files.
        valid_stored, valid_physical = valid_physical, valid_stored
    else:
        lowest, highest = (_bound(bound, stored, dtype) for bound in valid_stored)
        valid_stored = lowest, highest
    has_range = any(bound is not None for bound in (*valid_stored, *valid_physical))

    physical = integer_type and integer_type.newbyteorder("=")
    if is_packed:
        physical = _unpacked_type(dtype, scale, offset)
    elif missing or has_range or (marks and dtype.kind in "iu"):
        physical = np.result_type(dtype, _FLOAT32)
    if physical and valid_physical != (None, None):
        valid_physical = _widened(valid_physical, scale)
    return Encoding(
        physical, integer_type, missing, valid_stored, valid_physical, scale, offset, (), given
    )


def _integer_type(stored: DType, given: Attributes) -> DType | None:
    """Return the type that `_Unsigned` makes of the stored bits, if that is another."""
    word = given.get("_Unsigned")
    if word is None or stored.kind == "f":
        return None
    if not isinstance(word, str) or word.lower() not in ("true", "false"):
        raise _Inapplicable('its _Unsigned is neither "true" nor "false"')
    kind = "u" if word.lower() == "true" else "i"
    return None if kind == stored.kind else np.dtype(f"{stored.str[0]}{kind}{stored.itemsize}")


def _numbers(given: Attributes, name: str, count: int | None = None) -> list[Any]:
    value = given.get(name)
    if value is None:
        return []
    if isinstance(value, str):
        raise _Inapplicable(f"its {name} is {value[:40]!r}, which is no number")
    if count is not None and len(value) != count:
        raise _Inapplicable(f"its {name} has {len(value)} values, and should have {count}")
    return list(value)


def _factor(given: Attributes, name: str) -> Any:
    for number in _numbers(given, name, count=1):
        if not np.isfinite(number):
            raise _Inapplicable(f"its {name} is {number}")
        return number
    return None


def _bounds(given: Attributes) -> Bounds:
    bounds = _numbers(given, "valid_range", count=2) or [
        next(iter(_numbers(given, name, count=1)), None) for name in ("valid_min", "valid_max")
    ]
    lowest, highest = (None if each is None or np.isnan(each) else each for each in bounds)
    return lowest, highest


def _as_stored(number: Any, stored: DType, dtype: DType) -> Any:
    """Return the value of `dtype` that an attribute means, or None if no value can equal it."""
    if dtype.kind == "f":
        # A float64 1e20 means the float32 that the writer made of it.
        with np.errstate(over="ignore"):
            rounded = dtype.type(number)
        return None if np.isnan(rounded) or np.isinf(rounded) != np.isinf(number) else rounded
    if not np.isfinite(number) or number != int(number):
        return None
    for each in (dtype, stored):  # after _Unsigned, it may be written in either type
        if np.iinfo(each.type).min <= int(number) <= np.iinfo(each.type).max:
            return each.type(int(number)).view(dtype.type)
    return None


def _bound(bound: Any, stored: DType, dtype: DType) -> Any:
    exact = None if bound is None else _as_stored(bound, stored, dtype)
    return bound if exact is None else exact


def _widened(bounds: Bounds, scale: Any) -> Bounds:
    """Return a range of unpacked values that also holds its own ends, once they are packed."""
    half_step = abs(float(1 if scale is None else scale)) / 2
    lowest, highest = bounds
    return (
        None if lowest is None else lowest - half_step,
        None if highest is None else highest + half_step,
    )


def _unpacked_type(dtype: DType, scale: Any, offset: Any) -> DType:
    """Return float32 where xarray does, unless that would lose digits of the stored numbers."""
    are_single = scale is not None and all(
        isinstance(each, np.float32) for each in (scale, offset) if each is not None
    )
    return np.result_type(dtype, _FLOAT32) if are_single else _FLOAT64


def _in_other_shape(variable: Variable, spec: ArraySpec, array: Any, dims: slice) -> Variable:
    """Return other values for the stored ones, along some of their axes."""
    made = derived(variable, "interpreted", spec, array)

    def axes(_: Variable) -> Axes:
        names, coords = variable.axes.along(variable.dims[dims])
        # The stored entries are other ones, so they are numbered anew.
        return Axes(names, {**coords, **entry_coordinates(made, names[0])} if names else coords)

    return made._replace(stored=lambda: variable, find_axes=axes)


def _netcdf_text(variable: Variable) -> Variable:
    *shape, width = variable.spec.shape
    spec = ArraySpec(tuple(shape), np.dtype(f"S{width}"))
    return _in_other_shape(variable, spec, lambda: Retyped(variable.array(), spec), slice(-1))


def _matlab_empty(variable: Variable, matlab_class: str) -> Variable:
    """Return no values. MATLAB stores the shape of an empty array in their place."""
    spec = ArraySpec((0,), np.dtype(_MATLAB_TYPES.get(matlab_class, "f8")))
    return _in_other_shape(variable, spec, lambda: Constant(spec), slice(1))


def _matlab_text(variable: Variable) -> Variable:
    """Return a string for each of MATLAB's rows, which are the columns of UTF-16 codes here."""
    length, rows = variable.spec.shape
    spec = ArraySpec((rows,), np.dtype(f"S{max(1, _UTF8_BYTES_PER_CODE * length)}"))

    def make(start: int, stop: int) -> list[bytes]:
        codes = np.empty((length, stop - start), variable.spec.dtype)
        variable.array().read_box((0, start), codes)
        texts = (row.astype("<u2").tobytes().decode("utf-16-le", "replace") for row in codes.T)
        return [text.encode() for text in texts]

    return _in_other_shape(
        variable, spec, lambda: Generated((rows,), spec.dtype, make), slice(1, 2)
    )
