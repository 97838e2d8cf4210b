"""Generate the man page from the commands' parsers and the table of options."""

import argparse
from collections.abc import Iterator

from vfs.base.options import OPTIONS, Option
from vfs.base.version import VERSION
from vfs.cli import helper
from vfs.cli.main import COMMANDS, parser_for, subcommands

_DESCRIPTION = """\
runfs shows HDF5 and netCDF data as plain files. A European XFEL run becomes a tree of
SOURCE/KEY/TRAIN files, and the datasets of any other file NAME are in NAME.d. A simulation's files
for each rank or each restart become one merged file. Steps after a name compute from it as it is
read, as in KEY@mean.tif. INPUT can also be a TOML file that holds options and aliases.
Nothing is copied, and nothing is written to INPUT. Data that can't be read correctly gives an I/O
error. At the top of a mount, README.txt describes its files, and problems.txt lists the damage
found so far."""

_OPTION_LISTS = r"""
These options are for the commands that take an INPUT. Each can be given as a flag or after -o.
After -o, repeat the name to give several values. To put a comma in a value, enclose the value in
double quotes or write \054; any other byte can be written as an octal escape too. General mount
options (defaults, _netdev, nofail, noauto, user, hard, intr, x-systemd.* and the like) are
accepted. With -s, unknown options are ignored."""

_HELPER = """\
After runfs install, mount(8) and fstab(5) know the types runfs and fuse.runfs. With
-o setuid=USER, root's mount runs as that user. Repeating a mount command does nothing if the mount
is still there. If its daemon has died, the command mounts it again."""

_SECTIONS = {
    "EXIT STATUS": """\
runfs exits with 0 on success, 1 if it failed or check found damage, and 2 if the command line is
wrong. runfs exec exits with the program's status: 128+N if signal N ended it, 126 if it can't be
run, and 127 if it isn't found. mount.runfs exits with 1 if the command line is wrong, and 32 if
mounting failed.""",
    "ENVIRONMENT": """\
runfs exec makes its mount point in TMPDIR, and gives the program its path in RUNFS_MOUNT. Indexes
are cached under XDG_CACHE_HOME. With RUNFS_DEBUG=1, an error comes with a traceback.""",
    "SEE ALSO": "mount(8), umount(8), fstab(5), fusermount3(1), systemd.mount(5)",
}

_EXAMPLES = """\
runfs /data/r0042 ~/mnt --format npy
runfs /data/ocean ~/mnt --series 'sst.{}.nc'
runfs cp scan.toml alias/curve.csv .
runfs exec /data/r0042 -- ./analyse {}/trains.csv
runfs fstab /data/r0042 /mnt/r0042 -o allow_other"""


def _roff(text: str) -> str:
    """Escape text so that roff prints it as it is."""
    escaped = text.strip().replace("\\", r"\e").replace("-", r"\-")
    for character, name in (("'", "aq"), ('"', "dq"), ("~", "ti")):
        escaped = escaped.replace(character, rf"\({name}")
    return "\n".join(r"\&" + line for line in escaped.splitlines())


def _entry(term: str, text: str) -> str:
    return f".TP\n\\fB{_roff(term)}\\fR\n{_roff(text)}"


def _is_shared(action: argparse.Action) -> bool:
    """Return whether an argument is common to many commands, and so is described only once."""
    return action.dest == "settings" or "--help" in action.option_strings


def _value(action: argparse.Action) -> str:
    """Return the placeholder for an argument's values, such as `PATH...`."""
    if action.nargs == 0:
        return ""
    name = str(action.metavar or action.dest.upper())
    forms: dict[object, str] = {"?": f"[{name}]", "*": f"[{name}...]", "+": f"{name}..."}
    return forms.get(action.nargs, name)


def _usage(parser: argparse.ArgumentParser) -> str:
    if parser.usage:
        return parser.usage % {"prog": parser.prog}
    words = [_value(action) for action in parser._actions if not action.option_strings]
    flags = [action for action in parser._actions if action.option_strings]
    if len(flags) > 1:  # more than --help
        words.append("[options]")
    return " ".join([parser.prog, *words])


def _own_arguments(parser: argparse.ArgumentParser) -> Iterator[str]:
    for action in parser._actions:
        if action.help and action.help != argparse.SUPPRESS and not _is_shared(action):
            term = f"{', '.join(action.option_strings)} {_value(action)}"
            yield _entry(term, action.help % vars(action))


def _option_entry(option: Option) -> str:
    if option.metavar:
        term = f"{option.flag} {option.metavar}, -o {option.name}=..."
    else:
        term = f"{option.flag}, -o {option.name}"
    text = option.help
    if option.repeatable:
        text += "; can be repeated"
    if option.mount_only:
        text += "; only for a mount"
    return _entry(term, text)


def man_page() -> str:
    """Return the roff source of runfs(1)."""
    parsers: list[argparse.ArgumentParser] = []
    for command in map(parser_for, COMMANDS):
        parsers += subcommands(command).values() or [command]
    lines = [
        f'.TH RUNFS 1 "" "runfs {VERSION}"\n.nh\n.ad l',
        ".SH NAME\nrunfs, mount.runfs \\- show HDF5 and netCDF data as plain files",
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
    lines += [".SH OPTIONS", _roff(_OPTION_LISTS)]
    lines += map(_option_entry, OPTIONS.values())
    lines += [".SH MOUNT HELPER", _roff(_usage(helper.parser())), ".PP", _roff(_HELPER)]
    lines += _own_arguments(helper.parser())
    lines += [".SH EXAMPLES\n.nf", _roff(_EXAMPLES), ".fi"]
    lines += [f".SH {title}\n{_roff(text)}" for title, text in _SECTIONS.items()]
    return "\n".join(lines) + "\n"
