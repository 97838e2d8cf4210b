"""The daemon process, which goes into the background once its mount is ready."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from vfs.base.errors import RunfsError
from vfs.cli.logs import log
from vfs.cli.main import describe_failure

# A function that mounts, calls its argument when the mount is ready, and serves until the unmount.
Serve = Callable[[Callable[[], None]], None]


class Daemon:
    """A child process that serves a mount, and detaches from the terminal when it is ready.

    Until then it shares our stderr, so its errors and progress reach the user. Create it before
    starting any thread, because it forks.
    """

    def __init__(self, serve: Serve) -> None:
        self.ready_pipe, write_end = os.pipe()
        sys.stdout.flush()
        self.pid = os.fork()
        if self.pid == 0:
            _run_daemon(serve, write_end)
        os.close(write_end)

    def wait_until_ready(self) -> int:
        """Return 0 once the mount is ready, or the daemon's exit status if it fails first."""
        with open(self.ready_pipe, "rb") as pipe:
            if pipe.read(1):
                return 0
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        if status <= 0:
            cause = signal.strsignal(-status or signal.SIGTERM)
            raise RunfsError(f"the daemon ended before it was ready ({cause})")
        return status


def run_in_background(serve: Serve) -> int:
    """Start a daemon and wait for its mount. A signal that arrives meanwhile stops the daemon."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # ignoring it would discard the exit status
    daemon = Daemon(serve)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: os.kill(daemon.pid, signal.SIGTERM))
    return daemon.wait_until_ready()


def close_all_but(kept: int) -> None:
    """Close inherited descriptors above stderr, so as not to hold the caller's locks and pipes."""
    for fd in map(int, os.listdir("/proc/self/fd")):
        if fd > 2 and fd != kept:
            with contextlib.suppress(OSError):
                os.close(fd)


def to_null(*fds: int) -> None:
    """Redirect file descriptors to /dev/null."""
    null = os.open(os.devnull, os.O_RDWR)
    for fd in fds:
        os.dup2(null, fd)
    os.close(null)


def _run_daemon(serve: Serve, ready_pipe: int) -> NoReturn:
    is_ready = False

    def on_ready() -> None:
        nonlocal is_ready
        is_ready = True
        # This must come after mounting: autofs blocks every process group but the
        # automounter's at the mount point.
        os.setsid()
        to_null(1, 2)
        with contextlib.suppress(BrokenPipeError), open(ready_pipe, "wb") as pipe:
            pipe.write(b"1")

    status = 0
    try:
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda *_: None)  # the parent passes them on as SIGTERM
        close_all_but(ready_pipe)
        to_null(0)
        serve(on_ready)
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else 1
    except BaseException as error:
        message, status = describe_failure(error)
        if is_ready or os.environ.get("RUNFS_DEBUG"):
            log.exception("%s", message)
        else:
            log.info("not mounted: %s", message)  # at boot, nobody reads stderr
        print(f"runfs: {message}", file=sys.stderr, flush=True)
    finally:
        os._exit(status)
