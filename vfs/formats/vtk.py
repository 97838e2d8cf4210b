"""VTK's XML formats, for ParaView: a short header, and then the arrays as they are."""

import html
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from vfs.arrays.array import Array, DType, cast
from vfs.arrays.content import Concatenation, Content, Literal
from vfs.arrays.generated import Generated, InMemory
from vfs.formats.format import Format, planned
from vfs.formats.grids import (
    Floats,
    Grid,
    GridAxis,
    GridPoints,
    Particles,
    grid_of,
    particles_of,
    rectilinear_grid_of,
)
from vfs.model.directions import SPACE, direction_along, time_of
from vfs.model.group import Group
from vfs.model.variable import Kind, Variable
from vfs.steps.decoding import decoded
from vfs.steps.derivation import StepError, empty_scope
from vfs.steps.registry import apply_steps
from vfs.steps.whole_group import apply_to_group, main_dataset
from vfs.storage.blocking import require_worker_thread
from vfs.storage.input_file import Origin

MAX_TIME_STEPS = 1_000_000

_PAGE_BYTES = 4096  # also what VTK reads of the XML at once
_COUNT_BYTES = 8
_EVEN_WITHIN = 1e-3  # of a step
_TYPE_NAMES = {"f": "Float", "i": "Int", "u": "UInt"}
_UNFIT_IN_XML = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class _Document:
    """A file while its XML is written. It notes each array that the XML refers to."""

    def __init__(self, kind: str, fields: Iterable[Variable]) -> None:
        self._kind = kind
        self._arrays: list[Array] = []
        self._offset = 0
        # All arrays share one byte order. That of the largest needs no swapping.
        largest = max(fields, key=lambda field: prod(field.shape) * field.spec.dtype.itemsize)
        self._is_big_endian = largest.spec.dtype.str[0] == ">"

    def array(self, name: str, array: Array, components: int = 1) -> str:
        """Append an array to the file, and return its element."""
        array = cast(array, self._type_for(array.dtype))
        element = _element(
            "DataArray",
            type=f"{_TYPE_NAMES[array.dtype.kind]}{8 * array.dtype.itemsize}",
            Name=name,
            NumberOfComponents=components,
            format="appended",
            offset=self._offset,
        )
        self._arrays.append(array)
        self._offset += _COUNT_BYTES + array.nbytes
        return element

    def fields(self, tag: str, arrays: Mapping[str, Array], count: int) -> str:
        """Append arrays that have values for `count` points or cells, and return their element."""
        widths = {
            name: each.size // count if count else prod(each.shape[1:])
            for name, each in arrays.items()
        }
        elements = [self.array(name, each, widths[name]) for name, each in arrays.items()]
        scalars = [name for name in arrays if widths[name] == 1]
        return _element(tag, *elements, **({"Scalars": scalars[0]} if scalars else {}))

    def _type_for(self, dtype: DType) -> DType:
        code = "u1" if dtype.kind == "b" else dtype.str[1:]
        if dtype.kind == "f":
            code = "f4" if dtype.itemsize <= 4 else "f8"
        return np.dtype((">" if self._is_big_endian else "<") + code)

    def content(self, time: float | None, piece: str, **attributes: object) -> Content:
        """Return the file, given its one piece and the attributes of its dataset."""
        order = "BigEndian" if self._is_big_endian else "LittleEndian"
        dataset = _element(self._kind, *_time_elements(time), piece, **attributes)
        xml = (
            f'<?xml version="1.0"?>\n<VTKFile type="{self._kind}" version="1.0" '
            f'byte_order="{order}" header_type="UInt64">\n{dataset}\n'
        )
        pieces: list[Content] = [Literal(_with_start_of_data(xml.encode()))]
        for array in self._arrays:
            count = array.nbytes.to_bytes(_COUNT_BYTES, "big" if self._is_big_endian else "little")
            pieces += [Literal(count), array]
        return Concatenation([*pieces, Literal(b"\n</AppendedData>\n</VTKFile>\n")])


def _with_start_of_data(xml: bytes) -> bytes:
    """Return all that comes before the first array's byte count, so that its values start a page.

    ParaView 5.11 parses on into the data if Expat is 2.6 or later, which puts off parsing a tag
    until its length has doubled. The tag's place and its blanks make that happen in time.
    """
    name, rest = b"<AppendedData", b' encoding="raw"'.ljust(33) + b">\n"
    header = xml + b" " * (-len(xml + name) % _PAGE_BYTES) + name + rest
    return header + b" " * (-(len(header) + 1 + _COUNT_BYTES) % _PAGE_BYTES) + b"_"


def _element(tag: str, *children: str, **attributes: object) -> str:
    quoted = (f" {name}={_quoted(value)}" for name, value in attributes.items())
    start = f"<{tag}{''.join(quoted)}"
    return "\n".join([f"{start}>", *children, f"</{tag}>"]) if children else f"{start}/>"


