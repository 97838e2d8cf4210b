"""A CBF's header says what its master says. FabIO reads the one, and nxmx the other."""

import fabio
import h5py
import numpy as np
import nxmx
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.masters import (
    DATA,
    DETECTOR,
    counts,
    nxmx_fields,
    older_fields,
    step,
    write_master,
)
from vfs.base.errors import InputError
from vfs.inputs.nexus.units import scale_of

GROUP = DATA.rpartition("/")[0]
STAGES = "/entry/sample/transformations"
GONIOMETER = "sample/goniometer"
WAVELENGTH = "instrument/beam/incident_wavelength"
TO_IMGCIF = np.array([-1, 1, -1])


@pytest.fixture
def cbfs(tmp_path, see):
    """Writes a master, and gives FabIO's reading of each of its images."""

    def read(fields, frames=None, **options):
        write_master(tmp_path, counts(4) if frames is None else frames, fields, **options)
        tree = see(tmp_path, format="cbf")
        names = tree.names(f"{DATA}.frames")
        return [fabio.open(tree.file(f"{DATA}.frames/{name}")) for name in names]

    return read


def stated(images, *names):
    return [tuple(image.pilatus_headers[name] for name in names) for image in images]


def table(image, first_column):
    """One of imgCIF's tables, by the values in a column."""
    rows = next(rows for names, rows in image.cif["loop_"] if first_column.encode() in names)
    rows = [{k.decode().partition(".")[2]: v.decode() for k, v in row.items()} for row in rows]
    return {row[first_column.partition(".")[2]]: row for row in rows}


def vector(row, name="vector"):
    return np.array([float(row[f"{name}[{i}]"]) for i in (1, 2, 3)])


@pytest.mark.parametrize("seed", range(6))
def test_the_tables_place_every_axis_where_nxmx_does(tmp_path, cbfs, seed):
    draw = np.random.default_rng(seed)
    spindle, arm = (each / np.linalg.norm(each) for each in draw.normal(size=(2, 3)))
    angles = {name: [draw.uniform(-90, 90)] for name in ("omega", "kappa", "phi")}
    scanned, width = list(angles)[seed % 3], draw.choice([-0.5, 0.1])
    angles[scanned] = angles[scanned][0] + width * np.arange(4)
    turn = step("rotation", [draw.uniform(0.2, 0.6)], "rad", arm)
    fields = nxmx_fields(4, spindle=tuple(spindle), **angles)
    image = cbfs(fields | {f"/entry/{DETECTOR}/transformations/two_theta": turn})[2]
    axes, settings = table(image, "_axis.id"), table(image, "_diffrn_scan_axis.axis_id")
    with h5py.File(tmp_path / "x_master.h5") as file:
        entry = nxmx.NXmx(file).entries[0]
        module = entry.instruments[0].detectors[0].modules[0]
        chain = nxmx.get_dependency_chain(module.fast_pixel_direction.depends_on)
        placed = nxmx.get_cumulative_transformation(chain)[0]
        wanted = nxmx.get_rotation_axes(nxmx.get_dependency_chain(entry.samples[0].depends_on))
    distance = float(settings["Z"]["displacement_start"]) * vector(axes["Z"])
    assert_allclose(vector(axes["FAST"], "offset") + distance, placed[:3, 3] * TO_IMGCIF, atol=1e-5)
    assert_allclose(vector(axes["FAST"]), -placed[:3, 0] * TO_IMGCIF, atol=1e-8)
    assert_allclose(vector(axes["SLOW"]), -placed[:3, 1] * TO_IMGCIF, atol=1e-8)
    below = "."
    for direction, angle, name, is_scan in list(zip(*wanted, strict=True))[::-1]:
        axis_id = f"GONIOMETER_{name.upper()}"
        assert axes[axis_id]["depends_on"] == below
        assert_allclose(vector(axes[axis_id]), direction * TO_IMGCIF, atol=1e-8)
        turned = [float(settings[axis_id][f"angle_{each}"]) for each in ("start", "increment")]
        assert_allclose(turned, [angle + 2 * width, width] if is_scan else [angle, 0], atol=1e-6)
        below = axis_id
    assert image.pilatus_headers["Oscillation_axis"] == scanned.upper()
    assert image.pilatus_headers["Detector_distance"] == 0.1205


