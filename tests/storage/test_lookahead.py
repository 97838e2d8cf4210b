"""Going through many files on a filesystem that isn't local."""

import errno
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

from tests.support import jobs
from tests.support.core import storage_with
from tests.support.faulty import faulty
from tests.support.mounts import need_fuse, wait_until
from tests.support.runs import Key, Source, write_run
from tests.support.writers import LIVE, writer
from vfs.base.errors import InputError
from vfs.hdf5.links import LinkPolicy
from vfs.hdf5.walk import list_members
from vfs.storage.h5jobs import PAGE_BYTES

NAMES = [f"{number:02}.h5" for number in range(24)]
MOTOR = Source("A/MOTOR/X", [Key("x.value")])


@pytest.fixture(scope="module")
def shared_disk(tmp_path_factory):
    """Large files, with something of interest far from their start, and a run of small ones."""
    need_fuse()
    top = tmp_path_factory.mktemp("lookahead")
    write_run(top / "in/run", [MOTOR], range(100, 148), trains_per_file=2)
    for number, name in enumerate(NAMES):
        with h5py.File(top / "in" / name, "w") as file:
            file["padding"] = np.zeros((40 if number == 20 else 30) * PAGE_BYTES, "u1")
            file["d"] = np.arange(1000) + number
            if number == 10:
                file["other"] = h5py.ExternalLink(NAMES[0], "padding")
            if number == 11:
                layout = h5py.VirtualLayout((1000,), "i8")
                layout[:] = h5py.VirtualSource(file["d"])
                file.create_virtual_dataset("other", layout)
    with faulty(top / "in", top / "disk") as disk:
        yield disk


@pytest.fixture
def disk(shared_disk):
    yield shared_disk
    shared_disk.heal()


def files_on(disk, storage):
    entries = storage.list_directory(str(disk.path))
    return [entries[name] for name in NAMES]


@pytest.mark.parametrize("in_process", [True, False])
def test_files_are_waited_for_together_within_the_bound(disk, in_process):
    for name in NAMES[8:]:
        disk.block(name, "open")
    with storage_with(in_process, max_open_files=24) as storage, ThreadPoolExecutor(1) as thread:
        files = files_on(disk, storage)
        found = thread.submit(lambda: list(storage.run_on_each(files, jobs.last_value, "d")))
        wait_until(lambda: sum(disk.count(n, "blocked") for n in NAMES) >= 6, "six opens at once")
        assert storage.open_files.in_use <= 24
        disk.heal()
        assert found.result(30) == list(range(999, 999 + len(NAMES)))


def test_of_a_large_file_little_is_fetched_and_nothing_twice(disk):
    before = [disk.count(NAMES[16], what) for what in ("open", "bytes")]
    with storage_with() as storage:
        list(storage.run_on_each(files_on(disk, storage), jobs.last_value, "d"))
    opens, nbytes = np.subtract([disk.count(NAMES[16], what) for what in ("open", "bytes")], before)
    assert opens == 1 and nbytes <= 3 * PAGE_BYTES


def test_a_small_file_is_read_once_for_its_index_and_its_values(disk, see):
    see(disk.path / "run").assert_holds(MOTOR, "x.value", list(range(100, 148)))
    assert disk.count("RAW-R0001-DA01-S00015.h5", "read") == 1


def test_links_and_faults_give_what_they_give_file_by_file(disk):
    disk.fail(NAMES[5], errno.EACCES)
    disk.fail(NAMES[6], errno.EIO, times=2)
    disk.block(NAMES[22])
    policy = LinkPolicy(str(disk.path))
    with storage_with(False, io_timeout=1.5) as storage, storage_with() as plain:
        files = files_on(disk, storage)
        found = list(storage.run_on_each(files, list_members, "/", policy))
        disk.heal()
        for number, (file, members) in enumerate(zip(files, found, strict=True)):
            if number in (5, 22):
                assert isinstance(members, InputError) and not members.is_damage
            else:
                assert members == plain.run(file, list_members, "/", policy)
        assert found[10]["other"].linked and not found[11]["other"].fault


@pytest.mark.parametrize("user_block", [0, 2 * PAGE_BYTES])
@pytest.mark.parametrize("swmr", ["", "f.swmr_mode = True"])
def test_a_file_that_a_writer_has_open_does_not_pass_for_finished(tmp_path, user_block, swmr):
    need_fuse()
    (top := tmp_path / "in").mkdir()
    with writer() as write, faulty(top, tmp_path / "disk") as disk, storage_with() as storage:
        for number, name in enumerate(NAMES):
            how = f"libver='latest', userblock_size={user_block}"
            write(f"f = h5py.File({str(top / name)!r}, 'w', {how}); f['d'] = [{number}]; f.flush()")
            write(swmr if name == NAMES[-1] else "f.close()")
        *finished, last = storage.run_on_each(files_on(disk, storage), jobs.last_value, "d")
    assert finished == list(range(len(NAMES) - 1))
    assert "marked as open for writing" in str(last)


def test_a_runs_swmr_file_stays_readable_while_it_grows(tmp_path, see):
    need_fuse()
    write_run(tmp_path / "in", [LIVE], range(100, 124), trains_per_file=2)
    path = str(tmp_path / "in/RAW-R0001-DA01-S00012.h5")
    with writer() as write, faulty(tmp_path / "in", tmp_path / "disk") as disk:
        write(f"f = start_sequence({path!r}, LIVE, [124])")
        # Too large to be kept in memory as it was.
        write("f['padding'] = np.zeros(2**20, 'u1'); f.swmr_mode = True")
        tree = see(disk.path)
        write("add_train(f, LIVE, 125)")
        tree.assert_holds(LIVE, "data.image", list(range(100, 125)))
