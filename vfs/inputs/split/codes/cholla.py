"""Cholla: root attributes place a part's block of every field."""

import re
from math import prod

import numpy as np

from vfs.arrays.array import Shape
from vfs.base.spec import ArraySpec
from vfs.inputs.split.arrays import Sum
from vfs.inputs.split.family import NUMBER, Family
from vfs.inputs.split.parts import Part, Parts, odd_one_out, require_agreement
from vfs.inputs.split.plan import Box, MergePlan, Piece, all_of

_PARTICLES = "n_particles_local"
_RULE = "blocks placed by the root attribute offset"
_PLANES = re.compile(r".*_(proj|slice)\.h5")
_PLANE_AXES = {"xy": (0, 1), "xz": (0, 2), "yz": (1, 2)}
_GEOMETRY = ("dims", "offset", "dims_local")
_ROTATED = ("nx_min", "nz_min", "nx_max", "nz_max")


def _plan(found: Parts) -> MergePlan:
    first = found[0]
    has_count = first.value("/", "nprocs")
    count = prod(first.integers("/", "nprocs")) if has_count else found.stated_count()
    parts = found.all() if count is None else found.first(count)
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
    plan.edit("/", dict.fromkeys(("dims_local", "offset", _PARTICLES)))
    if is_planes:
        plan.edit("/", dict.fromkeys(_ROTATED))
    return plan


def _place_field(plan: MergePlan, path: str, parts: list[Part]) -> None:
    margins = [_margin(part, path) for part in parts]
    if not any(margins):
        return  # its shape is not that of the grid, so it needs a rule of the user's if it differs
    odd = margins.index(None) if None in margins else odd_one_out(margins)[0]
    if odd is not None:
        shape, cells = parts[odd].item(path).shape, parts[odd].integers("/", "dims_local")
        raise parts[odd].fault(f"{path} has the shape {shape}, but dims_local is {cells}")
    margin = margins[0] or ()
    shape = tuple(map(sum, zip(parts[0].integers("/", "dims"), margin, strict=False)))
    pieces = [all_of(part, path, part.integers("/", "offset")[: len(margin)]) for part in parts]
    if any(margin):
        rule = f"{_RULE}; on a shared face, the later rank wins"
        plan.place(path, shape, pieces, rule, later_wins=True)
        _check_cells(plan, path, parts, len(margin))
    else:
        plan.place(path, shape, pieces, _RULE)


def _margin(part: Part, path: str) -> Shape | None:
    """Return by how much a field is longer than the part's cells, or None if it is no field."""
    shape = part.items[path].shape if path in part.items else ()
    cells = part.integers("/", "dims_local")
    margin = tuple(length - count for length, count in zip(shape, cells, strict=False))
    allowed = {0, 1} if path.startswith("/magnetic_") else {0}
    is_flat_beyond = prod(part.integers("/", "dims")[len(shape) :]) == 1
    return (
        margin if 0 < len(shape) <= len(cells) and {*margin} <= allowed and is_flat_beyond else None
    )


def _check_cells(plan: MergePlan, what: str, parts: list[Part], axes: int) -> None:
    """Check that the parts' cells fill the grid exactly, for datasets that overlap by design."""
    pieces = []
    for part in parts:
        offset, cells = (part.integers("/", name)[:axes] for name in ("offset", "dims_local"))
        pieces.append(Piece(part, Box((0,) * axes, cells), offset))
    plan.check_cover(what, parts[0].integers("/", "dims")[:axes], pieces)


def _sum_planes(found: Parts, plan: MergePlan, path: str, parts: list[Part]) -> None:
    """Add up a plane. Each rank projects its own cells, and in a slice the others write zeros."""
    suffix, spec = path.rpartition("_")[2], plan.entries[path].item.spec
    axes = _PLANE_AXES.get(suffix)
    if not (axes or suffix == "xzr") or spec is None or spec.dtype.kind != "f":
        return  # nothing tells in which plane it lies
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
        stored = part.item(path).shape
        if stored != shape or (np.add(corner, shape) > whole).any():
            raise part.fault(f"{path} has the shape {stored}, not {shape} at {corner} of {whole}")
        terms.append((corner, part.entry(path).array(found.context)))
    rule = "the sum of the parts, each at its place in the plane"
    plan.compute(path, Sum(ArraySpec(whole, spec.dtype), terms), rule)


CHOLLA = Family(
    "Cholla",
    re.compile(rf"(?P<head>.+\.h5)\.{NUMBER}"),
    (("/", "dims"), ("/", "offset")),
    _plan,
)
