"""Sequence files that a run lacks are named, and a file with no index shows as plain HDF5."""

import h5py
import pytest
from numpy.testing import assert_array_equal

from tests.support.mounts import runfs
from tests.support.runs import write_run
from tests.support.sample_run import DETECTOR, XGM, T


def write(directory, count=8, second_count=8):
    """Return the first aggregator's files, of three trains each."""
    write_run(directory, [DETECTOR], range(T, T + second_count), trains_per_file=4, aggregator="X")
    return write_run(directory, [XGM], range(T, T + count), trains_per_file=3)


@pytest.mark.parametrize(
    ("lost", "cause"),
    [
        ([0], "S00000.h5: warning: it is missing, though S00001 is there"),
        ([1], "S00001.h5: warning: it is missing, though S00002 is there"),
        ([0, 1], "S00000.h5: warning: it is missing, as are those up to S00001"),
        (
            [2],
            "S00002.h5: warning: it seems to be missing: the file before it ends at train",
        ),
    ],
)
def test_a_lost_file_is_named(tmp_path, see, lost, cause):
    paths = write(tmp_path)
    for number in lost:
        paths[number].unlink()
    (problem,) = see(tmp_path).problems()
    assert f"RAW-R0001-DA01-{cause}" in problem


def test_a_lost_first_file_is_named_by_every_command(tmp_path):
    write(tmp_path)[0].unlink()
    assert "DA01-S00000.h5" in runfs("ls", tmp_path).stderr
    assert "DA01-S00000.h5" in runfs("check", tmp_path).stdout


def test_nothing_is_lost_where_aggregators_end_apart_or_one_file_is_opened(tmp_path, see):
    paths = write(tmp_path, count=8, second_count=10)
    assert see(tmp_path).problems() == see(paths[1]).problems() == []


@pytest.mark.parametrize("has_metadata", [False, True])
def test_a_file_with_no_index_of_sources_is_plain_hdf5(tmp_path, see, has_metadata):
    (path,) = write_run(tmp_path, [XGM], range(T, T + 3))
    with h5py.File(path, "r+") as file:
        del file["INDEX"][XGM.name.partition("/")[0]]
        if not has_metadata:
            del file["METADATA"]
        names = []
        file["CONTROL"].visit(names.append)
        name = next(f"CONTROL/{name}" for name in names if name.endswith("/timestamp"))
        values = file[name][...]
    tree = see(tmp_path)
    assert f"{path.name}.d" in tree.names()
    assert_array_equal(tree.array(f"{path.name}.d/{name}"), values)
    (problem,) = tree.problems()
    assert f"under {path.name}.d" in problem