def _quoted(value: object) -> str:
    """Return an attribute's value. What XML can't hold is spelt as Python would escape it."""
    text = " ".join(map(str, value)) if isinstance(value, list) else str(value)
    text = html.escape(_UNFIT_IN_XML.sub(lambda unfit: ascii(unfit[0])[1:-1], text))
    # A parser would turn these into spaces. xml.sax knows that, but takes 20 ms to import.
    return '"' + text.translate({ord(blank): f"&#{ord(blank)};" for blank in "\t\n\r"}) + '"'


def _time_elements(time: float | None) -> list[str]:
    if time is None:
        return []
    attributes = {"type": "Float64", "Name": "TimeValue", "NumberOfTuples": 1, "format": "ascii"}
    return [_element("FieldData", _element("DataArray", str(time), **attributes))]


def _extent(points: Sequence[int]) -> list[int]:
    return [end for count in points for end in (0, count - 1)]


def _spacing(axis: GridAxis) -> float:
    positions = axis.positions
    return float(positions[-1] - positions[0]) / (len(positions) - 1) if len(positions) > 1 else 1.0


def _size_of(grid: Grid) -> int:
    return sum(axis.positions.nbytes for axis in grid.axes)


def _has_cells(grid: Grid) -> bool:
    return all(axis.has_cells for axis in grid.axes)


def even_grid_of(subject: Variable | Group) -> Grid:
    """Return the subject's grid, if its points are evenly spaced."""
    grid = rectilinear_grid_of(subject)
    for axis in grid.axes:
        step, positions = _spacing(axis), axis.positions
        even = positions[0] + step * np.arange(len(positions))
        if np.abs(positions - even).max() > max(_EVEN_WITHIN * abs(step), 2 * axis.precision):
            raise StepError(f"its points are unevenly spaced along {axis.dim}; open it as .vtr")
    return grid


def image_data(grid: Grid) -> Content:
    """Return a `.vti`. Its matrix `Direction` says which way each axis runs, so none is moved."""
    points, spacing, origin = [1, 1, 1], [1.0, 1.0, 1.0], list(grid.corner)
    matrix = np.zeros((3, 3), int)
    for column, axis in enumerate(reversed(grid.axes)):
        step, length = _spacing(axis), len(axis.positions)
        has_edges = _has_cells(grid) and length > 1
        points[column], spacing[column] = length + has_edges, abs(step)
        origin[axis.direction] = float(axis.positions[0]) - (step / 2 if has_edges else 0)
        matrix[axis.direction, column] = 1 if step > 0 else -1
    if len(grid.axes) == 2:
        matrix[:, 2] = np.cross(matrix[:, 0], matrix[:, 1])
    document = _Document("ImageData", grid.fields.values())
    arrays = {name: field.array() for name, field in grid.fields.items()}
    piece = _element("Piece", _grid_fields(document, grid, arrays), Extent=_extent(points))
    return document.content(
        grid.time,
        piece,
        WholeExtent=_extent(points),
        Origin=origin,
        Spacing=spacing,
        Direction=matrix.ravel().tolist(),
    )


def rectilinear_grid(grid: Grid) -> Content:
    """Return a `.vtr`. It always has x as its last axis, so other orders are transposed."""
    edges = [np.array([position]) for position in grid.corner]
    for axis in grid.axes:
        edges[axis.direction] = _edges(axis.positions) if _has_cells(grid) else axis.positions
    order = sorted(range(len(grid.axes)), key=lambda at: -grid.axes[at].direction)
    document = _Document("RectilinearGrid", grid.fields.values())
    arrays = {name: _in_order(field, grid, order) for name, field in grid.fields.items()}
    fields = _grid_fields(document, grid, arrays)
    coordinates = [document.array(n, InMemory(e)) for n, e in zip("xyz", edges, strict=True)]
    extent = _extent([len(each) for each in edges])
    piece = _element("Piece", fields, _element("Coordinates", *coordinates), Extent=extent)
    return document.content(grid.time, piece, WholeExtent=extent)


def structured_grid(grid: Grid) -> Content:
    """Return a `.vts`, which has the place of each point, and so holds any grid."""
    points = GridPoints(grid)
    lengths = points.shape[:-1]
    document = _Document("StructuredGrid", grid.fields.values())
    arrays = {name: field.array() for name, field in grid.fields.items()}
    fields = document.fields("PointData", arrays, prod(lengths))
    places = _element("Points", document.array("Points", points, len(SPACE)))
    extent = _extent([*reversed(lengths), 1][: len(SPACE)])
    piece = _element("Piece", fields, places, Extent=extent)
    return document.content(grid.time, piece, WholeExtent=extent)


def _grid_fields(document: _Document, grid: Grid, arrays: Mapping[str, Array]) -> str:
    count = prod(len(axis.positions) for axis in grid.axes)
    return document.fields("CellData" if _has_cells(grid) else "PointData", arrays, count)


