"""TIFF and BigTIFF: the first directory, all pixels end to end, then the other directories.

With the pixels in one piece a read goes straight to the array, and readers can map them.
"""

import struct
from dataclasses import dataclass
from functools import lru_cache, partial
from math import prod

import numpy as np

from vfs.arrays.array import DType, Shape, cast
from vfs.arrays.content import Concatenation, Content, Literal
from vfs.formats.content import Bytes, Units
from vfs.formats.format import Format, frame_shape
from vfs.model.variable import Variable
from vfs.steps.swap import Swapped

_SAMPLE_FORMATS = {"b": 1, "u": 1, "i": 2, "f": 3}
_ASCII, _SHORT, _LONG, _LONG8 = 2, 3, 4, 16
_BLACK_IS_ZERO, _RGB = 1, 2
_CLASSIC_LIMIT = 2**32
# Room for the header, the first directory, and the values that don't fit into that.
_PIXELS_AT = 256
_DESCRIPTION_AT = 160
_RGB_VALUES_AT = 244


@dataclass(frozen=True, eq=False)
class _Flavour:
    """Classic TIFF or BigTIFF."""

    header: bytes
    count: str  # the struct code of a directory's number of entries
    offset: str  # that of offsets, and of an entry's count and value
    offset_type: int


_CLASSIC = _Flavour(struct.pack("<2sHI", b"II", 42, 8), "H", "I", _LONG)
_BIG = _Flavour(struct.pack("<2sHHHQ", b"II", 43, 8, 0, 16), "Q", "Q", _LONG8)


@dataclass(frozen=True)
class _Page:
    """One image of a file. Its shape is the height, the width and, for RGB, 3."""

    flavour: _Flavour
    dtype: DType
    shape: Shape

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    @property
    def samples(self) -> int:
        return prod(self.shape[2:])

    @property
    def sample_values(self) -> tuple[bytes, bytes]:
        """The bits and the format of each sample of a pixel."""
        bits, kind = 8 * self.dtype.itemsize, _SAMPLE_FORMATS[self.dtype.kind]
        return struct.pack("<H", bits) * self.samples, struct.pack("<H", kind) * self.samples

    def directory(self, following: int, description: bytes = b"") -> bytes:
        """Return the first page's directory. `following` is where the next one lies, or 0."""
        flavour, (height, width), samples = self.flavour, self.shape[:2], self.samples
        bits, kinds = (int.from_bytes(each, "little") for each in self.sample_values)
        if samples > 1 and flavour is _CLASSIC:  # three values don't fit into an entry
            bits, kinds = _RGB_VALUES_AT, _RGB_VALUES_AT + 6
        entries = [
            (256, _LONG, 1, width),  # ImageWidth
            (257, _LONG, 1, height),  # ImageLength
            (258, _SHORT, samples, bits),  # BitsPerSample
            (259, _SHORT, 1, 1),  # Compression: none
            (262, _SHORT, 1, _RGB if samples > 1 else _BLACK_IS_ZERO),  # PhotometricInterpretation
            *([(270, _ASCII, len(description), _DESCRIPTION_AT)] if description else []),
            (273, flavour.offset_type, 1, _PIXELS_AT),  # StripOffsets
            (277, _SHORT, 1, samples),  # SamplesPerPixel
            (278, _LONG, 1, height),  # RowsPerStrip
            (279, flavour.offset_type, 1, self.nbytes),  # StripByteCounts
            (339, _SHORT, samples, kinds),  # SampleFormat
        ]
        return b"".join(
            [
                struct.pack(f"<{flavour.count}", len(entries)),
                *(struct.pack(f"<HH2{flavour.offset}", *entry) for entry in entries),
                struct.pack(f"<{flavour.offset}", following),
            ]
        )

    def head(self, following: int, description: bytes = b"") -> Content:
        """Return all that comes before the pixels."""
        head = self.flavour.header + self.directory(following, description)
        if description:
            head = head.ljust(_DESCRIPTION_AT, b"\0") + description
        if self.samples > 1 and self.flavour is _CLASSIC:
            head = head.ljust(_RGB_VALUES_AT, b"\0") + b"".join(self.sample_values)
        return Literal(head.ljust(_PIXELS_AT, b"\0"))


