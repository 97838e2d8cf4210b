"""Run by test_engines.py."""

import errno
import os
import pickle
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pytest
import ray

import vfs
from tests.api.inside import DEMO, MOUNT, RUN, die_once, mounted_array
from tests.api.sample import (
    BURST,
    CAMERA,
    DETECTOR,
    FLUX,
    FRAMES,
    GAPS,
    IMAGE,
    KEYS,
    TRAINS,
    XGM,
    change_flux,
    run_examples,
    write_lacking_module,
)
from tests.support import analysis
from tests.support.analysis import write_analysis
from tests.support.mocks import open_with_extra_data
from tests.support.runs import write_run
from vfs.base import linux
from vfs.ray import RunDatasource, read_run

IMAGE_BYTES = 96 * 128 * 2


@pytest.fixture(scope="module", autouse=True)
def cluster():
    ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=200 * 2**20)
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    context.target_max_block_size = 3 * IMAGE_BYTES  # so that a task hands over several blocks
    yield
    ray.shutdown()


def mounted_cell(key, train):
    if not (MOUNT / f"{key}/{train}.npy").exists():
        return None
    entries = mounted_array(f"{key}/{train}")
    if entries.dtype.kind == "c":
        entries = np.stack([entries.real, entries.imag], -1)
    if entries.dtype.kind == "S":
        return np.char.decode(entries[0]).tolist()
    if entries.dtype.names:
        return {name: entries[0][name].tolist() for name in entries.dtype.names}
    return entries if key.startswith((DETECTOR.name, BURST.name)) else entries[0]


def assert_rows_equal_the_mount(rows, keys, trains):
    assert sorted(row["trainId"] for row in rows) == list(trains)
    for row in rows:
        assert list(row) == ["trainId", *keys]
        for key in keys:
            found, wanted = row[key], mounted_cell(key, row["trainId"])
            if isinstance(wanted, np.ndarray):
                native = wanted.astype(wanted.dtype.newbyteorder("="))
                np.testing.assert_array_equal(found, native, strict=True)
            else:
                assert found == (wanted.item() if isinstance(wanted, np.generic) else wanted)


def rows_of(dataset):
    batches = dataset.iter_batches(batch_format="pyarrow", batch_size=None)
    return [row for batch in batches for row in batch.to_pylist()]


def rows_of_tasks(source):
    return [row for task in source.get_read_tasks(2) for b in task() for row in b.to_pylist()]


def test_every_key_equals_the_mount():
    assert_rows_equal_the_mount(rows_of(read_run(RUN, KEYS, parallelism=3)), KEYS, TRAINS)


def test_keys_with_steps():
    keys = [f"{FRAMES}@1:,::2", f"{FRAMES}@total", f"{BURST.name}/data.adc@::2,:3@flat"]
    assert_rows_equal_the_mount(rows_of(read_run(RUN, keys, parallelism=3)), keys, TRAINS)


def test_numpy_batches_with_gaps():
    keys = [IMAGE, FRAMES, f"{BURST.name}/data.adc"]
    batches = read_run(RUN, keys, parallelism=2).iter_batches(batch_size=4)
    columns = [(list(batch), zip(*batch.values(), strict=True)) for batch in batches]
    rows = [dict(zip(names, row, strict=True)) for names, cells in columns for row in cells]
    assert_rows_equal_the_mount(rows, keys, TRAINS)


def test_chosen_trains():
    source = RunDatasource(RUN, [FLUX, IMAGE], trains=range(10008, 10013))
    assert_rows_equal_the_mount(rows_of_tasks(source), [FLUX, IMAGE], range(10008, 10013))
    complete = [train for train in TRAINS if train not in GAPS and train % 4]
    source = RunDatasource(RUN, [FLUX, IMAGE, FRAMES], require_all=True)
    assert_rows_equal_the_mount(rows_of_tasks(source), [FLUX, IMAGE, FRAMES], complete)
    row = rows_of_tasks(RunDatasource(RUN, [FLUX, f"{XGM.name}/state"], keep_dims=True))[0]
    assert row[FLUX].shape == (1,) and len(row[f"{XGM.name}/state"]) == 1
    nothing = read_run(RUN, IMAGE, trains=[10010, 10011], require_all=True)
    assert nothing.take_all() == [] and nothing.schema().names == ["trainId", IMAGE]


