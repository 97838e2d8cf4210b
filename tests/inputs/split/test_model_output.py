"""Files that are named and laid out as models write them, with the options that they need."""

import os
import re
import shlex
from itertools import product

import h5py
import netCDF4
import numpy as np
import pytest
import xarray

from tests.support.manual import CHECKOUT
from tests.support.splits import counting, write_netcdf
from vfs.base.errors import UsageError
from vfs.cli.flags import join_option_list, split_option_list

CLASSIC = "NETCDF3_64BIT_OFFSET"


def refusal(tree, name):
    assert not tree.exists(name) and not tree.exists(f"{name}.d")
    return tree.json(f"{name}.json")["summary"]


def keywords_of(command):
    """Return the options in a command line or a message, from the first `--` on."""
    words, options = shlex.split(command[command.index(" --") :].replace("\\\n", "")), {}
    for flag, value in zip(words[::2], words[1::2], strict=True):
        options.setdefault(flag[2:].replace("-", "_"), []).append(value)
    return options


def suggested_options(message):
    return keywords_of(message[message.rindex(": --") :])


def options_in_the_manual(model):
    page = (CHECKOUT / "docs/simulations.md").read_text()
    return keywords_of(re.search(rf"^# {re.escape(model)}.*\n((?:.*\\\n)*.*)", page, re.M)[1])


def in_xarray(tree, name, directory, **keywords):
    (directory / "copy").write_bytes(tree.read(name))
    return xarray.load_dataset(directory / "copy", engine="netcdf4", **keywords)


def write_records(path, times, values, units="days since 2001-01-01", kind="f4", **attributes):
    path.parent.mkdir(parents=True, exist_ok=True)
    with netCDF4.Dataset(path, "w", format=CLASSIC) as file:
        file.createDimension("time", None)
        file.createVariable("time", "f8", ("time",))[:] = times
        file["time"].setncatts({"units": units, "calendar": attributes.pop("calendar", "noleap")})
        heat = file.createVariable("heat", kind, ("time",))
        heat[:] = values
        heat.setncatts(attributes)


@pytest.mark.parametrize(
    ("pattern", "merged", "dates"),
    [
        ("*.cam.h0.{}.nc", "case.cam.h0.nc", ["0001-12", "0002-01", "0010-01"]),
        ("wrfout_d01_{}", "wrfout_d01", ["2000-01-24_12:00:00", "2000-01-25_00:00:00"]),
        ("GYRE_1y_{}_grid_T.nc", "GYRE_1y_grid_T.nc", ["00010101_00011230", "00020101_00021230"]),
        ("tas_Amon_{}.nc", "tas_Amon.nc", ["185001-189912", "190001-194912"]),
        ("output{}/ocean/ocean_month.nc", "ocean_month.nc", ["9", "10", "11"]),
        ("job{}/out.{}.nc", "out.nc", ["1", "2"]),
    ],
)
def test_names_with_dates_and_a_directory_for_each_job(see, tmp_path, pattern, merged, dates):
    for day, date in enumerate(dates):
        write_records(
            tmp_path / pattern.replace("{}", date).replace("*", "case"), [day], [10 + day]
        )
    tree = see(tmp_path, series=pattern)
    assert tree.array(f"{merged}.d/heat").tolist() == [10, 11, 12][: len(dates)]
    assert tree.problems() == []


def test_times_are_converted_in_their_own_calendar(see, tmp_path):
    write_records(tmp_path / "out.1.nc", [58], [1], "days since 2004-01-01")
    write_records(tmp_path / "out.2.nc", [0, 12], [2, 3], "hours since 2004-03-01")
    assert see(tmp_path, series="out.{}.nc").array("out.nc.d/time").tolist() == [58, 59, 59.5]
    write_records(tmp_path / "out.3.nc", [70], [4], "days since 2004-01-01", calendar="360_day")
    assert "calendar 360_day" in refusal(see(tmp_path, series="out.{}.nc"), "out.nc")


def test_each_file_keeps_its_own_missing_values(see, tmp_path):
    write_records(tmp_path / "out.1.nc", [0, 1], [-99, 500], kind="i2", missing_value=-99)
    write_records(tmp_path / "out.2.nc", [2, 3], [-99, 500], kind="i4", valid_max=100)
    write_records(tmp_path / "out.3.nc", [4, 5], np.ma.array([0.5, 0], mask=[0, 1]))
    tree, expected = see(tmp_path, series="out.{}.nc"), [np.nan, 500, -99, np.nan, 0.5, np.nan]
    np.testing.assert_array_equal(tree.array("out.nc.d/heat"), expected)
    np.testing.assert_array_equal(in_xarray(tree, "out.nc", tmp_path)["heat"], expected)


