"""Going into the background once the mount answers."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from vfs.cli.logs import log
from vfs.cli.main import describe_failure
from vfs.errors import RunfsError

Serve = Callable[[Callable[[], None]], None]


def run_in_background(serve: Serve) -> int:
    """Run `serve(on_ready)` in a daemon. Returns 0 once it is ready, or its exit status.

    Until then the daemon shares our stderr, so its errors and progress reach the user. Call this
    before any thread is started.
    """
    read_end, write_end = os.pipe()
    sys.stdout.flush()
    pid = os.fork()
    if pid == 0:
        os.close(read_end)
        _be_daemon(serve, write_end)
    os.close(write_end)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: os.kill(pid, signal.SIGTERM))
    with open(read_end, "rb") as pipe:
        if pipe.read(1):
            return 0
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    if status <= 0:
        raise RunfsError(
            f"the daemon ended before it was ready ({signal.strsignal(-status or 15)})"
        )
    return status


def _be_daemon(serve: Serve, ready_pipe: int) -> NoReturn:
    is_ready = False

    def on_ready() -> None:
        nonlocal is_ready
        is_ready = True
        for fd in (1, 2):
            os.dup2(null, fd)
        with contextlib.suppress(BrokenPipeError), open(ready_pipe, "wb") as pipe:
            pipe.write(b"1")

    status = 0
    try:
        os.setsid()
        # Whatever else the caller had open, such as a lock or a pipe, isn't ours to hold.
        os.closerange(3, ready_pipe)
        os.closerange(ready_pipe + 1, os.sysconf("SC_OPEN_MAX"))
        null = os.open(os.devnull, os.O_RDWR)
        os.dup2(null, 0)
        serve(on_ready)
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else 1
    except BaseException as error:
        message, status = describe_failure(error)
        if is_ready or os.environ.get("RUNFS_DEBUG"):
            log.exception("%s", message)
        print(f"runfs: {message}", file=sys.stderr, flush=True)
    finally:
        os._exit(status)
