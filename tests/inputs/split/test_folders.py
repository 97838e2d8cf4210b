"""Lone HDF5 files, other files and subdirectories."""

import io
import json
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile

import vfs
from tests.support.mounts import mounted
from tests.support.splits import counting, write_ares
from tests.support.trees import AT_ONCE, reading
from vfs.base.errors import InputError, InputUnavailable, RunfsError
from vfs.base.limits import MAX_OBJECTS_PER_WALK
from vfs.inputs.split import finding
from vfs.storage.storage import Storage

OWN = ["README.txt", "browse", "problems.txt"]
FRAMES = counting((3, 4, 5), "u2")


@pytest.fixture
def nexus(tmp_path):
    with h5py.File(tmp_path / "frames.h5", "w") as file:
        file["data"] = FRAMES
    with h5py.File(tmp_path / "scan.nxs", "w") as file:
        file["entry/detector/data"] = h5py.ExternalLink("frames.h5", "/data")
        file["entry/title"] = "a scan"
        file["entry/x"] = [0.5, 1.5]
        file["entry/x"].attrs["units"] = "mm"
        file["entry/plot"] = h5py.SoftLink("detector")
        file["entry/detector/top"] = file["entry"]
    return tmp_path


def test_lone_file_shows_its_datasets(nexus):
    with reading(nexus) as tree:
        assert tree.names() == sorted([*OWN, "frames.h5", "frames.h5.d", "scan.nxs", "scan.nxs.d"])
        assert tree.read("scan.nxs") == (nexus / "scan.nxs").read_bytes()
        entry = "scan.nxs.d/entry"
        assert tree.names(entry) == ["detector", "plot", "title.txt", "x.txt"]
        assert tree.read(f"{entry}/title.txt") == b"a scan\n"
        assert tree.read(f"{entry}/plot/top/x.csv") == b"value\n0.5\n1.5\n"
        assert tree.tree.resolve(f"{entry}/detector/top", follow=False).target == ".."
        assert json.loads(tree.read(f"{entry}/x.json"))["attributes"] == {"units": "mm"}
        np.testing.assert_array_equal(tree.array(f"{entry}/plot/data"), FRAMES)
        frame = tree.read(f"{entry}/detector/data.frames/00000002.tif")
        np.testing.assert_array_equal(tifffile.imread(io.BytesIO(frame)), FRAMES[1])
        behind = tree.tree.resolve(f"{entry}/detector/data.npy").origin.files
        assert {file.name for file in behind} == {"scan.nxs", "frames.h5"}
        extensions = ["csv", "frames", "json", "raw", "tsv"]
        assert tree.names(".as/raw,whole,frames/frames.h5.d") == [f"data.{e}" for e in extensions]
        assert tree.problems() == []


def test_one_file_as_input_hides_its_siblings(nexus):
    write_ares(nexus, 2)
    with reading(nexus / "scan.nxs") as tree:
        assert tree.names() == [*OWN, "scan.nxs", "scan.nxs.d"]
        np.testing.assert_array_equal(tree.array("scan.nxs.d/entry/detector/data"), FRAMES)
    with reading(nexus / "restart.h5_1") as tree:
        assert tree.names() == [*OWN, "restart.h5_1", "restart.h5_1.d"]
        assert tree.problems() == []


def test_missing_linked_file_is_reported(nexus):
    os.remove(nexus / "frames.h5")
    with reading(nexus) as tree:
        assert tree.names("scan.nxs.d/entry/detector") == ["top"]
        [problem] = tree.problems()
        assert "/entry/detector/data" in problem and "warning" not in problem


