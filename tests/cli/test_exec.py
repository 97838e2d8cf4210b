"""runfs exec: the program runs as if alone, and nothing is left behind."""

import contextlib
import os
import pty
import select
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.mounts import (
    COMMAND,
    detach,
    is_running,
    mount_points,
    need_fuse,
    runfs,
    wait_until,
)
from tests.support.small_run import FILE, TEXT, assert_one_line, write_small_run

# Says where it is mounted, and reads from the mount only once a signal has come.
HANDLER = f"""
import os, signal, sys, time
wanted = {{signal.SIGINT, signal.SIGTERM, signal.SIGUSR1}}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print(os.environ["RUNFS_MOUNT"], flush=True)
first = signal.sigtimedwait(wanted, 60).si_signo
again = signal.sigtimedwait(wanted, 0.2)
print(first, bool(again), open(os.environ["RUNFS_MOUNT"] + "/{FILE}").read(), end="", flush=True)
sys.exit(7)
"""

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return write_small_run(tmp_path_factory.mktemp("run"))


@pytest.fixture(autouse=True)
def left(tmp_path, monkeypatch):
    """Gives what exec has left behind, which must be nothing when the test ends."""
    need_fuse()
    (temporary := tmp_path / "tmp dir").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))

    def mounts():
        return [path for path in mount_points() if path.startswith(f"{tmp_path}/")]

    yield lambda: mounts() + os.listdir(temporary)
    remains = mounts() + os.listdir(temporary)
    for path in mounts():
        detach(path)
    assert not remains


@contextlib.contextmanager
def started(*arguments, **options):
    options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True} | options
    with subprocess.Popen([*COMMAND, "exec", *arguments], **options) as process:
        try:
            yield process
        finally:
            process.kill()


def whole_job(process):
    front = psutil.Process(process.pid)
    return [front, *front.children(recursive=True)]


def test_the_program_gets_the_mount_stdin_and_its_own_status(run):
    script = f'cat - "$1" "$RUNFS_MOUNT/{FILE}"; echo "$2"; exit 42'
    result = runfs("exec", run, "--", "sh", "-c", script, "-", "{}/" + FILE, "--{{}}", input="in\n")
    assert (result.returncode, result.stdout, result.stderr) == (
        42,
        f"in\n{TEXT}{TEXT}--{{}}\n",
        "",
    )


def test_environment_directory_signals_and_descriptors_are_unchanged(run, tmp_path):
    (at := tmp_path / "at").mkdir()
    script = "cat /proc/$$/environ; pwd; ls /proc/$$/fd; exec grep '^Sig[BI]' /proc/self/status"
    wrapper = ["/bin/sh", "-c", 'trap "" HUP; exec "$@" 7</dev/null', "-"]
    environment = {"ODD": "a=b\n\udcff", "PATH": os.defpath, "RUNFS_MOUNT": str(at)}

    def seen(*command):
        options = {"env": environment, "cwd": run, "errors": "surrogateescape"}
        return runfs(*command, "sh", "-c", script, command=wrapper, **options).stdout

    alone = seen()
    assert "SigIgn" in alone
    assert seen(*COMMAND, "exec", "--at", at, ".", "--") == alone
    assert at.is_dir()


def test_programs_that_cannot_run(run, tmp_path):
    assert_one_line(runfs("exec", run, "--", "no-such-program"), 127, "no-such-program")
    (script := tmp_path / "script").write_text("kill -KILL $$\n")
    assert_one_line(runfs("exec", run, "--", script), 126, script, "Permission denied")
    script.chmod(0o755)
    assert runfs("exec", run, "--", script).returncode == 128 + signal.SIGKILL


def test_no_program_runs_without_a_mount_of_its_own(run, tmp_path, mount):
    assert_one_line(runfs("exec", tmp_path / "absent", "--", "echo", "ran"), 1, "absent")
    other = mount(run)
    assert_one_line(runfs("exec", "--at", other.path, run, "--", "echo", "ran"), 1, "busy")
    assert (other.path / FILE).read_text() == TEXT


def test_a_signal_is_passed_on(run):
    with started(run, "--", sys.executable, "-c", HANDLER) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGUSR1)
        assert process.communicate(timeout=60)[0] == f"{signal.SIGUSR1:d} False {TEXT}"
        assert process.returncode == 7


def test_the_mount_outlasts_sigterm_to_every_process_of_the_job(run):
    with started(run, "--", sys.executable, "-c", HANDLER) as process:
        process.stdout.readline()
        job = whole_job(process)
        for member in job:
            member.terminate()
        assert process.communicate(timeout=60)[0].endswith(f" {TEXT}")
        assert process.returncode == 7
    assert not list(filter(is_running, job))


def test_ctrl_c_reaches_the_program_once_through_its_terminal(run):
    ours, theirs = pty.openpty()
    program = "import os; assert os.tcgetpgrp(0) == os.getpgrp()" + HANDLER
    command = ["setsid", "--ctty", *COMMAND, "exec", run, "--", sys.executable, "-c", program]
    with subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert select.select([process.stdout], [], [], 60)[0]
            process.stdout.readline()
            os.write(ours, b"\x03")
            assert process.communicate(timeout=60)[0] == f"{signal.SIGINT:d} False {TEXT}"
            assert process.returncode == 7
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


@pytest.mark.parametrize("kill", [os.kill, os.killpg])
def test_sigkill_leaves_nothing(run, left, kill):
    with started(run, "--", sys.executable, "-c", HANDLER) as process:
        assert Path(process.stdout.readline().rstrip("\n"), FILE).read_text() == TEXT
        job = whole_job(process)
        kill(process.pid, signal.SIGKILL)
        wait_until(lambda: not left() and not any(map(is_running, job)), "the cleanup")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_while_waiting_for_the_input_leaves_nothing(tmp_path, left, number):
    log = tmp_path / "log"
    with started(tmp_path / "late", "--wait=600", "--log-file", log, "--", "true") as process:
        wait_until(lambda: log.exists() and "again" in log.read_text(), "an attempt")
        job = whole_job(process)
        process.send_signal(number)
        assert process.wait(20) == -number
        wait_until(lambda: not left() and not any(map(is_running, job)), "the cleanup")


def test_the_next_job_clears_what_a_wholly_killed_one_left(run, left):
    with started(run, "--", sys.executable, "-c", HANDLER) as process:
        process.stdout.readline()
        job = whole_job(process)
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for member in job:
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.send_signal(number)
    wait_until(lambda: not any(map(is_running, job)), "the kill")
    assert len(left()) == 2
    assert runfs("exec", run, "--", "true").returncode == 0
    assert not left()
