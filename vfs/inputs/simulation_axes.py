"""The axes and the time that known simulation codes record beside their fields.

These hold for a merge and for a single file alike.
"""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Shape
from vfs.arrays.generated import Generated
from vfs.base.spec import ArraySpec
from vfs.inputs.datasets import variable_at
from vfs.model.directions import CELL_CENTRE, POSITION, SPACE, is_time
from vfs.model.group import Group
from vfs.model.variable import Axes, Metadata, Variable, entry_coordinates
from vfs.steps.derivation import Once

_CHOLLA_PLANES = ("xy", "xz", "yz")


def with_simulation_axes(dataset: Variable, path: str, top: Callable[[], Group]) -> Variable:
    """Return the dataset with what its code records elsewhere in the file, whose root is `top`."""
    return dataset._replace(find_axes=lambda _: _axes(dataset, path, top()))


def _axes(dataset: Variable, path: str, top: Group) -> Axes:
    axes = dataset.axes
    # A series has put an axis of time before those that the code wrote.
    skipped = 1 if axes.dims and is_time(axes, axes.dims[0]) else 0
    shape, root = dataset.spec.shape[skipped:], _attributes(top)
    time, placed = None, None
    if {"dims", "dx", "bounds", "n_step"} <= root.keys() and posixpath.dirname(path) == "/":
        time, placed = _number(root.get("t")), _cholla_axes(dataset, shape, root)
    elif path.startswith(("/PartType", "/Group/", "/Subhalo/")):
        header = top.find("Header")
        time = _number(_attributes(header).get("Time")) if isinstance(header, Group) else None
    elif path.startswith("/scalars/") and len(shape) == 3:
        placed = _ares_axes(dataset, shape, top)
    if placed and all(dim.startswith("dim_") for dim in axes.dims[skipped:]):
        dims = (*axes.dims[:skipped], *placed)
        kept = axes.along(axes.dims[:skipped]).coords
        axes = Axes(dims, {**entry_coordinates(dataset, dims[0]), **kept, **placed})
    if time is not None and not skipped:
        coordinate = _coordinate(dataset, "time", (), lambda one: np.full(len(one), time))
        axes = Axes(axes.dims, {"time": coordinate, **axes.coords})
    return axes


def _attributes(group: Group) -> Mapping[str, Any]:
    def read() -> Mapping[str, Any]:
        attributes: Mapping[str, Any] = group.describe()["attributes"] if group.describe else {}
        return attributes

    return group.context.cache.get((group.identity, "attributes"), read, lambda a: len(repr(a)))


def _numbers(value: Any) -> list[float]:
    parts = value if isinstance(value, list) else [value]
    return parts if all(isinstance(part, int | float) for part in parts) else []


def _number(value: Any) -> float | None:
    numbers = _numbers(value)
    return numbers[0] if len(numbers) == 1 else None


def _cholla_axes(
    field: Variable, shape: Sequence[int], root: Mapping[str, Any]
) -> dict[str, Variable] | None:
    """Return x, y and z, in that order. A magnetic field lies on the faces between cells."""
    # One rank's own file has only its block.
    cells, first = (
        _numbers(root.get("dims_local", root["dims"])),
        _numbers(root.get("offset", [0] * 3)),
    )
    widths, bounds = _numbers(root["dx"]), _numbers(root["bounds"])
    if {len(cells), len(first), len(widths), len(bounds)} != {3}:
        return None
    plane = field.name.rpartition("_")[2]
    directions = plane if plane in _CHOLLA_PLANES else SPACE[: len(shape)]
    if len(directions) != len(shape):
        return None

    def placed(direction: str, length: int) -> Variable | None:
        at = SPACE.index(direction)
        corner, width = bounds[at] + first[at] * widths[at], widths[at]
        if length == cells[at]:
            return _cells(field, direction, length, lambda: (corner, width))
        if length == cells[at] + 1 and field.name.startswith("magnetic_"):
            return _coordinate(field, f"{direction}_face", (length,), lambda i: corner + width * i)
        return None

    found = [each for each in map(placed, directions, shape) if each]
    return {each.name: each for each in found} if len(found) == len(shape) else None


def _ares_axes(field: Variable, shape: Sequence[int], top: Group) -> dict[str, Variable] | None:
    """Return x, y and z, in that order, for a real field of ARES or BORG."""
    if field.spec.dtype.kind != "f" or not variable_at(top, "/scalars/N0"):
        return None

    def scalar(name: str) -> float:
        found = variable_at(top, f"/scalars/{name}")
        if found is None or prod(found.spec.shape) != 1 or found.spec.dtype.kind not in "iuf":
            return 0
        return float(found.array().read_all().item())

    def corner_and_width(at: int) -> tuple[float, float]:
        # The model's output is the same box on a finer or coarser grid.
        scales = {scalar(f"N{each}") / max(length, 1) for each, length in enumerate(shape)}
        side = scalar(f"L{at}") if len(scales) == 1 else 0
        return (scalar(f"corner{at}"), side / shape[at]) if side else (0, 1)

    return {
        direction: _cells(field, direction, shape[at], Once(partial(corner_and_width, at)))
        for at, direction in enumerate(SPACE)
    }


def _cells(
    field: Variable, name: str, length: int, corner_and_width: Callable[[], tuple[float, float]]
) -> Variable:
    """Return the centres of a row of cells."""

    def centres(cells: NDArray[Any]) -> NDArray[Any]:
        corner, width = corner_and_width()
        return np.asarray(corner + width * (cells + 0.5))

    coordinate = _coordinate(field, name, (length,), centres)
    return coordinate._replace(metadata=lambda: Metadata(attrs={POSITION: CELL_CENTRE}))


def _coordinate(
    field: Variable, name: str, shape: Shape, value_at: Callable[[NDArray[Any]], NDArray[Any]]
) -> Variable:
    values = Generated(shape, "f8", lambda start, stop: value_at(np.arange(start, stop)))
    dims = (name,) if shape else ()
    return field.companion(name, ArraySpec(shape, values.dtype), lambda: values, dims)
