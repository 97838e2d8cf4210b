import errno
import io
import multiprocessing
import os
import pickle
import random
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from extra_data import by_id, by_index

import vfs
from tests.api.sample import (
    CAMERA,
    DETECTOR,
    FLUX,
    FRAMES,
    IMAGE,
    KEYS,
    TRAINS,
    XGM,
    change_flux,
    open_input_files,
    run_examples,
)
from tests.support.faulty import faulty
from tests.support.mocks import open_with_extra_data
from tests.support.mounts import need_fuse, wait_until
from tests.support.runs import Key, Source, expected, expected_whole, write_run
from tests.support.splits import write_ares
from vfs.base.extras import install_command


def python(code, **options):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, capture_output=True, timeout=60, check=True, **options).stdout


def copy_of(tree):
    return pickle.loads(pickle.dumps(tree))


def let_the_clock_pass(tmp_path):
    """File times come from a clock that lags by up to a tick."""
    (tick := tmp_path / "tick").touch()
    before = tick.stat().st_mtime_ns
    wait_until(lambda: tick.touch() or tick.stat().st_mtime_ns > before + 10**7, "a tick")


def test_the_whole_tree_equals_the_mount(run, mount):
    top = mount(run, "--list", "trains,whole", "--trains", "10008-10012").path
    tree = vfs.open(run, list=["trains", "whole"], trains=range(10008, 10013))
    seen = 0
    for directory, directories, files in os.walk(top):
        below = os.path.relpath(directory, top)
        assert tree.listdir(below) == os.listdir(directory)
        for name in directories + files:
            path = os.path.join(below, name)
            ours, theirs = tree.stat(path, follow_symlinks=False), os.lstat(top / path)
            for field in ("st_mode", "st_size", "st_uid", "st_gid", "st_mtime_ns"):
                assert getattr(ours, field) == getattr(theirs, field), (path, field)
            if (top / path).is_symlink():
                assert tree.readlink(path) == os.readlink(top / path)
            elif name in files:
                assert tree.open(path).read() == (top / path).read_bytes(), path
                seen += 1
    assert seen > 70


def test_arrays_are_what_the_npy_files_hold(run):
    tree = vfs.open(run, alias={"cam": IMAGE})
    others = [f"{IMAGE}/10004", f"{IMAGE}.f32", f"{IMAGE}.frames/00000002", "alias/cam"]
    for path in [*KEYS, *others, f"{XGM.name}/flux"]:
        np.testing.assert_array_equal(
            tree.array(path), np.load(tree.open(f"{path}.npy")), strict=True
        )
    assert np.array_equal(tree.array(f"{IMAGE}/10004.tif"), expected(CAMERA, "data.image", 10004))
    theirs = open_with_extra_data(run)[DETECTOR.name, "image.data"]
    assert np.array_equal(tree.array(FRAMES), theirs.ndarray())
    assert np.array_equal(tree.train_ids(FRAMES), theirs.train_id_coordinates())


def test_a_file_behaves_as_bytes_in_memory_do(run):
    file = vfs.open(run).open(f"{IMAGE}.raw")
    model = io.BytesIO(expected_whole(CAMERA, "data.image", TRAINS).tobytes())
    chance = random.Random(1)
    for _ in range(200):
        at, length = chance.randrange(file.size + 99), chance.choice([-1, 0, 1, 999, 200_000])
        whence = chance.randrange(3)
        offset = at - (0, model.tell(), file.size)[whence]
        assert file.seek(offset, whence) == model.seek(offset, whence)
        file = copy_of(file) if chance.random() < 0.05 else file
        assert file.read(length) == model.read(length)
    with pytest.raises(OSError):
        file.seek(-1)
    file.close()
    with pytest.raises(ValueError, match="closed"):
        file.read()


@pytest.mark.parametrize(
    "trains", [[10002, 10001, 10005], np.array([10001, 10002, 10005], "u8"), "10001-10002,10005"]
)
def test_ways_to_give_trains(run, trains):
    assert vfs.open(run, trains=trains).train_ids(FLUX).tolist() == [10001, 10002, 10005]


