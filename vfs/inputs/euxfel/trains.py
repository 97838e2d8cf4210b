"""Sets of train IDs, and lists of them as people type and save them.

A flaw in a list is a ValueError that says what to do.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vfs.inputs.saved_text import decode_saved

LAST_ID = 2**64 - 1
Range = tuple[int, int]  # both ends included

MAX_LIST_BYTES = 64 * 2**20
_MAX_HEADER_LINES = 100

_NUMBER = r"[0-9]{1,30}(?:\.[0-9]{1,30})?(?:[eE]\+?[0-9]{1,2})?"
_ITEM = re.compile(rf"({_NUMBER})?(?:([-:])({_NUMBER})?)?")
_THOUSANDS = re.compile(r"[0-9]{1,2}([, ][0-9]{3}){3,6}|[0-9]{1,3}[, ]0[0-9]{2}")
_DASHES = dict.fromkeys(map(ord, "\N{EN DASH}\N{EM DASH}\N{MINUS SIGN}"), "-")
_COLUMN_NAME = re.compile(r"[\W_]*(train[\W_]*(ids?|s)?|tids?)[\W_]*", re.IGNORECASE)


class TrainSet:
    """Train IDs, kept as ranges however many trains they span."""

    def __init__(self, ranges: Iterable[Range]) -> None:
        ends = np.array([(a, b) for a, b in ranges if a <= b], np.uint64).reshape(-1, 2)
        ends = ends[np.argsort(ends[:, 0])]
        self.singles = np.unique(ends[ends[:, 0] == ends[:, 1], 0])  # the IDs listed one by one
        self._firsts = ends[:, 0].copy()
        # The highest ID that any range up to this one holds, so that ranges may overlap.
        self._reach = np.maximum.accumulate(ends[:, 1])

    def contains(self, train_ids: NDArray[np.uint64]) -> NDArray[np.bool_]:
        if not len(self._firsts):
            return np.zeros(len(train_ids), bool)
        begun = self._firsts.searchsorted(train_ids, "right")
        return (begun > 0) & (self._reach[begun - 1] >= train_ids)

    def touches(self, first: int, last: int) -> bool:
        begun = int(self._firsts.searchsorted(np.uint64(last), "right"))
        return begun > 0 and self._reach.item(begun - 1) >= first


def train_ranges(train_ids: NDArray[Any]) -> tuple[Range, ...]:
    ids = np.unique(train_ids[train_ids != 0])
    if not len(ids):
        return ()
    is_gap = np.diff(ids) != 1
    firsts, lasts = ids[np.append(True, is_gap)], ids[np.append(is_gap, True)]
    return tuple(zip(firsts.tolist(), lasts.tolist(), strict=True))


def parse_list(text: str) -> list[Range]:
    """IDs and ranges, parted by commas, semicolons or spaces."""
    if text.isascii() and text.isdigit():
        return [_parse_item(text)]
    text = re.sub(r"\s+", " ", text.translate(_DASHES)).strip()
    if _THOUSANDS.fullmatch(text):
        raise ValueError(f"{text} may be one train ID or several; write IDs without separators")
    if text[:1] + text[-1:] in ("[]", "()", "{}"):
        text = text[1:-1]
    items = re.split("[ ,;]", re.sub(" ?([-:]) ?", r"\1", text))
    return [_parse_item(bare) for item in items if (bare := _unquoted(item))]


def _unquoted(item: str) -> str:
    return item[1:-1] if len(item) > 1 and item[0] + item[-1] in ('""', "''") else item


def _parse_item(item: str) -> Range:
    match = _ITEM.fullmatch(item)
    # To a Python user -5 means the fifth train from the end, so it is no open range.
    if not match or not (match[1] or match[2] == ":"):
        raise ValueError(f"{item[:60]!r} is no train ID or range; write 10000, A-B, A:B, A: or :B")
    first = _parse_id(match[1]) if match[1] else 0
    if first > LAST_ID:
        raise ValueError(f"{match[1]} is too large for a train ID")
    if not match[3]:
        return first, LAST_ID if match[2] else first
    end = _parse_id(match[3])
    if end < first:
        raise ValueError(f"{item} ends before it starts; write both IDs in full, the lower first")
    return first, min(end - (match[2] == ":"), LAST_ID)


def _parse_id(text: str) -> int:
    """Also as a float column is saved (10000.0, 1.0000e+04), if no digit can have been lost."""
    if text.isdigit():
        return int(text)
    number = Decimal(text)
    has_every_digit = int(number.as_tuple().exponent) <= 0
    may_be_thousands = re.fullmatch(r"[0-9]{1,3}\.[0-9]{3}", text)
    if not has_every_digit or may_be_thousands or number >= 2**53 or number != int(number):
        raise ValueError(f"{text} is not surely one train ID; write it as a whole number, in full")
    return int(number)


def parse_file(data: bytes) -> list[Range]:
    """A list, or a table with a trainId column."""
    if len(data) > MAX_LIST_BYTES:
        raise ValueError(f"the file is past the limit of {MAX_LIST_BYTES >> 20} MiB; use ranges")
    lines = decode_saved(data).split("\n")
    if table := _find_table(lines):
        return _parse_cells(_column(lines, *table))
    return _parse_cells(_list_lines(lines))


def _parse_cells(cells: Iterator[tuple[int, str]]) -> list[Range]:
    ranges = []
    for number, text in cells:
        try:
            ranges += parse_list(text)
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
    if not ranges:
        raise ValueError("the file names no train")
    return ranges


def _starts_with_id(line: str) -> bool:
    return re.match(r"""[\s,;"'\[({:-]*[0-9]""", line) is not None


