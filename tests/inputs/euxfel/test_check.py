"""runfs check, as a command."""

import fcntl
import os
import pty
import struct
import termios

import h5py
import numpy as np
import pytest

from tests.support.mounts import runfs
from tests.support.runs import Key, Source, write_run
from tests.support.sample_run import DETECTOR, XGM, T, check_json, write_sample


def test_warnings_alone_exit_0(tmp_path):
    xgm_files, _ = write_sample(tmp_path, suspect=[T + 1])
    xgm_files[1].unlink()
    result = runfs("check", tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    lines = result.stdout.splitlines()
    assert (
        lines[0] == f"{tmp_path}: a run of 5 files, 2 sources, 6 keys, 12 trains ({T} to {T + 11})"
    )
    assert any(line.startswith(f"{xgm_files[1]}: warning: it is missing") for line in lines)
    assert any(each.startswith(f"{xgm_files[0]}: warning: trains {T + 1}: susp") for each in lines)
    assert lines[4].startswith("No damage, 3 warnings.")


def test_a_detector_that_sent_nothing_is_a_warning(see, tmp_path):
    write_run(tmp_path, [XGM], [T])
    (empty,) = write_run(tmp_path, [DETECTOR], [], aggregator="AGIPD00")
    assert list(map(str, see(tmp_path).checked(deep=True))) == [
        f"{empty}: warning: the file has no trains"
    ]


def test_json_names_file_source_and_trains_of_all_below(tmp_path):
    write_sample(tmp_path / "raw/r0001")
    _, files = write_sample(tmp_path / "raw/r0002", run=2)
    (tmp_path / "raw/same").symlink_to("r0002")
    with h5py.File(files[2], "r+") as file:
        file[f"INDEX/{DETECTOR.name}/image/first"][2:] = 500
    status, report = check_json(tmp_path, "--deep")
    assert (status, report["ok"], report["damage"], report["warnings"]) == (1, False, 1, 0)
    assert [run["path"] for run in report["runs"]] == [f"{tmp_path}/raw/r000{n}" for n in (1, 2)]
    assert report["problems"] == [
        {
            "severity": "damage",
            "file": str(files[2]),
            "source": DETECTOR.name,
            "key": "image",
            "trains": [[T + 10, T + 11]],
            "cause": "the index points past the 9 entries that there are",
            "consequence": "they are left out",
        }
    ]


def test_an_input_that_is_all_damage(tmp_path):
    files = [path for paths in write_sample(tmp_path, [T]) for path in paths]
    for path in files:
        os.truncate(path, 2000)
    status, report = check_json(tmp_path)
    assert status == 1
    assert {problem["file"] for problem in report["problems"]} == set(map(str, files))


def test_deep_reads_other_hdf5_files(see, tmp_path):
    with h5py.File(tmp_path / "fit.h5", "w") as file:
        dataset = file.create_dataset("chi2", data=range(500), compression="gzip")
        file.flush()
        offset = dataset.id.get_chunk_info(0).byte_offset
    with open(tmp_path / "fit.h5", "r+b") as file:
        file.seek(offset + 20)
        file.write(b"spoilt")
    assert see(tmp_path).checked() == []
    (problem,) = see(tmp_path).checked(deep=True)
    assert problem.file == str(tmp_path / "fit.h5")
    assert "chi2" in problem.key


def test_progress_on_a_terminal(sample):
    ours, theirs = pty.openpty()
    try:
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
        result = runfs("check", sample, "--deep", stderr=theirs)
        os.set_blocking(ours, False)
        shown = os.read(ours, 2**16).decode()
    finally:
        os.close(ours)
        os.close(theirs)
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "No damage.")
    assert "Reading" in shown
    assert "%|" in shown


def test_many_files_with_suspect_trains_make_one_warning(see, tmp_path):
    write_run(tmp_path, [], range(1, 22), trains_per_file=1, suspect=range(1, 22))
    (warning,) = see(tmp_path).checked()
    assert (warning.file, warning.trains, warning.is_warning) == (str(tmp_path), ((1, 21),), True)


def test_reports_on_each_split_set(tmp_path):
    for name in ("good.h5_0", "good.h5_1", "gap.h5_0", "gap.h5_2"):
        with h5py.File(tmp_path / name, "w") as file:
            file["a"] = [1, 2]
    rules = ("--parts", "good.h5_{}", "--parts", "gap.h5_{}", "--split", "a:0")
    status, report = check_json(tmp_path, "--deep", *rules)
    assert (status, sorted(each["whole"] for each in report["sets"])) == (1, [False, True])
    assert [problem["file"] for problem in report["problems"]] == [str(tmp_path / "gap.h5_1")]


