"""From the numbers on disk to physical values. This is the only place that applies an encoding.

`physical` gives what arrays and images hold. `decoded` also makes NaN of a detector's marks and
absent modules, for everything that computes. Both return a variable that needs no work as it is.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Computed, DType, Shape, cast
from vfs.arrays.generated import Generated
from vfs.base.errors import InputError
from vfs.base.spec import ArraySpec
from vfs.model.encoding import PLAIN, Bounds, Encoding
from vfs.model.variable import Metadata, Variable
from vfs.steps.derivation import StepError, derived

FLOAT32 = np.dtype("<f4")

Mask = NDArray[np.bool_]


def stored(variable: Variable) -> Variable:
    """Return the numbers on disk, with nothing taken for missing. This is `@stored`."""
    if variable.computations or variable.is_masked:
        raise StepError("what earlier steps have computed is not on disk; put @stored first")
    if variable.stored:
        return variable.stored()
    return derived(
        variable,
        "stored",
        variable.spec,
        variable.array,
        encoding=PLAIN,
        absent=None,
        exposure=None,
    )


def physical(variable: Variable) -> Variable:
    """Return the unpacked values, with NaN for those that the attributes call missing."""
    encoding = variable.encoding
    if encoding is PLAIN:
        return variable
    if encoding.fault:
        return derived(variable, "physical", variable.spec, partial(_refuse, variable))
    if not encoding.attributes and encoding.dtype is None:
        return variable
    metadata = partial(_without_applied_attributes, variable)
    rest = Encoding(marks=encoding.marks) if encoding.marks else PLAIN
    if encoding.dtype is None:
        return variable._replace(encoding=rest, metadata=metadata)
    dtype = encoding.dtype

    def array() -> Array:
        return Decoded(variable.array(), encoding, dtype)

    spec = ArraySpec(variable.spec.shape, dtype)
    return derived(variable, "physical", spec, array, encoding=rest, metadata=metadata)


def decoded(variable: Variable, dtype: DType | None = None) -> Variable:
    """Return the physical values, with NaN wherever there is no value.

    Integers that need NaN become `dtype`, or else the smallest float that holds them.
    """
    base = physical(variable)
    marks, absent = base.encoding.marks, base.absent
    if not (marks or absent):
        return base
    floats = dtype or np.result_type(base.spec.dtype, FLOAT32)

    def array() -> Array:
        return Decoded(base.array(), Encoding(missing=marks), floats, absent and absent())

    spec = ArraySpec(base.spec.shape, floats)
    return derived(base, ("decoded", floats.str), spec, array, encoding=PLAIN, absent=None)


def as_float32(variable: Variable) -> Variable:
    """Return the decoded values as float32. This is what `.f32` before an ending does."""
    base = decoded(variable, FLOAT32)
    spec = ArraySpec(base.spec.shape, FLOAT32)
    return derived(base, "f32", spec, lambda: cast(base.array(), FLOAT32))


def missing_mask(variable: Variable) -> Array | None:
    """Return where a `physical` variable has integers that are no values, if it has any."""
    marks = variable.encoding.marks
    absent = variable.absent() if variable.absent else None
    if not marks:
        return absent
    values = variable.array()

    def find(start: int, stop: int) -> Mask:
        is_marked: Mask = np.isin(values.read_elements(start, stop), marks)
        return is_marked | absent.read_elements(start, stop) if absent else is_marked

    return Generated(values.shape, bool, find)


def can_be_missing(variable: Variable) -> bool:
    """Return whether the input has a way to say that a value of this variable is missing."""
    return bool(variable.absent or variable.encoding is not PLAIN)


def _refuse(variable: Variable) -> Array:
    cause = f"{variable.name}: {variable.encoding.fault}; {variable.name}@stored has its numbers"
    raise InputError(variable.origin.files[0].path, cause)


def _without_applied_attributes(variable: Variable) -> Metadata:
    metadata, applied = variable.metadata(), variable.encoding.attributes
    attrs = {name: value for name, value in metadata.attrs.items() if name not in applied}
    return metadata._replace(attrs=attrs)


class Decoded(Computed):
    """The physical values of a stored array, as `dtype`, and NaN where `absent` is true."""

    def __init__(
        self, stored: Array, encoding: Encoding, dtype: DType, absent: Array | None = None
    ) -> None:
        super().__init__(ArraySpec(stored.shape, dtype))
        self.stored = stored
        self._encoding = encoding
        self._absent = absent

    @property
    def only_changes_type(self) -> bool:
        return self._absent is None and self._encoding == PLAIN

    def chunk_at(self, place: Shape) -> Shape | None:
        return self.stored.chunk_at(place)

    def elements(self, start: int, stop: int) -> NDArray[Any]:
        values = np.empty(stop - start, self.dtype)
        self._fill(start, values)
        return values

    def read_into(self, offset: int, out: memoryview) -> None:
        itemsize = self.dtype.itemsize
        if offset % itemsize or len(out) % itemsize:
            super().read_into(offset, out)
        else:
            self._fill(offset // itemsize, np.frombuffer(out, self.dtype))

    def read_box(self, corner: Shape, out: NDArray[Any]) -> None:
        raw = out if self.stored.dtype == self.dtype else np.empty(out.shape, self.stored.dtype)
        self.stored.read_box(corner, raw)
        self._decode(raw, out)
        if self._absent:
            is_absent = np.empty(out.shape, bool)
            self._absent.read_box(corner, is_absent)
            _blank(out, is_absent)

    def _fill(self, start: int, out: NDArray[Any]) -> None:
        stop = start + len(out)
        if self.stored.dtype == self.dtype and len(out):
            self.stored.read_into(start * out.itemsize, out.view(np.uint8).data)
            self._decode(out, out)
        else:
            self._decode(self.stored.read_elements(start, stop), out)
        if self._absent:
            _blank(out, self._absent.read_elements(start, stop))

    def _decode(self, raw: NDArray[Any], out: NDArray[Any]) -> None:
        """Fill `out`, which may be `raw` itself. The order of the operations is xarray's."""
        encoding = self._encoding
        numbers = raw.view(encoding.integer_type) if encoding.integer_type else raw
        masks = [numbers == value for value in encoding.missing]
        masks += _outside(numbers, encoding.valid_stored)
        with np.errstate(over="ignore", invalid="ignore"):
            if numbers is not out:
                out[...] = numbers
            if encoding.scale is not None:
                out *= encoding.scale
            if encoding.offset is not None:
                out += encoding.offset
        for mask in masks + _outside(out, encoding.valid_physical):
            _blank(out, mask)


def _outside(values: NDArray[Any], bounds: Bounds) -> list[Mask]:
    lowest, highest = bounds
    masks = [] if lowest is None else [values < lowest]
    return masks if highest is None else [*masks, values > highest]


def _blank(values: NDArray[Any], mask: Mask) -> None:
    if mask.any():
        np.copyto(values, np.nan, where=mask)
