"""A mount with --scratch: creating, removing and renaming."""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Callable

import pyfuse3
from pyfuse3 import EntryAttributes, FUSEError, RequestContext

from vfs.fuse.inodes import Inode
from vfs.fuse.overlay import Meaning
from vfs.fuse.requests import guarded
from vfs.fuse.scratch_files import Handle, ScratchFileOperations
from vfs.fuse.shared import user_of
from vfs.storage.users import User
from vfs.tree.scratch import Descriptor, failure, identity_of

_REMOVED_SECONDS = 2


class ScratchOperations(ScratchFileOperations):
    @guarded
    async def create(
        self, parent_inode: int, name: bytes, mode: int, flags: int, ctx: RequestContext
    ) -> tuple[pyfuse3.FileInfo, EntryAttributes]:
        self._check_room()

        def make(directory: Descriptor, text: str) -> Descriptor:
            how = flags & os.O_ACCMODE | os.O_CREAT | os.O_EXCL
            try:
                file = directory.child(text, how, mode & 0o777)
            except FileExistsError:
                # Made by another machine just now. ESTALE has the kernel look it up and open it.
                raise failure(errno.EEXIST if flags & os.O_EXCL else errno.ESTALE) from None
            _undo_own_umask(file, mode)
            return file

        file, attributes = await self._make(parent_inode, name, ctx, make)
        inode = self.inodes.records[attributes.st_ino]
        return self._hand_out(Handle(inode, user_of(ctx), ctx.umask, file)), attributes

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
        def make(directory: Descriptor, text: str) -> Descriptor:
            os.mkdir(text, mode & 0o1777, dir_fd=directory.fd)
            made = directory.child(text, os.O_PATH | os.O_DIRECTORY)
            _undo_own_umask(made, mode | os.fstat(made.fd).st_mode & stat.S_ISGID)
            return made

        return (await self._make(parent_inode, name, ctx, make))[1]

    @guarded
    async def symlink(
        self, parent_inode: int, name: bytes, target: bytes, ctx: RequestContext
    ) -> EntryAttributes:
        parent = self.inodes.records[parent_inode]

        def make(directory: Descriptor, text: str) -> Descriptor:
            self.scratch.check_link((*parent.parts, text), os.fsdecode(target))
            os.symlink(target, text, dir_fd=directory.fd)
            return directory.child(text, os.O_PATH)

        return (await self._make(parent_inode, name, ctx, make))[1]

    async def link(
        self, inode: int, new_parent_inode: int, new_name: bytes, ctx: RequestContext
    ) -> EntryAttributes:
        raise FUSEError(errno.EPERM)  # what a filesystem with no hard links says

    @guarded
    async def unlink(self, parent_inode: int, name: bytes, ctx: RequestContext) -> None:
        await self._remove(parent_inode, name, ctx, os.unlink)

    @guarded
    async def rmdir(self, parent_inode: int, name: bytes, ctx: RequestContext) -> None:
        await self._remove(parent_inode, name, ctx, os.rmdir)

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
        old, new = self.inodes.records[parent_inode_old], self.inodes.records[parent_inode_new]
        moved = (await self._changeable(old, name_old, ctx)).status
        replaced = (await self._changeable(new, name_new, ctx)).status
        if moved is None:
            raise FUSEError(errno.EPERM)
        if replaced and flags:
            raise FUSEError(errno.EEXIST)
        user = user_of(ctx)
        inode = self.inodes.records.get(self._number_of(identity_of(moved)))

        def move() -> None:
            self._prepare(new, user)
            with self.scratch.writing(user, old.parts) as found:
                source = found
            with self.scratch.writing(user, new.parts) as target:
                os.rename(name_old, name_new, src_dir_fd=source.fd, dst_dir_fd=target.fd)
            self._renames += 1
            if inode:
                inode.parent, inode.name = new, name_new

        await self.pump.on_thread(self.in_scratch, move)
        self._removed.pop((ctx.pid, parent_inode_new, name_new), None)
        if replaced:
            self._give_number_back(replaced)

    @guarded
    async def fsyncdir(self, fh: int, datasync: bool) -> None:
        inode = self.listings[fh].inode

        def sync() -> None:
            with (
                contextlib.suppress(FileNotFoundError),
                self.scratch.reading(None, inode.parts) as at,
            ):
                at.sync()

        await self.pump.on_thread(self.in_scratch, sync)

    async def _changeable(self, parent: Inode, name: bytes, ctx: RequestContext) -> Meaning:
        meaning = await self.ask(self._meaning, parent, name, ctx)
        if meaning.is_fixed:
            raise FUSEError(errno.EPERM)
        return meaning

    def _prepare(self, parent: Inode, user: User | None) -> None:
        if not parent.backing:
            self.scratch.make_counterparts(user, parent.parts)

    async def _make(
        self,
        parent_inode: int,
        name: bytes,
        ctx: RequestContext,
        make: Callable[[Descriptor, str], Descriptor],
    ) -> tuple[Descriptor, EntryAttributes]:
        parent, user = self.inodes.records[parent_inode], user_of(ctx)
        await self._changeable(parent, name, ctx)

        def made() -> tuple[Descriptor, os.stat_result]:
            self._prepare(parent, user)
            with self.scratch.writing(user, parent.parts) as directory:
                file = make(directory, os.fsdecode(name))
            return file, os.fstat(file.fd)

        file, status = await self.pump.on_thread(self.in_scratch, made)
        self._removed.pop((ctx.pid, parent_inode, name), None)
        self._give_number_back(status)  # if its last owner was removed behind our back
        return file, self._answer_scratch(parent, name, status, is_new=True)

    async def _remove(
        self, parent_inode: int, name: bytes, ctx: RequestContext, remove: Callable[..., None]
    ) -> None:
        parent, user = self.inodes.records[parent_inode], user_of(ctx)
        node, _, status = await self._changeable(parent, name, ctx)
        if status is None:
            if node is None:
                raise FUSEError(errno.ENOENT)
            now = time.monotonic()
            self._removed = {key: end for key, end in self._removed.items() if end > now}
            self._removed[ctx.pid, parent_inode, name] = now + _REMOVED_SECONDS
            return

        def removed() -> None:
            with self.scratch.writing(user, parent.parts) as directory:
                remove(name, dir_fd=directory.fd)

        await self.pump.on_thread(self.in_scratch, removed)
        self._give_number_back(status)

    def _give_number_back(self, gone: os.stat_result) -> None:
        """To the unlisted file that a scratch file took it from."""
        if number := self._taken_over.pop(identity_of(gone), None):
            self.inodes.reserved.discard(number)
            inode = self.inodes.records.get(number)
            if inode and not self._descriptor_of(inode):
                inode.backing, inode.fingerprint, inode.generation = None, 0, 0


def _undo_own_umask(made: Descriptor, mode: int) -> None:
    """The kernel has applied the caller's. Some filesystems keep no modes."""
    with contextlib.suppress(PermissionError):
        made.set_mode(mode)
