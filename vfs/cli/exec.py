"""`runfs exec` runs a program with a mount that lasts as long as the program does.

Signals are blocked and received with sigwaitinfo, not with handlers. That way the program inherits
our signal dispositions unchanged, and we can see which signals came from the terminal: the program
has received those already.
"""

import argparse
import contextlib
import errno
import os
import select
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Iterable
from functools import partial
from typing import NoReturn

from vfs.base.errors import RunfsError, UsageError, cause_of, one_line
from vfs.base.linux import libc
from vfs.base.mounts import FS_TYPE, all_mounts, canonical, detach, mount_at
from vfs.base.options import Options
from vfs.cli.daemon import Daemon, close_all_but, to_null
from vfs.cli.flags import input_with_options
from vfs.cli.main import reporting
from vfs.cli.mount import check_fuse, mount_and_serve
from vfs.cli.mountpoint import clear_if_dead
from vfs.cli.opening import add_input

_FROM_KEYBOARD = {signal.SIGINT, signal.SIGQUIT}
_STOPPING = _FROM_KEYBOARD | {signal.SIGTERM, signal.SIGHUP}
_PASSED_ON = _STOPPING | {signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGXCPU}
_AWAITED = _PASSED_ON | {signal.SIGCHLD}
_PR_SET_PDEATHSIG = 1
_CANNOT_RUN, _NOT_FOUND = 126, 127
_PREFIX = "runfs-exec-"
_GRACE_SECONDS = 2.0  # for the daemon to end by itself
_PR_SET_CHILD_SUBREAPER = 36
_MAX_PATH = 4096


def define(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] INPUT -- PROGRAM [ARG ...]"
    parser.epilog = (
        "Each {} in an ARG is replaced by the path of the mount, which is also in $RUNFS_MOUNT. "
        "Write {{}} to pass a literal {}."
    )
    parser.add_argument(
        "--at", metavar="DIR", help="mount on this existing directory instead of a temporary one"
    )
    add_input(parser, mounts=True)
    parser.set_defaults(run=_run, parse=_parse)


def _parse(parser: argparse.ArgumentParser, arguments: list[str]) -> argparse.Namespace:
    """Parse the arguments before `--`, and keep the rest as the program's command line."""
    end = arguments.index("--") if "--" in arguments else len(arguments)
    program = arguments[end + 1 :]
    wants_help = "-h" in arguments or "--help" in arguments
    if not program and not wants_help:
        raise UsageError("give the program after --: runfs exec INPUT -- PROGRAM ARG...")
    args = parser.parse_intermixed_args(arguments[:end])
    args.program = program
    return args


def _run(args: argparse.Namespace) -> int:
    input, options = input_with_options(args.input, args.settings)
    at = None if args.at is None else canonical(args.at)
    check_fuse()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    keeper = _Keeper(input, at, options)
    try:
        status = _run_when_mounted(keeper, args.program, mask)
    finally:
        failure = keeper.finish()
    if status == -signal.SIGINT:
        # A shell ends its loop only for a child that Ctrl-C killed.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT})
        signal.raise_signal(signal.SIGINT)
    if status < 0:
        return 128 - status
    return status or failure


def _run_when_mounted(keeper: "_Keeper", program: list[str], mask: Iterable[int]) -> int:
    """Wait for the mount, run the program and return its exit status.

    The result is -N if signal N killed the program, or interrupted the wait for the mount.
    """
    while (mountpoint := keeper.mountpoint()) is None:
        number = signal.sigwaitinfo(_AWAITED).si_signo
        if number in _STOPPING and signal.getsignal(number) != signal.SIG_IGN:
            return -number
    if not mountpoint:
        return 0  # mounting failed, and the keeper's exit status will say so
    parent = os.getpid()
    pid = os.fork()
    if pid == 0:
        try:
            libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
            if os.getppid() == parent:
                _exec_program([_filled_in(word, mountpoint) for word in program], mountpoint, mask)
        finally:
            os._exit(_CANNOT_RUN)
    while True:
        sent = signal.sigwaitinfo(_AWAITED)
        if sent.si_signo == signal.SIGCHLD:
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status)
        elif sent.si_pid != pid and not _is_from_terminal(sent):
            os.kill(pid, sent.si_signo)


def _is_from_terminal(sent: signal.struct_siginfo) -> bool:
    """Return whether a key such as Ctrl-C caused a signal, which the program then also got."""
    return sent.si_signo in _FROM_KEYBOARD and sent.si_code > 0  # positive: sent by the kernel


