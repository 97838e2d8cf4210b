"""Modules that record more frames than the rest, and LPD's parallel gain mode."""

import h5py
import numpy as np
import pytest
from extra_data import by_index
from extra_data.components import LPD1M
from numpy.testing import assert_array_equal

from tests.support.detectors import AGIPD, Detector, small
from tests.support.mocks import open_with_extra_data
from vfs.base.errors import InputError, UsageError

TRAINS = [10000, 10001]
LPD = "FXE_DET_LPD1M-1/DET"


def test_a_module_with_more_frames_can_be_left_out_or_cut(tmp_path, see):
    for numbers, count in (((0, 1), 2), ((7, 8), 3)):
        made = Detector(AGIPD, (4, 3), numbers=numbers, lacking=(), counts={10000: count})
        made.sources.pop(8, None)
        made.write(tmp_path, TRAINS[:1])
    stored = {n: see(tmp_path).array(f"{AGIPD}/{n}CH0:xtdf/image.data")[:2] for n in (0, 1, 7)}
    tree = see(tmp_path)
    assert tree.trains(f"{made.path}/image.data") == []
    assert "3 in module 7 against 2 (--modules or --pulses" in tree.problems()[0]
    assert see(tmp_path, pulses="1:").trains(f"{made.path}/image.data") == []
    for options, taken in (({"modules": "0-6,8-15"}, (0, 1)), ({"pulses": "0:2"}, (0, 1, 7))):
        wanted = np.full((2, 16, 4, 3), np.nan, "f4")
        for number in taken:
            wanted[:, number] = stored[number]
        found = see(tmp_path, **options).array(f"{made.path}/image.data")
        assert_array_equal(found.reshape(wanted.shape), wanted)
    with_dark = see(tmp_path, pulses="0", with_=f"dark={tmp_path}")
    assert_array_equal(with_dark.array(f"with/dark/{made.path}/image.data"), found)
    with pytest.raises(UsageError, match="--modules 3-4: no detector of the run recorded any"):
        see(tmp_path, modules="3-4")


def test_min_modules_leaves_a_dark_all_its_trains(tmp_path, see):
    key = f"{small().write(tmp_path, TRAINS).path}/image.data"
    tree = see(tmp_path, min_modules=2, with_=f"dark={tmp_path}")
    assert (tree.trains(key), tree.trains(f"with/dark/{key}")) == (TRAINS[:1], TRAINS)


def write_lpd(directory, modules_with_junk):
    counts = dict.fromkeys(TRAINS, 9)
    made = Detector(LPD, (1, 256, 256), "u2", lacking=(), counts=counts).write(directory, TRAINS)
    for number, source in made.sources.items():
        with h5py.File(made.file(number, 0), "r+") as file:
            group = file[f"INSTRUMENT/{source.name}/image"]
            group["cellId"][...] = 1 + np.arange(18).reshape(-1, 1)
            for name in ("pulseId", "cellId") if number in modules_with_junk else ():
                junk = np.random.default_rng(number).integers(0, 500, (6, 1))
                group[name][3:9] = group[name][12:18] = junk
    return made


@pytest.mark.parametrize("pulses", [(), "0,2"])
def test_parallel_gain_equals_extra_data(tmp_path, see, pulses):
    made = write_lpd(tmp_path, (0, 10))
    tree = see(tmp_path, pulses=pulses)
    with open_with_extra_data(tmp_path) as run:
        theirs = LPD1M(run, parallel_gain=True, raw=True)["image.data"]
        theirs = theirs.select_pulses(by_index[[0, 2]]) if pulses else theirs
        assert_array_equal(
            tree.array(f"{made.path}/image.pulseId").ravel(), theirs.pulse_id_coordinates()
        )
        assert_array_equal(
            tree.array(f"{made.path}/image.cellId")[:, 10, 0], theirs.cell_id_coordinates()
        )
        wanted = theirs.ndarray()[1].reshape(-1, 256, 256)
    assert_array_equal(tree.array(f"{made.path}/image.data@stored@:,0,2560:2816"), wanted)
    assert_array_equal(tree.array(f"{LPD}/10CH0:xtdf/image.data")[:, 0], wanted)
    assert tree.json(f"{made.path}.json")["parallel_gain"] is True


def test_in_parallel_gain_a_modules_frames_are_paired_with_the_same_gain(tmp_path, see):
    made = write_lpd(tmp_path, (0, 10))
    alias = [f"one={LPD}/0CH0:xtdf/image.data@:,0,0,0", f"all={made.path}/image.data@:,0,0,0"]
    tree = see(tmp_path, alias=[*alias, "difference=(all - one)"])
    assert tree.array("alias/difference").tolist() == [0] * 18
    assert tree.array("alias/difference/10001").tolist() == [0] * 9
    assert tree.array("alias/one@by=cellId@count").tolist() == [3] * 6


def test_one_modules_wrong_pulse_ids_are_not_taken_for_parallel_gain(tmp_path, see):
    made = write_lpd(tmp_path, (10,))
    with pytest.raises(InputError, match=r"module 10 has another image\.pulseId"):
        see(tmp_path).array(f"{made.path}/image.data/10000")
