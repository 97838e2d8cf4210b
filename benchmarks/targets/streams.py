"""Targets for reading much data in order."""

import contextlib
import filecmp
import io
import os
import subprocess
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np
from numpy.typing import NDArray

from benchmarks.bench import Bench, Row, at_least, at_most, size_text, verify
from benchmarks.data.restarts import FIELD, MERGED, RestartSet, plane
from benchmarks.data.runs import IMAGE_KEY, DetectorRun, Exported, image_dataset, module_name
from benchmarks.data.values import PHOTONS_PER_PIXEL, Kind
from benchmarks.processes import runfs_mount
from benchmarks.registry import target
from vfs.arrays.array import bytes_of
from vfs.base.errors import RunfsError
from vfs.base.options import Options
from vfs.bench.pages import read_through
from vfs.bench.processes import Skipped, TimedMount, bindfs_mount, bindfs_program, child, extra_data
from vfs.codecs.pipeline import decode
from vfs.hdf5.filters import known_filters

Mounter = Callable[[], contextlib.AbstractContextManager[TimedMount]]
BINDFS = "bindfs --multithreaded"


def raw_run(bench: Bench) -> DetectorRun:
    return DetectorRun("adu", 4, bench.scaled(16, 2), 64 if bench.scale >= 0.1 else 2)


def gzip_run(bench: Bench, kind: Kind = "photons") -> DetectorRun:
    return DetectorRun(kind, 1, bench.scaled(32, 2), 64 if bench.scale >= 0.1 else 2)


@target("trains")
def trains(bench: Bench) -> Iterator[Row]:
    """Stream uncompressed trains, against bindfs and h5py."""
    run = raw_run(bench)
    directory = bench.data(run)
    mounters = _with_and_without_direct_io(directory)
    contenders = {name: _train_streamer(bench, run, mounter) for name, mounter in mounters.items()}
    _verify_arrays("h5py", run, _h5py_trains(run, directory))
    contenders["h5py"] = lambda: bench.rate(lambda: _total(_h5py_trains(run, directory)))
    try:
        contenders["bindfs"] = _bindfs_streamer(bench, directory)
    except Skipped as reason:
        bench.skip(str(reason))
    rates = bench.alternate(contenders)
    work = f"uncompressed trains, {size_text(run.nbytes)}"
    if "bindfs" in rates:
        yield from _against_bindfs(work, rates)
    yield Row(work, "h5py, no mount", "MB/s", rates["runfs"], rates["h5py"], None)


@target("merged")
def merged(bench: Bench) -> Iterator[Row]:
    """Stream a merged restart file, against bindfs over its parts."""
    bindfs_program()
    parts = RestartSet(8 if bench.scale >= 0.1 else 2, bench.scaled(16))
    directory = bench.data(parts)
    contenders = {"bindfs": _bindfs_streamer(bench, directory)}
    for name, mounter in _with_and_without_direct_io(directory).items():
        with mounter() as mount:
            verify_merged(mount.path / MERGED, parts)
        contenders[name] = partial(_stream, bench, mounter, [MERGED])
    work = f"a merged restart file, {size_text(parts.nbytes)}"
    yield from _against_bindfs(work, bench.alternate(contenders))


@target("gzip")
def gzip(bench: Bench) -> Iterator[Row]:
    """Stream shuffle + gzip trains, against EXtra-data."""
    for kind in PHOTONS_PER_PIXEL:
        yield from _compressed_trains(bench, gzip_run(bench, kind))


def _compressed_trains(bench: Bench, run: DetectorRun) -> Iterator[Row]:
    collection = extra_data().DataCollection
    directory = bench.data(run)
    files = sorted(map(str, directory.iterdir()))

    def arrays(selection: Any) -> Iterator[NDArray[Any]]:
        return (data[module_name(0)][IMAGE_KEY] for _, data in selection.trains())

    def theirs() -> float:
        with collection.from_paths(files) as opened:
            selection = opened.select(module_name(0), IMAGE_KEY)
            return bench.rate(lambda: _total(arrays(selection)))

    with collection.from_paths(files) as opened:
        _verify_arrays("EXtra-data", run, arrays(opened.select(module_name(0), IMAGE_KEY)))
    mounters = _with_and_without_direct_io(directory)
    ours = {name: _train_streamer(bench, run, mounter) for name, mounter in mounters.items()}
    rates = bench.alternate({**ours, "peer": theirs, "decoding": _bare_decoder(bench, files)})
    photons = f"{PHOTONS_PER_PIXEL[run.kind]:g} photons a pixel"
    work = f"shuffle + gzip trains, {size_text(run.nbytes)}, {photons}"
    peer = "EXtra-data's trains()"
    yield Row(work, peer, "MB/s", rates["runfs"], rates["peer"], None)
    yield Row(f"{work}, --direct-io", peer, "MB/s", rates["direct"], rates["peer"], None)
    alone = f"{work}, decoding alone with no mount"
    yield Row(alone, peer, "MB/s", rates["decoding"], rates["peer"], None)


