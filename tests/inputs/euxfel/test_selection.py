"""--select, --trains and --skip-suspect."""

import json
import os
from fnmatch import fnmatchcase

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import mocks
from tests.support.mounts import runfs
from tests.support.runs import Key, Source, expected, write_file, write_run
from tests.support.sample_run import DETECTOR, TRAINS, XGM, T, record_jobs, write_sample
from vfs.base.errors import UsageError
from vfs.inputs.euxfel.select import Pattern


def shown(run):
    return {name: list(run.source(name).key_names) for name in run.sources}


@pytest.fixture(scope="module")
def spb(tmp_path_factory):
    return mocks.spb_run(tmp_path_factory.mktemp("spb"))


@pytest.mark.parametrize(
    "pairs",
    [
        [("*XGM*", "*")],
        [("*/DET/*", "image.*")],
        [("*", "image.data"), ("SA1_XTD2_XGM/DOOCS/MAIN", "pulseEnergy.photonFlux")],
        [("SPB_DET_AGIPD1M-1/DET/[!0]CH?:xtdf", "*"), ("*:output", "data.intensity*")],
    ],
)
def test_as_extra_data_selects(see, spb, pairs):
    theirs = mocks.open_with_extra_data(spb, parallelize=False).select(pairs)
    patterns = [source if key == "*" else f"{source}/{key}" for source, key in pairs]
    assert shown(see(spb, select=patterns).run) == {
        name: sorted(theirs[name].keys()) for name in theirs.all_sources
    }


def test_unselected_paths_are_absent(see, sample):
    seen = see(sample, select=f"{XGM.name}/flux")
    assert seen.names(XGM.name) == ["RUN", "flux.value"]
    assert seen.names(f"{XGM.name}/RUN") == ["flux.value.txt"]
    seen.assert_holds(XGM, "flux.value", TRAINS)
    for path in ("SPB", f"{XGM.name}/state.value", f"{XGM.name}/RUN/classId.value.txt"):
        with pytest.raises(FileNotFoundError):
            seen.tree.resolve(path)
    assert {file["aggregator"] for file in json.loads(seen.read("run.json"))["files"]} == {"DA01"}
    assert see(sample, select="*/classId").names(XGM.name) == ["RUN"]
    assert see(sample, select="*/state").names(XGM.name) == ["state.value"]
    assert list(see(sample, select=f"{XGM.name}/").run.sources) == [XGM.name]


def test_a_source_is_scanned_only_for_a_pattern_that_needs_it(see, sample, monkeypatch):
    jobs = record_jobs(monkeypatch)

    def scanned(pattern):
        jobs.clear()
        see(sample, select=pattern)
        return [file[10:-3] for file, job in jobs if job == "scan_source"]

    assert scanned(XGM.name) == scanned("SPB/*") == scanned("*/DET/*") == scanned("*:xtdf/*") == []
    assert scanned(f"{XGM.name}/flux*") == ["DA01-S00000"]
    assert scanned("*XGM*") == ["AGIPD00-S00000"]


def test_a_key_that_only_a_later_file_has(see, tmp_path):
    early, late = (Source("A/B/C", [Key(f"{name}.value")]) for name in ("old", "new"))
    write_file(tmp_path / "RAW-R0001-DA01-S00000.h5", [early], [1, 2])
    write_file(tmp_path / "RAW-R0001-DA01-S00001.h5", [late], [3, 4])
    see(tmp_path, select="*/new").assert_holds(late, "new.value", [3, 4])


def test_a_legacy_name_selects_its_source(see, tmp_path):
    source = Source(
        "D/CORR/0:output", [Key("image.data"), Key("image.gain")], legacy="D/DET/0:xtdf"
    )
    write_run(tmp_path, [source, XGM], [1, 2])
    seen = see(tmp_path, select="*/DET/*/image.data")
    assert shown(seen.run) == {source.name: ["image.data"]}
    assert seen.array("D/DET/0:xtdf/image.data/2") == expected(source, "image.data", 2)
    assert see(tmp_path, select="*/CORR/*").names("D") == ["CORR"]


