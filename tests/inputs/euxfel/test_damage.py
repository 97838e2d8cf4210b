"""Each sound train stays right, one that can't be trusted is absent or EIO, and check names it."""

import errno
import os
import shutil
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support.runs import Key, Source, expected, write_file
from tests.support.sample_run import DETECTOR, TRAINS, XGM, T
from tests.support.trees import AT_ONCE
from vfs.base.errors import InputError, InputUnavailable
from vfs.storage.storage import Storage

NAME = "RAW-R0001-AGIPD00-S00001.h5"  # trains 4 to 7, with 2, 3, 1 and 2 frames
INDEX, DATA = f"INDEX/{DETECTOR.name}/image", f"INSTRUMENT/{DETECTOR.name}"


@pytest.fixture
def run(sample, tmp_path):
    return shutil.copytree(sample, tmp_path / "r0001")


def without(*offsets):
    return [train for train in TRAINS if train - T not in offsets]


def delete(path):
    return lambda file: file.__delitem__(path)


def replace(path, change):
    def damage(file):
        values = change(file[path][()])
        del file[path]
        file[path] = values

    return damage


def assign(path, position, value):
    return lambda file: file[path].__setitem__(position, value)


def named(problems):
    return {train for each in problems for a, b in each.trains for train in range(a, b + 1)}


@pytest.mark.parametrize(
    ("damage", "lost", "cause"),
    [
        (replace(f"{INDEX}/count", lambda values: values[:2]), [6, 7], "only 2 of 4"),
        (replace(f"{INDEX}/first", lambda values: values[:3]), [7], "only 3 of 4"),
        (assign(f"{INDEX}/count", 3, 3), [7], "points past"),
        (assign(f"{INDEX}/count", 0, 2**64 - 1), [4], "points past"),
        (assign(f"{INDEX}/first", 1, 2**64 - 2), [5], "points past"),
        (assign(f"{INDEX}/count", 1, 4), [5, 6], "several trains"),
        (delete(f"{INDEX}/count"), [4, 5, 6, 7], "count is missing"),
        (delete(f"INDEX/{DETECTOR.name}"), [4, 5, 6, 7], "first is missing"),
        (replace(f"{INDEX}/first", lambda values: values / 1), [4, 5, 6, 7], "whole numbers"),
        (replace(f"{DATA}/image/data", lambda values: values[:-3]), [6, 7], "points past"),
        (delete(f"{DATA}/image/data"), [4, 5, 6, 7], "lacks the key"),
        (delete(f"{DATA}/image"), [4, 5, 6, 7], "no dataset"),
        (delete("INSTRUMENT"), [4, 5, 6, 7], "no dataset"),
    ],
)
def test_index_and_datasets(see, run, damage, lost, cause):
    with h5py.File(run / NAME, "r+") as file:
        damage(file)
    seen = see(run)
    seen.assert_holds(DETECTOR, "image.data", without(*lost))
    seen.assert_holds(XGM, "flux.value", TRAINS)
    problems = seen.checked()
    assert {(each.file, each.source) for each in problems} == {(str(run / NAME), DETECTOR.name)}
    assert any(cause in each.cause and not each.is_warning for each in problems)
    assert named(problems) == {T + offset for offset in lost}


@pytest.mark.parametrize(
    ("damage", "lost", "cause"),
    [
        (delete("INDEX"), [4, 5, 6, 7], "INDEX/trainId is missing"),
        (delete("METADATA"), [], "missing"),
        (delete("METADATA/dataSources"), [], "missing"),
        (delete("INDEX/flag"), [], "INDEX/flag is missing"),
        (replace("INDEX/flag", lambda values: values[:1]), [], "only 1 of 4"),
        (assign("INDEX/trainId", 1, 0), [5], "is 0 at 1"),
        (assign("INDEX/trainId", 0, 0), [4], "is 0 at 1"),
        (assign("INDEX/trainId", 3, 0), [7], "past the last train ID"),
        (replace("INDEX/trainId", lambda values: values[:0]), [4, 5, 6, 7], "past the last"),
    ],
)
def test_the_files_own_lists(see, run, damage, lost, cause):
    with h5py.File(run / NAME, "r+") as file:
        damage(file)
    seen = see(run)
    seen.assert_holds(DETECTOR, "image.data", without(*lost))
    problems = seen.checked(deep=True)
    assert {each.file for each in problems} == {str(run / NAME)}
    assert any(cause in each.cause and not each.is_warning for each in problems)


@pytest.mark.parametrize(("share", "cause"), [(0, "HDF5"), (0.3, "truncated")])
def test_file_truncated_before_its_sources(see, run, share, cause):
    os.truncate(run / NAME, int((run / NAME).stat().st_size * share))
    seen = see(run)
    seen.assert_holds(DETECTOR, "image.data", without(4, 5, 6, 7))
    (problem,) = seen.checked()
    assert cause in problem.cause
    assert f"after {T + 3} and before {T + 8} of {DETECTOR.name}" in problem.consequence


