"""Each user may read through the mount just what `cat` lets them read in the input."""

import os
import random
import struct
import subprocess
import sys

import h5py
import numpy as np
import pytest

from tests.support.analysis import write_analysis
from tests.support.mounts import need_program
from tests.support.runs import write_run
from tests.support.sharing import COUNT, IMAGE, SOURCES, TRAINS, count_text
from tests.support.users import ALICE, BOB, CAROL, ROOT, TEAM, machine
from vfs.fuse.access import gate
from vfs.fuse.access.users import User, acting_as, mode_allows
from vfs.storage.permissions import is_as_open

FILE = f"r0001/{COUNT}/10010.txt"
TEXT = count_text(10010).decode()

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def host():
    with machine() as made:
        yield made


class Site:
    """A folder with a run, a split set and other files, mounted with allow_other."""

    def __init__(self, host, owner):
        self.host, self.owner = host, owner
        self.above = host.mkdir(f"{owner.name}/above", owner)
        self.elsewhere = host.mkdir(f"{owner.name}/elsewhere", owner)
        self.input = self.above / "input"
        self.first, self.second = write_run(
            self.input / "r0001", SOURCES, TRAINS, trains_per_file=3
        )
        self.second.symlink_to(self.second.rename(self.elsewhere / "moved.h5"))
        for name in ("out.h5_0", "out.h5_1", "target.h5", "secret.h5"):
            with h5py.File(self.input / name, "w") as file:
                file["x"] = np.arange(3)
        with h5py.File(self.input / "links.h5", "w") as file:
            file["open"] = h5py.ExternalLink("target.h5", "x")
            file["closed"] = h5py.ExternalLink("secret.h5", "x")
        (self.input / "private").mkdir(0o700)
        (self.input / "private/RAW-R0002-DA01-S00000.h5").write_text("damaged")
        (self.input / "secret.h5").chmod(0o600)
        for path in (self.input, *self.input.rglob("*")):
            os.chown(path, owner.uid, TEAM)
        self.mnt = host.mkdir(f"{owner.name}/mnt", owner)
        self.scratch = host.mkdir(f"{owner.name}/scratch", owner)
        self.scratch.chmod(0o1777)
        self.log = host.home(owner) / "log"
        options = ["--parts", "out.h5_{}", "--split", "x:0", "--log-file", self.log]
        options += ["-o", "allow_other", "--scratch", self.scratch]
        result = host.runfs(self.input, self.mnt, *options, user=owner)
        assert result.returncode == 0, result.stderr

    def sh(self, user, script):
        return self.host.run("sh", "-c", f"cd {self.mnt}/.. && m=mnt && {script}", user=user)

    def says(self, user, script):
        result = self.sh(user, script)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def assert_kept_out(self, user):
        """Of the run, after its owner has had all of this cached."""
        paths = [FILE, f".as/npy/{FILE}", "r0001/run.json", f"r0001/{COUNT}", "r0001/SA1"]
        paths += ["r0001/by-train/10010", "r0001/no-such-source"]
        script = "".join(f"stat -c %s $m/{path}; " for path in paths) + f"cat $m/{FILE}"
        assert self.says(self.owner, script).endswith(TEXT)
        result = self.sh(user, f"ls $m/r0001 2>&- | grep -v h5; {script}")
        assert result.stdout == ""
        assert result.stderr.count("Permission denied") == len(paths) + 1, result.stderr


@pytest.fixture(scope="module", params=[ROOT, ALICE], ids=lambda user: user.name)
def site(host, request):
    made = Site(host, request.param)
    yield made
    assert "Traceback" not in made.log.read_text()


@pytest.mark.parametrize("which", ["first", "second", "above", "elsewhere"])
def test_modes_and_groups_count_at_once(site, which):
    path = getattr(site, which)
    mode = path.stat().st_mode
    os.chown(path, site.owner.uid, TEAM)
    assert site.says(CAROL, f"cat $m/{FILE}") == TEXT
    path.chmod(mode & ~0o007)
    try:
        site.assert_kept_out(CAROL)
        assert site.says(BOB, f"cat $m/{FILE}") == TEXT
    finally:
        path.chmod(mode)


