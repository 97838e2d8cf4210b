"""runfs exec

Signals are blocked and taken one by one, never handled: so the program inherits exactly the
dispositions that we were given, and we can tell those that the terminal sent it anyway.
"""

import argparse
import ctypes
import errno
import os
import re
import signal
import sys
from collections.abc import Iterable
from typing import NoReturn

from vfs.cli.arguments import options_of
from vfs.cli.keeper import Keeper
from vfs.cli.mount import check_fuse
from vfs.cli.opening import add_input
from vfs.errors import UsageError, cause_of, one_line
from vfs.mounts import canonical

_FROM_KEYBOARD = {signal.SIGINT, signal.SIGQUIT}
_STOPPING = _FROM_KEYBOARD | {signal.SIGTERM, signal.SIGHUP}
_PASSED_ON = _STOPPING | {signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU}
_AWAITED = _PASSED_ON | {signal.SIGCHLD}
_PR_SET_PDEATHSIG = 1
_CANNOT_RUN, _NOT_FOUND = 126, 127


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] INPUT -- PROGRAM [ARG ...]"
    parser.epilog = "{} in an ARG, and $RUNFS_MOUNT, are the path of the mount. {{}} is a plain {}."
    parser.add_argument("--at", metavar="DIR", help="mount here, not in a temporary directory")
    add_input(parser, mounts=True)


def parse(parser: argparse.ArgumentParser, arguments: list[str]) -> argparse.Namespace:
    end = arguments.index("--") if "--" in arguments else len(arguments)
    if not arguments[end + 1 :] and not {"-h", "--help"} & set(arguments):
        raise UsageError("give the program after --: runfs exec INPUT -- PROGRAM ARG...")
    args = parser.parse_intermixed_args(arguments[:end])
    args.program = arguments[end + 1 :]
    return args


def run(args: argparse.Namespace) -> int:
    options = options_of(args)
    at = None if args.at is None else canonical(args.at)
    check_fuse()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    keeper = Keeper(os.path.abspath(args.input), at, options)
    try:
        status = _run_when_mounted(keeper, args.program, mask)
    finally:
        failure = keeper.finish()
    if status == -signal.SIGINT:
        # A shell ends its loop only for a child that Ctrl-C killed.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
        signal.raise_signal(signal.SIGINT)
    return 128 - status if status < 0 else status or failure


def _run_when_mounted(keeper: Keeper, program: list[str], mask: Iterable[int]) -> int:
    """The program's exit status, or minus the signal that ended it or the mounting."""
    while (mountpoint := keeper.mountpoint()) is None:
        number = signal.sigwaitinfo(_AWAITED).si_signo
        if number in _STOPPING and signal.getsignal(number) != signal.SIG_IGN:
            return -number
    if not mountpoint:
        return 0  # the keeper has the status
    parent = os.getpid()
    pid = os.fork()
    if pid == 0:
        try:
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
            if os.getppid() == parent:
                _become([_filled_in(word, mountpoint) for word in program], mountpoint, mask)
        finally:
            os._exit(_CANNOT_RUN)
    while True:
        sent = signal.sigwaitinfo(_AWAITED)
        if sent.si_signo == signal.SIGCHLD:
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status)
        elif sent.si_pid != pid and not (sent.si_signo in _FROM_KEYBOARD and sent.si_code > 0):
            os.kill(pid, sent.si_signo)


def _filled_in(word: str, mountpoint: str) -> str:
    return re.sub(r"\{\{\}\}|\{\}", lambda found: mountpoint if found[0] == "{}" else "{}", word)


def _become(program: list[str], mountpoint: str, mask: Iterable[int]) -> NoReturn:
    # Not os.environ, to which Python adds LC_CTYPE in the C locale.
    with open("/proc/self/environ", "rb") as given:
        pairs = [entry.partition(b"=") for entry in given.read().split(b"\0")]
    environment = {name: value for name, equals, value in pairs if name and equals}
    environment[b"RUNFS_MOUNT"] = os.fsencode(mountpoint)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
        signal.signal(number, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    try:
        try:
            os.execvpe(program[0] or "/", program, environment)
        except OSError as error:
            if error.errno != errno.ENOEXEC or not _is_text(error.filename):
                raise
            # A script with no #! line, which a shell would run.
            os.execve("/bin/sh", ["sh", error.filename, *program[1:]], environment)
    except OSError as error:
        message = one_line(f"{program[0]}: can't run it: {cause_of(error)}")
        print(f"runfs: {message}", file=sys.stderr, flush=True)
        os._exit(_NOT_FOUND if error.errno == errno.ENOENT else _CANNOT_RUN)


def _is_text(path: str) -> bool:
    with open(path, "rb") as file:
        return b"\0" not in file.read(80)
