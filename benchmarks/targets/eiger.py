"""Targets for the frames of an Eiger master."""

import importlib
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np
from numpy.typing import NDArray

from benchmarks.bench import MIB, MOST_MIB, Bench, Row, at_most, verify
from benchmarks.processes import runfs_mount
from benchmarks.registry import target
from benchmarks.usage import Usage
from vfs.bench.pages import read_through
from vfs.bench.processes import Skipped, child

_SHAPE = 2162, 2068  # of an EIGER2 4M
_MASTER, _DATA_FILE = "x_master.h5", "x_data_000001.h5"
_DATA = "entry/data/data"
_MASK = "entry/instrument/detector/pixel_mask"
_FIELDS = {
    "beam/incident_wavelength": (0.98, "angstrom"),
    "detector/detector_distance": (0.15, "m"),
    **{f"detector/{axis}_pixel_size": (75e-6, "m") for axis in "xy"},
    **{f"detector/beam_center_{axis}": (1000.0, "pixel") for axis in "xy"},
}
_CROWDED_FILES = {
    "CBF frames": "@{}.cbf",
    "TIFF frames": "@{}.tif",
    "histograms": "@{}@hist=0:10:10.csv",
    "tables": "@{},:400.csv",
}
_CROWD_SECONDS = 300


@cache
def _gaps() -> NDArray[np.bool_]:
    rows, columns = np.indices(_SHAPE, sparse=True)
    return np.asarray((rows % 550 >= 512) | (columns % 1040 >= 1028))


@dataclass(frozen=True)
class Scan:
    """A master with a pixel mask, and one data file of weak frames with some bright pixels."""

    dtype: str
    frames: int

    def frame(self, number: int) -> NDArray[Any]:
        random = np.random.default_rng(number)
        counts = random.poisson(0.5, _SHAPE).astype(self.dtype)
        counts.flat[random.integers(counts.size, size=2000)] = random.integers(5000, size=2000)
        counts[_gaps()] = np.iinfo(self.dtype).max
        return counts

    def write(self, directory: Path) -> None:
        with h5py.File(directory / _DATA_FILE, "w") as file:
            packing = {"chunks": (1, *_SHAPE), **hdf5plugin.Bitshuffle()}
            data = file.create_dataset(_DATA, (self.frames, *_SHAPE), self.dtype, **packing)
            for number in range(self.frames):
                data[number] = self.frame(number)
        with h5py.File(directory / _MASTER, "w") as master:
            master[f"{_DATA}_000001"] = h5py.ExternalLink(_DATA_FILE, _DATA)
            master.create_dataset(_MASK, data=_gaps().astype("u4"), compression="gzip")
            for path, (value, units) in _FIELDS.items():
                master.create_dataset(f"entry/instrument/{path}", data=value).attrs["units"] = units


def _frames_and_gaps(directory: Path) -> Iterator[tuple[NDArray[Any], NDArray[np.bool_]]]:
    with h5py.File(directory / _MASTER) as master:
        gaps = master[_MASK][...] != 0
        for frame in master[f"{_DATA}_000001"]:
            yield frame, gaps


@target("cbf")
def cbf(bench: Bench) -> Iterator[Row]:
    """Read an Eiger's frames as CBF, against converting them with h5py and FabIO."""
    try:
        fabio_cbf = importlib.import_module("fabio.cbfimage")
    except ImportError:
        raise Skipped("FabIO is not installed") from None
    for dtype in ("uint16", "uint32"):
        yield _cbf_row(bench, Scan(dtype, bench.scaled(24)), fabio_cbf.CbfImage)


def _cbf_row(bench: Bench, scan: Scan, cbf_image: Any) -> Row:
    directory = bench.data(scan)

    def ours() -> float:
        with runfs_mount(directory) as mount:
            frames = mount.path / f"{_MASTER}.d/{_DATA}.frames"
            paths = [frames / f"{number:08}.cbf" for number in range(1, scan.frames + 1)]
            seconds = bench.seconds(lambda: read_through(*paths))
            expected = np.where(_gaps(), -1, scan.frame(0).astype("i4"))
            verify(paths[0], cbf_image().read(str(paths[0])).data, expected)
            return seconds

    def convert() -> None:
        for frame, gaps in _frames_and_gaps(directory):
            counts = frame.astype("i4")
            counts[gaps] = -1
            cbf_image(counts).write(os.devnull)

    figures = bench.race(ours, lambda: bench.seconds(convert))
    return Row(f"CBF frames of {scan.dtype}", "h5py and FabIO", "s", *figures, at_most(1))


@target("crowd")
def crowd(bench: Bench) -> Iterator[Row]:
    """Measure the memory while each of an Eiger's frames has a reader of its own."""
    scan = Scan("uint32", bench.scaled(24))
    directory = bench.data(scan)
    for work, name in _CROWDED_FILES.items():
        usage = Usage(directory)
        with runfs_mount(directory, usage=usage) as mount, ExitStack() as stack:
            paths = [
                f"{mount.path}/{_MASTER}.d/{_DATA}{name.format(n)}" for n in range(scan.frames)
            ]
            readers = [
                stack.enter_context(child(["cat", path], stdout=subprocess.DEVNULL))
                for path in paths
            ]
            verify(work, [reader.wait(_CROWD_SECONDS) for reader in readers], [0] * len(paths))
        figures = [usage.peak_bytes / MIB], [MOST_MIB]
        yield Row(
            f"{len(paths)} readers of {work}: memory", "the bound", "MiB", *figures, at_most(1)
        )


@target("marks")
def marks(bench: Bench) -> Iterator[Row]:
    """Total each frame of an Eiger without its gaps, against h5py and numpy."""
    for dtype in ("uint16", "uint32"):
        yield _total_row(bench, Scan(dtype, bench.scaled(24)))


def _total_row(bench: Bench, scan: Scan) -> Row:
    directory = bench.data(scan)

    def totals() -> list[int]:
        return [
            frame.sum(where=~gaps & (frame != np.iinfo(scan.dtype).max), dtype="u8")
            for frame, gaps in _frames_and_gaps(directory)
        ]

    def ours() -> float:
        with runfs_mount(directory) as mount:
            path = mount.path / f"{_MASTER}.d/{_DATA}@total.npy"
            seconds = bench.seconds(lambda: read_through(path))
            verify(path, np.load(path), totals())
            return seconds

    figures = bench.race(ours, lambda: bench.seconds(totals))
    return Row(f"`@total` of {scan.dtype} frames", "h5py and numpy", "s", *figures, at_most(1))