def _bare_decoder(bench: Bench, files: Sequence[str]) -> Callable[[], float]:
    """Return a function that measures decoding alone, on every CPU: no mount can be faster."""
    chunks: list[memoryview] = []
    for path in files:
        with h5py.File(path) as file:
            dataset = file[image_dataset(0)]
            filters, last = known_filters(dataset.id.get_create_plist()) or (), dataset[-1]
            corners = ((entry, 0, 0) for entry in range(len(dataset)))
            chunks += [memoryview(dataset.id.read_direct_chunk(at)[1]) for at in corners]

    def decode_each(share: Sequence[memoryview]) -> NDArray[Any]:
        frame: NDArray[Any] = np.empty_like(last)
        for chunk in share:
            decode(chunk, filters, 0, bytes_of(frame))
        return frame

    def on_all_cpus() -> int:
        cpus = Options().thread_count
        with ThreadPoolExecutor(cpus) as pool:
            list(pool.map(decode_each, (chunks[first::cpus] for first in range(cpus))))
        return len(chunks) * int(last.nbytes)

    verify("decoding", decode_each(chunks[-1:]), last)
    return partial(bench.rate, on_all_cpus)


@target("readers")
def readers(bench: Bench) -> Iterator[Row]:
    """Read four keys at once, against one after another."""
    run = raw_run(bench)
    directory = bench.data(run)
    keys = [[run.path(m, train) for train in range(run.trains)] for m in range(run.modules)]

    def cat_at_once(mount: TimedMount, shares: Sequence[Sequence[str]]) -> int:
        with contextlib.ExitStack() as stack:
            cats = [
                stack.enter_context(child(["cat", *s], cwd=mount.path, stdout=subprocess.DEVNULL))
                for s in shares
            ]
            if any(cat.wait() for cat in cats):
                raise RunfsError(f"{mount.path}: cat failed")
        return run.nbytes

    def rate(shares: Sequence[Sequence[str]]) -> float:
        with runfs_mount(directory) as mount:
            return bench.rate(lambda: cat_at_once(mount, shares))

    with runfs_mount(directory) as mount, ThreadPoolExecutor(run.modules) as pool:
        list(pool.map(partial(_verify_module, mount.path, run), range(run.modules)))
    everything = [[path for key in keys for path in key]]
    rates = bench.alternate({"four": partial(rate, keys), "one": partial(rate, everything)})
    work = f"four readers on four keys, {size_text(run.nbytes)}"
    yield Row(work, "one reader", "MB/s", rates["four"], rates["one"], at_least(1))


@target("txt")
def text(bench: Bench) -> Iterator[Row]:
    """Read a large array as text, against `numpy.savetxt`."""
    run = DetectorRun("energies", 1, 1, bench.scaled(64))
    directory, path = bench.data(run), run.path(0, 0, "txt")
    expected = run.expected(0, 0).reshape(-1, 128)

    def savetxt(output: IO[bytes]) -> None:
        (values,) = _h5py_trains(run, directory)
        np.savetxt(output, values.reshape(expected.shape), "%.8e")  # the digits that float32 needs

    def ours() -> float:
        with runfs_mount(directory) as mount:
            return expected.size / 1e6 / bench.seconds(lambda: read_through(mount.path / path))

    def theirs() -> float:
        with open(os.devnull, "wb") as null:
            return expected.size / 1e6 / bench.seconds(lambda: savetxt(null))

    with runfs_mount(directory) as mount:
        verify(path, np.loadtxt(mount.path / path, "f4"), expected)
    saved = io.BytesIO()
    savetxt(saved)
    verify("savetxt", np.loadtxt(io.BytesIO(saved.getvalue()), "f4"), expected)
    rates = bench.race(ours, theirs)
    work = f"a .txt of {expected.size:,} float32"
    yield Row(work, "numpy.savetxt", "M values/s", *rates, at_least(3))


