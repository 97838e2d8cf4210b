import errno
import mmap
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import h5py
import pytest

from tests.support.mounts import wait_until
from tests.support.runs import write_run
from tests.support.sharing import COUNT, IMAGE, XGM, ask, count_text, image_bytes


def test_a_plain_mount_is_read_only(run, mount):
    top = mount(run).path
    file = top / COUNT / "10010.txt"
    for change in (
        lambda: file.open("r+b"),
        lambda: os.open(file, os.O_RDONLY | os.O_TRUNC),
        lambda: (top / "new").touch(),
        lambda: (top / "new").mkdir(),
        lambda: (top / "new").symlink_to("SA1"),
        lambda: file.rename(top / "new"),
        lambda: file.chmod(0o666),
        lambda: os.utime(file),
        lambda: os.truncate(file, 0),
        lambda: os.setxattr(file, "user.x", b"1"),
        file.unlink,
    ):
        with pytest.raises(OSError) as caught:
            change()
        assert caught.value.errno == errno.EROFS
    assert os.statvfs(top).f_flag & os.ST_RDONLY
    with file.open("rb") as opened:
        os.fsync(opened.fileno())
        assert opened.read() == count_text(10010)


def by_sendfile(source, copy):
    with source.open("rb") as file, copy.open("wb") as out:
        while os.sendfile(out.fileno(), file.fileno(), None, 2**20):
            pass


def by_mmap(source, copy):
    with source.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as view:
        copy.write_bytes(view[:100])


def test_files_copied_while_ls_runs_come_out_whole(tmp_path, mount):
    trains = range(10000, 10240)
    write_run(tmp_path / "run", [XGM], trains)
    directory, copies = mount(tmp_path / "run").path / COUNT, tmp_path / "copies"
    copies.mkdir()
    done, listings = threading.Event(), []

    def keep_listing():
        while not done.is_set():
            listing = subprocess.run(["ls", "-f", directory], capture_output=True, timeout=60)
            listings.append(len(listing.stdout.split()))

    lister = threading.Thread(target=keep_listing)
    lister.start()
    try:
        names = [f"{train}.txt" for train in trains]
        subprocess.run(["cp", *names[::3], copies], cwd=directory, check=True, timeout=60)
        for copy, some in ((by_sendfile, names[1::3]), (by_mmap, names[2::3])):
            for name in some:
                copy(directory / name, copies / name)
    finally:
        done.set()
        lister.join(60)
    assert set(listings) == {len(trains) + 2}
    assert [(copies / name).read_bytes() for name in names] == list(map(count_text, trains))


def test_inodes_are_bounded_and_keep_their_numbers(tmp_path, mount):
    write_run(tmp_path / "run", [XGM], range(10000, 10600))
    script = "import vfs.fuse.inodes as i, vfs.cli.main as m; i._MAX_INODES = 50; exit(m.main())"
    m = mount(tmp_path / "run", command=(sys.executable, "-c", script))
    paths = [m.path / COUNT / f"{train}.npy" for train in range(10000, 10600)]
    numbers = [path.stat().st_ino for path in paths]
    wait_until(lambda: ask(m, "status")["inodes"] < 300, "the kernel to forget")
    assert len(set(numbers)) == len(paths)
    assert [path.stat().st_ino for path in paths] == numbers


WITH_BUGS = """
import gc, sys
from vfs.cli.main import main
from vfs.base.errors import InputError
from vfs.fuse.status import Status
from vfs.storage.blocking import require_worker_thread
from vfs.tree.files import ArrayFile
from vfs.tree.snapshot import Snapshot
from vfs.tree.directories import KeyDirectory

lookup, content, status = KeyDirectory.lookup, ArrayFile.content, Status._describe

def faulty_lookup(self, name):
    if name == "10011.tif":
        1 / 0
    if name == "10012.txt":
        raise InputError("somewhere.h5", "damaged")
    return lookup(self, name)

def faulty_content(self):
    made = content(self)
    if self.variable.train_id == 10013:
        made.read_into = lambda *_: require_worker_thread() or [][0]
    return made

def with_trees(self):
    return status(self) | {"trees": sum(type(each) is Snapshot for each in gc.get_objects())}

KeyDirectory.lookup, ArrayFile.content = faulty_lookup, faulty_content
Status._describe = with_trees
sys.exit(main())
"""


