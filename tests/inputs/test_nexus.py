"""An Eiger master's frames as one series, and as CBF."""

import os

import fabio
import h5py
import hdf5plugin
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from vfs.base.errors import InputError

DATA = "x_master.h5.d/entry/data/data"


def write_series(directory, counts=(3, 3, 2), dtype="u4", shape=(6, 8)):
    """Returns all frames."""
    frames = np.arange(sum(counts) * np.prod(shape)).reshape(-1, *shape) ** 2 % 60001
    frames = frames.astype(dtype)
    frames[:, 0, 1] = np.iinfo(dtype).max
    mask = np.zeros(shape, "u4")
    mask[2, 3], mask[4, 5] = 1, 16
    fields = {
        "instrument/beam/incident_wavelength": (0.9763, "angstrom"),
        "instrument/detector/description": (np.bytes_("Dectris Eiger 1M\n;"), None),
        "instrument/detector/detector_number": ("E-02-0100", None),
        "instrument/detector/detector_distance": (120.5, "mm"),
        "instrument/detector/x_pixel_size": (np.float32(75e-6), "m"),
        "instrument/detector/y_pixel_size": (np.float32(75e-6), "m"),
        "instrument/detector/beam_center_x": (4.25, "pixel"),
        "instrument/detector/beam_center_y": (3.5, "pixels"),
        "instrument/detector/sensor_material": ("Si", None),
        "instrument/detector/sensor_thickness": (450e-6, "m"),
        "instrument/detector/count_time": (0.0099, "s"),
        "instrument/detector/frame_time": (0.01, "s"),
        "instrument/detector/detectorSpecific/countrate_correction_count_cutoff": (65000, None),
        "instrument/detector/detectorSpecific/data_collection_date": (
            "2024-05-06T07:08:09.100",
            None,
        ),
        "instrument/detector/detectorSpecific/pixel_mask": (mask, None),
        "instrument/detector/detectorSpecific/nimages": (sum(counts), None),
        "sample/goniometer/omega": (10 + 0.25 * np.arange(sum(counts)), "degree"),
    }
    with h5py.File(directory / "x_master.h5", "w") as master:
        for path, (value, units) in fields.items():
            dataset = master.create_dataset(f"entry/{path}", data=value)
            dataset.attrs.update({"units": np.bytes_(units)} if units else {})
        for number, part in enumerate(np.split(frames, np.cumsum(counts)[:-1]), 1):
            name = f"x_data_{number:06}.h5"
            with h5py.File(directory / name, "w") as file:
                packing = {"chunks": (1, *shape), **hdf5plugin.Bitshuffle()}
                file.create_dataset("entry/data/data", data=part, **packing)
            master[f"entry/data/data_{number:06}"] = h5py.ExternalLink(name, "/entry/data/data")
    return frames


@pytest.mark.parametrize("dtype", ["u2", "u4"])
def test_fabio_reads_the_series_through_a_mount(tmp_path, mount, dtype):
    frames = write_series(tmp_path, dtype=dtype)
    top = mount(tmp_path, "--format", "cbf").path
    assert_array_equal(np.load(top / f"{DATA}.npy"), frames, strict=True)
    assert not [name for name in os.listdir((top / DATA).parent) if name.startswith("data.")]
    names = sorted(os.listdir(top / f"{DATA}.frames"))
    assert names == [f"{number:08}.cbf" for number in range(1, 9)]
    for number, name in enumerate(names):
        image, wanted = fabio.open(str(top / f"{DATA}.frames" / name)), frames[number].astype("i4")
        wanted[0, 1], wanted[2, 3], wanted[4, 5] = -1, -1, -2
        assert_array_equal(image.data, wanted, strict=True)
        header = image.pilatus_headers
        assert header["Start_angle"] == 10 + 0.25 * number
    assert (header["Wavelength"], header["Detector_distance"]) == (0.9763, 0.1205)
    assert (header["Beam_xy"], header["Pixel_size"]) == ((4.25, 3.5), (75e-6, 75e-6))
    assert (header["Angle_increment"], header["Count_cutoff"]) == (0.25, 65000)
    assert "Dectris Eiger 1M?;, S/N E-02-0100" in image.header["_array_data.header_contents"]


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


def test_under_scratch_programs_can_still_create_these_names(tmp_path, see):
    write_series(tmp_path)
    frame = f"{DATA}_000001.frames/00000001.cbf"
    tree = see(tmp_path, scratch="elsewhere")
    assert not tree.exists(frame) and not tree.exists(f"{DATA}.npy")
    assert tree.exists(f".as/npy/{frame}") and tree.exists(f".as/npy/{DATA}.npy")
    assert see(tmp_path, scratch="elsewhere", format="cbf").exists(frame)
