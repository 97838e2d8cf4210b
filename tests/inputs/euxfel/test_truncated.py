"""A truncated run file serves what lies before the cut, and nothing from beyond it."""

import os
import shutil

import h5py
import numpy as np
import pytest

from tests.support.core import storage_with
from tests.support.mounts import runfs
from tests.support.runs import Key, Source, expected, write_run
from vfs.base.errors import InputError, RunfsError
from vfs.base.options import Options
from vfs.tree.snapshot import open_tree

TRAINS = range(100, 300)
DETECTOR = Source("A/DET/0:x", [Key("image.data", "u2", (40, 64))])
DATASET = f"INSTRUMENT/{DETECTOR.name}/image/data"


def recorded(directory, **storage):
    """As the facility writes: the structure first, then the data train by train."""
    small = Source(DETECTOR.name, [Key("image.data", "u1")])
    (path,) = write_run(directory, [small], TRAINS)
    with h5py.File(path, "r+") as file:
        del file[DATASET]
        dataset = file.create_dataset(DATASET, (len(TRAINS), 40, 64), "u2", **storage)
        for position, train in enumerate(TRAINS):
            dataset[position] = expected(DETECTOR, "image.data", train)[0]
    return path


def readable_trains(path):
    """Wrong bytes fail the test."""
    readable = []
    with storage_with(no_cache=True) as storage:
        tree = open_tree(str(path), Options(), storage)
        for train in TRAINS:
            try:
                got = tree.resolve(f"{DETECTOR.name}/image.data/{train}.raw").content().read_bytes()
            except (InputError, FileNotFoundError):
                continue
            assert got == expected(DETECTOR, "image.data", train).tobytes()
            readable.append(train)
    return readable


@pytest.mark.parametrize(
    "storage",
    [{}, {"chunks": (1, 40, 64)}, *({"chunks": (1, 40, 64), "compression": c} for c in (1, "lzf"))],
)
def test_trains_before_the_cut_are_served(tmp_path, storage):
    path = recorded(tmp_path / "run", **storage)
    size = path.stat().st_size
    for share in (0.99, 0.7, 0.5, 0.2):
        os.truncate(path, int(size * share))
        readable = readable_trains(path)
        assert readable == list(TRAINS[: len(readable)])
        # A node of the chunk index covers up to 64 chunks, and may lie after some of them.
        assert share * len(TRAINS) - 70 <= len(readable) < len(TRAINS)
    os.truncate(path, 1500)
    with pytest.raises(RunfsError, match="truncated"):
        readable_trains(path)


def test_through_a_mount_and_check(tmp_path, mount):
    path = recorded(tmp_path / "run", chunks=(1, 40, 64))
    os.truncate(path, path.stat().st_size * 3 // 4)
    mounted = mount(path.parent)
    folder = mounted.path / DETECTOR.name / "image.data"
    assert f"{path.name}: truncated" in mounted.stderr
    assert np.array_equal(np.load(folder / "110.npy"), expected(DETECTOR, "image.data", 110))
    with pytest.raises(OSError, match="Input/output error"):
        (folder / "299.npy").read_bytes()
    checked = runfs("check", path.parent, "--deep")
    assert checked.returncode == 1
    assert "-299" in checked.stdout


@pytest.mark.parametrize("kind", ["link", "virtual"])
def test_another_file_is_never_taken_for_the_truncated_one(tmp_path, kind):
    path = recorded(tmp_path / "run")
    with h5py.File(path, "r+") as file:
        file.move(DATASET, "values")
    shutil.copy(path, path.parent / "other.dat")
    with h5py.File(path, "r+") as file:
        shape = file["values"].shape
        file["values"][...] = 7
        if kind == "link":
            file[DATASET] = h5py.ExternalLink("other.dat", "values")
        else:
            layout = h5py.VirtualLayout(shape, "u2")
            layout[...] = h5py.VirtualSource("other.dat", "values", shape)
            file.create_virtual_dataset(DATASET, layout)
        file["tail"] = np.arange(10000)
    assert readable_trains(path) == list(TRAINS)
    os.truncate(path, path.stat().st_size - 100)
    assert readable_trains(path) == []