def test_the_usual_geometry_needs_no_tables(cbfs):
    images = cbfs(nxmx_fields(4))
    assert "_diffrn.id" not in images[0].header
    wanted = ((4, 2.667), 0.1205, 0, ("Silicon", 450e-6), 65000)
    names = "Beam_xy", "Detector_distance", "Detector_2theta", "sensor", "Count_cutoff"
    assert stated(images, *names) == [wanted] * 4
    assert "# 2024-05-06T07:08:09.130" in images[3].header["_array_data.header_contents"]


def test_a_translation_is_its_value_times_its_whole_vector(cbfs):
    offset = step(
        "translation", 1.0, "m", (3e-4, 1.5e-4, 0), f"/entry/{DETECTOR}/transformations/z"
    )
    images = cbfs(nxmx_fields(4) | {f"{DETECTOR}/module/module_offset": offset})
    assert stated(images, "Beam_xy", "Detector_distance")[0] == ((4, 2), 0.1205)


def test_older_masters_axes_are_known_by_name(cbfs):
    fields = older_fields(4) | {
        f"{GONIOMETER}/omega": np.full(4, -90.0),
        f"{GONIOMETER}/omega_increment": 0.1,  # left from an earlier scan
        f"{GONIOMETER}/chi": 30 + np.array([0, 1e-4, 0, -1e-4]),
        f"{GONIOMETER}/phi": (20 + 0.5 * np.arange(4), "degree"),
        f"{DETECTOR}/goniometer/two_theta": (np.full(4, 20.0), "degree"),
    }
    names = "Start_angle", "Angle_increment", "Oscillation_axis", "Omega", "Chi", "Detector_2theta"
    assert stated(cbfs(fields), *names)[2] == (21, 0.5, "PHI", -90, 30, 20)


@pytest.mark.parametrize(
    ("omega", "more", "wanted"),
    [
        ([0, 1, 3, 6], {"end": [1, 3, 6, 6.5]}, [(0, 1), (1, 2), (3, 3), (6, 0.5)]),
        ([0, 1, 3, 6], {}, [(0, 1), (1, 2), (3, 3), (6, 3)]),
        ([0, 90, 180, 270], {"increment_set": 0.5}, [(0, 0.5), (90, 0.5), (180, 0.5), (270, 0.5)]),
        ([0, 1, 180, 181], {}, [(0, 1), (1, 1), (180, 1), (181, 1)]),
        ([358, 359, 0, 1], {"end": [359, 0, 1, 2]}, [(358, 1), (359, 1), (0, 1), (1, 1)]),
        ([5], {"range_average": 2}, [(5, 2), (7, 2), (9, 2), (11, 2)]),
        ([5] * 4, {}, [(5, 0)] * 4),
        (None, {}, [(0, 0)] * 4),
    ],
)
def test_each_frame_has_its_own_angle_and_width(cbfs, omega, more, wanted):
    ends = {f"{GONIOMETER}/omega_{suffix}": values for suffix, values in more.items()}
    images = cbfs(older_fields(4) | {f"{GONIOMETER}/omega": omega} | ends)
    assert stated(images, "Start_angle", "Angle_increment") == wanted


@pytest.mark.parametrize(
    ("changes", "name", "wanted"),
    [
        ({WAVELENGTH: 0.98}, "Wavelength", 0.98),
        ({WAVELENGTH: 0.98e-10}, "Wavelength", 0.98),
        ({WAVELENGTH: (0.098, "nm")}, "Wavelength", 0.98),
        ({WAVELENGTH: (0.98, "Ångströms")}, "Wavelength", 0.98),
        ({WAVELENGTH: ([1, 2, 3, 4], "A")}, "Wavelength", 4),
        ({WAVELENGTH: ([1, 2], "A"), f"{WAVELENGTH}_weights": [1, 2]}, "Wavelength", 1.5),
        ({WAVELENGTH: None, "sample/beam/incident_energy": (12.39842, "keV")}, "Wavelength", 1),
        ({f"{DETECTOR}/detector_distance": 250}, "Detector_distance", 0.25),
        ({f"{DETECTOR}/detector_distance": 0.25}, "Detector_distance", 0.25),
        ({f"{DETECTOR}/x_pixel_size": 172}, "Pixel_size", (172e-6, 75e-6)),
        ({f"{DETECTOR}/beam_center_x": (0.15, "mm")}, "Beam_xy", (2, 3.5)),
        ({f"{DETECTOR}/frame_time": (20, "msec")}, "Exposure_period", 0.02),
        ({f"{GONIOMETER}/omega": ([np.pi] * 4, "radians")}, "Start_angle", 180),
    ],
)
def test_units_or_none(cbfs, changes, name, wanted):
    assert stated(cbfs(older_fields(4) | changes), name)[3] == (wanted,)


