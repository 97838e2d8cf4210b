import csv
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.formats.samples import (
    NESTED_RECORD,
    REALS,
    Counting,
    cache_of,
    edge_values,
    lazy,
    on_event_loop,
    run,
    sample,
    seeded,
)
from vfs.arrays.generated import Generated
from vfs.formats.text.cells import Column
from vfs.formats.text.table import CSV, TSV, Table, array_table, fits_table
from vfs.storage.blocking import WouldBlock


def table(dialect, columns, missing=None):
    masks = missing or {}

    def read(start, stop):
        return [
            Column(values[start:stop], masks[name][start:stop] if name in masks else None)
            for name, values in columns.items()
        ]

    rows = len(next(iter(columns.values())))
    return Table(dialect, list(columns), rows, read, cache_of(2**24)).read_bytes()


def with_train_ids(dialect, values, budget=2**24):
    array = lazy(values)
    ids = Generated(array.shape[:1], "u8", lambda start, stop: np.arange(start, stop) + 10_000)
    return array_table(dialect, array, cache_of(budget), {"trainId": ids})


def parsed(text, dialect=CSV):
    return list(
        csv.reader(io.StringIO(text.decode(), newline=""), delimiter=dialect.separator.decode())
    )


def test_exact_bytes():
    columns = {
        "id": np.array([1, 2**64 - 1], "u8"),
        "x": np.array([0.1, np.nan], "f4"),
        "on": np.array([True, False]),
        "a,b": np.array([b'say "hi"\n', b"\xff\t"]),
        "z": np.array([1 - 2j, np.inf]),
    }
    missing = {"on": np.array([False, True]), "z": np.array([True, False])}
    assert table(CSV, columns, missing) == (
        b'id,x,on,"a,b",z.real,z.imag\n'
        b'1,0.1,1,"say ""hi""\n",NaN,NaN\n'
        b'18446744073709551615,NaN,NaN,"\\xff\t",inf,0.0\n'
    )
    assert table(TSV, columns, missing) == (
        b"#id\tx\ton\ta,b\tz.real\tz.imag\n"
        b'1\t0.1\t1\tsay "hi"\\n\tNaN\tNaN\n'
        b"18446744073709551615\tNaN\tNaN\t\\xff\\t\tinf\t0.0\n"
    )


@pytest.mark.parametrize("dtype", [name for name in REALS if "g" not in name])
def test_pandas_reads_the_same_values(dtype):
    values = edge_values(dtype)
    text = with_train_ids(CSV, values).read_bytes()
    # Not every pandas parses floats to the last bit by default.
    exact = {"value": float} if values.dtype.kind == "f" else None
    frame = pd.read_csv(io.BytesIO(text), converters=exact)
    assert list(frame) == ["trainId", "value"]
    np.testing.assert_array_equal(frame["value"].to_numpy().astype(dtype), values)


def test_many_blocks_through_a_small_cache_are_what_pandas_writes():
    values = np.random.default_rng(3).normal(1500, 200, size=40_000)
    index = pd.Index(np.arange(len(values), dtype="u8") + 10_000, name="trainId")
    wanted = pd.Series(values, index, name="value").to_csv().encode()
    text = with_train_ids(CSV, values, budget=1000)
    assert text.read_bytes() == wanted
    assert text.read_bytes(400_001, 99) == wanted[400_001:400_100]


def test_the_widest_table():
    values = sample("i4", (20, 2, 8000))
    header, *rows = parsed(with_train_ids(CSV, values).read_bytes())
    assert header == ["trainId", *map(str, range(16_000))]
    assert [list(map(int, row[1:])) for row in rows] == values.reshape(20, -1).tolist()


@pytest.mark.parametrize(
    ("dtype", "shape", "fits"),
    [
        ("f4", (), True),
        ("f4", (0,), True),
        ("f4", (10**12, 16_000), True),
        ("f4", (3, 16_001), False),
        ("c8", (3, 8001), False),
        ("f4", (3, 0), False),
        ("V4", (3,), False),
    ],
)
def test_fits(dtype, shape, fits):
    assert fits_table(Counting(dtype, shape).spec) is fits


@pytest.mark.parametrize(
    ("values", "text"),
    [
        (np.float32(0.1), "value\n0.1\n"),
        (np.zeros((0, 2), "c8"), "0.real,0.imag,1.real,1.imag\n"),
        (np.array([[7], [8]]), "value\n7\n8\n"),
        (np.array([b"", b" ", b"a"]), 'value\n""\n" "\na\n'),
        (np.array([[(1, 2), (3, 4)]], "i2,u1"), "0.f0,0.f1,1.f0,1.f1\n1,2,3,4\n"),
        (
            np.array([(b"a", [(1 + 2j, 3), (4 + 5j, 6)], True)], NESTED_RECORD),
            "name,parts.0.z.real,parts.0.z.imag,parts.0.n,parts.1.z.real,parts.1.z.imag,parts.1.n,"
            "é€\na,1.0,2.0,3,4.0,5.0,6,1\n",
        ),
    ],
)
def test_small_datasets_need_no_thread(values, text):
    with on_event_loop():
        assert array_table(CSV, lazy(values), cache_of(2**20)).read_bytes().decode() == text


def test_a_field_never_repeats_a_leading_name():
    values = np.array([(5,)], [("trainId", "u8")])
    assert with_train_ids(CSV, values).read_bytes() == b"trainId,value.trainId\n10000,5\n"


def test_a_long_table_reads_nothing_until_it_has_a_thread():
    array = Counting("f8", (10**11,))
    with on_event_loop():
        text = with_train_ids(CSV, array)
        with pytest.raises(WouldBlock):
            text.read_bytes(0, 1)
    assert array.bytes_read == 0


def test_a_column_of_the_wrong_length_is_an_error():
    text = Table(CSV, ["a"], 3, lambda start, stop: [np.zeros(1)], cache_of(2**20))
    with pytest.raises(ValueError, match="rows 0 to 3"):
        text.read_bytes()


@seeded(100)
@given(st.lists(st.text("=+-@ \t\r\n\"',;#\\aµ\uff1d", max_size=5), min_size=1, max_size=5))
def test_text_stays_text(texts):
    values = np.array([text.encode() for text in texts])
    for dialect in (CSV, TSV):
        text = table(dialect, {"!": values, texts[0]: values})
        (_, name), *rows = parsed(text, dialect)
        for cell, wanted in zip([name, *(row[1] for row in rows)], [texts[0], *texts], strict=True):
            assert not cell.lstrip().startswith(tuple("=+-@\uff1d"))
            if dialect is TSV:
                cell = cell.encode("latin-1", "backslashreplace").decode("unicode_escape")
            assert cell in (wanted, "'" + wanted)
            assert cell == wanted or not wanted.startswith(("a", "µ", '"'))
    assert text.count(b"\t") == text.count(b"\n") == len(texts) + 1
    assert b"\n#" not in text


def test_awk_sums_a_tsv(tmp_path):
    values = sample("i2", (100, 3))
    path = tmp_path / "key.tsv"
    path.write_bytes(with_train_ids(TSV, values).read_bytes())
    assert int(run("awk", "!/^#/ { sum += $3 } END { print sum }", path)) == values[:, 1].sum()
