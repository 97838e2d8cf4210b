"""Targets for formulas: a pump-probe curve, corrected frames and sinograms, against scripts."""

import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from benchmarks.bench import MIB, Bench, Row, at_least, at_most, size_text, verify
from benchmarks.data.runs import IMAGE_KEY, module_name, train_ids, write_file
from benchmarks.data.stacks import Stack
from benchmarks.data.values import PHOTONS_PER_PIXEL, Kind, image, images
from benchmarks.processes import runfs_mount
from benchmarks.registry import target
from benchmarks.usage import Usage
from vfs.base.errors import RunfsError
from vfs.bench.pages import read_through
from vfs.bench.processes import extra_data
from vfs.demo.writer import Control, Instrument, WrittenKey

Values = NDArray[Any]

_MODULE, _XGM, _MOTOR = module_name(0), "BENCH/XGM/MAIN:output", "BENCH/MOTOR/DELAY"
_REGION = np.s_[100:120, 40:60]
_CELLS = 64
_TRAINS_PER_FILE = 16
_DELAYS = 8
_CURVE = "alias/curve.csv"
_ANALYSIS = f"""
input = "run"
[with]
dark = "dark"
gain = "gain.npy"
[alias]
frames = "{_MODULE}/{IMAGE_KEY}"
energy = "{_XGM}/data.intensityTD@flat"
delay = "{_MOTOR}/position"
pedestal = "with/dark/alias/frames@by=cellId@mean"
gain = "with/gain"
signal = "((frames - pedestal) / gain)"
roi = "signal@:,100:120,40:60@total"
"curve.csv" = "(roi / energy)@by=delay,0.1@mean"
"""


@dataclass(frozen=True)
class PumpProbe:
    """A delay scan, its dark run, a gain map, and the file that analyses them.

    The last train of each file has a vetoed pulse. All files of frames are copies of one, but
    for their train IDs.
    """

    kind: Kind
    files: int

    @property
    def nbytes(self) -> int:
        return self.files * int(self._counts().sum()) * image(self.kind, 0).nbytes

    def __str__(self) -> str:
        storage = "shuffle + gzip" if self.kind in PHOTONS_PER_PIXEL else "uncompressed"
        return f"{size_text(self.nbytes)}, {storage}"

    def write(self, directory: Path) -> None:
        for name, first, files in (("dark", 50_000, 1), ("run", 0, self.files)):
            (directory / name).mkdir()
            self._write_frames(directory / name, first, files)
        ids = train_ids(0, self.files * _TRAINS_PER_FILE)
        random = np.random.default_rng(0)
        energy = WrittenKey("intensityTD", random.uniform(900, 1100, (len(ids), 1000)).astype("f4"))
        steps = np.arange(len(ids)) * _DELAYS // len(ids)
        delay = WrittenKey("position", steps / 10 + random.uniform(-0.01, 0.01, len(ids)))
        xgm = Instrument(_XGM, "data", [energy], np.ones(len(ids), "i8"))
        write_file(directory / "run/RAW-R0001-DA01-S00000.h5", [xgm, Control(_MOTOR, [delay])], ids)
        gain = random.uniform(0.9, 1.1, image(self.kind, 0).shape)
        np.save(directory / "gain.npy", gain.astype("f4"))
        (directory / "scan.toml").write_text(_ANALYSIS)

    def _counts(self) -> Values:
        return np.where(np.arange(_TRAINS_PER_FILE) == _TRAINS_PER_FILE - 1, _CELLS - 1, _CELLS)

    def _write_frames(self, directory: Path, first_image: int, files: int) -> None:
        counts = self._counts()
        cells = np.concatenate([np.delete(range(_CELLS), [5] * (_CELLS - n)) for n in counts])
        frames = images(self.kind, first_image, len(cells))
        keys = [
            WrittenKey("data", frames, compressed=self.kind in PHOTONS_PER_PIXEL),
            WrittenKey("cellId", cells.astype("u2")),
            WrittenKey("pulseId", 4 * cells.astype("u8")),
        ]
        paths = [directory / f"RAW-R0001-DET00-S{number:05}.h5" for number in range(files)]
        write_file(
            paths[0], [Instrument(_MODULE, "image", keys, counts)], train_ids(0, len(counts))
        )
        for number, path in enumerate(paths[1:], 1):
            with h5py.File(shutil.copy(paths[0], path), "r+") as file:
                file["INDEX/trainId"][...] += np.uint64(number * _TRAINS_PER_FILE)


