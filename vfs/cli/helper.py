"""mount.runfs is the helper that mount(8) runs for the types runfs and fuse.runfs."""

import argparse
import ctypes
import os
import pwd
from collections.abc import Sequence

from vfs.base.errors import RunfsError, UsageError, cause_of, one_line
from vfs.base.linux import libc
from vfs.cli.flags import add_option_list, input_with_options, local_input, options_from
from vfs.cli.main import Parser, reporting
from vfs.cli.mount import mount

# mount(8)'s exit statuses, which it passes on from its helpers.
_WRONG_CALL, _INTERRUPTED, _MOUNT_FAILED = 1, 8, 32
_CLONE_FS, _CLONE_NEWNS = 0x200, 0x20000
_PR_SET_DUMPABLE = 4


def parser() -> Parser:
    result = Parser(prog="mount.runfs", description=__doc__, allow_abbrev=False)
    result.add_argument(
        "input", metavar="INPUT", help="a directory of data files, one such file, or a TOML file"
    )
    result.add_argument("mountpoint", metavar="MOUNTPOINT", help="an existing directory")
    add_option_list(result, sloppy=True)
    result.add_argument(
        "-f", dest="fake", action="store_true", help="check the options, but do not mount"
    )
    result.add_argument("-n", action="store_true", help="ignored, as runfs never writes /etc/mtab")
    result.add_argument("-v", dest="verbose", action="store_true", help="say what was mounted")
    result.add_argument(
        "-N",
        dest="namespace",
        metavar="NAMESPACE",
        help="mount in the mount namespace of this process ID or file",
    )
    result.add_argument("-t", metavar="TYPE", help="ignored")
    return result


def main(arguments: Sequence[str] | None = None) -> int:
    """Mount, and translate runfs's exit status into that of mount(8)."""
    status = reporting(lambda: _run(parser().parse_intermixed_args(arguments)))
    if status == 0:
        return 0
    if status == UsageError.exit_status:
        return _WRONG_CALL
    if status > 128:
        return _INTERRUPTED
    return _MOUNT_FAILED


def _run(args: argparse.Namespace) -> int:
    input = local_input(args.input)
    # mount.fuse3 has this option, and a line in fstab may reach either helper.
    user = dict(args.settings).get("setuid")
    settings = [setting for setting in args.settings if setting[0] != "setuid"]
    if args.fake:
        options_from(settings)
        return 0
    if args.namespace:
        _enter_namespace(args.namespace)
    if user:
        _switch_user(user)
    data, options = input_with_options(input, settings)  # as that user, in that namespace
    status = mount(data, args.mountpoint, options)
    if args.verbose and status == 0:
        print(one_line(f"mount.runfs: {input} mounted on {args.mountpoint}"))
    return status


def _enter_namespace(name: str) -> None:
    path = f"/proc/{name}/ns/mnt" if name.isdecimal() else name
    with open(path, "rb") as namespace:
        # setns fails while threads share our root directory, and numpy may have started some.
        if libc.unshare(_CLONE_FS) or libc.setns(namespace.fileno(), _CLONE_NEWNS):
            cause = os.strerror(ctypes.get_errno())
            raise RunfsError(f"{path}: can't enter this mount namespace: {cause}")


def _switch_user(name: str) -> None:
    try:
        user = pwd.getpwnam(name)
        if os.getuid() != user.pw_uid:
            os.initgroups(name, user.pw_gid)
            os.setgid(user.pw_gid)
            os.setuid(user.pw_uid)
    except KeyError:
        raise UsageError(f"setuid={name}: no such user") from None
    except OSError as error:
        raise RunfsError(f"setuid={name}: {cause_of(error)}; only root can use it") from None
    os.environ["HOME"] = user.pw_dir
    os.environ.pop("XDG_CACHE_HOME", None)
    # After setuid, a process may not read its own /proc/self until it is made dumpable.
    libc.prctl(_PR_SET_DUMPABLE, 1, 0, 0, 0)
