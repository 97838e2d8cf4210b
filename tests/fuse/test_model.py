"""A real mount with --scratch, driven at random beside a dictionary of what it must hold."""

import ctypes
import mmap
import os
import shutil
import struct
from collections import Counter
from typing import NamedTuple

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.support.mounts import mounted, wait_until
from tests.support.runs import expected
from tests.support.sharing import (
    COUNT,
    IMAGE,
    add_sequence,
    ask,
    count_table,
    count_text,
    image_bytes,
)
from tests.support.writers import LIVE, writer

FIRST = range(10100, 10130)  # more than one reply of a listing holds
EXTRA = {1: (10001, 10002), 2: (10201,)}  # sequence files that come and go
TRAINS = (10001, 10100, 10129, 10201)
SWMR, LOG = f"{LIVE.name}/data.image", "daq.log"  # both grow
DIRECTORIES = ("", COUNT, IMAGE)
WRITABLE = ("a", "b", f"{COUNT}/c", f"{IMAGE}/10100.npy.new", f"{COUNT}/10100.raw")
PATHS = (
    *WRITABLE,
    LOG,
    f"{SWMR}.raw",
    f"{SWMR}/20000.raw",
    f"{COUNT}.csv",
    f"{IMAGE}.raw",
    f"{IMAGE}.frames/00000001.raw",
    *(f"{COUNT}/{train}.txt" for train in TRAINS),
    *(f"{IMAGE}/{train}.raw" for train in TRAINS),
)
paths, writable = st.sampled_from(PATHS), st.sampled_from(WRITABLE)
offsets = st.integers(0, 20_000)
libc = ctypes.CDLL(None)


def entries_from(fd, offset, room):
    """Each name with its inode number and the offset after it."""
    os.lseek(fd, offset, os.SEEK_SET)
    buffer, found = ctypes.create_string_buffer(room), []
    while (length := libc.getdents64(fd, buffer, room)) > 0:
        at = 0
        while at < length:
            number, after, size = struct.unpack_from("QqH", buffer, at)
            found.append((ctypes.string_at(ctypes.byref(buffer, at + 19)).decode(), number, after))
            at += size
    assert length == 0
    return found


class Held(NamedTuple):
    path: str
    fd: int
    data: bytes
    inputs: set  # those that may change, as they were


