"""A .npy file of constants as a variable, for --with."""

import io
from math import prod
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from vfs.arrays.array import Array, Boxed, Shape
from vfs.base.errors import InputError
from vfs.base.spec import ArraySpec
from vfs.inputs.context import Context
from vfs.model.variable import Variable
from vfs.storage.input_file import InputFile, Origin
from vfs.storage.storage import Storage

_MOST_HEADER_BYTES = 2**14


def npy_variable(context: Context, file: InputFile, name: str) -> Variable:
    """Read the file's header and return its array, or raise `InputError`."""
    header = io.BytesIO(context.storage.read_start(file, _MOST_HEADER_BYTES))
    try:
        if npy_format.read_magic(header) == (1, 0):
            shape, is_fortran, dtype = npy_format.read_array_header_1_0(header)
        else:
            shape, is_fortran, dtype = npy_format.read_array_header_2_0(header)
    except (ValueError, SyntaxError, TokenError):
        raise InputError(file.path, "this is not a .npy file; write it with numpy.save") from None
    if dtype.kind not in "biufc" or min(shape, default=0) < 0:
        raise InputError(file.path, f"it holds {dtype} {shape}; give an array of numbers")
    if header.tell() + prod(shape) * dtype.itemsize > file.size:
        raise InputError(file.path, f"it is too short for {dtype} {shape}; write it again")
    stored = ArraySpec(shape[::-1] if is_fortran else shape, dtype)
    array: Array = _Stored(stored, context.storage, file, header.tell())
    if is_fortran:
        array = _Transposed(array)
    return Variable(array.spec, lambda: array, Origin.of([file]), "npy", context, name=name)


class _Stored(Array):
    """The values as they follow the header."""

    def __init__(self, spec: ArraySpec, storage: Storage, file: InputFile, offset: int) -> None:
        super().__init__(spec)
        self._storage = storage
        self._file = file
        self._offset = offset

    def read_into(self, offset: int, out: memoryview) -> None:
        self._storage.read_into(self._file, self._offset + offset, out)


class _Transposed(Boxed):
    """An array with its axes reversed, since numpy saves a transposed array in Fortran's order."""

    def __init__(self, base: Array) -> None:
        super().__init__(base.spec._replace(shape=base.shape[::-1]))
        self._base = base

    def read_box(self, corner: Shape, out: NDArray[Any]) -> None:
        values = np.empty(out.shape[::-1], out.dtype)
        self._base.read_box(corner[::-1], values)
        out[...] = values.T
