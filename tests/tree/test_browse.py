"""browse/: what a file dialog reaches by clicking, and what a recursive copy meets."""

import subprocess

import h5py
import numpy as np
import pytest

from tests.support.trees import reading
from vfs.demo import detector, restart
from vfs.demo.run import AGIPD, MOTOR_X
from vfs.tree.nodes import Directory, File


@pytest.fixture(scope="module")
def top(demo_run, tmp_path_factory):
    top = tmp_path_factory.mktemp("browse")
    for file in demo_run.glob("*.h5"):
        (top / file.name).hardlink_to(file)
    restart.write_restart(top)
    with h5py.File(top / "scan.nxs", "w") as file:
        data = file.create_group("data")
        data.attrs.update({"NX_class": "NXdata", "signal": "counts", "axes": ["theta", "."]})
        data["counts"], data["theta"] = np.arange(12, dtype="u4").reshape(3, 4), [1.0, 2, 4]
        file["stars/Coordinates"] = np.zeros((5, 3))
        file["films/film"] = np.zeros((10, 3, 4, 20), "u2")
        file.create_dataset("halos/long", (2048, 1024, 1024), "u2")
        file.create_dataset("halos/mass", (2**21,), "f4")
    return top


@pytest.fixture(scope="module")
def tree(top):
    with reading(top, alias=f"x={MOTOR_X}/actualPosition") as tree:
        yield tree


@pytest.mark.parametrize(
    ("link", "endings", "examples"),
    [
        (
            "tables",
            (".csv",),
            f"alias.csv alias/x.csv {MOTOR_X}.csv {AGIPD}/image.csv {AGIPD}/image.cellId.csv "
            "scan.nxs.d/plot.csv scan.nxs.d/stars.csv",
        ),
        ("large-tables", (".csv",), "scan.nxs.d/halos.csv scan.nxs.d/halos/mass.csv"),
        (
            "images",
            (".tif",),
            f"{AGIPD}/image.data.tif scan.nxs.d/plot.tif "
            "scan.nxs.d/data/counts.f32.tif scan.nxs.d/halos/long.ij.tif",
        ),
        ("netcdf", (".nc",), f"alias.nc {AGIPD}/image.data.nc scan.nxs.d/data/counts.nc"),
        (
            "paraview",
            (".vti", ".vtr", ".vtp", ".pvd"),
            "restart.h5.d/scalars.vti scan.nxs.d/data.vtr "
            "scan.nxs.d/stars.vtp scan.nxs.d/films.pvd",
        ),
    ],
)
def test_a_link_lists_one_kind_of_file(tree, link, endings, examples):
    listed = {path.removeprefix(f"browse/{link}/") for path in tree.walk(f"browse/{link}")}
    assert {*examples.split()} - listed == set()
    others = {
        path
        for path in listed - {*tree.names()}
        if not (path.endswith((*endings, ".cxi")) or isinstance(tree.tree.resolve(path), Directory))
    }
    assert others == set()


def test_a_dialog_is_spared_the_size_of_a_large_table(tree):
    assert tree.names("browse/tables/scan.nxs.d/halos") == []


def test_frames(tree):
    assert tree.names("browse/frames/scan.nxs.d/films/film.frames")[-1] == "00000030.tif"


@pytest.mark.slow
def test_a_whole_detector(tmp_path):
    detector.write_detector_run(tmp_path)
    with reading(tmp_path, geometry=tmp_path / detector.GEOMETRY_FILE) as tree:
        images = f"browse/images/{detector.DEVICE}/modules"
        assert {"image.data.tif", "image.data@assembled.tif"} <= {*tree.names(images)}
        assert isinstance(tree.tree.resolve(f"{images}/image.data@assembled.tif"), File)
        frames = tree.names(f"browse/frames/{detector.DEVICE}/modules")
        assert "image.data@assembled.frames" in frames
        assert "modules.cxi" in tree.names(f"browse/images/{detector.DEVICE}")


@pytest.mark.slow
def test_find_meets_only_the_links_and_ends_even_if_it_follows_them(top, mount):
    browse = mount(top / "scan.nxs").path / "browse"

    def find(*words):
        return subprocess.check_output(["find", *words], cwd=browse, text=True, timeout=60).split()

    assert find("-type", "f") == []
    assert len(find("-type", "l")) == 6
    assert "./tables/scan.nxs.d/data.csv" in find("-L", "-name", "*.csv")
