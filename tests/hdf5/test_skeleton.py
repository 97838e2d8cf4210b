"""An HDF5 file that is declared, as h5py, netCDF and h5dump read it."""

import contextlib
import io
import subprocess

import h5py
import netCDF4
import numpy as np

from tests.support.mounts import need_program
from vfs.arrays.array import Computed
from vfs.arrays.declared import hdf5_file
from vfs.base.options import Options
from vfs.base.spec import ArraySpec
from vfs.hdf5.skeleton import NewDataset, NewDimension, NewGroup, NewLink
from vfs.storage.storage import Storage


class Positions(Computed):
    def __init__(self, shape, dtype):
        super().__init__(ArraySpec(shape, np.dtype(dtype)))
        self.elements_read = 0

    def elements(self, start, stop):
        self.elements_read += stop - start
        return np.arange(start, stop).astype(self.dtype)


NETCDF = {
    "/": NewGroup({"title": "μs\0\udcff", "source": b"fixed", "run": 42}),
    "trainId": NewDataset(Positions((3,), "u8")),
    "pixel": NewDimension(4),
    "z": NewDataset(Positions((3, 4), ">f4"), {"units": "mm"}, scales=["trainId", "pixel"]),
    "a": NewDataset([0.5, 1.5, 2.5], {"range": [0.0, 3.0]}, scales=["trainId"]),
    "words": NewDataset(["a", "bc", ""], scales=["trainId"]),
    "lonely": NewDataset(np.arange(2), is_scale=True),
}
NEXUS = {
    "entry/data/data": NewDataset(Positions((2, 3), "u2"), {"table": np.arange(20_000)}),
    "entry": NewGroup({"NX_class": "NXentry", "axes": ["x", "y"], "on": True, "none": ""}),
    "entry/title": NewDataset("naïve"),
    "entry/fixed": NewDataset(b"text"),
    "entry/gain": NewDataset(2.5, {"units": "keV"}),
    "entry/one": NewDataset(Positions((), "i2")),
    "entry/empty": NewDataset(Positions((0, 3), "f4"), scales=[None, "entry/x"]),
    "entry/x": NewDataset(Positions((3,), "S2")),
    "entry/soft": NewLink("/entry/data/data"),
    "entry/hard": NewLink("/entry/data/data", is_hard=True),
}


def declared(objects, in_process=True):
    with contextlib.closing(Storage(Options(no_cache=True), in_process=in_process)) as storage:
        return hdf5_file(storage, "made.h5", objects)


def test_h5py_finds_what_was_declared():
    with h5py.File(io.BytesIO(declared(NEXUS).read_bytes())) as file:
        entry = file["entry"]
        assert list(entry) == [
            "data",
            "title",
            "fixed",
            "gain",
            "one",
            "empty",
            "x",
            "soft",
            "hard",
        ]
        assert list(entry.attrs) == ["NX_class", "axes", "on", "none"]
        assert [np.asarray(value).tolist() for value in entry.attrs.values()] == [
            *("NXentry", ["x", "y"], True, "")
        ]
        np.testing.assert_array_equal(entry["soft"], np.arange(6, dtype="u2").reshape(2, 3))
        assert entry["hard"] == entry["data/data"] and entry["hard"].attrs["table"][-1] == 19_999
        assert entry.get("soft", getlink=True).path == "/entry/data/data"
        assert (entry["title"].asstr()[()], entry["fixed"][()]) == ("naïve", b"text")
        assert (entry["gain"][()], entry["one"].shape, entry["empty"].shape) == (2.5, (), (0, 3))
        assert entry["empty"].dims[1]["x"][()].tolist() == [b"0", b"1", b"2"]
        assert h5py.h5ds.is_attached(entry["empty"].id, entry["x"].id, 1)


def test_netcdf_finds_dimensions_and_coordinates(tmp_path):
    (path := tmp_path / "made.nc").write_bytes(declared(NETCDF).read_bytes())
    with netCDF4.Dataset(path) as file:
        sizes = {name: len(each) for name, each in file.dimensions.items()}
        assert sizes == {"trainId": 3, "pixel": 4, "lonely": 2}
        assert list(file.variables) == ["trainId", "z", "a", "words", "lonely"]
        assert (file["z"].dimensions, file["z"].units) == (("trainId", "pixel"), "mm")
        np.testing.assert_array_equal(file["z"][:], np.arange(12).reshape(3, 4))
        assert file["words"][:].tolist() == ["a", "bc", ""]
        assert (file.title, file.source, file.run) == ("μs\ufffd?", "fixed", 42)
    printed = subprocess.check_output([need_program("ncdump"), path], timeout=60)
    assert b"a = 0.5, 1.5, 2.5 ;" in printed


def test_bytes_are_the_same_from_a_worker(monkeypatch):
    monkeypatch.setenv("MALLOC_PERTURB_", "85")  # shows up memory that was never set
    content = declared(NETCDF | NEXUS, in_process=False).read_bytes()
    assert content == declared(NETCDF | NEXUS).read_bytes()
    with h5py.File(io.BytesIO(content)) as file:
        times = [h5py.h5o.get_info(file[path].id).ctime for path in ("/", "z", "entry/data")]
    assert times == [0, 0, 0]


def test_file_of_terabytes_reads_no_values():
    content = declared({"data": NewDataset(array := Positions((2**20, 2**20), "u8"))})
    assert array.elements_read == 0 and content.weight < 2**16
    assert np.frombuffer(content.read_bytes(content.nbytes - 8), "u8") == 2**40 - 1
