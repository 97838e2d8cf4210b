"""The files for ParaView, read by VTK. Each value is a function of its place, so none can move."""

import itertools
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pytest
import xarray
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.trees import reading
from tests.support.vtk_files import read_collection, read_vtk
from vfs.arrays.dataset import Dataset

REAL = Path(__file__).parents[1] / "inputs/split/data"
EVEN = {"x": 2 + 0.5 * np.arange(5), "y": 30 - 10.0 * np.arange(4), "z": np.arange(3) * 0.25}
UNEVEN = {"x": np.array([0.0, 1, 3, 4, 9]), "y": EVEN["y"], "z": np.array([-9.0, -2, -1])}
TIMES = [0.5, 2.0, 7.0]
ORDERS = ["".join(order) for rank in (2, 3) for order in itertools.permutations("xyz", rank)]
TYPES = ["?", "i1", "u1", ">i2", "u2", "i4", "u4", "i8", ">u8", "f2", "f4", ">f8", "g"]
ODD_NAME = "a&b <\"c'> µ\t\x01"


def value_at(x=0, y=0, z=0, time=0):
    return x + 100 * y + 10_000 * z + 1_000_000 * time


def write_grid(path, axes):
    axes = axes | {"time": TIMES}
    with netCDF4.Dataset(path, "w") as file:
        for name, values in axes.items():
            file.createDimension(name, len(values))
            file.createVariable(name, "f4", (name,))[:] = values
        file.createDimension("component", 2)

        def field(name, dims):
            grids = np.meshgrid(*(axes.get(dim, [0, 1]) for dim in dims), indexing="ij")
            places = dict(zip(dims, grids, strict=True))
            component = places.pop("component", 0)
            file.createVariable(name, "f8", dims)[:] = value_at(**places) + component / 8

        for order in ORDERS:
            field(f"orders/{order}", tuple(order))
        field("flow/heat", ("time", "z", "y", "x"))
        field("flow/wind", ("time", "z", "y", "x", "component"))
        field("flow/current", ("time", "component", "z", "y", "x"))
        field("flow/rock", ("z", "y", "x"))
        field("shallow/rock", ("z", "y", "x"))
        field("shallow/surface", ("time", "y", "x"))
        field("flow/surface", ("time", "y", "x"))


def write_curvilinear(path):
    """A sheared grid whose axes have no coordinates, as NEMO's and WRF's have none."""
    j, i = np.mgrid[:4, :5]
    lon, lat, depth = 10 + i + j / 2, 50 + j - i * i / 8, np.array([1.0, 5, 20])
    with netCDF4.Dataset(path, "w") as file:
        for name, length in {"time": 3, "depth": 3, "level": 3, "j": 4, "i": 5}.items():
            file.createDimension(name, length)
        file.createVariable("time", "f8", ("time",))[:] = TIMES
        file.createVariable("depth", "f4", ("depth",))[:] = depth
        file.createVariable("nav_lat", "f4", ("j", "i"))[:] = lat
        file.createVariable("nav_lon", "f4", ("i", "j"))[:] = lon.T
        height = depth[:, None, None] * (1 + i)
        file.createVariable("height", "f8", ("level", "j", "i"))[:] = height
        heat = file.createVariable("heat", "f8", ("time", "depth", "j", "i"))
        heat[:] = [value_at(lon, lat, depth[:, None, None], time) for time in TIMES]
        heat.coordinates = "nav_lat nav_lon"
        air = file.createVariable("air", "f8", ("j", "i", "level"))
        air[:] = np.moveaxis(value_at(lon, lat, height), 0, -1)
        air.coordinates = "nav_lat nav_lon height"


