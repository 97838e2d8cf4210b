"""Mounting and unmounting with the command itself, and what it says about bad input."""

import contextlib
import errno
import os
import re
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import psutil
import pytest

from tests.support.mounts import (
    COMMAND,
    detach,
    find_daemon,
    is_mounted,
    is_running,
    mount_points,
    need_fuse,
    need_program,
    runfs,
    wait_until,
)
from tests.support.small_run import FILE, TEXT, assert_one_line, write_small_run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return write_small_run(tmp_path_factory.mktemp("run"))


@pytest.fixture
def mnt(tmp_path):
    need_fuse()
    path = tmp_path / "mnt"
    path.mkdir()
    yield path
    for _ in range(mount_points().count(str(path))):
        detach(path)
    wait_until(lambda: not find_daemon(path), "the daemon to end")


@pytest.fixture
def start(mnt):
    with contextlib.ExitStack() as stack:

        def start(*args):
            process = subprocess.Popen([*COMMAND, *args], stderr=subprocess.PIPE, text=True)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        yield start


def test_the_mount_answers_on_return_and_detaches_while_busy(run, mnt):
    result = runfs(run.name, mnt, cwd=run.parent)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    daemon = find_daemon(run.name, mnt)
    assert daemon.cwd() == "/"
    with open(mnt / FILE) as held:
        assert runfs("unmount", f"{mnt}/").returncode == 0
        assert not is_mounted(mnt)
        assert held.read() == TEXT
    wait_until(lambda: not is_running(daemon), "the daemon to end")
    assert_one_line(runfs("unmount", mnt), 1, mnt, "not a runfs mount")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_unmounts_a_foreground_mount(run, mnt, start, number):
    process = start("mount", "-f", run, mnt)
    wait_until(lambda: is_mounted(mnt), "the mount")
    assert (mnt / FILE).read_text() == TEXT
    assert process.poll() is None
    process.send_signal(number)
    assert process.wait(20) == 0
    assert not is_mounted(mnt)
    assert process.stderr.read() == ""


def test_mounting_works_with_closed_standard_streams(run, mnt):
    subprocess.run(["sh", "-c", '"$@" <&- >&- 2>&-', "sh", *COMMAND, run, mnt], timeout=60)
    assert (mnt / FILE).read_text() == TEXT


def test_bad_input_is_one_line_from_the_daemon(mnt, tmp_path):
    assert_one_line(runfs(tmp_path / "no\nsuch", mnt), 1, r"no\nsuch", "No such file")
    (empty := tmp_path / "empty").mkdir()
    assert_one_line(runfs(empty, mnt), 1, empty, "is empty")
    (junk := empty / "RAW-R0001-DA01-S00000.h5").write_bytes(b"not HDF5")
    result = runfs(junk, mnt)
    assert result.returncode == 1
    assert str(junk) in result.stderr.splitlines()[-1]
    assert not is_mounted(mnt)


def test_a_bad_mount_point_is_one_line(run, mnt):
    assert_one_line(runfs(run, mnt / "absent"), 1, mnt / "absent", "make the mount point")
    (mnt / "file").touch()
    assert_one_line(runfs(run, mnt / "file"), 1, "not a directory")
    assert_one_line(runfs(run, run), 1, "hide the input")


def test_data_is_never_covered_and_other_files_not_silently(run, mnt, tmp_path):
    data = write_small_run(tmp_path / "above/data")
    (ocean := tmp_path / "ocean").mkdir()
    (ocean / "sst.nc.0000").touch()
    (mnt / "notes").touch()
    assert_one_line(runfs(data, mnt), 0, mnt, "not empty")
    try:
        assert_one_line(runfs(mnt, data), 1, "hide the input of the mount at", mnt)
        assert_one_line(runfs(run, data.parent), 1, "hide the input of the mount at", mnt)
        assert_one_line(runfs(data, run), 1, "hide data files")
        assert_one_line(runfs(data, ocean), 1, "hide data files such as sst.nc.0000")
    finally:
        for path in (data, data.parent, run, ocean):
            detach(path)
    assert str(data) in runfs("status", mnt / "SA1").stdout
    assert_one_line(runfs("unmount", mnt / "SA1"), 1, "but inside", mnt)