IMAGE = f"INDEX/{DETECTOR.name}/image"
TIMES = f"CONTROL/{XGM.name}/flux/timestamp"


def changed(path, change):
    def apply(file):
        values = file[path][:]
        del file[path]
        file[path] = np.asarray(change(values), values.dtype)

    return apply


def put(path, at, value):
    return changed(path, lambda values: np.where(np.arange(len(values)) == at, value, values))


def test_deep_finds_all_that_extra_data_validate_finds(see, tmp_path):
    from extra_data.validation import FileAccess, FileValidator

    detector = Source(DETECTOR.name, [Key("image.cellId", "u2")], counts={T + 1: 2, T + 2: 0})
    cases = [
        (lambda file: None, None),
        (put(TIMES, 3, 0), None),
        (put(TIMES, 2, 5), f"warning: {XGM.name}: trains {T + 2}: the time steps back"),
        (put(TIMES, 1, 0), f"trains {T + 1}: the time steps back or is 0 in flux.timestamp"),
        (put(TIMES, 0, 0), f"trains {T}: the time steps back or is 0"),
        (put(f"{IMAGE}/count", 1, 1), "no train owns 1 of the entries, the first being entry 2"),
        (put(f"{IMAGE}/count", 0, 0), "the first being entry 0"),
        (put(f"{IMAGE}/first", 2, 0), "not each train starts where"),
        (put(f"{IMAGE}/first", 2, 99), "not each train starts where"),
        (put(f"{IMAGE}/first", 3, 2), "the same entries to several trains"),
        (put(f"{IMAGE}/count", 3, 9), "points past"),
        (changed(f"{IMAGE}/count", lambda values: [*values, 0]), "5 positions for 4 trains"),
        (changed(f"{IMAGE}/first", lambda values: values[:3]), "covers only 3"),
        (changed(f"{IMAGE}/first", lambda values: values[:, None]), "not a list"),
        (put("INDEX/trainId", 1, 0), "is 0 at 1 of the positions"),
        (put("INDEX/trainId", 1, T + 9), "out of order"),
    ]
    for number, (spoil, said) in enumerate(cases):
        (path,) = write_run(tmp_path / str(number), [XGM, detector], range(T, T + 4))
        with h5py.File(path, "r+") as file:
            spoil(file)
        access = FileAccess(str(path))
        try:
            is_flagged = bool(FileValidator(access).run_checks())
        except ValueError:  # for columns of two lengths
            is_flagged = True
        access.close()
        assert is_flagged == bool(said), number
        found = list(map(str, see(path.parent).checked(deep=True)))
        assert [said in line for line in found] == [True] * is_flagged, (number, found)


def test_deep_warns_where_a_groups_own_train_ids_contradict_the_index(see, tmp_path):
    detector = Source(DETECTOR.name, [Key("image.trainId", "u8", (1,))], counts=2)
    (path,) = write_run(tmp_path, [detector], range(T, T + 4))
    with h5py.File(path, "r+") as file:
        ids = [T, T, 0, 0, T + 3, T + 3, T + 3, T + 3]
        file[f"INSTRUMENT/{detector.name}/image/trainId"][:, 0] = ids
    assert see(tmp_path).checked() == []
    (warning,) = see(tmp_path).checked(deep=True)
    assert (warning.is_warning, warning.key) == (True, "image.trainId")
    assert (warning.trains, str(T + 3) in warning.cause) == (((T + 2, T + 2),), True)


@pytest.mark.parametrize(("version", "flags"), [("1.1", [0, 3, 0]), ("1.2", [1, 0, 1])])
def test_a_stray_train_names_its_device(see, tmp_path, version, flags):
    (path,) = write_run(tmp_path, [XGM, DETECTOR], [T, T + 1, T + 2], version=version, flags=flags)
    if version == "1.2":
        with h5py.File(path, "r+") as file:
            file["INDEX/origin"] = np.array([-1, 2, -1], "i4")
    (warning,) = see(tmp_path).checked()
    assert f"trains {T + 1}: suspect IDs, sent by {DETECTOR.name};" in str(warning)
