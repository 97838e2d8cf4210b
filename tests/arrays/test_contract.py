"""What every `Array` promises: any byte range, range of elements or box is that part of the whole.

A new class needs a line in CASES.
"""

import importlib
import inspect
import math
import random
import re
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

import vfs
from tests.support.core import dataset_in, storage_with
from tests.support.detectors import small
from tests.support.values import pattern
from vfs.arrays.array import Array, Window, bytes_of, cast, entries_of, opaque
from vfs.arrays.blocks import Block, BlockArray, Tiling
from vfs.arrays.generated import Constant, Generated, InMemory
from vfs.arrays.joined import Joined
from vfs.arrays.picked import Picked
from vfs.arrays.retyped import Retyped
from vfs.arrays.strided import Strided
from vfs.base.options import Options
from vfs.base.spec import ArraySpec
from vfs.detectors.geometry import Geometry, Tile
from vfs.formats import cxi, grids
from vfs.inputs.euxfel.stacked import Gaps
from vfs.inputs.nexus import master
from vfs.inputs.split.arrays import Converted, Sum
from vfs.inputs.split.codes import swift
from vfs.model.encoding import Encoding
from vfs.model.variable import Axes, Variable
from vfs.steps import selection, swap
from vfs.steps.assembled import Assembled
from vfs.steps.decoding import Decoded
from vfs.steps.formula import evaluate
from vfs.steps.masked import Masked
from vfs.steps.registry import apply_steps
from vfs.storage.cache import OwnedCache
from vfs.storage.input_file import Origin
from vfs.storage.spill import Spilled
from vfs.tree.snapshot import open_tree

VALUES = pattern("d", (7, 6, 5), ">i4")
PADDED = np.dtype([("a", "u1"), ("b", "<f8")], align=True)
RECORDS = np.frombuffer(random.Random(0).randbytes(16 * 20), PADDED).reshape(4, 5)
TEXT = np.array([[b"a", b"", b"longer"], [b"bb", b"c", b"d"]])
COUNTS = np.arange(9)


def joined(stored):
    parts = [stored(VALUES), stored(VALUES.astype("<i8") + 1, chunks=(2, 2, 2))]
    ranges = np.array([[0, 1, 1, 0], [4, 0, 2, 1], [3, 2, 1, 1]])
    array = Joined(parts.__getitem__, *ranges, (6, 5), np.dtype("i8"))
    return array, np.concatenate([VALUES[4:], VALUES[:3].astype("i8") + 1, VALUES[1:2]])


def tiled(stored, *boxes, values=VALUES, **options):
    axes = len(boxes[0])
    parts = [stored(values[box], **options) for box in boxes]
    corners = [tuple(each.start or 0 for each in box) for box in boxes]
    blocks = [Block(n, corners[n], part.shape[:axes]) for n, part in enumerate(parts)]
    tiling = Tiling(values.shape[:axes], blocks, later_wins=True)
    dtype, is_text = parts[0].spec[1:]
    inner = values.shape[axes:]
    return BlockArray(
        tiling, lambda block: parts[block.source], dtype, inner, has_variable_text=is_text
    ), values


def variable_of(array):
    origin, cache = Origin.of([array.file]), OwnedCache(array._storage.cache, array)
    context = SimpleNamespace(cache=cache, storage=array._storage)
    return Variable(array.spec, lambda: array, origin, "d", context)


def after(steps, expected):
    """Return the case of a chain of steps."""
    return lambda stored: (apply_steps(variable_of(stored(VALUES)), steps).array(), expected)


def formula(stored):
    names = {"a": variable_of(stored(VALUES)), "b": variable_of(stored(VALUES[0] / 4))}
    return evaluate("a - b", names.get).array(), VALUES - VALUES[0] / 4


def spilled(stored):
    return swap._Copy(stored(VALUES), Spilled(VALUES.reshape(7, -1), VALUES.dtype)), VALUES


def strided(stored):
    records = stored(np.frombuffer(VALUES.tobytes(), "u1"))
    return Strided(records, 120, ArraySpec((7, 4, 5), VALUES.dtype)), VALUES[:, :4]


def decoded(stored):
    encoding = Encoding(missing=(VALUES[1, 2, 3],), scale=0.5, offset=3.0)
    is_absent = VALUES % 5 == 0
    values = np.where(is_absent | (VALUES[1, 2, 3] == VALUES), np.nan, VALUES * 0.5 + 3)
    return Decoded(stored(VALUES), encoding, np.dtype("f8"), stored(is_absent)), values


