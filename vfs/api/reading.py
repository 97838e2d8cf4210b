"""Finding arrays and keys by path, and reading them at the pace that lets decoding run ahead."""

import contextlib
import errno
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, Shape, bytes_of
from vfs.arrays.content import PIECE_BYTES, Content
from vfs.model.variable import Variable
from vfs.steps.decoding import physical
from vfs.tree.directories import KeyDirectory
from vfs.tree.files import ArrayFile
from vfs.tree.nodes import Node
from vfs.tree.snapshot import NoSuchPath, Snapshot

_NO_KEY = "is no key of a run; give SOURCE/KEY or alias/NAME"


def fill(content: Content, offset: int, out: memoryview) -> None:
    for start in range(0, len(out), PIECE_BYTES):
        content.read_into(offset + start, out[start : start + PIECE_BYTES])


def read_block(array: Array, start: int, shape: Shape) -> NDArray[Any]:
    """Return consecutive elements, from the flat index `start`."""
    values = np.empty(prod(shape), array.dtype)
    if values.nbytes:
        fill(array, start * values.itemsize, bytes_of(values))
    return values.reshape(shape)


def resolve(tree: Snapshot, path: str, *, follow: bool = True) -> Node:
    """Return the node at a path. The error for a missing one has the nearest names."""
    try:
        return tree.resolve(path, follow=follow)
    except NoSuchPath as missing:
        message = f"Not in the tree of {tree.input}{missing.hint()}".removesuffix("?")
        raise FileNotFoundError(errno.ENOENT, message, path) from None


def find_variable(tree: Snapshot, path: str) -> Variable:
    """Return what `path`.npy holds. The path may also have an array format's ending already."""
    path = path.rstrip("/")
    try:
        node = tree.resolve(f"{path}.npy")
    except FileNotFoundError:
        node = resolve(tree, path)
    if not isinstance(node, ArrayFile):
        raise ValueError(f"{path!r} is no array; give a key, one of its trains, or a dataset")
    return node.variable


def find_key(tree: Snapshot, path: str) -> Variable:
    """Return the key at a path, if none of its trains is in a file that doesn't answer."""
    try:
        node = resolve(tree, path)
    except FileNotFoundError:
        with contextlib.suppress(FileNotFoundError):
            tree.resolve(f"{path}.npy")
            raise ValueError(f"{path!r} {_NO_KEY}") from None
        raise
    if not isinstance(node, KeyDirectory):
        raise ValueError(f"{path!r} {_NO_KEY}")
    node.key.check_complete()
    return physical(node.key)
