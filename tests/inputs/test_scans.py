"""Tables of groups, and NeXus's default plot, against numpy and silx."""

import random

import h5py
import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray
from numpy.testing import assert_allclose, assert_array_equal
from silx.io import nxdata

from tests.support.trees import reading
from tests.support.vtk_files import read_vtk

ANGLE, ENERGY = np.array([10.0, 10.5, 11.5, 12.0]), np.array([7.0, 7.5, 9.0])
COUNTS = np.array([5, 80, 40, 2], "i4")
MAP = np.arange(12, dtype="u2").reshape(4, 3) ** 2


def nx_group(parent, name, nx_class, attributes=(), **fields):
    """Create a group. A field is its values, or a pair of those and its attributes."""
    group = parent.create_group(name)
    group.attrs.update({"NX_class": nx_class, **dict(attributes)})
    for field, values in fields.items():
        group[field] = values[0] if isinstance(values, tuple) else values
        if isinstance(values, tuple):
            group[field].attrs.update(values[1])
    return group


# Each way to say that MAP is plotted against ANGLE and ENERGY.
SPELLINGS = {
    "current": ({"signal": "map", "axes": ["theta", "e"]}, {}, {}, {}),
    "indices": (
        {"signal": "map", "axes": ["e", "theta"], "e_indices": 1, "theta_indices": [0]},
        {},
        {},
        {},
    ),
    "bytes": ({"signal": np.array([b"map"]), "axes": np.bytes_("theta:e")}, {}, {}, {}),
    "colons": ({}, {"signal": "1", "axes": "theta:e"}, {}, {}),
    "commas": ({}, {"signal": 1, "axes": "[theta, e]"}, {}, {}),
    "from_first": ({}, {"signal": 1}, {"axis": "1"}, {"axis": 2}),
    "from_last": ({}, {"signal": [1]}, {"axis": 2, "primary": 1}, {"axis": 1}),
}


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    top = tmp_path_factory.mktemp("scans")
    with h5py.File(top / "counter.h5", "w") as file:
        file["diode"] = ANGLE**2
    (top / "counter.h5").chmod(0o600)
    with h5py.File(top / "bliss.h5", "w") as file:
        file.attrs["default"] = "2.1"
        for scale, name in enumerate(("1.1", "2.1"), 1):
            entry = nx_group(file, name, "NXentry", {"default": "plotselect"})
            entry["instrument/theta/value"] = ANGLE
            entry["instrument/theta/value"].attrs["units"] = "deg"
            theta = h5py.SoftLink(f"/{name}/instrument/theta/value")
            nx_group(
                entry,
                "measurement",
                "NXcollection",
                theta=theta,
                counts=COUNTS * scale,
                diode=h5py.ExternalLink("counter.h5", "/diode"),
                images=np.zeros((4, 5, 6)),
                spectra=np.zeros((4, 100)),
                cut_short=ANGLE[:3],
                note=["=a", "b,c", "", "d"],
                exposure=[0.1],
            )
            nx_group(entry, "another", "NXdata", {"signal": "e"}, e=ENERGY)
            nx_group(
                entry,
                "plotselect",
                "NXdata",
                {"signal": "counts", "axes": "theta", "auxiliary_signals": ["monitor"]},
                theta=theta,
                counts=COUNTS * scale,
                counts_errors=COUNTS**0.5,
                theta_errors=ANGLE / 100,
                monitor=COUNTS + 1,
                aside=COUNTS + 2,
            )
        file["latest"] = h5py.SoftLink("/2.1/measurement")
    with h5py.File(top / "others.h5", "w") as file:
        for name, (of_group, of_map, of_theta, of_e) in SPELLINGS.items():
            fields = {"map": (MAP, of_map), "theta": (ANGLE, of_theta), "e": (ENERGY, of_e)}
            nx_group(nx_group(file, name, "NXentry"), "data", "NXdata", of_group, **fields)
        attributes = {"signal": "frames", "axes": ["theta", "e", ".", "."], "read_indices": [0, 1]}
        fields = {"theta": ANGLE, "e": ENERGY, "read": MAP / 2, "total": MAP.reshape(4, 3, 1, 1)}
        frames = np.arange(360, dtype="u2").reshape(4, 3, 5, 6)
        nx_group(file, "mesh", "NXdata", attributes, frames=frames, **fields)
        nx_group(
            file, "lost", "NXdata", attributes, frames=h5py.ExternalLink("no.h5", "/x"), **fields
        )
        histogram = {"signal": "counts", "axes": "edges"}
        nx_group(file, "bins", "NXdata", histogram, counts=ENERGY, edges=ANGLE, errors=ENERGY / 2)
        nx_group(file, "bare", "NXdata", {"signal": "map", "axes": [".", "e"]}, map=MAP, e=ENERGY)
        scattering = {"signal": "I", "I_axes": "Qx,Qy"}
        nx_group(file, "sas", "NXdata", scattering, I=MAP, Qx=MAP / 2, Qy=MAP / 4)
        scattering = {"signal": "I", "I_axes": "Q,Q", "Q_indices": [0, 1]}
        nx_group(file, "cansas", "NXdata", scattering, I=MAP, Qx=MAP / 2, Qy=MAP / 4)
        nx_group(file, "circle", "NXentry", {"default": "inner"}, inner=h5py.SoftLink("/circle"))
        nx_group(
            file, "stars", "", Coordinates=MAP, Masses=ANGLE, packed=(COUNTS, {"_FillValue": 80})
        )
        nx_group(file, "pictures", "", first=np.zeros((20, 20)))
    with h5py.File(top / "large.h5", "w") as file:
        rows, columns = np.arange(300), np.arange(250) / 2
        attributes = {"signal": "sum", "axes": ["row", "column"]}
        fields = {"row": rows, "column": columns, "sum": np.add.outer(1000 * rows, columns)}
        nx_group(file, "data", "NXdata", attributes, **fields)
    return top


