"""What holds for every ending, after every kind of name."""

import random

import h5py
import pytest
from extra_geom import JUNGFRAUGeometry

from tests.support.detectors import Detector
from tests.support.sample_run import DETECTOR, XGM, T, write_sample
from tests.support.splits import counting, write_ares
from tests.support.trees import reading
from vfs.arrays.dataset import Dataset
from vfs.formats import txt
from vfs.tree.names import ENDINGS, parse
from vfs.tree.nodes import Directory, File

IMAGE = f"{DETECTOR.name}/image.data"
STEMS = [
    IMAGE,
    f"{IMAGE}/{T + 1}",
    f"{IMAGE}/{T + 1}/0001",
    f"{IMAGE}.frames/00000003",
    f"{XGM.name}/flux",
    f"{XGM.name}/flux.value/{T}",
    f"{XGM.name}/RUN/classId",
    f"by-train/{T}/{XGM.name}/state.value",
    XGM.name,
    "A_JF/DET/modules",
    "alias",
    "alias/image",
    "lone.h5.d/group",
    "lone.h5.d/group/stack",
    "lone.h5.d/stars",
    "lone.h5.d/words",
    "restart.h5.d/scalars/s_field",
]


def with_options(input, **more):
    alias = [f"image={IMAGE}", f"flux={XGM.name}/flux"]
    return reading(input, alias=alias, geometry=input / "a.geom", **more)


@pytest.fixture(scope="module")
def input(tmp_path_factory):
    directory = tmp_path_factory.mktemp("forms")
    write_sample(directory)
    write_ares(directory, 3)
    Detector("A_JF/DET", (1, 512, 1024), "u2", (1, 2)).write(directory, [T])
    JUNGFRAUGeometry.example(2).write_crystfel_geom(
        directory / "a.geom", clen=0.1, photon_energy=9000, adu_per_ev=1, nquads=0
    )
    with h5py.File(directory / "lone.h5", "w") as file:
        file["group/stack"] = counting((3, 4, 5), "i2")
        file["stars/Coordinates"] = counting((7, 3), "f4")
        file["words"] = [f"word {number}" for number in range(3000)]
    return directory


def nodes(tree, ending):
    paths = [stem + ending for stem in STEMS if tree.exists(stem + ending)]
    assert paths, f"nothing here takes {ending}"
    return {path: tree.tree.resolve(path) for path in paths}


@pytest.mark.parametrize("ending", sorted(ENDINGS))
def test_an_ending(input, ending, monkeypatch):
    with with_options(input) as tree, with_options(input) as again:
        with monkeypatch.context() as patch:
            # Which of VTK's formats holds a grid depends on the coordinates of its axes.
            for way in (
                () if ending in (".vti", ".vtr", ".vts", ".pvd") else ("read_into", "read_box")
            ):
                patch.setattr(Dataset, way, lambda *_: pytest.fail("a lookup read values"))
            found = nodes(tree, ending)
        generator = random.Random(ending)
        for path, node in found.items():
            if isinstance(node, Directory):
                assert node.names(), path
                assert all(node.lookup(name) for name in node.names()), path
                continue
            other = again.tree.resolve(path)
            assert node.identity is not None and node.identity == other.identity, path
            whole = node.content().read_bytes()
            assert node.listed_size() in (None, len(whole)), path
            assert node.size() == len(whole) > 0, path
            for _ in range(5):
                start, length = generator.randrange(len(whole)), generator.randrange(1, 300)
                assert other.content().read_bytes(start, length) == whole[start:][:length], path


def test_equal_identities_mean_equal_bytes(input):
    """Also between selections, as a refresh that rereads a list of trains makes them."""
    seen = {}
    for trains in (None, f"{T}-{T + 5}", f"{T},{T + 1},{T + 3}-{T + 5}"):
        with with_options(input, trains=trains) as tree:
            for path, node in (each for end in ENDINGS for each in nodes(tree, end).items()):
                if isinstance(node, File):
                    data = node.content().read_bytes()
                    mark = path, node.origin.fingerprint, node.identity
                    assert seen.setdefault(mark, data) == data, path


def test_a_datasets_text_is_rendered_once(input, monkeypatch):
    blocks, render = [], txt._render_unpadded
    monkeypatch.setattr(txt, "_render_unpadded", lambda *a: blocks.append(a[-1]) or render(*a))
    with reading(input) as tree:
        texts = {tree.text("lone.h5.d/words.txt") for _ in range(3)}
    assert texts == {"".join(f"word {number}\n" for number in range(3000))}
    assert blocks and len(blocks) == len(set(blocks))


def test_one_number_files_take_the_short_way(input, monkeypatch):
    with reading(input) as tree:
        directory = tree.tree.resolve(f"{XGM.name}/flux.value")
        names = directory.names()
        monkeypatch.setattr(directory, "claims", lambda *_: pytest.fail("the general way"))
        assert len({directory.lookup(name).content().read_bytes() for name in names}) == 12


@pytest.mark.parametrize(
    ("name", "endings"),
    [
        ("1.npy", ["", ".npy"]),
        ("image.data.f32.tif", ["", ".tif", ".f32.tif"]),
        ("a.f32.shape.txt", ["", ".txt", ".shape.txt", ".f32.shape.txt"]),
        ("npy", [""]),
        ("a.npy.gz", [""]),
    ],
)
def test_readings_go_from_the_longest_stem(name, endings):
    assert list(parse(name)) == [(name.removesuffix(end), "", end) for end in endings]


def test_steps_are_read_after_every_real_name():
    assert list(parse("a@b@0.5.f32.tif")) == [
        ("a@b@0.5.f32.tif", "", ""),
        ("a@b@0.5.f32", "", ".tif"),
        ("a@b@0.5", "", ".f32.tif"),
        ("a@b", "@0.5", ".f32.tif"),
        ("a", "@b@0.5", ".f32.tif"),
    ]
