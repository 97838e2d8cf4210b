"""The targets by name, and measuring a choice of them."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from vfs.base.errors import RunfsError, UsageError
from vfs.base.spelling import did_you_mean
from vfs.bench.host import describe_host, describe_storage, hardware_line, now
from vfs.bench.output import figure, markdown_table, note
from vfs.bench.processes import Skipped
from vfs.bench.targets import (
    bounds,
    chunks,
    detectors,
    latency,
    live,
    refresh,
    scale,
    series,
    steps,
    storage,
    streams,
)
from vfs.bench.targets.bench import Bench, Row

Target = Callable[[Bench], Iterator[Row]]

GROUPS: dict[str, dict[str, Target]] = {
    "default": {
        "trains": streams.trains,
        "merged": streams.merged,
        "gzip": streams.gzip,
        "codecs": chunks.codecs,
        "band": chunks.band,
        "tiny-chunks": chunks.tiny_chunks,
        "readers": streams.readers,
        "frame": latency.frame,
        "ls": latency.long_listing,
        "cat": latency.cat,
        "txt": streams.text,
        "second": streams.second_pass,
        "start": latency.start,
        "no-data": bounds.listing_reads,
        "huge-key": latency.huge_key,
        "csv": latency.csv,
        "huge-set": bounds.huge_set,
        "concatenate": bounds.concatenate,
        "series": series.series,
        "virtual": storage.virtual,
        "slow": storage.slow_storage,
        "small-reads": storage.small_reads,
        "watch": live.watch,
        "mean": steps.mean,
        "region": steps.region,
        "plane": steps.plane,
        "steps-memory": steps.memory,
        "refresh": refresh.refresh,
        "modules": detectors.trains,
        "modules-gzip": detectors.compressed,
        "assembled": detectors.assembled,
        "huge-cxi": detectors.huge_cxi,
    },
    "scale": {
        "many-files": scale.many_files,
        "many-keys": scale.many_keys,
        "many-runs": scale.many_runs,
        "find": scale.find,
        "growth": scale.growth,
    },
    "sweep": {"sweep": chunks.sweep},
}
TARGETS = {name: target for group in GROUPS.values() for name, target in group.items()}


def chosen(names: Sequence[str]) -> list[str]:
    known = [*TARGETS, *GROUPS]
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known) or f"; choose from {', '.join(known)}"
            raise UsageError(f"{name}: no such target{hint}")
    groups = (GROUPS.get(name, [name]) for name in names or ["default"])
    return list(dict.fromkeys(name for group in groups for name in group))


def measure(names: Sequence[str], directory: Path, scale: float, repeats: int) -> dict[str, Any]:
    """A target that fails is reported, and the others go on."""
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

    for number, name in enumerate(names, 1):
        note(f"[{number}/{len(names)}] {name}")
        started = time.monotonic()
        bench = Bench(directory, scale, repeats, partial(record, "skipped", name))
        try:
            for row in TARGETS[name](bench):
                result["rows"].append(_described(name, row))
                note(f"  {row.ratio:.3g} of {row.peer}: {row.work}")
        except Skipped as reason:
            bench.skip(str(reason))
        except (RunfsError, OSError, ValueError) as error:
            record("failed", name, str(error))
        note(f"  took {time.monotonic() - started:.1f} s")
    return result | {"finished": now()}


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
