"""The filesystem and its overlay with no mount: the test plays the kernel."""

import contextlib
import errno
import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.masters import counts, older_fields, write_master
from tests.support.mounts import wait_until
from tests.support.sharing import COUNT, TRAINS, add_sequence
from tests.support.trees import reading
from vfs.fuse.filesystem import CallFailed, Filesystem
from vfs.fuse.inodes import ROOT, Inodes, Reply
from vfs.fuse.overlay.directory import Scratch
from vfs.fuse.overlay.lookup import Overlay
from vfs.storage.blocking import try_without_blocking
from vfs.storage.queues import Stage
from vfs.tree.snapshot import LiveTree
from vfs.tree.union import Union

CALLER = SimpleNamespace(uid=os.geteuid(), gid=os.getegid(), pid=os.getpid())


def filesystem_of(reader, expire_names=list):
    kernel = SimpleNamespace(
        expire_attributes=list, expire_names=expire_names, drop=list, store=lambda *_: False
    )
    return Filesystem(LiveTree(reader.tree), None, kernel)


def number_of(calls, path):
    number = ROOT
    for name in path.encode().split(b"/"):
        inode = calls.inodes.for_reply(reply := calls.lookup(number, name, CALLER))
        calls.inodes.remember(inode, reply)
        number = inode.number
    return number


def test_cbf_frames_are_packed_ahead_once_two_were_read_in_order(tmp_path, monkeypatch):
    write_master(tmp_path, counts(12), older_fields(12))
    frames, requested = "x_master.h5.d/entry/data/data.frames", []
    with reading(tmp_path, threads=1) as reader:
        filesystem = filesystem_of(reader)

        def finish_reading(*names):
            for name in names:
                inode = filesystem.inodes.records[number_of(filesystem, f"{frames}/{name}")]
                filesystem.prepare_successors(inode)

        decoders = reader.tree.context.storage.decoders
        monkeypatch.setattr(decoders, "request", lambda _, load: requested.append(load))
        finish_reading("00000001.tif", "00000002.tif", "00000007.cbf", "00000003.cbf")
        assert not requested
        finish_reading("00000004.cbf")
        for load in requested.copy():
            load()
        sizes = [
            try_without_blocking(reader.tree.resolve(f"{frames}/{n:08}.cbf").size)
            for n in (5, 6, 7)
        ]
        assert sizes == [*(len(reader.read(f"{frames}/{n:08}.cbf")) for n in (5, 6)), None]


def test_a_cbf_waits_for_the_memory_that_packing_it_takes(tmp_path):
    write_master(tmp_path, counts(1), older_fields(1))
    with reading(tmp_path, memory="64M") as reader, ThreadPoolExecutor(1) as pool:
        queues = reader.tree.context.cache.queues
        with contextlib.ExitStack() as others:
            for _ in range(4):
                others.enter_context(queues.room(Stage.IMAGE, 2**22))
            packed = pool.submit(reader.read, "x_master.h5.d/entry/data/data.frames/00000001.cbf")
            wait_until(lambda: queues.waiting, "the frame to wait")
        assert packed.result(20).startswith(b"###CBF")


def test_an_open_succeeds_at_its_one_retry_however_many_refreshes_overtake_it(run):
    with reading(run) as reader:
        filesystem, path = filesystem_of(reader), f"{COUNT}.csv"
        first = number_of(filesystem, path)
        add_sequence(run, 5, [10100])
        filesystem.refresh()
        with pytest.raises(CallFailed) as caught:
            filesystem.open(first, os.O_RDONLY, CALLER)
        assert caught.value.errno == errno.ESTALE
        add_sequence(run, 6, [10101])
        filesystem.refresh()
        second = number_of(filesystem, path)
        add_sequence(run, 7, [10102])
        filesystem.refresh()
        handle = filesystem.open(second, os.O_RDONLY, CALLER).handle
        table = bytes(filesystem.read(handle, 0, 2**20))
        assert [int(line[:5]) for line in table.splitlines()[1:]] == [*TRAINS, 10100]
        assert filesystem.getattr(second, CALLER)[1] == len(table)
        assert number_of(filesystem, path) not in (first, second)


@given(st.lists(st.tuples(st.booleans(), st.sampled_from([0, 1, 2, 31, 32, 33, 34, 63, -1]))))
def test_files_whose_numbers_collide_keep_one_each(steps):
    inodes, known = Inodes(list, bits=5), {}
    for is_looked_up, key in steps:
        if is_looked_up:
            reply = Reply(inodes.records[ROOT], b"%d" % key, key + 64, None)
            inodes.remember(inode := inodes.for_reply(reply), reply)
            assert inode.name == reply.name
            assert known.setdefault(key, inode.number) == inode.number
        elif key in known:
            inodes.forget(known.pop(key), 2**20)
        assert len(set(known.values())) == len(known)
        assert all(ROOT < number < 32 for number in known.values())


def test_with_scratch_a_directory_is_listed_once_for_all_lookups(tmp_path, monkeypatch):
    paths = [f"{directory}/{number}.dat" for number in range(20) for directory in ("dark", "flat")]
    for path in paths:
        (tmp_path / "in" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / path).touch()
    with reading(tmp_path / "in") as reader:
        scratch = Scratch(f"{tmp_path}/dir", f"{tmp_path}/in", f"{tmp_path}/mnt", is_shared=False)
        overlay, listed, names = Overlay(filesystem_of(reader), scratch), [], Union.names
        monkeypatch.setattr(Union, "names", lambda self: listed.append(self) or names(self))
        assert len({number_of(overlay, path) for path in paths}) == len(paths)
        assert len(listed) == 2


def test_a_refresh_waits_for_the_directories_of_open_files_alone(run):
    with reading(run) as reader:
        expired = []
        filesystem = filesystem_of(reader, expired.extend)
        numbers = [number_of(filesystem, f"{COUNT}/{train}.raw") for train in TRAINS]
        filesystem.getattr(numbers[2], CALLER)
        filesystem.open(numbers[2], os.O_RDONLY, CALLER)
        filesystem.refresh()
        assert expired == [(number_of(filesystem, COUNT), b"10012.raw")]


def test_the_retry_of_an_open_succeeds_where_a_link_has_moved_on(run):
    with reading(run) as reader:
        filesystem = filesystem_of(reader)
        first = number_of(filesystem, f"{COUNT}.csv")
        filesystem.inodes.records[first].is_sized = False
        with pytest.raises(CallFailed):
            filesystem.open(first, os.O_RDONLY, CALLER)
        other = number_of(filesystem, "trains.csv")
        handle = filesystem.open(other, os.O_RDONLY, CALLER).handle
        assert bytes(filesystem.read(handle, 0, 2**20)) == reader.read("trains.csv")
