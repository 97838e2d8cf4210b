"""Working memory is bounded and handed out fairly, and open results are worked out once."""

import random
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

from tests.support.mounts import wait_until
from tests.support.values import pattern
from vfs.storage.blocking import Abandoned, Requester, working_for
from vfs.storage.cache import MemoryCache
from vfs.storage.queues import Queues, Stage
from vfs.storage.timeouts import DaemonPool

MIB = 2**20


class Leaving(Requester):
    """A program that is killed after it has been asked about so many times."""

    def __init__(self, after):
        self.left = after

    def has_left(self):
        self.left -= 1
        return self.left < 0


def test_claims_are_granted_in_the_order_of_their_arrival():
    queues, order, pool = Queues(64 * MIB, bool), [], DaemonPool("tests")

    def work(name, mib):
        with queues.room(Stage.STATISTIC, mib * MIB):
            order.append(name)

    with queues.room(Stage.STATISTIC, 16 * MIB):
        jobs = [pool.submit(lambda: work("larger than all", 100))]
        wait_until(lambda: queues.waiting == 1, "the first claim")
        jobs.append(pool.submit(lambda: work("would fit", 8)))
        wait_until(lambda: queues.waiting == 2, "the second claim")
        pool.submit(lambda: work("small", 1)).result(20)
    for job in jobs:
        job.result(20)
    assert order == ["small", "larger than all", "would fit"]


def test_a_killed_program_leaves_the_queue_and_the_next_moves_up():
    queues, pool, program = Queues(64 * MIB, bool), DaemonPool("tests"), Leaving(10**9)

    def work(requester, mib):
        with working_for(requester), queues.room(Stage.STATISTIC, mib * MIB):
            return True

    with queues.room(Stage.STATISTIC, 16 * MIB):
        killed = pool.submit(lambda: work(program, 32))
        wait_until(lambda: queues.waiting == 1, "the first claim")
        behind = pool.submit(lambda: work(Requester(), 8))
        wait_until(lambda: queues.waiting == 2, "the second claim")
        program.left = 0
        assert isinstance(killed.exception(20), Abandoned) and behind.result(20)
    assert queues.used(Stage.STATISTIC) == queues.waiting == 0


@pytest.mark.parametrize("seed", range(8))
def test_values_that_need_each_other_in_any_order_of_stages_never_deadlock(seed):
    cache, chance = MemoryCache(16 * MIB), random.Random(seed)
    stages = [chance.choice([None, *Stage]) for _ in range(40)]
    needs = [chance.sample(range(number), min(number, 2)) for number in range(40)]

    def value(number):
        def make():
            time.sleep(0.001)
            return 1 + sum(map(value, needs[number]))

        if stages[number] is None:
            return cache.get(("tests", number), make, lambda _: 1)
        with cache.queues.room(stages[number], 8 * MIB, number):
            return cache.get(("tests", number), make, lambda _: 1)

    expected = []
    for each in needs:
        expected.append(1 + sum(expected[number] for number in each))
    pool, wanted = DaemonPool("tests"), chance.sample(range(40), 24)
    jobs = [pool.submit(lambda number=number: value(number)) for number in wanted]
    assert [job.result(20) for job in jobs] == [expected[number] for number in wanted]


def peak_of(work, items):
    tracemalloc.start()
    try:
        with ThreadPoolExecutor(len(items)) as pool:
            return list(pool.map(work, items)), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("frames_in_chunk", [2, 8])
@pytest.mark.parametrize("index", [":,{},5", ":,{},5@sum", "{}"])
def test_memory_does_not_grow_with_the_readers(see, tmp_path, frames_in_chunk, index):
    values = np.zeros((24, 512, 1024), "u2")
    values[:, :24, 5] = pattern("x", (24, 24), "u1")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        chunks = (frames_in_chunk, 512, 1024)
        file.create_dataset("x", data=values, chunks=chunks, compression="lzf")
    tree, together = see(tmp_path, memory="16M"), threading.Barrier(24)

    def read(number):
        content = tree.tree.resolve(f"a.h5.d/x@{index.format(number)}.raw")
        together.wait(20)
        return content.content().read_bytes(0, 48)

    tree.read("a.h5.d/x@0,0.raw")
    found, peak = peak_of(read, range(24))
    for number, data in enumerate(found):
        wanted = values[number] if index == "{}" else values[:, number, 5]
        assert data == (wanted.sum() if "sum" in index else wanted).tobytes()[:48]
    assert peak < 40 * MIB


def test_open_results_are_worked_out_once_and_stay_within_the_memory(see, tmp_path, monkeypatch):
    values = pattern("x", (14, 512, 512), "u1")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = values
    tree = see(tmp_path, memory="16M")
    cache = tree.tree.context.storage.cache
    opened = [tree.tree.resolve(f"a.h5.d/x@{n}:{n + 2}@sum.raw").content() for n in range(12)]
    assert sum(content.nbytes for content in opened) > cache.budget >= cache.used
    monkeypatch.setattr(tree.tree.context.storage, "read_into", None)
    for number, content in enumerate(opened):
        wanted = values[number : number + 2].sum(0).tobytes()
        assert content.read_bytes() == wanted and content.read_bytes(5, 99) == wanted[5:104]
    del opened, content
    for number in range(4):
        cache.put(("tests", number), True, cache.budget // 4, pinned=True)
    assert all(("tests", number) in cache for number in range(4))  # so nothing is held any more


@pytest.mark.parametrize(
    ("chunks", "is_written"), [(None, True), ((2**15,), True), ((2**15,), False), ((2**10,), True)]
)
@pytest.mark.parametrize("steps", ["@::40000", "@::40000@mean"])
def test_a_strided_slice_ends_with_its_reader(see, tmp_path, chunks, is_written, steps):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        how = {"chunks": chunks, "compression": "lzf"} if chunks else {}
        trace = file.create_dataset("x", (2**21,), "u1", **how)
        if is_written:
            trace[:] = 1
    file = see(tmp_path).tree.resolve(f"a.h5.d/x{steps}.raw")
    with pytest.raises(Abandoned), working_for(Leaving(after=20)):
        file.content().read_bytes()
