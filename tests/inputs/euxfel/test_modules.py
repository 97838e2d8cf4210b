"""`modules`: a source like any other, which never gives a frame of mixed shots."""

import errno
import os

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import vfs
import vfs.dask
from tests.support.detectors import AGIPD, TRAINS, Detector, small
from tests.support.runs import Key, Source, expected, write_run
from tests.support.trees import reading
from vfs.base.errors import InputError, UsageError
from vfs.storage.storage import Storage

MODULES = f"{AGIPD}/modules"
DATA = f"{MODULES}/image.data"
WITH_FRAMES = [10000, 10001, 10003]
PIXELS = "entry_1/data_1/data"


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    made = small(numbers=(2, 10, 11)).write(tmp_path_factory.mktemp("detector"))
    write_run(made.directory, [Source("SA1/XGM/MAIN", [Key("flux.value")])], TRAINS)
    return made


def whole(detector, trains=WITH_FRAMES, pulses=slice(None), **how):
    return np.concatenate([detector.expected(train, **how)[pulses] for train in trains])


def test_modules_lie_end_to_end_by_number_and_gaps_are_filled(detector, see):
    tree = see(detector.directory)
    assert tree.trains(DATA) == WITH_FRAMES
    assert_array_equal(tree.array(DATA), whole(detector), strict=True)
    assert_array_equal(tree.array(f"{DATA}/10001"), detector.expected(10001), strict=True)
    assert_array_equal(tree.array(f"{DATA}.frames/00000004"), detector.expected(10003)[0])
    masks = whole(detector, key="image.mask", fill=0xFFFFFFFF)
    assert_array_equal(tree.array(f"{MODULES}/image.mask"), masks, strict=True)
    gains = whole(detector, key="image.gain", fill=0)
    assert_array_equal(tree.array(f"{MODULES}/image.gain"), gains, strict=True)
    assert_array_equal(tree.array(f"{DATA}@masked"), np.where(masks, np.nan, whole(detector)))
    assert_array_equal(tree.array(f"by-train/10003/{DATA}"), detector.expected(10003))
    assert tree.problems() == []


@pytest.mark.parametrize("pulses", [None, np.s_[::2]])
def test_the_zeros_of_an_absent_module_stay_out_of_a_masked_dark(tmp_path, pulses):
    raw = Detector(AGIPD, (2, 4, 3), "u2").write(tmp_path)
    chosen = pulses or slice(None)
    values = whole(raw, pulses=chosen, fill=0)
    values = np.where(values == whole(raw, pulses=chosen, fill=1), values, np.nan)
    with vfs.open(tmp_path, pulses=pulses, no_cache=True) as tree:
        assert_array_equal(tree.array(f"{DATA}@masked"), values)
        assert np.isnan(tree.array(f"{DATA}/10001@masked")[..., 40:44, :]).all()
        dark = tree.array(f"{DATA}@masked@:,0,40:44@mean")
        np.testing.assert_allclose(dark, np.nanmean(values[:, 0, 40:44], axis=0), rtol=1e-6)
        assert not tree.exists(f"{MODULES}/image.pulseId@masked.npy")


def test_gaps_never_stand_in_for_a_mask_that_is_not_selected(tmp_path, see):
    Detector(AGIPD, (4, 3), "i2").write(tmp_path)
    assert see(tmp_path).exists(f"{DATA}@masked.npy")
    assert not see(tmp_path, select=DATA).exists(f"{DATA}@masked.npy")


def test_a_geometry_file_says_what_it_needs(detector, see):
    with pytest.raises(FileNotFoundError) as raised:
        see(detector.directory).read(f"{MODULES}.poni")
    assert "with --geometry" in raised.value.hint()


def test_pulse_and_train_ids_come_once_and_other_keys_have_an_axis(detector, see):
    tree = see(detector.directory)
    assert tree.array(f"{MODULES}/image.pulseId").tolist() == [1, 5, 2, 1, 5, 9]
    assert tree.array(f"{MODULES}/image.trainId").tolist() == [10000] * 2 + [10001] + [10003] * 3
    links = tree.array(f"{MODULES}/header.linkId")
    assert links.shape == (4, 16) and not links[:, 3].any()
    assert links[2, 10] == expected(detector.sources[10], "header.linkId", 10002)[0]
    assert tree.text(f"{MODULES}/image.csv").splitlines()[3].startswith("10001,0,2")


