"""The directory that takes what programs write in a mount, at the same relative paths.

Every call starts from a descriptor of that directory and follows no link, and is made with the
rights of the user who asked, so that the directory's own filesystem decides what is allowed.
Every method blocks.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from vfs.base.errors import RunfsError, UsageError, cause_of
from vfs.fuse.access.gate import Need, refusal
from vfs.fuse.access.users import User, acting_as, can_act_for_others
from vfs.fuse.filesystem import CallFailed
from vfs.fuse.inodes import Backing
from vfs.storage.permissions import REFUSALS

Parts = tuple[str, ...]

_STEP = os.O_PATH | os.O_NOFOLLOW
_LISTABLE_BY_OTHERS = stat.S_IRGRP | stat.S_IROTH
_SHOWN_TYPES = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)


def backing_of(status: os.stat_result) -> Backing:
    return status.st_dev, status.st_ino


class ScratchFd:
    """A descriptor in the scratch directory.

    It is closed when its last user lets go of it, so that no thread is left with a number that was
    reused.
    """

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self.path = f"/proc/self/fd/{fd}"  # leads to the file itself, even if that is a link

    def __del__(self) -> None:
        with contextlib.suppress(OSError):
            os.close(self.fd)

    def child(self, name: str, flags: int, mode: int = 0) -> "ScratchFd":
        return ScratchFd(os.open(name, flags | os.O_NOFOLLOW, mode, dir_fd=self.fd))

    def read(self, offset: int, size: int) -> bytes:
        """Read a range, which comes short only at the end of the file."""
        data = b""
        while len(data) < size and (
            more := os.pread(self.fd, size - len(data), offset + len(data))
        ):
            data += more
        return data

    def write(self, user: User | None, offset: int, data: bytes) -> int:
        """Write as the user, since root would pass a quota. A full disk gives a short count."""
        with acting_as(user):
            return os.pwrite(self.fd, data, offset)

    def write_all(self, user: User | None, offset: int, data: bytes) -> None:
        done = 0
        while done < len(data):
            done += self.write(user, offset + done, data[done:])

    def sync(self) -> None:
        readable = self.child(".", os.O_RDONLY)
        os.fsync(readable.fd)

    def set_mode(self, mode: int) -> None:
        """Set the mode, with no set-ID bit but a directory's, which only passes its group on."""
        status = os.fstat(self.fd)
        mode &= 0o3777 if stat.S_ISDIR(status.st_mode) else 0o777
        if mode != stat.S_IMODE(status.st_mode):
            os.chmod(self.path, mode)


