"""The detector demo: a corrected AGIPD sees a new crystal in each pulse, and a powder's ring.

Lengths in the crystal are in ångströms, and those on the detector in pixels.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.demo.writer import Instrument, WrittenKey, WrittenTrains, create_all, sequence_file
from vfs.detectors.geometry import EV_METRES

RUN_NUMBER = 43
TRAIN_IDS = range(2_200_001_000, 2_200_001_004)
PULSES = 2
DEVICE = "SPB_DET_AGIPD1M-1/CORR"
ABSENT_MODULE = 12
LATE_MODULE = 3  # it lacks the first train
CELL = (79.0, 79.0, 38.0)  # tetragonal, as lysozyme's
RING_SPACING = 3.136  # silicon's first
DISTANCE_METRES = 0.12
PHOTON_EV = 9300
GEOMETRY_FILE = "agipd.geom"
CELL_FILE = "crystal.cell"

_PIXELS_PER_METRE = 5000
_DISTANCE = DISTANCE_METRES * _PIXELS_PER_METRE
_WAVELENGTH = EV_METRES / PHOTON_EV * 1e10
_TILE = (64, 128)
_QUADRANTS = ((-534, 610), (-546, -2), (534, -140), (546, 472))  # x and y of their first pixels
_REACH = 640  # no pixel is further from the beam in x or y
_FINEST_SPACING = 2.2
_SPOT_REACH = 3
_BAD_PIXEL = 1 << 20


class _Panel(NamedTuple):
    """A tile. Its rows step along x by `sign`, and its columns the other way along y."""

    module: int
    first_row: int
    x: int
    y: int
    sign: int


def _panels() -> Iterator[_Panel]:
    for module, tile in np.ndindex(16, 8):
        x, y = _QUADRANTS[module // 4]
        sign = 1 if module < 8 else -1
        yield _Panel(module, tile * _TILE[0], x + sign * 66 * tile, y - 155 * (module % 4), sign)


def geometry_text() -> str:
    """Return the detector's geometry in CrystFEL's format."""
    lines = [
        "; A simulated AGIPD-1M",
        f"clen = {DISTANCE_METRES}",
        f"photon_energy = {PHOTON_EV}",
        f"res = {_PIXELS_PER_METRE}",
        "adu_per_photon = 1",
        "data = /entry_1/data_1/data",
        "dim0 = %\ndim2 = ss\ndim3 = fs",
    ]
    for module, row, x, y, sign in _panels():
        values = {"dim1": module, "min_ss": row, "max_ss": row + _TILE[0] - 1}
        values |= {"min_fs": 0, "max_fs": _TILE[1] - 1, "corner_x": x, "corner_y": y}
        steps = {"ss": f"{sign:+}x +0y", "fs": f"+0x {-sign:+}y"}
        name = f"p{module}a{row // _TILE[0]}"
        lines += ["", *(f"{name}/{key} = {value}" for key, value in (values | steps).items())]
    return "\n".join([*lines, ""])


def _cell_text() -> str:
    lengths = [f"{name} = {length} A" for name, length in zip("abc", CELL, strict=True)]
    angles = [f"{name} = 90 deg" for name in ("al", "be", "ga")]
    lattice = ["lattice_type = tetragonal", "centering = P", "unique_axis = c"]
    return "\n".join(["CrystFEL unit cell file version 1.0", "", *lattice, *lengths, *angles, ""])


def _pixel_places() -> NDArray[np.intp]:
    """Return the flat index of each module's pixels in a square image around the beam."""
    places = np.empty((16, 8 * _TILE[0], _TILE[1]), np.intp)
    rows, columns = np.indices(_TILE) + 0.5
    for module, row, x, y, sign in _panels():
        across, up = np.floor([x + sign * rows, y - sign * columns]).astype(np.intp) + _REACH
        places[module, row : row + _TILE[0]] = up * 2 * _REACH + across
    return places


