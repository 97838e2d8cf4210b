"""Targets for how soon an answer comes: frames, listings, small files, and the start."""

import io
import random
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from benchmarks.bench import Bench, Row, at_most, size_text, verify
from benchmarks.data.runs import (
    IMAGE_KEY,
    ControlRun,
    DetectorRun,
    Exported,
    SparseRun,
    image_dataset,
    module_name,
    train_ids,
)
from benchmarks.data.values import image
from benchmarks.processes import output_of, runfs_mount, script_answer
from benchmarks.registry import target
from benchmarks.targets.streams import gzip_run, raw_run
from vfs.bench.pages import read_through
from vfs.bench.processes import bindfs_mount, bindfs_program, extra_data, temporary_directory

_EXTRA_DATA_SCRIPT = """
import glob, sys
from extra_data import DataCollection
directory, source, key, train = sys.argv[1:]
run = DataCollection.from_paths(sorted(glob.glob(glob.escape(directory) + "/*.h5")))
print(float(run[source, key].train_from_id(int(train))[1]))
"""


@target("frame")
def frame(bench: Bench) -> Iterator[Row]:
    """Read single frames at random, against h5py."""
    yield _random_frames(bench, raw_run(bench), "uncompressed")
    yield _random_frames(bench, gzip_run(bench), "shuffle + gzip")


@target("huge-key")
def huge_key(bench: Bench) -> Iterator[Row]:
    """Read a frame amid 1 TiB, by its train and by its number, against the same in 1 GiB."""
    huge, small = SparseRun(bench.scaled(47, 2), bench.scaled(256, 2)), SparseRun(1, 12)

    def by_train(number: int) -> str:
        train, entry = divmod(number, huge.frames)
        return f"{module_name(0)}/{IMAGE_KEY}/{train_ids(train, 1)[0]}/{entry + 1:04}.npy"

    def contender(run: SparseRun, path_of: Callable[[int], str]) -> Callable[[], list[float]]:
        directory, paths = bench.data(run), list(map(path_of, run.filled))
        with runfs_mount(directory) as mount:
            for number, path in zip(run.filled, paths, strict=True):
                verify(path, np.load(mount.path / path), image(run.kind, number))

        def measure() -> list[float]:
            with runfs_mount(directory) as mount:
                reads = [partial(read_through, mount.path / path) for path in paths]
                first, *later = _milliseconds_each(bench, reads)
            return [first, median(later)]

        return measure

    peer = f"the same in {size_text(small.nbytes)}"
    for what, path_of, goals in (
        ("a train's frame", by_train, (at_most(1.5), at_most(2))),
        ("a frame by number", _frame_path, (None, at_most(2))),
    ):
        contenders = {"huge": contender(huge, path_of), "small": contender(small, path_of)}
        times = bench.alternate(contenders)
        for at, state in enumerate(("first touch of a fresh mount", "key already entered")):
            work = f"{what} amid {size_text(huge.nbytes)}, {state}"
            ours, theirs = ([each[at] for each in times[name]] for name in ("huge", "small"))
            yield Row(work, peer, "ms", ours, theirs, goals[at])


@target("ls")
def long_listing(bench: Bench) -> Iterator[Row]:
    """List 3,000 trains with `ls -l`, against bindfs."""

    def sizes_and_names(listing: bytes) -> list[bytes]:
        return [line.split()[at] for line in listing.splitlines()[1:] for at in (4, -1)]

    yield _small_files(bench, "ls -l of {:,} trains", ["ls", "-l"], sizes_and_names, 1)


@target("cat")
def cat(bench: Bench) -> Iterator[Row]:
    """Read 3,000 files of one value with `cat`, against bindfs."""
    command = ["sh", "-c", "exec cat *"]
    yield _small_files(bench, "cat of {:,} one-value files", command, bytes.splitlines, 1.5)


@target("csv")
def csv(bench: Bench) -> Iterator[Row]:
    """Read a key's CSV, against EXtra-data and pandas."""
    collection = extra_data().DataCollection
    run = _one_source(bench)
    directory, ids = bench.data(run), train_ids(0, run.trains)
    files, path = sorted(map(str, directory.iterdir())), f"{run.source(0)}/{run.key()}.csv"
    keys = [run.key(number) for number in range(run.properties)]

    def to_csv(opened: Any, key: str = run.key()) -> str:
        return str(opened[run.source(0), key].series().to_csv())

    def ours() -> list[float]:
        with runfs_mount(directory) as mount:
            paths = [mount.path / run.source(0) / f"{key}.csv" for key in keys]
            return _milliseconds_each(bench, [partial(read_through, each) for each in paths])

    def theirs() -> list[float]:
        with collection.from_paths(files) as opened:
            return _milliseconds_each(bench, [partial(to_csv, opened, key) for key in keys])

    with runfs_mount(directory) as mount, collection.from_paths(files) as opened:
        tables = {path: (mount.path / path).read_text(), "EXtra-data": to_csv(opened)}
    for what, table in tables.items():
        columns = np.loadtxt(io.StringIO(table), delimiter=",", skiprows=1, unpack=True)
        verify(what, columns, [ids, run.expected(0, ids)])
    times = bench.alternate({"runfs": ours, "peer": theirs})
    work, peer = f"a key's CSV, {run.trains:,} trains", "EXtra-data's series().to_csv()"
    for state, part in (
        ("first touch of a fresh mount", slice(1)),
        ("further keys", slice(1, None)),
    ):
        mine, other = ([median(each[part]) for each in times[name]] for name in ("runfs", "peer"))
        yield Row(f"{work}, {state}", peer, "ms", mine, other, at_most(1.2))


