"""NumPy's .npy: a header, then the array as it is."""

import struct
from functools import lru_cache

from vfs.arrays.array import DType, Shape
from vfs.arrays.content import Concatenation, Content, Literal
from vfs.formats.format import Format
from vfs.model.variable import Variable

_ALIGNMENT = 64


def _describe(dtype: DType) -> object:
    """Return `dtype.descr`, also for h5py's metadata and fields out of order, where that fails."""
    if dtype.fields is None:
        return dtype.str
    described: list[tuple[object, ...]] = []
    end = 0
    for name, (field, offset, *_) in sorted(dtype.fields.items(), key=lambda item: item[1][1]):
        if offset > end:
            described.append(("", f"|V{offset - end}"))
        end = offset + field.itemsize
        shape: Shape = ()
        while field.subdtype:
            field, shape = field.base, shape + field.shape
        described.append((name, _describe(field), shape) if shape else (name, _describe(field)))
    if dtype.itemsize > end:
        described.append(("", f"|V{dtype.itemsize - end}"))
    return described


@lru_cache(maxsize=1024)
def _header(dtype: DType, shape: Shape) -> Literal:
    fields = {"descr": _describe(dtype), "fortran_order": False, "shape": tuple(map(int, shape))}
    text = ascii(fields).encode()
    version, prefix = (1, "<6sBxH") if len(text) < 2**16 - _ALIGNMENT else (2, "<6sBxI")
    text += b" " * (-(struct.calcsize(prefix) + len(text) + 1) % _ALIGNMENT) + b"\n"
    return Literal(struct.pack(prefix, b"\x93NUMPY", version, len(text)) + text)


def _build(variable: Variable) -> Content:
    array = variable.array()
    return Concatenation((_header(array.dtype, array.shape), array))


NPY = Format(".npy", Variable, _build, is_array=True)