def test_control_source_gone_from_one_file(see, run):
    with h5py.File(run / "RAW-R0001-DA01-S00000.h5", "r+") as file:
        del file["CONTROL"]
    seen = see(run)
    seen.assert_holds(XGM, "flux.value", TRAINS[4:])
    assert named(seen.checked()) == set(TRAINS[:4])


def test_a_clash_with_an_unselected_train_still_counts(see, run):
    with h5py.File(run / NAME, "r+") as file:
        file[f"{INDEX}/count"][1] = 4
    see(run, trains=f"{T + 6}:").assert_holds(DETECTOR, "image.data", TRAINS[7:])
    assert see(run, trains=f"{T + 8}:").checked() == []


@pytest.mark.parametrize(
    ("ids", "blamed"),
    [
        ([T, T + 2, T + 1, T + 3], [T + 1]),
        ([T, 2**64 - 1, T + 2, T + 3], [2**64 - 1]),
        ([T, T + 1, 7, T + 3], [7]),
        ([T, T + 1, T + 2, 2**50], [2**50]),
    ],
)
def test_rogue_and_unordered_ids(see, tmp_path, ids, blamed):
    write_file(tmp_path / NAME, [DETECTOR], ids)
    seen = see(tmp_path)
    seen.assert_holds(DETECTOR, "image.data", sorted(ids))
    assert named(seen.checked()) == set(blamed)


def test_repeated_ids(see, tmp_path):
    """The first copy that isn't suspect is the train; the others are TRAIN~2 and so on."""
    source = Source("A/B/C", [Key("x.value", "i8")])
    for sequence, (ids, flags) in enumerate([([1, 2, 2], [1, 0, 1]), ([2, 3, 3], [1, 1, 1])]):
        path = write_file(
            tmp_path / f"RAW-R0001-DA01-S0000{sequence}.h5", [source], ids, flags=flags
        )
        with h5py.File(path, "r+") as file:
            file["CONTROL/A/B/C/x/value"][:] = np.arange(3) + 10 * sequence
    seen = see(tmp_path)
    assert seen.names("A/B/C/x.value") == ["1.txt", "2.txt", "3.txt"]
    copies = {"2": 2, "2~2": 10, "2~3": 1, "3": 11, "3~2": 12}
    assert {name: seen.array(f"A/B/C/x.value/{name}").item() for name in copies} == copies
    assert seen.array("A/B/C/x.value").tolist() == [0, 2, 11]
    assert named(p for p in seen.checked() if "more than once" in p.cause) == {2, 3}
    with pytest.raises(FileNotFoundError):
        see(tmp_path, skip_suspect=True).array("A/B/C/x.value/2~3")


def test_entries_that_change_shape(see, run):
    wider = Source(DETECTOR.name, [Key("image.data", "u2", (8, 7))])
    write_file(run / NAME, [wider], TRAINS[4:8])
    seen, path = see(run), f"{DETECTOR.name}/image.data"
    assert np.array_equal(seen.array(f"{path}/{T + 4}"), expected(wider, "image.data", T + 4))
    with pytest.raises(InputError, match="only be read by train"):
        seen.array(path)
    assert any("only be read by train" in each.cause for each in seen.checked())


def block(monkeypatch, job_name):
    """Make NAME time out as a file on tape does."""
    run = Storage.run

    def timing_out(self, file, job, *args):
        if Path(file.path).name == NAME and job.__name__ == job_name:
            raise InputUnavailable(file.path, "no answer")
        return run(self, file, job, *args)

    monkeypatch.setattr(Storage, "run", timing_out)


@pytest.mark.parametrize("job", ["summarize", "scan_source"])
def test_a_file_on_tape_never_shortens_a_key(see, run, monkeypatch, job):
    block(monkeypatch, job)
    seen, path = see(run), f"{DETECTOR.name}/image.data"
    for train in without(4, 5, 6, 7):
        assert np.array_equal(
            seen.array(f"{path}/{train}"), expected(DETECTOR, "image.data", train)
        )
    seen.assert_holds(XGM, "flux.value", TRAINS)
    for whole in (f"{path}.npy", f"{path}.trains.txt"):
        with pytest.raises(InputError, match="no answer"):
            seen.read(whole)
    with pytest.raises(InputError, match="no answer"):
        seen.array(f"{path}/{T + 5}")
    assert {each.file for each in seen.checked(deep=True)} == {str(run / NAME)}
    see(run, trains=f"{T + 8}:").assert_holds(DETECTOR, "image.data", TRAINS[8:])


