"""Other tests trust the writers in tests/support, so EXtra-data checks them here."""

import numpy as np
import pytest

from tests.support import mocks
from tests.support.runs import TEXT, VERSIONS, Key, Source, expected, write_run

TRAINS = range(2**32 - 3, 2**32 + 3)
GAUGE = Source(
    "A/B/C",
    [
        Key("level.value", ">f4", units=("u", "J")),
        Key("state.value", TEXT),
        Key("record.value", [("a", "i2"), ("b", "c8", (2,))]),
    ],
    run_values={"classId.value": "Gauge"},
)
DETECTOR = Source(
    "D/E/F:out",
    [Key("image.data", "u2", (8, 6), chunks=(2, 3, 6), compression="gzip"), Key("header.id", "u8")],
    group_counts={"image": {TRAINS[1]: 0, TRAINS[2]: 3}},
    legacy="D/OLD/F:out",
)


@pytest.mark.parametrize(("version", "old_index"), [("0.5", True), *((v, False) for v in VERSIONS)])
def test_extra_data_reads_what_is_expected(tmp_path, version, old_index):
    options = {"version": version, "old_index": old_index, "suspect": [TRAINS[4]], "padding": 2}
    write_run(tmp_path, [GAUGE, DETECTOR], TRAINS, trains_per_file=4, **options)
    run = mocks.open_with_extra_data(tmp_path)
    assert run.train_ids == list(TRAINS)
    for source in (GAUGE, DETECTOR):
        for key in source.keys:
            for train in TRAINS:
                _, data = run[source.name, key.name].train_from_id(train, keep_dims=True)
                np.testing.assert_array_equal(data, expected(source, key, train), strict=True)
    assert len(np.unique(run[GAUGE.name, "level"].ndarray())) == len(TRAINS)
    assert run[GAUGE.name, "level"].units == "μJ"
    assert run.get_run_value(GAUGE.name, "classId") == "Gauge"
    assert run.legacy_sources == {DETECTOR.legacy: DETECTOR.name}
    trusted = mocks.open_with_extra_data(tmp_path, inc_suspect_trains=False).train_ids
    assert set(TRAINS) - set(trusted) == (set() if version == "0.5" else {TRAINS[4]})


def test_mock_frames_all_differ(tmp_path):
    run = mocks.open_with_extra_data(mocks.spb_run(tmp_path, "1.1"), inc_suspect_trains=False)
    modules = [run[source, "image.data"].ndarray() for source in run.detector_sources]
    assert len({frame.tobytes() for module in modules for frame in module}) == 22