def _find_table(lines: list[str]) -> tuple[int, str, int, int] | None:
    """The header's line, the delimiter, the train column and the number of columns."""
    found = None
    for at, line in enumerate(lines[:_MAX_HEADER_LINES]):
        if _starts_with_id(line):
            break
        delimiter = next((each for each in "\t;,|" if each in line), " ")
        if delimiter == " " and _COLUMN_NAME.fullmatch(line):
            return None
        names = next(_rows([line.lstrip("# ")[:100_000]], delimiter), (0, []))[1]
        columns = [column for column, name in enumerate(names) if _COLUMN_NAME.fullmatch(name)]
        # In a comment or a title, the mere word "trains" makes no header.
        if delimiter == " " or line.lstrip().startswith("#"):
            columns = [column for column in columns if "id" in names[column].lower()]
        if len(columns) > 1:
            raise ValueError(f"line {at + 1}: several columns name trains; keep only one")
        if columns and len(names) > 1:
            found = at, delimiter, columns[0], len(names)
            if not line.lstrip().startswith("#"):
                break
    return found


def _rows(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    ended = (f"{line.strip() if delimiter == ' ' else line}\n" for line in lines)
    reader = csv.reader(ended, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            yield reader.line_num, row
    except csv.Error as error:
        raise ValueError(f"it can't be read as a table ({error}); keep only the IDs") from None


def _column(
    lines: list[str], header: int, delimiter: str, column: int, width: int
) -> Iterator[tuple[int, str]]:
    body = ["" if line.lstrip().startswith("#") else line for line in lines[header + 1 :]]
    for offset, row in _rows(body, delimiter):
        number = header + 1 + offset
        if not "".join(row).strip():
            continue
        # In a row of another width, the column may be anywhere.
        is_shifted = "".join(row[width:]).strip() or (column > 0 and len(row) < width)
        if is_shifted:
            raise ValueError(f"line {number}: {len(row)} cells under a header of {width}")
        cell = row[column].strip()
        if not cell or re.search(r"[0-9][\s,;]+[0-9]", cell):
            raise ValueError(f"line {number}: {cell[:60]!r} is not one train ID")
        yield number, cell


def _list_lines(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Without comments, and without the titles above the first ID."""
    texts = [line.partition("#")[0].strip() for line in lines]
    start = next((at for at, text in enumerate(texts) if _starts_with_id(text)), len(texts))
    titles = [(at, text) for at, text in enumerate(texts[:start]) if text.strip(",; \t")]
    if titles and not _COLUMN_NAME.fullmatch(titles[-1][1]):
        for at, title in titles:
            if re.search("[0-9]{4}", title):  # it may be a mistyped ID
                raise ValueError(
                    f"line {at + 1}: {title[:60]!r}: if it is a title, put # before it"
                )
        at, title = titles[-1]
        has_columns = any(re.search(r"[0-9\"][\s,;]+[0-9\"]", text) for text in texts[start:])
        if has_columns and re.search(r"\w\W*[\t,;]\W*\w", title):
            raise ValueError(f"line {at + 1}: no column is named trainId; give one that name")
    return enumerate(texts[start:], start + 1)