class Scratch:
    """The scratch directory. A `user` of None stands for the daemon's own rights."""

    def __init__(self, path: str, input: str, mountpoint: str, *, is_shared: bool) -> None:
        self._mountpoint = mountpoint
        self._given = path
        self._is_shared = is_shared
        self.path = real = os.path.realpath(path)
        for name, other in (("input", os.path.realpath(input)), ("mount point", mountpoint)):
            if _is_within(real, other) or _is_within(other, real):
                how = "is inside" if _is_within(real, other) else "holds"
                raise UsageError(f"--scratch {path}: it {how} the {name}; give another directory")
        self.reopen()

    def reopen(self) -> None:
        """Open the scratch directory anew, since it may have been removed or replaced."""
        path, real = self._given, self.path
        if os.path.realpath(real) != real:
            raise RunfsError(f"--scratch {path}: it now leads elsewhere; unmount, and mount again")
        try:
            if not os.path.lexists(real):
                os.makedirs(real)
                if self._is_shared and can_act_for_others():
                    os.chmod(real, 0o1777 & ~_LISTABLE_BY_OTHERS)
            top = ScratchFd(os.open(real, _STEP | os.O_DIRECTORY))
        except OSError as error:
            raise RunfsError(f"--scratch {path}: {cause_of(error)}; give a directory") from None
        if not os.access(real, os.W_OK | os.X_OK):
            raise RunfsError(f"--scratch {path}: not writable by you; give a directory that is")
        self.top = top

    @contextlib.contextmanager
    def reading(self, user: User | None, parts: Parts) -> Iterator[ScratchFd]:
        """Give a directory, with the thread acting for the user as far as the daemon can."""
        can_act = can_act_for_others()
        with acting_as(user if can_act else None):
            here = self.top
            for name in (*parts, None):
                if user and not can_act:
                    self.require(user, here, os.X_OK)
                if name is not None:
                    here = here.child(name, _STEP | os.O_DIRECTORY)
            yield here

    def writing(
        self, user: User | None, parts: Parts
    ) -> contextlib.AbstractContextManager[ScratchFd]:
        self.require_writer(user)
        return self.reading(user, parts)

    def require_writer(self, user: User | None) -> None:
        """Refuse another user unless the daemon is root, who alone can make files for them."""
        if user and not can_act_for_others():
            raise CallFailed(errno.EACCES)

    def require(self, user: User | None, file: ScratchFd, wanted: int) -> None:
        """Refuse a user who lacks a right on the file. Don't call this within `reading`."""
        if refusal(user, [Need(file.path, wanted)]) if user else not os.access(file.path, wanted):
            raise CallFailed(errno.EACCES)

    def status(self, user: User | None, parts: Parts) -> os.stat_result | None:
        """Return the status of a file, directory or link, or None if there is none."""
        try:
            with self.reading(user, parts[:-1]) as directory:
                status = os.stat(parts[-1], dir_fd=directory.fd, follow_symlinks=False)
        except (FileNotFoundError, NotADirectoryError):
            return None
        return status if stat.S_IFMT(status.st_mode) in _SHOWN_TYPES else None

    def open(
        self, user: User | None, parts: Parts, backing: Backing, flags: int = os.O_PATH
    ) -> ScratchFd:
        try:
            with self.reading(user, parts[:-1]) as directory:
                # O_NONBLOCK, in case a pipe has taken the file's place.
                file = directory.child(parts[-1], flags | os.O_NONBLOCK)
        except (FileNotFoundError, NotADirectoryError):
            raise CallFailed(errno.ESTALE) from None
        if backing_of(os.fstat(file.fd)) != backing:
            raise CallFailed(errno.ESTALE)
        if flags != os.O_PATH and user and not can_act_for_others():
            self.require(user, file, os.R_OK)
        return file

    def open_again(self, user: User | None, file: ScratchFd, flags: int) -> ScratchFd:
        """Open a file that may have lost its name, through a descriptor of its path."""
        if flags == os.O_PATH:
            return file
        if user and not can_act_for_others():
            self.require(user, file, os.R_OK)
            user = None
        with acting_as(user):
            return ScratchFd(os.open(file.path, flags | os.O_NONBLOCK))

    def names(self, user: User | None, parts: Parts) -> list[str]:
        with self.reading(user, parts) as directory:
            if user and not can_act_for_others():
                self.require(user, directory, os.R_OK)
            readable = directory.child(".", os.O_RDONLY)
            return os.listdir(readable.fd)

    def names_in_matching(self, user: User | None, parts: Parts) -> list[str]:
        """List the scratch directory that matches a directory of the tree.

        A user who may list the tree's directory only needs the right to enter this one.
        """
        with self.reading(user, parts) as found:
            directory = found
        if os.fstat(directory.fd).st_uid not in (os.geteuid(), os.fstat(self.top.fd).st_uid):
            return self.names(user, parts)  # a user made it
        self.require(user, directory, os.X_OK)
        readable = directory.child(".", os.O_RDONLY)
        return os.listdir(readable.fd)

    def may_write_in(self, user: User | None, parts: Parts) -> bool:
        """Return whether the user may write in a directory of the tree.

        Its matching scratch directory need not exist yet.
        """
        try:
            self.require_writer(user)
            try:
                with self.reading(user, parts) as found:
                    directory = found
            except FileNotFoundError:
                directory = self.top
            self.require(user, directory, os.W_OK | os.X_OK)
        except OSError as error:
            if error.errno not in REFUSALS:
                raise
            return False
        return True

    def make_matching_directories(self, user: User | None, parts: Parts) -> None:
        """Create the scratch directories that match a path of the tree's directories.

        They belong to no one user, so they copy the rights of the top. In a shared mount only their
        owner may list them, since their names would reveal the input's.
        """
        withheld = _LISTABLE_BY_OTHERS if self._is_shared else 0
        here, top = self.top, os.fstat(self.top.fd)
        for name in parts:
            try:
                here = here.child(name, _STEP | os.O_DIRECTORY)
                continue
            except FileNotFoundError:
                self.require_writer(user)
                self.require(user, self.top, os.W_OK | os.X_OK)
            os.mkdir(name, 0o700, dir_fd=here.fd)
            with contextlib.suppress(PermissionError):
                here.sync()
            here = here.child(name, _STEP | os.O_DIRECTORY)
            with contextlib.suppress(PermissionError):
                os.chown(here.path, top.st_uid if os.geteuid() == 0 else -1, top.st_gid)
            here.set_mode(top.st_mode & ~withheld | stat.S_IRWXU)

    def check_link(self, parts: Parts, target: str) -> None:
        """Refuse a link that leaves the mount, as a write through it would."""
        steps, depth = Path(target).parts, len(parts) - 1
        if os.path.isabs(target):
            depth = 0 if Path(target).is_relative_to(self._mountpoint) else -1
        # Only at the start: after a name, which may be a link, `..` could lead anywhere.
        ups = steps.count("..")
        if ups > depth or ".." in steps[ups:]:
            raise CallFailed(errno.EPERM)


def check_changeable(file: ScratchFd) -> None:
    """Refuse to change a file with a second hard link, which may even be in the input."""
    status = os.fstat(file.fd)
    if status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode):
        raise CallFailed(errno.EPERM)


def _is_within(path: str, outer: str) -> bool:
    """Return whether a path is inside another. Comparing inodes sees through bind mounts."""
    for ancestor in (Path(path), *Path(path).parents):
        with contextlib.suppress(OSError):
            if ancestor.samefile(outer):
                return True
    return False
