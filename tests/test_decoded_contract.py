"""A packed variable with missing values, through every step and every format, against xarray.

A new step or format fails here until it has a case.
"""

import json
import warnings

import fabio
import netCDF4
import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr

from tests.support.trees import reading
from tests.support.vtk_files import read_collection, read_vtk
from vfs.formats.registry import FORMATS
from vfs.steps.registry import STEPS

SHAPE = (6, 4, 5)
FILL = -32767


@pytest.fixture(scope="module")
def ocean(tmp_path_factory):
    """Return the path of a file in which one cell is always missing, and so is one time step."""
    path = tmp_path_factory.mktemp("ocean") / "ocean.nc"
    packed = (np.arange(np.prod(SHAPE)).reshape(SHAPE) * 37 % 2001 - 1000).astype("i2")
    packed[:, 1, 2] = packed[4] = packed[0, 3, 1:] = FILL
    with netCDF4.Dataset(path, "w") as file:
        for name, length in zip(("time", "y", "x"), SHAPE, strict=True):
            file.createDimension(name, length)
            file.createVariable(name, "f8", (name,))[:] = np.arange(length) * 0.5
        for name, values in {"sst": packed, "buoy": packed[:, 0, 0]}.items():
            dims = ("time", "y", "x")[: values.ndim]
            variable = file.createVariable(name, "i2", dims, fill_value=FILL, zlib=True)
            variable.setncatts({"scale_factor": 0.01, "add_offset": 273.15, "units": "K"})
            variable.set_auto_maskandscale(False)
            variable[:] = values
        file.createVariable("season", "i4", ("time",))[:] = [0, 1, 0, 1, 2, 0]
    return path


@pytest.fixture(scope="module")
def tree(ocean):
    with reading(ocean.parent) as reader:
        yield reader


@pytest.fixture(scope="module")
def dataset(ocean):
    loaded = xr.load_dataset(ocean)
    with netCDF4.Dataset(ocean) as file:
        np.testing.assert_array_equal(loaded.sst, file["sst"][:].filled(np.nan))
    return loaded


def stored_numbers(sst):
    return ((sst - 273.15) / 0.01).round().fillna(FILL).astype("i2")


# For each step: a use of it, and the same done by xarray. None stands for a refusal.
STEP_CASES = {
    "mean": ("@mean", lambda data: data.sst.mean("time")),
    "std": ("@std1", lambda data: data.sst.std("y")),
    "sum": ("@sum", lambda data: data.sst.sum("time", min_count=1)),
    "min": ("@min2", lambda data: data.sst.min("x")),
    "max": ("@max", lambda data: data.sst.max("time")),
    "count": ("@count", lambda data: data.sst.count("time")),
    "total": ("@total", lambda data: data.sst.sum(["y", "x"], min_count=1)),
    "flat": ("@flat", lambda data: data.sst.values.ravel()),
    "stored": ("@stored", lambda data: stored_numbers(data.sst)),
    "masked": ("@masked", lambda data: data.sst.astype("f4")),
    "assembled": ("@assembled", None),
    "where": ("@where=season==1", lambda data: data.sst[data.season == 1]),
    "by": ("@by=season@mean", lambda data: data.sst.groupby(data.season).mean()),
    "per": ("@per=cell", lambda data: data.sst),
    "hist": ("@hist=260:290:7", lambda data: np.histogram(data.sst, 7, (260, 290))[0]),
    "swap": ("@swap0,2", lambda data: data.sst.transpose()),
    "an index": ("@::2,1:,2", lambda data: data.sst[::2, 1:, 2]),
    "a chain": ("@:,1:3@mean2@max", lambda data: data.sst[:, 1:3].mean("x").max("time")),
}


def test_every_step_has_a_case():
    assert set(STEPS) - set(STEP_CASES) == set()


@pytest.mark.parametrize(("steps", "by_xarray"), STEP_CASES.values(), ids=STEP_CASES)
def test_a_step_gives_what_xarray_does(tree, dataset, steps, by_xarray):
    path = f"ocean.nc.d/sst{steps}"
    if by_xarray is None:
        assert not tree.exists(f"{path}.npy")
        return
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        expected = np.asarray(by_xarray(dataset))
    np.testing.assert_allclose(tree.array(path), expected, rtol=1e-9, strict=True)
    is_packed = "scale_factor" in tree.json(f"{path}.json")["attributes"]
    assert is_packed == (steps == "@stored")


