"""Cholla: root attributes place a part's block of every field."""

import re
from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Boxed, Shape
from vfs.arrays.blocks import Block
from vfs.base.spec import ArraySpec
from vfs.inputs.split.family import NUMBER, Family
from vfs.inputs.split.parts import Part, Parts, item_in, odd_one_out, require_agreement
from vfs.inputs.split.plan import MergePlan

_PARTICLES = "n_particles_local"
_RULE = "blocks placed by the root attribute offset"
_PLANES = re.compile(r".*_(proj|slice)\.h5")
_PLANE_AXES = {"xy": (0, 1), "xz": (0, 2), "yz": (1, 2)}
_GEOMETRY = ("dims", "offset", "dims_local")
_ROTATED = ("nx_min", "nz_min", "nx_max", "nz_max")


def _plan(found: Parts) -> MergePlan:
    first = found[0]
    has_count = first.value("/", "nprocs")
    parts = found.first(prod(first.integers("/", "nprocs"))) if has_count else found.all()
    require_agreement(parts, "/", "n_step", "t", "dims", "nprocs")
    plan = MergePlan(found, parts)
    has_particles = first.value("/", _PARTICLES)
    is_planes = _PLANES.fullmatch(found.name)
    if is_planes:
        if {len(p.integers("/", name)) for p in parts for name in _GEOMETRY} != {3}:
            raise first.fault(
                f"the attributes {', '.join(_GEOMETRY)} don't each have three numbers"
            )
        _check_cells(plan, "the grid", parts, 3)
    for path, item in plan.datasets():
        if is_planes:
            _sum_planes(found, plan, path, parts)
        elif has_particles and len(item.shape) <= 1:
            plan.join_rows(path, _PARTICLES, lambda part: part.integer("/", _PARTICLES))
        else:
            _place_field(plan, path, parts)
    plan.edit("/", dict.fromkeys(("dims_local", "offset", _PARTICLES, *_ROTATED * bool(is_planes))))
    return plan


def _place_field(plan: MergePlan, path: str, parts: list[Part]) -> None:
    margins = [_margin(part, path) for part in parts]
    if not any(margins):
        plan.leave_out(path, "its shape is not that of the grid, so no rule tells where it lies")
        return
    odd = margins.index(None) if None in margins else odd_one_out(margins)[0]
    if odd is not None:
        shape, cells = item_in(parts[odd], path).shape, parts[odd].integers("/", "dims_local")
        raise parts[odd].fault(f"{path} has the shape {shape}, but dims_local is {cells}")
    margin = margins[0] or ()
    shape = tuple(map(sum, zip(parts[0].integers("/", "dims"), margin, strict=False)))
    corners = [(part, part.integers("/", "offset")[: len(margin)]) for part in parts]
    if any(margin):
        rule = f"{_RULE}; on a shared face, the later rank wins"
        plan.place(path, shape, corners, rule, later_wins=True)
        _check_cells(plan, path, parts, len(margin))
    else:
        plan.place(path, shape, corners, _RULE)


def _margin(part: Part, path: str) -> Shape | None:
    """By how much a field is longer than the part's cells on each axis; None if it is no field."""
    shape = part.items[path].shape if path in part.items else ()
    cells = part.integers("/", "dims_local")
    margin = tuple(length - count for length, count in zip(shape, cells, strict=False))
    allowed = {0, 1} if path.startswith("/magnetic_") else {0}
    is_flat_beyond = prod(part.integers("/", "dims")[len(shape) :]) == 1
    return (
        margin if 0 < len(shape) <= len(cells) and {*margin} <= allowed and is_flat_beyond else None
    )


def _check_cells(plan: MergePlan, what: str, parts: list[Part], axes: int) -> None:
    """For blocks that overlap by design: the cells that they belong to must not."""
    boxes = [
        [part.integers("/", name)[:axes] for name in ("offset", "dims_local")] for part in parts
    ]
    blocks = [Block(part.number, *box) for part, box in zip(parts, boxes, strict=True)]
    plan.check_cover(what, parts[0].integers("/", "dims")[:axes], blocks)


def _sum_planes(found: Parts, plan: MergePlan, path: str, parts: list[Part]) -> None:
    """Each rank projects its own cells. In a slice, ranks off the plane write zeros."""
    suffix, spec = path.rpartition("_")[2], plan.entries[path].item.spec
    axes = _PLANE_AXES.get(suffix)
    if not (axes or suffix == "xzr") or spec is None or spec.dtype.kind != "f":
        plan.leave_out(path, "no rule tells in which plane it lies")
        return
    plan.require_one_type(path, parts)
    terms, whole = [], (0, 0)
    for part in parts:
        if axes:
            whole, corner, shape = (
                (numbers[axes[0]], numbers[axes[1]])
                for numbers in (part.integers("/", n) for n in _GEOMETRY)
            )
        else:
            x, z, x_end, z_end = (part.integer("/", name) for name in _ROTATED)
            whole = (part.integer("/", "nxr"), part.integer("/", "nzr"))
            corner, shape = (x, z), (x_end - x, z_end - z)
        if (stored := part.items[path].shape) != shape or (np.add(corner, shape) > whole).any():
            raise part.fault(f"{path} has the shape {stored}, not {shape} at {corner} of {whole}")
        terms.append((corner, part.entry(path).array(found.context)))
    rule = "the sum of the parts, each at its place in the plane"
    plan.compute(path, _Sum(ArraySpec(whole, spec.dtype), terms), rule)


class _Sum(Boxed):
    """The sum of arrays that each cover a box from their corner, added in order."""

    def __init__(self, spec: ArraySpec, terms: Sequence[tuple[Shape, Array]]) -> None:
        super().__init__(spec)
        self._arrays = [array for _, array in terms]
        self._lows = np.array([corner for corner, _ in terms])
        self._highs = self._lows + [array.shape for array in self._arrays]

    def read_box(self, corner: Shape, out: NDArray[Any]) -> None:
        lows = np.maximum(self._lows, corner)
        highs = np.minimum(self._highs, np.add(corner, out.shape))
        total = np.zeros(out.shape)
        for index in np.flatnonzero((highs > lows).all(axis=1)):
            low, high = lows[index], highs[index]
            term = np.empty(high - low, self.dtype)
            self._arrays[index].read_box(tuple((low - self._lows[index]).tolist()), term)
            total[tuple(map(slice, low - corner, high - corner))] += term
        out[...] = total


CHOLLA = Family(
    "Cholla",
    re.compile(rf"(?P<head>.+\.h5)\.{NUMBER}"),
    (("/", "dims"), ("/", "offset")),
    _plan,
)
