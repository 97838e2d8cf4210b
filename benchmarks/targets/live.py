"""Targets for following a run while it is written."""

import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import Bench, Row, at_most, verify
from benchmarks.data.runs import ControlRun, train_ids
from benchmarks.processes import runfs_mount
from benchmarks.registry import target
from benchmarks.usage import cpu_seconds
from vfs.base.errors import RunfsError
from vfs.base.mounts import STATUS_NAME, ask_mount
from vfs.bench.processes import temporary_directory

_GIVE_UP_SECONDS = 120


@target("watch")
def watch(bench: Bench) -> Iterator[Row]:
    """Time how soon `--watch` shows a new file, and its CPU use while idle."""
    interval, sequences = 5 * min(max(bench.scale, 0.3), 1), bench.scaled(500, 2)
    run = ControlRun(4, sequences + bench.repeats, 10, 1, 1)
    files = sorted(bench.data(run).iterdir())
    late = files[sequences : run.sequences]  # the last of the first aggregator's
    delays, loads = [], []
    with temporary_directory(bench.directory) as input:
        for file in set(files) - set(late):
            os.link(file, input / file.name)
        with runfs_mount(input, f"--watch={interval}") as mount:
            pid = ask_mount(str(mount.path), STATUS_NAME)["pid"]
            _wait_for_sequence(mount.path, run, sequences - 1)
            for number, file in enumerate(late, sequences):
                before = cpu_seconds(pid)
                time.sleep(interval)
                loads.append(100 * (cpu_seconds(pid) - before) / interval)
                # The worst moment: a look has just missed the file.
                since = ask_mount(str(mount.path), STATUS_NAME)["watch"]["seconds_since_look"]
                time.sleep((interval - since + 0.1) % interval)
                shutil.copyfile(file, input / file.name)
                finished = time.perf_counter()
                _wait_for_sequence(mount.path, run, number)
                delays.append(time.perf_counter() - finished)
    work = f"{run.aggregators * sequences:,} files watched every {interval:g} s"
    bound = [interval + 2]
    yield Row(f"{work}: a new file's delay", "the interval + 2 s", "s", delays, bound, at_most(1))
    yield Row(f"{work}: CPU while unchanged", "the bound", "%", loads, [2], at_most(1))


def _wait_for_sequence(root: Path, run: ControlRun, number: int) -> None:
    ids = train_ids(number * run.trains_per_file, 1)
    path = root / run.source(0) / run.key() / f"{ids[0]}.txt"
    deadline = time.monotonic() + _GIVE_UP_SECONDS
    while not path.exists():
        if time.monotonic() > deadline:
            raise RunfsError(f"{path}: not there after {_GIVE_UP_SECONDS} s")
        time.sleep(0.02)
    verify(path, float(path.read_bytes()), run.expected(0, ids)[0])
