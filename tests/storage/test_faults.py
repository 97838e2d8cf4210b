"""Input that fails, blocks or changes beneath a real mount."""

import contextlib
import errno
import gc
import os
import re
import shutil
import signal
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support.faulty import faulty
from tests.support.mounts import is_mounted, is_running, mounted, need_fuse, runfs, wait_until
from tests.support.runs import Key, Source, expected, write_file, write_run
from tests.support.trees import reading
from tests.support.values import pattern
from vfs.base.errors import InputError
from vfs.base.mounts import READ_AHEAD_KIB, mount_at

DETECTOR = Source(
    "A/DET/0:x",
    [
        Key("image.plain", "u2", (128, 160), chunks=(1, 128, 160)),
        Key("image.packed", "u2", (128, 160), chunks=(1, 128, 160), compression="gzip"),
        Key("image.lzf", "u2", (128, 160), chunks=(1, 128, 160), compression="lzf"),
    ],
)
KEYS = [key.name for key in DETECTOR.keys]
SICK, WELL = "RAW-R0001-DA01-S00000.h5", "RAW-R0001-DA01-S00001.h5"  # trains 100-119, 120-139
KERNEL = list(map(int, re.findall(r"\d+", os.uname().release)[:2]))

pytestmark = pytest.mark.slow  # they wait out real timeouts


@pytest.fixture
def run(tmp_path):
    write_run(tmp_path / "run", [DETECTOR], range(100, 140), trains_per_file=20)
    return tmp_path / "run"


@pytest.fixture
def disk(run, tmp_path):
    need_fuse()
    with faulty(run, tmp_path / "disk") as fs:
        yield fs


def outcome(mount, train, key="image.plain"):
    """`right`, or the error's name. Wrong bytes fail the test."""
    try:
        got = (mount.path / DETECTOR.name / key / f"{train}.raw").read_bytes()
    except OSError as error:
        return errno.errorcode[error.errno]
    assert got == expected(DETECTOR, key, train).tobytes()
    return "right"


def eventually_right(mount, train, key="image.plain"):
    wait_until(lambda: outcome(mount, train, key) == "right", "the file to be read again")


@pytest.mark.parametrize("on", ["read", "open"])
def test_passing_errors_are_retried_on_a_reopened_file(disk, mount, on):
    mounted = mount(disk.path)
    # Not consecutive trains, which would be decoded ahead.
    codes = {100: errno.EIO, 105: errno.ESTALE, 110: errno.ETIMEDOUT, 115: errno.EAGAIN}
    for train, code in codes.items():
        for key in KEYS:
            opens = disk.count(SICK, "open")
            disk.fail(SICK, code, 1, on)
            disk.fail(SICK, code, 1, "read")
            assert outcome(mounted, train, key) == "right"
            assert disk.count(SICK, "open") > opens
    assert (mounted.path / "problems.txt").read_text() == ""


def test_a_passing_error_at_any_read_of_the_index_loses_nothing(disk, mount):
    disk.fail(SICK, errno.EIO, 2)
    mounted = mount(disk.path)
    disk.fail(WELL, errno.ESTALE, 2)
    assert len(os.listdir(mounted.path / DETECTOR.name / "image.plain")) == 40
    assert (mounted.path / "problems.txt").read_text() == ""


@pytest.mark.parametrize("code", [errno.ESHUTDOWN, errno.EKEYEXPIRED])
def test_a_fault_of_the_storage_amid_indexing_is_not_taken_for_damage(run, disk, mount, code):
    with h5py.File(run / SICK) as file:
        offset = file[f"INDEX/{DETECTOR.name}/image/count"].id.get_offset()
    mounted = mount(disk.path)
    disk.fail(SICK, code, on=offset)
    assert len(os.listdir(mounted.path / DETECTOR.name / "image.plain")) == 40
    assert (outcome(mounted, 105), outcome(mounted, 125)) == ("EIO", "right")
    disk.heal()
    eventually_right(mounted, 105)
    assert outcome(mount(disk.path), 105) == "right"


def test_a_passing_error_at_any_stat_is_not_taken_for_damage(disk):
    def trains():
        with reading(disk.path) as seen:
            return seen.trains(f"{DETECTOR.name}/image.plain")

    trains()
    for after in range(disk.count(SICK, "stat")):
        disk.fail(SICK, errno.EAGAIN, 1, "stat", after)
        assert trains() == list(range(100, 140)), f"stat number {after} failed"