def write_models(top):
    """Grids as POP and WRF write them, and two whose axes have names that tell nothing."""
    j, i = np.mgrid[:4, :5]
    lon, lat = 10 + i + j / 2, 50 + j - i * i / 8
    east, north = {"units": "degrees_east"}, {"units": "degrees_north"}

    def write(name, **variables):
        xarray.Dataset(variables).to_netcdf(top / name)

    def field(dims, values, coordinates):
        return tuple(dims), values, {"coordinates": coordinates}

    tracer = field("ji", value_at(lon, lat), "TLONG TLAT")
    write(
        "pop.nc",
        AREA=(("j", "i"), value_at(lon, lat)),
        ANGLE=field("ji", value_at(lon + 1, lat + 1), "ULONG ULAT"),
        SALT=tracer,
        TEMP=tracer,
        TLONG=(("j", "i"), lon, east),
        TLAT=(("j", "i"), lat, north),
        ULONG=(("j", "i"), lon + 1, east),
        ULAT=(("j", "i"), lat + 1, north),
    )
    dims, nest = ("Time", "j", "i"), np.array([0, 1, 5])[:, None, None]  # it moves to the east
    write(
        "wrf.nc",
        XTIME=("Time", [0, 1, 40], {"units": "days since 2001-01-01"}),
        XLONG=(dims, lon + nest, east),
        XLAT=(dims, lat + 0 * nest, north),
        T2=field(dims, value_at(lon + nest, lat), "XLONG XLAT XTIME"),
    )
    write(
        "unnamed.nc",
        east=("i", EVEN["x"], east),
        north=("j", EVEN["y"], north),
        heat=field("ij", value_at(EVEN["x"][:, None], EVEN["y"]), "east north"),
        depth=("depth", EVEN["z"]),
        clon=("cell", lon[0], {"standard_name": "longitude"}),
        clat=("cell", lat[0], {"standard_name": "latitude"}),
        salt=field(("depth", "cell"), value_at(lon[0], lat[0], EVEN["z"][:, None]), "clon clat"),
    )


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    top = tmp_path_factory.mktemp("vtk")
    write_grid(top / "even.nc", EVEN)
    write_grid(top / "uneven.nc", UNEVEN)
    write_grid(top / "folded.nc", EVEN | {"x": np.array([0.0, 2, 1])})
    write_curvilinear(top / "curved.nc")
    write_models(top)
    cube = np.arange(24).reshape(2, 3, 4)
    with h5py.File(top / "plain.h5", "w") as file:
        for dtype in TYPES:
            file[f"types/{dtype}"] = cube.astype(dtype)
        file[f"odd/{ODD_NAME}"] = np.stack([cube, cube + 1]).reshape(2, 2, 2, 6)[..., :3]
        file["bare/indexes"] = value_at(*np.mgrid[:5, :6, :12][::-1])
        file["link"] = h5py.SoftLink("/odd")
        file["misfits/line"], file["misfits/waves"] = np.arange(5), cube * 1j
        file["apart/pos_x"], file["apart/pos_y"], file["apart/pos_z"] = cube.reshape(3, 8)
        file["apart/mass"] = np.arange(8.0)
        file["flat/Coordinates"] = cube.reshape(12, 2)
        file["none/Coordinates"], file["none/Masses"] = np.zeros((0, 3)), np.zeros(0)
        scalars = {"N0": 2, "N1": 3, "N2": 4, "L0": 20, "L1": 60, "L2": 4, "corner0": -10}
        for name, number in scalars.items():
            file[f"scalars/{name}"] = [number]
        x, y, z = np.meshgrid([-5, 5], [10, 30, 50], np.arange(4) + 0.5, indexing="ij")
        file["scalars/s_field"] = value_at(x, y, z)
    return top


@pytest.fixture(scope="module")
def tree(top):
    with reading(top) as tree:
        yield tree


@pytest.fixture(scope="module")
def real():
    with reading(REAL) as tree:
        yield tree


@pytest.fixture
def opened(tree, tmp_path):
    def open(path, tree=tree):
        (copy := tmp_path / f"copy{Path(path).suffix}").write_bytes(tree.read(path))
        return read_vtk(copy)

    return open