def test_units_have_the_sizes_that_pint_gives():
    spellings = {
        ("length", "m"): "m meter metres cm mm millimeter um µm micron micrometre nm pm angstrom Å",
        ("time", "s"): "s sec seconds ms millisecond us ns min",
        ("angle", "deg"): "deg degree degrees rad radians mrad",
        ("energy", "eV"): "eV keV electron_volt",
    }
    for (dimension, ours), words in spellings.items():
        for word in words.split():
            assert scale_of(word, dimension) == pytest.approx(nxmx.ureg(word).m_as(ours)), word
    assert scale_of("s", "length") is None


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({f"{STAGES}/phi": step("rotation", [0, 1, 2, 3], "deg", (1, 0, 0), "omega")}, "at once"),
        ({f"{STAGES}/x": step("translation", 0, "m", (1, 0, 0), "phi")}, "chain has no end"),
        ({f"{STAGES}/x": None}, "depends on .*/x, which isn't there"),
        ({f"{STAGES}/omega": step("rotation", [np.nan], "deg", (1, 0, 0))}, "angles are numbers"),
        ({WAVELENGTH: (1, "furlong")}, "'furlong' is no unit of length"),
        ({WAVELENGTH: ([1, 2], "A")}, "2 values for 4 frames"),
        ({f"{DETECTOR}/underload_value": -500}, "trusts negative counts"),
        ({f"{DETECTOR}/second": h5py.SoftLink(f"/entry/{DETECTOR}/module")}, "it has 2 modules"),
        ({f"{DETECTOR}/pixel_mask": h5py.ExternalLink("meta.h5", "mask")}, "meta.h5: No such"),
    ],
)
def test_what_a_header_cannot_say_is_an_error(tmp_path, see, changes, cause):
    write_master(tmp_path, counts(4), nxmx_fields(4) | changes)
    tree = see(tmp_path)
    with pytest.raises(InputError, match=f"x_master.h5: .*{cause}"):
        tree.read(f"{DATA}.frames/00000001.cbf")
    assert_array_equal(tree.array(DATA), counts(4))


@pytest.mark.parametrize("has_mask", [False, True])
@pytest.mark.parametrize(
    ("written", "virtual"),
    [("u1", None), ("u2", None), ("u4", None), ("u2", "i4"), ("u2", "i8"), ("u4", "i4")],
)
def test_marks_go_by_the_bit_depth_and_overloads_stay(cbfs, written, virtual, has_mask):
    frames, highest = counts(1, dtype=written), np.iinfo(written).max
    frames[0, 0, :3] = highest
    frames[0, 1, 0] = 2**16 - 1 if written == "u4" else 7
    mask = np.zeros((6, 8), "u4")
    mask[0, :2] = 1, 4
    fields = nxmx_fields(1) | {
        f"{DETECTOR}/bit_depth_readout": 16,
        f"{DETECTOR}/saturation_value": 255 if written == "u1" else 65000,
        f"{DETECTOR}/pixel_mask": mask if has_mask else mask.T,
    }
    wanted = frames[0].astype("i4")
    overload = {"u1": 256, "u2": 65535, "u4": -1}[written]
    wanted[0, :3] = (-1, -2, overload) if has_mask else -1
    assert_array_equal(cbfs(fields, frames, virtual=virtual)[0].data, wanted, strict=True)


def test_a_mask_holds_throughout_a_large_frame(cbfs):
    frames = counts(1, (400, 400), "u2")
    mask = np.random.default_rng(0).choice(np.array([0, 1, 4], "u4"), (400, 400))
    (image,) = cbfs(older_fields(1) | {f"{DETECTOR}/pixel_mask": mask}, frames)
    assert_array_equal(
        image.data, np.select([mask == 1, mask == 4], [-1, -2], frames[0].astype("i4"))
    )


