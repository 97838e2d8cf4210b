"""A mount with --scratch: what a name means, and what directories list.

A name is first the tree's directory or listed file, then the scratch directory's, and last the
tree's unlisted file. A scratch file's inode number comes from its inode in the scratch directory,
so it follows a rename.

No user can change what another reads at a path of the tree. A scratch file stands in for one only
if it is the reader's, root's or the mounter's. And each user has an inode of their own for an
unlisted file, since a mapped write changes the kernel's pages before it reaches the daemon.
"""

import contextlib
import errno
import os
import stat
import threading
import time
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from vfs.base.errors import InputError
from vfs.base.problems import Problem
from vfs.fuse.access.users import Caller, User, is_owner, user_of_process
from vfs.fuse.filesystem import CallFailed, Filesystem
from vfs.fuse.inodes import Backing, Inode, Nodes, Reply
from vfs.fuse.listings import Listing
from vfs.fuse.overlay.directory import Scratch, ScratchFd, backing_of
from vfs.fuse.overlay.drafts import is_draft_or_marker, remove_dead_drafts
from vfs.storage.blocking import require_worker_thread
from vfs.storage.permissions import REFUSALS
from vfs.tree.nodes import Directory, LazyNames, Node

GONE = (0, 0)  # the backing of an inode whose scratch file was removed
_MAX_HIDDEN_NAMED = 100  # for each refresh, so that they leave room for real problems
_BYTES_PER_NAME = 128
_REPEAT_SECONDS = 5  # within which the kernel repeats a call that got ESTALE


class Meaning(NamedTuple):
    """What the tree and the scratch directory have under a name."""

    node: Node | None
    is_fixed: bool  # whether the tree has it for good
    status: os.stat_result | None = None  # of the scratch file that has the name instead


class _Repeat(NamedTuple):
    """A call that the kernel is repeating, and the file that its new lookup has found."""

    end: float
    file: ScratchFd | None = None
    backing: Backing | None = None