def test_a_hole_leaves_what_was_never_written_missing(see, tmp_path):
    unwritten = np.ma.array([1, 0], mask=[0, 1])
    write_records(tmp_path / "out.1.nc", [0, 1], unwritten, missing_value=np.float32(-99))
    write_records(tmp_path / "out.2.nc", [2], [0])
    with netCDF4.Dataset(tmp_path / "out.2.nc", "a") as file:
        file.renameVariable("heat", "other")
    tree = see(tmp_path, series="out.{}.nc")
    np.testing.assert_array_equal(tree.array("out.nc.d/heat"), [1, np.nan, np.nan])


def test_values_in_other_units_are_refused(see, tmp_path):
    for number, units in enumerate(["K", "degC"]):
        write_records(tmp_path / f"out.{number}.nc", [number], [1])
        with netCDF4.Dataset(tmp_path / f"out.{number}.nc", "a") as file:
            file["heat"].units = units
    message = refusal(see(tmp_path, series="out.{}.nc"), "out.nc")
    assert "/heat@units" in message and "'degC'" in message
    assert suggested_options(message) == {"split": ["heat:drop"]}


def test_files_that_xarray_wrote_each_with_units_of_its_own(see, tmp_path):
    days = np.datetime64("2001-01-01", "ns") + np.arange(4) * (86400 * 10**9 + 123456789)
    starts = np.array(["2000-01-01", "NaT", "2000-05-01", "NaT"], "M8[ns]")
    lead = np.array([24, 48, 1, 2], "m8[h]").astype("m8[ns]")
    whole = xarray.Dataset({"start": ("time", starts), "lead": ("time", lead)}, {"time": days})
    for number in range(2):
        whole.isel(time=slice(2 * number, 2 * number + 2)).to_netcdf(tmp_path / f"a{number}.nc")
    merged = in_xarray(see(tmp_path, series="a{}.nc"), "a.nc", tmp_path, decode_timedelta=True)
    xarray.testing.assert_equal(merged, whole)


def test_netcdf_snapshots_with_a_scalar_time_are_stacked(see, tmp_path):
    days = np.datetime64("2001-01-01", "ns") + np.arange(3).astype("m8[D]")
    fields = {"rho": (("time", "x"), counting((3, 2))), "area": ("x", [5.0, 6])}
    whole = xarray.Dataset(fields, {"time": days, "x": [10, 20]})
    for step in range(3):
        whole.isel(time=step).to_netcdf(tmp_path / f"a{step}.nc", format="NETCDF3_64BIT")
    xarray.testing.assert_equal(in_xarray(see(tmp_path, series="a{}.nc"), "a.nc", tmp_path), whole)


@pytest.mark.parametrize("name", ["XTIME", "time_centered"])
def test_the_time_is_found_where_the_records_have_none_or_a_counter(see, tmp_path, name):
    for number, times in enumerate(([0, 1, 2], [2, 3])):
        variables = {name: ("t", np.array(times, "f4")), "job": ("t", np.full(len(times), number))}
        if name != "XTIME":
            variables["t"] = "t", counting((len(times),))
        write_netcdf(path := tmp_path / f"a{number}.nc", variables)
        with netCDF4.Dataset(path, "a") as file:
            file[name].units = "" if name == "XTIME" else "days since 1900-01-01"
    assert see(tmp_path, series="a{}.nc").array("a.nc.d/job").tolist() == [0, 0, 1, 1]


def test_a_variable_that_stops_early_keeps_its_times(see, tmp_path):
    for number in range(2):
        times = counting((3,), start=3 * number)
        variables = {"t": ("t", times), "late": ("t", times + 20)}
        write_netcdf(
            path := tmp_path / f"a{number}.nc", variables if number else {"t": ("t", times)}
        )
        with netCDF4.Dataset(path, "a") as file:
            file.createVariable("rain", "i2", ("t",))[:2] = 10 + times[:2]
            file.createDimension("z" if number else "y", 2 + number)
    merged = in_xarray(see(tmp_path, series="a{}.nc"), "a.nc", tmp_path)
    np.testing.assert_array_equal(merged["rain"], [10, 11, np.nan, 13, 14, np.nan])
    np.testing.assert_array_equal(merged["late"], [np.nan] * 3 + [23, 24, 25])


