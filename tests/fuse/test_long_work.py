"""Nobody is stuck in a call whose answer takes long, and no work goes on for nobody."""

import os
import signal
import subprocess
import sys

import h5py
import pytest

from tests.support.mounts import is_running, mounted, runfs, wait_until
from tests.support.sharing import ask
from vfs.fuse.access.users import reader_of

# Stand-ins for a huge table and a huge reduction, which would take the CPU while they last.
SLOWED = """
import os, sys, time
from vfs.cli.main import main
from vfs.storage.blocking import long_work
from vfs.tree.files import ArrayFile

content, size = ArrayFile.content, ArrayFile.size

def work(*_):
    with long_work("Adding up", 1200) as advance:
        for _ in range(1200):
            time.sleep(0.25)  # or the waking of hundreds would take a slow machine's CPU
            advance(1)

def slow_content(self):
    if self.format.ending == ".txt":
        work()
    made = content(self)
    if self.format.ending == ".raw":
        made.read_into = made.read_view = work
    return made

ArrayFile.content = slow_content
ArrayFile.size = lambda self: work() if self.format.ending == ".txt" else size(self)
sys.exit(main())
"""

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    def mount():
        top = tmp_path_factory.mktemp("slow")
        (top / "in").mkdir()
        with h5py.File(top / "in/a.h5", "w") as file:
            file["x"] = [1, 2]
        return mounted(top / "in", top / "mnt", command=(sys.executable, "-c", SLOWED))

    with mount() as shared:
        yield shared, mount


@pytest.fixture
def start():
    started = []

    def start(mount, *command, **options):
        started.append(subprocess.Popen(command, cwd=mount.path / "a.h5.d", **options))
        wait_until(lambda: done(mount), "the work to begin")
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate(timeout=90)


def done(mount):
    return sum(work["done"] for work in ask(mount, "status")["long_work"])


def assert_goes_on(mount):
    before = done(mount)
    wait_until(lambda: done(mount) > before + 5, "more than a second of work")


@pytest.mark.parametrize(
    ("command", "number"),
    [("stat x.txt", signal.SIGINT), ("cat x.txt", signal.SIGQUIT), ("cat x.raw", signal.SIGKILL)],
)
def test_a_fatal_signal_ends_the_call_and_the_work(slow, start, command, number):
    mount, _ = slow
    process = start(mount, "env", "--default-signal", "prlimit", "--core=0", *command.split())
    (work,) = ask(mount, "status")["long_work"]
    assert (work["label"], work["total"], work["pid"]) == ("Adding up", 1200, process.pid)
    assert (mount.path / "a.h5.d/x.npy").read_bytes().startswith(b"\x93NUMPY")
    process.send_signal(number)
    assert process.wait(20) == -number
    wait_until(lambda: not done(mount), "the work to end")
    assert ask(mount, "status")["errors"] == 0


def test_a_signal_that_is_handled_or_suspends_ends_nothing(slow, start):
    mount, _ = slow
    code = "import os, signal; signal.signal(signal.SIGUSR1, print); os.stat('x.txt')"
    process = start(mount, sys.executable, "-Ic", code)
    for number in (signal.SIGUSR1, signal.SIGWINCH, signal.SIGSTOP):
        process.send_signal(number)
    assert_goes_on(mount)
    assert f"of 1,200, for pid {process.pid}\n" in runfs("status", mount.path).stdout


def test_hundreds_of_waiting_programs_hold_up_nobody(slow, start):
    mount, _ = slow
    wait_until(lambda: not done(mount), "earlier work to end", 90)
    code = "for _ in range(300): threading.Thread(target=os.stat, args=['x.txt']).start()"
    start(mount, sys.executable, "-Ic", f"import os, threading\n{code}")
    wait_until(lambda: len(ask(mount, "status")["long_work"]) == 300, "all of them to wait", 90)
    assert runfs("refresh", mount.path, timeout=90).returncode == 0  # which needs a thread


def test_a_read_outlives_whoever_opened_the_file(slow, start):
    mount, _ = slow
    wait_until(lambda: not done(mount), "earlier work to end", 90)
    script = "exec 3< x.raw; cat <&3 & echo $!"
    with (shell := start(mount, "sh", "-c", script, stdout=subprocess.PIPE)).stdout.raw as out:
        reader = int(out.readline())
    try:
        assert shell.wait(20) == 0
        assert_goes_on(mount)
    finally:
        shell.stdout = None
        os.kill(reader, signal.SIGKILL)
    wait_until(lambda: not done(mount), "the work to end")


def test_another_file_of_the_same_name_has_other_readers(tmp_path):
    (path := tmp_path / "x.raw").write_bytes(b"x")
    inode = path.stat().st_ino
    with path.open("rb"):
        assert (reader_of(b"x.raw", inode), reader_of(b"x.raw", inode + 2**40)) == (os.getpid(), 0)


def test_an_unmount_ends_the_work_and_the_daemon(slow, start):
    with slow[1]() as mount:
        process = start(mount, "stat", "x.txt", stderr=subprocess.PIPE, env={"LC_ALL": "C"})
        subprocess.run(["fusermount3", "-uz", mount.path], check=True, timeout=20)
        assert b"Operation canceled" in process.communicate(timeout=20)[1]
        wait_until(lambda: not is_running(mount.daemon), "the daemon to end")