@target("second")
def second_pass(bench: Bench) -> Iterator[Row]:
    """Read trains a second time, against plain files."""
    run = raw_run(bench)
    directory, exported = bench.data(run), bench.data(Exported(run))

    def again(root: Path) -> float:
        read = partial(read_through, *(root / run.path(*train) for train in run.each_train()))
        bench.seconds(read)
        return bench.seconds(read)

    def ours() -> float:
        with runfs_mount(directory) as mount:
            return again(mount.path)

    def through_bindfs() -> float:
        with bindfs_mount(exported, "-o", "kernel_cache") as mount:
            return again(mount.path)

    with runfs_mount(directory) as mount:
        for root in (exported, mount.path, mount.path):
            _verify_trains(root, run)
    contenders = {"runfs": ours, "peer": lambda: again(exported)}
    try:
        bindfs_program()
        contenders["bindfs"] = through_bindfs
    except Skipped as reason:
        bench.skip(str(reason))
    times = bench.alternate(contenders)
    work = f"second pass, {size_text(run.nbytes)}"
    yield Row(work, "exported plain files", "s", times["runfs"], times["peer"], at_most(1.2))
    if "bindfs" in times:
        yield Row(work, "bindfs -o kernel_cache", "s", times["runfs"], times["bindfs"], None)


def verify_merged(path: Path, parts: RestartSet) -> None:
    with h5py.File(path) as file:
        verify(path, len(file[FIELD]), parts.parts * parts.planes)
        for number in [parts.middle] if parts.is_sparse else range(len(file[FIELD])):
            verify(path, file[FIELD][number], plane(number))


def _with_and_without_direct_io(directory: Path) -> dict[str, Mounter]:
    mounter = partial(runfs_mount, directory)
    return {"runfs": mounter, "direct": partial(mounter, "--direct-io")}


def _against_bindfs(work: str, rates: dict[str, list[float]]) -> Iterator[Row]:
    theirs = rates["bindfs"]
    yield Row(work, BINDFS, "MB/s", rates["runfs"], theirs, at_least(0.8))
    yield Row(f"{work}, --direct-io", BINDFS, "MB/s", rates["direct"], theirs, at_least(1.5))


def _stream(bench: Bench, mounter: Mounter, paths: Sequence[str]) -> float:
    with mounter() as mount:
        return bench.rate(partial(read_through, *(mount.path / path for path in paths)))


def _train_streamer(bench: Bench, run: DetectorRun, mounter: Mounter) -> Callable[[], float]:
    with mounter() as mount:
        _verify_trains(mount.path, run)
    return partial(_stream, bench, mounter, [run.path(*train) for train in run.each_train()])


def _bindfs_streamer(bench: Bench, directory: Path) -> Callable[[], float]:
    names = sorted(os.listdir(directory))
    with bindfs_mount(directory) as mount:
        same = filecmp.cmpfiles(mount.path, directory, names, shallow=False)[0]
    verify("bindfs", same, names)
    return partial(_stream, bench, partial(bindfs_mount, directory), names)


def _h5py_trains(run: DetectorRun, directory: Path) -> Iterator[NDArray[Any]]:
    places = [(module, *run.place(module, train)) for module, train in run.each_train()]
    for (module, name), in_file in groupby(places, lambda place: place[:2]):
        with h5py.File(directory / name) as file:
            dataset = file[image_dataset(module)]
            for _, _, first in in_file:
                yield dataset[first : first + run.frames]


def _total(arrays: Iterator[NDArray[Any]]) -> int:
    return sum(array.nbytes for array in arrays)


def _verify_arrays(what: str, run: DetectorRun, arrays: Iterator[NDArray[Any]]) -> None:
    for train, array in zip(run.each_train(), arrays, strict=True):
        verify(what, array, run.expected(*train))


def _verify_module(root: Path, run: DetectorRun, module: int) -> None:
    for train in range(run.trains):
        path = root / run.path(module, train)
        verify(path, np.load(path), run.expected(module, train))


def _verify_trains(root: Path, run: DetectorRun) -> None:
    for module in range(run.modules):
        _verify_module(root, run, module)
