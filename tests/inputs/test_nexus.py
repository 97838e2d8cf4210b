"""An Eiger master's frames as one series, and as CBF."""

import contextlib
import os
import re

import fabio
import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.support.manual import CHECKOUT, Example, Terminal
from tests.support.masters import DATA, DETECTOR, counts, older_fields, write_master
from tests.support.mounts import need_fuse
from vfs.base.errors import InputError


def write_series(directory, dtype="u4"):
    """Write eight frames in files of three, and return them."""
    frames = counts(8, dtype=dtype)
    mask = np.zeros(frames.shape[1:], "u4")
    mask[2, 3], mask[4, 5] = 1, 16
    frames[:, mask != 0] = np.iinfo(dtype).max
    fields = older_fields(8) | {
        f"{DETECTOR}/description": np.bytes_("Dectris Eiger 1M\n;"),
        f"{DETECTOR}/detectorSpecific/pixel_mask": mask,
    }
    write_master(directory, frames, fields)
    return frames


@pytest.mark.parametrize("dtype", ["u2", "u4"])
def test_fabio_reads_the_series_through_a_mount(tmp_path, mount, dtype):
    frames = write_series(tmp_path, dtype=dtype)
    top = mount(tmp_path, "--format", "cbf").path
    assert_array_equal(np.load(top / f"{DATA}.npy"), frames, strict=True)
    assert os.listdir((top / DATA).parent) == ["data.frames"]
    names = sorted(os.listdir(top / f"{DATA}.frames"))
    assert names == [f"{number:08}.cbf" for number in range(1, 9)]
    for number, name in enumerate(names):
        image, wanted = fabio.open(str(top / f"{DATA}.frames" / name)), frames[number].astype("i4")
        wanted[2, 3], wanted[4, 5] = -1, -2
        assert_array_equal(image.data, wanted, strict=True)
        header = image.pilatus_headers
        assert header["Start_angle"] == 10 + 0.25 * number
    assert (header["Wavelength"], header["Detector_distance"]) == (0.9763, 0.1205)
    assert (header["Beam_xy"], header["Pixel_size"]) == ((4.25, 3.5), (75e-6, 75e-6))
    assert (header["Angle_increment"], header["Count_cutoff"]) == (0.25, 65000)
    assert "Dectris Eiger 1M?;, S/N E-02-0100" in image.header["_array_data.header_contents"]


def test_the_manuals_example(tmp_path):
    """It starts from the reader's own files, so the page can't mark it to be run."""
    need_fuse()
    page = (CHECKOUT / "docs/detectors.md").read_text()
    (example,) = re.findall(r"(?s)```console\n(.*?)```", page)
    with contextlib.closing(Terminal(tmp_path)) as terminal:
        (series := terminal.home / "lysozyme").mkdir()
        write_series(series)
        (series / "x_master.h5").rename(series / "lyso_master.h5")
        terminal.follow(Example("console", example))


@pytest.mark.parametrize(("missing", "lost"), [(1, [0, 1, 2]), (2, [3, 4, 5]), (3, [6, 7])])
def test_a_missing_data_file_costs_only_its_own_frames(tmp_path, see, missing, lost):
    frames = write_series(tmp_path)
    (tmp_path / f"x_data_{missing:06}.h5").unlink()
    tree = see(tmp_path)
    assert len(tree.names(f"{DATA}.frames")) == 8
    for number, frame in enumerate(frames):
        if number in lost:
            with pytest.raises(InputError, match=f"x_data_{missing:06}.h5"):
                tree.array(f"{DATA}.frames/{number + 1:08}")
        else:
            assert_array_equal(tree.array(f"{DATA}.frames/{number + 1:08}"), frame)


@pytest.mark.parametrize("recorded", [2, 5])
def test_an_aborted_scan_ends_at_its_last_frame(tmp_path, see, recorded):
    frames = counts(12)
    write_master(tmp_path, frames, older_fields(12))
    last, count = divmod(recorded, 3)
    for number in range(last + 1, 5):
        (tmp_path / f"x_data_{number:06}.h5").unlink()
    with h5py.File(tmp_path / f"x_data_{last + 1:06}.h5", "w") as file:
        file["entry/data/data"] = frames[recorded - count : recorded]
    tree = see(tmp_path)
    assert_array_equal(tree.array(DATA), frames[:recorded])
    assert any("x_data_000004.h5: No such file" in line for line in tree.problems())


