"""Formulas, @where, @by and @swap on datasets, against xarray and numpy."""

from itertools import pairwise

import h5py
import numpy as np
import pytest
import xarray as xr

from tests.support.pump_probe import Names
from tests.support.trees import reading
from tests.support.values import pattern
from vfs.arrays.chunks import StoredChunks
from vfs.base.errors import InputError
from vfs.steps import elementwise, matching
from vfs.steps.derivation import StepError
from vfs.storage.blocking import try_without_blocking

IMAGE_KEY = np.array([2, 2, 1, 1, 0, 0, 0, 1, 0, 0, 0, 1], "u1")
STACK = pattern("stack", (12, 12, 12), "u2")
ARRAYS = {
    "data": STACK,
    "image_key": IMAGE_KEY,
    "monitor": np.arange(1.0, 13).reshape(12, 1),
    "flat": pattern("flat", (12, 12), "u1"),
    "narrow": pattern("narrow", (12, 3, 5), "i4"),
    "row": np.arange(5.0),
    "short": np.arange(7.0),
    "scale": np.float32(3),
}
DEEP = pattern("deep", (48, 256, 1024), "u2")  # 24 MiB


@pytest.fixture(scope="module")
def input(tmp_path_factory):
    directory = tmp_path_factory.mktemp("datasets")
    with h5py.File(directory / "tomo.h5", "w") as file:
        for name, values in ARRAYS.items():
            file[name] = values
        file.create_dataset("deep", data=DEEP, chunks=(1, 256, 1024), compression="lzf")
        file.create_dataset("tiles", data=DEEP[:12, :128, :128], chunks=(1, 64, 64), compression=1)
    values = pattern("sst", (6, 3, 4), "u1") / 4
    values[1, 1] = np.nan
    ocean = xr.Dataset(
        {
            "sst": (("time", "lat", "lon"), values, {"units": "K"}),
            "area": (("lon", "lat"), pattern("area", (4, 3), "u1") + 1.0),
            "month": ("time", [1, 2, 3, 1, 2, 1]),
            "depth": ("level", [1.0, 2, 3, 4]),
        },
        {"time": np.arange(6) * 10.0, "lat": [-10.0, 0, 10], "lon": [0.0, 90, 180, 270]},
    )
    packed = {"sst": {"dtype": "i2", "scale_factor": 0.25, "_FillValue": -1}}
    ocean.to_netcdf(directory / "ocean.nc", encoding=packed)
    (2 * ocean).isel(time=slice(2, None)).to_netcdf(directory / "later.nc")
    ocean.isel(lat=slice(None, None, -1)).to_netcdf(directory / "flipped.nc")
    return directory


def names_in(tree, file):
    group = tree.tree.resolve(f"{file}.d").group
    return Names(**dict(group.members()))


def test_datasets_are_paired_by_their_dimensions(input):
    with reading(input) as tree, xr.open_dataset(input / "ocean.nc") as ocean:
        names, sst = names_in(tree, "ocean.nc"), ocean.sst
        names["later"] = names_in(tree, "later.nc")["sst"]
        names["flipped"] = names_in(tree, "flipped.nc")["sst"]
        monthly = sst.groupby(ocean.month).mean()
        for target, wanted in {
            "(area * sst / lat)": sst * ocean.area / ocean.lat,
            "(sst * area)@1:,::2,3": (sst * ocean.area)[1:, ::2, 3],
            "(sst - `sst@mean1`)": sst - sst.mean("lat"),
            "(`sst@0` * area)": sst[0] * ocean.area,
            "(sst - later)": sst - 2 * sst[2:],
            "(`sst@:4` + `sst@2:`)": sst[:4] + sst[2:],
            "(sst - `sst@by=month@mean`)": sst.groupby(ocean.month) - monthly,
            "(sst ** 0)": sst * 0 + 1,
            "sst@where=month==1 and time>0": sst[[3, 5]],
            "sst@by=time,25@max": sst.groupby((sst.time / 25).round().rename("bin")).max(),
        }.items():
            np.testing.assert_allclose(names.values(target), wanted, 1e-6, err_msg=target)
        assert names("(sst - later)").coords["time"].array().read_all().tolist() == [20, 30, 40, 50]
        assert (names("(sst - `sst@mean`)").units, names("(sst * sst)").units) == ("K", None)
        with pytest.raises(StepError, match=r"dimensions \(level\), which aren't all among"):
            names("(sst + depth)")
        with pytest.raises(StepError, match="doesn't fit"):
            names("(`sst@0,:2` * area)")
        with pytest.raises(InputError, match="different values of lat"):
            names.values("(`flipped@0` * area)")
        with pytest.raises(InputError, match="different values of lat"):
            names.values("(sst - flipped)")