def assert_in_place(file, name, time=0, extra=0):
    expected = value_at(*file.places.T, time)
    assert_allclose(file.fields[name], np.add.outer(expected, extra))


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(
    "pattern", ["even.nc.d/{}.vti", "even.nc.d/{}.vtr", "uneven.nc.d/{}.vtr", "uneven.nc.d/{}.vts"]
)
def test_any_order_of_axes_puts_each_value_in_its_place(opened, pattern, order):
    file = opened(pattern.format(f"orders/{order}"))
    assert len(file.places) == np.prod([len(EVEN[axis]) for axis in order])
    assert_in_place(file, order)


@pytest.mark.parametrize("ending", [".vti", ".vtr", ".vts"])
@pytest.mark.parametrize("steps", ["@1", "@:,2", "@...,-1", "@1:,::2,1:2", "@None", "@::2,1:"])
def test_a_slice_stays_where_it_was(opened, steps, ending):
    assert_in_place(opened(f"even.nc.d/orders/xzy{steps}{ending}"), "xzy")


@pytest.mark.parametrize("ending", [".vti", ".vtr", ".vts"])
@pytest.mark.parametrize(
    "steps",
    ["@::2,::2,::4", "@1:,2:5,3:@1:,1:,::2", "@:,1:,2:@swap0,2@1:@swap0,2", "@:,3:,1::2@min"],
)
def test_a_slice_with_no_coordinates_lies_at_its_indexes(opened, steps, ending):
    assert_in_place(opened(f"plain.h5.d/bare/indexes{steps}{ending}"), "indexes")


@pytest.mark.parametrize(
    "steps", ["@1", "@1,2", "@1:2,1:,::2,1:4", "@1,:,2", "@1,...,3", "@1@swap0,2"]
)
def test_a_curvilinear_grid_and_its_sections_lie_at_their_coordinates(tree, opened, steps):
    assert_in_place(opened(f"curved.nc.d/heat{steps}.vts"), "heat", TIMES[1])
    for ending in (".vti", ".vtr"):
        assert "its grid is curvilinear" in tree.why_not(f"curved.nc.d/heat{steps}{ending}")


def test_a_vts_holds_what_no_other_grid_does(tree, opened):
    assert_in_place(opened("curved.nc.d/air.vts"), "air")
    assert_in_place(opened("folded.nc.d/orders/yx.vts"), "yx")
    assert read_collection(tree.read("curved.nc.d/heat.pvd"))[1] == (TIMES[1], "heat@1.vts")


def test_a_group_lies_at_the_coordinates_of_most_of_its_fields(tree, opened):
    file = opened("pop.nc.d/root.vts")
    assert "ANGLE" not in file.fields and "curvilinear" in tree.why_not("pop.nc.d/root.vti")
    for name in ("AREA", "SALT", "TEMP"):
        assert_in_place(file, name)


@pytest.mark.parametrize(
    "steps", ["@2", "@mean", "@1:,::2@mean@:,1:", "@by=XTIME.month@mean@0", "@by=XTIME.month@max@1"]
)
def test_a_statistic_over_time_lies_at_the_mean_place(opened, steps):
    assert_in_place(opened(f"wrf.nc.d/T2{steps}.vts"), "T2")


def test_a_statistic_of_a_coordinate_keeps_its_name(top, see):
    with see(top).hdf5("wrf.nc.d/XLONG@max.nc") as file, h5py.File(top / "wrf.nc") as whole:
        np.testing.assert_array_equal(file["XLONG"], whole["XLONG"][...].max(0))


@pytest.mark.parametrize("path", ["heat.vti", "heat.vtr", "heat.vts", "salt.vts"])
def test_coordinates_tell_the_direction_where_names_dont(opened, path):
    assert_in_place(opened(f"unnamed.nc.d/{path}"), path[:4])


