"""Results of `runfs bench run`, read back and laid out as one table."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

from vfs.base.errors import RunfsError, one_line
from vfs.bench.host import hardware_line
from vfs.bench.output import duration, figure, markdown_table

FORMAT = "runfs-bench-1"
MAX_RESULT_BYTES = 256 * 2**20
Result = dict[str, Any]

_HEADER = ("where", "reader", "open", "list", "exists", "stat")
_HEADER_OF_READS = ("first read", "MB/s", "second read", "MB/s", "errors")


def load_results(paths: Sequence[Path]) -> list[Result]:
    """Read result files. Labels that repeat are numbered."""
    results = list(map(_load, paths))
    totals = Counter(result["label"] for result in results)
    seen: Counter[str] = Counter()
    for result in results:
        label = result["label"]
        seen[label] += 1
        if totals[label] > 1:
            result["label"] = f"{label} ({seen[label]})"
    return results


def times_of(reader: dict[str, Any], phase: str) -> list[float]:
    """Return the times of a phase's calls that didn't fail."""
    times = [float(seconds) for seconds in reader["seconds"][phase] if seconds is not None]
    if not all(0 < seconds < math.inf for seconds in times):
        raise ValueError("a time is out of range")
    return times


def as_markdown(results: Sequence[Result]) -> str:
    rows = [
        [result["label"], name, *_cells(reader)]
        for result in results
        for name, reader in result["readers"].items()
    ]
    notes = [one_line(line) for result in results for line in _notes(result)]
    table = markdown_table((*_HEADER, *_HEADER_OF_READS), rows)
    return "\n".join([table, "", "Times are medians for one file or directory.", *notes])


def _cells(reader: dict[str, Any]) -> list[str]:
    cells = []
    for phase in ("open", "list", "exists", "stat", "first", "second"):
        times = times_of(reader, phase)
        cells.append(duration(median(times)) if times else "-")
        if phase in ("first", "second"):
            cells.append(figure(reader["bytes"][phase] / sum(times) / 1e6) if times else "-")
    return [*cells, f"{reader['errors']:d}"]


def _notes(result: Result) -> list[str]:
    label, start = result["label"], "page cache" if result["arguments"]["warm"] else "storage"
    input = result["arguments"]["input"] or "the demo's run"
    return [
        f"- {label}: {len(result['files'])} files of {input}, from the {start}, "
        f"{result['started']}; {hardware_line(result['host'], result['input'])}",
        *(f"- {label}: skipped {name}: {reason}" for name, reason in result["skipped"].items()),
        *(
            f"- {label}: first error of {name}: {reader['messages'][0]}"
            for name, reader in result["readers"].items()
            if reader["messages"]
        ),
    ]


def _load(path: Path) -> Result:
    with open(path, "rb") as file:
        text = file.read(MAX_RESULT_BYTES)
    try:
        result: Result = json.loads(text)
        if result["format"] != FORMAT or not result["readers"]:
            raise ValueError("another format")
        as_markdown([result])  # looks at everything that the table and the plot use
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        raise RunfsError(f"{path}: not a result of runfs bench run; give its JSON file") from None
    return result
