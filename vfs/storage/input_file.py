"""Input files as they were when first seen."""

import functools
import os
import stat
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from vfs.base.errors import InputChanged
from vfs.base.mounts import all_mounts

# These may number a file anew whenever the kernel has dropped its name, as sshfs does.
_FORGETFUL_FILESYSTEMS = ("fuse", "cifs", "smb3", "vfat", "msdos", "exfat")
_NO_INODE = 0


def _lasting_inode(status: os.stat_result) -> int:
    is_forgetful = status.st_dev in _forgetful_devices(int(time.monotonic()))
    return _NO_INODE if is_forgetful else status.st_ino


@functools.lru_cache(maxsize=1)
def _forgetful_devices(_second: int) -> frozenset[int]:
    """Return the devices whose inode numbers don't last.

    The answer is cached for a second only, since a later mount may take a device's number.
    """
    return frozenset(
        os.makedev(*map(int, mount.device.split(":")))
        for mount in all_mounts()
        if mount.fs_type.startswith(_FORGETFUL_FILESYSTEMS)
    )


class SwmrCheckpoint(NamedTuple):
    """Facts about a dataset that stay true while its file is only appended to."""

    path: str
    least_shape: tuple[int, ...]
    first_values: bytes = b""  # along its last axis


class InputFile(NamedTuple):
    """A file or directory of the input, links followed.

    Its identity is its inode, size and modification time. The device number is left out because
    it differs between the machines that share a filesystem, and the change time because `chmod`
    and migration to tape move it. Where inode numbers don't last, `inode` is 0.
    """

    path: str
    inode: int
    size: int
    mtime_ns: int
    uid: int
    gid: int
    mode: int
    is_truncated: bool = False  # set to read an HDF5 file as far as it goes
    # Set to read a file that a SWMR writer may add to. Any growth then passes for no change, so
    # each HDF5 job checks these instead, and nothing else may read its values.
    checkpoints: tuple[SwmrCheckpoint, ...] | None = None

    @classmethod
    def from_stat(cls, path: str, s: os.stat_result) -> "InputFile":
        return cls(path, _lasting_inode(s), s.st_size, s.st_mtime_ns, s.st_uid, s.st_gid, s.st_mode)

    @classmethod
    def unknown(cls, path: str) -> "InputFile":
        """Return a placeholder for a file of which only the path is known."""
        return cls(path, 0, 0, 0, 0, 0, stat.S_IFREG)

    @classmethod
    def none(cls, label: str) -> "InputFile":
        """Return a placeholder for a job that reads no file. Its errors carry the label."""
        return cls(label, 0, 0, 0, 0, 0, 0)

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_regular(self) -> bool:
        return stat.S_ISREG(self.mode)

    def is_same_as(self, other: "InputFile") -> bool:
        return (self.inode, self.size, self.mtime_ns) == (other.inode, other.size, other.mtime_ns)

    def was_replaced(self, now: os.stat_result) -> bool:
        """Return whether another file may have its path now. With no inode, any change counts."""
        if self.inode != _NO_INODE:
            return now.st_ino != self.inode
        is_alike = self.is_directory or (now.st_size, now.st_mtime_ns) == (self.size, self.mtime_ns)
        return not is_alike or now.st_uid != self.uid

    def check_unchanged(self, now: os.stat_result) -> None:
        """Raise `InputChanged` unless this status is of the same file with the same bytes."""
        if self.inode not in (now.st_ino, _NO_INODE):
            how = "replaced"
        elif now.st_size < self.size:
            how = "truncated"
        elif self.checkpoints is None and (now.st_size, now.st_mtime_ns) != (
            self.size,
            self.mtime_ns,
        ):
            how = "modified"
        else:
            return
        raise InputChanged(self.path, f"{how} since it was indexed; refresh or open it anew")


class Origin(NamedTuple):
    """The input files behind a virtual file, and the time, owner and permissions they give it."""

    files: tuple[InputFile, ...]
    mtime_ns: int
    uid: int
    gid: int
    read_bits: int
    fingerprint: int  # within one process, differs when any of the files does

    @classmethod
    def of(cls, files: Iterable[InputFile]) -> "Origin":
        files = tuple(files)
        read_bits = 0o444
        for file in files:
            read_bits &= file.mode
        newest = max(file.mtime_ns for file in files)
        return cls(files, newest, files[0].uid, files[0].gid, read_bits, hash(files))

    @classmethod
    def of_all(cls, origins: Sequence["Origin"]) -> "Origin":
        """Return the origin of something that is made of several others."""
        if all(each == origins[0] for each in origins[1:]):
            return origins[0]
        joined = cls.of(dict.fromkeys(file for each in origins for file in each.files))
        # An alias's result is as new as its definition, which isn't among its files.
        return joined._replace(mtime_ns=max(each.mtime_ns for each in origins))
