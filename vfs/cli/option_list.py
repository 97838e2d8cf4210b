"""The text after -o, as mount(8) passes it, and the options that every filesystem is given."""

import os
import re
import sys
from collections.abc import Iterable

from vfs.errors import UsageError
from vfs.options import LISTS, OPTIONS, Options, nearest, parse_options

Setting = tuple[str, str | None]

# Meant for mount(8), systemd or other filesystems, or true of every runfs mount anyway.
_GENERIC = frozenset(
    """
    defaults ro rw auto noauto nofail _netdev comment user nouser users nousers owner noowner
    group nogroup suid nosuid dev nodev exec noexec sync async dirsync atime noatime diratime
    nodiratime relatime norelatime strictatime nostrictatime lazytime nolazytime iversion
    noiversion mand nomand silent loud hard soft intr nointr bg fg sloppy nonempty auto_unmount
    default_permissions helper uhelper
    """.split()  # noqa: SIM905
)
# Other filesystems' options, whose nearest names here mean something else.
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
_FORMAT = re.compile(r"(f32\.)?(auto|npy|raw|unf|txt|tiff?|btf|edf|csv|tsv)")


def is_generic(name: str) -> bool:
    return name in _GENERIC or name.startswith(("x-", "X-"))


def _unescape(value: str) -> str:
    def replace(match: re.Match[bytes]) -> bytes:
        if match[0] == b'"' and value.count('"') == 1:
            return b'"'
        return bytes([int(match[1], 8)]) if match[1] else match[2] or b""

    return os.fsdecode(_ESCAPE.sub(replace, os.fsencode(value)))


def _continues(name: str, item: str) -> bool:
    """People write `format=npy,txt`, as they do after --format."""
    if name == "list":
        return item in LISTS
    pattern = {"trains": _TRAINS, "format": _FORMAT}.get(name)
    return bool(pattern and pattern.fullmatch(item))


def split_option_list(text: str) -> list[Setting]:
    r"""`a,b=c`. A value holds a comma inside "quotes", as `\,` or as `\054`."""
    settings: list[Setting] = []
    for item in _ITEM.findall(text):
        name, equals, value = item.partition("=")
        if settings and _continues(settings[-1][0], item):
            settings.append((settings[-1][0], item))
        elif equals:
            settings.append((name, value if is_generic(name) else _unescape(value)))
        else:
            settings.append((name, None))
    return settings


def octal(text: str, special: str) -> str:
    """With `special`, and whatever can't be seen, as octal escapes."""
    return "".join(
        "".join(f"\\{byte:03o}" for byte in os.fsencode(c))
        if c in special or not c.isprintable()
        else c
        for c in text
    )


def join_option_list(settings: Iterable[Setting]) -> str:
    """What `split_option_list` reads back, whichever of libmount, mount.fuse3 and systemd has
    passed it on. They disagree on quotes and on `\\,`, but all leave an octal escape alone.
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


def options_from(settings: list[Setting]) -> Options:
    """Leaves out generic options and, where `sloppy` is among them, unknown ones."""
    names = [name for name, _ in settings]
    if "remount" in names:
        raise UsageError("a runfs mount can't be remounted; unmount it and mount it again")
    ours = []
    for name, value in settings:
        if name.replace("-", "_") in OPTIONS:
            ours.append((name, value))
        elif not is_generic(name) and "sloppy" not in names:
            hint = _FOREIGN.get(name) or nearest(name, OPTIONS) or nearest(name, _GENERIC)
            raise UsageError(f"unknown option {name}{hint or '; see runfs mount --help'}")
    options = parse_options(ours)
    if options.scratch and [name for name in names if name in ("ro", "rw")][-1:] == ["ro"]:
        raise UsageError("ro forbids the writing that scratch is for; leave out one of them")
    if options.scratch and [name for name in names if name in ("exec", "noexec")][-1:] == [
        "noexec"
    ]:
        print("runfs: noexec has no effect: scratch files can be run", file=sys.stderr)
    return options
