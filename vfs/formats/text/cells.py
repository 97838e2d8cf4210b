"""Rows of numbers and text with no padding: what tables and `.txt` files of text are made of.

Complex numbers and records are taken apart into the real numbers and text that they hold.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vfs.arrays.array import Array, DType
from vfs.formats.content import Bytes
from vfs.formats.text import digits
from vfs.formats.text.shortest import HOLE, Spelling, holed_rows, shortest_rows

_MISSING = b"NaN"
# Work is counted in numbers; this much takes about a millisecond, and a block some tens.
QUICK_WORK = 512
BLOCK_WORK = 32 * 1024
_TEXT_BYTES_PER_NUMBER = 16
# Cells are padded to one width, so a longer text is set aside, and its number stands in for it.
_WIDEST_CELL = 128
_SET_ASIDE = b"\xfe"  # like HOLE, never in UTF-8


@lru_cache(maxsize=1024)
def field_counts(dtype: DType) -> Counter[DType]:
    """Return how many fields of each plain type one value has."""
    if dtype.subdtype:
        repeats = prod(dtype.shape)
        return Counter({part: n * repeats for part, n in field_counts(dtype.base).items()})
    if dtype.names is not None:
        return sum((field_counts(dtype[name]) for name in dtype.names), Counter())
    if dtype.kind == "c":
        return Counter({np.finfo(dtype.type).dtype: 2})
    return Counter({dtype: 1})


@lru_cache(maxsize=1024)
def is_printable(dtype: DType) -> bool:
    """Return whether a value has fields, and each is a number or text."""
    parts = field_counts(dtype)
    return bool(parts) and all(part.kind in "biufS" for part in parts)


@lru_cache(maxsize=1024)
def has_text(dtype: DType) -> bool:
    return any(part.kind == "S" for part in field_counts(dtype))


def field_names(name: str, dtype: DType) -> Iterator[str]:
    """Yield each field's name, such as `name.position.0`, in the order of `split_fields`."""
    prefix = f"{name}." if name else ""
    if dtype.subdtype:
        for index in range(prod(dtype.shape)):
            yield from field_names(f"{prefix}{index}", dtype.base)
    elif dtype.names is not None:
        for field in dtype.names:
            yield from field_names(prefix + field, dtype[field])
    elif dtype.kind == "c":
        yield from (f"{prefix}real", f"{prefix}imag")
    else:
        yield name


def split_fields(values: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Yield 2-D arrays of plain types that, side by side, hold all fields of each row."""
    values = values.reshape(len(values), prod(values.shape[1:]))
    if values.dtype.names is not None:
        for column in values.T:
            for name in values.dtype.names:
                yield from split_fields(column[name])
    elif values.dtype.kind == "c":
        yield from split_fields(np.stack([values.real, values.imag], axis=-1))
    elif values.shape[1]:
        yield values


@dataclass(frozen=True)
class Dialect:
    """How cells are spelt and separated."""

    separator: bytes
    escape: Callable[[bytes], bytes]  # from valid or invalid UTF-8 to a cell
    spelling: Spelling
    header_mark: bytes = b""


class Column(NamedTuple):
    """A value for each row; or, with further axes, several columns side by side."""

    values: NDArray[Any]
    missing: NDArray[np.bool_] | None = None  # for each row, or for each cell


def valid_utf8(text: bytes) -> bytes:
    return text if text.isascii() else text.decode(errors="backslashreplace").encode()


def backslash_escaped(text: bytes) -> bytes:
    text = text.replace(b"\\", b"\\\\").replace(b"\t", b"\\t")
    return valid_utf8(text.replace(b"\r", b"\\r").replace(b"\n", b"\\n"))


def work_of(dtype: DType) -> int:
    """Return the cost of rendering one value, where one number costs 1."""
    return sum(
        count * (1 + part.itemsize // _TEXT_BYTES_PER_NUMBER)
        for part, count in field_counts(dtype).items()
    )


def text_reader(array: Array) -> tuple[Callable[[int, int], NDArray[Any]], int]:
    """Return the cheapest function that reads a range of values, and the cost of rendering one."""
    if ragged := array.ragged():
        return ragged.read, work_of(array.spec.dtype) + ragged.width // _TEXT_BYTES_PER_NUMBER
    return array.read_elements, work_of(array.dtype)


def _cells(values: NDArray[Any], dialect: Dialect, long_texts: list[bytes]) -> Bytes:
    """Return a padded row for each value of a vector, ending in the separator."""
    if values.dtype.kind in "SO":
        texts = [dialect.escape(text or b"") for text in values.tolist()]
        for at, each in enumerate(texts):
            if len(each) > _WIDEST_CELL:
                texts[at] = b"%b%d%b" % (_SET_ASIDE, len(long_texts), _SET_ASIDE)
                long_texts.append(each)
        text = holed_rows(texts)
    elif values.dtype.kind == "f":
        text = shortest_rows(values, dialect.spelling)
    else:
        text = digits.right_aligned(values, HOLE)
    cells = np.full((len(values), max(text.shape[1], len(_MISSING)) + 1), HOLE, np.uint8)
    digits.put(cells[:, : text.shape[1]], text)
    cells[:, -1] = ord(dialect.separator)
    return cells


def lines(columns: Sequence[Column], dialect: Dialect, line_ends: slice = slice(None)) -> bytes:
    """Render at least one row of cells. A newline follows the rows that `line_ends` picks."""
    long_texts: list[bytes] = []
    fields = [Column(part, missing) for values, missing in columns for part in split_fields(values)]
    # All fields of one type are rendered together: a table may be 16,000 wide and two rows high.
    by_type: dict[DType, list[int]] = defaultdict(list)
    for position, field in enumerate(fields):
        by_type[field.values.dtype].append(position)
    pieces: dict[int, Bytes] = {}
    for positions in by_type.values():
        cells = _cells(
            np.concatenate([fields[at].values for at in positions], axis=None), dialect, long_texts
        )
        absent = holed_rows([_MISSING], cells.shape[1] - 1)
        for position in positions:
            values, missing = fields[position]
            piece, cells = cells[: values.size].reshape(*values.shape, -1), cells[values.size :]
            if missing is not None:
                piece[..., :-1][missing] = absent
            pieces[position] = piece.reshape(len(values), -1)
    rows = np.concatenate([pieces[position] for position in range(len(fields))], axis=1)
    rows[line_ends, -1] = ord("\n")
    parts = closed_up(rows).split(_SET_ASIDE)
    parts[1::2] = [long_texts[int(number)] for number in parts[1::2]]
    return b"".join(parts)


def closed_up(rows: Bytes) -> bytes:
    """Return the text of padded rows, without the padding."""
    return rows.tobytes().translate(None, bytes([HOLE]))
