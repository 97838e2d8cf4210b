"""The tree's one interface: directories, files and links.

Nodes are made when looked up and are cheap to drop, since a run can have millions of paths. Any
method may block (see `vfs.storage.blocking`) or raise `InputError`. Looking a child up must not
index it: that waits until the child itself is listed, searched or read.
"""

import errno
import os
import stat
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple, overload

from vfs.arrays.content import Content
from vfs.model.group import Group, Member
from vfs.steps.derivation import Scope
from vfs.storage.input_file import Origin

MAX_LINKS = 40  # followed in one path


# Neither is an ABC, for which `isinstance` is slow. mypy still holds subclasses to the methods.
class File:
    """A virtual file."""

    origin: Origin
    # Whether each lookup may give other bytes though the input is unchanged.
    is_volatile = False
    # With the same origin, equal identities mean equal bytes, also in another snapshot.
    identity: Hashable = None
    # Whether it is one input file as it is, which a program may be appending to.
    may_grow = False

    @abstractmethod
    def content(self) -> Content: ...

    def size(self) -> int:
        return self.content().nbytes

    def listed_size(self) -> int | None:
        """Return the size, if it takes no reading of values and no indexing."""
        return None


class Directory:
    """A directory of the tree."""

    origin: Origin

    @abstractmethod
    def names(self) -> Sequence[str]:
        """Return what is listed, sorted. A name that `lookup` doesn't find is passed over."""

    @abstractmethod
    def lookup(self, name: str) -> "Node | None":
        """Return the child of this name, whether it is listed or not."""

    def why_not(self, name: str) -> str:
        """Return why `lookup` finds nothing, if there is more to say than that it isn't there."""
        return ""

    def members(self, name: str) -> "Iterator[Named]":
        """Yield the variables and groups behind a name that has no steps and no ending."""
        return iter(())


class Named(NamedTuple):
    """A member of a directory, as an alias finds it."""

    member: Member
    holder: Group | None
    listed_with: tuple[str, ...]  # as in its `Section`
    aliases: Scope | None = None  # of the run or the input that it lies in


class Link:
    """A symbolic link within the tree."""

    def __init__(self, origin: Origin, target: str) -> None:
        self.origin = origin
        self.target = target  # relative, so that it holds under any mount point


Node = File | Directory | Link


class GeneratedFile(File):
    """A file whose content is made on first use."""

    def __init__(
        self, origin: Origin, make: Callable[[], Content], identity: Hashable = None
    ) -> None:
        self.origin = origin
        self.identity = identity
        self._make = make
        self._content: Content | None = None

    def content(self) -> Content:
        if self._content is None:
            self._content = self._make()
        return self._content


class Layer(Directory):
    """A directory, or some of its names, given as two functions."""

    def __init__(
        self,
        origin: Origin,
        names: Callable[[], Sequence[str]],
        lookup: Callable[[str], Node | None],
        why_not: Callable[[str], str] = lambda name: "",
    ) -> None:
        self.origin = origin
        self._names = names
        self._lookup = lookup
        self._why_not = why_not

    def why_not(self, name: str) -> str:
        return self._why_not(name)

    def names(self) -> Sequence[str]:
        return self._names()

    def lookup(self, name: str) -> Node | None:
        return self._lookup(name)


def fixed_directory(origin: Origin, children: Mapping[str, Callable[[], Node]]) -> Directory:
    """Return a directory of a few children that are known by name."""
    return Layer(
        origin, lambda: sorted(children), lambda n: children[n]() if n in children else None
    )


class LazyNames(Sequence[str]):
    """A listing too long to keep as strings."""

    def __init__(self, length: int, name_at: Callable[[int], str]) -> None:
        self._positions = range(length)
        self._name_at = name_at

    def __len__(self) -> int:
        return len(self._positions)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return list(map(self._name_at, self._positions[index]))
        return self._name_at(self._positions[index])


def mode_of(node: Node) -> int:
    read_bits = node.origin.read_bits
    if isinstance(node, Directory):
        return stat.S_IFDIR | read_bits | read_bits >> 2
    return stat.S_IFLNK | 0o777 if isinstance(node, Link) else stat.S_IFREG | read_bits


def size_of(node: Node) -> int:
    """Return the exact size, which may take reading values."""
    if isinstance(node, Directory):
        return 0
    if isinstance(node, Link):
        return len(node.target.encode("utf-8", "surrogateescape"))
    return node.size()


def trail_to(top: Directory, path: str, *, follow: bool = True) -> list[tuple[str, Node]]:
    """Return the names and nodes from the top to a path, or raise the kernel's OSError."""
    trail: list[tuple[str, Node]] = [("", top)]
    pending = path.split("/")[::-1]
    links = 0
    while pending:
        name, here = pending.pop(), trail[-1][1]
        if not isinstance(here, Directory):
            raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), path)
        if name == "..":
            trail = trail[:-1] or trail
        elif name not in ("", "."):
            node = here.lookup(name)
            if node is None:
                raise OSError(errno.ENOENT, os.strerror(errno.ENOENT), path)
            if isinstance(node, Link) and (follow or pending):
                links += 1
                if links > MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)
                pending += node.target.split("/")[::-1]
            else:
                trail.append((name, node))
    return trail
