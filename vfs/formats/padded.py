"""Numbers in columns whose width follows from their type alone."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.base import DType
from vfs.formats import digits
from vfs.formats.units import Bytes

_SPACE = ord(" ")
_EXPONENT_DIGITS = {2: 2, 4: 2, 8: 3}


@cache
def cell_width(dtype: DType) -> int:
    """The characters of a number, and the space after it."""
    if dtype.kind != "f":
        return digits.integer_width(dtype) + 1
    return len("-.e+ ") + digits.significant_digits(dtype) + _exponent_digits(dtype)


def padded_cells(values: NDArray[Any]) -> Bytes:
    """A row of `cell_width` for each real number of a vector."""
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
    digits.put(cells[:, :-1], digits.right_aligned(values, _SPACE))
    return cells


def _rows(texts: list[bytes]) -> Bytes:
    return np.frombuffer(bytearray().join(texts), np.uint8).reshape(len(texts), -1)


@cache
def _endings(exponent_digits: int) -> Bytes:
    exponents = range(digits.LOWEST_EXPONENT, digits.HIGHEST_EXPONENT + 1)
    width = exponent_digits + len("e+ ")
    return _rows([(b"e%+0*d " % (exponent_digits + 1, each))[-width:] for each in exponents])


def _float_cells(values: NDArray[Any]) -> Bytes:
    count = digits.significant_digits(values.dtype)
    magnitudes, special = digits.positive_stand_ins(values)
    whole, _, exponent = digits.to_decimal(magnitudes, count)
    digits.carry(whole, exponent, count)
    whole[special] = 0
    cells = np.empty((len(values), cell_width(values.dtype)), np.uint8)
    cells[:, 0] = np.signbit(values).view(np.uint8) * np.uint8(ord("-") - _SPACE) + _SPACE
    digits.put(cells[:, 2 : 2 + count], digits.zero_padded(whole, count))
    cells[:, 1] = cells[:, 2]
    cells[:, 2] = ord(".")
    endings = _endings(_exponent_digits(values.dtype))
    digits.put(cells[:, 2 + count :], endings.take(exponent - digits.LOWEST_EXPONENT, axis=0))
    if len(special):
        _spell_non_finite(values, cells)
    return cells


def _long_double_cells(values: NDArray[Any]) -> Bytes:
    decimals, width = digits.significant_digits(values.dtype) - 1, cell_width(values.dtype)
    texts = (np.format_float_scientific(x, decimals, unique=False, exp_digits=4) for x in values)
    cells = _rows([f"{text} ".rjust(width).encode() for text in texts])
    _spell_non_finite(values, cells)
    return cells


def _spell_non_finite(values: NDArray[Any], cells: Bytes) -> None:
    """Always with a sign: gawk reads a bare `nan` or `inf` as 0."""
    where = np.flatnonzero(~np.isfinite(values))
    words = _rows([word.rjust(cells.shape[1]) for word in (b"+inf ", b"-inf ", b"+nan ", b"-nan ")])
    cells[where] = words.take(2 * np.isnan(values[where]) + np.signbit(values[where]), axis=0)
