"""A node's attributes as the kernel takes them, and how long it may keep them."""

import stat

import pyfuse3

from vfs.fuse.inodes import Inode
from vfs.tree.attributes import mode_of
from vfs.tree.nodes import Directory, File, Node

_KEEP_SECONDS = 24 * 3600
_KEEP_MISS_SECONDS = 1
# Given, with no time to live, while a size isn't worked out. Too large rather than too small: if
# the kernel ever relied on it, a read would still end at the true end.
_SIZE_UNKNOWN = 2**40
_BLOCK_SIZE = 2**17


def generation_of(node: Node) -> int:
    """Differs when other input files are behind a path, so the kernel takes it for a new file."""
    return 0 if isinstance(node, Directory) else node.origin.fingerprint & 0xFFFFFFFF


def update(inode: Inode, node: Node, size: int | None) -> None:
    """Bring the record in line with the node that its path has now."""
    generation = generation_of(node)
    if generation != inode.generation:
        inode.generation, inode.size, inode.is_sized = generation, None, False
    inode.is_directory = isinstance(node, Directory)
    if size is not None:
        inode.size = size


def attributes_of(inode: Inode, node: Node) -> pyfuse3.EntryAttributes:
    origin, size = node.origin, inode.size
    is_lasting = size is not None and not (isinstance(node, File) and node.is_volatile)
    found = pyfuse3.EntryAttributes()
    found.st_ino = pyfuse3.InodeT(inode.number)
    found.generation = inode.generation
    found.entry_timeout = found.attr_timeout = _KEEP_SECONDS if is_lasting else 0
    found.st_mode = pyfuse3.ModeT(mode_of(node))
    found.st_nlink = 1  # for a directory: subdirectories are not counted
    found.st_uid = origin.uid
    found.st_gid = origin.gid
    found.st_size = size = _SIZE_UNKNOWN if size is None else size
    found.st_blksize = _BLOCK_SIZE
    found.st_blocks = (size + 511) // 512  # with fewer, tar and cp would look for holes
    found.st_atime_ns = found.st_mtime_ns = found.st_ctime_ns = origin.mtime_ns
    return found


def unreadable_attributes(inode: Inode) -> pyfuse3.EntryAttributes:
    """Lets a listing name what can't be looked up just now; `stat` then gives the error."""
    found = pyfuse3.EntryAttributes()
    found.st_ino = pyfuse3.InodeT(inode.number)
    found.generation = inode.generation
    found.entry_timeout = found.attr_timeout = 0
    found.st_mode = pyfuse3.ModeT(stat.S_IFDIR if inode.is_directory else stat.S_IFREG)
    found.st_size = _SIZE_UNKNOWN if inode.size is None else inode.size
    return found


def missing_attributes() -> pyfuse3.EntryAttributes:
    found = pyfuse3.EntryAttributes()
    found.st_ino = pyfuse3.InodeT(0)
    found.entry_timeout = _KEEP_MISS_SECONDS
    return found
