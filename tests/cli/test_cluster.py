"""mount(8), fstab, systemd and syslog, on a private machine, as root and as an ordinary user."""

import json
import os
import shutil
import socket
import subprocess

import pytest

from tests.support.mounts import is_running, need_program, wait_until
from tests.support.small_run import FILE, TEXT, assert_one_line, write_small_run
from tests.support.users import ALICE, BOB, ROOT, machine

ODD = "a b\tc,d\\e\\040#f'g\"h\ni é,user,,%n$HOME"
GENERATOR = "/lib/systemd/system-generators/systemd-fstab-generator"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    with machine() as made:
        made.input = made.copy(write_small_run(tmp_path_factory.mktemp("run")), "run")
        result = made.runfs("install")
        assert result.returncode == 0, result.stderr
        yield made


@pytest.fixture
def m(installed):
    yield installed
    installed.clear()


@pytest.fixture
def mnt(m, request):
    return m.mkdir(request.node.name, ALICE)


@pytest.fixture(params=["mount.runfs", "mount.fuse3"])
def either_helper(m, request):
    """Without our helper for fuse.runfs, libfuse's runs `runfs` through a shell."""
    link, aside = m.path("/sbin/mount.fuse.runfs"), m.path("/sbin/aside")
    if request.param == "mount.fuse3":
        link.rename(aside)
    yield
    if request.param == "mount.fuse3":
        aside.rename(link)


def ok(result):
    assert result.returncode == 0, result.stderr
    return result.stdout


def assert_reads_and_unmounts(m, mountpoint, user=ROOT):
    assert m.mounts() == [str(mountpoint)]
    assert ok(m.run("cat", mountpoint / FILE, user=user)) == TEXT
    ok(m.run("umount", mountpoint, user=user))
    assert m.mounts() == []
    wait_until(lambda: not m.processes(), "the daemon to end")


def test_mount_with_generic_options_and_no_environment(m, mnt, either_helper):
    generic = "defaults,_netdev,nofail,noauto,user,hard,intr,rw,x-systemd.automount,comment=x"
    options = f'{generic},trains="10000,10002",format=txt,raw,max_open_files=9'
    ok(m.run("/bin/mount", "-t", "fuse.runfs", "-o", options, f":{m.input}", mnt, env={}))
    listed = ok(m.run("ls", (mnt / FILE).parent)).split()
    assert listed == ["10000.raw", "10000.txt", "10002.raw", "10002.txt"]
    shown = [str(m.input), "fuse.runfs"]
    assert ok(m.run("findmnt", "-no", "SOURCE,FSTYPE", mnt)).split() == shown
    assert ok(m.run("df", "--output=source,fstype", mnt)).split()[2:] == shown
    assert_reads_and_unmounts(m, mnt)


def test_the_helper_follows_mount_8(m, mnt):
    def mount(*arguments, input=m.input):
        return m.run("/bin/mount", "-t", "runfs", input, mnt, *arguments, env={})

    assert_one_line(mount("-o", "alow_other"), 1, "did you mean allow_other")
    assert_one_line(mount("-r", "-o", "scratch=/run/scratch"), 1, "ro forbids")
    assert_one_line(mount(input="server:/data"), 1, "mount that filesystem first")
    assert_one_line(mount(input=m.directory / "absent"), 32, "absent")
    ok(mount("-f"))
    ok(m.run("mount", "-f", "-t", "fuse.runfs", m.input, mnt))
    assert m.mounts() == []
    assert "mounted on" in ok(mount("-snv", "-o", "vers=4.1"))
    ok(mount())
    assert_one_line(mount("-o", "remount"), 1, "can't be remounted")
    assert_reads_and_unmounts(m, mnt)


def test_mounting_in_another_namespace(m, mnt):
    command = m.command("unshare", "--mount", "sh", "-c", "echo; read _")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        ok(m.run("mount", "-N", other.pid, "-t", "runfs", "-o", "format=txt,npy", m.input, mnt))
        inside = ("nsenter", "-m", "-t", other.pid)
        try:
            assert m.mounts() == []
            assert ok(m.run(*inside, "cat", mnt / FILE)) == TEXT
        finally:
            ok(m.run(*inside, "umount", mnt))


def test_an_fstab_line_carries_any_name_through_mount(m, mnt, either_helper):
    input, mountpoint = m.copy(m.input, f"{mnt.name}/in{ODD}"), m.mkdir(mnt / f"on{ODD}")
    log, fstab = mnt / f"log{ODD}", mnt / "fstab"
    options = ("--log-file", log, "--trains", "10000,10002-10003", "--select", "SA1/*")
    line = ok(m.runfs("fstab", input, mountpoint, *options))
    assert line.count("\n") == 1
    assert m.path("/etc/fstab").read_text() == ""
    fstab.write_text(line)
    verified = m.run("findmnt", "--verify", "--tab-file", fstab)
    assert verified.returncode == 0, verified.stdout
    for _ in range(2):
        ok(m.run("mount", "-T", fstab, "-a"))
    assert "mounted" in log.read_text()
    assert len(ok(m.run("ls", (mountpoint / FILE).parent)).split()) == 3
    shown = json.loads(ok(m.run("findmnt", "-J", "-t", "fuse.runfs")))["filesystems"]
    assert [entry["source"] for entry in shown] == [str(input)]
    assert_reads_and_unmounts(m, mountpoint)


