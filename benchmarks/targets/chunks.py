"""Targets for data as people store it: other filters than gzip, and any shape of chunks."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any, get_args

import h5py
import numpy as np
from numpy.typing import NDArray

from benchmarks.bench import MIB, Bench, Row, at_least, at_most, size_text, verify
from benchmarks.data.stacks import FILTERS, Layout, Stack, Stacks
from benchmarks.processes import runfs_mount
from benchmarks.registry import target
from benchmarks.usage import Usage
from vfs.base.options import Options
from vfs.bench.output import note
from vfs.bench.pages import evict, read_through
from vfs.bench.processes import bindfs_mount, bindfs_program

_H5PY = "h5py, no mount"
_FRAME = (1064, 1030)  # an Eiger 1M's
_GOALS = {"bitshuffle + LZ4": 0.8, "Zstandard": 1.2, "Blosc with Zstandard": 1.2, "LZF": 2}
_SWEPT_CHUNKS: dict[str, tuple[int, ...] | bool] = {  # cut down to the dataset's shape
    "a chunk a frame": (1, 512, 512),
    "8 frames a chunk": (8, 512, 512),
    "tiles of 128²": (1, 128, 128),
    "h5py's automatic chunks": True,
    "a chunk a row": (1, 1, 512),
    "8² pixels through all frames": (2**20, 8, 8),
    "one chunk": (2**20, 512, 512),
}
_SWEPT_TYPES = ("u1", "u2", ">i4", "f4", "f8")
_WORST_SHOWN = 10


@dataclass(frozen=True)
class ExportedFrames:
    """A stack's frames as plain files."""

    stack: Stack

    def write(self, directory: Path) -> None:
        for number in range(self.stack.shape[0]):
            self.stack.expected(number, number + 1).tofile(directory / f"{number + 1:08}.raw")


@target("frames")
def frames(bench: Bench) -> Iterator[Row]:
    """Read uncompressed frames of 2 MB, against bindfs over the same frames."""
    bindfs_program()
    stack = Stack("no filter", (bench.scaled(160, 2), *_FRAME), (1, *_FRAME))
    directory, exported = bench.data(stack), bench.data(ExportedFrames(stack))

    def ours() -> float:
        with runfs_mount(directory) as mount:
            folder = mount.path / f"{stack.name}.frames"
            return _rate_of_files(bench, stack, [folder / name for name in names])

    def theirs() -> float:
        with bindfs_mount(exported) as mount:
            return _rate_of_files(bench, stack, [mount.path / name for name in names])

    names = sorted(path.name for path in exported.iterdir())
    work = f"uncompressed frames of 2 MB as .raw, {size_text(stack.nbytes)}"
    yield Row(
        work, "bindfs over exported frames", "MB/s", *bench.race(ours, theirs), at_least(0.85)
    )


@target("ceiling")
def ceiling(bench: Bench) -> Iterator[Row]:
    """Find the rate at which the one thread that answers the kernel would be busy all the time."""
    stack = Stack("no filter", (bench.scaled(160, 2), *_FRAME), (1, *_FRAME))
    directory = bench.data(stack)

    def rate_of_loop(pattern: str) -> float:
        # With one thread, the loop sleeps between requests and doesn't spin.
        with runfs_mount(directory, "--threads=1") as mount:
            pid = json.loads((mount.path / ".runfs-status").read_text())["pid"]
            statistics = Path(f"/proc/{pid}/task/{pid}/schedstat")  # starts with CPU nanoseconds
            names = dict.fromkeys(pattern.format(number + 1) for number in range(stack.shape[0]))
            paths = [mount.path / f"{stack.name}{name}" for name in names]
            paths[0].stat()
            bench.prime()
            before = int(statistics.read_text().split()[0])
            nbytes = read_through(*paths)
            return 1e3 * nbytes / (int(statistics.read_text().split()[0]) - before)

    rates = bench.race(partial(rate_of_loop, ".frames/{:08}.raw"), partial(rate_of_loop, ".raw"))
    yield Row("frames of 2 MB, by the request loop's CPU time", "as one file", "MB/s", *rates, None)


@target("codecs")
def codecs(bench: Bench) -> Iterator[Row]:
    """Read the frames of stacks with the faster filters, against h5py."""
    for name, goal in _GOALS.items():
        stack = Stack(name, (bench.scaled(160, 2), *_FRAME), (1, *_FRAME))
        directory = bench.data(stack)
        _verify("h5py", stack, stack.through_h5py(directory))
        rates = bench.race(
            partial(_frames_rate, bench, stack, directory),
            partial(_h5py_rate, bench, stack, directory),
        )
        work = f"{name} frames of 2 MB as .tif, {size_text(stack.nbytes)}"
        yield Row(work, _H5PY, "MB/s", *rates, at_least(goal))


def _frames_rate(bench: Bench, stack: Stack, directory: Path) -> float:
    with runfs_mount(directory) as mount:
        paths = sorted((mount.path / f"{stack.name}.frames").glob("*.tif"))
        return _rate_of_files(bench, stack, paths)


def _rate_of_files(bench: Bench, stack: Stack, paths: list[Path]) -> float:
    """Time a pass over files that each end with one frame, and then check them."""
    paths[0].stat()
    rate = bench.rate(partial(read_through, *paths))
    size = stack.nbytes // stack.shape[0]
    pixels = (np.frombuffer(path.read_bytes()[-size:], stack.dtype) for path in paths)
    _verify(stack.name, stack, (each.reshape(1, *_FRAME) for each in pixels))
    return rate


