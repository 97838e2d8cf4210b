"""Open directories."""

import os
from collections.abc import Callable, Iterator, Sequence

from vfs.base.errors import InputError
from vfs.fuse.access.users import Caller
from vfs.fuse.inodes import Entry, Inode, Nodes
from vfs.storage.blocking import WouldBlock
from vfs.tree.nodes import Directory, File, size_of

_UNSIZED_PER_REPLY = 48


class Listing:
    """An open directory. It keeps its names, so it can be resumed at any position and meets no
    name twice, whatever changes meanwhile. The names are taken anew when it is rewound.
    """

    def __init__(
        self, inode: Inode, opener: Caller, take_names: Callable[[Inode, Caller], Sequence[str]]
    ) -> None:
        self.inode = inode
        self.opener = opener
        self.names = take_names(inode, opener)
        self._take_names = take_names
        self._is_fresh = True

    def entries(self, nodes: Nodes, start: int, seconds: float) -> Iterator[tuple[int, Entry]]:
        """Some entries from a position on, each with its position; none only at the end."""
        if start < 0 and not self._is_fresh:
            self.names = self._take_names(self.inode, self.opener)
        positions, given, unsized = range(max(start, 0), len(self.names)), 0, 0
        node = nodes.at(self.inode) if positions else None
        directory = node if isinstance(node, Directory) else None
        for position in positions:
            try:
                entry = self._entry(nodes, directory, self.names[position], seconds)
            except (WouldBlock, Exception):
                if given:  # those have been counted, so they must reach the kernel
                    return
                raise
            if entry is not None:
                self._is_fresh = False
                yield position, entry
                given += 1
                # `ls -l` now asks for each of these sizes; the next reply may then have them.
                unsized += entry.size is None
                if unsized >= _UNSIZED_PER_REPLY:
                    return
        self._is_fresh = False

    def _entry(
        self, nodes: Nodes, directory: Directory | None, text: str, seconds: float
    ) -> Entry | None:
        """None if the name is gone. One that can't be looked up has an entry with no node."""
        parent, name = self.inode, os.fsencode(text)
        try:
            node = directory.lookup(text) if directory else None
            if node is None:
                return None
            if nodes.logs is not None:
                node = nodes.followed((parent.key, name), node)
            size = node.listed_size() if isinstance(node, File) else size_of(node)
            key = nodes.key(parent, name, node)
        except InputError:
            return Entry(parent, name, nodes.key(parent, name, None), None)
        return Entry(parent, name, key, node, size, seconds, nodes.epoch)
