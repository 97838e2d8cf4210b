"""A whole detector against EXtra-data, extra-geom, nxmx and pyFAI."""

import pickle
import re
import warnings

import h5py
import numpy as np
import nxmx
import pytest
from cfel_fmt.geometry import load_crystfel_geometry
from extra_data import components
from extra_geom import (
    AGIPD_1MGeometry,
    AGIPD_500K2GGeometry,
    DSSC_1MGeometry,
    JUNGFRAUGeometry,
    LPD_1MGeometry,
)
from numpy.testing import assert_allclose, assert_array_equal

import vfs
from tests.support.detectors import AGIPD, Detector, small
from tests.support.mocks import open_with_extra_data
from tests.support.mounts import wait_until
from tests.support.trees import reading
from vfs.api.tree import TreeFile
from vfs.base.errors import InputError, UsageError
from vfs.cli.main import main
from vfs.demo import detector as demo
from vfs.steps.assembled import Assembled

MODULES = f"{AGIPD}/modules"
# The device, an entry and its type; EXtra-data's class, and extra-geom's.
KINDS = {
    "agipd": (AGIPD, (512, 128), "f4", components.AGIPD1M, AGIPD_1MGeometry),
    "agipd raw": ("MID_AGIPD1M-1/DET", (2, 512, 128), "u2", components.AGIPD1M, AGIPD_1MGeometry),
    "500k": ("HED_AGIPD500K2G/CORR", (512, 128), "f4", components.AGIPD500K, AGIPD_500K2GGeometry),
    "lpd": ("FXE_DET_LPD1M-1/CORR", (256, 256), "f4", components.LPD1M, LPD_1MGeometry),
    "dssc raw": ("SCS_DET_DSSC1M-1/DET", (1, 128, 512), "u2", components.DSSC1M, DSSC_1MGeometry),
    "jungfrau": ("SPB_IRDA_JF4M/CORR", (1, 512, 1024), "f4", components.JUNGFRAU, JUNGFRAUGeometry),
    "burst raw": ("FXE_XAD_JF1M/DET", (2, 512, 1024), "u2", components.JUNGFRAU, JUNGFRAUGeometry),
}  # fmt: skip
FEW = {10000: 1, 10001: 2}


@pytest.mark.parametrize("kind", KINDS)
def test_each_detector_equals_extra_data_and_extra_geom(kind, tmp_path, see):
    device, entry, dtype, component, geometry_class = KINDS[kind]
    numbers = (0, 5) if kind == "500k" else None
    made = Detector(device, entry, dtype, numbers, counts=FEW).write(tmp_path / "run", list(FEW))
    geometry = geometry_class.example(*[3] * made.is_jungfrau)
    quadrants = {"nquads": 0} if made.is_jungfrau else {}
    geometry.write_crystfel_geom(tmp_path / "a.geom", clen=0.2, photon_energy=8000, **quadrants)
    geometry = geometry_class.from_crystfel_geom(tmp_path / "a.geom")
    tree = see(made.directory, geometry=tmp_path / "a.geom")

    with warnings.catch_warnings(), open_with_extra_data(made.directory) as run:
        warnings.simplefilter("ignore")
        theirs = component(run, raw=made.is_raw)
        theirs.write_virtual_cxi(str(tmp_path / "theirs.cxi"))
        by_module = theirs[made.key].ndarray(module_gaps=True)
    ours = tree.array(f"{made.path}/{made.key}")
    assert ours.shape[1:] == (*entry[:-2], len(by_module) * entry[-2], entry[-1])
    stacked = np.moveaxis(by_module, 0, -3)
    assert same(ours.reshape(stacked.shape), stacked)

    with h5py.File(tmp_path / "theirs.cxi") as file, _in_place(tree, f"{made.path}.cxi") as cxi:
        names = []
        file.visititems(lambda n, item: names.append(n) if hasattr(item, "shape") else None)
        for name in set(names) - {"entry_1/data_gain"}:
            found, wanted = cxi[name][...], file[name][...]
            if name == "entry_1/memoryCell":  # ours keeps the recorded type
                found = found.astype("u8")
            assert same(found, wanted.astype("S42") if wanted.dtype == object else wanted), name
        pixels = cxi["entry_1/data_1/data"][-1]
        flagged = np.where(cxi["entry_1/data_1/mask"][-1], 65535 if made.is_raw else np.nan, pixels)
        assert_array_equal(
            cxi["entry/data/data"][-1], flagged[:, 0] if pixels.ndim > 3 else flagged
        )
        assert not made.is_raw or cxi["entry/instrument/detector/saturation_value"][()] == 65534
        if made.is_raw:  # it has no mask of its own
            has_none = [n not in made.numbers for n in cxi["entry_1/data_1/module_identifier"]]
            mask = cxi["entry_1/data_1/mask"][0].reshape(len(has_none), -1)
            assert mask.all(axis=1).tolist() == mask.any(axis=1).tolist() == has_none

    last = ours[-1].reshape(*entry[:-2], len(by_module), *entry[-2:]).astype("f4")
    for at, number in enumerate(tree.json(f"{made.path}.json")["modules"]):
        if int(number) != made.numbers[0]:  # the other one lacks this train
            last[..., at, :, :] = np.nan
    assembled = tree.array(f"{made.path}/{made.key}/10001@-1@assembled")
    assert_array_equal(assembled, geometry.position_modules(last)[0], strict=True)