@target("band")
def band(bench: Bench) -> Iterator[Row]:
    """Read a row of chunks that is larger than the memory cache, against h5py."""
    planes = bench.scaled(64, 2)
    stack = Stack("gzip", (planes, 1024, 1024), (planes, 32, 32), "f4")
    directory = bench.data(stack)

    def ours() -> float:
        with runfs_mount(directory, f"--memory={stack.nbytes // 2}") as mount:
            return stack.nbytes / 1e6 / _npy_rate(bench, stack, mount.path)

    def theirs() -> float:
        with h5py.File(directory / "stack.h5") as file:
            return bench.seconds(lambda: file["data"][...])

    _verify("h5py", stack, stack.through_h5py(directory))
    times = bench.race(ours, theirs)
    work = f"a pass over one row of gzip chunks, {size_text(stack.nbytes)}, twice --memory"
    yield Row(work, "h5py reading it whole", "s", *times, at_most(4))


@target("tiny-chunks")
def tiny_chunks(bench: Bench) -> Iterator[Row]:
    """Measure the memory for a dataset of a million chunks."""
    stack = Stack("no filter", (bench.scaled(1_000_000),), (1,), "f4")
    directory = bench.data(stack)
    usage = Usage(directory)
    with runfs_mount(directory, usage=usage) as mount:
        ours = _npy_rate(bench, stack, mount.path)
    work, most = f"{stack.shape[0]:,} chunks of one value", Options().memory // MIB + 200
    yield Row(f"{work}: memory", "the bound", "MiB", [usage.peak_bytes / MIB], [most], at_most(1))
    yield Row(work, _H5PY, "MB/s", [ours], [_h5py_rate(bench, stack, directory)], None)


@target("sweep", group="sweep")
def sweep(bench: Bench) -> Iterator[Row]:
    """Read each filter with each shape of chunks, against h5py.

    Types and layouts take turns, so that each meets every filter and every shape.
    """

    def stack_of(name: str, chunks: Any, dtype: str, layout: Layout) -> Stack:
        frames = 2 * bench.scaled(64 // np.dtype(dtype).itemsize)
        return Stack(name, (frames, 512, 512), chunks, dtype, layout)

    plain, layouts = "contiguous uint16", get_args(Layout)
    cases = {plain: stack_of("no filter", None, "u2", "lone")}
    for (i, name), (j, shape) in product(enumerate(FILTERS), enumerate(_SWEPT_CHUNKS)):
        dtype, layout = _SWEPT_TYPES[(i + 2 * j) % 5], layouts[(i + j) % len(layouts)]
        case = stack_of(name, _SWEPT_CHUNKS[shape], dtype, layout)
        cases[f"{name}, {shape}, {np.dtype(dtype)}, {layout}"] = case
    directory = bench.data(Stacks(tuple(cases.values())))
    for number, (work, stack) in enumerate(cases.items()):
        _verify(work, stack, stack.through_h5py(directory / str(number)))
    light = replace(bench, scale=bench.scale / 8)  # primes memory for one stack

    ours: dict[str, list[float]] = defaultdict(list)
    theirs: dict[str, list[float]] = defaultdict(list)
    for round in range(bench.repeats):
        note(f"  round {round + 1} of {bench.repeats}")
        with runfs_mount(directory) as mount:
            for number, (work, stack) in enumerate(cases.items()):
                turns = [(ours, _npy_rate, mount.path), (theirs, _h5py_rate, directory)]
                for figures, rate, root in turns[:: -1 if round % 2 else 1]:
                    figures[work].append(rate(light, stack, root / str(number)))
    ceiling, rows = ours.pop(plain), []
    for work, runs in ours.items():
        # Where h5py outruns FUSE itself, that is all a mount can be held to.
        is_fuse = median(ceiling) < median(theirs[work])
        peer, figures_of_peer = (f"{plain}, mounted", ceiling) if is_fuse else (_H5PY, theirs[work])
        rows.append(Row(work, peer, "MB/s", runs, figures_of_peer, at_least(0.5)))
    rows.sort(key=lambda row: row.ratio)
    yield from rows[: max(_WORST_SHOWN, sum(not row.is_met for row in rows))]
    middle = rows[len(rows) // 2]
    yield replace(middle, work=f"the median of {len(rows)} cases: {middle.work}", goal=None)
    yield Row(plain, _H5PY, "MB/s", ceiling, theirs[plain], None)


def _npy_rate(bench: Bench, stack: Stack, root: Path) -> float:
    path = root / f"{stack.name}.npy"
    path.stat()
    rate = bench.rate(partial(read_through, path))
    _verify(path, stack, [np.load(path)])  # from the kernel's cache, so the bytes that were timed
    evict(path)
    return rate


def _h5py_rate(bench: Bench, stack: Stack, root: Path) -> float:
    return bench.rate(lambda: sum(values.nbytes for values in stack.through_h5py(root)))


def _verify(what: object, stack: Stack, slices: Iterable[NDArray[Any]]) -> None:
    done = 0
    for values in slices:
        verify(what, values, stack.expected(done, done + len(values)))
        done += len(values)
    verify(what, done, stack.shape[0])
