"""What a run holds besides its keys: auxiliary sources, RUN values and times."""

import h5py
import numpy as np
import pytest
from extra_data.tests.mockdata import write_file
from extra_data.tests.mockdata.auxiliary import (
    AgipdPulseSelection,
    LitFrameFinderAux,
    TrainsOutsideBufferRange,
)
from extra_data.tests.mockdata.base import DeviceBase
from numpy.testing import assert_array_equal

from tests.support.mocks import open_with_extra_data
from tests.support.runs import Key, Source, write_run
from tests.support.sample_run import DETECTOR, XGM, T
from tests.support.values import pattern

ERRATA = "DA01@TRAINS_OUTSIDE_BUFFER_RANGE"


class Module(DeviceBase):
    output_channels = ("xtdf/image",)
    instrument_keys = (("cellId", "u2", ()),)


@pytest.fixture(scope="module")
def reduced(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reduced")
    files = {
        f"AGIPD0{number}-S00000": (
            10000,
            [
                Module(f"SPB/DET/{number}CH0"),
                AgipdPulseSelection(f"PULSE_REDUCTION/SPB/DET/{number}CH0"),
                LitFrameFinderAux("SPB/REDU/LITFRM"),
            ],
        )
        for number in (0, 1)
    }
    for sequence in (0, 1):
        devices = [Module("SPB/CAM/A"), TrainsOutsideBufferRange("TRAINS_OUTSIDE_BUFFER_RANGE")]
        files[f"DA01-S0000{sequence}"] = 10000 + 3 * sequence, devices
    for name, (first, devices) in files.items():
        path = directory / f"RAW-R0001-{name}.h5"
        write_file(path, devices, ntrains=3, firsttrain=first, chunksize=3, format_version="1.3")
        with h5py.File(path, "r+") as file:

            def fill(_, found, name=name):
                if isinstance(found, h5py.Dataset) and not found.name.endswith("trainId"):
                    found[...] = pattern(name + found.name, found.shape, found.dtype)

            for section in {"REDUCTION", "ERRATA", "INSTRUMENT"} & set(file):
                file[section].visititems(fill)
    return directory


def test_auxiliary_sources_are_extra_datas(see, reduced):
    theirs, seen = open_with_extra_data(reduced).auxiliary, see(reduced)
    assert "auxiliary" not in seen.names()
    assert "auxiliary/" in seen.text("README.txt")
    assert {ERRATA, "AGIPD01@SPB/REDU/LITFRM:daqFilter"} < theirs.all_sources
    assert seen.names("auxiliary") == sorted({name.split("/")[0] for name in theirs.all_sources})
    for source in theirs.all_sources:
        assert seen.names(f"auxiliary/{source}") == sorted(theirs[source].keys())
        for key in theirs[source].keys():  # noqa: SIM118
            path, data = f"auxiliary/{source}/{key}", theirs[source, key]
            assert seen.trains(path) == data.drop_empty_trains().train_ids
            values = data.ndarray().astype("S" if data.dtype.hasobject else data.dtype)
            assert_array_equal(seen.array(path), values, strict=True)
            assert_array_equal(seen.array(f"{path}/10001"), values[1:2])
    assert [each.file.rpartition("R0001-")[2] for each in seen.checked(deep=True)] == [
        "AGIPD00-S00001.h5",  # the modules' files end before the camera's
        "AGIPD01-S00001.h5",
    ]


def test_auxiliary_sources_follow_the_selection(see, reduced, tmp_path):
    seen = see(reduced, select="SPB/CAM/*", trains="10002-10003")
    assert seen.names("auxiliary") == [ERRATA]
    assert seen.trains(f"auxiliary/{ERRATA}/event.types") == [10002, 10003]
    assert see(reduced, scratch=tmp_path).exists("auxiliary")


def test_run_values_have_units_and_instrument_sources_have_run_values(see, tmp_path):
    values = {"setting.value": 7, "image.gain.value": 2.5}
    detector = Source(DETECTOR.name, [Key("image.cellId", "u2")], run_values=values)
    (path,) = write_run(tmp_path, [XGM, detector], [T])
    with h5py.File(path, "r+") as file:
        file[f"RUN/{XGM.name}/flux"].attrs.update(unitSymbol="J", metricPrefixSymbol="u")
    seen, theirs = see(tmp_path, list="whole"), open_with_extra_data(tmp_path)
    for name in values:
        assert seen.array(f"{detector.name}/RUN/{name}") == theirs[detector.name].run_value(name)
    described = seen.json(f"{XGM.name}/RUN/flux.json")
    assert (described["key"], described["units"], described["dtype"]) == (
        "flux.value",
        "μJ",
        "float64",
    )
    assert seen.names(f"{XGM.name}/RUN") == ["classId.value.txt", "flux.value.txt"]
    assert not seen.exists("auxiliary")


@pytest.mark.parametrize(("dtype", "missing"), [("u8", 2**63), ("i8", -(2**63)), ("f8", np.nan)])
def test_a_missing_time_is_nan_however_it_was_stored(see, tmp_path, dtype, missing):
    (path,) = write_run(tmp_path, [XGM], [1, 2, 3])
    with h5py.File(path, "r+") as file:
        del file["INDEX/timestamp"]
        file["INDEX/timestamp"] = np.array([10**9, 0, missing], dtype)
    rows = see(tmp_path).text("trains.csv").split()[1:]
    assert rows == ["1,1970-01-01T00:00:01.000000000Z,0", "2,NaN,0", "3,NaN,0"]
