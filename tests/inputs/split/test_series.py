"""Files along time as one: which rows survive, and what is refused."""

import os
import shutil
from itertools import pairwise

import h5py
import netCDF4
import numpy as np
import pytest

from tests.support.splits import (
    assert_netcdf_holds,
    counting,
    ocean,
    replace,
    set_attribute,
    write_dedalus2,
    write_netcdf,
)
from tests.support.trees import reading
from tests.support.writers import age, writer
from vfs.base.errors import UsageError

SERIES = {"series": "out.{}.h5", "time": "time"}
TEXT = h5py.string_dtype()


def write_job(path, times, *, job=0, columns=np.s_[:], scales=True):
    """Values tell their time, their place and their job. `across` has time as its last axis."""
    times = np.array(times, float)
    field = 100 * times[:, None] + np.arange(6) + job / 10
    with h5py.File(path, "w") as file:
        file.update(time=times, u=field[:, columns], across=field.T[columns])
        file.update(x=np.arange(6.0)[columns], job=np.full(len(times), job))
        file["note"] = np.array([f"{time}" + "!" * job for time in times], TEXT)
        if scales:
            for name, axis in ("u", 0), ("across", 1), ("job", 0), ("note", 0):
                file[name].dims[axis].attach_scale(file["time"])


def random_history(random):
    """Each file's job and times, and the (time, job) of the writes that survive."""
    files, survivors = [], []
    for job in range(random.integers(1, 5)):
        del survivors[random.integers(len(survivors) + 1) :]  # back to a checkpoint
        times = len(survivors) + np.arange(random.integers(1, 8))
        survivors += [(time, job) for time in times.tolist()]
        cuts = np.sort(random.integers(len(times) + 1, size=random.integers(3)))
        files += [(job, some) for some in np.split(times, cuts)]
    return files, survivors


@pytest.mark.parametrize("seed", range(12))
def test_random_history_cut_across_ranks_gives_what_survived(tmp_path, seed):
    random = np.random.default_rng(seed)
    files, survivors = random_history(random)
    for index, (job, times) in enumerate(files):
        edges = sorted({0, 6, *random.integers(6, size=random.integers(3))})
        for rank, (low, high) in enumerate(pairwise(edges)):
            path = tmp_path / f"out.{7 * index}.h5{f'_{rank}' * (len(edges) > 2)}"
            write_job(path, times, job=job, columns=slice(low, high))
    times, jobs = np.array(survivors).T
    field = 100 * times[:, None] + np.arange(6) + jobs[:, None] / 10
    notes = [(f"{float(time)}" + "!" * job).encode() for time, job in survivors]
    whole = {
        "time": times,
        "job": jobs,
        "u": field,
        "across": field.T,
        "note": notes,
        "x": range(6),
    }
    ranks = {"parts": "out.*.h5_{}", "split": ["u:1", "across:0", "x:0"]}
    with (
        reading(tmp_path, **SERIES, **ranks, overlaps="name") as tree,
        tree.hdf5("out.h5") as merged,
    ):
        for name, values in whole.items():
            assert merged[name][()].tolist() == np.array(values).tolist()
            np.testing.assert_array_equal(tree.array(f"out.h5.d/{name}"), values)
        rows = tree.json("out.h5.json")["rows"]
        assert [row["kept"] + row["dropped"] for row in rows] == [len(t) for _, t in files]
        kept = [job for (job, _), row in zip(files, rows, strict=True) for _ in range(row["kept"])]
        assert kept == jobs.tolist()
        assert [line for line in tree.problems() if "--parts" not in line] == []


def test_job_that_went_back_past_a_whole_file(tmp_path):
    for number, times in {1: range(100), 2: range(100, 103), 10: range(98, 101)}.items():
        write_job(tmp_path / f"out.{number}.h5", times, job=number)
    with reading(tmp_path, **SERIES) as tree:
        assert {"out.h5", "out.h5.d", "out.h5.json", "out.2.h5", "out.2.h5.d"} <= {*tree.names()}
        assert tree.array("out.h5.d/job").tolist() == [1] * 98 + [10] * 3
        first, second, last = tree.json("out.h5.json")["rows"]
        assert first == {"file": "out.1.h5", "first_row": 0, "kept": 98, "dropped": 2} | {
            "times_kept": [0, 97],
            "times_dropped": [98, 99],
        }
        assert (second["kept"], second["times_dropped"], last["first_row"]) == (0, [100, 102], 98)
        assert tree.problems() == []