@pytest.fixture(scope="module")
def tree(top):
    with reading(top) as tree:
        yield tree


def assert_table(tree, path, **columns):
    separator = "\t" if path.endswith(".tsv") else ","
    table = pd.read_csv(tree.file(path), sep=separator)
    assert [name.lstrip("#") for name in table] == list(columns)
    for name, expected in zip(table, columns.values(), strict=True):
        assert_allclose(table[name], np.ravel(expected), rtol=1e-14)


def test_a_group_has_what_has_a_value_for_each_point(tree):
    notes = pd.Series(["'=a", "b,c", None, "d"])
    table = pd.read_csv(tree.file("bliss.h5.d/2.1/measurement.csv"))
    assert list(table) == ["counts", "diode", "note", "theta"]
    assert_array_equal(table[["counts", "diode", "theta"]].T, [2 * COUNTS, ANGLE**2, ANGLE])
    assert table["note"].equals(notes)
    assert tree.read("bliss.h5.d/latest.csv") == tree.read("bliss.h5.d/2.1/measurement.csv")
    assert any("cut_short has 3 values, and the rest of its group 4" in p for p in tree.problems())


def test_a_table_is_as_private_as_its_columns(tree):
    assert tree.tree.resolve("bliss.h5.d/2.1/measurement.csv").origin.read_bits == 0o400


def test_particles_have_a_column_for_each_component(tree):
    for steps, rows in {"": slice(None), "@1::2": slice(1, None, 2)}.items():
        components = {f"Coordinates.{at}": MAP[rows, at] for at in range(3)}
        packed = np.where(COUNTS == 80, np.nan, COUNTS)[rows]
        path = f"others.h5.d/stars{steps}.tsv"
        assert_table(tree, path, **components, Masses=ANGLE[rows], packed=packed)


@pytest.mark.parametrize("group", ["", "1.1/", "2.1/another/"])
def test_the_default_plot_is_that_of_silx(top, tree, group):
    with h5py.File(top / "bliss.h5") as file:
        plot = nxdata.get_default(file[f"/{group}"])
        axes = [name for name in plot.axes_dataset_names if name]
        columns = {name: plot.group[name][:] for name in axes} or {"dim_0": np.arange(3)}
        columns[plot.signal_dataset_name] = plot.signal[:]
        if plot.errors:
            columns["counts_errors"] = plot.errors[:]
        columns |= {name: plot.group[name][:] for name in plot.auxiliary_signals_dataset_names}
        columns |= {f"{name}_errors": plot.get_axis_errors(name)[:] for name in axes}
    assert_table(tree, f"bliss.h5.d/{group}plot.tsv", **columns)
    assert not tree.exists(f"bliss.h5.d/{group}plot.tif")


def test_an_nxdatas_axes_come_first(tree):
    header = tree.text("bliss.h5.d/2.1/plotselect.csv").partition("\n")[0]
    assert header == "theta,counts,monitor,aside,counts_errors,theta_errors"


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_of_signal_and_axes(tree, spelling):
    theta, e = np.meshgrid(ANGLE, ENERGY, indexing="ij")
    for name in ("plot.tsv", "data.csv"):
        assert_table(tree, f"others.h5.d/{spelling}/{name}", theta=theta, e=e, map=MAP)
    assert_array_equal(tifffile.imread(tree.file(f"others.h5.d/{spelling}/plot.tif")), MAP)


