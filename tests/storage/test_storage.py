"""Workers, retries and the memory cache, with no mount."""

import errno
import os
import resource
import signal
import threading
import time

import h5py
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import jobs
from tests.support.core import dataset_in, storage_with
from tests.support.mounts import wait_until
from tests.support.values import pattern
from vfs.base import linux
from vfs.base.errors import InputChanged, InputError, InputUnavailable
from vfs.storage.blocking import try_without_blocking
from vfs.storage.cache import MemoryCache
from vfs.storage.descriptors import instant_read_flags
from vfs.storage.h5jobs import h5py_lock, holds_h5py_lock
from vfs.storage.timeouts import DaemonPool, retrying


@pytest.mark.parametrize(
    ("job", "args", "cause"),
    [(jobs.die, (signal.SIGSEGV,), "HDF5 crashes on it"), (jobs.spin, (), "HDF5 hangs on it")],
)
def test_a_worker_that_crashes_or_hangs_is_replaced(tmp_path, job, args, cause):
    with storage_with(in_process=False, io_timeout=1, max_open_files=4) as storage:
        file = storage.stat(small_file(tmp_path / "a.h5"))
        first = storage.run(file, jobs.process_id)
        for _ in range(2):
            with pytest.raises(InputError, match=f"a.h5: {cause}"):
                storage.run(file, job, *args)
        assert storage.run(file, jobs.process_id) != first
        wait_until(lambda: not os.path.exists(f"/proc/{first}"), "the old worker to be reaped")
        assert storage.open_files.in_use <= 4


def test_no_death_of_a_worker_is_blamed_on_a_file_that_did_not_cause_it(tmp_path):
    with storage_with(in_process=False, max_open_files=4) as storage:
        file = storage.stat(small_file(tmp_path / "a.h5"))
        worker = storage.run(file, jobs.process_id)
        for name in ("USR1", "USR2", "INT", "HUP", "QUIT", "XCPU", "ALRM"):
            os.kill(worker, signal.Signals[f"SIG{name}"])
            assert storage.run(file, jobs.process_id) == worker
        # Even what looks like a crash, unless a new worker meets the same end.
        for number in (signal.SIGABRT, signal.SIGPWR):
            assert storage.run(file, jobs.die_once, number, tmp_path / number.name) != worker
        assert storage.run(file, jobs.die_once, signal.SIGPWR, tmp_path / "twice", 2)


def test_files_are_opened_so_that_a_read_waits_for_tape_but_not_for_a_pipe(tmp_path):
    with storage_with(io_timeout=5) as storage:
        file, other = (storage.stat(small_file(tmp_path / name)) for name in ("a.h5", "b.h5"))
        storage.probe(file)
        assert os.get_blocking(storage.open_files.borrow(file).fd)
        os.unlink(other.path)
        os.mkfifo(other.path)
        with pytest.raises(InputChanged):
            storage.probe(other)


@pytest.mark.parametrize("is_lowered_later", [False, True])
def test_the_limit_on_descriptors_is_kept(tmp_path, is_lowered_later):
    for number in range(100):
        (tmp_path / str(number)).write_bytes(bytes([number]))
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    low = (len(os.listdir("/proc/self/fd")) + 40, limits[1])
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits if is_lowered_later else low)
        with storage_with() as storage:
            resource.setrlimit(resource.RLIMIT_NOFILE, low)
            for name, file in storage.list_directory(str(tmp_path)).items():
                storage.read_into(file, 0, memoryview(got := bytearray(1)))
                assert got[0] == int(name)
            assert is_lowered_later or storage.open_files.limit < 40
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_reading_needs_no_thread(tmp_path, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    values = pattern("d", (8, 20000), "i4")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("d", data=values, chunks=(1, 20000), compression=1)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    with storage_with() as storage:
        dataset = dataset_in(storage, tmp_path / "a.h5")
        assert [dataset.read_bytes(n * 80000, 80000) for n in range(8)] == list(map(bytes, values))
        assert not storage.decoders.is_busy
        monkeypatch.undo()
        assert storage.watchdog.call("x", threading.get_ident) != threading.get_ident()


def test_the_hooks_into_h5py_and_the_c_library_are_there(tmp_path):
    assert not holds_h5py_lock()
    with h5py.File(small_file(tmp_path / "a.h5")) as file:
        assert file.visit(lambda _: holds_h5py_lock()) is True
    with h5py_lock():
        assert holds_h5py_lock()
    with open(linux.memfd_create("in tmpfs"), "rb") as memory, open("/proc/version") as other:
        assert [instant_read_flags(each.fileno()) for each in (memory, other)] == [0, None]


def small_file(path):
    with h5py.File(path, "w") as created:
        created["d"] = 1
    return str(path)


def failing(code, log):
    def attempt():
        log.append("attempt")
        raise OSError(code, os.strerror(code))

    return attempt


@pytest.mark.parametrize("timeout", [1, 60, 3600])
def test_retries_go_on_until_the_timeout_with_growing_jittered_delays(timeout):
    runs = []
    for _ in range(2):
        attempts, delays = [], []
        with pytest.raises(InputUnavailable, match="Stale file handle"):
            retrying("f", failing(errno.ESTALE, attempts), timeout, delays.append)
        assert len(attempts) == len(delays) + 1
        assert delays[:-1][:9] == sorted(delays[:-1][:9]) and max(delays) <= 32
        assert timeout - 0.5 < sum(delays) <= timeout
        runs.append(delays)
    assert runs[0] != runs[1]


def test_a_first_attempt_that_outlasts_the_timeout_is_still_repeated_once():
    attempts = []

    def slow_attempt():
        time.sleep(0.02)
        failing(errno.EAGAIN, attempts)()

    with pytest.raises(InputUnavailable, match="after retrying"):
        retrying("f", slow_attempt, 0.01)
    assert len(attempts) == 2


@pytest.mark.parametrize("code", [errno.ENOENT, errno.EACCES])
def test_lasting_errors_get_one_attempt(code):
    attempts = []
    with pytest.raises(InputError) as raised:
        retrying("f", failing(code, attempts), 3600)
    assert (len(attempts), raised.value.code, raised.value.errno) == (1, code, errno.EIO)


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 5000), st.booleans())))
def test_the_cache_keeps_its_budget_and_its_values(steps):
    cache = MemoryCache(10_000)
    for key, size, index in steps:
        assert cache.get(key, lambda key=key: [key], lambda _, size=size: size, pinned=index) == [
            key
        ]
        assert key in cache
        assert cache.used <= 10_000