def spoil_chunk(path, frame):
    with h5py.File(path) as file:
        chunk = file[f"{DATA}/image/data"].id.get_chunk_info(frame)
    with open(path, "r+b") as file:
        file.seek(chunk.byte_offset + 20)
        file.write(b"spoilt")


def test_only_deep_finds_a_bad_chunk(see, run):
    spoil_chunk(run / NAME, 3)
    spoil_chunk(run / NAME, 7)
    assert see(run).checked() == []
    (problem,) = see(run).checked(deep=True)
    assert (problem.source, problem.key) == (DETECTOR.name, "image.data")
    assert problem.trains == ((T + 5, T + 5), (T + 7, T + 7))


def test_through_a_mount(mount, run):
    spoil_chunk(run / NAME, 3)
    os.truncate(run / "RAW-R0001-AGIPD00-S00002.h5", 3000)
    with h5py.File(run / "RAW-R0001-AGIPD00-S00000.h5", "r+") as file:
        file["INDEX/trainId"][:] = [T, 0, T + 2, T + 2]
    top = mount(run).path
    key = top / DETECTOR.name / "image.data"
    assert os.listdir(key) == [f"{T + offset}.tif" for offset in (0, 2, 4, 5, 6, 7)]
    for name, train in {T: T, T + 2: T + 2, f"{T + 2}~2": T + 3, T + 6: T + 6}.items():
        assert np.array_equal(np.load(key / f"{name}.npy"), expected(DETECTOR, "image.data", train))
    with pytest.raises(OSError, match=os.strerror(errno.EIO)):
        (key / f"{T + 5}.raw").read_bytes()
    assert "S00002.h5: truncated" in (top / "problems.txt").read_text()


def test_clutter_is_no_damage(see, sample, tmp_path):
    run = shutil.copytree(sample, tmp_path / "données du run 1")
    for name in ("overview.h5", "RAW-R0001-OVERVIEW.h5", f"{NAME}~", f"{NAME}.bak", f".{NAME}.swp"):
        shutil.copy(run / NAME, run / name)
    (run / f"._{NAME}").write_bytes(b"\0\5\26\7" + bytes(100))
    (run / "karabo_data_map.json").write_text("{}")
    (run / "A link.h5").symlink_to(NAME)
    (run / "RAW-R0001-DA01-S00000.h5").rename(run / "RAW-R0001-DA01-S00000.H5")
    (run / "RAW-R0001-DA01-S00001.h5").rename(run / "RAW-R0001-DA01-S00001.hdf5")
    (run / "RAW-R0001-DA01-S00002.h5").rename(tmp_path / "elsewhere")
    (run / "RAW-R0001-DA01-S00002.h5").symlink_to("../elsewhere")
    (tmp_path / "latest").symlink_to(run)
    seen = see(tmp_path / "latest")
    seen.assert_holds(DETECTOR, "image.data", TRAINS)
    seen.assert_holds(XGM, "flux.value", TRAINS)
    assert seen.checked(deep=True) == []


def test_a_copy_never_wins_over_the_facilitys_file(see, run):
    with h5py.File(shutil.copy(run / NAME, run / NAME.replace(".h5", " (1).h5")), "r+") as file:
        file[f"{DATA}/image/data"][:] = 0
    see(run).assert_holds(DETECTOR, "image.data", TRAINS)


def test_a_file_back_from_tape_is_taken_in(see, run, monkeypatch):
    with monkeypatch.context() as patch:
        block(patch, "summarize")
        seen = see(run, rechecks=AT_ONCE)
        assert seen.trains(f"{DETECTOR.name}/image.data") == without(4, 5, 6, 7)
    seen.assert_holds(DETECTOR, "image.data", TRAINS)


def test_train_ids_in_a_short_chunk_or_in_external_storage(see, sample, tmp_path):
    run = shutil.copytree(sample, tmp_path / "r0001")
    with h5py.File(run / "RAW-R0001-DA01-S00001.h5", "r+") as file:
        ids = file.pop("INDEX/trainId")[:]
        packed = file.create_dataset("INDEX/trainId", ids.shape, ids.dtype, compression="gzip")
        packed.id.write_direct_chunk((0,), zlib.compress(ids[:2].tobytes()))
    with h5py.File(run / "RAW-R0001-DA01-S00002.h5", "r+") as file:
        ids = file.pop("INDEX/trainId")[:]
        ids.tofile(run / "ids.bin")
        file.create_dataset("INDEX/trainId", ids.shape, ids.dtype, external="ids.bin")
    seen = see(run)
    seen.assert_holds(XGM, "flux.value", TRAINS[:4] + TRAINS[8:])
    assert any("bytes instead of" in problem.cause for problem in seen.checked())