def holds_sst(read, name="sst", select=lambda sst: sst):
    """Return a case in which a reader must find the physical values."""

    def check(saved, data):
        expected = select(data.sst.values)
        np.testing.assert_array_equal(np.reshape(read(saved(name)), expected.shape), expected)

    return check


def fortran_records(path):
    record = np.dtype([("before", "<i4"), ("values", "<f8", SHAPE[1:]), ("after", "<i4")])
    return np.frombuffer(path.read_bytes(), record)["values"]


def table(path):
    separator = "," if path.suffix == ".csv" else "\t"
    found = pd.read_csv(path, sep=separator, dtype=str).astype(float)
    return found.rename(columns=lambda name: name.lstrip("#"))


def value_columns(path):
    return table(path).filter(regex=r"^\d+$").to_numpy()


def has_shape(saved, data):
    assert saved("sst").read_text().split() == [str(length) for length in data.sst.shape]


def describes_the_result(saved, data):
    described = json.loads(saved("sst").read_text())
    assert (described["dtype"], described["attributes"]["units"]) == (str(data.sst.dtype), "K")
    assert {"scale_factor", "add_offset", "_FillValue"}.isdisjoint(described["attributes"])


def holds_only_stored_integers(saved, data):
    assert saved("sst@0") is None
    found = fabio.open(str(saved("sst@stored@0"))).data
    np.testing.assert_array_equal(found, stored_numbers(data.sst[0]))


def by_netcdf4(path):
    with netCDF4.Dataset(path) as file:
        np.testing.assert_array_equal(
            values := file["sst"][:].filled(np.nan), xr.load_dataset(path).sst
        )
    return values


def first_step_by_vtk(path):
    return read_vtk(path).fields["sst"]


def names_each_step(saved, data):
    steps = [(time, f"sst@{at}.vti") for at, time in enumerate(data.time.values)]
    assert read_collection(saved("sst").read_bytes()) == steps


def is_not_for_datasets(saved, data):
    assert saved("sst") is None


# For each ending, a check. `saved(NAME)` gives a copy of the file, or None where there is none.
FORMAT_CASES = {
    ".npy": holds_sst(np.load),
    ".raw": holds_sst(lambda path: np.fromfile(path, "<f8")),
    ".shape.txt": has_shape,
    ".unf": holds_sst(fortran_records),
    ".txt": holds_sst(np.loadtxt),
    ".tif": holds_sst(tifffile.imread),
    ".btf": holds_sst(tifffile.imread),
    ".ij.tif": holds_sst(tifffile.imread),
    ".f32.tif": holds_sst(tifffile.imread, select=lambda sst: sst.astype("f4")),
    ".edf": holds_sst(lambda path: fabio.open(str(path)).data, "sst@0", lambda sst: sst[0]),
    ".cbf": holds_only_stored_integers,
    ".csv": holds_sst(value_columns),
    ".tsv": holds_sst(value_columns),
    ".json": describes_the_result,
    ".nc": holds_sst(by_netcdf4),
    ".vti": holds_sst(first_step_by_vtk, "sst@0", lambda sst: sst[0]),
    ".vts": holds_sst(first_step_by_vtk, "sst@0", lambda sst: sst[0]),
    ".vtr": holds_sst(first_step_by_vtk, "sst@0", lambda sst: sst[0]),
    ".pvd": names_each_step,
    ".vtp": is_not_for_datasets,
    ".trains.txt": is_not_for_datasets,
    ".frames.csv": is_not_for_datasets,
    ".cxi": is_not_for_datasets,
    ".geom": is_not_for_datasets,
    ".poni": is_not_for_datasets,
}


def test_every_format_has_a_case():
    assert {format.ending for format in FORMATS} - set(FORMAT_CASES) == set()


@pytest.mark.parametrize("ending", FORMAT_CASES)
def test_a_format_gives_what_xarray_does(tree, dataset, tmp_path, ending):
    def saved(name):
        path = f"ocean.nc.d/{name}{ending}" if name else f"ocean.nc.d{ending}"
        if not tree.exists(path):
            return None
        (copy := tmp_path / f"copy{ending}").write_bytes(tree.read(path))
        return copy

    FORMAT_CASES[ending](saved, dataset)
