"""A fast path to the text files of a key with one number a train.

Most keys are such, and scripts go through their thousands of tiny files. The general way makes a
dozen objects for each, which takes longer than the kernel's part.
"""

from bisect import bisect_left, bisect_right
from math import prod
from typing import Any

from numpy.typing import NDArray

from vfs.arrays.content import Content, Literal
from vfs.base.errors import InputError
from vfs.formats.txt import TXT, lone_text
from vfs.model.encoding import PLAIN
from vfs.model.variable import Variable
from vfs.storage.blocking import try_without_blocking
from vfs.tree.files import ArrayFile
from vfs.tree.nodes import Node

_LONGEST_NAME = len(f"{2**64}.txt")
_MOST_VALUES_AHEAD = 256


def has_scalars(key: Variable) -> bool:
    """Return whether the key stores one number per train.

    Computed keys don't qualify, because reading ahead would compute trains that nobody asked for.
    """
    if key.operands or key.encoding is not PLAIN or not (key.trains and key.trains.is_uniform):
        return False
    shape, dtype, _ = key.spec
    return prod(shape[1:]) == 1 and dtype.kind in "biuf" and key.train_index.has_one_entry_each


def with_scalar_identity(node: Node | None, name: str) -> Node | None:
    """Give a stored number's `.txt` the identity that the fast path would, and so its inode."""
    if isinstance(node, ArrayFile):
        train = node.variable
        is_stored_number = not train.operands and prod(train.spec.shape) == 1
        if is_stored_number and name == f"{train.train_id}.txt":
            node.identity = train.source, train.name, train.train_id
    return node


class Scalars:
    """The one-number files of a key. Safe across threads: the values at hand change as a whole."""

    def __init__(self, key: Variable) -> None:
        self.key = key
        self.starts, self.origins = key.boundaries
        self.ids = key.train_index.ids.data  # for one item, several times quicker than numpy
        self._array = key.array()
        self._at_hand: tuple[int, range, NDArray[Any] | tuple[()]] = (-1, range(0), ())

    def file(self, name: str) -> "_ScalarFile | None":
        """Return a listed train's `.txt`, or None for any other name."""
        stem, ids = name[:-4], self.ids
        if len(name) > _LONGEST_NAME or not stem.isdecimal():
            return None
        row = bisect_left(ids, int(stem))
        if row == len(ids) or name != f"{ids[row]}.txt":
            return None
        return _ScalarFile(self, bisect_right(self.starts, row) - 1, row)

    def text(self, stretch: int, row: int) -> bytes:
        held, rows, values = self._at_hand
        if row not in rows:
            is_next = held == stretch and row == rows.stop
            values = self._read(stretch, row, 2 * len(rows) if is_next else 1)
            rows = range(row, row + len(values))
            self._at_hand = stretch, rows, values
        return lone_text(values[row - rows.start])

    def text_if_instant(self, stretch: int, row: int) -> bytes | None:
        """Return the text if it is in the file last read, so that a listing reads no values."""
        held, rows, values = self._at_hand
        if held != stretch:
            return None
        if row in rows:
            return lone_text(values[row - rows.start])
        try:
            return try_without_blocking(lambda: self.text(stretch, row))
        except InputError:
            return None

    def _read(self, stretch: int, row: int, wanted: int) -> NDArray[Any]:
        count = min(wanted, _MOST_VALUES_AHEAD, self.starts[stretch + 1] - row)
        try:
            return self._array.read_elements(row, row + count)
        except InputError:
            if count == 1:
                raise
        return self._array.read_elements(row, row + 1)  # the fault may be a later train's


class _ScalarFile(ArrayFile):
    """One train's `.txt`."""

    format = TXT
    _content = None

    def __init__(self, scalars: Scalars, stretch: int, row: int) -> None:
        self.origin = scalars.origins[stretch]
        self.identity = scalars.key.source, scalars.key.name, scalars.ids[row]
        self._scalars = scalars
        self._stretch = stretch
        self._row = row

    @property
    def variable(self) -> Variable:
        train = self._scalars.key.train(self._scalars.ids[self._row])
        assert train, "the key has each train that it lists"
        return train

    def content(self) -> Content:
        if self._content is None:
            self._content = Literal(self._scalars.text(self._stretch, self._row))
        return self._content

    _built = content

    def listed_size(self) -> int | None:
        text = self._scalars.text_if_instant(self._stretch, self._row)
        return None if text is None else len(text)
