"""Open directories."""

import os
from collections.abc import Callable, Iterator, Sequence

from vfs.base.errors import InputError
from vfs.fuse.access.users import Caller
from vfs.fuse.inodes import Inode, Nodes, Reply
from vfs.storage.blocking import WouldBlock
from vfs.tree.nodes import Directory, File, size_of

_UNSIZED_PER_REPLY = 48


class Listing:
    """An open directory.

    It keeps its names, so it can be resumed at any position and gives no name twice, whatever
    changes meanwhile. Rewinding it takes the names anew.
    """

    def __init__(
        self, inode: Inode, opener: Caller, take_names: Callable[[Inode, Caller], Sequence[str]]
    ) -> None:
        self.inode = inode
        self.opener = opener
        self.names = take_names(inode, opener)
        self._take_names = take_names
        self._is_fresh = True

    def replies(self, nodes: Nodes, start: int, seconds: float) -> Iterator[tuple[int, Reply]]:
        """Yield some names from a position on, each with its position. Only the end has none."""
        if start < 0 and not self._is_fresh:
            self.names = self._take_names(self.inode, self.opener)
        positions, given, unsized = range(max(start, 0), len(self.names)), 0, 0
        node = nodes.at(self.inode) if positions else None
        directory = node if isinstance(node, Directory) else None
        for position in positions:
            try:
                reply = self._reply(nodes, directory, self.names[position], seconds)
            except (WouldBlock, Exception):
                if given:  # those have been counted, so they must reach the kernel
                    return
                raise
            if reply is not None:
                self._is_fresh = False
                yield position, reply
                given += 1
                # `ls -l` now asks for each of these sizes; the next reply may then have them.
                unsized += reply.size is None
                if unsized >= _UNSIZED_PER_REPLY:
                    return
        self._is_fresh = False

    def _reply(
        self, nodes: Nodes, directory: Directory | None, text: str, seconds: float
    ) -> Reply | None:
        """Look a name up, and return None if it is gone. If that fails, the reply has no node."""
        parent, name = self.inode, os.fsencode(text)
        try:
            node = directory.lookup(text) if directory else None
            if node is None:
                return None
            if nodes.logs is not None:
                node = nodes.followed((parent.inode_hash, name), node)
            size = node.listed_size() if isinstance(node, File) else size_of(node)
            inode_hash = nodes.hash_of(parent, name, node)
        except InputError:
            return Reply(parent, name, nodes.hash_of(parent, name, None), None)
        return Reply(parent, name, inode_hash, node, size, seconds, nodes.epoch)
