"""Decimal digits of many numbers at once, in columns whose width follows from their type.

Only IEEE additions and multiplications and exact tables are used (no logarithm, no `pow`, no long
double), so that the digits are the same on every platform.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import DType
from vfs.formats.content import Bytes

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

_POWERS_OF_TEN = 10 ** np.arange(20, dtype=np.uint64)
_LOWEST_EXPONENT, _HIGHEST_EXPONENT = -324, 308
_GROUP = 10_000
_HIGHEST_POWER = 16 - _LOWEST_EXPONENT

_SPACE = ord(" ")
_EXPONENT_DIGITS = {2: 2, 4: 2, 8: 3}


def significant_digits(dtype: DType) -> int:
    """Return how many digits tell all values of a floating-point type apart."""
    return math.ceil((np.finfo(dtype.type).nmant + 1) * math.log10(2)) + 1


@cache
def integer_width(dtype: DType) -> int:
    if dtype.kind == "b":
        return 1
    limits = np.iinfo(dtype.type)
    return max(len(str(limits.min)), len(str(limits.max)))


@cache
def _groups(pad: int, *, show_zero: bool) -> NDArray[np.uint32]:
    """Return a table of the texts of 0000 to 9999, then the same with `pad` for leading zeros."""
    numbers = np.arange(_GROUP)[:, None]
    places = np.array([1000, 100, 10, 1])
    full = (numbers // places % 10 + ord("0")).astype(np.uint8)
    leading = np.where(numbers < places, np.uint8(pad), full)
    if show_zero:
        leading[0, -1] = ord("0")
    return np.concatenate([full, leading]).view(np.uint32).reshape(-1)


def _zero_padded(numbers: Integers, width: int) -> Bytes:
    """Return a row of `width` digits for each number."""
    table = _groups(ord(" "), show_zero=True)
    groups = np.empty((len(numbers), -(-width // 4)), np.uint32)
    for column in range(groups.shape[1] - 1, 0, -1):
        higher = numbers // _GROUP
        groups[:, column] = table.take(numbers - higher * _GROUP)
        numbers = higher
    groups[:, 0] = table.take(numbers)
    return groups.view(np.uint8)[:, -width:]


def right_aligned(values: NDArray[Any], pad: int) -> Bytes:
    """Return a row for each integer or boolean, as wide as the longest value of its type."""
    width = integer_width(values.dtype)
    negative = np.flatnonzero(values < 0) if values.dtype.kind == "i" else np.empty(0, np.intp)
    magnitudes = values.astype(np.uint64)
    magnitudes[negative] = -magnitudes[negative]
    groups = np.full((len(values), -(-width // 4)), pad * 0x01010101, np.uint32)
    rest = magnitudes
    for column in range(1, groups.shape[1] + 1):
        higher = rest // _GROUP
        index = (rest - higher * _GROUP).view(np.int64) + (higher == 0) * _GROUP
        groups[:, -column] = _groups(pad, show_zero=column == 1).take(index)
        if not higher.any():
            break
        rest = higher
    text = groups.view(np.uint8)
    text[negative, -1 - _POWERS_OF_TEN.searchsorted(magnitudes[negative], "right")] = ord("-")
    return text[:, -width:]


class _Powers(NamedTuple):
    """The powers of ten from 10**_LOWEST_EXPONENT up, each as (high + low) * 2**shift."""

    high: Floats
    low: Floats
    shift: NDArray[np.int32]
    ceiling: Floats  # the least float64 that isn't below the power


@cache
def _powers() -> _Powers:
    rows = []
    for power in range(_LOWEST_EXPONENT, _HIGHEST_POWER + 1):
        top, bottom = (10**power, 1) if power >= 0 else (1, 10**-power)
        ceiling = top / bottom if power <= _HIGHEST_EXPONENT else math.inf
        if ceiling < math.inf:
            numerator, denominator = ceiling.as_integer_ratio()
            if numerator * bottom < top * denominator:
                ceiling = math.nextafter(ceiling, math.inf)
        shift = top.bit_length() - bottom.bit_length()
        top, bottom = top << max(-shift, 0), bottom << max(shift, 0)
        high = top / bottom
        numerator, denominator = high.as_integer_ratio()
        low = (top * denominator - numerator * bottom) / (bottom * denominator)
        rows.append((high, low, shift, ceiling))
    highs, lows, shifts, ceilings = np.array(rows).T.copy()
    return _Powers(highs, lows, shifts.astype(np.int32), ceilings)


def _halves(values: Floats) -> tuple[Floats, Floats]:
    """Split floats into two parts of 26 bits, whose products are exact (Veltkamp's method)."""
    spread = values * (2.0**27 + 1)
    upper = spread - (spread - values)
    return upper, values - upper


def _to_decimal(magnitudes: Floats, digits: int) -> tuple[Integers, Integers]:
    """Return positive finite values as whole * 10**(exponent + 1 - digits).

    `whole` is rounded to the nearest, and has `digits` digits.
    """
    powers = _powers()
    binary = np.frexp(magnitudes)[1].astype(np.int64)
    exponent = ((binary - 1) * 78913) >> 18  # times log10(2), rounded down: right, or one short
    exponent += magnitudes >= powers.ceiling.take(exponent + (1 - _LOWEST_EXPONENT))
    index = (digits - 1 - _LOWEST_EXPONENT) - exponent
    shifted = np.ldexp(magnitudes, powers.shift.take(index))
    high = powers.high.take(index)
    product = shifted * high
    if digits <= 9:
        whole = np.rint(product).astype(np.int64)
    else:
        # Dekker's product. With 17 digits `product` is an even integer, and `error` holds the rest.
        (a, b), (c, d) = _halves(shifted), _halves(high)
        error = ((a * c - product) + a * d + b * c) + b * d + shifted * powers.low.take(index)
        whole = product.astype(np.int64) + np.rint(error).astype(np.int64)
    # Where rounding gave one digit too many, move it into the exponent.
    over = np.flatnonzero(whole == 10**digits)
    whole[over] //= 10
    exponent[over] += 1
    return whole, exponent


def _positive_stand_ins(values: NDArray[Any]) -> tuple[Floats, NDArray[np.intp]]:
    """Return the magnitudes with 1 for each zero, infinity and NaN, and the positions of those."""
    with np.errstate(invalid="ignore"):  # a signalling NaN
        magnitudes = np.abs(values).astype(np.float64, copy=False)
        special = np.flatnonzero(~((magnitudes > 0) & (magnitudes < np.inf)))
    magnitudes[special] = 1
    return magnitudes, special


def put(target: Bytes, rows: Bytes) -> None:
    """Do `target[:] = rows` with each row as one item, which is far quicker for short rows."""
    item = f"V{target.shape[-1]}"
    target.view(item)[...] = rows.view(item)


@cache
def cell_width(dtype: DType) -> int:
    """Return the width of a number of this type, with the space after it."""
    if dtype.kind != "f":
        return integer_width(dtype) + 1
    return len("-.e+ ") + significant_digits(dtype) + _exponent_digits(dtype)


def padded_cells(values: NDArray[Any]) -> Bytes:
    """Return a row of `cell_width` characters for each real number of a vector."""
    dtype = values.dtype
    if dtype.kind == "f":
        return _float_cells(values) if dtype.itemsize <= 8 else _long_double_cells(values)
    if dtype.kind != "b" and dtype.itemsize <= 2:
        # A negative value counts from the table's end, which is where its cell is.
        return _all_cells(dtype).take(values, axis=0)
    return _integer_cells(values)


def _exponent_digits(dtype: DType) -> int:
    return _EXPONENT_DIGITS.get(dtype.itemsize, 4)


@cache
def _all_cells(dtype: DType) -> Bytes:
    return _integer_cells(np.arange(256**dtype.itemsize).astype(dtype))


def _integer_cells(values: NDArray[Any]) -> Bytes:
    cells = np.full((len(values), cell_width(values.dtype)), _SPACE, np.uint8)
    put(cells[:, :-1], right_aligned(values, _SPACE))
    return cells


def _rows(texts: list[bytes]) -> Bytes:
    return np.frombuffer(bytearray().join(texts), np.uint8).reshape(len(texts), -1)


@cache
def _endings(exponent_digits: int) -> Bytes:
    exponents = range(_LOWEST_EXPONENT, _HIGHEST_EXPONENT + 1)
    width = exponent_digits + len("e+ ")
    return _rows([(b"e%+0*d " % (exponent_digits + 1, each))[-width:] for each in exponents])


def _float_cells(values: NDArray[Any]) -> Bytes:
    count = significant_digits(values.dtype)
    magnitudes, special = _positive_stand_ins(values)
    whole, exponent = _to_decimal(magnitudes, count)
    whole[special] = 0
    cells = np.empty((len(values), cell_width(values.dtype)), np.uint8)
    cells[:, 0] = np.signbit(values).view(np.uint8) * np.uint8(ord("-") - _SPACE) + _SPACE
    put(cells[:, 2 : 2 + count], _zero_padded(whole, count))
    cells[:, 1] = cells[:, 2]
    cells[:, 2] = ord(".")
    endings = _endings(_exponent_digits(values.dtype))
    put(cells[:, 2 + count :], endings.take(exponent - _LOWEST_EXPONENT, axis=0))
    if len(special):
        _spell_non_finite(values, cells)
    return cells


def _long_double_cells(values: NDArray[Any]) -> Bytes:
    decimals, width = significant_digits(values.dtype) - 1, cell_width(values.dtype)
    texts = (np.format_float_scientific(x, decimals, unique=False, exp_digits=4) for x in values)
    cells = _rows([f"{text} ".rjust(width).encode() for text in texts])
    _spell_non_finite(values, cells)
    return cells


def _spell_non_finite(values: NDArray[Any], cells: Bytes) -> None:
    """Write infinities and NaNs with a sign, because gawk reads a bare `nan` or `inf` as 0."""
    where = np.flatnonzero(~np.isfinite(values))
    words = _rows([word.rjust(cells.shape[1]) for word in (b"+inf ", b"-inf ", b"+nan ", b"-nan ")])
    cells[where] = words.take(2 * np.isnan(values[where]) + np.signbit(values[where]), axis=0)
