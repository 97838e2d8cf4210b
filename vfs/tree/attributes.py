"""What `stat` says of a node, with or without a mount."""

import stat

from vfs.tree.nodes import Directory, Link, Node


def mode_of(node: Node) -> int:
    read_bits = node.origin.read_bits
    if isinstance(node, Directory):
        return stat.S_IFDIR | read_bits | read_bits >> 2
    return stat.S_IFLNK | 0o777 if isinstance(node, Link) else stat.S_IFREG | read_bits


def size_of(node: Node) -> int:
    """Exact, so it may read values."""
    if isinstance(node, Directory):
        return 0
    if isinstance(node, Link):
        return len(node.target.encode("utf-8", "surrogateescape"))
    return node.size()
