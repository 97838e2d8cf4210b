"""Many readers check every byte from one mount while its input fails, blocks and is replaced,
and while readers and h5py workers are killed. Exits 1 on a wrong byte, a hang or a broken bound.
"""

import argparse
import collections
import contextlib
import errno
import io
import mmap
import multiprocessing
import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from tests.support.faulty import Faulty, faulty
from tests.support.mounts import Mount, mounted, runfs
from tests.support.runs import Key, Source, expected_whole, write_run

MEMORY_MIB, MAX_OPEN_FILES, IO_TIMEOUT = 128, 32, 3
HANG_SECONDS = 60
TRAINS, TRAINS_PER_FILE = range(3_000_000_000, 3_000_000_384), 8
FRAME = (256, 256)
DETECTOR = Source(
    "SOAK/DET/0:xtdf",
    [
        Key("image.plain", "u2", FRAME, chunks=(1, *FRAME)),
        Key("image.gzip", "f4", FRAME, chunks=(1, *FRAME), compression=1, shuffle=True),
        Key("image.tiled", "u2", FRAME, chunks=(4, 64, 100), fletcher32=True),
        Key("image.lzf", "u2", FRAME, chunks=(1, *FRAME), compression="lzf"),
        Key("image.number", "u8"),
    ],
    counts=2,
)
BYTES, READS, ERRORS, WRONG, LAST_SEEN = range(5)


def read_for_ever(top: Path, truth: Path, seed: int, tally: Any) -> None:
    rng = random.Random(seed)
    while True:
        tally[LAST_SEEN] = time.monotonic()
        key = rng.choice(DETECTOR.keys).name
        with open(truth / key, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            if rng.random() < 0.3:
                path, offset = top / f"{key}.raw", rng.randrange(size)
                start, length = offset, rng.randrange(1, 4 * 2**20)
            else:
                index, length = rng.randrange(len(TRAINS)), size // len(TRAINS)
                path, offset, start = top / key / f"{TRAINS[index]}.raw", 0, index * length
            wanted = os.pread(file.fileno(), length, start)
        try:
            if rng.random() < 0.02 and (listed := len(os.listdir(top / key))) != len(TRAINS):
                note_wrong(tally, f"{key}: {listed} trains are listed")
            got = read_range(path, offset, length, mapped=not offset and rng.random() < 0.1)
        except OSError as error:
            tally[ERRORS] += 1
            if error.errno not in (errno.EIO, errno.ESTALE):
                note_wrong(tally, str(error))
            time.sleep(0.05)
            continue
        if got != wanted:
            note_wrong(
                tally, f"{path}: {len(got)} bytes at {offset} differ from the {len(wanted)} due"
            )
        tally[BYTES] += len(got)
        tally[READS] += 1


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
    def __init__(self, count: int, top: Path, truth: Path) -> None:
        self._processes = multiprocessing.get_context("fork")
        self._paths = (top, truth)
        self._started = 0
        self.tallies = [self._processes.RawArray("d", 5) for _ in range(count)]
        self._running = [self._start(tally) for tally in self.tallies]

    def _start(self, tally: Any) -> Any:
        self._started += 1
        tally[LAST_SEEN] = time.monotonic()
        arguments = (*self._paths, self._started, tally)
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


def inject(rng: random.Random, run: Path, disk: Faulty, mount: Mount, readers: Readers) -> str:
    name = rng.choice(sorted(os.listdir(run)))
    fault = rng.choices(
        ["passing error", "lasting error", "block", "reader killed", "worker killed", "replaced"],
        [10, 2, 2, 6, 1, 0.5],
    )[0]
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
        os.replace(shutil.copy(run / name, run.parent / "copy"), run / name)
        runfs("refresh", mount.path).check_returncode()
    return fault


def measure(mount: Mount, input: Path) -> tuple[float, int, int]:
    """MiB of all the mount's processes, their descriptors, and those on the input."""
    memory, targets = 0, []
    for process in mount.processes():
        with contextlib.suppress(psutil.Error, OSError):
            memory += process.memory_full_info().pss
            for entry in os.scandir(f"/proc/{process.pid}/fd"):
                with contextlib.suppress(OSError):
                    targets.append(os.readlink(entry.path))
    return memory / 2**20, len(targets), sum(t.startswith(f"{input}/") for t in targets)


def soak(directory: Path, minutes: float, count: int, threads: int | None) -> bool:
    run, truth = directory / "run", directory / "truth"
    write_run(run, [DETECTOR], TRAINS, trains_per_file=TRAINS_PER_FILE)
    truth.mkdir()
    for key in DETECTOR.keys:
        expected_whole(DETECTOR, key, TRAINS).tofile(truth / key.name)
    options = f"memory={MEMORY_MIB}M,max_open_files={MAX_OPEN_FILES},io_timeout={IO_TIMEOUT}"
    options += f",threads={threads}" if threads else ""
    rng = random.Random(1)
    faults: collections.Counter[str] = collections.Counter()
    samples, silence, slowest = [], 0.0, 0.0
    with (
        contextlib.redirect_stdout(io.StringIO()),  # the mount's log, a line for each fault
        faulty(run, directory / "disk") as disk,
        mounted(disk.path, directory / "mnt", "-o", options, "--no-cache") as mount,
        contextlib.closing(Readers(count, mount.path / DETECTOR.name, truth)) as readers,
        contextlib.ExitStack() as last,
    ):
        last.callback(disk.heal)
        end = time.monotonic() + 60 * minutes
        while time.monotonic() < end and silence < HANG_SECONDS:
            started = time.monotonic()
            faults[inject(rng, run, disk, mount, readers)] += 1
            slowest = max(slowest, time.monotonic() - started)
            if faults.total() % 20 == 0:
                disk.heal()
            samples.append(measure(mount, disk.path))
            silence = max(silence, readers.longest_silence())
            time.sleep(0.4)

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
    print(f"longest wait of a reader: {silence:.1f} s; longest refresh: {slowest:.1f} s")
    print(f"memory (PSS, MiB): {trend(memory)}")
    print(f"descriptors: {trend(descriptors)}; on the input: {max(on_input)} at most")
    within_bounds = max(memory) <= MEMORY_MIB + 200 and max(on_input) <= MAX_OPEN_FILES
    return within_bounds and silence < HANG_SECONDS and not readers.total(WRONG)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--readers", type=int, default=32)
    parser.add_argument("--threads", type=int, help="the mount's, as on a machine of more CPUs")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="runfs-soak-") as directory:
        passed = soak(Path(directory), args.minutes, args.readers, args.threads)
    print("passed" if passed else "FAILED")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
