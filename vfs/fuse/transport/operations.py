"""Passes pyfuse3's requests to the filesystem: at once if possible, and else on a thread."""

import contextlib
import errno
import functools
import os
import stat
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import pyfuse3
import trio
from pyfuse3 import EntryAttributes, FileHandleT, FileInfo, FileNameT, FUSEError, RequestContext

from vfs.base.errors import InputError
from vfs.fuse.access.users import Caller
from vfs.fuse.filesystem import BRIEF_SECONDS, CallFailed, Filesystem, Opened
from vfs.fuse.inodes import Inode, Reply
from vfs.fuse.status import Status, WaitingCaller
from vfs.fuse.transport.replies import ReplyBuffer
from vfs.fuse.transport.request_loop import RequestLoop
from vfs.storage.blocking import Abandoned, WouldBlock, working_for
from vfs.storage.input_file import Origin
from vfs.tree.nodes import File, Node, mode_of

if TYPE_CHECKING:
    from vfs.fuse.overlay.files import OverlayFiles
    from vfs.fuse.overlay.lookup import Overlay

P = ParamSpec("P")
T = TypeVar("T")
Self = TypeVar("Self", bound="Operations")

_NAMES_PER_THREAD_HOP = 24  # about what one reply holds
_DOTS = 2  # the kernel's first two positions in a directory are . and ..
# Given, with no time to live, while a size isn't worked out. Too large rather than too small: if
# the kernel ever relied on it, a read would still end at the true end.
_SIZE_UNKNOWN = 2**40
_BLOCK_SIZE = 2**17
_SMALL_FILE_BYTES = 2**16  # a reader takes these in too quickly to leave the loop idle
# A read on a thread has a few buffers of its own, so only so many are under way at once.
_MEMORY_PER_READ = 2**23
_LEAST_READS_AT_ONCE = 16

_Seconds = tuple[float, float]  # for which the kernel may keep a name, and its attributes
_NOT_KEPT = (0, 0)