def _filled_in(word: str, mountpoint: str) -> str:
    """Replace each {} in an argument by the mount point, and each {{}} by {}."""
    pieces = [piece.replace("{}", mountpoint) for piece in word.split("{{}}")]
    return "{}".join(pieces)


def _exec_program(program: list[str], mountpoint: str, mask: Iterable[int]) -> NoReturn:
    """Replace this process by the program, with the environment and signals we were given."""
    # os.environ won't do, because Python adds LC_CTYPE to it in the C locale.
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


class _Keeper:
    """A process that holds the mount, and cleans up even if we are killed.

    It runs in its own session, makes the directory and starts the daemon. Once mounted, it sends
    the path over a socket and wakes its owner with SIGCHLD. It cleans up when that socket closes.

    The keeper and the daemon inherit the owner's blocked signals, so a signal sent to a whole job
    leaves the mount up. Create the keeper before starting any thread, because it forks.
    """

    def __init__(self, input: str, at: str | None, options: Options) -> None:
        self._channel, theirs = socket.socketpair()
        owner = os.getpid()
        self.pid = os.fork()
        if self.pid == 0:
            status = 1
            try:
                os.setsid()
                close_all_but(theirs.fileno())
                to_null(0, 1)
                status = reporting(partial(_keep, theirs, owner, input, at, options))
            finally:
                os._exit(status)
        theirs.close()

    def mountpoint(self) -> str | None:
        """Return the mount's path, None if it isn't ready yet, or "" if mounting failed."""
        try:
            return os.fsdecode(self._channel.recv(_MAX_PATH, socket.MSG_DONTWAIT))
        except BlockingIOError:
            return None

    def finish(self) -> int:
        """Tell the keeper to clean up, wait until it has, and return its exit status."""
        self._channel.close()
        return abs(os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1]))


def _keep(channel: socket.socket, owner: int, input: str, at: str | None, options: Options) -> int:
    """Do the keeper's work: mount, report the path, wait for the owner to finish, and clean up."""
    libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # to wait for the workers too
    mountpoint = at or os.path.realpath(tempfile.mkdtemp(prefix=_PREFIX))
    os.chdir("/")
    with contextlib.ExitStack() as undo:
        if not at:
            undo.callback(_remove, mountpoint)
        undo.callback(clear_if_dead, mountpoint, _GRACE_SECONDS)
        # This runs first, because a killed daemon's fusermount3 may still be about to mount.
        undo.callback(_reap_all, _GRACE_SECONDS)
        daemon = Daemon(partial(mount_and_serve, input, mountpoint, options, share=False))
        readable, _, _ = select.select([channel.fileno(), daemon.ready_pipe], [], [])
        if channel.fileno() in readable:  # the owner ended before the mount was ready
            _stop(daemon.pid, 0)
            return 0
        if status := daemon.wait_until_ready():
            return status
        undo.callback(_stop, daemon.pid, _GRACE_SECONDS)
        ours = mount_at(mountpoint)
        with contextlib.suppress(OSError):  # the owner may be gone already
            channel.sendall(os.fsencode(mountpoint))
            os.kill(owner, signal.SIGCHLD)
            if not at:
                _clear_abandoned(os.path.dirname(mountpoint))
            channel.recv(1)
        if ours and mount_at(mountpoint) == ours:
            detach(mountpoint)
    return 0


def _stop(pid: int, grace: float) -> None:
    """Wait for the daemon to end, and kill it after the grace period.

    It would never end by itself while a child of the program still holds a file open.
    """
    deadline = time.monotonic() + grace
    while not os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        if time.monotonic() >= deadline:
            os.kill(pid, signal.SIGKILL)
            break
        time.sleep(0.005)
    os.waitpid(pid, 0)


def _reap_all(timeout: float) -> None:
    """Wait until all child processes have ended, or the time is up."""
    deadline = time.monotonic() + timeout
    with contextlib.suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(0.005)


def _remove(directory: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.rmdir(directory)


def _clear_abandoned(directory: str) -> None:
    """Remove dead mounts left by this user's earlier jobs, whose processes were all killed."""
    for mount in all_mounts():
        is_ours = mount.fs_type == FS_TYPE and mount.owner == os.getuid()
        if is_ours and mount.mountpoint.startswith(os.path.join(directory, _PREFIX)):
            with contextlib.suppress(OSError, RunfsError):
                if clear_if_dead(mount.mountpoint, 0.2):
                    os.rmdir(mount.mountpoint)
