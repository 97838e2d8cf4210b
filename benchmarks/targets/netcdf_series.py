"""Targets for a model's archive of monthly netCDF files, classic and netCDF-4."""

import io
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import netCDF4
import numpy as np
from numpy.typing import NDArray

from benchmarks.bench import MOST_MIB, Bench, Row, at_least, at_most, size_text, verify
from benchmarks.data.values import image
from benchmarks.processes import runfs_mount, script_answer
from benchmarks.registry import target
from benchmarks.targets.bounds import bound_rows
from benchmarks.usage import Usage
from vfs.bench.pages import read_through

_SERIES = ("--series", "ocean.{}.nc")
_FIELDS = ("sst", "ssh")
_MEAN = "ocean.nc.d/sst@mean.npy"
_FILL = 1e20
# With the options that xarray's manual gives for speed, which skip the comparison of the grids.
_XARRAY_SCRIPT = """
import sys, xarray
quick = dict(data_vars="minimal", coords="minimal", compat="override", join="override")
archive = xarray.open_mfdataset(sys.argv[1] + "/ocean.*.nc", **quick)
print(*archive["sst"].mean("time").values[-1])
"""


@dataclass(frozen=True)
class Archive:
    """A file for each month, with two fields. Each year counts its days from its own start."""

    months: int
    format: Literal["NETCDF4", "NETCDF3_64BIT_OFFSET"]
    rows: int = 512
    is_compressed: bool = False

    @property
    def text(self) -> str:
        kind = "netCDF-4" if self.format == "NETCDF4" else "classic"
        return f"{self.months:,} {kind} files{', shuffle + gzip' if self.is_compressed else ''}"

    def field(self, month: int) -> NDArray[Any]:
        """Return whole numbers, so that the order of a sum doesn't matter, and NaN for land."""
        values: NDArray[Any] = np.round(10 * image("energies", month)[: self.rows])
        values[:, :40] = np.nan
        return values

    def mean(self) -> NDArray[Any]:
        sums = np.zeros(self.field(0).shape)
        for month in range(self.months):
            sums += self.field(month)
        return sums / self.months

    def write(self, directory: Path) -> None:
        for number in range(self.months):
            year, month = 1 + number // 12, number % 12
            path, values = directory / f"ocean.{year:04}-{month + 1:02}.nc", self.field(number)
            with netCDF4.Dataset(path, "w", format=self.format) as file:
                file.history = f"month {number}"
                file.createDimension("time", None)
                for name, length in zip(("lat", "lon"), values.shape, strict=True):
                    file.createDimension(name, length)
                    file.createVariable(name, "f8", (name,))[:] = np.arange(length)
                days = file.createVariable("time", "f8", ("time",))
                days.setncatts({"units": f"days since {year:04}-01-01", "calendar": "360_day"})
                days[0] = 30 * month + 15
                for name in _FIELDS:
                    field = file.createVariable(
                        name,
                        "f4",
                        ("time", "lat", "lon"),
                        fill_value=_FILL,
                        zlib=self.is_compressed,
                        complevel=1,
                    )
                    field.units = "1"
                    field[0] = np.nan_to_num(values, nan=_FILL)


def _archives(months: int, rows: int = 512) -> tuple[Archive, Archive]:
    return Archive(months, "NETCDF3_64BIT_OFFSET", rows), Archive(months, "NETCDF4", rows)


def _seconds_to_mean(directory: Path, mean: NDArray[Any], usage: Usage | None = None) -> float:
    with runfs_mount(directory, *_SERIES, usage=usage) as mount:
        data = (mount.path / _MEAN).read_bytes()
        seconds = time.perf_counter() - mount.started
    verify(_MEAN, np.load(io.BytesIO(data)).astype("f4"), mean.astype("f4"))
    return seconds


@target("classic")
def classic(bench: Bench) -> Iterator[Row]:
    """Stream a series of classic netCDF files, against the same in netCDF-4."""
    archives = _archives(bench.scaled(1000, 2))

    def stream(archive: Archive, path: str) -> float:
        with runfs_mount(bench.data(archive), *_SERIES) as mount:
            (mount.path / path).stat()
            rate = bench.rate(partial(read_through, mount.path / path))
            last = np.load(mount.path / "ocean.nc.d/sst@-1.npy")
        verify(path, last, archive.field(archive.months - 1))
        return rate

    size = size_text(archives[0].months * len(_FIELDS) * archives[0].field(0).nbytes)
    for path in ("ocean.nc", "ocean.nc.d/sst.npy"):
        rates = bench.race(*(partial(stream, archive, path) for archive in archives))
        work = f"{path} of {archives[0].text}, {size}"
        yield Row(work, "the same in netCDF-4", "MB/s", *rates, at_least(0.8))


@target("series-mean")
def series_mean(bench: Bench) -> Iterator[Row]:
    """Time the command to the mean over 1,000 files, against xarray's open_mfdataset."""

    def theirs(directory: Path, mean: NDArray[Any]) -> float:
        seconds, answer = script_answer(_XARRAY_SCRIPT, directory)
        verify("xarray", np.array(answer.split(), "f4"), mean[-1].astype("f4"))
        return seconds

    months = bench.scaled(1000, 2)
    for archive in (*_archives(months), Archive(months, "NETCDF4", is_compressed=True)):
        directory, mean = bench.data(archive), archive.mean()
        times = bench.race(
            partial(_seconds_to_mean, directory, mean), partial(theirs, directory, mean)
        )
        work = f"command to the mean over {archive.text}"
        yield Row(work, "xarray.open_mfdataset", "s", *times, at_most(1 / 3))


@target("long-series", group="scale")
def long_series(bench: Bench) -> Iterator[Row]:
    """Measure the memory and open files for the mean over 10,000 files."""
    for archive in _archives(bench.scaled(10_000, 2), rows=64):
        directory = bench.data(archive)
        usage = Usage(directory)
        seconds = _seconds_to_mean(directory, archive.mean(), usage)
        yield from bound_rows(f"the mean over {archive.text}, {seconds:.1f} s", usage, MOST_MIB)