@pytest.mark.parametrize(
    "select",
    [
        {XGM.name: {"flux", "state.value"}, CAMERA.name: set(), DETECTOR.name: None},
        [("*/XGM/*", "t*"), ("*", "image.data"), (CAMERA.name, "*"), "*/BURST/*"],
    ],
)
def test_selections_mean_what_they_do_in_extra_data(run, select):
    tree, theirs = vfs.open(run, select=select), open_with_extra_data(run).select(select)
    wanted = {f"{source}/{key}" for source in theirs.all_sources for key in theirs[source].keys()}  # noqa: SIM118
    assert {key for key in KEYS if tree.exists(key)} == wanted & set(KEYS) != set(KEYS)


@pytest.mark.parametrize(
    "options",
    [
        {"alias": {"e": (XGM.name, "flux")}},
        {"aliases": {"e": FLUX}},
        {"aliases": {XGM.name: {"e": "flux.value"}}},
        {"aliases": {"E": IMAGE}, "alias": f"e={FLUX}"},
    ],
)
def test_ways_to_give_aliases(run, options):
    found = copy_of(vfs.open(run, **options)).array("alias/e")
    assert np.array_equal(found, expected_whole(XGM, "flux.value", TRAINS))


def test_errors(run, tmp_path):
    tree = vfs.open(run)
    for error, text, call in [
        (FileNotFoundError, "absent", lambda: vfs.open(tmp_path / "absent")),
        (FileNotFoundError, "did you mean flux.value", lambda: tree.array(f"{XGM.name}/flx.value")),
        (IsADirectoryError, "SA1", lambda: tree.open("SA1")),
        (NotADirectoryError, "run.json", lambda: tree.listdir("run.json")),
        (OSError, "Read-only", lambda: tree.open("run.json", "wb")),
        (ValueError, "no array", lambda: tree.array("run.json")),
        (ValueError, "did you mean trains", lambda: vfs.open(run, train=1)),
        (ValueError, "only for a mount", lambda: vfs.open(run, scratch=tmp_path)),
        (ValueError, "empty", lambda: vfs.open(run, trains=[])),
        (ValueError, "empty", lambda: vfs.open(run, select=[])),
        (vfs.UsageError, "empty", lambda: vfs.open(run, select={})),
        (vfs.UsageError, "empty", lambda: vfs.open(run, pulses=np.flatnonzero([False]))),
        (vfs.UsageError, "empty", lambda: vfs.open(run, modules=[])),
        (vfs.UsageError, "no selection", lambda: vfs.open(run, select={XGM.name: True})),
        (vfs.UsageError, "no selection", lambda: vfs.open(run, select=[(XGM.name, "a", "b")])),
        (vfs.UsageError, "did you mean", lambda: vfs.open(run, select={XGM.name: {"flx"}})),
        (vfs.UsageError, "no alias", lambda: vfs.open(run, alias={"e": (XGM.name,)})),
        (vfs.UsageError, "no alias", lambda: vfs.open(run, alias=[("e", FLUX)])),
        (vfs.UsageError, "one file", lambda: vfs.open(run, aliases=["a.yml", "b.yml"])),
        (vfs.UsageError, "not a dict", lambda: vfs.open(run, trains={10001: False})),
        (ValueError, "no path", lambda: vfs.open("")),
    ]:
        with pytest.raises(error, match=text) as caught:
            call()
        assert str(copy_of(caught.value)) == str(caught.value)


def test_a_failure_that_passes_is_not_remembered(run, tmp_path):
    need_fuse()
    with faulty(run, tmp_path / "flaky") as fs:
        fs.fail("RAW-R0001-DA01-S00001.h5", errno.EIO)
        with pytest.raises(vfs.InputError, match="after retrying"):
            vfs.open(fs.path, io_timeout=0.5).array(FLUX)
        fs.heal()
        with vfs.open(fs.path, io_timeout=0.5) as tree:
            assert np.array_equal(tree.array(FLUX), expected_whole(XGM, "flux.value", TRAINS))


