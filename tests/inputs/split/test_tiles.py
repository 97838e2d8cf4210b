"""Tiles of NEMO and FMS, and netCDF parts that --split joins, as netCDF reads them."""

import os
import shutil
import subprocess

import h5py
import netCDF4
import numpy as np
import pytest
import xarray

from tests.support.mounts import need_program
from tests.support.splits import (
    MISSING,
    assert_netcdf_holds,
    counting,
    ocean,
    tile_boxes,
    write_fms,
    write_nemo,
    write_netcdf,
)
from tests.support.trees import reading


def saved(tree, name, directory):
    (path := directory / "copy").write_bytes(tree.read(name))
    return path


def with_land(whole, land):
    whole = {name: (axes, values.copy()) for name, (axes, values) in whole.items()}
    for y, x in (tile_boxes()[number] for number in land):
        for name in ("lon", "ssh", "temp"):
            values = whole[name][1]
            fill = MISSING if name == "temp" else netCDF4.default_fillvals[values.dtype.str[1:]]
            values[..., slice(*y), slice(*x)] = fill
    return whole


@pytest.mark.parametrize(
    "layout", [{"halo": 0}, {"edge_halo": True}, {"halo": 2, "land": (0, 4)}], ids=str
)
def test_nemo(tmp_path, layout):
    # NEMO 4.2 names its fields of longitude and latitude as the dimensions are.
    whole = ocean() | {"y": ("yx", counting((9, 11), "f4", 7))}
    write_nemo(tmp_path / "restart", whole, **layout)
    whole = with_land(whole, land := layout.get("land", ()))
    whole["y"][1][whole["lon"][1] > 1e36] = netCDF4.default_fillvals["f4"]
    with reading(tmp_path) as tree:
        assert {"restart.nc", "restart.nc.d", "restart_0001.nc", "restart_0001.nc.d"} <= {
            *tree.names()
        }
        assert_netcdf_holds(copy := saved(tree, "restart.nc", tmp_path), whole)
        temp = whole["temp"][1]
        np.testing.assert_array_equal(tree.array("restart.nc.d/temp@stored"), temp)
        expected = np.where(temp == MISSING, np.nan, temp)
        np.testing.assert_array_equal(tree.array("restart.nc.d/temp"), expected)
        assert ("no part has it" in tree.json("restart.nc.d/temp.json")["rule"]) == bool(land)
        assert tree.problems() == []
    with netCDF4.Dataset(copy) as file:
        assert file.__dict__ == {"file_name": "restart.nc", "title": "sea"}
        assert file.dimensions["t"].isunlimited()


@pytest.mark.parametrize("layout", [{"digits": 6}, {"land": (0, 4)}], ids=str)
def test_fms(tmp_path, layout):
    whole = with_land(write_fms(tmp_path / "ocean.nc", ocean(), **layout), layout.get("land", ()))
    with reading(tmp_path) as tree:
        assert_netcdf_holds(copy := saved(tree, "ocean.nc", tmp_path), whole)
        assert tree.problems() == []
    with netCDF4.Dataset(copy) as file:
        assert (file.__dict__, file["x"].ncattrs()) == ({"filename": "ocean.nc"}, [])


def test_fms_region_has_no_count_so_a_hole_needs_one(tmp_path):
    whole = write_fms(tmp_path / "strait.nc", ocean())
    for path in tmp_path.iterdir():
        set_global("NumFilesInSet", 0)(path)
    with reading(tmp_path) as tree:
        np.testing.assert_array_equal(tree.array("strait.nc.d/temp"), whole["temp"][1])
    for number in range(3):  # the southern row
        os.remove(tmp_path / f"strait.nc.{number:04}")
    with reading(tmp_path) as tree:
        assert not tree.exists("strait.nc") and "--part-count 3" in tree.problems()[0]
    with reading(tmp_path, part_count=3) as tree:
        assert np.isnan(tree.array("strait.nc.d/y")).tolist() == [True] * 4 + [False] * 5
        assert tree.array("strait.nc.d/ssh@count").sum() == whole["ssh"][1][:, 4:].size


def test_fms_restart_tile_of_another_save_is_told_by_its_checksum(tmp_path):
    write_fms(tmp_path / "ocean.res.nc", ocean())
    for number, path in enumerate(sorted(tmp_path.iterdir())):
        with netCDF4.Dataset(path, "a") as file:
            file["temp"].checksum = "A1" if number == 4 else "B2"
    with reading(tmp_path) as tree:
        assert not tree.exists("ocean.res.nc")
        assert "ocean.res.nc.0004: attribute checksum of /temp" in tree.problems()[0]


def test_unlimited_dimension_without_a_coordinate_and_a_variable_that_lags(tmp_path):
    whole = ocean()
    del whole["t"]
    write_nemo(tmp_path / "out", whole | {"ssh": ("tyx", whole["ssh"][1][:1])}, halo=0)
    whole["ssh"][1][1] = netCDF4.default_fillvals["i2"]
    with reading(tmp_path) as tree:
        assert_netcdf_holds(saved(tree, "out.nc", tmp_path), whole)


def set_global(name, value):
    def change(path):
        with netCDF4.Dataset(path, "a") as file:
            file.setncattr(name, np.int32(value))

    return change


def set_values(name, values):
    def change(path):
        with netCDF4.Dataset(path, "a") as file:
            file[name][:] = values

    return change


