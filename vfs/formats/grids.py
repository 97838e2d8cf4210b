"""Where the values of a dataset or a group lie in space and time, for VTK's formats.

Finding that out reads the coordinates of the axes, but none of the values.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import chain, islice
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Boxed, Shape
from vfs.arrays.generated import Generated, InMemory
from vfs.base.spec import ArraySpec
from vfs.formats.scan_table import MAX_COMPONENTS
from vfs.model.directions import (
    CELL_CENTRE,
    POSITION,
    SPACE,
    TIME,
    direction_along,
    direction_of,
    indexes_along,
    is_time,
    labels_along,
    recorded_coordinates,
)
from vfs.model.group import Group
from vfs.model.variable import Axes, Kind, Variable, type_name
from vfs.steps.decoding import decoded
from vfs.steps.derivation import StepError
from vfs.steps.index import shape_text
from vfs.steps.registry import apply_steps
from vfs.steps.whole_group import datasets_in
from vfs.storage.input_file import Origin

MAX_AXIS_LENGTH = 2**22

Floats = NDArray[np.float64]
_Spatial = tuple[tuple[str, int], ...]  # the name and the length of each axis of a grid
_POSITIONS = re.compile(r"(?i:coordinates|(\w+_)?pos(itions?)?)|\w+Pos")
# Beside a curvilinear grid's coordinates, an axis in these units only counts the points, as CMIP's
# `i` does, or is roughly right, as MOM's `xt_ocean` is. A projection's axes have other units.
_NOMINAL_UNITS = re.compile(r"|1|degrees?_?(E(ast)?|N(orth)?)", re.IGNORECASE)
_SEPARATE_POSITIONS = ("pos_{}", "position_{}", "{}")


class GridAxis(NamedTuple):
    """One axis of a grid, with the position of each of its points."""

    dim: str
    direction: int  # 0, 1 and 2 for x, y and z
    positions: Floats
    precision: float = 0  # by how much rounding may have moved a position
    has_cells: bool = False  # whether the positions are the centres of a simulation's cells
    coordinate: str = ""  # the one that has the positions; without it, they are indexes
    units: str = ""


class Grid(NamedTuple):
    """Fields on one grid, at one time. Each has the grid's axes, and then any components."""

    axes: tuple[GridAxis, ...]  # in the order of the fields' own axes
    # By their direction, the coordinates that don't run along an axis, such as a tripolar grid's.
    curvilinear: Mapping[int, Variable]
    corner: tuple[float, ...]  # x, y and z, for a direction that has no axis
    time: float | None
    fields: Mapping[str, Variable]
    origin: Origin


class Particles(NamedTuple):
    """Points at one time, and fields with a row for each."""

    positions: Variable  # with the shape (particles, 3)
    time: float | None
    fields: Mapping[str, Variable]
    origin: Origin


class _Layout(NamedTuple):
    """What each axis of a dataset is. Those that aren't named here have the length 1."""

    spatial: _Spatial
    directions: tuple[str | None, ...]  # as far as the input tells them
    leading_components: int | None  # the number of that axis, if components come first


def grid_of(subject: Variable | Group) -> Grid:
    """Return the grid of a dataset, or that of a group's main fields, or raise `StepError`."""
    if isinstance(subject, Variable):
        # Without its steps, so that ParaView keeps to it from one time to the next.
        datasets = {subject.name or "value": subject.with_axes(subject.axes)}
    else:
        datasets = _on_main_grid(subject)
    layouts = {name: _layout(each) for name, each in datasets.items()}
    first, main = next(iter(datasets.items()))
    curvilinear = _curvilinear_coordinates(main.axes, [dim for dim, _ in layouts[first].spatial])
    axes = _grid_axes(main, layouts[first], {each.name for each in curvilinear.values()})
    fields: dict[str, Variable] = {}
    for name, dataset in datasets.items():
        fields |= _fields(name, dataset, layouts[name])
    points = _single_points(datasets)
    corner = tuple(points.get(direction, 0.0) for direction in SPACE)
    return Grid(axes, curvilinear, corner, points.get(TIME), fields, _origin_of(subject, datasets))


def _origin_of(subject: Variable | Group, datasets: Mapping[str, Variable]) -> Origin:
    parts = (part for each in datasets.values() for part in (each, *each.coords.values()))
    return Origin.of_all([subject.origin, *(part.origin for part in parts)])


