"""A mount with --scratch: reading, writing and the attributes of files.

Fortran opens every file for reading and writing, so an unlisted file of the tree that is opened
that way stays the tree's. Only with the first change does a copy take over its name and inode.
"""

import contextlib
import errno
import os
import resource
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from vfs.arrays.content import Content
from vfs.fuse.access.users import Caller, User, acting_as, umask_of_process
from vfs.fuse.filesystem import BRIEF_SECONDS, CallFailed, Opened
from vfs.fuse.inodes import Backing, Inode
from vfs.fuse.overlay.directory import ScratchFd, backing_of, check_changeable
from vfs.fuse.overlay.drafts import draft_in
from vfs.fuse.overlay.lookup import GONE, Overlay, passing_errors_on, scratch_hash, user_of
from vfs.storage.blocking import CHECK_SECONDS, require_worker_thread, stop_if_abandoned
from vfs.tree.nodes import Node

_MAX_COPIED_BYTES = 2**30  # of an unlisted file that is changed without being truncated
_COPIED_AT_ONCE = 2**20
_SPARE_DESCRIPTORS = 256


class Changes(NamedTuple):
    """The attributes that `setattr` is to set. None and -1 leave one alone."""

    size: int | None
    mode: int | None
    uid: int
    gid: int
    atime_ns: int | None
    mtime_ns: int | None


@dataclass
class _Handle:
    """An open scratch file, or a file of the tree that may become one."""

    user: User | None
    umask: int = 0
    file: ScratchFd | None = None
    backing: Backing | None = None
    cut_short_at: int | None = None  # where a write stopped that nobody has taken up again


