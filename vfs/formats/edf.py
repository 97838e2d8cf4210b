"""The ESRF data format: a text header, then one image."""

from functools import lru_cache
from math import prod

from vfs.arrays.array import DType, little_endian
from vfs.arrays.content import Concatenation, Content, Literal
from vfs.formats.format import Format, image_shape
from vfs.model.variable import Variable

_HEADER_SIZE = 512
_DATA_TYPES = {
    ("b", 1): "UnsignedByte",
    ("u", 1): "UnsignedByte",
    ("u", 2): "UnsignedShort",
    ("u", 4): "UnsignedInteger",
    ("u", 8): "Unsigned64",
    ("i", 1): "SignedByte",
    ("i", 2): "SignedShort",
    ("i", 4): "SignedInteger",
    ("i", 8): "Signed64",
    ("f", 4): "FloatValue",
    ("f", 8): "DoubleValue",
}


@lru_cache(maxsize=1024)
def _opening(dtype: DType, image: tuple[int, int]) -> bytes:
    height, width = image
    size = height * width * dtype.itemsize
    fields = {
        "EDF_DataBlockID": "1.Image.Psd",
        "EDF_BinarySize": size,
        "EDF_HeaderSize": _HEADER_SIZE,
        "ByteOrder": "LowByteFirst",
        "DataType": _DATA_TYPES[dtype.kind, dtype.itemsize],
        "Dim_1": width,
        "Dim_2": height,
        "Image": 1,
        "HeaderID": "EH:000001:000000:000000",
        "Size": size,
    }
    return ("{\n" + "".join(f"{name} = {value} ;\n" for name, value in fields.items())).encode()


def _accepts(variable: Variable) -> bool:
    dtype = variable.spec.dtype
    image = image_shape(variable)
    return (
        (dtype.kind, dtype.itemsize) in _DATA_TYPES
        and image is not None
        and prod(variable.spec.shape) == image[0] * image[1]
    )


def _build(variable: Variable) -> Content:
    array = little_endian(variable.array())
    header = _opening(array.dtype, image_shape(variable))
    if variable.train_id is not None:
        header += b"trainId = %d ;\n" % variable.train_id
    return Concatenation((Literal(header.ljust(_HEADER_SIZE - 2) + b"}\n"), array))


EDF = Format(".edf", Variable, _build, _accepts, "one image, such as TRAIN/0001.edf", is_array=True)