class _Opened(NamedTuple):
    """What a script has at hand once it has opened its input."""

    run: Any
    dark: Any
    gain: Values


@contextmanager
def _opened(directory: Path) -> Iterator[_Opened]:
    def open_run(run: Path) -> Any:
        paths = sorted(map(str, run.iterdir()))
        return extra_data().DataCollection.from_paths(paths, parallelize=False)

    with open_run(directory / "run") as run, open_run(directory / "dark") as dark:
        yield _Opened(run, dark, np.load(directory / "gain.npy"))


def _pedestal(dark: Any, region: tuple[slice, ...]) -> Values:
    frames = dark[_MODULE, IMAGE_KEY].ndarray(roi=region)
    cells = dark[_MODULE, "image.cellId"].ndarray()
    return np.array([frames[cells == cell].mean(0, "f8") for cell in range(_CELLS)], "f4")


def _curve_of(opened: _Opened) -> Values:
    """Read only the region, of the dark run too, and leave out the trains with a veto."""
    run, dark, gain = opened
    counts = run[_MODULE, IMAGE_KEY].data_counts()
    run = run.select_trains(extra_data().by_id[list(counts.index[counts == _CELLS])])
    frames = run[_MODULE, IMAGE_KEY].ndarray(roi=_REGION)
    cells = run[_MODULE, "image.cellId"].ndarray()
    energy = run[_XGM, "data.intensityTD"].ndarray(roi=np.s_[:_CELLS]).ravel()
    bins = np.rint(run[_MOTOR, "position"].ndarray() * 10).astype(int).repeat(_CELLS)
    signal = (frames - _pedestal(dark, _REGION)[cells]) / gain[_REGION]
    return np.bincount(bins, signal.sum((1, 2), "f8") / energy) / np.bincount(bins)


def _expected_curve(directory: Path) -> Values:
    with _opened(directory) as opened:
        return _curve_of(opened)


def _curve_by_script(bench: Bench, directory: Path, expected: Values) -> float:
    with _opened(directory) as opened:
        return _timed(bench, "the script", partial(_curve_of, opened), expected)


def _curve_in(mount: Path) -> Values:
    return np.loadtxt(mount / _CURVE, delimiter=",", skiprows=1, usecols=2)


def _timed(bench: Bench, what: str, work: Callable[[], Values], expected: Values) -> float:
    found: list[Values] = []
    seconds = bench.seconds(lambda: found.append(work()))
    if found[0].shape != expected.shape or not np.allclose(found[0], expected, 1e-6, 1e-9):
        raise RunfsError(f"{what}: wrong values, so no figure is given")
    return seconds


def _curve_through_mount(bench: Bench, directory: Path, expected: Values) -> float:
    with runfs_mount(directory / "scan.toml") as mount:
        return _timed(bench, _CURVE, partial(_curve_in, mount.path), expected)


@target("curve")
def curve(bench: Bench) -> Iterator[Row]:
    """Read a dark-subtracted, normalised, binned curve, against EXtra-data and numpy."""
    for run, most in ((PumpProbe("adu", bench.scaled(4)), 1), (_compressed(bench), 0.5)):
        directory = bench.data(run)
        expected = _expected_curve(directory)
        times = bench.race(
            partial(_curve_through_mount, bench, directory, expected),
            partial(_curve_by_script, bench, directory, expected),
        )
        yield Row(f"a curve from {run}", "EXtra-data and numpy", "s", *times, at_most(most))


def _compressed(bench: Bench) -> PumpProbe:
    return PumpProbe("photons", bench.scaled(4))


def _corrected_frames(opened: _Opened) -> Iterator[Values]:
    """Yield each train's corrected frames, which are worked out in place."""
    run, dark, gain = opened
    pedestal = _pedestal(dark, ())
    for _, train in run.select([(_MODULE, IMAGE_KEY), (_MODULE, "image.cellId")]).trains():
        frames = pedestal[train[_MODULE]["image.cellId"]]
        np.subtract(train[_MODULE][IMAGE_KEY], frames, out=frames)
        frames /= gain
        yield frames