def _on_main_grid(group: Group) -> dict[str, Variable]:
    """Return the datasets of the grid that has the most axes, and then the most values.

    Grids differ by their coordinates too, as POP's for tracers and for velocities do. A dataset
    that names none, or only some, goes along. The first dataset has them all.
    """
    datasets = datasets_in(group)
    if _positions_in(datasets):
        raise StepError("it holds particles; open it as .vtp")
    by_grid: dict[_Spatial, dict[frozenset[str], list[str]]] = defaultdict(dict)
    for name, dataset in datasets.items():
        try:
            spatial = _layout(dataset).spatial
        except StepError:
            _refuse_a_series(dataset, least_axes=3)
        else:
            by_grid[spatial].setdefault(_placed_by(dataset.axes, spatial), []).append(name)
    if not by_grid:
        raise StepError("none of its datasets is a grid of real numbers with two or three axes")

    def members(spatial: _Spatial, places: frozenset[str]) -> list[str]:
        others = (names for each, names in by_grid[spatial].items() if each < places)
        return list(chain(by_grid[spatial][places], *others))

    def size(grid: tuple[_Spatial, frozenset[str]]) -> tuple[bool, int, int]:
        spatial, names = grid[0], members(*grid)
        is_of_series = any(datasets[name].steps for name in names)
        return is_of_series, len(spatial), len(names) * prod(length for _, length in spatial)

    main = max(((spatial, places) for spatial in by_grid for places in by_grid[spatial]), key=size)
    return {name: datasets[name] for name in members(*main)}


def _placed_by(axes: Axes, spatial: _Spatial) -> frozenset[str]:
    """Name the coordinates that give a dataset's points their places."""
    dims = [dim for dim, _ in spatial]
    curvilinear = (each.name for each in _curvilinear_coordinates(axes, dims).values())
    first_labels = (name for dim in dims for name in islice(labels_along(axes, dim), 1))
    return frozenset(chain(curvilinear, first_labels))


def _refuse_a_series(dataset: Variable, least_axes: int = 1) -> None:
    axes, shape = dataset.axes, dataset.shape
    for dim, length in zip(axes.dims, shape, strict=True):
        if len(shape) >= least_axes and length > 1 and is_time(axes, dim):
            advice = "open .pvd, or one step as @0" if dim == axes.dims[0] else "take one of them"
            raise StepError(f"{dataset.name} has {length} time steps; {advice}")


def _layout(dataset: Variable) -> _Layout:
    if dataset.kind is Kind.KEY:
        raise StepError("a whole key is no grid; take a train, or a statistic such as @mean")
    if dataset.spec.dtype.kind not in "biuf":
        raise StepError(f"it holds {type_name(dataset.spec)}, and VTK takes real numbers")
    _refuse_a_series(dataset)
    axes, shape = dataset.axes, dataset.shape
    directions = [direction_along(axes, dim) for dim in axes.dims]
    kept = [axis for axis in range(len(shape)) if directions[axis] != TIME]
    if len(kept) > 3:
        kept = [axis for axis in kept if shape[axis] != 1]

    def may_be_components(axis: int) -> bool:
        others = [directions[each] for each in kept if each != axis]
        is_colour = dataset.colour_axis == axis - len(shape)
        is_spare = len(others) == 3 or (len(others) == 2 and (all(others) or is_colour))
        is_bare = not (directions[axis] or labels_along(axes, axes.dims[axis]))
        return is_spare and is_bare and shape[axis] <= MAX_COMPONENTS

    leading_components = None
    if kept and may_be_components(kept[-1]):
        kept.pop()
    elif kept and may_be_components(kept[0]):
        leading_components = kept.pop(0)
    if not 2 <= len(kept) <= 3 or 0 in shape:
        raise StepError(f"its shape is {shape_text(dataset)}, and a grid has two or three axes")
    if max(shape) > MAX_AXIS_LENGTH:
        raise StepError(f"an axis of a grid has at most {MAX_AXIS_LENGTH:,} points")
    spatial = tuple((axes.dims[axis], shape[axis]) for axis in kept)
    return _Layout(spatial, tuple(directions[axis] for axis in kept), leading_components)


def _fields(name: str, dataset: Variable, layout: _Layout) -> dict[str, Variable]:
    """Return a dataset as one field or, if its components come first, as a field for each."""
    axis = layout.leading_components
    if axis is None:
        return {name: decoded(dataset)}
    return {
        f"{name}.{component}": decoded(apply_steps(dataset, ":," * axis + str(component)))
        for component in range(dataset.shape[axis])
    }


