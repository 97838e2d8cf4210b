"""The labels of a variable's entries: as variables of their own, and rounded into bins."""

from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import DType
from vfs.model.variable import ENTRY, PULSE_ID, Axes, Kind, Variable, entry_coordinates
from vfs.steps.derivation import Scope, StepError, applied, derived
from vfs.storage.input_file import Origin

VALUE = "value"  # in a step, the variable itself


def has_trains(variable: Variable) -> bool:
    """Return whether it is a key or one of its trains. A RUN value belongs to no train."""
    is_train = variable.kind is Kind.TRAIN and variable.train_id is not None
    return is_train or variable.kind is Kind.KEY


def is_one_a_train(variable: Variable) -> bool:
    """Return whether it has a value for each train as a whole, as against one for each pulse.

    That depends on what was recorded, and not on how many entries a selection has left.
    """
    key = variable.recorded
    return bool(key and key.train_index.has_one_entry_each and PULSE_ID not in variable.coords)


def is_grouped(variable: Variable) -> bool:
    """Return whether its first axis is the groups that `@by` has made."""
    return bool(variable.grouping and variable.dims[:1] == (variable.grouping.dim,))


def is_numbered(variable: Variable) -> bool:
    """Return whether the coordinate `entry` lies along its first axis."""
    dims, coords = variable.axes
    return bool(dims) and ENTRY in coords and coords[ENTRY].dims == dims[:1]


def numbered(variable: Variable) -> Variable:
    """Return the variable with an `entry` for each step of its first axis."""
    if not variable.spec.shape:
        raise StepError("a single value has no entries")
    if is_numbered(variable):
        return variable
    dims, coords = variable.axes
    return variable.with_axes(Axes(dims, {**coords, **entry_coordinates(variable, dims[0])}))


def coordinate_of(variable: Variable, name: str) -> Variable:
    """Return a coordinate as a variable that has the same trains and labels."""
    return applied(partial(_coordinate, name), variable)


def _coordinate(name: str, variable: Variable) -> Variable:
    axes = variable.axes
    coordinate = axes.coords[name]
    # A dataset's coordinate may lie behind a link to another file.
    origin = variable.origin
    if variable.kind is Kind.DATASET:
        origin = Origin.of_all([origin, coordinate.origin])
    made = derived(
        variable,
        ("coordinate", name),
        coordinate.spec,
        coordinate.array,
        origin=origin,
        find_boundaries=variable.find_boundaries if origin == variable.origin else None,
        name=name,
        steps="",
        find_axes=lambda _: axes.along(coordinate.dims),
        metadata=coordinate.metadata,
        encoding=coordinate.encoding,
        absent=coordinate.absent,
        bad=None,
        is_masked=False,
        positions=None,
        geometry=None,
        colour_axis=None,
    )
    # Reading it takes none of the work that the variable's own values do.
    return made._replace(operands=(stored_behind(variable),), computations=0)


def stored_behind(variable: Variable) -> Variable:
    """Return the stored key or dataset that the axes of a variable come from."""
    while variable.operands:
        variable = variable.operands[0]
    return variable


@dataclass(frozen=True)
class SharedScope:
    """The names of a step that several datasets take alike, so that none of them is `value`."""

    find: Scope

    def __call__(self, name: str) -> Variable | None:
        found = self.find(name)
        if found is None and name == VALUE:
            raise StepError(f"after a group, name one of its datasets in place of {VALUE}")
        return found


def own_names(variable: Variable, scope: Scope) -> Scope:
    """Return the names of a step: `value`, the variable's coordinates, then those of `scope`."""

    def find(name: str) -> Variable | None:
        if name == VALUE:
            return scope(name) if isinstance(scope, SharedScope) else variable
        return coordinate_of(variable, name) if name in variable.coords else scope(name)

    return find


def binned_dtype(dtype: DType, width: Fraction | None) -> DType:
    if width is None:
        return dtype.newbyteorder("=")
    if dtype.kind not in "biu" or width.denominator != 1:
        return np.dtype("f8")
    return np.dtype("u8" if dtype.kind == "u" else "i8")


def binned(labels: NDArray[Any], width: Fraction | None) -> NDArray[Any]:
    """Return the multiple of `width` that is nearest to each label. A tie goes to the larger."""
    labels = labels.astype(binned_dtype(labels.dtype, width), copy=False)
    if width is None:
        return labels + 0 if labels.dtype.kind == "f" else labels  # so that -0 is 0
    if labels.dtype.kind != "f":
        return np.asarray((labels + width.numerator // 2) // width.numerator * width.numerator)
    # By the fraction, the third bin of width 0.1 is 0.3, and not 0.30000000000000004.
    numerator, denominator = float(width.numerator), float(width.denominator)
    with np.errstate(all="ignore"):
        centres: NDArray[Any] = np.floor(labels * denominator / numerator + 0.5) * numerator
    return np.asarray(centres / denominator)
