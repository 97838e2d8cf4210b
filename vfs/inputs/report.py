"""What `runfs check` collects, how it reads values, and how it shows its progress."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod
from typing import Any

from vfs.arrays.array import Array
from vfs.base.errors import InputError, one_line
from vfs.base.problems import Problem
from vfs.storage.blocking import Advance


@dataclass
class CheckReport:
    """A summary of what was checked. The problems found are in `context.problems`."""

    runs: list[dict[str, Any]] = field(default_factory=list)  # these two are ready for JSON
    sets: list[dict[str, Any]] = field(default_factory=list)
    datasets: int = 0  # of split sets and lone files
    # Sound runs have these too, so they must not use up the limit on problems.
    warnings: list[Problem] = field(default_factory=list)


@contextlib.contextmanager
def progress_bar(label: str, total: int, unit: str) -> Iterator[Advance]:
    """Show the progress of the block, if standard error is a terminal."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield int
        return
    from tqdm import tqdm

    label = one_line(label if len(label) <= 40 else f"{label[:9]}...{label[-28:]}")
    with tqdm(desc=label, total=total, unit=unit, unit_scale=unit == "B", leave=False) as bar:
        yield bar.update


def first_failure(
    array: Array, first: int = 0, count: int | None = None, advance: Advance = int
) -> InputError | None:
    """Read the array, or `count` of its entries, in bounded memory, and return any error."""
    try:
        entry_bytes = prod(array.shape[1:]) * array.dtype.itemsize
        start = first * entry_bytes
        stop = array.nbytes if count is None else start + count * entry_bytes
        for piece in array.pieces(start, stop):
            advance(len(piece))
    except InputError as error:
        return error
    return None