def same(found, wanted):
    """Several times quicker than numpy's own check."""
    is_alike = (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    return is_alike and found.tobytes() == wanted.tobytes()


def _in_place(tree, path):
    return h5py.File(TreeFile(path, tree.tree.resolve(path).content))


@pytest.fixture(scope="module")
def crystals(tmp_path_factory):
    directory = tmp_path_factory.mktemp("crystals")
    assert main(["demo", "--detector", str(directory)]) == 0
    return directory


@pytest.fixture(scope="module")
def tree(crystals):
    with reading(crystals, geometry=crystals / demo.GEOMETRY_FILE) as opened:
        yield opened


def test_the_geometry_is_among_the_files_behind_what_it_places(tree):
    def rests_on_it(path):
        files = tree.tree.resolve(f"{demo.DEVICE}/modules{path}").origin.files
        return demo.GEOMETRY_FILE in [file.name for file in files]

    placed = [".cxi", ".geom", ".poni", "/image.data@assembled@mean.tif"]
    assert all(map(rests_on_it, [*placed, "/image.data@assembled.frames/00000001.tif"]))
    assert not rests_on_it("/image.data.npy")


def test_the_demo_is_sound_and_has_its_gaps(tree):
    described = tree.json(f"{MODULES}.json")
    assert described["missing_modules"] == [demo.ABSENT_MODULE]
    assert described["missing_trains"][str(demo.LATE_MODULE)] == [[demo.TRAIN_IDS[0]] * 2]
    assert tree.checked() == []


def test_steps_before_and_after_assembly(tree, crystals):
    geometry = AGIPD_1MGeometry.from_crystfel_geom(crystals / demo.GEOMETRY_FILE)
    train = f"{MODULES}/image.data/{demo.TRAIN_IDS[1]}"
    images = geometry.position_modules(tree.array(f"{train}@masked").reshape(-1, 16, 512, 128))[0]
    frame = tree.array(f"{MODULES}/image.data@masked@assembled.frames/00000004")
    assert_array_equal(frame, images[1], strict=True)
    assert_array_equal(tree.array(f"{train}@masked@max@assembled"), np.fmax(*images))
    assert_array_equal(
        tree.array(f"{train}@masked@assembled@:,5:900:7,600"), images[:, 5:900:7, 600]
    )
    for path in (f"{train}@:,:64@assembled", f"{AGIPD}/0CH0:output/image.data@assembled"):
        assert not tree.exists(f"{path}.npy")


def test_nxmx_reads_the_places_of_the_tiles(tree, crystals):
    geometry = AGIPD_1MGeometry.from_crystfel_geom(crystals / demo.GEOMETRY_FILE)
    with _in_place(tree, f"{MODULES}.cxi") as file:
        (entry,) = nxmx.NXmx(file).entries
        (instrument,) = entry.instruments
        assert_allclose(instrument.beams[0].incident_wavelength.to("nm").magnitude, 0.133316, 1e-5)
        (detector,) = instrument.detectors
        assert len(detector.modules) == 128
        assert np.flatnonzero(detector.pixel_mask[:, 7, 7]).tolist() == [demo.ABSENT_MODULE]
        for module in detector.modules[::9]:
            number, row, _ = module.data_origin
            tile, fast = geometry.modules[number][row // 64], module.fast_pixel_direction
            base = nxmx.get_cumulative_transformation(nxmx.get_dependency_chain(fast.depends_on))
            corner = base[0, :3, 3] / 1000 + fast.offset.to("m").magnitude
            assert_allclose(corner, tile.corner_pos + np.array([0, 0, demo.DISTANCE_METRES]))
            for axis, step in ((fast, tile.fs_vec), (module.slow_pixel_direction, tile.ss_vec)):
                assert_allclose(axis.vector * axis[()].to("m").magnitude, step)


def test_the_cxi_file_has_the_same_bytes_each_time(crystals, tree, see):
    again = see(crystals, geometry=crystals / demo.GEOMETRY_FILE)
    first, second = (each.tree.resolve(f"{MODULES}.cxi").content() for each in (tree, again))
    assert first.read_bytes(0, 2**20) == second.read_bytes(0, 2**20)


def written(tmp_path, change=str, **options):
    """An AGIPD's geometry as extra-geom writes it."""
    AGIPD_1MGeometry.example().write_crystfel_geom(path := tmp_path / "a.geom", **options)
    path.write_text(change(path.read_text()))
    return path


def test_a_geometry_is_rewritten_for_the_cxi_file(crystals, see, tmp_path):
    own = (
        "clen = 150 mm\nwavelength = 1.5 A\nadu_per_photon = 7\nmask = /old\nmask_bad = 0xffff\n"
        "bad_a/panel = p3a1\nbad_a/min_ss = 1600\n"
        "bad_a/max_ss = 1610\nbad_a/min_fs = 0\nbad_a/max_fs = 3\r\n"
    )
    path = written(tmp_path, lambda text: own + text, dims=("frame", "ss", "fs"), data_path="/old")
    (tmp_path / "b.geom").write_text(text := see(crystals, geometry=path).text(f"{MODULES}.geom"))
    detector, beam, _ = load_crystfel_geometry(str(tmp_path / "b.geom"))
    panel = detector["panels"]["p3a1"]
    assert panel["dim_structure"] == ["%", 3, "ss", "fs"]
    assert (panel["orig_min_ss"], panel["clen"], panel["adu_per_photon"]) == (64, 0.15, 7)
    assert panel["mask"] == "/entry_1/instrument_1/detector_1/mask" and "/old" not in text
    assert detector["mask_bad"] == 0xFFFFFFFF
    assert (detector["bad"]["bad_a"]["min_ss"], detector["bad"]["bad_a"]["max_ss"]) == (64, 74)
    assert_allclose(beam["photon_energy"], 8265.61, 1e-6)
    places = (
        AGIPD_1MGeometry.from_crystfel_geom(p) for p in (tmp_path / "b.geom", written(tmp_path))
    )
    assert_allclose(*(each.modules[9][3].corners() for each in places))


@pytest.mark.parametrize(
    ("dims", "rows", "wanted"),
    [
        (("frame", "ss", "fs"), (3580, 3590), {"p6a7": (508, 511), "p7a0": (0, 6)}),
        (("frame", "modno", "ss", "fs"), (70, 80), {f"p{n}a1": (70, 80) for n in range(16)}),
    ],
)
def test_a_bad_region_with_no_panel_keeps_its_pixels(crystals, see, tmp_path, dims, rows, wanted):
    region = "bad_r/min_fs = 2\nbad_r/max_fs = 9\nbad_r/min_ss = {}\nbad_r/max_ss = {}\n"
    known = {"clen": 0.1, "photon_energy": 9000, "adu_per_ev": 1}
    path = written(tmp_path, lambda text: text + region.format(*rows), dims=dims, **known)
    path.write_text(see(crystals, geometry=path).text(f"{MODULES}.geom"))
    regions = load_crystfel_geometry(str(path)).detector["bad"].values()
    assert {each["panel"]: (each["min_ss"], each["max_ss"]) for each in regions} == wanted
    assert {(each["min_fs"], each["max_fs"]) for each in regions} == {(2, 9)}


def read_like_crystfel(dataset, panel, frame):
    """A panel's pixels, in data or in a mask that may lack the axis of frames."""
    spans = {
        axis: slice(panel[f"orig_min_{axis}"], panel[f"orig_max_{axis}"] + 1)
        for axis in ("ss", "fs")
    }
    index = [(spans | {"%": frame}).get(dim, dim) for dim in panel["dim_structure"]]
    index = index[1:] if dataset.ndim == len(index) - 1 else index
    assert dataset.ndim == len(index)
    return dataset[tuple(index)]


@pytest.mark.parametrize("kind", ["agipd", "agipd raw"])
@pytest.mark.parametrize("dims", [("frame", "ss", "fs"), ("frame", "modno", "ss", "fs")])
def test_a_mask_file_still_covers_the_same_pixels(see, tmp_path, kind, dims):
    made = Detector(*KINDS[kind][:3], counts=FEW).write(tmp_path / "run", list(FEW))
    own = "mask_file = hot.h5\nmask = /hot\nmask_bad = 0x1\n"
    known = {"clen": 0.1, "photon_energy": 9000, "adu_per_ev": 1}
    path = written(tmp_path, lambda text: own + text, dims=dims, **known)
    tree = see(made.directory, geometry=path)
    (tmp_path / "b.geom").write_text(tree.text(f"{made.path}.geom"))
    panel = load_crystfel_geometry(str(tmp_path / "b.geom")).detector["panels"]["p10a2"]
    assert (panel["mask_file"], panel["mask"]) == ("hot.h5", "/hot")
    hot = np.arange(16 * 512 * 128).reshape(16, 512, 128)
    in_file = hot if "modno" in dims else hot.reshape(-1, 128)
    assert_array_equal(read_like_crystfel(in_file, panel, 0), hot[10, 128:192])
    with _in_place(tree, f"{made.path}.cxi") as file:
        for name, key in (("data", "data"), ("mask", "mask1_data")):
            module = file[f"entry_1/data_1/{name}"][0, 10].reshape(-1, 128)
            assert_array_equal(read_like_crystfel(file[panel[key]], panel, 0), module[128:192])


@pytest.mark.parametrize(
    ("recorded", "count", "option", "numbers"),
    [
        ((3, 4), 2, (), [3, 4]),
        ((1, 2), 3, (), [1, 2, 3]),
        ((4, 5), 3, "3-5", [3, 4, 5]),
        ((1, 3), 3, "1", [1, 2, 3]),
        ((4, 5), 3, (), None),
    ],
)
def test_a_jungfraus_module_numbers(see, tmp_path, recorded, count, option, numbers):
    made = Detector(*KINDS["jungfrau"][:3], numbers=recorded).write(tmp_path / "run", [10000])
    geometry = JUNGFRAUGeometry.example(count)
    geometry.write_crystfel_geom(path := tmp_path / "a.geom", nquads=0)
    if numbers is None:
        with pytest.raises(UsageError, match=r"has 5 JUNGFRAU; .* with --modules"):
            see(made.directory, geometry=path)
        return
    tree = see(made.directory, geometry=path, modules=option)
    modules = np.full((count, 512, 1024), np.nan, "f4")
    for number in recorded[: 1 if option == "1" else 2]:
        modules[numbers.index(number)] = tree.array(f"{made.sources[number].name}/data.adc")[0, 0]
    assembled = tree.array(f"{made.path}/data.adc@assembled.frames/00000001")
    assert_array_equal(
        assembled, JUNGFRAUGeometry.from_crystfel_geom(path).position_modules(modules)[0]
    )


def test_only_pixels_that_lie_as_recorded_are_assembled(see, tmp_path):
    """Two JUNGFRAU modules are a square, so the shape doesn't tell."""
    made = Detector(*KINDS["jungfrau"][:3], numbers=(1, 2)).write(tmp_path / "run", [10000])
    geometry = JUNGFRAUGeometry.from_module_positions([(0, 0), (0, 550)])
    geometry.write_crystfel_geom(path := tmp_path / "a.geom", nquads=0)
    alias = [
        f"frames={made.path}/data.adc",
        "mean=frames@:,0@mean",
        "across=(`mean@swap0,1` * 0 + mean)",
        "scaled=(`frames@total` * 0 + frames)",
    ]
    tree = see(made.directory, geometry=path, alias=alias)
    wanted = geometry.position_modules(tree.array("alias/frames").reshape(2, 512, 1024))[0]
    for name in ("frames@swap0,1", "scaled"):
        assert same(tree.array(f"alias/{name}@assembled")[0, 0], wanted)
    for name in ("frames@swap2,3", "mean@swap0,1", "across", "mean@assembled@:1024,:1024"):
        assert "no earlier step has moved" in tree.why_not(f"alias/{name}@assembled.npy")


def test_python_and_its_copies_keep_all_digits_of_the_options(crystals):
    options = {"distance": 0.12345678, "photon_energy": "9300.1234567", "modules": range(2)}
    tree = vfs.open(crystals, geometry=crystals / demo.GEOMETRY_FILE, **options)
    assert pickle.loads(pickle.dumps(tree.request)) == tree.request
    assert tree.request.options.modules == ("0", "1")
    lines = tree.open(f"{MODULES}.geom", "r").read().splitlines()
    assert {"clen = 0.12345678", "photon_energy = 9300.1234567"} <= {*lines}


def test_raw_data_has_an_axis_more_for_crystfel(see, tmp_path):
    made = Detector(*KINDS["agipd raw"][:3], counts=FEW).write(tmp_path / "run", list(FEW))
    path = written(tmp_path, clen=0.1, photon_energy=9000, adu_per_ev=1)
    path.write_text(see(made.directory, geometry=path).text(f"{made.path}.geom"))
    panel = load_crystfel_geometry(str(path)).detector["panels"]["p5a0"]
    assert panel["dim_structure"] == ["%", 5, 0, "ss", "fs"]
    assert see(made.directory, geometry=path).text(f"{made.path}.geom") == path.read_text()


def test_what_a_geometry_lacks_is_named(crystals, see, tmp_path):
    path = written(tmp_path, clen="/motor/z")
    tree = see(crystals, geometry=path)
    for ending in (".geom", ".poni"):
        with pytest.raises(
            InputError, match=r"a\.geom: .*give --distance METRES --photon-energy EV"
        ):
            tree.read(MODULES + ending)
    with _in_place(tree, f"{MODULES}.cxi") as file:
        assert "entry" not in file and "lacks NXmx" in tree.problems()[0]
    assert tree.exists(f"{MODULES}/image.data@assembled.npy")
    given = see(crystals, geometry=path, distance=0.25, photon_energy=12398.42)
    assert re.search(r"Distance: 0.25\n.*Wavelength: 9.9999", given.text(f"{MODULES}.poni"), re.S)
    assert "clen = 0.25\n" in given.text(f"{MODULES}.geom") and "adu_per" in given.problems()[0]
    assert not see(crystals).exists(f"{MODULES}.geom")
    with pytest.raises(InputError, match=r"are \(4, 3\); give the geometry of this detector"):
        see(small().write(tmp_path / "small").directory, geometry=path).read(f"{MODULES}.poni")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: "", "no panels"),
        (lambda text: re.sub("(?m)^p7a.*", "", text), "120 panels are not the tiles"),
        (lambda text: text.replace("res = 5000", "res = 500"), "check res"),
        (lambda text: text.replace("p0a0/corner_x = ", "p0a0/corner_x = x"), "can't read it"),
        (lambda text: text.replace("corner_x = -525", "corner_x = -5250000"), "pixels apart"),
        (lambda text: text.replace("corner_x = -525.0", "corner_x = nan"), "corner"),
        (lambda text: re.sub("(?m)^p1a1/[fs]s =.*", "", text), "p1a1 has no fs and no ss"),
        (lambda text: text + "bad_a/min_ss = 9000\nbad_a/max_ss = 9001\n", "bad_a covers no pixel"),
        (LPD_1MGeometry.example, "it is of 16 LPD-1M modules, but SPB.* has 16 AGIPD-1M"),
        (JUNGFRAUGeometry.example, "it is of 1 JUNGFRAU"),
    ],
)
def test_a_geometry_that_does_not_fit_is_refused(crystals, see, tmp_path, change, message):
    if change.__name__ == "example":
        change().write_crystfel_geom(path := tmp_path / "a.geom", nquads=0)
    else:
        path = written(tmp_path, change)
    with pytest.raises(UsageError, match=f"--geometry .*a.geom: .*{message}"):
        see(crystals, geometry=path)


def test_a_direction_may_name_one_axis_only(crystals, tree, see, tmp_path):
    short = re.sub(r"\+0x | \+0y|\+1(?=[xy])", "", demo.geometry_text())
    (path := tmp_path / "a.geom").write_text(short)
    assert "ss = x\n" in short
    frame = f"{MODULES}/image.data@assembled.frames/00000001"
    assert same(see(crystals, geometry=path).array(frame), tree.array(frame))


def test_an_image_is_assembled_once_and_ahead_of_its_reader(crystals, see, monkeypatch):
    made, make = [], Assembled._make
    monkeypatch.setattr(Assembled, "_make", lambda self, n: made.append(n) or make(self, n))
    tree = see(crystals, geometry=crystals / demo.GEOMETRY_FILE, threads=1)
    content = tree.tree.resolve(f"{MODULES}/image.data@assembled.raw").content()
    for offset in range(0, content.nbytes // 4 - 2**20, 2**20):
        content.read_bytes(offset, 2**20)
    wait_until(lambda: len(made) > 2, "the third image")
    assert sorted(made) == [0, 1, 2]
