"""The inodes that the kernel knows of.

An inode's number is a hash of its path, so it is the same whenever the path is met, with nothing
kept for paths that the kernel has forgotten. A record holds only its parent and name; the node is
looked up again when needed, and the most recent nodes are kept.
"""

import contextlib
import os
import threading
from collections import OrderedDict
from collections.abc import Sequence
from itertools import islice

import pyfuse3

from vfs.tree.nodes import Directory, File, Node

ROOT = int(pyfuse3.ROOT_INODE)
_KEPT_NODES = 1024
# The kernel forgets only when the machine runs out of memory. Past this many, it is asked to.
_MAX_INODES = 100_000


class Inode:
    __slots__ = (
        "generation",
        "is_directory",
        "is_sized",
        "lookups",
        "name",
        "number",
        "parent",
        "size",
    )

    def __init__(self, number: int, parent: "Inode | None", name: bytes) -> None:
        self.number = number
        self.parent = parent
        self.name = name
        self.lookups = 0
        self.is_directory = parent is None
        self.generation = 0
        # Once known, the true size is what every reply must give: the kernel takes a size from
        # a listing even for a file that is open.
        self.size: int | None = None
        self.is_sized = False  # whether the kernel has been given that size

    @property
    def path(self) -> str:
        return f"{self.parent.path}/{os.fsdecode(self.name)}" if self.parent else ""


class Inodes:
    """Only `node` and `find` may be called off the event loop."""

    def __init__(self, root: Directory) -> None:
        self.root = root
        self._records = {ROOT: Inode(ROOT, None, b"")}
        self._nodes: OrderedDict[tuple[int, bytes], Node] = OrderedDict()
        self._nodes_lock = threading.Lock()
        self._shedding: threading.Thread | None = None
        self._shed_above = _MAX_INODES
        self._is_closed = False

    def __getitem__(self, number: int) -> Inode:
        return self._records[number]

    def __len__(self) -> int:
        return len(self._records)

    def child(self, parent: Inode, name: bytes) -> Inode:
        """The record for a name; a new one counts only once it is passed to `remember`."""
        number = hash((parent.number, name)) & (2**63 - 1)
        while (known := self._records.get(number)) or number <= ROOT:
            if (
                known
                and known.name == name
                and known.parent
                and known.parent.number == parent.number
            ):
                return known
            number += 1
        return Inode(number, parent, name)

    def remember(self, inode: Inode) -> None:
        """The kernel has been told of the inode once more."""
        inode.lookups += 1
        self._records[inode.number] = inode
        if len(self._records) > self._shed_above:
            self._shed()

    def forget(self, number: int, lookups: int) -> None:
        inode = self._records.get(number)
        if inode is not None and number != ROOT:
            inode.lookups -= lookups
            if inode.lookups <= 0:
                del self._records[number]
                self._shed_above = max(_MAX_INODES, self._shed_above - 1)

    def node(self, inode: Inode) -> Node | None:
        """May block."""
        return self.find(inode.parent, inode.name) if inode.parent else self.root

    def find(self, parent: Inode, name: bytes) -> Node | None:
        """May block."""
        key = (parent.number, name)
        with self._nodes_lock:
            node = self._nodes.get(key)
            if node is not None:
                self._nodes.move_to_end(key)
                return node
        directory = self.node(parent)
        node = directory.lookup(os.fsdecode(name)) if isinstance(directory, Directory) else None
        if node is not None and not (isinstance(node, File) and node.is_volatile):
            with self._nodes_lock:
                self._nodes[key] = node
                if len(self._nodes) > _KEPT_NODES:
                    self._nodes.popitem(last=False)
        return node

    def _shed(self) -> None:
        if self._shedding and self._shedding.is_alive():
            return
        # Not again at once if the kernel can't comply, as when all these files are open.
        self._shed_above = len(self._records) + _MAX_INODES // 10
        wanted = len(self._records) - _MAX_INODES * 3 // 4
        victims = list(islice((i for i in self._records.values() if not i.is_directory), wanted))
        # Directories only as a last resort: getcwd fails in one until it is looked up again.
        if len(self._records) - len(victims) > 2 * _MAX_INODES:
            parents = {inode.parent for inode in self._records.values()}
            victims += islice((i for i in self._records.values() if i not in parents), wanted)
        self._shedding = threading.Thread(target=self._invalidate, args=(victims,), daemon=True)
        self._shedding.start()

    def _invalidate(self, inodes: Sequence[Inode]) -> None:
        for inode in inodes:
            if inode.parent is not None and not self._is_closed:
                with contextlib.suppress(OSError):  # already forgotten
                    pyfuse3.invalidate_entry(
                        pyfuse3.InodeT(inode.parent.number), pyfuse3.FileNameT(inode.name)
                    )

    def close(self) -> None:
        """Stop talking to the kernel, before the session is destroyed."""
        self._is_closed = True
        if self._shedding:
            self._shedding.join(1)
