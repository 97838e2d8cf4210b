"""Copies that are on their way into the scratch directory, and what a crash leaves of them.

A draft lies beside the file that it will become. A marker at the top of the scratch directory says
where, and is locked while its daemon lives. So a mount finds dead drafts with one listing, and
spares those of other mounts that share the directory.
"""

import contextlib
import fcntl
import os
import re
import secrets
from collections.abc import Iterator

from vfs.fuse.overlay.directory import Parts, Scratch, ScratchFd

_MARKER_SUFFIX = ".draft"
_NAME = re.compile(r"\.runfs-[0-9a-f]{16}(\.draft)?")
_LONGEST_PATH = 2**16


def is_draft_or_marker(name: str) -> bool:
    return _NAME.fullmatch(name) is not None


@contextlib.contextmanager
def draft_in(scratch: Scratch, directory: Parts) -> Iterator[str]:
    """Give the name for a draft in this directory, and remove the draft unless it is renamed."""
    name, top = f".runfs-{secrets.token_hex(8)}", scratch.top
    marker = top.child(name + _MARKER_SUFFIX, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        with contextlib.suppress(OSError):  # where nothing can be locked, nothing is swept
            fcntl.flock(marker.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        marker.write_all(None, 0, os.fsencode("/".join((*directory, name))))
        yield name
    finally:
        _remove(scratch, top, directory, name)


def remove_dead_drafts(scratch: Scratch) -> None:
    """Remove the drafts of this user's mounts that ended in the middle of a copy."""
    try:
        names = scratch.names(None, ())
    except OSError:
        return  # a directory that can be written in, but not listed
    for name in filter(is_draft_or_marker, names):
        with contextlib.suppress(OSError):
            marker = scratch.top.child(name, os.O_RDWR | os.O_NONBLOCK)
            if name.endswith(_MARKER_SUFFIX) and os.fstat(marker.fd).st_uid == os.geteuid():
                fcntl.flock(marker.fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                *directory, _ = os.fsdecode(marker.read(0, _LONGEST_PATH)).split("/")
                if ".." not in directory:
                    draft = name.removesuffix(_MARKER_SUFFIX)
                    _remove(scratch, scratch.top, tuple(directory), draft)


def _remove(scratch: Scratch, top: ScratchFd, directory: Parts, name: str) -> None:
    with contextlib.suppress(OSError), scratch.reading(None, directory) as parent:
        os.unlink(name, dir_fd=parent.fd)
    with contextlib.suppress(OSError):
        os.unlink(name + _MARKER_SUFFIX, dir_fd=top.fd)
