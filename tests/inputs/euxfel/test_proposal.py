"""Directories of runs, and proposals."""

import errno
import json
import os

import extra_data
import numpy as np
import pytest

from tests.support.runs import Key, Source, expected, write_run
from tests.support.sample_run import DETECTOR, TRAINS, XGM, T, record_jobs, write_sample
from vfs.base.errors import InputError, UsageError
from vfs.storage.storage import Storage

CORRECTED = Source("SPB/CORR/0CH0:output", [Key("image.data", "f4", (2, 3))], legacy=DETECTOR.name)
SAME_NAME = Source(DETECTOR.name, [Key("image.data", "f4", (2, 3)), Key("image.mask", "u4")])


@pytest.fixture
def proposal(tmp_path):
    """r0001 has a legacy name in proc, r0002 the same name in both; r0003 and r0004 are in one."""
    top = tmp_path / "SPB/202301/p000123"
    top.mkdir(parents=True)
    raw, proc = tmp_path / "tape", top / "proc"
    (top / "raw").symlink_to(raw)
    for run in (1, 2, 3):
        write_sample(raw / f"r{run:04}", TRAINS[:4], run)
    for run, source in ((1, CORRECTED), (2, SAME_NAME), (4, CORRECTED)):
        options = {"run": run, "category": "CORR", "aggregator": "AGIPD00"}
        write_run(proc / f"r{run:04}", [source], TRAINS[:4], **options)
    return top


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("run", ["r0001", "r0002", "r0003", "r0004"])
def test_as_extra_data_opens_a_run(see, proposal, run):
    seen = see(proposal)
    described = json.loads(seen.read(f"{run}/run.json"))
    theirs = extra_data.open_run(proposal, run, aliases=None, parallelize=False)
    assert {*described["sources"], *described["legacy_sources"]} == theirs.all_sources
    assert described["legacy_sources"] == theirs.legacy_sources
    for source in theirs.all_sources:
        about = json.loads(seen.read(f"{run}/{source}.json"))
        assert about["files"] == sorted(file.filename for file in theirs[source].files)
        assert set(about["keys"]) == theirs[source].keys()
        for key in about["keys"]:
            ours = seen.array(f"{run}/{source}/{key}")
            np.testing.assert_array_equal(ours, theirs[source, key].ndarray(), strict=True)


def test_a_run_is_indexed_once_on_first_entry(see, proposal, monkeypatch):
    jobs = record_jobs(monkeypatch)
    seen = see(proposal)
    runs = [name for name in seen.names() if name.startswith("r0")]
    assert runs == ["r0001", "r0002", "r0003", "r0004"]
    for path in (*runs, "raw/r0002", "proc/r0002"):
        seen.tree.resolve(path)
    assert jobs == []
    for path in ("r0002", "r0002", "raw/r0002", "proc/r0002", ".as/npy/r0002"):
        assert "SPB" in seen.names(path)
    assert len(jobs) == 3
    assert all("R0002" in file for file, _ in jobs)
    with pytest.raises(FileNotFoundError):
        seen.tree.resolve("r0005")


def test_a_pattern_that_a_run_lacks_is_no_error(see, proposal):
    seen = see(proposal, select="*/CORR/*", trains=f"{T + 1}:")
    seen.assert_holds(CORRECTED, "image.data", TRAINS[1:4], "r0001/")
    assert json.loads(seen.read("r0003/run.json"))["sources"] == {}
    assert seen.read("raw/r0003/trains.csv").count(b"\n") == 1
    see(proposal / "raw", trains="5").assert_holds(XGM, "flux.value", [], "r0001/")
    with pytest.raises(UsageError, match="abc"):
        see(proposal, trains="abc")


def test_selecting_never_lets_proc_stand_in_for_raw(see, proposal):
    seen = see(proposal, select="*/image.mask")
    assert "SPB" not in seen.names("r0002")
    seen.assert_holds(SAME_NAME, "image.mask", TRAINS[:4], "proc/r0002/")