class Overlay:
    """Handles the calls that go by names and change nothing, in front of the filesystem."""

    def __init__(self, filesystem: Filesystem, scratch: Scratch) -> None:
        self.filesystem = filesystem
        self.scratch = scratch
        self.inodes = filesystem.inodes
        # Until when a thread doesn't see an unlisted file that it removed to create it anew.
        self.removed: dict[tuple[int, int, bytes], float] = {}
        self._paths = threading.Lock()
        self._timeout = filesystem.tree.current.context.options.io_timeout
        self._hidden: set[str] = set()
        self._repeats: dict[int, _Repeat] = {}  # by the caller's thread
        remove_dead_drafts(scratch)

    def lookup(self, parent: int, name: bytes, caller: Caller) -> Reply:
        nodes, directory = self.filesystem.nodes, self.inodes.records[parent]
        node, is_fixed, status = self.meaning(nodes, directory, name, caller)
        if status and self._repeats and not stat.S_ISDIR(status.st_mode):
            status = self._keep_for_repeat(directory, name, caller, status, node is not None)
        if status:
            return scratch_reply(directory, name, status)
        if node is None:
            self._repeats.pop(caller.pid, None)
        if self.removed.get((caller.pid, parent, name), 0) > time.monotonic():
            node = None
        viewer = 0 if is_fixed or is_owner(caller) else caller.uid
        reply = self.filesystem.reply(nodes, directory, name, node, caller, viewer)
        if not is_fixed:
            reply.seconds = 0
        return reply

    def readlink(self, number: int, caller: Caller) -> str:
        inode = self.inodes.records[number]
        if not inode.backing:
            return self.filesystem.readlink(number, caller)
        with self.by_path():
            link = self.open_scratch(None, inode, caller)
            target = os.readlink("", dir_fd=link.fd)
            self.scratch.check_link(inode.parts, target)
        return target

    def access(self, number: int, mode: int, caller: Caller) -> bool:
        inode = self.inodes.records[number]
        if inode.backing:
            user = user_of(caller)
            with self.by_path():
                if mode & os.W_OK:
                    self.scratch.require_writer(user)
                self.scratch.require(user, self.open_scratch(None, inode, caller), mode)
            return True
        is_allowed = self.filesystem.access(number, mode & ~os.W_OK, caller)
        if not (is_allowed and mode & os.W_OK):
            return is_allowed
        if not inode.is_directory and self._is_fixed(inode):
            return False
        with self.by_path():
            parts = inode.parts if inode.is_directory else inode.parts[:-1]
            return self.scratch.may_write_in(user_of(caller), parts)

    def statfs(self, caller: Caller) -> os.statvfs_result:
        """Report the scratch directory's free space, which programs ask for before they write."""
        with passing_errors_on():
            return os.statvfs(self.scratch.top.fd)

    def opendir(self, number: int, caller: Caller) -> int:
        listing = _MergedListing(self, self.inodes.records[number], caller)
        self.filesystem.listings[handle := next(self.filesystem.handles)] = listing
        return handle

    def reopen(self) -> None:
        """Open the scratch directory anew for a refresh, or raise `RunfsError`."""
        with self.by_path():
            self.scratch.reopen()
        self._hidden.clear()

    @contextlib.contextmanager
    def by_path(self) -> Iterator[None]:
        """Keep renames out, from when an inode's path is read until the call on it is made."""
        with passing_errors_on():
            if not self._paths.acquire(timeout=self._timeout):
                raise CallFailed(errno.EIO)
            try:
                yield
            finally:
                self._paths.release()

    def open_scratch(
        self, user: User | None, inode: Inode, caller: Caller, flags: int = os.O_PATH
    ) -> ScratchFd:
        """Open the scratch file that a lookup has found. Call this within `by_path`.

        If another file has taken its name since, ESTALE makes the kernel repeat the lookup and the
        call. It does so only once, so that second lookup keeps its file open for the call.
        """
        repeat = self._repeats.get(caller.pid)
        if repeat and repeat.file and repeat.backing == inode.backing:
            self._repeats.pop(caller.pid, None)
            return self.scratch.open_again(user, repeat.file, flags)
        try:
            return self.scratch.open(user, inode.parts, inode.backing or GONE, flags)
        except CallFailed as error:
            if error.errno == errno.ESTALE:
                self._repeats[caller.pid] = _Repeat(time.monotonic() + _REPEAT_SECONDS)
            raise

    def is_kept_for_repeat(self, backing: Backing) -> bool:
        return any(repeat.backing == backing for repeat in list(self._repeats.values()))

    def _keep_for_repeat(
        self, parent: Inode, name: bytes, caller: Caller, status: os.stat_result, is_shadowing: bool
    ) -> os.stat_result | None:
        """Open what has the name now, if the caller is repeating a call, and return its status."""
        with self.by_path():
            now = time.monotonic()
            for pid, each in list(self._repeats.items()):
                if each.end < now:
                    self._repeats.pop(pid, None)
            repeat = self._repeats.get(caller.pid)
            if repeat is None:
                return status
            try:
                with self.scratch.reading(user_of(caller), parent.parts) as directory:
                    file = directory.child(os.fsdecode(name), os.O_PATH)
            except FileNotFoundError:
                return None
            found = os.fstat(file.fd)
            is_alike = stat.S_IFMT(found.st_mode) == stat.S_IFMT(status.st_mode)
            if not is_alike or (is_shadowing and found.st_uid != status.st_uid):
                return status  # the checks of the lookup don't hold for this file
            self._repeats[caller.pid] = _Repeat(repeat.end, file, backing_of(found))
            return found

    def meaning(self, nodes: Nodes, parent: Inode, name: bytes, caller: Caller) -> Meaning:
        node = self.filesystem.find(nodes, parent, name, caller)
        if node and self._stays(nodes, parent, name, node):
            return Meaning(node, True)
        try:
            status = self.status(user_of(caller), parent, name)
        except CallFailed as error:
            if parent.backing or error.errno not in (errno.EACCES, errno.EPERM):
                raise
            status = None  # a closed scratch directory must not shut the tree's own files away
        if node and status and not self._may_stand_in(parent, name, status, caller):
            status = None
        return Meaning(node, False, status)

    def status(self, user: User | None, parent: Inode, name: bytes) -> os.stat_result | None:
        """Return a scratch file's status. If it was moved outside the mount, update its inode."""
        with self.by_path():
            status = self.scratch.status(user, (*parent.parts, os.fsdecode(name)))
            inode = self.inodes.with_hash(scratch_hash(backing_of(status))) if status else None
            if inode and inode not in parent.ancestry():
                inode.parent, inode.name = parent, name
        return status

    def names_in(self, inode: Inode, caller: Caller) -> Sequence[str]:
        require_worker_thread()
        nodes, user = self.filesystem.nodes, user_of(caller)
        if inode.backing:
            self.filesystem.admit(nodes, inode, caller)
            with self.by_path():
                return _MergedNames([], set(self.scratch.names(user, inode.parts)))
        of_tree = self.filesystem.names_in(inode, caller)
        try:
            with self.by_path():
                names = self.scratch.names_in_matching(user, inode.parts)
        except CallFailed as error:
            if error.errno not in REFUSALS:
                raise
            return of_tree
        own = {name for name in names if self._is_shown(nodes, inode, os.fsencode(name), caller)}
        return _MergedNames(of_tree, own) if own else of_tree

    def _is_shown(self, nodes: Nodes, parent: Inode, name: bytes, caller: Caller) -> bool:
        """Return whether the caller sees a scratch file that lies in a directory of the tree."""
        node = nodes.find(parent, name)
        if node is None:
            is_ours = is_draft_or_marker(os.fsdecode(name))
            return not (is_ours or self.filesystem.is_control(parent, name))
        status = self.status(None, parent, name)
        if status is None or (isinstance(node, Directory) and stat.S_ISDIR(status.st_mode)):
            return False
        if self._stays(nodes, parent, name, node):
            cause = "the tree has this name itself"
            self._warn_of_hidden(parent, name, cause, "the scratch file is hidden until renamed")
            return False
        return self._may_stand_in(parent, name, status, caller)

    def _may_stand_in(
        self, parent: Inode, name: bytes, status: os.stat_result, caller: Caller
    ) -> bool:
        if status.st_uid in (caller.uid, os.geteuid(), 0):
            return True
        cause = f"the tree has a file of this name, and this one belongs to user {status.st_uid}"
        self._warn_of_hidden(parent, name, cause, "other users get the tree's")
        return False

    def _warn_of_hidden(self, parent: Inode, name: bytes, cause: str, consequence: str) -> None:
        path = os.path.join(self.scratch.path, *parent.parts, os.fsdecode(name))
        if len(self._hidden) < _MAX_HIDDEN_NAMED:
            self._hidden.add(path)
            problems = self.filesystem.tree.current.context.problems
            problems.add(Problem(path, cause, consequence, is_warning=True))

    def _is_fixed(self, inode: Inode) -> bool:
        nodes = self.filesystem.nodes
        return not inode.parent or self._stays(nodes, inode.parent, inode.name, nodes.at(inode))

    def _stays(self, nodes: Nodes, parent: Inode, name: bytes, node: Node | None) -> bool:
        """Return whether the node is a directory or a listed file, which nothing can replace."""
        if isinstance(node, Directory) or self.filesystem.is_control(parent, name):
            return True

        def listed() -> Collection[str]:
            directory = nodes.at(parent)
            names = directory.names() if isinstance(directory, Directory) else ()
            return names if isinstance(names, LazyNames) else frozenset(names)

        def weigh(names: Collection[str]) -> int:
            return 0 if isinstance(names, LazyNames) else _BYTES_PER_NAME * len(names)

        cache, key = nodes.snapshot.context.cache, ("listed", nodes, parent.inode_hash)
        return _is_among(os.fsdecode(name), cache.get(key, listed, weigh, pinned=True))


