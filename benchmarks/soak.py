"""Many readers check every byte from one watched mount of three runs. The files of `faulty` fail,
block and are replaced; a writer adds to `live`; nothing touches `calm`. Readers and h5py workers
are killed. Beside the runs, one file is written anew again and again, and a log grows.

Exits 1 on a wrong byte, a hang, a broken bound, or an error that no fault explains.
"""

import argparse
import collections
import contextlib
import errno
import io
import itertools
import mmap
import multiprocessing
import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import hdf5plugin
import numpy as np
import psutil

from tests.support.detectors import AGIPD, Detector
from tests.support.faulty import Faulty, faulty
from tests.support.mounts import Mount, mounted, runfs
from tests.support.runs import Key, Source, expected, expected_whole, write_file, write_run
from tests.support.values import pattern
from tests.support.writers import LIVE, add_train, start_sequence

MEMORY_MIB, MAX_OPEN_FILES, IO_TIMEOUT, WATCH = 128, 32, 3, 2
HANG_SECONDS = 60
TRAINS, TRAINS_PER_FILE = range(3_000_000_000, 3_000_000_384), 8
FRAME, SMALL = (256, 256), (64, 128)
# With a shuffle, or these values wouldn't shrink, and HDF5 would store them unfiltered.
FILTERS = {
    "lzf": {"compression": "lzf", "shuffle": True},
    "lz4": {**hdf5plugin.LZ4(), "shuffle": True},
    "zstd": {**hdf5plugin.Zstd(), "shuffle": True},
    "bitshuffle": hdf5plugin.Bitshuffle(),
    "blosc": hdf5plugin.Blosc(),
    "blosc2": hdf5plugin.Blosc2(),
    "bzip2": {**hdf5plugin.BZip2(), "shuffle": True},  # which only h5py undoes
}
DETECTOR = Source(
    "SOAK/DET/0:xtdf",
    [
        Key("image.plain", "u2", FRAME, chunks=(1, *FRAME)),
        Key("image.gzip", "f4", FRAME, chunks=(1, *FRAME), compression=1, shuffle=True),
        Key("image.tiled", "u2", FRAME, chunks=(4, 64, 100), fletcher32=True),
        *(Key(f"image.{n}", "f4", SMALL, chunks=(1, *SMALL), **how) for n, how in FILTERS.items()),
        Key("image.number", "u8"),
    ],
    counts=2,
)
CALM = Source("SOAK/CALM/0:xtdf", DETECTOR.keys[:2])
CALM_TRAINS, LIVE_TRAINS_PER_FILE = TRAINS[:48], 40
CUBE, LARGE_CHUNK = (24, 512, 512), (12, 512, 512)  # a chunk is over a sixteenth of the memory
REWRITTEN, LOG, LOG_LINE = "files/scan.nxs", "files/job.log", b"line %09d\n"
# The weights of the faults, and the seconds between two.
FAULTS = ("passing error", "lasting error", "block", "reader killed", "worker killed", "replaced")
USUAL, DENSE = ([10, 2, 2, 6, 1, 0.5], 0.4), ([10, 2, 6, 6, 1, 4], 0.2)
BYTES, READS, ERRORS, WRONG, HARMED, LAST_SEEN = COLUMNS = range(6)


class Known(NamedTuple):
    """A key, or what steps make of one, with a file of its right bytes."""

    path: str
    truth: Path
    trains: range | None  # None if it is reduced over them


