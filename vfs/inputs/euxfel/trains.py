"""Sets of train IDs, and lists of them as people type and save them.

An error in a list is raised as a ValueError that says how to correct it.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple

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
# A spreadsheet's error values, such as #N/A and #DIV/0!, start with # but are no comments.
_COMMENT = re.compile(r"\s*#(?!(N/A|NV|[A-Z/0]+[!?])(\W|$))")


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
        """Return whether each of the IDs is in the set."""
        if not len(self._firsts):
            return np.zeros(len(train_ids), bool)
        begun = self._firsts.searchsorted(train_ids, "right")
        return (begun > 0) & (self._reach[begun - 1] >= train_ids)

    def touches(self, first: int, last: int) -> bool:
        """Return whether any ID from `first` to `last` is in the set."""
        begun = int(self._firsts.searchsorted(np.uint64(last), "right"))
        return begun > 0 and self._reach.item(begun - 1) >= first


def train_ranges(train_ids: NDArray[Any]) -> tuple[Range, ...]:
    """Return the IDs as ascending ranges, without the invalid ID 0."""
    ids = np.unique(train_ids[train_ids != 0])
    if not len(ids):
        return ()
    is_gap = np.diff(ids) != 1
    firsts, lasts = ids[np.append(True, is_gap)], ids[np.append(is_gap, True)]
    return tuple(zip(firsts.tolist(), lasts.tolist(), strict=True))


def parse_list(text: str) -> list[Range]:
    """Parse IDs and ranges that are separated by commas, semicolons or spaces."""
    if text.isascii() and text.isdigit():
        return [_parse_item(text)]
    text = re.sub(r"\s+", " ", text.translate(_DASHES)).strip()
    if _THOUSANDS.fullmatch(text):
        raise ValueError(f"{text} may be one train ID or several; write IDs without separators")
    text = re.sub(" ?([-:]) ?", r"\1", _without_enclosing(text, "[]", "()", "{}"))
    items = [_without_enclosing(item, '""', "''") for item in re.split("[ ,;]", text)]
    return [_parse_item(item) for item in items if item]


def _without_enclosing(text: str, *pairs: str) -> str:
    if len(text) > 1 and text[0] + text[-1] in pairs:
        return text[1:-1]
    return text


def _parse_item(item: str) -> Range:
    match = _ITEM.fullmatch(item)
    start, separator, stop = match.groups() if match else (None, None, None)
    # To a Python user -5 means the fifth train from the end, so it is no open range.
    if not start and separator != ":":
        raise ValueError(f"{item[:60]!r} is no train ID or range; write 10000, A-B, A:B, A: or :B")
    first = _parse_id(start) if start else 0
    if first > LAST_ID:
        raise ValueError(f"{start} is too large for a train ID")
    if not separator:
        return first, first
    if not stop:
        return first, LAST_ID
    end = _parse_id(stop)
    if end < first:
        raise ValueError(f"{item} ends before it starts; write both IDs in full, the lower first")
    last = end - 1 if separator == ":" else end
    return first, min(last, LAST_ID)


def _parse_id(text: str) -> int:
    """Parse an integer, or a float (10000.0, 1.0000e+04) that can't have lost a digit."""
    if text.isdigit():
        return int(text)
    number = Decimal(text)
    has_every_digit = int(number.as_tuple().exponent) <= 0
    may_be_thousands = re.fullmatch(r"[0-9]{1,3}\.[0-9]{3}", text)
    if not has_every_digit or may_be_thousands or number >= 2**53 or number != int(number):
        raise ValueError(f"{text} is not surely one train ID; write it as a whole number, in full")
    return int(number)


def parse_file(data: bytes) -> list[Range]:
    """Parse a saved list of trains, or a table with a trainId column."""
    if len(data) > MAX_LIST_BYTES:
        raise ValueError(f"the file is past the limit of {MAX_LIST_BYTES >> 20} MiB; use ranges")
    lines = decode_saved(data).split("\n")
    header = _find_header(lines)
    ranges = []
    for number, text in _train_column(lines, header) if header else _list_lines(lines):
        try:
            ranges += parse_list(text)
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
    if not ranges:
        raise ValueError("the file names no train")
    return ranges


class _Header(NamedTuple):
    """The line of a table that names its columns."""

    line_number: int  # from 1
    delimiter: str
    train_column: int
    width: int


def _starts_with_id(line: str) -> bool:
    return re.match(r"""[\s,;"'\[({:-]*[0-9]""", line) is not None


def _find_header(lines: list[str]) -> _Header | None:
    """Return the header that names a train column among others, or None for a plain list.

    The delimiter is taken from that line, since csv.Sniffer is misled by titles above it.
    """
    found = None
    for number, line in enumerate(lines[:_MAX_HEADER_LINES], 1):
        if _starts_with_id(line):
            break
        delimiter = next((each for each in "\t;,|" if each in line), " ")
        if delimiter == " " and _COLUMN_NAME.fullmatch(line):
            return None
        _, names = next(_rows([line.lstrip("# ")[:100_000]], delimiter))
        columns = [column for column, name in enumerate(names) if _COLUMN_NAME.fullmatch(name)]
        is_comment = _COMMENT.match(line)
        # In a comment or a title, the mere word "trains" makes no header.
        if delimiter == " " or is_comment:
            columns = [column for column in columns if "id" in names[column].lower()]
        if len(columns) > 1:
            raise ValueError(f"line {number}: several columns name trains; keep only one")
        if columns and len(names) > 1:
            found = _Header(number, delimiter, columns[0], len(names))
            if not is_comment:
                break
    return found


def _rows(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the number of each row's last line, and its cells."""
    if delimiter == " ":
        lines = [line.strip() for line in lines]
    ended = (f"{line}\n" for line in lines)
    reader = csv.reader(ended, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            yield reader.line_num, row
    except csv.Error as error:
        raise ValueError(f"it can't be read as a table ({error}); keep only the IDs") from None


def _train_column(lines: list[str], header: _Header) -> Iterator[tuple[int, str]]:
    """Yield the line number and the text of each cell of the train column."""
    body = ["" if _COMMENT.match(line) else line for line in lines[header.line_number :]]
    for offset, row in _rows(body, header.delimiter):
        number = header.line_number + offset
        if not "".join(row).strip():
            continue
        # In a row of another width, the column may be anywhere.
        is_too_long = "".join(row[header.width :]).strip()
        is_too_short = header.train_column > 0 and len(row) < header.width
        if is_too_long or is_too_short:
            raise ValueError(f"line {number}: {len(row)} cells under a header of {header.width}")
        cell = row[header.train_column].strip()
        if not cell or re.search(r"[0-9][\s,;]+[0-9]", cell):
            raise ValueError(f"line {number}: {cell[:60]!r} is not one train ID")
        yield number, cell


def _list_lines(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Return the numbered lines of a list, without comments and the titles above the first ID."""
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