@target("start")
def start(bench: Bench) -> Iterator[Row]:
    """Time the command to the first value, against a fresh Python with EXtra-data."""
    extra_data()
    run = ControlRun(bench.scaled(20, 2), bench.scaled(30, 2), 256, 4, 5)
    directory, ids = bench.data(run), train_ids(run.trains // 2, 1)
    source, expected = run.source(0), run.expected(0, ids)[0]

    def ours(*options: str) -> float:
        bench.prime()
        with runfs_mount(directory, *options) as mount:
            value = (mount.path / source / run.key() / f"{ids[0]}.txt").read_bytes()
            seconds = time.perf_counter() - mount.started
        verify("runfs", float(value), expected)
        return seconds

    def theirs() -> float:
        bench.prime()
        seconds, value = script_answer(_EXTRA_DATA_SCRIPT, directory, source, run.key(), ids[0])
        verify("EXtra-data", float(value), expected)
        return seconds

    with temporary_directory() as cache:

        def cached() -> float:
            return ours(f"--cache-dir={cache}")

        cached()
        times = bench.alternate({"uncached": lambda: ours(), "cached": cached, "peer": theirs})
    work, peer = f"command to first byte, {run.files} files", "a fresh Python with EXtra-data"
    yield Row(f"{work}, --no-cache", peer, "s", times["uncached"], times["peer"], at_most(0.7))
    yield Row(f"{work}, cached index", peer, "s", times["cached"], times["peer"], at_most(0.5))


def _one_source(bench: Bench) -> ControlRun:
    return ControlRun(1, 6, bench.scaled(500), 1, 10)


def _small_files(
    bench: Bench, work: str, command: list[str], facts: Callable[[bytes], list[bytes]], most: float
) -> Row:
    bindfs_program()
    run = _one_source(bench)
    directory, exported = bench.data(run), bench.data(Exported(run))
    expected = facts(output_of(command, cwd=exported))

    def milliseconds(key: Path) -> float:
        outputs: list[bytes] = []
        seconds = bench.seconds(lambda: outputs.append(output_of(command, cwd=key)))
        verify(key, facts(outputs[0]), expected)
        return 1e3 * seconds

    def ours() -> float:
        with runfs_mount(directory) as mount:
            return milliseconds(mount.path / run.source(0) / run.key())

    def theirs() -> float:
        with bindfs_mount(exported) as mount:
            return milliseconds(mount.path)

    times = bench.race(ours, theirs)
    peer = "bindfs over exported files"
    return Row(work.format(run.trains), peer, "ms", *times, at_most(most))


def _random_frames(bench: Bench, run: DetectorRun, storage: str) -> Row:
    directory, total = bench.data(run), run.trains * run.frames
    numbers = random.Random(0).sample(range(total), min(total, 101))

    def h5py_frame(number: int) -> NDArray[Any]:
        train, entry = divmod(number, run.frames)
        name, first = run.place(0, train)
        with h5py.File(directory / name) as file:
            values: NDArray[Any] = file[image_dataset(0)][first + entry]
        return values

    def ours() -> float:
        with runfs_mount(directory) as mount:
            return median(_milliseconds_each(bench, _frame_reads(mount.path, numbers)))

    def theirs() -> float:
        return median(_milliseconds_each(bench, [partial(h5py_frame, n) for n in numbers]))

    with runfs_mount(directory) as mount:
        for number in numbers:
            path = mount.path / _frame_path(number)
            verify(path, np.load(path), image(run.kind, number))
            verify("h5py", h5py_frame(number), image(run.kind, number))
    times = bench.race(ours, theirs)
    work, peer = f"one frame at random, {storage}", "h5py opening the file"
    return Row(work, peer, "ms", *times, at_most(1))


def _frame_path(number: int) -> str:
    return f"{module_name(0)}/{IMAGE_KEY}.frames/{number + 1:08}.npy"


def _frame_reads(root: Path, numbers: Iterable[int]) -> list[Callable[[], object]]:
    return [partial(read_through, root / _frame_path(number)) for number in numbers]


def _milliseconds_each(bench: Bench, reads: Iterable[Callable[[], object]]) -> list[float]:
    bench.prime()
    marks = [time.perf_counter()]
    for read in reads:
        read()
        marks.append(time.perf_counter())
    return [1e3 * (end - start) for start, end in pairwise(marks)]