class _MergedNames(LazyNames):
    """The tree's names in a directory, together with the scratch files in `own`."""

    def __init__(self, of_tree: Sequence[str], own: set[str]) -> None:
        # A long listing of the tree stays unexpanded, with the scratch files after it.
        first = of_tree if isinstance(of_tree, LazyNames) else []
        rest = sorted(own if first is of_tree else [*of_tree, *own])
        count = len(first)
        super().__init__(
            count + len(rest), lambda at: first[at] if at < count else rest[at - count]
        )
        self.own = own


class _MergedListing(Listing):
    """An open directory with scratch files among its names."""

    def __init__(self, overlay: Overlay, inode: Inode, opener: Caller) -> None:
        super().__init__(inode, opener, overlay.names_in)
        self._overlay = overlay

    def _reply(
        self, nodes: Nodes, directory: Directory | None, text: str, seconds: float
    ) -> Reply | None:
        if not (isinstance(self.names, _MergedNames) and text in self.names.own):
            return super()._reply(nodes, directory, text, seconds)
        status = self._overlay.status(None, self.inode, name := os.fsencode(text))
        return scratch_reply(self.inode, name, status) if status else None


def scratch_hash(backing: Backing) -> int:
    return hash(("scratch", backing))


def scratch_reply(parent: Inode, name: bytes, status: os.stat_result) -> Reply:
    return Reply(parent, name, scratch_hash(backing_of(status)), status, status.st_size)


def user_of(caller: Caller) -> User | None:
    """Return the user to act for, or None for a caller with the daemon's own rights."""
    if is_owner(caller):
        return None
    if (user := user_of_process(caller)) is None:
        raise CallFailed(errno.EACCES)
    return user


@contextlib.contextmanager
def passing_errors_on() -> Iterator[None]:
    """Make calls on the scratch directory, which block, and give their errno to the program."""
    require_worker_thread()
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise CallFailed(error.errno or errno.EIO) from None


def _is_among(name: str, names: Collection[str]) -> bool:
    if not isinstance(names, LazyNames):
        return name in names

    def by_number(text: str) -> tuple[int, str]:
        return len(text.partition(".")[0]), text

    # Too long to go through, and sorted either as text or by number.
    places = (bisect_left(names, name), bisect_left(names, by_number(name), key=by_number))
    return any(at < len(names) and names[at] == name for at in places)
