"""Keys whose trains or files differ, and entries of odd shapes."""

import numpy as np
import pytest

from tests.support.runs import Key, Source, expected, write_file, write_run
from tests.support.trees import reading
from vfs.base.errors import InputError


def test_each_train_is_listed_in_the_formats_that_hold_it(tmp_path):
    source = Source("D/E:x", [Key("image.data", "u2", (2, 3))], counts={100: 2, 102: 3})
    write_run(tmp_path, [source], range(100, 104))
    with reading(tmp_path) as seen:
        assert seen.names(".as/edf/D/E:x/image.data") == ["101.edf", "103.edf"]
        both = "100.npy 101.edf 101.npy 102.npy 103.edf 103.npy"
        assert seen.names(".as/edf,npy/D/E:x/image.data") == both.split()


@pytest.mark.parametrize(
    ("shape", "lines"),
    [
        ((2, 1, 1), ["frame,trainId,entry,axis1", "1,7,0,0", "2,7,0,1"]),
        ((1, 2, 1, 1), ["frame,trainId,entry,axis2", "1,7,0,0", "2,7,0,1"]),
        ((1, 2, 1), ["frame,trainId,entry", "1,7,0"]),
        ((2, 1, 3), ["frame,trainId,entry", "1,7,0"]),
        ((0, 2, 2), ["frame,trainId,entry,axis1"]),
    ],
)
def test_frames_of_entries_with_short_axes(tmp_path, shape, lines):
    write_run(tmp_path, [Source("D/E:x", [Key("image.data", "u2", shape)])], [7])
    with reading(tmp_path) as seen:
        assert seen.read("D/E:x/image.data.frames.csv").decode().split() == lines
        assert len(seen.names("D/E:x/image.data.frames")) == len(lines) - 1


@pytest.mark.parametrize(
    ("dtypes", "common"),
    [("u4 i4", "i8"), ("u2 f4", "f4"), ("i4 f4", "f8"), ("u8 i8", None), ("u4 u4 u8 i4", None)],
)
def test_types_join_only_if_no_value_changes(tmp_path, dtypes, common):
    values = []
    for train, dtype in enumerate(dtypes.split(), 1):
        source = Source("A/B", [Key("a.value"), Key("b.value", dtype)])
        write_file(tmp_path / f"RAW-R0001-DA01-S0000{train}.h5", [source], [train])
        values += expected(source, "b.value", train).tolist()
    with reading(tmp_path) as seen:
        header, *rows = seen.read("A/B.csv").decode().split()
        assert len(rows) == len(values)
        if common:
            joined = seen.array("A/B/b.value")
            assert (joined.dtype, joined.tolist()) == (np.dtype(common), values)
            assert header == "trainId,a.value,b.value"
        else:
            with pytest.raises(InputError, match="only be read by train"):
                seen.array("A/B/b.value")
            assert header == "trainId,a.value"
            assert b"lack its column" in seen.read("problems.txt")
