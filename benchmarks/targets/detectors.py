"""Targets for a whole detector."""

import contextlib
import importlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from benchmarks.bench import MOST_MIB, Bench, Row, at_least, size_text, verify
from benchmarks.data.runs import FIRST_TRAIN, IMAGE_KEY, train_ids, write_file
from benchmarks.data.templates import Template, create_sparse
from benchmarks.data.values import PHOTONS_PER_PIXEL, SHAPES, Kind, image, images
from benchmarks.processes import runfs_mount
from benchmarks.registry import target
from benchmarks.targets.bounds import bound_rows
from benchmarks.usage import Usage
from vfs.base.extras import install_command
from vfs.bench.processes import Skipped, extra_data
from vfs.demo.detector import DEVICE, GEOMETRY_FILE, geometry_text
from vfs.demo.writer import Instrument, WrittenKey

_MODULES = range(16)
_WHOLE = f"{DEVICE}/modules"
_SHAPE = SHAPES["energies"]


def _source(module: int) -> str:
    return f"{DEVICE}/{module}CH0:output"


def _file_name(module: int, sequence: int = 0) -> str:
    return f"CORR-R0001-AGIPD{module:02}-S{sequence:05}.h5"


def _module(module: int, trains: int, frames: int, *keys: WrittenKey) -> Instrument:
    pulses = WrittenKey("pulseId", np.tile(np.arange(frames, dtype="u8"), trains))
    return Instrument(_source(module), "image", [pulses, *keys], np.full(trains, frames))


@dataclass(frozen=True)
class WholeRun:
    """A corrected AGIPD, with a file for each module."""

    kind: Kind
    trains: int
    frames: int  # in each train

    @property
    def nbytes(self) -> int:
        return len(_MODULES) * self.trains * self.frames * image(self.kind, 0).nbytes

    def of_module(self, module: int, train: int, count: int = 1) -> NDArray[Any]:
        return images(self.kind, (module * self.trains + train) * self.frames, count * self.frames)

    def expected(self, train: int) -> NDArray[Any]:
        """Return the right values, with the axes (frames, modules, rows, columns)."""
        return np.stack([self.of_module(module, train) for module in _MODULES], 1)

    def paths(self, source: str) -> list[str]:
        return [f"{source}/{IMAGE_KEY}/{FIRST_TRAIN + train}.npy" for train in range(self.trains)]

    def write(self, directory: Path) -> None:
        for module in _MODULES:
            entries = self.of_module(module, 0, self.trains)
            key = WrittenKey("data", entries, compressed=self.kind in PHOTONS_PER_PIXEL)
            source = _module(module, self.trains, self.frames, key)
            write_file(directory / _file_name(module), [source], train_ids(0, self.trains))
        (directory / GEOMETRY_FILE).write_text(geometry_text())