def virtual(stored):
    """A crop of one source, and all of another; the rest is unmapped."""
    crop, whole = (Path(stored(part).file.path) for part in (VALUES, VALUES[0]))
    layout, values = h5py.VirtualLayout((7, 6, 5), ">i4"), np.full_like(VALUES, -1)
    layout[:3, 2:] = h5py.VirtualSource(crop.name, "d", (7, 6, 5))[4:, :4]
    layout[5] = h5py.VirtualSource(whole.name, "d", (6, 5))
    layout[6] = h5py.VirtualSource("missing.h5", "d", (6, 5))
    values[:3, 2:], values[5] = VALUES[4:, :4], VALUES[0]
    dataset = stored(VALUES)
    with h5py.File(dataset.file.path, "w") as file:
        file.create_virtual_dataset("d", layout, fillvalue=-1)
    return entries_of(dataset_in(dataset._storage, dataset.file.path), 0, 6), values[:6]


def swift_offsets(stored):
    offsets = swift._offsets(stored(COUNTS), stored(COUNTS % 2), [0, 50], ("part", "fault"))
    return offsets, COUNTS + COUNTS % 2 * 50


def summed(stored):
    plane = VALUES[0].astype(">f8")
    terms = [((0, 0), stored(plane)), ((2, 1), stored(plane[2:5, 1:3]))]
    expected = plane.copy()
    expected[2:5, 1:3] *= 2
    return Sum(ArraySpec(plane.shape, plane.dtype), terms), expected


def of_a_detector(stored, pick):
    some = stored(VALUES)
    made = small().write(Path(some.file.path).with_suffix(""))
    tree = open_tree(str(made.directory), Options(no_cache=True), some._storage)
    frames = np.concatenate([made.expected(train) for train in (10000, 10001, 10003)])
    return pick(tree.resolve(made.path).group, frames)


def stacked(group, frames):
    return group.variable("image.data").array(), frames


def gaps(group, frames):
    alignment = group.variable("image.data").array()._alignment
    array = Gaps(alignment, "", ArraySpec((4, 3), np.dtype("u1")), 0, frames.shape)
    return array, np.isnan(frames) * np.uint8(255)


def assembled(stored):
    base = stored(VALUES)
    places = [(np.s_[:3, :5], 0, (5, 1)), (np.s_[1:6, 6:], 14, (-1, -5))]
    tiles = [Tile((at, 0, 0), (3, 5), *[()] * 3, *place) for at, place in enumerate(places)]
    geometry = Geometry("", (2, 3, 5), tiles, (6, 9), (0, 0), (1, 1), [])
    values = np.full((7, 6, 9), np.nan, "f4")
    values[:, :3, :5], values[:, 1:, 6:] = VALUES[:, :3], VALUES[:, :2:-1, ::-1].swapaxes(1, 2)
    return Assembled(base, geometry, base._storage, (object(), "images")), values


def grid_points(stored):
    axes = [
        grids.GridAxis(dim, 2 - at, np.arange(VALUES.shape[at]) / 2) for at, dim in enumerate("zyx")
    ]
    lon = variable_of(stored(VALUES[0].T)).with_axes(Axes(("x", "y"), {}))
    points = grids.GridPoints(grids.Grid(tuple(axes), {0: lon}, (0, 0, 0), None, {}, lon.origin))
    z, y, _ = np.indices(VALUES.shape) / 2
    return points, np.stack(np.broadcast_arrays(VALUES[0], y, z), -1)