@pytest.mark.parametrize("parallelism", [1, 2, 3, 6, 7, 100])
def test_tasks_declare_what_they_yield(parallelism):
    source = RunDatasource(RUN, [FLUX, IMAGE, FRAMES], batch_bytes=3 * IMAGE_BYTES)
    tasks = source.get_read_tasks(parallelism)
    assert len(tasks) == min(parallelism, len(TRAINS))
    assert sum(task.metadata.size_bytes for task in tasks) == source.estimate_inmemory_data_size()
    for task in tasks:
        batches = list(task())
        table = pa.concat_tables(batches)
        table.validate(full=True)
        assert max(batch.nbytes for batch in batches) <= 3 * IMAGE_BYTES
        assert (table.schema, table.num_rows) == (task.schema, task.metadata.num_rows)
        assert task.metadata.size_bytes == pytest.approx(table.nbytes, rel=0.01, abs=100)
        trains = set(table["trainId"].to_pylist()) - set(GAPS)
        files = {Path(path).name for path in task.metadata.input_files if "DA02" in path}
        assert files == {f"RAW-R0001-DA02-S{(train - 10000) // 10:05}.h5" for train in trains}
        if parallelism >= 3:
            assert len(files) <= 1


def test_a_task_does_not_grow_with_the_run(tmp_path):
    def task_size(name, trains):
        write_run(tmp_path / name, [DETECTOR], range(10000, 10000 + trains), trains_per_file=50)
        return len(pickle.dumps(RunDatasource(tmp_path / name, FRAMES).get_read_tasks(1)[0]))

    assert task_size("large", 1000) <= task_size("small", 50) + 16


@pytest.fixture
def damaged_run(own_run):
    """Reading an image of train 10002 or later fails."""
    for path in own_run.glob("*DA02*"):
        with h5py.File(path, "r+") as file:
            images = file[f"INSTRUMENT/{CAMERA.name}/data/image"]
            for entry in range(2 if "S00000" in path.name else 0, len(images)):
                images.id.write_direct_chunk((entry, 0, 0), b"no gzip stream")
    return own_run


def test_columns_and_limits_are_pushed_down(damaged_run):
    dataset = read_run(damaged_run, [IMAGE, FLUX], parallelism=1)
    assert dataset.count() == len(TRAINS)
    rows = dataset.select_columns([FLUX, "trainId"]).take_all()
    assert [list(row) for row in rows] == [[FLUX, "trainId"]] * len(TRAINS)
    assert sorted(row[FLUX] for row in rows) == sorted(mounted_array(FLUX))
    first_two = dataset.map(lambda row: row).limit(2)
    assert_rows_equal_the_mount(rows_of(first_two), [IMAGE, FLUX], [10000, 10001])
    with pytest.raises(vfs.InputError, match=r"DA02-S00000\.h5.*damaged"):
        dataset.take_all()
    assert dataset.select_columns([FLUX]).count() == len(TRAINS)
    assert dataset.drop_columns([IMAGE]).max(FLUX) == mounted_array(FLUX).max()
    with pytest.raises(KeyError, match="nope"):
        dataset.select_columns(["nope"]).take_all()