def test_any_range_of_bytes_reads_alike(tmp_path):
    shapes = [(2, 4, 3), (2, 64, 128)]  # pieces that are gathered, and pieces read one by one
    made = [Detector(AGIPD, s).write(tmp_path / str(s[1])) for s in shapes]
    with reading(tmp_path) as tree:
        files = [
            (
                tree.tree.resolve(f"{each.directory.name}/{DATA}.raw").content(),
                whole(each).tobytes(),
            )
            for each in made
        ]

        @settings(max_examples=60)
        @given(st.sampled_from([0, 1]), st.floats(0, 1), st.integers(0, 2**20))
        def check(which, place, length):
            content, data = files[which]
            offset, length = int(place * len(data)), length % len(data)
            assert content.read_bytes(offset, length) == data[offset : offset + length]

        check()


def test_the_description_names_what_is_missing(detector, see):
    tree = see(detector.directory)
    described = tree.json(f"{MODULES}.json")
    assert described["missing_modules"] == [0, 1, *range(3, 10), *range(12, 16)]
    assert described["missing_trains"]["10"] == [[10001, 10001]]
    assert "2" not in described["missing_trains"]
    assert described["modules"]["10"] == f"{AGIPD}/10CH0:xtdf"
    extent = {"dtype": "float32", "entry_shape": [64, 3], "entries": 6, "trains": 3}
    assert described["keys"]["image.data"] == extent
    assert tree.json(f"{DATA}.json").items() >= extent.items()


def test_it_is_listed_only_when_asked_for(detector, see, tmp_path):
    tree = see(detector.directory, alias=f"all={MODULES}")
    assert not [path for path in tree.walk() if "modules" in path or path == "alias/all"]
    listed = set(tree.walk(".as/detectors"))
    assert {
        f".as/detectors/{p}" for p in (f"{MODULES}.cxi", f"{DATA}/10000.tif", "alias/all")
    } <= listed
    scratch = see(detector.directory, scratch=tmp_path)
    for name in (MODULES, f"{MODULES}.cxi", f"{MODULES}.json"):
        assert tree.exists(name) and scratch.exists(name)


def test_a_real_name_keeps_its_place(tmp_path, see):
    small().write(tmp_path)
    real = Source(f"{MODULES}.cxi", [Key("x.value")])
    write_run(tmp_path, [real], TRAINS)
    tree = see(tmp_path)
    assert "x.value" in tree.names(real.name)
    assert tree.hdf5(f"{MODULES}.cxi~2")[PIXELS].shape == (6, 16, 4, 3)


def test_selection_takes_the_whole_detector_or_nothing(detector, see):
    tree = see(detector.directory, select=DATA, trains="10001:")
    assert tree.names(MODULES) == ["image.data"] and not tree.exists(f"{AGIPD}/2CH0:xtdf")
    assert_array_equal(tree.array(DATA), whole(detector, [10001, 10003]))
    assert tree.hdf5(f"{MODULES}.cxi")["entry_1/pulseId"][...].tolist() == [2, 1, 5, 9]
    assert not see(detector.directory, select="*/2CH0*").exists(MODULES)
    assert see(detector.directory, min_modules=3).trains(DATA) == [10000, 10003]
    where = f"`{MODULES}/image.pulseId@0` == 2"
    assert see(detector.directory, where=where).trains(DATA) == [10001]


def test_aliases_and_dask_reach_it(detector, see):
    tree = see(detector.directory, alias=[f"all={MODULES}", f"frames={DATA}"])
    assert_array_equal(tree.array("alias/frames@0"), whole(detector, pulses=slice(1)))
    assert tree.link("alias/all.cxi") == f"../{MODULES}.cxi"
    with vfs.open(detector.directory) as opened:
        lazy = vfs.dask.array(opened, DATA)
        assert_array_equal(lazy.compute(scheduler="synchronous"), whole(detector))


@pytest.mark.parametrize(
    ("pulses", "chosen"), [("0::2", [0, 2]), ("2,1", [1, 2]), ("1-1", [1]), ("[0, 9:]", [0])]
)
def test_pulses_are_chosen_in_every_key_of_the_frames(detector, see, pulses, chosen):
    tree, everything = see(detector.directory, pulses=pulses), see(detector.directory)
    cxi = tree.hdf5(f"{MODULES}.cxi")
    for source in (f"{AGIPD}/2CH0:xtdf", MODULES):
        for key in ("image.data", "image.pulseId", "image.data@masked"):
            trains = {t: everything.array(f"{source}/{key}/{t}") for t in WITH_FRAMES}
            trains = {t: a[[at for at in chosen if at < len(a)]] for t, a in trains.items()}
            trains = {train: values for train, values in trains.items() if len(values)}
            assert tree.trains(f"{source}/{key}") == list(trains)
            assert_array_equal(tree.array(f"{source}/{key}/10003"), trains[10003])
            joined = np.concatenate(list(trains.values()))
            assert_array_equal(tree.array(f"{source}/{key}"), joined)
        assert tree.json(f"{source}.json")["keys"]["image.data"]["entries"] == len(joined)
        assert tree.json(f"{source}/image.data.json")["entries"] == len(joined)
        assert tree.trains(f"{source}/header.linkId") == list(TRAINS)
    assert_array_equal(cxi[PIXELS][...].reshape(-1, 64, 3), tree.array(DATA))
    assert_array_equal(cxi["entry_1/trainId"], tree.array(f"{MODULES}/image.trainId"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pulses": "-1"}, "give positions from 0"),
        ({"pulses": "4:2"}, "empty"),
        ({"pulses": "3,400-500"}, "no train has more than 3 frames"),
        ({"min_modules": 4}, "no detector has more than 3"),
        ({"distance": 0.1}, "give --geometry too"),
        ({"photon_energy": 9.3}, "give a number of eV"),
        ({"alias": f"a={MODULES}/image.dta"}, "did you mean image.data"),
    ],
)
def test_bad_options_say_what_to_give(detector, see, options, message):
    with pytest.raises(UsageError, match=message):
        see(detector.directory, **options)


