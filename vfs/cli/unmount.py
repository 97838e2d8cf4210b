"""runfs unmount"""

import argparse

from vfs.errors import RunfsError
from vfs.mounts import FS_TYPE, canonical, detach, mount_at


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("mountpoint", metavar="MOUNTPOINT")


def run(args: argparse.Namespace) -> int:
    mountpoint = canonical(args.mountpoint)
    mount = mount_at(mountpoint)
    if mount is None or mount.fs_type != FS_TYPE:
        raise RunfsError(f"{mountpoint}: not a runfs mount; findmnt -t {FS_TYPE} lists them")
    detach(mountpoint)
    return 0