def write_input(input: Path, truth: Path) -> list[Known]:
    known: list[Known] = []

    def note(path: str, values: Any, trains: range | None) -> None:
        known.append(Known(path, truth / str(len(known)), trains))
        values.tofile(known[-1].truth)

    for run, number, source, trains in (
        ("faulty", 1, DETECTOR, TRAINS),
        ("calm", 2, CALM, CALM_TRAINS),
    ):
        write_run(input / run, [source], trains, trains_per_file=TRAINS_PER_FILE, run=number)
        for key in source.keys:
            path, values = f"{run}/{source.name}/{key.name}", expected_whole(source, key, trains)
            note(path, values, trains)
            if key.name in ("image.gzip", "image.zstd"):
                note(f"{path}@:,10:50,::3", values[:, 10:50, ::3], trains)
            if key.name == ("image.gzip" if source is CALM else "image.zstd"):
                note(f"{path}@max", values.max(axis=0), None)
            elif key.name == "image.plain":
                note(f"{path}@total", values.sum(axis=(1, 2), dtype="u8"), trains)
    modules = Detector(AGIPD, (16, 128), numbers=(0, 5, 15), lacking=(TRAINS[9],), counts={})
    modules.write(input / "faulty", TRAINS, trains_per_file=6 * TRAINS_PER_FILE)
    frames = np.concatenate([modules.expected(train) for train in TRAINS])
    note(f"faulty/{modules.path}/{modules.key}", frames, TRAINS)
    cube = pattern("cube", CUBE, np.dtype("u4")) % 16
    with h5py.File(input / "calm/cube.h5", "w") as file:
        file.create_dataset("x", data=cube, chunks=LARGE_CHUNK, compression=1)
    for row in range(2):
        note(f"calm/cube.h5.d/x@:,{row},5", cube[:, row, 5], None)
        note(f"calm/cube.h5.d/x@{row}::7,::100", cube[row::7, ::100], None)
        note(f"calm/cube.h5.d/x@{row}:@sum", cube[row:].sum(axis=0, dtype="u8"), None)
    (input / "files").mkdir()
    change_files(input, 0)
    (input / "live").mkdir()
    write_file(input / "live/RAW-R0003-DA01-S00000.h5", [LIVE], TRAINS[:1])
    return known


def change_files(input: Path, step: int) -> None:
    """Write one file anew in its place, with other bytes and mostly more, and add to the log."""
    (input / REWRITTEN).write_bytes(bytes([65 + step % 26]) * (1 + step % 8) * 2**18)
    with open(input / LOG, "ab") as log:
        log.write(log_lines(1000 * step, 1000 * (step + 1)))


def log_lines(start: int, stop: int) -> bytes:
    return b"".join(LOG_LINE % number for number in range(start, stop))


def write_for_ever(directory: Path, last_train: Any) -> None:
    """Write ten trains a second. Every other file is written with SWMR, the rest all at once."""
    for sequence in itertools.count(1):
        path, first = directory / f"RAW-R0003-DA01-S{sequence:05}.h5", last_train.value + 1
        trains = range(first, first + LIVE_TRAINS_PER_FILE)
        change_files(directory.parent, sequence)
        if sequence % 2:
            with start_sequence(path, LIVE, trains[:1]) as file:
                file.swmr_mode = True
                for train in trains[1:]:
                    time.sleep(0.1)
                    add_train(file, LIVE, train)
                    last_train.value = train
        else:
            write_file(path, [LIVE], trains)
            last_train.value = trains[-1]
            time.sleep(0.1 * len(trains))


def read_for_ever(top: Path, known: list[Known], has_scratch: bool, seed: int, tally: Any) -> None:
    rng = random.Random(seed)
    others = [read_live, read_live, read_rewritten, read_log, *[replace_and_read] * has_scratch]
    while True:
        tally[LAST_SEEN] = time.monotonic()
        chosen, other = rng.choice(known) if rng.random() < 0.9 else None, rng.choice(others)
        try:
            what, got, wanted = read_known(top, chosen, rng) if chosen else other(top, rng)
        except OSError as error:
            tally[ERRORS] += 1
            if error.errno not in (errno.EIO, errno.ESTALE):
                note_wrong(tally, str(error))
            elif not (chosen and chosen.path.startswith("faulty/")):
                tally[HARMED] += 1
                print("harmed:", chosen.path if chosen else other.__name__, error, file=sys.stderr)
            time.sleep(0.05)
            continue
        if got != wanted:
            note_wrong(tally, f"{what}: {len(got)} bytes differ from the {len(wanted)} due")
        tally[BYTES] += len(got)
        tally[READS] += 1