def test_axes_with_no_names_are_told_by_their_lengths(input):
    data, flat, narrow = STACK.astype("f4"), ARRAYS["flat"], ARRAYS["narrow"]
    with reading(input) as tree:
        names, is_projection = names_in(tree, "tomo.h5"), IMAGE_KEY == 0
        names["projections"] = names("data@where=image_key==0")
        names["dark"] = names("data@where=image_key==2@mean")
        for target, wanted in {
            "(data - flat * scale)": data - flat * 3.0,
            "(data - `data@mean2`)": data - data.mean(2)[..., None],
            "(data / `data@total`)": data / data.sum((1, 2))[:, None, None],
            "(data - `data@0`)": data - data[0],
            "(data * `image_key@:,None,None`)": data * IMAGE_KEY[:, None, None],
            "(data * `image_key@None`)": data * IMAGE_KEY,
            "(narrow * row + image_key)": narrow * ARRAYS["row"] + IMAGE_KEY[:, None, None],
            "(projections - dark)@swap0,1": (data[is_projection] - data[:2].mean(0)).swapaxes(0, 1),
            "(`projections@total` / image_key + entry)": np.full(6, np.inf),
            "(`projections@:,0,0` / `monitor@:,0`)": (data[:, 0, 0] / range(1, 13))[is_projection],
            "projections@where=monitor>7 and entry!=9": data[[8, 10]],
            "(image_key - shift(image_key, 1))": [*-np.diff(IMAGE_KEY.astype(int)), np.nan],
            "(scale * 2)": 6,
            "(-row + narrow)@:,0,1@where=monitor>10": narrow[10:, 0, 1] - 1,
            "data@mean@where=entry<2": data.mean(0)[:2],
        }.items():
            np.testing.assert_allclose(names.values(target), wanted, 1e-5, 0.01, err_msg=target)
        for target, said in {
            "(data * image_key)": "write `image_key@:,None,None` for the first",
            "(data - narrow)": r"narrow is \(12, 3, 5\), which doesn't fit data",
            "data@where=short>1": r"short is \(7,\), which doesn't fit",
            "scale@where=value>1": "no entries",
            "data@mean@stored": "put @stored first",
        }.items():
            with pytest.raises(StepError, match=said):
                names(target)


@pytest.mark.parametrize("steps", ["@where=image_key==1", "@by=image_key@max", "@swap0,2"])
def test_a_result_of_unknown_length_takes_every_ending(input, steps):
    wanted = {
        "w": STACK[IMAGE_KEY == 1],
        "b": np.array([STACK[key == IMAGE_KEY].max(0) for key in range(3)]),
        "s": STACK.swapaxes(0, 2),
    }[steps[1]]
    with reading(input) as tree:
        path = f"tomo.h5.d/data{steps}"
        np.testing.assert_array_equal(tree.array(path), wanted, strict=True)
        np.testing.assert_array_equal(tree.array(f"{path}.frames/00000002"), wanted[1])
        assert tree.json(f"{path}.json")["shape"] == [*wanted.shape]
        assert tree.text(f"{path}.shape.txt").split()[-3:] == [*map(str, wanted.shape)]
        assert len(tree.names(f"{path}.frames")) == len(wanted)
        assert tree.text(f"{path}.csv").count("\n") == 1 + len(wanted)
        assert tree.read(f"{path}.tif") and tree.read(f"{path}.f32.raw")
        np.testing.assert_array_equal(tree.hdf5(f"{path}.nc")["data"], wanted)


@pytest.fixture
def decoded_chunks(monkeypatch):
    numbers, load = [], StoredChunks.load_into
    monkeypatch.setattr(StoredChunks, "load_into", lambda *a: (numbers.append(a[1]), load(*a)))
    return numbers


def test_a_region_of_a_formula_decodes_only_its_chunks(input, monkeypatch):
    regions, read = [], StoredChunks.read_box
    monkeypatch.setattr(StoredChunks, "assemble", None)

    def spy(chunks, corner, out):
        regions.append((corner[1:], out.shape[1:]))
        read(chunks, corner, out)

    monkeypatch.setattr(StoredChunks, "read_box", spy)
    tiles = DEEP[:12, 70:80, 5:9].astype(float)
    with reading(input) as tree:
        names = names_in(tree, "tomo.h5")
        names["signal"] = names("(tiles - `tiles@by=image_key@min`)")
        found = names.values("(signal / `tiles@max`)@:,70:80,5:9@total")
    darks = np.array([tiles[key == IMAGE_KEY].min(0) for key in IMAGE_KEY])
    np.testing.assert_allclose(found, ((tiles - darks) / tiles.max(0)).sum((1, 2)), 1e-6)
    assert regions == [((70, 5), (10, 4))] * 3