@pytest.mark.parametrize(("units", "ending"), [("1", ".vts"), ("degrees_E", ".vts"), ("m", ".vti")])
def test_only_a_projection_stands_in_for_a_curvilinear_grid(tmp_path, opened, units, ending):
    j, i = np.mgrid[:4, :5]
    coords = {dim: (dim, np.arange(n), {"units": units}) for dim, n in (("j", 4), ("i", 5))}
    coords |= {"lon": (("j", "i"), i + j / 2), "lat": (("j", "i"), j + i / 4)}
    values = value_at(i, j) if units == "m" else value_at(i + j / 2, j + i / 4)
    xarray.Dataset({"tos": (("time", "j", "i"), [values])}, coords).to_netcdf(tmp_path / "a.nc")
    with reading(tmp_path) as tree:
        assert read_collection(tree.read("a.nc.d/tos.pvd")) == [(0, f"tos@0{ending}")]
        assert_in_place(opened(f"a.nc.d/tos@0{ending}", tree), "tos")


def test_the_points_of_a_vts_can_be_read_from_any_byte(tree):
    content = tree.tree.resolve("curved.nc.d/air.vts").content()
    pieces = (content.read_bytes(start, 37) for start in range(0, content.nbytes, 37))
    assert b"".join(pieces) == content.read_bytes()


@pytest.mark.parametrize(("name", "ending"), [("even.nc", ".vti"), ("uneven.nc", ".vtr")])
def test_a_series_of_a_group(tree, opened, name, ending):
    steps = read_collection(tree.read(f"{name}.d/flow.pvd"))
    assert steps == [(time, f"flow@{at}{ending}") for at, time in enumerate(TIMES)]
    for time, step in steps:
        file = opened(f"{name}.d/{step}")
        assert (sorted(file.fields), file.time) == (
            ["current.0", "current.1", "heat", "rock", "wind"],
            time,
        )
        assert_in_place(file, "heat", time)
        assert_in_place(file, "wind", time, [0, 1 / 8])
        assert_in_place(file, "current.1", time, 1 / 8)
        assert_in_place(file, "rock")
    assert list(opened(f"{name}.d/shallow@1{ending}").fields) == ["surface"]


def test_a_series_names_its_steps_as_its_own_path_does(tree):
    def first(path):
        return read_collection(tree.read(path))[0]

    assert first("even.nc.d/flow/heat@1:,0.pvd") == (2.0, "heat@1:,0@0.vti")
    assert first("plain.h5.d/link.pvd") == (0.0, "link@0.vti")
    assert tree.exists("plain.h5.d/link@0.vti")


def test_every_type_in_one_file(opened):
    file = opened("plain.h5.d/types.vti")
    assert_array_equal(file.places[[1, 4, 12]], np.eye(3))
    for dtype in TYPES:
        assert_array_equal(file.fields[dtype], np.arange(24).astype(dtype))


def test_names_stay_text(tree, opened):
    assert list(opened("plain.h5.d/odd.vti").fields) == [ODD_NAME.replace("\x01", "\\x01")]
    name = ODD_NAME.replace("\x01", "\\x01")
    assert read_collection(tree.read(f"plain.h5.d/odd/{ODD_NAME}.pvd"))[1] == (1, f"{name}@1.vti")


def test_ares_has_x_first_and_its_box(opened):
    file = opened("plain.h5.d/scalars.vti")
    assert file.has_cell_data
    assert_in_place(file, "s_field")