def _edges(centres: Floats) -> Floats:
    if len(centres) == 1:
        return centres
    inner = (centres[:-1] + centres[1:]) / 2
    return np.concatenate([[2 * centres[0] - inner[0]], inner, [2 * centres[-1] - inner[-1]]])


def _in_order(field: Variable, grid: Grid, order: list[int]) -> Array:
    """Return a field with the grid's axes in this order, and its other axes where they are."""
    places = [field.dims.index(axis.dim) for axis in grid.axes]
    for place, wanted in zip(places, order, strict=True):
        if (now := field.dims.index(grid.axes[wanted].dim)) != place:
            field = apply_steps(field, f"swap{place},{now}")
    return field.array()


def poly_data(particles: Particles) -> Content:
    """Return a `.vtp`. Each particle is also a vertex, since ParaView draws only cells."""
    positions = particles.positions.array()
    count = positions.shape[0]
    document = _Document("PolyData", [particles.positions, *particles.fields.values()])
    points = _element("Points", document.array("Points", positions, 3))
    arrays = {name: field.array() for name, field in particles.fields.items()}
    fields = document.fields("PointData", arrays, count)
    dtype = "i4" if count < 2**31 else "i8"
    starts = Generated((count,), dtype, np.arange)
    ends = Generated((count,), dtype, lambda start, stop: np.arange(start + 1, stop + 1))
    vertices = _element(
        "Verts", document.array("connectivity", starts), document.array("offsets", ends)
    )
    piece = _element("Piece", points, fields, vertices, NumberOfPoints=count, NumberOfVerts=count)
    return document.content(particles.time, piece)


class Series(NamedTuple):
    """The steps along the first axis of a dataset or a group, each of which is one file."""

    name: str
    ending: str
    length: int
    times: Variable | None
    origin: Origin


def series_of(subject: Variable | Group) -> Series:
    """Return the subject's steps, or raise `StepError` if VTK has no format for the first."""
    main = subject if isinstance(subject, Variable) else main_dataset(subject)
    if main.kind is not Kind.DATASET or len(main.shape) < 3 or not main.shape[0]:
        raise StepError("a series is a dataset with an axis of time, and then two or three more")
    if direction_along(main.axes, main.dims[0]) in SPACE:
        raise StepError(f"its first axis, {main.dims[0]}, is no time")
    if main.shape[0] > MAX_TIME_STEPS:
        raise StepError(f"a series has at most {MAX_TIME_STEPS:,} steps")
    plans: dict[str, Callable[[Any], Grid | Particles]] = {
        ".vti": even_grid_of,
        ".vtr": rectilinear_grid_of,
        ".vts": grid_of,
    }
    first: Variable | Group
    if isinstance(subject, Variable):
        first = apply_steps(subject, "0")
    else:
        first, plans = apply_to_group(subject, "0", empty_scope), {".vtp": particles_of} | plans
    reason = ""
    for ending, plan in plans.items():
        try:
            origin = plan(first).origin
        except StepError as error:
            reason = str(error)
        else:
            times = time_of(main.axes, main.dims[0])
            return Series(subject.name, ending, main.shape[0], times, origin)
    raise StepError(f"its first step is no grid: {reason}")


def collection(series: Series) -> Content:
    """Return a `.pvd`. ParaView shows equal times as one, so such steps go by their numbers."""
    require_worker_thread()
    times = np.arange(series.length, dtype="f8")
    if series.times:
        recorded = decoded(series.times).array().read_all().astype("f8")
        if np.isfinite(recorded).all() and len(np.unique(recorded)) == len(recorded):
            times = recorded
    steps = (
        _element("DataSet", timestep=time, file=f"{series.name}@{step}{series.ending}")
        for step, time in enumerate(times.tolist())
    )
    file = _element("VTKFile", _element("Collection", *steps), type="Collection", version="1.0")
    return Literal(f'<?xml version="1.0"?>\n{file}\n'.encode())


FORMATS: tuple[Format[Any], ...] = (
    planned(".vti", Variable, even_grid_of, image_data, _size_of, streams_values=True),
    planned(".vti", Group, even_grid_of, image_data, _size_of),
    planned(".vtr", Variable, rectilinear_grid_of, rectilinear_grid, _size_of, streams_values=True),
    planned(".vtr", Group, rectilinear_grid_of, rectilinear_grid, _size_of),
    planned(".vts", Variable, grid_of, structured_grid, _size_of, streams_values=True),
    planned(".vts", Group, grid_of, structured_grid, _size_of),
    planned(".vtp", Group, particles_of, poly_data, holds="a group of particles"),
    planned(".pvd", Variable, series_of, collection, names_its_neighbours=True),
    planned(".pvd", Group, series_of, collection, names_its_neighbours=True),
)