def test_an_abandoned_job_with_the_last_name_needs_a_choice(see, tmp_path):
    for attempt, (first, last) in enumerate([(0, 200), (200, 250), (100, 400)], 1):
        times = np.arange(first, last + 1, 50)
        write_records(path := tmp_path / f"stats.{first}.nc", times, [attempt] * len(times))
        os.utime(path, (attempt * 86400,) * 2)
    assert "--overlaps mtime" in refusal(see(tmp_path, series="stats.{}.nc"), "stats.nc")
    tree = see(tmp_path, series="stats.{}.nc", overlaps="mtime")
    assert tree.array("stats.nc.d/time").tolist() == list(range(0, 401, 50))
    assert tree.array("stats.nc.d/heat").tolist() == [1, 1] + [3] * 7
    with pytest.raises(UsageError, match="name, mtime, time, keep"):
        see(tmp_path, series="stats.{}.nc", overlaps="newest")


@pytest.mark.parametrize("time", ["t", "@t", None])
def test_snapshots_are_stacked(see, tmp_path, time):
    rho = counting((3, 4, 5))
    for step in range(3):
        with h5py.File(tmp_path / f"out_{step:04}.h5", "w") as file:
            (file.attrs if time == "@t" else file)["t"] = step / 4
            file["rho"], file["x"], file["phase"] = rho[step], counting((5,)), "a" * (step + 1)
    tree = see(tmp_path, series="out_{}.h5", time=time)
    with tree.hdf5("out.h5") as file:
        np.testing.assert_array_equal(file["rho"], rho)
        assert file["t"][:].tolist() == [0, 0.25, 0.5] and file["x"].shape == (5,)
        assert file["phase"].asstr()[:].tolist() == ["a", "aa", "aaa"]
    np.testing.assert_array_equal(tree.array("out.h5.d/rho@mean"), rho[1])
    if time:
        stacked = tree.tree.folder.index.container("out.h5").group.variable("rho")
        assert stacked.dims[0] == "t" and "t" in stacked.coords


def test_the_options_that_a_refusal_prints_settle_it(see, tmp_path):
    for rank, rows in enumerate((3, 5)):
        with h5py.File(tmp_path / f"out.h5_{rank}", "w") as file:
            file.attrs.update(rank=rank, host=f"node {rank}")
            file["x"], file["my mass"], file["count"] = counting((rows,)), np.ones(rows), rows
    given = {"parts": "out.h5_{}", "split": ["x:0"]}
    message = refusal(see(tmp_path, **given), "out.h5")
    assert all(name in message for name in ("/my mass", "/count", "/@rank", "/@host"))
    given["split"] += suggested_options(message)["split"]
    with see(tmp_path, **given).hdf5("out.h5") as file:
        assert (file["count"][()], len(file["my mass"]), "rank" in file.attrs) == (8, 8, False)


@pytest.mark.parametrize("evidence", ["nprocs", "another step", "--part-count"])
def test_a_lost_last_part_is_noticed(see, tmp_path, evidence):
    for step, ranks in [(1, 2), (2, 3)] if evidence == "another step" else [(1, 2)]:
        for rank in range(ranks):
            with h5py.File(tmp_path / f"step{step}.{rank}.h5", "w") as file:
                file["rho"] = np.full((2, 4), rank)
                file.attrs["nprocs" if evidence == "nprocs" else "cells"] = 3
    given = {"parts": "step*.{}.h5", "split": "rho:0"}
    count = {"part_count": "cells"} if evidence == "--part-count" else {}
    assert "missing" in refusal(see(tmp_path, **given, **count), "step1.h5")
    assert see(tmp_path, **given, part_count=2).array("step1.h5.d/rho").shape == (4, 4)


