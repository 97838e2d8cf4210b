"""An array whose entries lie at even distances in a file, as classic netCDF's records do."""

from math import prod

import numpy as np

from vfs.arrays.array import Array, read_box_in
from vfs.base.spec import ArraySpec


class Strided(Array):
    """Entry i of the first axis starts `i * stride` bytes into `base`."""

    def __init__(self, base: Array, stride: int, spec: ArraySpec) -> None:
        super().__init__(spec)
        self._base = base
        self._stride = stride
        self._entry_bytes = prod(spec.shape[1:]) * spec.dtype.itemsize

    def read_into(self, offset: int, out: memoryview) -> None:
        while out:
            entry, skip = divmod(offset, self._entry_bytes)
            count = len(out) // self._entry_bytes
            if skip or count < 2:
                length = min(len(out), self._entry_bytes - skip)
                self._base.read_into(entry * self._stride + skip, out[:length])
            else:
                # As a box of bytes, so that small entries don't each cost a read.
                length = count * self._entry_bytes
                rows = np.frombuffer(out[:length], np.uint8).reshape(count, -1)
                read_box_in(
                    self._base.read_into, 0, (self.shape[0], self._stride), (entry, 0), rows
                )
            offset, out = offset + length, out[length:]
