"""The crystallographic binary format, as detectors write it: a text header and one packed image."""

import base64
import hashlib
from collections.abc import Iterable, Iterator
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.content import Content
from vfs.base.errors import BadData, InputError
from vfs.detectors.exposure import Exposure
from vfs.formats.cbf_header import count_cutoff, header_lines
from vfs.formats.content import Rendered
from vfs.formats.format import Format, image_shape
from vfs.model.variable import Variable
from vfs.steps.reductions import work_out
from vfs.storage.queues import Stage

_MAX_PIXELS = 2**25  # twice the largest detector's; an image is packed in one piece
_PIXELS_AT_ONCE = 2**18  # smaller pieces make threads hand the GIL over too often
_PACKED_BYTES_PER_PIXEL = 3  # about one, in the pieces, in their join and in the file
_BOUNDARY = "--CIF-BINARY-FORMAT-SECTION--"
_START_OF_DATA = b"\x0c\x1a\x04\xd5"
_PADDING = 4095  # XDS reads past the end of the data
_GAP, _BAD_PIXEL = -1, -2


def _packed(steps: NDArray[Any]) -> bytes:
    """Write each step in 1, 2, 4 or 8 bytes, after the lowest number of each narrower width."""
    first_bytes = steps.astype(np.int8)
    wide = np.flatnonzero((steps < -127) | (steps > 127))
    if not len(wide):
        return first_bytes.tobytes()
    first_bytes[wide] = -128
    values = steps[wide].astype(np.int64)
    sizes = np.abs(values)
    rest = np.zeros(len(wide), "<i2,<i4,<i8")
    rest["f0"] = np.where(sizes < 2**15, values, -(2**15))
    rest["f1"] = np.where(sizes < 2**31, values, -(2**31))
    rest["f2"] = values
    lengths = 2 + 4 * (sizes >= 2**15) + 8 * (sizes >= 2**31)
    used = rest.view(np.int8).reshape(-1, 14)[np.arange(14) < lengths[:, None]]
    return np.insert(first_bytes, np.repeat(wide + 1, lengths), used).tobytes()


def _byte_offsets(pieces: Iterable[NDArray[Any]]) -> bytes:
    """Pack pixels as the steps between them. Steps of int32 wrap, as its readers' sums do."""
    packed, before = [], 0
    for piece in pieces:
        values = piece.astype(
            np.int32 if np.can_cast(piece.dtype, np.int32) else np.int64, copy=False
        )
        steps = np.empty_like(values)
        np.subtract(values[:1], before, out=steps[:1])
        np.subtract(values[1:], values[:-1], out=steps[1:])
        packed.append(_packed(steps))
        before = values.item(-1)
    return b"".join(packed)


def _as_detector_counts(pixels: NDArray[Any], start: int, exposure: Exposure) -> NDArray[np.int32]:
    """Return signed counts, in which negative numbers stand for the pixels to leave out.

    `pixels` are those of a flat image from `start` on.
    """
    detector, mask = exposure.detector, exposure.mask
    counts = pixels.astype(np.int32)
    if pixels.dtype.kind == "i" and pixels.itemsize > 4:
        counts[pixels < _BAD_PIXEL] = _BAD_PIXEL
    # The two highest values of the bit depth are marks. For 32 bits, so are those of int32.
    marks = 2**detector.bit_depth - 1, min(2**detector.bit_depth, 2**31) - 1
    is_high = pixels >= marks[1] - 1
    for flagged, count in ((mask.gaps, _GAP), (mask.bad, _BAD_PIXEL)) if mask else ():
        first, end = flagged.searchsorted(np.array([start, start + len(pixels)], flagged.dtype))
        within = np.subtract(flagged[first:end], start, dtype=np.intp)
        counts[within], is_high[within] = count, False
    if is_high.any():
        values = pixels[is_high].astype(np.int64)
        overload = np.clip(values, count_cutoff(detector) + 1, 2**31 - 1)
        # Few bits are soon full, so there a mark that the mask doesn't explain is an overload.
        highest = overload if mask and detector.bit_depth < 32 else _GAP
        is_highest = (values == marks[0]) | (values == marks[1])
        is_next = (values == marks[0] - 1) | (values == marks[1] - 1)
        counts[is_high] = np.where(is_highest, highest, np.where(is_next, _BAD_PIXEL, overload))
    return counts