def assert_only_its_train_fails(tree, detector, train, match):
    """By every path to the values."""
    frame = {10000: 0, 10001: 2, 10003: 3}[train]
    paths = [f"{DATA}/{train}", DATA, f"{DATA}.frames/{frame + 1:08}", f"{DATA}@mean"]
    paths += [f"{DATA}@masked/{train}", f"{DATA}@:,40:44@total", f"{MODULES}/image.gain/{train}"]
    for path in paths:
        with pytest.raises(InputError, match=match):
            tree.array(path)
    cxi = tree.tree.resolve(f"{MODULES}.cxi").content()
    assert cxi.nbytes
    with pytest.raises(InputError, match=match):
        cxi.read_bytes()
    other = 10003 if train != 10003 else 10000
    assert_array_equal(tree.array(f"{DATA}/{other}"), detector.expected(other))


@pytest.mark.parametrize("label", ["pulseId", "trainId"])
def test_a_train_whose_ids_differ_is_an_error_and_check_names_it(tmp_path, see, label):
    detector = small().write(tmp_path)
    with h5py.File(detector.file(10, 1), "r+") as file:
        file[f"INSTRUMENT/{AGIPD}/10CH0:xtdf/image/{label}"][2] += 1
    for options in ({}, {"select": f"{MODULES}/image.[dmg]*"}):
        assert_only_its_train_fails(
            see(tmp_path, **options), detector, 10003, f"another image.{label}"
        )
    (problem,) = see(tmp_path).checked()
    assert (problem.source, problem.trains, problem.is_warning) == (
        MODULES,
        ((10003, 10003),),
        False,
    )


def test_frames_have_a_cell_only_where_the_modules_agree_on_it(tmp_path, see):
    detector = small().write(tmp_path)
    for number, cells in ((0, [1, 2, 3]), (10, [1, 3, 2])):
        for sequence in (0, 1):
            with h5py.File(detector.file(number, sequence), "r+") as file:
                stored = file[f"INSTRUMENT/{AGIPD}/{number}CH0:xtdf/image/cellId"]
                stored[...] = cells if sequence else [1, 2, 1][: len(stored)]
    tree = see(tmp_path)
    assert_array_equal(tree.array(f"{DATA}/10003"), detector.expected(10003))
    with h5py.File(tree.file(f"{MODULES}.cxi")) as cxi:
        assert cxi["entry_1/cellId"][-3:, [0, 10]].tolist() == [[1, 1], [2, 3], [3, 2]]
    for steps in ("@by=cellId@mean", "/10003@where=cellId==2"):
        with pytest.raises(InputError, match=r"10003: module 10 has another image\.cellId"):
            tree.array(DATA + steps)
    darks = see(tmp_path, trains="10000-10001").array(f"{DATA}@by=cellId@max")
    first, second = detector.expected(10000)
    assert_array_equal(darks, [np.fmax(first, detector.expected(10001)[0]), second])


def test_a_jungfrau_must_agree_on_its_cells(tmp_path, see):
    detector = Detector("SPB_IRDA_JF4M/DET", (2, 4, 3), "u2").write(tmp_path)
    with h5py.File(detector.file(3, 0), "r+") as file:
        file[f"INSTRUMENT/{detector.sources[3].name}/data/memoryCell"][0] = [14, 15]
    tree = see(tmp_path)
    with pytest.raises(InputError, match=r"module 3 has another data\.memoryCell"):
        tree.array(f"{detector.path}/data.adc/10000")
    assert tree.array(f"{detector.path}/data.adc/10002").shape == (1, 2, 12, 3)