@pytest.mark.parametrize(
    "storage", [{}, {"compression": 1, "shuffle": True}, {"compression": "lzf"}]
)
def test_an_array_long_enough_to_be_decoded_ahead_and_dropped_behind(tmp_path, storage):
    key = Key("data.image", "u2", (256, 256), chunks=(1, 256, 256), **storage)
    source, trains = Source(CAMERA.name, [key], counts=8), range(1, 9)
    write_run(tmp_path, [source], trains)
    tree, wanted = vfs.open(tmp_path), expected_whole(source, key, trains)
    with tree.open(f"{IMAGE}.raw") as file:
        assert b"".join(iter(lambda: file.read(2**17), b"")) == wanted.tobytes()
    assert np.array_equal(tree.array(IMAGE), wanted)


def test_threads_and_trees_share_one_bound_and_one_index(tmp_path):
    write_run(tmp_path, [CAMERA], range(10012, 10028), trains_per_file=1)

    def read(train):
        tree = vfs.open(tmp_path, max_open_files=4, format=["npy", "raw"][train % 2])
        found = tree.array(f"{IMAGE}/{train}")
        assert np.array_equal(found, expected(CAMERA, "data.image", train))
        return tree

    with ThreadPoolExecutor(8) as pool:
        trees = list(pool.map(read, [*range(10012, 10028)] * 3))
    assert len({tree.snapshot() for tree in trees}) == 2
    assert 0 < len(open_input_files(tmp_path)) <= 4
    trees[0].close()
    assert not open_input_files(tmp_path)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forks_while_threads_read(run):
    tree = vfs.open(run, memory="1M")
    wanted = expected_whole(CAMERA, "data.image", TRAINS)
    file = tree.open(f"{IMAGE}.raw")
    done = threading.Event()

    def read_on():
        while not done.is_set():
            assert np.array_equal(tree.array(IMAGE), wanted)

    def read_in_child():
        assert file.read() == wanted.tobytes()
        assert np.array_equal(tree.array(IMAGE), wanted)

    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(read_on) for _ in range(2)]
        try:
            for _ in range(6):
                child = multiprocessing.get_context("fork").Process(target=read_in_child)
                child.start()
                child.join(30)
                child.kill()
                assert child.exitcode == 0
        finally:
            done.set()
    assert [reader.result() for reader in readers] == [None, None]


def test_a_pickle_is_a_reference_that_holds_elsewhere(run, tmp_path, monkeypatch):
    write_run(tmp_path / "large", [DETECTOR], range(10000, 10600), trains_per_file=20)
    write_run(tmp_path / "small", [DETECTOR], [10001])
    large, small = (pickle.dumps(vfs.open(tmp_path / name)) for name in ("large", "small"))
    assert len(large) == len(small) < 400
    monkeypatch.chdir(tmp_path)
    (tmp_path / "list").write_text("10004\n10017\n")
    tree = vfs.open(os.path.relpath(run), trains="@list")
    code = f"import pickle, sys; print(pickle.load(sys.stdin.buffer).train_ids({FLUX!r}))"
    assert python(code, input=pickle.dumps(tree), cwd="/") == b"[10004 10017]\n"
    (tmp_path / "list").write_text("10004\n10018\n")
    with pytest.raises(vfs.InputChanged, match="list changed"):
        copy_of(tree).array(FLUX)


def replace_keeping_times(run):
    path = run / "RAW-R0001-DA01-S00001.h5"
    os.replace(shutil.copy2(path, run / "new"), path)