@pytest.mark.parametrize("ending", [".vti", ".vtr"])
@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("expected/one_rank.h5.d/root", "Energy"),
        ("2.h5.d/root", "density"),
        ("2.h5.1.d/density", "density"),
        ("2.h5.d/density@:,3", "density"),
    ],
)
def test_chollas_x_and_z_dont_swap(real, opened, path, name, ending):
    file = opened(f"cholla/{path}{ending}", real)
    with h5py.File(REAL / "cholla/expected/one_rank.h5") as whole:
        cells = (file.places - whole.attrs["bounds"]) / whole.attrs["dx"] - 0.5
        assert_allclose(cells, cells.round(), atol=1e-9)
        expected = whole[name][:][*cells.round().astype(int).T]
        assert (file.time, file.has_cell_data) == (whole.attrs["t"][0], True)
    # It is a shock tube along x. Rank 1 has the left half of x and the upper half of y.
    assert len(np.unique(expected)) == 2 or cells.min(axis=0).round().tolist() == [0, 5, 0]
    assert_allclose(file.fields[name], expected, atol=1e-12)


def test_a_plane_of_cholla(real, opened):
    file = opened("cholla/2_slice.h5.d/d_xz.vti", real)
    assert_allclose(np.ptp(file.places, axis=0), [13 / 14, 0, 7 / 8])


def test_gadgets_particles(real, opened):
    parts = [h5py.File(path) for path in sorted(REAL.glob("gadget4/snapdir_001/*.hdf5"))]
    joined = {
        name: np.concatenate([p["PartType1"][name] for p in parts])
        for name in parts[0]["PartType1"]
    }
    for steps, rows in {"": slice(None), "@::100": slice(None, None, 100)}.items():
        file = opened(f"gadget4/snapdir_001/snapshot_001.hdf5.d/PartType1{steps}.vtp", real)
        assert_array_equal(file.places, joined["Coordinates"][rows])
        assert_array_equal(file.fields["Velocities"], joined["Velocities"][rows])
        assert_array_equal(file.fields["ParticleIDs"], joined["ParticleIDs"][rows], strict=True)
        assert (file.time, file.cell_count) == (parts[0]["Header"].attrs["Time"], len(file.places))


def test_other_positions(opened):
    apart = opened("plain.h5.d/apart.vtp")
    assert_array_equal(apart.places, np.arange(24).reshape(3, 8).T)
    assert list(apart.fields) == ["mass"]
    assert_array_equal(opened("plain.h5.d/flat.vtp").places[-1], [22, 23, 0])
    assert len(opened("plain.h5.d/none.vtp").places) == 0


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("uneven.nc.d/orders/yx.vti", "unevenly spaced along x; open it as .vtr"),
        ("folded.nc.d/orders/yx.vtr", "x neither only rises nor only falls"),
        ("even.nc.d/flow.vti", "3 time steps; open .pvd"),
        ("even.nc.d/flow/surface.vtr", "3 time steps"),
        ("even.nc.d/flow@3.vti", "3 is out of range"),
        ("even.nc.d/orders.vtp", "it has no positions"),
        ("even.nc.d/orders/yx.pvd", "a series is"),
        ("even.nc.d/orders/zyx.pvd", "its first axis, z, is no time"),
        ("plain.h5.d/flat.vti", "open it as .vtp"),
        ("plain.h5.d/misfits.vti", "none of its datasets is a grid"),
        ("plain.h5.d/misfits/line.vti", "a grid has two or three axes"),
        ("plain.h5.d/misfits/waves.vti", "VTK takes real numbers"),
        ("plain.h5.d/root.pvd", "no dataset with an axis"),
    ],
)
def test_a_misfit_has_its_reason(tree, path, reason):
    assert reason in tree.why_not(path)


def test_the_header_is_laid_out_as_paraview_5_11_needs_it(tree):
    before, tag, after = tree.read("plain.h5.d/types.vti").partition(b"<AppendedData")
    assert len(before + tag) % 4096 == 0
    assert 42 <= len(tag) + after.index(b">") <= 50


def test_the_size_reads_no_values(top, monkeypatch):
    with reading(top) as tree:
        monkeypatch.setattr(Dataset, "read_into", lambda *_: pytest.fail("values were read"))
        assert all(tree.tree.resolve(f"plain.h5.d/{n}").size() for n in ("types.vti", "apart.vtp"))