class OverlayFiles:
    """Handles the calls on scratch files, and passes the rest on to the filesystem."""

    def __init__(self, overlay: Overlay) -> None:
        self.overlay = overlay
        self.handles: dict[int, _Handle] = {}
        self._filesystem, self._scratch = overlay.filesystem, overlay.scratch
        self._inodes = overlay.inodes
        self._taken_over: dict[Backing, int] = {}  # with the hash that the unlisted file had
        self._busy: set[Inode] = set()
        self._freed = threading.Condition()
        # Programs' scratch files must leave descriptors for the input.
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        for_input = self._filesystem.tree.current.context.storage.open_files.limit
        self._max_handles = max(16, most - for_input - _SPARE_DESCRIPTORS)

    def open(self, number: int, flags: int, caller: Caller) -> Opened:
        inode = self._inodes.records[number]
        with self._turn_at(inode):
            if inode.backing:
                return self._open_scratch(inode, flags, caller)
            changes = flags & (os.O_ACCMODE | os.O_TRUNC)
            if changes and not self.overlay.access(number, os.W_OK, caller):
                raise CallFailed(errno.EACCES)
            # A reader who comes after a writer follows it to the copy: mapped pages may have
            # changed already.
            if not changes and not any(other in self.handles for other in self._sharing(inode)):
                return self._filesystem.open(number, os.O_RDONLY, caller)
            handle = _Handle(user_of(caller), umask_of_process(caller.pid))
            opened = self._filesystem.open(number, os.O_RDONLY, caller)
            self.handles[opened.handle] = handle
            if flags & os.O_TRUNC:
                try:
                    self._take_over(inode, handle, self._content_of(opened.handle), 0)
                except BaseException:
                    self.release(opened.handle)
                    raise
            return opened

    def read(self, handle: int, offset: int, length: int) -> bytes | memoryview:
        if (file := self._file_of(handle)) is None:
            return self._filesystem.read(handle, offset, length)
        with passing_errors_on():
            return file.read(offset, length)

    def write(self, handle: int, offset: int, data: bytes) -> int:
        """Return how much was written, which is less than all when the disk fills up."""
        require_worker_thread()
        ours = self.handles[handle]
        if (file := ours.file) is None:
            inode = self._filesystem.files[handle].inode
            try:
                with self._turn_at(inode):  # mapped pages come several at once
                    file = ours.file or self._take_over(inode, ours, self._content_of(handle), None)
            except BaseException:
                inode.is_dirty = True
                raise
        with passing_errors_on():
            if ours.cut_short_at == offset:
                ours.cut_short_at = None
            written = file.write(ours.user, offset, data)
        if written < len(data):
            ours.cut_short_at = offset + written
        return written

    def flush(self, handle: int) -> None:
        """Close a duplicate descriptor, so that a network filesystem reports failed writes."""
        if file := self._file_of(handle):
            with passing_errors_on():
                os.close(os.dup(file.fd))

    def fsync(self, handle: int, is_data_only: bool) -> None:
        """Sync the file. Report a short write too, which the kernel ignores for mapped pages."""
        if file := self._file_of(handle):
            with passing_errors_on():
                (os.fdatasync if is_data_only else os.fsync)(file.fd)
            backing = self.handles[handle].backing
            for other in list(self.handles.values()):
                if other.backing == backing and other.cut_short_at is not None:
                    other.cut_short_at = None
                    raise CallFailed(errno.ENOSPC)

    def release(self, handle: int) -> None:
        self._filesystem.release(handle)
        if handle in self.handles:
            require_worker_thread()  # as closing may
            del self.handles[handle]

    def getattr(self, number: int, caller: Caller) -> tuple[Node | os.stat_result, int, float]:
        inode = self._inodes.records[number]
        if not inode.backing:
            return self._filesystem.getattr(number, caller)
        with passing_errors_on():
            file = self._reach(inode, caller)
            return (status := os.fstat(file.fd)), status.st_size, BRIEF_SECONDS

    def setattr(
        self, number: int, changes: Changes, handle: int | None, caller: Caller
    ) -> os.stat_result:
        require_worker_thread()
        inode, user = self._inodes.records[number], user_of(caller)
        with self._turn_at(inode):
            if not inode.backing:
                self._take_over_for_setattr(inode, changes.size, caller)
        with passing_errors_on():
            self._scratch.require_writer(user)
            file, given = self._reach(inode, caller), self._file_of(handle)
            check_changeable(file)
            with acting_as(user):
                if changes.size is not None:
                    os.truncate(given.fd if given else file.path, changes.size)
                _set_attributes(file, changes)
            return os.fstat(file.fd)

    def check_room(self) -> None:
        if len(self.handles) >= self._max_handles:
            raise CallFailed(errno.ENFILE)

    def hand_out(self, user: User | None, file: ScratchFd, backing: Backing) -> Opened:
        self.handles[handle := next(self._filesystem.handles)] = _Handle(user, 0, file, backing)
        return Opened(handle)

    def note_gone(self, backing: Backing, *, is_replaced: bool = False) -> None:
        """Note that a scratch file has lost its name.

        If it took an unlisted file's inode, that goes back, unless another file has the name now.
        """
        inode, inode_hash = (
            self._inodes.with_hash(scratch_hash(backing)),
            self._taken_over.pop(backing, 0),
        )
        self._inodes.unassign(scratch_hash(backing))
        if inode and not (self._opened(backing) or self.overlay.is_kept_for_repeat(backing)):
            if inode_hash and not is_replaced and not self._inodes.with_hash(inode_hash):
                inode.size, inode.is_sized, inode.is_dirty = None, False, True
                inode.inode_hash, inode.backing = inode_hash, None
            else:
                inode.inode_hash, inode.backing = (
                    0,
                    GONE,
                )  # its filesystem will use the number again

    @contextlib.contextmanager
    def _turn_at(self, inode: Inode) -> Iterator[None]:
        """Hold an inode's lock, so that nobody opens a file while it is being copied."""
        with self._freed:
            while inode in self._busy:
                require_worker_thread()
                stop_if_abandoned()
                self._freed.wait(CHECK_SECONDS)
            self._busy.add(inode)
        try:
            yield
        finally:
            with self._freed:
                self._busy.remove(inode)
                self._freed.notify_all()

    def _file_of(self, handle: int | None) -> ScratchFd | None:
        ours = self.handles.get(handle or 0)
        return ours.file if ours else None

    def _content_of(self, handle: int) -> Content:
        return self._filesystem.files[handle].content

    def _sharing(self, inode: Inode) -> list[int]:
        """Return the handles with which a file of the tree is open."""
        files = self._filesystem.files.copy() if inode.was_opened else {}
        return [handle for handle, file in files.items() if file.inode is inode]

    def _opened(self, backing: Backing | None) -> ScratchFd | None:
        return next((h.file for h in list(self.handles.values()) if h.backing == backing), None)

    def _reach(self, inode: Inode, caller: Caller) -> ScratchFd:
        """Return a descriptor of a scratch file, which may be open but have no name left."""
        if file := self._opened(inode.backing):
            return file
        with self.overlay.by_path():
            return self.overlay.open_scratch(None, inode, caller)

    def _open_scratch(self, inode: Inode, flags: int, caller: Caller) -> Opened:
        self.check_room()
        self._filesystem.admit(self._filesystem.nodes, inode, caller)
        user = user_of(caller)
        # Without O_APPEND: the kernel gives each write's offset, also for a mapped page.
        access = flags & os.O_ACCMODE or (os.O_RDWR if flags & os.O_TRUNC else os.O_RDONLY)
        with self.overlay.by_path():
            if access:
                self._scratch.require_writer(user)
            file = self.overlay.open_scratch(user, inode, caller, access)
            if access:
                check_changeable(file)
            if flags & os.O_TRUNC:
                with acting_as(user):
                    os.ftruncate(file.fd, 0)
            # Within the lock, so that no rename takes the inode for one that nobody has open.
            return self.hand_out(user, file, backing_of(os.fstat(file.fd)))

    def _take_over_for_setattr(self, inode: Inode, length: int | None, caller: Caller) -> None:
        user = user_of(caller)
        for handle in self._sharing(inode):
            if (ours := self.handles.get(handle)) and ours.user == user:
                self._take_over(inode, ours, self._content_of(handle), length)
                return
        if length is None:
            raise CallFailed(errno.EPERM)
        if not self.overlay.access(inode.number, os.W_OK, caller):
            raise CallFailed(errno.EACCES)
        file, inode_hash = self._filesystem.file_to_open(inode, caller)
        if inode_hash != inode.inode_hash:
            raise CallFailed(errno.ESTALE)
        self._take_over(inode, _Handle(user, umask_of_process(caller.pid)), file.content(), length)

    def _take_over(
        self, inode: Inode, writer: _Handle, content: Content, length: int | None
    ) -> ScratchFd:
        """Put a copy of an unlisted file, of at most `length` bytes, in its place."""
        length = content.nbytes if length is None else min(length, content.nbytes)
        if length > _MAX_COPIED_BYTES:
            raise CallFailed(errno.EFBIG)
        # A reader shares the inode's pages, and must not see them change.
        user, sharing = writer.user, [self.handles.get(each) for each in self._sharing(inode)]
        if not all(other and other.user == user for other in sharing):
            raise CallFailed(errno.ETXTBSY)
        *parents, name = inode.parts
        with contextlib.ExitStack() as cleanup:
            with self.overlay.by_path():
                self._scratch.make_matching_directories(user, tuple(parents))
                draft = cleanup.enter_context(draft_in(self._scratch, tuple(parents)))
                with self._scratch.writing(user, tuple(parents)) as directory:
                    file = directory.child(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
                    # The input's bytes must reach nobody whom its permissions keep out.
                    file.set_mode((0o600 if length else 0o666) & ~writer.umask)
            for at in range(0, length, _COPIED_AT_ONCE):
                piece = content.read_bytes(at, min(_COPIED_AT_ONCE, length - at))
                with passing_errors_on():
                    file.write_all(user, at, piece)
            with self.overlay.by_path():
                with acting_as(user):
                    os.rename(draft, name, src_dir_fd=directory.fd, dst_dir_fd=directory.fd)
                self._pass_inode_on(inode, file, [other for other in sharing if other])
        return file

    def _pass_inode_on(self, inode: Inode, file: ScratchFd, handles: list[_Handle]) -> None:
        backing = backing_of(os.fstat(file.fd))
        self.note_gone(backing)  # if its last owner was removed behind our back
        for handle in handles:
            handle.file, handle.backing = file, backing
        self._taken_over[backing] = inode.inode_hash
        self._inodes.unassign(inode.inode_hash)
        self._inodes.assign(scratch_hash(backing), inode.number)
        inode.inode_hash, inode.backing = scratch_hash(backing), backing


def _set_attributes(file: ScratchFd, changes: Changes) -> None:
    if (changes.uid, changes.gid) != (-1, -1):
        os.chown(file.path, changes.uid, changes.gid)
    if changes.mode is not None:
        file.set_mode(changes.mode)
    if (changes.atime_ns, changes.mtime_ns) != (None, None):
        status = os.fstat(file.fd)
        atime = status.st_atime_ns if changes.atime_ns is None else changes.atime_ns
        mtime = status.st_mtime_ns if changes.mtime_ns is None else changes.mtime_ns
        try:
            os.utime(file.path, ns=(atime, mtime))
        except PermissionError:
            # "Now" needs only write permission, but pyfuse3 turns it into a time.
            if atime != mtime or not 0 <= time.time_ns() - mtime < 10**9:
                raise
            os.utime(file.path)
