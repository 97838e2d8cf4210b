"""Mounts and scripts as child processes, which end with their `with` block whatever happens."""

import contextlib
import importlib
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from vfs.base.errors import RunfsError
from vfs.base.mounts import detach, mount_at

RUNFS = (sys.executable, "-m", "vfs")
MOUNT_SECONDS = 3600  # indexing the largest runs on slow storage takes minutes
_END_SECONDS = 20
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Skipped(Exception):
    """Something optional is missing here."""


class TimedMount(NamedTuple):
    """A mount that is up, and when its command was started."""

    path: Path
    started: float  # `time.perf_counter` just before the command


def extra_data() -> Any:
    try:
        return importlib.import_module("extra_data")
    except ImportError:
        raise Skipped("EXtra-data is not installed (pip install extra-data)") from None


def bindfs_program() -> str:
    program = shutil.which("bindfs")
    if program is None:
        raise Skipped("bindfs is not installed (apt-get install bindfs)")
    return program


def mount_arguments(input: Path, *options: str) -> list[str]:
    """Return the arguments that make runfs mount the input in the foreground.

    The index cache is off unless the options name one, so that each mount starts from nothing.
    """
    has_cache = any(option.startswith("--cache-dir") for option in options)
    cache = [] if has_cache else ["--no-cache"]
    return ["mount", "-f", *options, *cache, str(input)]


def runfs_mount(input: Path, *options: str) -> contextlib.AbstractContextManager[TimedMount]:
    return temporary_mount([*RUNFS, *mount_arguments(input, *options)])


def bindfs_mount(directory: Path, *further: str) -> contextlib.AbstractContextManager[TimedMount]:
    options = ["-f", "-r", "--multithreaded", "--no-allow-other", *further]
    return temporary_mount([bindfs_program(), *options, str(directory)])


@contextlib.contextmanager
def child(command: Sequence[str | Path], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """Run a process until the `with` block ends.

    It has a session of its own, so that Ctrl-C reaches only us and we can end things in order.
    """
    options.setdefault("stdin", subprocess.DEVNULL)
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with uninterrupted():
                _end(process)


@contextlib.contextmanager
def temporary_directory(parent: Path | None = None) -> Iterator[Path]:
    path = Path(tempfile.mkdtemp(prefix="runfs-bench-", dir=parent)).absolute()
    try:
        yield path
    finally:
        with uninterrupted():
            shutil.rmtree(path)


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back Ctrl-C until a clean-up is through."""
    held: list[int] = []
    handlers = {n: signal.signal(n, lambda number, _: held.append(number)) for n in ENDING_SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if held:
            signal.raise_signal(held[0])


@contextlib.contextmanager
def temporary_mount(
    command: Sequence[str],
    watch: Callable[[int], contextlib.AbstractContextManager[object]] = contextlib.nullcontext,
) -> Iterator[TimedMount]:
    """Run a FUSE command on a new mount point, which is added as its last argument.

    `watch` is entered with the process ID as soon as the command has started.
    """
    # A directory of its own, removed with rmdir: nothing recursive ever runs over a mount point.
    mountpoint = os.path.realpath(tempfile.mkdtemp(prefix="runfs-bench-mount-"))
    try:
        with tempfile.TemporaryFile() as log:
            started = time.perf_counter()
            with child([*command, mountpoint], stdout=log, stderr=log) as process:
                try:
                    with watch(process.pid):
                        _wait_for_mount(process, mountpoint, log)
                        yield TimedMount(Path(mountpoint), started)
                finally:
                    with uninterrupted(), contextlib.suppress(subprocess.TimeoutExpired):
                        if mount_at(mountpoint):
                            detach(mountpoint)
                            process.wait(2)
    finally:
        with uninterrupted():
            if mount_at(mountpoint):  # it came up while we were ending it
                detach(mountpoint)
            os.rmdir(mountpoint)


def _wait_for_mount(process: "subprocess.Popen[bytes]", mountpoint: str, log: IO[bytes]) -> None:
    deadline = time.monotonic() + MOUNT_SECONDS
    with open("/proc/self/mountinfo", "rb") as table:
        changes = select.poll()
        changes.register(table, select.POLLPRI)  # wakes us at once, and costs no CPU till then
        while not mount_at(mountpoint):
            if process.poll() is not None:
                raise RunfsError(last_logged(log).removeprefix("runfs: "))
            if time.monotonic() > deadline:
                raise RunfsError(f"{mountpoint}: no mount after {MOUNT_SECONDS} s")
            changes.poll(200)
    os.statvfs(mountpoint)  # returns once the mount answers


def _end(process: "subprocess.Popen[bytes]") -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            os.killpg(process.pid, number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_END_SECONDS)


def last_logged(log: IO[bytes]) -> str:
    log.seek(0)
    return last_line(log.read())


def last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2] or "it gave no reason"
