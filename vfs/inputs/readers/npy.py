"""A .npy file of constants as a variable, for --with."""

import io
from math import prod
from tokenize import TokenError

from numpy.lib import format as npy_format

from vfs.arrays.array import Array
from vfs.arrays.dataset import Stored
from vfs.base.errors import InputError
from vfs.base.spec import ArraySpec
from vfs.inputs.context import Context
from vfs.model.variable import Variable
from vfs.steps.swap import Swapped
from vfs.storage.input_file import InputFile, Origin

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
    array: Array = Stored(context.storage, file, header.tell(), stored)
    if is_fortran:
        for axis in range(len(shape) // 2):
            array = Swapped(array, (axis, len(shape) - 1 - axis))
    return Variable(array.spec, lambda: array, Origin.of([file]), "npy", context, name=name)
