"""The system calls of a read-only mount, answered from a tree.

A call first runs on the transport's event loop. If it raises `WouldBlock` it is run again on a
thread, so it changes nothing until it can no longer block.
"""

import contextlib
import errno
import itertools
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Protocol
from weakref import WeakValueDictionary

from vfs.arrays.content import Content, Literal
from vfs.base.errors import InputError
from vfs.fuse.access.users import Caller, is_owner
from vfs.fuse.inodes import ROOT, Inode, Inodes, Log, Name, Nodes, Reply
from vfs.fuse.listings import Listing
from vfs.storage.blocking import try_without_blocking
from vfs.tree.nodes import Directory, File, Link, Node, size_of
from vfs.tree.passed import PassedFile
from vfs.tree.snapshot import LiveTree, Snapshot

if TYPE_CHECKING:
    from vfs.fuse.access.user_view import UserView

    # The checks of a mount that other users may enter.
    Access = Callable[[Caller, Snapshot], UserView | None]


_KEEP_SECONDS = 24 * 3600
_NAME_SECONDS = 60
BRIEF_SECONDS = 1
_RETRY_SECONDS = 30  # the retry may have to index a source
_REPLY_SECONDS = 0.1  # for the kernel to take in a reply
_PRELOADED_BYTES = 4096
_NUMBERED_NAME = re.compile(rb"([0-9]{1,20})([.@].*)")  # of a train or a frame
_MOST_FILES_AHEAD = 8


class CallFailed(OSError):
    """A program's call fails with this errno, through no fault of runfs or of the input."""

    def __init__(self, code: int) -> None:
        super().__init__(code, os.strerror(code))


class Kernel(Protocol):
    """The notices that a transport can send to keep the kernel's caches right."""

    def expire_attributes(self, numbers: Iterable[int]) -> None:
        """Make the kernel ask for these inodes' attributes at their next use."""

    def expire_names(self, names: Sequence[Name]) -> None:
        """Make the kernel look these names up again at their next use. This blocks."""

    def drop(self, names: Iterable[Name]) -> None:
        """Make the kernel forget these names, with their cached pages. This blocks."""

    def store(self, number: int, data: bytes) -> bool:
        """Put a file's bytes into the kernel's cache, and return whether it took them."""


class OpenFile(NamedTuple):
    """A file of the tree as it was when a program opened it."""

    inode: Inode
    opener: Caller
    file: File
    content: Content
    first_size: int

    @property
    def size(self) -> int:
        return self.file.nbytes if isinstance(self.file, Log) else self.first_size


class Opened(NamedTuple):
    """The answer to `open`."""

    handle: int
    is_direct: bool = False
    keeps_pages: bool = False


class _Retry(NamedTuple):
    """An open that the kernel is repeating, and the file that it is to get."""

    reply: Reply
    end: float