CHANGES = {
    "written": change_flux,
    "replaced": replace_keeping_times,
    "removed": lambda run: (run / "RAW-R0001-DA01-S00002.h5").unlink(),
    "added": lambda run: write_run(run, [XGM], [10040], aggregator="DA09"),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("is_in_subdirectory", [False, True])
def test_a_copy_says_that_files_changed(own_run, tmp_path, change, is_in_subdirectory):
    input, key = (own_run.parent, f"r0001/{FLUX}") if is_in_subdirectory else (own_run, FLUX)
    tree = vfs.open(input)
    assert np.array_equal(copy_of(tree).array(key), tree.array(key))
    let_the_clock_pass(tmp_path)
    CHANGES[change](own_run)
    with pytest.raises(vfs.InputChanged, match="changed since"):
        copy_of(tree).array(key)
    theirs = open_with_extra_data(own_run)[XGM.name, "flux.value"].ndarray()
    assert np.array_equal(copy_of(vfs.open(input)).array(key), theirs)


def test_a_growing_log_disturbs_only_its_own_reader(own_run, tmp_path):
    (own_run / "job.log").write_text("one\n")
    tree = vfs.open(own_run)
    let_the_clock_pass(tmp_path)
    (own_run / "job.log").write_text("one\ntwo\n")
    assert len(copy_of(tree).array(FLUX)) == len(TRAINS)
    with pytest.raises(vfs.InputChanged, match=r"job\.log"):
        copy_of(tree).open("job.log")
    assert vfs.open(own_run).open("job.log", "r").readlines() == ["one\n", "two\n"]


def test_a_lone_file_that_the_program_has_open(tmp_path):
    with h5py.File(tmp_path / "own.h5", "w") as file:
        file["x"], file["n"] = np.arange(6).reshape(2, 3), 4
    with h5py.File(tmp_path / "own.h5"), vfs.open(tmp_path / "own.h5") as tree:
        assert tree.array("own.h5.d/x").tolist() == [[0, 1, 2], [3, 4, 5]]
        assert tree.array("own.h5.d/n").tolist() == 4


def test_engines_load_on_first_use_and_name_their_extra():
    code = """if 1:
        import sys, vfs
        assert "numpy" not in sys.modules
        vfs.open
        assert "pyfuse3" not in sys.modules
        import vfs.cli.main, vfs.cli.mount, vfs.fuse.transport.session
        for name in ("dask", "fsspec", "ray"):
            assert name not in sys.modules
            sys.modules[name] = None
            try:
                getattr(vfs, name)
            except ImportError as error:
                print(str(error).rpartition(": ")[2])
    """
    wanted = [install_command(name) for name in ("dask", "fsspec", "ray")]
    assert python(code, text=True).splitlines() == wanted


def test_the_documented_example(demo_run):
    found = run_examples("vfs.open", demo_run)
    theirs = open_with_extra_data(demo_run)[found["XGM"], "pulseEnergy.photonFlux"].ndarray()
    assert theirs.dtype.type(found["text"]) == theirs[10:20].max()


READ_BY_H5PY = """
import sys, threading, h5py, numpy as np, vfs
tree = vfs.open(sys.argv[1], threads=2, memory="2M")
direct = []
other = threading.Thread(target=lambda: direct.append(tree.array("restart.h5.d/scalars/s_field")))
with h5py.File(tree.open("restart.h5")) as merged:
    other.start()
    values = merged["scalars/s_field"][:]
other.join()
assert np.array_equal(values, direct[0])
"""


def test_h5py_reads_a_merged_file_while_other_threads_need_h5py(tmp_path):
    write_ares(tmp_path, 8, grid=(64, 64, 64), compression="lzf")
    subprocess.run([sys.executable, "-c", READ_BY_H5PY, tmp_path], check=True, timeout=60)


def test_a_slice_of_trains(run):
    wanted = vfs.open(run, trains=range(TRAINS[2], TRAINS[5])).train_ids(FLUX).tolist()
    pair = tuple(FLUX.rsplit("/", 1))
    for trains in (slice(TRAINS[2], TRAINS[5]), by_id[TRAINS[2] : TRAINS[5]]):
        assert vfs.open(run, trains=trains).train_ids(pair).tolist() == wanted != []
    with pytest.raises(vfs.UsageError):
        vfs.open(run, trains=by_index[2:5])


def test_only_a_format_casts_to_float32(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({"rho": [1.0], "rho.f32_err": [0.1], "u": [1.0], "u.f32": [0.1]})
    tree = vfs.open(tmp_path)
    sizes = {"rho": 8, "rho.f32_err": 8, "u.f32": 8, "rho.f32": 4, "rho.f32_err.f32.raw": 4}
    assert {name: tree.array(f"a.h5.d/{name}").itemsize for name in sizes} == sizes
