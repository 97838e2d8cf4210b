"""`runfs fstab` prints a line for /etc/fstab that mounts after the input's filesystem."""

import argparse
import itertools
import math
import os
import sys

from vfs.base.errors import UsageError, one_line
from vfs.base.mounts import FS_TYPE, canonical, real_path
from vfs.base.options import Options, Setting, option_named, settings_of
from vfs.base.paths import is_within
from vfs.cli.flags import (
    add_options,
    input_with_options,
    is_generic,
    join_option_list,
    octal,
    options_from,
    own_settings,
)
from vfs.inputs.options_file import is_options_file

_SYSTEMD_MOUNT_SECONDS = 90  # systemd's default timeout, which is added to --wait
_SIZE_UNITS = (("G", 2**30), ("M", 2**20))


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help="the data to mount; it need not exist yet")
    parser.add_argument("mountpoint", metavar="MOUNTPOINT", help="the directory to mount it on")
    add_options(parser, mounts=True)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    line = fstab_line(os.path.abspath(args.input), canonical(args.mountpoint), args.settings)
    sys.stdout.buffer.write(os.fsencode(line) + b"\n")
    return 0


def fstab_line(input: str, mountpoint: str, given: list[Setting]) -> str:
    """Check the given settings, and return the fstab line that mounts with them."""
    # setuid is an option of the mount helper, not of the mount.
    for_mount = [setting for setting in given if setting[0] != "setuid"]
    options = options_from(for_mount)
    # What a TOML file holds stays in it, but the mount must wait for all that it names.
    has_file = is_options_file(input) and os.path.exists(input)
    data, in_force = input_with_options(input, for_mount) if has_file else (input, options)
    if is_within(input, mountpoint) or is_within(data, mountpoint):
        raise UsageError(
            f"{mountpoint}: mounting here would hide the input; give another directory"
        )
    generic = [(name, value) for name, value in given if is_generic(name) or name == "setuid"]
    settings = [("_netdev", None), ("nofail", None), *generic]
    for path in _needed_paths([input, data], in_force):
        if prefix := _prefix_for_systemd(path):
            settings.append(("x-systemd.requires-mounts-for", prefix))
    if in_force.wait and "x-systemd.mount-timeout" not in dict(generic):
        seconds = math.ceil(in_force.wait) + _SYSTEMD_MOUNT_SECONDS
        settings.append(("x-systemd.mount-timeout", str(seconds)))
    # A default that was typed still overrides the file.
    typed = {option_named(name).name for name, _ in own_settings(for_mount)}
    settings += map(_readable, settings_of(options, typed if is_options_file(input) else ()))
    fields = (input, mountpoint, FS_TYPE, join_option_list(dict.fromkeys(settings)), "0", "0")
    return " ".join(octal(field, " \\#") for field in fields)


def _needed_paths(inputs: list[str], options: Options) -> list[str]:
    """List the paths that the mount uses, and their link targets, as systemd follows no links."""
    paths = [*inputs, options.scratch, options.cache_dir, options.log_file]
    paths += [*options.input_files, *options.other_inputs.values()]
    needed = []
    for path in paths:
        if path:
            needed += [path, _resolve_links(path, options.io_timeout)]
    return list(dict.fromkeys(needed))


def _resolve_links(path: str, timeout: float) -> str:
    real = real_path(path, timeout)
    if real is None:
        note = f"{path}: no answer within {timeout:g} s, so links in it were not followed"
        print(f"runfs: {one_line(note)}", file=sys.stderr)
    return real or path


def _is_safe_in_option(name: str) -> bool:
    """Return whether libmount and systemd both read this file name unchanged in an option."""
    return name.isprintable() and set(name).isdisjoint(",\"'\\")


def _prefix_for_systemd(path: str) -> str:
    """Cut the path before the first name that an option can't hold, and quote it if needed."""
    kept = "/".join(itertools.takewhile(_is_safe_in_option, path.split("/")))
    if kept != path and path != "/":
        note = f"{path}: systemd can't read this name, so it will wait only for {kept or '/'}"
        remedy = "add --wait if the path is on a filesystem below that"
        print(f"runfs: {one_line(note)}; {remedy}", file=sys.stderr)
    return f"'{kept}'" if " " in kept else kept


def _readable(setting: Setting) -> Setting:
    """Spell a size as a person would: 2G for 2147483648."""
    name, value = setting
    if value and name == "memory":
        for unit, size in _SIZE_UNITS:
            if int(value) % size == 0:
                return name, f"{int(value) // size}{unit}"
    return setting
