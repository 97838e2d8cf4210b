"""The bare array, and the line that tells its shape."""

from vfs.arrays.array import little_endian
from vfs.arrays.content import Content, Literal
from vfs.formats.format import Format
from vfs.model.variable import Variable


def _build_raw(variable: Variable) -> Content:
    return little_endian(variable.array())


def _build_shape(variable: Variable) -> Content:
    return Literal(" ".join(map(str, variable.array().shape)).encode() + b"\n")


RAW = Format(".raw", Variable, _build_raw, is_array=True)
SHAPE = Format(".shape.txt", Variable, _build_shape, is_array=True)