class _LaterDirectories(Units):
    """The directories from the second page on. Each is the first, with its two offsets changed."""

    def __init__(self, page: _Page, pages: int, start: int) -> None:
        self._template = page.directory(0)
        super().__init__(pages - 1, len(self._template))
        self._page = page
        self._start = start

    def fill(self, first: int, units: Bytes) -> None:
        offset = np.dtype(f"<{self._page.flavour.offset}")
        size = offset.itemsize
        # StripOffsets' value ends four entries before the closing offset.
        strip_end = self._width - size - 4 * (4 + 2 * size)
        page = np.arange(first + 1, first + 1 + len(units), dtype=np.uint64)[:, None]
        following = np.where(page < self._count, self._start + page * self._width, 0)
        units[:] = np.frombuffer(self._template, np.uint8)
        units[:, strip_end - size : strip_end].view(offset)[:] = (
            _PIXELS_AT + page * self._page.nbytes
        )
        units[:, -size:].view(offset)[:] = following


@lru_cache(maxsize=1024)
def _surroundings(ending: str, dtype: DType, image: Shape, pages: int) -> tuple[Content, ...]:
    """Return what comes before the pixels, and then whatever comes after them."""
    page = _Page(_BIG if ending == ".btf" else _CLASSIC, dtype, image)
    if ending == ".ij.tif":
        description = b"ImageJ=1.11a\nimages=%d\nslices=%d\nloop=false\n\0" % (pages, pages)
        return (page.head(0, description),)
    pixels_end = _PIXELS_AT + pages * page.nbytes
    padding = bytes(pixels_end % 2 if pages > 1 else 0)  # directories start at even offsets
    later = _LaterDirectories(page, pages, pixels_end + len(padding))
    if page.flavour is _CLASSIC and pixels_end + len(padding) + later.nbytes >= _CLASSIC_LIMIT:
        return _surroundings(".btf", dtype, image, pages)
    if pages == 1:
        return (page.head(0),)
    return page.head(pixels_end + len(padding)), Concatenation((Literal(padding), later))


@lru_cache(maxsize=64)
def _pixel_type(dtype: DType) -> DType:
    """Return the type in the file. ImageJ and Pillow would take an int8 for unsigned."""
    return np.dtype("<i2") if dtype.str == "|i1" else dtype.newbyteorder("<")


def _accepts(ending: str, variable: Variable) -> bool:
    dtype = variable.spec.dtype
    if dtype.kind not in _SAMPLE_FORMATS or (dtype.kind == "f" and dtype.itemsize not in (4, 8)):
        return False
    image = frame_shape(variable)
    if image is None or 0 in variable.spec.shape:
        return False
    if ending == ".ij.tif":
        return _PIXELS_AT + prod(image) * _pixel_type(dtype).itemsize < _CLASSIC_LIMIT
    return max(image) < _CLASSIC_LIMIT


def _build(ending: str, variable: Variable) -> Content:
    array, image = variable.array(), frame_shape(variable)
    assert image
    if variable.colour_axis == -3:  # few programs read TIFF's own planes
        last = len(array.shape) - 1
        array = Swapped(Swapped(array, (last - 2, last - 1)), (last - 1, last))
        image = array.shape[-3:]
    array = cast(array, _pixel_type(array.dtype))
    head, *after = _surroundings(ending, array.dtype, image, array.size // prod(image))
    return Concatenation((head, array, *after))


FORMATS = tuple(
    Format(
        ending,
        Variable,
        partial(_build, ending),
        partial(_accepts, ending),
        "images of real numbers",
        is_array=True,
    )
    for ending in (".tif", ".btf", ".ij.tif")
)
