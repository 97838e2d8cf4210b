"""Targets for decoding: fill values and packed integers, in netCDF-4 files with land in them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import netCDF4
import numpy as np
import xarray

from benchmarks.bench import Bench, Row, at_least, at_most, size_text, verify
from benchmarks.data.values import SHAPES, image
from benchmarks.processes import runfs_mount
from benchmarks.registry import target
from benchmarks.targets.steps import Values, through_mount, timed

_SST = "ocean.nc.d/sst"
_ROWS, _COLUMNS = SHAPES["density"]
# Powers of two, so that the mean doesn't depend on the order of the sum.
_SCALE, _OFFSET = 2.0**-7, 288.0


@dataclass(frozen=True)
class Ocean:
    """A sea temperature with a chunk for each time step. A third of its cells are land."""

    steps: int
    is_packed: bool = False
    is_compressed: bool = False

    @property
    def dtype(self) -> str:
        return "i2" if self.is_packed else "f4"

    @property
    def text(self) -> str:
        nbytes = self.steps * _ROWS * _COLUMNS * np.dtype(self.dtype).itemsize
        return f"{size_text(nbytes)}, {'shuffle + gzip' if self.is_compressed else 'uncompressed'}"

    def physical(self, step: int) -> Values:
        rows, columns = np.ogrid[:_ROWS, :_COLUMNS]
        is_land = np.sin(rows / 40) + np.sin(columns / 23) > 0.45
        return np.where(is_land, np.nan, np.round(100 * image("density", step)) * _SCALE + _OFFSET)

    def write(self, directory: Path) -> None:
        with netCDF4.Dataset(directory / "ocean.nc", "w") as file:
            for name, length in {"time": self.steps, "y": _ROWS, "x": _COLUMNS}.items():
                file.createDimension(name, length)
            sst = file.createVariable(
                "sst",
                self.dtype,
                ("time", "y", "x"),
                zlib=self.is_compressed,
                complevel=1,
                chunksizes=(1, _ROWS, _COLUMNS),
                fill_value=-32767 if self.is_packed else 1e20,
            )
            if self.is_packed:
                sst.setncatts({"scale_factor": _SCALE, "add_offset": _OFFSET})
            for step in range(self.steps):
                values = self.physical(step)
                sst[step] = np.ma.array(np.nan_to_num(values, nan=_OFFSET), mask=np.isnan(values))


@target("fill")
def fill(bench: Bench) -> Iterator[Row]:
    """Stream a float variable with a fill value, against its `@stored` numbers."""
    for ocean in (Ocean(bench.scaled(128)), Ocean(bench.scaled(64), is_compressed=True)):
        directory, last = bench.data(ocean), ocean.steps - 1
        with runfs_mount(directory) as mount:
            found = np.load(mount.path / f"{_SST}.npy", mmap_mode="r")[last].copy()
        verify(_SST, found, ocean.physical(last))
        rates = bench.race(
            partial(bench.stream, directory, [f"{_SST}.npy"]),
            partial(bench.stream, directory, [f"{_SST}@stored.npy"]),
        )
        yield Row(
            f"floats with a fill value, {ocean.text}", "@stored", "MB/s", *rates, at_least(0.7)
        )


def _mean_by_xarray(directory: Path) -> Values:
    with xarray.open_dataset(directory / "ocean.nc") as dataset:
        return np.asarray(dataset["sst"].mean("time"))


@target("packed-mean")
def packed_mean(bench: Bench) -> Iterator[Row]:
    """Read `@mean` of packed integers with a fill value, against xarray."""
    for is_compressed in (False, True):
        ocean = Ocean(bench.scaled(128), is_packed=True, is_compressed=is_compressed)
        directory = bench.data(ocean)
        sums = np.zeros((_ROWS, _COLUMNS))
        for step in range(ocean.steps):
            sums += ocean.physical(step)
        expected = sums / ocean.steps
        times = bench.race(
            partial(through_mount, bench, directory, f"{_SST}@mean.npy", expected),
            partial(timed, bench, "xarray", partial(_mean_by_xarray, directory), expected),
        )
        yield Row(f"@mean of packed int16, {ocean.text}", "xarray", "s", *times, at_most(0.25))
