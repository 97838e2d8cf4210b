"""pyfuse3's requests that change something, which only a mount with --scratch gets."""

import errno
import os
import stat

import pyfuse3
from pyfuse3 import EntryAttributes, FileInfo, FUSEError, RequestContext

from vfs.fuse.overlay.files import Changes, OverlayFiles
from vfs.fuse.overlay.names import OverlayNames
from vfs.fuse.transport.operations import Operations, attributes_of, file_info, guarded
from vfs.fuse.transport.request_loop import RequestLoop


class WritingOperations(Operations):
    """Passes the requests that change something to the overlay."""

    def __init__(self, files: OverlayFiles, loop: RequestLoop) -> None:
        super().__init__(files.overlay.filesystem, loop, files)
        self._written = files
        self._names = OverlayNames(files)

    @guarded
    async def write(self, fh: int, off: int, buf: bytes) -> int:
        return await self._run(None, self._written.write, fh, off, buf)

    @guarded
    async def release(self, fh: int) -> None:
        await super().release(fh)
        await self._run(None, self._written.release, fh)

    @guarded
    async def flush(self, fh: int) -> None:
        await self._run(None, self._written.flush, fh)

    @guarded
    async def fsync(self, fh: int, datasync: bool) -> None:
        await self._run(None, self._written.fsync, fh, datasync)

    @guarded
    async def fsyncdir(self, fh: int, datasync: bool) -> None:
        await self._run(None, self._names.fsyncdir, fh)

    @guarded
    async def setattr(
        self,
        inode: int,
        attr: EntryAttributes,
        fields: pyfuse3.SetattrFields,
        fh: int | None,
        ctx: RequestContext,
    ) -> EntryAttributes:
        changes = Changes(
            attr.st_size if fields.update_size else None,
            attr.st_mode if fields.update_mode else None,
            attr.st_uid if fields.update_uid else -1,
            attr.st_gid if fields.update_gid else -1,
            attr.st_atime_ns if fields.update_atime else None,
            attr.st_mtime_ns if fields.update_mtime else None,
        )
        status = await self._run(ctx, self._written.setattr, inode, changes, fh, ctx)
        return attributes_of(inode, status, None)

    @guarded
    async def create(
        self, parent_inode: int, name: bytes, mode: int, flags: int, ctx: RequestContext
    ) -> tuple[FileInfo, EntryAttributes]:
        opened, reply = await self._run(
            ctx, self._names.create, parent_inode, name, mode, flags, ctx
        )
        return file_info(opened), self._tell(reply)

    @guarded
    async def mknod(
        self, parent_inode: int, name: bytes, mode: int, rdev: int, ctx: RequestContext
    ) -> EntryAttributes:
        if not stat.S_ISREG(mode):
            raise FUSEError(errno.EPERM)
        info, attributes = await self.create(parent_inode, name, mode, os.O_EXCL, ctx)
        await self.release(info.fh)
        return attributes

    @guarded
    async def mkdir(
        self, parent_inode: int, name: bytes, mode: int, ctx: RequestContext
    ) -> EntryAttributes:
        return self._tell(await self._run(ctx, self._names.mkdir, parent_inode, name, mode, ctx))

    @guarded
    async def symlink(
        self, parent_inode: int, name: bytes, target: bytes, ctx: RequestContext
    ) -> EntryAttributes:
        reply = await self._run(ctx, self._names.symlink, parent_inode, name, target, ctx)
        return self._tell(reply)

    async def link(
        self, inode: int, new_parent_inode: int, new_name: bytes, ctx: RequestContext
    ) -> EntryAttributes:
        raise FUSEError(errno.EPERM)  # what a filesystem with no hard links says

    @guarded
    async def unlink(self, parent_inode: int, name: bytes, ctx: RequestContext) -> None:
        await self._run(ctx, self._names.remove, parent_inode, name, os.unlink, ctx)

    @guarded
    async def rmdir(self, parent_inode: int, name: bytes, ctx: RequestContext) -> None:
        await self._run(ctx, self._names.remove, parent_inode, name, os.rmdir, ctx)

    @guarded
    async def rename(
        self,
        parent_inode_old: int,
        name_old: bytes,
        parent_inode_new: int,
        name_new: bytes,
        flags: int,
        ctx: RequestContext,
    ) -> None:
        if flags & ~pyfuse3.RENAME_NOREPLACE:
            raise FUSEError(errno.EINVAL)
        old, new = (parent_inode_old, name_old), (parent_inode_new, name_new)
        await self._run(ctx, self._names.rename, old, new, not flags, ctx)
