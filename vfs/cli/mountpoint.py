"""Making sure that a mount point can be used, so that a script may simply mount again."""

import contextlib
import errno
import hashlib
import os
import re
import socket
import stat
import time
from collections.abc import Iterator
from itertools import islice

from vfs.base.errors import RunfsError, cause_of, one_line
from vfs.base.mounts import (
    FS_TYPE,
    STATUS_NAME,
    Mount,
    all_mounts,
    ask_mount,
    detach,
    mount_at,
    spellings,
    within,
)
from vfs.base.options import Options, parse_options, settings_of
from vfs.base.paths import is_within
from vfs.cli.flags import Setting, join_option_list
from vfs.cli.logs import log

ANSWER_SECONDS = 10.0  # for a mount that is there already
_TURN_SECONDS = 30.0
# These say how to get a mount, not what it is.
_NOT_COMPARED = ("wait", "log_file")
_MAX_NAMES_SEEN = 10_000  # of a mount point that isn't empty
_HDF5_NAME = re.compile(r"\.(h5|hdf5|nxs|cxi)([._-]?\d+)?$", re.IGNORECASE)


@contextlib.contextmanager
def turn_at(mountpoint: str) -> Iterator[None]:
    """Lets one of several commands that start together look and mount at a time.

    The lock is a name among the abstract sockets, which needs no writable directory and ends with
    its process. Anyone can take such a name, so a turn that never comes is gone without.
    """
    name = "\0runfs-mounting-" + hashlib.sha256(os.fsencode(mountpoint)).hexdigest()
    deadline = time.monotonic() + _TURN_SECONDS
    with socket.socket(socket.AF_UNIX) as lock:
        while time.monotonic() < deadline:
            try:
                lock.bind(name)
                break
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    break
                time.sleep(0.02)
        yield


def _is_dead(mountpoint: str) -> bool:
    try:
        os.statvfs(mountpoint)
    except OSError as error:
        return error.errno in (errno.ENOTCONN, errno.ECONNABORTED)
    return False


def clear_if_dead(mountpoint: str, timeout: float = ANSWER_SECONDS) -> bool:
    """Whether there was a runfs mount whose daemon is gone."""
    mount = mount_at(mountpoint)
    if mount is None or mount.fs_type != FS_TYPE:
        return False
    if not within(timeout, lambda: _is_dead(mountpoint)):
        return False
    if mount_at(mountpoint) == mount:
        detach(mountpoint)
    return True


def is_mounted_already(mountpoint: str, input: str, options: Options, *, share: bool) -> bool:
    """False where the mount point is free, and true where it has the very mount that is wanted,
    if that may be shared. Anything else is an error.
    """
    began = time.monotonic()
    while clear_if_dead(mountpoint):
        log.info("%s", one_line(f"cleared a dead mount at {mountpoint}"))
    existing = mount_at(mountpoint)
    # An automount point is there to be mounted on.
    if existing is None or existing.fs_type == "autofs":
        _check_directory(mountpoint, input)
        return False
    if existing.fs_type == FS_TYPE and time.monotonic() - began >= ANSWER_SECONDS:
        difference: str | None = ", and doesn't answer"
    else:
        difference = _difference(existing, input, options) if share else ""
    if difference is None:
        return True
    raise RunfsError(
        f"{mountpoint}: busy, {existing.source} is mounted there{difference}; "
        "unmount it or give another directory"
    )


def _difference(existing: Mount, input: str, options: Options) -> str | None:
    if existing.fs_type != FS_TYPE or (
        existing.source != input and spellings(existing.source)[1] != spellings(input)[1]
    ):
        return ""
    try:
        theirs = ask_mount(existing.mountpoint, STATUS_NAME)["options"]
    except RunfsError:
        return None if existing.owner == os.getuid() else " by another user"
    compared = _compared(parse_options(theirs))
    if compared == _compared(options):
        return None
    return f" with other options ({join_option_list(compared) or 'defaults'})"


def _compared(options: Options) -> list[Setting]:
    return [setting for setting in settings_of(options) if setting[0] not in _NOT_COMPARED]


def covered_names(mountpoint: str) -> list[str]:
    if mount_at(mountpoint):  # an automount point, which a listing would set off
        return []
    with contextlib.suppress(OSError), os.scandir(mountpoint) as entries:
        return [entry.name for entry in islice(entries, _MAX_NAMES_SEEN)]
    return []


def _would_hide(mountpoint: str, input: str) -> bool:
    return any(is_within(path, mountpoint) for path in spellings(input))


def _check_directory(mountpoint: str, input: str) -> None:
    try:
        is_directory = stat.S_ISDIR(os.stat(mountpoint).st_mode)
    except OSError as error:
        remedy = "make the mount point first" if error.errno == errno.ENOENT else "give another"
        raise RunfsError(f"{mountpoint}: {cause_of(error)}; {remedy}") from None
    if not is_directory:
        raise RunfsError(f"{mountpoint}: not a directory; give a directory as the mount point")
    if _would_hide(mountpoint, input):
        raise RunfsError(
            f"{mountpoint}: mounting here would hide the input; give another directory"
        )
    for other in all_mounts():
        if other.fs_type == FS_TYPE and _would_hide(mountpoint, other.source):
            raise RunfsError(
                f"{mountpoint}: mounting here would hide the input of the mount at "
                f"{other.mountpoint}; give INPUT first, then an empty directory"
            )
    if name := next(filter(_HDF5_NAME.search, covered_names(mountpoint)), None):
        raise RunfsError(
            f"{mountpoint}: mounting here would hide HDF5 files such as {name}; "
            "give INPUT first, then an empty directory"
        )
    if os.geteuid() and not os.access(mountpoint, os.W_OK):
        raise RunfsError(f"{mountpoint}: not writable by you; mount on a directory of your own")
