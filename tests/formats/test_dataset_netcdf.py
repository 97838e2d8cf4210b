"""DATASET.nc, and what netCDF4, xarray and ncdump take for missing in any .nc."""

import subprocess

import h5py
import netCDF4
import numpy as np
import pytest
import xarray
from numpy.testing import assert_array_equal

from tests.support.mounts import need_program
from tests.support.trees import reading

TYPES = ["i1", "u1", "i2", ">u2", "i4", "u4", "f4", "f8"]
NUMBERS = np.array([-32767, -1, 0, 5, 300, 32767], "i2")
PACKINGS = {
    "scaled": {"scale_factor": 0.5},
    "filled": {"_FillValue": np.int16(-1), "add_offset": 10.0},
    "missing": {"missing_value": np.array([5, 300], "i2")},
    "unsigned": {"_Unsigned": "true", "_FillValue": np.int16(-1)},
    "impossible_fill": {"_FillValue": np.nan, "scale_factor": 2.0},
    "unpacked_range": {"scale_factor": 0.5, "valid_range": [0.0, 200.0]},
}


def extremes(dtype):
    """Return values that include the type's default fill value."""
    limits = np.finfo(dtype) if dtype[0] == "f" else np.iinfo(dtype)
    return np.array([limits.min, 1, netCDF4.default_fillvals[dtype.lstrip(">")], limits.max], dtype)


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    top = tmp_path_factory.mktemp("datasets")
    with h5py.File(top / "plain.h5", "w") as file:
        for dtype in TYPES:
            file[f"types/{dtype}"] = extremes(dtype)
        for name, attributes in PACKINGS.items():
            file[name] = NUMBERS
            file[name].attrs.update(attributes)
        file["ranged"] = NUMBERS
        file["ranged"].attrs["valid_range"] = np.array([0, 300], "i2")
        file["lone"], file["words"], file["empty"] = 2.5, ["a", "µb"], np.zeros((0, 2))
    latitude = ("lat", [-30.0, 0, 30], {"units": "degrees_north", "bounds": "lat_bounds"})
    time = ("time", [0.0, 31], {"units": "days since 2000-01-01", "calendar": "noleap"})
    sst = (("time", "lat", "x"), np.arange(24.0).reshape(2, 3, 4), {"units": "K", "levels": [1, 2]})
    coords = {"time": time, "lat": latitude, "lon": (("lat", "x"), np.arange(12.0).reshape(3, 4))}
    coords["label"] = ("x", ["a", "bb", "c", "d"])
    ocean = xarray.Dataset({"sst": sst}, coords)
    ocean["sst"][0, 1, 1] = np.nan
    packing = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -99}
    ocean.to_netcdf(top / "ocean.nc", encoding={"sst": packing})
    return top


@pytest.fixture(scope="module")
def tree(top):
    with reading(top) as tree:
        yield tree


@pytest.fixture
def saved(tree, tmp_path):
    def save(path):
        (copy := tmp_path / "copy.nc").write_bytes(tree.read(path))
        return copy

    return save


def by_netcdf4(path):
    with netCDF4.Dataset(path) as file:
        return [*file.variables.values()][-1][...]


@pytest.mark.parametrize(
    ("steps", "by_xarray"),
    [
        ("", lambda sst: sst),
        ("@mean", lambda sst: sst.mean("time")),
        ("@1", lambda sst: sst[1]),
        ("@:,1:,::2@max1", lambda sst: sst[:, 1:, ::2].max("lat")),
        ("@0,2,1", lambda sst: sst[0, 2, 1]),
    ],
)
def test_coordinates_and_units_go_along(top, saved, steps, by_xarray):
    found = xarray.load_dataset(saved(f"ocean.nc.d/sst{steps}.nc"))["sst"]
    xarray.testing.assert_equal(found, by_xarray(xarray.load_dataset(top / "ocean.nc")["sst"]))
    assert (found.units, found.levels.tolist()) == ("K", [1, 2])
    assert "lat" not in found.coords or found.lat.attrs == {"units": "degrees_north"}


def test_a_packed_variable_stays_packed(top, saved):
    ours, theirs = (
        xarray.load_dataset(path, decode_cf=False)["sst"]
        for path in (saved("ocean.nc.d/sst.nc"), top / "ocean.nc")
    )
    assert_array_equal(ours.values, theirs.values, strict=True)
    assert (ours.scale_factor, ours._FillValue) == (0.5, -99)
    assert_array_equal(by_netcdf4(saved("ocean.nc.d/sst@stored.nc")).filled(0), theirs)