class Filesystem:
    """A tree as a filesystem. Its calls name files by inode number, and open ones by handle."""

    def __init__(self, tree: LiveTree, access: "Access | None", kernel: Kernel) -> None:
        """Serve a tree. With no `access`, the kernel lets in only the user who mounted."""
        options = tree.current.context.options
        self.tree = tree
        self.nodes = Nodes(tree.current, WeakValueDictionary() if options.watch else None)
        self.inodes = Inodes(kernel.drop, 32 if options.inode32 else 63)
        self.handles = itertools.count(1)
        self.files: dict[int, OpenFile] = {}
        self.listings: dict[int, Listing] = {}
        self.controls: dict[bytes, File] = {}  # unlisted files at the top, for the owner alone
        self.bytes_served = 0
        self._access = access
        self._kernel = kernel
        self._is_direct = options.direct_io
        # A file of the tree can turn into a scratch file, whose pages are its own.
        self._preloads = not options.scratch
        # Where changes are frequent, letting what the kernel has lapse costs less than telling it.
        self.attribute_seconds = BRIEF_SECONDS if options.watch else _KEEP_SECONDS
        # The kernel's names are common to all users, so each step of their paths must come here.
        self._name_seconds = 0 if access else min(self.attribute_seconds, _NAME_SECONDS)
        # The scratch directory may be written directly too.
        self._miss_seconds = 0 if access or options.scratch else BRIEF_SECONDS
        self._last_miss = -float("inf")
        self._expected_next: Name | None = None  # after the numbered file that was last read
        self._retries: dict[int, _Retry] = {}  # by the caller's thread
        tree.on_change(self._switch_snapshot)

    def lookup(self, parent: int, name: bytes, caller: Caller) -> Reply:
        nodes, directory = self.nodes, self.inodes.records[parent]
        return self.reply(nodes, directory, name, self.find(nodes, directory, name, caller), caller)

    def getattr(self, number: int, caller: Caller) -> tuple[Node, int, float]:
        """Return the node, its true size, and the seconds for which the kernel may cache them."""
        nodes, inode = self.nodes, self.inodes.records[number]
        if (held := self._held(inode)) and not held.file.is_volatile:
            if isinstance(held.file, Log):
                with contextlib.suppress(InputError):
                    nodes.at(inode)  # which catches up with the file
            return held.file, held.size, self.attribute_seconds
        node = self._node_at(nodes, inode)
        if isinstance(node, File) and node.is_volatile:
            view = self.admit(nodes, inode, caller)
            return node, (view.view_of(node) if view else node).size(), 0
        is_current = nodes.hash_at(inode, node) == inode.inode_hash
        if not is_current and (inode.is_sized or not isinstance(node, File)):
            raise CallFailed(errno.ESTALE)
        size = size_of(node)
        nodes.note_size(inode, node, size)
        if is_current:
            inode.size, inode.is_sized = size, True
            return node, size, self.attribute_seconds
        # A lookup has only just given this inode, and a refresh could overtake the retry too.
        # Nobody has it open, so its successor may answer for it.
        self.admit(nodes, inode, caller)
        return node, size, 0

    def readlink(self, number: int, caller: Caller) -> str:
        node = self._node_at(self.nodes, self.inodes.records[number])
        if not isinstance(node, Link):
            raise CallFailed(errno.ESTALE)
        return node.target

    def access(self, number: int, mode: int, caller: Caller) -> bool:
        inode = self.inodes.records[number]
        if mode:
            self.admit(self.nodes, inode, caller)
        if not (inode.backing or self._held(inode)):
            self._node_at(self.nodes, inode)
        return not mode & os.W_OK and (inode.is_directory or not mode & os.X_OK)

    def statfs(self, caller: Caller) -> os.statvfs_result:
        """Report a full filesystem of the size of the input's top files. df hides one of size 0."""
        files = self.nodes.snapshot.root.origin.files if is_owner(caller) else ()
        blocks, inodes = sum(file.size for file in files) // 4096 + 1, len(self.inodes.records)
        return os.statvfs_result((4096, 4096, blocks, 0, 0, inodes, 0, 0, 0, 255))

    def open(self, number: int, flags: int, caller: Caller) -> Opened:
        if flags & (os.O_ACCMODE | os.O_TRUNC):
            raise CallFailed(errno.EROFS)
        inode, epoch = self.inodes.records[number], self.nodes.epoch
        file, inode_hash = self.file_to_open(inode, caller)
        log = None
        if isinstance(file, PassedFile) and file.may_grow:
            log = self.nodes.open_as_log(inode, file)
        if log:
            file, inode_hash = log, log.inode_hash
        content = file.content()
        size = content.nbytes
        self.nodes.note_size(inode, file, size)
        # If the kernel has no true size under this inode, splice wouldn't ask for one.
        is_sized = inode.is_sized and (inode.size == size or log is not None)
        if inode_hash != inode.inode_hash or not (is_sized or file.is_volatile):
            raise self._retry_with(inode, inode_hash, file, size, caller)
        self.files[handle := next(self.handles)] = OpenFile(inode, caller, file, content, size)
        is_retry = self._retries.pop(caller.pid, None) if self._retries else None
        if epoch != self.nodes.epoch and not (is_retry or file.is_volatile):
            del self.files[handle]  # the refresh may have missed it among the open files
            raise self._retry_with(inode, inode_hash, file, size, caller)
        is_first, inode.was_opened = not inode.was_opened, True
        is_dirty, inode.is_dirty = inode.is_dirty, False
        is_direct = self._is_direct or file.is_volatile
        # This spares a tiny file its read request. At a later open, a read under way could hold
        # the lock of the page and be waiting for us.
        preloads = is_first and self._preloads and not is_direct and 0 < size <= _PRELOADED_BYTES
        if preloads and type(content) is Literal and self._kernel.store(number, content.data):
            self.bytes_served += size
        # A log has no checksums of the pages that the kernel kept from an earlier open.
        return Opened(handle, is_direct, keeps_pages=not (file.is_volatile or is_dirty or log))

    def read(self, handle: int, offset: int, length: int) -> memoryview:
        file = self.files[handle]
        out = memoryview(bytearray(max(0, min(length, file.size - offset))))
        if out:
            file.content.read_into(offset, out)
        return out

    def release(self, handle: int) -> None:
        self.files.pop(handle, None)

    def prepare_successors(self, inode: Inode) -> None:
        """Prepare the files whose names have the next numbers, after this one has been read.

        The next is looked up, so that its `open` will be quick. Files that are rendered whole, as a
        CBF is, are rendered on the decoding threads once a program has read two in a row.
        """
        numbered, parent, nodes = _NUMBERED_NAME.fullmatch(inode.name), inode.parent, self.nodes
        if not (numbered and parent):
            return
        digits, rest = numbered.groups()
        storage = nodes.snapshot.context.storage

        def name_after(files: int) -> bytes:
            return b"%0*d" % (len(digits), int(digits) + files) + rest

        def measure(name: bytes) -> None:
            # Each thread decodes its own file's chunks, which spares them a way through the cache.
            with storage.decoders.paused():
                if isinstance(later := nodes.find(parent, name), File):
                    later.size()

        is_in_order = self._expected_next == (parent.number, inode.name)
        self._expected_next = parent.number, name_after(1)
        node = nodes.find(parent, name_after(1))
        if not isinstance(node, File) or node.is_volatile:
            return
        if is_in_order and node.listed_size() is None:
            ahead = min(2 * storage.threads, _MOST_FILES_AHEAD)
            for name in map(name_after, range(1, 1 + ahead)):
                storage.decoders.request((parent, name), partial(measure, name))
        node.content()

    def opendir(self, number: int, caller: Caller) -> int:
        listing = Listing(self.inodes.records[number], caller, self.names_in)
        self.listings[handle := next(self.handles)] = listing
        return handle

    def readdir(self, handle: int, start: int) -> Iterator[tuple[int, Reply]]:
        """Yield some names of an open directory from `start` on. A negative `start` rewinds."""
        return self.listings[handle].replies(self.nodes, start, self._name_seconds)

    def releasedir(self, handle: int) -> None:
        self.listings.pop(handle, None)

    def refresh(self) -> None:
        """Load the input anew. When this returns, no path gives outdated content."""
        self.tree.refresh()
        is_brief = self.attribute_seconds == BRIEF_SECONDS
        last_given = time.monotonic() if is_brief else self._last_miss
        time.sleep(max(0, last_given + BRIEF_SECONDS + _REPLY_SECONDS - time.monotonic()))

    # The steps that the calls are made of, which the overlay uses too.

    def is_control(self, parent: Inode | None, name: bytes) -> bool:
        return name in self.controls and parent is not None and parent.number == ROOT

    def admit(self, nodes: Nodes, inode: Inode, caller: Caller) -> "UserView | None":
        """Refuse a caller who may not read every node from the top down to this one.

        Return the caller's view of the tree, or None for a caller who needs no check.
        """
        if self._access is None or is_owner(caller):
            return None
        view = self._access(caller, nodes.snapshot)
        if view is None or self.is_control(inode.parent, inode.name):
            raise CallFailed(errno.EACCES)
        for step in inode.ancestry():
            if not (step.backing or view.may_read(self._node_at(nodes, step))):
                raise CallFailed(errno.EACCES)
        return view

    def find(self, nodes: Nodes, parent: Inode, name: bytes, caller: Caller) -> Node | None:
        view = self.admit(nodes, parent, caller)
        if self.is_control(parent, name):
            if view:
                raise CallFailed(errno.EACCES)
            return self.controls[name]
        node = nodes.find(parent, name)
        if view is None or not isinstance(directory := nodes.at(parent), Directory):
            return node
        if not view.may_look_up(directory, os.fsdecode(name), node):
            raise CallFailed(errno.EACCES)
        return view.view_of(node) if isinstance(node, File) else node

    def reply(
        self,
        nodes: Nodes,
        parent: Inode,
        name: bytes,
        node: Node | None,
        caller: Caller,
        viewer: int = 0,
    ) -> Reply:
        if node is None:
            self._retries.pop(caller.pid, None)
            if self._miss_seconds and nodes is self.nodes:
                self._last_miss = time.monotonic()
            return Reply(parent, name, 0, None, 0, self._miss_seconds, nodes.epoch)
        inode_hash = nodes.hash_of(parent, name, node, viewer)
        if self._retries and isinstance(node, File) and (retry := self._retry_of(caller)):
            if (retry.reply.parent.inode_hash, retry.reply.name) != (parent.inode_hash, name):
                # A link, such as latest.txt, has moved on.
                reply = Reply(parent, name, inode_hash, node, node.size(), viewer=viewer)
                retry = self._retries[caller.pid] = retry._replace(reply=reply)
            return retry.reply
        try:
            # Work is left to getattr: the kernel locks the directory during a lookup.
            size = try_without_blocking(lambda: size_of(node))
        except InputError:
            size = None
        return Reply(parent, name, inode_hash, node, size, self._name_seconds, nodes.epoch, viewer)

    def file_to_open(self, inode: Inode, caller: Caller) -> tuple[File, int]:
        """Return the file at the inode's path, and its hash, which tells if it has changed."""
        nodes = self.nodes
        view = self.admit(nodes, inode, caller)
        retry = self._retry_of(caller) if self._retries else None
        if retry and retry.reply.inode_hash == inode.inode_hash:
            file, inode_hash = retry.reply.node, inode.inode_hash
        else:
            file = self._node_at(nodes, inode)
            inode_hash = nodes.hash_at(inode, file)
            if inode_hash != inode.inode_hash and (held := self._held(inode)):
                # As for /dev/stdin, which has no path to retry.
                file, inode_hash = held.file, inode.inode_hash
        if not isinstance(file, File):
            raise CallFailed(errno.ESTALE)
        if view and not view.may_read(file):
            raise CallFailed(errno.EACCES)
        return (view.view_of(file) if view else file), inode_hash

    def names_in(self, inode: Inode, caller: Caller) -> Sequence[str]:
        nodes = self.nodes
        view = self.admit(nodes, inode, caller)
        if not isinstance(directory := nodes.at(inode), Directory):
            raise CallFailed(errno.ESTALE)
        return view.names_in(directory) if view else directory.names()

    def _node_at(self, nodes: Nodes, inode: Inode) -> Node:
        """Return the inode's node, or raise ESTALE, so that the kernel looks the path up again."""
        if self.is_control(inode.parent, inode.name):
            return self.controls[inode.name]
        if (node := nodes.at(inode)) is None:
            raise CallFailed(errno.ESTALE)
        return node

    def _held(self, inode: Inode) -> OpenFile | None:
        if not inode.was_opened:
            return None
        return next((held for held in list(self.files.values()) if held.inode is inode), None)

    def _retry_with(
        self, inode: Inode, inode_hash: int, file: File, size: int, caller: Caller
    ) -> CallFailed:
        """Return the error that makes the kernel look the path up again and repeat the open.

        It does so only once. So that lookup must find this very file, whatever a refresh has done
        meanwhile.
        """
        now = time.monotonic()
        for pid, retry in list(self._retries.items()):
            if retry.end < now:
                self._retries.pop(pid, None)
        if inode_hash == inode.inode_hash:
            inode.size = size
        if inode.parent:
            reply = Reply(inode.parent, inode.name, inode_hash, file, size, viewer=inode.viewer)
            self._retries[caller.pid] = _Retry(reply, now + _RETRY_SECONDS)
        return CallFailed(errno.ESTALE)

    def _retry_of(self, caller: Caller) -> _Retry | None:
        """Return the open that a caller is repeating. Callers with no PID can't be told apart."""
        retry = self._retries.get(caller.pid) if caller.pid else None
        return retry if retry and time.monotonic() < retry.end else None

    def _switch_snapshot(self, old: Snapshot, new: Snapshot) -> None:
        """Switch to a new snapshot, and expire what the kernel has cached of the old one.

        The kernel keeps its names, since expiring each would wait for its directory's lock. With no
        attributes it must ask about an inode, and gets ESTALE if that has lost its path. An open
        file must go on answering, so there the name is expired instead.
        """
        self.nodes = Nodes(new, self.nodes.logs)
        if new is not old and self.attribute_seconds > BRIEF_SECONDS:
            time.sleep(_REPLY_SECONDS)
            held = {file.inode for file in list(self.files.values())}
            inodes = list(self.inodes.records.values())
            self._kernel.expire_attributes(inode.number for inode in inodes if not inode.backing)
            self._kernel.expire_names([(i.parent.number, i.name) for i in held if i.parent])
