"""Climatologies and time series, against xarray."""

import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.support.trees import reading
from tests.support.values import pattern

PARTS = ["year", "season", "month", "day", "dayofyear", "hour"]


def write_years(directory, calendar):
    """Write two files of a series, each with its own time origin, and return their values."""
    times = xr.date_range("2003-11-20", periods=60, freq="175h", calendar=calendar, use_cftime=True)
    values = pattern("sst", (60, 2, 3), "u1") / 4
    values[::7, 0] = np.nan
    coords = {"time": times, "depth": [5.0, 15.0]}
    whole = xr.Dataset({"sst": (("time", "depth", "x"), values, {"units": "K"})}, coords)
    for number, rows in enumerate([slice(25), slice(25, None)]):
        whole.isel(time=rows).to_netcdf(directory / f"out.{number}.nc")
    return whole.sst


def opened(tree, name, directory):
    (directory / "copy").write_bytes(tree.read(name))
    return xr.load_dataset(directory / "copy", engine="netcdf4")


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
def test_groups_by_the_parts_of_a_date(tmp_path, calendar):
    sst = write_years(tmp_path, calendar)
    aliases = ["sst=out.nc.d/sst", "normal=sst@by=time.month@mean", "anomaly=(sst - normal)"]
    with reading(tmp_path, series="out.{}.nc", alias=aliases) as tree:
        for part in PARTS:
            found = opened(tree, f"alias/sst@3:@by=time.{part}@mean.nc", tmp_path).sst
            expected = sst[3:].groupby(f"time.{part}").mean()
            labels = found[part]
            assert labels.values.tolist() == expected[part].values.tolist()
            np.testing.assert_allclose(found, expected)
        anomaly, months = opened(tree, "alias/anomaly.nc", tmp_path), sst.groupby("time.month")
        assert set(anomaly.variables) == {"anomaly", "time", "depth"}
        np.testing.assert_allclose(anomaly["anomaly"], months - months.mean(), atol=1e-12)
        chosen = tree.array("alias/sst@where=`time.year`==2004")
        np.testing.assert_array_equal(chosen, sst.sel(time="2004"))


def test_a_mean_belongs_to_the_middle_of_its_bounds(tmp_path):
    edges = np.array([0, 31, 59, 90.0])
    time = {"units": "days since 0001-01-01", "calendar": "noleap", "bounds": "time_bnds"}
    variables = {
        "mean": ("time", [1.0, 2, 3], {"cell_methods": "time: mean"}),
        "snapshot": ("time", [1.0, 2, 3], {"cell_methods": "area: mean time: point"}),
        "time_bnds": (("time", "nbnd"), np.c_[edges[:-1], edges[1:]]),
    }
    xr.Dataset(variables, {"time": ("time", edges[1:], time)}).to_netcdf(tmp_path / "h0.nc")
    with reading(tmp_path) as tree:
        for name, months in ("mean", [1, 2, 3]), ("snapshot", [2, 3, 4]):
            table = pd.read_csv(io.BytesIO(tree.read(f"h0.nc.d/{name}@by=time.month@max.csv")))
            assert table["month"].tolist() == months


def test_the_table_of_a_time_series_or_a_profile_has_its_coordinate(tmp_path):
    sst = write_years(tmp_path, "noleap")
    with reading(tmp_path, series="out.{}.nc") as tree:
        table = pd.read_csv(io.BytesIO(tree.read("out.nc.d/sst@::2,1,1.csv")))
        assert table.to_dict("list") == {
            "time": [*range(0, 60 * 175, 350)],
            "value": sst[::2, 1, 1].values.tolist(),
        }
        assert tree.read("out.nc.d/sst@1,:,0.csv").startswith(b"depth,value\n5.0,")
        assert tree.read("out.nc.d/sst@1.csv").startswith(b"0,1,")
        assert tree.read("out.nc.d/depth.csv") == b"value\n5.0\n15.0\n"


def test_a_formula_claims_no_level_or_unit_that_it_lacks(tmp_path):
    write_years(tmp_path, "noleap")
    aliases = ["top=out.0.nc.d/sst@:,0", "below=out.0.nc.d/sst@:,1"]
    aliases += ["step=(top - below)", "celsius=(top - 273.15)"]
    with reading(tmp_path, alias=aliases) as tree:
        step, celsius = (opened(tree, f"alias/{n}.nc", tmp_path)[n] for n in ("step", "celsius"))
    assert "depth" not in step.coords and step.units == "K"
    assert celsius.depth == 5 and "units" not in celsius.attrs
