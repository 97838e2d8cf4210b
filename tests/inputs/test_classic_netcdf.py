"""Classic netCDF files, against the netCDF library and xarray."""

import random
import tracemalloc
from types import SimpleNamespace

import netCDF4
import numpy as np
import pytest
import xarray

from tests.support.splits import counting
from vfs.base.errors import InputError
from vfs.inputs.readers.netcdf3 import read_header
from vfs.storage.input_file import InputFile

FORMATS = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]


def write_weather(path, format, first_day=0):
    """Write records whose variables need padding, with packing, fill values and text."""
    with netCDF4.Dataset(path, "w", format=format) as file:
        file.title = "weather"
        for name, length in {"time": None, "y": 3, "x": 5, "letters": 6}.items():
            file.createDimension(name, length)

        def add(name, dims, values, fill=None, **attributes):
            variable = file.createVariable(name, values.dtype, dims, fill_value=fill)
            variable.set_auto_maskandscale(False)
            variable.setncatts(attributes)
            variable[...] = values

        field = ("time", "y", "x")
        add("y", ("y",), counting((3,), "f4", 40), units="degrees_north")
        add("lon", ("y", "x"), counting((3, 5)) / 2)
        add("gravity", (), np.float64(9.81))
        add("time", ("time",), counting((4,), "i4", first_day), units="days since 2000-01-01")
        packing = {"scale_factor": np.float32(0.5), "add_offset": np.float32(270)}
        add("heat", field, counting((4, 3, 5), "i2"), 7, units="K", coordinates="lon", **packing)
        add("cloud", field, counting((4, 3, 5), "i1", -30), _Unsigned="true")
        names = np.array([b"calm", b"breeze", b"gale", b"storm"], "S6")
        add("wind", ("time", "letters"), names.view("S1").reshape(4, 6))
        if format in ("NETCDF3_64BIT_DATA", "NETCDF4"):
            add("drops", ("time",), counting((4,), "u8", 2**40))


def assert_means_the_same(tree, name, expected):
    """Compare the plain files, and the names and coordinates of the axes, with xarray's."""
    listed = {each.rpartition(".")[0] for each in tree.names(f"{name}.d")}
    assert listed == set(expected.variables)
    for key, variable in expected.variables.items():
        values = tree.array(f"{name}.d/{key}")
        np.testing.assert_array_equal(values, variable.values, err_msg=key)
        assert values.dtype.newbyteorder("=") == variable.dtype.newbyteorder("=")
    group = tree.tree.folder.index.container(name).group
    heat = group.variable("heat")
    assert (heat.dims, heat.units) == (("time", "y", "x"), "K")
    stored = {name for name in heat.coords if name != "entry" and not name.startswith("time.")}
    assert stored == {*expected["heat"].coords} == {"time", "y", "lon"}
    assert heat.coords["lon"].dims == ("y", "x") and group.variable("wind").dims == ("time",)
    assert "scale_factor" not in tree.json(f"{name}.d/heat.json")["attributes"]
    assert tree.array(f"{name}.d/heat@stored")[0, 1, 2] == 7


@pytest.mark.parametrize("format", [*FORMATS, "NETCDF4"])
def test_a_lone_file_and_a_series_mean_what_they_do_in_xarray(see, tmp_path, format):
    for number in range(2):
        write_weather(tmp_path / f"day{number}.nc", format, 4 * number)
    files = [xarray.load_dataset(tmp_path / f"day{n}.nc", decode_times=False) for n in range(2)]
    tree = see(tmp_path, series="day{}.nc")
    assert_means_the_same(tree, "day1.nc", files[1])
    joined = xarray.concat(files, "time", data_vars="minimal", coords="minimal", compat="equals")
    assert_means_the_same(tree, "day.nc", joined)
    assert tree.json("day1.nc.json")["attributes"]["title"] == "weather"
    assert tree.checked(deep=True) == []


def test_a_single_variable_has_no_padding_between_its_records(see, tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w", format=FORMATS[0]) as file:
        file.createDimension("time", None)
        file.createDimension("x", 3)
        file.createVariable("v", "i1", ("time", "x"))[:] = counting((5, 3))
    np.testing.assert_array_equal(see(tmp_path / "a.nc").array("a.nc.d/v"), counting((5, 3)))


def test_a_cut_file_gives_errors_where_the_library_gives_zeros(see, tmp_path):
    for number in range(2):
        write_weather(tmp_path / f"day{number}.nc", FORMATS[0], 4 * number)
    data = (tmp_path / "day1.nc").read_bytes()
    (tmp_path / "day1.nc").write_bytes(data[:-40])
    (tmp_path / "header.nc").write_bytes(data[:100])
    tree = see(tmp_path, series="day{}.nc")
    assert tree.array("day1.nc.d/time").tolist() == [4, 5, 6, 7]
    for path in "day1.nc.d/heat", "day1.nc.d/wind", "header.nc.d/time":
        with pytest.raises(InputError, match="truncated"):
            tree.array(path)
    assert not tree.exists("day.nc") and "truncated" in tree.json("day.nc.json")["summary"]
    assert {problem.file for problem in tree.checked()} == {
        str(tmp_path / name) for name in ("day1.nc", "header.nc")
    }


def mutated(data, header_bytes, rng):
    """Return the file with a few bytes or counts of its header changed, or with some cut out."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 5])):
        at, kind = rng.randrange(4, header_bytes), rng.random()
        if kind < 0.4:
            data[at] = rng.randrange(256)
        elif kind < 0.9:
            number = rng.choice([0, 1, 2, 5, 12, 255, 2**16, 2**24, 2**31 - 1, 2**31, 2**32 - 1])
            data[at - at % 4 : at - at % 4 + 4] = number.to_bytes(4, "big")
        else:
            del data[at : at + rng.choice([1, 4, 8])]
    return bytes(data)


def header_in(data):
    storage = SimpleNamespace(read_start=lambda file, most: data[:most])
    file = InputFile.unknown("a.nc")._replace(size=len(data))
    header = read_header(storage, file)
    header.check_size(file)
    return header


@pytest.mark.timeout(60)
@pytest.mark.parametrize("format", FORMATS)
def test_a_mutated_header_is_refused_or_stays_within_its_file(see, tmp_path, format):
    write_weather(tmp_path / "sound", format)
    data, rng, accepted = (tmp_path / "sound").read_bytes(), random.Random(format), []
    header_bytes = header_in(data).header_bytes
    tracemalloc.start()
    try:
        for _ in range(300):
            candidate = mutated(data, header_bytes, rng)
            try:
                header = header_in(candidate)
            except InputError as error:
                assert "header" in error.cause or "truncated" in error.cause
            else:
                sizes = [
                    np.prod(v.spec.shape) * v.spec.dtype.itemsize for v in header.variables.values()
                ]
                assert sum(sizes) <= len(candidate) - header.header_bytes
                accepted.append(candidate)
        assert tracemalloc.get_traced_memory()[1] < 4 * 2**20
    finally:
        tracemalloc.stop()
    assert 20 < len(accepted) < 200
    # What is accepted can be listed and read, or gives an error of its own.
    for number, candidate in enumerate(accepted[:10]):
        (tmp_path / f"{number}.nc").write_bytes(candidate)
    problems = see(tmp_path).checked(deep=True)
    assert all("@stored" in problem.consequence for problem in problems)