@pytest.mark.parametrize(
    ("pattern", "nearest"),
    [
        ("SA1/XGM/MIAN", XGM.name),
        ("*xgm*", XGM.name),
        ("SA1", XGM.name),
        (f"{XGM.name}/flx.value", f"{XGM.name}/flux.value"),
        ("*/image.dta", f"{DETECTOR.name}/image.data"),
    ],
)
def test_a_pattern_that_matches_nothing(see, sample, pattern, nearest):
    with pytest.raises(UsageError) as caught:
        see(sample, select=["SPB/*", pattern])
    assert str(caught.value).startswith(f"--select {pattern}: ")
    assert f"did you mean {nearest} or" in str(caught.value)


@given(
    st.lists(st.sampled_from(["a", "b", "/", "*", "?", "[ab]", "[!a]"]), min_size=1, max_size=6),
    st.from_regex(r"[ab]{1,2}(/[ab]{1,2})?", fullmatch=True),
    st.text("ab", min_size=1, max_size=2),
)
def test_no_shortcut_loses_a_key(tokens, source, key):
    glob = "".join(tokens).strip("/")
    pattern = Pattern(glob)
    matches = fnmatchcase(f"{source}/{key}", glob)
    assert pattern.takes_key(source, key) == matches
    assert pattern.may_take_keys_of(source) or not matches
    assert pattern.takes_all_of(source) <= (matches or fnmatchcase(source, glob))


@pytest.mark.parametrize(
    ("trains", "offsets"),
    [
        (f"{T + 2}-{T + 5}", [2, 3, 4, 5]),
        ([f":{T + 1}", f"{T + 10}:, 5"], [0, 10, 11]),
        (range(T + 7, T + 9), [7, 8]),
        ("0-18446744073709551615", range(12)),
    ],
)
def test_trains(see, sample, trains, offsets):
    seen, wanted = see(sample, trains=trains), [T + offset for offset in offsets]
    seen.assert_holds(DETECTOR, "image.data", wanted)
    seen.assert_holds(XGM, "flux.value", wanted)
    rows = seen.read("trains.csv").decode().splitlines()[1:]
    assert rows == [
        row
        for row in see(sample).read("trains.csv").decode().splitlines()[1:]
        if int(row.split(",")[0]) in wanted
    ]
    for train in set(TRAINS) - set(wanted):
        with pytest.raises(FileNotFoundError):
            seen.read(f"{XGM.name}/flux.value/{train}.txt")


@pytest.mark.parametrize(
    "path",
    [
        "trains.csv",
        f"{XGM.name}.tsv",
        *(f"{DETECTOR.name}/image.cellId.{e}" for e in ("csv", "trains.txt")),
    ],
)
def test_the_trees_own_files_are_train_lists(see, sample, tmp_path, path):
    (tmp_path / "list").write_bytes(see(sample, trains=[T + 1, T + 6]).read(path))
    assert see(sample, trains=f"@{tmp_path}/list").run.trains.ids.tolist() == [T + 1, T + 6]


def test_errors_of_trains(see, sample, tmp_path):
    with pytest.raises(UsageError, match=f"from {T} to {T + 11}"):
        see(sample, trains="0-99")
    with pytest.raises(UsageError, match="absent: No such file"):
        see(sample, trains=f"@{tmp_path}/absent")
    with pytest.raises(UsageError, match="give a train"):
        see(sample, trains=",")
    write_sample(tmp_path, suspect=[T + 3])
    with pytest.raises(UsageError, match="--skip-suspect leaves none"):
        see(tmp_path, trains=T + 3, skip_suspect=True)
    result = runfs("ls", sample, "--trains", "2.2E+09")
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)


def test_through_a_mount(mount, tmp_path):
    write_sample(tmp_path / "run", suspect=[T + 5])
    (tmp_path / "list.csv").write_text(f"trainId\r\n{T + 4}-{T + 6}\r\n", "utf-16")
    options = ("--select", "*/image.data", "--trains", f"@{tmp_path}/list.csv", "--skip-suspect")
    top = mount(tmp_path / "run", *options).path
    assert os.listdir(top / DETECTOR.name) == ["image.data"]
    assert not (top / "SA1").exists()
    key = top / DETECTOR.name / "image.data"
    assert os.listdir(key) == [f"{T + 4}.tif", f"{T + 6}.tif"]
    assert np.array_equal(np.load(key / f"{T + 6}.npy"), expected(DETECTOR, "image.data", T + 6))