def test_bout_guard_cells_are_cut(see, tmp_path):
    whole = counting((4, 6, 3))
    padded = np.pad(whole, ((2, 2), (1, 1), (0, 0)), constant_values=-1)
    for rank, (j, i) in enumerate(np.ndindex(2, 2)):
        numbers = {"PE_XIND": i, "PE_YIND": j, "NXPE": 2, "NYPE": 2, "MXSUB": 2, "MYSUB": 3}
        numbers |= {"MXG": 2, "MYG": 1, "MYPE": rank, "hist_hi": 7}
        variables = {name: ("", np.int32(number)) for name, number in numbers.items()}
        block = padded[2 * i : 2 * i + 6, 3 * j : 3 * j + 5]
        variables |= {"T": ("xyz", block), "J": ("xy", block[..., 0])}
        write_netcdf(tmp_path / f"BOUT.restart.{rank}.nc", variables)
    given = options_in_the_manual("BOUT++")
    assert "--ghosts" in refusal(see(tmp_path, **given | {"ghosts": []}), "BOUT.restart.nc")
    tree = see(tmp_path, **given)
    merged = in_xarray(tree, "BOUT.restart.nc", tmp_path)
    np.testing.assert_array_equal(merged["T"], whole)
    np.testing.assert_array_equal(merged["J"], whole[..., 0])
    assert "PE_XIND" not in merged and merged["hist_hi"] == 7


def test_the_axes_of_a_place_stay_together_in_mount_options():
    settings = split_option_list("place=T:0,maximum(j-1,0),i,ro,ghosts=T:0,1,1,part-count=4")
    assert settings == [
        ("place", "T:0,maximum(j-1,0),i"),
        ("ro", None),
        ("ghosts", "T:0,1,1"),
        ("part-count", "4"),
    ]
    assert split_option_list(join_option_list(settings)) == settings


def write_staggered(path, spans, whole, attributes):
    """Write a tile of fields on the centres of the cells (y, x), and on their faces (yv, xu)."""
    path.parent.mkdir(exist_ok=True)
    with netCDF4.Dataset(path, "w", format=CLASSIC) as file:
        file.createDimension("Time", None)
        for name, (start, stop) in {"z": (0, 2), **spans}.items():
            file.createDimension(name, stop - start)
        for name, (dims, values) in whole.items():
            box = tuple(slice(*spans.get(dim, (None,))) for dim in dims)
            file.createVariable(name, values.dtype, dims)[:] = values[box]
        file.setncatts({name: np.int32(value) for name, value in attributes.items()})


def roms_tile(rank, y, x):
    """Only the faces between cells are there. A tile has those before its cells."""
    faces = [(max(start - 1, 0), stop - 1) for start, stop in (y, x)]
    return f"his.{rank}.nc", faces, {"partition": [rank, 4, x[0] + 1, y[0] + 1]}


def mitgcm_tile(rank, y, x):
    """A tile has the faces on both sides, so neighbours share one."""
    numbers = {"tile_number": rank + 1, "sNx": 3, "sNy": 2, "Nx": 6, "Ny": 4, "bi": rank % 2}
    faces = [(start, stop + 1) for start, stop in (y, x)]
    return f"mnc_{rank + 1:04}/state.0000000000.t{rank + 1:03}.nc", faces, numbers


def wrf_tile(rank, y, x):
    """The last tile on an axis has one face more."""
    numbers = {}
    for axis, (start, stop) in {"SOUTH-NORTH": y, "WEST-EAST": x}.items():
        numbers |= {f"{axis}_PATCH_START_UNSTAG": start + 1, f"{axis}_PATCH_END_UNSTAG": stop}
    faces = [(start, stop + (start > 0)) for start, stop in (y, x)]
    return f"wrfout_d01_2000-01-24_12:00:00_{rank:04}", faces, numbers


@pytest.mark.parametrize(
    ("model", "tile_of", "name", "more_faces"),
    [
        ("UCLA ROMS", roms_tile, "his.nc", -1),
        ("MITgcm", mitgcm_tile, "state.0000000000.t.nc", 1),
        ("WRF", wrf_tile, "wrfout_d01_2000-01-24_12:00:00", 1),
    ],
)
def test_staggered_grids(see, tmp_path, model, tile_of, name, more_faces):
    u, v = "uv" if tile_of is roms_tile else "UV"
    whole = {
        "T": (("Time", "y", "x"), counting((2, 4, 6))),
        u: (("Time", "z", "y", "xu"), counting((2, 2, 4, 6 + more_faces))),
        v: (("Time", "z", "yv", "x"), counting((2, 2, 4 + more_faces, 6))),
        "lat": (("y",), counting((4,))),
    }
    for rank, (y, x) in enumerate(product([(0, 2), (2, 4)], [(0, 3), (3, 6)])):
        path, (yv, xu), attributes = tile_of(rank, y, x)
        write_staggered(tmp_path / path, {"y": y, "x": x, "yv": yv, "xu": xu}, whole, attributes)
    options = options_in_the_manual(model)
    tree = see(tmp_path, **options)
    assert tree.problems() == []
    xarray.testing.assert_equal(in_xarray(tree, name, tmp_path), xarray.Dataset(whole))
    (tmp_path / path).unlink()
    assert "missing" in refusal(see(tmp_path, **options), name)