def _curvilinear_coordinates(axes: Axes, spatial: Sequence[str]) -> dict[int, Variable]:
    """Return the coordinates that vary along several axes, or that share an axis as a path's do."""
    found: dict[int, Variable] = {}
    for name, each in recorded_coordinates(axes).items():
        is_auxiliary = name not in axes.dims and not {*each.dims}.isdisjoint(spatial)
        if is_auxiliary and each.spec.dtype.kind in "iuf":
            direction = direction_of(name, each)
            if direction in SPACE:
                found.setdefault(SPACE.index(direction), each)
    uses = Counter(dim for each in found.values() for dim in each.dims if dim in spatial)
    return {
        direction: each
        for direction, each in found.items()
        if sum(uses[dim] for dim in each.dims) > 1
    }


def _grid_axes(
    dataset: Variable, layout: _Layout, curvilinear: Collection[str]
) -> tuple[GridAxis, ...]:
    """Return the axes. Those of no known direction take the free ones, from the last axis on."""
    known = layout.directions
    told = [each if known.count(each) == 1 else None for each in known]
    fixed = _single_points({dataset.name: dataset})
    free = sorted((each for each in SPACE if each not in told), key=fixed.__contains__)
    axes = []
    for (dim, length), direction in reversed([*zip(layout.spatial, told, strict=True)]):
        axis = GridAxis(dim, SPACE.index(direction or free.pop(0)), np.arange(length, dtype="f8"))
        labels = labels_along(dataset.axes, dim).values()
        if coordinate := next((each for each in labels if each.name not in curvilinear), None):
            values = decoded(coordinate).array().read_all()
            rounding = np.spacing(np.abs(values).max()) if values.dtype.kind == "f" else 0
            axis = axis._replace(
                positions=values.astype("f8"),
                precision=float(rounding),
                has_cells=coordinate.attrs.get(POSITION) == CELL_CENTRE,
                coordinate=coordinate.name,
                units=coordinate.units or "",
            )
        elif indexes := indexes_along(dataset.axes, dim):
            axis = axis._replace(positions=indexes.array().read_all().astype("f8"))
        axes.append(axis)
    return tuple(reversed(axes))


def rectilinear_grid_of(subject: Variable | Group) -> Grid:
    """Return the subject's grid, if each of its axes runs straight in one direction."""
    grid, advice = grid_of(subject), "open it as .vts"
    for axis in grid.axes:
        names = [each.name for each in grid.curvilinear.values() if axis.dim in each.dims]
        if names and _NOMINAL_UNITS.fullmatch(axis.units):
            raise StepError(f"its grid is curvilinear, by {' and '.join(names)}; {advice}")
        steps = np.diff(axis.positions)
        if not (np.isfinite(axis.positions).all() and ((steps > 0).all() or (steps < 0).all())):
            cause = f"its coordinate {axis.coordinate} neither only rises nor only falls"
            raise StepError(f"{cause}; {advice}")
    return grid


class GridPoints(Boxed):
    """The x, y and z of each point of a grid, along a further axis."""

    def __init__(self, grid: Grid) -> None:
        self._dims = [axis.dim for axis in grid.axes]
        shape = tuple(len(axis.positions) for axis in grid.axes)
        super().__init__(ArraySpec((*shape, len(SPACE)), np.dtype("f8")))
        # For each direction, the positions and the names of their axes.
        self._sources: dict[int, tuple[Array, tuple[str, ...]]] = {
            direction: (decoded(each).array(), each.dims)
            for direction, each in grid.curvilinear.items()
        }
        placed = {dim for each in grid.curvilinear.values() for dim in each.dims}
        # An axis that nothing places yet needs a direction, even if its own is taken.
        for axis in sorted(grid.axes, key=lambda axis: axis.dim in placed):
            choices = [axis.direction, *(() if axis.dim in placed else range(len(SPACE)))]
            if free := [each for each in choices if each not in self._sources]:
                self._sources[free[0]] = InMemory(axis.positions), (axis.dim,)
        for direction, position in enumerate(grid.corner):
            self._sources.setdefault(direction, (InMemory(np.array(position)), ()))

    def read_box(self, corner: Shape, out: NDArray[Any]) -> None:
        box = dict(zip(self._dims, zip(corner, out.shape, strict=True), strict=False))
        for column in range(out.shape[-1]):
            array, dims = self._sources[corner[-1] + column]
            spans = [box.get(dim, (0, 1)) for dim in dims]
            values = np.empty([length for _, length in spans], array.dtype)
            array.read_box(tuple(start for start, _ in spans), values)
            order = sorted(range(len(dims)), key=lambda at: [*self._dims, *dims].index(dims[at]))
            shape = [box[dim][1] if dim in dims else 1 for dim in self._dims]
            out[..., column] = values.transpose(order).reshape(shape)


