"""Asking a mount's daemon, through two unlisted files at the mount's top."""

import errno
import json
import os
from typing import Any

from vfs.errors import RunfsError, cause_of
from vfs.mounts import runfs_mount_holding

STATUS_NAME = ".runfs-status"
REFRESH_NAME = ".runfs-refresh"


def ask_mount(mountpoint: str, name: str) -> dict[str, Any]:
    mountpoint = runfs_mount_holding(mountpoint).mountpoint
    try:
        with open(os.path.join(mountpoint, name), "rb") as file:
            answer: dict[str, Any] = json.load(file)
    except OSError as error:
        remedies = {
            errno.EACCES: "run this as the user who mounted it",
            errno.ENOTCONN: "its daemon has ended, so mount it again",
        }
        remedy = remedies.get(error.errno or 0, "see the mount's log")
        raise RunfsError(f"{mountpoint}: {cause_of(error)}; {remedy}") from None
    return answer
