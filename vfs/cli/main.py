"""The entry point runs a subcommand, and turns any failure into one line and an exit status."""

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
    """A subcommand. Its module is imported only when it is run, which keeps start-up fast.

    `define` names a `module:function` in this package. That function adds the arguments to a
    parser and sets the default `run`. It also sets `parse` if argparse alone can't parse them.
    """

    define: str
    summary: str


COMMANDS = {
    "mount": Command(
        "mount:define", "show INPUT as plain files at MOUNTPOINT (the default command)"
    ),
    "unmount": Command("manage:define_unmount", "unmount, even if files are still open"),
    "exec": Command("exec:define", "mount INPUT, run a program, and unmount when it ends"),
    "status": Command("manage:define_status", "show a mount's open files, memory and errors"),
    "refresh": Command("manage:define_refresh", "make a mount show new and changed input files"),
    "fstab": Command("fstab:define", "print a line for /etc/fstab"),
    "ls": Command("browse:define_ls", "list what a mount would show, without mounting"),
    "cat": Command("browse:define_cat", "write files to standard output, without mounting"),
    "cp": Command("browse:define_cp", "copy files or directories out, without mounting"),
    "check": Command("check:define", "look for damaged or missing files in INPUT"),
    "bench": Command("bench:define", "time runfs on your storage, and report the results"),
    "demo": Command("demo:define", "write a small simulated run to try runfs on"),
    "install": Command(
        "install:define", "install the mount(8) helper, man page and shell completion"
    ),
}


class Parser(argparse.ArgumentParser):
    """An argument parser whose errors are one line, and suggest a flag for a misspelt one."""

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
    """Return the parsers of a command's own subcommands, such as `bench run`, by name."""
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
        "runfs shows the data in HDF5 and netCDF files as plain files, without copying it.\n"
        "To try it, run: runfs demo DIR\n\n"
        f"commands:\n{commands}\nrunfs COMMAND --help lists a command's options."
    )


def _is_unknown_word(first: str, rest: list[str]) -> bool:
    """Return whether the first argument looks like a misspelt command rather than an INPUT."""
    waits_for_input = any(re.search(r"(^|^--|^-o|,)wait\b", word) for word in rest)
    return first.isalpha() and not waits_for_input and not os.path.lexists(first)


def _dispatch(arguments: list[str]) -> int:
    if not arguments:
        raise UsageError("give INPUT and MOUNTPOINT, or a command; see runfs --help")
    first = arguments[0]
    if first in ("-h", "--help", "help"):
        print(_overview())
        return 0
    if first in ("-V", "--version"):
        print(f"runfs {VERSION}")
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
    parse = parser.get_default("parse") or Parser.parse_intermixed_args
    args = parse(parser, arguments)
    if isinstance(getattr(args, "input", None), str):
        args.input = local_input(args.input)
    status: int = args.run(args)
    sys.stdout.flush()
    return status


def describe_failure(error: BaseException) -> tuple[str, int]:
    """Return the line to print for an exception, and the exit status."""
    if isinstance(error, RunfsError):
        return str(error), error.exit_status
    if isinstance(error, OSError):
        message = cause_of(error)
        if isinstance(error.filename, str | bytes):
            message = f"{os.fsdecode(error.filename)}: {message}"
        return one_line(message), 1
    return one_line(f"internal error: {error!r}; RUNFS_DEBUG=1 shows where"), 1


def _fill_standard_streams() -> None:
    """Open /dev/null for each closed standard stream, so that no other file gets its number."""
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            null = os.open(os.devnull, os.O_RDWR)
            setattr(sys, name, open(null, "w" if fd else "r", closefd=False))  # noqa: SIM115


def main(arguments: Sequence[str] | None = None) -> int:
    return reporting(lambda: _dispatch(list(sys.argv[1:] if arguments is None else arguments)))


def reporting(work: Callable[[], int]) -> int:
    """Call `work` and return its exit status. If it raises, print the error as one line."""
    try:
        _fill_standard_streams()
        return work()
    except BrokenPipeError:
        # End silently, as other tools do when piped into `head`, and don't flush at exit.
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