@contextlib.contextmanager
def stopped_filesystem(directory, path):
    path.mkdir()
    command = [need_program("bindfs"), "-f", "-o", "attr_timeout=0", directory, path]
    with subprocess.Popen(command) as server:
        try:
            wait_until(lambda: is_mounted(path), "bindfs")
            server.send_signal(signal.SIGSTOP)
            yield
        finally:
            server.kill()
            detach(path)


def test_an_input_that_blocks_holds_no_command_up(run, mnt, start, tmp_path):
    with stopped_filesystem(run, tmp_path / "slow"):
        given = (tmp_path / "slow", "--io-timeout", "0.3")
        commands = {
            start(*given, mnt, "--wait", "0.5", "--log-file", tmp_path / "log"): 1,
            start("exec", *given, "--", "true"): 1,
            start("fstab", *given, mnt): 0,
        }
        for process, status in commands.items():
            assert process.wait(30) == status
            assert "no answer within 0.3 s" in process.stderr.read()


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "INPUT and MOUNTPOINT"),
        (["./in"], "MOUNTPOINT"),
        (["", "mnt"], "INPUT is empty"),
        (["./in", ""], "MOUNTPOINT is empty"),
        (["./in", "mnt", "--pulsar", "1"], "--pulsar 1; see runfs mount --help"),
        (["./in", "mnt", "--skip"], "did you mean --skip-suspect"),
        (["unmuont", "mnt"], "did you mean unmount"),
        (["./in", "mnt", "--memroy", "1G"], "did you mean --memory"),
        (["./in", "mnt", "--memory", "lots"], "512M"),
        (["./in", "mnt", "-o", "max_open_file=9"], "did you mean max_open_files"),
        (["./in", "mnt", "-o", "uid=5"], "owners and modes are the input's"),
        (["./in", "mnt", "-o", "vers=4"], "input's own filesystem"),
        (["./in", "mnt", "-o", "ro,scratch=dir"], "ro forbids"),
        (["./in", "mnt", "--log-file", "in/log"], "inside the input"),
        (["server:/data", "mnt"], "mount that filesystem first"),
        (["exec", "./in", "ls"], "after --"),
    ],
)
def test_a_wrong_call_exits_2(arguments, said, mnt):
    assert_one_line(runfs(*arguments, cwd=mnt.parent), 2, said)
    assert os.listdir(mnt.parent) == ["mnt"]


def test_the_same_mount_twice_is_one_mount_and_another_is_busy(run, mnt, start, tmp_path):
    racers = [start(run, mnt, "--format", "txt") for _ in range(3)]
    assert [(racer.wait(60), racer.stderr.read()) for racer in racers] == [(0, "")] * 3
    (link := tmp_path / "link").symlink_to(run)
    assert runfs(link, f"{mnt}/", "-o", "defaults,format=txt,wait=5").returncode == 0
    assert_one_line(runfs(write_small_run(tmp_path / "other"), mnt), 1, "busy", run)
    assert_one_line(runfs(run, mnt), 1, "busy", "other options (format=txt)")
    assert mount_points().count(str(mnt)) == 1
    assert (mnt / FILE).read_text() == TEXT


def test_a_dead_mount_is_cleared(run, mnt):
    assert runfs(run, mnt).returncode == 0
    daemon = find_daemon(run, mnt)
    # Its fusermount3 first, which would otherwise clear the mount.
    for process in (*daemon.children(), daemon):
        process.kill()
        wait_until(lambda process=process: not is_running(process), "the kill")
    with pytest.raises(OSError) as raised:
        os.statvfs(mnt)
    assert raised.value.errno in (errno.ENOTCONN, errno.ECONNABORTED)
    assert runfs(run, mnt).returncode == 0
    assert mount_points().count(str(mnt)) == 1
    assert (mnt / FILE).read_text() == TEXT


