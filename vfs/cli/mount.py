"""`runfs mount` indexes the input, then serves it in the foreground or as a daemon."""

import argparse
import contextlib
import importlib.util
import logging
import os
import signal
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from vfs.base.errors import RunfsError, UsageError, cause_of, one_line
from vfs.base.extras import pip_install
from vfs.base.mounts import canonical, fusermount, real_path, spellings
from vfs.base.options import Options
from vfs.base.paths import is_within
from vfs.cli.daemon import run_in_background
from vfs.cli.flags import input_with_options
from vfs.cli.logs import log, log_for_daemon, log_to_stderr
from vfs.cli.mountpoint import covered_names, is_mounted_already, lock_mountpoint
from vfs.cli.opening import add_input, started_storage
from vfs.storage.storage import Storage
from vfs.storage.timeouts import backoff_delays

if TYPE_CHECKING:
    from vfs.tree.snapshot import Snapshot

_NO_FUSE = "or use runfs ls, cat and cp, which need no FUSE"


def define(parser: argparse.ArgumentParser) -> None:
    add_input(parser, mounts=True)
    parser.add_argument("mountpoint", metavar="MOUNTPOINT", help="an existing directory")
    parser.add_argument(
        "-f", "--foreground", action="store_true", help="stay in the foreground, and log to stderr"
    )
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    input, options = input_with_options(args.input, args.settings)
    return mount(input, args.mountpoint, options, foreground=args.foreground)


def mount(input: str, mountpoint: str, options: Options, *, foreground: bool = False) -> int:
    """Mount and return an exit status: after the unmount in the foreground, otherwise at once."""
    input, mountpoint = os.path.abspath(input), canonical(mountpoint)
    check_fuse()
    serve = partial(mount_and_serve, input, mountpoint, options, foreground=foreground)
    if foreground:
        serve(lambda: None)
        return 0
    status = run_in_background(serve)
    if status == 0:
        os.statvfs(mountpoint)  # returns once the mount answers
    return status


def check_fuse() -> None:
    """Raise an error that says what to do if this machine lacks something that mounting needs."""
    for package in ("pyfuse3", "trio"):
        if not importlib.util.find_spec(package):
            raise RunfsError(
                f"mounting needs {package}; install pyfuse3 from conda-forge, or install gcc, "
                f"pkg-config and libfuse3-dev and run: {pip_install('pyfuse3>=3.4,<3.6')}; "
                f"{_NO_FUSE}"
            )
    try:
        os.close(os.open("/dev/fuse", os.O_RDWR))
    except OSError as error:
        if isinstance(error, PermissionError):
            remedy = "ask an administrator for access to it"
        else:
            remedy = "load the fuse module (in a container, pass the device in)"
        raise RunfsError(f"/dev/fuse: {cause_of(error)}; {remedy}, {_NO_FUSE}") from None
    fusermount()


def mount_and_serve(
    input: str,
    mountpoint: str,
    options: Options,
    on_ready: Callable[[], None],
    *,
    foreground: bool = False,
    share: bool = True,
) -> None:
    """Index the input, mount it, call `on_ready`, and answer requests until the unmount.

    With `share`, an identical mount that is already there counts as success, and this returns
    at once.
    """
    os.chdir("/")
    # A scheduler sends these to every process of a job, as a warning to its program.
    for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU):
        signal.signal(number, signal.SIG_IGN)
    terminal = log_to_stderr()

    def reuse_existing_mount() -> bool:
        if not is_mounted_already(mountpoint, input, options, share=share):
            return False
        level = logging.WARNING if foreground else logging.INFO
        log.log(level, "%s", one_line(f"{input} is already mounted at {mountpoint}"))
        on_ready()
        return True

    if options.log_file:
        _check_log_file(options.log_file, input, mountpoint, options.io_timeout)
    if options.log_file or not foreground:
        log_for_daemon(options.log_file)
    with lock_mountpoint(mountpoint):
        if reuse_existing_mount():
            return
    with started_storage(options) as storage, contextlib.ExitStack() as lock:
        storage.mountpoint = mountpoint
        # The list is emptied below, so that no variable keeps this snapshot alive after a refresh.
        trees = [_open_with_retries(input, mountpoint, options, storage, terminal)]

        from vfs.fuse.transport.session import serve
        from vfs.tree.snapshot import LiveTree

        def ready() -> None:
            lock.close()
            if not foreground:
                log.removeHandler(terminal)
            log.info("%s", one_line(f"mounted {input} at {mountpoint}"))
            on_ready()

        # The lock wasn't held while indexing, so another command may have mounted meanwhile.
        lock.enter_context(lock_mountpoint(mountpoint))
        if not reuse_existing_mount():
            if covered_names(mountpoint):
                log.warning(
                    "%s: not empty; its files are hidden until the unmount", one_line(mountpoint)
                )
            serve(LiveTree(trees.pop()), mountpoint, ready)
            log.info("%s", one_line(f"unmounted {mountpoint}"))


def _check_log_file(log_file: str, input: str, mountpoint: str, timeout: float) -> None:
    real = log_file if is_within(log_file, mountpoint) else real_path(log_file, timeout)
    if real is None:
        raise RunfsError(f"{log_file}: no answer within {timeout:g} s; give another --log-file")
    if any(is_within(real, place) for place in (mountpoint, *spellings(input))):
        raise UsageError(f"{log_file}: is inside the input or the mount; give another --log-file")


def _open_with_retries(
    input: str, mountpoint: str, options: Options, storage: Storage, terminal: logging.Handler
) -> "Snapshot":
    """Index the input. With --wait, keep trying until it has data or the time is up."""
    from vfs.inputs.waiting import let_finished_files_rest
    from vfs.tree.snapshot import open_tree

    let_finished_files_rest(options)
    if not options.wait:
        return open_tree(input, options, storage, mountpoint)
    deadline = time.monotonic() + options.wait
    delays = backoff_delays()
    log.removeHandler(terminal)  # the user sees only the problems of the last attempt
    log.addHandler(logging.NullHandler())
    while True:
        try:
            tree = open_tree(input, options, storage, mountpoint)
            if tree.folder.index.has_data():
                break
            raise RunfsError(f"{input}: no readable data file or subdirectory is there")
        except UsageError:
            raise
        except RunfsError as error:
            left = deadline - time.monotonic()
            if left <= 0:
                raise RunfsError(f"{error} (waited {options.wait:g} s)") from None
            delay = min(next(delays), left)
            log.info("%s; trying again in %.2f s", error, delay)
            time.sleep(delay)
    log.addHandler(terminal)
    for problem in tree.context.problems.so_far():
        terminal.handle(logging.makeLogRecord({"msg": str(problem)}))
    return tree