def test_a_user_mounts_what_fstab_allows(m, mnt, either_helper):
    m.path("/etc/fstab").write_text(ok(m.runfs("fstab", m.input, mnt, "-o", "user,noauto")))
    try:
        ok(m.run("mount", mnt, user=ALICE))
        assert {process.uids().real for process in m.processes()} == {ALICE.uid}
        assert "Permission denied" in m.run("ls", mnt, user=BOB).stderr
        assert_one_line(m.runfs(m.input, mnt, user=BOB), 1, "busy", "another user")
        assert_one_line(m.runfs("unmount", mnt, user=BOB), 1, "mounted by another user")
        assert_reads_and_unmounts(m, mnt, ALICE)
    finally:
        m.path("/etc/fstab").write_text("")


def test_root_mounts_as_a_user(m, mnt):
    ok(m.run("mount", "-t", "runfs", "-o", "setuid=alice", m.input, mnt))
    assert {process.uids().real for process in m.processes()} == {ALICE.uid}
    assert_reads_and_unmounts(m, mnt, ALICE)


def test_a_user_recovers_from_a_killed_daemon(m, mnt):
    ok(m.runfs(m.input, mnt, user=ALICE, env={}))
    for process in (killed := m.processes()):
        process.suspend()
    for process in killed:
        process.kill()
    wait_until(lambda: not any(map(is_running, killed)), "the kill")
    assert m.mounts() == [str(mnt)]
    ok(m.runfs(m.input, mnt, user=ALICE))
    assert_reads_and_unmounts(m, mnt, ALICE)


def test_a_users_exec_leaves_nothing_when_killed(m, mnt):
    script = f'cat "$RUNFS_MOUNT/{FILE}"; kill -KILL $PPID'
    # As in a conda environment, the first fusermount3 on PATH has no privilege.
    shutil.copyfile(need_program("fusermount3"), m.bin / "fusermount3")
    (m.bin / "fusermount3").chmod(0o755)
    options = {"user": ALICE, "env": {"TMPDIR": mnt, "PATH": f"{m.bin}:{os.defpath}"}}
    result = m.runfs("exec", m.input, "--", "sh", "-c", script, **options)
    assert (result.returncode, result.stdout) == (-9, TEXT)
    wait_until(lambda: not (m.mounts() or m.processes() or os.listdir(mnt)), "the cleanup")


def test_what_a_user_may_not_do_is_one_line(m, mnt):
    closed = m.copy(m.input, "closed")
    closed.chmod(0o700)
    assert_one_line(m.runfs(closed, mnt, user=ALICE), 1, closed, "Permission denied", "ask its")
    assert_one_line(m.runfs(m.input, mnt, user=BOB), 1, mnt, "not writable")
    assert_one_line(m.runfs("install", user=ALICE), 1, "--prefix")
    device, aside = m.path("/dev/fuse"), m.path("/dev/aside")
    device.chmod(0o600)
    try:
        assert_one_line(m.runfs(m.input, mnt, user=ALICE), 1, "/dev/fuse", "administrator")
    finally:
        device.chmod(0o666)
    device.rename(aside)
    try:
        assert_one_line(m.runfs(m.input, mnt), 1, "/dev/fuse", "load the fuse module")
    finally:
        aside.rename(device)


def test_mounting_without_the_capability_says_what_a_container_needs(m, mnt):
    result = m.run("setpriv", "--bounding-set=-sys_admin", m.bin / "runfs", m.input, mnt)
    assert_one_line(result, 1, "Operation not permitted", "SYS_ADMIN")


def test_the_log_goes_to_syslog(m, mnt):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as syslog:
        syslog.bind(str(m.path("/dev/log")))
        try:
            syslog.settimeout(20)
            ok(m.run("mount", "-t", "runfs", m.input, mnt))
            said = syslog.recv(4096).decode()
            assert said.startswith("<30>runfs[")  # daemon.info
            assert said.endswith(f"]: mounted {m.input} at {mnt}")
            assert_reads_and_unmounts(m, mnt)
            assert syslog.recv(4096).decode().endswith(f"unmounted {mnt}")
        finally:
            m.path("/dev/log").unlink()


def test_systemd_orders_the_mount_after_the_inputs_filesystem(m, mnt):
    need_program("systemd-analyze")
    lines = [
        "server:/export /data/big\\040disk nfs defaults 0 0\n",
        ok(m.runfs("fstab", "/data/big disk/r 100%", "/mnt/plain", "--wait", "2m")),
        ok(m.runfs("fstab", "/data/r0042", "/mnt/auto", "-o", "x-systemd.automount")),
        ok(m.runfs("fstab", "/data/big disk/r,1", "/mnt/é x", "--log-file", f"/var/log/{ODD}")),
    ]
    (fstab := mnt / "fstab").write_text("".join(lines))
    units = m.mkdir(mnt / "units")
    environment = {"SYSTEMD_FSTAB": fstab, "SYSTEMD_LOG_TARGET": "console"}
    generated = m.run(GENERATOR, units, units, units, env=environment)
    assert (generated.returncode, generated.stderr) == (0, "")
    ours = sorted(units.glob("mnt-*mount"))
    assert len(ours) == 4
    assert (units / "remote-fs.target.wants/mnt-plain.mount").is_symlink()  # wanted, not required

    def verify(*units_to_check, **variables):
        variables["SYSTEMD_UNIT_PATH"] = f"{units}:"
        return m.run("systemd-analyze", "verify", "--man=no", *units_to_check, env=variables)

    verified = verify(*(unit.name for unit in ours))
    assert verified.returncode == 0, verified.stderr
    assert "mnt-" not in verified.stderr
    # At this level it prints each unit as systemd understands it.
    dump = ok(verify("mnt-plain.mount", SYSTEMD_LOG_LEVEL="debug"))
    assert r"After: data-big\x20disk.mount" in dump
    assert "RequiresMountsFor: /data/big disk/r 100% " in dump
    assert "TimeoutSec: 3min 30s" in dump