def test_acls_count_at_once(site):
    setfacl = need_program("setfacl")
    subprocess.run([setfacl, "-m", f"o::-,u:{CAROL.uid}:r,u:{BOB.uid}:-", site.first], check=True)
    try:
        assert site.says(CAROL, f"cat $m/{FILE}") == TEXT
        site.assert_kept_out(BOB)
    finally:
        subprocess.run([setfacl, "--set", "u::rw,g::r,o::r", site.first], check=True)


def test_a_set_needs_all_its_parts(site):
    assert "out.h5" in site.says(CAROL, "cat $m/README.txt $m/out.h5 >/dev/null; ls $m").split()
    (site.input / "out.h5_1").chmod(0o640)
    try:
        assert "out.h5" not in site.says(CAROL, "ls $m")
        for name in ("out.h5", "out.h5.d/x.txt", "out.h5.json", "out.h5_1", "README.txt"):
            assert "Permission denied" in site.sh(CAROL, f"cat $m/{name}").stderr
        assert site.says(CAROL, f"cat $m/{FILE}") == TEXT
    finally:
        (site.input / "out.h5_1").chmod(0o644)


def test_a_link_gives_no_more_than_its_target(site):
    assert site.says(CAROL, "cat $m/links.h5.d/open.txt").split() == ["0", "1", "2"]
    assert site.sh(CAROL, "cat $m/links.h5.d/closed.txt $m/secret.h5").stdout == ""
    (site.input / "target.h5").chmod(0o600)
    assert "Permission denied" in site.sh(CAROL, "cat $m/links.h5.d/open.txt").stderr


def test_problems_and_control_are_not_for_all(site):
    assert "R0002" in site.says(site.owner, "ls $m/private >/dev/null; cat $m/problems.txt")
    assert "R0002" not in site.says(CAROL, "cat $m/problems.txt $m/.as/npy/problems.txt")
    assert "Permission denied" in site.sh(CAROL, "ls $m/private").stderr
    assert site.sh(CAROL, "cat $m/.runfs-status $m/.runfs-refresh").stderr.count("denied") == 2
    assert '"pid"' in site.says(ROOT, "cat $m/.runfs-status")


def test_scratch_files_belong_to_their_creator(site):
    here, real = f"$m/r0001/{IMAGE}", site.scratch / "r0001" / IMAGE
    author = BOB if site.owner is ROOT else site.owner
    site.says(author, f"cd {here}; echo a > 10010.edf; mkdir d; umask 077; echo b > mine")
    owners = {(path.stat().st_uid, path.stat().st_gid) for path in real.iterdir()}
    assert owners == {(author.uid, author.uid)}
    assert site.says(CAROL, f"cat {here}/10010.edf") == "a\n"
    for script in (
        "cat mine", "echo c >> 10010.edf", "rm -f 10010.edf", "mv mine ours", "chmod 666 mine",
        "touch d/new", "touch -d 2001-01-01 mine", f"chown {CAROL.uid} mine", "test -r mine",
    ):  # fmt: skip
        assert site.sh(CAROL, f"cd {here} || exit 0; {script}").returncode, script
    assert (real / "10010.edf").read_text() + (real / "mine").read_text() == "a\nb\n"
    # Only root can give a file to another user.
    assert (site.sh(CAROL, f"touch {here}/hers").returncode == 0) == (site.owner is ROOT)


