"""Parse options given as command-line flags, or as the list after -o that mount(8) passes."""

import argparse
import os
import re
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any

from vfs.base.errors import UsageError
from vfs.base.options import LISTS, OPTIONS, Options, Setting, parse_options
from vfs.base.spelling import did_you_mean
from vfs.inputs.options_file import input_and_options, is_options_file

_LOOK_SECONDS = 0.2  # between looks for a TOML file, under --wait

# These options are accepted and ignored. They are meant for mount(8), systemd or other
# filesystems, or they hold for every runfs mount anyway.
_GENERIC = frozenset(
    """
    defaults ro rw auto noauto nofail _netdev comment user nouser users nousers owner noowner
    group nogroup suid nosuid dev nodev exec noexec sync async dirsync atime noatime diratime
    nodiratime relatime norelatime strictatime nostrictatime lazytime nolazytime iversion
    noiversion mand nomand silent loud hard soft intr nointr bg fg sloppy nonempty auto_unmount
    default_permissions helper uhelper
    """.split()  # noqa: SIM905
)
# Options of other filesystems get their own hint, as a spelling suggestion would mislead.
_FOREIGN = {
    **dict.fromkeys(
        ("uid", "gid", "umask", "fmask", "dmask", "mode", "file_mode", "dir_mode"),
        "; owners and modes are the input's, and allow_other lets other users in",
    ),
    **dict.fromkeys(
        ("vers", "nfsvers", "proto", "port", "rsize", "wsize", "timeo", "retrans", "sec"),
        "; it belongs on the mount of the input's own filesystem",
    ),
}
_ITEM = re.compile(r'(?:\\.|"[^"]*"|[^,])+', re.DOTALL)
_ESCAPE = re.compile(rb'\\([0-3][0-7]{2})|\\([,"\\])|"')
_TRAINS = re.compile(r"[0-9:-]+")


def is_generic(name: str) -> bool:
    """Return whether this is a general mount option, which runfs accepts and ignores."""
    return name in _GENERIC or name.startswith(("x-", "X-"))


def _unescape(value: str) -> str:
    """Remove the quotes from a value and decode its backslash escapes. A lone quote stays."""

    def replace(match: re.Match[bytes]) -> bytes:
        if match[0] == b'"' and value.count('"') == 1:
            return b'"'
        if match[1]:
            return bytes([int(match[1], 8)])
        return match[2] or b""

    return os.fsdecode(_ESCAPE.sub(replace, os.fsencode(value)))


def _continues(name: str, item: str) -> bool:
    """Return whether an item is another value of the option before it, as in `format=npy,txt`."""
    if name == "list":
        return item in LISTS
    if name == "format" and item.strip():
        from vfs.tree.names import ENDINGS  # imported late, because it loads numpy

        word = OPTIONS[name].parse(item)
        return word == "auto" or f".{word}" in ENDINGS
    return name == "trains" and bool(_TRAINS.fullmatch(item))


def split_option_list(text: str) -> list[Setting]:
    r"""Split a list such as `a,b=c`. A comma in a value is quoted, or written `\,` or `\054`."""
    settings: list[Setting] = []
    for item in _ITEM.findall(text):
        name, equals, value = item.partition("=")
        is_option = is_generic(name) or name.replace("-", "_") in OPTIONS
        if settings and settings[-1][0] in ("place", "ghosts") and not is_option:
            settings[-1] = settings[-1][0], f"{settings[-1][1]},{item}"  # the next axis
        elif settings and _continues(settings[-1][0], item):
            settings.append((settings[-1][0], item))
        elif equals:
            if name == "where" and not value.startswith('"'):
                value = re.sub(r'(?<!\\)"', r'\\"', value)  # these quotes are the condition's
            settings.append((name, value if is_generic(name) else _unescape(value)))
        else:
            settings.append((name, None))
    return settings


def octal(text: str, special: str) -> str:
    """Replace unprintable characters, and those in `special`, by octal escapes."""
    pieces: list[str] = []
    for character in text:
        if character in special or not character.isprintable():
            pieces += [f"\\{byte:03o}" for byte in os.fsencode(character)]
        else:
            pieces.append(character)
    return "".join(pieces)