def read_known(top: Path, known: Known, rng: random.Random) -> tuple[str, bytes, bytes]:
    """Read part of a known file, and return its name, the bytes read and the right bytes."""
    trains, size = known.trains, known.truth.stat().st_size
    if trains and rng.random() < 0.02:
        listed = sorted({name.partition(".")[0] for name in os.listdir(top / known.path)})
        return (
            f"the listing of {known.path}",
            " ".join(listed).encode(),
            " ".join(map(str, trains)).encode(),
        )
    if trains and rng.random() < 0.7:
        index, length = rng.randrange(len(trains)), size // len(trains)
        path, offset, start = top / known.path / f"{trains[index]}.raw", 0, index * length
    else:
        path, offset = top / f"{known.path}.raw", rng.randrange(size)
        start, length = offset, rng.randrange(1, 4 * 2**20)
    with open(known.truth, "rb") as file:
        wanted = os.pread(file.fileno(), length, start)
    got = read_range(path, offset, length, mapped=not offset and rng.random() < 0.1)
    return f"{path} at {offset}", got, wanted


def read_live(top: Path, rng: random.Random) -> tuple[str, bytes, bytes]:
    """Read the latest train, or the end of a whole key, from the run that is being written."""
    key = rng.choice(LIVE.keys)
    path = top / "live" / LIVE.name / key.name
    latest = latest_live_train(top)
    if rng.random() < 0.5:
        got = (path / f"{latest}.raw").read_bytes()
        return f"{path}/{latest}.raw", got, expected(LIVE, key, latest).tobytes()
    values = np.load(io.BytesIO(Path(f"{path}.npy").read_bytes()))
    last = TRAINS[0] + len(values) // LIVE.count(0) - 1
    wanted = expected_whole(LIVE, key, range(max(last - 99, TRAINS[0]), last + 1))
    return f"{path}.npy", values[-len(wanted) :].tobytes(), wanted.tobytes()


def read_rewritten(top: Path, rng: random.Random) -> tuple[str, bytes, bytes]:
    """Read the file that is written anew, slowly. It may fail, but never mix two versions."""
    try:
        with open(top / REWRITTEN, "rb", buffering=0) as file:
            start = file.read(2**16)
            time.sleep(rng.random())
            got = start + file.read()
    except OSError as error:
        if error.errno not in (errno.EIO, errno.ESTALE, errno.ENOENT):
            raise
        got = b""
    return REWRITTEN, got, got[:1] * len(got)