def test_parts_that_make_no_series(tmp_path, see):
    write_series(tmp_path)
    with h5py.File(tmp_path / "x_data_000002.h5", "w") as file:
        file["entry/data/data"] = np.ones((3, 6, 9), "u4")
    with pytest.raises(InputError, match=r"x_master.h5: data_000002 holds uint32 \(3, 6, 9\)"):
        see(tmp_path).names(f"{DATA}.frames")
    with h5py.File(tmp_path / "x_master.h5", "r+") as master:
        del master["entry/data/data_000002"]
    with pytest.raises(InputError, match="has data_000003 but no data_000002"):
        see(tmp_path).array(DATA)


def test_a_masters_own_data_keeps_its_name_and_gets_the_header(tmp_path, see):
    frames = write_series(tmp_path)
    with h5py.File(tmp_path / "x_master.h5", "r+") as master:
        master["entry/data/data"] = frames[::-1]
    tree = see(tmp_path)
    assert_array_equal(tree.array(DATA), frames[::-1])
    assert b"# Start_angle 10.250000 deg." in tree.read(f"{DATA}.frames/00000002.cbf")


def test_without_a_wavelength_the_values_stay_as_they_are(tmp_path, see):
    frames = write_series(tmp_path)
    with h5py.File(tmp_path / "x_master.h5", "r+") as master:
        del master["entry/instrument/beam"]
    image = fabio.open(see(tmp_path).file(f"{DATA}.frames/00000004.cbf"))
    assert_array_equal(image.data, frames[3], strict=True)


def test_the_readme_and_browse_lead_to_the_whole_series(tmp_path, see):
    frames = write_series(tmp_path)
    tree = see(tmp_path)
    paths = re.findall(r"(?m)^  (\S+)$", tree.text("README.txt"))
    assert paths == [f"{DATA}.frames/00000001.tif", f"{DATA}@total.csv", f"{DATA}@sum.f32.tif"]
    assert all(map(tree.read, paths))
    group = os.path.dirname(DATA)
    assert "data.tif" in tree.names(f"browse/images/{group}")
    assert "data.frames" in tree.names(f"browse/frames/{group}")
    assert len(tree.names(f"browse/frames/{DATA}.frames")) == len(frames)


def test_a_masters_frames_are_marked_under_any_name(tmp_path, see):
    frames, mask = counts(4, dtype="u2"), np.zeros((6, 8), "u4")
    frames[:, 2, 3], mask[4, 5] = 65535, 16
    fields = older_fields(4) | {f"{DETECTOR}/pixel_mask": mask}
    write_master(tmp_path, frames, fields, virtual="i8")
    with h5py.File(tmp_path / "x_master.h5", "a") as master:
        master[f"entry/{DETECTOR}/data"] = master["entry/data/data"]
    with h5py.File(tmp_path / "scan.h5", "w") as scan:
        scan["point"] = h5py.ExternalLink("x_master.h5", "/entry")
        scan["part"] = h5py.ExternalLink("x_data_000001.h5", "/entry/data/data")
    tree, values = see(tmp_path), np.where(frames == 65535, np.nan, frames)
    assert_array_equal(tree.array("scan.h5.d/part@masked"), values[:3])
    values[:, 4, 5] = np.nan
    for path in (f"x_master.h5.d/entry/{DETECTOR}/data", "scan.h5.d/point/data/data"):
        assert_array_equal(tree.array(f"{path}@total"), np.nansum(values, (1, 2)))
        assert_array_equal(tree.array(path), frames)


@pytest.mark.parametrize(
    ("name", "model", "dtype", "is_marked"),
    [
        ("eiger4m", None, "u4", True),
        ("p3", "Dectris PILATUS3 2M", "i4", True),
        ("frelon", "Frelon 2k", "u2", False),
        ("geiger", None, "i4", False),
    ],
)
def test_a_scans_detector_has_marks_if_it_is_of_dectris(
    tmp_path, see, name, model, dtype, is_marked
):
    frames = counts(3, dtype=dtype)
    frames[:, 2] = np.array(-1).astype(dtype)
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        detector = file.create_group(f"1.1/instrument/{name}")
        detector["image"] = frames
        if model:
            detector["detector_information/model"] = model
        file["1.1/measurement/camera"] = h5py.SoftLink(detector["image"].name)
        file["1.1/measurement/other"] = frames
        detector.attrs["NX_class"] = "NXdetector"
        detector.parent.attrs["NX_class"] = "NXinstrument"
        file["1.1"].attrs["NX_class"] = "NXentry"
    tree, counted = see(tmp_path), np.delete(frames, 2, axis=1) if is_marked else frames
    assert_array_equal(tree.array("scan.h5.d/1.1/measurement/camera@total"), counted.sum((1, 2)))
    assert_array_equal(tree.array("scan.h5.d/1.1/measurement/other@total"), frames.sum((1, 2)))
