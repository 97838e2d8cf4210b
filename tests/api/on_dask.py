"""Run by test_engines.py."""

import pickle
import random
from itertools import accumulate

import dask
import h5py
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_task_stream

import vfs
from tests.api.inside import DEMO, RUN, die_once, mounted_array
from tests.api.sample import (
    CAMERA,
    DETECTOR,
    FLUX,
    FRAMES,
    IMAGE,
    KEYS,
    TRAINS,
    change_flux,
    open_input_files,
    run_examples,
    write_lacking_module,
    write_packed,
)
from tests.support import analysis
from tests.support.analysis import FLAT, write_analysis
from tests.support.mocks import open_with_extra_data
from tests.support.mounts import runfs
from tests.support.runs import expected_whole, write_run
from tests.support.splits import write_ares
from tests.support.values import pattern


@pytest.fixture(scope="module")
def client():
    quiet = {"dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(2, threads_per_worker=1, **quiet) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def long_stack(tmp_path_factory):
    """Frames that fill three ranges of a statistic. Only some are stored, and the rest are 0.1."""
    path = tmp_path_factory.mktemp("long") / "stack.h5"
    with h5py.File(path, "w") as file:
        shape = 1100, 128, 128
        frames = file.create_dataset("frames", shape, "f8", chunks=(1, *shape[1:]), fillvalue=0.1)
        frames[::37] = np.random.default_rng(1).normal(size=(30, *shape[1:]))
        file["phase"] = np.arange(len(frames)) % 2
    return path


def assert_same(found, wanted):
    np.testing.assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize("scheduler", ["threads", "processes", "distributed"])
def test_every_key_equals_the_mount(scheduler, client):
    paths = [*KEYS, f"{FRAMES}/10003", f"{FRAMES}@1::2,:3", f"{IMAGE}@std", f"{IMAGE}@total"]
    arrays = [vfs.dask.array(RUN, path, chunk_size=400) for path in paths]
    how = {"scheduler": client}
    if scheduler != "distributed":
        how = {"scheduler": scheduler, "num_workers": 2}
    for path, array, found in zip(paths, arrays, dask.compute(*arrays, **how), strict=True):
        wanted = mounted_array(path)
        assert (array.shape, array.dtype) == (wanted.shape, wanted.dtype)
        # Dask joins chunks in the machine's byte order.
        assert_same(found.astype(wanted.dtype, casting="equiv"), wanted)


@pytest.mark.parametrize("entries", [1, 4, 7, 1000])
def test_chunks_follow_files_and_trains(entries):
    chunks = vfs.dask.array(RUN, FRAMES, chunk_size=entries * 96).chunks
    edges = {0, *accumulate(chunks[0])}
    before = [0, *accumulate(DETECTOR.count(train) for train in TRAINS)]
    assert chunks[1:] == ((8,), (6,))
    assert set(before[::8]) <= edges <= set(before)
    assert max(chunks[0]) <= max(entries, 3)
    assert entries < 1000 or len(chunks[0]) == 4


def test_other_ways_to_ask():
    chunks = vfs.dask.array(RUN, IMAGE).chunks
    assert vfs.dask.array(RUN, f"{IMAGE}.npy", chunk_size="auto").chunks == chunks
    assert vfs.dask.array(RUN, tuple(IMAGE.rsplit("/", 1))).chunks == chunks
    for wrong in ({"chunk_size": (1, 2)}, {"chunk_size": "much"}, {"chunks": 5}):
        with pytest.raises(vfs.UsageError, match="chunk_size"):
            vfs.dask.array(RUN, IMAGE, **wrong)


def test_slices():
    wanted, array = mounted_array(FRAMES), vfs.dask.array(RUN, FRAMES, chunk_size=700)
    chance = random.Random(1)

    def pick(length):
        if chance.random() < 0.3:
            return chance.randrange(-length, length)
        ends = [chance.choice([None, chance.randrange(length)]) for _ in range(2)]
        return slice(*ends, chance.choice([1, 1, 2, 3, -1, -2]))

    indexes = [tuple(map(pick, wanted.shape[: chance.randint(1, 3)])) for _ in range(60)]
    for index in [*indexes, [5, 1, 30], (None, 3), (..., 2)]:
        assert_same(np.asarray(array[index].compute(scheduler="sync")), np.asarray(wanted[index]))


def test_selections_are_different_arrays(client):
    one, other = (vfs.dask.array(RUN, FRAMES, trains=t) for t in ([10001, 10002], "10005-10006"))
    found = dask.compute(one, other)
    assert_same(found[0], expected_whole(DETECTOR, "image.data", [10001, 10002]))
    assert_same(found[1], expected_whole(DETECTOR, "image.data", [10005, 10006]))
    assert vfs.dask.array(RUN, FRAMES, trains=10004).compute().shape == (0, 8, 6)
    assert vfs.dask.array(RUN, FRAMES).name == vfs.dask.array(vfs.open(RUN), FRAMES).name


def test_a_merged_dataset(client, tmp_path):
    field = pattern("field", (10, 6, 4), "f8")
    for rank, part in enumerate(np.split(field, [3, 7])):
        with h5py.File(tmp_path / f"out.h5_{rank}", "w") as file:
            file["field"], file["step"] = part, 12
    options = {"parts": "out.h5_{}", "split": "field:0"}
    array = vfs.dask.array(tmp_path, "out.h5.d/field", **options)
    assert array.chunks == ((3, 4, 3), (6,), (4,))
    assert_same(array.compute(), field)
    small = vfs.dask.array(tmp_path, "out.h5.d/field", chunk_size=130, **options)
    assert small.chunks == ((1,) * 10, (4, 2), (4,))
    assert_same(small.compute(), field)
    assert vfs.dask.array(tmp_path, "out.h5.d/step", **options).compute() == 12


def test_a_restart_set(client, tmp_path):
    write_ares(tmp_path, 3)
    tree, path = vfs.open(tmp_path), "restart.h5.d/scalars/s_field"
    parts = []
    for rank in range(3):
        with h5py.File(tmp_path / f"restart.h5_{rank}") as file:
            parts.append(file["scalars/s_field"][()])
    array = vfs.dask.array(tree, path)
    assert array.chunks[0] == tuple(map(len, parts))
    assert_same(array.compute(), np.concatenate(parts))


def test_a_task_does_not_grow_with_the_run(tmp_path):
    def task_size(name, trains):
        write_run(tmp_path / name, [DETECTOR], range(10000, 10000 + trains), trains_per_file=50)
        graph = dict(vfs.dask.array(tmp_path / name, FRAMES).__dask_graph__())
        return max(len(pickle.dumps(task)) for task in graph.values())

    assert task_size("large", 1000) <= task_size("small", 50) + 16


def test_workers_keep_the_bound_on_open_files(client, tmp_path):
    write_run(tmp_path, [CAMERA], TRAINS, trains_per_file=1)
    total = vfs.dask.array(tmp_path, IMAGE, max_open_files=4).sum().compute()
    assert total == expected_whole(CAMERA, "data.image", TRAINS).sum()
    assert 0 < max(map(len, client.run(open_input_files, tmp_path).values())) <= 4


@pytest.mark.parametrize("is_indexed_on_workers", [False, True])
def test_a_worker_says_that_files_changed(client, own_run, is_indexed_on_workers):
    array = vfs.dask.array(own_run.parent, f"r0001/{FLUX}")
    if is_indexed_on_workers:
        array.compute()
    change_flux(own_run)
    with pytest.raises(vfs.InputChanged):
        array.sum().compute()
    assert vfs.dask.array(own_run.parent, f"r0001/{FLUX}").compute()[12] == 7


def test_values_are_decoded(client, tmp_path):
    wanted = write_packed(tmp_path)
    assert_same(vfs.dask.array(tmp_path, "packed.h5.d/level", chunk_size=99).compute(), wanted)
    assert_same(vfs.dask.array(tmp_path, "packed.h5.d/level@mean").compute(), np.nanmean(wanted, 0))
    assert vfs.dask.array(tmp_path, "packed.h5.d/level@stored").compute()[1, 1] == 3
    path, means = write_lacking_module(tmp_path)
    assert np.array_equal(
        vfs.dask.array(tmp_path, path).compute(), np.concatenate([*means.values()])
    )


def test_an_analysis_equals_the_tree(client, tmp_path):
    toml = write_analysis(tmp_path, 'hits = "signal@where=roi>0"')
    paths = ["signal", "pedestal@1", "roi@by=x@std", "roi@by=x@max", "signal@hist=-9000:9000:7"]
    paths += ["hits", "hits@mean", "hits@total@by=x@sum", "roi@by=roi,5000@count"]
    tree = vfs.open(toml)
    for path in paths:
        assert_same(vfs.dask.array(toml, f"alias/{path}").compute(), tree.array(f"alias/{path}"))
    assert vfs.dask.array(toml, "alias/roi@mean").compute() == tree.array("alias/roi@mean")


def tasks_of(client, make):
    """Return what `make` computes, and the workers of its tasks that add up a range of entries."""
    with get_task_stream(client) as stream:
        found = make().compute()
    return found, [each["worker"] for each in stream.data if "runfs-part" in str(each["key"])]


@pytest.mark.parametrize("steps", ["@by=phase@std", "@where=bright<999@mean"])
def test_a_statistic_is_spread_and_has_the_bits_of_one_process(client, long_stack, steps):
    path = f"stack.h5.d/frames{steps}"
    options = {"alias": {"bright": "stack.h5.d/frames@total"}}
    found, workers = tasks_of(client, lambda: vfs.dask.array(long_stack, path, **options))
    assert len(workers) >= 3 and len(set(workers)) == 2
    assert found.tobytes() == vfs.open(long_stack, **options).array(path).tobytes()


def test_a_chunk_of_totals_is_as_much_work_as_one_of_frames(long_stack):
    frames, totals = (vfs.dask.array(long_stack, f"stack.h5.d/frames{s}") for s in ("", "@total"))
    assert totals.chunks[0] == frames.chunks[0] == (256, 256, 256, 256, 76)


def test_workers_take_a_dark_that_others_worked_out(tmp_path):
    array = vfs.dask.array(write_analysis(tmp_path), "alias/signal")
    graph = dict(array.__dask_graph__())
    (pedestal,) = (key for key in graph if str(key).startswith("runfs-statistic"))
    graph[pedestal] = np.zeros((3, 4, 6), "f4")
    found = dask.get(graph, (array.name, 0, 0, 0))
    assert_same(found, expected_whole(analysis.DETECTOR, "image.data", analysis.TRAINS) / FLAT)


def test_the_documented_example(client, tmp_path):
    assert runfs("demo", tmp_path / "r0042").returncode == 0
    found = run_examples("Dask", tmp_path / "r0042")
    assert found["curve"].shape == (13,) and found["curve"].argmax() == 6  # where x is 0
    source, _, key = found["KEY"].rpartition("/")
    frames = open_with_extra_data(DEMO)[source, key].ndarray()
    np.testing.assert_allclose(found["mean_image"], frames.mean(axis=0, dtype="f8"))


def test_a_worker_is_killed_midway(client, tmp_path):
    marker = tmp_path / "killed"

    def sum_or_die(block, block_id):
        if block_id[0] == 12:
            die_once(marker)
        return block.sum(axis=(1, 2), dtype="u8")

    images = vfs.dask.array(RUN, IMAGE, chunk_size=1)
    sums = images.map_blocks(sum_or_die, drop_axis=(1, 2), meta=np.empty(0, "u8")).compute()
    assert marker.exists()
    assert_same(sums, mounted_array(IMAGE).sum(axis=(1, 2), dtype="u8"))
