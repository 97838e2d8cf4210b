"""A directory below the top stays as it was first seen, whatever the memory cache drops."""

import shutil

import pytest

from tests.support.runs import write_file
from tests.support.sample_run import DETECTOR, TRAINS, T
from vfs.base.errors import InputError
from vfs.inputs import folder
from vfs.storage.blocking import try_without_blocking

DATA = f"r0001/{DETECTOR.name}/image.data"


@pytest.fixture
def run(sample, tmp_path):
    return shutil.copytree(sample, tmp_path / "r0001")


def evict(seen):
    seen.tree.context.storage.cache.drop(seen.tree.context)


def test_new_files_renumber_nothing(see, run):
    (run / "log").write_text("begun")
    seen = see(run.parent)
    before = seen.names("r0001"), seen.read(f"{DATA}.frames.csv")
    write_file(run / "RAW-R0001-AGIPD01-S00000.h5", [DETECTOR], [T - 2, T - 1])
    (run / "log").write_text("begun, and ended")
    (run / "another log").touch()
    evict(seen)
    assert (seen.names("r0001"), seen.read(f"{DATA}.frames.csv")) == before
    assert see(run.parent).trains(DATA) == [T - 2, T - 1, *TRAINS]


def test_past_their_bound_the_oldest_listings_are_taken_anew(see, tmp_path, monkeypatch):
    monkeypatch.setattr("vfs.inputs.listings._MOST_BYTES", 5000)
    directories = [tmp_path / f"d{number:02}" for number in range(50)]
    for directory in directories:
        directory.mkdir()
    seen = see(tmp_path)
    for directory in directories:
        assert seen.names(directory.name) == []
        (directory / "new").touch()
    evict(seen)
    assert (seen.names("d49"), seen.names("d00")) == ([], ["new"])


def test_a_replaced_file_is_an_error(see, run):
    seen = see(run.parent)
    first = seen.read(f"{DATA}/{T}.raw")
    write_file(run / "new", [DETECTOR], TRAINS[4:6]).rename(run / "RAW-R0001-AGIPD00-S00001.h5")
    evict(seen)
    assert seen.read(f"{DATA}/{T}.raw") == first
    for path in (f"{DATA}.npy", f"{DATA}/{T + 4}.raw"):
        with pytest.raises(InputError, match="replaced"):
            seen.read(path)


def test_a_directory_heavier_than_the_cache_is_indexed_once(see, run, monkeypatch):
    seen, made = see(run.parent), []
    index = folder.FolderIndex
    monkeypatch.setattr(index, "nbytes", 2**50)
    monkeypatch.setattr(folder, "FolderIndex", lambda *given: made.append(1) or index(*given))
    for path in ("r0001/SPB", "r0001/SA1", ".as/npy/r0001/SPB"):
        seen.tree.resolve(path)
    assert len(made) == 1


def test_listing_is_never_done_on_the_event_loop(see, run):
    directory = see(run.parent).tree.resolve("r0001")
    assert "SPB" in directory.names()
    assert try_without_blocking(directory.names) is None
    assert try_without_blocking(lambda: directory.lookup("SPB"))