def test_a_train_whose_counts_differ_is_left_out_and_named(tmp_path, see):
    detector = small()
    detector.sources[10].group_counts["image"][10000] = 1
    tree = see(detector.write(tmp_path).directory)
    assert tree.trains(DATA) == [10001, 10003] and not tree.exists(f"{DATA}/10000.npy")
    assert_array_equal(tree.array(DATA), whole(detector, [10001, 10003]))
    assert tree.json(f"{MODULES}.json")["disagreeing_trains"] == [[10000, 10000]]
    (problem,) = see(tmp_path).checked()
    assert "trains 10000: the modules have different numbers of entries" in str(problem)


def test_a_train_that_a_module_has_twice_is_left_out(tmp_path, see):
    detector = small().write(tmp_path)
    os.rename(detector.file(10, 1), tmp_path / "copy")
    detector.write(tmp_path)
    os.rename(tmp_path / "copy", detector.file(10, 2))
    assert see(tmp_path).trains(DATA) == [10000, 10001]


def _garble(detector):
    detector.file(10, 1).write_bytes(b"not HDF5")


def _edit(change):
    def edit(detector):
        with h5py.File(detector.file(10, 1), "r+") as file:
            change(file, f"{AGIPD}/10CH0:xtdf/image")

    return edit


@pytest.mark.parametrize(
    "damage",
    [
        _garble,
        _edit(lambda file, group: file.pop(f"INDEX/{group}/first")),
        _edit(lambda file, group: file[f"INDEX/{group}/first"].write_direct(np.uint64([0, 99]))),
        _edit(lambda file, group: file.pop(f"INSTRUMENT/{group}/pulseId")),
    ],
)
def test_what_a_module_may_have_recorded_is_an_error_and_no_gap(tmp_path, see, damage):
    damage(detector := small().write(tmp_path))
    for options in ({}, {"min_modules": 2, "trains": "10000:"}):
        tree = see(tmp_path, **options)
        with pytest.raises(InputError, match="DET10-S00001"):
            tree.array(f"{DATA}/10003")
    assert_only_its_train_fails(see(tmp_path), detector, 10003, "DET10-S00001")
    assert see(tmp_path).json(f"{MODULES}.json")["missing_trains"]["10"] == [[10001, 10001]]


def test_a_module_with_no_readable_file_is_not_taken_for_absent(tmp_path, see):
    detector = small().write(tmp_path / "proc/r0001", trains_per_file=4)
    write_run(tmp_path / "raw/r0001", [Source("SA1/XGM/MAIN", [Key("flux.value")])], TRAINS)
    (tmp_path / "raw/r0001/RAW-R0001-DA02-S00000.h5").write_bytes(b"of another device")
    assert_array_equal(see(tmp_path).array(f"r0001/{DATA}"), whole(detector))
    detector.file(10, 0).write_bytes(b"not HDF5")
    tree = see(tmp_path)
    with pytest.raises(InputError, match=r"DET10-S00000.*may hold train 10000"):
        tree.array(f"r0001/{DATA}/10000")
    assert tree.json(f"r0001/{MODULES}.json")["missing_modules"] == []


def test_a_file_that_does_not_answer_is_an_error(tmp_path, see, monkeypatch):
    detector, run = small().write(tmp_path), Storage.run

    def refusing(self, file, *arguments, **keywords):
        if file.path == str(detector.file(10, 1)):
            raise InputError(file.path, "Permission denied", errno.EACCES)
        return run(self, file, *arguments, **keywords)

    monkeypatch.setattr(Storage, "run", refusing)
    tree = see(tmp_path)
    assert tree.trains(DATA) == WITH_FRAMES
    assert_array_equal(tree.array(f"{DATA}/10000"), detector.expected(10000))
    for path in (f"{DATA}/10003.npy", f"{DATA}.npy", f"{MODULES}.cxi", f"{MODULES}.json"):
        with pytest.raises(InputError, match="DET10-S00001"):
            tree.read(path)


def test_a_module_of_another_shape_is_an_error(tmp_path, see):
    detector = small(numbers=(0, 1, 2))
    detector.sources[2] = Detector(AGIPD, (3, 4), numbers=(2, 3)).sources[2]
    with pytest.raises(InputError, match=r"DET02.*\(3, 4\) here"):
        see(detector.write(tmp_path).directory).array(f"{DATA}/10000")


def test_ids_are_read_once_and_only_for_the_trains_that_are_read(detector, see, monkeypatch):
    tree = see(detector.directory)
    storage = tree.tree.context.storage
    reads, read_into = [], storage.read_into
    monkeypatch.setattr(storage, "read_into", lambda *a: reads.append(a[0]) or read_into(*a))
    assert tree.tree.resolve(f"{MODULES}.cxi").size() and not reads
    tree.array(f"{DATA}/10003")
    assert len(reads) <= 3 * (2 + 3) and all("S00001" in file.path for file in reads)
    before = len(reads)
    tree.array(f"{DATA}/10003")
    assert len(reads) - before <= before - 3 * 2