def test_without_scales_split_names_what_follows_time(tmp_path):
    for number, times in enumerate([[0, 1, 2], [2, 3, 4]]):
        write_job(tmp_path / f"out.{number}.h5", times, job=number, scales=False)
    with reading(tmp_path, **SERIES, split=["u:0", "across:-1", "job:0"]) as tree:
        assert (
            "between the files: /note. These options would settle it: --split note:0;"
            in tree.problems()[0]
        )
    with reading(tmp_path, **SERIES, split=["across:-1", "x:first", "*:0"]) as tree:
        assert tree.array("out.h5.d/across")[0].tolist() == [0, 100, 200.1, 300.1, 400.1]
        assert tree.problems() == []
    with reading(tmp_path, series="out.{}.h5", split=["time:0", "u:0", "*:drop"]) as tree:
        assert tree.array("out.h5.d/time").tolist() == [0, 1, 2, 2, 3, 4]
        assert [row["first_row"] for row in tree.json("out.h5.json")["rows"]] == [0, 3]


def test_without_scales_a_series_of_merges_goes_by_the_first_axis(tmp_path):
    for number, rank in np.ndindex(2, 2):
        with h5py.File(tmp_path / f"out.{number}.h5_{rank}", "w") as file:
            file.update(time=np.arange(2) + number, u=counting((2, 1), start=10 * number + rank))
            file["z"] = [7, 8]
    with reading(tmp_path, **SERIES, parts="out.*.h5_{}", split="u:1") as tree:
        assert tree.array("out.h5.d/u").tolist() == [[0, 1], [10, 11], [11, 12]]
        assert tree.array("out.h5.d/z").tolist() == [7, 8] and tree.problems() == []


@pytest.mark.parametrize(
    ("options", "rows"),
    [({"time": "t"}, [0, 2, 3]), ({}, [0, 2, 3]), ({"overlaps": "keep"}, [0, 1, 2, 3])],
)
def test_netcdf_series(tmp_path, options, rows):
    jobs = [ocean(0), ocean(1)]
    for day, job in zip((20240229120000, 20240301000000), jobs, strict=True):
        write_netcdf(tmp_path / f"stats.{day}.nc", job)
    whole = {
        name: (
            axes,
            np.concatenate([job[name][1] for job in jobs])[rows] if "t" in axes else values,
        )
        for name, (axes, values) in jobs[0].items()
    }
    with reading(tmp_path, series="stats.{}.nc", **options) as tree:
        (tmp_path / "copy").write_bytes(tree.read("stats.nc"))
        assert tree.problems() == []
    assert_netcdf_holds(tmp_path / "copy", whole)


def test_netcdf_time_that_is_no_coordinate(tmp_path):
    for number in range(2):
        job = ocean(number)
        write_netcdf(tmp_path / f"wrf{number}.nc", {"xtime": job.pop("t")} | job)
    with reading(tmp_path, series="wrf{}.nc", time="/xtime") as tree:
        content = tree.read("wrf.nc")
    with reading(tmp_path, series="wrf{}.nc", time="t") as tree:
        assert "/t is a dimension with no values" in tree.problems()[0]
    with netCDF4.Dataset("wrf.nc", memory=content) as file:
        assert file["xtime"][:].tolist() == [0, 1, 2] and file["temp"].shape == (3, 3, 9, 11)


def test_openpmd_files_of_one_step_are_a_union_of_groups(tmp_path):
    for step in (0, 50, 200):
        with h5py.File(tmp_path / f"data_{step:06}.h5", "w") as file:
            file.attrs.update(openPMD=np.bytes_("1.1.0"), iterationEncoding=np.bytes_("fileBased"))
            file.attrs["iterationFormat"] = np.bytes_("data_%06T")
            file[f"data/{step}/fields/E/x"] = counting((2, 3), start=step)
            file[f"data/{step}"].attrs["time"] = step / 2
            if step:  # written only once there are particles
                file.attrs["particlesPath"] = np.bytes_("particles/")
    with reading(tmp_path, series="data_{}.h5") as tree, tree.hdf5("data.h5") as merged:
        assert merged.attrs["particlesPath"] == b"particles/"
        assert {name: step.attrs["time"] for name, step in merged["data"].items()} == {
            "0": 0,
            "50": 25,
            "200": 100,
        }
        assert (
            merged["data/50/fields/E/x"][0, 1]
            == tree.array("data.h5.d/data/50/fields/E/x")[0, 1]
            == 51
        )
        assert (merged.attrs["iterationEncoding"], merged.attrs["iterationFormat"]) == (
            *(b"groupBased", b"/data/%T/"),
        )
        assert tree.problems() == []


