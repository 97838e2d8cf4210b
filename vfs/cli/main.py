"""The entry point: picks the subcommand, and turns every failure into one line and a status."""

import argparse
import os
import pkgutil
import re
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

from vfs.base.errors import RunfsError, UsageError, cause_of, one_line
from vfs.base.spelling import did_you_mean
from vfs.base.version import VERSION
from vfs.cli.flags import local_input


class Command(NamedTuple):
    """A subcommand. Its module is imported only when it is chosen, so that none pays for another.

    `define` names a `module:function` here, which adds the arguments to a parser and sets `run`
    among its defaults, and `parse` too if argparse can't take the arguments as they come.
    """

    define: str
    summary: str


COMMANDS = {
    "mount": Command(
        "mount:define", "show INPUT as plain files at MOUNTPOINT (the word mount may be left out)"
    ),
    "unmount": Command("manage:define_unmount", "detach a mount, even a busy one"),
    "exec": Command("exec:define", "run a program with a mount of its own"),
    "status": Command("manage:define_status", "show a mount's open files, memory and errors"),
    "refresh": Command("manage:define_refresh", "make a mount take in new and changed files"),
    "fstab": Command("fstab:define", "print a line for /etc/fstab"),
    "ls": Command("browse:define_ls", "list a directory of the tree, with no mount"),
    "cat": Command(
        "browse:define_cat", "write files of the tree to standard output, with no mount"
    ),
    "cp": Command("browse:define_cp", "copy files or directories out of the tree, with no mount"),
    "check": Command("check:define", "report the damage in a run or a split set"),
    "bench": Command("bench:define", "time runfs on your storage, and report the results"),
    "demo": Command("demo:define", "write a small simulated run to try runfs on"),
    "install": Command(
        "install:define", "link runfs where mount(8) looks, with its man page and shell completion"
    ),
}


class Parser(argparse.ArgumentParser):
    """A parser whose errors are one line, with the nearest flag."""

    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments: --"):
            flags = [flag for action in self._actions for flag in action.option_strings]
            if hint := did_you_mean(message.split()[2].partition("=")[0], flags):
                raise UsageError(message + hint)
        raise UsageError(f"{message}; see {self.prog} --help")


def parser_for(command: str) -> Parser:
    define, summary = COMMANDS[command]
    parser = Parser(prog=f"runfs {command}", description=summary, allow_abbrev=False)
    pkgutil.resolve_name(f"vfs.cli.{define}")(parser)
    return parser


def subcommands(parser: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    """Those of a command such as bench, each with a description."""
    found: dict[str, argparse.ArgumentParser] = {}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            found |= action.choices
            for listed in action._choices_actions:
                found[listed.dest].description = found[listed.dest].description or listed.help
    return found


def _overview() -> str:
    commands = "".join(f"  {name:<9}{summary}\n" for name, (_, summary) in COMMANDS.items())
    return (
        "usage: runfs INPUT MOUNTPOINT [options]\n       runfs COMMAND ...\n\n"
        "Shows a directory of HDF5 files as plain files, with no copy.\n\n"
        f"commands:\n{commands}\nrunfs COMMAND --help lists a command's options."
    )


def _is_unknown_word(first: str, rest: list[str]) -> bool:
    may_come = any(re.search(r"(^|^--|^-o|,)wait\b", word) for word in rest)
    return first.isalpha() and not may_come and not os.path.lexists(first)


def _dispatch(arguments: list[str]) -> int:
    if not arguments:
        raise UsageError("give INPUT and MOUNTPOINT, or a command; see runfs --help")
    first = arguments[0]
    if first in ("-h", "--help", "help", "-V", "--version"):
        print(f"runfs {VERSION}" if first in ("-V", "--version") else _overview())
        return 0
    command = "unmount" if first == "umount" else first
    if command in COMMANDS:
        arguments = arguments[1:]
    elif _is_unknown_word(first, arguments[1:]):
        cause = f"{first}: no such command or input"
        if hint := did_you_mean(first, COMMANDS):
            raise UsageError(cause + hint)
        raise RunfsError(f"{cause}; give INPUT and MOUNTPOINT, or see runfs --help")
    else:
        command = "mount"
    parser = parser_for(command)
    args = (parser.get_default("parse") or Parser.parse_intermixed_args)(parser, arguments)
    if isinstance(getattr(args, "input", None), str):
        args.input = local_input(args.input)
    status: int = args.run(args)
    sys.stdout.flush()
    return status


def describe_failure(error: BaseException) -> tuple[str, int]:
    """The line to print, and the exit status."""
    if isinstance(error, RunfsError):
        return str(error), error.exit_status
    if isinstance(error, OSError):
        where = (
            f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str | bytes) else ""
        )
        return one_line(where + cause_of(error)), 1
    return one_line(f"internal error: {error!r}; RUNFS_DEBUG=1 shows where"), 1


def _fill_standard_streams() -> None:
    """Where the caller closed one, a file of ours would take its number."""
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            null = os.open(os.devnull, os.O_RDWR)
            setattr(sys, name, open(null, "w" if fd else "r", closefd=False))  # noqa: SIM115


def main(arguments: Sequence[str] | None = None) -> int:
    return reporting(lambda: _dispatch(list(sys.argv[1:] if arguments is None else arguments)))


def reporting(work: Callable[[], int]) -> int:
    """The exit status of `work`, with any failure printed."""
    try:
        _fill_standard_streams()
        return work()
    except BrokenPipeError:
        # As `head` closing its input ends other tools: silently, with no flush at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except Exception as error:
        if os.environ.get("RUNFS_DEBUG"):
            raise
        message, status = describe_failure(error)
        print(f"runfs: {message}", file=sys.stderr)
        return status
