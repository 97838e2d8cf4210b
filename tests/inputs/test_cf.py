"""What attributes make of a dataset's values, against netCDF4 and xarray."""

import h5py
import netCDF4
import numpy as np
import pytest
import tifffile
import xarray as xr
from PIL import Image

from vfs.base.errors import InputError

NAN = np.nan


def write_netcdf(path, values, fill_value=None, **attributes):
    with netCDF4.Dataset(path, "w") as file:
        dims = [file.createDimension(f"d{axis}", n) for axis, n in enumerate(values.shape)]
        variable = file.createVariable("v", values.dtype, dims, fill_value=fill_value)
        variable.setncatts(attributes)
        variable.set_auto_maskandscale(False)
        variable[:] = values


def write_hdf5(path, values, **attributes):
    with h5py.File(path, "w") as file:
        file["v"] = values
        file["v"].attrs.update(attributes)
        file["sound"] = [1, 2]


def random_variable(generator):
    """Return stored values, and attributes of the kinds that xarray and netCDF4 both apply."""
    dtype = np.dtype(generator.choice(["i1", "u1", "i2", "u2", "i4", "f4", "f8"]))
    values = generator.integers(0, 100, (5, 7)).astype(dtype)
    floats = np.dtype(generator.choice(["f4", "f8"])).type
    choices = {
        "fill_value": values.flat[3],
        "missing_value": values.flat[11],
        "scale_factor": floats(generator.uniform(0.001, 3)),
        "add_offset": floats(generator.uniform(-300, 300)),
    }
    return values, {name: each for name, each in choices.items() if generator.random() < 0.6}


@pytest.mark.filterwarnings("ignore:variable 'v' has multiple fill values")
@pytest.mark.parametrize("seed", range(40))
def test_values_are_those_of_xarray_and_netcdf4(tmp_path, see, seed):
    values, attributes = random_variable(np.random.default_rng(seed))
    write_netcdf(tmp_path / "a.nc", values, **attributes)
    tree = see(tmp_path)
    found, by_xarray = tree.array("a.nc.d/v"), xr.load_dataset(tmp_path / "a.nc").v.values
    with netCDF4.Dataset(tmp_path / "a.nc") as file:
        by_netcdf = file["v"][:].astype("f8").filled(NAN)
    np.testing.assert_allclose(found, by_xarray, rtol=1e-6, atol=1e-4)
    np.testing.assert_allclose(found, by_netcdf, rtol=1e-6, atol=1e-4)
    # xarray narrows a packed float64 to its scale's float32, which loses digits.
    assert found.dtype == by_xarray.dtype or (values.dtype, found.dtype) == ("f8", "f8")
    np.testing.assert_array_equal(tree.array("a.nc.d/v@stored"), values, strict=True)


@pytest.mark.parametrize(
    ("stored", "attributes", "expected"),
    [
        (np.array([-1, 5, 11], "i2"), {"valid_range": np.array([0, 10], "i2")}, [NAN, 5, NAN]),
        (np.array([-1, 0, 11], "f4"), {"valid_min": 0.0}, [NAN, 0, 11]),
        (np.array([-1, 10, 11], "i4"), {"valid_max": 10}, [-1, 10, NAN]),
        (np.array([1, 2, 3], "i2"), {"missing_value": [1, 3]}, [NAN, 2, NAN]),
        (np.array([1, 1e20], "f4"), {"missing_value": 1e20}, [1, NAN]),
        (np.array([1, 1e20], ">f4"), {"_FillValue": np.float32(1e20)}, [1, NAN]),
        (np.array([1, -2], "i1"), {"_Unsigned": "true"}, [1, 254]),
        (np.array([-2, -1], "i1"), {"_Unsigned": "true", "_FillValue": np.int8(-1)}, [254, NAN]),
        (np.array([1, 255], "u1"), {"_Unsigned": "false"}, [1, -1]),
        (np.array([0, 255], "u1"), {"missing_value": -1}, [0, 255]),
        # The range of a packed variable is in stored numbers, or else in floats, as NCEP has it.
        (np.array([4, 30], "i2"), {"scale_factor": 0.5, "valid_max": np.int16(20)}, [2, NAN]),
        (np.array([30, 50], "i2"), {"scale_factor": 0.5, "valid_max": 20.0}, [15, NAN]),
        # Outside netCDF, its default fill value is a number like any other.
        (np.array([9.969209968386869e36]), {}, [9.969209968386869e36]),
    ],
)
def test_an_attribute_is_applied(tmp_path, see, stored, attributes, expected):
    write_hdf5(tmp_path / "a.h5", stored, **attributes)
    np.testing.assert_array_equal(see(tmp_path).array("a.h5.d/v"), expected)


def test_a_netcdf_float_that_was_never_written_is_missing(tmp_path, see):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("time", 3)
        file.createVariable("v", "f4", ("time",))[:2] = [1, 2]
    tree = see(tmp_path)
    np.testing.assert_array_equal(tree.array("a.nc.d/v"), [1, 2, NAN])
    assert tree.array("a.nc.d/v@mean") == 1.5


