"""Format versions, suspect trains and odd names, against EXtra-data where it can tell."""

import os

import h5py
import numpy as np
import pytest
from extra_data.file_access import FileAccess
from hypothesis import given
from hypothesis import strategies as st

from tests.support import mocks
from tests.support.runs import VERSIONS, Key, Source, expected, write_file, write_run
from tests.support.sample_run import DETECTOR, TRAINS, XGM, T, record_jobs, write_sample
from vfs.inputs.euxfel.jobs import guess_suspect

NAME = "RAW-R0001-DA01-S00000.h5"


@pytest.mark.parametrize(
    ("version", "old_index"), [("0.5", True), *((version, False) for version in VERSIONS)]
)
def test_versions(see, tmp_path, version, old_index):
    ids = [*TRAINS[:5], 99, *TRAINS[6:8]]
    write_sample(tmp_path, ids, version=version, old_index=old_index, suspect=[99], padding=3)
    for skip in (False, True):
        seen = see(tmp_path, skip_suspect=skip)
        theirs = mocks.open_with_extra_data(
            tmp_path, inc_suspect_trains=not skip, parallelize=False
        )
        assert seen.run.trains.ids.tolist() == theirs.train_ids
        assert (99 in theirs.train_ids) != skip
        seen.assert_holds(DETECTOR, "image.data", list(map(int, theirs.train_ids)))
        seen.assert_holds(XGM, "flux.value", list(map(int, theirs.train_ids)))
        value = theirs[DETECTOR.name, "image.data"].train_from_id(T + 6, keep_dims=True)[1]
        assert np.array_equal(seen.array(f"{DETECTOR.name}/image.data/{T + 6}"), value)


def test_a_train_is_suspect_file_by_file(see, tmp_path):
    write_run(tmp_path, [XGM], [1, 2, 3], suspect=[2, 3])
    write_run(tmp_path, [DETECTOR], [1, 2, 3], aggregator="AGIPD00", version="1.1", flags=[0, 0, 5])
    assert see(tmp_path).run.trains.suspect.tolist() == [False, False, True]
    seen = see(tmp_path, skip_suspect=True)
    theirs = mocks.open_with_extra_data(tmp_path, inc_suspect_trains=False, parallelize=False)
    for source, key, trains in ((XGM, "flux.value", [1]), (DETECTOR, "header.pulses", [1, 2])):
        assert theirs[source.name, key].train_id_coordinates().tolist() == trains
        seen.assert_holds(source, key, trains)


@given(st.lists(st.integers(1, 12), max_size=12))
def test_guesses_as_extra_data(ids):
    class Access:
        train_ids = np.array(ids, "u8")

    assert (guess_suspect(Access.train_ids) != FileAccess._guess_valid_trains(Access)).all()


@pytest.mark.parametrize("name", ["spb_proc", "sa3"])
def test_extra_datas_own_runs_are_sound(see, tmp_path, name):
    theirs = mocks.open_with_extra_data(mocks.RUNS[name](tmp_path), parallelize=False)
    seen = see(tmp_path)
    assert {*seen.run.sources, *seen.run.legacy} == theirs.all_sources
    assert seen.run.legacy == theirs.legacy_sources
    for source in seen.run.sources:
        assert set(seen.run.source(source).key_names) == theirs[source].keys()
    assert seen.checked() == []


def test_unknown_versions_and_categories(see, tmp_path):
    with h5py.File(write_file(tmp_path / NAME, [XGM], [1, 2], version="1.9"), "r+") as file:
        file["METADATA/dataSources/dataSourceId"][1:] = ["ERRATA/A/event", "NOVEL/A/B/C"]
    seen = see(tmp_path)
    assert list(seen.run.sources) == [XGM.name]
    seen.assert_holds(XGM, "flux.value", [1, 2])
    assert seen.checked() == []


ODD = [
    Source("ONE", [Key("value.value")], run_values={"a.value": 1}),
    Source("ONE:out", [Key("data.x")]),
    Source("A/B.1/C", [Key("x.value"), Key("count.value"), Key("a.b.value", path="a.b/value")]),
    Source("A/B.1/C/D", [Key("y.value")], counts={2: 0}),
    Source("A/B.1/C/D:daq.out", [Key("data.v1.2", path="data/v1.2")], counts=2),
    Source("é t/è", [Key("...value", path="../value")]),
]


def test_odd_names(see, tmp_path):
    write_file(tmp_path / NAME, ODD, [1, 2, 3])
    seen = see(tmp_path)
    for source in ODD:
        assert list(seen.run.source(source.name).key_names) == sorted(k.name for k in source.keys)
        for key in source.keys:
            seen.assert_holds(source, key.name, [t for t in (1, 2, 3) if source.count(t)])
    assert seen.checked(deep=True) == []


def test_names_that_no_path_can_hold(mount, tmp_path):
    dots = Source("../..", [Key("x.value")])
    twins = Source("S", [Key("a.b.value"), Key("dotted", path="a.b/value"), Key("x.value")])
    with h5py.File(write_file(tmp_path / NAME, [dots, twins], [1, 2]), "r+") as file:
        file.id.links.move(b"CONTROL/S/x", file.id, b"CONTROL/S/caf\xe9")
        for section in (b"CONTROL", b"INDEX"):
            file.id.links.create_hard(section + b"/\xff", file.id, section + b"/S")
        file["METADATA/dataSources/dataSourceId"][2] = b"CONTROL/\xff"
    top = mount(tmp_path).path
    latin = os.fsdecode(b"caf\xe9.value")
    assert os.listdir(top / "S") == ["a.b.value", "a.b.value~2", latin]
    for path, source, key in [
        ("%2E%2E/%2E%2E/x.value", dots, "x.value"),
        ("S/a.b.value", twins, "a.b.value"),
        ("S/a.b.value~2", twins, "dotted"),
        (f"S/{latin}", twins, "x.value"),
        (os.fsdecode(b"\xff/a.b.value"), twins, "a.b.value"),
    ]:
        assert np.load(top / path / "2.npy") == expected(source, key, 2)


def test_work_and_memory_follow_what_is_entered(see, sample, monkeypatch):
    jobs = record_jobs(monkeypatch)
    run = see(sample).run
    assert sorted(jobs) == [(name, "summarize") for name in sorted(os.listdir(sample))]
    assert len({id(file.summary.train_ids) for file in run.files}) == 3
    jobs.clear()
    source = run.source(XGM.name)
    assert len({id(source.key(name).rows) for name in source.key_names}) == 1
    assert [job for _, job in jobs] == ["scan_source"] * 3
