"""The inodes that the kernel knows of, and the nodes of the tree behind them.

An inode stands for one content at one path, and its number is a hash of the two. So the number is
the same whenever that file is met, with nothing kept for files that the kernel has forgotten. When
other bytes come to stand at a path they get another inode, as after a rename, and whoever has the
old one open keeps it.

A record holds only its parent and name. The node is looked up again when needed.
"""

import os
import stat
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from dataclasses import dataclass
from itertools import islice

from vfs.base.errors import InputError
from vfs.storage.timeouts import DaemonPool
from vfs.tree.nodes import Directory, File, GeneratedFile, Node
from vfs.tree.passed import GrowingFile, PassedFile
from vfs.tree.snapshot import Snapshot

ROOT = 1
_KEPT_NODES = 1024
_SMALL_TEXT_BYTES = 8 * 2**10
_KEPT_TEXT_BYTES = 8 * 2**20
# The kernel forgets only when the machine runs out of memory. Past this many, it is asked to.
_MAX_INODES = 100_000

Name = tuple[int, bytes]  # with the number of its directory
Backing = tuple[int, int]  # a scratch file's device and inode


@dataclass(slots=True, eq=False)
class Inode:
    """A file, directory or link that the kernel has been told of."""

    number: int
    inode_hash: int  # of its path and its content
    parent: "Inode | None"
    name: bytes
    viewer: int = 0  # the one user that the inode is for, or 0
    lookups: int = 0
    is_directory: bool = False
    # Once known, the true size is what every reply must give: the kernel takes a size from a
    # listing even for a file that is open.
    size: int | None = None
    is_sized: bool = False  # whether the kernel has been given that size
    was_opened: bool = False
    is_dirty: bool = False  # whether the kernel's pages may hold what a program wrote
    backing: Backing | None = None

    def ancestry(self) -> Iterator["Inode"]:
        """Yield the inodes from the top directory down to this one."""
        if self.parent:
            yield from self.parent.ancestry()
        yield self

    @property
    def parts(self) -> tuple[str, ...]:
        return tuple(os.fsdecode(inode.name) for inode in self.ancestry() if inode.parent)


@dataclass(slots=True)
class Reply:
    """The answer to a lookup. It gets an inode when it is about to reach the kernel."""

    parent: Inode
    name: bytes
    inode_hash: int
    node: Node | os.stat_result | None  # a scratch file has a status
    size: int | None = None  # None while it isn't worked out
    seconds: float = 0  # for which the kernel may keep the name, unless a refresh has ended `epoch`
    epoch: int = 0
    viewer: int = 0


class Log(GrowingFile):
    """A plain file that a program has open under --watch. It keeps its inode while it grows."""

    def __init__(self, first: PassedFile, inode_hash: int, epoch: int) -> None:
        super().__init__(first.storage, first.file)
        self.inode_hash = inode_hash
        self._epoch = epoch

    def is_continued_by(self, node: Node, epoch: int) -> bool:
        """Return whether a snapshot's node at this path is this file, and catch up if it is."""
        if epoch > self._epoch:
            if not (isinstance(node, PassedFile) and node.may_grow):
                return False
            if not (node.file.is_same_as(self.file) or self.catch_up()):
                return False
            self._epoch = epoch
        return True


class Nodes:
    """Finds one snapshot's nodes by inode, and caches the latest. Its methods may block."""

    def __init__(self, snapshot: Snapshot, logs: MutableMapping[Name, Log] | None) -> None:
        """`logs` has the open logs, by their directory's hash and their name."""
        self.snapshot = snapshot
        self.epoch = snapshot.epoch
        self.logs = logs
        self._kept: OrderedDict[tuple[int, bytes], Node] = OrderedDict()
        self._generated: OrderedDict[tuple[int, bytes], int] = OrderedDict()
        self._lock = threading.Lock()

    def hash_of(self, parent: Inode, name: bytes, node: Node | None, viewer: int = 0) -> int:
        if isinstance(node, Log):
            return node.inode_hash
        return hash((parent.inode_hash, name, viewer, self.snapshot.stamp(node)))

    def hash_at(self, inode: Inode, node: Node) -> int:
        """Return the hash for a node at the inode's path. It is the inode's own if unchanged."""
        return self.hash_of(inode.parent, inode.name, node, inode.viewer) if inode.parent else ROOT

    def at(self, inode: Inode) -> Node | None:
        """Return the node that has the inode's path now."""
        if inode.backing:
            return None
        return self.find(inode.parent, inode.name) if inode.parent else self.snapshot.root

    def find(self, parent: Inode, name: bytes) -> Node | None:
        place = parent.inode_hash, name
        if (node := self._kept.get(place)) is not None:
            try:  # noqa: SIM105 - quicker than `suppress`, or than the lock
                self._kept.move_to_end(place)
            except KeyError:
                pass
            return node if self.logs is None else self.followed(place, node)
        directory = self.at(parent)
        try:
            node = directory.lookup(os.fsdecode(name)) if isinstance(directory, Directory) else None
        except InputError:
            self._walk_anew(parent)
            raise
        if node is not None and not (isinstance(node, File) and node.is_volatile):
            with self._lock:
                self._kept[place] = node
                if len(self._kept) > _KEPT_NODES:
                    self._kept.popitem(last=False)
        return node and self.followed(place, node)

    def followed(self, place: Name, node: Node) -> Node:
        """Return the open log that the node continues, or else the node."""
        if self.logs and (log := self.logs.get(place)):
            if log.is_continued_by(node, self.epoch):
                return log
            self.logs.pop(place, None)
        return node

    def open_as_log(self, inode: Inode, file: PassedFile) -> Log | None:
        """Follow a file from now on, if it can be a log.

        If it has grown since the snapshot, nothing shows that its old bytes are still there. So the
        log starts from the file as it is now, with another inode.
        """
        if isinstance(file, Log):
            return file
        if self.logs is None or inode.parent is None or (now := file.as_log()) is None:
            return None
        log = Log(now, self.hash_at(inode, now), self.epoch)
        with self._lock:
            return self.logs.setdefault((inode.parent.inode_hash, inode.name), log)

    def note_size(self, inode: Inode, node: Node, size: int) -> None:
        """Note a file's size, and cache only the latest few large texts, which nodes hold whole."""
        if size > _SMALL_TEXT_BYTES and isinstance(node, GeneratedFile) and inode.parent:
            with self._lock:
                self._generated[inode.parent.inode_hash, inode.name] = size
                while len(self._generated) > 2 and sum(self._generated.values()) > _KEPT_TEXT_BYTES:
                    self._kept.pop(self._generated.popitem(last=False)[0], None)

    def _walk_anew(self, inode: Inode) -> None:
        """Look a path up again from the top, so that its folders retry unreadable files."""
        with self._lock:
            for step in inode.ancestry():
                if step.parent:
                    self._kept.pop((step.parent.inode_hash, step.name), None)
        self.at(inode)