def test_a_bug_in_one_request_is_eio_and_a_log_entry(run, mount):
    m = mount(run, command=(sys.executable, "-c", WITH_BUGS), expect_traceback=True)
    for request in (
        (m.path / IMAGE / "10011.tif").stat,
        (m.path / IMAGE / "10013.tif").read_bytes,
        (m.path / COUNT / "10012.txt").stat,
        lambda: os.listdir(m.path / IMAGE),
    ):
        with pytest.raises(OSError) as caught:
            request()
        assert caught.value.errno == errno.EIO
    for said in ("lookup request", "read request", "readdir request", "ZeroDivisionError"):
        assert said in m.log()
    assert (m.path / IMAGE / "10010.raw").read_bytes() == image_bytes(10010)
    assert ask(m, "status")["errors"] >= 4

    # What can't be looked up is still listed, and its type isn't guessed.
    entries = {entry.name: entry for entry in os.scandir(m.path / COUNT)}
    with pytest.raises(OSError, match="Input/output"):
        entries["10012.txt"].is_file()

    for _ in range(3):
        assert (m.path / COUNT / "10010.txt").read_bytes() == count_text(10010)
        ask(m, "refresh")
    assert ask(m, "status")["trees"] == 1


def test_inode32_numbers_every_kind_of_file_below_2_to_the_32(run, tmp_path, mount):
    top = mount(run, "--inode32", "--scratch", tmp_path / "dir").path
    (top / COUNT / "notes").write_text("mine")
    paths = [*top.rglob("*"), top / "by-train/10010", top / f"{IMAGE}.frames/00000001.edf"]
    numbers = {path.lstat().st_ino for path in paths}
    assert len(numbers) == len(paths) > 20
    assert max(numbers | {entry.inode() for entry in os.scandir(top / COUNT)}) < 2**32


def test_an_idle_mount_never_wakes(run, mount):
    m = mount(run)

    def switches():
        threads = Path(f"/proc/{m.pid}/task").glob("*/status")
        return [re.findall(r"ctxt_switches:.*", status.read_text()) for status in threads]

    def sleeps_through():
        before = switches()
        time.sleep(0.6)
        return switches() == before

    wait_until(sleeps_through, "the daemon to sleep")


def test_links_into_the_mount_itself_dont_keep_it_busy(run, mount):
    with h5py.File(run / "a.h5", "w") as file:
        file["x"] = [1, 2]
    m = mount(run, "--follow-external")
    (run / "merged.h5").symlink_to(m.path / "a.h5")
    (run / "by-way-of.h5").symlink_to("merged.h5")
    (run / "elsewhere.h5").symlink_to("a.h5")
    with h5py.File(run / "external.h5", "w") as file:
        file["x"] = h5py.ExternalLink(str(m.path / "a.h5"), "x")
    for _ in range(2):
        problems = ask(m, "refresh")["problems"]
        assert [line for line in problems if "a link into the mount itself" not in line] == []
        assert len(problems) == 2
        names = {name for name in os.listdir(m.path) if name.endswith(".h5")}
        assert names == {"a.h5", "elsewhere.h5", "external.h5"}
        with pytest.raises(OSError):
            (m.path / "external.h5.d/x.txt").read_bytes()
    assert f"{m.path}/a.h5, in the mount itself" in m.log()
    wait_until(lambda: ask(m, "status")["handles"] == 0, "every handle's release")


COUNTING_WAITS = """
import sys, trio
from vfs.cli.main import main
from vfs.fuse.status import Status

waits, wait_readable, status = [], trio.lowlevel.wait_readable, Status._describe
trio.lowlevel.wait_readable = lambda fd: waits.append(fd) or wait_readable(fd)
Status._describe = lambda self: status(self) | {"waits": len(waits)}
sys.exit(main())
"""


def test_a_busy_programs_requests_skip_the_scheduler(run, mount):
    m = mount(run, command=(sys.executable, "-c", COUNTING_WAITS))
    for _ in range(2000):
        os.statvfs(m.path)  # which the kernel never caches
    assert 0 < ask(m, "status")["waits"] < 1000