@pytest.mark.parametrize("dtype", TYPES)
def test_no_recorded_value_reads_as_missing(saved, dtype):
    path = saved(f"plain.h5.d/types/{dtype}.nc")
    assert by_netcdf4(path).tolist() == extremes(dtype).tolist()
    assert xarray.load_dataarray(path).values.tolist() == extremes(dtype).tolist()
    printed = subprocess.check_output([need_program("ncdump"), path], timeout=60).decode()
    assert "_" not in printed.partition("data:")[2].partition("=")[2]


@pytest.mark.filterwarnings("ignore:.*multiple fill values")
@pytest.mark.parametrize("name", [*PACKINGS, "ranged"])
def test_readers_get_the_physical_values(tree, saved, name):
    path, expected = saved(f"plain.h5.d/{name}.nc"), tree.array(f"plain.h5.d/{name}")
    assert_array_equal(by_netcdf4(path).astype(float).filled(np.nan), expected)
    if name != "ranged":  # xarray applies no valid_range, in any file
        assert_array_equal(xarray.load_dataarray(path), expected)


def test_odd_shapes_and_names(saved):
    def load(path):
        return xarray.load_dataset(saved(f"{path}.nc"))

    assert load("plain.h5.d/lone")["lone"] == 2.5
    assert load("plain.h5.d/words")["words"].values.tolist() == ["a", "µb"]
    assert load("plain.h5.d/empty")["empty"].shape == (0, 2)
    assert load("plain.h5.d/scaled@2::2")["entry"].values.tolist() == [2, 4]
    assert list(load("ocean.nc.d/lat").variables) == ["lat"]
    assert load("ocean.nc.d/lat@:,None")["lat"].values.tolist() == [-30, 0, 30]


@pytest.fixture(scope="module")
def bounded(tmp_path_factory):
    """Monthly means that are stamped with their ends, as CESM's are."""
    top = tmp_path_factory.mktemp("bounded")
    edges, lon = np.array([0, 31, 59, 90]), np.arange(6.0).reshape(2, 3)
    since = {"units": "days since 2001-01-01", "calendar": "noleap", "bounds": "time_bnds"}
    data = xarray.Dataset(
        {"sst": (("time", "lat", "x"), np.ones((3, 2, 3)), {"cell_methods": "time: mean"})},
        {
            "time": ("time", edges[1:], since),
            "lat": ("lat", [-45.0, 45], {"bounds": "lat_bnds"}),
            "lon": (("lat", "x"), lon, {"bounds": "corners"}),
        },
    )
    data["time_bnds"] = ("time", "nv"), np.stack([edges[:-1], edges[1:]], 1)
    data["lat_bnds"] = ("lat", "nv"), [[-90.0, 0], [0, 90]]
    data["corners"] = ("lat", "x", "corner"), lon[..., None] + np.arange(4) / 8
    packing = {"lat_bnds": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -999}}
    data.to_netcdf(top / "new.nc", encoding=packing)
    data.to_netcdf(top / "classic.nc", format="NETCDF3_CLASSIC")
    with reading(top) as tree:
        yield tree, data


@pytest.mark.parametrize("file", ["new.nc", "classic.nc"])
@pytest.mark.parametrize(
    ("steps", "by_xarray"),
    [
        ("", lambda data: data),
        ("@::2,1,1:", lambda data: data.isel(time=np.s_[::2], lat=1, x=np.s_[1:])),
        ("@where=time>31@swap1,2", lambda data: data.isel(time=[1, 2])),
        ("@mean", lambda data: data.drop_dims("time")),
    ],
)
def test_the_bounds_of_coordinates_go_along(bounded, tmp_path, file, steps, by_xarray):
    tree, data = bounded
    (copy := tmp_path / "copy.nc").write_bytes(tree.read(f"{file}.d/sst{steps}.nc"))
    found, expected = xarray.load_dataset(copy, decode_times=False), by_xarray(data)
    assert (set(found.variables), list(found)) == ({"sst", *expected.variables}, ["sst"])
    for name, coordinate in expected.coords.items():
        assert_array_equal(found[found[name].bounds], expected[coordinate.bounds])


def test_seasons_label_their_dimension(bounded, tmp_path):
    (copy := tmp_path / "copy.nc").write_bytes(
        bounded[0].read("new.nc.d/sst@by=time.season@sum.nc")
    )
    assert xarray.load_dataarray(copy).sel(season=["DJF", "MAM"])[:, 0, 0].values.tolist() == [2, 1]


def test_a_lone_time_has_no_bounds(bounded, tmp_path):
    (copy := tmp_path / "copy.nc").write_bytes(bounded[0].read("new.nc.d/sst@1.nc"))
    found = xarray.load_dataset(copy, decode_times=False)
    assert set(found.coords) == {"time", "lat", "lat_bnds", "lon", "corners"}
    assert "bounds" not in found["time"].attrs