def _corrected_by_script(bench: Bench, directory: Path) -> float:
    with _opened(directory) as opened:
        return bench.rate(lambda: sum(frames.nbytes for frames in _corrected_frames(opened)))


def _corrected_through_mount(
    bench: Bench, directory: Path, expected: Values, *options: str
) -> float:
    """Return the rate, once the first trains are seen to be right."""
    with runfs_mount(directory / "scan.toml", *options) as mount:
        path = mount.path / "alias/signal.raw"
        rate = bench.rate(partial(read_through, path))
        verify(path, np.fromfile(path, expected.dtype, expected.size), expected.ravel())
    return rate


@target("corrected")
def corrected(bench: Bench) -> Iterator[Row]:
    """Stream all corrected frames, against EXtra-data and numpy."""
    for run in (PumpProbe("adu", bench.scaled(4)), _compressed(bench)):
        directory = bench.data(run)
        with _opened(directory) as opened:
            expected = np.concatenate(list(islice(_corrected_frames(opened), 2)))
        ours = partial(_corrected_through_mount, bench, directory, expected)
        rates = bench.alternate(
            {
                "runfs": ours,
                "direct": partial(ours, "--direct-io"),
                "script": partial(_corrected_by_script, bench, directory),
            }
        )
        work, peer = f"corrected frames of {run}", "EXtra-data and numpy"
        yield Row(work, peer, "MB/s", rates["runfs"], rates["script"], at_least(1))
        yield Row("the same, --direct-io", peer, "MB/s", rates["direct"], rates["script"], None)


@target("sinograms")
def sinograms(bench: Bench) -> Iterator[Row]:
    """Read all sinograms of a compressed stack, against one pass over it with h5py."""
    for filter in ("gzip", "bitshuffle + LZ4"):
        stack = Stack(filter, (bench.scaled(512), 1024, 1024), (1, 1024, 1024))
        directory = bench.data(stack)
        last = np.concatenate([part[:, -1] for part in stack.through_h5py(directory)])

        def ours(directory: Path = directory, last: Values = last) -> float:
            with runfs_mount(directory) as mount:
                frames = mount.path / "stack.h5.d/data@swap0,1.frames"
                paths = [frames / f"{row:08}.npy" for row in range(1, 1025)]
                seconds = bench.seconds(partial(read_through, *paths))
                verify(paths[-1], np.load(paths[-1]), last)
            return seconds

        def theirs(directory: Path = directory, stack: Stack = stack) -> float:
            return bench.seconds(lambda: sum(part.nbytes for part in stack.through_h5py(directory)))

        work = f"all sinograms of {size_text(stack.nbytes)}, {filter}"
        yield Row(work, "one pass with h5py", "s", *bench.race(ours, theirs), at_most(4))


@target("curve-growth", group="scale")
def growth(bench: Bench) -> Iterator[Row]:
    """Measure the time and the memory for the curve of a run ten times as long."""
    runs = [PumpProbe("sparse", times * bench.scaled(2)) for times in (10, 1)]
    peaks: dict[PumpProbe, list[float]] = {run: [] for run in runs}
    uncached: dict[PumpProbe, list[float]] = {run: [] for run in runs}

    def measure(run: PumpProbe, directory: Path, expected: Values) -> float:
        usage = Usage(directory)
        with runfs_mount(directory / "scan.toml", usage=usage) as mount:
            seconds = _timed(bench, _CURVE, partial(_curve_in, mount.path), expected)
            cached = json.loads((mount.path / ".runfs-status").read_text())["memory_used"]
        peaks[run].append(usage.peak_bytes / MIB)
        uncached[run].append((usage.peak_bytes - cached) / MIB)
        return seconds

    directories = [bench.data(run) for run in runs]
    times = bench.race(
        *(
            partial(measure, run, directory, _expected_curve(directory))
            for run, directory in zip(runs, directories, strict=True)
        )
    )
    work, peer = f"a curve from {runs[0]}", "a tenth of the run"
    yield Row(work, peer, "s", *times, at_most(10))
    yield Row("the same: memory", peer, "MiB", peaks[runs[0]], peaks[runs[1]], None)
    outside = uncached[runs[0]], uncached[runs[1]]
    yield Row("the same: memory outside the cache", peer, "MiB", *outside, at_most(1.1))