class Mounted(RuleBasedStateMachine):
    def __init__(self, mount, run, scratch, write, written):
        super().__init__()
        self.writer, self.written = write, written
        self.mount, self.top, self.run = mount, mount.path, run
        for path in scratch.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        self.sequences = {n for n in EXTRA if self.sequence(n).exists()}
        self.own = {}
        self.numbers = {}
        self.held = []
        self.changes = Counter()
        self.take_in()

    def sequence(self, number):
        return self.run / f"RAW-R0001-DA01-S{number:05}.h5"

    def take_in(self):
        self.trains = sorted([*FIRST, *(t for n in self.sequences for t in EXTRA[n])])
        self.data = {f"{IMAGE}.raw": b"".join(map(image_bytes, self.trains))}
        self.data[f"{IMAGE}.frames/00000001.raw"] = image_bytes(self.trains[0])[: 48 * 64 * 2]
        self.data[f"{COUNT}/10100.raw"] = struct.pack("<q", int(count_text(10100)))
        self.data[f"{COUNT}.csv"] = count_table(self.trains)
        self.data[LOG] = (self.run / LOG).read_bytes()
        flushed = [expected(LIVE, "data.image", train).tobytes() for train in self.written]
        self.data[f"{SWMR}.raw"], self.data[f"{SWMR}/20000.raw"] = b"".join(flushed), flushed[0]
        for train in self.trains:
            self.data[f"{COUNT}/{train}.txt"] = count_text(train)
            self.data[f"{IMAGE}/{train}.raw"] = image_bytes(train)

    def inputs_of(self, path):
        """Those that the test changes, each with how often it has."""
        if path == LOG:
            return {(LOG, self.changes[LOG])}
        if path.startswith(SWMR) or "/101" in path:
            return set()
        return {(number, self.changes[number]) for number in self.sequences}

    def bytes_at(self, path):
        return self.own.get(path, self.data.get(path))

    @rule(path=paths)
    def look_up(self, path):
        if self.bytes_at(path) is None:
            assert not (self.top / path).exists()
            return
        status = (self.top / path).stat()
        assert status.st_size == len(self.bytes_at(path))
        if path not in WRITABLE:
            file = path, self.data[path]
            assert self.numbers.setdefault(status.st_ino, file) == file
        if "/101" in path and path not in WRITABLE:
            assert list(self.numbers.values()).count(file) == 1, "it never changed"

    @rule(path=paths, offset=offsets, length=offsets, mapped=st.booleans())
    def read(self, path, offset, length, mapped):
        if (wanted := self.bytes_at(path)) is None:
            with pytest.raises(FileNotFoundError):
                (self.top / path).open("rb")
            return
        with (self.top / path).open("rb", 0) as file:
            if mapped and wanted:
                with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as view:
                    assert view[:] == wanted
            else:
                assert os.pread(file.fileno(), length, offset) == wanted[offset : offset + length]

    @rule(directory=st.sampled_from(DIRECTORIES), at=st.integers(0, 40), room=st.integers(64, 5000))
    def list_and_resume(self, directory, at, room):
        extension = {COUNT: "txt", IMAGE: "tif"}.get(directory)
        wanted = [f"{train}.{extension}" for train in self.trains]
        if not directory:
            wanted = [
                "README.txt",
                "SA1",
                "SPB",
                "browse",
                "problems.txt",
                "run.json",
                "trains.csv",
            ]
            wanted += ["LIVE", LOG]
        wanted += [os.path.basename(p) for p in self.own if os.path.dirname(p) == directory]
        fd = os.open(self.top / directory, os.O_RDONLY)
        try:
            entries = entries_from(fd, 0, room)
            assert sorted(name for name, _, _ in entries) == sorted([".", "..", *wanted])
            at %= len(entries)
            assert entries_from(fd, entries[at][2], room) == entries[at + 1 :]
            name, number, _ = entries[max(at, 2)]
            assert os.stat(name, dir_fd=fd).st_ino == number
        finally:
            os.close(fd)

    @rule()
    def forget(self):
        """Reconfiguring a filesystem makes the kernel drop its unused names and inodes."""
        if os.geteuid() == 0:
            nosuid_nodev_remount_noatime = 2 | 4 | 32 | 1024
            assert not libc.mount(None, bytes(self.top), None, nosuid_nodev_remount_noatime, None)
            in_use = 2 + 5 * len({held.path for held in self.held}) + len(self.held)
            wait_until(lambda: ask(self.mount, "status")["inodes"] <= in_use, "forget")

    @precondition(lambda self: self.changes.total() < 5)  # as each takes a while
    @rule(
        change=st.sampled_from([*EXTRA, LOG, SWMR, "nothing"]),
        held=st.lists(st.sampled_from(PATHS[len(WRITABLE) :]), min_size=1, max_size=4),
    )
    def change_the_input_under_open_files(self, change, held):
        for path in filter(self.data.__contains__, held):
            fd = os.open(self.top / path, os.O_RDONLY)
            self.held.append(Held(path, fd, self.data[path], self.inputs_of(path)))
        if change == LOG:
            with (self.run / LOG).open("a") as log:
                print(self.changes, file=log)
        elif change == SWMR:
            self.written.append(self.written[-1] + 1)
            self.writer(f"add_train(file, LIVE, {self.written[-1]})")
        elif change in self.sequences:
            self.sequence(change).unlink()
            self.sequences.remove(change)
        elif change in EXTRA:
            add_sequence(self.run, change, EXTRA[change])
            self.sequences.add(change)
        self.changes[change] += 1
        assert "error" not in ask(self.mount, "refresh")
        self.take_in()

    @invariant()
    def what_is_held_keeps_its_bytes_while_its_input_does(self):
        for _, fd, wanted, inputs in self.held:
            assert os.fstat(fd).st_size == len(wanted)
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
            try:
                found = os.pread(fd, len(wanted) + 1, 0)
                # It may end early only at an error.
                assert found + os.pread(fd, len(wanted) + 1, len(found)) == wanted
            except OSError:
                assert any(self.changes[name] != count for name, count in inputs)

    @rule(path=writable, offset=offsets, data=st.binary(min_size=1), mapped=st.booleans())
    def write(self, path, offset, data, mapped):
        content = bytearray(self.bytes_at(path) or b"").ljust(offset + len(data), b"\0")
        content[offset : offset + len(data)] = data
        fd = os.open(self.top / path, os.O_RDWR | os.O_CREAT)
        try:
            if mapped:
                os.ftruncate(fd, len(content))
                with mmap.mmap(fd, 0) as view:
                    view[offset : offset + len(data)] = data
            else:
                os.pwrite(fd, data, offset)
        finally:
            os.close(fd)
        self.own[path] = bytes(content)

    @rule(path=writable, data=st.binary(min_size=1), mode=st.sampled_from(["wb", "ab"]))
    def replace_or_append(self, path, data, mode):
        with (self.top / path).open(mode) as file:
            file.write(data)
        self.own[path] = ((mode == "ab" and self.bytes_at(path)) or b"") + data

    @rule(path=writable, length=offsets)
    def truncate(self, path, length):
        if (before := self.bytes_at(path)) is not None:
            os.truncate(self.top / path, length)
            self.own[path] = before[:length].ljust(length, b"\0")

    @precondition(lambda self: self.own)
    @rule(which=st.integers(0, 9), to=st.none() | writable)
    def rename_or_remove(self, which, to):
        path = sorted(self.own)[which % len(self.own)]
        if to is None:
            (self.top / path).unlink()
            del self.own[path]
        else:
            number = (self.top / path).stat().st_ino
            (self.top / path).rename(self.top / to)
            assert (self.top / to).stat().st_ino == number
            self.own[to] = self.own.pop(path)

    def teardown(self):
        for held in self.held:
            os.close(held.fd)
        for path in PATHS:
            self.read(path, 0, 2**20, mapped=False)


@pytest.mark.slow
def test_a_mount_behaves_as_the_model(tmp_path):
    run, scratch = tmp_path / "run", tmp_path / "scratch"
    run.mkdir()
    add_sequence(run, 0, FIRST)
    (run / LOG).write_text("begun\n")
    with writer() as write:
        written = [20000]
        write(f"file = start_sequence('{run}/RAW-R0001-LIVE01-S00000.h5', LIVE, {written})")
        write("file.swmr_mode = True")
        with mounted(run, tmp_path / "mnt", "--scratch", scratch) as mount:
            run_state_machine_as_test(
                lambda: Mounted(mount, run, scratch, write, written),
                settings=settings(max_examples=10, stateful_step_count=40, phases=["generate"]),
            )
            wait_until(lambda: ask(mount, "status")["handles"] == 0, "every handle's release")
