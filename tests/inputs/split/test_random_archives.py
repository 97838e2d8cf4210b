"""A known dataset, cut into random jobs and tiles, comes back whole or not at all."""

import shutil
from itertools import pairwise, product

import netCDF4
import numpy as np
import pytest
import xarray

from tests.support.trees import reading

FORMATS = ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
START, HOURS_APART = np.datetime64("1999-12-30T00"), 6
ROWS, NY, NX = 12, 7, 9
PART_NAMES = {"FMS": "{}.nc.{:04}", "NEMO": "{}_{:04}.nc", "home-made": "{}.nc_{}"}
HOME_MADE = {
    "parts": "sea.*.nc_{}",
    "place": "temp:0,j0,i0",
    "ghosts": "temp:0,1,1",
    "part_count": "ranks",
}


def known_dataset(rng):
    """Return the whole. Its values are multiples of 1/4, which every packing holds exactly."""
    temp = rng.permutation(ROWS * NY * NX).reshape(ROWS, NY, NX) / 4
    temp[rng.random(temp.shape) < 0.1] = np.nan
    times = START + HOURS_APART * np.arange(ROWS)
    return xarray.Dataset(
        {
            "temp": (("time", "y", "x"), temp),
            "depth": (("y", "x"), rng.random((NY, NX))),
            "time_bnds": (("time", "nv"), times[:, None] + [-3, 3]),
        },
        {"time": times, "y": np.arange(NY) - 60.0, "x": np.arange(NX) * 2.5},
    )


def random_cuts(rng, length, fewest=0):
    inner = rng.choice(np.arange(2, length - 1, 2), rng.integers(fewest, 3), replace=False)
    return [0, *sorted(inner.tolist()), length]


def add_times(file, job, clock):
    origin, unit, hours, dtype = clock
    for name in "time", "time_bnds":
        variable = file.createVariable(name, dtype, job[name].dims)
        variable[:] = (job[name].values - origin) / np.timedelta64(1, "h") / hours
    file["time"].setncatts({"units": f"{unit} since {origin}:00:00", "bounds": "time_bnds"})


def add_temperature(file, values, rng):
    dtype, fill, packing = [
        ("f4", 1e20, {}),
        ("f8", np.nan, {}),
        ("i2", -32767, {"scale_factor": 0.25, "add_offset": float(rng.integers(-99, 99))}),
        ("i2", 32767, {"scale_factor": np.float32(0.125)}),
    ][values.attrs["type"] if "type" in values.attrs else rng.integers(2, 4)]
    variable = file.createVariable("temp", dtype, values.dims, fill_value=fill)
    variable.setncatts({"units": "degC", **packing})
    variable[:] = np.ma.array(np.nan_to_num(values.values), mask=np.isnan(values.values))


def write_job(directory, name, job, code, rng):
    """Write a job's tiles, with its own clock and a packing for each tile. Return their paths."""
    unit = [("hours", 1, "i4"), ("days", 24, "f8"), ("minutes", 1 / 60, "f8")][rng.integers(3)]
    clock = START + 3 * rng.integers(-50, 50), *unit
    if rng.random() < 0.4:
        job["temp"].attrs["type"] = rng.integers(2)
    boxes = list(product(pairwise(random_cuts(rng, NY)), pairwise(random_cuts(rng, NX, 1))))
    paths, format = [], rng.choice(FORMATS)
    for rank, box in enumerate(rng.permutation(boxes)):
        (j0, j1), (i0, i1) = box
        tile = job.isel(y=slice(j0, j1), x=slice(i0, i1))
        if code != "FMS":  # with ghost cells, whose values must never show
            tile = tile.pad(y=1, x=1, constant_values=77, keep_attrs=True)
        paths.append(directory / PART_NAMES[code].format(name, rank))
        with netCDF4.Dataset(paths[-1], "w", format=format) as file:
            if code == "NEMO":
                tile = mark_for_nemo(file, tile, box, len(boxes))
            for dim in "x", "y", "time", "nv":
                file.createDimension(dim, None if dim == "time" else tile.sizes[dim])
            for key in "x", "y", "depth":
                file.createVariable(key, "f8", tile[key].dims)[:] = tile[key].values
            add_times(file, tile, clock)
            add_temperature(file, tile["temp"], rng)
            if code == "FMS":
                file.NumFilesInSet = np.int32(len(boxes))
                file["y"].domain_decomposition = np.int32([1, NY, j0 + 1, j1])
                file["x"].domain_decomposition = np.int32([1, NX, i0 + 1, i1])
            elif code == "home-made":
                file.setncatts({"j0": np.int32(j0), "i0": np.int32(i0), "ranks": len(boxes)})
    return paths


def mark_for_nemo(file, tile, box, count):
    """Write NEMO's attributes, and return the tile with no halo at the edge of the grid."""
    low, high = box[::-1].T
    before, after = (low > 0).astype(int), (high < [NX, NY]).astype(int)
    size = high - low + before + after
    domain = {
        "number_total": count,
        "dimensions_ids": [1, 2],
        "size_global": [NX, NY],
        "size_local": size,
        "position_first": low - before + 1,
        "halo_size_start": before,
        "halo_size_end": after,
    }
    file.setncatts({f"DOMAIN_{name}": np.int32(value) for name, value in domain.items()})
    return tile.isel(dict(zip("xy", map(slice, 1 - before, 1 - before + size), strict=True)))


def write_archive(directory, whole, code, rng):
    """Write jobs that each run on past the checkpoint from which the next one resumes."""
    jobs = []
    for first, stop in pairwise(random_cuts(rng, ROWS, 1)):
        job = whole.isel(time=slice(first, stop + rng.integers(3))).copy(deep=True)
        job["temp"][stop - first :] = -5
        date = str(START + HOURS_APART * first).replace("T", "_")
        jobs.append(write_job(directory, f"sea.{date}", job, code, rng))
    return jobs


@pytest.mark.parametrize("seed", range(9))
def test_the_merge_equals_the_dataset_unless_a_part_is_lost_or_stale(tmp_path, seed):
    rng, code = np.random.default_rng(seed), list(PART_NAMES)[seed % 3]
    options = {"series": "sea.{}.nc", **(HOME_MADE if code == "home-made" else {})}
    whole = known_dataset(rng)
    (directory := tmp_path / "run").mkdir()
    jobs = write_archive(directory, whole, code, rng)

    with reading(directory, **options) as tree:
        assert tree.problems() == []
        (tmp_path / "merged.nc").write_bytes(tree.read("sea.nc"))
        np.testing.assert_array_equal(tree.array("sea.nc.d/temp"), whole["temp"])
    merged = xarray.load_dataset(tmp_path / "merged.nc")
    xarray.testing.assert_equal(merged[list(whole)], whole)
    assert merged["temp"].attrs == {"units": "degC"}

    job, other = (jobs[number] for number in rng.permutation(len(jobs))[:2])
    rank = rng.integers(len(job))
    shutil.copy(other[min(rank, len(other) - 1)], job[rank])
    with reading(directory, **options) as tree:
        assert not tree.exists("sea.nc") and len(tree.problems()) == 1
    job[rank].unlink()
    with reading(directory, **options) as tree:
        assert not tree.exists("sea.nc") and "missing" in tree.json("sea.nc.json")["summary"]
