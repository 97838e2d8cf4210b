"""The .nc files and the tables of index groups, as netCDF's own readers and pandas see them."""

import subprocess

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray
from numpy.testing import assert_array_equal

from tests.support.detectors import AGIPD, Detector
from tests.support.mocks import open_with_extra_data
from tests.support.mounts import need_program
from tests.support.runs import Key, Source, expected_whole, write_run
from tests.support.sample_run import T
from tests.support.trees import reading
from vfs.arrays.dataset import Dataset
from vfs.formats.tables import column_of, table_keys, table_trains

TRAINS = list(range(T, T + 7))
TYPES = ["?", "i1", "u1", ">i2", "u4", "i8", ">u8", "f2", "f4", ">f8", "S5", h5py.string_dtype()]
TYPES.append(h5py.enum_dtype({"a": 1}, "u2"))
EVERY = Source(
    "LAB/EVERY/TYPE",
    [
        *(Key(f"k{number:02}.value", dtype) for number, dtype in enumerate(TYPES)),
        Key("wave.value", "c8"),
        Key("-odd name.value", "f4", units=("u", "J")),
    ],
    counts={T + 2: 0},
)
MOTOR = Source("LAB/MOTOR/X", [Key("position.value", units=("m", "m"))])
DETECTOR = Source(
    "SPB/DET/0CH0:xtdf",
    [
        Key("image.data", "u2", (4, 3), chunks=(2, 4, 3), compression="gzip", units="ADU"),
        Key("image.cellId", "u2", (1,)),
        Key("image.pulseId", "u8"),
        Key("header.names", h5py.string_dtype(), (2,)),
        Key("nothing.value", "f4", (2,)),
    ],
    group_counts={"image": lambda train: train % 4, "nothing": 0},
)
ALIASES = [f"x={MOTOR.name}/position", *(f"{k.name[:3]}={EVERY.name}/{k.name}" for k in EVERY.keys)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("netcdf")
    paths = write_run(directory, [EVERY, MOTOR, DETECTOR], TRAINS, trains_per_file=3)
    with h5py.File(paths[1], "r+") as file:
        del file[f"INSTRUMENT/{DETECTOR.name}/image/cellId"]
    return directory


@pytest.fixture(scope="module")
def tree(run):
    with reading(run, alias=ALIASES) as tree:
        yield tree


@pytest.fixture
def opened(tree, tmp_path):
    def open(path):
        (copy := tmp_path / "copy.nc").write_bytes(tree.read(path))
        return xarray.load_dataset(copy, engine="netcdf4")

    return open


def as_read(values):
    return np.char.decode(values.astype("S")) if values.dtype.kind in "SO" else values


@pytest.mark.parametrize(
    ("source", "key"),
    [
        *((EVERY, key.name) for key in EVERY.keys[: len(TYPES)]),
        *((DETECTOR, name) for name in ("image.data", "header.names", "nothing.value")),
    ],
)
def test_a_key(tree, opened, source, key):
    variable = opened(f"{source.name}/{key}.nc")[key]
    values = as_read(expected_whole(source, key, TRAINS))
    assert_array_equal(variable, values)
    assert variable.shape == values.shape
    assert variable.dtype.kind == values.dtype.kind.replace("U", "O")
    assert variable.dims[0] == ("entry" if key == "image.data" else "trainId")
    trains = tree.text(f"{source.name}/{key}.trains.txt").split()
    assert variable.coords["trainId"].values.tolist() == list(map(int, trains))


def test_a_key_with_steps(opened):
    variable = opened(f"{DETECTOR.name}/image.data@:,1@total.nc")["image.data"]
    assert_array_equal(variable, expected_whole(DETECTOR, "image.data", TRAINS)[:, 1].sum(axis=1))
    assert (variable.units, variable.key) == ("ADU", "image.data@:,1@total")


def test_tables_hold_what_their_csv_holds(tree, opened):
    for stem in (EVERY.name, "alias", f"{DETECTOR.name}/image", DETECTOR.name):
        table = pd.read_csv(tree.file(f"{stem}.csv"), dtype=str, keep_default_na=False)
        file = opened(f"{stem}.nc")
        columns = [name for name in table if not name.startswith("wav")]
        names = [name.replace("'-od", "_od") for name in columns]
        assert sorted(file.variables) == sorted(names)
        for column, name in zip(columns, names, strict=True):
            values = file[name].values
            if values.dtype.kind == "O":
                assert values.tolist() == table[column].replace("NaN", "").tolist()
            elif values.dtype.kind in "iu":
                assert values.tolist() == list(map(int, table[column]))
            else:
                tolerance = 1e-3 if column.startswith("k07") else 1e-7  # float16's few digits
                np.testing.assert_allclose(values, list(map(float, table[column])), tolerance)
    assert opened("alias.nc")["_od"].attrs["units"] == "μJ"
    assert not tree.exists(f"{EVERY.name}/wave.nc")


def test_an_index_groups_table(tree):
    table = pd.read_csv(tree.file(f"{DETECTOR.name}/image.csv"), dtype={"image.pulseId": "u8"})
    assert list(table) == ["trainId", "entry", "image.cellId", "image.pulseId"]
    frames = pd.read_csv(tree.file(f"{DETECTOR.name}/image.data.frames.csv"))
    assert table[["trainId", "entry"]].equals(frames[["trainId", "entry"]])
    assert_array_equal(table["image.pulseId"], expected_whole(DETECTOR, "image.pulseId", TRAINS))
    cells = expected_whole(DETECTOR, "image.cellId", TRAINS)[:, 0]
    cells = np.where(table["trainId"].between(T + 3, T + 5), np.nan, cells)
    assert_array_equal(table["image.cellId"], cells)
    assert tree.text(f"{DETECTOR.name}/image.tsv").startswith("#trainId\tentry\timage.cellId")
    assert not any(map(tree.exists, [f"{DETECTOR.name}/imag.csv", f"{MOTOR.name}/other.csv"]))

    keys = table_keys(tree.tree.resolve(DETECTOR.name).group.find("image"))
    rows = table_trains(keys)
    for start in range(len(cells)):
        for stop in range(start, len(cells) + 1):
            values, missing = column_of(keys["image.cellId"], rows, start, stop)
            values = values if missing is None else np.where(missing, np.nan, values)
            assert_array_equal(values, cells[start:stop])


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_a_detector_has_its_labels_and_an_absent_module_is_missing(tmp_path, dtype):
    (run := tmp_path / "run").mkdir()
    entry = (2, 4, 3) if dtype == "u2" else (4, 3)
    detector = Detector(AGIPD, entry, dtype).write(run)
    with reading(run) as tree:
        name = f"{detector.path}/image.data@1:"
        (copy := tmp_path / "copy.nc").write_bytes(tree.read(f"{name}.nc"))
        expected = tree.npy(f"{name}.f32.npy")
        labels = pd.read_csv(tree.file(f"{AGIPD}/0CH0:xtdf/image.csv")).query("entry > 0")
    assert 0 < np.isnan(expected).mean() < 1
    file = xarray.load_dataset(copy)
    assert_array_equal(file["image.data"], expected)
    assert_array_equal(file["entry"], labels["entry"])
    assert_array_equal(file["pulseId"], labels["image.pulseId"])
    assert_array_equal(file["cellId"], labels["image.cellId"])
    with netCDF4.Dataset(copy) as file:
        assert_array_equal(file["image.data"][:].mask, np.isnan(expected))


def test_one_pulse_of_each_train_keeps_its_entry(opened):
    file = opened(f"{DETECTOR.name}/image.data@2.nc")
    assert (file["image.data"].dims[0], set(file["entry"].values)) == ("trainId", {2})


def test_the_size_reads_no_values(run, monkeypatch):
    paths = [f"{DETECTOR.name}/image.data.nc", f"{MOTOR.name}.nc", f"{DETECTOR.name}/image.nc"]
    with reading(run) as tree:
        monkeypatch.setattr(Dataset, "read_into", lambda *_: pytest.fail("values were read"))
        assert all(tree.tree.resolve(path).size() for path in paths)


def test_through_a_mount(run, mount):
    top = mount(run, "--alias", ALIASES[0]).path
    theirs = open_with_extra_data(run)[DETECTOR.name, "image.data"].xarray()
    with xarray.open_dataset(top / DETECTOR.name / "image.data.nc") as file:
        assert_array_equal(file["image.data"][3:, 1], theirs[3:, 1])
        assert_array_equal(file["trainId"], theirs["trainId"])
    with netCDF4.Dataset(top / "alias/x.nc") as file:
        assert file["position.value"].units == "mm"
        assert_array_equal(file["position.value"], expected_whole(MOTOR, "position.value", TRAINS))
    for path, line in {"alias.nc": 'x:units = "mm"', f"{EVERY.name}.nc": "char k11.value("}.items():
        printed = subprocess.check_output([need_program("ncdump"), top / path], timeout=60).decode()
        assert line in printed
        assert f"trainId = {T}, {T + 1}," in printed
