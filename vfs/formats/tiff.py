"""TIFF and BigTIFF: the first directory, all pixels end to end, then the other directories.

With the pixels in one piece a read goes straight to the array, and readers can map them.
"""

import struct
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from vfs.arrays.array import DType, little_endian
from vfs.arrays.content import Concatenation, Content, Literal
from vfs.formats.content import Bytes, Units
from vfs.formats.format import Format, image_shape
from vfs.model import Variable

_SAMPLE_FORMATS = {"b": 1, "u": 1, "i": 2, "f": 3}
_ASCII, _SHORT, _LONG, _LONG8 = 2, 3, 4, 16
_CLASSIC_LIMIT = 2**32
# Room for the header, the first directory and ImageJ's description.
_PIXELS_AT = 256
_DESCRIPTION_AT = 160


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
    flavour: _Flavour
    dtype: DType
    height: int
    width: int

    @property
    def nbytes(self) -> int:
        return self.height * self.width * self.dtype.itemsize

    def directory(self, following: int, description: bytes = b"") -> bytes:
        """The first page's directory. `following` is where the next one lies, or 0."""
        flavour = self.flavour
        entries = [
            (256, _LONG, 1, self.width),  # ImageWidth
            (257, _LONG, 1, self.height),  # ImageLength
            (258, _SHORT, 1, 8 * self.dtype.itemsize),  # BitsPerSample
            (259, _SHORT, 1, 1),  # Compression: none
            (262, _SHORT, 1, 1),  # PhotometricInterpretation: zero is black
            *([(270, _ASCII, len(description), _DESCRIPTION_AT)] if description else []),
            (273, flavour.offset_type, 1, _PIXELS_AT),  # StripOffsets
            (277, _SHORT, 1, 1),  # SamplesPerPixel
            (278, _LONG, 1, self.height),  # RowsPerStrip
            (279, flavour.offset_type, 1, self.nbytes),  # StripByteCounts
            (339, _SHORT, 1, _SAMPLE_FORMATS[self.dtype.kind]),  # SampleFormat
        ]
        return b"".join(
            [
                struct.pack(f"<{flavour.count}", len(entries)),
                *(struct.pack(f"<HH2{flavour.offset}", *entry) for entry in entries),
                struct.pack(f"<{flavour.offset}", following),
            ]
        )


class _LaterDirectories(Units):
    """Those of the second page on: the first one, with its two offsets changed."""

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
def _surroundings(
    flavour: _Flavour, dtype: DType, image: tuple[int, int], size: int
) -> tuple[Content, ...]:
    """What comes before the pixels, then whatever comes after them."""
    page = _Page(flavour, dtype, *image)
    pages = size // (page.height * page.width)
    pixels_end = _PIXELS_AT + pages * page.nbytes
    padding = bytes(pixels_end % 2)  # directories start at even offsets
    later = _LaterDirectories(page, pages, pixels_end + len(padding))
    after: tuple[Content, ...] = ()
    if pages == 1:
        head = flavour.header + page.directory(0)
    elif flavour is _CLASSIC and pixels_end + len(padding) + later.nbytes >= _CLASSIC_LIMIT:
        description = b"ImageJ=1.11a\nimages=%d\nslices=%d\nloop=false\n\0" % (pages, pages)
        head = flavour.header + page.directory(0, description)
        head = head.ljust(_DESCRIPTION_AT, b"\0") + description
    else:
        head = flavour.header + page.directory(pixels_end + len(padding))
        after = (Concatenation((Literal(padding), later)),)
    return Literal(head.ljust(_PIXELS_AT, b"\0")), *after


def _accepts(flavour: _Flavour, variable: Variable) -> bool:
    dtype = variable.spec.dtype
    if dtype.kind not in _SAMPLE_FORMATS or (dtype.kind == "f" and dtype.itemsize not in (4, 8)):
        return False
    image = image_shape(variable)
    if image is None or 0 in variable.spec.shape:
        return False
    if flavour is _BIG:
        return max(image) < _CLASSIC_LIMIT
    return _PIXELS_AT + image[0] * image[1] * dtype.itemsize < _CLASSIC_LIMIT


def _build(flavour: _Flavour, variable: Variable) -> Content:
    array = little_endian(variable.array())
    head, *after = _surroundings(flavour, array.dtype, image_shape(variable), array.size)
    return Concatenation((head, array, *after))


_HOLDS = "images of real numbers"
TIF = Format("tif", partial(_build, _CLASSIC), partial(_accepts, _CLASSIC), holds=_HOLDS)
BTF = Format("btf", partial(_build, _BIG), partial(_accepts, _BIG), holds=_HOLDS)