@pytest.mark.parametrize(("memory", "passes"), [("16M", 2), ("128M", 1)])
def test_sinograms_take_few_passes(input, decoded_chunks, memory, passes):
    with reading(input, memory=memory) as tree:
        for row in range(0, 256, 15):
            found = tree.array(f"tomo.h5.d/deep@swap0,1.frames/{row + 1:08}")
            np.testing.assert_array_equal(found, DEEP[:, row])
    assert len(DEEP) <= len(decoded_chunks) <= passes * len(DEEP)


def test_frames_read_in_order_are_worked_out_ahead_and_damage_spoils_only_its_own(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(elementwise, "_PIECE", 3 * 64 * 64)
    frames = pattern("frames", (20, 64, 64), "u2")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        stored = file.create_dataset("a", data=frames, chunks=(1, 64, 64), compression=1)
        file["dark"] = frames[0] / 2
        stored.id.write_direct_chunk((13, 0, 0), b"no gzip")
    with reading(tmp_path) as tree:
        array = names_in(tree, "a.h5")("((a - dark) * 2 - dark)").array()
        wanted, size = np.float64(2.0 * frames - 1.5 * frames[0]), 64 * 64 * 8
        for number in [*range(13), *range(14, 20)]:
            found = array.read_view(number * size, memoryview(bytearray(size)))
            assert found == wanted[number].tobytes()
        assert array.read_bytes(5, 12 * size) == wanted.tobytes()[5 : 5 + 12 * size]
        with pytest.raises(InputError, match="chunk 13"):
            array.read_all()


def test_long_datasets_are_paired_a_piece_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(matching, "LABELS_AT_ONCE", 16)
    lengths, read = [], matching.read_rows
    monkeypatch.setattr(matching, "read_rows", lambda *a: (lengths.append(len(a[1])), read(*a))[1])
    values, times = np.arange(200.0), np.random.default_rng(0).permutation(200)
    xr.Dataset({"v": ("time", values)}, {"time": values}).to_netcdf(tmp_path / "a.nc")
    times[150] = times[3]  # a time that occurs twice is paired with neither
    xr.Dataset({"v": ("time", 2.0 * times)}, {"time": times}).to_netcdf(tmp_path / "b.nc")
    with reading(tmp_path) as tree:
        names = names_in(tree, "a.nc")
        names["shuffled"] = names_in(tree, "b.nc")["v"]
        np.testing.assert_array_equal(names.values("(v - shift(v, 20))")[:180], -20)
        assert len(lengths) < 4 * 200 / 16 + 4
        found = names.values("(v + shuffled)")
    np.testing.assert_array_equal(found, 3.0 * np.flatnonzero(np.bincount(times) == 1))
    assert max(lengths) == 16


def test_a_long_formula_is_not_worked_out_on_the_event_loop(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["n"] = np.arange(4000)
    with reading(tmp_path) as tree:
        names = names_in(tree, "a.h5")
        short, long = (names(f"({' + '.join(['exp(-n)'] * terms)})").array() for terms in (1, 90))
        assert long.read_all()[0] == 90 and short.read_all()[0] == 1
        assert try_without_blocking(short.read_bytes) and not try_without_blocking(long.read_bytes)


def test_steps_alone_are_held_to_the_limit_of_parts(input):
    with reading(input) as tree:
        names = names_in(tree, "tomo.h5")
        with pytest.raises(StepError, match="over 2,000 names and steps"):
            for last, name in pairwise(["row", *"abcdefghijkl"]):
                names[name] = names(f"{last}@:@by={last}@max")


def test_steps_after_a_group_keep_its_rows_together(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({"log/time": [-1, 1, 2], "log/value": [5, 6, -7], "other/x": [1, 2]})
    with reading(tmp_path) as tree:
        assert tree.text("a.h5.d/log@where=value>0.csv") == "time,value\n-1,5\n1,6\n"
        assert "name one of its datasets" in tree.why_not("a.h5.d/other@where=value>0.csv")


def test_a_result_rests_on_the_file_of_a_linked_coordinate(tmp_path):
    with h5py.File(tmp_path / "motor.h5", "w") as file:
        file["x"] = [0, 2, 4]
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file.update({"data/y": [7, 8, 9], "data/x": h5py.ExternalLink("motor.h5", "x")})
        file["data"].attrs.update(NX_class="NXdata", signal="y", axes="x")
    with reading(tmp_path) as tree:
        for steps in ("@where=x>1", "@by=x@mean"):
            origin = tree.tree.resolve(f"scan.h5.d/data/y{steps}.csv").origin
            assert [file.name for file in origin.files] == ["scan.h5", "motor.h5"]


def test_a_name_with_steps_takes_no_further_hdf5_job_once_it_is_known(input, monkeypatch):
    with reading(input) as tree:
        path = "ocean.nc.d/sst@where=time>0@by=month@mean"
        wanted = tree.array(path)
        monkeypatch.setattr(tree.tree.context.storage, "run", None)
        np.testing.assert_array_equal(tree.array(path), wanted)
