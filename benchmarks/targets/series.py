"""The target for a long series along time."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from benchmarks.bench import MOST_MIB, Bench, Row, at_least, size_text, verify
from benchmarks.data.restarts import MERGED, RestartSet
from benchmarks.data.values import image, images
from benchmarks.processes import runfs_mount
from benchmarks.registry import target
from benchmarks.targets.bounds import bound_rows
from benchmarks.usage import Usage
from vfs.bench.pages import read_through

_ROWS = 4  # in each file
_FILES_PER_JOB = 10
_AS_SERIES = ("--series", "out.{}.h5", "--time", "time")


@dataclass(frozen=True)
class RestartedJobs:
    """A time series in which each restarted job writes the last row of the one before again."""

    files: int

    def first_row(self, number: int) -> int:
        return number * _ROWS - number // _FILES_PER_JOB

    @property
    def rows(self) -> int:
        return self.first_row(self.files - 1) + _ROWS

    def write(self, directory: Path) -> None:
        for number in range(self.files):
            first = self.first_row(number)
            with h5py.File(directory / f"out.{number}.h5", "w") as file:
                file["time"] = np.arange(first, first + _ROWS) / 8
                file["field"] = images("adu", first, _ROWS)
                file["field"].dims[0].attach_scale(file["time"])


@target("series")
def series(bench: Bench) -> Iterator[Row]:
    """Read a time series of 1,000 files as one file."""
    jobs, ranks = RestartedJobs(bench.scaled(1000, 2)), RestartSet(8, bench.scaled(16))
    directory, of_ranks = bench.data(jobs), bench.data(ranks)
    usage = Usage(directory)
    with runfs_mount(directory, *_AS_SERIES, usage=usage) as mount:
        with h5py.File(mount.path / "out.h5") as file:
            seconds = time.perf_counter() - mount.started
            verify(file.filename, file["time"], np.arange(jobs.rows) / 8)
            field = file["field"]
            for row in range(jobs.rows):
                verify(file.filename, field[row], image("adu", row))
        nbytes = (mount.path / "out.h5").stat().st_size
    work = f"a series of {jobs.files:,} files, {size_text(nbytes)}"
    yield from bound_rows(f"{work}, open after {seconds:.1f} s", usage, MOST_MIB)

    def stream(input: Path, name: str, *options: str) -> float:
        with runfs_mount(input, *options) as mount:
            (mount.path / name).stat()
            return bench.rate(partial(read_through, mount.path / name))

    rates = bench.race(
        partial(stream, directory, "out.h5", *_AS_SERIES), partial(stream, of_ranks, MERGED)
    )
    yield Row(work, f"a merge of {ranks.parts} ranks", "MB/s", *rates, at_least(0.8))
