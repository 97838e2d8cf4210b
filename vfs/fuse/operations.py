"""The kernel's requests, answered from a tree."""

import errno
import itertools
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyfuse3
from pyfuse3 import EntryAttributes, FileHandleT, FUSEError, RequestContext

from vfs.arrays.content import Content
from vfs.errors import InputError
from vfs.fuse.attributes import (
    attributes_of,
    generation_of,
    missing_attributes,
    unreadable_attributes,
    update,
)
from vfs.fuse.inodes import Inode, Inodes
from vfs.fuse.requests import RequestRunner, guarded
from vfs.storage.blocking import WouldBlock
from vfs.tree.attributes import size_of
from vfs.tree.nodes import Directory, File, Link, Node
from vfs.tree.tree import Tree

_LARGEST_READ = 2**20
_ENTRIES_PER_THREAD_HOP = 24  # about what one reply holds


class _OpenFile(NamedTuple):
    content: Content
    size: int


class _Listing(NamedTuple):
    inode: Inode
    directory: Directory
    names: Sequence[str]


class _Entry(NamedTuple):
    node: Node | InputError | None
    size: int | None = None


class Operations(RequestRunner, pyfuse3.Operations):
    supports_dot_lookup = False

    def __init__(self, tree: Tree) -> None:
        RequestRunner.__init__(self, tree.context.problems)
        self.tree = tree
        self.inodes = Inodes(tree.root)
        self.bytes_served = 0
        self._direct_io = tree.context.options.direct_io
        self._handles = map(FileHandleT, itertools.count(1))
        self._files: dict[int, _OpenFile] = {}
        self._listings: dict[int, _Listing] = {}
        # pyfuse3 sends a reply before it takes the next request, so one buffer serves them all.
        self._reply_buffer = memoryview(bytearray(_LARGEST_READ))

    @guarded
    async def lookup(self, parent_inode: int, name: bytes, ctx: RequestContext) -> EntryAttributes:
        parent = self.inodes[parent_inode]
        node = await self.call(self.inodes.find, parent, name)
        if node is None:
            return missing_attributes()
        try:
            size = size_of(node)
        except (WouldBlock, InputError):
            size = None  # left to getattr: the kernel locks the directory during a lookup
        inode = self.inodes.child(parent, name)
        update(inode, node, size)
        inode.is_sized = inode.size is not None
        self.inodes.remember(inode)
        return attributes_of(inode, node)

    @guarded
    async def forget(self, inode_list: Sequence[tuple[int, int]]) -> None:
        for number, lookups in inode_list:
            self.inodes.forget(number, lookups)

    @guarded
    async def getattr(self, inode: int, ctx: RequestContext) -> EntryAttributes:
        record = self.inodes[inode]
        node, size = await self.call(self._sized_node, record)
        if generation_of(node) != record.generation:
            raise FUSEError(errno.ESTALE)
        record.size, record.is_sized = size, True
        return attributes_of(record, node)

    @guarded
    async def readlink(self, inode: int, ctx: RequestContext) -> pyfuse3.FileNameT:
        node = await self.call(self._node, self.inodes[inode])
        if not isinstance(node, Link):
            raise FUSEError(errno.ESTALE)
        return pyfuse3.FileNameT(os.fsencode(node.target))

    @guarded
    async def open(self, inode: int, flags: int, ctx: RequestContext) -> pyfuse3.FileInfo:
        if flags & os.O_ACCMODE != os.O_RDONLY:
            raise FUSEError(errno.EROFS)
        record = self.inodes[inode]
        node, size = await self.call(self._sized_node, record)
        if not isinstance(node, File):
            raise FUSEError(errno.ESTALE)
        if generation_of(node) != record.generation or not (record.is_sized or node.is_volatile):
            # The kernel has another file or no true size under this inode, and splice wouldn't
            # ask again. ESTALE makes it look the path up once more and repeat the open.
            update(record, node, size)
            raise FUSEError(errno.ESTALE)
        content = await self.call(node.content)
        handle = next(self._handles)
        self._files[handle] = _OpenFile(content, size)
        is_direct = self._direct_io or node.is_volatile
        return pyfuse3.FileInfo(fh=handle, direct_io=is_direct, keep_cache=not node.is_volatile)

    @guarded
    async def read(self, fh: int, off: int, size: int) -> Any:
        content, file_size = self._files[fh]
        size = min(size, file_size - off)
        if size <= 0:
            return b""
        out = self._reply_buffer[:size] if size <= _LARGEST_READ else memoryview(bytearray(size))
        try:
            content.read_into(off, out)
        except WouldBlock:
            out = memoryview(bytearray(size))
            await self.pump.on_thread(content.read_into, off, out)
        self.bytes_served += size
        return out

    async def release(self, fh: int) -> None:
        self._files.pop(fh, None)

    @guarded
    async def opendir(self, inode: int, ctx: RequestContext) -> FileHandleT:
        record = self.inodes[inode]
        directory = await self.call(self._node, record)
        if not isinstance(directory, Directory):
            raise FUSEError(errno.ESTALE)
        names = await self.call(directory.names)
        handle = next(self._handles)
        self._listings[handle] = _Listing(record, directory, names)
        return handle

    @guarded
    async def readdir(self, fh: int, start_id: int, token: pyfuse3.ReaddirToken) -> None:
        parent, directory, names = self._listings[fh]
        # Positions 0 and 1 are . and .., for which the kernel keeps no count.
        for position in range(start_id, 2):
            dot = (parent.parent or parent) if position else parent
            name = pyfuse3.FileNameT(b"." * (position + 1))
            pyfuse3.readdir_reply(token, name, unreadable_attributes(dot), position + 1)
        ahead: list[_Entry] = []
        for index in range(max(start_id - 2, 0), len(names)):
            text = names[index]
            try:
                node, size = ahead.pop() if ahead else self._entry(directory, text)
            except WouldBlock:
                batch = names[index : index + _ENTRIES_PER_THREAD_HOP]
                ahead = await self.pump.on_thread(self._entries_reversed, directory, batch)
                node, size = ahead.pop()
            if node is None:
                continue
            name = pyfuse3.FileNameT(os.fsencode(text))
            inode = self.inodes.child(parent, name)
            if isinstance(node, InputError):
                attributes = unreadable_attributes(inode)
            else:
                update(inode, node, size)
                attributes = attributes_of(inode, node)
            if not pyfuse3.readdir_reply(token, name, attributes, index + 3):
                return
            inode.is_sized = inode.size is not None
            self.inodes.remember(inode)

    async def releasedir(self, fh: int) -> None:
        self._listings.pop(fh, None)

    @guarded
    async def access(self, inode: int, mode: int, ctx: RequestContext) -> bool:
        return not mode & os.W_OK and (self.inodes[inode].is_directory or not mode & os.X_OK)

    @guarded
    async def statfs(self, ctx: RequestContext) -> pyfuse3.StatvfsData:
        """As large as the input's files at the top, and full: df hides a filesystem of no size."""
        found = pyfuse3.StatvfsData()
        found.f_bsize = found.f_frsize = 4096
        found.f_blocks = sum(file.size for file in self.inodes.root.origin.files) // 4096 + 1
        found.f_files = len(self.inodes)
        found.f_namemax = 255
        return found

    def _node(self, inode: Inode) -> Node:
        node = self.inodes.node(inode)
        if node is None:
            raise FUSEError(errno.ESTALE)
        return node

    def _sized_node(self, inode: Inode) -> tuple[Node, int]:
        node = self._node(inode)
        return node, size_of(node)

    def _entry(self, directory: Directory, name: str) -> _Entry:
        try:
            node = directory.lookup(name)
            if isinstance(node, File):
                return _Entry(node, node.listed_size())
            return _Entry(node, size_of(node) if node else None)
        except InputError as error:
            return _Entry(error)

    def _entries_reversed(self, directory: Directory, names: Sequence[str]) -> list[_Entry]:
        return [self._entry(directory, name) for name in names][::-1]
