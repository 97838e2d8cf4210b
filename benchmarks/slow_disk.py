"""A filesystem that shows a flat directory as a network would: each open and read waits.

`python -m benchmarks.slow_disk SECONDS DIRECTORY MOUNTPOINT`. Requests wait side by side, and as on
NFS the kernel keeps names, attributes and pages.
"""

import errno
import os
import sys
from itertools import islice

import pyfuse3
import trio
from pyfuse3 import EntryAttributes, FileHandleT, FileNameT, InodeT, RequestContext

_KEPT_SECONDS = 3600
_MOST_REQUESTS = 256


class SlowDisk(pyfuse3.Operations):
    """A file's inode number, which is also its handle, follows from its place in the listing."""

    supports_dot_lookup = False

    def __init__(self, seconds: float, directory: bytes) -> None:
        super().__init__()
        self._seconds = seconds
        names = sorted(os.listdir(directory))
        self._inodes = {name: inode for inode, name in enumerate(names, pyfuse3.ROOT_INODE + 1)}
        self._paths = {inode: os.path.join(directory, name) for name, inode in self._inodes.items()}
        self._paths[pyfuse3.ROOT_INODE] = directory

    def _attributes(self, inode: int) -> EntryAttributes:
        found, status = EntryAttributes(), os.stat(self._paths[inode])
        for field in ("st_mode", "st_size", "st_uid", "st_gid", "st_mtime_ns"):
            setattr(found, field, getattr(status, field))
        found.st_ino = InodeT(inode)
        found.entry_timeout = found.attr_timeout = _KEPT_SECONDS
        return found

    async def lookup(self, parent: InodeT, name: FileNameT, ctx: RequestContext) -> EntryAttributes:
        if name not in self._inodes:
            raise pyfuse3.FUSEError(errno.ENOENT)
        return self._attributes(self._inodes[name])

    async def getattr(self, inode: InodeT, ctx: RequestContext) -> EntryAttributes:
        return self._attributes(inode)

    async def opendir(self, inode: InodeT, ctx: RequestContext) -> FileHandleT:
        return FileHandleT(inode)

    async def readdir(self, fh: FileHandleT, start_id: int, token: pyfuse3.ReaddirToken) -> None:
        for position, (name, inode) in islice(enumerate(self._inodes.items(), 1), start_id, None):
            if not pyfuse3.readdir_reply(token, FileNameT(name), self._attributes(inode), position):
                return

    async def open(self, inode: InodeT, flags: int, ctx: RequestContext) -> pyfuse3.FileInfo:
        await trio.sleep(self._seconds)
        return pyfuse3.FileInfo(fh=FileHandleT(inode), keep_cache=True)

    async def read(self, fh: FileHandleT, off: int, size: int) -> bytes:
        await trio.sleep(self._seconds)
        with open(self._paths[fh], "rb", buffering=0) as file:
            return os.pread(file.fileno(), size, off)

    async def statfs(self, ctx: RequestContext) -> pyfuse3.StatvfsData:
        return pyfuse3.StatvfsData()


if __name__ == "__main__":
    seconds, directory, mountpoint = sys.argv[1:]
    pyfuse3.init(SlowDisk(float(seconds), os.fsencode(directory)), mountpoint, {"ro", "noatime"})
    trio.run(pyfuse3.main, _MOST_REQUESTS // 4, _MOST_REQUESTS)