def test_scratch_shows_no_closed_data_and_changes_no_other_users(site):
    if site.owner is ROOT:
        site.says(BOB, f"echo >> $m/r0001/{COUNT}/10011.raw")
        copy = site.scratch / "r0001" / COUNT / "10011.raw"
        assert copy.stat().st_size == 9
        for script in (f"cat {copy}", f"ls {site.scratch}/r0001"):
            assert "Permission denied" in site.sh(CAROL, script).stderr
        assert "10011.raw" in site.says(BOB, f"ls $m/r0001/{COUNT}")
        assert "10011.raw" not in site.says(CAROL, f"ls $m/r0001/{COUNT}; cat $m/problems.txt")
        for user, size in ((BOB, 9), (CAROL, 8), (ROOT, 8), (BOB, 9)):
            assert site.says(user, f"cat $m/r0001/{COUNT}/10011.raw | wc -c") == f"{size}\n"

    site.says(site.owner, f"echo for all > $m/r0001/{COUNT}/10013.raw")
    assert site.says(CAROL, f"cat $m/r0001/{COUNT}/10013.raw") == "for all\n"
    read = "cat $m/out.h5.d/x.csv"
    data = site.says(BOB, read)
    site.says(CAROL, f"cd {site.scratch}; mkdir out.h5.d; echo planted > out.h5.d/x.csv")
    assert site.says(CAROL, read) == "planted\n"
    assert site.says(BOB, read) == site.says(site.owner, read) == data


def test_a_users_mapped_pages_are_not_anothers(site):
    path = site.mnt / "r0001" / COUNT / "10012.raw"
    code = (
        "import mmap, sys; file = open(sys.argv[1], 'r+b'); view = mmap.mmap(file.fileno(), 0);"
        "view[:] = b'12345678'; print(flush=True); sys.stdin.read()"
    )
    command = site.host.command(sys.executable, "-c", code, path)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline()
        assert site.says(CAROL, f"od -An -td8 {path}").split() == count_text(10012).decode().split()


def test_without_allow_other_only_the_owner_gets_in(host):
    run, mnt = host.mkdir("own/run"), host.mkdir("own/mnt", ALICE)
    write_run(run, SOURCES, TRAINS)
    assert host.runfs(run, mnt, user=ALICE).returncode == 0
    assert host.run("cat", mnt / COUNT / "10010.txt", user=ALICE).stdout == TEXT
    assert "Permission denied" in host.run("cat", mnt / COUNT / "10010.txt", user=BOB).stderr


def test_a_run_at_the_top_of_a_read_only_mount(host):
    run, mnt = host.mkdir("top/run"), host.mkdir("top/mnt")
    first, _ = write_run(run, SOURCES, TRAINS, trains_per_file=3)
    log = run.parent / "log"
    assert host.runfs(run, mnt, "-o", "allow_other", "--log-file", log).returncode == 0
    names = f"README.txt run.json problems.txt .as/npy/trains.csv {COUNT}/10015.txt"
    look = ("sh", "-c", f"ls {mnt}; cd {mnt} && cat {names}")
    assert host.run(*look, user=CAROL).stderr == ""
    first.chmod(0o600)
    assert host.run(*look, user=CAROL).stdout == ""
    for name in names.split():
        assert "Permission denied" in host.run("stat", mnt / name, user=CAROL).stderr

    # An open file takes the place of the closed one, whose bytes the kernel still has.
    assert host.run("cat", mnt / COUNT / "10010.txt").stdout == TEXT
    write_run(run.parent, SOURCES, TRAINS[:3])[0].rename(first)
    assert "Permission denied" in host.run("cat", mnt / COUNT / "10010.txt", user=CAROL).stderr
    assert log.read_text().count(f"{first}: its permissions deny user {CAROL.uid}") == 1
    assert log.read_text().count(f"{first}: replaced or removed") == 1
    assert host.runfs("refresh", mnt, user=CAROL).returncode == 1
    assert host.runfs("refresh", mnt).returncode == 0
    assert host.run("cat", mnt / COUNT / "10010.txt", user=CAROL).stdout == TEXT