def write_dates(path, name, dates, job, format):
    with netCDF4.Dataset(path, "w", format=format) as file:
        file.createDimension("Time", None)
        file.createDimension("StrLen", 24)
        characters = np.array(dates, "S24").view("S1").reshape(-1, 24)
        file.createVariable(name, "S1", ("Time", "StrLen"))[:] = characters
        file.createVariable("job", "i4", ("Time",))[:] = np.full(len(dates), job)
        file.createVariable("title", "S1", ("StrLen",))[:] = np.full(24, b"x")


@pytest.mark.parametrize(("name", "format"), [("Times", CLASSIC), ("xtime", "NETCDF4")])
def test_times_that_are_text_are_given_once(see, tmp_path, name, format):
    dates = [f"2001-02-{day}_12:00:00" for day in range(26, 31)]
    write_dates(tmp_path / "out.1.nc", name, dates[:4], 1, format)
    write_dates(tmp_path / "out.2.nc", name, [*dates[2:], ""], 2, format)
    tree = see(tmp_path, series="out.{}.nc")
    merged = in_xarray(tree, "out.nc", tmp_path)
    assert merged["job"].values.tolist() == [1, 1, 2, 2, 2]
    assert merged[name].values.astype(str).tolist() == dates
    assert merged["title"] == b"x" * 24
    write_dates(tmp_path / "out.3.nc", name, ["noon"], 3, format)
    assert "no date" in refusal(see(tmp_path, series="out.{}.nc"), "out.nc")


@pytest.mark.parametrize("year", [2004, 1500])
def test_the_two_gregorian_calendars_agree_after_1582(see, tmp_path, year):
    write_records(tmp_path / "out.1.nc", [59], [1], f"days since {year}-01-01", calendar="standard")
    units = f"days since {year}-03-01"
    write_records(tmp_path / "out.2.nc", [0], [2], units, calendar="proleptic_gregorian")
    tree = see(tmp_path, series="out.{}.nc")
    if year > 1582:
        assert tree.array("out.nc.d/time").tolist() == [59, 60]
    else:
        assert "calendar" in refusal(tree, "out.nc")


def test_no_option_is_offered_for_the_absolute_time_of_cdo(see, tmp_path):
    write_records(tmp_path / "out.1.nc", [0], [1])
    write_records(tmp_path / "out.2.nc", [20010102], [2], "day as %Y%m%d.%f")
    message = refusal(see(tmp_path, series="out.{}.nc"), "out.nc")
    assert "can't be converted" in message and "--split" not in message


def test_a_grid_may_declare_nan_missing_in_one_file_but_not_be_flipped(see, tmp_path):
    def write(day, latitudes, fill):
        data = xarray.Dataset({"sst": (("time", "lat"), [[day, 5.0]])}, {"lat": latitudes})
        path, encoding = tmp_path / f"out.{day}.nc", {"lat": {"_FillValue": fill}}
        data.to_netcdf(path, encoding=encoding, unlimited_dims=["time"])

    write(1, [-5.0, 5.0], np.nan)
    write(2, [-5.0, 5.0], None)
    assert see(tmp_path, series="out.{}.nc").array("out.nc.d/sst").tolist() == [[1, 5], [2, 5]]
    write(3, [5.0, -5.0], None)
    assert "different grids" in refusal(see(tmp_path, series="out.{}.nc"), "out.nc")


def test_what_describes_one_job_needs_no_rule(see, tmp_path):
    for job in 1, 2:
        variables = {"t": ("t", np.array([job])), "ntimes": ("", np.int32(job))}
        write_netcdf(tmp_path / f"his.{job}.nc", variables, tiling=f"00{job}x002", build_date=job)
    assert see(tmp_path, series="his.{}.nc").array("his.nc.d/t").tolist() == [1, 2]