def test_a_mesh_of_images(tree):
    theta, e = np.meshgrid(ANGLE, ENERGY, indexing="ij")
    assert_table(tree, "others.h5.d/mesh.csv", theta=theta, e=e, read=MAP / 2, total=MAP)
    assert_table(tree, "others.h5.d/lost.csv", theta=theta, e=e, read=MAP / 2, total=MAP)
    assert tree.read("others.h5.d/mesh/plot.tif") == tree.read("others.h5.d/mesh/frames.tif")


def test_bins_go_by_their_centres_and_a_bare_axis_by_position(tree):
    centres = [10.25, 11, 11.75]
    assert_table(tree, "others.h5.d/bins/plot.tsv", edges=centres, counts=ENERGY, errors=ENERGY / 2)
    rows, e = np.meshgrid(np.arange(4), ENERGY, indexing="ij")
    assert_table(tree, "others.h5.d/bare/plot.csv", dim_0=rows, e=e, map=MAP)


def test_axes_with_a_value_for_each_pixel(tree):
    assert_table(tree, "others.h5.d/sas/plot.tsv", Qx=MAP / 2, Qy=MAP / 4, I=MAP)


@pytest.mark.parametrize("table", ["cansas.csv", "cansas/plot.tsv"])
def test_the_vector_q_stands_for_its_components(tree, table):
    assert_table(tree, f"others.h5.d/{table}", Qx=MAP / 2, Qy=MAP / 4, I=MAP)


def test_a_scan_keeps_its_points_and_axes_after_a_step(tree):
    theta, e = np.meshgrid(ANGLE, ENERGY, indexing="ij")
    for steps, part in [
        ("@1:", np.s_[1:]),
        ("@:,1:", np.s_[:, 1:]),
        ("@where=theta>11", np.s_[2:]),
    ]:
        path = f"others.h5.d/current/data{steps}.csv"
        assert_table(tree, path, theta=theta[part], e=e[part], map=MAP[part])
    centres = [11.0, 11.75]
    assert_table(
        tree, "others.h5.d/bins@1:.csv", edges=centres, counts=[7.5, 9], errors=[3.75, 4.5]
    )


def test_a_groups_table_has_the_bins_that_it_was_grouped_by(tree):
    table = pd.read_csv(tree.file("bliss.h5.d/1.1/measurement@by=theta,2@sum.csv"))
    assert (list(table.theta), list(table.counts)) == ([10, 12], [85, 42])


@pytest.mark.parametrize(
    ("x", "y", "axes", "vector"),
    [
        ("samx", "samy", ["samx", "samy"], None),
        ("chi", "mu", ["mu", "chi"], None),
        ("chi", "mu", ["mu", "chi"], "chi"),
        ("chi", "mu", ["mu", "chi"], "mu"),
        ("chi", "stage_y", ["chi", "stage_y"], None),
    ],
)
def test_a_mesh_lies_where_its_motors_were(tmp_path, x, y, axes, vector):
    places = dict(zip(axes, np.meshgrid(ANGLE, ENERGY, indexing="ij"), strict=True))
    places |= {name: places[name] + MAP / 1000 for name in axes if name != vector}
    motors = {name: np.unique(each) if name == vector else each for name, each in places.items()}
    with h5py.File(tmp_path / "a.nxs", "w") as file:
        nx_group(file, "data", "NXdata", {"signal": "map", "axes": axes}, map=MAP, **motors)
    with reading(tmp_path) as tree:
        assert ".vts" in tree.why_not("a.nxs.d/data/map.vti")
        (tmp_path / "map.vts").write_bytes(tree.read("a.nxs.d/data/map.vts"))
    grid = read_vtk(tmp_path / "map.vts")
    order = np.argsort(grid.fields["map"])
    assert_array_equal(grid.places[order, :2], np.c_[places[x].ravel(), places[y].ravel()])


def test_axes_repeat_rightly_across_blocks(tree):
    row, column = np.meshgrid(np.arange(300), np.arange(250) / 2, indexing="ij")
    assert_table(tree, "large.h5.d/plot.tsv", row=row, column=column, sum=1000 * row + column)


