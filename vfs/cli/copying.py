"""Find the paths typed on a command line, and copy them out of the tree as real files."""

import fnmatch
import glob
import os
import posixpath
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from vfs.base.errors import InputError, RunfsError, UsageError, cause_of, one_line
from vfs.base.linux import in_place_of
from vfs.tree.nodes import Directory, File, Link, Node
from vfs.tree.snapshot import NoSuchPath, Snapshot


def find_paths(tree: Snapshot, pattern: str) -> list[tuple[str, Node]]:
    """Return the node at a path, or else the nodes that its wildcards match.

    The shell can't expand these wildcards, because the tree isn't mounted.
    """
    try:
        return [(pattern, tree.resolve(pattern))]
    except NoSuchPath as missing:
        if matches := list(_expand(tree, "", pattern.strip("/").split("/"))):
            return matches
        hint = missing.hint() or "; runfs ls shows what is there"
        raise RunfsError(f"{pattern}: not in the tree of {tree.input}{hint}") from None
    except NotADirectoryError:
        inside = re.sub(r"(\.(?:h5|hdf5|nxs|cxi|nc))/", r"\1.d/", pattern, count=1)
        if inside == pattern:
            raise
        raise RunfsError(f"{pattern}: Not a directory; did you mean {inside}?") from None


def _expand(tree: Snapshot, path: str, parts: list[str]) -> Iterator[tuple[str, Node]]:
    """Yield the paths below `path` that match the remaining parts of a pattern."""
    try:
        node = tree.resolve(path)
    except (FileNotFoundError, NotADirectoryError):
        return
    if not parts:
        yield path, node
    elif isinstance(node, Directory):
        first, *rest = parts
        names = fnmatch.filter(node.names(), first) if glob.has_magic(first) else [first]
        for name in names:
            yield from _expand(tree, posixpath.join(path, name), rest)


def copy_out(tree: Snapshot, patterns: Sequence[str], destination: str) -> bool:
    """Copy the matching paths, skip unreadable files, and return whether all were copied."""
    if destination == "-":
        raise UsageError("-: runfs cat writes to standard output; give ./- for a file of that name")
    found = [match for pattern in patterns for match in find_paths(tree, pattern)]
    into = os.path.isdir(destination) or destination.endswith("/") or len(found) > 1
    if into and not os.path.isdir(destination):
        raise RunfsError(f"{destination}: no such directory; make it first")
    targets: dict[str, str] = {}
    for path, _ in found:
        name = posixpath.basename(posixpath.normpath(f"/{path}"))
        target = os.path.join(destination, name) if into else destination
        if targets.setdefault(target, path) != path:
            raise RunfsError(f"{target}: both {targets[target]} and {path} would be copied here")
    total = _total_size([node for _, node in found])
    from tqdm import tqdm

    with tqdm(total=total, unit="B", unit_scale=True, unit_divisor=1024, disable=None) as bar:
        copier = _TreeCopier(tree, bar.update, partial(bar.write, file=sys.stderr))
        for target, path in targets.items():
            copier.copy(path, partial(tree.resolve, path), target)
    return not copier.failures


def _total_size(nodes: list[Node]) -> int | None:
    """Return the total size in bytes, or None if finding it would mean reading or listing."""
    total = 0
    for node in nodes:
        size = node.listed_size() if isinstance(node, File) else None
        if size is None:
            return None
        total += size
    return total


class _TreeCopier:
    """Writes nodes of the tree as real files, and counts those that can't be read."""

    def __init__(
        self, tree: Snapshot, advance: Callable[[int], object], say: Callable[[str], None]
    ) -> None:
        self._say = say
        self.failures = 0
        self._advance = advance
        self._inputs = set(map(os.path.realpath, tree.input_paths()))

    def copy(self, path: str, find: Callable[[], Node | None], target: str) -> None:
        """Copy the node that `find` returns to `target`. A failed lookup counts as unreadable."""
        try:
            node = find()
            if isinstance(node, Directory):
                names = node.names()
                os.makedirs(target, exist_ok=True)
                for name in names:
                    find_child = partial(node.lookup, name)
                    self.copy(posixpath.join(path, name), find_child, os.path.join(target, name))
            elif isinstance(node, Link):
                if not os.path.islink(target):  # a link is replaced, and its target left alone
                    self._refuse_an_input(node, target)
                with in_place_of(target) as temporary:
                    os.symlink(node.target, temporary)
            elif node is not None:
                self._copy_file(node, target)
        except InputError as error:
            self.failures += 1
            self._say(one_line(f"runfs: {path} is not copied: {error}"))
        except OSError as error:
            raise RunfsError(f"{target}: can't write it: {cause_of(error)}") from None

    def _refuse_an_input(self, node: Node, target: str) -> None:
        if os.path.exists(target):
            real = os.path.realpath(target)
            sources = (os.path.realpath(each.path) for each in node.origin.files)
            if real in self._inputs or real in sources:
                raise RunfsError(f"{target}: this is one of the input's files; give another name")

    def _copy_file(self, file: File, target: str) -> None:
        self._refuse_an_input(file, target)
        if os.path.exists(target):
            if not os.path.isfile(target):
                self._write(file, target, "wb")  # a device or a pipe can't be replaced
                return
            target = os.path.realpath(target)
        with in_place_of(target) as temporary:
            self._write(file, temporary, "xb")
            os.utime(temporary, ns=(file.origin.mtime_ns,) * 2)

    def _write(self, file: File, path: str, mode: str) -> None:
        # Others may read the copy only if they may read the input. Its owner may also write it.
        permissions = file.origin.read_bits | 0o600
        with open(path, mode, opener=partial(os.open, mode=permissions)) as output:
            for piece in file.content().pieces():
                output.write(piece)
                self._advance(len(piece))
