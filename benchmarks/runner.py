"""Measuring a choice of targets, and printing the result as a table."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.bench import Bench, Row
from benchmarks.processes import using_runfs
from benchmarks.registry import Target
from vfs.base.errors import RunfsError
from vfs.bench.host import describe_host, describe_storage, hardware_line, now
from vfs.bench.output import figure, markdown_table, note
from vfs.bench.processes import Skipped


def measure(
    targets: Sequence[Target], directory: Path, scale: float, repeats: int, against: Path | None
) -> dict[str, Any]:
    """Run the targets and return all figures. One that fails doesn't stop the others."""
    result: dict[str, Any] = {
        "started": now(),
        "scale": scale,
        "repeats": repeats,
        "host": describe_host(),
        "storage": describe_storage(directory),
        "rows": [],
        "skipped": [],
        "failed": [],
    }

    def record(outcome: str, name: str, reason: str) -> None:
        result[outcome].append({"name": name, "reason": reason})

    for number, target in enumerate(targets, 1):
        name = target.name
        note(f"[{number}/{len(targets)}] {name}")
        started = time.monotonic()
        bench = Bench(directory, scale, repeats, partial(record, "skipped", name))
        try:
            rows = _side_by_side(target, bench, against) if against else target.measure(bench)
            for row in rows:
                result["rows"].append(_described(name, row))
                note(f"  {row.ratio:.3g} of {row.peer}: {row.work}")
        except Skipped as reason:
            bench.skip(str(reason))
        except (RunfsError, OSError, ValueError) as error:
            record("failed", name, str(error))
        note(f"  took {time.monotonic() - started:.1f} s")
    return result | {"finished": now()}


def _side_by_side(target: Target, bench: Bench, other: Path) -> Iterator[Row]:
    """Run a target with this runfs and another in turn, and compare their figures."""

    def ours() -> list[Row]:
        return list(target.measure(replace(bench, repeats=1)))

    def theirs() -> list[Row]:
        # With this checkout on PYTHONPATH, the other command would import our code.
        with using_runfs(["env", "-u", "PYTHONPATH", str(other)]):
            return ours()

    runs = bench.alternate({"ours": ours, "theirs": theirs})
    for index, row in enumerate(runs["ours"][0]):
        our_figures = [median(rows[index].ours) for rows in runs["ours"]]
        their_figures = [median(rows[index].ours) for rows in runs["theirs"]]
        yield Row(row.work, str(other), row.unit, our_figures, their_figures, None)


def as_markdown(result: dict[str, Any]) -> str:
    header = ("name", "work", "against", "runfs", "peer", "ratio", "target", "")
    rows = [
        (
            row["name"],
            row["work"],
            row["peer"],
            f"{figure(row['runfs_median'])} {row['unit']}",
            f"{figure(row['peer_median'])} {row['unit']}",
            f"{row['ratio']:.3g}",
            "{} {:g}".format(*row["target"]) if row["target"] else "none",
            {True: "met", False: "missed", None: ""}[row["met"]],
        )
        for row in result["rows"]
    ]
    host = result["host"]
    versions = ", ".join(f"{name} {version}" for name, version in host["versions"].items())
    lines = [
        markdown_table(header, rows),
        "",
        f"{hardware_line(host, result['storage'])}; load {host['load']:.1f} at the start.",
        f"{versions}; --repeats {result['repeats']} --scale {result['scale']:g}.",
    ]
    for outcome in ("skipped", "failed"):
        lines += [f"- {outcome} {each['name']}: {each['reason']}" for each in result[outcome]]
    return "\n".join(lines)


def _described(name: str, row: Row) -> dict[str, Any]:
    return {
        "name": name,
        "work": row.work,
        "peer": row.peer,
        "unit": row.unit,
        "runfs_runs": list(row.ours),
        "peer_runs": list(row.theirs),
        "runfs_median": median(row.ours),
        "peer_median": median(row.theirs),
        "ratio": row.ratio,
        "target": row.goal,
        "met": row.is_met,
    }
