"""Checks on a mount point, which make it safe for a script to repeat a mount command."""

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
from vfs.base.options import Options, Setting, parse_options, settings_of
from vfs.base.paths import is_within
from vfs.cli.flags import join_option_list
from vfs.cli.logs import log

ANSWER_SECONDS = 10.0  # how long an existing mount may take to answer
_LOCK_SECONDS = 30.0
# Two mounts that differ only in these options show the same files.
_NOT_COMPARED = ("wait", "log_file")
_MAX_NAMES_SEEN = 10_000  # of a mount point that isn't empty
_DATA_NAME = re.compile(r"\.(h5|hdf5|nxs|cxi|nc|nc4)([._-]?\d+)?$", re.IGNORECASE)


@contextlib.contextmanager
def lock_mountpoint(mountpoint: str) -> Iterator[None]:
    """Keep other runfs commands from checking or mounting on this mount point meanwhile.

    The lock is an abstract socket, which needs no writable directory and is released when its
    process ends. Any user can bind that socket, so after a timeout we go on without the lock.
    """
    name = "\0runfs-mounting-" + hashlib.sha256(os.fsencode(mountpoint)).hexdigest()
    deadline = time.monotonic() + _LOCK_SECONDS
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
    """Unmount a runfs mount whose daemon has died, and return whether there was one."""
    mount = mount_at(mountpoint)
    if mount is None or mount.fs_type != FS_TYPE:
        return False
    if not within(timeout, lambda: _is_dead(mountpoint)):
        return False
    if mount_at(mountpoint) == mount:
        detach(mountpoint)
    return True


def is_mounted_already(mountpoint: str, input: str, options: Options, *, share: bool) -> bool:
    """Return whether the same input is already mounted here with the same options.

    Dead mounts are cleared first. Raise an error if the directory is unsuitable, if something
    else is mounted on it, or if anything is mounted on it and `share` is false.
    """
    began = time.monotonic()
    while clear_if_dead(mountpoint):
        log.info("%s", one_line(f"cleared a dead mount at {mountpoint}"))
    existing = mount_at(mountpoint)
    # An automount point is there to be mounted on.
    if existing is None or existing.fs_type == "autofs":
        _check_directory(mountpoint, input)
        if _would_hide(mountpoint, options.given_input(input)):
            raise RunfsError(f"{mountpoint}: mounting here would hide the TOML file")
        return False
    if existing.fs_type == FS_TYPE and time.monotonic() - began >= ANSWER_SECONDS:
        difference: str | None = ", and doesn't answer"
    elif share:
        difference = _difference(existing, options.given_input(input), options)
    else:
        difference = ""
    if difference is None:
        return True
    raise RunfsError(
        f"{mountpoint}: busy, {existing.source} is mounted there{difference}; "
        "unmount it or give another directory"
    )


def _difference(existing: Mount, input: str, options: Options) -> str | None:
    """Return None if the existing mount is the wanted one, or else words for the error message.

    The words are empty when the mount's source already shows the difference.
    """
    if existing.fs_type != FS_TYPE:
        return ""
    if existing.source != input and spellings(existing.source)[1] != spellings(input)[1]:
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
    """List the names in a directory that mounting on it would hide."""
    if mount_at(mountpoint):  # an automount point, which a listing would trigger
        return []
    with contextlib.suppress(OSError), os.scandir(mountpoint) as entries:
        return [entry.name for entry in islice(entries, _MAX_NAMES_SEEN)]
    return []


def _would_hide(mountpoint: str, input: str) -> bool:
    return any(is_within(path, mountpoint) for path in spellings(input))


def _check_directory(mountpoint: str, input: str) -> None:
    """Refuse a directory that can't be mounted on, or that suggests swapped arguments."""
    try:
        is_directory = stat.S_ISDIR(os.stat(mountpoint).st_mode)
    except OSError as error:
        is_missing = error.errno == errno.ENOENT
        remedy = "make the mount point first" if is_missing else "give another directory"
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
    for name in covered_names(mountpoint):
        if _DATA_NAME.search(name):
            raise RunfsError(
                f"{mountpoint}: mounting here would hide data files such as {name}; "
                "give INPUT first, then an empty directory"
            )
    if os.geteuid() != 0 and not os.access(mountpoint, os.W_OK):
        raise RunfsError(f"{mountpoint}: not writable by you; mount on a directory of your own")