@pytest.mark.parametrize(("on", "is_replaced"), [("read", False), ("read", True), ("stat", False)])
def test_a_refresh_while_a_file_fails_leaves_no_silent_gap(run, disk, mount, on, is_replaced):
    mounted = mount(disk.path, "--io-timeout", 0.5, "--no-cache")
    if is_replaced:
        os.replace(shutil.copy(run / SICK, run.parent / "copy"), run / SICK)
    disk.block(SICK, on)
    for _ in range(2):
        assert runfs("refresh", mounted.path).returncode == 0
        assert len(os.listdir(mounted.path / DETECTOR.name / "image.plain")) == 40
        assert len(os.listdir(mounted.path / "by-train")) == 40
    assert (outcome(mounted, 105), outcome(mounted, 125)) == ("EIO", "right")
    disk.heal()
    eventually_right(mounted, 105)


def test_a_source_whose_only_file_fails_during_a_refresh_stays(run, disk, mount):
    write_file(run / (only := "RAW-R0001-DA02-S00000.h5"), [Source("B/C", [Key("x.value")])], [105])
    mounted = mount(disk.path, "--io-timeout", 0.5)
    disk.fail(only, errno.ESTALE, on="stat")
    assert runfs("refresh", mounted.path).returncode == 0
    assert "B" in os.listdir(mounted.path)
    with pytest.raises(OSError, match="Input/output error"):
        (mounted.path / "B/C/x.value/105.txt").read_bytes()
    disk.heal()
    wait_until(lambda: os.path.exists(mounted.path / "B/C/x.value/105.txt"), "its return")


@pytest.mark.parametrize("code", [errno.EIO, errno.EACCES])
def test_the_return_of_one_file_costs_no_other_its_trains(disk, mount, code):
    disk.fail(SICK, code)
    mounted = mount(disk.path, "--io-timeout", 0.5, "--no-cache")
    disk.heal()
    disk.fail(WELL, errno.EACCES)
    eventually_right(mounted, 105)
    assert len(os.listdir(mounted.path / DETECTOR.name / "image.plain")) == 40


def test_a_log_that_blocks_does_not_stop_the_mount(run, mount, tmp_path):
    os.mkfifo(tmp_path / "log")
    with open(os.open(tmp_path / "log", os.O_RDWR | os.O_NONBLOCK), "wb", buffering=0) as pipe:
        mounted = mount(run, "--log-file", tmp_path / "log")
        while pipe.write(b"x"):
            pass
        os.truncate(run / SICK, 1000)
        assert (outcome(mounted, 105), outcome(mounted, 125)) == ("EIO", "right")


def test_a_refresh_lets_go_of_replaced_files(run, mount):
    mounted = mount(run)
    assert {outcome(mounted, 100, key) for key in KEYS} == {"right"}
    os.replace(shutil.copy(run / SICK, run.parent / "copy"), run / SICK)
    assert runfs("refresh", mounted.path).returncode == 0

    def held():
        links = [p for each in mounted.processes() for p in Path(f"/proc/{each.pid}/fd").iterdir()]
        return [p for p in links if os.path.realpath(p).endswith(f"{SICK} (deleted)")]

    wait_until(lambda: not held(), "the old file to be closed")


def test_errors_that_go_on_end_in_eio_and_are_not_remembered(disk, mount):
    mounted = mount(disk.path, "--io-timeout", 0.5)
    assert outcome(mounted, 100) == "right"
    disk.fail(SICK, errno.EIO)
    assert (outcome(mounted, 105), outcome(mounted, 125)) == ("EIO", "right")
    assert f"{SICK}: Input/output error" in mounted.log()
    disk.heal()
    assert outcome(mounted, 105) == "right"


def test_a_lasting_error_is_not_retried(disk, mount):
    mounted = mount(disk.path)
    assert outcome(mounted, 100) == "right"
    disk.fail(SICK, errno.EACCES)
    assert outcome(mounted, 105) == "EIO"
    assert f"{SICK}: Permission denied" in mounted.log()
    assert "retrying" not in mounted.log()


