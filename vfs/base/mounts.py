"""Finding mounts in the kernel's table, which always answers, and asking a mount's daemon."""

import contextlib
import errno
import json
import os
import re
import shutil
import stat
import subprocess
import threading
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from vfs.base.errors import RunfsError, UsageError, cause_of
from vfs.base.paths import is_within

T = TypeVar("T")

FS_TYPE = "fuse.runfs"
READ_AHEAD_KIB = 1024  # the most that one request can carry
_RESOLVE_SECONDS = 1.0
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

STATUS_NAME = ".runfs-status"
REFRESH_NAME = ".runfs-refresh"


class Mount(NamedTuple):
    """A line of the kernel's table of mounts."""

    device: str
    mountpoint: str
    fs_type: str
    source: str
    owner: int | None = None  # of a FUSE mount


def _unescape(field: bytes) -> str:
    return os.fsdecode(re.sub(rb"\\([0-3][0-7]{2})", lambda m: bytes([int(m[1], 8)]), field))


def _parse(line: bytes) -> Mount:
    fields = line.rstrip(b"\n").split(b" ")
    device, mountpoint, fs_type, source = (_unescape(fields[i]) for i in (2, 4, -3, -2))
    owner = re.search(rb"\buser_id=(\d+)", fields[-1])
    return Mount(device, mountpoint, fs_type, source, int(owner[1]) if owner else None)


def all_mounts(process: int | str = "self") -> list[Mount]:
    with open(f"/proc/{process}/mountinfo", "rb") as table:
        return [_parse(line) for line in table]


def mount_at(mountpoint: str) -> Mount | None:
    """Return the topmost mount at a path that `canonical` gave, or None."""
    return next((m for m in reversed(all_mounts()) if m.mountpoint == mountpoint), None)


def widen_read_ahead(mount: Mount) -> None:
    """Have the kernel ask a FUSE mount for more bytes at a time. Only root may do this."""
    knob = f"/sys/class/bdi/{mount.device}/read_ahead_kb"
    with contextlib.suppress(OSError), open(knob, "w") as setting:
        setting.write(str(READ_AHEAD_KIB))


def canonical(mountpoint: str) -> str:
    """Resolve the links in a mount point without touching the mount, which may be dead or stuck."""
    if not mountpoint:
        raise UsageError("MOUNTPOINT is empty; give a directory")
    parent, name = os.path.split(mountpoint.rstrip("/"))
    path = os.path.normpath(os.path.join(os.path.realpath(parent), name))
    return path if name and mount_at(path) else os.path.realpath(mountpoint)


def within(timeout: float, call: Callable[[], T]) -> T | None:
    """Return the result of `call`, or None if it takes longer than the timeout."""
    found: list[T] = []
    thread = threading.Thread(target=lambda: found.append(call()), daemon=True)
    thread.start()
    thread.join(timeout)
    return found[0] if found else None


def real_path(path: str, timeout: float) -> str | None:
    return within(timeout, lambda: os.path.realpath(path))


def spellings(path: str) -> tuple[str, str]:
    """Return the path as given, and with its links resolved if the filesystem answers quickly."""
    return path, real_path(path, _RESOLVE_SECONDS) or path


def mount_holding(path: str) -> Mount | None:
    """Return the mount that a resolved path lies in."""
    holding = [m for m in reversed(all_mounts()) if is_within(path, m.mountpoint)]
    return max(holding, key=lambda m: len(m.mountpoint), default=None)


def runfs_mount_holding(path: str) -> Mount:
    """Return the runfs mount that a path lies in, or raise RunfsError."""
    path = canonical(path)
    mount = mount_holding(path)
    if mount is None or mount.fs_type != FS_TYPE:
        raise RunfsError(f"{path}: not a runfs mount; findmnt -t {FS_TYPE} lists them")
    return mount


def fusermount() -> str:
    """Return the path of fusermount3.

    A set-user-ID copy is preferred, because conda puts one on PATH that can't mount.
    """
    places = [*os.get_exec_path(), *_SYSTEM_PATH.split(":")]
    candidates = (shutil.which("fusermount3", path=place) for place in places)
    found = [program for program in candidates if program]
    if not found:
        raise RunfsError("fusermount3 is not installed; install the fuse3 package")
    return max(found, key=lambda program: os.stat(program).st_mode & stat.S_ISUID)


def detach(mountpoint: str) -> None:
    """Unmount at once; files that are open stay readable until they are closed."""
    command = [fusermount(), "-u", "-z", "--", mountpoint]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    # After a daemon's death, its own fusermount3 may get there first.
    if done.returncode and mount_at(mountpoint):
        raise RunfsError(f"{mountpoint}: can't unmount: {done.stderr.strip()}")


def ask_mount(mountpoint: str, name: str) -> dict[str, Any]:
    """Read one of a mount's control files, and return the daemon's JSON answer."""
    mountpoint = runfs_mount_holding(mountpoint).mountpoint
    try:
        with open(os.path.join(mountpoint, name), "rb") as file:
            answer: dict[str, Any] = json.load(file)
    except OSError as error:
        remedies = {
            errno.EACCES: "run this as the user who mounted it",
            errno.ENOTCONN: "its daemon has ended, so mount it again",
        }
        remedy = remedies.get(error.errno or 0, "see the mount's log")
        raise RunfsError(f"{mountpoint}: {cause_of(error)}; {remedy}") from None
    return answer