def test_streaming_does_not_flush_indexes():
    cache = MemoryCache(10_000)
    cache.put("index", "kept", 2000, pinned=True)
    for number in range(100):
        cache.put(number, "chunk", 3000)
    assert cache.peek("index") == "kept"


def test_a_value_is_made_once_for_all_who_wait():
    cache, made, go = MemoryCache(10_000), [], threading.Event()

    def make():
        made.append(go.wait(20))
        return "value"

    threads = [threading.Thread(target=cache.get, args=("k", make, len)) for _ in range(8)]
    for thread in threads:
        thread.start()
    go.set()
    for thread in threads:
        thread.join(20)
    assert made == [True]


@pytest.mark.parametrize(
    ("threads", "memory", "workers", "budget"),
    [(1, 256, 2, 256), (16, 256, 4, 192), (16, 128, 3, 96), (16, 64, 2, 64)],
)
def test_further_workers_come_out_of_the_memory_budget(threads, memory, workers, budget):
    with storage_with(in_process=False, threads=threads, memory=f"{memory}M") as storage:
        assert (storage.workers.size, storage.cache.budget) == (workers, budget * 2**20)


def test_local_files_are_opened_without_a_thread_but_never_mistaken(tmp_path):
    paths = [tmp_path / str(number) for number in range(6)]
    for path in paths:
        path.write_text(path.name)
    with open(paths[0]) as file:
        fd = linux.open_if_cached(os.fsencode(paths[0].resolve()))
        if fd is None or os.close(fd) or instant_read_flags(file.fileno()) is None:
            pytest.skip("this kernel or filesystem can't open without waiting")
    with storage_with(max_open_files=4) as storage:
        files = [storage.stat(str(path)) for path in paths]

        def read(files):
            out = [bytearray(1) for _ in files]
            for file, each in zip(files, out, strict=True):
                storage.read_into(file, 0, memoryview(each))
            return b"".join(out)

        assert read(files[:1]) == b"0"
        assert try_without_blocking(lambda: read(files * 2)) == b"012345" * 2
        assert storage.open_files.in_use == 4
        paths[0].write_text("other")
        paths[1].unlink()
        os.mkfifo(paths[1])
        for file in files[:2]:
            with pytest.raises(InputChanged):
                read([file])
        assert read(files[2:]) == b"2345" and storage.open_files.in_use == 4


def test_work_with_room_never_waits_for_a_maker_who_waits_for_room():
    """As when a mean needs an assembled image that is being made ahead, of another reduction."""
    cache, has_room, is_making = MemoryCache(2**26), threading.Event(), threading.Event()

    def image():
        is_making.set()
        has_room.wait(60)
        with cache.working_room(("tests", "inner"), 2**25):
            return b"image"

    def mean():
        with cache.working_room(("tests", "outer"), 2**25):
            has_room.set()
            is_making.wait(60)
            return cache.get(("tests", "image"), lambda: b"made again", len)

    pool = DaemonPool("tests")
    pool.submit(lambda: cache.get(("tests", "image"), image, len))
    assert pool.submit(mean).result(30) == b"image"