@pytest.mark.parametrize("key", KEYS)
def test_a_blocked_file_fails_its_readers_and_no_others(disk, mount, key):
    mounted = mount(disk.path, "--io-timeout", 1.5)
    assert outcome(mounted, 100, key) == "right"
    disk.block(SICK)
    with ThreadPoolExecutor(14) as threads:
        readers = [threads.submit(outcome, mounted, train, key) for train in range(102, 116)]
        wait_until(lambda: disk.count(SICK, "blocked"), "a read to block")
        assert len(os.listdir(mounted.path / DETECTOR.name / key)) == 40
        assert outcome(mounted, 125, key) == "right"
        assert {reader.result(30) for reader in readers} == {"EIO"}
    requests = disk.count(SICK, "read")
    assert outcome(mounted, 118, key) == "EIO"
    assert disk.count(SICK, "read") == requests, "a stuck file is not asked again"
    assert f"{SICK}: no answer within 1.5 s" in mounted.log()
    disk.heal()
    eventually_right(mounted, 118, key)


def test_a_file_that_blocks_before_its_source_is_entered_leaves_no_silent_gap(disk, mount):
    mounted = mount(disk.path, "--io-timeout", 1)
    disk.block(SICK)
    assert outcome(mounted, 125) == "right"
    assert len(os.listdir(mounted.path / DETECTOR.name / "image.plain")) == 40
    assert outcome(mounted, 105) == "EIO"
    with pytest.raises(OSError, match="Input/output error"):
        (mounted.path / DETECTOR.name / "image.plain.raw").read_bytes()
    disk.heal()
    eventually_right(mounted, 105)


@pytest.mark.skipif(KERNEL < [5, 15], reason="it can't take a dying process's memory")
def test_a_worker_that_is_stuck_in_a_file_keeps_no_memory(disk, mount):
    mounted = mount(disk.path, "--io-timeout", 1)
    workers = [each for each in mounted.processes() if "-P" in each.cmdline()]
    disk.block(SICK)
    assert outcome(mounted, 125) == "right"
    wait_until(
        lambda: any(is_running(each) and each.memory_info().rss < 2**23 for each in workers),
        "the worker's memory to be taken",
    )
    disk.heal()


def test_an_error_that_is_kept_holds_nothing_of_the_readers_that_met_it(disk):
    def meet(seen, buffer):
        with contextlib.suppress(InputError):
            return seen.read(f"{DETECTOR.name}/image.plain.raw")

    with reading(disk.path) as seen:
        disk.fail(SICK, errno.EKEYEXPIRED)
        for _ in range(2):
            held = weakref.ref(buffer := np.empty(1))
            assert meet(seen, buffer) is None
            del buffer
            gc.collect()
            assert held() is None


@pytest.mark.parametrize("on", ["read", "open", "stat"])
def test_a_file_that_blocks_at_mount_is_named_and_the_rest_mounts(disk, mount, on):
    disk.block(SICK, on)
    mounted = mount(disk.path, "--io-timeout", 1)
    assert f"{SICK}: no answer" in mounted.stderr
    assert outcome(mounted, 125) == "right"
    disk.heal()


def test_unmount_goes_on_while_a_read_is_blocked(disk, tmp_path):
    with ThreadPoolExecutor(1) as threads, mounted(disk.path, tmp_path / "mnt") as mount:
        assert outcome(mount, 100) == "right"
        disk.block(SICK)
        reader = threads.submit(outcome, mount, 105)
        wait_until(lambda: disk.count(SICK, "blocked"), "a read to block")
        assert runfs("unmount", mount.path).returncode == 0
        assert not is_mounted(mount.path)
        disk.heal()
        assert reader.result(30) == "right"


def test_one_train_reads_only_its_own_chunks(disk, mount):
    mounted = mount(disk.path)
    for key in KEYS[:2]:
        assert outcome(mounted, 100, key) == "right"
        before = disk.count(SICK, "bytes")
        assert outcome(mounted, 110, key) == "right"
        assert disk.count(SICK, "bytes") - before < 1.1 * 128 * 160 * 2


def test_streaming_from_a_filesystem_that_may_block(tmp_path, mount):
    source = Source("A/DET/0:x", [Key("image.data", "u4", (300, 700), chunks=(1, 300, 700))], 4)
    write_run(tmp_path / "big", [source], range(1, 7))
    with faulty(tmp_path / "big", tmp_path / "disk") as disk:
        folder = mount(disk.path).path / source.name / "image.data"
        for train in range(1, 7):
            got = np.load(folder / f"{train}.npy")
            assert np.array_equal(got, expected(source, "image.data", train))


