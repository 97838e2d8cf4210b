"""The machine and the storage that a result was measured on."""

import contextlib
import os
import platform
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from vfs.base.mounts import mount_holding
from vfs.base.version import VERSION

_PACKAGES = ("numpy", "h5py", "pyfuse3", "extra-data")


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def describe_host() -> dict[str, Any]:
    versions = {"runfs": VERSION, "python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    lines = (line.partition(":") for line in _text(Path("/proc/cpuinfo")).splitlines())
    models = (value.strip() for name, _, value in lines if name.strip() == "model name")
    return {
        "name": platform.node(),
        "kernel": f"{platform.system()} {platform.release()}",
        "cpu": next(models, platform.machine()),
        "cores": len(os.sched_getaffinity(0)),
        "memory_bytes": kilobyte_fields("/proc/meminfo")["MemTotal"],
        "load": os.getloadavg()[0],
        "versions": versions,
    }


def describe_storage(path: Path) -> dict[str, Any]:
    real = os.path.realpath(path)
    mount = mount_holding(real)
    if mount is None:  # in a chroot
        return {"path": real, "filesystem": "unknown", "disks": []}
    device = Path("/sys/dev/block", mount.device)
    if not device.exists() and mount.source.startswith("/dev/"):  # btrfs has a number of its own
        device = Path("/sys/class/block", Path(mount.source).resolve().name)
    return {
        "path": real,
        "filesystem": mount.fs_type,
        "mountpoint": mount.mountpoint,
        "source": mount.source,
        "disks": _disks(device.resolve()) if device.exists() else [],
    }


def hardware_line(host: dict[str, Any], storage: dict[str, Any]) -> str:
    disks = ", ".join(f"{disk['name']} {disk['model']}".strip() for disk in storage["disks"])
    return (
        f"{host['cpu']}, {host['cores']} cores, {host['memory_bytes'] / 2**30:.0f} GiB, "
        f"{host['kernel']}, {storage['filesystem']}{f' on {disks}' if disks else ''}"
    )


def available_memory() -> int:
    """Return the bytes of memory that are free, within the limits of the job's control groups."""
    room = [kilobyte_fields("/proc/meminfo")["MemAvailable"]]
    for line in _text(Path("/proc/self/cgroup")).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        limit_name = "memory.limit_in_bytes" if controllers else "memory.max"
        for each in (Path(group), *Path(group).parents):
            limit = _text(Path(f"/sys/fs/cgroup/{controllers}{each}/{limit_name}"))
            if limit.isdigit():
                room.append(int(limit))
    return min(room)


def kilobyte_fields(path: str) -> dict[str, int]:
    """Return the sizes, in bytes, from a file that is laid out as /proc/meminfo is."""
    lines = map(str.split, Path(path).read_text().splitlines())
    return {words[0].rstrip(":"): int(words[1]) * 1024 for words in lines if words[-1] == "kB"}


def _disks(device: Path) -> list[dict[str, Any]]:
    """Describe the whole disks below a partition, a RAID or a logical volume."""
    if (device / "partition").exists():
        return _disks(device.parent)
    if below := sorted(device.glob("slaves/*")):
        return [disk for each in below for disk in _disks(each.resolve())]
    disk = {
        "name": device.name,
        "model": _text(device / "device/model"),
        "bytes": int(_text(device / "size") or 0) * 512,
        "rotational": _text(device / "queue/rotational") == "1",
    }
    return [disk]


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
