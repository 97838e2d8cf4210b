"""The bytes of an array, seen as elements of another type."""

from vfs.arrays.array import Array
from vfs.base.spec import ArraySpec


class Retyped(Array):
    """The bytes of `base` under another shape and type, as numpy's `view` gives them."""

    def __init__(self, base: Array, spec: ArraySpec) -> None:
        super().__init__(spec)
        self._base = base

    def read_into(self, offset: int, out: memoryview) -> None:
        self._base.read_into(offset, out)
