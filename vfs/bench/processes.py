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
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

from vfs.base.errors import RunfsError
from vfs.base.mounts import detach, mount_at
from vfs.bench.usage import Usage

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


def runfs_mount(
    input: Path, *options: str, usage: Usage | None = None
) -> contextlib.AbstractContextManager[TimedMount]:
    """With no index cache unless the options name one, so that each mount starts from nothing."""
    has_cache = any(option.startswith("--cache-dir") for option in options)
    cache = [] if has_cache else ["--no-cache"]
    command = [sys.executable, "-m", "vfs", "mount", "-f", *options, *cache, str(input)]
    return _mount(command, usage)


def bindfs_mount(directory: Path, *further: str) -> contextlib.AbstractContextManager[TimedMount]:
    options = ["-f", "-r", "--multithreaded", "--no-allow-other", *further]
    return _mount([bindfs_program(), *options, str(directory)], None)


def slow_mount(directory: Path, seconds: float) -> contextlib.AbstractContextManager[TimedMount]:
    """On which each open, and each read that the kernel's cache lacks, waits so long."""
    return _mount([sys.executable, "-m", "vfs.bench.slow_disk", str(seconds), str(directory)], None)


@contextlib.contextmanager
def child(command: Sequence[str | Path], **options: Any) -> Iterator["subprocess.Popen[bytes]"]:
    """In a session of its own: Ctrl-C reaches only us, and we end things in order."""
    options.setdefault("stdin", subprocess.DEVNULL)
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with uninterrupted():
                _end(process)


def output_of(command: Sequence[str | Path], **options: Any) -> bytes:
    options.setdefault("stdout", subprocess.PIPE)
    environment = os.environ | {"LC_ALL": "C"}
    with child(command, stderr=subprocess.PIPE, env=environment, **options) as process:
        output, errors = process.communicate()
    if process.returncode:
        raise RunfsError(f"{command[0]} failed: {_last_line(errors)}")
    return output or b""


def script_answer(script: str, *arguments: object, usage: Usage | None = None) -> tuple[float, str]:
    """The seconds until a fresh Python prints its first line, and that line.

    The script is kept alive after that, so that its memory can be read and its exit isn't timed.
    """
    source = f"{script}\nimport sys\nsys.stdout.flush()\nsys.stdin.read()"
    command = [sys.executable, "-c", source, *map(str, arguments)]
    with tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        with (
            child(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors) as process,
            _watched(process, usage),
        ):
            assert process.stdout
            line = process.stdout.readline()
            seconds = time.perf_counter() - started
        if not line:
            raise RunfsError(f"the script failed: {_last_logged(errors)}")
    return seconds, line.decode().strip()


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
def _mount(command: list[str], usage: Usage | None) -> Iterator[TimedMount]:
    # A directory of its own, removed with rmdir: nothing recursive ever runs over a mount point.
    mountpoint = os.path.realpath(tempfile.mkdtemp(prefix="runfs-bench-mount-"))
    try:
        with tempfile.TemporaryFile() as log:
            started = time.perf_counter()
            with child([*command, mountpoint], stdout=log, stderr=log) as process:
                try:
                    with _watched(process, usage):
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
                raise RunfsError(_last_logged(log).removeprefix("runfs: "))
            if time.monotonic() > deadline:
                raise RunfsError(f"{mountpoint}: no mount after {MOUNT_SECONDS} s")
            changes.poll(200)
    os.statvfs(mountpoint)  # returns once the mount answers


def _watched(
    process: "subprocess.Popen[bytes]", usage: Usage | None
) -> contextlib.AbstractContextManager[None]:
    return usage.watching(process.pid) if usage else contextlib.nullcontext()


def _end(process: "subprocess.Popen[bytes]") -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            os.killpg(process.pid, number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_END_SECONDS)


def _last_logged(log: IO[bytes]) -> str:
    log.seek(0)
    return _last_line(log.read())


def _last_line(output: bytes) -> str:
    return output.decode(errors="replace").strip().rpartition("\n")[2] or "it gave no reason"
