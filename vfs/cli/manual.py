"""The man page, made from the commands' parsers and the table of options."""

import argparse
from collections.abc import Iterator

from vfs.base.options import OPTIONS
from vfs.base.version import VERSION
from vfs.cli import helper
from vfs.cli.main import COMMANDS, parser_for, subcommands

_DESCRIPTION = """\
runfs shows a European XFEL run as a tree of SOURCE/KEY/TRAIN files, and a set of per-rank restart
files as one merged HDF5 file. Nothing is copied, and nothing is written to INPUT. What can't be
read rightly gives an I/O error, never other bytes. README.txt at the top of a mount describes its
tree, and problems.txt lists the damage found so far."""

_OPTION_LISTS = r"""
After -o, an option is spelled with underscores, and repeated for several values. A value holds a
comma inside double quotes, or as \054; any other byte can be an octal escape too. Generic options
(defaults, _netdev, nofail, noauto, user, hard, intr, x-systemd.* and the like) are accepted, and
with -s unknown ones are ignored."""

_HELPER = """\
After runfs install, mount(8) and fstab(5) know the types runfs and fuse.runfs. With
-o setuid=USER, root's mount runs as that user. Mounting the same thing again does nothing, and a
dead mount at the mount point is cleared first."""

_SECTIONS = {
    "EXIT STATUS": """\
0 for success, 1 when the work failed or check found damage, and 2 for a wrong call. exec gives
the program's status, 128+N if signal N ended it, 126 if it can't be run and 127 if it isn't found.
mount.runfs gives 1 for a wrong call and 32 when mounting failed.""",
    "ENVIRONMENT": """\
TMPDIR is where exec makes its mount point, and it sets RUNFS_MOUNT for the program. Indexes are
kept under XDG_CACHE_HOME. RUNFS_DEBUG=1 shows tracebacks.""",
    "SEE ALSO": "mount(8), umount(8), fstab(5), fusermount3(1), systemd.mount(5)",
}

_EXAMPLES = """\
runfs /data/r0042 ~/mnt --format npy
runfs exec /data/r0042 -- ./analyse {}/trains.csv
runfs fstab /data/r0042 /mnt/r0042 -o allow_other"""


def _roff(text: str) -> str:
    escaped = text.strip().replace("\\", r"\e").replace("-", r"\-")
    for character, name in (("'", "aq"), ('"', "dq"), ("~", "ti")):
        escaped = escaped.replace(character, rf"\({name}")
    return "\n".join(r"\&" + line for line in escaped.splitlines())


def _entry(term: str, text: str) -> str:
    return f".TP\n\\fB{_roff(term)}\\fR\n{_roff(text)}"


def _is_shared(action: argparse.Action) -> bool:
    return action.dest == "settings" or "--help" in action.option_strings


def _value(action: argparse.Action) -> str:
    if action.nargs == 0:
        return ""
    name = str(action.metavar or action.dest.upper())
    forms: dict[object, str] = {"?": f"[{name}]", "*": f"[{name}...]", "+": f"{name}..."}
    return forms.get(action.nargs, name)


def _usage(parser: argparse.ArgumentParser) -> str:
    if parser.usage:
        return parser.usage % {"prog": parser.prog}
    words = [_value(action) for action in parser._actions if not action.option_strings]
    has_options = sum(bool(action.option_strings) for action in parser._actions) > 1
    return " ".join([parser.prog, *words, *["[options]"] * has_options])


def _own_arguments(parser: argparse.ArgumentParser) -> Iterator[str]:
    for action in parser._actions:
        if action.help and action.help != argparse.SUPPRESS and not _is_shared(action):
            term = f"{', '.join(action.option_strings)} {_value(action)}"
            yield _entry(term, action.help % vars(action))


def man_page() -> str:
    parsers = [
        parser
        for command in map(parser_for, COMMANDS)
        for parser in subcommands(command).values() or [command]
    ]
    lines = [
        f'.TH RUNFS 1 "" "runfs {VERSION}"\n.nh\n.ad l',
        ".SH NAME\nrunfs, mount.runfs \\- show HDF5 runs and split restart files as plain files",
        ".SH SYNOPSIS\n" + _roff("runfs INPUT MOUNTPOINT [options]"),
        *(".br\n" + _roff(_usage(parser)) for parser in parsers),
        ".SH DESCRIPTION\n" + _roff(_DESCRIPTION),
        ".SH COMMANDS",
    ]
    for parser in parsers:
        summary = (parser.description or parser.prog).rstrip(".")
        lines.append(f".SS {_roff(parser.prog)}")
        lines.append(_roff(f"{summary[0].upper()}{summary[1:]}. {parser.epilog or ''}"))
        lines += _own_arguments(parser)
    lines += [".SH OPTIONS", _roff("For the commands that take an INPUT." + _OPTION_LISTS)]
    for option in OPTIONS.values():
        spelled = f"{option.flag} {option.metavar}" if option.metavar else option.flag
        notes = ["; repeatable"] * option.repeatable + ["; only for a mount"] * option.mount_only
        listed = option.name + ("=..." if option.metavar else "")
        lines.append(_entry(f"{spelled}, -o {listed}", option.help + "".join(notes)))
    lines += [".SH MOUNT HELPER", _roff(_usage(helper.parser())), ".PP", _roff(_HELPER)]
    lines += _own_arguments(helper.parser())
    lines += [".SH EXAMPLES\n.nf", _roff(_EXAMPLES), ".fi"]
    lines += [f".SH {title}\n{_roff(text)}" for title, text in _SECTIONS.items()]
    return "\n".join(lines) + "\n"
