"""`vfs.open`: the tree that a mount shows, with no mount."""

import errno
import io
import operator
import os
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, overload

import numpy as np
from numpy.typing import NDArray

from vfs.api.process import Process, digest_of, mismatch, shared_files, status_now, this_process
from vfs.api.reading import fill, find_key, find_variable, read_block, resolve
from vfs.api.request import KeyPath, Request, StrPath, path_text
from vfs.arrays.content import Content
from vfs.base.errors import InputChanged, InputError
from vfs.inputs.filenames import ALIASES_IN_PROPOSAL, is_named_as_data
from vfs.inputs.folder import Folder
from vfs.storage.input_file import InputFile, Origin
from vfs.tree.nodes import Directory, File, Link, Node, mode_of, size_of
from vfs.tree.snapshot import Snapshot

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_BUFFER_BYTES = 2**16


def open(input: StrPath, **options: object) -> "Tree":
    """Open a directory of HDF5 files, one such file, or a TOML file, as it is now.

    `options` are the command's, with `_` for `-`: text as on the command line, or numbers, paths,
    ranges, and lists of these. An input that this process has indexed, and that is unchanged, is
    not indexed again.
    """
    request = Request.of(input, options)
    opened_ns = time.time_ns()
    snapshot = this_process().snapshot(request)
    tree = Tree(request, _digest(snapshot), opened_ns)
    tree._held = (this_process(), snapshot)
    tree._opened_in = this_process()
    return tree


class Tree:
    """The tree that `vfs.open` returns. Its paths are those below a mount point.

    Threads may share it. It pickles as a reference of constant size. A copy, in another process
    or after a fork, opens the input on first use and raises `InputChanged` if the files differ.
    """

    def __init__(self, request: Request, digest: bytes, opened_ns: int) -> None:
        self.request = request
        self._digest = digest
        self._opened_ns = opened_ns
        self._held: tuple[Process, Snapshot] | None = None
        self._opened_in: Process | None = None

    def __reduce__(self) -> tuple[object, ...]:
        return Tree, (self.request, self._digest, self._opened_ns)

    def __repr__(self) -> str:
        return f"<vfs.Tree of {self.request.input!r}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the input files that no read is using. A later read opens what it needs."""
        if self._held and self._held[0] is this_process():
            self._held[1].context.storage.close()

    def listdir(self, path: StrPath = "") -> list[str]:
        """Return the names that a mount with these options lists, in its order."""
        node = self._node(path)
        if not isinstance(node, Directory):
            raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), os.fspath(path))
        return [name for name in node.names() if _is_there(node, name)]

    def stat(self, path: StrPath, *, follow_symlinks: bool = True) -> os.stat_result:
        """Return the mode, owner, exact size and times, as `os.stat` gives them through a mount."""
        node = self._node(path, follow=follow_symlinks)
        origin, ns = node.origin, node.origin.mtime_ns
        fields = (mode_of(node), 0, 0, 1, origin.uid, origin.gid, size_of(node))
        return os.stat_result((*fields, *[ns // 10**9] * 3, *[ns / 1e9] * 3, *[ns] * 3))

    def exists(self, path: StrPath) -> bool:
        """Return whether a path opens, listed or not. An unreadable input raises an error."""
        try:
            self._check_as_old_as_tree(self.snapshot().resolve(os.fspath(path)).origin)
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def readlink(self, path: StrPath) -> str:
        node = self._node(path, follow=False)
        if not isinstance(node, Link):
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), os.fspath(path))
        return node.target

    @overload
    def open(self, path: StrPath, mode: Literal["rb"] = "rb") -> "TreeFile": ...
    @overload
    def open(self, path: StrPath, mode: Literal["r", "rt"]) -> io.TextIOWrapper: ...
    def open(self, path: StrPath, mode: str = "rb") -> "TreeFile | io.TextIOWrapper":
        """Open a seekable binary file or, with mode "r", UTF-8 text."""
        if mode not in ("rb", "r", "rt"):
            raise OSError(errno.EROFS, os.strerror(errno.EROFS), os.fspath(path))
        file = TreeFile(os.fspath(path), partial(self._content, os.fspath(path)))
        return file if mode == "rb" else io.TextIOWrapper(file, "utf-8")

    def array(self, path: KeyPath) -> NDArray[Any]:
        """Read a train, a key, a frame or a dataset, as `numpy.load` reads `path`.npy."""
        variable = find_variable(self.snapshot(), path_text(path))
        self._check_as_old_as_tree(variable.origin)
        array = variable.array()
        return read_block(array, 0, array.shape)

    def train_ids(self, key: KeyPath) -> NDArray[np.uint64]:
        """Return the train ID of each entry of a whole key."""
        found = find_key(self.snapshot(), path_text(key))
        self._check_as_old_as_tree(found.origin)
        return np.repeat(found.train_index.ids, found.train_index.counts)

    def snapshot(self) -> Snapshot:
        """Return the index behind this tree in the calling process, for Dask and Ray."""
        held, process = self._held, this_process()
        if held is None or held[0] is not process:
            snapshot = process.snapshot(self.request)
            if _digest(snapshot) != self._digest:
                what = " or ".join(["its files", *self.request.options.input_files])
                raise mismatch(snapshot, f"{what} changed since the tree was opened; open it anew")
            held = self._held = (process, snapshot)
        return held[1]

    def _node(self, path: StrPath, *, follow: bool = True) -> Node:
        node = resolve(self.snapshot(), os.fspath(path), follow=follow)
        self._check_as_old_as_tree(node.origin)
        return node

    def _content(self, path: str) -> Content:
        node = self._node(path)
        if not isinstance(node, File):
            raise OSError(errno.EISDIR, os.strerror(errno.EISDIR), path)
        return node.content()

    def _check_as_old_as_tree(self, origin: Origin) -> None:
        """In a copy of the tree, raise if a file has changed since the original was opened.

        The digest covers only the top directory, so the other files go by their change time.
        """
        if self._opened_in is this_process():
            return
        snapshot = self.snapshot()
        context, digested = snapshot.context, _digested_files(snapshot)
        others = [
            f for f in shared_files(snapshot, origin.files) if f.is_regular and f not in digested
        ]
        others = [f for f in others if f != context.options_file]  # the request holds its content
        # A proposal's aliases, as far as they have been looked for.
        looked_for = filter(None, context.listings.statuses.copy().values())
        others += [f for f in looked_for if f.path.endswith(f"/{ALIASES_IN_PROPOSAL}")]
        key = ("as old as", self._opened_ns, hash(tuple(others)))
        if others and context.cache.peek(key) is None:
            for path in _paths_that_tell(others):
                if status_now(context.storage, path).st_ctime_ns > self._opened_ns:
                    raise InputChanged(path, "changed since the tree was opened; open it anew")
            context.cache.put(key, True, 0, pinned=True)


class TreeFile(io.BufferedReader):
    """An open file, with no descriptor. It pickles as its tree, path and position."""

    def __init__(self, name: str, find_content: Callable[[], Content], position: int = 0) -> None:
        self._file = _RawFile(name, find_content)
        self._file.seek(position)
        super().__init__(self._file, _BUFFER_BYTES)
        self.size = self._file.size

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return TreeFile, (self.name, self._file.find_content, self.tell())


class _RawFile(io.RawIOBase):
    """A virtual file as an unbuffered stream."""

    mode = "rb"

    def __init__(self, name: str, find_content: Callable[[], Content]) -> None:
        self.name = name
        self.find_content = find_content
        self._found = (this_process(), find_content())
        self._position = 0
        self.size = self._found[1].nbytes

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        base = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}.get(whence)
        if base is None or base + operator.index(offset) < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL), self.name)
        self._position = base + operator.index(offset)
        return self._position

    def readinto(self, buffer: "WriteableBuffer") -> int:
        if self._found[0] is not this_process():
            self._found = (this_process(), self.find_content())
        out = memoryview(buffer).cast("B")[: max(0, self.size - self._position)]
        fill(self._found[1], self._position, out)
        self._position += len(out)
        return len(out)

    def readall(self) -> bytes:
        data = bytearray(max(0, self.size - self._position))
        self.readinto(data)
        return bytes(data)