def _background() -> NDArray[np.float32]:
    """Return the mean number of photons in each pixel of the square image around the beam."""
    radius = np.hypot(*(np.indices((2 * _REACH,) * 2, "f4") - (_REACH - 0.5)))
    ring = _DISTANCE * float(np.tan(2 * np.arcsin(_WAVELENGTH / (2 * RING_SPACING))))
    return np.asarray(1.5 * np.exp(-radius / 250) + 8 / (1 + ((radius - ring) / 2) ** 2), "f4")


def _add_spots(image: NDArray[np.float32], random: np.random.Generator) -> None:
    """Add the Bragg spots of a randomly turned crystal: the reflections near the Ewald sphere."""
    turn = np.linalg.qr(random.normal(size=(3, 3)))[0]
    most = (np.array(CELL) / _FINEST_SPACING).astype(int)
    reflections = (np.indices(2 * most + 1).reshape(3, -1).T - most) / CELL @ turn
    resolution = np.linalg.norm(reflections, axis=1)
    rays = reflections + np.array([0, 0, 1 / _WAVELENGTH])
    miss = (np.linalg.norm(rays, axis=1) - 1 / _WAVELENGTH) / 6e-4
    is_lit = (abs(miss) < 1) & (resolution > 0) & (resolution < 1 / _FINEST_SPACING)
    heights = 1500 * np.exp(-(miss**2) - 6 * resolution**2)[is_lit]
    heights *= random.uniform(0.3, 1, len(heights))
    around = np.arange(-_SPOT_REACH, _SPOT_REACH + 1)
    for ray, height in zip(rays[is_lit], heights, strict=True):
        x, y = ray[:2] / ray[2] * _DISTANCE + _REACH
        rows, columns = np.ix_(int(y) + around, int(x) + around)
        squared = (rows + 0.5 - y) ** 2 + (columns + 0.5 - x) ** 2
        image[rows, columns] += height * np.exp(-squared / 1.5)


def _files() -> Iterator[tuple[str, bytes]]:
    random = np.random.default_rng(RUN_NUMBER)
    places, background = _pixel_places(), _background()
    frames = np.empty((len(TRAIN_IDS) * PULSES, *places.shape), "f4")
    for frame in frames:
        image = background.copy()
        _add_spots(image, random)
        frame[:] = random.poisson(image.take(places))
    is_bad = random.random(places.shape) < 2e-5
    frames[:, is_bad] = 5000

    ids = np.array(TRAIN_IDS, "u8")
    trains = WrittenTrains(ids, ids * 10**8 + 1_521_942_800 * 10**9, np.ones(len(ids), bool))
    metadata: dict[str, str | int] = {"proposalNumber": 700000, "runNumber": RUN_NUMBER}
    for module in sorted({*range(16)} - {ABSENT_MODULE}):
        counts = np.full(len(ids), PULSES)
        if module == LATE_MODULE:
            counts[0] = 0
        data = frames[-counts.sum() :, module]
        cells = np.arange(len(data)) % PULSES
        mask = np.broadcast_to(_BAD_PIXEL * is_bad[module], data.shape).astype("u4")
        keys = [
            WrittenKey("data", data, compressed=True),
            WrittenKey("mask", mask, compressed=True),
            WrittenKey("cellId", cells.astype("u2")),
            WrittenKey("pulseId", (4 * cells).astype("u8")),
        ]
        source = Instrument(f"{DEVICE}/{module}CH0:output", "image", keys, counts)
        name = f"CORR-R{RUN_NUMBER:04}-AGIPD{module:02}-S00000.h5"
        yield name, sequence_file([source], trains, slice(0, len(ids)), metadata)
    yield GEOMETRY_FILE, geometry_text().encode()
    yield CELL_FILE, _cell_text().encode()


def write_detector_run(directory: str | os.PathLike[str]) -> None:
    """Write the run, its geometry and the crystals' cell, the same every time."""
    create_all(Path(directory), _files())
