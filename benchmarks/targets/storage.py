"""Targets for where data lies: behind a virtual dataset, on slow storage, or on a fast disk."""

import filecmp
import io
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from benchmarks.bench import Bench, Row, at_least, at_most, size_text, verify
from benchmarks.data.runs import ControlRun, train_ids
from benchmarks.data.values import images
from benchmarks.processes import runfs_mount, script_answer, slow_mount
from benchmarks.registry import target
from benchmarks.targets.streams import BINDFS, raw_run
from vfs.bench.pages import read_through
from vfs.bench.processes import bindfs_mount, extra_data

_WAIT_SECONDS = 0.004
_SMALL_READ_BYTES = 2**17
_CSV_SCRIPT = """
import glob, sys
from extra_data import DataCollection
directory, source, key = sys.argv[1:]
run = DataCollection.from_paths(sorted(glob.glob(glob.escape(directory) + "/*.h5")))
print(run[source, key].series().to_csv().replace("\\n", ";"))
"""


@dataclass(frozen=True)
class DealtFrames:
    """Frames of 2 MiB, dealt out in turn to four files, and a virtual dataset of them all."""

    frames: int  # in each file
    is_odd: bool  # then they are compressed, and HDF5 has to convert their type
    files = 4

    def frame(self, number: int) -> NDArray[Any]:
        return images("adu", 8 * number, 8).reshape(1024, 1024)

    def write(self, directory: Path) -> None:
        shape, dtype = (self.frames, 1024, 1024), "u4" if self.is_odd else "u2"
        layout = h5py.VirtualLayout((self.files * self.frames, 1024, 1024), dtype)
        filters = {"compression": 1, "shuffle": True} if self.is_odd else {}
        for part in range(self.files):
            with h5py.File(directory / f"{part}.h5", "w") as file:
                stored = file.create_dataset("data", shape, "u2", chunks=(1, 1024, 1024), **filters)
                for index in range(self.frames):
                    stored[index] = self.frame(index * self.files + part)
            layout[part :: self.files] = h5py.VirtualSource(f"{part}.h5", "data", shape)
        with h5py.File(directory / "all.h5", "w") as file:
            file.create_virtual_dataset("data", layout)


@target("virtual")
def virtual(bench: Bench) -> Iterator[Row]:
    """Read the frames of virtual datasets, against their sources and h5py."""
    plain, odd = DealtFrames(bench.scaled(48), False), DealtFrames(bench.scaled(12), True)
    directory, count = bench.data(plain), plain.files * plain.frames
    joined = [_frame_path("all", number) for number in range(count)]
    apart = [_frame_path(number % plain.files, number // plain.files) for number in range(count)]
    for paths in (joined, apart):
        _verify_frames(directory, paths, plain)
    rates = bench.race(
        partial(bench.stream, directory, joined), partial(bench.stream, directory, apart)
    )
    work, peer = f"a virtual dataset of {count} frames", "its sources, through the mount"
    yield Row(work, peer, "MB/s", *rates, at_least(0.9))

    directory, count = bench.data(odd), odd.files * odd.frames
    _verify_frames(directory, joined[:count], odd)
    with h5py.File(directory / "all.h5") as file:
        for number in range(count):
            verify("h5py", file["data"][number], odd.frame(number))

    def theirs() -> float:
        with h5py.File(directory / "all.h5") as file:
            return bench.rate(lambda: sum(frame.nbytes for frame in file["data"]))

    ours = partial(bench.stream, directory, joined[:count])
    rates = bench.race(ours, theirs)
    work = f"a virtual dataset of {count} gzip frames that HDF5 has to convert"
    yield Row(work, "h5py, no mount", "MB/s", *rates, at_least(0.5))


def _frame_path(file: object, number: int) -> str:
    return f"{file}.h5.d/data.frames/{number + 1:08}.npy"


def _verify_frames(directory: Path, paths: Sequence[str], recipe: DealtFrames) -> None:
    with runfs_mount(directory) as mount:
        for number, path in enumerate(paths):
            verify(path, np.load(mount.path / path), recipe.frame(number))


@target("slow")
def slow_storage(bench: Bench) -> Iterator[Row]:
    """Read a key's CSV from slow storage, against EXtra-data."""
    extra_data()
    run = ControlRun(1, bench.scaled(600, 2), 256, 1, 1)
    directory, ids = bench.data(run), train_ids(0, run.trains)
    source, key = run.source(0), run.key()

    def verify_table(what: str, table: str) -> None:
        columns = np.loadtxt(io.StringIO(table), delimiter=",", skiprows=1, unpack=True)
        verify(what, columns, [ids, run.expected(0, ids)])

    def ours() -> float:
        with slow_mount(directory, _WAIT_SECONDS) as disk, runfs_mount(disk.path) as mount:
            table = (mount.path / source / f"{key}.csv").read_text()
            seconds = time.perf_counter() - mount.started
        verify_table("runfs", table)
        return seconds

    def theirs() -> float:
        with slow_mount(directory, _WAIT_SECONDS) as disk:
            seconds, table = script_answer(_CSV_SCRIPT, disk.path, source, key)
        verify_table("EXtra-data", table.replace(";", "\n"))
        return seconds

    times = bench.race(ours, theirs)
    waits = f"{1e3 * _WAIT_SECONDS:g} ms for each open and read"
    work, peer = f"command to a key's CSV, {run.files} files, {waits}", "EXtra-data"
    yield Row(work, peer, "s", *times, at_most(0.4))


@target("small-reads")
def small_reads(bench: Bench) -> Iterator[Row]:
    """Stream trains in reads of 128 KiB, against bindfs."""
    run = raw_run(bench)
    directory = bench.data(run)
    trains = {run.path(*train): train for train in run.each_train()}
    names = sorted(os.listdir(directory))

    def rate(root: Path, paths: Sequence[str]) -> float:
        files = (root / path for path in paths)
        return bench.rate(partial(read_through, *files, step=_SMALL_READ_BYTES))

    def ours() -> float:
        with runfs_mount(directory) as mount:
            figure = rate(mount.path, list(trains))
            for path, train in trains.items():  # the very pages that were timed
                verify(path, np.load(mount.path / path), run.expected(*train))
        return figure

    def theirs() -> float:
        with bindfs_mount(directory) as mount:
            return rate(mount.path, names)

    with bindfs_mount(directory) as mount:
        verify("bindfs", filecmp.cmpfiles(mount.path, directory, names, shallow=False)[0], names)
    rates = bench.race(ours, theirs)
    work = f"uncompressed trains, {size_text(run.nbytes)}, in reads of 128 KiB"
    yield Row(work, BINDFS, "MB/s", *rates, at_least(0.8))