def test_no_name_is_hidden(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({"x": 1, "x.txt/y": 2, "..": 3, "n" * 300: 4})
    (tmp_path / "README.txt").write_text("theirs")
    with reading(tmp_path) as tree:
        assert tree.read("README.txt") == b"theirs"
        assert b"a.h5.d/" in tree.read("README.txt~2")
        files = [name for name in tree.names("a.h5.d") if name != "x.txt"] + ["x.txt/y.txt"]
        assert sorted(int(tree.read(f"a.h5.d/{name}")) for name in files) == [1, 2, 3, 4]


def test_the_readme_points_to_the_datasets_of_a_netcdf_file(tmp_path):
    with h5py.File(tmp_path / "sst.nc", "w") as file:
        file["sst"] = [280.0]
    with reading(tmp_path) as tree:
        assert b"sst.nc.d/" in tree.read("README.txt")


def test_two_datasets_that_claim_one_name_both_open(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({"a": [1, 2, 3], "a.shape": [7]})
    with reading(tmp_path) as tree:
        assert tree.read("a.h5.d/a.shape.txt") == b"7\n"
        assert tree.read("a.h5.d/a.shape.txt~2") == b"3\n"
        assert tree.names(".as/shape.txt/a.h5.d") == ["a.shape.shape.txt", "a.shape.txt~2"]


def test_virtual_dataset_without_its_sources_fails_in_every_form(tmp_path, mount):
    shutil.copy(Path(__file__).parent / "data/dedalus3/parts/snap/snap_s1.h5", tmp_path)
    tasks = mount(tmp_path).path / "snap_s1.h5.d/tasks"
    assert "dye.npy" in os.listdir(tasks)
    for extension in ("npy", "raw", "shape.txt", "f32.npy", "json"):
        with pytest.raises(OSError, match="Input/output error"):
            (tasks / f"dye.{extension}").read_bytes()
    with pytest.raises(InputError, match=r"snap_s1_p0\.h5"):
        vfs.open(tmp_path).array("snap_s1.h5.d/tasks/dye")


def test_group_at_the_limit_takes_a_small_part_of_the_memory_budget(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({f"step_{number:06}": [number] for number in range(500)})
    with reading(tmp_path) as tree:
        tree.tree.resolve("a.h5.d")
        cache = tree.tree.context.storage.cache
        before = cache.used
        assert len(tree.names("a.h5.d")) == 500
        assert 0 < (cache.used - before) / 500 * MAX_OBJECTS_PER_WALK < cache.budget / 4


def test_hdf5_is_known_by_content_where_the_name_leaves_it_open(tmp_path):
    for name in ("sedov_hdf5_chk_0001", "plain"):
        with h5py.File(tmp_path / name, "w", userblock_size=1024) as file:
            file["x"] = [1, 2]
    (tmp_path / "text.nc").write_bytes(b"netcdf text {}")
    with reading(tmp_path) as tree:
        assert [name for name in tree.names() if name.endswith(".d")] == ["sedov_hdf5_chk_0001.d"]
        assert tree.array("plain.d/x").tolist() == [1, 2]


def test_runs_sets_and_other_files_share_a_directory(tmp_path, demo_run):
    run = shutil.copytree(demo_run, tmp_path / "r0042")
    write_ares(run, 2)
    first = min(path.name for path in demo_run.iterdir())
    unlisted = ["overview.h5", f"._{first}", f"{first}.bak"]
    for name in [*unlisted, "notes.txt"]:
        (run / name).write_text(name)
    with reading(tmp_path) as tree:
        assert tree.names() == [*OWN, "r0042"]
        names = tree.names("r0042")
        assert {"SA1_XTD2_XGM", "notes.txt", "restart.h5", "run.json"} <= set(names)
        assert not {first, *unlisted} & set(names)
        assert [tree.read(f"r0042/{name}").decode() for name in unlisted] == unlisted
        assert tree.problems() == []


def test_subdirectory_is_examined_only_when_entered(tmp_path):
    (tmp_path / "deep/er").mkdir(parents=True)
    (tmp_path / "deep/er/bad.h5").write_text("no HDF5")
    with reading(tmp_path) as tree:
        tree.tree.resolve("deep/er")
        assert tree.problems() == []
        assert tree.names("deep/er") == ["bad.h5"]
        assert "bad.h5: not an HDF5 file" in tree.problems()[0]
    with pytest.raises(RunfsError, match="nothing else to show"), reading(tmp_path / "deep/er"):
        pass


def test_sets_past_the_allowance_are_checked_when_read(tmp_path, monkeypatch):
    monkeypatch.setattr(finding, "MAX_PARTS_CHECKED_AT_ONCE", 0)
    write_ares(tmp_path, 3)
    os.remove(tmp_path / "restart.h5_1")
    with reading(tmp_path) as tree:
        assert "restart.h5" in tree.names() and tree.problems() == []
        with pytest.raises(InputError, match="part 1 is missing"):
            tree.read("restart.h5")
        assert "restart.h5" not in tree.names()


def test_file_that_did_not_answer_is_tried_again(tmp_path, demo_run, monkeypatch):
    def no_answer(self, file, *args, **kwargs):
        raise InputUnavailable(file.path, "no answer")

    (tmp_path / "r0042").symlink_to(demo_run)
    with reading(tmp_path, rechecks=AT_ONCE) as tree:
        with monkeypatch.context() as patch:
            patch.setattr(Storage, "run", no_answer)
            assert "run.json" not in tree.names("r0042")
        assert "run.json" in tree.names("r0042")


def test_walk_of_a_mount_inside_its_input_ends(tmp_path):
    for name, other in ("ab", "ba"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(name)
        (tmp_path / name / "other").symlink_to(f"../{other}")
    (tmp_path / "up").symlink_to("..")
    (tmp_path / "dangling").symlink_to("nowhere")
    (tmp_path / "a/into").symlink_to("../mnt")
    os.mkfifo(tmp_path / "fifo")
    with mounted(tmp_path, tmp_path / "mnt") as mount:
        found = sorted(str(path.relative_to(mount.path)) for path in mount.path.rglob("*"))
        found = [path for path in found if not path.startswith("browse/")]
        below = ["", "/file", "/other", "/other/file"]
        assert found == sorted([*OWN, *(top + path for top in "ab" for path in below)])
        assert (mount.path / "a/other/file").read_text() == "b"
