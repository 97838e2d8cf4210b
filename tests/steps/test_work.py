"""What steps read, keep and hold, and how a long one behaves in a mount."""

import errno
import subprocess
import threading
import tracemalloc

import h5py
import numpy as np
import pytest

from tests.support.mounts import runfs, wait_until
from tests.support.runs import Key, Source, expected, write_run
from tests.support.splits import write_ares
from tests.support.values import pattern
from vfs.base.errors import InputError
from vfs.storage.blocking import try_without_blocking
from vfs.storage.cache import MemoryCache
from vfs.storage.queues import Stage

TRAINS = range(1, 25)
CAMERA = Source("A/B:c", [Key("d.e", "f8", (128, 128), chunks=(1, 128, 128), compression=1)])
KEY = "A/B:c/d.e"


@pytest.fixture(scope="module")
def input(tmp_path_factory):
    directory = tmp_path_factory.mktemp("work")
    write_run(directory, [CAMERA], TRAINS, trains_per_file=12)
    with h5py.File(directory / "lone.h5", "w") as file:
        file.create_dataset("wide", (3, 1024, 2048), "f4", chunks=(1, 64, 2048), fillvalue=2)
        file.create_dataset("long", (2**24, 256, 256), "f4", chunks=(1, 256, 256))
        file["offset"] = 1e9 + pattern("o", (500, 3), "i1")
        file["odd"] = [[np.inf, np.nan, 1], [1, np.nan, np.nan]]
        file["waves"] = pattern("w", (4, 3), "c8")
    return directory


def spy_on_reads(tree, monkeypatch):
    storage, lengths = tree.tree.context.storage, []
    read = storage.read_into
    monkeypatch.setattr(storage, "read_into", lambda *a: (lengths.append(len(a[2])), read(*a)))
    return lengths


def test_a_result_is_worked_out_once_at_opening_and_not_for_its_size(see, input, monkeypatch):
    tree = see(input, memory="16M")
    tree.read(f"{KEY}.shape.txt")
    reads = spy_on_reads(tree, monkeypatch)
    for steps in ("@mean", "@total", "@std@3:"):
        file = tree.tree.resolve(f"{KEY}{steps}.npy")
        assert file.size() and tree.read(f"{KEY}{steps}.shape.txt") and not reads
        content = file.content()
        assert try_without_blocking(content.read_bytes)
        tree.read(f"{KEY}.raw")
        monkeypatch.setattr("vfs.arrays.dataset.Dataset.read_into", None)
        assert tree.read(f"{KEY}{steps}.f32.raw") and tree.read(f"{KEY}{steps}.csv")
        monkeypatch.undo()
        reads = spy_on_reads(tree, monkeypatch)


def test_one_trains_file_reads_that_train_alone(see, input, monkeypatch):
    tree = see(input)
    directory = tree.tree.resolve(f"{KEY}@total")
    reads = spy_on_reads(tree, monkeypatch)
    found = float(directory.lookup("5.txt").content().read_bytes())
    assert found == pytest.approx(expected(CAMERA, "d.e", 5).sum())
    assert len(reads) == 1


@pytest.mark.parametrize("index", ["::4", ":,1::8,::2", "5,:,3::9", "1::2,2,2"])
@pytest.mark.parametrize("name", ["cube.h5.d/d", KEY, f"{KEY}/1", "restart.h5.d/scalars/s_field"])
def test_a_slice_needs_no_chunk_that_it_does_not_touch(see, tmp_path, name, index):
    storage = {"chunks": (1, 2, 3), "compression": 1}
    (run,) = write_run(tmp_path, [Source("A/B:c", [Key("d.e", "u2", (12, 14), **storage)], 8)], [1])
    write_ares(tmp_path, 1 + ("restart" in name), grid=(8, 12, 14), **storage)
    with h5py.File(tmp_path / "cube.h5", "w") as file:
        file.create_dataset("d", data=pattern("d", (8, 12, 14), "f4"), **storage)
    terms = eval(f"np.s_[{index}]")
    wanted, is_wanted = see(tmp_path).array(name)[terms], np.zeros((8, 12, 14), bool)
    is_wanted[terms] = True
    places = {"cube.h5": "d", run.name: "INSTRUMENT/A/B:c/d/e", "restart.h5_0": "scalars/s_field"}
    for file_name, path in places.items():
        with h5py.File(tmp_path / file_name, "r+") as file:
            for box in list(file[path].iter_chunks()):
                if not is_wanted[box].any():
                    file[path].id.write_direct_chunk([each.start for each in box], b"damage")
    assert see(tmp_path).array(f"{name}@{index}").ravel().tolist() == wanted.ravel().tolist()


