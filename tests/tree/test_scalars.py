"""The short way to one-value files gives what the general way does."""

import random

import h5py
import numpy as np
import pytest

from tests.support.runs import Key, Source, expected, write_run
from vfs.base.errors import InputError
from vfs.formats.txt import TXT

TRAINS = list(range(95, 695))


@pytest.mark.parametrize("dtype", ["?", "i1", ">u8", "f2", ">f4", "f8"])
def test_every_train_in_any_order(see, tmp_path, dtype):
    source = Source("A/B", [Key("x.value", dtype, (1,), chunks=(7, 1))])
    write_run(tmp_path, [source], TRAINS, trains_per_file=550)
    directory = see(tmp_path).tree.resolve("A/B/x.value")
    assert directory.lookup(directory.names()[1]).listed_size() is None
    for train in [*TRAINS, *random.Random(0).sample(TRAINS, 50)]:
        file = directory.lookup(f"{train}.txt")
        listed, text = file.listed_size(), file.content().read_bytes()
        assert text == TXT.build(file.variable).read_bytes()
        assert listed in (None, len(text))
        np.testing.assert_array_equal(
            file.variable.array().read_all(), expected(source, "x.value", train)
        )
    for name in ("94.txt", "695.txt", "0100.txt", "100.txx", "\uff1100.txt", ".txt", "9" * 5000):
        assert directory.lookup(name) is None


def test_a_damaged_chunk_costs_only_its_own_trains(see, tmp_path):
    source = Source("A/B", [Key("x.value", "i4", chunks=(10,), compression="gzip")])
    (path,) = write_run(tmp_path, [source], TRAINS[:100])
    with h5py.File(path, "r+") as file:
        file["CONTROL/A/B/x/value"].id.write_direct_chunk((40,), b"junk")
    seen = see(tmp_path)
    for at, train in enumerate(TRAINS[:100]):
        if 40 <= at < 50:
            with pytest.raises(InputError, match="chunk 4 is damaged"):
                seen.read(f"A/B/x.value/{train}.txt")
        else:
            (value,) = expected(source, "x.value", train)
            assert int(seen.read(f"A/B/x.value/{train}.txt")) == value
