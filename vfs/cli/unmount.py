"""runfs unmount"""

import argparse
import os

from vfs.errors import RunfsError
from vfs.mounts import canonical, detach, runfs_mount_holding


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("mountpoint", metavar="MOUNTPOINT")


def run(args: argparse.Namespace) -> int:
    mountpoint = canonical(args.mountpoint)
    mount = runfs_mount_holding(mountpoint)
    if mount.mountpoint != mountpoint:
        raise RunfsError(
            f"{mountpoint}: not a runfs mount, but inside {mount.mountpoint}; give that"
        )
    if os.getuid() not in (0, mount.owner):
        raise RunfsError(
            f"{mountpoint}: mounted by another user (uid {mount.owner}); "
            "only they or root can unmount it"
        )
    detach(mountpoint)
    return 0