class Inodes:
    """The table of inodes. Records come and go only on the event loop, in step with the replies."""

    def __init__(self, drop: Callable[[Iterable[Name]], None], bits: int) -> None:
        """`drop` asks the kernel to forget names. Numbers have at most `bits` bits."""
        self.records = {ROOT: Inode(ROOT, ROOT, None, b"", is_directory=True)}
        self._mask = 2**bits - 1
        self._assigned: dict[int, int] = {}  # by hash, the numbers that don't follow from it
        self._reserved = {0, ROOT}  # and those
        self._drop = drop
        self._shedding = threading.Lock()
        self._shed_above = _MAX_INODES

    def with_hash(self, inode_hash: int) -> Inode | None:
        known = self.records.get(self._assigned.get(inode_hash) or inode_hash & self._mask)
        return known if known and known.inode_hash == inode_hash else None

    def for_reply(self, reply: Reply) -> Inode:
        """Return the inode for a reply. A new one counts only once it is passed to `remember`."""
        inode_hash = reply.inode_hash
        number = self._assigned.get(inode_hash) or inode_hash & self._mask
        known = self.records.get(number)
        if known and known.inode_hash == inode_hash:
            if reply.size is None:
                reply.size = known.size
            return known
        if known or (number in self._reserved and inode_hash not in self._assigned):
            while number in self.records or number in self._reserved:
                number = (number + 1) & self._mask
            self.assign(inode_hash, number)
        return Inode(number, inode_hash, reply.parent, reply.name, reply.viewer)

    def remember(self, inode: Inode, reply: Reply) -> None:
        """Count a lookup of the inode, whose reply is sure to reach the kernel."""
        node = reply.node
        if isinstance(node, os.stat_result):
            inode.backing = node.st_dev, node.st_ino
            inode.is_directory = stat.S_ISDIR(node.st_mode)
        elif node is not None:
            inode.is_directory = isinstance(node, Directory)
            inode.size, inode.is_sized = reply.size, reply.size is not None
        inode.lookups += 1
        self.records[inode.number] = inode
        if len(self.records) > self._shed_above:
            self._shed()

    def forget(self, number: int, lookups: int) -> None:
        inode = self.records.get(number)
        if inode is not None and number != ROOT:
            inode.lookups -= lookups
            if inode.lookups <= 0:
                del self.records[number]
                self._shed_above = max(_MAX_INODES, self._shed_above - 1)

    def assign(self, inode_hash: int, number: int) -> None:
        """Reserve a number for a hash, also while the kernel doesn't know of it."""
        self.unassign(inode_hash)
        self._assigned[inode_hash] = number
        self._reserved.add(number)

    def unassign(self, inode_hash: int) -> None:
        if number := self._assigned.pop(inode_hash, None):
            self._reserved.discard(number)

    def _shed(self) -> None:
        if not self._shedding.acquire(blocking=False):
            return
        # Not again at once if the kernel can't comply, as when all these files are open.
        self._shed_above = len(self.records) + _MAX_INODES // 10
        wanted = len(self.records) - _MAX_INODES * 3 // 4
        victims = list(islice((i for i in self.records.values() if not i.is_directory), wanted))
        # Directories only as a last resort: getcwd fails in one until it is looked up again.
        if len(self.records) - len(victims) > 2 * _MAX_INODES:
            parents = {inode.parent for inode in self.records.values()}
            victims += islice((i for i in self.records.values() if i not in parents), wanted)
        names = ((inode.parent.number, inode.name) for inode in victims if inode.parent)

        def drop() -> None:
            self._drop(names)
            self._shedding.release()

        if not DaemonPool("runfs-notify").start(drop):
            self._shedding.release()
