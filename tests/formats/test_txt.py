import io

import numpy as np
import pytest

from tests.formats.samples import (
    NESTED_RECORD,
    PADDED_RECORD,
    REALS,
    Counting,
    assert_same_numbers,
    content,
    edge_values,
    encoded,
    on_event_loop,
    run,
    sample,
    written,
)
from vfs.model.variable import Kind
from vfs.storage.blocking import WouldBlock


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (np.float32(0.1), b"0.1\n"),
        (np.array([[0.1]], ">f8"), b"0.1\n"),
        (np.float16(0.1), b"0.1\n"),
        (np.longdouble("0.1"), b"0.1\n"),
        (np.longdouble("1e400"), b"1e+400\n"),
        (np.float32(1e7), b"10000000.0\n"),
        (-0.0, b"-0.0\n"),
        (np.nan, b"+nan\n"),
        (-np.inf, b"-inf\n"),
        (np.uint64(2**64 - 1), b"18446744073709551615\n"),
        (True, b"1\n"),
        (np.complex64(0.1 - 2j), b"0.1 -2.0\n"),
        (np.array((3, [0.5, 1]), PADDED_RECORD), b"3 0.5 1.0\n"),
        (b"ON", b"ON\n"),
        (b"", b"\n"),
        (b"a\\b\t\xc2\xb5\n\xff", b"a\\b\t\xc2\xb5\n\\xff\n"),
    ],
)
def test_a_lone_value_is_unpadded_and_needs_no_thread(value, text):
    with on_event_loop():
        assert encoded("txt", value) == text


@pytest.mark.parametrize(
    ("kind", "shape", "per_line"),
    [
        (Kind.TRAIN, (2, 3), 1),
        (Kind.TRAIN, (2, 1, 3), 1),
        (Kind.TRAIN, (2, 3, 4), 4),
        (Kind.TRAIN, (2, 3, 4, 1), 4),
        (Kind.KEY, (5,), 1),
        (Kind.KEY, (2, 3), 3),
        (Kind.KEY, (2, 40_000), 40_000),
        (Kind.DATASET, (5,), 1),
        (Kind.DATASET, (2, 3), 3),
        (Kind.FRAME, (2, 3), 3),
    ],
)
@pytest.mark.parametrize("dtype", ["i4", "S8"])
def test_lines(kind, shape, per_line, dtype):
    lines = encoded("txt", sample(dtype, shape), kind).splitlines()
    wanted = sample("i4", shape).reshape(-1, per_line).tolist()
    assert [list(map(int, line.split())) for line in lines] == wanted


@pytest.mark.parametrize("dtype", REALS)
@pytest.mark.filterwarnings("ignore:overflow encountered in conversion from string")  # a denormal
def test_numpy_reads_the_same_bits(dtype):
    values = edge_values(dtype)
    rows = np.stack([values, values[::-1]]).astype(dtype)
    native = rows.dtype.newbyteorder("=")
    assert_same_numbers(np.loadtxt(io.BytesIO(encoded("txt", rows)), native), rows)


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_awk_reads_the_same_bits(tmp_path, dtype):
    values = edge_values(dtype)
    printed = run("awk", '{ printf "%.17g\\n", $1 * 1 }', written(tmp_path, "txt", values))
    assert_same_numbers(np.array(list(map(float, printed.split()))).astype(dtype), values)


@pytest.mark.parametrize(
    ("dtype", "fortran"), [("f4", "real(4)"), ("f8", "real(8)"), ("i8", "integer(8)")]
)
def test_fortran_reads_the_same_bits(tmp_path, dtype, fortran):
    values = edge_values(dtype)[:1000].reshape(-1, 10)
    written(tmp_path, "txt", values)
    (tmp_path / "reader.f90").write_text(
        f"{fortran} :: x(1000)\n"
        "open(1, file='data.txt'); read(1, *) x\n"
        "open(2, file='bits', access='stream'); write(2) x\n"
        "end\n"
    )
    run("gfortran", "reader.f90", cwd=tmp_path)
    run("./a.out", cwd=tmp_path)
    got = np.fromfile(tmp_path / "bits", dtype).reshape(values.shape)
    np.testing.assert_array_equal(got, values)
    assert got[values == values].tobytes() == values[values == values].tobytes()


def test_complex_numbers_and_records_are_their_fields_in_a_line():
    numbers = sample(">c16", (5,))
    np.testing.assert_array_equal(
        np.loadtxt(io.BytesIO(encoded("txt", numbers))).view("c16")[:, 0], numbers
    )
    records = sample(PADDED_RECORD, (5,))
    loaded = np.loadtxt(io.BytesIO(encoded("txt", records)), "f4")
    np.testing.assert_array_equal(loaded, np.column_stack([records["id"], records["at"]]))


def test_several_texts_are_escaped():
    values = np.array([[b"a\tb", b""], [b"\\x\r\n", b"\xff\xc2\xb5"]])
    assert encoded("txt", values) == b"a\\tb\t\n\\\\x\\r\\n\t\\xff\xc2\xb5\n"


def test_records_with_text_are_tab_separated():
    values = np.array([(b"a b", [(1 + 0.1j, 3), (4 + 5j, -6)], True)] * 2, NESTED_RECORD)
    assert encoded("txt", values) == b"a b\t1.0\t0.1\t3\t4.0\t5.0\t-6\t1\n" * 2


@pytest.mark.parametrize(("dtype", "quick", "slow"), [("f8", 2**17, 2**20), ("g", 2**10, 2**17)])
def test_only_long_work_asks_for_a_thread(dtype, quick, slow):
    text = content("txt", Counting(dtype, (10**9,)))
    with on_event_loop():
        assert len(text.read_bytes(12345, quick)) == quick
        with pytest.raises(WouldBlock):
            text.read_bytes(12345, slow)


def test_a_record_of_many_fields_asks_for_a_thread():
    text = content("txt", sample([(f"f{n}", "f4") for n in range(100)], (2,)))
    with on_event_loop(), pytest.raises(WouldBlock):
        text.read_bytes(0, 1)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "g"])
def test_non_finite_values_always_have_a_sign(dtype):
    values = np.array([np.inf, -np.inf, np.nan, -np.nan], dtype)
    assert encoded("txt", values).split() == [b"+inf", b"-inf", b"+nan", b"-nan"]
