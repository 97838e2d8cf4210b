"""A mount that lasts exactly as long as the process that asked for it.

A process that is killed can't clean up, so a keeper does, from a session of its own: it makes the
directory, starts the daemon, and undoes both when the pipe from its owner closes. The keeper and
the daemon inherit the owner's blocked signals, so one sent to a whole job leaves the mount up.
"""

import contextlib
import ctypes
import os
import select
import signal
import socket
import tempfile
import time
from functools import partial

from vfs.cli.daemon import Daemon, close_all_but, to_null
from vfs.cli.main import reporting
from vfs.cli.mount import mount_and_serve
from vfs.cli.mountpoint import clear_if_dead
from vfs.errors import RunfsError
from vfs.mounts import FS_TYPE, all_mounts, detach, mount_at
from vfs.options import Options

_PREFIX = "runfs-exec-"
_GRACE_SECONDS = 2.0  # for the daemon to end by itself
_PR_SET_CHILD_SUBREAPER = 36
_MAX_PATH = 4096


class Keeper:
    """Make it before any thread is started. It sends SIGCHLD when it has news."""

    def __init__(self, input: str, at: str | None, options: Options) -> None:
        self._line, theirs = socket.socketpair()
        owner = os.getpid()
        self.pid = os.fork()
        if self.pid == 0:
            status = 1
            try:
                os.setsid()
                close_all_but(theirs.fileno())
                to_null(0, 1)
                status = reporting(partial(_keep, theirs, owner, input, at, options))
            finally:
                os._exit(status)
        theirs.close()

    def mountpoint(self) -> str | None:
        """The path once it is mounted, None until then, and empty if the keeper has given up."""
        try:
            return os.fsdecode(self._line.recv(_MAX_PATH, socket.MSG_DONTWAIT))
        except BlockingIOError:
            return None

    def finish(self) -> int:
        """Returns, with the keeper's exit status, once all is cleaned up."""
        self._line.close()
        return abs(os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1]))


def _keep(line: socket.socket, owner: int, input: str, at: str | None, options: Options) -> int:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # to wait for the workers too
    mountpoint = at or os.path.realpath(tempfile.mkdtemp(prefix=_PREFIX))
    os.chdir("/")
    with contextlib.ExitStack() as undo:
        if not at:
            undo.callback(_remove, mountpoint)
        undo.callback(clear_if_dead, mountpoint, _GRACE_SECONDS)
        # Before that, since the fusermount3 of a killed daemon may be about to mount.
        undo.callback(_reap_all, _GRACE_SECONDS)
        daemon = Daemon(partial(mount_and_serve, input, mountpoint, options, share=False))
        if line.fileno() in select.select([line.fileno(), daemon.ready_pipe], [], [])[0]:
            _stop(daemon.pid, 0)
            return 0
        if status := daemon.wait_until_ready():
            return status
        undo.callback(_stop, daemon.pid, _GRACE_SECONDS)
        ours = mount_at(mountpoint)
        with contextlib.suppress(OSError):  # the owner may be gone already
            line.sendall(os.fsencode(mountpoint))
            os.kill(owner, signal.SIGCHLD)
            if not at:
                _clear_abandoned(os.path.dirname(mountpoint))
            line.recv(1)
        if ours and mount_at(mountpoint) == ours:
            detach(mountpoint)
    return 0


def _stop(pid: int, grace: float) -> None:
    """A file that the program's children still hold open would keep the daemon for ever."""
    deadline = time.monotonic() + grace
    while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        if time.monotonic() >= deadline:
            os.kill(pid, signal.SIGKILL)
            break
        time.sleep(0.005)
    os.waitpid(pid, 0)


def _reap_all(timeout: float) -> None:
    deadline = time.monotonic() + timeout
    with contextlib.suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(0.005)


def _remove(directory: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.rmdir(directory)


def _clear_abandoned(directory: str) -> None:
    """What is left of this user's earlier jobs, where all their processes were killed at once."""
    for mount in all_mounts():
        is_ours = mount.fs_type == FS_TYPE and mount.owner == os.getuid()
        if is_ours and mount.mountpoint.startswith(os.path.join(directory, _PREFIX)):
            with contextlib.suppress(OSError, RunfsError):
                if clear_if_dead(mount.mountpoint, 0.2):
                    os.rmdir(mount.mountpoint)