def _other_values(run):
    other = Source(DETECTOR.name, DETECTOR.keys[::-1])
    return write_file(run.parent / "other.h5", [other], range(200, 220))


CHANGES = {
    "truncated": lambda run: os.truncate(run / SICK, 200_000),
    "replaced": lambda run: os.replace(_other_values(run), run / SICK),
    "rewritten": lambda run: shutil.copyfile(_other_values(run), run / SICK),
    "zeroed": lambda run: os.pwrite(os.open(run / SICK, os.O_WRONLY), bytes(2 * 10**6), 10**4),
    "removed": lambda run: (run / SICK).unlink(),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("read_before", [False, True])
def test_a_changed_file_gives_its_old_bytes_or_an_error(run, mount, change, read_before):
    mounted = mount(run)
    for key in KEYS * read_before:
        assert outcome(mounted, 100, key) == "right"
    CHANGES[change](run)
    outcomes = {outcome(mounted, train, key) for key in KEYS for train in range(100, 120)}
    assert outcomes <= {"right", "EIO"}
    assert "EIO" not in outcomes or SICK in mounted.log()
    assert {outcome(mounted, 130, key) for key in KEYS} == {"right"}


def test_inode_numbers_that_do_not_last(run, disk, mount):
    mounted = mount(disk.path)
    disk.renumber()
    assert {outcome(mounted, 125, key) for key in KEYS} == {"right"}
    size = (run / SICK).stat().st_size
    CHANGES["replaced"](run)
    os.truncate(run / SICK, size)
    assert {outcome(mounted, 105, key) for key in KEYS} == {"EIO"}
    assert f"{SICK}: modified since it was indexed" in mounted.log()


def test_a_warning_to_every_process_of_a_job_changes_nothing(run, mount):
    mounted = mount(run)
    assert outcome(mounted, 100) == "right"
    for process in mounted.processes():
        for number in (signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU, signal.SIGALRM):
            process.send_signal(number)
    assert {outcome(mounted, 125, key) for key in KEYS} == {"right"}


def test_an_aborted_scan(tmp_path, mount):
    frames, layout = pattern("d", (2, 3, 200, 300), "u2"), h5py.VirtualLayout((9, 200, 300), "u2")
    (tmp_path / "in").mkdir()

    def record(part):
        with h5py.File(tmp_path / f"in/{part}.h5", "w") as file:
            file["s"] = frames[part // 2]

    for part in range(3):
        layout[3 * part : 3 * part + 3] = h5py.VirtualSource(f"{part}.h5", "s", frames.shape[1:])
    with h5py.File(tmp_path / "in/scan.h5", "w") as file:
        file.create_virtual_dataset("d", layout)
    record(0), record(2)
    mounted = mount(tmp_path / "in")
    top = mounted.path / "scan.h5.d"
    assert np.array_equal(np.load(top / "d.frames/00000007.npy"), frames[1, 0])
    with open(top / "d.raw", "rb", buffering=0) as whole:
        assert whole.read(frames[0].nbytes - 4096) == frames[0].tobytes()[:-4096]
    with pytest.raises(OSError, match="Input/output error"):
        (top / "d.frames/00000004.npy").read_bytes()
    for deep in ([], ["--deep"]):
        said = runfs("check", tmp_path / "in", *deep).stdout
        assert "1.h5: No such file" in said and "1 problem." in said
    record(1)
    assert runfs("refresh", mounted.path).returncode == 0
    assert np.array_equal(np.load(top / "d.frames/00000004.npy"), frames[0, 0])


def test_a_mount_by_root_reads_further_ahead(run, mount):
    knob = Path("/sys/class/bdi", mount_at(str(mount(run).path)).device, "read_ahead_kb")
    if not os.access(knob, os.W_OK):
        pytest.skip("only root may set it")
    wait_until(lambda: int(knob.read_text()) == READ_AHEAD_KIB, "the setting")


def test_killed_workers_are_replaced(run, mount):
    mounted = mount(run)
    workers = [p for p in mounted.processes() if "worker_process" in " ".join(p.cmdline())]
    assert workers
    for worker in workers:
        worker.send_signal(signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, workers)), "the workers to end")
    assert outcome(mounted, 100, "image.lzf") == "right"