# Each takes `stored(values, **h5py_options)`, which gives a Dataset, and gives (array, values).
CASES = {
    "contiguous": lambda stored: (stored(VALUES), VALUES),
    "far apart": lambda stored: (stored(v := pattern("d", (3, 40, 9000), "f4")), v),
    "scalar": lambda stored: (stored(np.array(2.5)), np.array(2.5)),
    "chunked": lambda stored: (stored(VALUES, chunks=(3, 4, 2), compression=1), VALUES),
    "chunked frames": lambda stored: (stored(VALUES, chunks=(2, 6, 5)), VALUES),
    "through h5py": lambda stored: (stored(VALUES, scaleoffset=0, dtype="i4"), VALUES.astype("i4")),
    "records": lambda stored: (stored(RECORDS, chunks=(3, 2)), RECORDS),
    "variable text": lambda stored: (stored(TEXT), TEXT),
    "entries": lambda stored: (entries_of(stored(VALUES, chunks=(3, 4, 2)), 2, 4), VALUES[2:6]),
    "entries of text": lambda stored: (entries_of(stored(TEXT), 1, 1), TEXT[1:]),
    "frame": lambda stored: (Window(stored(VALUES), 90, (6, 5)), VALUES[3]),
    "rows": lambda stored: (Window(stored(VALUES), 20, (30, 5)), VALUES.reshape(-1, 5)[4:34]),
    "reshaped": lambda stored: (Window(stored(COUNTS), 1, (2, 4)), COUNTS[1:].reshape(2, 4)),
    "one value": lambda stored: (Window(stored(COUNTS), 4, ()), np.array(4)),
    "cast": lambda stored: (cast(stored(VALUES), np.dtype("f8")), VALUES.astype("f8")),
    "joined": joined,
    "picked": lambda stored: (
        Picked(stored(VALUES), [np.array([0, 1, 5]), None, 2, range(0, 5, 2)]),
        VALUES[[0, 1, 5], 2, ::2][:, None],
    ),
    "picked records": lambda stored: (
        Picked(stored(RECORDS), [2, range(1, 5, 3)]),
        RECORDS[2, 1::3],
    ),
    "masked": lambda stored: (
        Masked(stored(VALUES), stored(VALUES % 3)),
        np.where(VALUES % 3, np.float32("nan"), VALUES.astype("f4")),
    ),
    "reduced": after("sum1", VALUES.sum(1, "i8")),
    "grouped": after("by=entry,3@sum", np.add.reduceat(VALUES, [0, 2, 5], dtype="i8")),
    "histogram": after("hist=-2e9:2e9:9", np.histogram(VALUES, 9, (-2e9, 2e9))[0]),
    "swapped": after("swap1,2", VALUES.swapaxes(1, 2).copy()),
    "swapped in bands": after("swap0,2", VALUES.swapaxes(0, 2).copy()),
    "spilled": spilled,
    "formula": formula,
    "points of a grid": grid_points,
    "strided": strided,
    "converted": lambda stored: (Converted(stored(COUNTS), np.dtype("f8"), np.sqrt), COUNTS**0.5),
    "flagged": lambda stored: (
        master._Flagged(VALUES.shape, lambda frame: VALUES[frame] % 3 == 0),
        VALUES % 3 == 0,
    ),
    "generated": lambda stored: (Generated((9,), COUNTS.dtype, np.arange), COUNTS),
    "retyped": lambda stored: (
        Retyped(stored(TEXT), ArraySpec((2, 3, 6), np.dtype("S1"))),
        TEXT[..., None].view("S1"),
    ),
    "decoded": decoded,
    "decoded in place": lambda stored: (
        Decoded(stored(COUNTS / 2), Encoding(missing=(1.5,)), np.dtype("f8")),
        np.where(COUNTS == 3, np.nan, COUNTS / 2),
    ),
    "positions": lambda stored: (
        selection._Positions((9, 2, 3), [stored(COUNTS**2), None, None], (2, 3)),
        COUNTS[:, None, None] ** 2 * 6 + np.arange(6).reshape(2, 3),
    ),
    "modules": lambda stored: of_a_detector(stored, stacked),
    "gaps of modules": lambda stored: of_a_detector(stored, gaps),
    "assembled": assembled,
    "made": lambda stored: (cxi._made((9,), COUNTS.dtype, np.square), COUNTS**2),
    "slabs": lambda stored: tiled(stored, np.s_[2:,], np.s_[:3,]),
    "blocks": lambda stored: tiled(stored, np.s_[:, :2], np.s_[:4, 2:], np.s_[3:, 1:], chunks=True),
    "blocks of text": lambda stored: tiled(stored, np.s_[:, :2], np.s_[:, 2:], values=TEXT),
    "blocks of records": lambda stored: tiled(stored, np.s_[:, :2], np.s_[:, 2:], values=RECORDS),
    "virtual": virtual,
    "SWIFT's offsets": swift_offsets,
    "constant": lambda stored: (
        Constant(ArraySpec((9,), np.dtype("u1")), b"a"),
        np.full(9, 97, "u1"),
    ),
    "Cholla's sums": summed,
    "in memory": lambda stored: (InMemory(VALUES), VALUES),
}