def test_modes_and_acls_are_judged_as_the_kernel_does(host):
    rng, directory = random.Random(5), host.mkdir("acls")
    users = [User(each.uid, each.uid, each.groups) for each in (ALICE, BOB, CAROL)]
    names = [f"u:{BOB.uid}", f"u:{CAROL.uid}", f"g:{TEAM}", f"g:{CAROL.uid}", "m:"]
    seen = set()
    for number in range(60):
        path = directory / str(number)
        path.touch()
        path.chmod(rng.randrange(0o1000))
        os.chown(path, rng.choice([0, ALICE.uid]), rng.choice([0, TEAM, CAROL.uid]))
        if entries := [f"{n}:{rng.randrange(8)}" for n in rng.sample(names, rng.randrange(4))]:
            subprocess.run([need_program("setfacl"), "-m", ",".join(entries), path], check=True)
        for user in users:
            try:
                with acting_as(user):
                    allowed = path.read_bytes() == b""
            except PermissionError:
                allowed = False
            assert mode_allows(user, str(path), os.R_OK) == allowed, (user, entries)
            seen.add(allowed)
    assert seen == {True, False}


def nfs4_acl(text):
    """As the Linux client gives it, from entries as nfs4_setfacl takes them."""
    acl = struct.pack(">I", len(text.split()))
    for kind, flags, who, rights in (entry.split(":") for entry in text.split()):
        bits = sum({"r": 1, "w": 2, "a": 4, "x": 0x20, "t": 0x80}[right] for right in rights)
        flag_bits = sum({"f": 1, "i": 8, "g": 0x40}[flag] for flag in flags)
        acl += struct.pack(">4I", "ADU".index(kind), flag_bits, bits, len(who))
        acl += who.encode().ljust(-(-len(who) // 4) * 4, b"\0")
    return acl


@pytest.mark.parametrize(
    ("acl", "for_member", "for_other"),
    [
        ("A::OWNER@:rwat A::GROUP@:rt A::EVERYONE@:rt", "", ""),
        ("A::OWNER@:rwat A:g:GROUP@:rt A::EVERYONE@:t", "", "permissions deny"),
        ("A::OWNER@:rwat D:g:GROUP@:r A::EVERYONE@:rt", "permissions deny", ""),
        ("A:g:GROUP@:r D::EVERYONE@:rx A::EVERYONE@:r", "", "permissions deny"),
        ("D:fi:bob@site:r U::bob@site:r D::EVERYONE@:w A::EVERYONE@:r", "", ""),
        ("A::EVERYONE@:x A:fi:EVERYONE@:r", "permissions deny", "permissions deny"),
        ("D::bob@site:r A::EVERYONE@:r", "NFSv4 ACL names", "NFSv4 ACL names"),
    ],
)
def test_an_nfs4_acl_is_judged_unless_it_names_someone(
    tmp_path, monkeypatch, acl, for_member, for_other
):
    path, beside = tmp_path / "a.h5", tmp_path / "b.h5"
    for each in (path, beside):
        each.touch(0o644)
    acls = {(str(path), "system.nfs4_acl"): nfs4_acl(acl)}
    monkeypatch.setattr(os, "getxattr", lambda *asked: acls.get(asked, b""))
    monkeypatch.setattr(gate, "can_act_for_others", lambda: False)
    for groups, said in (((path.stat().st_gid,), for_member), ((), for_other)):
        reason = gate.refusal(User(BOB.uid, BOB.uid, groups), [gate.Need(str(path), os.R_OK)])
        assert said in reason and str(path) in reason if said else reason is None
    assert is_as_open(str(path), str(beside)) == (not for_member and not for_other)


def test_a_result_needs_all_of_its_inputs(host):
    directory, mnt = host.mkdir("analysis", ROOT), host.mkdir("analysis-mnt", ROOT)
    toml = write_analysis(directory)
    result = host.runfs(toml, mnt, "-o", "allow_other")
    assert result.returncode == 0, result.stderr
    names = ["curve.csv", "signal/1000.txt", "signal.frames/00000001.raw", "roi@max.txt", "x.csv"]
    script = "; ".join(f"cat {mnt}/alias/{name} >/dev/null && echo {name}" for name in names)

    def readable():
        return host.run("sh", "-c", script, user=CAROL).stdout.split()

    assert readable() == names
    for path in (directory / "flat.npy", *directory.glob("raw/r0041/*"), directory / "raw/r0041"):
        mode = path.stat().st_mode
        path.chmod(mode & 0o700)
        assert readable() == ["x.csv"]
        path.chmod(mode)
    toml.chmod(0o600)
    assert readable() == []