def change(name, values):
    def rewrite(path):
        with h5py.File(path, "r+") as file:
            scales = [(axis, s.name) for axis, d in enumerate(file[name].dims) for s in d.values()]
            if (
                np.shape(values) == file[name].shape
                and np.asarray(values).dtype == file[name].dtype
            ):
                file[name][...] = values
                return
            for axis, scale in scales:
                file[name].dims[axis].detach_scale(file[scale])
            del file[name]
            file[name] = values
            for axis, scale in scales:
                file[name].dims[axis].attach_scale(file[scale])

    return rewrite


def three_jobs(directory):
    for number in range(3):
        write_job(directory / f"out.{number}.h5", 3 * number + np.arange(3))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (change("u", counting((3, 7))), "/u has the shape (3, 7), which doesn't fit (3, 6)"),
        (change("u", counting((3, 6), "c8")), "/u has the type complex64"),
        (change("u", counting((9, 6))), "/u has 9 rows but /time has 3"),
        (change("x", counting((6,), start=1)), "differs between the files: /x (1.0, 2.0"),
        (change("x", counting((7,))), "/x (the shape (7,) here, (6,) in out.0.h5)"),
        (change("time", [3.0, 5.0, 4.0]), "/time steps back from 5.0 to 4.0 in row 2"),
        (change("time", [3.0, np.nan, 5.0]), "/time is no number in row 1"),
        (
            lambda path: set_attribute(path, "time", "units", "s"),
            "/time@units ('s' in out.1.h5, missing in",
        ),
        (lambda path: os.truncate(path, 900), "truncated"),
    ],
)
def test_fault_of_a_member_is_one_problem_and_the_others_stay_readable(tmp_path, damage, cause):
    three_jobs(tmp_path)
    damage(tmp_path / "out.1.h5")
    with reading(tmp_path, **SERIES) as tree:
        [problem] = map(str, tree.checked())
        assert problem.startswith(f"{tmp_path}/out.1.h5: ") and cause in problem
        assert "out.h5 is not merged" in problem and not tree.exists("out.h5")
        assert tree.array("out.2.h5.d/time").tolist() == [6, 7, 8]


def test_large_grids_are_compared_too(tmp_path):
    for number in range(2):
        with h5py.File(tmp_path / f"out.{number}.h5", "w") as file:
            file.update(time=[number], u=np.zeros((1, 10_000)), x=counting((10_000,), start=number))
    with reading(tmp_path, **SERIES, split="u:0") as tree:
        assert "differs between the files: /x." in tree.problems()[0]


def test_gap_in_time_gets_a_warning(tmp_path):
    three_jobs(tmp_path)
    os.remove(tmp_path / "out.1.h5")
    with reading(tmp_path, **SERIES) as tree:
        [warning] = tree.problems()
        assert "out.2.h5: warning: /time jumps from 2.0 to 6.0" in warning
        assert tree.array("out.h5.d/time").tolist() == [0, 1, 2, 6, 7, 8]


def test_datasets_that_a_file_lacks_are_missing_there(tmp_path):
    three_jobs(tmp_path)
    with h5py.File(tmp_path / "out.1.h5", "r+") as file:
        del file["note"], file["across"]
    with reading(tmp_path, **SERIES) as tree, tree.hdf5("out.h5") as merged:
        assert merged["note"][2:7].tolist() == [b"2.0", b"", b"", b"", b"6.0"]
        for across in merged["across"], tree.array("out.h5.d/across"):
            np.testing.assert_array_equal(across[0, 2:7], [200, np.nan, np.nan, np.nan, 600])
        assert tree.problems() == []


def test_write_that_a_killed_job_left_half_done_is_dropped(tmp_path):
    three_jobs(tmp_path)
    change("u", counting((2, 6)))(tmp_path / "out.2.h5")
    with reading(tmp_path, **SERIES) as tree:
        [warning] = tree.problems()
        assert "out.2.h5: warning: /u has 2 rows but /time has 3" in warning
        assert tree.array("out.h5.d/across").shape == (6, 8)