@pytest.fixture
def stored(tmp_path):
    def write(values, **options):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.h5"
        if values.dtype.kind == "S":
            options["dtype"], values = h5py.string_dtype(), values.astype(object)
        elif values.dtype.names:
            values = opaque(values).copy().view(values.dtype)  # with its padding
        with h5py.File(path, "w") as file:
            file.create_dataset("d", data=values, **options)
        return dataset_in(storage, path)

    with storage_with() as storage:
        yield write


def span(rng, length):
    return sorted(rng.choice([0, length, *rng.choices(range(length), k=4)]) for _ in range(2))


@pytest.mark.parametrize("case", CASES)
def test_any_part_is_that_part_of_the_whole(stored, case):
    array, values = CASES[case](stored)
    assert (array.shape, array.spec.shape) == (values.shape, values.shape)
    assert (array.dtype, array.spec.dtype.kind) == (values.dtype, values.dtype.kind)
    rng, whole, size = random.Random(case), opaque(values).tobytes(), values.itemsize
    for _ in range(40):
        start, stop = span(rng, len(whole))
        assert array.read_bytes(start, stop - start) == whole[start:stop]
        if start < stop:
            assert array.read_view(start, memoryview(bytearray(stop - start))) == whole[start:stop]
        start, stop = span(rng, values.size)
        assert bytes_of(array.read_elements(start, stop)) == whole[start * size : stop * size]
        spans = [span(rng, length) for length in values.shape]
        wanted = opaque(values)[*(slice(*each) for each in spans), ...]
        step = rng.choice([1, 2])
        room = np.frombuffer(bytearray(b"?" * wanted.nbytes * step), array.dtype)
        out = room[::step].reshape(wanted.shape, order=rng.choice("CF"))
        array.read_box(tuple(start for start, _ in spans), out)
        assert opaque(out).tobytes() == wanted.tobytes(), spans
    assert bytes_of(array.read_all()) == whole


def test_every_class_has_a_case(stored, monkeypatch):
    root = Path(vfs.__file__).parent
    for path in root.rglob("*.py"):
        if re.search(r"^from vfs\.arrays.*^class \w+\(", path.read_text(), re.M | re.S):
            name = ".".join(path.relative_to(root.parent).with_suffix("").parts)
            if not name.startswith(("vfs.ray", "vfs.dask")):  # slow to import
                importlib.import_module(name)
    made, construct = set(), Array.__init__
    monkeypatch.setattr(
        Array, "__init__", lambda self, spec: (made.add(type(self)), construct(self, spec))[1]
    )
    for case in CASES.values():
        case(stored)[0].read_all()
    classes = [Array]
    for each in classes:
        classes += each.__subclasses__()
    ours = [each for each in classes if each.__module__.startswith("vfs.")]
    untested = [each.__name__ for each in ours if each not in made and not is_abstract(each)]
    assert not untested, untested


def is_abstract(kind):
    return any(getattr(m, "__isabstractmethod__", False) for _, m in inspect.getmembers(kind))


@pytest.mark.parametrize("chunks", [None, (2, 16, 64)])
@pytest.mark.parametrize("view", ["dataset", "entries", "cast", "joined", "blocks"])
def test_a_box_reads_little_more_than_it_touches(stored, monkeypatch, view, chunks):
    values = pattern("d", (8, 256, 256), "f4")
    dataset = stored(values, chunks=chunks)
    tiling = Tiling(values.shape, [Block(0, (0, 0, 0), values.shape)])
    array = {
        "dataset": dataset,
        "entries": entries_of(dataset, 0, 8),
        "cast": cast(dataset, np.dtype("f8")),
        "joined": Joined(lambda _: dataset, *np.array([[0], [0], [8]]), (256, 256), values.dtype),
        "blocks": BlockArray(tiling, lambda _: dataset, values.dtype),
    }[view]
    storage, lengths = dataset._storage, []
    read = storage.read_into
    monkeypatch.setattr(storage, "read_into", lambda *a: (lengths.append(len(a[2])), read(*a)))
    array.read_box((0, 32, 70), out := np.empty((8, 16, 20), array.dtype))
    assert np.array_equal(out, values[:, 32:48, 70:90])
    assert 0 < sum(lengths) <= 8 * 16 * math.prod(chunks[2:] if chunks else (256,)) * 4
    assert len(lengths) <= 8
