import errno
import pickle
from pathlib import Path

import fsspec
import h5py
import numpy as np
import pandas
import pytest
from fsspec.implementations.local import LocalFileSystem
from fsspec.tests import abstract

import vfs
from tests.api.sample import FLUX, IMAGE, TRAINS, XGM, change_flux, run_examples
from tests.support.faulty import faulty
from tests.support.mocks import open_with_extra_data
from tests.support.mounts import need_fuse
from tests.support.runs import expected_whole
from vfs.fsspec import RunfsFileSystem


class Staged(RunfsFileSystem):
    """fsspec's tests write their own files: those go into the input, which is then opened anew."""

    def _staged(name):
        def write(self, path, *args, **keywords):
            input = self.tree.request.input
            getattr(LocalFileSystem(auto_mkdir=True), name)(f"{input}/{path}", *args, **keywords)
            self.tree = vfs.open(input)

        return write

    mkdir, makedirs, touch, pipe, rm = map(_staged, ["mkdir", "makedirs", "touch", "pipe", "rm"])


class TestFsspecsOwn(abstract.AbstractGetTests, abstract.AbstractFixtures):
    """Its other suites (copy, put, pipe, open) all write."""

    @pytest.fixture
    def fs(self, tmp_path_factory):
        input = tmp_path_factory.mktemp("input")
        with h5py.File(input / "data.h5", "w") as file:
            file["x"] = 1
        return Staged(input)

    @pytest.fixture
    def fs_path(self):
        return "staged"


def test_urls(run):
    wanted = expected_whole(XGM, "flux.value", TRAINS)
    for url, options in [
        (f"runfs://{FLUX}.csv::{run}", None),
        (f"runfs:///{FLUX}.csv::file://{run}", None),
        (f"runfs://{FLUX}.csv", {"fo": run}),
    ]:
        table = pandas.read_csv(url, storage_options=options, dtype={"value": "f4"})
        assert np.array_equal(table["value"], wanted)
    with fsspec.open_files(f"runfs://{FLUX}/*.txt::{run}", "rt", trains="10003-10005") as files:
        assert [np.float32(file.read()) for file in files] == list(wanted[3:6])


def test_a_recursive_copy_equals_the_mount(run, mount, tmp_path):
    top = mount(run, "--trains", "10001-10003").path
    fs = fsspec.filesystem("runfs", fo=run, trains="10001-10003")
    fs.get("/", f"{tmp_path}/copy", recursive=True)
    copied = [path for path in (tmp_path / "copy").rglob("*") if path.is_file()]
    names = sorted(str(path.relative_to(tmp_path / "copy")) for path in copied)
    assert names == fs.find("")
    assert {str(path.relative_to(top)) for path in top.rglob("*") if path.is_file()} <= set(names)
    for name in names:
        data = (top / name).read_bytes()
        assert Path(tmp_path, "copy", name).read_bytes() == data and fs.size(name) == len(data)
    assert fs.info("SPB/OLD/1:out")["islink"] and fs.isdir("SPB/OLD/1:out")


