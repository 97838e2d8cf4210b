"""A path needs only the files and keys that it names, and reads the same as after a full scan."""

import random

import h5py
import numpy as np
import pytest

from tests.support.runs import Key, Source, expected, write_file, write_run
from tests.support.trees import reading
from vfs.base.errors import InputError
from vfs.inputs.euxfel import jobs
from vfs.storage.storage import Storage
from vfs.tree.nodes import Directory

MOTOR = Source("A/B/MOTOR", [Key(f"{name}.value", "f4") for name in "xyzuv"])
CAMERA = Source(
    "A/B/CAM:out",
    [
        Key("image.data", "u2", (2, 3)),
        Key("image.mask", "u1", (2, 3)),
        Key("image.pulseId", "u8"),
        Key("header.count", "u4"),
    ],
    group_counts={"image": 2},
)
TRAINS = range(100, 109)


@pytest.fixture
def scans(monkeypatch):
    """The sequence number and the datasets of each scan of a source."""
    made, run = [], Storage.run

    def recorded(self, file, job, *args):
        result = run(self, file, job, *args)
        if job is jobs.scan_source:
            made.append((int(file.name[-8:-3]), sorted(path for _, path in result.datasets)))
        return result

    monkeypatch.setattr(Storage, "run", recorded)
    return made


def test_a_train_needs_its_own_file_and_the_first(tmp_path, scans):
    write_run(tmp_path, [MOTOR], TRAINS, trains_per_file=2)
    with reading(tmp_path) as seen:
        assert seen.npy("A/B/MOTOR/y.value/107.npy") == expected(MOTOR, "y.value", 107)
    assert scans == [(0, ["y/value"]), (3, ["y/value"])]


def test_a_table_needs_only_its_key_until_many_are_asked_for(tmp_path, scans):
    write_run(tmp_path, [MOTOR], TRAINS, trains_per_file=5)
    with reading(tmp_path) as seen:
        for name in "xyzuv":
            assert seen.text(f"A/B/MOTOR/{name}.value.csv").count("\n") == 1 + len(TRAINS)
    assert [len(datasets) for _, datasets in scans] == [1] * 9 + [5] * 2


def damage(file, rng):
    """Change a file in one of the ways in which the files of a run come to differ."""
    motor, camera = file["CONTROL/A/B/MOTOR"], file["INSTRUMENT/A/B/CAM:out"]
    index = file["INDEX/A/B/" + rng.choice(["MOTOR", "CAM:out/image"])]

    def replace(group, path, new_path, change):
        values = group.pop(path)[()]
        group[new_path] = change(values)

    rng.choice(
        [
            lambda: motor.pop("x"),
            lambda: camera.pop(rng.choice(["image/mask", "image/pulseId", "image", "header"])),
            lambda: replace(motor, "x/value", "x/value", lambda values: values[:1]),
            lambda: replace(motor, "x/value", "x/value", lambda values: np.c_[values, values]),
            lambda: replace(motor, "x/value", "x.value", lambda values: values),
            lambda: replace(camera, "image/data", "image/data", lambda values: values[:, :1]),
            lambda: motor.create_dataset("x/value.csv", data=[1.0, 2.0, 3.0]),
            lambda: index["first"].write_direct(np.zeros(3, "u8")),
            lambda: index["count"].write_direct(np.array([1, 50, 0], "u8")),
            lambda: index.pop("first"),
        ]
    )()


def outcome(seen, path):
    try:
        node = seen.tree.resolve(path)
        if isinstance(node, Directory):
            return list(node.names())
        return node.content().read_bytes(), node.origin.files, node.identity
    except (InputError, FileNotFoundError) as error:
        return type(error)


@pytest.mark.parametrize("seed", range(8))
def test_the_first_answer_is_that_of_a_full_scan(tmp_path, seed):
    rng = random.Random(seed)
    paths = write_run(tmp_path, [MOTOR, CAMERA], TRAINS, trains_per_file=3)
    if seed % 4 == 0:
        write_file(
            tmp_path / "RAW-R0001-DA01-S00003.h5", [MOTOR, CAMERA], [104, 109], suspect=[104]
        )
    for path in rng.sample(paths, 2):
        with h5py.File(path, "r+") as file:
            damage(file, rng)
    train = rng.choice(TRAINS)
    motor = ["x.value.csv", "x.value.csv.npy", f"x.value/{train}.txt", f"x/{train}.txt"]
    camera = [f"image.data/{train}{end}" for end in (".npy", "@masked.npy", ".nc", "~2.npy")]
    with reading(tmp_path) as full:
        for source, names in ((MOTOR, motor), (CAMERA, [*camera, "image.data.npy"])):
            full.names(source.name)
            for path in (f"{source.name}/{name}" for name in names):
                with reading(tmp_path) as fresh:
                    assert outcome(fresh, path) == outcome(full, path), path