def write_blocks(directory, corners):
    """Write blocks of 6 by 6 cells with a ghost cell, their axes, and corners that count from 1."""
    field = np.pad(counting((12, 12)), 1)
    for rank, (j, i) in enumerate(corners):
        with h5py.File(directory / f"out.h5_{rank}", "w") as file:
            file.attrs["lo"] = j + 1, i + 1
            file["rho"] = field[j : j + 8, i : i + 8]
            file["y"], file["x"] = np.arange(j - 1, j + 7), np.arange(i - 1, i + 7)
    return {"parts": "out.h5_{}", "place": ["rho:lo[0]-1,lo[1]-1"], "ghosts": ["rho:1,1"]}


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [({"place": "rho:lo[0],lo[1]"}, "counts from 0"), ({"ghosts": "rho:2,2"}, "cuts too much")],
)
def test_a_seam_is_not_taken_for_land(see, tmp_path, mistake, cause):
    given = write_blocks(tmp_path, product((0, 6), (0, 6))) | {"split": "[xy]:drop"}
    assert cause in refusal(see(tmp_path, **given | mistake, part_count=4), "out.h5")


def test_a_whole_row_of_tiles_may_be_land(see, tmp_path):
    given = write_blocks(tmp_path, [(6, 0), (6, 6)])
    rho = see(tmp_path, **given, split="[xy]:drop", part_count=2).array("out.h5.d/rho")
    assert np.isnan(rho[:6]).all() and (rho[6:] == counting((12, 12))[6:]).all()


def test_the_options_that_a_refusal_prints_place_the_axes_of_a_field(see, tmp_path):
    given = write_blocks(tmp_path, product((0, 6), (0, 6)))
    for flag, values in suggested_options(refusal(see(tmp_path, **given), "out.h5")).items():
        given[flag] += values
    tree = see(tmp_path, **given)
    assert tree.array("out.h5.d/x").tolist() == tree.array("out.h5.d/y").tolist() == [*range(12)]


def test_one_file_is_not_offered_for_a_series_that_is_refused(see, tmp_path):
    write_records(tmp_path / "out.1.nc", [0], [1])
    (tmp_path / "out.2.nc").touch()
    with pytest.raises(FileNotFoundError) as missing:
        see(tmp_path, series="out.{}.nc").tree.resolve("out.nc.d/heat@mean.txt")
    assert missing.value.hint().startswith("; out.nc can't be made of its parts")


@pytest.mark.parametrize(
    "names",
    [
        "start_time nsteps_total tavg_sum tavg_sum_qflux",  # POP
        "comment comment2 comment3",  # CICE
        "file_id parent_id config_stop_time config_run_duration",  # MPAS
        "ini_file frc_file_01",  # ROMS
    ],
)
def test_what_a_model_notes_of_one_file_is_left_out(see, tmp_path, names):
    for job in 1, 2:
        notes = dict.fromkeys(names.split(), job)
        write_netcdf(tmp_path / f"h.{job}.nc", {"t": ("t", np.array([job]))}, title="a", **notes)
    merged = in_xarray(see(tmp_path, series="h.{}.nc"), "h.nc", tmp_path)
    assert (merged["t"].values.tolist(), merged.attrs) == ([1, 2], {"title": "a"})


@pytest.mark.parametrize("length", [3, 300_000])
def test_every_nan_is_the_same_nan(see, tmp_path, length):
    def write(day, nan, format, last=1):
        with netCDF4.Dataset(tmp_path / f"out.{day}.nc", "w", format=format) as file:
            file.createDimension("time", None)
            file.createDimension("x", length)
            file.createVariable("time", "f8", ("time",))[:] = [day]
            file.createVariable("heat", "f8", ("time",))[:] = [day]
            depth = file.createVariable("depth", "f4", ("x",), fill_value=nan)
            depth[:] = np.append(np.full(length - 1, nan), last)

    write(1, np.nan, CLASSIC)
    write(2, -np.nan, "NETCDF4")
    assert see(tmp_path, series="out.{}.nc").array("out.nc.d/depth").shape == (length,)
    write(3, np.nan, CLASSIC, last=2)
    assert "/depth" in refusal(see(tmp_path, series="out.{}.nc"), "out.nc")


@pytest.mark.parametrize("name", ["XTIME", "Times"])
def test_wrfs_time_is_found_where_its_length_is_fixed(see, tmp_path, name):
    for job, days in enumerate(([1, 2, 3], [3, 4, 5])):
        time = ("Time", days, {"units": "days since 2001-01-01"})
        if name == "Times":
            time = ("Time", np.array([f"2001-01-0{day}_00:00:00" for day in days], "S"))
        data = xarray.Dataset({name: time, "job": ("Time", [job] * 3)})
        data.to_netcdf(tmp_path / f"wrfout.{job}.nc")
    tree = see(tmp_path, series="wrfout.{}.nc")
    assert tree.array("wrfout.nc.d/job").tolist() == [0, 0, 1, 1, 1]