def guarded(
    handler: Callable[Concatenate[Self, P], Awaitable[T]],
) -> Callable[Concatenate[Self, P], Coroutine[Any, Any, T]]:
    """Turn any failure into an errno: pyfuse3 would end the mount for it."""

    @functools.wraps(handler)
    async def wrapper(self: Self, /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await handler(self, *args, **kwargs)
        except FUSEError:
            raise
        except (Exception, WouldBlock) as error:
            raise FUSEError(self._errno_for(error, handler.__name__)) from None

    return wrapper


class Operations(pyfuse3.Operations):
    """Handles the requests that change nothing. With --scratch, they go through the overlay."""

    supports_dot_lookup = False

    def __init__(
        self, filesystem: Filesystem, loop: RequestLoop, scratch: "OverlayFiles | None" = None
    ) -> None:
        self.status = Status(filesystem, scratch)
        self._filesystem = filesystem
        self._paths: Filesystem | Overlay = scratch.overlay if scratch else filesystem
        self._files: Filesystem | OverlayFiles = scratch or filesystem
        self._inodes = filesystem.inodes
        self._keep_seconds = filesystem.attribute_seconds
        self._loop = loop
        self._replies = ReplyBuffer()
        budget = filesystem.tree.current.context.storage.cache.budget
        self._reads = trio.CapacityLimiter(max(_LEAST_READS_AT_ONCE, budget // _MEMORY_PER_READ))
        self._just_read: Inode | None = None
        loop.when_idle = self._work_ahead

    @guarded
    async def lookup(self, parent_inode: int, name: bytes, ctx: RequestContext) -> EntryAttributes:
        reply = await self._run(ctx, self._paths.lookup, parent_inode, name, ctx)
        if reply.node is not None:
            return self._tell(reply)
        missing = EntryAttributes()
        missing.entry_timeout = reply.seconds if reply.epoch == self._filesystem.nodes.epoch else 0
        return missing

    async def forget(self, inode_list: Sequence[tuple[int, int]]) -> None:
        for number, lookups in inode_list:
            self._inodes.forget(number, lookups)

    @guarded
    async def getattr(self, inode: int, ctx: RequestContext) -> EntryAttributes:
        epoch = self._filesystem.nodes.epoch
        node, size, seconds = await self._run(ctx, self._files.getattr, inode, ctx)
        is_current = epoch == self._filesystem.nodes.epoch
        return attributes_of(inode, node, size, (0, seconds) if is_current else _NOT_KEPT)

    @guarded
    async def readlink(self, inode: int, ctx: RequestContext) -> FileNameT:
        return FileNameT(os.fsencode(await self._run(ctx, self._paths.readlink, inode, ctx)))

    @guarded
    async def access(self, inode: int, mode: int, ctx: RequestContext) -> bool:
        return await self._run(ctx, self._paths.access, inode, mode, ctx)

    @guarded
    async def statfs(self, ctx: RequestContext) -> pyfuse3.StatvfsData:
        room, found = await self._run(ctx, self._paths.statfs, ctx), pyfuse3.StatvfsData()
        for name in ("bsize", "frsize", "blocks", "bfree", "bavail", "files", "ffree", "favail"):
            setattr(found, f"f_{name}", getattr(room, f"f_{name}"))
        found.f_namemax = room.f_namemax
        return found

    @guarded
    async def open(self, inode: int, flags: int, ctx: RequestContext) -> FileInfo:
        opened = await self._run(ctx, self._files.open, inode, flags, ctx)
        file = self._filesystem.files.get(opened.handle)
        if file and file.size > _SMALL_FILE_BYTES:
            self._replies.note_opened(file.content, file.size)
        return file_info(opened)

    @guarded
    async def read(self, fh: int, off: int, size: int) -> Any:
        data: bytes | memoryview
        file = self._filesystem.files.get(fh)
        if file is None or file.inode.backing:
            data = await self._run(None, self._files.read, fh, off, size)
        elif off >= (end := file.size):
            return b""
        else:
            try:
                data = self._replies.read(file.content, off, min(size, end - off), end)
            except WouldBlock:
                reader = WaitingCaller(self.status, file.opener, file.inode)
                data = await self._on_thread(
                    reader, self._files.read, fh, off, size, limiter=self._reads
                )
            if end > _SMALL_FILE_BYTES and self._replies.has_finished_a_file:
                self._just_read = file.inode
        self._filesystem.bytes_served += len(data)
        return data

    async def release(self, fh: int) -> None:
        if file := self._filesystem.files.get(fh):
            self._replies.note_closed(file.content)
            self._filesystem.release(fh)

    @guarded
    async def opendir(self, inode: int, ctx: RequestContext) -> FileHandleT:
        return FileHandleT(await self._run(ctx, self._paths.opendir, inode, ctx))

    @guarded
    async def readdir(self, fh: int, start_id: int, token: pyfuse3.ReaddirToken) -> None:
        listing = self._filesystem.listings[fh]
        for position in range(start_id, _DOTS):  # for which the kernel keeps no count
            dot = (listing.inode.parent or listing.inode) if position else listing.inode
            attributes = attributes_of(dot.number, None, None)
            attributes.st_mode = pyfuse3.ModeT(stat.S_IFDIR)
            pyfuse3.readdir_reply(token, FileNameT(b"." * (position + 1)), attributes, position + 1)
        start = max(start_id - _DOTS, 0) if start_id else -1

        def readdir() -> list[tuple[int, Reply]]:
            return list(islice(self._filesystem.readdir(fh, start), _NAMES_PER_THREAD_HOP))

        try:
            self._list(token, self._filesystem.readdir(fh, start))
        except WouldBlock:
            opener = listing.opener if listing.inode.parent else None  # the top has no name
            reader = WaitingCaller(self.status, opener, listing.inode)
            self._list(token, await self._on_thread(reader, readdir))

    async def releasedir(self, fh: int) -> None:
        self._filesystem.releasedir(fh)

    def _work_ahead(self) -> None:
        """Use the time in which a reader copies its last reply to prepare for its next request."""
        self._replies.read_ahead()
        if self._just_read:
            inode, self._just_read = self._just_read, None
            with contextlib.suppress(Exception, WouldBlock):  # a reader would meet a failure itself
                self._filesystem.prepare_successors(inode)

    async def _run(self, caller: Caller | None, call: Callable[..., T], *args: Any) -> T:
        try:
            return call(*args)
        except WouldBlock:
            pass
        return await self._on_thread(WaitingCaller(self.status, caller), call, *args)

    async def _on_thread(
        self,
        caller: WaitingCaller,
        call: Callable[..., T],
        *args: Any,
        limiter: trio.CapacityLimiter | None = None,
    ) -> T:
        # No exception crosses threads: trio would leave it in a cycle, which keeps the files and
        # buffers of its frames until the next collection.
        def attempt() -> tuple[Any, int]:
            while True:
                epoch = self._filesystem.nodes.epoch
                try:
                    with working_for(caller):
                        return call(*args), 0
                except (Exception, Abandoned) as error:
                    # The input may have changed under a snapshot that has since been replaced.
                    if not isinstance(error, InputError) or epoch == self._filesystem.nodes.epoch:
                        return None, self._errno_for(error, call.__name__)

        result: T
        result, code = await self._loop.on_thread(attempt, limiter)
        if code:
            raise FUSEError(code)
        return result

    def _errno_for(self, error: BaseException, request: str) -> int:
        if isinstance(error, CallFailed):
            return error.errno or errno.EIO
        if isinstance(error, Abandoned):
            return errno.ECANCELED
        self.status.report(error, request)
        return errno.EIO

    def _list(self, token: pyfuse3.ReaddirToken, entries: Iterable[tuple[int, Reply]]) -> None:
        inodes, epoch = self._inodes, self._filesystem.nodes.epoch
        attributes = EntryAttributes()
        last: Origin | None = None
        for position, reply in entries:
            inode, node = inodes.for_reply(reply), reply.node
            seconds = reply.seconds if reply.epoch == epoch else 0, self._keep_seconds
            # Neighbours mostly come from one input file, and then differ only in these.
            origin = node.origin if isinstance(node, File) and not node.is_volatile else None
            if origin is last is not None:
                _set_size(attributes, inode.number, reply.size, seconds)
            else:
                attributes = attributes_of(inode.number, node, reply.size, seconds)
                last = origin
            after = _DOTS + position + 1
            if not pyfuse3.readdir_reply(token, FileNameT(reply.name), attributes, after):
                return
            inodes.remember(inode, reply)

    def _tell(self, reply: Reply) -> EntryAttributes:
        inode = self._inodes.for_reply(reply)
        self._inodes.remember(inode, reply)
        is_current = reply.epoch == self._filesystem.nodes.epoch
        seconds = reply.seconds if is_current else 0, self._keep_seconds
        return attributes_of(inode.number, reply.node, reply.size, seconds)


def file_info(opened: Opened) -> FileInfo:
    return FileInfo(FileHandleT(opened.handle), opened.is_direct, opened.keeps_pages)


def attributes_of(
    number: int, node: Node | os.stat_result | None, size: int | None, seconds: _Seconds = _NOT_KEPT
) -> EntryAttributes:
    found = EntryAttributes()
    found.st_blksize = _BLOCK_SIZE
    _set_size(found, number, size, seconds)
    if node is None:
        # No type, as a guess could make `find` pass over a directory. The kernel lists such a
        # name, takes none of its attributes, and forgets it at once; `stat` then gives the error.
        found.st_mode = pyfuse3.ModeT(0)
    elif isinstance(node, os.stat_result):
        found.attr_timeout = BRIEF_SECONDS
        found.st_mode = pyfuse3.ModeT(node.st_mode)
        for name in ("nlink", "uid", "gid", "size", "blocks", "atime_ns", "mtime_ns", "ctime_ns"):
            setattr(found, f"st_{name}", getattr(node, f"st_{name}"))
    else:
        if isinstance(node, File) and node.is_volatile:
            found.entry_timeout = found.attr_timeout = 0
        origin = node.origin
        found.st_mode = pyfuse3.ModeT(mode_of(node))
        found.st_uid = origin.uid
        found.st_gid = origin.gid
        found.st_atime_ns = found.st_mtime_ns = found.st_ctime_ns = origin.mtime_ns
    return found


def _set_size(found: EntryAttributes, number: Any, size: int | None, seconds: _Seconds) -> None:
    found.st_ino = number
    if size is None:
        found.entry_timeout = found.attr_timeout = 0
        size = _SIZE_UNKNOWN
    else:
        found.entry_timeout, found.attr_timeout = seconds
    found.st_size = size
    found.st_blocks = (size + 511) // 512  # with fewer, tar and cp would look for holes
