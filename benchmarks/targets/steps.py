"""Targets for steps: a mean, a region and a plane, against a script that does the same."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from benchmarks.bench import MIB, MOST_MIB, Bench, Row, at_most, size_text, verify
from benchmarks.data.runs import IMAGE_KEY, DetectorRun, module_name
from benchmarks.data.templates import create_sparse
from benchmarks.data.values import PHOTONS_PER_PIXEL, image
from benchmarks.processes import runfs_mount
from benchmarks.registry import target
from benchmarks.targets.streams import gzip_run, raw_run
from benchmarks.usage import Usage
from vfs.bench.processes import extra_data

Values = NDArray[Any]

_KEY = f"{module_name(0)}/{IMAGE_KEY}"
_REGION = np.s_[100:120, 40:60]
_MEAN_PATH = f"{_KEY}@mean.npy"
_REGION_PATH = f"{_KEY}@:,100:120,40:60@total.npy"
_PLANE_PATH = "cube.h5.d/cube@:,:,32.npy"
_CHUNK = 64


@dataclass(frozen=True)
class Cube:
    """A cube of uncompressed chunks, which are holes in the file unless the plane crosses them."""

    edge: int  # a multiple of the chunks', up to 1024

    def slab(self, top: int) -> Values:
        rows = [image("density", row)[: self.edge, :_CHUNK] for row in range(top, top + _CHUNK)]
        return np.array(rows, "f4")

    def plane(self) -> Values:
        return np.array([image("density", row)[: self.edge, 32] for row in range(self.edge)], "f4")

    def write(self, directory: Path) -> None:
        with h5py.File(directory / "cube.h5", "w") as file:
            cube = create_sparse(file, "cube", (self.edge,) * 3, np.dtype("f4"), (_CHUNK,) * 3)
            for top in range(0, self.edge, _CHUNK):
                cube[top : top + _CHUNK, :, :_CHUNK] = self.slab(top)


@dataclass(frozen=True)
class Repeated:
    """A run of one module several times over, under later train IDs."""

    run: DetectorRun
    times: int

    def write(self, directory: Path) -> None:
        self.run.write(directory)
        files = sorted(directory.iterdir())
        for number in range(len(files), self.times * len(files)):
            round, original = divmod(number, len(files))
            path = directory / files[0].name.replace("S00000", f"S{number:05}")
            with h5py.File(shutil.copy(files[original], path), "r+") as file:
                file["INDEX/trainId"][...] += np.uint64(round * self.run.trains)


def _trains(run: DetectorRun) -> Iterator[Values]:
    return (run.expected(0, train) for train in range(run.trains))


def _mean_of(run: DetectorRun) -> Values:
    """Return the right mean. It is exact, because the values are whole numbers."""
    sums = sum(train.sum(0, "f8") for train in _trains(run))
    return np.asarray(sums / (run.trains * run.frames), "f4")


def _totals_of(run: DetectorRun) -> Values:
    return np.concatenate([train[:, *_REGION].sum((1, 2), "f8") for train in _trains(run)])


def timed(bench: Bench, what: str, work: Callable[[], Values], expected: Values) -> float:
    found: list[Values] = []
    seconds = bench.seconds(lambda: found.append(work()))
    verify(what, found[0], expected)
    return seconds


def through_mount(bench: Bench, directory: Path, path: str, expected: Values) -> float:
    with runfs_mount(directory) as mount:
        return timed(bench, path, lambda: np.load(mount.path / path), expected)


def _against_extra_data(
    bench: Bench, run: DetectorRun, path: str, script: Callable[[Any], Values], expected: Values
) -> tuple[list[float], list[float]]:
    collection, directory = extra_data().DataCollection, bench.data(run)

    def theirs() -> float:
        with collection.from_paths(sorted(map(str, directory.iterdir()))) as opened:
            return timed(
                bench, "EXtra-data", lambda: script(opened[module_name(0), IMAGE_KEY]), expected
            )

    return bench.race(partial(through_mount, bench, directory, path, expected), theirs)


def _key_text(run: DetectorRun) -> str:
    kind = "a shuffle + gzip" if run.kind in PHOTONS_PER_PIXEL else "an uncompressed"
    return f"{kind} key, {size_text(run.nbytes // run.modules)}"


@target("mean")
def mean(bench: Bench) -> Iterator[Row]:
    """Read `@mean` of a key, against EXtra-data and numpy."""

    def script(key: Any) -> Values:
        return np.asarray(key.ndarray().mean(0, "f8"), "f4")

    for run, most in ((raw_run(bench), 1), (gzip_run(bench), 0.5)):
        ours, theirs = _against_extra_data(bench, run, _MEAN_PATH, script, _mean_of(run))
        work, peer = f"@mean of {_key_text(run)}", "EXtra-data and numpy"
        yield Row(work, peer, "s", ours, theirs, at_most(most))


@target("region")
def region(bench: Bench) -> Iterator[Row]:
    """Read `@total` of a region of each frame, against EXtra-data and numpy."""

    def script(key: Any) -> Values:
        return np.asarray(key.ndarray(roi=_REGION).sum((1, 2), "f8"))

    for run in (raw_run(bench), gzip_run(bench)):
        ours, theirs = _against_extra_data(bench, run, _REGION_PATH, script, _totals_of(run))
        work, peer = f"@total of a region of {_key_text(run)}", "EXtra-data's ndarray(roi=…)"
        yield Row(work, peer, "s", ours, theirs, at_most(1))


def _cube(bench: Bench) -> Cube:
    return Cube(_CHUNK * min(16, bench.scaled(16)))


@target("plane")
def plane(bench: Bench) -> Iterator[Row]:
    """Read a plane across a chunked cube, against h5py."""
    cube = _cube(bench)
    directory, expected = bench.data(cube), cube.plane()

    def script() -> Values:
        with h5py.File(directory / "cube.h5") as file:
            return np.asarray(file["cube"][:, :, 32])

    times = bench.race(
        partial(through_mount, bench, directory, _PLANE_PATH, expected),
        partial(timed, bench, "h5py", script, expected),
    )
    work = f"a plane across a chunked cube of {size_text(4 * cube.edge**3)}"
    yield Row(work, "h5py, no mount", "s", *times, at_most(1.5))


@target("steps-memory")
def memory(bench: Bench) -> Iterator[Row]:
    """Measure the memory for steps on large inputs."""
    run, cube = gzip_run(bench, "sparse"), _cube(bench)
    reductions = {_MEAN_PATH: _mean_of(run), _REGION_PATH: np.tile(_totals_of(run), 10)}
    for work, directory, files in (
        (
            f"@mean and @total of {size_text(10 * run.nbytes)}",
            bench.data(Repeated(run, 10)),
            reductions,
        ),
        (
            f"a plane of {size_text(4 * cube.edge**3)}",
            bench.data(cube),
            {_PLANE_PATH: cube.plane()},
        ),
    ):
        usage = Usage(directory)
        with runfs_mount(directory, usage=usage) as mount:
            for path, expected in files.items():
                verify(path, np.load(mount.path / path), expected)
        figures = [usage.peak_bytes / MIB], [MOST_MIB]
        yield Row(f"{work}: memory", "the bound", "MiB", *figures, at_most(1))