def _single_points(datasets: Mapping[str, Variable]) -> dict[str, float]:
    """Return the time and place that coordinates of one value give, as after an index."""
    coords: dict[str, Variable] = {}
    # In one step of a series, the fields that have that step tell its time.
    for dataset in sorted(datasets.values(), key=lambda each: not each.steps):
        recorded = recorded_coordinates(dataset.axes)
        coords |= {name: each for name, each in recorded.items() if name not in coords}
    points: dict[str, float] = {}
    for name, coordinate in coords.items():
        if prod(coordinate.shape) == 1 and coordinate.spec.dtype.kind in "iuf":
            direction = direction_of(name, coordinate)
            value = float(decoded(coordinate).array().read_all().item())
            if direction and np.isfinite(value):
                points.setdefault(direction, value)
    return points


def particles_of(group: Group) -> Particles:
    """Return the particles of a group, or raise `StepError` if it has no positions."""
    datasets = datasets_in(group)
    parts = _positions_in(datasets)
    if not parts:
        for dataset in datasets.values():
            _refuse_a_series(dataset, least_axes=3)
        raise StepError(
            "it has no positions, such as Coordinates with three numbers a row, or x, y and z"
        )
    first = datasets[parts[0]]
    fields = {
        name: each
        for name, each in datasets.items()
        if name not in parts
        and (each.dims[0], each.shape[0]) == (first.dims[0], first.shape[0])
        and each.spec.dtype.kind in "biuf"
        and 0 < prod(each.shape[1:]) <= MAX_COMPONENTS
    }
    used = fields | {name: datasets[name] for name in parts}
    return Particles(
        _as_positions([decoded(datasets[name]) for name in parts]),
        _single_points(used).get(TIME),
        {name: decoded(each) for name, each in fields.items()},
        _origin_of(group, used),
    )


def _positions_in(datasets: Mapping[str, Variable]) -> list[str]:
    """Return the name of the dataset that has the particles' positions, or those of three."""
    numeric = {name: each for name, each in datasets.items() if each.spec.dtype.kind in "iuf"}
    for name in sorted(filter(_POSITIONS.fullmatch, numeric), key=lambda n: n != "Coordinates"):
        if numeric[name].spec.shape[1:] in ((2,), (3,)):
            return [name]
    for pattern in _SEPARATE_POSITIONS:
        names = [pattern.format(direction) for direction in SPACE]
        if all(name in numeric and len(numeric[name].spec.shape) == 1 for name in names):
            is_one_list = len({(numeric[name].dims, numeric[name].shape) for name in names}) == 1
            # Beside a cube, x, y and z are its axes.
            count = numeric[names[0]].shape[0]
            if is_one_list and not any(
                each.shape[-3:] == (count,) * 3 for each in numeric.values()
            ):
                return names
    return []


def _as_positions(parts: list[Variable]) -> Variable:
    """Return three floats for each particle. In a plane, z is 0."""
    first = parts[0]
    if first.spec.shape[1:] == (3,) and first.spec.dtype.kind == "f":
        return first
    dtype = np.result_type("f4", *(part.spec.dtype for part in parts))
    spec = ArraySpec((first.shape[0], 3), dtype)

    def read(start: int, stop: int) -> NDArray[Any]:
        low, high = start // 3, -(-stop // 3)
        rows, column = np.zeros((high - low, 3), dtype), 0
        for part in parts:
            width = prod(part.spec.shape[1:])
            values = part.array().read_elements(low * width, high * width)
            rows[:, column : column + width] = values.reshape(-1, width)
            column += width
        return rows.reshape(-1)[start - 3 * low : stop - 3 * low]

    dims = (first.dims[0], "component")
    return first.companion("positions", spec, lambda: Generated(spec.shape, dtype, read), dims)
