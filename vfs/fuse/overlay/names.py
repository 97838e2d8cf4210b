"""A mount with --scratch: creating, removing and renaming."""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Callable, Iterator

from vfs.fuse.access.users import Caller, User
from vfs.fuse.filesystem import CallFailed, Opened
from vfs.fuse.inodes import Inode, Name, Reply
from vfs.fuse.overlay.directory import ScratchFd, backing_of
from vfs.fuse.overlay.files import OverlayFiles
from vfs.fuse.overlay.lookup import Meaning, scratch_hash, scratch_reply, user_of

_REMOVED_SECONDS = 2


class OverlayNames:
    """Handles the calls that change a directory."""

    def __init__(self, files: OverlayFiles) -> None:
        self._files = files
        self._overlay = files.overlay
        self._scratch = files.overlay.scratch
        self._inodes = files.overlay.inodes

    def create(
        self, parent: int, name: bytes, mode: int, flags: int, caller: Caller
    ) -> tuple[Opened, Reply]:
        self._files.check_room()

        def make(directory: ScratchFd, text: str) -> ScratchFd:
            how = flags & os.O_ACCMODE | os.O_CREAT | os.O_EXCL
            try:
                file = directory.child(text, how, mode & 0o777)
            except FileExistsError:
                # Made by another machine just now. ESTALE has the kernel look it up and open it.
                raise CallFailed(errno.EEXIST if flags & os.O_EXCL else errno.ESTALE) from None
            _undo_own_umask(file, mode)
            return file

        file, status = self._make(parent, name, caller, make)
        opened = self._files.hand_out(user_of(caller), file, backing_of(status))
        return opened, scratch_reply(self._inodes.records[parent], name, status)

    def mkdir(self, parent: int, name: bytes, mode: int, caller: Caller) -> Reply:
        def make(directory: ScratchFd, text: str) -> ScratchFd:
            os.mkdir(text, mode & 0o1777, dir_fd=directory.fd)
            made = directory.child(text, os.O_PATH | os.O_DIRECTORY)
            _undo_own_umask(made, mode | os.fstat(made.fd).st_mode & stat.S_ISGID)
            return made

        _, status = self._make(parent, name, caller, make)
        return scratch_reply(self._inodes.records[parent], name, status)

    def symlink(self, parent: int, name: bytes, target: bytes, caller: Caller) -> Reply:
        inode = self._inodes.records[parent]

        def make(directory: ScratchFd, text: str) -> ScratchFd:
            self._scratch.check_link((*inode.parts, text), os.fsdecode(target))
            os.symlink(target, text, dir_fd=directory.fd)
            return directory.child(text, os.O_PATH)

        return scratch_reply(inode, name, self._make(parent, name, caller, make)[1])

    def remove(self, parent: int, name: bytes, call: Callable[..., None], caller: Caller) -> None:
        """Remove a name with `call`, which is `os.unlink` or `os.rmdir`."""
        inode, user = self._inodes.records[parent], user_of(caller)
        node, _, status = self._changeable(inode, name, caller)
        if status is None and node is None:
            raise CallFailed(errno.ENOENT)
        with self._overlay.by_path():
            if status:
                with self._scratch.writing(user, inode.parts) as directory:
                    call(name, dir_fd=directory.fd)
                self._files.note_gone(backing_of(status))
            else:
                now, before = time.monotonic(), self._overlay.removed
                self._overlay.removed = {key: end for key, end in before.items() if end > now}
                self._overlay.removed[caller.pid, parent, name] = now + _REMOVED_SECONDS

    def rename(self, old: Name, new: Name, may_replace: bool, caller: Caller) -> None:
        source, target = self._inodes.records[old[0]], self._inodes.records[new[0]]
        moved = self._changeable(source, old[1], caller).status
        replaced = self._changeable(target, new[1], caller).status
        if moved is None:
            raise CallFailed(errno.EPERM)
        if replaced and not may_replace:
            raise CallFailed(errno.EEXIST)
        user = user_of(caller)
        with self._overlay.by_path():
            with self._scratch.writing(user, source.parts) as found:
                origin = found
            with self._directory_for_new_name(target, user) as directory:
                os.rename(old[1], new[1], src_dir_fd=origin.fd, dst_dir_fd=directory.fd)
            if inode := self._inodes.with_hash(scratch_hash(backing_of(moved))):
                inode.parent, inode.name = target, new[1]
            self._overlay.removed.pop((caller.pid, *new), None)
            if replaced:
                self._files.note_gone(backing_of(replaced), is_replaced=True)

    def fsyncdir(self, handle: int) -> None:
        inode = self._overlay.filesystem.listings[handle].inode
        with (
            self._overlay.by_path(),
            contextlib.suppress(FileNotFoundError),
            self._scratch.reading(None, inode.parts) as directory,
        ):
            directory.sync()

    def _changeable(self, parent: Inode, name: bytes, caller: Caller) -> Meaning:
        meaning = self._overlay.meaning(self._overlay.filesystem.nodes, parent, name, caller)
        if meaning.is_fixed:
            raise CallFailed(errno.EPERM)
        return meaning

    @contextlib.contextmanager
    def _directory_for_new_name(self, parent: Inode, user: User | None) -> Iterator[ScratchFd]:
        if not parent.backing:
            self._scratch.make_matching_directories(user, parent.parts)
        with self._scratch.writing(user, parent.parts) as directory:
            yield directory

    def _make(
        self, parent: int, name: bytes, caller: Caller, make: Callable[[ScratchFd, str], ScratchFd]
    ) -> tuple[ScratchFd, os.stat_result]:
        inode, user = self._inodes.records[parent], user_of(caller)
        self._changeable(inode, name, caller)
        with self._overlay.by_path():
            with self._directory_for_new_name(inode, user) as directory:
                file = make(directory, os.fsdecode(name))
            status = os.fstat(file.fd)
            self._overlay.removed.pop((caller.pid, parent, name), None)
            self._files.note_gone(backing_of(status))  # an earlier file with that inode
        return file, status


def _undo_own_umask(made: ScratchFd, mode: int) -> None:
    """Set the mode that was asked for, to which the kernel has applied the caller's umask.

    Some filesystems keep no modes.
    """
    with contextlib.suppress(PermissionError):
        made.set_mode(mode)
