"""The entry point: picks the subcommand, and turns every failure into one line and a status."""

import argparse
import importlib
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from vfs.cli.arguments import local_input
from vfs.errors import RunfsError, UsageError, cause_of, one_line
from vfs.options import nearest
from vfs.version import VERSION

# Each is a module here, with `add_arguments(parser)` and `run(args) -> int`. It is imported only
# when chosen, so that no command pays for another's imports.
COMMANDS = {
    "mount": "show INPUT as plain files at MOUNTPOINT (the word mount may be left out)",
    "unmount": "detach a mount, even a busy one",
    "exec": "run a program with a mount of its own",
    "status": "show a mount's open files, memory and errors",
    "refresh": "make a mount take in new and changed files",
    "fstab": "print a line for /etc/fstab",
    "ls": "list a directory of the tree, with no mount",
    "cat": "write files of the tree to standard output, with no mount",
    "cp": "copy files or directories out of the tree, with no mount",
    "check": "report the damage in a run or a split set",
    "bench": "time runfs on your storage, and report the results",
    "demo": "write a small simulated run to try runfs on",
    "install": "link runfs where mount(8) looks, with its man page and shell completion",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.startswith("unrecognized arguments: --"):
            flags = [flag for action in self._actions for flag in action.option_strings]
            if hint := nearest(message.split()[2].partition("=")[0], flags):
                raise UsageError(message + hint)
        raise UsageError(f"{message}; see {self.prog} --help")


def parser_for(command: str) -> Parser:
    parser = Parser(prog=f"runfs {command}", description=COMMANDS[command], allow_abbrev=False)
    importlib.import_module(f"vfs.cli.{command}").add_arguments(parser)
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
    commands = "".join(f"  {name:<9}{summary}\n" for name, summary in COMMANDS.items())
    return (
        "usage: runfs INPUT MOUNTPOINT [options]\n       runfs COMMAND ...\n\n"
        "Shows a directory of HDF5 files as plain files, with no copy.\n\n"
        f"commands:\n{commands}\nrunfs COMMAND --help lists a command's options."
    )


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
    elif first.isalpha() and (hint := nearest(first, COMMANDS)) and not os.path.lexists(first):
        raise UsageError(f"{first}: no such command or input{hint}")
    else:
        command = "mount"
    module = importlib.import_module(f"vfs.cli.{command}")
    # A command whose arguments argparse can't take as they come has its own `parse`.
    parse = getattr(module, "parse", None)
    parser = parser_for(command)
    args = parse(parser, arguments) if parse else parser.parse_intermixed_args(arguments)
    if isinstance(getattr(args, "input", None), str):
        args.input = local_input(args.input)
    status: int = module.run(args)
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