def test_watched_series_goes_without_the_member_that_is_being_written(tmp_path):
    three_jobs(tmp_path)
    os.truncate(tmp_path / "out.2.h5", 900)
    age(tmp_path / "out.0.h5", tmp_path / "out.1.h5")
    for seconds in (0, 10):
        age(tmp_path / "out.2.h5", seconds=seconds)
        with reading(tmp_path, **SERIES, watch=1) as tree:
            assert tree.array("out.h5.d/time").tolist() == list(range(6)) and tree.problems() == []


def test_watched_series_ends_before_an_unfinished_member(tmp_path):
    three_jobs(tmp_path)
    os.truncate(tmp_path / "out.1.h5", 900)
    age(*tmp_path.iterdir(), seconds=10)
    with reading(tmp_path, **SERIES, watch=1) as tree:
        assert tree.array("out.h5.d/time").tolist() == [0, 1, 2] and tree.problems() == []


@pytest.mark.parametrize(
    ("name", "options", "before"),
    [("out.1.h5", SERIES, [0]), ("out.h5_1", {"parts": "out.h5_{}"}, [0, 1])],
)
def test_swmr_file_gives_its_rows_while_it_grows_and_after_a_kill(tmp_path, name, options, before):
    with h5py.File(tmp_path / name.replace("1", "0"), "w") as file:
        file.update(time=[0.0, 1.0], u=[0.0, 1.0])
    options = options | {"split": ["u:0", "time:0"]}
    with writer() as run:
        run(f"f = h5py.File({str(tmp_path / name)!r}, 'w', libver='latest')")
        run("growing = {'shape': (0,), 'dtype': 'f8', 'maxshape': (None,), 'chunks': (4,)}")
        run("for name in 'time', 'u', 'own': f.create_dataset(name, **growing)")
        run("f.swmr_mode = True; append(f['own'], [7])")
        run("append(f['u'], [11, 12]); append(f['time'], [1, 2])")
        with reading(tmp_path, **options) as tree:
            assert tree.exists("out.h5")
            for time in (3, 4):
                run(f"append(f['u'], [{10 + time}]); append(f['time'], [{time}])")
                run("append(f['own'], [8])")
                with tree.hdf5("out.h5") as merged:
                    assert merged["u"][()].tolist() == [*before, 11, 12]
                    assert merged["own"][()].tolist() == [7]
                assert tree.array("out.h5.d/u").tolist() == [*before, 11, 12]
                context = tree.tree.context
                context.storage.cache.drop(context.cache.key("plans")[0])
    with reading(tmp_path, **options) as tree:
        assert tree.array("out.h5.d/u").tolist() == [*before, 11, 12, 13, 14]
        assert tree.problems() == []


@pytest.mark.parametrize(
    ("first", "second", "jobs"),
    [
        ([0.1, 0.2, 0.3], [0.1 + 0.2, 0.4], [0, 0, 1, 1]),
        ([0.1, 0.2, 0.1 + 0.2], [0.3, 0.4], [0, 0, 1, 1]),
        (np.float32([1, 2, 3]), np.float32([3.0000002, 4]), [0, 0, 1, 1]),
        ([1.0, 2, 3], [3.000001, 4], [0, 0, 0, 1, 1]),
        (np.float32([1e7]), np.float32([1e7 + 1]), [0, 1]),
        ([2**60, 2**60 + 1], [2**60 + 2], [0, 0, 1]),
    ],
)
def test_times_that_differ_only_by_rounding_are_one(tmp_path, first, second, jobs):
    for job, times in enumerate([first, second]):
        with h5py.File(tmp_path / f"out.{job}.h5", "w") as file:
            file.update(time=times, job=np.full(len(times), job))
    with reading(tmp_path, **SERIES, split="job:0") as tree:
        assert tree.array("out.h5.d/job").tolist() == jobs


@pytest.mark.parametrize(("kind", "fill"), [("f8", None), ("f4", None), ("f8", np.nan), ("i4", -1)])
def test_rows_that_a_killed_job_never_filled_are_dropped(tmp_path, kind, fill):
    for number, times in enumerate([[0, 1], [], [2, 3, 4]]):
        with netCDF4.Dataset(tmp_path / f"out.{number}.nc", "w") as file:
            file.createDimension("t", 5)
            file.createVariable("t", kind, ("t",), fill_value=fill)[: len(times)] = times
            file.createVariable("u", "f8", ("t",))[: len(times)] = np.add(times, 10)
    with reading(tmp_path, series="out.{}.nc", time="t") as tree:
        with netCDF4.Dataset("out.nc", memory=tree.read("out.nc")) as file:
            assert file["t"][:].tolist() == [0, 1, 2, 3, 4]
            assert file["u"][:].tolist() == [10, 11, 12, 13, 14]
        assert ["has its fill value from row" in line for line in tree.problems()] == [True] * 3