@dataclass(frozen=True)
class SparseWholeRun:
    """A huge run in which only the frame `middle` has values, and only its files have chunks."""

    sequences: int
    trains_per_file: int
    frames = 352

    @property
    def middle(self) -> int:
        return (self.sequences // 2 * 2 + 1) * self.trains_per_file * self.frames // 2

    def write(self, directory: Path) -> None:
        count = self.trains_per_file
        shape, chunk = (count * self.frames, *_SHAPE), (1, *_SHAPE)
        for module in _MODULES:
            data, first = f"INSTRUMENT/{_source(module)}/image/data", directory / "template"
            write_file(
                first,
                [Instrument(_source(module), "image", [], np.full(count, self.frames))],
                train_ids(0, count),
            )
            with h5py.File(first, "r+") as file:
                file.create_dataset(data, shape, "f4", chunks=chunk)
                group = file[data].parent
                del group["trainId"]
                for name in ("pulseId", "trainId"):
                    group.create_dataset(name, shape[:1], "u8")
            template = Template(first, ["INDEX/trainId"])
            for sequence in range(self.sequences):
                ids, path = (
                    train_ids(sequence * count, count),
                    directory / _file_name(module, sequence),
                )
                if sequence != self.sequences // 2:
                    template.copy(path, {"INDEX/trainId": ids})
                    continue
                write_file(path, [_module(module, count, self.frames)], ids)
                with h5py.File(path, "r+") as file:
                    dataset = create_sparse(file, data, shape, np.dtype("f4"), chunk)
                    dataset[self.middle % shape[0]] = image("energies", module)


def _run(bench: Bench, kind: Kind, trains: int) -> WholeRun:
    return WholeRun(kind, trains, bench.scaled(64))


def _verified_streamer(bench: Bench, run: WholeRun, *options: str) -> Callable[[], float]:
    directory, paths = bench.data(run), run.paths(_WHOLE)
    with runfs_mount(directory, *options) as mount:
        found = np.load(mount.path / paths[-1])
    verify(paths[-1], found.reshape(-1, len(_MODULES), *_SHAPE), run.expected(run.trains - 1))
    return partial(bench.stream, directory, paths, *options)


@contextlib.contextmanager
def _their_trains(directory: Path) -> Iterator[Iterator[NDArray[Any]]]:
    """Read each train with EXtra-data when it is asked for, as (frames, modules, rows, columns)."""
    files = sorted(map(str, directory.glob("*.h5")))
    with extra_data().DataCollection.from_paths(files, parallelize=False) as opened:
        detector = importlib.import_module("extra_data.components").AGIPD1M(opened)
        trains = list(detector[IMAGE_KEY].split_trains(trains_per_part=1))
        yield (train.ndarray().swapaxes(0, 1) for train in trains)


@target("modules")
def trains(bench: Bench) -> Iterator[Row]:
    """Stream a whole detector's trains, against one module after another."""
    run, few = _run(bench, "energies", 4), ("--max-open-files", "8")
    singly = [path for module in _MODULES for path in run.paths(_source(module))]
    contenders = {
        "runfs": _verified_streamer(bench, run),
        "few": _verified_streamer(bench, run, *few),
    }
    rates = bench.alternate(contenders | {"peer": partial(bench.stream, bench.data(run), singly)})
    work, peer = f"whole-detector trains, {size_text(run.nbytes)}", "one module after another"
    yield Row(work, peer, "MB/s", rates["runfs"], rates["peer"], at_least(0.8))
    yield Row(f"{work}, {' '.join(few)}", peer, "MB/s", rates["few"], rates["peer"], at_least(0.8))


@target("modules-gzip")
def compressed(bench: Bench) -> Iterator[Row]:
    """Stream a whole detector's compressed trains, against EXtra-data."""
    extra_data()
    run = _run(bench, "photons", 2)
    directory = bench.data(run)

    def theirs() -> float:
        with _their_trains(directory) as arrays:
            return bench.rate(lambda: sum(array.nbytes for array in arrays))

    with _their_trains(directory) as arrays:
        verify("EXtra-data", next(arrays), run.expected(0))
    rates = bench.race(_verified_streamer(bench, run), theirs)
    work = f"whole-detector trains in shuffle + gzip, {size_text(run.nbytes)}"
    yield Row(work, "EXtra-data's AGIPD1M", "MB/s", *rates, at_least(1.5))


@target("assembled")
def assembled(bench: Bench) -> Iterator[Row]:
    """Read assembled frames, against EXtra-data and extra-geom."""
    extra_data()
    try:
        kind = importlib.import_module("extra_geom").AGIPD_1MGeometry
    except ImportError:
        raise Skipped(f"extra-geom is not installed ({install_command('geometry')})") from None
    run = _run(bench, "energies", 4)
    directory = bench.data(run)
    geometry = kind.from_crystfel_geom(directory / GEOMETRY_FILE)
    option, count = f"--geometry={directory / GEOMETRY_FILE}", run.trains * run.frames
    paths = [f"{_WHOLE}/{IMAGE_KEY}@assembled.frames/{n + 1:08}.npy" for n in range(count)]

    def theirs() -> float:
        with _their_trains(directory) as arrays:
            frames = (geometry.position_modules(frame)[0] for array in arrays for frame in array)
            return bench.rate(lambda: sum(frame.nbytes for frame in frames))

    with runfs_mount(directory, option) as mount:
        found = np.load(mount.path / paths[-1])
    expected = geometry.position_modules(run.expected(run.trains - 1)[-1])[0]
    verify(paths[-1], found.view("u4"), expected.view("u4"))  # NaN equals nothing
    rates = bench.race(partial(bench.stream, directory, paths, option), theirs)
    work, peer = f"{count} assembled frames", "EXtra-data and extra-geom"
    yield Row(work, peer, "MB/s", *rates, at_least(1))


@target("huge-cxi")
def huge_cxi(bench: Bench) -> Iterator[Row]:
    """Measure the memory and time for one frame of a CXI file of a million."""
    run = SparseWholeRun(bench.scaled(12, 2), bench.scaled(250, 2))
    directory = bench.data(run)
    usage = Usage(directory)
    with runfs_mount(directory, usage=usage) as mount:
        with h5py.File(mount.path / f"{_WHOLE}.cxi", locking=False) as file:
            data = file["entry_1/data_1/data"]
            frame, frames = data[run.middle], len(data)
        seconds = time.perf_counter() - mount.started
    verify("modules.cxi", frame, images("energies", 0, len(_MODULES)))
    work = f"the middle of {frames:,} frames in modules.cxi, in {seconds:.1f} s"
    yield from bound_rows(work, usage, MOST_MIB)