def join_option_list(settings: Iterable[Setting]) -> str:
    r"""Join settings into a list that `split_option_list` reads back.

    The list may pass through libmount, mount.fuse3 or systemd. They disagree on quotes and on
    `\,`, but all leave an octal escape alone.
    """

    def item(name: str, value: str | None) -> str:
        if value is None:
            return name
        if is_generic(name):
            return f"{name}={value}"
        if name == "trains" and "," in value and all(map(_TRAINS.fullmatch, value.split(","))):
            return f'{name}="{value}"'  # common, and safe to leave readable
        return f"{name}=" + octal(value, ',"\\')

    return ",".join(item(*setting) for setting in settings)


def own_settings(settings: list[Setting]) -> list[Setting]:
    """Return the settings without the generic ones and, with `sloppy`, without unknown ones."""
    names = [name for name, _ in settings]
    if "remount" in names:
        raise UsageError("a runfs mount can't be remounted; unmount it and mount it again")
    ours = []
    for name, value in settings:
        if name.replace("-", "_") in OPTIONS:
            ours.append((name, value))
        elif not is_generic(name) and "sloppy" not in names:
            hint = _FOREIGN.get(name) or did_you_mean(name, OPTIONS) or did_you_mean(name, _GENERIC)
            raise UsageError(f"unknown option {name}{hint or '; see runfs mount --help'}")
    return ours


def options_from(settings: list[Setting]) -> Options:
    return _checked(parse_options(own_settings(settings)), settings)


def input_with_options(input: str, settings: list[Setting]) -> tuple[str, Options]:
    """Return the absolute path of the data and the options, for an INPUT that may be TOML."""
    ours = own_settings(settings)
    deadline = time.monotonic() + parse_options(ours).wait
    while is_options_file(input) and time.monotonic() < deadline and not os.path.exists(input):
        time.sleep(_LOOK_SECONDS)
    input, options = input_and_options(input, ours)
    return input, _checked(options, settings)


def _checked(options: Options, settings: list[Setting]) -> Options:
    """Return the options, unless a generic one among the settings contradicts them."""
    names = [name for name, _ in settings]
    if options.scratch and _last_of(names, "ro", "rw") == "ro":
        raise UsageError("ro forbids the writing that scratch is for; leave out one of them")
    if options.scratch and _last_of(names, "exec", "noexec") == "noexec":
        print("runfs: noexec has no effect: scratch files can be run", file=sys.stderr)
    return options


def _last_of(names: list[str], *opposites: str) -> str | None:
    """Return whichever of the opposite options was given last, since that one counts."""
    return next((name for name in reversed(names) if name in opposites), None)


class _Collect(argparse.Action):
    """Collects flags and -o lists in the order given, so that the last setting wins."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: str | Sequence[Any] | None,
        option_string: str | None = None,
    ) -> None:
        text = values if isinstance(values, str) else None
        is_option_list = self.const is None
        new = split_option_list(text or "") if is_option_list else [(self.const, text)]
        namespace.settings = [*namespace.settings, *new]


def add_options(parser: argparse.ArgumentParser, *, mounts: bool) -> None:
    """Add a flag for each option, and -o. Mount options are added only if the command mounts."""
    parser.set_defaults(settings=[])
    for option in OPTIONS.values():
        if mounts or not option.mount_only:
            parser.add_argument(
                option.flag,
                action=_Collect,
                dest="settings",
                const=option.name,
                nargs=None if option.metavar else 0,
                metavar=option.metavar,
                help=option.help,
            )
    add_option_list(parser, sloppy=mounts)


def add_option_list(parser: argparse.ArgumentParser, *, sloppy: bool) -> None:
    """Add -o to a parser, and with `sloppy` also -s."""
    parser.set_defaults(settings=[])
    parser.add_argument(
        "-o",
        action=_Collect,
        dest="settings",
        metavar="NAME=VALUE,...",
        help="give options as to mount(8), such as -o format=npy,max_open_files=64",
    )
    if sloppy:
        parser.add_argument(
            "-s",
            action=_Collect,
            dest="settings",
            const="sloppy",
            nargs=0,
            help="ignore unknown options after -o",
        )


def options_of(args: argparse.Namespace) -> Options:
    return options_from(args.settings)


def local_input(input: str) -> str:
    """Return INPUT as a local path. Accept `:/path`, as in automount maps, but no `host:/path`."""
    if not input:
        raise UsageError("INPUT is empty; give a directory of data files, or one file")
    if input.startswith(":/"):
        return input[1:]
    remote = re.match(r"([^/]+):/", input)
    if remote and not os.path.lexists(f"{remote[1]}:"):
        raise UsageError(
            f"{input}: runfs reads only local paths; mount that filesystem first, and give its path"
        )
    return input
