"""runfs mount"""

import argparse
import os
import stat
from collections.abc import Callable
from functools import partial

from vfs.cli.arguments import options_of
from vfs.cli.daemon import run_in_background
from vfs.cli.logs import log, log_for_daemon, log_to_stderr
from vfs.cli.opening import add_input, started_storage
from vfs.errors import RunfsError, cause_of, one_line
from vfs.mounts import canonical, fusermount, mount_at
from vfs.options import Options

_NO_FUSE = "or use runfs ls, cat and cp, which need no FUSE"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input(parser, mounts=True)
    parser.add_argument("mountpoint", metavar="MOUNTPOINT", help="an existing directory")
    parser.add_argument(
        "-f", "--foreground", action="store_true", help="stay in front, and log to stderr"
    )


def run(args: argparse.Namespace) -> int:
    options = options_of(args)
    input, mountpoint = os.path.abspath(args.input), canonical(args.mountpoint)
    _check_fuse()
    _check_mountpoint(mountpoint, input)
    serve = partial(_serve, input, mountpoint, options, args.foreground)
    if args.foreground:
        serve(lambda: None)
        return 0
    status = run_in_background(serve)
    if status == 0:
        os.statvfs(mountpoint)  # returns once the mount answers
    return status


def _check_fuse() -> None:
    try:
        os.close(os.open("/dev/fuse", os.O_RDWR))
    except OSError as error:
        remedy = (
            "ask an administrator for access to it"
            if isinstance(error, PermissionError)
            else "load the fuse module (in a container, pass the device in)"
        )
        raise RunfsError(f"/dev/fuse: {cause_of(error)}; {remedy}, {_NO_FUSE}") from None
    fusermount()


def _check_mountpoint(mountpoint: str, input: str) -> None:
    if existing := mount_at(mountpoint):
        raise RunfsError(
            f"{mountpoint}: busy, {existing.source} is mounted there; "
            "unmount it or give another directory"
        )
    try:
        is_directory = stat.S_ISDIR(os.stat(mountpoint).st_mode)
    except OSError as error:
        raise RunfsError(f"{mountpoint}: {cause_of(error)}; make the mount point first") from None
    if not is_directory:
        raise RunfsError(f"{mountpoint}: not a directory; give a directory as the mount point")
    if os.path.commonpath([mountpoint, os.path.realpath(input)]) == mountpoint:
        raise RunfsError(
            f"{mountpoint}: mounting here would hide the input; give another directory"
        )
    if os.geteuid() and not os.access(mountpoint, os.W_OK):
        raise RunfsError(f"{mountpoint}: not writable by you; mount on a directory of your own")


def _serve(
    input: str, mountpoint: str, options: Options, foreground: bool, on_ready: Callable[[], None]
) -> None:
    terminal = log_to_stderr()
    if options.log_file or not foreground:
        log_for_daemon(options.log_file)
    with started_storage(options) as storage:
        os.chdir("/")
        from vfs.tree.tree import open_tree

        tree = open_tree(input, options, storage, mountpoint)

        from vfs.fuse.session import serve

        def ready() -> None:
            if not foreground:
                log.removeHandler(terminal)
            log.info("%s", one_line(f"mounted {input} at {mountpoint}"))
            on_ready()

        serve(tree, mountpoint, ready)
        log.info("%s", one_line(f"unmounted {mountpoint}"))