@pytest.mark.parametrize("times", [[0], [0, 1]])
def test_jobs_that_each_count_from_zero_need_a_choice(tmp_path, times):
    for number in range(2):
        write_job(tmp_path / f"out.{number}.h5", times, job=number)
    with reading(tmp_path, **SERIES) as tree:
        [problem] = tree.problems()
        assert "out.1.h5: /time starts over at 0.0" in problem and "--overlaps keep" in problem
        assert not tree.exists("out.h5")
    for choice, jobs in ("keep", [0, 1]), ("name", [1]):
        with reading(tmp_path, **SERIES, overlaps=choice) as tree:
            assert tree.array("out.h5.d/job").tolist() == np.repeat(jobs, len(times)).tolist()


def test_contiguous_members_are_read_without_asking_hdf5_again(tmp_path, monkeypatch):
    whole = counting((4, 10_000), ">f8")
    for number in range(3):
        with h5py.File(
            tmp_path / f"out.{number}.h5", "w", userblock_size=512 * (number == 2)
        ) as file:
            file.update(time=[number, number + 1], u=whole[number:][:2])
    with reading(tmp_path, **SERIES, split="u:0") as tree:
        storage, asked = tree.tree.context.storage, []
        run = storage.run
        monkeypatch.setattr(
            storage, "run", lambda file, *job: asked.append(file) or run(file, *job)
        )
        np.testing.assert_array_equal(tree.array("out.h5.d/u"), whole)
        assert tree.array("out.h5.d/time").tolist() == [0, 1, 2, 3]
        assert [file.name for file in asked] == ["out.2.h5"]


def test_mistakes_in_the_options(tmp_path):
    three_jobs(tmp_path)
    with reading(tmp_path, series="out.{}.h5", time="tme") as tree:
        assert "no dataset /tme to tell the time; did you mean /time" in tree.problems()[0]
    with reading(tmp_path, series="out.{}.h5", time="u") as tree:
        assert "/u is no list of numbers" in tree.problems()[0]
    for options in {"time": "time"}, {"series": "out.h5"}:
        with pytest.raises(UsageError, match=r"^--(time|series) "), reading(tmp_path, **options):
            pass


def test_pattern_that_matches_only_below_gets_no_warning(tmp_path):
    (below := tmp_path / "a/b").mkdir(parents=True)
    write_job(below / "out.0.h5_0", [0])
    options = {"parts": "out.*.h5_{}", "split": "u:1"} | SERIES
    with reading(tmp_path, **options) as tree:
        assert tree.array("a/b/out.h5.d/time").tolist() == [0] and tree.problems() == []
    shutil.move(below / "out.0.h5_0", below / "other")
    with reading(tmp_path, **options) as tree:
        assert ["no file is named as --" in line for line in tree.problems()] == [True, True]


def test_dedalus_2_job_that_was_killed(tmp_path):
    write_dedalus2(tmp_path, whole := counting((3, 4)), [((0,), (2,)), ((2,), (2,))])
    replace(part := tmp_path / "snap_s1/snap_s1_p1.h5", "tasks/u", whole[:2, 2:])
    set_attribute(part, "/", "writes", 2)
    with reading(tmp_path) as tree:
        for name in ("snap_s1.h5", "snap.h5"):
            with tree.hdf5(name) as merged:
                np.testing.assert_array_equal(merged["tasks/u"], whole[:2])
                assert (merged.attrs["writes"], merged["scales/sim_time"].shape) == (2, (2,))
        [warning] = tree.problems()
        assert "snap_s1_p1.h5: warning: it has 2 writes but" in warning


def test_a_mistyped_split_is_reported(tmp_path):
    write_job(tmp_path / "out.0.h5", [0, 1])
    write_job(tmp_path / "out.1.h5", [2, 3])
    with reading(tmp_path, **SERIES, split=["acros:1", "u:0"]) as tree:
        assert tree.array("out.h5.d/across").shape == (6, 4)
        (problem,) = tree.problems()
    assert "--split acros:1 matches no dataset; did you mean across" in problem
