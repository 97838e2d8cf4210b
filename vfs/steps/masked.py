"""`@masked`: float32, with NaN where a value is missing or the `mask` of its group isn't 0."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Computed, DType, Shape
from vfs.base.spec import ArraySpec
from vfs.model.variable import Kind, Variable
from vfs.steps.decoding import FLOAT32, as_float32, can_be_missing, decoded
from vfs.steps.derivation import StepError, derived, need_numbers
from vfs.storage.input_file import Origin


def masked(variable: Variable) -> Variable:
    need_numbers(variable)
    mask = variable.bad() if variable.bad else None
    if mask is None:
        if not can_be_missing(variable):
            raise StepError("the same group has no mask, or none that is selected")
        return as_float32(variable)._replace(is_masked=True)
    values = decoded(variable, FLOAT32)
    return derived(
        values,
        ("masked", mask.recipe),
        ArraySpec(values.spec.shape, FLOAT32),
        lambda: Masked(values.array(), mask.array()),
        origin=Origin.of_all([values.origin, mask.origin]),
        find_boundaries=values.find_boundaries if mask.origin == values.origin else None,
        exposure=None,
        is_masked=True,
    )


def check_mask(values: Variable, mask: Variable) -> None:
    """Raise `StepError` unless the mask holds numbers, one for each of the values."""
    if values.kind is Kind.KEY:
        shape, mask_shape = values.entry_spec.shape, mask.entry_spec.shape
    else:
        shape, mask_shape = values.spec.shape, mask.spec.shape
    if shape != mask_shape or mask.spec.dtype.kind not in "biuf":
        raise StepError(f"the mask is {mask.spec.dtype} {mask_shape}, and the values are {shape}")


class Masked(Computed):
    """`values` as `dtype`, with `blank` where `mask`, of the same shape, isn't 0."""

    def __init__(
        self, values: Array, mask: Array, dtype: DType = FLOAT32, blank: float = np.nan
    ) -> None:
        super().__init__(ArraySpec(values.shape, dtype))
        self._blank = blank
        self._values = values
        self._mask = mask

    def elements(self, start: int, stop: int) -> NDArray[Any]:
        values = self._values.read_elements(start, stop)
        return self._blanked(values, self._mask.read_elements(start, stop))

    def chunk_at(self, place: Shape) -> Shape | None:
        return self._values.chunk_at(place)

    def read_box(self, corner: Shape, out: NDArray[Any]) -> None:
        self._values.read_box(corner, values := np.empty(out.shape, self._values.dtype))
        self._mask.read_box(corner, mask := np.empty(out.shape, self._mask.dtype))
        out[...] = self._blanked(values, mask)

    def _blanked(self, values: NDArray[Any], mask: NDArray[Any]) -> NDArray[Any]:
        with np.errstate(over="ignore"):
            values = values.astype(self.dtype, copy=False)
        np.copyto(values, self._blank, where=mask != 0)
        return values
