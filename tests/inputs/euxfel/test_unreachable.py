"""What a file that can't be reached may hold is an error: never absent, and never shorter."""

import json
import shutil

import pytest

from tests.support.runs import Key, Source, write_file
from tests.support.sample_run import DETECTOR, TRAINS, XGM, T
from tests.support.trees import AT_ONCE
from vfs.base.errors import InputError, InputUnavailable
from vfs.storage.storage import Storage
from vfs.storage.timeouts import Rechecks

DATA = f"{DETECTOR.name}/image.data"
NAME = "RAW-R0001-AGIPD00-S00001.h5"


@pytest.fixture
def run(sample, tmp_path):
    return shutil.copytree(sample, tmp_path / "r0001")


def dangle(*paths):
    for path in paths:
        path.unlink()
        path.symlink_to("nowhere")


def assert_errors(seen, *paths):
    for path in paths:
        with pytest.raises(InputError):
            seen.read(path)


def test_a_dangling_run_file(see, run):
    dangle(*run.glob("*-S00001.h5"))
    seen = see(run)
    assert seen.trains(DATA) == TRAINS[:4] + TRAINS[8:]
    assert seen.names("by-train") == [str(train) for train in seen.trains(DATA)]
    assert seen.read(f"by-train/{T}/{DATA}.raw") == seen.read(f"{DATA}/{T}.raw")
    assert_errors(seen, f"{DATA}.npy", f"{DATA}.frames.csv", f"{DATA}/{T + 5}.npy")
    assert_errors(seen, "trains.csv", "run.json", f"by-train/{T + 5}")
    assert b"It may have more" in seen.read("README.txt")
    for absent in (f"by-train/{T + 50}", f"{DATA}/{T + 50}.npy"):
        with pytest.raises(FileNotFoundError):
            seen.read(absent)
    assert see(run, trains=f"{T + 8}:").read("trains.csv").count(b"\n") == 1 + 4


def test_an_aggregator_with_no_file_in_reach(see, run):
    dangle(*run.glob("*AGIPD*"))
    seen = see(run)
    seen.assert_holds(XGM, "flux.value", TRAINS)
    assert_errors(seen, "trains.csv", "run.json")
    assert list(json.loads(see(run, select=XGM.name).read("run.json"))["sources"]) == [XGM.name]


def test_a_file_whose_status_comes_late(see, run, monkeypatch):
    list_directory = Storage.list_directory

    def timing_out(self, path):
        entries = list_directory(self, path)
        if NAME in entries:
            entries[NAME] = InputUnavailable(entries[NAME].path, "no answer")
        return entries

    monkeypatch.setattr(Storage, "list_directory", timing_out)
    assert_errors(see(run, rechecks=Rechecks(every=1000)), f"{DATA}.npy", "trains.csv")
    see(run.parent, rechecks=AT_ONCE).assert_holds(DETECTOR, "image.data", TRAINS, "r0001/")


def test_a_key_that_only_an_unreachable_file_has(see, tmp_path):
    keys = [Key("a.value"), Key("b.value")]
    write_file(tmp_path / "RAW-R0001-DA01-S00000.h5", [Source("A/B", keys[:1])], [1, 2])
    second = write_file(tmp_path / "RAW-R0001-DA01-S00001.h5", [Source("A/B", keys)], [3, 4])
    seen = see(tmp_path)
    second.unlink()
    assert seen.names("A/B") == ["a.value"]
    assert "a.value.csv" in seen.names(".as/whole/A/B")
    assert seen.names("by-train/1/A/B") == ["a.value.txt"]
    assert_errors(seen, "A/B/b.value/3.txt", "A/B/b.csv", "by-train/3/A/B/b.value.txt")
    with pytest.raises(FileNotFoundError):
        seen.read("A/B/.hidden")