def read_log(top: Path, rng: random.Random) -> tuple[str, bytes, bytes]:
    got = (top / LOG).read_bytes()
    return LOG, got, log_lines(0, 1 + len(got) // len(LOG_LINE % 0))[: max(len(got), 1)]


def replace_and_read(top: Path, rng: random.Random) -> tuple[str, bytes, bytes]:
    """Replace a scratch file by rename, as all readers do, and read whichever version is there."""
    draft, length = top / f"draft{os.getpid()}", 5000
    draft.write_bytes(rng.randbytes(1) * length)
    got = draft.rename(top / "state").read_bytes()
    return "state", got, (got[:1] or b"?") * length


def latest_live_train(top: Path) -> int:
    link = top / "live" / LIVE.name / LIVE.keys[0].name / "latest.raw"
    return int(os.readlink(link).removesuffix(".raw"))


def note_wrong(tally: Any, what: str) -> None:
    tally[WRONG] += 1
    print("wrong:", what, file=sys.stderr, flush=True)


def read_range(path: Path, offset: int, length: int, *, mapped: bool) -> bytes:
    with open(path, "rb") as file:
        try:
            if not mapped:
                file.seek(offset)
                return file.read(length)
            # Copied by the kernel, so that a failed page is an error here and not SIGBUS.
            with (
                mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as pages,
                open(os.memfd_create("copy"), "w+b") as copy,
            ):
                try:
                    written = os.write(copy.fileno(), pages)
                except OSError:
                    written = 0
                if written < len(pages):
                    raise OSError(errno.EIO, "a mapped page failed")
                return os.pread(copy.fileno(), length, 0)
        finally:
            # Or the kernel's cache would serve every read after the first.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


class Readers:
    def __init__(self, count: int, top: Path, known: list[Known], has_scratch: bool) -> None:
        self._processes = multiprocessing.get_context("fork")
        self._task = (top, known, has_scratch)
        self._started = 0
        self.tallies = [self._processes.RawArray("d", len(COLUMNS)) for _ in range(count)]
        self._running = [self._start(tally) for tally in self.tallies]

    def _start(self, tally: Any) -> Any:
        self._started += 1
        tally[LAST_SEEN] = time.monotonic()
        arguments = (*self._task, self._started, tally)
        process = self._processes.Process(target=read_for_ever, args=arguments, daemon=True)
        process.start()
        return process

    def replace(self, index: int) -> None:
        self._end([self._running[index]])
        self._running[index] = self._start(self.tallies[index])

    def total(self, column: int) -> int:
        return int(sum(tally[column] for tally in self.tallies))

    def longest_silence(self) -> float:
        return float(max(time.monotonic() - tally[LAST_SEEN] for tally in self.tallies))

    def close(self) -> None:
        self._end(self._running)

    @staticmethod
    def _end(processes: list[Any]) -> None:
        for process in processes:
            process.kill()
        for process in processes:
            process.join(HANG_SECONDS)
            assert process.exitcode is not None, "a killed reader hangs"


@contextlib.contextmanager
def writing(directory: Path) -> Iterator[Any]:
    """Run the writer, and yield a shared value that holds the last train that it wrote."""
    processes = multiprocessing.get_context("fork")
    last_train = processes.RawValue("q", TRAINS[0])
    process = processes.Process(target=write_for_ever, args=(directory, last_train), daemon=True)
    process.start()
    try:
        yield last_train
        assert process.is_alive(), "the writer has failed"
    finally:
        process.kill()
        process.join(HANG_SECONDS)


def inject(
    fault: str, rng: random.Random, run: Path, disk: Faulty, mount: Mount, readers: Readers
) -> None:
    name = rng.choice(sorted(os.listdir(run)))
    if fault == "passing error":
        code = rng.choice([errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN])
        on = rng.choice(["read", "open", "stat"])
        disk.fail(name, code, rng.randint(1, 4), on, after=rng.randrange(4))
    elif fault == "lasting error":
        disk.fail(name, errno.EACCES)
    elif fault == "block":
        disk.block(name)
    elif fault == "reader killed":
        readers.replace(rng.randrange(len(readers.tallies)))
    elif fault == "worker killed":
        with contextlib.suppress(psutil.Error, IndexError):
            rng.choice([p for p in mount.processes() if "-P" in p.cmdline()]).kill()
    else:
        os.replace(shutil.copy(run / name, run.parents[1] / "copy"), run / name)
        runfs("refresh", mount.path).check_returncode()


def descriptors_of(mount: Mount) -> set[tuple[str, str]]:
    found = set()
    for process in mount.processes():
        with contextlib.suppress(OSError):
            for entry in os.scandir(f"/proc/{process.pid}/fd"):
                with contextlib.suppress(OSError):
                    found.add((entry.path, os.readlink(entry.path)))
    return found


def measure(mount: Mount, input: Path) -> tuple[float, int, int]:
    """Return the MiB of all the mount's processes, their descriptors, and those on input files."""
    memory = 0
    for process in mount.processes():
        with contextlib.suppress(psutil.Error, OSError):
            memory += process.memory_full_info().pss
    # One pass can count both a file and the one that took its place.
    targets = [target for _, target in descriptors_of(mount) & descriptors_of(mount)]
    on_files = sum(target.startswith(f"{input}/") and ".h5" in target for target in targets)
    return memory / 2**20, len(targets), on_files


def soak(directory: Path, args: argparse.Namespace) -> bool:
    minutes, count, threads = args.minutes, args.readers, args.threads
    input, truth = directory / "input", directory / "truth"
    truth.mkdir()
    known = write_input(input, truth)
    time.sleep(1)  # until --watch takes the last file for finished
    options = f"memory={MEMORY_MIB}M,max_open_files={MAX_OPEN_FILES},io_timeout={IO_TIMEOUT}"
    options += f",watch={WATCH}" + (f",threads={threads}" if threads else "")
    scratch = ["--scratch", directory / "scratch"] if args.scratch else []
    rng, (weights, pause) = random.Random(1), DENSE if args.dense else USUAL
    faults: collections.Counter[str] = collections.Counter()
    samples, lags, silence, slowest = [], [], 0.0, 0.0
    with (
        contextlib.redirect_stdout(io.StringIO()),  # the mount's log, a line for each fault
        faulty(input, directory / "disk") as disk,
        mounted(disk.path, directory / "mnt", "-o", options, "--no-cache", *scratch) as mount,
        contextlib.ExitStack() as last,
    ):
        # Only of a file that it has once read does runfs know the trains.
        for each in known:
            os.stat(mount.path / f"{each.path}.raw")
        readers = Readers(count, mount.path, known, args.scratch)
        last.callback(readers.close)
        last_train = last.enter_context(writing(input / "live"))
        last.callback(disk.heal)
        end = time.monotonic() + 60 * minutes
        while time.monotonic() < end and silence < HANG_SECONDS:
            started, (fault,) = time.monotonic(), rng.choices(FAULTS, weights)
            inject(fault, rng, input / "faulty", disk, mount, readers)
            slowest = max(slowest, time.monotonic() - started)
            faults[fault] += 1
            if faults.total() % 20 == 0:
                disk.heal()
                with contextlib.suppress(OSError):  # the readers count such failures
                    due = last_train.value
                    lags.append(max(0, due - latest_live_train(mount.path)))
            samples.append(measure(mount, disk.path))
            silence = max(silence, readers.longest_silence())
            time.sleep(pause)
        written = last_train.value - TRAINS[0]
        for line in mount.log().splitlines():
            if not any(word in line for word in ("faulty", REWRITTEN, " INFO ")):
                print(line, file=sys.stderr)  # why a reader was harmed

    memory, descriptors, on_input = zip(*samples, strict=True)
    fifth = max(1, len(samples) // 5)

    def trend(values: tuple[float, ...]) -> str:
        early, late = (
            statistics.median(values[fifth : 2 * fifth]),
            statistics.median(values[-fifth:]),
        )
        return f"{early:.0f} in the second fifth, {late:.0f} in the last, {max(values):.0f} at most"

    print(f"{count} readers for {minutes:g} min; -o {options}")
    print("faults:", ", ".join(f"{n} {fault}" for fault, n in faults.most_common()))
    print(f"checked: {readers.total(BYTES) / 1e9:.1f} GB in {readers.total(READS)} reads")
    print(f"wrong: {readers.total(WRONG)}; failed with an error: {readers.total(ERRORS)}")
    print(f"errors in runs that no fault touched: {readers.total(HARMED)}")
    lag = max(lags, default=0)
    print(f"the writer added {written} trains; the mount was at most {lag} behind")
    print(f"longest wait of a reader: {silence:.1f} s; longest refresh: {slowest:.1f} s")
    print(f"memory (PSS, MiB): {trend(memory)}")
    print(f"descriptors: {trend(descriptors)}; on the input: {max(on_input)} at most")
    within_bounds = max(memory) <= MEMORY_MIB + 200 and max(on_input) <= MAX_OPEN_FILES
    is_prompt = silence < HANG_SECONDS and lag < 10 * HANG_SECONDS
    return within_bounds and is_prompt and not readers.total(WRONG) + readers.total(HARMED)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--readers", type=int, default=32)
    parser.add_argument("--threads", type=int, help="the mount's, as on a machine of more CPUs")
    parser.add_argument("--dense", action="store_true", help="more blocked files and refreshes")
    parser.add_argument("--scratch", action="store_true", help="readers also write and rename")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="runfs-soak-") as directory:
        passed = soak(Path(directory), args)
    print("passed" if passed else "FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