def _pieces(pixels: NDArray[Any], exposure: Exposure | None) -> Iterator[NDArray[Any]]:
    """Yield the values of a flat image as the CBF holds them."""
    for start in range(0, len(pixels), _PIXELS_AT_ONCE):
        piece = pixels[start : start + _PIXELS_AT_ONCE]
        yield _as_detector_counts(piece, start, exposure) if exposure else piece


def _render_in_turn(variable: Variable, _block: int) -> bytes:
    """Wait for the memory that the image takes as it is stored and as it is packed."""
    nbytes = prod(variable.spec.shape) * (variable.spec.dtype.itemsize + _PACKED_BYTES_PER_PIXEL)
    holds = work_out(variable)  # a statistic waits in its own queue, and keeps no image waiting
    with variable.context.cache.working_room(variable.identity, nbytes, Stage.IMAGE):
        packed = _render(variable)
    del holds
    return packed


def _render(variable: Variable) -> bytes:
    height, width = image_shape(variable) or (0, 0)
    exposure = variable.exposure(0) if variable.exposure else None
    try:
        header = header_lines(exposure, height, width) if exposure else []
        if not exposure and variable.spec.dtype.itemsize > 4:
            raise BadData("it gives no wavelength or geometry, and a plain CBF holds 32 bits")
    except BadData as refusal:
        raise InputError(variable.origin.files[0].path, str(refusal)) from None
    pixels = variable.array().read_all().reshape(-1)
    data = _byte_offsets(_pieces(pixels, exposure))
    dtype = np.dtype(np.int32) if exposure else pixels.dtype
    sign = "signed" if dtype.kind == "i" else "unsigned"
    digest = hashlib.md5(data, usedforsecurity=False).digest()
    lines = [
        "###CBF: VERSION 1.5, written by runfs",
        "",
        "data_image",
        "",
        *header,
        "_array_data.data",
        ";",
        _BOUNDARY,
        "Content-Type: application/octet-stream;",
        '     conversions="x-CBF_BYTE_OFFSET"',
        "Content-Transfer-Encoding: BINARY",
        f"X-Binary-Size: {len(data)}",
        "X-Binary-ID: 1",
        f'X-Binary-Element-Type: "{sign} {8 * dtype.itemsize}-bit integer"',
        "X-Binary-Element-Byte-Order: LITTLE_ENDIAN",
        f"Content-MD5: {base64.b64encode(digest).decode()}",
        f"X-Binary-Number-of-Elements: {len(pixels)}",
        f"X-Binary-Size-Fastest-Dimension: {width}",
        f"X-Binary-Size-Second-Dimension: {height}",
        f"X-Binary-Size-Padding: {_PADDING}",
        "",
        "",
    ]
    end = f"\r\n{_BOUNDARY}--\r\n;\r\n\r\n".encode()
    return b"".join(["\r\n".join(lines).encode(), _START_OF_DATA, data, bytes(_PADDING), end])


def _accepts(variable: Variable) -> bool:
    shape, dtype, _ = variable.spec
    image = image_shape(variable)
    is_one_image = image is not None and prod(shape) == prod(image) <= _MAX_PIXELS
    fits = dtype.itemsize <= 4 or variable.exposure is not None  # whose counts become int32
    return is_one_image and dtype.kind in "iu" and fits


def _build(variable: Variable) -> Content:
    render = partial(_render_in_turn, variable)
    return Rendered(variable.context.cache, 1, render, key=(variable.identity, "cbf"))


CBF = Format(
    ".cbf",
    Variable,
    _build,
    _accepts,
    is_arithmetic=lambda variable: False,
    holds="one image of integers of up to 32 bits, such as .frames/00000001.cbf",
    is_array=True,
)
