"""`@masked`: float32, with NaN where the `mask` of the same group isn't 0."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Computed, Shape
from vfs.base.errors import InputError
from vfs.base.spec import ArraySpec
from vfs.model import KeyVariable, Seams, Variable
from vfs.steps.results import DerivedKey, StepError, need_numbers
from vfs.storage.input_file import Origin

_FLOAT32 = np.dtype("<f4")


def masked(variable: Variable) -> Variable:
    """A part of something, masked, is the same part of the masked whole."""
    need_numbers(variable)
    if variable.made_of:
        base, again = variable.made_of
        made = again(masked(base)) if again else None
        if made is None:
            raise StepError("no mask fits what earlier steps have computed; put @masked first")
        made.train_id = variable.train_id
        return made
    mask = variable.sibling("mask")
    if mask is None:
        raise StepError("the same group has no mask, or none that is selected")
    is_key = isinstance(variable, KeyVariable)
    shape, masks = (each.spec.shape[is_key:] for each in (variable, mask))
    if shape != masks or mask.spec.dtype.kind not in "biuf":
        raise StepError(f"the mask is {mask.spec.dtype} {masks}, and the values are {shape}")
    if isinstance(variable, KeyVariable) and isinstance(mask, KeyVariable):
        return _MaskedKey(variable, mask)
    return _with_mask(variable, mask)


def _with_mask(values: Variable, mask: Variable) -> Variable:
    spec = ArraySpec(values.spec.shape, _FLOAT32)
    made = values.derived(
        ("masked", mask.recipe), spec, lambda: Masked(values.array(), mask.array())
    )
    made.origin = _both(values.origin, mask.origin)
    return made


def _both(one: Origin, other: Origin) -> Origin:
    return one if one == other else Origin.of(dict.fromkeys([*one.files, *other.files]))


class _MaskedKey(DerivedKey):
    """A key with its mask, which a file may lack or hold in another shape."""

    def __init__(self, key: KeyVariable, mask: KeyVariable) -> None:
        spec = ArraySpec(key.spec.shape, _FLOAT32)
        super().__init__(key, ("masked", mask.recipe), spec, masked, lambda _: self._whole())
        self._mask = mask

    @property
    def origin(self) -> Origin:
        return _both(self._base.origin, self._mask.origin)

    def seams(self) -> Seams:
        seams = self._base.seams()
        is_alike = self._base.origin == self._mask.origin
        return seams if is_alike else Seams([0, seams.starts[-1]], [self.origin])

    def train(self, train_id: int, copy: int = 1) -> Variable | None:
        train = self._base.train(train_id, copy)
        if train is None or train.spec.dtype.kind not in "biuf":
            return None
        mask = self._mask.train(train_id, copy)
        if mask is None or mask.spec.shape != train.spec.shape:
            cause = f"{self.source}/{self.name} has no mask of its shape in train {train_id}"
            raise InputError(train.origin.files[0].path, cause)
        return _with_mask(train, mask)

    def _whole(self) -> Array:
        ours, theirs = self._base.trains(), self._mask.trains()
        if np.array_equal(ours.ids, theirs.ids) and np.array_equal(ours.counts, theirs.counts):
            return Masked(self._base.array(), self._mask.array())
        cause = f"{self.source}/{self.name} and its mask are not in the same trains"
        files = {*self._base.origin.files} ^ {*self._mask.origin.files} or self.origin.files
        raise InputError(min(file.path for file in files), f"{cause}, so read it by train")


class Masked(Computed):
    """`values` as float32, with NaN where `mask`, of the same shape, isn't 0."""

    def __init__(self, values: Array, mask: Array) -> None:
        super().__init__(ArraySpec(values.shape, _FLOAT32))
        self._values = values
        self._mask = mask

    def elements(self, start: int, stop: int) -> NDArray[Any]:
        values = self._values.read_elements(start, stop)
        return _blanked(values, self._mask.read_elements(start, stop))

    def chunk_at(self, place: Shape) -> Shape | None:
        return self._values.chunk_at(place)

    def read_box(self, corner: Shape, out: NDArray[Any]) -> None:
        self._values.read_box(corner, values := np.empty(out.shape, self._values.dtype))
        self._mask.read_box(corner, mask := np.empty(out.shape, self._mask.dtype))
        out[...] = _blanked(values, mask)


def _blanked(values: NDArray[Any], mask: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        values = values.astype(_FLOAT32, copy=False)
    np.copyto(values, np.nan, where=mask != 0)
    return values
