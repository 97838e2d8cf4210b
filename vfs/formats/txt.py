"""`.txt`: numbers in fixed-width columns; a lone value, and anything with text, unpadded."""

from functools import lru_cache, partial
from math import prod
from typing import Any

import numpy as np

from vfs.arrays.array import Array, DType
from vfs.arrays.content import Content
from vfs.formats.content import Bytes, Rendered, Units
from vfs.formats.format import Format, long_axes
from vfs.formats.text import cells
from vfs.formats.text.cells import field_counts, has_text, is_printable, split_fields
from vfs.formats.text.digits import cell_width, padded_cells
from vfs.formats.text.shortest import shortest
from vfs.model.variable import Kind, Variable
from vfs.storage.blocking import require_worker_thread

# Signs, since gawk reads a bare `nan` or `inf` as 0.
_SPELLING = (b"+inf", b"-inf", b"+nan", b"-nan")
_NUMBERS = cells.Dialect(b" ", cells.backslash_escaped, _SPELLING)
_TEXT = cells.Dialect(b"\t", cells.backslash_escaped, _SPELLING)

# Numbers rendered at once: few enough that the temporaries stay in the CPU's cache.
_BATCH = 8192
# Bytes of text that take a millisecond or two.
_QUICK_BYTES = 512 * 1024
_QUICK_BYTES_OF_ODD_TYPES = 16 * 1024
_QUICK_FIELDS = 32


def _line_ends(first: int, per_line: int) -> slice:
    """Return which of the values from number `first` on end a line."""
    return slice((-first - 1) % per_line, None, per_line)


@lru_cache(maxsize=1024)
def _padded_width(dtype: DType) -> int:
    return sum(count * cell_width(part) for part, count in field_counts(dtype).items())


class _Padded(Units):
    """Numbers as text in columns of one width."""

    def __init__(self, array: Array, per_line: int) -> None:
        super().__init__(array.size, _padded_width(array.dtype))
        self._array = array
        self._per_line = per_line

    def fill(self, first: int, units: Bytes) -> None:
        dtype = self._array.dtype
        # Long doubles are rendered one by one, and records field by field.
        is_odd = dtype.names is not None or dtype.char in "gG"
        quick_bytes = _QUICK_BYTES_OF_ODD_TYPES if is_odd else _QUICK_BYTES
        if units.size > quick_bytes or (is_odd and field_counts(dtype).total() > _QUICK_FIELDS):
            require_worker_thread()
        values = self._array.read_elements(first, first + len(units))
        for start in range(0, len(units), _BATCH):
            rest = units[start : start + _BATCH]
            for field in split_fields(values[start : start + _BATCH]):
                text = padded_cells(field.reshape(-1)).reshape(len(field), -1)
                rest[:, : text.shape[1]] = text
                rest = rest[:, text.shape[1] :]
        units[_line_ends(first, self._per_line), -1] = ord("\n")


def lone_text(value: Any) -> bytes:
    """Return the whole file for one of numpy's numbers or strings."""
    if isinstance(value, np.floating):
        return shortest(value, _SPELLING) + b"\n"
    if isinstance(value, bytes):
        return cells.valid_utf8(bytes(value)) + b"\n"
    return b"%d\n" % int(value)


def _render_lone(array: Array, _block: int) -> bytes:
    return lone_text(cells.text_reader(array)[0](0, 1)[0])


def _render_unpadded(array: Array, per_line: int, step: int, block: int) -> bytes:
    first = block * step
    values = cells.text_reader(array)[0](first, min(first + step, array.size))
    dialect = _TEXT if has_text(array.dtype) else _NUMBERS
    return cells.lines([cells.Column(values)], dialect, _line_ends(first, per_line))


def _values_per_line(variable: Variable) -> int:
    axes = long_axes(variable.image_axes)
    return axes[-1] if len(axes) >= (1 if variable.kind is Kind.KEY else 2) else 1


def _accepts(variable: Variable) -> bool:
    return is_printable(variable.spec.dtype)


def _is_arithmetic(variable: Variable) -> bool:
    return prod(variable.spec.shape) != 1 and not has_text(variable.spec.dtype)


def _build(variable: Variable) -> Content:
    array = variable.array()
    size, dtype, key = array.size, array.dtype, (variable.identity, "txt")
    if size == 1 and dtype.kind in "biufS":
        quick = dtype.itemsize <= _QUICK_BYTES_OF_ODD_TYPES
        return Rendered(
            variable.context.cache, 1, partial(_render_lone, array), quick=quick, key=key
        )
    if size != 1 and not has_text(dtype):
        return _Padded(array, _values_per_line(variable))
    _, work = cells.text_reader(array)
    step = max(1, cells.BLOCK_WORK // work)
    render = partial(_render_unpadded, array, _values_per_line(variable), step)
    quick = size * work <= cells.QUICK_WORK
    return Rendered(variable.context.cache, -(-size // step), render, quick=quick, key=key)


TXT = Format(".txt", Variable, _build, _accepts, is_array=True, is_arithmetic=_is_arithmetic)