def _digest(snapshot: Snapshot) -> bytes:
    def make() -> bytes:
        return digest_of(_digested_files(snapshot), *snapshot.option_digests)

    return snapshot.context.cache.get("digest", make, len, pinned=True)


def _digested_files(snapshot: Snapshot) -> frozenset[InputFile]:
    def find() -> frozenset[InputFile]:
        files: list[InputFile | InputError] = []
        for top in (snapshot.folder, *snapshot.others.values()):
            files += top.index.entries.values() if isinstance(top, Folder) else top.origin.files
        named = {snapshot.input, *snapshot.context.options.other_inputs.values()}
        found = (file for file in files if isinstance(file, InputFile))
        return frozenset(file for file in found if file.path in named or _is_data(file))

    return snapshot.context.cache.get("digested", find, lambda files: 50 * len(files), pinned=True)


def _is_data(file: InputFile) -> bool:
    """Return whether a file decides what the tree holds, which a growing log doesn't."""
    return file.is_regular and is_named_as_data(file.name)


def _paths_that_tell(files: list[InputFile]) -> list[str]:
    """Return the paths to check. A data file that was removed shows only in its directory."""
    directories = {os.path.dirname(file.path) for file in files if _is_data(file)}
    return [*(file.path for file in files), *sorted(directories)]


def _is_there(directory: Directory, name: str) -> bool:
    try:
        return directory.lookup(name) is not None
    except InputError:
        return True  # listed, so that opening it gives the error