@pytest.mark.parametrize(
    "attributes",
    [
        {"scale_factor": "0.01"},
        {"scale_factor": [1.0, 2.0]},
        {"add_offset": NAN},
        {"_FillValue": "none"},
        {"valid_range": [1]},
        {"_Unsigned": "perhaps"},
    ],
    ids=str,
)
def test_an_attribute_that_cannot_be_applied_is_an_error_that_names_it(tmp_path, see, attributes):
    write_hdf5(tmp_path / "a.h5", np.array([1, 2], "i2"), **attributes)
    tree, (name,) = see(tmp_path), attributes
    for path in ("v.npy", "v.csv", "v@mean.txt", "v@1.f32.raw"):
        with pytest.raises(InputError, match=rf"a\.h5.*its {name}"):
            tree.read(f"a.h5.d/{path}")
    assert any(name in line for line in tree.problems())
    assert tree.array("a.h5.d/v@stored").tolist() == tree.array("a.h5.d/sound").tolist() == [1, 2]


@pytest.mark.parametrize("times", [0, 2, 4])
def test_a_variable_that_lacks_records_is_padded_as_netcdf_does(tmp_path, see, times):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("time", None)
        file.createDimension("x", 2)
        if times:
            file.createVariable("time", "f8", "time")[:times] = 10 * np.arange(times)
        file.createGroup("inner").createVariable("long", "f4", "time")[:4] = np.arange(4)
        file.createVariable("never", "f4", "time")
        file.createVariable("count", "i2", "time")[:3] = [5, 6, 7]
        file.createVariable("last", "f8", ("x", "time"))[:, :1] = [[1], [2]]
        packed = file.createVariable("packed", "i2", ("time", "x"), fill_value=-1)
        packed.scale_factor = 0.5
        packed[:1] = [[1.5, 2.0]]
        file.createVariable("word", str, "time")[0] = "first"
        file.createVariable("code", "S1", ("time", "x"))[0] = [b"o", b"k"]
    tree = see(tmp_path)
    with netCDF4.Dataset(tmp_path / "a.nc") as file:
        for name in ["inner/long", "never", "count", "packed", *["time"][:times]]:
            expected = file[name][:].astype(float).filled(NAN)
            assert 4 in expected.shape
            np.testing.assert_array_equal(tree.array(f"a.nc.d/{name}"), expected)
    # netCDF's own library misplaces the values of this one.
    np.testing.assert_array_equal(tree.array("a.nc.d/last"), [[1, *[NAN] * 3], [2, *[NAN] * 3]])
    assert tree.array("a.nc.d/word").tolist() == [b"first", b"", b"", b""]
    assert tree.array("a.nc.d/code").tolist() == [b"ok", b"", b"", b""]
    assert tree.array("a.nc.d/count@mean") == 6
    if times:
        assert tree.text("a.nc.d/count.csv").split()[:3] == ["time,value", "0.0,5.0", "10.0,6.0"]


def test_netcdf_characters_are_a_string_for_each_row(tmp_path, see):
    rows = np.array([b"2005-08-28", "Küste".encode()], "S10")
    write_netcdf(tmp_path / "a.nc", rows.view("S1").reshape(2, 10))
    tree = see(tmp_path)
    assert tree.text("a.nc.d/v.txt") == "2005-08-28\nKüste\n"
    assert tree.array("a.nc.d/v@stored").shape == (2, 10)


def test_matlab_text_is_a_string_for_each_row(tmp_path, see):
    codes = np.array([[ord(letter) for letter in word] for word in ("salt", "5 µm")], "u2")
    write_hdf5(tmp_path / "a.mat", codes.T, MATLAB_class=np.bytes_("char"))
    tree = see(tmp_path)
    assert tree.text("a.mat.d/v.txt") == "salt\n5 µm\n"
    assert tree.array("a.mat.d/v@where=entry==1").tolist() == ["5 µm".encode()]


def test_an_empty_matlab_array_has_no_values(tmp_path, see):
    marks = {"MATLAB_class": np.bytes_("single"), "MATLAB_empty": np.uint8(1)}
    write_hdf5(tmp_path / "a.mat", np.array([0, 3], "u8"), **marks)
    for steps in ("", "@where=value>0", "@where=entry%2==0"):
        found = see(tmp_path).array(f"a.mat.d/v{steps}")
        np.testing.assert_array_equal(found, np.zeros(0, "f4"), strict=True)


def test_the_description_of_an_enum_has_its_names(tmp_path, see):
    names = {"IDLE": 0, "STUCK": 2}
    write_hdf5(tmp_path / "a.h5", np.array([2, 0], h5py.enum_dtype(names, "u1")))
    assert see(tmp_path).json("a.h5.d/v.json")["enum"] == names


@pytest.mark.parametrize("ending", [".tif", ".btf", ".ij.tif", ".frames/00000001.tif"])
@pytest.mark.parametrize("by_planes", [False, True])
def test_a_true_colour_image_is_one_rgb_page(tmp_path, see, ending, by_planes):
    photo = np.arange(60, dtype="u1").reshape(4, 5, 3)
    stored = np.moveaxis(photo, 2, 0) if by_planes else photo
    marks = {"INTERLACE_MODE": np.bytes_("INTERLACE_PLANE")} if by_planes else {}
    write_hdf5(tmp_path / "a.h5", stored, IMAGE_SUBCLASS=np.bytes_("IMAGE_TRUECOLOR"), **marks)
    tree, path = see(tmp_path), f"a.h5.d/v{ending}"
    np.testing.assert_array_equal(tifffile.imread(tree.file(path)), photo, strict=True)
    with Image.open(tree.file(path)) as image:
        assert (image.mode, image.n_frames) == ("RGB", 1)
        np.testing.assert_array_equal(image, photo)
    part = tifffile.imread(tree.file(f"a.h5.d/v@{':,' * by_planes}1:,::2{ending}"))
    np.testing.assert_array_equal(part, photo[1:, ::2])
