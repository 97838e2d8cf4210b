"""Run the command and mount with it, leaving no mount or process behind."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

COMMAND = (sys.executable, "-m", "vfs")
TIMEOUT = 60


def runfs(*args, command=COMMAND, **options):
    """Run the command. Output is captured as text, unless `options` of subprocess.run differ."""
    defaults = {"timeout": TIMEOUT, "text": True}
    if not options.get("capture_output"):
        defaults |= {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    if "input" not in options:
        defaults["stdin"] = subprocess.DEVNULL
    return subprocess.run([*command, *map(str, args)], **defaults | options)


def unavailable(reason):
    """Skip the test; in CI, where everything must run, fail it."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def need_program(name):
    """The program's path."""
    return shutil.which(name) or unavailable(f"{name} is not installed")


def need_fuse():
    need_program("fusermount3")
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        unavailable("/dev/fuse is missing or closed to this user")


def wait_until(condition, what, timeout=20):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.02)
    return result


def mount_points():
    """From the kernel's table, which a dead or stuck mount can't block."""
    lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    return [
        os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda m: bytes([int(m[1], 8)]), line.split(b" ")[4]))
        for line in lines
    ]


def is_mounted(path):
    path = Path(path).absolute()
    return str(path.parent.resolve() / path.name) in mount_points()


def detach(path):
    """Clear a mount point without help from runfs."""
    if is_mounted(path):
        subprocess.run(["fusermount3", "-uz", str(path)], capture_output=True, timeout=TIMEOUT)


def is_running(process):
    # Where nothing reaps orphans, as in many containers, a daemon ends as a zombie.
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def find_daemon(*arguments):
    """The topmost Python process that has all `arguments` in its command line, or None."""
    wanted = set(map(str, arguments))
    found = {
        process.pid: process
        for process in psutil.process_iter(["cmdline", "ppid", "name"])
        if wanted <= set(process.info["cmdline"] or ())
        and not process.info["name"].startswith("fusermount")
    }
    return next((p for p in found.values() if p.info["ppid"] not in found), None)


@dataclass
class Mount:
    path: Path
    stderr: str
    log_file: Path
    daemon: psutil.Process
    expect_traceback: bool = False

    @property
    def pid(self):
        return self.daemon.pid

    def log(self):
        return self.log_file.read_text(errors="replace") if self.log_file.exists() else ""

    def processes(self):
        """The daemon and all its descendants."""
        try:
            return [self.daemon, *self.daemon.children(recursive=True)]
        except psutil.NoSuchProcess:
            return []


def wait_or_kill(processes, timeout=20):
    """Return those that had to be killed."""
    with contextlib.suppress(AssertionError):
        wait_until(lambda: not any(map(is_running, processes)), "the daemon to end", timeout)
    survivors = list(filter(is_running, processes))
    for process in survivors:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    return survivors


@contextlib.contextmanager
def mounted(input, mountpoint, *options, expect_traceback=False, command=COMMAND, **run_options):
    """Mount `input`, creating `mountpoint` if need be, and yield a `Mount`.

    The test fails if the daemon outlives the mount, or logs a traceback that wasn't expected.
    `run_options` (env, cwd, ...) go to subprocess.run.
    """
    need_fuse()
    path = Path(mountpoint).absolute()
    path.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="runfs-log-") as directory:
        log_file = Path(directory, "mount.log")
        mount = None
        try:
            arguments = (input, path, "--log-file", log_file, *options)
            result = runfs(*arguments, command=command, **run_options)
            assert result.returncode == 0, f"mounting exited {result.returncode}: {result.stderr}"
            daemon = find_daemon(path, log_file)
            assert daemon, f"no process serves {path}"
            mount = Mount(path, result.stderr, log_file, daemon, expect_traceback)
            yield mount
        finally:
            processes = mount.processes() if mount else []
            detach(path)
            if mount is None and (daemon := find_daemon(path, log_file)):
                processes = [daemon]
            survivors = wait_or_kill(processes)
            log = mount.log() if mount else ""
            if log:
                print(f"--- log of {path}\n{log}")  # pytest shows it for a failed test
        assert not survivors, f"processes outlived the mount: {survivors}"
        assert mount.expect_traceback or "Traceback" not in log, f"the mount logged a bug:\n{log}"