def test_damage_never_lets_proc_stand_in_for_raw(see, proposal):
    for path in [*proposal.glob("raw/r000[12]/*AGIPD*"), *proposal.glob("raw/r0003/*")]:
        os.truncate(path, 2000)
    seen = see(proposal)
    assert seen.names("r0001/SPB") == ["CORR"]
    assert "SPB" not in seen.names("r0002")
    seen.assert_holds(XGM, "flux.value", TRAINS[:4], "r0002/")
    assert b"only under proc/" in seen.read("problems.txt")
    with pytest.raises(InputError, match="truncated"):
        seen.names("r0003")


def test_through_a_mount(mount, proposal):
    top = mount(proposal).path
    for path, source in [
        (f"r0001/{DETECTOR.name}", DETECTOR),
        (f"r0001/{CORRECTED.name}", CORRECTED),
        (f"r0004/{DETECTOR.name}", CORRECTED),
        (f"raw/r0002/{DETECTOR.name}", DETECTOR),
        (f"proc/r0002/{DETECTOR.name}", SAME_NAME),
    ]:
        values = np.load(top / path / f"image.data/{T + 2}.npy")
        np.testing.assert_array_equal(values, expected(source, "image.data", T + 2), strict=True)


@pytest.mark.parametrize("closed", ["raw", "proc", "raw/r0002", "proc/r0002"])
def test_a_directory_closed_to_the_user(see, proposal, monkeypatch, closed):
    list_directory = Storage.list_directory

    def denying(self, path):
        if path == str(proposal / closed):
            raise InputError(path, "Permission denied", errno.EACCES)
        return list_directory(self, path)

    monkeypatch.setattr(Storage, "list_directory", denying)
    seen = see(proposal)
    assert "r0002" in seen.names()
    if closed.startswith("raw"):
        with pytest.raises(InputError, match="denied"):
            seen.names("r0002")
        seen.assert_holds(SAME_NAME, "image.data", TRAINS[:4], "proc/r0002/")
    else:
        seen.assert_holds(DETECTOR, "image.data", TRAINS[:4], "r0002/")
    assert {problem.file for problem in seen.checked()} == {str(proposal / closed)}


@pytest.mark.parametrize("lost", ["tape", "tape/r0002", "tape/r0002/RAW-R0002-AGIPD00-S00000.h5"])
def test_a_dangling_link_never_lets_proc_stand_in_for_raw(see, proposal, tmp_path, lost):
    (tmp_path / lost).rename(tmp_path / "elsewhere")
    (tmp_path / lost).symlink_to("nowhere")
    seen = see(proposal)
    with pytest.raises(FileNotFoundError if lost.endswith(".h5") else InputError):
        seen.array(f"r0002/{DETECTOR.name}/image.data")
    assert lost.replace("tape", "raw").encode() in seen.read("problems.txt")
    seen.assert_holds(SAME_NAME, "image.data", TRAINS[:4], "proc/r0002/")


def test_a_dangling_proc_leaves_raw(see, proposal, tmp_path):
    (proposal / "proc/r0002").rename(tmp_path / "elsewhere")
    (proposal / "proc/r0002").symlink_to("nowhere")
    seen = see(proposal)
    seen.assert_holds(DETECTOR, "image.data", TRAINS[:4], "r0002/")
    assert b"only raw is shown" in seen.read("problems.txt")


@pytest.mark.parametrize("run", ["r0001", "raw/r0001"])
def test_each_run_has_a_readme_whose_paths_open(see, proposal, run):
    seen = see(proposal)
    assert "README.txt" in seen.names(run)
    lines = seen.read(f"{run}/README.txt").decode().splitlines()
    paths = [line.strip() for line in lines if line.startswith("  ") and "." in line]
    assert paths
    assert all(seen.read(f"{run}/{path}") for path in paths)
