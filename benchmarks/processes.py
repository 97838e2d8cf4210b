"""The mounts and scripts that the targets time, as child processes whose memory can be watched."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.usage import Usage
from vfs.base.errors import RunfsError
from vfs.bench.processes import (
    RUNFS,
    TimedMount,
    child,
    last_line,
    last_logged,
    mount_arguments,
    temporary_mount,
)

_command: Sequence[str] = RUNFS


def runfs_command(*arguments: str) -> list[str]:
    """Return a command line for the runfs that is being measured."""
    return [*_command, *arguments]


@contextlib.contextmanager
def using_runfs(command: Sequence[str]) -> Iterator[None]:
    """Measure another runfs, such as an earlier release's, within the `with` block."""
    global _command
    before, _command = _command, command
    try:
        yield
    finally:
        _command = before


def runfs_mount(
    input: Path, *options: str, usage: Usage | None = None
) -> contextlib.AbstractContextManager[TimedMount]:
    """Mount the input afresh, and record the mount's memory and open files in `usage`."""
    return temporary_mount(runfs_command(*mount_arguments(input, *options)), _watcher(usage))


def slow_mount(directory: Path, seconds: float) -> contextlib.AbstractContextManager[TimedMount]:
    """Mount a directory so that each open, and each read that isn't cached, waits so long."""
    return temporary_mount(
        [sys.executable, "-m", "benchmarks.slow_disk", str(seconds), str(directory)]
    )


def output_of(command: Sequence[str | Path], **options: Any) -> bytes:
    options.setdefault("stdout", subprocess.PIPE)
    environment = os.environ | {"LC_ALL": "C"}
    with child(command, stderr=subprocess.PIPE, env=environment, **options) as process:
        output, errors = process.communicate()
    if process.returncode:
        raise RunfsError(f"{command[0]} failed: {last_line(errors)}")
    return output or b""


def script_answer(script: str, *arguments: object, usage: Usage | None = None) -> tuple[float, str]:
    """Return the seconds until a fresh Python prints its first line, and that line.

    The script is kept alive after that, so that its memory can be read and its exit isn't timed.
    """
    source = f"{script}\nimport sys\nsys.stdout.flush()\nsys.stdin.read()"
    command = [sys.executable, "-c", source, *map(str, arguments)]
    with tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        with (
            child(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors) as process,
            _watcher(usage)(process.pid),
        ):
            assert process.stdout
            line = process.stdout.readline()
            seconds = time.perf_counter() - started
        if not line:
            raise RunfsError(f"the script failed: {last_logged(errors)}")
    return seconds, line.decode().strip()


def _watcher(usage: Usage | None) -> Callable[[int], contextlib.AbstractContextManager[object]]:
    return usage.watching if usage else contextlib.nullcontext
