"""Tables, notes and result files."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from vfs.base.errors import RunfsError, UsageError, cause_of, one_line
from vfs.base.linux import in_place_of


def note(text: str) -> None:
    print(one_line(text), file=sys.stderr, flush=True)


def markdown_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a Markdown table, padded so that it also reads well in a terminal."""
    lines = [[one_line(cell).replace("|", "\\|") for cell in row] for row in (header, *rows)]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{figure(seconds)} s"
    if seconds >= 1e-3:
        return f"{figure(seconds * 1e3)} ms"
    return f"{figure(seconds * 1e6)} µs"


def check_writable(path: Path) -> None:
    """Raise UsageError if a result can't be written there, before any time is spent on it."""
    if path.is_dir():
        raise UsageError(f"{path}: a directory; give the name of a file")
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise UsageError(f"{path}: can't write there; give a file in a directory of your own")


def write_json(path: Path, result: object) -> None:
    write_atomically(path, json.dumps(result, indent=1, allow_nan=False).encode() + b"\n")


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file so that a reader sees either the old one or the whole new one."""
    try:
        if path.exists() and not path.is_file():  # such as /dev/null, which a rename would replace
            path.write_bytes(content)
            return
        with in_place_of(path) as temporary, open(temporary, "xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise RunfsError(f"{path}: {cause_of(error)}; the result was not written") from None