def disturbed(disturb):
    """Calls `disturb` in the worker, once each task has yielded five batches of one train."""

    def read(task):
        for number, batch in enumerate(task(), 1):
            yield batch
            if number == 5:
                disturb()

    class Disturbed(RunDatasource):
        def get_read_tasks(self, *args, **keywords):
            return [
                ray.data.ReadTask(lambda task=task: read(task), task.metadata, task.schema)
                for task in super().get_read_tasks(*args, **keywords)
            ]

    source = Disturbed(RUN, [FLUX, IMAGE], batch_bytes=1, memory="1M")
    return ray.data.read_datasource(source, override_num_blocks=2)


def test_passing_errors_amid_a_task(tmp_path):
    log = tmp_path / "failures"

    def fail_some_reads():
        real = os.pread, linux.preadv
        codes = [errno.EIO, errno.ESTALE, errno.EIO]

        def fail(*args):
            code = codes.pop()
            if not codes:
                os.pread, linux.preadv = real
            with open(log, "a") as file:
                print(code, file=file)
            raise OSError(code, os.strerror(code))

        os.pread = linux.preadv = fail

    assert_rows_equal_the_mount(rows_of(disturbed(fail_some_reads)), [FLUX, IMAGE], TRAINS)
    assert len(log.read_text().split()) == 6


def test_a_worker_says_that_files_changed(own_run):
    task = pickle.dumps(RunDatasource(own_run, FLUX).get_read_tasks(1)[0])
    dataset = read_run(own_run, FLUX, parallelism=1)
    assert len(list(pickle.loads(task)())) == 1
    change_flux(own_run)
    with pytest.raises(vfs.InputChanged, match=r"DA01-S00001\.h5: modified"):
        list(pickle.loads(task)())
    with pytest.raises(vfs.InputChanged, match="changed since"):
        dataset.take_all()


def test_wrong_calls(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = [1, 2]
    with pytest.raises(FileNotFoundError, match=r"did you mean flux\.value"):
        read_run(RUN, [f"{XGM.name}/flox.value"])
    with pytest.raises(ValueError, match="no key"):
        read_run(RUN, [XGM.name])
    with pytest.raises(ValueError, match="no key"):
        read_run(tmp_path, "a.h5.d/x")
    for wrong in ({"keys": []}, {"trains": []}, {"parallelism": 0}, {"batch_bytes": "much"}):
        with pytest.raises(vfs.UsageError):
            read_run(RUN, **{"keys": FLUX} | wrong)


def test_pairs_and_sizes_as_text():
    pair = tuple(FLUX.rsplit("/", 1))
    assert read_run(RUN, [pair], batch_bytes="8M").schema().names == ["trainId", FLUX]


def test_the_documented_example():
    found = run_examples("Ray", DEMO)
    source, _, key = found["FRAMES"].rpartition("/")
    trains = open_with_extra_data(DEMO)[source, key].trains()
    wanted = {train: frames.sum(dtype="f8") for train, frames in trains if train < 2200000020}
    assert dict(zip(found["result"].trainId, found["result"].total, strict=True)) == wanted


def test_an_absent_module_is_skipped(tmp_path):
    path, means = write_lacking_module(tmp_path)
    rows = rows_of_tasks(RunDatasource(tmp_path, path, require_all=True))
    assert [row["trainId"] for row in rows] == list(means)
    for row in rows:
        np.testing.assert_array_equal(row[path], means[row["trainId"]])


def test_a_toml_file_gives_corrected_frames(tmp_path):
    rows = rows_of(read_run(write_analysis(tmp_path), ["alias/signal"], require_all=True))
    assert sorted(row["trainId"] for row in rows) == sorted({*analysis.trains_of(analysis.TRAINS)})
    for row in rows:
        np.testing.assert_allclose(row["alias/signal"], analysis.signal([row["trainId"]]), 1e-6)


def test_a_worker_is_killed_midway(tmp_path):
    marker = tmp_path / "killed"
    rows = rows_of(disturbed(lambda: die_once(marker)))
    assert marker.exists()
    assert_rows_equal_the_mount(rows, [FLUX, IMAGE], TRAINS)
