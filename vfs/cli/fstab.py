"""runfs fstab: a line for /etc/fstab that systemd orders after the input's filesystem."""

import argparse
import itertools
import math
import os
import sys

from vfs.base.errors import UsageError, one_line
from vfs.base.mounts import FS_TYPE, canonical, real_path
from vfs.base.options import Options, settings_of
from vfs.base.paths import is_within
from vfs.cli.flags import Setting, add_options, is_generic, join_option_list, octal, options_from

_SYSTEMD_MOUNT_SECONDS = 90  # its default limit, which --wait must not use up
_SIZE_UNITS = (("G", 2**30), ("M", 2**20))


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help="it needn't be there yet")
    parser.add_argument("mountpoint", metavar="MOUNTPOINT")
    add_options(parser, mounts=True)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    line = fstab_line(os.path.abspath(args.input), canonical(args.mountpoint), args.settings)
    sys.stdout.buffer.write(os.fsencode(line) + b"\n")
    return 0


def fstab_line(input: str, mountpoint: str, given: list[Setting]) -> str:
    # setuid is for the mount helper.
    options = options_from([setting for setting in given if setting[0] != "setuid"])
    if is_within(input, mountpoint):
        raise UsageError(f"{mountpoint}: mounting here would hide the input; give another")
    generic = [(name, value) for name, value in given if is_generic(name) or name == "setuid"]
    settings = [("_netdev", None), ("nofail", None), *generic]
    settings += [
        ("x-systemd.requires-mounts-for", path)
        for path in map(_for_systemd, dict.fromkeys(_needed_paths(input, options)))
        if path
    ]
    if options.wait and "x-systemd.mount-timeout" not in dict(generic):
        seconds = math.ceil(options.wait) + _SYSTEMD_MOUNT_SECONDS
        settings.append(("x-systemd.mount-timeout", str(seconds)))
    settings += map(_readable, settings_of(options))
    fields = (input, mountpoint, FS_TYPE, join_option_list(dict.fromkeys(settings)), "0", "0")
    return " ".join(octal(field, " \\#") for field in fields)


def _needed_paths(input: str, options: Options) -> list[str]:
    """systemd follows no links, so both the path and where it leads."""
    paths = [input, options.scratch, options.cache_dir, options.log_file, options.aliases]
    paths += options.input_files
    return [form for path in paths if path for form in (path, _target(path, options.io_timeout))]


def _target(path: str, timeout: float) -> str:
    real = real_path(path, timeout)
    if real is None:
        note = f"{path}: no answer within {timeout:g} s, so links in it were not followed"
        print(f"runfs: {one_line(note)}", file=sys.stderr)
    return real or path


def _for_systemd(path: str) -> str:
    """As much of the path as both libmount and systemd read rightly in an option's value."""
    parts = itertools.takewhile(
        lambda part: part.isprintable() and not set(part) & set(",\"'\\"), path.split("/")
    )
    kept = "/".join(parts)
    if kept != path and path != "/":
        note = f"{path}: systemd can't be given this name, so only {kept or '/'} is waited for"
        print(f"runfs: {one_line(note)}; add --wait if a filesystem lies below", file=sys.stderr)
    return f"'{kept}'" if " " in kept else kept


def _readable(setting: Setting) -> Setting:
    name, value = setting
    if value and name in ("wait", "io_timeout"):
        return name, value.rstrip("0").rstrip(".") if "." in value else value
    if value and name == "memory":
        for unit, size in _SIZE_UNITS:
            if int(value) % size == 0:
                return name, f"{int(value) // size}{unit}"
    return setting