def test_walks_list_links_to_directories_without_entering_them(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["g/x"] = [1]
        file["g/up"], file["other"] = h5py.SoftLink("/g"), h5py.SoftLink("/g")
    fs = fsspec.filesystem("runfs", fo=tmp_path)
    assert fs.find("a.h5.d") == fs.glob("**/x.txt") == ["a.h5.d/g/x.txt"]
    walked = [("a.h5.d", ["g", "other"], []), ("a.h5.d/g", ["up"], ["x.txt"])]
    assert list(fs.walk("a.h5.d")) == walked
    assert fs.find("a.h5.d/other") == ["a.h5.d/other/x.txt"]
    assert fs.glob("a.h5.d/*/x.txt") == ["a.h5.d/g/x.txt", "a.h5.d/other/x.txt"]


def test_byte_ranges(run):
    fs = fsspec.filesystem("runfs", fo=run)
    data = expected_whole(XGM, "flux.value", TRAINS).tobytes()
    for start in (None, 0, 7, -9, 999, -999):
        for end in (None, 0, 30, -2, 999):
            assert fs.cat_file(f"{FLUX}.raw", start, end) == data[start:end]


def test_it_is_read_only(run):
    fs = fsspec.filesystem("runfs", fo=run)
    for write in [
        lambda: fs.mkdir("new"),
        lambda: fs.touch("new"),
        lambda: fs.pipe("new", b"x"),
        lambda: fs.put(__file__, "new"),
        lambda: fs.copy("run.json", "new"),
        lambda: fs.mv("run.json", "new"),
        lambda: fs.rm("run.json"),
    ]:
        with pytest.raises(OSError) as caught:
            write()
        assert caught.value.errno == errno.EROFS


def test_wrong_inputs(run):
    with pytest.raises(ValueError, match="needs an input"):
        fsspec.open("runfs://run.json")
    with pytest.raises(ValueError, match="only local"):
        fsspec.open(f"runfs://run.json::memory://{run}")


def test_an_error_is_not_an_absent_file(own_run, tmp_path):
    need_fuse()
    for path in own_run.iterdir():
        if "DA02" not in path.name:
            path.unlink()  # or, as one of many on slow storage, a file is fetched before it fails
    with faulty(own_run, tmp_path / "flaky") as flaky:
        fs = fsspec.filesystem("runfs", fo=flaky.path)
        for sequence in range(3):
            flaky.fail(f"RAW-R0001-DA02-S{sequence:05}.h5", errno.EACCES, on="open")
        for look in (fs.exists, fs.isfile, fs.isdir, lambda _: fs.find("")):
            with pytest.raises(vfs.InputError):
                look(f"{IMAGE}/10001.npy")
        fs.tree.close()


def test_a_pickle_says_that_files_changed(own_run):
    fs = fsspec.filesystem("runfs", fo=own_run)
    pickled = pickle.dumps(fs)
    assert pickle.loads(pickled).cat(f"{FLUX}.npy") == fs.cat(f"{FLUX}.npy")
    change_flux(own_run)
    with pytest.raises(vfs.InputChanged):
        pickle.loads(pickled).cat(f"{FLUX}.npy")
    assert float(fsspec.filesystem("runfs", fo=own_run).cat(f"{FLUX}/10012.txt")) == 7


def test_the_documented_example(demo_run):
    found = run_examples("fsspec", demo_run)
    theirs = open_with_extra_data(demo_run)
    flux = theirs["SA1_XTD2_XGM/DOOCS/MAIN", "pulseEnergy.photonFlux"].ndarray()
    assert found["mean_flux"] == pytest.approx(flux.mean())
    counts = theirs["SPB_IRDA_JF4M/CORR/JNGFR01:daqOutput", "data.adc"].data_counts()
    assert [int(Path(path).stem) for path in found["paths"]] == list(counts[counts > 0].index)


@pytest.mark.parametrize("name", ["local", "data", "memory", "./raw", "./file"])
def test_an_input_that_is_named_like_a_protocol(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    for directory in (".", name):
        Path(directory).mkdir(exist_ok=True)
        Path(directory, "where").write_text(directory)
    with fsspec.open(f"runfs://where::{name}", "rt") as file:
        assert file.read() == name


@pytest.mark.parametrize("cache", ["blockcache", "filecache", "simplecache"])
def test_behind_a_cache_of_fsspecs(run, tmp_path, cache):
    wanted = expected_whole(XGM, "flux.value", TRAINS).tobytes()
    url = f"{cache}::runfs://{FLUX}.raw::{run}"
    for offset in (8, 0):
        with fsspec.open(url, **{cache: {"cache_storage": str(tmp_path / "kept")}}) as file:
            file.seek(offset)
            assert file.read() == wanted[offset:]


def test_a_product_in_a_step_is_no_wildcard(run):
    path = f"{FLUX}@where=trainId*2<20004.raw"
    wanted = expected_whole(XGM, "flux.value", TRAINS[:2]).tobytes()
    assert fsspec.filesystem("runfs", fo=run).cat(path) == wanted
    with fsspec.open_files(f"runfs://{path}::{run}") as files:
        assert [file.read() for file in files] == [wanted]