@pytest.mark.parametrize("chunks", [(1, 128, 128), (3, 100, 128)])
def test_a_region_of_uncompressed_frames_reads_only_its_rows(see, tmp_path, monkeypatch, chunks):
    values = pattern("d", (8, 128, 128), ">f4")
    values[3:6] = 7  # never written
    with h5py.File(tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("d", values.shape, values.dtype, chunks=chunks, fillvalue=7)
        dataset[:3], dataset[6:] = values[:3], values[6:]
    tree = see(tmp_path)
    assert tree.exists("a.h5.d/d.npy")
    reads = spy_on_reads(tree, monkeypatch)
    assert (tree.array("a.h5.d/d@1:,110:114,5:9") == values[1:, 110:114, 5:9]).all()
    assert reads == [4 * (3 * 128 + 4)] * 4


def test_threads_and_memory_change_no_bit(see, input):
    trees = [see(input, threads=1, memory="32M"), see(input, threads=4)]
    for steps in ("@mean", "@std", "@sum1", "@flat@sum", "@total"):
        assert len({tree.read(f"{KEY}{steps}.raw") for tree in trees}) == 1


def test_awkward_values(see, input):
    tree = see(input)
    np.testing.assert_allclose(
        tree.array("lone.h5.d/offset@std"), pattern("o", (500, 3), "i1").std(0)
    )
    for step, wanted in {"mean": [np.inf, np.nan, 1], "std": [np.nan, np.nan, 0]}.items():
        np.testing.assert_array_equal(tree.array(f"lone.h5.d/odd@{step}"), wanted)
    waves = pattern("w", (4, 3), "c8").astype("c16")
    np.testing.assert_allclose(tree.array("lone.h5.d/waves@mean"), waves.mean(0), strict=True)


def test_damage_is_an_error_and_never_a_mean_of_the_rest(see, tmp_path):
    (path,) = write_run(tmp_path, [CAMERA], range(1, 5))
    with h5py.File(path, "r+") as file:
        file[f"INSTRUMENT/{CAMERA.name}/d/e"].id.write_direct_chunk((2, 0, 0), b"damage")
    tree = see(tmp_path)
    for steps in ("@mean", "@total", "@total/3"):
        with pytest.raises(InputError, match="damaged"):
            tree.array(KEY + steps)
    assert all(tree.read(f"{KEY}@total/{train}.txt") for train in (1, 2, 4))


def test_large_results_at_once_stay_within_the_memory(see, input):
    tree = see(input, memory="32M")
    files = [tree.tree.resolve(f"lone.h5.d/wide@:,{top}:@std.raw") for top in range(6)]
    threads = [threading.Thread(target=file.content) for file in files]
    tracemalloc.start()
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(60)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 2**23 < peak < 48 * 2**20  # in one piece, each would take 64 MiB
    assert (tree.array("lone.h5.d/wide@mean") == 2).all()


def test_large_work_waits_for_room_and_small_work_does_not():
    cache, entered = MemoryCache(2**26), []

    def work(key, nbytes):
        with cache.working_room(("owner", key), nbytes):
            entered.append(key)

    cache.put(("owner", "a"), 1, 2**25)
    cache.put(("owner", "b"), 1, 2**24)
    with cache.working_room(("owner", "first"), 2**25):
        assert cache.used <= 2**25
        work("nested", 2**25)
        wanted = {"large": 2**24, "first": 2**25, "small": 2**20}
        large, *others = [threading.Thread(target=work, args=each) for each in wanted.items()]
        large.start()
        for thread in others:
            thread.start()
            thread.join(20)
        assert entered == ["nested", "first", "small"]
    large.join(20)
    assert entered[-1] == "large"


def test_the_cache_makes_way_for_all_blocks_that_are_being_decoded():
    cache = MemoryCache(2**26)
    for number in range(15):
        cache.put(("owner", number), 1, 2**22)
    decoded, room = ("owner", "decoded"), cache.queues.room
    with room(Stage.BLOCK, 2**24), room(Stage.BLOCK, 2**23, decoded):
        cache.put(decoded, 1, 2**23)
        assert 2**26 - 2**24 - 2**23 < cache.used <= 2**26 - 2**24


def test_a_long_one_shows_holds_up_nobody_and_ends_with_its_reader(mount, input):
    path = mount(input, "--io-timeout", "1").path
    mean = path / "lone.h5.d/long@mean.raw"
    assert mean.stat().st_size == 256 * 256 * 4
    with subprocess.Popen(["cat", mean], stdout=subprocess.DEVNULL) as reader:
        try:
            wait_until(lambda: "Mean of lone.h5" in runfs("status", path).stdout, "the progress")
            assert np.load(path / f"{KEY}@max.npy").shape == (128, 128)
            with pytest.raises(subprocess.TimeoutExpired):
                reader.wait(1.2)
        finally:
            reader.kill()
        reader.wait(20)
    wait_until(lambda: "Mean of" not in runfs("status", path).stdout, "the work to end")
    with pytest.raises(OSError) as caught:
        (path / f"{KEY}@maen.npy").stat()
    assert caught.value.errno == errno.ENOENT