def test_wait_backs_off_until_the_input_is_there(mnt, start, tmp_path):
    late, log = tmp_path / "late", tmp_path / "log"
    process = start(late, mnt, "--wait", "60", "--log-file", log)

    def delays():
        return list(map(float, re.findall(r"again in ([\d.]+) s", log.read_text())))

    wait_until(lambda: log.exists() and len(delays()) >= 3, "three attempts")
    assert delays()[2] > 1.5 * delays()[0]
    assert process.poll() is None
    # An automount lets only its caller's process group near the mount point.
    (daemon,) = psutil.Process(process.pid).children()
    assert os.getpgid(daemon.pid) == os.getpgid(process.pid)
    write_small_run(tmp_path / "staged").rename(late)
    assert process.wait(60) == 0
    assert os.getsid(daemon.pid) == daemon.pid
    assert (mnt / FILE).read_text() == TEXT


@pytest.mark.parametrize("name", ["RAW-R0001-DA01-S00000.h5", "lone.h5"])
def test_wait_outlasts_a_placeholder_and_a_file_being_copied(run, mnt, start, tmp_path, name):
    (late := tmp_path / "late").mkdir()
    (late / ".keep").touch()
    log, data = tmp_path / "log", next(run.iterdir()).read_bytes()
    process = start(late, mnt, "--wait", "60", "--log-file", log)

    def attempts():
        return log.read_text().count("trying again") if log.exists() else 0

    wait_until(attempts, "an attempt")
    (late / name).write_bytes(data[: len(data) // 2])
    before = attempts()
    wait_until(lambda: attempts() >= before + 2, "two more attempts")
    (tmp_path / "whole").write_bytes(data)
    (tmp_path / "whole").rename(late / name)
    assert (process.wait(60), process.stderr.read()) == (0, "")
    assert {"SA1", "lone.h5.d"} & set(os.listdir(mnt))


def test_wait_ends_at_its_deadline_or_on_a_signal(mnt, start, tmp_path):
    late, log = tmp_path / "late", tmp_path / "log"
    process = start(late, mnt, "--wait", "600", "--log-file", log)
    assert_one_line(runfs("late", mnt, "-o", "wait=0.3", cwd=tmp_path), 1, late, "waited 0.3 s")
    wait_until(lambda: log.exists() and "again" in log.read_text(), "an attempt")
    process.terminate()
    assert process.wait(20) == 128 + signal.SIGTERM


@pytest.mark.parametrize("arguments", [["--help"], ["./in", "absent"]])
def test_a_command_imports_no_other(arguments, tmp_path):
    code = "import sys, vfs.cli.main as m; m.main(); print(*sys.modules)"
    result = runfs(*arguments, command=(sys.executable, "-c", code), cwd=tmp_path)
    modules = set(result.stdout.splitlines()[-1].split())
    assert "vfs.cli.main" in modules
    others = {f"vfs.cli.{name}" for name in ("exec", "fstab", "browse", "manage", "check", "bench")}
    assert not modules & {*others, "numpy", "h5py", "trio"}


def test_the_install_with_no_compiler_reads_and_says_what_mounting_lacks(run, tmp_path):
    checkout = Path(__file__).parents[2]
    needed = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]["dependencies"]
    (line,) = re.findall(r"--only-binary :all: (.*)", (checkout / "docs/cluster.md").read_text())
    names = {re.match(r"[\w-]+", each)[0] for each in needed}
    assert set(line.split()) == names - {"pyfuse3", "trio"}
    code = "import sys, vfs.cli.main as m; sys.modules.update(pyfuse3=None, trio=None); "
    command = (sys.executable, "-c", code + "sys.exit(m.main())")
    assert runfs("cat", run, FILE, command=command).stdout == TEXT
    assert_one_line(runfs(run, tmp_path, command=command), 1, "needs pyfuse3", "conda-forge")


def test_an_unknown_word_fails_as_a_missing_input_does(tmp_path):
    result = runfs("info", ".", cwd=tmp_path)
    assert result.returncode == 1
    assert result.stderr.startswith("runfs: info: no such command or input; give INPUT")