@pytest.mark.parametrize(
    ("part", "damage", "cause"),
    [
        ("a_0005.nc", os.remove, "part 5 is missing"),
        ("a_0000.nc", os.remove, "part 0 is missing"),
        ("a_0002.nc", lambda path: os.truncate(path, 900), "truncated"),
        ("a_0002.nc", lambda path: shutil.copy(path.with_name("a_0001.nc"), path), "lies where"),
        ("a_0002.nc", set_global("DOMAIN_position_first", [9, 1]), "outside"),
        ("a_0002.nc", set_global("DOMAIN_size_local", [3, 3]), "doesn't fit this tile"),
        ("a_0002.nc", set_values("t", [5, 6]), "different steps"),
        ("a_0002.nc", set_values("kt", 9), "different steps"),
        ("a.nc.0003", os.remove, "there are 5 of 6"),
    ],
)
def test_fault_of_a_tile_is_one_problem(tmp_path, part, damage, cause):
    if part.endswith(".nc"):
        write_nemo(tmp_path / "a", ocean())
    else:
        write_fms(tmp_path / "a.nc", ocean())
    damage(tmp_path / part)
    with reading(tmp_path) as tree:
        [problem] = map(str, tree.checked())
        assert problem.startswith(f"{tmp_path / part}: ") and cause in problem
        assert "a.nc is not merged" in problem and "a.nc" not in tree.names()


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_other_numbered_files_are_no_tiles(tmp_path, format):
    for number in range(2):
        write_netcdf(tmp_path / f"day_{number:04}.nc", ocean(), format=format)
        write_netcdf(tmp_path / f"whole_{number:04}.nc", ocean(), (), format, DOMAIN_number_total=1)
    (tmp_path / "logs").mkdir()
    with reading(tmp_path) as tree:
        assert not [name for name in tree.names() if name.endswith(".json")]
        assert tree.problems() == []


def test_real_file_of_the_merged_name_gets_a_second_name(tmp_path):
    write_nemo(tmp_path / "a", whole := ocean())
    write_netcdf(tmp_path / "a.nc", ocean(5))
    with reading(tmp_path) as tree:
        assert {"a.nc", "a.nc.d", "a.nc~2", "a.nc~2.d"} <= set(tree.names())
        assert tree.read("a.nc~2") == (tmp_path / "a.nc").read_bytes()
        assert tree.array("a.nc~2.d/t").tolist() == [5, 6]
        assert_netcdf_holds(saved(tree, "a.nc", tmp_path), whole)


@pytest.mark.parametrize("has_coordinate", [False, True])
def test_split_grows_the_dimension_and_all_that_lies_on_it(tmp_path, has_coordinate):
    whole = ocean() | ({"x": ("x", counting((11,)))} if has_coordinate else {})
    for rank, x in enumerate([np.s_[:4], np.s_[4:]]):
        write_netcdf(tmp_path / f"out.{rank}.nc", whole, {"x": x})
    with reading(tmp_path, parts="out.{}.nc", split="temp:-1") as tree:
        assert_netcdf_holds(saved(tree, "out.nc", tmp_path), whole)
        assert tree.problems() == []


def test_split_leaves_a_scale_that_is_whole_in_every_part(tmp_path):
    for rank in range(2):
        with h5py.File(tmp_path / f"out.h5_{rank}", "w") as file:
            file.update(u=counting((2,), start=2 * rank), x=counting((4,)))
            file["u"].dims[0].attach_scale(file["x"])
    with reading(tmp_path, parts="out.h5_{}", split="u:0") as tree, tree.hdf5("out.h5") as merged:
        assert merged["u"].dims[0][0][()].tolist() == merged["u"][()].tolist() == [0, 1, 2, 3]
        assert tree.problems() == []


def test_tiles_and_their_series_through_a_mount(tmp_path, mount):
    (input := tmp_path / "run").mkdir()
    for step, first_time in (100, 0), (200, 1), (300, 3):
        write_nemo(input / f"GYRE_{step:08}_grid_T", ocean(first_time), land=(4,))
    options = ["--series", "GYRE_{}_grid_T.nc", "--time", "t", "--max-open-files", "6"]
    mounted = mount(input, *options)
    jobs = [with_land(ocean(first_time), (4,)) for first_time in (0, 1, 3)]
    whole = {
        name: (axes, np.concatenate([values[:1], *(job[name][1] for job in jobs[1:])]))
        for name, (axes, values) in jobs[0].items()
        if "t" in axes
    }
    assert_netcdf_holds(path := mounted.path / "GYRE_grid_T.nc", jobs[0] | whole)
    with xarray.open_dataset(path) as dataset:
        assert dict(dataset.sizes) == {"t": 5, "z": 3, "y": 9, "x": 11}
        assert int(dataset.temp.isnull().sum()) == 5 * 3 * 5 * 4
    for name in ("GYRE_00000200_grid_T.nc", "GYRE_grid_T.nc"):
        printed = subprocess.check_output([need_program("ncdump"), mounted.path / name], timeout=60)
        assert b"x = 11 ;" in printed and printed.endswith(b"}\n")
    assert b"t = UNLIMITED ; // (5 currently)" in printed and b"t = 0, 1, 2, 3, 4 ;" in printed
    assert (mounted.path / "problems.txt").read_text() == ""
