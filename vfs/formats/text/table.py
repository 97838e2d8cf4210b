"""The text of `.csv` and `.tsv` files: a header line, then unpadded rows."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from math import prod
from types import MappingProxyType
from typing import Any

from numpy.typing import NDArray

from vfs.arrays.array import Array, DType
from vfs.arrays.content import Content
from vfs.base.spec import ArraySpec
from vfs.formats.content import Rendered
from vfs.formats.text import cells
from vfs.formats.text.cells import Column, Dialect, field_counts, field_names, is_printable
from vfs.storage.blocking import require_worker_thread
from vfs.storage.cache import OwnedCache

# With the leading columns, still within a spreadsheet's 16,384.
MAX_VALUES = 16_000

# The columns of rows `start` to `stop`. A bare array is a column with no missing cell.
ReadColumns = Callable[[int, int], Sequence[Column | NDArray[Any]]]

# Asking for a column costs as much as rendering many cells, so wide tables get larger blocks.
_LEAST_ROWS = 256
_MOST_WORK = 4 * cells.BLOCK_WORK

# Spreadsheets skip blanks, and some take the full-width = + - @ too.
_FORMULA = re.compile(r"[\t\r\n]|\s*(?:[=+\-@]|\uff1d|\uff0b|\uff0d|\uff20)")
_NEEDS_QUOTES = re.compile(rb'[",;\t\r\n]')
_SPELLING = (b"inf", b"-inf", b"NaN", b"NaN")


def _defused(text: bytes) -> bytes:
    return b"'" + text if _FORMULA.match(text.decode()) else text


def _quoted(text: bytes) -> bytes:
    return b'"' + text.replace(b'"', b'""') + b'"'


def _csv_cell(text: bytes) -> bytes:
    text = _defused(cells.valid_utf8(text))
    return _quoted(text) if _NEEDS_QUOTES.search(text) else text


def _tsv_cell(text: bytes) -> bytes:
    text = _defused(cells.backslash_escaped(text))
    # Readers would strip these quotes, and take a line that starts with # for a comment.
    return _quoted(text) if text.startswith((b'"', b"#")) else text


CSV = Dialect(b",", _csv_cell, _SPELLING)
TSV = Dialect(b"\t", _tsv_cell, _SPELLING, header_mark=b"#")
DIALECTS = {"csv": CSV, "tsv": TSV}


def _without_blank_lines(dialect: Dialect) -> Dialect:
    """Return the dialect for a table of one column, where readers would skip a blank row."""

    def escape(text: bytes) -> bytes:
        cell = dialect.escape(text)
        return cell if cell.strip() else _quoted(cell)

    return replace(dialect, escape=escape)


class Table(Content):
    """A table of `rows` rows. Nothing is read until its size or bytes are asked for.

    There is a name for each column before fields expand; a 2-D array is several columns. `read`
    is first called for the first row alone (or for no rows, if there are none) to learn the types.
    Tables with equal `key`s must be equal: they share their work through the cache.
    `least_work` is that of a row, where the types don't tell it.
    """

    def __init__(
        self,
        dialect: Dialect,
        names: Sequence[str],
        rows: int,
        read: ReadColumns,
        cache: OwnedCache,
        *,
        key: Hashable = None,
        least_work: int = 1,
    ) -> None:
        self._least_work = least_work
        self._dialect = dialect
        self._names = names
        self._rows = rows
        self._read = read
        self._cache = cache
        self._key = None if key is None else (key, dialect)
        self._rendered: Rendered | None = None

    @property
    def nbytes(self) -> int:
        return self._text().nbytes

    def read_into(self, offset: int, out: memoryview) -> None:
        self._text().read_into(offset, out)

    def _text(self) -> Rendered:
        if self._rendered is None:
            self._rendered = self._plan()
        return self._rendered

    def _plan(self) -> Rendered:
        if max(self._rows, 1) * len(self._names) > cells.QUICK_WORK:
            require_worker_thread()
        # The blocks mustn't refer to `self`: a cycle would outlive the file's last user.
        read, rows, dialect = self._read, self._rows, self._dialect
        sample = _read_columns(read, 0, min(rows, 1))
        dtypes = [values.dtype for values, _ in sample for _ in range(prod(values.shape[1:]))]
        work = max(self._least_work, sum(map(cells.work_of, dtypes)))
        quick = max(rows, 1) * work <= cells.QUICK_WORK
        if not quick:
            require_worker_thread()
        names = [
            field
            for name, dtype in zip(self._names, dtypes, strict=True)
            for field in field_names(name, dtype)
        ]
        if len(names) == 1:
            dialect = _without_blank_lines(dialect)
        header = _header(dialect, names)
        step = max(cells.BLOCK_WORK // work, min(_LEAST_ROWS, _MOST_WORK // work), 1)

        def render(block: int) -> bytes:
            start = block * step
            text = header if block == 0 else b""
            if start == rows:
                return text
            columns = _read_columns(read, start, min(start + step, rows))
            return text + cells.lines(columns, dialect)

        return Rendered(self._cache, max(1, -(-rows // step)), render, quick=quick, key=self._key)


def _read_columns(read: ReadColumns, start: int, stop: int) -> list[Column]:
    columns = [
        Column(*each) if isinstance(each, tuple) else Column(each) for each in read(start, stop)
    ]
    if any(len(column.values) != stop - start for column in columns):
        raise ValueError(f"a column doesn't have a value for each of rows {start} to {stop}")
    return columns


def _header(dialect: Dialect, names: Sequence[str]) -> bytes:
    titles = (dialect.escape(name.encode(errors="surrogateescape")) for name in names)
    return dialect.header_mark + dialect.separator.join(titles) + b"\n"


def fits_column(dtype: DType) -> bool:
    """Return whether a table can hold values of this type."""
    return is_printable(dtype) and field_counts(dtype).total() <= MAX_VALUES


def fits_table(spec: ArraySpec) -> bool:
    """Return whether `array_table` can hold such an array."""
    dtype = spec.dtype
    values = prod(spec.shape[1:]) * field_counts(dtype).total()
    return is_printable(dtype) and 0 < values <= MAX_VALUES


def array_table(
    dialect: Dialect,
    array: Array,
    cache: OwnedCache,
    labels: Mapping[str, Array] = MappingProxyType({}),
    missing: Array | None = None,
    *,
    key: Hashable = None,
    name: str = "value",
    trailing: Mapping[str, Array] = MappingProxyType({}),
) -> Table:
    """Return a row for each entry: its labels, `name` or `0`, `1`, … in C order, and `trailing`.

    `missing` has the array's shape, and is true for the cells that have no value.
    """
    width = prod(array.shape[1:])
    fields = array.spec.dtype.names
    if width > 1:
        names = list(map(str, range(width)))
    elif fields and set(labels).isdisjoint(fields):
        names = [""]  # a record's fields go by their own names
    else:
        names = [name]

    read_values, work = cells.text_reader(array)

    def read(start: int, stop: int) -> Sequence[Column | NDArray[Any]]:
        values = read_values(start * width, stop * width).reshape(stop - start, width)
        leading = [label.read_elements(start, stop) for label in labels.values()]
        last = [column.read_elements(start, stop) for column in trailing.values()]
        if missing is None:
            return [*leading, values, *last]
        is_missing = missing.read_elements(start * width, stop * width).reshape(values.shape)
        return [*leading, Column(values, is_missing), *last]

    rows = array.shape[0] if array.shape else 1
    header = [*labels, *names, *trailing]
    return Table(dialect, header, rows, read, cache, key=key, least_work=width * work)