def test_each_channel_is_a_series_with_its_own_mask(tmp_path, see):
    frames, masks = counts(4).reshape(2, 2, 6, 8), np.zeros((2, 6, 8), "u4")
    masks[0, 1, 1] = masks[1, 2, 2] = 1
    fields = nxmx_fields(2) | {
        "data/channel": [b"threshold_1", b"difference"],
        f"{DETECTOR}/threshold_1_channel/pixel_mask": masks[0],
        f"{DETECTOR}/difference_channel/pixel_mask": masks[1],
    }
    write_master(tmp_path, frames, fields, virtual="u4")
    tree = see(tmp_path, format="cbf")
    assert tree.names(GROUP) == ["data_difference.frames", "data_threshold_1.frames"]
    wanted = np.where(masks, -1, frames.astype("i4"))
    for path in ("_difference.frames/00000002", ".frames/00000004", "@1:,1.frames/00000001"):
        image = fabio.open(tree.file(f"{DATA}{path}.cbf"))
        assert_array_equal(image.data, wanted[1, 1])
        assert image.pilatus_headers["Start_angle"] == 10.25
    assert tree.array(f"{DATA}_threshold_1@total").tolist() == [
        each[masks[0] == 0].sum() for each in frames[:, 0]
    ]


@pytest.mark.parametrize("virtual", [None, "i8"])
def test_cbf_lists_each_frame_once_and_with_its_header(tmp_path, see, virtual):
    write_master(tmp_path, counts(4), nxmx_fields(4), virtual=virtual)
    tree = see(tmp_path, format="cbf", list="frames")
    listed = [path for path in tree.walk() if path.endswith(".cbf")]
    assert listed == [f"{DATA}.frames/{number:08}.cbf" for number in range(1, 5)]
    assert see(tmp_path, format="cbf").names(GROUP) == ["data.frames"]
    assert "data_000002.npy" in see(tmp_path).names(GROUP)


def test_a_part_of_a_scan_keeps_its_angles(tmp_path, see):
    write_master(tmp_path, counts(6), older_fields(6))
    tree = see(tmp_path)
    for path in ("@0:6:2.frames/00000003", "@4", "_000002.frames/00000002"):
        assert tree.read(f"{DATA}{path}.cbf") == tree.read(f"{DATA}.frames/00000005.cbf")
    assert b"Start_angle" not in tree.read(f"{DATA}@4,1:3.cbf")


@pytest.mark.parametrize("is_per_frame", [False, True])
@pytest.mark.parametrize(("written", "virtual"), [("u1", None), ("u4", None), ("u2", "i8")])
def test_marked_and_masked_pixels_are_missing(tmp_path, see, written, virtual, is_per_frame):
    frames, mask = counts(4, dtype=written), np.zeros((4, 6, 8), "u4")
    frames[1, 0, :3], mask[:, 2], mask[3, 5, 5] = np.iinfo(written).max, 1, 4 * is_per_frame
    fields = older_fields(4) | {f"{DETECTOR}/pixel_mask": mask if is_per_frame else mask[0]}
    write_master(tmp_path, frames, fields, virtual=virtual)
    tree, is_marked = see(tmp_path), frames == np.iinfo(written).max
    wanted = np.where(is_marked | (mask != 0), np.nan, frames)
    assert_array_equal(tree.array(DATA), frames.astype(virtual or written), strict=True)
    assert_array_equal(tree.array(f"{DATA}@total"), np.nansum(wanted, (1, 2)))
    assert_array_equal(tree.array(f"{DATA}@masked"), wanted)
    assert_array_equal(tree.array(f"{DATA}@1::2,1:,4:.f32"), wanted[1::2, 1:, 4:])
    assert_array_equal(tree.array(f"{DATA}@stored@total"), frames.sum((1, 2)))
    image = fabio.open(tree.file(f"{DATA}.frames/00000004.cbf"))
    assert_array_equal(image.data < 0, mask[3] != 0)
    in_data_file = tree.array("x_data_000001.h5.d/entry/data/data@total")
    assert_array_equal(in_data_file, np.where(is_marked, 0, frames)[:3].sum((1, 2)))


def test_another_cameras_highest_value_is_a_count(tmp_path, see):
    with h5py.File(tmp_path / "camera.h5", "w") as file:
        file["entry/data/data"] = np.full((2, 3, 3), 255, "u1")
        file[f"entry/{DETECTOR}/description"] = "Basler"
    assert see(tmp_path).array("camera.h5.d/entry/data/data@total").tolist() == [9 * 255] * 2
