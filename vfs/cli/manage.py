"""`runfs status`, `refresh` and `unmount` act on an existing mount."""

import argparse
import json
import os
import sys
from typing import Any

from vfs.base.errors import RunfsError, one_line
from vfs.base.mounts import (
    REFRESH_NAME,
    STATUS_NAME,
    ask_mount,
    canonical,
    detach,
    runfs_mount_holding,
)


def define_status(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("mountpoint", metavar="MOUNTPOINT", help="any path in the mount")
    parser.add_argument("--json", action="store_true", help="print the status as JSON")
    parser.set_defaults(run=_status)


def _status(args: argparse.Namespace) -> int:
    status = ask_mount(args.mountpoint, STATUS_NAME)
    if args.json:
        print(json.dumps(status, indent=2))
    else:
        for label, text in _rows(status):
            print(f"{label:<14}{one_line(text)}")
    return 0


def _rows(status: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the label and the text of each line that `runfs status` prints."""
    options = [name if value is None else f"{name}={value}" for name, value in status["options"]]
    used, budget, resident, served = (
        f"{status[name] / 2**20:,.1f} MiB"
        for name in ("memory_used", "memory_budget", "resident_bytes", "bytes_served")
    )
    return [
        ("input", status["input"]),
        ("options", " ".join(options) or "none"),
        ("daemon", "pid {pid}, runfs {version}, up {uptime_seconds:,.0f} s".format_map(status)),
        ("refreshes", str(status["refreshes"])),
        ("open files", "{open_files} of {max_open_files}".format_map(status)),
        ("memory", f"{used} of {budget} cached; the daemon takes {resident} in all"),
        ("cache", "{cache_hits:,} hits, {cache_misses:,} misses".format_map(status)),
        ("bytes served", f"{status['bytes_served']:,} ({served})"),
        ("errors", "{errors:,} failed requests, {problems:,} problems".format_map(status)),
        *(("stuck", path) for path in status["stuck_files"]),
        *(
            ("working", "{label}: {done:,} of {total:,}, for pid {pid}".format_map(work))
            for work in status.get("long_work", ())
        ),
        *_watch_rows(status.get("watch")),
    ]


def _watch_rows(watch: dict[str, Any] | None) -> list[tuple[str, str]]:
    if not watch:
        return []
    failure = f", and failed: {watch['failure']}" if watch["failure"] else ""
    return [
        ("last check", f"{watch['seconds_since_look']:,.1f} s ago{failure}"),
        *(("waiting for", f"{path}: {reason}") for path, reason in watch["waiting_for"].items()),
    ]


def define_refresh(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("mountpoint", metavar="MOUNTPOINT", help="any path in the mount")
    parser.set_defaults(run=_refresh)


def _refresh(args: argparse.Namespace) -> int:
    answer = ask_mount(args.mountpoint, REFRESH_NAME)
    if "error" in answer:
        raise RunfsError(f"{answer['error']} ({args.mountpoint} stays as it was)")
    for problem in answer["problems"]:
        print(f"runfs: {problem}", file=sys.stderr)
    return 0


def define_unmount(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("mountpoint", metavar="MOUNTPOINT", help="the directory to unmount")
    parser.set_defaults(run=_unmount)


def _unmount(args: argparse.Namespace) -> int:
    mountpoint = canonical(args.mountpoint)
    mount = runfs_mount_holding(mountpoint)
    if mount.mountpoint != mountpoint:
        raise RunfsError(
            f"{mountpoint}: not a runfs mount, but inside {mount.mountpoint}; unmount that"
        )
    if os.getuid() not in (0, mount.owner):
        raise RunfsError(
            f"{mountpoint}: mounted by another user (uid {mount.owner}); "
            "only they or root can unmount it"
        )
    detach(mountpoint)
    return 0