def test_axes_are_coordinates(tree, tmp_path):
    (copy := tmp_path / "copy.nc").write_bytes(tree.read("bliss.h5.d/1.1/plotselect/counts@1:.nc"))
    counts = xarray.load_dataset(copy)["counts"]
    assert (counts.sel(theta=11.5), counts.theta.units) == (40, "deg")


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        ("others.h5.d/mesh/plot.tsv", "a stack of images; open plot.tif"),
        ("others.h5.d/lost/plot.tsv", "frames can't be opened"),
        ("others.h5.d/circle/plot.tsv", "no NXdata group"),
        ("counter.h5.d/plot.tsv", "no NXdata group"),
        ("others.h5.d/pictures.csv", "none of its datasets has up to 9"),
        ("bliss.h5.d/1.1.csv", "no dataset with an axis"),
    ],
)
def test_a_misfit_has_its_reason(tree, path, reason):
    assert reason in tree.why_not(path)


def test_a_files_own_table(tree):
    assert_table(tree, "counter.h5.d/root.csv", diode=ANGLE**2)
    assert tree.names("browse/tables/counter.h5.d") == ["diode.csv", "root.csv"]


def random_group(file, name, generator):
    """Write an NXdata group whose shapes and attributes mostly don't fit together."""
    names = ["a", "b", "time", "x", "Coordinates"]
    words = [*names, ".", "nowhere", ""]

    def attribute():
        some = generator.choices(words, k=generator.randrange(1, 4))
        numbers = generator.choices(range(-1, 4), k=generator.randrange(1, 3))
        return generator.choice([some[0], some[0], some, ":".join(some), numbers, numbers[0], 1.5])

    group = nx_group(file, name, "NXdata")
    for field in generator.sample(names, generator.randrange(1, 6)):
        shape = generator.choices([0, 1, 2, 2, 3, 3, 3, 4], k=generator.choice([0, 1, 1, 2, 3, 4]))
        values = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        group[field] = values.astype(generator.choice(["f4", "f8", "i2", "?", "S2", "c8"]))
        for each in generator.sample(["signal", "axis", "axes", "primary", "units"], 2):
            group[field].attrs[each] = attribute()
    for each in generator.sample(
        ["axes", "a_indices", "x_indices", "auxiliary_signals", "default"], 2
    ):
        group.attrs[each] = attribute()
    if generator.random() < 0.7:
        group.attrs["signal"] = generator.choice(list(group))
    return list(group)


def test_any_group_gives_a_whole_file_or_a_reason(tmp_path):
    generator, opened = random.Random(0), set()
    with h5py.File(tmp_path / "odd.h5", "w") as file:
        groups = {f"g{number}": random_group(file, f"g{number}", generator) for number in range(40)}
    with reading(tmp_path) as tree:
        for group, fields in groups.items():
            paths = [
                group + ending for ending in (".csv", "/plot.tsv", ".vti", ".vtr", ".vtp", ".pvd")
            ]
            paths += [f"{group}/{fields[0]}{ending}" for ending in (".nc", ".vtr")]
            for path in (f"odd.h5.d/{path}" for path in paths):
                if tree.exists(path):
                    assert len(tree.read(path)) == tree.tree.resolve(path).size() > 0
                    opened.add(path.rpartition(".")[2])
                else:
                    assert " no ." in tree.why_not(path)
    assert opened >= {"csv", "tsv", "vti", "vtr", "nc"}


def test_the_readme_leads_to_the_default_plot(tmp_path, see):
    with h5py.File(tmp_path / "scan.nxs", "w") as file:
        entry = nx_group(file, "entry", "NXentry")
        nx_group(entry, "data", "NXdata", {"signal": "n", "axes": "x"}, n=COUNTS, x=ANGLE)
    assert "\n  scan.nxs.d/plot.csv\n" in see(tmp_path).text("README.txt")
    assert see(tmp_path).text("scan.nxs.d/plot.csv").startswith("x,n\n10.0,5\n")


@pytest.mark.parametrize(
    ("steps", "rows"),
    [
        ("@:,1,0", ["time,sst", "0,2", "1,6", "40,10"]),
        ("@by=time.month@max", ["month,sst.0,sst.1,sst.2,sst.3,time", "1,4,5,6,7,1"]),
        ("@by=time.season@max", ["season,sst.0,sst.1,sst.2,sst.3,time", "DJF,8,9,10,11,40"]),
    ],
)
def test_a_table_starts_with_its_times_or_groups_after_a_step(tmp_path, steps, rows):
    time = "time", [0, 1, 40], {"units": "days since 2001-01-01"}
    sst = ("time", "y", "x"), np.arange(12).reshape(3, 2, 2)
    xarray.Dataset({"time": time, "sst": sst}).to_netcdf(tmp_path / "a.nc")
    with reading(tmp_path) as tree:
        assert tree.read(f"a.nc.d/root{steps}.csv").decode().split()[: len(rows)] == rows
