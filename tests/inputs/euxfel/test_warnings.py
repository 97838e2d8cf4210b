"""What is no damage, but must not pass without a word."""

import h5py
import numpy as np
import pytest

from tests.support.runs import Key, Source, write_run
from tests.support.sample_run import TRAINS, XGM, T, record_jobs, write_sample
from vfs.base.errors import UsageError

CAMERA = Source("CAM:out", [Key("data.img", "u2", (4, 6))], counts=2)


@pytest.mark.parametrize(
    ("chunks", "written", "trains"),
    [
        ((1, 4, 6), [np.s_[:5]], ((3, 4),)),
        ((2, 4, 6), [np.s_[2:4], np.s_[6:]], ((1, 1), (3, 3))),
        ((3, 4, 3), [np.s_[:6], np.s_[6:, :, :3]], ((4, 4),)),
        ((3, 3, 4), [np.s_[:]], ()),
        (None, [], ((1, 4),)),
    ],
)
def test_deep_names_trains_never_written(see, tmp_path, chunks, written, trains):
    (path,) = write_run(tmp_path, [CAMERA], range(1, 5))
    with h5py.File(path, "r+") as file:
        group = file["INSTRUMENT/CAM:out/data"]
        del group["img"]
        dataset = group.create_dataset("img", (8, 4, 6), "u2", chunks=chunks)
        for part in written:
            dataset[part] = 7
    found = [(p.file, p.key, p.trains, p.is_warning) for p in see(tmp_path).checked(deep=True)]
    assert found == [(str(path), "data.img", trains, True)] * bool(trains)


def test_files_of_two_runs(see, tmp_path):
    write_run(tmp_path, [XGM], [1, 2])
    write_run(tmp_path, [XGM], [3, 4], run=2)
    (warning,) = see(tmp_path).checked()
    assert (warning.cause, warning.is_warning) == ("it has files of 2 runs (R0001, R0002)", True)


@pytest.fixture(scope="module")
def proposal(tmp_path_factory):
    top = tmp_path_factory.mktemp("proposal")
    write_sample(top / "raw/r0007", [T, T + 1, T + 3], 7)
    return top


@pytest.mark.parametrize("run", ["r0007", "raw/r0007"])
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"select": XGM.name.lower()}, f"did you mean {XGM.name}"),
        ({"alias": f"e={XGM.name}X"}, f"no data at {XGM.name}X; did you mean MAIN?"),
        ({"alias": f"e={XGM.name}/flux.valeu"}, "did you mean flux.value"),
        ({"trains": "5"}, f"run from {T} to {T + 3}"),
        ({"trains": f"5,{T},{T + 2}"}, f"lacks 1 of the IDs listed: {T + 2}"),
        ({"select": [XGM.name, "other"], "alias": f"e={XGM.name}", "trains": f"5,{T}"}, None),
    ],
)
def test_entering_a_run_that_the_options_miss(see, proposal, run, options, words):
    seen = see(proposal, **options)
    assert seen.read("problems.txt") == b""
    seen.names(run)
    lines = seen.read("problems.txt").decode().splitlines()
    assert [words in line and "r0007: warning" in line for line in lines] == [True] * bool(words)


def test_listed_ids_that_the_run_lacks(see, sample):
    (warning,) = see(sample, trains=[*range(1, 8), TRAINS[0], "20-30"]).checked()
    assert warning.cause == "--trains: the run lacks 7 of the IDs listed: 1, 2, 3, 4, 5, ..."
    assert warning.is_warning


@pytest.mark.parametrize("option", [{"select": "a"}, {"trains": "1"}, {"skip_suspect": True}])
def test_options_for_runs_where_there_is_none(see, tmp_path, option):
    h5py.File(tmp_path / "fit.h5", "w").close()
    for input in (tmp_path, tmp_path / "fit.h5"):
        with pytest.raises(UsageError, match="applies to European XFEL runs"):
            see(input, **option)


def test_the_readme_above_runs_needs_only_the_listing(see, proposal, monkeypatch):
    jobs = record_jobs(monkeypatch)
    of_proposal, of_runs = (see(top).read("README.txt") for top in (proposal, proposal / "raw"))
    assert b"from raw if it is there, and otherwise from proc" in of_proposal
    assert b"r0007" not in of_proposal
    assert b"r0007/README.txt" in of_runs
    assert jobs == []
