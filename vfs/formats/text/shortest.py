"""The shortest text that reads back to the same float.

Vectors are rendered as rows of one width, with `HOLE` wherever a value has no character. No UTF-8
text has that byte, so one `bytes.translate` removes the padding from a whole table.
"""

import math
from typing import Any

import numpy as np
import orjson
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from vfs.formats.content import Bytes

HOLE = 0xFF
# How infinity, minus infinity, NaN, and NaN with its sign bit set are written.
Spelling = tuple[bytes, bytes, bytes, bytes]

_POSITIONAL = range(-4, 16)  # the exponents that Python's repr writes out
_WIDEST = len("-1.2345678901234567e-308")
# Row N has HOLE from position N on, so or-ing it in blanks all but N characters.
_PADDING = np.triu(np.full((_WIDEST + 1, _WIDEST), HOLE, np.uint8))
# The float32 whose shortest text, 7.038531e-26, becomes its neighbour when read through float64.
_MISREAD_FLOAT32 = np.float32(7.0385307e-26)


def shortest(value: np.floating[Any], spelling: Spelling) -> bytes:
    """Return the fewest digits that read back to the value, laid out as Python's `repr` does."""
    if not math.isfinite(value) and not np.isfinite(value):  # a long double may overflow the first
        return spelling[2 * bool(np.isnan(value)) + bool(np.signbit(value))]
    if value.itemsize == 8:
        return repr(float(value)).encode()
    text = np.format_float_scientific(value, trim="-")
    if value.itemsize > 8:
        if int(text.partition("e")[2]) in _POSITIONAL:
            text = np.format_float_positional(value, trim="0")
        return text.encode()
    if type(value)(float(text)) != value:
        # Most readers round twice, through float64, so this value needs a digit more.
        text = f"{float(value):.7e}"
    return repr(float(text)).encode()


def holed_rows(texts: list[bytes], width: int = 1) -> Bytes:
    """Return a padded row for each text, at least `width` wide."""
    width = max(width, max(map(len, texts), default=0))
    joined = bytearray().join([text.ljust(width, b"\xff") for text in texts])
    return np.frombuffer(joined, np.uint8).reshape(len(texts), width)


def shortest_rows(values: NDArray[Any], spelling: Spelling) -> Bytes:
    """Return a padded row for each float of a vector, with the fewest digits that read back."""
    if values.itemsize not in (4, 8) or not len(values):
        return _rows_one_by_one(values, spelling)
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    rows = _rows_of_json_list(orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY))
    with np.errstate(invalid="ignore"):  # a signalling NaN
        is_special = ~np.isfinite(values)  # JSON has only null for these
        if values.itemsize == 4:
            is_special |= np.abs(values) == _MISREAD_FLOAT32
    if is_special.any():
        rows[is_special] = _rows_one_by_one(values[is_special], spelling, rows.shape[1])
    return rows


def _rows_one_by_one(values: NDArray[Any], spelling: Spelling, width: int = 1) -> Bytes:
    """Call `shortest` once for each distinct bit pattern."""
    bits = f"u{values.itemsize}" if values.itemsize <= 8 else f"V{values.itemsize}"
    distinct, positions = np.unique(values.view(bits), return_inverse=True)
    texts = [shortest(value, spelling) for value in distinct.view(values.dtype)]
    return holed_rows(texts, width).take(positions, axis=0)


def _rows_of_json_list(json: bytes) -> Bytes:
    """Cut a text such as `[0.1,2.0]` into a padded row for each number."""
    text = np.frombuffer(json[1:-1] + b",".ljust(_WIDEST), np.uint8)
    ends = np.flatnonzero(text == ord(","))
    starts = np.append(0, ends[:-1] + 1)
    rows: Bytes = sliding_window_view(text, _WIDEST)[starts]
    rows |= _PADDING.take(ends - starts, axis=0)
    return rows
