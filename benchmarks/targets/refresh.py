"""The target for a refresh of a mount that is in heavy use."""

import contextlib
import os
import random
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.bench import Bench, Row, at_most, verify
from benchmarks.data.runs import ControlRun, train_ids
from benchmarks.processes import output_of, runfs_command, runfs_mount
from benchmarks.registry import target
from vfs.base.errors import RunfsError
from vfs.bench.processes import child, temporary_directory

_READERS = 32
_LEAD_SECONDS = 1.5
# It ends at a wrong byte or an error.
_READER = 'while xargs cat < "$0" | cmp - "$0.expected"; do :; done'


@target("refresh")
def refresh(bench: Bench) -> Iterator[Row]:
    """Time `runfs refresh` while 32 processes read."""
    run = ControlRun(1, bench.scaled(100, 2) + 1, 500, 1, 1)
    *first, last = sorted(bench.data(run).iterdir())
    ids, key = train_ids(0, run.trains - run.trains_per_file), f"{run.source(0)}/{run.key()}"
    values = run.expected(0, ids)

    def seconds(work: Path) -> float:
        input = work / "input"
        input.mkdir()
        for file in first:
            os.link(file, input / file.name)
        with runfs_mount(input) as mount, contextlib.ExitStack() as stack:
            os.listdir(mount.path / key)
            readers = []
            for number in range(_READERS):
                rows = random.Random(number).sample(range(len(ids)), min(len(ids), 2000))
                names = work / str(number)
                names.write_text("".join(f"{i}.raw\n" for i in ids[rows]))
                values[rows].tofile(f"{names}.expected")
                command = ["sh", "-c", _READER, str(names)]
                start = child(command, cwd=mount.path / key, stdout=subprocess.DEVNULL)
                readers.append(stack.enter_context(start))
            time.sleep(_LEAD_SECONDS)
            os.link(last, input / last.name)
            command = runfs_command("refresh", str(mount.path))
            took = bench.seconds(partial(output_of, command))
            new = train_ids(run.trains - 1, 1)
            path = mount.path / key / f"{new[0]}.txt"
            verify(path, float(path.read_bytes()), run.expected(0, new)[0])
            if any(reader.poll() is not None for reader in readers):
                raise RunfsError(f"{mount.path}: a reader failed, so no figure is given")
        return took

    times = []
    for _ in range(bench.repeats):
        with temporary_directory(bench.directory) as work:
            times.append(seconds(work))
    label = f"a refresh amid {_READERS} readers, in a listed key of {len(ids):,} trains"
    yield Row(label, "the bound", "s", times, [2], at_most(1))
